"""Triangle counts and local clustering coefficients."""

from functools import partial

import numpy as np

from pregel.algorithms.triangles.aggregation import bind_corner, run_triangle_sum
from pregel.driver.identity import get_built_in_lineage
from pregel.graph import Graph, run_exclusively
from pregel.result import Result


@run_exclusively
def triangles(graph: Graph) -> Result:
    """Return the number of triangles at each vertex, as the columns id and triangles.

    Direction, self-loops and parallel edges are ignored. The column sums to three times the number
    of triangles in the graph.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2), (2, 0), (2, 3)]) as graph:
    ...     pregel.triangles(graph).to_dict()
    {0: 1, 1: 1, 2: 1, 3: 0}
    """
    bound = bind_corner(_count_one, np.dtype(np.int64))
    lineage = get_built_in_lineage("triangles/1")
    return run_triangle_sum(graph, "triangles", bound, lineage).select("triangles")


@run_exclusively
def clustering(graph: Graph) -> Result:
    """Return the fraction of the possible edges among each vertex's neighbors that exist.

    The columns are id and clustering, which is 0 with fewer than two neighbors. Self-loops and
    parallel edges are ignored. In a directed graph, as in Graphalytics' LCC, neighbors are those in
    either direction, and an edge is possible in each direction.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2), (2, 0), (2, 3), (2, 4)], directed=False) as graph:
    ...     pregel.clustering(graph).to_dict()[2] == 1 / 6
    True
    """
    bound = bind_corner(_get_opposite_side, np.dtype(np.int64))
    lineage = get_built_in_lineage("clustering/1" if graph.directed else "clustering/1+undirected")
    finish = partial(_divide_by_possible_edges, graph.directed)
    return run_triangle_sum(graph, "clustering", bound, lineage, finish).select("clustering")


def _count_one(left: int, right: int, opposite: int) -> int:
    return 1


def _get_opposite_side(left: int, right: int, opposite: int) -> int:
    return opposite


def _divide_by_possible_edges(
    directed: bool, edge_counts: np.ndarray, neighbor_counts: np.ndarray
) -> np.ndarray:
    ordered_pair_counts = np.maximum(neighbor_counts * (neighbor_counts - 1.0), 1)
    return (1 if directed else 2) * edge_counts / ordered_pair_counts
