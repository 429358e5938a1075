"""Runs requests on one graph: asks the planner for layouts, and drives the job coordinator."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from pregel.driver.checkpoints import FileCheckpointStore
from pregel.driver.coordinator import JobCoordinator, RunHistory, build_run_report
from pregel.driver.distributed_value import DistributedValue, StoredColumn
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.identity import (
    CHECKPOINT_VERSION,
    extend_lineage_with_job,
    get_empty_lineage,
    replace_version_1_lineage,
)
from pregel.driver.report import Report
from pregel.driver.result_rows import VertexColumns
from pregel.driver.snapshots import ObjectSnapshotStore, SnapshotStore
from pregel.io.paths import AnyPath
from pregel.planning.adaptive_execution import AdaptivePlanner
from pregel.planning.planner import Planner
from pregel.program import Vertex
from pregel.request import RunRequest, build_job
from pregel.result import Result, build_result, get_vertex_columns
from pregel.units import format_seconds
from pregel.worker.forest_layout import can_contract_globally
from pregel.worker.job import Job
from pregel.worker.result_tables import ColumnSpec
from pregel.worker.worker import Reference


@dataclass(frozen=True)
class GraphExecutor:
    """One graph with its planner. Call its methods while holding the cluster's lock."""

    graph: GraphHandle
    planner: Planner
    checkpoint: AnyPath | None = None  # for requests that name no directory

    def run(self, request: RunRequest) -> Result:
        """Run `request` to its end, recovering from lost workers."""
        graph, cluster, after = self.graph, self.graph.cluster, request.after
        job, inputs = self.build_job(request)
        earlier = None if after is None else get_vertex_columns(after, graph)
        lineage, paths = (earlier.lineage, earlier.paths) if earlier else (get_empty_lineage, ())
        lineage = extend_lineage_with_job(
            lineage, job, request.program, request.identity, request.supersteps
        )
        if request.replaced_steps:
            lineage = replace_version_1_lineage(lineage, request.replaced_steps)
        snapshots = ObjectSnapshotStore(cluster)
        open_store: Callable[[], SnapshotStore] = lambda: snapshots  # noqa: E731
        if (checkpoint := request.checkpoint or self.checkpoint) is not None:
            lineage(CHECKPOINT_VERSION)  # raises early for a program that cannot be identified
            open_store = partial(
                FileCheckpointStore, graph, checkpoint, lineage, bool(request.replaced_steps)
            )
        planner = AdaptivePlanner(self.planner, job, request.convergence, request.repartition)
        history = RunHistory()

        def recompute() -> Reference:
            fixed_planner = AdaptivePlanner(self.planner, job, None, repartition=False)
            return self._execute(
                job, inputs, fixed_planner, partial(ObjectSnapshotStore, cluster), RunHistory()
            )

        def execute() -> Result:
            reference = self._execute(job, inputs, planner, open_store, history)
            run_report = build_run_report(job, history)
            run_report.forecast = planner.record_completion(history)
            report = self.build_report(job.program.name, after)
            report.runs.append(run_report)
            report.decisions += planner.decisions
            arrays = DistributedValue(cluster, recompute, reference)
            columns = {
                name: StoredColumn(arrays, _get_column_spec(job, name))
                for name in job.program.output_fields
            }
            vertex_columns = VertexColumns(
                vertices=graph.vertices, columns=columns, lineage=lineage, paths=paths
            )
            return build_result(graph, vertex_columns, report, history.status.aggregates)

        return cluster.run_with_recovery(execute)

    def build_job(self, request: RunRequest) -> tuple[Job, dict[str, StoredColumn]]:
        """Return the job that `run` would execute, and the result columns that it reads."""
        job, inputs = build_job(self.graph, request)
        options, config = self.planner.options, self.graph.cluster.config
        if (
            job.program.connects
            and job.bound.edge_types.keys() <= self.graph.schema.edge_types.keys()  # no vectors
            and options.fixed_partitioner is options.partition_count is None
            and can_contract_globally(self.graph.stats, config.workers, config.threads)
        ):
            job = replace(job, contracts_globally=True)
        return job, inputs

    def build_report(self, algorithm: str, after: Result | None = None) -> Report:
        """Return a report with the costs since the previous one, continuing that of `after`."""
        cluster, stats = self.graph.cluster, self.graph.stats
        report = Report(
            algorithm=algorithm,
            graph={
                "vertices": stats.vertex_count,
                "edges": stats.edge_count,
                "directed": self.graph.schema.directed,
            },
            cluster=cluster.config,
            transport=cluster.pool.transport,
            costs=cluster.ledger.take_costs(),
        )
        if after is not None:
            report.costs.add(after.report.costs)
            report.runs += after.report.runs
            report.decisions += after.report.decisions
        return report

    def _execute(
        self,
        job: Job,
        inputs: dict[str, StoredColumn],
        planner: AdaptivePlanner,
        open_store: Callable[[], SnapshotStore],
        history: RunHistory,
    ) -> Reference:
        """Make one attempt at a run, from its latest snapshot. Return its fields in id order."""
        ledger, name = self.graph.cluster.ledger, job.program.name
        with ledger.time_stage("setup", f"preparing {name}"):
            coordinator = JobCoordinator(self.graph, job, inputs, open_store(), history)
            with ledger.time_stage("plan", "planning"):
                spec = planner.choose_initial_spec()
            with ledger.time_stage("partition", "partitioning"):
                layout = coordinator.build_layout(spec)
            if layout is not None:
                planner.record_layout(layout)
            compute_seconds = ledger.costs.stage_seconds["compute"]
            try:
                with ledger.time_stage("compute", name):
                    self._run_supersteps(coordinator, planner, history)
            finally:
                history.seconds += ledger.costs.stage_seconds["compute"] - compute_seconds
            planner.record_layout(history.layouts[0])  # a private layout is known only by now
            assert coordinator.result is not None
            return coordinator.result

    def _run_supersteps(
        self, coordinator: JobCoordinator, planner: AdaptivePlanner, history: RunHistory
    ) -> None:
        while not coordinator.run_slice(
            planner.get_next_review_superstep(coordinator.superstep)
        ).is_finished:
            if spec := planner.review(history):
                start_time = time.perf_counter()
                coordinator.build_layout(spec)
                coordinator.run_slice(coordinator.superstep)  # only restores the state
                planner.record_repartition(time.perf_counter() - start_time)
            detail = (
                f"superstep {history.status.superstep:,}, {history.status.active_count:,} active"
            )
            if (seconds := planner.estimate_remaining_seconds(history)) is not None:
                detail += f", about {format_seconds(max(1, round(seconds)))} left"
            self.graph.cluster.progress.set_detail(detail)


def _get_column_spec(job: Job, name: str) -> ColumnSpec:
    program = job.program
    return ColumnSpec(
        name, job.bound.state_type[name], program.state[name] is Vertex, program.missing.get(name)
    )
