"""NetworkX's Leiden, modularity and random-walk functions."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
from networkx.algorithms.community.quality import NotAPartition

import pregel
from pregel.networkx_backend.conversion import ConvertedGraph, decline_invalid_input, get_columns

_WALK_SEGMENT_LENGTH = 256


def leiden_communities(
    G: ConvertedGraph,
    *,
    weight: Any = "weight",
    resolution: float = 1.0,
    max_level: int | None = None,
    seed: Any = None,
    metric: Any = "cpm",
    theta: float = 0.01,
) -> list[set[Any]]:
    """Ignore `theta`, since the refinement is greedy."""
    if max_level is not None and max_level <= 0:
        raise ValueError("max_level argument must be a positive integer or None")
    if max_level is not None or metric not in ("cpm", "modularity"):
        raise NotImplementedError(
            'the pregel backend needs max_level=None, and metric="cpm" or "modularity"'
        )
    if not G.nodes:
        return []
    with decline_invalid_input():
        result = pregel.leiden(
            G.get_graph(weight), resolution=resolution, seed=seed.getrandbits(63), objective=metric
        )
    return list(nx.utils.groups(G.select_values(get_columns(result)[0])).values())


def modularity(
    G: ConvertedGraph, communities: Any, weight: Any = "weight", resolution: float = 1
) -> float:
    communities = list(communities)
    if not nx.community.is_partition(G.original, communities, backend="networkx"):
        raise NotAPartition(G.original, communities)
    if not G.nodes:
        return 0
    labels = {node: label for label, nodes in enumerate(communities) for node in nodes}
    with decline_invalid_input():
        return pregel.modularity(
            G.get_graph(weight), G.convert_keys(labels) or {}, resolution=resolution
        )


def random_walk(
    G: ConvertedGraph, *, start: Any, weight: Any = None, seed: Any = None
) -> Iterator[Any]:
    graph = G.get_graph(weight)
    with decline_invalid_input():
        if weight is not None:
            graph.check_edge_values(minimum=0)
    return _extend_walk(G, graph, start, nx.utils.create_py_random_state(seed))


def _extend_walk(G: ConvertedGraph, graph: pregel.Graph, start: Any, random: Any) -> Iterator[Any]:
    if start not in G.original:
        raise nx.NodeNotFound(start)
    yield start
    segment = [G.id_by_node[start]] * _WALK_SEGMENT_LENGTH
    while len(segment) == _WALK_SEGMENT_LENGTH:
        walks = pregel.random_walks(
            graph, length=_WALK_SEGMENT_LENGTH, sources=segment[-1:], seed=random.getrandbits(63)
        )
        segment = walks.to_arrow()["walk"][0].as_py()
        yield from map(G.nodes.__getitem__, segment[1:])
