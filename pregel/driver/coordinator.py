"""The driver's side of one run. Workers loop by themselves, and report back twice a second."""

import time
import weakref
from dataclasses import dataclass, field

import msgspec
import numpy as np

from pregel.compiler.binding import BoundProgram
from pregel.driver.cluster import Cluster
from pregel.driver.distributed_value import StoredColumn
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.report import RunReport
from pregel.driver.snapshots import SnapshotStore
from pregel.errors import ConvergenceError, ProgramError
from pregel.layout.statistics import LayoutStats, PartitioningSpec
from pregel.worker.graph_shard import GraphShard
from pregel.worker.job import Job
from pregel.worker.job_setup import compile_program, continue_job, start_job
from pregel.worker.superstep_loop import LoopStatus, SuperstepLoop
from pregel.worker.worker import Reference

SLICE_SECONDS = 0.5  # between the workers' reports to the driver
SNAPSHOT_TIME_FRACTION = 0.03  # of a run's time
MIN_SNAPSHOT_INTERVAL_SECONDS = 2.0
_SNAPSHOT_BYTES_PER_SECOND = 200e6  # an estimate, until the first snapshot has been timed

_compiled_programs: weakref.WeakKeyDictionary[
    Cluster, weakref.WeakKeyDictionary[BoundProgram, Reference]
] = weakref.WeakKeyDictionary()


@dataclass
class RunHistory:
    """What a run has done so far. It survives the loss of a worker."""

    statuses: list[list[LoopStatus]] = field(default_factory=list)  # by slice, and then by worker
    layouts: list[LayoutStats] = field(default_factory=list)
    seconds: float = 0.0  # in the compute stage
    resumed_from: int | None = None
    snapshot_count: int = 0
    snapshot_seconds: float = 0.0

    @property
    def status(self) -> LoopStatus:
        """The latest status."""
        return self.statuses[-1][0]

    def get_records(self, first_slice: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the tables of partition and worker metrics since `first_slice`, by superstep."""
        statuses = [status for by_worker in self.statuses[first_slice:] for status in by_worker]
        if len(statuses) == 1:
            return statuses[0].records, statuses[0].worker_records
        records = np.concatenate([status.records for status in statuses])
        worker_records = np.concatenate([status.worker_records for status in statuses])
        return _sort_by_superstep(records), _sort_by_superstep(worker_records)

    def roll_back(self, superstep: int | None) -> None:
        """Forget the supersteps after the snapshot of `superstep`, or all of them for None."""
        self.resumed_from, last = superstep, -1 if superstep is None else superstep
        self.statuses = [by_worker for by_worker in self.statuses if by_worker[0].superstep <= last]
        self.layouts = [layout for layout in self.layouts if layout.first_superstep <= last]


class JobCoordinator:
    """Issues the calls of one attempt at a run. A new attempt continues the same `history`."""

    def __init__(
        self,
        graph: GraphHandle,
        job: Job,
        inputs: dict[str, StoredColumn],
        store: SnapshotStore,
        history: RunHistory,
    ) -> None:
        """Compile the program, materialize its `inputs`, and load the latest snapshot."""
        self._graph, self._cluster, self._job, self._store = graph, graph.cluster, job, store
        self._history = history
        self._loop: Reference | None = None
        self._partition_count = 0  # of a private layout
        self.result: Reference | None = None  # the retained fields in id order, once finished
        self._program = _get_compiled_program(self._cluster, job.bound)
        self._inputs = {name: column.materialize() for name, column in inputs.items()}
        restored = store.restore(graph.get_shard())
        history.roll_back(restored and restored.superstep)
        self._snapshot = restored.reference if restored else None
        self.superstep = restored.superstep if restored else -1
        if restored:
            self._cluster.progress.log_note(
                f"resuming {job.program.name} after superstep {self.superstep:,}"
            )
        state_bytes = (
            graph.stats.vertex_count * job.bound.state_type.itemsize / self._cluster.config.workers
        )
        self._snapshot_seconds = state_bytes / _SNAPSHOT_BYTES_PER_SECOND
        self._last_snapshot_time = 0.0

    def build_layout(self, spec: PartitioningSpec) -> LayoutStats | None:
        """Partition the graph for the remaining supersteps.

        Return None for a job with a private layout. To save a call, the next slice builds that,
        with at most the spec's partition count.
        """
        graph, bound = self._graph, self._job.bound
        if self._loop:  # between supersteps no message is pending, so the state is all there is
            self._snapshot, self._loop = self._take_snapshot(), None
        layout = None if self._job.has_private_layout else graph.ensure_layout(spec)
        graph.reserve_memory(layout, bound.traits, f"running {bound.program.name}")
        self._partition_count = spec.partition_count
        self._record_layout(layout)
        return layout

    def run_slice(self, stop_superstep: int | None) -> LoopStatus:
        """Run for SLICE_SECONDS or up to `stop_superstep`, and save a snapshot if one is due."""
        maximum = self._job.max_supersteps
        stop = min((s for s in (maximum, stop_superstep) if s is not None), default=None)
        stop = None if stop is None else max(stop, self.superstep)
        try:
            reference, statuses = self._run_on_workers(stop)
        except ProgramError as error:
            if site := vars(error).pop("site", None):
                ids = self._cluster.call(_get_ids, self._graph.get_shard(), site.global_indices)[0]
                error.args = (str(error) + site.describe(ids),)
            raise
        self._history.statuses.append(statuses)
        status, self.superstep = statuses[0], statuses[0].superstep
        if status.is_finished:
            self.result, self._loop = reference, None
            self._store.clear()
            return status
        self._loop = reference
        if maximum is not None and status.superstep >= maximum:
            raise ConvergenceError(
                f"{self._job.program.name} had not finished after {status.superstep:,} supersteps, "
                f"with {status.active_count:,} vertices still active; raise max_supersteps"
            )
        interval = max(
            MIN_SNAPSHOT_INTERVAL_SECONDS, self._snapshot_seconds / SNAPSHOT_TIME_FRACTION
        )
        if (
            self._store.accepts_snapshots
            and time.perf_counter() - self._last_snapshot_time >= interval
        ):
            self._save_snapshot()
        return status

    def stop_early(self) -> None:
        """End an unfinished run, with its current state as the result."""
        fields = self._job.program.retained_fields
        self.result = self._cluster.store(SuperstepLoop.gather_fields, self._loop, fields)
        self._loop = None

    def _run_on_workers(self, stop_superstep: int | None) -> tuple[Reference, list[LoopStatus]]:
        """Make one call, which also allocates a new run and gathers a finished one."""
        cluster, limits = self._cluster, (SLICE_SECONDS, stop_superstep)
        if self._loop:
            reference, summaries = cluster.store_with_summary(continue_job, self._loop, *limits)
        else:
            self._last_snapshot_time = time.perf_counter()
            job_fields = vars(self._job) | {"bound": self._program}
            state = self._partition_count, self._inputs, self._snapshot
            reference, summaries = cluster.store_with_summary(
                start_job, self._graph.get_shard(), job_fields, *state, *limits
            )
            self._snapshot = None
        self._record_layout(summaries[0].layout)
        cluster.ledger.add_seconds("partition", summaries[0].layout_seconds)
        cluster.ledger.add_seconds("setup", max([summary.setup_seconds for summary in summaries]))
        return reference, [summary.status for summary in summaries]

    def _record_layout(self, layout: LayoutStats | None) -> None:
        if layout is not None:
            layout = msgspec.structs.replace(layout, first_superstep=self.superstep + 1)
            self._history.layouts.append(layout)

    def _take_snapshot(self) -> Reference:
        return self._cluster.store(SuperstepLoop.take_snapshot, self._loop)

    def _save_snapshot(self) -> None:
        start_time = time.perf_counter()
        self._store.save(self._take_snapshot())
        self._cluster.record_snapshot(self.superstep)
        self._last_snapshot_time = time.perf_counter()
        self._snapshot_seconds = self._last_snapshot_time - start_time
        self._history.snapshot_count += 1
        self._history.snapshot_seconds += self._snapshot_seconds


def _get_compiled_program(cluster: Cluster, bound: BoundProgram) -> Reference:
    """Return a reference to `bound` on the workers, which receive and compile it only once."""
    programs = _compiled_programs.setdefault(cluster, weakref.WeakKeyDictionary())
    reference = programs.get(bound)
    if reference is None or not cluster.is_valid(reference):
        with cluster.progress.track_activity(f"compiling {bound.program.name}"):
            programs[bound] = reference = cluster.store(compile_program, bound)
    return reference


def _get_ids(shard: GraphShard, global_indices: list[int]) -> list[object]:
    """A collective that returns the user's id of each vertex."""
    vertices, indices = shard.vertices, np.array(global_indices, np.int64)
    return vertices.decode_ids(vertices.gather_ids(shard.context.communicator, indices))


def build_run_report(job: Job, history: RunHistory) -> RunReport:
    """Return the report of a finished run, without its forecast."""
    records, worker_records = history.get_records()
    return RunReport(
        program=job.program.name,
        profile_key=job.profile_key,
        traits=job.bound.traits,
        layouts=history.layouts,
        records=records,
        worker_records=worker_records,
        supersteps=history.status.superstep,
        converged=history.status.has_converged,
        seconds=history.seconds,
        resumed_from=history.resumed_from,
        snapshot_count=history.snapshot_count,
        snapshot_seconds=history.snapshot_seconds,
    )


def _sort_by_superstep(table: np.ndarray) -> np.ndarray:
    return table[np.argsort(table["superstep"], kind="stable")]
