"""Whole adjacency lists under global indices, for operators that read a vertex's edges at once."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pregel.errors import InputError
from pregel.layout.build.shuffle import exchange_arrays
from pregel.layout.counting_sort import (
    compute_key_offsets,
    compute_offsets,
    count_keys,
    sort_by_key,
)
from pregel.layout.edge_chunk import EdgeChunk
from pregel.runtime.context import WorkerContext
from pregel.runtime.storage import ArrayStorage
from pregel_jit import inline, no_alloc_kernel, prefetch

MAX_VERTEX_COUNT = 2**31 - 1  # leaves a bit of each uint32 index for the callers
_PREFETCH_EDGES = 16
_ROW_COST_EDGES = 12  # visiting a row at random costs as much as reading this many of its edges
_RANGE_COUNT = 1 << 12  # of consecutive rows, the unit in which workers are balanced
_MAX_CACHED_EDGES, _MAX_CACHED_ROWS = 1 << 22, 1 << 12  # below either, a scatter stays in cache


class EdgeList(NamedTuple):
    """Edges in coordinate form, with uint32 global indices. `weights` is empty if all are 1."""

    src: np.ndarray
    dst: np.ndarray
    weights: np.ndarray

    def reverse(self) -> EdgeList:
        return EdgeList(self.dst, self.src, self.weights)

    def split(self, count: int) -> list[EdgeList]:
        """Return `count` views of about equal length."""
        return list(map(EdgeList, *(np.array_split(column, count) for column in self), strict=True))


class AdjacencyRows(NamedTuple):
    """A CSR block. Row r lists the edges of the vertex `first_vertex + r`."""

    first_vertex: int
    offsets: np.ndarray
    neighbors: np.ndarray
    weights: np.ndarray  # empty if all are 1


def list_edges(
    context: WorkerContext, chunks: list[EdgeChunk], vertex_count: int, weighted: bool
) -> list[EdgeList]:
    """Return new endpoint arrays for `chunks`, and read-only float64 weights if `weighted`."""
    if vertex_count > MAX_VERTEX_COUNT:
        raise InputError(
            f"this operation supports {MAX_VERTEX_COUNT:,} vertices, not {vertex_count:,}"
        )

    def convert_chunk(chunk: EdgeChunk) -> EdgeList:
        indices, storage = chunk.global_indices.astype(np.uint32), context.storage
        src, dst = (storage.allocate(len(chunk), np.uint32) for _ in range(2))
        _take_into(indices, chunk.src, src)
        _take_into(indices, chunk.dst, dst)
        weights = storage.retain(chunk.values["weight"], np.float64) if weighted else np.empty(0)
        return EdgeList(src, dst, weights)

    return context.thread_pool.map(convert_chunk, chunks)


def sort_edges(
    context: WorkerContext, edge_lists: list[EdgeList], vertex_count: int, weight_type: DTypeLike
) -> AdjacencyRows:
    """Return this worker's edges grouped by src, with a row for every vertex.

    The sort is stable if there is only one list.
    """
    storage, thread_pool = context.storage, context.thread_pool
    # Each thread fills its own part of every row, from a part of each list, as their costs vary.
    # It needs a cursor for every row, which few edges do not justify.
    edge_count = sum(len(edges.src) for edges in edge_lists)
    group_count = min(thread_pool.thread_count, 1 + edge_count // max(1, vertex_count))
    splits = [edges.split(group_count) for edges in edge_lists]
    groups = [[parts[index] for parts in splits] for index in range(group_count)]
    if edge_count > _MAX_CACHED_EDGES and vertex_count > _MAX_CACHED_ROWS:
        presort = partial(_presort_edges, storage, vertex_count)
        groups = thread_pool.map(lambda group: list(map(presort, group)), groups)

    def count_rows(group: list[EdgeList]) -> np.ndarray:
        counts = np.zeros(vertex_count, np.int64)
        for edges in group:
            count_keys(edges.src, counts)
        return counts

    def fill_rows(group: list[EdgeList], cursors: np.ndarray) -> None:
        for edges in group:
            _scatter_edges(edges, cursors, rows)

    has_weights = any(len(edges.weights) for edges in edge_lists)
    degrees = thread_pool.map(count_rows, groups)
    rows, cursors = _allocate_rows(storage, 0, degrees, weight_type, has_weights)
    thread_pool.map(fill_rows, groups, cursors)
    return rows


def list_row_edges(storage: ArrayStorage, rows: AdjacencyRows) -> EdgeList:
    """Return the edges of `rows` in order. Only `src` is a new array."""
    src = storage.allocate(len(rows.neighbors), np.uint32)
    _list_sources(rows, src)
    return EdgeList(src, rows.neighbors, rows.weights)


def exchange_rows(context: WorkerContext, rows: AdjacencyRows) -> AdjacencyRows:
    """A collective that returns all workers' edges in one range of vertices, and consumes `rows`.

    `rows` has a row for every vertex. The ranges ascend with the rank, and have about equal cost.
    Within a row, the edges keep their order, and those from lower ranks come first.
    """
    communicator = context.communicator
    if communicator.size == 1:
        return rows
    boundaries = np.arange(_RANGE_COUNT + 1) * (len(rows.offsets) - 1) // _RANGE_COUNT
    costs = sum(communicator.all_gather(rows.offsets[boundaries])) + _ROW_COST_EDGES * boundaries
    worker_costs = np.arange(communicator.size + 1) * costs[-1] // communicator.size
    worker_offsets = boundaries[np.searchsorted(costs, worker_costs)].tolist()
    outgoing = [
        [np.diff(offsets), *(a[offsets[0] : offsets[-1]] for a in (rows.neighbors, rows.weights))]
        for offsets in (rows.offsets[start : end + 1] for start, end in pairwise(worker_offsets))
    ]
    degrees, neighbors, weights = zip(*exchange_arrays(context, outgoing), strict=True)
    first_vertex, has_weights = worker_offsets[communicator.rank], any(map(len, weights))
    rows, cursors = _allocate_rows(
        context.storage, first_vertex, degrees, rows.weights.dtype, has_weights
    )
    for parts, column in ((neighbors, rows.neighbors), (weights, rows.weights)):
        context.thread_pool.map(partial(_copy_rows, column), parts, degrees, cursors)
    return rows


def _allocate_rows(
    storage: ArrayStorage,
    first_vertex: int,
    part_degrees: Sequence[np.ndarray],
    weight_type: DTypeLike,
    has_weights: bool,
) -> tuple[AdjacencyRows, list[np.ndarray]]:
    """Return uninitialized rows for several parts, and where each part starts in each row."""
    offsets = compute_offsets(sum(part_degrees))
    neighbors = storage.allocate(offsets[-1], np.uint32)
    weights = storage.allocate(offsets[-1] * has_weights, weight_type)
    cursors = list(accumulate(part_degrees[:-1], initial=offsets[:-1].copy()))
    return AdjacencyRows(first_vertex, offsets, neighbors, weights), cursors


def _presort_edges(storage: ArrayStorage, vertex_count: int, edges: EdgeList) -> EdgeList:
    """Sort by the top 8 bits of src. Scattering then writes few pages at a time."""
    keys, shift = storage.allocate(len(edges.src), np.uint8), max(0, vertex_count.bit_length() - 8)
    np.right_shift(edges.src, shift, out=keys, casting="unsafe")
    offsets = compute_key_offsets(keys, 256)
    return EdgeList(*(sort_by_key(a, keys, offsets, storage) if len(a) else a for a in edges))


@no_alloc_kernel
def _take_into(table: np.ndarray, indices: np.ndarray, output: np.ndarray) -> None:
    """Like `table.take`, which would first widen the indices."""
    for position in range(len(indices)):
        output[position] = table[indices[position]]


@no_alloc_kernel
def _scatter_edges(edges: EdgeList, cursors: np.ndarray, rows: AdjacencyRows) -> None:
    for edge in range(len(edges.src)):
        if edge + 2 * _PREFETCH_EDGES < len(edges.src):
            prefetch(cursors, edges.src[edge + 2 * _PREFETCH_EDGES])
            prefetch(rows.neighbors, cursors[edges.src[edge + _PREFETCH_EDGES]])
        cursor = np.uint64(cursors[edges.src[edge]])
        cursors[edges.src[edge]] += 1
        rows.neighbors[cursor] = edges.dst[edge]
        if len(edges.weights):
            rows.weights[cursor] = edges.weights[edge]


@no_alloc_kernel
def _list_sources(rows: AdjacencyRows, src: np.ndarray) -> None:
    for row in range(len(rows.offsets) - 1):
        for edge in range(rows.offsets[row], rows.offsets[row + 1]):
            src[edge] = rows.first_vertex + row


@no_alloc_kernel
def _copy_rows(
    output: np.ndarray, values: np.ndarray, degrees: np.ndarray, starts: np.ndarray
) -> None:
    """Copy each row of `values`, unless there are none, to its start in `output`."""
    position = np.uint64(0)
    for row in range(len(degrees) if len(values) else 0):
        start, degree = np.uint64(starts[row]), np.uint64(degrees[row])
        for index in range(degree):
            output[start + index] = values[position + index]
        position += degree


@inline
def prefetch_rows(rows: AdjacencyRows, near_vertex: int, far_vertex: int) -> None:
    """Load the first edges of `near_vertex`, and the offset of `far_vertex`, into the cache."""
    prefetch(rows.offsets, far_vertex - rows.first_vertex)
    first_edge = rows.offsets[near_vertex - rows.first_vertex]
    prefetch(rows.neighbors, first_edge)
    prefetch(rows.neighbors, first_edge + 16)
    if len(rows.weights):
        prefetch(rows.weights, first_edge)
