"""The driver's connection to its workers: remote calls, stored values and failure recovery."""

import contextlib
import contextvars
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Protocol

from pregel.driver.cost_ledger import CostLedger
from pregel.errors import ClusterError, InputError, WorkerLostError
from pregel.runtime.interrupts import InterruptSafeLock
from pregel.runtime.pool import ClusterConfig, WorkerPool, open_pool
from pregel.worker.worker import WORKER, CallHeader, Reference, Worker

MAX_RECOVERIES = 4  # in a row, with no snapshot of further progress between them

_recovering_cluster: contextvars.ContextVar[Cluster] = contextvars.ContextVar("recovering_cluster")


class Detachable(Protocol):
    """An object that refers to data on the workers, and outlives them."""

    def detach(self) -> None:
        """Copy whatever is needed from the workers, which are about to stop."""


class Cluster:
    """A pool of workers that is replaced when a worker is lost.

    `call` and `store` must be used within `run_with_recovery`, which also serializes threads.
    """

    def __init__(
        self, ledger: CostLedger, *, workers: int | None, threads: int | None, address: str | None
    ) -> None:
        """Start the workers. The arguments are those of `pregel.load`."""
        self.ledger, self.progress = ledger, ledger.progress
        self.lock = InterruptSafeLock(threading.RLock())
        self.generation = 0  # counts lost pools; a `Reference` is valid in one generation
        self.is_closed = False
        self.dependents: weakref.WeakSet[Detachable] = weakref.WeakSet()
        self._workers, self._threads, self._address = workers, threads, address
        self._close_pool: weakref.finalize | None = None
        self.pool: WorkerPool
        self._keys = itertools.count()
        self._released_keys: list[int] = []
        self._has_unfinished_call = False
        self._consecutive_losses = self._furthest_superstep = 0
        self.run_with_recovery(lambda: None)

    @property
    def config(self) -> ClusterConfig:
        return self.pool.config

    def run_with_recovery[T](self, work: Callable[[], T]) -> T:
        """Return `work()`. After the loss of a worker, replace the pool and call it again."""
        with self.lock:
            if self.is_closed:
                raise InputError("the graph is closed; load it again")
            if _recovering_cluster.get(None) is self:
                return work()
            # A copied context needs no reset, which an interrupt could skip.
            return contextvars.copy_context().run(self._retry, work)

    def call[R](
        self, function: Callable[..., R], *arguments: object, each: Sequence[object] | None = None
    ) -> list[R]:
        """Run `function(*arguments)` on all workers at once, and return their results.

        A `Reference` among the arguments, or among the values of a dict argument, becomes the
        worker's value. With `each`, worker w also receives `each[w]` as the last argument.
        """
        header = CallHeader(self._released_keys.copy(), self._has_unfinished_call)
        self._has_unfinished_call = True
        results = self.pool.call(Worker.execute, header, function, *arguments, each=each)
        self._has_unfinished_call = False
        del self._released_keys[: len(header.released_keys)]
        self.ledger.add_seconds("compile", max([result.compile_seconds for result in results]))
        self.ledger.costs.bytes_other_node += sum([result.bytes_other_node for result in results])
        return [result.value for result in results]

    def store(
        self,
        function: Callable[..., object],
        *arguments: object,
        each: Sequence[object] | None = None,
    ) -> Reference:
        """Like `call`, but the workers keep the results for as long as the reference lives."""
        reference = self._create_reference()
        self.call(Worker.store, WORKER, reference.key, function, *arguments, each=each)
        return reference

    def store_with_summary[S](
        self,
        function: Callable[..., tuple[object, S]],
        *arguments: object,
        each: Sequence[object] | None = None,
    ) -> tuple[Reference, list[S]]:
        """Like `store`, for a function that also returns a summary to send to the driver."""
        reference = self._create_reference()
        summaries = self.call(
            Worker.store_first, WORKER, reference.key, function, *arguments, each=each
        )
        return reference, summaries

    def export(self, function: Callable[..., object], *arguments: object) -> list[object]:
        """Like `call`, but return handles for `fetch_stored`, which outlive the workers.

        `function` must not be a collective.
        """
        return self.pool.store_results(Worker.apply, function, *arguments)

    def is_valid(self, reference: Reference) -> bool:
        """Return whether the current workers hold the value of `reference`."""
        return reference.generation == self.generation

    def record_snapshot(self, superstep: int) -> None:
        """Record durable progress. A run that keeps advancing may lose any number of workers."""
        if superstep > self._furthest_superstep:
            self._consecutive_losses, self._furthest_superstep = 0, superstep

    def lend_cpus_after_loss(self) -> contextlib.AbstractContextManager[None]:
        """Let Ray use the workers' CPUs in the block, if it may have to recompute a Dataset."""
        return self.pool.lend_cpus() if self.generation else contextlib.nullcontext()

    def free_released_values(self) -> None:
        """Free the values whose references are gone now, instead of during the next call."""
        with self.lock, contextlib.suppress(WorkerLostError):  # the next call recovers
            if self._released_keys and self._has_live_pool:
                self.call(tuple)

    def close(self) -> None:
        """Detach the results that are still in use, and stop the workers."""
        with self.lock:
            try:
                for dependent in [] if self.is_closed else list(self.dependents):
                    dependent.detach()
            finally:
                self.is_closed = True
                self._stop_pool()

    def _retry[T](self, work: Callable[[], T]) -> T:
        _recovering_cluster.set(self)
        self._consecutive_losses = self._furthest_superstep = 0
        while True:
            try:
                if not self._has_live_pool:
                    self._start_pool()
                return work()
            except WorkerLostError as error:
                self.generation += 1
                self._stop_pool()
                self._consecutive_losses += 1
                if self._consecutive_losses > MAX_RECOVERIES:
                    raise ClusterError(
                        f"the job failed after {self._consecutive_losses} attempts: {error}"
                    ) from error
                self.ledger.costs.recovery_count += 1
                self.progress.log_note(f"{error}; continuing with new workers")

    @property
    def _has_live_pool(self) -> bool:
        return self._close_pool is not None and self._close_pool.alive

    def _start_pool(self) -> None:
        with self.ledger.time_stage("start", "starting workers"):
            self.pool = open_pool(
                Worker,
                workers=self._workers,
                threads=self._threads,
                address=self._address,
                is_replacement=self.generation > 0,
                progress=self.progress,
            )
            self._close_pool = weakref.finalize(self, self.pool.close)
        self._workers = self.config.workers if self.config.on_ray else 0
        self._threads = self.config.threads

    def _stop_pool(self) -> None:
        if self._close_pool:
            self._close_pool()

    def _create_reference(self) -> Reference:
        reference = Reference(next(self._keys), self.generation)
        weakref.finalize(reference, self._released_keys.append, reference.key).atexit = False
        return reference
