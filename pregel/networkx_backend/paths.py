"""NetworkX's shortest-path length and reachability functions."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import networkx as nx
import numpy as np

import pregel
from pregel.networkx_backend.conversion import ConvertedGraph, Weights, decline_invalid_input

type Direction = Literal["out", "in"]
type Lengths = dict[Any, Any]  # by node, in increasing order of length

# NetworkX's messages
_NO_SOURCE, _NO_TARGET = "Source {} is not in G", "Target {} is not in G"
_NO_NODE = "Node {} not found in graph"


def single_source_shortest_path_length(
    G: ConvertedGraph, source: Any, cutoff: float | None = None
) -> Lengths:
    return _run_bfs(G, _get_id(G, source, _NO_SOURCE), "out", cutoff)


def single_target_shortest_path_length(
    G: ConvertedGraph, target: Any, cutoff: float | None = None
) -> Lengths:
    return _run_bfs(G, _get_id(G, target, _NO_TARGET), "in", cutoff)


def single_source_dijkstra_path_length(
    G: ConvertedGraph, source: Any, cutoff: float | None = None, weight: Any = "weight"
) -> Lengths:
    source_id = _get_id(G, source, _NO_NODE)
    return _WeightedSearch(G, weight).compute_lengths(source_id, "out", cutoff)


def dijkstra_path_length(
    G: ConvertedGraph, source: Any, target: Any, weight: Any = "weight"
) -> Any:
    source_id = _get_id(G, source, _NO_NODE)
    search, lengths = _WeightedSearch(G, weight), {}
    if target in G.original:
        lengths = search.compute_lengths(source_id, "out", target_id=G.id_by_node[target])
    if target not in lengths:
        raise nx.NetworkXNoPath(f"Node {target} not reachable from {source}")
    return lengths[target]


def shortest_path_length(
    G: ConvertedGraph,
    source: Any = None,
    target: Any = None,
    weight: Any = None,
    method: str = "dijkstra",
) -> Any:
    if method not in ("dijkstra", "bellman-ford"):
        raise ValueError(f"method not supported: {method}")
    if source is None and target is None:
        return _iterate_all_pairs(G, weight)
    if source is None and weight is None:
        return _run_bfs(G, _get_id(G, target, _NO_SOURCE), "in")
    if source is None:
        if callable(weight) and G.is_directed():  # NetworkX calls it on the reversed graph
            G = ConvertedGraph(G.original.reverse(copy=False))
        target_id = _get_id(G, target, _NO_NODE)
        direction: Direction = "out" if callable(weight) else "in"
        return _WeightedSearch(G, weight).compute_lengths(target_id, direction)
    if weight is not None and target is None:
        return single_source_dijkstra_path_length(G, source, weight=weight)
    if weight is not None:
        return dijkstra_path_length(G, source, target, weight)
    if target is None:
        return single_source_shortest_path_length(G, source)
    lengths = _search_for_target(G, source, target)
    if target not in lengths:
        raise nx.NetworkXNoPath(f"No path between {source} and {target}.")
    return lengths[target]


def has_path(G: ConvertedGraph, source: Any, target: Any) -> bool:
    return target in _search_for_target(G, source, target)


def descendants(G: ConvertedGraph, source: Any) -> set[Any]:
    return _find_reachable_nodes(G, source, "out")


def ancestors(G: ConvertedGraph, source: Any) -> set[Any]:
    return _find_reachable_nodes(G, source, "in")


class _WeightedSearch:
    """Shortest paths under `weight`, which is an attribute key or a function of an edge.

    The constructor reads the weights, and raises NotImplementedError if they are unsupported.
    """

    def __init__(self, graph: ConvertedGraph, weight: Any) -> None:
        self._graph = graph
        if callable(weight):
            # A function may weight the two directions of an edge differently, or hide either.
            weight_by_arc = {
                (node, neighbor): value
                for node, neighbors in graph.original.adjacency()
                for neighbor, attributes in neighbors.items()
                if (value := weight(node, neighbor, attributes)) is not None
            }
            self.weights = Weights.convert(weight_by_arc.values())
            endpoints = graph.convert_edges(weight_by_arc)
            self._loaded = graph.load_edges(endpoints, self.weights.values, directed=True)
        else:
            self.weights = graph.read_weights(weight)
            self._loaded = graph.load_weighted(self.weights.values)
        self.length_bound = float(self.weights.values.max(initial=0)) * len(graph.nodes)
        if self.weights.values.min(initial=0) < 0 or self.length_bound == np.inf:
            raise NotImplementedError(
                "the pregel backend needs non-negative weights whose sums cannot overflow"
            )

    def compute_lengths(
        self,
        source_id: int,
        direction: Direction,
        cutoff: float | None = None,
        target_id: int | None = None,
    ) -> Lengths:
        limit = None if cutoff is None else max(0, cutoff)  # the source is always included
        with decline_invalid_input():
            result = pregel.shortest_paths(
                self._loaded, source_id, direction=direction, max_distance=limit, target=target_id
            )
        return _convert_lengths(
            self._graph, result, source_id, target_id, self.weights.are_integers
        )


def _iterate_all_pairs(graph: ConvertedGraph, weight: Any) -> Iterator[tuple[Any, Lengths]]:
    """Return a lazy iterator of each node and its lengths.

    Unsupported weights raise at once: NetworkX cannot fall back after this function returns.
    """
    if weight is None:
        return ((node, _run_bfs(graph, index, "out")) for index, node in enumerate(graph.nodes))
    search = _WeightedSearch(graph, weight)
    if search.weights.are_integers:
        _check_exact_integer(search.length_bound)
    return ((node, search.compute_lengths(index, "out")) for index, node in enumerate(graph.nodes))


def _check_exact_integer(length: float) -> None:
    if length >= 2**53:  # float64 rounds larger integers
        raise NotImplementedError("the pregel backend needs integer path lengths below 2^53")


def _find_reachable_nodes(graph: ConvertedGraph, node: Any, direction: Direction) -> set[Any]:
    if node not in graph.original:
        kind = "digraph" if graph.is_directed() else "graph"
        raise nx.NetworkXError(f"The node {node} is not in the {kind}.")
    return _run_bfs(graph, graph.id_by_node[node], direction).keys() - {node}


def _get_id(graph: ConvertedGraph, node: Any, error_template: str) -> int:
    if node not in graph.original:
        raise nx.NodeNotFound(error_template.format(node))
    return graph.id_by_node[node]


def _search_for_target(graph: ConvertedGraph, source: Any, target: Any) -> Lengths:
    source_id, target_id = _get_id(graph, source, _NO_SOURCE), _get_id(graph, target, _NO_TARGET)
    return _run_bfs(graph, source_id, "out", target_id=target_id)


def _run_bfs(
    graph: ConvertedGraph,
    source_id: int,
    direction: Direction,
    cutoff: float | None = None,
    target_id: int | None = None,
) -> Lengths:
    # NetworkX rounds a fraction up.
    max_depth = None if cutoff is None else math.ceil(min(max(0, cutoff), len(graph.nodes)))
    result = pregel.bfs(
        graph.unweighted, source_id, direction=direction, max_depth=max_depth, target=target_id
    )
    return _convert_lengths(graph, result, source_id, target_id, are_integers=True)


def _convert_lengths(
    graph: ConvertedGraph,
    result: pregel.Result,
    source_id: int,
    target_id: int | None,
    are_integers: bool,
) -> Lengths:
    """Return the reached nodes in increasing order of distance, or else only a reached target."""
    table = result.to_arrow()
    reached = (table if target_id is None else table.slice(target_id, 1)).drop_null()
    ids, lengths = reached["id"].to_numpy(), reached["distance"].to_numpy()
    order = np.lexsort((ids != source_id, lengths))
    if are_integers:
        _check_exact_integer(lengths.max(initial=0))
    lengths = lengths[order].astype(np.int64 if are_integers else np.float64)
    return dict(zip(graph.get_nodes(ids[order]), lengths.tolist(), strict=True))
