"""Plans one run: chooses its first layout, and repartitions if that reduces the total time."""

import math
from dataclasses import replace

import numpy as np

from costmodel.fitting import TimedRun, measure_program_costs
from pregel.driver.coordinator import RunHistory
from pregel.driver.report import ForecastSummary, LayoutDecision
from pregel.layout.statistics import LayoutStats, PartitioningSpec
from pregel.layout.tiles import MAX_PARTITION_VERTICES
from pregel.planning.convergence import AggregateSample, ConvergenceModel
from pregel.planning.estimator import Estimator
from pregel.planning.forecast import Workload
from pregel.planning.measurement import build_placement, measure_activity, measure_run
from pregel.planning.options import resolve_partitioner
from pregel.planning.planner import PastJob, Planner
from pregel.planning.refinement import refine_with_layout, refine_with_run
from pregel.traversal.metrics import get_superstep_seconds
from pregel.units import format_seconds
from pregel.worker.job import Job

_FIRST_REVIEW_SUPERSTEP = 3
_FIRST_COALESCING_SUPERSTEP = 32
# Measuring a run takes about 3 ms, so shorter runs and layouts are not measured.
_MIN_MEASURED_SECONDS = 0.25
_MIN_REVIEWED_SUPERSTEPS = 20  # a run with fewer is reviewed only when a time slice ends


class AdaptivePlanner:
    """The planner's side of one run, which survives the loss of a worker."""

    def __init__(
        self,
        planner: Planner,
        job: Job,
        convergence: ConvergenceModel | None,
        repartition: bool | None,
    ) -> None:
        self.decisions: list[LayoutDecision] = []
        self._planner, self._graph = planner, planner.graph
        self._job, self._convergence, self._repartition = job, convergence, repartition
        self._has_own_layout = job.has_private_layout
        self._may_repartition = planner.may_repartition(repartition) and not self._has_own_layout
        requested = planner.options.repartition if repartition is None else repartition
        self._may_coalesce = job.program.monotone and (
            requested is not False
            if self._has_own_layout
            else self._may_repartition and not planner.options.partition_count
        )
        # Runs that differ only in vertex ids, such as two searches, cost about the same.
        numbers = [value for value in job.parameters.values() if isinstance(value, float)]
        self._key = job.profile_key, job.bound.directions, job.superstep_limit, *numbers
        self._workload: Workload
        self._initial: PastJob | None = None  # the forecast on the first layout
        self._spec: PartitioningSpec | None = None
        self._old_layout = self._graph.layout
        self._sample = AggregateSample(0, {})  # from the latest review
        self._evaluation_superstep = 0
        self._remaining_seconds: float | None = None

    def choose_initial_spec(self) -> PartitioningSpec:
        """Return the spec to start on or, after the loss of a worker, to resume on."""
        if self._spec is not None:
            return self._spec
        planner, config = self._planner, self._graph.cluster.config
        past = planner.history.jobs.get(self._key)
        if past:
            self._workload = past.workload
        else:
            self._workload = planner.estimator.build_workload(self._job, self._convergence)
        if self._has_own_layout:
            count = config.workers * config.threads
            self._spec = get_range_spec(min(count, past.layout.partition_count) if past else count)
            self._may_coalesce &= self._spec.partition_count > 1
            return self._spec
        self.decisions, planner.history.unreported_decisions = (
            planner.history.unreported_decisions,
            [],
        )
        spec, decision = self._graph.spec, None
        seconds = past.min_seconds if past else math.inf
        if not (spec and planner.is_layout_settled(seconds, self._repartition)):
            spec, decision = planner.choose_spec(self._workload, self._repartition, past)
        if decision:
            self._record_decision(decision, abandons_layout=True)
        self._spec = spec
        return spec

    def record_layout(self, layout: LayoutStats) -> None:
        """Forecast the run on its first layout."""
        if self._initial is not None:
            return
        past = self._planner.history.jobs.get(self._key)
        # The same layout, or a copy of it, or a spanning forest that was built again.
        if past and (past.layout.seconds == layout.seconds or self._job.contracts_globally):
            self._initial = replace(past, layout=layout)
        else:
            self._initial = self._build_past_job(self._workload, layout)
        if self.decisions and self.decisions[-1]["moved"]:
            self.decisions[-1].setdefault("measured_cost", layout.seconds)
        if self._job.program.monotone and layout.partition_count == 1:
            # Its few supersteps here say nothing of how many it would need on several partitions.
            self._may_coalesce = self._may_repartition = False

    def get_next_review_superstep(self, superstep: int) -> int | None:
        """Return the superstep after which to call `review`, if before the time slice ends."""
        if self._may_coalesce:
            return max(_FIRST_COALESCING_SUPERSTEP, 2 * superstep)
        if self._initial and self._may_repartition and superstep < _FIRST_REVIEW_SUPERSTEP:
            forecast = self._initial.forecast
            is_long = forecast["predicted_supersteps"] > _MIN_REVIEWED_SUPERSTEPS
            if is_long and forecast["predicted_seconds"] > _MIN_MEASURED_SECONDS:
                return _FIRST_REVIEW_SUPERSTEP
        return None

    def review(self, history: RunHistory) -> PartitioningSpec | None:
        """Update the forecast from the latest slice. Return a spec to repartition by, if any."""
        status, layout = history.status, history.layouts[-1]
        if status.superstep <= self._sample.superstep:
            return None
        earlier, self._sample = self._sample, AggregateSample(status.superstep, status.aggregates)
        if self._may_coalesce:
            if decision := self._evaluate_coalescing(history):
                self._record_decision(decision, abandons_layout=False)
                self._spec, self._may_coalesce, self._may_repartition = (
                    get_range_spec(1),
                    False,
                    False,
                )
                return self._spec
            if get_superstep_seconds(status.worker_records).sum() < _MIN_MEASURED_SECONDS:
                return None
        # A layout's first superstep has page faults that later ones lack.
        first_superstep = min(max(layout.first_superstep, 1) + 1, status.superstep)
        if (run := self._measure(history, first_superstep, first_slice=-1)) is None:
            return None
        estimator = self._planner.estimator.calibrate_exchange(run)
        workload = self._estimate_remaining_work(estimator, run, layout, earlier)
        self._remaining_seconds = estimator.forecast(workload, layout).seconds
        # Exponential backoff bounds both the planning time and the report's length.
        if not self._may_repartition or status.superstep < 2 * self._evaluation_superstep:
            return None
        self._evaluation_superstep = status.superstep
        spec, decision = self._planner.with_estimator(estimator).evaluate_repartition(
            [workload], "between supersteps", self._job.bound.state_type.itemsize
        )
        self._record_decision(decision | {"superstep": status.superstep}, abandons_layout=True)
        if not decision["moved"]:
            return None
        self._spec, self._remaining_seconds = spec, decision.get("C_new")
        self._may_coalesce &= spec.partition_count > 1
        return spec

    def record_repartition(self, seconds: float) -> None:
        self.decisions[-1]["measured_cost"] = seconds

    def estimate_remaining_seconds(self, history: RunHistory) -> float | None:
        """Return the forecast of the latest review, if it made one."""
        return self._remaining_seconds

    def record_completion(self, history: RunHistory) -> ForecastSummary:
        """Learn from the finished run. Return the forecast that was made before it."""
        assert self._initial is not None
        planner, layout, finished = self._planner, history.layouts[-1], self._initial
        evaluations = [decision for decision in self.decisions if "C_old" in decision]
        for decision in evaluations:
            if decision["moved"]:
                decision["measured_saving"] = self._measure_saving(decision, history)
        profile = None
        is_new_layout = self._old_layout is None or self._old_layout.seconds != layout.seconds
        if is_new_layout and layout.seconds > _MIN_MEASURED_SECONDS and not self._has_own_layout:
            profile = refine_with_layout(planner.estimator, layout)
        is_whole = len(history.layouts) == 1 and history.resumed_from is None
        if is_whole and history.seconds > _MIN_MEASURED_SECONDS and not self._job.bound.debug:
            run, profile = self._measure(history, 0), profile or planner.estimator.profile
            assert run is not None
            workload = replace(
                self._workload,
                costs=measure_program_costs(run, profile.system, self._workload.costs),
                activity=measure_activity(run.supersteps, layout, self._workload.traits),
                uncertainty_factor=1.0,
            )
            finished = self._build_past_job(
                workload, layout, self._planner.estimator.calibrate_exchange(run)
            )
            profile = refine_with_run(profile, self._job, run, workload.costs)
        if profile:
            planner.record_profile(profile)
        if finished.layout.seconds != layout.seconds:  # it repartitioned
            finished = self._build_past_job(self._workload, layout)
        planner.record_job(self._key, finished)
        if not self._has_own_layout:
            planner.record_served_run(finished, history.seconds, bool(evaluations))
        return self._initial.forecast.copy()

    def _build_past_job(
        self, workload: Workload, layout: LayoutStats, estimator: Estimator | None = None
    ) -> PastJob:
        estimator = estimator or self._planner.estimator
        forecast = estimator.forecast(workload, layout).summarize()
        forecast["hot_vertices"] = estimator.job_size.hot_vertex_count
        forecast["locality"] = estimator.locality
        return PastJob(workload, layout, forecast)

    def _measure(
        self, history: RunHistory, first_superstep: int, first_slice: int = 0
    ) -> TimedRun | None:
        """Return the supersteps from `first_superstep` on, which must be on the latest layout."""
        records, worker_records = (
            table[table["superstep"] >= first_superstep]
            for table in history.get_records(first_slice)
        )
        if not len(records):
            return None
        estimator, layout = self._planner.estimator, history.layouts[-1]
        placement = build_placement(layout, estimator.job_size)
        seconds = float(get_superstep_seconds(worker_records).sum())
        return measure_run(records, seconds, layout, self._workload.traits, placement)

    def _estimate_remaining_work(
        self, estimator: Estimator, run: TimedRun, layout: LayoutStats, earlier: AggregateSample
    ) -> Workload:
        superstep, limit = self._sample.superstep, self._job.superstep_limit
        costs = measure_program_costs(run, estimator.profile.system, self._workload.costs)
        workload = replace(self._workload, costs=costs, completed_superstep=superstep)
        count = None
        if self._convergence and earlier.aggregates:
            count = self._convergence.estimate_remaining_supersteps(earlier, self._sample)
        if count is None:
            if workload.get_activity(layout).superstep_count >= 1:
                return workload
            count = superstep  # it has outlived its forecast, and may well last as long again
        count = count if limit is None else min(count, limit - superstep)
        activity = measure_activity(run.supersteps, layout, workload.traits)
        activity = replace(activity, repeats=0 * activity.repeats).extend(count)
        return replace(workload, activity=activity, completed_superstep=None, superstep_limit=None)

    def _evaluate_coalescing(self, history: RunHistory) -> LayoutDecision | None:
        """Decide to use one partition once nearly empty supersteps have cost as much as that does.

        One partition follows a chain to its end within a superstep. As in the ski rental problem,
        this rule at worst doubles the loss.
        """
        layout, estimator = history.layouts[-1], self._planner.estimator
        seconds = get_superstep_seconds(history.get_records()[1])
        if len(seconds) < _FIRST_COALESCING_SUPERSTEP:
            return None
        overhead_seconds = len(seconds) * float(np.percentile(seconds, 10))
        repartition_seconds = layout.seconds * min(
            layout.partition_count, estimator.job_size.parallelism
        )
        if overhead_seconds < repartition_seconds:
            return None
        single = estimator.estimate_layout(get_range_spec(1)).stats
        peak_bytes = estimator.estimate_peak_bytes(single, self._workload.traits)
        stats = estimator.stats
        if peak_bytes > stats.memory_limit or stats.vertex_count > MAX_PARTITION_VERTICES:
            return None
        name = layout.partitioner if self._has_own_layout else single.partitioner
        return {
            "moment": "between supersteps",
            "superstep": history.status.superstep,
            "from": f"{layout.partitioner} into {layout.partition_count:,} partitions",
            "to": f"{name} into 1 partition",
            "C_old": overhead_seconds,  # the run is expected to last as long again
            "C_new": 0.0,
            "C_R": repartition_seconds,
            "epsilon": 0.0,
            "moved": True,
        }

    def _record_decision(self, decision: LayoutDecision, *, abandons_layout: bool) -> None:
        self.decisions.append(decision)
        if "C_old" not in decision:
            return
        costs = decision["C_old"], decision["C_new"], decision["C_R"], decision["epsilon"]
        old, new, repartition, error = map(format_seconds, costs)
        comparison = (
            f"the remaining work would take {new} instead of {old} (± {error}), "
            f"and repartitioning {repartition}"
        )
        log_note = self._graph.cluster.progress.log_note
        if decision["moved"]:
            if not self._has_own_layout:
                self._planner.record_layout_change(self._graph.spec if abandons_layout else None)
            log_note(f"repartitioning with {decision['to']}: {comparison}")
        elif decision["to"] and decision["C_old"] > 1:
            log_note(f"keeping {decision['from']}: with {decision['to']}, {comparison}")

    def _measure_saving(self, decision: LayoutDecision, history: RunHistory) -> float:
        """Return the estimated time of the rest of the run on the old layout, minus its time."""
        if "superstep" not in decision:
            assert self._initial is not None
            ratio = decision["C_old"] / max(decision["C_new"], 1e-9)
            return self._initial.forecast["predicted_seconds"] * ratio - history.seconds
        records = history.get_records()[1]
        is_later = records["superstep"] > decision["superstep"]
        before = get_superstep_seconds(records[~is_later & (records["superstep"] > 0)])
        after = get_superstep_seconds(records[is_later])
        return float(np.median(before[-20:]) * len(after) - after.sum()) if len(before) else 0.0


def get_range_spec(partition_count: int) -> PartitioningSpec:
    """Return the spec that stands for a private layout, which also partitions by id range."""
    return PartitioningSpec(resolve_partitioner("range"), partition_count)
