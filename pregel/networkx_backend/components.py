"""NetworkX's connectivity functions. A component's label is its smallest id."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np

import pregel
from pregel.networkx_backend.conversion import ConvertedGraph, get_columns


def connected_components(G: ConvertedGraph) -> Iterator[set[Any]]:
    return _iterate_components(G, _compute_weak_labels(G))


def number_connected_components(G: ConvertedGraph) -> int:
    return _count_components(_compute_weak_labels(G))


def is_connected(G: ConvertedGraph) -> bool:
    return _is_single_component(_compute_weak_labels(G))


def node_connected_component(G: ConvertedGraph, n: Any) -> set[Any]:
    labels = _compute_weak_labels(G)
    return set(G.get_nodes(np.flatnonzero(labels == labels[G.id_by_node[n]])))


# NetworkX checks whether the graph is directed before it dispatches to these.
weakly_connected_components = connected_components
number_weakly_connected_components = number_connected_components
is_weakly_connected = is_connected


def strongly_connected_components(G: ConvertedGraph) -> Iterator[set[Any]]:
    return _iterate_components(G, _compute_strong_labels(G))


def number_strongly_connected_components(G: ConvertedGraph) -> int:
    return _count_components(_compute_strong_labels(G))


def is_strongly_connected(G: ConvertedGraph) -> bool:
    return _is_single_component(_compute_strong_labels(G))


def _compute_weak_labels(graph: ConvertedGraph) -> np.ndarray:
    return get_columns(pregel.connected_components(graph.unweighted))[0]


def _compute_strong_labels(graph: ConvertedGraph) -> np.ndarray:
    return get_columns(pregel.strongly_connected_components(graph.unweighted))[0]


def _iterate_components(graph: ConvertedGraph, labels: np.ndarray) -> Iterator[set[Any]]:
    """Yield the nodes of each component, in the order of the components' first nodes."""
    sizes = np.bincount(labels)
    for ids in np.split(np.argsort(labels), np.cumsum(sizes[sizes > 0]))[:-1]:
        yield set(graph.get_nodes(ids))


def _count_components(labels: np.ndarray) -> int:
    return int(np.count_nonzero(labels == np.arange(len(labels))))


def _is_single_component(labels: np.ndarray) -> bool:
    if not len(labels):
        raise nx.NetworkXPointlessConcept("Connectivity is undefined for the null graph.")
    return not labels.any()
