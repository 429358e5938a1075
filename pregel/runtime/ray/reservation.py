"""Holds a pool's CPUs in a placement group while the pool works.

Actors are pinned to nodes rather than scheduled inside the group. An idle graph can therefore
release its CPUs, to Ray Data, the user's tasks or a second graph, and keep its actors.
"""

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group

from pregel.runtime.interrupts import InterruptSafeLock
from pregel.runtime.ray import state
from pregel.runtime.ray.internals import get_shutdown_lock
from pregel.runtime.ray.nodes import create_label_selector

_IDLE_TIMEOUT_SECONDS = 1.0

_reservations: weakref.WeakSet[CpuReservation] = weakref.WeakSet()


class CpuReservation:
    """A placement group with one bundle for each worker, which is removed when it is idle."""

    def __init__(self) -> None:
        self._session_id = state.get_session_id()
        # A call after `ray.shutdown` would start a default Ray.
        self._lock = InterruptSafeLock(get_shutdown_lock())
        self._group: Any = None
        self._bundles: list[dict[str, int]] = []
        self._selectors: list[dict[str, str]] | None = None
        self._idle_since: float | None = None  # None while the CPUs are in use
        self._is_lent = False
        _reservations.add(self)

    def request(self, worker_count: int, thread_count: int) -> None:
        """Replace the group by a request for `worker_count` bundles of `thread_count` CPUs."""
        with self._lock:
            self.release()
            self._bundles = [{"CPU": thread_count}] * worker_count
            self._create_group()

    def wait_for_nodes(self, timeout: float) -> list[str] | None:
        """Return the node of each bundle, or None if the request is not granted in `timeout` s.

        Later requests by `hold` are for the same nodes.
        """
        if not self._group.wait(timeout):
            return None
        nodes = list(placement_group_table(self._group)["bundles_to_node_id"].values())
        if not all(nodes):  # a node has just died, and its bundle is being rescheduled
            return None
        self._selectors = list(map(create_label_selector, nodes))
        return nodes

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        """Keep the CPUs during the block. If they were released, queue for them without waiting."""
        with self._lock:
            self._idle_since = None
            if self._bundles and self._group is None and not self._is_lent:
                self._create_group()
        try:
            yield
        finally:
            self._idle_since = time.monotonic()

    @contextlib.contextmanager
    def lend(self) -> Iterator[None]:
        """Release the CPUs, and keep `hold` from requesting them during the block."""
        self.release()
        self._is_lent = True
        try:
            yield
        finally:
            self._is_lent = False

    def release(self) -> None:
        """Remove the placement group, if there is one."""
        with self._lock:
            group, self._group = self._group, None
            if group is not None and state.get_session_id() == self._session_id:
                with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
                    remove_placement_group(group)

    def _create_group(self) -> None:
        self._group = placement_group(
            self._bundles, "SPREAD", bundle_label_selector=self._selectors
        )
        threading.Thread(target=self._release_when_idle, args=(self._group,), daemon=True).start()

    def _release_when_idle(self, group: Any) -> None:
        """Release `group` once it has been idle for the timeout. Return if it is replaced."""
        while self._group is group:
            time.sleep(_IDLE_TIMEOUT_SECONDS / 4)
            with self._lock:
                idle_seconds = time.monotonic() - (self._idle_since or time.monotonic())
                if self._group is group and idle_seconds >= _IDLE_TIMEOUT_SECONDS:
                    self.release()


def release_all_reservations() -> None:
    """Release the CPUs of every pool of this driver."""
    for reservation in list(_reservations):
        reservation.release()
