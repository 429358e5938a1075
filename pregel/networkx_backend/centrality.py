"""NetworkX's HITS, Katz, eigenvector and betweenness functions."""

import math
from collections.abc import Mapping
from typing import Any

import networkx as nx

import pregel
from pregel.networkx_backend.conversion import (
    ConvertedGraph,
    decline_invalid_input,
    get_columns,
    translate_convergence_errors,
)

type Scores = dict[Any, float]


def hits(
    G: ConvertedGraph,
    max_iter: int = 100,
    tol: float = 1e-8,
    nstart: Any = None,
    normalized: bool = True,
    *,
    method: str = "power_iteration",
) -> tuple[Scores, Scores]:
    if method not in ("power_iteration", "svd"):
        raise ValueError(f"method not supported: {method}")
    if not G.nodes:
        return {}, {}
    if method == "svd":
        raise NotImplementedError('the pregel backend supports only method="power_iteration"')
    if nstart is not None and (missing := set(G.nodes) - nstart.keys()):
        raise nx.NetworkXError(f"nstart must have a value for every node; missing: {missing}")
    if nstart is not None and not sum(nstart[node] for node in G.nodes):
        raise nx.NetworkXError("nstart values must not sum to zero")
    with translate_convergence_errors(max_iter, tol):
        result = pregel.hits(
            G.get_graph("weight"),
            tol=tol,
            initial=G.convert_keys(nstart),
            max_supersteps=3 * max_iter,
        )
    hubs, authorities = get_columns(result)
    if not hubs.any():
        raise nx.PowerIterationFailedConvergence(max_iter)
    if not normalized:
        hubs, authorities = hubs / hubs.max(), authorities / authorities.max()
    return G.select_values(hubs), G.select_values(authorities)


def katz_centrality(
    G: ConvertedGraph,
    alpha: float = 0.1,
    beta: Any = 1.0,
    max_iter: int = 1000,
    tol: float = 1e-6,
    nstart: Any = None,
    normalized: bool = True,
    weight: Any = None,
) -> Scores:
    """Ignore `nstart`, which does not affect the limit."""
    if not G.nodes:
        return {}
    if isinstance(beta, Mapping | str) and set(beta) != set(G.nodes):
        raise nx.NetworkXError("beta dictionary must have a value for every node")
    with translate_convergence_errors(max_iter, tol):
        result = pregel.katz_centrality(
            G.get_graph(weight),
            alpha=alpha,
            beta=G.convert_keys(beta) or {} if isinstance(beta, Mapping) else float(beta),
            tol=tol,
            normalized=normalized,
            max_supersteps=max_iter,
        )
    return G.select_values(get_columns(result)[0])


def eigenvector_centrality(
    G: ConvertedGraph,
    max_iter: int = 100,
    tol: float = 1e-6,
    nstart: Any = None,
    weight: Any = None,
) -> Scores:
    if not G.nodes:
        raise nx.NetworkXPointlessConcept("cannot compute centrality for the null graph")
    if nstart is not None and not any(nstart.values()):
        raise nx.NetworkXError("initial vector cannot have all zero values")
    with translate_convergence_errors(max_iter, tol):
        result = pregel.eigenvector_centrality(
            G.get_graph(weight or None),
            tol=tol * len(G.nodes),
            initial=G.convert_keys(nstart),
            max_supersteps=max_iter * (1 if G.is_directed() else 2),
        )
    return G.select_values(get_columns(result)[0])


def betweenness_centrality(
    G: ConvertedGraph,
    k: int | None = None,
    normalized: bool = True,
    weight: Any = None,
    endpoints: bool = False,
    seed: Any = None,
) -> Scores:
    if G.is_multigraph() or callable(weight):
        raise NotImplementedError(
            "the pregel backend supports betweenness for neither multigraphs nor weight functions"
        )
    sources = None if k in (None, len(G.nodes)) else seed.sample(range(len(G.nodes)), k)
    if not G.nodes:
        return {}
    with decline_invalid_input():
        result = pregel.betweenness_centrality(
            G.get_graph(weight),
            sources=sources,
            normalized=normalized,
            endpoints=endpoints,
            weighted=True,
        )
    values = result.to_numpy("betweenness")
    if k == 1 and not endpoints and len(G.nodes) > 2:  # no other source samples its paths
        values[sources] = math.nan
    return G.select_values(values)
