"""Forecasts a whole job from trials, on the actual cluster or on a hypothetical one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

import partitioners
from costmodel.memory import (
    WorkerFootprint,
    estimate_disk_bytes,
    estimate_peak_bytes,
    estimate_run_bytes,
)
from costmodel.stages import c_load, c_start
from costmodel.traits import ProgramTraits
from pregel.graph import Graph, get_executor
from pregel.layout.statistics import LayoutStats, PartitioningSpec
from pregel.planning.adaptive_execution import get_range_spec
from pregel.planning.estimator import Estimator, GraphSampler
from pregel.planning.forecast import Forecast, compute_interval
from pregel.planning.options import resolve_partitioner
from pregel.planning.planner import Planner
from pregel.planning.probes import measure_fault_seconds
from pregel.request import RunRequest
from pregel.result import Result
from pregel.tools.sampling import sample_graph
from pregel.tools.trial import Trial, run_trial
from pregel.tools.trial_scaling import SCALING_FACTOR, ScaledTrial
from pregel.worker.forest_layout import can_contract_globally
from pregel.worker.job import Job

# Layouts on which a program's activity differs, so that each needs its own trial.
type _CutClass = Literal["private", "no mirrors", "few mirrors", "many mirrors"]

_MAX_TRIAL_PARTITIONS = 64
_FEW_MIRRORS_PER_VERTEX = 0.1
_FIRST_RUN_SECONDS = 0.025  # by which a new actor's first setup exceeds later ones
_MAX_OPERATOR_EXPONENT = 1.5  # of an operator's time in the edge count, as for triangles
# Uncertainty factors, for an interval with the profile's coverage.
_TIMING_FACTORS = {False: 1.04, True: 1.11}  # by whether the job runs on Ray
_START_FACTOR, _LOAD_FACTOR, _STAGE_FACTOR, _HYPOTHETICAL_FACTOR = 1.1, 1.2, 1.35, 1.12

# An operator is assumed to need as much memory as a program that collects over both directions.
_OPERATOR_TRAITS = ProgramTraits(
    kind="collecting", forward=True, backward=True, reads_inactive=False, can_pull=False,
    update_bytes=8, message_bytes=8, replica_bytes=16, master_bytes=16, index_entries_per_edge=2,
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class JobForecast:
    algorithm: str
    layout: LayoutStats
    runs: list[Forecast]
    stage_seconds: dict[str, float]
    operator_seconds: float  # the part of the compute stage outside supersteps
    compute_interval: list[float]
    total_interval: list[float]
    peak_data_bytes: float
    disk_bytes: float  # of one worker's spill files


@dataclass(frozen=True, kw_only=True)
class JobForecaster:
    """Forecasts one algorithm on one graph. A few trials serve any number of clusters."""

    trial_graph: Graph  # the graph itself if it is small, or else a stand-in
    stand_in_ids: list[int] | None = None
    algorithm: Callable[[Graph], Result]
    repartition: bool | None = None
    start_seconds: float | None = None  # of the actual cluster
    load_factor: float = 1.0  # the measured time to load this source, over the model's
    graph_uncertainty: float = 1.0  # for a graph that has not been loaded
    _trials: dict[_CutClass, Trial] = field(default_factory=dict)

    def forecast(self, planner: Planner) -> JobForecast:
        """Return the job's forecast for the cluster, graph and profile of `planner.estimator`."""
        estimator, (spec, trial) = planner.estimator, self._plan_and_run_trial(planner)
        source = replace(
            estimator,
            sampler=self._trial_sampler,
            stats=trial.stats,
            config=trial.config,
            profile=estimator.profile.adapt_to(trial.config),
        )
        is_stand_in = self.stand_in_ids is not None
        scaled = ScaledTrial(
            trial=trial, source=source, target=estimator, spec=spec, is_stand_in=is_stand_in
        )
        runs, layout = scaled.runs, scaled.layout
        superstep_seconds, operator_seconds = (
            sum(run.seconds for run in runs),
            scaled.estimate_operator_seconds(1),
        )
        compute_factor = max((run.workload.uncertainty_factor for run in runs), default=1.0)
        if is_stand_in and operator_seconds > superstep_seconds:
            operator_seconds = scaled.estimate_operator_seconds(self._operator_exponent)
            compute_factor = max(compute_factor, SCALING_FACTOR)
        stages = {
            "start": c_start(estimator.job_size, estimator.profile.system)
            * estimator.config.on_ray,
            "load": c_load(estimator.job_size, estimator.profile.system) * self.load_factor,
            "partition": scaled.estimate_partition_seconds(),
            "setup": scaled.estimate_setup_seconds(),
            "compute": superstep_seconds + operator_seconds,
            "write": scaled.estimate_write_seconds(),
        }
        footprint, traits = _estimate_largest_footprint(scaled)
        is_first_run = estimator.is_hypothetical or (is_stand_in and not planner.history.jobs)
        if estimator.config.on_ray and is_first_run:
            stages["setup"] += _FIRST_RUN_SECONDS * estimator.job_size.contention
        if is_stand_in and is_first_run:  # a repeated trial reuses its vertex arrays' pages
            vertex_bytes = estimate_run_bytes(replace(footprint, edge_count=0), traits)
            node_bytes = vertex_bytes * estimator.config.workers / estimator.config.nodes
            stages["setup"] += node_bytes * measure_fault_seconds()
        if not estimator.is_hypothetical:
            stages["start"] = self.start_seconds or 0.0
            if (current := planner.graph.layout) and current.seconds == layout.stats.seconds:
                stages["partition"] = 0.0
        is_other_cluster = estimator.config != planner.graph.cluster.config
        shared_factors = self.graph_uncertainty, _HYPOTHETICAL_FACTOR**is_other_cluster
        compute_factors = compute_factor, _TIMING_FACTORS[estimator.config.on_ray]
        return JobForecast(
            algorithm=trial.algorithm,
            layout=layout.stats,
            runs=runs,
            stage_seconds=stages,
            operator_seconds=operator_seconds,
            compute_interval=compute_interval(stages["compute"], *shared_factors, *compute_factors),
            total_interval=_compute_total_interval(
                stages, shared_factors, compute_factors, is_loaded=not estimator.is_hypothetical
            ),
            peak_data_bytes=estimate_peak_bytes(footprint, traits),
            disk_bytes=estimate_disk_bytes(footprint, traits),
        )

    @cached_property
    def _trial_sampler(self) -> GraphSampler:
        return GraphSampler(get_executor(self.trial_graph).graph)

    @cached_property
    def _operator_exponent(self) -> float:
        """How the operators' time grows with the edges, from a trial on a quarter of them."""
        executor, trial = get_executor(self.trial_graph), next(iter(self._trials.values()))
        handle, options, spec = (
            executor.graph,
            executor.planner.options,
            get_range_spec(trial.config.threads),
        )
        edges = handle.cluster.run_with_recovery(
            lambda: sample_graph(handle, handle.stats.edge_count // 4)
        )
        with edges.load(trial.config.threads) as graph:
            smaller = run_trial(
                graph, self.algorithm, options, lambda *_: spec, stand_in_ids=edges.find_hubs()
            )
        ratio = max(trial.seconds["operators"], 1e-9) / max(smaller.seconds["operators"], 1e-9)
        return min(max(1.0, math.log(ratio, 4)), _MAX_OPERATOR_EXPONENT)

    def _plan_and_run_trial(self, planner: Planner) -> tuple[PartitioningSpec, Trial]:
        """Return the spec that the job would choose, and a trial on a similar layout."""
        estimator = planner.estimator
        spec: PartitioningSpec | None = None  # for the first run on the graph's own layout

        def choose_trial_spec(job: Job, request: RunRequest) -> PartitioningSpec | None:
            nonlocal spec
            if _has_private_layout(job, estimator):
                return None
            if spec is None:
                workload = estimator.build_workload(job, request.convergence)
                spec = planner.choose_spec(workload, self.repartition)[0]
            if self.stand_in_ids is None and not estimator.is_hypothetical:
                return spec
            partitioner = spec.partitioner
            if not partitioners.is_stateless(partitioner):
                partitioner = resolve_partitioner(
                    "range" if estimator.histogram.is_mesh_like else "dbh"
                )
            return PartitioningSpec(partitioner, min(spec.partition_count, _MAX_TRIAL_PARTITIONS))

        for run in next(iter(self._trials.values())).runs if self._trials else ():
            choose_trial_spec(run.proposed_job, run.request)
        if not self._trials or (trial := self._trials.get(_classify_cut(estimator, spec))) is None:
            trial = run_trial(
                self.trial_graph,
                self.algorithm,
                planner.options,
                choose_trial_spec,
                stand_in_ids=self.stand_in_ids,
                reuses_layout=planner.history.served_seconds > 0 and not estimator.is_hypothetical,
            )
            self._trials[_classify_cut(estimator, spec)] = trial
        return spec or get_range_spec(estimator.config.workers * estimator.config.threads), trial


def _compute_total_interval(
    stages: dict[str, float],
    shared_factors: tuple[float, ...],
    compute_factors: tuple[float, ...],
    is_loaded: bool,
) -> list[float]:
    """Return the bounds of the total. `shared_factors` are errors that the stages share."""
    start, load = (0.0, 0.0) if is_loaded else (stages["start"], stages["load"])
    compute, others = stages["compute"], stages["partition"] + stages["setup"] + stages["write"]
    errors = [
        np.subtract(compute_interval(seconds, *factors), seconds)
        for seconds, *factors in (
            (start, _START_FACTOR),
            (load, _LOAD_FACTOR),
            (others, _STAGE_FACTOR),
            (compute, *compute_factors),
            (load + others + compute, *shared_factors),
        )
    ]
    return (sum(stages.values()) + np.array([-1, 1]) * np.linalg.norm(errors, axis=0)).tolist()


def _estimate_largest_footprint(scaled: ScaledTrial) -> tuple[WorkerFootprint, ProgramTraits]:
    """Return what the fullest worker holds during the job's most demanding run, and its traits."""
    estimator, layout = scaled.target, scaled.layout.stats
    if scaled.trial.runs and scaled.trial.runs[0].job.contracts_globally:  # the edges stay loaded
        layout = estimator.estimate_layout(scaled.spec, "perfect").stats
    all_traits = [run.workload.traits for run in scaled.runs] or [_OPERATOR_TRAITS]
    pairs = [(estimator.estimate_footprint(layout, traits), traits) for traits in all_traits]
    return max(pairs, key=lambda pair: (pair[0].is_spilled, estimate_peak_bytes(*pair)))


def _has_private_layout(job: Job, estimator: Estimator) -> bool:
    """Return whether a trial's `job` would have a private layout on the estimator's cluster."""
    if not job.contracts_globally:
        return job.has_private_layout
    return can_contract_globally(
        estimator.stats, estimator.config.workers, estimator.config.threads
    )


def _classify_cut(estimator: Estimator, spec: PartitioningSpec | None) -> _CutClass:
    if spec is None or spec.partition_count == 1:
        return "no mirrors" if spec else "private"
    layout = estimator.estimate_layout(spec).stats
    has_few = layout.mirror_counts.sum() < _FEW_MIRRORS_PER_VERTEX * layout.master_counts.sum()
    return "few mirrors" if has_few else "many mirrors"
