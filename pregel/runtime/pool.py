"""Opens a pool of workers, in this process or on Ray."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from pregel.progress import Progress
from pregel.runtime.communicator import LocalCommunicator
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import release_recycled_tables
from pregel.runtime.ray import session
from pregel.runtime.ray.objects import ObjectHandle, fetch_stored, get_object_reference
from pregel.runtime.resources import get_cpu_count
from pregel.runtime.thread_pool import ThreadPool
from pregel.runtime.worker_pool import ClusterConfig, WorkerFactory, WorkerPool

__all__ = [
    "ClusterConfig",
    "LocalPool",
    "ObjectHandle",
    "WorkerPool",
    "fetch_stored",
    "get_object_reference",
    "open_pool",
]


def open_pool(
    factory: WorkerFactory,
    *,
    workers: int | None,
    threads: int | None,
    address: str | None,
    is_replacement: bool = False,
    progress: Progress | None = None,
) -> WorkerPool:
    """Start workers, each of which is the result of `factory`.

    `workers`, `threads` and `address` are those of `pregel.load`. The replacement of a lost pool
    may be smaller, since nodes may be gone. `progress` shows any wait for nodes.
    """
    if not session.should_use_ray(workers, address):
        return LocalPool(factory, threads)
    session.connect(address)
    from pregel.runtime.ray.actor_pool import ActorPool
    from pregel.runtime.ray.placement import PoolRequest, place_workers

    request = PoolRequest(workers, threads, is_replacement)
    return ActorPool(factory, place_workers(request, progress or Progress(False)))


class LocalPool(WorkerPool):
    """One worker inside the calling process, by default with a thread for each CPU."""

    def __init__(self, factory: WorkerFactory, thread_count: int | None) -> None:
        thread_count = thread_count or get_cpu_count()
        self.config = ClusterConfig(workers=1, threads=thread_count, nodes=1, on_ray=False)
        self.transport, self.local_rank = "none", 0
        self._thread_pool = ThreadPool(thread_count)
        self._worker = factory(WorkerContext(LocalCommunicator(), self._thread_pool))

    def call(
        self, function: Callable[..., Any], *args: Any, each: Sequence[Any] | None = None
    ) -> list[Any]:
        self._thread_pool.cancelled.clear()
        return [function(self._worker, *args, *(each or ()))]

    def store_results(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        return self.call(function, *args)

    def release_cpus(self) -> None:
        """Do nothing, since no CPU is reserved in process."""

    def lend_cpus(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close(self) -> None:
        self._thread_pool.close()
        self._worker = None
        release_recycled_tables()
