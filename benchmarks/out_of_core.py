"""Saved graphs and spilling, with checked answers.

python benchmarks/out_of_core.py open [GRAPH] [--workers N]
    The time up to the first superstep, from Parquet and from a saved graph.
python benchmarks/out_of_core.py run [GRAPH] [--workers N] [--memory SIZE]
                                     [--rlimit SIZE] [--cgroup SIZE]
    10 PageRank iterations and components in one new process, from Parquet to Parquet.
python benchmarks/out_of_core.py reference [GRAPH]
    Only make the pass that the checks need, whose result is cached beside the graph.

Private memory is anonymous and shared memory, summed over all processes and sampled every 20 ms.
The idle figure is that of the same job on a tiny graph. `--cgroup` needs root: it runs the job in a
child cgroup with that memory limit, which also bounds the page cache.
`--rlimit` sets each process's RLIMIT_DATA: the kernel refuses more private memory, written or not.
"""

import argparse
import contextlib
import json
import mmap
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import psutil
import pyarrow.parquet as pq
from harness import (
    GraphInput,
    get_graph_input,
    measure_peak_memory,
    print_table,
    read_process_status,
    run_in_new_process,
)

import pregel
from pregel.units import parse_bytes

ITERATIONS = 10
SAMPLE_EDGES = 1 << 24
JOB_SCRIPT = f"""
import json, sys, time, pregel
path, directory, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
start_time = time.perf_counter()
with pregel.load(path, progress=False, **options) as graph:
    pregel.pagerank(graph, iterations={ITERATIONS}).write(directory + "/pagerank.parquet")
    pagerank_time = time.perf_counter()
    pregel.connected_components(graph).write(directory + "/components.parquet")
    seconds = pagerank_time - start_time, time.perf_counter() - pagerank_time
    pregel.pagerank(graph, iterations={ITERATIONS - 1}).write(directory + "/previous.parquet")
open(directory + "/seconds.json", "w").write(json.dumps(seconds))
"""


class Reference(NamedTuple):
    """What one plain pass over a graph's file finds."""

    ids: np.ndarray
    out_degrees: np.ndarray
    labels: np.ndarray  # the smallest id in each vertex's component
    stride: np.ndarray  # the sample has all edges whose destination is a multiple of this
    sample_src: np.ndarray
    sample_dst: np.ndarray


@numba.njit(nogil=True)
def add_edges(src: np.ndarray, dst: np.ndarray, degrees: np.ndarray, parents: np.ndarray) -> None:
    """Count out-degrees, and unite the endpoints. `parents` has each parent plus one, or 0."""
    for vertex in src:
        degrees[vertex] += 1
    # Loops with independent lookups overlap their cache misses, and find most edges redundant.
    src_parents, dst_parents = parents[src], parents[dst]
    for edge in np.flatnonzero((src_parents != dst_parents) | (src_parents == 0)):
        first, second = find_root(parents, src[edge]), find_root(parents, dst[edge])
        parents[max(first, second)] = min(first, second) + 1


@numba.njit(nogil=True)
def find_root(parents: np.ndarray, vertex: int) -> int:
    if not parents[vertex]:
        parents[vertex] = vertex + 1
    while parents[vertex] != vertex + 1:
        parents[vertex] = parents[parents[vertex] - 1]
        vertex = parents[vertex] - 1
    return vertex


def get_reference(graph: GraphInput) -> Reference:
    """Return the reference of a generated graph with 16 edges per id. It is cached."""
    path = graph.path.with_suffix(".reference.npz")
    if not path.exists():
        id_count, stride = graph.count_edges() // 16, max(1, graph.count_edges() // SAMPLE_EDGES)
        # Without huge pages, to which random access can be slower.
        degrees, parents = (
            np.frombuffer(mmap.mmap(-1, 4 * id_count, mmap.MAP_PRIVATE), np.int32) for _ in range(2)
        )
        samples = []
        for batch in pq.ParquetFile(graph.path, pre_buffer=False).iter_batches(1 << 20):
            src, dst = (column.to_numpy() for column in batch.columns)
            assert max(src.max(), dst.max()) < id_count
            add_edges(src, dst, degrees, parents)
            rows = np.flatnonzero(dst & stride - 1 == 0)
            samples.append(np.array([src[rows], dst[rows]], np.int32))
        ids = np.flatnonzero(parents)
        labels = parents[ids] - 1
        while (labels != (grandparents := parents[labels] - 1)).any():
            labels = grandparents
        np.savez(path, ids, degrees[ids], labels, stride, *np.concatenate(samples, axis=1))
    return Reference(*np.load(path).values())


def check_answers(graph: GraphInput, directory: Path) -> None:
    """Check every label, and recompute the last iteration of PageRank for a sample of vertices."""
    ids, out_degrees, labels, stride, src, dst = get_reference(graph)

    def read_column(name: str) -> np.ndarray:
        result = pq.read_table(directory / f"{name}.parquet")
        np.testing.assert_array_equal(result["id"], ids)
        return result.column(1).to_numpy()

    np.testing.assert_array_equal(read_column("components"), labels)
    ranks, previous_ranks = read_column("pagerank"), read_column("previous")
    contributions = np.zeros(ids[-1] + 1)
    contributions[ids] = previous_ranks / np.maximum(out_degrees, 1)
    received = np.bincount(dst, contributions[src], len(contributions))[ids]
    teleport = (0.15 + 0.85 * previous_ranks[out_degrees == 0].sum()) / len(ids)
    is_sampled = ids % stride == 0
    np.testing.assert_allclose(
        ranks[is_sampled], (0.85 * received + teleport)[is_sampled], rtol=1e-9
    )
    np.testing.assert_allclose(ranks.sum(), 1, rtol=1e-9)


def time_to_first_superstep(path: Path, workers: int | None) -> tuple[float, np.ndarray]:
    """Return the seconds without those of starting workers and loading kernels, and the ranks."""
    with pregel.load([(0, 1)]) as graph:  # imports the engine
        pregel.pagerank(graph, iterations=1)
    start_time = time.perf_counter()
    with pregel.load(path, workers=workers, progress=False) as graph:
        ranks = pregel.pagerank(graph, iterations=ITERATIONS)
        seconds, stages = time.perf_counter() - start_time, ranks.report.seconds
        values = ranks.to_arrow()["pagerank"].to_numpy()
    return seconds - stages["start"] - stages["compile"] - stages["compute"], values


def measure_opening(graph: GraphInput, workers: int | None, directory: Path) -> list[Any]:
    with graph.load(workers=workers) as loaded:
        loaded.save(directory / "graph")
    row: list[Any] = [graph.name, workers or "in process"]
    timings = [
        run_in_new_process(partial(time_to_first_superstep, path, workers))
        for path in (graph.path, directory / "graph")
    ]
    np.testing.assert_allclose(*(ranks for _, ranks in timings), rtol=1e-9)
    row += [seconds for seconds, _ in timings]
    saved_bytes = sum(file.stat().st_size for file in (directory / "graph").iterdir())
    return [*row, f"{row[2] / row[3]:.1f}x", round(saved_bytes / 1e6)]


@contextlib.contextmanager
def create_cgroup(limit: int) -> Iterator[Path]:
    """Yield a new child of this process's memory cgroup, of version 1 or 2."""
    paths = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    is_version_1 = "memory" in paths
    parent = f"memory/{paths['memory']}" if is_version_1 else paths[""].lstrip("/")
    cgroup = Path("/sys/fs/cgroup", parent, f"pregel-benchmark-{os.getpid()}")
    cgroup.mkdir()
    try:
        (cgroup / ("memory.limit_in_bytes" if is_version_1 else "memory.max")).write_text(
            str(limit)
        )
        yield cgroup
    finally:
        cgroup.rmdir()


@contextlib.contextmanager
def sample_spill_files(directory: Path) -> Iterator[list[tuple[int, int]]]:
    """Yield samples of the bytes that child processes map from `directory`, and have resident."""
    samples, is_done = [(0, 0)], threading.Event()

    def count_mapped_bytes(pid: int) -> int:
        lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
        ranges = (line.split()[0].split("-") for line in lines if str(directory) in line)
        return sum(int(end, 16) - int(start, 16) for start, end in ranges)

    def sample_until_done() -> None:
        while not is_done.wait(0.2):
            with contextlib.suppress(psutil.Error, OSError, KeyError):
                pids = [child.pid for child in psutil.Process().children(recursive=True)]
                sizes = {pid: size for pid in pids if (size := count_mapped_bytes(pid))}
                resident = (min(read_process_status(pid)["RssFile"], sizes[pid]) for pid in sizes)
                samples.append((sum(sizes.values()), sum(resident)))

    sampler = threading.Thread(target=sample_until_done)
    sampler.start()
    try:
        yield samples
    finally:
        is_done.set()
        sampler.join()


def measure_job(
    graph: GraphInput,
    workers: int | None,
    memory: str | None,
    data_limit: str | None,
    cgroup_limit: str | None,
    directory: Path,
) -> list[Any]:
    options = {"workers": workers, "memory": memory, "spill_directory": str(directory / "spill")}

    def build_command(path: Path, **overrides: Any) -> list[Any]:
        return [sys.executable, "-c", JOB_SCRIPT, path, directory, json.dumps(options | overrides)]

    idle_command = build_command(get_graph_input("rmat-10").path, partitioner="dbh", partitions=2)
    subprocess.run(idle_command, check=True)  # fills the kernel cache
    idle_bytes = measure_peak_memory(idle_command).private
    with contextlib.ExitStack() as stack:
        command = build_command(graph.path)
        if data_limit:
            command = ["prlimit", f"--data={parse_bytes(data_limit)}", *command]
        if cgroup_limit:
            cgroup = stack.enter_context(create_cgroup(parse_bytes(cgroup_limit)))
            command = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs", *command]
        samples = stack.enter_context(sample_spill_files(directory / "spill"))
        data_bytes = measure_peak_memory(command, interval=0.02).private - idle_bytes
    check_answers(graph, directory)
    vertex_count = pq.read_metadata(directory / "pagerank.parquet").num_rows
    seconds = json.loads((directory / "seconds.json").read_text())
    sizes = idle_bytes, data_bytes, *map(max, zip(*samples, strict=True), strict=True)
    return [
        graph.name, workers or "in process", memory or "", data_limit or "", cgroup_limit or "",
        *seconds,
        1e9 * sum(seconds) / graph.count_edges(), *(round(size / 1e6) for size in sizes),
        round(data_bytes / vertex_count),
    ]  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["open", "run", "reference"])
    parser.add_argument("graph", nargs="?", default="rmat-22")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--memory", help="for each worker")
    parser.add_argument("--rlimit")
    parser.add_argument("--cgroup")
    arguments = parser.parse_args()
    graph, workers = get_graph_input(arguments.graph), arguments.workers
    with tempfile.TemporaryDirectory(dir=graph.path.parent) as name:
        directory = Path(name).resolve()
        if arguments.part == "open":
            headings = ["graph", "workers", "from Parquet, s", "saved, s", "ratio", "saved, MB"]
            print_table(headings, [measure_opening(graph, workers, directory)])
        elif arguments.part == "run":
            headings = ["graph", "workers", "memory", "rlimit", "cgroup", "load and PageRank, s"]
            headings += ["components, s", "ns per edge", "idle, MB", "data, MB", "spilled, MB"]
            headings += ["of those resident, MB", "data bytes per vertex"]
            limits = arguments.memory, arguments.rlimit, arguments.cgroup
            row = measure_job(graph, workers, *limits, directory)
            print_table(headings, [row])
        else:
            get_reference(graph)


if __name__ == "__main__":
    main()
