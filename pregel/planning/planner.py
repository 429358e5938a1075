"""Chooses a graph's layout for each run, and evaluates repartitioning."""

import copy
import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import partitioners
from costmodel.memory import estimate_peak_bytes
from costmodel.stages import RepartitionCosts, c_load, c_tile
from partitioners import Partitioner, PartitionerLike
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.report import ForecastSummary, LayoutDecision
from pregel.layout.build.assignment import can_assign_in_slices
from pregel.layout.statistics import LayoutStats, PartitioningSpec
from pregel.layout.tiles import MAX_PARTITION_VERTICES
from pregel.planning.estimator import CutMethod, Estimator, GraphSampler
from pregel.planning.forecast import Workload
from pregel.planning.options import DEFAULT_CANDIDATES, PlannerOptions, resolve_partitioner
from pregel.planning.probes import measure_byte_seconds
from pregel.planning.profile import Profile, read_saved_profile, update_saved_profile
from pregel.worker.worker import CONTEXT
from pregel_jit import compile_clock

# The planner's own costs: for all candidates, and per edge to sample as loaded or as tiled.
_EVALUATION_SECONDS, _SCAN_SECONDS, _UNTILING_SECONDS = 0.008, 2.5e-9, 8e-9
_KERNEL_LOADING_SECONDS = 0.1
_MAX_PLANNING_FRACTION = 0.02  # of a job's time
_MIN_GAIN_SECONDS, _MAX_EVIDENT_SECONDS = 0.004, 0.1  # a longer job can afford to compare plans
_MIN_LOCALITY = 0.3  # with less, the cut of `range` is no better than that of `dbh`
_MAX_ITEM_BYTES = 300  # that an edge or a vertex of a small graph can take
_MIN_PROBED_EDGES = 4_000_000
_MAX_ERROR = 0.15  # two layouts share most of the model's error, so their difference has less
_MAX_REMEMBERED_JOBS = 8
_MEMORY_STEP = 1.5  # among plans that do not fit, a smaller difference does not justify a slow one


class CostedPlan(NamedTuple):
    spec: PartitioningSpec
    partition_seconds: float
    run_seconds: float
    memory_excess: int  # 0 if it fits, or else in steps of _MEMORY_STEP over the limit

    @property
    def seconds(self) -> float:
        return self.partition_seconds + self.run_seconds

    def get_sort_key(self) -> tuple[float, float]:
        return self.memory_excess, self.seconds


@dataclass
class PastJob:
    """The latest run of one job, which makes planning a repeated run a lookup."""

    workload: Workload
    layout: LayoutStats
    forecast: ForecastSummary  # of `workload` on `layout`
    run_count: int = 0  # on the current layout
    min_seconds: float = math.inf  # of those runs. The slower ones have built indexes

    def weigh_workload(self, run_count: int | None = None) -> Workload:
        """Return the workload of `run_count` further runs, or of as many as there have been."""
        ratio = self.min_seconds / max(self.forecast["predicted_seconds"], 1e-9)
        return replace(self.workload, run_count=(run_count or self.run_count) * ratio)


@dataclass
class PlannerHistory:
    jobs: dict[Hashable, PastJob] = field(default_factory=dict)
    served_seconds: float = 0.0  # of supersteps on the current layout
    next_evaluation_seconds: float = 0.0  # the `served_seconds` at which to evaluate repartitioning
    abandoned_specs: list[PartitioningSpec] = field(default_factory=list)  # never chosen again
    unreported_decisions: list[LayoutDecision] = field(default_factory=list)
    has_graph_grown: bool = False


class Planner:
    """Its methods may call the workers, so use it within `Cluster.run_with_recovery`."""

    def __init__(self, graph: GraphHandle, options: PlannerOptions) -> None:
        self.graph, self.options, self.history = graph, options, PlannerHistory()
        self.initial_stage_seconds = dict(graph.cluster.ledger.costs.stage_seconds)
        self._sampler = GraphSampler(graph)
        self._estimator: Estimator | None = None
        self._is_estimator_fixed = False

    @property
    def estimator(self) -> Estimator:
        """The estimator for the cluster's current size, which a lost node can change."""
        config = self.graph.cluster.config
        if self._estimator and (self._is_estimator_fixed or self._estimator.config == config):
            return self._estimator
        profile, stats = self.options.profile or read_saved_profile(config), self.graph.stats
        is_link_unknown = config.nodes > 1 and profile.calibration == "none"
        if is_link_unknown and not self.options.profile and stats.edge_count >= _MIN_PROBED_EDGES:
            link_byte = max(self.graph.cluster.call(measure_byte_seconds, CONTEXT))
            profile = replace(profile, system=replace(profile.system, link_byte=link_byte))
        self._estimator = Estimator(
            sampler=self._sampler, stats=stats, config=config, profile=profile
        )
        return self._estimator

    @property
    def default_partition_count(self) -> int:
        config = self.estimator.config
        return self.options.partition_count or config.workers * config.threads

    def may_repartition(self, repartition: bool | None) -> bool:
        """Return whether a run with this option may change the layout."""
        requested = self.options.repartition if repartition is None else repartition
        return self.options.fixed_partitioner is None if requested is None else requested

    def with_estimator(self, estimator: Estimator) -> Planner:
        """Return a planner with the same history that uses `estimator`."""
        planner = copy.copy(self)
        planner._estimator, planner._is_estimator_fixed = estimator, True
        return planner

    def with_partitioner(
        self, partitioner: PartitionerLike, partition_count: int | None
    ) -> Planner:
        """Return a planner for the same graph that uses `partitioner`."""
        planner, old = copy.copy(self), self.options
        count = partition_count or old.partition_count
        planner.options = PlannerOptions.build(partitioner, count, old.repartition, old.profile)
        planner.history = replace(self.history)
        return planner

    def for_grown_graph(self, graph: GraphHandle) -> Planner:
        """Return a planner for `graph`, which is this planner's graph with more edges."""
        planner, history = Planner(graph, self.options), self.history
        planner.history = replace(history, jobs={}, abandoned_specs=[], has_graph_grown=True)
        return planner

    def is_layout_settled(self, run_seconds: float, repartition: bool | None) -> bool:
        """Return whether a run that is expected to take `run_seconds` keeps the current layout."""
        layout, history = self.graph.layout, self.history
        if layout is None:
            return False
        if not self.may_repartition(repartition):
            return self.options.fixed_partitioner != "rule"
        due_seconds = max(history.next_evaluation_seconds, layout.seconds, 10 * _EVALUATION_SECONDS)
        return not history.has_graph_grown and history.served_seconds + run_seconds < due_seconds

    def choose_spec(
        self, workload: Workload, repartition: bool | None, past: PastJob | None = None
    ) -> tuple[PartitioningSpec, LayoutDecision | None]:
        """Return the spec for a run that is about to start, and any decision that chose it.

        `past` has the earlier runs of the same job.
        """
        graph, history = self.graph, self.history
        current = None if self.estimator.is_hypothetical else graph.spec
        if current is not None and self.may_repartition(repartition):
            # As much work as the layout has served so far is expected to follow.
            work = [job.weigh_workload() for job in history.jobs.values() if job.run_count]
            work.insert(0, past.weigh_workload(1) if past and past.run_count else workload)
            if graph.layout is None:  # it must be rebuilt, so keeping it is not free
                return self.rank_plans(work)[0].spec, None
            seconds = self.estimator.forecast(work[0], graph.layout).seconds
            if self.is_layout_settled(seconds, repartition):
                return current, None
            moment = "after add_edges" if history.has_graph_grown else "between runs"
            return self.evaluate_repartition(work, moment)
        if self.options.fixed_partitioner is not None:
            return self._get_fixed_spec(workload), None
        if current is not None:
            return current, None
        plans = [] if self._is_one_partition_evident(workload) else self.rank_plans([workload])
        chosen = plans[0].spec if plans else PartitioningSpec(self.options.candidates[0], 1)
        return chosen, {
            "moment": "first layout",
            "to": str(chosen),
            "moved": False,
            "candidates": [
                {"plan": str(spec), "partition_seconds": build, "predicted_seconds": run}
                for spec, build, run, _ in plans
            ],
        }

    def choose_default_spec(self) -> PartitioningSpec:
        """Return the spec to use while no job is known."""
        return self.choose_spec(self.estimator.build_typical_workload(), repartition=False)[0]

    def choose_new_spec(self) -> PartitioningSpec:
        """Like `choose_default_spec`, but regardless of the current layout."""
        workload = self.estimator.build_typical_workload()
        if self.options.fixed_partitioner is None:
            return self.rank_plans([workload])[0].spec
        return self._get_fixed_spec(workload)

    def choose_by_rule(self, workload: Workload, partition_count: int) -> Partitioner:
        """Return the partitioner that `partitioners.choose_by_rule` selects for `workload`."""
        stats, traits = self.estimator.stats, workload.traits
        spec = PartitioningSpec(resolve_partitioner("dbh"), partition_count)
        hashed = self._estimate_plan(spec, [workload], None, "quick")
        name = partitioners.choose_by_rule(
            stats.degrees,
            stats.degree_counts,
            partition_count,
            one_way=traits.forward != traits.backward and not traits.reads_inactive,
            long_job=hashed.run_seconds > 2 * hashed.partition_seconds,  # loading takes as long
        )
        return resolve_partitioner(name)

    def evaluate_repartition(
        self, work: list[Workload], moment: str, state_bytes: float | None = None
    ) -> tuple[PartitioningSpec, LayoutDecision]:
        """Return the spec for the remaining `work`. During a run, pass its state's size."""
        current = self.graph.spec
        assert current is not None
        old_seconds = self._estimate_plan(current, work, state_bytes).run_seconds
        error = min(self.estimator.profile.error, _MAX_ERROR)

        def compare(plan: CostedPlan) -> RepartitionCosts:
            c_r = plan.partition_seconds
            return RepartitionCosts(c_old=old_seconds, c_new=plan.run_seconds, c_r=c_r, error=error)

        # No layout beats a perfect cut, so if that gains too little, no sample is needed.
        bounds = [
            self._estimate_plan(replace(current, partition_count=n), work, state_bytes, "perfect")
            for n in {self.default_partition_count, self.options.partition_count or 1}
        ]
        costs = compare(min(bounds, key=lambda plan: plan.seconds))
        best = None
        if costs.is_beneficial:
            excluded = [*self.history.abandoned_specs, current]
            plans = self.rank_plans(work, state_bytes, excluded)
            best = next((plan for plan in plans if not plan.memory_excess), None)
            costs = compare(best) if best else replace(costs, c_new=old_seconds)
        return best.spec if best and costs.is_beneficial else current, {
            "moment": moment,
            "from": str(current),
            "to": str(best.spec) if best else None,
            "C_old": costs.c_old,
            "C_new": costs.c_new,
            "C_R": costs.c_r,
            "epsilon": costs.epsilon,
            "moved": costs.is_beneficial,
        }

    def rank_plans(
        self,
        work: list[Workload],
        state_bytes: float | None = None,
        excluded: list[PartitioningSpec] | None = None,
    ) -> list[CostedPlan]:
        """Return the candidates, ordered by their excess memory and then by their total time."""
        candidates, count = self.options.candidates, self.default_partition_count
        plans: list[CostedPlan] = []

        def add_plan(partitioner: Partitioner, count: int, method: CutMethod = "sampled") -> None:
            if (spec := PartitioningSpec(partitioner, count)) not in (excluded or ()):
                plans.append(self._estimate_plan(spec, work, state_bytes, method))
                plans.sort(key=CostedPlan.get_sort_key)

        if count == 1 or not self.options.partition_count:
            add_plan(candidates[0], 1)
        if count == 1:
            return plans
        if tuple(item.name for item in candidates) == DEFAULT_CANDIDATES:
            estimator = self.estimator
            add_plan(candidates[0], count, "quick")
            if estimator.config.nodes > 1 or estimator.locality > _MIN_LOCALITY:
                add_plan(candidates[1], count, "quick")
            seconds = plans[0].seconds if plans and not plans[0].memory_excess else math.inf
            if not excluded:  # so the job includes loading
                seconds += c_load(estimator.job_size, estimator.profile.system)
            if self._planning_seconds > _MAX_PLANNING_FRACTION * seconds:
                return plans
            plans[:] = [plan for plan in plans if plan.spec.partition_count == 1]
        for partitioner in candidates:
            add_plan(partitioner, count)
        best = next((plan for plan in plans if plan.spec.partition_count > 1), None)
        if best and not self.options.partition_count:
            counts = {self.estimator.config.workers, 2 * count}
            if best.memory_excess:  # fewer partitions have fewer mirrors
                counts |= {count >> shift for shift in range(count.bit_length())}
            for other_count in counts - {1, count}:
                add_plan(best.spec.partitioner, other_count)
        return plans

    def record_requested_repartition(
        self, old_spec: PartitioningSpec | None, new_spec: PartitioningSpec, seconds: float
    ) -> None:
        """Record a call of `Graph.repartition`, for the next report."""
        if old_spec and new_spec != old_spec:
            self.record_layout_change(None)
            decision: LayoutDecision = {"moment": "on request", "moved": True}
            decision |= {"from": str(old_spec), "to": str(new_spec), "measured_cost": seconds}
            self.history.unreported_decisions = [*self.history.unreported_decisions, decision]

    def record_layout_change(self, abandoned: PartitioningSpec | None) -> None:
        """Reset the work that the layout has served, and never return to `abandoned`."""
        history = self.history
        history.abandoned_specs = history.abandoned_specs + ([abandoned] if abandoned else [])
        history.jobs = {
            key: replace(job, run_count=0, min_seconds=math.inf)
            for key, job in history.jobs.items()
        }
        history.served_seconds = history.next_evaluation_seconds = 0.0

    def record_job(self, key: Hashable, job: PastJob) -> None:
        """Remember a finished run for the next one with the same `key`."""
        jobs = self.history.jobs
        if earlier := jobs.pop(key, None):
            job.run_count, job.min_seconds = earlier.run_count, earlier.min_seconds
        jobs[key] = job
        if len(jobs) > _MAX_REMEMBERED_JOBS:
            del jobs[next(iter(jobs))]

    def record_served_run(self, job: PastJob, seconds: float, was_evaluated: bool) -> None:
        """Count a run of `seconds` on the graph's layout, which may have evaluated replacing it."""
        history = self.history
        job.run_count, job.min_seconds = job.run_count + 1, min(job.min_seconds, seconds)
        history.has_graph_grown = False
        if was_evaluated:
            interval = min(history.served_seconds, _EVALUATION_SECONDS / _MAX_PLANNING_FRACTION)
            history.next_evaluation_seconds = history.served_seconds + seconds + interval
        history.served_seconds += seconds

    def record_profile(self, profile: Profile) -> None:
        """Use `profile` from now on, and save it unless the user supplied a profile."""
        self._estimator = replace(self.estimator, profile=profile)
        if self.options.profile is None:
            update_saved_profile(replace(profile, shape=self.estimator.config))

    @property
    def _planning_seconds(self) -> float:
        if self._sampler.has_sample and not self.estimator.is_hypothetical:
            return _EVALUATION_SECONDS
        job = self.estimator.job_size
        edge_seconds = _UNTILING_SECONDS if self.graph.layout else _SCAN_SECONDS
        fixed_seconds = _EVALUATION_SECONDS * (1 + self.estimator.config.on_ray)
        if not compile_clock.seconds:  # a driver on Ray has run no kernel yet
            fixed_seconds += _KERNEL_LOADING_SECONDS
        return (
            fixed_seconds + edge_seconds * (job.edge_count + 4 * job.vertex_count) / job.parallelism
        )

    def _is_one_partition_evident(self, workload: Workload) -> bool:
        """Return whether a bound shows that several partitions save less than planning costs."""
        job, system = self.estimator.job_size, self.estimator.profile.system
        item_count, traits = job.edge_count + 4 * job.vertex_count, workload.traits
        scan_count = workload.superstep_count or 5
        scan_seconds = workload.costs.dense_send * (traits.forward + traits.backward)
        work = item_count * (system.tile_edge + scan_seconds * scan_count)
        transfer = item_count * job.edge_bytes * job.get_byte_seconds(system)
        gain = work * (1 - 1 / job.parallelism) + transfer
        exchange = system.thread_wakeup if job.worker_count == 1 else system.latency
        loss = 2 * exchange * scan_count + system.shuffle_edge * job.edge_count / job.parallelism
        loss += 2 * system.number_vertex * job.vertex_count / job.worker_count
        return (
            self.options.partition_count is None
            and gain - loss < _MIN_GAIN_SECONDS
            and work < _MAX_EVIDENT_SECONDS
            and item_count * _MAX_ITEM_BYTES < self.estimator.stats.memory_limit
            and job.vertex_count <= MAX_PARTITION_VERTICES
        )

    def _get_fixed_spec(self, workload: Workload) -> PartitioningSpec:
        partitioner, count = self.options.fixed_partitioner, self.default_partition_count
        assert partitioner is not None
        if isinstance(partitioner, str):
            partitioner = self.choose_by_rule(workload, count)
        return PartitioningSpec(partitioner, count)

    def _estimate_plan(
        self,
        spec: PartitioningSpec,
        work: list[Workload],
        state_bytes: float | None,
        method: CutMethod = "sampled",
    ) -> CostedPlan:
        estimator, traits = self.estimator, work[0].traits
        layout = estimator.estimate_layout(spec, method)
        partition_seconds = estimator.estimate_partition_seconds(layout, state_bytes)
        if self.history.served_seconds or estimator.histogram.is_mesh_like:  # so it needs indexes
            entry_count = max(workload.traits.index_entries_per_edge for workload in work)
            partition_seconds += c_tile(layout.size, estimator.profile.system) * entry_count
        footprint = estimator.estimate_footprint(layout.stats, traits)
        peak_bytes = estimate_peak_bytes(footprint, traits)
        is_spilled = footprint.is_spilled or (
            self.graph.is_spilled and not estimator.is_hypothetical
        )
        is_impossible = layout.size.partition_replica_count > MAX_PARTITION_VERTICES
        if is_impossible or (
            is_spilled and spec.partition_count > 1 and not can_assign_in_slices(spec.partitioner)
        ):
            peak_bytes = 1e30
        return CostedPlan(
            spec,
            partition_seconds,
            sum(estimator.forecast(workload, layout.stats).seconds for workload in work),
            max(
                0,
                math.ceil(math.log(1e-9 + peak_bytes / estimator.stats.memory_limit, _MEMORY_STEP)),
            ),
        )
