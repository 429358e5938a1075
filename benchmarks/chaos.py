"""Kills and stops workers and nodes at random moments of jobs, and checks the written files.

    python benchmarks/chaos.py [--first 0] [--faults 500] [--seconds LIMIT]

The cluster has two nodes on loopback. A job's seed picks its graph, algorithm, partitioner, output
and checkpoint directory, and a fault and its moment for each stage. A fault that comes after the
job's end is not counted. Answers are checked against SciPy. The jobs are short, so snapshots and
failure detection run far more often than by default.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import os
import random
import secrets
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import internals
import numpy as np
import psutil
import pyarrow.csv
import pyarrow.parquet as pq
from harness import get_graph_input, print_table, sort_by_id
from scipy import sparse

import pregel

ITERATIONS = 30
HANG_TIMEOUT_SECONDS = 150
STAGES = ("start", "load", "partition", "supersteps", "write")
# A pause is a stop that ends after up to MAX_PAUSE_SECONDS, before or after it is detected.
ACTION_WEIGHTS = {"kill": 4, "stop": 2, "pause": 1}
MAX_PAUSE_SECONDS = 3
RAY_CONFIG = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 100,
    "health_check_timeout_ms": 700,
    "health_check_failure_threshold": 3,
    "worker_niceness": 0,
}


class Cluster:
    """A head node and a second node, with one CPU each."""

    def __init__(self) -> None:
        from ray.cluster_utils import Cluster as RayCluster

        self._cluster = RayCluster()
        self.nodes = [
            self._add_node(include_dashboard=False, no_monitor=True, _system_config=RAY_CONFIG)
        ]
        self.nodes.append(self._add_node())
        self.address = self._cluster.address

    def list_processes(self, node_index: int) -> list[psutil.Process]:
        """Return all processes of a node."""
        processes = []
        for _, started in self.nodes[node_index].live_processes():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(started.pid)
                processes += [process, *process.children(recursive=True)]
        return processes

    def replace_second_node(self) -> None:
        """Kill what remains of the second node, and start another once Ray has noticed."""
        send_signal(self.list_processes(1), signal.SIGKILL)
        self._cluster.worker_nodes.remove(self.nodes.pop())
        ray = internals.connect_ray(self.address)
        while sum(node["Alive"] for node in ray.nodes()) > 1:
            time.sleep(0.05)
        self.nodes.append(self._add_node())

    def close(self) -> None:
        pregel.shutdown()
        for node_index in range(len(self.nodes)):
            send_signal(self.list_processes(node_index), signal.SIGKILL)

    def _add_node(self, **options: Any) -> Any:
        return self._cluster.add_node(num_cpus=1, resources={"TPU": 0}, **options)


@dataclass(frozen=True)
class Job:
    """A job from a Parquet file to an output file."""

    graph_name: str
    algorithm: str
    partitioner: str
    output_name: str
    has_checkpoint: bool

    def run(self, address: str, directory: Path, on_stage: Callable[[str], Any]) -> pregel.Report:
        """Run the job in `directory`. Call `on_stage` as each stage begins, and with "end"."""
        load_stages, run_stages = ["load", "start"], ["supersteps"]
        options = {"address": address, "partitioner": self.partitioner}
        options["checkpoint"] = directory / "checkpoints" if self.has_checkpoint else None
        with (
            internals.observe_calls("start", lambda: load_stages and on_stage(load_stages.pop())),
            internals.observe_calls(
                "supersteps", lambda: run_stages and on_stage(run_stages.pop())
            ),
            get_graph_input(self.graph_name).load(**options) as graph,
        ):
            on_stage("partition")
            if self.algorithm == "pagerank":
                result = pregel.pagerank(graph, iterations=ITERATIONS)
            elif self.algorithm == "components":
                result = pregel.connected_components(graph)
            else:
                result = pregel.bfs(graph, build_matrix(self.graph_name)[1][0].item())
            on_stage("write")
            result.write(directory / self.output_name)
            on_stage("end")
            report = result.report
            del result  # so that closing has nothing to save
        return report

    def check_output(self, directory: Path) -> bool:
        """Return whether the output holds the right answer, and no other file remains."""
        read_table = pyarrow.csv.read_csv if self.output_name.endswith(".csv") else pq.read_table
        ids, values = (c.to_numpy() for c in read_table(directory / self.output_name).columns)
        names = {path.name for path in (*directory.iterdir(), *directory.glob("checkpoints/*"))}
        expected = compute_answer(self.graph_name, self.algorithm)
        tolerance = 1e-9 if self.algorithm == "pagerank" else 0
        return (
            names <= {self.output_name, "checkpoints"}
            and np.array_equal(ids, np.sort(build_matrix(self.graph_name)[1]))
            and np.allclose(values, expected, rtol=tolerance, atol=0, equal_nan=True)
        )


class Outcome(NamedTuple):
    """What became of one job."""

    faults: list[tuple[str, str]]  # each with the stage in which it occurred
    recovery_count: int
    has_resumed: bool
    is_correct: bool


class FaultInjector:
    """Injects one seeded fault after the start of each stage of a job."""

    def __init__(self, cluster: Cluster, rng: random.Random) -> None:
        self.faults: list[tuple[str, str]] = []
        self._cluster, self._stage, self._has_ended = cluster, "", threading.Event()
        self._timers = {}
        node_stage = rng.choice([*STAGES, None])  # the second node can be lost only once
        for stage, seconds in measure_stage_seconds(cluster.address).items():
            [action] = rng.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()))
            target, node_index = (
                ("node", 1) if stage == node_stage else ("worker", rng.randrange(2))
            )
            arguments = action, target, node_index, rng.uniform(0, MAX_PAUSE_SECONDS)
            self._timers[stage] = threading.Timer(
                rng.random() * seconds, self._inject_fault, arguments
            )

    def enter_stage(self, stage: str) -> None:
        """Start the timer of `stage`, or at the "end", cancel the faults that are still due."""
        self._stage = stage
        if stage != "end":
            self._timers[stage].start()
            return
        self._has_ended.set()
        for timer in self._timers.values():
            timer.cancel()
            if timer.is_alive():
                timer.join()

    def _inject_fault(
        self, action: str, target: str, node_index: int, pause_seconds: float
    ) -> None:
        while not self._has_ended.wait(0.005):  # a worker may not have started yet
            if any(fault.endswith("node") for fault, _ in self.faults):
                node_index = 0
            processes = self._cluster.list_processes(node_index)
            victims = processes if target == "node" else list(filter(is_live_worker, processes))
            if victims and (stage := self._stage) != "end":
                self.faults.append((f"{action} {target}", stage))
                send_signal(victims, signal.SIGKILL if action == "kill" else signal.SIGSTOP)
                if action == "pause":
                    self._has_ended.wait(pause_seconds)
                    send_signal(victims, signal.SIGCONT)
                return


@functools.cache
def build_matrix(graph_name: str) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the graph's adjacency matrix, and the id of each row."""
    graph = get_graph_input(graph_name)
    src, dst, ids = graph.read_numbered_edges()
    matrix = sparse.csr_array((np.ones(len(src)), (src, dst)), shape=(len(ids), len(ids)))
    return (matrix if graph.directed else matrix + matrix.T), ids


@functools.cache
def compute_answer(graph_name: str, algorithm: str) -> np.ndarray:
    """Return SciPy's value for each vertex, in id order."""
    matrix, ids = build_matrix(graph_name)
    if algorithm == "pagerank":
        degrees, values = matrix.sum(axis=1), np.full(len(ids), 1 / len(ids))
        for _ in range(ITERATIONS):
            teleported = 0.15 + 0.85 * values[degrees == 0].sum()
            values = 0.85 * (values / np.maximum(degrees, 1)) @ matrix + teleported / len(ids)
    elif algorithm == "components":
        count, labels = sparse.csgraph.connected_components(matrix, directed=False)
        np.minimum.at(minimum_ids := np.full(count, ids.max()), labels, ids)
        values = minimum_ids[labels]
    else:
        values = sparse.csgraph.dijkstra(matrix, indices=0, unweighted=True)
        values[np.isinf(values)] = np.nan
    return sort_by_id(values, ids)


@functools.cache
def measure_stage_seconds(address: str) -> dict[str, float]:
    """Return the duration of each stage in a job without a fault."""
    times: list[float] = []
    with tempfile.TemporaryDirectory() as directory:
        job = Job("rmat-16", "pagerank", "dbh", "output.csv", has_checkpoint=False)
        job.run(address, Path(directory), lambda _: times.append(time.perf_counter()))
    return dict(zip(STAGES, np.diff(times).tolist(), strict=True))


def send_signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def is_live_worker(process: psutil.Process) -> bool:
    """Return whether `process` is one of the library's actors, by its title, and is not stopped."""
    with contextlib.suppress(psutil.Error, IndexError):
        is_worker = process.cmdline()[0].startswith("ray::WorkerActor")
        return is_worker and process.status() != psutil.STATUS_STOPPED
    return False


@contextlib.contextmanager
def raise_on_hang() -> Iterator[None]:
    """Raise TimeoutError in the block after HANG_TIMEOUT_SECONDS."""

    def raise_timeout(*_: object) -> None:
        raise TimeoutError(f"the job did not end in {HANG_TIMEOUT_SECONDS} s")

    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(HANG_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)


def run_seed(cluster: Cluster, seed: int) -> Outcome:
    """Run and print the job and the faults that `seed` selects."""
    rng = random.Random(seed)
    job = Job(
        graph_name=rng.choice(["rmat-16", "grid-100"]),
        algorithm=rng.choice(["pagerank", "components", "bfs"]),
        partitioner=rng.choice(["random", "2d", "dbh", "hdrf", "range"]),
        output_name=rng.choice(["output.csv", "output.parquet", "output"]),
        has_checkpoint=rng.random() < 0.5,
    )
    injector = FaultInjector(cluster, rng)
    print(f"seed {seed}: {job}", flush=True)
    with tempfile.TemporaryDirectory() as directory, raise_on_hang():
        try:
            report = job.run(cluster.address, Path(directory), injector.enter_stage)
        except BaseException:
            injector.enter_stage("end")
            print(f"seed {seed}: failed after {injector.faults}", flush=True)
            raise
        is_correct = job.check_output(Path(directory))
    has_resumed = any(run.resumed_from is not None for run in report.runs)
    outcome = Outcome(injector.faults, report.recoveries, has_resumed, is_correct)
    print(f"seed {seed}: {outcome}", flush=True)
    if any(fault.endswith("node") for fault, _ in injector.faults):
        with raise_on_hang():
            cluster.replace_second_node()
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--faults", type=int, default=500, help="start no seed after this many")
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no seed after this")
    arguments = parser.parse_args()
    deadline, outcomes = time.monotonic() + arguments.seconds, []
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    with (
        tempfile.TemporaryDirectory(prefix="chaos-", dir="/tmp") as directory,  # short, for sockets
        internals.restrict_to_loopback(),
        internals.shorten_recovery_intervals(),
    ):
        os.environ.update(
            RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_TMPDIR=directory
        )
        with contextlib.closing(Cluster()) as cluster:
            for seed in itertools.count(arguments.first):
                outcomes.append(run_seed(cluster, seed))
                counts.update(outcomes[-1].faults)
                if counts.total() >= arguments.faults or time.monotonic() > deadline:
                    break
    faults = sorted({fault for fault, _ in counts})
    rows = ([fault, *(counts[fault, stage] for stage in STAGES)] for fault in faults)
    print_table(["fault", *STAGES], rows)
    correct_count = sum(outcome.is_correct for outcome in outcomes)
    resumed_count = sum(outcome.has_resumed for outcome in outcomes)
    print(f"\n{correct_count} of {len(outcomes)} jobs correct; {resumed_count} resumed a snapshot")
    sys.exit(correct_count < len(outcomes))


if __name__ == "__main__":
    main()
