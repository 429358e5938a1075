"""Detects the failures that Ray does not report, while the driver waits for its workers.

Ray reports dead processes and nodes. It does not notice a stopped process or a broken connection
between two workers, and an actor waits indefinitely for a node that died before it started.
"""

import contextlib
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import psutil
import ray

from pregel.errors import WorkerLostError
from pregel.runtime.ray.errors import RemoteFailure
from pregel.runtime.ray.nodes import get_node_cpu_counts, select_node

CHECK_INTERVAL_SECONDS = 1.0
RESPONSE_TIMEOUT_SECONDS = 5.0  # after which the worker's process is inspected


class ProcessIdentity(NamedTuple):
    """Identifies a process even if its id is reused."""

    pid: int
    create_time: float


class Watchdog:
    """Sends health checks to the actors of one pool. It has no thread, and acts only in `poll`."""

    def __init__(self, actors: Sequence[Any], nodes: Sequence[str]) -> None:
        self._actors, self._nodes = actors, nodes
        self._processes: dict[int, ProcessIdentity] = {}
        self._checks: dict[int, tuple[Future[Any], float]] = {}  # by rank, with its deadline
        for rank in range(len(actors)):
            self._send_check(rank)
        self._next_poll_time = time.monotonic()

    def poll(self) -> None:
        """Raise if a worker's node or connection is lost, and have a stopped worker killed."""
        if (now := time.monotonic()) < self._next_poll_time:
            return
        self._next_poll_time = now + CHECK_INTERVAL_SECONDS
        for rank, (check, deadline) in list(self._checks.items()):
            if check.done():
                self._send_check(rank)
                if isinstance(response := check.result(), RemoteFailure):
                    raise response.error
                self._processes[rank] = response
            elif now > deadline:
                self._checks[rank] = check, now + RESPONSE_TIMEOUT_SECONDS
                self._inspect_worker(rank)

    def _send_check(self, rank: int) -> None:
        deadline = time.monotonic() + RESPONSE_TIMEOUT_SECONDS
        self._checks[rank] = self._actors[rank].check_health.remote().future(), deadline

    def _inspect_worker(self, rank: int) -> None:
        """Handle an overdue check. That alone is no failure: the worker may be holding the GIL."""
        if self._nodes[rank] not in get_node_cpu_counts():
            raise WorkerLostError(f"a worker or its data was lost (worker {rank}'s node is dead)")
        if rank in self._processes:
            task = _kill_if_stopped.options(**select_node(self._nodes[rank]))
            task.remote(self._processes[rank])


@ray.remote(num_cpus=0, max_retries=0)
def _kill_if_stopped(identity: ProcessIdentity) -> None:
    """Kill a worker that a signal has stopped, which Ray then reports as dead. Runs on its node."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(identity.pid)
        is_stopped = process.status() == psutil.STATUS_STOPPED
        if is_stopped and process.create_time() == identity.create_time:
            process.kill()
