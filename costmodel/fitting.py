"""Estimates the model's constants from timed runs."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from costmodel.constants import DEFAULT_PROGRAM_COSTS, ProgramCosts, SystemCosts
from costmodel.supersteps import (
    PHASE_EQUATIONS,
    PhaseSeconds,
    Supersteps,
    c_exchange,
    c_phases,
    compute_makespans,
)
from costmodel.traits import ProgramKind

MIN_RUN_COUNT, MIN_GRAPH_COUNT = 6, 3
_NOISE = 0.1  # the standard deviation of a timing, relative to its scale
_PRIOR_DEVIATION = 1.0  # of a constant, relative to its default
_GRAPH_DEVIATION = 0.2  # of a program's cost from graph to graph, relative to its default
_RUN_DEVIATION = 0.1  # and from layout to layout
_MIN_RATIO = 0.1  # of a constant to its default
_Z_90 = 1.645
_ROW_GROUP_COUNT = 8  # a long run's supersteps are summed into this many equations for each phase
_CANDIDATE_FACTORS = 0.01, 0.5, 0.8, 1, 1.25, 2, 1000  # a prediction is interpolated between these
_REWEIGHTING_COUNT = 3

type SecondsPairs = dict[str, tuple[float, float]]  # predicted and measured, by phase and "total"


class FitError(ValueError):
    """The runs are too few or too similar to identify the constants."""


@dataclass(frozen=True, kw_only=True)
class TimedRun:
    supersteps: Supersteps
    partition_seconds: PhaseSeconds  # shaped like the counts
    total_seconds: float

    @cached_property
    def _makespans(self) -> PhaseSeconds:
        return compute_makespans(self.supersteps, self.partition_seconds)

    def compute_phase_seconds(self) -> dict[str, float]:
        """Return the wall time of each phase, and the remainder as "exchange"."""
        seconds = {phase: float(values.sum()) for phase, values in self._makespans.items()}
        return seconds | {"exchange": max(0.0, self.total_seconds - sum(seconds.values()))}

    def predict_exchange(self, system: SystemCosts) -> float:
        """Return the time that `system` predicts outside the measured phases."""
        phase_seconds = np.sum([*self._makespans.values()], axis=0)
        return float(c_exchange(self.supersteps, system, phase_seconds).sum())

    def compare(self, system: SystemCosts, program: ProgramCosts) -> SecondsPairs:
        """Return the time that these constants predict from the counts, and the measured time."""
        predicted = {
            p: float(s.sum()) for p, s in c_phases(self.supersteps, system, program).items()
        }
        pairs = {p: (predicted[p], seconds) for p, seconds in self.compute_phase_seconds().items()}
        return pairs | {"total": (sum(predicted.values()), self.total_seconds)}


class RunObservation(NamedTuple):
    graph: str  # a graph's observations are held out together
    program: str
    kind: ProgramKind
    run: TimedRun


class StageObservation(NamedTuple):
    graph: str
    equation: Callable[[SystemCosts], float]
    seconds: float
    floor_seconds: float = 0.01  # added to `seconds` in the scale of the error


@dataclass(frozen=True, kw_only=True)
class Fit:
    system: SystemCosts
    programs: dict[str, ProgramCosts]  # typical of all graphs
    intervals: dict[str, tuple[float, float]]  # 90%, for each constant that the data exercised
    held_out: list[SecondsPairs] = field(repr=False)


def measure_program_costs(run: TimedRun, system: SystemCosts, prior: ProgramCosts) -> ProgramCosts:
    """Return `prior`, with each phase's costs scaled so as to reproduce that phase of `run`.

    One run cannot separate the costs within a phase: estimates of each predict other layouts worse.
    """
    no_system, no_program, costs = system.build_zero(), prior.build_zero(), prior
    for phase, c_phase in PHASE_EQUATIONS.items():
        measured = run.partition_seconds[phase].sum()
        # The system's terms may overestimate, but the kernels always take part of the time.
        measured = max(measured - c_phase(run.supersteps, system, no_program).sum(), 0.1 * measured)
        if predicted := c_phase(run.supersteps, no_system, prior).sum():
            costs = costs.scale(float(measured / predicted), phase)
    return costs


def measure_exchange_factors(run: TimedRun, system: SystemCosts) -> dict[str, float]:
    """Return the factors for groups of `system` constants that reproduce the exchanges of `run`."""
    seconds = run.compute_phase_seconds()["exchange"]
    overhead = run.predict_exchange(system.scale(0, "link"))
    if not (seconds and overhead):
        return {}
    # The link is the cause if the bytes would dominate at the default speed.
    link_only = SystemCosts.build_zero(link_byte=SystemCosts.link_byte)
    groups = ["link", "overhead"] if run.predict_exchange(link_only) > overhead else ["overhead"]
    factors = {}
    for group in groups:
        predicted = [run.predict_exchange(system.scale(f, group)) for f in _CANDIDATE_FACTORS]
        factors[group] = float(np.interp(seconds, predicted, _CANDIDATE_FACTORS))
        system = system.scale(factors[group], group)
    return factors


def fit(
    runs: Sequence[RunObservation], stages: Sequence[StageObservation], prior: SystemCosts
) -> Fit:
    """Fit the constants by generalized least squares on relative errors. May raise FitError.

    A program's costs vary between graphs and runs, as random effects. Each interval adds
    the variance between fits that omit one graph to the posterior variance.
    """
    _check_runs(runs)
    priors = {run.program: DEFAULT_PROGRAM_COSTS[run.kind] for run in runs}
    system_count, program_count = len(SystemCosts.get_names()), len(ProgramCosts.get_names())
    column_count = system_count + program_count * len(priors)
    runs_by_graph: dict[str, dict[str, list[TimedRun]]] = defaultdict(lambda: defaultdict(list))
    for observation in runs:
        runs_by_graph[observation.graph][observation.program].append(observation.run)

    # The normal equations of each graph. The last column stands for the measured seconds.
    moments: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((column_count + 1,) * 2))
    for graph, programs in runs_by_graph.items():
        for program, timed_runs in programs.items():
            blocks = [_build_run_rows(run, prior, priors[program]) for run in timed_runs]
            rows, run_indices = (
                np.vstack(blocks),
                np.repeat(range(len(blocks)), list(map(len, blocks))),
            )
            first = system_count + program_count * list(priors).index(program)
            columns = np.r_[:system_count, first : first + program_count, column_count]
            effects, is_same_run = rows[:, system_count:-1], run_indices[:, None] == run_indices
            covariance = (
                effects @ effects.T * (_GRAPH_DEVIATION**2 + _RUN_DEVIATION**2 * is_same_run)
            )
            covariance += _NOISE**2 * np.eye(len(rows))
            moments[graph][np.ix_(columns, columns)] += rows.T @ np.linalg.solve(covariance, rows)
    stages = [*stages, *(_observe_exchange(item.graph, item.run) for item in runs)]
    ratios, columns = np.ones(column_count), np.r_[:system_count, column_count]
    phase_moments = moments
    for _ in range(_REWEIGHTING_COUNT):
        moments = copy.deepcopy(phase_moments)
        for stage in stages:
            row = _linearize(stage, prior, ratios[:system_count])
            moments[stage.graph][np.ix_(columns, columns)] += np.outer(row, row)
        total = np.sum(list(moments.values()), axis=0)
        ratios, variances = _solve_normal_equations(total)

    def to_constants(ratios: np.ndarray) -> tuple[SystemCosts, dict[str, ProgramCosts]]:
        by_program = zip(priors, ratios[system_count:].reshape(len(priors), -1), strict=True)
        programs = {program: _multiply(priors[program], row) for program, row in by_program}
        return _multiply(prior, ratios[:system_count]), programs

    folds = {graph: _solve_normal_equations(total - moments[graph])[0] for graph in runs_by_graph}
    variances += (len(folds) - 1) * np.var(list(folds.values()), axis=0)
    factors = np.exp(_Z_90 * np.minimum(1, np.sqrt(variances) / ratios)).tolist()
    held_out = []
    for graph, fold in folds.items():
        system, program_costs = to_constants(fold)
        for program, (first_run, *others) in runs_by_graph[graph].items():
            costs = program_costs[program]
            if others:  # the first run stands in for a trial
                costs = measure_program_costs(first_run, system, costs)
            held_out += [run.compare(system, costs) for run in others or [first_run]]
    system, program_costs = to_constants(ratios)
    intervals = {
        name: (value / factors[index], value * factors[index])
        for index, (name, value) in enumerate(asdict(system).items())
        if total[index, index]
    }
    return Fit(system=system, programs=program_costs, intervals=intervals, held_out=held_out)


def compute_accuracy(runs: Sequence[SecondsPairs], part: str) -> float:
    """Return the mean of 1 - |predicted - measured| / measured for a phase or for "total".

    Each run is weighted by the fraction of its time that `part` takes.
    """
    predicted, measured = np.array([np.divide(run[part], run["total"][1]) for run in runs]).T
    return float(1 - abs(predicted - measured).sum() / max(measured.sum(), 1e-12))


def compute_error_quantile(runs: Sequence[SecondsPairs], quantile: float) -> float:
    """Return the relative error within which this fraction of the total times were predicted."""
    errors = [abs(math.log(run["total"][0] / run["total"][1])) for run in runs]
    return math.expm1(np.quantile(errors, quantile))


def _check_runs(runs: Sequence[RunObservation]) -> None:
    if len(runs) < MIN_RUN_COUNT:
        raise FitError(f"a fit needs at least {MIN_RUN_COUNT} runs, and there are {len(runs)}")
    counts = [observation.run.supersteps.counts for observation in runs]
    sizes = [(n.dense_edges + n.sparse_edges).sum(axis=1).max() for n in counts]
    if len({run.graph for run in runs}) < MIN_GRAPH_COUNT or max(sizes) < 4 * max(1, min(sizes)):
        raise FitError(
            "the runs are too similar to separate fixed costs from per-edge costs; use at least "
            f"{MIN_GRAPH_COUNT} graphs, the largest with four times the edges of the smallest"
        )
    if not all(0 < observation.run.total_seconds < math.inf for observation in runs):
        raise FitError("some runs have no measured time")


def _get_unit_vectors[C: (SystemCosts, ProgramCosts)](constants: C) -> list[C]:
    """Return a copy of `constants` for each of them, in which all the others are zero."""
    zero = constants.build_zero()
    return [replace(zero, **{name: value}) for name, value in asdict(constants).items()]


def _multiply[C: (SystemCosts, ProgramCosts)](constants: C, ratios: np.ndarray) -> C:
    pairs = zip(asdict(constants).items(), ratios.tolist(), strict=True)
    return replace(constants, **{name: value * ratio for (name, value), ratio in pairs})


def _sum_row_groups(phases: list[np.ndarray]) -> np.ndarray:
    """Sum each phase over partitions, and over superstep 0 and each range of later supersteps."""
    row_count = len(phases[0])
    starts = np.unique(np.r_[0, np.linspace(1, row_count - 1, _ROW_GROUP_COUNT).astype(int)])
    return np.add.reduceat(np.sum(phases, axis=2), starts[starts < row_count], axis=1).ravel()


def _sum_phases(run: Supersteps, system: SystemCosts, program: ProgramCosts) -> np.ndarray:
    return _sum_row_groups([c_phase(run, system, program) for c_phase in PHASE_EQUATIONS.values()])


def _build_run_rows(run: TimedRun, system: SystemCosts, program: ProgramCosts) -> np.ndarray:
    """Return scaled equations, with columns for the system, the program and the measured time."""
    steps, no_system, no_program = run.supersteps, system.build_zero(), program.build_zero()
    columns = [_sum_phases(steps, unit, no_program) for unit in _get_unit_vectors(system)]
    columns += [_sum_phases(steps, no_system, unit) for unit in _get_unit_vectors(program)]
    measured = _sum_row_groups(list(run.partition_seconds.values()))
    # A range of supersteps that is a small part of its phase may be further off.
    by_phase = measured.reshape(len(PHASE_EQUATIONS), -1)
    scales = np.sqrt(by_phase * by_phase.sum(axis=1, keepdims=True)).ravel()
    return np.array([*columns, measured]).T[measured > 0] / scales[measured > 0, None]


def _observe_exchange(graph: str, run: TimedRun) -> StageObservation:
    seconds = run.compute_phase_seconds()["exchange"]
    return StageObservation(graph, run.predict_exchange, seconds, 0.1 * run.total_seconds)


def _linearize(stage: StageObservation, prior: SystemCosts, ratios: np.ndarray) -> np.ndarray:
    """Return a scaled equation that holds near `ratios`. An outlier gets a lower weight.

    The equations are piecewise linear and homogeneous, so the gradient alone describes them.
    """
    system = _multiply(prior, ratios)
    predicted = stage.equation(system)
    gradient = [
        stage.equation(replace(system, **{name: 1.001 * value})) - predicted
        for name, value in asdict(system).items()
    ] / (0.001 * ratios)
    # A difference of two timers can be negative, if workers waited for each other in both.
    scale = _NOISE * (abs(stage.seconds) + stage.floor_seconds)
    return np.r_[gradient, stage.seconds] / math.sqrt(
        scale * math.hypot(scale, predicted - stage.seconds)
    )


def _solve_normal_equations(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each constant's ratio to its default, at least _MIN_RATIO, and its variance.

    The prior widens for a constant that is far above its default, which it would otherwise bias.
    """
    from scipy.optimize import nnls

    ratios = np.ones(len(moments) - 1)
    for _ in range(_REWEIGHTING_COUNT):
        weights = (_PRIOR_DEVIATION * np.maximum(1, ratios - 1)) ** -2
        precision = moments[:-1, :-1] + np.diag(weights)
        target = moments[:-1, -1] + weights - _MIN_RATIO * precision.sum(axis=1)
        root = np.linalg.cholesky(precision)
        ratios = _MIN_RATIO + nnls(root.T, np.linalg.solve(root, target), maxiter=10_000)[0]
    return ratios, np.diag(np.linalg.inv(precision)).copy()
