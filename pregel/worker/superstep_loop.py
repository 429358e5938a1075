"""The bulk-synchronous loop, which every worker runs in step with the others."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from costmodel.thresholds import VERTEX_WORK, should_use_threads
from pregel.compiler.debug import RecordView
from pregel.compiler.failure_location import take_failed_rows
from pregel.compiler.runtime_errors import FailureSite, translate_user_errors
from pregel.errors import ProgramError
from pregel.layout.partition import Layout
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import discard_pages
from pregel.traversal.metrics import PartitionMetrics, WorkerMetrics, build_metrics_table
from pregel.worker.job import Job, Snapshot
from pregel.worker.message_router import MessageBatch, MessageRouter
from pregel.worker.partition_executor import PartitionExecutor

type _Phase = Callable[[PartitionExecutor], list[MessageBatch]]

_REDUCERS: dict[str, Callable[..., Any]] = {"sum": sum, "min": min, "max": max}
_VECTOR_REDUCERS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}


class _Vote(NamedTuple):
    """What each worker sends all others with its updates, at the end of a superstep."""

    active_count: int
    partition_totals: list[tuple[Any, ...]]  # the aggregators of each of its partitions
    is_past_deadline: bool


@dataclass(frozen=True)
class LoopStatus:
    """The progress of a run. All but the two tables are the same on every worker."""

    superstep: int
    active_count: int
    is_finished: bool
    has_converged: bool
    aggregates: dict[str, Any]
    records: np.ndarray  # the `PartitionMetrics` since the previous status
    worker_records: np.ndarray  # the `WorkerMetrics`


class SuperstepLoop:
    """One worker's side of a run. Its public methods are collectives."""

    def __init__(
        self,
        context: WorkerContext,
        layout: Layout,
        job: Job,
        executors: list[PartitionExecutor],
        router: MessageRouter,
        run: np.ndarray,
        snapshot: Snapshot | None,
    ) -> None:
        """The executors' masters hold their input columns. `run` holds the parameters."""
        self.superstep = self._active_count = self._last_start_superstep = 0
        self._is_finished = self._has_converged = self._is_paused = self._has_started = False
        self._context, self._layout, self._job, self._program = context, layout, job, job.program
        self._executors, self._router, self._snapshot = executors, router, snapshot
        self.retained_fields = job.program.retained_fields
        self._run, self._message_bytes = run, job.program.message_type.itemsize
        for name, (_, reducer) in self._program.aggregators.items():
            self._run["totals"][name] = _get_identity(reducer, self._run["totals"][name].dtype)
        self._run_bytes, self._run_view = self._run.view(np.uint8), RecordView(self._run[0])
        self._metrics: list[PartitionMetrics] = []
        self._worker_metrics: list[WorkerMetrics] = []
        self._deadline = 0.0
        self._failed_vertices: dict[BaseException, list[int]] = {}
        self._edge_count = sum(len(partition.tiles) for partition in layout.partitions)
        self._master_count = sum(partition.master_count for partition in layout.partitions)
        replica_count = sum(partition.replica_count for partition in layout.partitions)
        self._work_per_active_vertex = VERTEX_WORK + self._edge_count / max(1, replica_count)

    def run_supersteps(self, seconds: float, stop_superstep: int | None) -> LoopStatus:
        """Run for about `seconds`, or until `stop_superstep` is complete, or to the end."""
        self._deadline = perf_counter() + seconds
        try:
            with translate_user_errors(self._program.functions.values(), self._failed_vertices.get):
                self._loop_until(stop_superstep)
        except ProgramError as error:
            failed_vertices = self._failed_vertices.get(error.__cause__ or error, [])
            vars(error)["site"] = FailureSite(self.superstep, failed_vertices)
            raise
        return self._get_status()

    def take_snapshot(self) -> Snapshot:
        """Return this worker's states and frontier, with the run's parameters and aggregates."""
        flags = [np.zeros(executor.partition.master_count, bool) for executor in self._executors]
        for is_active, executor in zip(flags, self._executors, strict=True):
            is_active[executor.frontier.vertices] = True
        run = {
            name: self._run[0][name].tolist() for name in ("superstep", *self._program.parameters)
        }
        return Snapshot(
            run | {"previous": self._get_aggregates()},
            self.gather_fields(tuple(self._program.state)),
            self._layout.gather_to_owners(self._context, flags, np.dtype(bool)),
        )

    def gather_fields(self, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Return these state fields for the vertices that this worker owns, in id order."""
        return {
            name: self._context.storage.retain(
                self._layout.gather_to_owners(
                    self._context,
                    [executor.buffers.masters[name] for executor in self._executors],
                    self._job.bound.state_type[name],
                )
            )
            for name in names
        }

    def release_buffers(self) -> None:
        """On a worker that spills, free what only supersteps need. `gather_fields` may follow."""
        for executor in self._executors if self._context.storage.is_spilling else ():
            buffers, executor.received = executor.buffers, []
            for array in (buffers.replicas, *buffers.inbox, executor.frontier.buffer):
                discard_pages(array)

    def _loop_until(self, stop_superstep: int | None) -> None:
        is_idle = self._router.is_single_partition and not self._executors
        if not self._has_started:
            self._start(is_idle)
        self._is_paused = False  # so that every call makes progress
        while not (
            is_idle or self._is_finished or self._is_paused or self.superstep == stop_superstep
        ):
            self._begin_superstep(self.superstep + 1)
            if self._active_count:
                self._gather()
                self._reduce_and_apply()
            else:  # the program has repeat=True
                self._last_start_superstep = self.superstep
                self._end_superstep(PartitionExecutor.start, self._master_count * VERTEX_WORK)

    def _gather(self) -> None:
        start_time, metrics = perf_counter(), self._worker_metrics[-1]
        active_count = sum([executor.frontier.count for executor in self._executors])
        work = (active_count + self._count_received_items()) * self._work_per_active_vertex
        if len(self._executors) > 1 and should_use_threads(
            self._edge_count, 0, self._message_bytes
        ):
            edge_counts = [executor.estimate_scanned_edges() for executor in self._executors]
            work = max(work, len(edge_counts) * max(edge_counts))  # a hub's mirrors are like it
        messages = self._run_phase(PartitionExecutor.gather, work)
        metrics.gather_seconds = (end_time := perf_counter()) - start_time
        self._exchange(messages, self._program.message_type, None)
        metrics.gather_exchange_seconds = perf_counter() - end_time

    def _reduce_and_apply(self) -> None:
        def reduce_and_apply(executor: PartitionExecutor) -> list[MessageBatch]:
            executor.reduce()
            return executor.apply()

        receiver_count = sum([executor.receiver_count for executor in self._executors])
        self._end_superstep(
            reduce_and_apply, (receiver_count + self._count_received_items()) * VERTEX_WORK
        )

    def _end_superstep(self, phase: _Phase, work: float, *, is_resuming: bool = False) -> None:
        """Run the apply `phase`, exchange its updates, and vote on whether to stop."""
        start_time, metrics, program = perf_counter(), self._worker_metrics[-1], self._program
        updates = self._run_phase(phase, work)
        metrics.apply_seconds = (end_time := perf_counter()) - start_time
        vote = _Vote(
            sum([executor.frontier.count for executor in self._executors]),
            [e.buffers.run[0]["totals"].item() for e in self._executors if program.aggregators],
            end_time > self._deadline,
        )
        votes = self._exchange(updates, self._job.bound.replica_type, vote)
        # Every worker has the same votes, and so reaches the same decision.
        self._active_count = sum([vote.active_count for vote in votes])
        self._is_paused = votes[0].is_past_deadline
        if not is_resuming:  # `halt` has already seen a snapshot's aggregators
            if program.aggregators:
                columns = zip(
                    *(row for vote in votes for row in vote.partition_totals), strict=True
                )
                reducers = (reducer for _, reducer in program.aggregators.values())
                self._run["previous"] = tuple(map(_reduce_totals, reducers, columns, strict=True))
            is_halted = bool(program.halt and program.halt(self._run_view))
            will_repeat = program.repeat and self.superstep != self._last_start_superstep
            self._has_converged = is_halted or not (self._active_count or will_repeat)
        limit = self._job.superstep_limit
        self._is_finished = self._has_converged or (limit is not None and self.superstep >= limit)
        metrics.apply_exchange_seconds = perf_counter() - end_time

    def _start(self, is_idle: bool) -> None:
        """Run superstep 0, or restore the snapshot."""
        snapshot, self._snapshot, self._has_started = self._snapshot, None, True
        flags = dict(zip(self._executors, self._restore(snapshot), strict=True)) if snapshot else {}
        if is_idle:
            return
        self._begin_superstep(self.superstep)
        work = self._master_count * VERTEX_WORK + self._edge_count * bool(self._program.connects)
        self._end_superstep(lambda e: e.start(flags.get(e)), work, is_resuming=bool(snapshot))
        if snapshot:  # its superstep has been recorded already
            self._metrics, self._worker_metrics = [], []

    def _restore(self, snapshot: Snapshot) -> list[np.ndarray]:
        """Load the run record and the state. Return the active flags of each partition."""
        communicator, self.superstep = self._context.communicator, snapshot.run["superstep"]
        for name in self._program.parameters:
            self._run[name] = snapshot.run[name]
        for name, value in snapshot.run["previous"].items():
            self._run["previous"][name] = value
        for name, column in snapshot.state.items():
            parts = self._layout.scatter_to_masters(communicator, column)
            for executor, values in zip(self._executors, parts, strict=True):
                executor.buffers.masters[name] = values[:]
        parts = self._layout.scatter_to_masters(communicator, snapshot.is_active)
        return [flags[:] for flags in parts]

    def _begin_superstep(self, superstep: int) -> None:
        rank = self._context.communicator.rank
        self._context.thread_pool.check_cancelled()
        self._run["superstep"] = self.superstep = superstep
        self._worker_metrics.append(WorkerMetrics(superstep, rank))
        for executor in self._executors:
            executor.run_bytes[:] = self._run_bytes
            executor.metrics = PartitionMetrics(superstep, executor.partition.id, rank)
            self._metrics.append(executor.metrics)

    def _run_phase(self, phase: _Phase, work: float) -> list[list[MessageBatch]]:
        """Run `phase` on each partition, on threads if its `work`, in edges, is large enough."""

        def run_on(executor: PartitionExecutor) -> list[MessageBatch]:
            try:
                return phase(executor)
            except Exception as error:
                rows = take_failed_rows((executor.buffers.masters, executor.buffers.replicas))
                self._failed_vertices[error] = executor.partition.global_indices[rows].tolist()
                raise

        batch_count = sum([len(executor.received) for executor in self._executors])
        if should_use_threads(work, batch_count, self._message_bytes) and not self._job.bound.debug:
            return self._context.thread_pool.map(run_on, self._executors)
        return [run_on(executor) for executor in self._executors]

    def _exchange[V](
        self, sent: list[list[MessageBatch]], value_type: np.dtype, vote: V
    ) -> list[V]:
        received, votes = self._router.exchange(sent, value_type, vote)
        for executor, batches in zip(self._executors, received, strict=True):
            executor.received = batches
        return votes

    def _count_received_items(self) -> int:
        return sum([batch.item_count for e in self._executors for batch in e.received])

    def _get_aggregates(self) -> dict[str, Any]:
        return {name: self._run[0]["previous"][name].tolist() for name in self._program.aggregators}

    def _get_status(self) -> LoopStatus:
        """Return the progress, and the metrics since the previous call."""
        if self._router.is_single_partition:  # the other workers have been waiting for worker 0
            progress = self.superstep, self._active_count, self._is_finished, self._has_converged
            progress, self._run_bytes[:] = self._context.communicator.all_gather(
                (progress, self._run_bytes)
            )[0]
            self.superstep, self._active_count, self._is_finished, self._has_converged = progress
        records = build_metrics_table(self._metrics, PartitionMetrics)
        worker_records = build_metrics_table(self._worker_metrics, WorkerMetrics)
        self._metrics, self._worker_metrics = [], []
        return LoopStatus(
            self.superstep, self._active_count, self._is_finished, self._has_converged,
            self._get_aggregates(), records, worker_records,
        )  # fmt: skip


def _reduce_totals(reducer: str, totals: tuple[Any, ...]) -> Any:
    """Combine the partitions' values of one aggregator. Vectors combine element by element."""
    if isinstance(totals[0], np.ndarray):
        return functools.reduce(_VECTOR_REDUCERS[reducer], totals)
    return _REDUCERS[reducer](totals)


def _get_identity(reducer: str, dtype: np.dtype) -> float:
    """Return the identity element of "sum", "min" or "max" in `dtype`."""
    if reducer == "sum":
        return 0
    if dtype.kind == "b":
        return reducer == "min"
    if dtype.kind == "f":
        return np.inf if reducer == "min" else -np.inf
    return np.iinfo(dtype).max if reducer == "min" else np.iinfo(dtype).min
