"""Katz centrality (Katz, 1953), which solves (I - alpha A') x = beta.

A directed graph sums the Neumann series. An undirected one uses the conjugate gradient method, in
the pipelined form that needs one reduction per product (Ghysels and Vanroose, 2014).
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn, Unpack

from pregel.algorithms.arguments import check_weights
from pregel.algorithms.power_iteration import check_tolerance, get_sender
from pregel.algorithms.spectral.normalization import normalize_columns
from pregel.errors import ConvergenceError, InputError
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.planning.convergence import TypicalLength
from pregel.program import Program
from pregel.request import RunRequest
from pregel.result import Result

_STEP_PARAMETERS = "step_length", "conjugation", "squared_residual", "max_norm"
# With `alpha` at its limit the system is singular, and a huge solution would pass for converged.
_MAX_STEP_LENGTH, _MAX_NORM_GROWTH = 1e9, 1e3
_ROUNDING_LEVEL = 1e-10  # below this change, a breakdown is due to rounding and not to `alpha`


@run_exclusively
def katz_centrality(
    graph: Graph,
    *,
    alpha: float = 0.1,
    beta: float | Mapping[Any, float] = 1.0,
    tol: float = 1e-6,
    normalized: bool = True,
    weighted: bool = True,
    **options: Unpack[RunOptions],
) -> Result:
    """Return each vertex's Katz centrality, as the columns id and katz.

    That is `beta`, plus `alpha` times the sum of the values of the vertices with an edge to it.

    Parameters
    ----------
    alpha
        The attenuation. It must be below 1 over the adjacency matrix's largest eigenvalue.
    beta
        A number, or one for each id. Other ids have 0.
    tol
        Stop once an iteration changes the values by less than this fraction of their L1 norm.
    normalized
        Scale the values to a Euclidean norm of 1.
    weighted
        Whether to use the graph's weights, if it has any.

    Raises
    ------
    ConvergenceError
        If the series diverges, or takes more than `max_supersteps` iterations, by default 1,000.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2)]) as graph:
    ...     pregel.katz_centrality(graph, alpha=0.5, normalized=False).to_dict()
    {0: 1.0, 1: 1.5, 2: 1.75}
    """
    request = build_request(graph, alpha, beta, tol, weighted)
    result = run_request(graph, request.with_options(options))
    field = "share" if graph.directed else "estimate"
    if normalized:
        return normalize_columns(graph, result, 2, is_nonnegative=False, katz=field)
    return result.select(katz=field)


def build_request(
    graph: Graph, alpha: float, beta: float | Mapping[Any, float], tol: float, weighted: bool
) -> RunRequest:
    betas = {id_: float(value) for id_, value in beta.items()} if isinstance(beta, Mapping) else {}
    constant = 0.0 if isinstance(beta, Mapping) else beta
    for value in itertools.filterfalse(math.isfinite, (alpha, constant, *betas.values())):
        raise InputError(f"alpha and beta must be finite, not {value}")
    weighted = check_weights(graph, weighted, -math.inf)
    parameters = {"alpha": alpha, "beta": constant, "tol": check_tolerance(tol)}
    if not graph.directed:
        unit = max(map(abs, (constant, *betas.values()))) or 1.0
        parameters |= dict.fromkeys(_STEP_PARAMETERS, 0.0) | {"unit": unit}
    return RunRequest(
        program=_build_program(weighted, graph.directed),
        identity="katz/2" + "+weighted" * weighted + "+directed" * graph.directed,
        parameters=parameters,
        given={"beta": betas} if betas else None,
        max_supersteps=1000,
        convergence=TypicalLength(20 if graph.directed else 10),
    )


@cache
def _build_program(weighted: bool, directed: bool) -> Program:
    program = Program(
        name="katz",
        vertex_table=False,
        state={"share": float, "beta": float},
        parameters={"alpha": float, "beta": float, "tol": float},
        aggregators={"change": (float, "sum"), "norm": (float, "sum")},
        message=float,
        start=lambda vertex, run: _update_value(vertex, 0.0, run),
        send=get_sender(weighted),
        merge="sum",
        default=0.0,
        apply=_update_value,
        halt=_has_converged,
        output=["share"],
    )
    if directed:
        return program
    # `share` is the image of the residual under the system's matrix.
    fields = "solution", "residual", "direction", "direction_image", "second_image", "estimate"
    return replace(
        program,
        state={**program.state, **dict.fromkeys(fields, float)},
        parameters={**program.parameters, **dict.fromkeys((*_STEP_PARAMETERS, "unit"), float)},
        aggregators=dict.fromkeys(("change", "norm", "squared", "curvature"), (float, "sum")),
        start=_start_from_zero,
        apply=_take_conjugate_step,
        halt=_choose_conjugate_step,
        output=["estimate"],
    )


def _update_value(vertex: Any, received: float, run: Any) -> bool:
    value = run.alpha * received + run.beta + vertex.beta
    run.totals.change += abs(value - vertex.share)
    run.totals.norm += abs(value)
    vertex.share = value
    return True


def _has_converged(run: Any) -> bool:
    if not math.isfinite(run.previous.norm):
        _raise_divergence(run.alpha)
    return run.previous.change <= run.tol * run.previous.norm


def _raise_divergence(alpha: float) -> NoReturn:
    raise ConvergenceError(
        f"katz diverges with alpha={alpha:g}, which must be below 1 over the largest eigenvalue of "
        "the adjacency matrix; 1 over the largest weighted degree always is"
    )


def _start_from_zero(vertex: Any, run: Any) -> bool:
    vertex.estimate = run.beta + vertex.beta
    vertex.share = vertex.residual = vertex.estimate / run.unit  # so that no square overflows
    run.totals.norm += abs(vertex.share)
    return True


def _take_conjugate_step(vertex: Any, received: float, run: Any) -> bool:
    product = vertex.share - run.alpha * received
    vertex.direction = vertex.residual + run.conjugation * vertex.direction
    vertex.direction_image = vertex.share + run.conjugation * vertex.direction_image
    vertex.second_image = product + run.conjugation * vertex.second_image
    vertex.solution += run.step_length * vertex.direction
    vertex.residual -= run.step_length * vertex.direction_image
    image = vertex.share - run.step_length * vertex.second_image
    vertex.share = product if run.superstep == 1 else image
    change = vertex.residual - vertex.share  # the second of two Neumann terms that are known
    value = vertex.solution + vertex.residual + change
    vertex.estimate = value * run.unit
    run.totals.change += abs(change)
    run.totals.norm += abs(value)
    run.totals.squared += vertex.residual * vertex.residual
    run.totals.curvature += vertex.residual * vertex.share
    return True


def _choose_conjugate_step(run: Any) -> bool:
    if not run.superstep:
        run.max_norm = _MAX_NORM_GROWTH * run.previous.norm
        return False
    squared, curvature = run.previous.squared, run.previous.curvature
    if run.superstep > 1:
        run.conjugation = squared / run.squared_residual
        curvature -= run.conjugation * squared / run.step_length
    is_definite = curvature > squared / _MAX_STEP_LENGTH
    tol = run.tol if is_definite else max(run.tol, _ROUNDING_LEVEL)
    if run.previous.change <= tol * min(run.max_norm, run.previous.norm):
        return True
    if not is_definite:
        _raise_divergence(run.alpha)
    run.step_length, run.squared_residual = squared / curvature, squared
    return False
