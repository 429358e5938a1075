"""Eigenvector centrality (Bonacich, 1972).

An undirected graph's is found by LOBPCG. A directed graph's matrix is not symmetric, so it gets a
shifted power iteration with momentum.
"""

import math
from dataclasses import replace
from functools import cache
from typing import Any, Unpack

from pregel.algorithms.arguments import check_weights
from pregel.algorithms.power_iteration import (
    Distribution,
    get_outflow_getter,
    get_sender,
)
from pregel.algorithms.spectral import lobpcg, momentum
from pregel.algorithms.spectral.momentum import extrapolate
from pregel.algorithms.spectral.normalization import normalize_columns
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.program import Program
from pregel.request import RunRequest
from pregel.result import Result

_SHIFT = 0.2  # the part of each iterate that is kept, without which a bipartite graph oscillates


@run_exclusively
def eigenvector_centrality(
    graph: Graph,
    *,
    tol: float = 1e-6,
    initial: Distribution | None = None,
    weighted: bool = True,
    **options: Unpack[RunOptions],
) -> Result:
    """Return the dominant left eigenvector of the adjacency matrix, as id and eigenvector.

    A vertex's value is proportional to the sum of those of the vertices with an edge to it. The
    Euclidean norm is 1.

    Parameters
    ----------
    tol
        Stop once a power iteration changes the values by less than this in the L1 norm. Unlike
        NetworkX's, it is not multiplied by the vertex count.
    initial
        The relative values to start from. By default, uniform.
    weighted
        Whether to use the graph's weights, if it has any. They must not be negative.

    Raises
    ------
    ConvergenceError
        If it has not converged after `max_supersteps`, by default 20,000. In an undirected graph,
        an iteration takes two.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2)], directed=False) as graph:
    ...     round(pregel.eigenvector_centrality(graph).to_dict()[1], 4)
    0.7071
    """
    result = run_request(graph, build_request(graph, tol, initial, weighted).with_options(options))
    field = "share" if graph.directed else "score"
    return normalize_columns(graph, result, 2, is_nonnegative=True, eigenvector=field)


def build_request(
    graph: Graph, tol: float, initial: Distribution | None, weighted: bool
) -> RunRequest:
    request = lobpcg.build_request(graph, "eigenvector", tol, initial, weighted, is_squared=False)
    if not graph.directed:
        return request
    return replace(
        request,
        program=_build_program(check_weights(graph, weighted)),
        identity=f"{request.identity}+directed",
        parameters={"tol": tol, "is_uniform": initial is None} | momentum.INITIAL_PARAMETERS,
    )


@cache
def _build_program(weighted: bool) -> Program:
    get_outflow = get_outflow_getter(weighted)

    def set_value(vertex: Any, value: float, run: Any) -> bool:
        vertex.last_share, vertex.share = vertex.share, value
        run.totals.eigenvalue += value * get_outflow(vertex)  # since the values sum to 1
        run.totals.squared_norm += value * value
        return True

    def start_iteration(vertex: Any, run: Any) -> bool:
        return set_value(vertex, 1 / run.vertex_count if run.is_uniform else vertex.share, run)

    def update_value(vertex: Any, received: float, run: Any) -> bool:
        product = vertex.share
        if run.previous.eigenvalue:
            product = _SHIFT * product + (1 - _SHIFT) * received / run.previous.eigenvalue
        run.totals.change += abs(product - vertex.share)
        return set_value(vertex, extrapolate(vertex.last_share, product, run), run)

    return Program(
        name="eigenvector",
        vertex_table=False,
        state={"share": float, "last_share": float},
        parameters={"tol": float, "is_uniform": bool} | momentum.PARAMETER_TYPES,
        aggregators=dict.fromkeys(("eigenvalue", "squared_norm", "change"), (float, "sum")),
        message=float,
        start=start_iteration,
        send=get_sender(weighted),
        merge="sum",
        default=0.0,
        apply=update_value,
        halt=_halt_or_tune,
        output=["share"],
    )


def _halt_or_tune(run: Any) -> bool:
    if not run.superstep:
        return False
    residual = run.previous.change / math.sqrt(run.previous.squared_norm)
    if residual < run.tol:
        return True
    momentum.tune_momentum(run, residual)
    return False
