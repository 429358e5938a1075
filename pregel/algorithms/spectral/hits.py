"""Hubs and authorities (Kleinberg, 1999): the adjacency matrix's dominant singular vectors."""

from typing import Unpack

from pregel.algorithms.power_iteration import Distribution
from pregel.algorithms.spectral import lobpcg
from pregel.algorithms.spectral.normalization import normalize_columns
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.request import RunRequest
from pregel.result import Result


@run_exclusively
def hits(
    graph: Graph,
    *,
    tol: float = 1e-8,
    initial: Distribution | None = None,
    weighted: bool = True,
    **options: Unpack[RunOptions],
) -> Result:
    """Return the HITS scores, as the columns id, hub and authority. Each sums to 1.

    A vertex's authority is proportional to the sum of the hub scores of the vertices with an edge
    to it, and its hub score to the sum of the authorities that it has an edge to. Without edges,
    all scores are 0.

    Parameters
    ----------
    tol
        Stop once a power iteration would change the hub scores by less than this in the L1 norm.
    initial
        The relative hub scores to start from. By default, uniform.
    weighted
        Whether to use the graph's weights, if it has any. They must not be negative.

    Raises
    ------
    ConvergenceError
        If it has not converged after `max_supersteps`, by default 30,000. An iteration takes 3.

    Examples
    --------
    >>> with pregel.load([(0, 2), (1, 2)]) as graph:
    ...     pregel.hits(graph).to_dict()[0]
    {'hub': 0.5, 'authority': 0.0}
    """
    result = run_request(graph, build_request(graph, tol, initial, weighted).with_options(options))
    return normalize_columns(
        graph, result, 1, is_nonnegative=True, hub="score", authority="authority"
    )


def build_request(
    graph: Graph, tol: float, initial: Distribution | None, weighted: bool
) -> RunRequest:
    return lobpcg.build_request(graph, "hits", tol, initial, weighted, is_squared=True)
