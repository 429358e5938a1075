"""First-order random walks. Each step is a hash of the seed, the walk and its position."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from partitioners.hashing import mix
from pregel.algorithms.arguments import check_weights, list_ids
from pregel.graph import Graph, run_exclusively
from pregel.io.arrays import to_arrow_array
from pregel.layout.adjacency import (
    AdjacencyRows,
    EdgeList,
    exchange_rows,
    list_edges,
    list_row_edges,
    sort_edges,
)
from pregel.layout.counting_sort import compute_offsets
from pregel.layout.ids import build_table, take_ids
from pregel.layout.remote_index import find_segments, plan_exchange
from pregel.operators import run_table_operator
from pregel.result import Result
from pregel.runtime.context import WorkerContext
from pregel.validation import check_count, check_seed
from pregel.worker.graph_shard import GraphShard, check_memory
from pregel_jit import no_alloc_kernel, prefetch

_NO_VERTEX = np.uint32(2**32 - 1)
_PREFETCH_WALKS = 16
_BYTES_PER_STEP, _BYTES_PER_EDGE = 24, 48  # at the peak, apart from the ids in the result


@run_exclusively
def random_walks(
    graph: Graph,
    *,
    length: int = 80,
    walks_per_vertex: int = 1,
    sources: Iterable[Any] | None = None,
    seed: int = 0,
    weighted: bool = True,
) -> Result:
    """Return random walks along the edges, as the columns id and walk, a list that starts with id.

    A walk ends early at a vertex without out-edges. It depends only on the graph and `seed`.

    Parameters
    ----------
    length
        The number of vertices in a walk.
    walks_per_vertex
        The number of rows for each id.
    sources
        The ids to start from. By default, all.
    weighted
        Choose an edge in proportion to its weight, if the graph has weights, and not uniformly.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2)]) as graph:
    ...     pregel.random_walks(graph, length=2).to_arrow()["walk"].to_pylist()
    [[0, 1], [1, 2], [2]]
    """
    build_rows = partial(
        _build_walk_rows,
        check_count("length", length, 1),
        check_count("walks_per_vertex", walks_per_vertex, 1),
        None if sources is None else list_ids(graph, "sources", sources, may_be_empty=True),
        check_seed(seed),
        check_weights(graph, weighted),
    )
    return run_table_operator(graph, "random-walks", build_rows)


def _build_walk_rows(
    length: int,
    walks_per_vertex: int,
    sources: Sequence[Any] | None,
    seed: int,
    weighted: bool,
    shard: GraphShard,
) -> pa.Table:
    """A collective that returns the walks from the vertices that this worker owns."""
    context, vertices = shard.context, shard.vertices
    communicator, starts = context.communicator, vertices.global_indices
    if sources is not None:
        starts = np.intersect1d(starts, vertices.find_global_indices(communicator, sources))
    step_count = max(communicator.all_gather(len(starts))) * walks_per_vertex * length
    edge_count = shard.stats.edge_count * (2 - shard.schema.directed) / communicator.size
    required_bytes = step_count * (_BYTES_PER_STEP + shard.stats.mean_id_bytes)
    required_bytes += edge_count * _BYTES_PER_EDGE
    check_memory(required_bytes, shard.stats.memory_limit, "random_walks")
    rows = shard.get_cached("walk rows", partial(_build_sorted_rows, shard, weighted), weighted)
    worker_offsets = compute_offsets(communicator.all_gather(len(rows.offsets) - 1))

    repetitions = np.tile(np.arange(walks_per_vertex), len(starts))
    starts = np.repeat(starts, walks_per_vertex)
    walk_keys = (starts | repetitions << 32).astype(np.uint64)
    steps = np.full((length, len(starts)), _NO_VERTEX)
    steps[0], unfinished = starts, np.arange(len(starts))
    for step in range(1, length):
        context.thread_pool.check_cancelled()
        current, keys = steps[step - 1, unfinished], walk_keys[unfinished]
        following = _take_step(context, rows, worker_offsets, current, keys, seed, step)
        steps[step, unfinished] = following
        unfinished = unfinished[following != _NO_VERTEX]
        if not any(communicator.all_gather(len(unfinished))):
            break

    is_visited = steps.T != _NO_VERTEX
    visited = vertices.gather_ids(communicator, steps.T[is_visited].astype(np.int64))
    offsets = to_arrow_array(compute_offsets(is_visited.sum(axis=1)))
    walks = pa.LargeListArray.from_arrays(offsets, vertices.codec.decode(visited))
    start_ids = take_ids(vertices.ids, starts - vertices.first_index)
    return build_table(vertices.format_id_columns("id", start_ids) | {"walk": walks})


def _build_sorted_rows(shard: GraphShard, weighted: bool) -> AdjacencyRows:
    """Return rows that are sorted by neighbor, so that no layout affects a walk."""
    context, vertex_count = shard.context, shard.vertices.global_count
    edge_lists = list_edges(context, shard.get_edge_chunks(), vertex_count, weighted)
    if not shard.schema.directed:  # a self-loop is traversed once
        edge_lists += [
            EdgeList(dst[keep], src[keep], weights[keep] if weighted else weights)
            for src, dst, weights in edge_lists
            for keep in [src != dst]
        ]
    # A radix sort of two passes, by dst and then by src.
    edge_lists = [edges.reverse() for edges in edge_lists]
    rows = sort_edges(context, edge_lists, vertex_count, np.float64)
    edge_lists = [list_row_edges(context.storage, exchange_rows(context, rows)).reverse()]
    del rows
    rows = exchange_rows(context, sort_edges(context, edge_lists, vertex_count, np.float64))
    if len(rows.weights):
        _accumulate_weights(rows)
    return rows


def _take_step(
    context: WorkerContext,
    rows: AdjacencyRows,
    worker_offsets: np.ndarray,
    current: np.ndarray,
    walk_keys: np.ndarray,
    seed: int,
    step: int,
) -> np.ndarray:
    """A collective that asks the worker with each walk's `current` vertex for the next one."""
    communicator, thread_count = context.communicator, context.thread_pool.thread_count
    workers = find_segments(worker_offsets, current)
    plan, vertices = plan_exchange(communicator, current, workers)
    parts = (
        np.array_split(a, thread_count) for a in (vertices, plan.send(communicator, walk_keys))
    )
    choose = partial(_choose_neighbors, rows, np.uint64(seed), np.uint64(step))
    context.thread_pool.map(choose, *parts)
    return plan.reply(communicator, vertices)


@no_alloc_kernel
def _accumulate_weights(rows: AdjacencyRows) -> None:
    """Replace the weights by prefix sums in each row.

    They are scaled and rounded so that all sums are exact, whatever the order of parallel edges.
    """
    weights = rows.weights
    for row in range(len(rows.offsets) - 1):
        edges, maximum, total = range(rows.offsets[row], rows.offsets[row + 1]), 0.0, 0.0
        for edge in edges:
            maximum = max(maximum, weights[edge])
        for edge in edges:
            total += np.rint(weights[edge] / maximum * (2**52 // len(edges))) if maximum else 0.0
            weights[edge] = total


@no_alloc_kernel
def _choose_neighbors(
    rows: AdjacencyRows, seed: np.uint64, step: np.uint64, vertices: np.ndarray, keys: np.ndarray
) -> None:
    """Replace each of `vertices` by a random neighbor, or by _NO_VERTEX. Overwrite `keys`."""
    step_key, last = mix(mix(seed) + step), len(vertices) - 1
    for walk in range(len(vertices)):
        prefetch(rows.offsets, vertices[min(walk + _PREFETCH_WALKS, last)] - rows.first_vertex)
        row = vertices[walk] - rows.first_vertex
        low, high = rows.offsets[row], rows.offsets[row + 1] - 1
        uniform = (mix(mix(keys[walk] ^ step_key) + step_key) >> np.uint64(11)) * 2.0**-53
        if high < low or (len(rows.weights) and not rows.weights[high]):
            vertices[walk] = _NO_VERTEX
        elif len(rows.weights):
            threshold = uniform * rows.weights[high]
            while low < high:
                middle = (low + high) // 2
                low, high = (
                    (low, middle) if rows.weights[middle] > threshold else (middle + 1, high)
                )
        else:
            low += int(uniform * (high - low + 1))
        keys[walk] = low
    for walk in range(len(vertices)):  # apart, so that the cache misses overlap
        prefetch(rows.neighbors, np.int64(keys[min(walk + _PREFETCH_WALKS, last)]))
        if vertices[walk] != _NO_VERTEX:
            vertices[walk] = rows.neighbors[keys[walk]]
