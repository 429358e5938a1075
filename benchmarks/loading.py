"""Measures the time and memory of `pregel.load` by format, id type and size, and then partitions.

    python benchmarks/loading.py [--scale 22] [--workers N] [--repeats 3]

One R-MAT graph is stored in six variants, and so is another with a tenth of its edges. "weighted"
has integer ids and a float64 weight. Each load runs in a new process. Seconds exclude starting the
workers, and memory is their peak increase while loading. Partitioning is by dbh into two. The files
are cached in benchmarks/data: 8 GB at scale 22.
"""

import argparse
import os
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from harness import DATA_DIRECTORY, print_table, read_process_status, run_in_new_process
from internals import call_workers, take_stage_seconds

import pregel

VARIANTS = [
    (suffix, ids) for ids in ("integers", "strings", "weighted") for suffix in ("parquet", "txt")
]


class Measurement(NamedTuple):
    seconds: float
    partition_seconds: float
    peak_bytes: float
    vertex_count: int
    edge_count: int


def get_graph_file(scale: int, edge_factor: int, suffix: str, ids: str) -> Path:
    """Return the graph's file, writing it if necessary. A string id is "user" and the number."""
    path = DATA_DIRECTORY / f"loading-{scale}-{edge_factor}-{ids}.{suffix}"
    if path.exists():
        return path
    DATA_DIRECTORY.mkdir(exist_ok=True)
    temporary_path = path.with_suffix(".tmp")
    schema = pa.schema(dict.fromkeys(("src", "dst"), pa.string() if ids == "strings" else "int64"))
    if is_weighted := ids == "weighted":
        schema = schema.append(pa.field("weight", pa.float64()))
    options = pyarrow.csv.WriteOptions(delimiter=" ", quoting_style="none", quoting_header="none")
    text_writer = partial(pyarrow.csv.CSVWriter, write_options=options)
    with (text_writer if suffix == "txt" else pq.ParquetWriter)(temporary_path, schema) as writer:
        graph = pregel.generate.rmat(scale, edge_factor=edge_factor, weights=is_weighted)
        for batch in pa.RecordBatchReader.from_stream(graph):
            columns = batch.cast(schema).columns
            if ids == "strings":
                columns = [pc.binary_join_element_wise("user", column, "") for column in columns]
            writer.write_batch(pa.record_batch(columns, schema=schema))
    return temporary_path.rename(path)


def measure_load(path: Path, workers: int) -> Measurement:
    with pregel.load(path, workers=workers) as graph:
        seconds = take_stage_seconds(graph)["load"]
        peak_bytes = sum(call_workers(graph, _get_peak_increase))
        graph.repartition("dbh", 2)
        partition_seconds = take_stage_seconds(graph)["partition"]
        sizes = peak_bytes, graph.vertex_count, graph.edge_count
        return Measurement(seconds, partition_seconds, *sizes)


def _get_peak_increase(worker: Any) -> int:
    return read_process_status(os.getpid())["VmHWM"] - worker.idle_bytes


def measure_median(path: Path, workers: int, repeats: int) -> Measurement:
    with path.open("rb") as file:
        while file.read(1 << 24):  # into the page cache
            pass
    job = partial(measure_load, path, workers)
    runs = [job() if workers else run_in_new_process(job) for _ in range(repeats)]
    return runs[0]._replace(
        seconds=statistics.median(run.seconds for run in runs),
        partition_seconds=statistics.median(run.partition_seconds for run in runs),
        peak_bytes=statistics.median(run.peak_bytes for run in runs),
    )


def generate_rows(scale: int, workers: int, repeats: int) -> Iterator[list[Any]]:
    """Yield a table row for each variant."""
    shapes = (scale, 16), (scale - 3, 13)
    seconds: dict[tuple[str, str], float] = {}
    graph_sizes = set()
    for variant in VARIANTS:
        paths = [get_graph_file(*shape, *variant) for shape in shapes]
        run_in_new_process(partial(measure_load, paths[1], 0))  # fills the kernel cache
        large, small = (measure_median(path, workers, repeats) for path in paths)
        graph_sizes |= {(run.vertex_count, run.edge_count) for run in (large, small)}
        assert len(graph_sizes) == len(shapes), "every variant must hold the same graph"
        seconds[variant] = large.seconds
        baselines = ("parquet", variant[1]), (variant[0], "integers")
        ratios = ["" if b == variant else f"{large.seconds / seconds[b]:.2f}x" for b in baselines]
        correction = 10 * small.edge_count / large.edge_count  # to exactly ten times the edges
        growth = large.seconds / small.seconds, large.peak_bytes / small.peak_bytes
        ratios += [f"{correction * ratio:.1f}x" for ratio in growth]
        yield [
            *variant,
            large.seconds,
            round(large.peak_bytes / 1e6),
            *ratios,
            large.partition_seconds,
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=int, default=22)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    headings = ["format", "ids", "seconds", "MB", "against Parquet", "against integers"]
    headings += ["time for 10x the edges", "memory for 10x", "partitioning, s"]
    print_table(headings, generate_rows(arguments.scale, arguments.workers, arguments.repeats))


if __name__ == "__main__":
    main()
