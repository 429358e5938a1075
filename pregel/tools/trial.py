"""A trial: the real algorithm on a small graph for a bounded time, with all its runs recorded."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from costmodel.fitting import TimedRun
from pregel.driver.coordinator import JobCoordinator, RunHistory
from pregel.driver.cost_ledger import Costs
from pregel.driver.report import Report
from pregel.execution import GraphExecutor
from pregel.graph import Graph, get_executor
from pregel.layout.statistics import GraphStats, LayoutStats, PartitioningSpec
from pregel.planning.adaptive_execution import AdaptivePlanner
from pregel.planning.convergence import AggregateSample
from pregel.planning.options import PlannerOptions
from pregel.planning.profile import Profile
from pregel.program import Vertex, is_vector_type
from pregel.request import RunRequest
from pregel.result import Result
from pregel.runtime.pool import ClusterConfig
from pregel.tools.fitting import measure_report
from pregel.tools.forking import fork_graph
from pregel.worker.job import Job

MAX_TRIAL_SECONDS = 1.0  # of supersteps in one repeat
_MIN_SUPERSTEPS = 4  # of each run, however long they take
_FIRST_SLICE_SUPERSTEPS = 32  # which suffice if every superstep does the same work
_MIN_REPEATS, _MAX_REPEATS, _REPEAT_SECONDS = 2, 5, 1.5

type SpecChooser = Callable[[Job, RunRequest], PartitioningSpec | None]  # None for a private layout


class TrialRun(NamedTuple):
    proposed_job: Job  # as the user's options make it, before a spec is chosen
    job: Job
    request: RunRequest
    graph_stats: GraphStats  # which may be those of a derived graph
    layout: LayoutStats
    timed: TimedRun
    superstep_count: int
    remaining_count: float | None  # of supersteps, if the trial stopped it; None if unknown


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What one execution of an algorithm did."""

    runs: list[TrialRun]
    config: ClusterConfig
    stats: GraphStats
    seconds: dict[str, float]  # in the stages "partition" and "setup", and in "operators"
    algorithm: str
    result_value_count: int


@dataclass
class _TrialLog:
    choose_spec: SpecChooser
    stand_in_ids: list[int] | None
    runs: list[TrialRun] = field(default_factory=list)
    costs: Costs = field(default_factory=Costs)
    superstep_seconds: float = 0.0
    remaining_count: float | None = 0  # of the latest run
    request: RunRequest | None = None  # the current one


@dataclass(frozen=True, kw_only=True)
class _TrialExecutor(GraphExecutor):
    """Runs requests on a fixed layout, stops them early, and logs them."""

    log: _TrialLog

    def run(self, request: RunRequest) -> Result:
        log = self.log
        request = replace(request, checkpoint=None, repartition=False, max_supersteps=None)
        log.request = request = _substitute_ids(request, log.stand_in_ids)
        executor, proposed_job = self, self.build_job(request)[0]
        if spec := log.choose_spec(proposed_job, request):
            planner = self.planner.with_partitioner(spec.partitioner, spec.partition_count)
            executor = replace(self, planner=planner)
        job, result = executor.build_job(request)[0], GraphExecutor.run(executor, request)
        run = result.report.runs[-1]
        log.superstep_seconds += run.seconds
        log.runs.append(
            TrialRun(
                proposed_job, job, request, self.graph.stats, run.layouts[-1],
                measure_report(result.report, run), run.supersteps, log.remaining_count,
            )
        )  # fmt: skip
        return result

    def build_report(self, algorithm: str, after: Result | None = None) -> Report:
        self.log.costs.add(self.graph.cluster.ledger.costs)
        return super().build_report(algorithm, after)

    def _run_supersteps(
        self, coordinator: JobCoordinator, planner: AdaptivePlanner, history: RunHistory
    ) -> None:
        log, earlier = self.log, None
        assert log.request is not None
        limit, convergence = log.request.supersteps, log.request.convergence
        limit = log.request.superstep_limit if limit is None else limit
        program = log.request.program
        is_uniform = log.request.supersteps is not None and program.applies_to_all
        is_uniform &= log.request.identity is not None or program.halt is None
        deadline = time.perf_counter() + MAX_TRIAL_SECONDS - log.superstep_seconds
        log.remaining_count, superstep = 0, 0
        while not (
            status := coordinator.run_slice(max(_FIRST_SLICE_SUPERSTEPS, 4 * superstep))
        ).is_finished:
            superstep = status.superstep
            latest = AggregateSample(superstep, status.aggregates)
            # A convergence model needs two samples.
            is_late = earlier and superstep >= _MIN_SUPERSTEPS and time.perf_counter() > deadline
            is_full = status.active_count == self.graph.stats.vertex_count
            if is_late or (is_uniform and is_full and superstep >= _MIN_SUPERSTEPS):
                log.remaining_count = None if limit is None else limit - superstep
                if convergence and earlier:
                    estimate = convergence.estimate_remaining_supersteps(earlier, latest)
                    log.remaining_count = estimate or log.remaining_count
                with self.graph.cluster.ledger.time_stage("setup", "stopping"):
                    coordinator.stop_early()
                return
            earlier = latest


def run_trial(
    graph: Graph,
    algorithm: Callable[[Graph], Result],
    options: PlannerOptions,
    choose_spec: SpecChooser,
    *,
    stand_in_ids: list[int] | None = None,
    reuses_layout: bool = False,
) -> Trial:
    """Run `algorithm` several times on forks of `graph`, which is unchanged.

    With `stand_in_ids`, `graph` is a stand-in, and they replace the user's vertex ids. With
    `reuses_layout`, later repeats find the layout and the indexes that the first one built.
    """
    handle, elapsed_seconds = get_executor(graph).graph, 0.0
    cluster, trials = handle.cluster, list[Trial]()
    while len(trials) < _MIN_REPEATS or (
        len(trials) < _MAX_REPEATS and elapsed_seconds < _REPEAT_SECONDS
    ):
        log = _TrialLog(choose_spec, stand_in_ids)
        fork = fork_graph(
            graph, partial(_TrialExecutor, log=log), **vars(options) | {"profile": Profile()}
        )
        with cluster.ledger.record_costs_in(log.costs):
            result = algorithm(fork)
            value_count = len(result) * result.head(1).num_columns
        reuses_layout &= any(not run.job.has_private_layout for run in log.runs)
        graph, stages = fork if reuses_layout else graph, log.costs.stage_seconds
        seconds = {
            "partition": stages["partition"],
            "setup": stages["setup"] + stages["load"],  # a derived graph is loaded
            "operators": max(0.0, stages["compute"] - log.superstep_seconds),
        }
        elapsed_seconds += sum(seconds.values()) + log.superstep_seconds
        trials.append(
            Trial(
                runs=log.runs, config=cluster.config, stats=handle.stats, seconds=seconds,
                algorithm=result.report.algorithm,
                result_value_count=value_count,
            )
        )  # fmt: skip
    if not reuses_layout:
        return _combine_repeats(trials)
    trial = _combine_repeats(trials[1:])
    return replace(trial, seconds=trial.seconds | {"partition": trials[0].seconds["partition"]})


def _combine_repeats(trials: list[Trial]) -> Trial:
    """Return the repeat that got furthest, with the median of all repeats for each time."""
    trial = max(trials, key=lambda trial: sum(run.superstep_count for run in trial.runs))
    runs = list(trial.runs)
    for index, repeats in enumerate(zip(*(other.runs for other in trials), strict=False)):
        timed = _combine_timings(runs[index].timed, [run.timed for run in repeats])
        runs[index] = runs[index]._replace(timed=timed)
    seconds = {stage: _get_median([t.seconds[stage] for t in trials]) for stage in trial.seconds}
    return replace(trial, runs=runs, seconds=seconds)


def _combine_timings(longest: TimedRun, repeats: list[TimedRun]) -> TimedRun:
    """Return `longest`, with the median time of each phase of the supersteps that all have."""
    count = min(len(run.supersteps.repeats) for run in repeats)
    phases = {
        phase: np.vstack(
            [_get_median([run.partition_seconds[phase][:count] for run in repeats]), rows[count:]]
        )
        for phase, rows in longest.partition_seconds.items()
    }
    exchange = len(longest.supersteps.repeats) * _get_median(
        [run.compute_phase_seconds()["exchange"] / len(run.supersteps.repeats) for run in repeats]
    )
    combined = replace(longest, partition_seconds=phases, total_seconds=0)
    return replace(combined, total_seconds=sum(combined.compute_phase_seconds().values(), exchange))


def _get_median(values: Sequence[Any]) -> Any:
    """Return the lower median, since other processes only ever add time."""
    return np.quantile(values, 0.5, axis=0, method="lower")


def _substitute_ids(request: RunRequest, stand_in_ids: list[int] | None) -> RunRequest:
    if stand_in_ids is None:
        return request
    ids, declared = itertools.cycle(stand_in_ids), request.program.parameters

    def substitute(value: Any, declaration: Any) -> Any:
        if is_vector_type(declaration):
            return [substitute(element, declaration[0]) for element in value]
        return next(ids) if declaration is Vertex and value is not None else value

    parameters = {
        name: substitute(value, declared.get(name)) for name, value in request.parameters.items()
    }
    given = {
        name: dict(zip(stand_in_ids, values.values(), strict=False))
        for name, values in (request.given or {}).items()
    }
    return replace(request, parameters=parameters, given=given)
