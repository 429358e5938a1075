"""The driver's interface to a set of workers."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pregel.runtime.context import WorkerContext
from pregel.units import format_count

type WorkerFactory = Callable[[WorkerContext], Any]


@dataclass(frozen=True)
class ClusterConfig:
    """The size of a pool, which selects a cost profile. Its fields are keys of stored files."""

    workers: int
    threads: int  # of each worker
    nodes: int
    on_ray: bool

    def __str__(self) -> str:
        threads = format_count(self.threads, "thread")
        if not self.on_ray:
            return f"in process on {threads}"
        workers = format_count(self.workers, "Ray worker")
        return f"{workers} of {threads} on {format_count(self.nodes, 'node')}"


class WorkerPool(Protocol):
    """Runs functions on all workers at once. One thread at a time may use a pool."""

    config: ClusterConfig
    transport: str  # "zeromq", "ray", or "none" for a single worker
    local_rank: int | None  # a worker that shares the driver's filesystem, if there is one

    def call(
        self, function: Callable[..., Any], *args: Any, each: Sequence[Any] | None = None
    ) -> list[Any]:
        """Run `function(worker, *args)` on all workers, and return the results in rank order.

        With `each`, worker w gets `each[w]` as a last argument. If a worker raises or the caller is
        interrupted, the other workers are cancelled and the pool stays usable. If a worker is lost,
        the pool is closed and WorkerLostError is raised.
        """

    def store_results(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Like `call`, but leave each result on its node, where it outlives the worker.

        Read a result with `fetch_stored`. `function` must not use the communicator.
        """

    def release_cpus(self) -> None:
        """Give up the reservation of the pool's CPUs until its next call."""

    def lend_cpus(self) -> contextlib.AbstractContextManager[None]:
        """Return a context manager within which calls run without reserving CPUs."""

    def close(self) -> None:
        """Terminate the workers."""
