"""The overheads of running on Ray: supersteps, runs, start-up, Datasets and a slow link.

python benchmarks/scaling.py [supersteps] [pagerank] [session] [dataset]
python benchmarks/two_hosts.py -- python benchmarks/scaling.py link
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import internals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import get_cluster_options, get_graph_input, measure_seconds, print_table, run_command

import pregel
from pregel.units import parse_bit_rate

type Rows = Iterator[tuple[str, float]]

ITERATIONS = 20
SUPERSTEP_COUNT = 500

# Vertex 0 stays active through a self-loop, so a superstep is only two exchanges and the vote.
IDLE_PROGRAM = pregel.Program(
    state={"value": int},
    parameters={"last_superstep": int},
    message=int,
    merge="sum",
    start=lambda vertex, run: vertex.number == 0,
    send=lambda sender, receiver, edge, run: 0,
    apply=lambda vertex, message, run: vertex.number == 0 and run.superstep < run.last_superstep,
)


def measure_supersteps() -> Rows:
    """Yield the time of a run of one superstep, and of each further one."""
    edges = [(index, index + 1) for index in range(1, 200)] + [(0, 0)]
    for workers in (2, 4, 8):
        with pregel.load(edges, workers=workers, threads=1, partitioner="random") as graph:
            run = partial(graph.run, IDLE_PROGRAM)
            run(last_superstep=1)
            short_seconds, _ = measure_seconds(partial(run, last_superstep=1), 31)
            long_seconds, result = measure_seconds(partial(run, last_superstep=1 + SUPERSTEP_COUNT))
            assert result.report.supersteps == 1 + SUPERSTEP_COUNT
            assert (result.report.layout.partition_count, result.report.transport) == (
                workers,
                "zeromq",
            )
        yield (
            f"empty superstep, {workers} actors, ms",
            1e3 * (long_seconds - short_seconds) / SUPERSTEP_COUNT,
        )
        yield f"run of one superstep, {workers} actors, ms", 1e3 * short_seconds


def measure_pagerank() -> Rows:
    """Yield the time of PageRank on two actors and in process, which take turns."""
    load = get_graph_input("rmat-22").load
    with load(workers=0) as local_graph, load(workers=2) as remote_graph:
        runs = [
            partial(pregel.pagerank, g, iterations=ITERATIONS) for g in (local_graph, remote_graph)
        ]
        times = [[measure_seconds(run, 1)[0] for run in runs] for _ in range(8)]
        ranks = [run().to_arrow()["pagerank"] for run in runs]
    np.testing.assert_allclose(*ranks, rtol=1e-9)
    local_seconds, remote_seconds = np.median(times[1:], axis=0).tolist()  # the first partitions
    yield f"{ITERATIONS} PageRank iterations on R-MAT 22, in process, s", local_seconds
    yield "the same on two actors, s", remote_seconds
    yield "two actors over in process", remote_seconds / local_seconds


def measure_session() -> Rows:
    """Yield the time that a private Ray adds to a whole process that loads one edge."""
    script = "import sys, pregel; pregel.load([(1, 2)], workers=int(sys.argv[1]))"
    commands = [partial(run_command, [sys.executable, "-c", script, workers]) for workers in (0, 2)]
    local_seconds, remote_seconds = (measure_seconds(command, 5)[0] for command in commands)
    yield "starting and stopping a private Ray with two actors, s", remote_seconds - local_seconds


def measure_dataset() -> Rows:
    """Yield the time to load 2.4 million edges with text ids from Parquet and from a Dataset."""
    internals.connect_ray()
    import ray.data

    numbers = np.random.default_rng(0).integers(1_500_000, size=(2, 2_400_000))
    ids = [pc.binary_join_element_wise("user", pa.array(n).cast(pa.string()), "-") for n in numbers]
    table, block_rows = pa.table(ids, ["src", "dst"]), 150_000
    dataset = ray.data.from_arrow(
        [table.slice(start, block_rows) for start in range(0, len(table), block_rows)]
    )
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        pq.write_table(table, file.name, row_group_size=block_rows)
        loads = [
            lambda source=source: pregel.load(source, workers=2).close()
            for source in (file.name, dataset)
        ]
        times = [[measure_seconds(load, 1)[0] for load in loads] for _ in range(4)]
    parquet_seconds, dataset_seconds = np.median(times[1:], axis=0).tolist()
    yield "loading 2.4M edges with text ids from Parquet on a running Ray, s", parquet_seconds
    yield "from a materialized Dataset of 16 blocks, s", dataset_seconds
    yield "Dataset over Parquet", dataset_seconds / parquet_seconds


def measure_link() -> Rows:
    """Yield the fraction of the link's rate that PageRank's exchanges use.

    A superstep counts the bytes that a worker sends in its two exchanges, over the time that the
    slower worker spends in them, which includes waiting for the other's computation.
    """
    with get_graph_input("rmat-22").load(**get_cluster_options(), partitioner="random") as graph:
        [run] = pregel.pagerank(graph, iterations=ITERATIONS).report.runs
    rates = []
    for superstep in range(2, ITERATIONS):
        records = run.records[run.records["superstep"] == superstep]
        times = run.worker_records[run.worker_records["superstep"] == superstep]
        byte_count = (records["gather_bytes_other_node"] + records["apply_bytes_other_node"]).max()
        seconds = (times["gather_exchange_seconds"] + times["apply_exchange_seconds"]).max()
        rates.append(byte_count / seconds)
    link_rate = os.environ["PREGEL_LINK_RATE"]
    yield "MB that a dense superstep sends each way", byte_count / 1e6
    yield (
        f"its exchange, as a fraction of {link_rate}",
        8 * statistics.median(rates) / parse_bit_rate(link_rate),
    )


MEASUREMENTS = {
    "supersteps": measure_supersteps,
    "pagerank": measure_pagerank,
    "session": measure_session,
    "dataset": measure_dataset,
    "link": measure_link,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", choices=MEASUREMENTS, help="by default, all but link")
    names = parser.parse_args().names or list(MEASUREMENTS)[:-1]
    print_table(["measurement", "value"], (row for name in names for row in MEASUREMENTS[name]()))


if __name__ == "__main__":
    main()
