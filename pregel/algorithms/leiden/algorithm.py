"""The Leiden algorithm (Traag, Waltman and van Eck, 2019), with greedy refinement (Sahu, 2023)."""

import math
from functools import partial
from typing import Literal

import numpy as np

from pregel.algorithms.arguments import check_weights
from pregel.algorithms.leiden.levels import Level, renumber_labels
from pregel.driver.identity import extend_lineage, get_empty_lineage
from pregel.errors import InputError
from pregel.graph import Graph, run_exclusively
from pregel.layout.adjacency import EdgeList, exchange_rows, list_edges, sort_edges
from pregel.operators import compute_columns
from pregel.result import Result
from pregel.validation import check_count, check_seed
from pregel.worker.graph_shard import GraphShard, check_memory
from pregel.worker.result_tables import Arrays, ColumnSpec

type Objective = Literal["modularity", "cpm"]

_TOTAL_WEIGHT_BITS = 60  # of the fixed-point weights, so that twice their sum fits in int64
_BYTES_PER_EDGE, _BYTES_PER_VERTEX = 96, 160  # at the peak, if contraction merges few edges


@run_exclusively
def leiden(
    graph: Graph,
    *,
    resolution: float = 1.0,
    seed: int = 0,
    iterations: int = 2,
    objective: Objective = "modularity",
    weighted: bool = True,
) -> Result:
    """Return communities, as the columns id and community, which is the smallest id in it.

    Every community is connected, ignoring direction. The result depends only on the graph and the
    arguments, and not on the workers or the order of the edges.

    Parameters
    ----------
    resolution
        Higher values give smaller communities.
    seed
        Of the order in which vertices are visited.
    iterations
        How often to run, each time from the communities of the run before.
    objective
        What to maximize: `modularity`, or for "cpm" the weight within communities, less
        `resolution` for each pair of vertices in one (the constant Potts model).
    weighted
        Whether to use the graph's weights, if it has any. They must not be negative.

    Examples
    --------
    >>> edges = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 5), (5, 3)]
    >>> with pregel.load(edges, directed=False) as graph:
    ...     pregel.leiden(graph).to_dict()
    {0: 0, 1: 0, 2: 0, 3: 3, 4: 3, 5: 3}
    """
    if objective not in ("modularity", "cpm"):
        raise InputError(f'objective must be "modularity" or "cpm", not {objective!r}')
    arguments = (
        check_resolution(resolution),
        check_seed(seed),
        check_count("iterations", iterations, 1),
        objective,
        check_weights(graph, weighted),
    )
    return compute_columns(
        graph,
        "leiden",
        partial(_find_communities, *arguments),
        {"community": ColumnSpec("community", np.dtype(np.int64), is_vertex=True)},
        extend_lineage(get_empty_lineage, f"leiden/1 {arguments}"),
    )


def check_resolution(resolution: float) -> float:
    if not 0 <= resolution < math.inf:
        raise InputError(f"resolution must be finite and at least 0, not {resolution}")
    return float(resolution)


def _find_communities(
    resolution: float,
    seed: int,
    iterations: int,
    objective: Objective,
    weighted: bool,
    shard: GraphShard,
) -> Arrays:
    stats, vertices = shard.stats, shard.vertices
    required_bytes = _BYTES_PER_EDGE * stats.edge_count / shard.context.communicator.size
    check_memory(
        required_bytes + _BYTES_PER_VERTEX * stats.vertex_count, stats.memory_limit, "leiden"
    )
    level = _build_first_level(shard, resolution, objective, weighted)
    random, labels = np.random.default_rng(seed), np.arange(level.vertex_count, dtype=np.uint32)
    for _ in range(iterations):
        labels = _improve_communities(level, labels, random)
    smallest_members = np.full(len(labels), len(labels))
    np.minimum.at(smallest_members, labels, np.arange(len(labels)))
    return {"community": smallest_members[labels[vertices.global_indices]]}


def _improve_communities(
    level: Level, labels: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Return a label for each vertex. Each is a vertex of the top level, and so is connected."""
    ancestors = np.arange(level.vertex_count, dtype=np.uint32)  # in the current level
    while True:
        communities, _ = renumber_labels(level.move_vertices(labels, random))
        clusters, cluster_count = renumber_labels(level.refine(communities, random))
        if cluster_count == level.vertex_count:
            return ancestors
        labels = np.empty(cluster_count, np.uint32)
        labels[clusters] = communities
        ancestors, level = clusters[ancestors], level.contract(clusters, cluster_count)


def _build_first_level(
    shard: GraphShard, resolution: float, objective: Objective, weighted: bool
) -> Level:
    context, vertex_count = shard.context, shard.stats.vertex_count
    all_gather, exponent = context.communicator.all_gather, 0
    edge_lists = list_edges(context, shard.get_edge_chunks(), vertex_count, weighted)
    weight_type = np.int64 if weighted or shard.stats.edge_count >= 2**30 else np.int32
    if weighted:
        maximum = max(all_gather(max((e.weights.max(initial=0) for e in edge_lists), default=0)))
        exponent = _TOTAL_WEIGHT_BITS - shard.stats.edge_count.bit_length() - math.frexp(maximum)[1]
    edge_lists = [
        EdgeList(src, dst, np.rint(np.ldexp(weights, exponent)).astype(weight_type))
        for src, dst, weights in edge_lists
    ]
    if weighted:
        strengths = np.zeros((vertex_count, 2), np.int64)
        for src, dst, weights in edge_lists:
            np.add.at(strengths[:, 0], src, weights)
            np.add.at(strengths[:, 1], dst, weights)
        strengths = np.sum(all_gather(strengths), axis=0)
    else:
        degrees = np.stack(
            [shard.degrees.outgoing, shard.degrees.incoming], axis=1, dtype=weight_type
        )
        strengths = np.concatenate(all_gather(degrees))
    total_weight = int(strengths[:, 0].sum())
    penalty = resolution / max(1, total_weight)
    if objective == "cpm":  # a directed graph has two possible edges for each pair
        strengths[:] = 1
        penalty = float(np.ldexp(resolution, exponent)) / (2 - shard.schema.directed)
    elif not shard.schema.directed:
        strengths[:], penalty = strengths.sum(axis=1, keepdims=True), penalty / 4
    edge_lists = [edges for pair in edge_lists for edges in (pair, pair.reverse())]
    rows = exchange_rows(context, sort_edges(context, edge_lists, vertex_count, weight_type))
    return Level(context, rows, strengths, penalty, total_weight)
