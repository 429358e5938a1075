"""NetworkX's PageRank, triangle, clustering and k-core functions."""

import operator
from collections.abc import Callable
from typing import Any

import networkx as nx
import numpy as np

import pregel
from pregel.networkx_backend.conversion import (
    ConvertedGraph,
    get_columns,
    translate_convergence_errors,
)

type CoreNumbers = dict[Any, int]


def pagerank(
    G: ConvertedGraph,
    alpha: float = 0.85,
    personalization: Any = None,
    max_iter: int = 100,
    tol: float = 1e-6,
    nstart: Any = None,
    weight: Any = "weight",
    dangling: Any = None,
) -> dict[Any, float]:
    if not G.nodes:
        return {}
    personalization = G.convert_keys(personalization)
    if personalization is not None and not sum(personalization.values()):
        raise ZeroDivisionError
    with translate_convergence_errors(max_iter, tol):
        result = pregel.pagerank(
            G.get_graph(weight),
            damping=alpha,
            personalization=personalization,
            initial=G.convert_keys(nstart),
            dangling=G.convert_keys(dangling),
            tol=tol * len(G.nodes),
            method="power",  # at NetworkX's loose tolerance, another method gives other ranks
            max_supersteps=max_iter,
        )
    return G.select_values(get_columns(result)[0])


def triangles(G: ConvertedGraph, nodes: Any = None) -> Any:
    if nodes is not None:
        _reject_multigraph(G)
    return G.select_values(get_columns(pregel.triangles(G.unweighted))[0], nodes)


def clustering(G: ConvertedGraph, nodes: Any = None, weight: Any = None) -> Any:
    """Follow NetworkX: Fagiolo (2007) if directed, and the geometric mean of scaled weights."""
    _reject_multigraph(G)
    if weight is None:
        graph = G.unweighted
    else:
        weights = G.read_weights(weight).values
        if not (max_weight := weights.max() if len(weights) else 1):
            raise NotImplementedError("the pregel backend needs a maximum weight other than 0")
        graph = G.load_weighted(np.cbrt(weights / max_weight))
    result = pregel.aggregate_triangles(graph, _multiply_weights, weighted=weight is not None)
    triangle_sums, neighbor_counts = get_columns(result)
    src, dst = G.endpoints
    degrees = np.bincount(np.stack([src, dst])[:, src != dst].ravel(), minlength=len(G.nodes))
    wedge_counts = degrees * (degrees - 1.0) - 2 * (degrees - neighbor_counts)
    coefficients = triangle_sums * (1 if G.is_directed() else 2) / np.maximum(wedge_counts, 1)
    return G.select_values(coefficients, nodes)


def average_clustering(
    G: ConvertedGraph, nodes: Any = None, weight: Any = None, count_zeros: bool = True
) -> float:
    values = [value for value in clustering(G, nodes, weight).values() if count_zeros or value]
    return sum(values) / len(values)


def transitivity(G: ConvertedGraph) -> float:
    _reject_multigraph(G)
    if G.is_directed():
        raise NotImplementedError("the pregel backend needs an undirected graph for transitivity")
    result = pregel.aggregate_triangles(G.unweighted, _multiply_weights)
    triangle_counts, degrees = get_columns(result)
    closed_wedge_count, wedge_count = 2 * triangle_counts.sum(), (degrees * (degrees - 1.0)).sum()
    return float(closed_wedge_count / wedge_count) if closed_wedge_count else 0


def core_number(G: ConvertedGraph) -> CoreNumbers:
    if np.equal(*G.endpoints).any():
        raise nx.NetworkXNotImplemented(
            "Input graph has self loops which is not permitted; "
            "Consider using G.remove_edges_from(nx.selfloop_edges(G))."
        )
    return G.select_values(get_columns(pregel.core_number(G.unweighted, simple=False))[0])


def k_core(G: ConvertedGraph, k: int | None = None, core_number: Any = None) -> nx.Graph:
    return _filter_by_core_number(G, core_number, operator.ge, k)


def k_shell(G: ConvertedGraph, k: int | None = None, core_number: Any = None) -> nx.Graph:
    return _filter_by_core_number(G, core_number, operator.eq, k)


def k_crust(G: ConvertedGraph, k: int | None = None, core_number: Any = None) -> nx.Graph:
    return _filter_by_core_number(G, core_number, operator.le, k, default_offset=-1)


def _filter_by_core_number(
    graph: ConvertedGraph,
    core_numbers: CoreNumbers | None,
    compare: Callable[[int, int], bool],
    k: int | None,
    default_offset: int = 0,
) -> nx.Graph:
    """Return the subgraph of the nodes whose core number satisfies `compare(number, k)`.

    By default `k` is the largest core number plus `default_offset`.
    """
    core_numbers = core_number(graph) if core_numbers is None else core_numbers
    k = max(core_numbers.values()) + default_offset if k is None else k
    nodes = (node for node, number in core_numbers.items() if compare(number, k))
    return graph.original.subgraph(nodes).copy()


def _multiply_weights(left: float, right: float, opposite: float) -> float:
    return left * right * opposite


def _reject_multigraph(graph: ConvertedGraph) -> None:
    if graph.is_multigraph():
        raise nx.NetworkXNotImplemented("not implemented for multigraph type")
