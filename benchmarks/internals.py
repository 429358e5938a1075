"""The benchmarks' only access to names that are not public."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from unittest import mock

import pyarrow as pa

import pregel
from pregel.driver import cluster, coordinator
from pregel.graph import get_executor
from pregel.io import ReadOptions, open_source
from pregel.runtime.ray import session
from pregel.worker.superstep_loop import SuperstepLoop
from pregel.worker.worker import WORKER, Worker


def read_edge_table(path: Path) -> pa.Table:
    """Return the edges of a file in any format that `pregel.load` reads."""
    [split] = open_source(path, ReadOptions()).get_edge_splits(1)
    return pa.Table.from_batches(split.read())


def take_stage_seconds(graph: pregel.Graph) -> dict[str, float]:
    """Return the seconds by stage that no report has counted yet, and reset them."""
    return get_executor(graph).graph.cluster.ledger.take_costs().stage_seconds


def call_workers[R](graph: pregel.Graph, function: Callable[[Worker], R]) -> list[R]:
    """Return the result of `function` in each worker's process."""
    workers = get_executor(graph).graph.cluster
    return workers.run_with_recovery(lambda: workers.call(function, WORKER))


def connect_ray(address: str | None = None) -> ModuleType:
    """Return Ray, connected to the cluster at `address` or to the library's private one."""
    return session.connect(address)


def restrict_to_loopback() -> contextlib.AbstractContextManager[ModuleType]:
    """Return a context manager in which new Ray nodes use loopback and run no API server."""
    from pregel.runtime.ray import private

    return private.restrict_to_loopback()


@contextlib.contextmanager
def observe_calls(target: str, observer: Callable[[], object]) -> Iterator[None]:
    """Call `observer` before and after each "start" of a pool, or each slice of "supersteps"."""
    targets = {
        "start": (cluster, "open_pool"),
        "supersteps": (coordinator.JobCoordinator, "run_slice"),
    }
    original = getattr(*targets[target])

    def call_observed(*arguments: object, **keywords: object) -> object:
        observer()
        result = original(*arguments, **keywords)
        observer()
        return result

    with mock.patch.object(*targets[target], call_observed):
        yield


@contextlib.contextmanager
def shorten_recovery_intervals() -> Iterator[None]:
    """Take snapshots every few supersteps, and detect stopped workers in about a second."""
    from pregel.runtime.ray import actor_pool, watchdog

    snapshots = {"MIN_SNAPSHOT_INTERVAL_SECONDS": 0, "SNAPSHOT_TIME_FRACTION": 1}
    with (
        mock.patch.multiple(coordinator, SLICE_SECONDS=0.003, **snapshots),
        mock.patch.multiple(watchdog, CHECK_INTERVAL_SECONDS=0.1, RESPONSE_TIMEOUT_SECONDS=1),
        mock.patch.object(actor_pool, "_START_TIMEOUT_SECONDS", 12),
    ):
        yield


def sample_around_supersteps(
    graph: pregel.Graph, take_sample: Callable[[], int]
) -> Callable[[], list[int]]:
    """Make workers call `take_sample` between barriers before and after each slice of supersteps.

    Return a function that fetches the samples of worker 0, which is on the driver's node.
    """

    def install(worker: Worker) -> None:
        run_supersteps, samples = SuperstepLoop.run_supersteps, []

        def record_sample() -> None:
            worker.context.communicator.all_gather(None)
            samples.append(take_sample())
            worker.context.communicator.all_gather(None)

        def run_and_sample(*arguments: object) -> object:
            record_sample()
            status = run_supersteps(*arguments)
            record_sample()
            return status

        SuperstepLoop.run_supersteps, worker.samples = run_and_sample, samples

    call_workers(graph, install)
    return lambda: call_workers(graph, lambda worker: worker.samples)[0]
