"""Scales what a trial measured to the size of the real graph and cluster."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from costmodel.fitting import measure_program_costs
from costmodel.frontiers import Activity
from costmodel.stages import c_load, c_migrate, c_tile, c_transfer, c_write
from costmodel.supersteps import compute_cache_pressure
from pregel.layout.statistics import LayoutStats, PartitioningSpec
from pregel.planning.adaptive_execution import get_range_spec
from pregel.planning.estimator import Estimator, LayoutEstimate
from pregel.planning.forecast import Forecast, Workload
from pregel.planning.graph_sample import CutEstimate
from pregel.planning.measurement import measure_activity
from pregel.tools.trial import Trial, TrialRun

# Uncertainty factors, for an interval with the profile's coverage.
UNIFORM_SCALING_FACTOR, SCALING_FACTOR, _UNKNOWN_LENGTH_FACTOR = 1.08, 1.25, 5.0
# The costs that memory bounds grow by this factor each time that the vertices double beyond a
# core's cache. Those of a program with a frontier are mostly bound by branches.
_SLOWDOWN_PER_PRESSURE = 1.07
_RANDOM_ACCESS_COSTS = "sparse_send", "pull_send", "direct"
_STREAMING_COSTS = "dense_send", "start", "apply"
_MIN_CONVERGENCE_RATIO = 1.3  # a smaller ratio between a graph and its stand-in is sampling noise


@dataclass(frozen=True, kw_only=True)
class ScaledTrial:
    """A trial on the graph and cluster of `source`, seen as a job on those of `target`."""

    trial: Trial
    source: Estimator
    target: Estimator
    spec: PartitioningSpec  # that the job would choose
    is_stand_in: bool

    @cached_property
    def runs(self) -> list[Forecast]:
        return list(map(self._forecast_run, self.trial.runs))

    @cached_property
    def layout(self) -> LayoutEstimate:
        """The job's first layout. An operator's is assumed to resemble a hashed one."""
        if not self.runs:
            return self.target.estimate_layout(self.spec, "quick")
        layout = self.target.describe_layout(self.runs[0].layout)
        if self.trial.runs[0].job.has_private_layout:
            return layout
        movement = self.target.estimate_layout(self.spec).size.movement
        return layout._replace(size=replace(layout.size, movement=movement))

    @property
    def edge_ratio(self) -> float:
        return max(1, self.target.stats.edge_count) / max(1, self.source.stats.edge_count)

    def estimate_operator_seconds(self, exponent: float) -> float:
        """Return the time outside supersteps, which grows as this power of the edge count."""
        speedup = self.target.job_size.parallelism / self.source.job_size.parallelism
        return self.trial.seconds["operators"] * self.edge_ratio**exponent / speedup

    def estimate_partition_seconds(self) -> float:
        """Return the model's time, with its computation scaled so that it matches the trial."""
        if not (seconds := self.trial.seconds["partition"]):
            return 0.0

        def predict(estimator: Estimator, layout: LayoutEstimate) -> tuple[float, float]:
            """Return the times of computation and of transfer."""
            job, system = estimator.job_size, estimator.profile.system
            if self.trial.runs and self.trial.runs[0].job.contracts_globally:
                # Like loading, it looks up both endpoints of each edge, but no edge moves.
                return c_load(job, replace(system, copy_byte=0, link_byte=0)), 0.0
            transfer = c_transfer(job, layout.size, system)
            return estimator.estimate_partition_seconds(layout) - transfer, transfer

        old, old_transfer = predict(self.source, self._trial_layout)
        new, new_transfer = predict(self.target, self.layout)
        return new * max(seconds - old_transfer, seconds / 5) / max(old, 1e-12) + new_transfer

    def estimate_setup_seconds(self) -> float:
        """Return the time to allocate the runs, to build indexes and to gather the results."""
        job, system = self.target.job_size, self.target.profile.system
        old, new = (c_tile(layout.size, system) for layout in (self._trial_layout, self.layout))
        seconds = self.trial.seconds["setup"] * (new / old if old else 1)
        if job.worker_count > self.source.config.workers:  # results return to the vertices' owners
            seconds += len(self.runs) * c_migrate(job, 8, system) / 4
        return seconds

    def estimate_write_seconds(self) -> float:
        ratio = self.target.stats.vertex_count / max(1, self.source.stats.vertex_count)
        value_count = self.trial.result_value_count * ratio
        return c_write(self.target.job_size, value_count, self.target.profile.system)

    @cached_property
    def _trial_layout(self) -> LayoutEstimate:
        if self.trial.runs:
            return self.source.describe_layout(self.trial.runs[0].layout)
        config = self.source.config
        return self.source.estimate_layout(get_range_spec(config.workers * config.threads), "quick")

    def _forecast_run(self, run: TrialRun) -> Forecast:
        workload = self.target.build_workload(run.job, run.request.convergence)
        timed = run.timed
        activity, uncertainty = measure_activity(timed.supersteps, run.layout, workload.traits), 1.0
        if run.remaining_count is None:
            activity, uncertainty = activity.extend(run.superstep_count), _UNKNOWN_LENGTH_FACTOR
        elif run.remaining_count:
            activity = activity.extend(run.remaining_count)
        if self.is_stand_in:
            has_fixed_length = activity.superstep_count == run.job.superstep_limit
            is_uniform = has_fixed_length and workload.traits.kind == "dense"
            uncertainty = max(uncertainty, UNIFORM_SCALING_FACTOR if is_uniform else SCALING_FACTOR)
            if not has_fixed_length:
                activity = self._stretch_activity(activity, run, workload)
        costs = measure_program_costs(timed, self.source.profile.system, workload.costs)
        layout = self._scale_layout(run)
        if self.is_stand_in:
            old, new = (
                compute_cache_pressure(x.replica_counts.max()) for x in (run.layout, layout)
            )
            factor = _SLOWDOWN_PER_PRESSURE ** float(new - old)
            names = _RANDOM_ACCESS_COSTS + _STREAMING_COSTS * (workload.traits.kind == "dense")
            costs = replace(costs, **{name: factor * getattr(costs, name) for name in names})
        workload = replace(workload, costs=costs, activity=activity, uncertainty_factor=uncertainty)
        estimator = self.target
        if estimator.config == self.source.config:  # so the trial's exchanges are like the job's
            estimator = estimator.calibrate_exchange(timed)
        return estimator.forecast(workload, layout)

    def _stretch_activity(self, activity: Activity, run: TrialRun, workload: Workload) -> Activity:
        """Return `activity` with the superstep count that the real graph needs."""
        ratio = 1.0
        if convergence := run.request.convergence:
            if self.target.histogram.is_mesh_like:  # its stand-in is a grid, and not folded
                return activity
            # Folding removes the short cycles in which random walks linger.
            old = convergence.estimate_supersteps(lambda: self.source.sampler.sample.walk_stats)
            new = convergence.estimate_supersteps(lambda: self.target.sampler.sample.walk_stats)
            if old and new and abs(math.log(new[0] / old[0])) > math.log(_MIN_CONVERGENCE_RATIO):
                ratio = new[0] / old[0]
        elif workload.traits.kind not in ("dense", "contracting"):
            ratio = self.target.histogram.search_depth / self.source.histogram.search_depth
        return activity.stretch(ratio, conserves_work=workload.is_search)

    def _scale_layout(self, run: TrialRun) -> LayoutStats:
        """Return the layout that `run` would have in the real job."""
        layout, spec, target, source = run.layout, self.spec, self.target, self.source
        is_private, graph = run.job.has_private_layout, target.sampler.graph
        is_planned = (
            spec.partitioner.name == layout.partitioner
            and spec.partition_count == layout.partition_count
        )
        if (is_planned or is_private) and not self.is_stand_in and target.config == source.config:
            return layout
        edge_fraction = layout.edge_counts.sum() / max(1, source.stats.edge_count)
        vertex_fraction = run.graph_stats.vertex_count / max(1, source.stats.vertex_count)
        is_current = graph.spec == spec and vertex_fraction == 1 and not target.is_hypothetical
        if graph.layout and is_current and not is_private:
            return graph.layout
        cut = self._scale_private_cut(run) if is_private else target.sampler.estimate_cut(spec)
        name = layout.partitioner if is_private else spec.partitioner.name
        return target.build_layout_stats(name, cut, (vertex_fraction, edge_fraction))

    def _scale_private_cut(self, run: TrialRun) -> CutEstimate:
        """Return a cut whose mirrors grow with the partition count, as those of a hash do."""
        layout, count = run.layout, self.target.config.workers * self.target.config.threads
        estimate_mirrors = self.target.histogram.estimate_hashed_mirrors
        ratio = 0.0 if run.job.contracts_globally else 2.0
        if hashed := estimate_mirrors(layout.partition_count):
            ratio = layout.mirror_counts.sum() / max(1, layout.master_counts.sum()) / hashed
        return CutEstimate.build_balanced(count, ratio * estimate_mirrors(count))
