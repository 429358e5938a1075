"""Decides how many workers run on which nodes, and with how many threads."""

import os
import time
from collections.abc import Collection
from typing import NamedTuple

import ray

from pregel.errors import ClusterError, InputError, MemoryLimitError
from pregel.progress import Progress
from pregel.runtime.ray import session
from pregel.runtime.ray.internals import get_free_cpu_counts
from pregel.runtime.ray.nodes import can_add_nodes, get_node_cpu_counts, wait_for_health_checks
from pregel.runtime.ray.reservation import CpuReservation, release_all_reservations
from pregel.runtime.resources import get_cpu_count, get_free_memory
from pregel.units import format_bytes, format_count

BUSY_TIMEOUT_SECONDS = 10  # for CPUs that other jobs hold
NODE_TIMEOUT_VARIABLE = "PREGEL_NODE_TIMEOUT"
_DEFAULT_NODE_TIMEOUT_SECONDS = 600  # for new nodes, on a cluster that can add them
_IDLE_WORKER_BYTES = 200_000_000  # Python with Ray, Numba and Arrow imported


class PoolSize(NamedTuple):
    """A number of workers, and the threads of each."""

    worker_count: int
    thread_count: int


class PoolRequest(NamedTuple):
    """The `workers` and `threads` of `pregel.load`, or the size of a pool that was lost."""

    workers: int | None
    threads: int | None
    is_replacement: bool = False  # if so, a smaller pool is acceptable

    def fit(self, cpu_counts: Collection[int]) -> PoolSize | None:
        """Return the pool size for nodes with these CPUs, or None if the request does not fit.

        By default there is one worker for each node, with the most threads that fit.
        """

        def count_bundles(thread_count: int) -> int:
            return sum(cpu_count // thread_count for cpu_count in cpu_counts)

        if not (max_cpu_count := max(cpu_counts, default=0)):
            return None
        worker_count = self.workers or sum(n >= (self.threads or 1) for n in cpu_counts) or 1
        candidates = [self.threads] if self.threads else range(max_cpu_count, 0, -1)
        for thread_count in candidates:
            if count_bundles(thread_count) >= worker_count:
                return PoolSize(worker_count, thread_count)
        if not self.is_replacement:
            return None
        thread_count = min(self.threads or 1, max_cpu_count)
        return PoolSize(min(worker_count, count_bundles(thread_count)), thread_count)


class Placement(NamedTuple):
    """The node of each worker, the threads of each, and the reservation of their CPUs."""

    nodes: tuple[str, ...]
    thread_count: int
    reservation: CpuReservation


def place_workers(request: PoolRequest, progress: Progress) -> Placement:
    """Choose nodes for `request`, with the driver's first, and reserve their CPUs.

    Raises ClusterError if the CPUs do not become available.
    """
    driver_node = ray.get_runtime_context().get_node_id()
    reservation = CpuReservation()
    if session.is_private():  # it has no other users, so nothing needs reserving
        worker_count = request.workers or 1
        _check_process_memory(worker_count)
        thread_count = request.threads or max(1, get_cpu_count() // worker_count)
        return Placement((driver_node,) * worker_count, thread_count, reservation)
    release_all_reservations()  # a driver works on one graph at a time
    try:
        nodes, thread_count = _reserve_cpus(reservation, request, progress)
    except BaseException:
        reservation.release()
        raise
    nodes.sort(key=lambda node: (node != driver_node, node))
    return Placement(tuple(nodes), thread_count, reservation)


def _reserve_cpus(
    reservation: CpuReservation, request: PoolRequest, progress: Progress
) -> tuple[list[str], int]:
    """Wait until `reservation` is granted, and return its nodes and the threads of each worker.

    The first request assumes an idle cluster, since Ray's count of free CPUs lags. A request that
    does not fit stays pending, which is what makes an autoscaler add nodes.
    """
    node_timeout = _get_node_timeout()
    minimum_size = PoolSize(request.workers or 1, request.threads or 1)
    requested_size, start_time, has_checked_nodes = None, time.monotonic(), False
    initial_cpu_counts = get_node_cpu_counts()
    fitted_initially = request.fit(list(filter(None, initial_cpu_counts.values()))) is not None
    while True:
        node_cpu_counts = get_node_cpu_counts()
        has_lost_node = bool(initial_cpu_counts.keys() - node_cpu_counts.keys())
        if has_lost_node and fitted_initially and not request.is_replacement:
            progress.log_note("a node was lost; continuing on the others")
            request = request._replace(is_replacement=True)
        cpu_counts = [cpu_count for cpu_count in node_cpu_counts.values() if cpu_count]
        size = request.fit(cpu_counts)
        if size is None and not node_timeout:
            raise _create_capacity_error(minimum_size, cpu_counts)
        elapsed = time.monotonic() - start_time
        # After a loss, Ray's own repairs hold CPUs for a moment, which must not cost a worker.
        if has_checked_nodes and (not request.is_replacement or elapsed > BUSY_TIMEOUT_SECONDS / 2):
            size = request.fit(get_free_cpu_counts().values()) or size
        # A request that was sent to a silent node blocks all of Ray's placement groups for minutes,
        # even after the node is declared dead. The workers then run while the request is queued.
        follows_loss = request.is_replacement or has_lost_node
        if size and follows_loss and has_checked_nodes and elapsed > BUSY_TIMEOUT_SECONDS:
            return _spread_workers(size, node_cpu_counts), size.thread_count
        size = size or minimum_size
        if size != requested_size:
            reservation.request(*(requested_size := size))
        if nodes := reservation.wait_for_nodes(timeout=1):
            return nodes, size.thread_count
        required = format_count(size.worker_count * size.thread_count, "CPU")
        progress.set_detail(f"waiting for {required}; the cluster has {sum(cpu_counts)} so far")
        if not has_checked_nodes:  # the request may be waiting for a node that has just failed
            wait_for_health_checks()
            start_time, has_checked_nodes = time.monotonic(), True
        elif elapsed > (timeout := node_timeout or BUSY_TIMEOUT_SECONDS):
            raise ClusterError(
                f"the cluster did not provide {required} within {timeout:g} s; end other jobs, "
                f"lower workers= or threads=, or set {NODE_TIMEOUT_VARIABLE} to wait longer"
            )


def _spread_workers(size: PoolSize, cpu_counts: dict[str, int]) -> list[str]:
    """Return a node for each worker, in round-robin order among the nodes that have CPUs left."""
    slots = [
        (index, node)
        for node, cpu_count in cpu_counts.items()
        for index in range(cpu_count // size.thread_count)
    ]
    return [node for _, node in sorted(slots)[: size.worker_count]]


def _get_node_timeout() -> float:
    """Return the seconds to wait for new nodes, which are 0 by default on a fixed-size cluster."""
    if (text := os.environ.get(NODE_TIMEOUT_VARIABLE)) is None:
        return _DEFAULT_NODE_TIMEOUT_SECONDS if can_add_nodes() else 0
    if not text.isdecimal():
        raise InputError(f"{NODE_TIMEOUT_VARIABLE} must be a whole number of seconds, not {text!r}")
    return int(text)


def _create_capacity_error(size: PoolSize, cpu_counts: list[int]) -> ClusterError:
    workers = format_count(size.worker_count, "worker")
    return ClusterError(
        f"{workers} of {format_count(size.thread_count, 'thread')} cannot fit on nodes with "
        f"{' + '.join(map(str, cpu_counts)) or 0} CPUs; lower workers= or threads=, add nodes, or "
        f"set {NODE_TIMEOUT_VARIABLE} to the seconds to wait for them"
    )


def _check_process_memory(worker_count: int) -> None:
    """Raise MemoryLimitError if idle workers alone would take half of the free memory."""
    required_bytes, free_bytes = worker_count * _IDLE_WORKER_BYTES, get_free_memory()
    if required_bytes > free_bytes / 2:
        raise MemoryLimitError(
            f"{worker_count} workers need {format_bytes(required_bytes)} before they hold any "
            f"edge, of {format_bytes(free_bytes)} available; lower workers= to the number of CPUs"
        )
