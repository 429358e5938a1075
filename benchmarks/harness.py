"""Shared by the benchmarks: input graphs, timing, memory sampling and result tables."""

import multiprocessing
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import internals
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import pregel

DATA_DIRECTORY = Path(__file__).parent / "data"
PUBLIC_GRAPH_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "graphs"
_UNDIRECTED_PREFIXES = ("roads-NY", "ego-twitter", "facebook_combined", "grid")
_SPARSE_ID_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplication is a bijection

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode


@dataclass(frozen=True)
class GraphInput:
    """A graph's file, and whether to read it as directed."""

    name: str
    path: Path
    directed: bool

    def load(self, **options: Any) -> pregel.Graph:
        return pregel.load(self.path, directed=self.directed, **options)

    def count_edges(self) -> int:
        """Return the row count of a Parquet input."""
        return pq.read_metadata(self.path).num_rows

    def read_numbered_edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `src`, `dst` and the ids, numbered by first appearance, which suits peers best."""
        return number_edges(internals.read_edge_table(self.path))


class PeakMemory(NamedTuple):
    """In bytes."""

    total: int  # of all processes of a command, with shared memory and one copy of mapped files
    private: int  # their anonymous and shared memory, which the kernel cannot evict to a file
    driver: int  # the resident set of the first process


def number_edges(table: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `src` and `dst` of `table` as indices into the third result, the distinct ids."""
    endpoints = pa.chunked_array(table["src"].chunks + table["dst"].chunks).combine_chunks()
    encoded = endpoints.dictionary_encode()
    src, dst = np.split(encoded.indices.to_numpy(), 2)
    return src, dst, encoded.dictionary.to_numpy(zero_copy_only=False)


def to_directed(src: np.ndarray, dst: np.ndarray, directed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges, with the reverse of each that is undirected and not a self-loop."""
    return (src, dst) if directed else (np.r_[src, dst[src != dst]], np.r_[dst, src[src != dst]])


def get_graph_input(name: str) -> GraphInput:
    """Return a public graph by a prefix of its file name, or a generated one, which is cached.

    Generated graphs are rmat-SCALE, uniform-SCALE (16 edges per vertex) and grid-SIDE, each with
    an optional -SEED. The prefix sparse- spreads such a graph's ids over 64 bits.
    """
    generator_name = name.removeprefix("sparse-")
    directed = not generator_name.startswith(_UNDIRECTED_PREFIXES)
    kind, *numbers = generator_name.split("-")
    if kind not in ("rmat", "uniform", "grid"):
        paths = sorted(PUBLIC_GRAPH_DIRECTORY.glob(f"{name}*"))
        if not paths:
            raise SystemExit(f"{name} is not in {PUBLIC_GRAPH_DIRECTORY}")
        return GraphInput(name, paths[0], directed)
    path = DATA_DIRECTORY / f"{name}.parquet"
    if not path.exists():
        DATA_DIRECTORY.mkdir(exist_ok=True)
        if name == generator_name:
            size, seed = map(int, [*numbers, "0"][:2])
            sizes = {"rmat": [size], "uniform": [2**size, 16 * 2**size], "grid": [size, size]}
            getattr(pregel.generate, kind)(*sizes[kind], seed=seed).write(path)
        else:
            _write_with_sparse_ids(get_graph_input(generator_name).path, path)
    return GraphInput(name, path, directed)


def _write_with_sparse_ids(dense_path: Path, path: Path) -> None:
    temporary_path = path.with_suffix(".partial")
    schema = pa.schema({"src": pa.int64(), "dst": pa.int64()})
    with pq.ParquetWriter(temporary_path, schema, use_dictionary=False) as writer:
        for batch in pq.ParquetFile(dense_path).iter_batches(1 << 20):
            ids = (column.to_numpy().astype(np.uint64) for column in batch.columns)
            columns = [(column * _SPARSE_ID_MULTIPLIER).view(np.int64) for column in ids]
            writer.write_batch(pa.record_batch(columns, schema=schema))
    temporary_path.rename(path)


def measure_seconds[T](work: Callable[[], T], repeats: int = 3) -> tuple[float, T]:
    """Return the median wall time of `work`, and its last result."""
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        value = work()
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds), value


def run_in_new_process[T](work: Callable[[], T]) -> T:
    """Return `work()` from a new interpreter, whose memory no earlier work has affected."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(work).result()


def run_command(command: Sequence[Any]) -> None:
    """Run `command` silently, and exit with its standard error if it fails."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stderr}")


def measure_peak_memory(command: Sequence[Any], interval: float = 0.01) -> PeakMemory:
    """Run `command`, and sample its processes every `interval` seconds.

    Sampling uses CPU time, so raise `interval` for a run that is also timed.
    """
    shared_before = psutil.virtual_memory().shared
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    peak = PeakMemory(0, 0, 0)
    while process.poll() is None:
        try:
            processes = [process, *process.children(recursive=True)]
            statuses = [read_process_status(member.pid) for member in processes]
        except psutil.Error, OSError:  # a process ended
            continue
        private = sum(status.get("RssAnon", 0) for status in statuses)
        private += psutil.virtual_memory().shared - shared_before
        # Processes share the pages of libraries, so those count once.
        mapped = max(status.get("RssFile", 0) for status in statuses)
        sample = private + mapped, private, statuses[0].get("VmHWM", 0)
        peak = PeakMemory(*map(max, peak, sample, strict=True))
        time.sleep(interval)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return peak


def read_process_status(pid: int) -> dict[str, int]:
    """Return the memory fields of /proc/PID/status, in bytes."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {
        line.split(":")[0]: 1024 * int(line.split()[1]) for line in lines if line.endswith("kB")
    }


def get_cluster_options() -> dict[str, Any]:
    """Return options for two actors: on two hosts under two_hosts.py, or else on this machine."""
    return {"workers": 2, "address": os.environ.get("PREGEL_ADDRESS")}


def sort_by_id(values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return a peer's per-vertex `values` in id order, which is the order of our results."""
    return np.asarray(values)[np.argsort(ids)]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, each row as soon as `rows` yields it."""
    print("", f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", sep="\n")
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
