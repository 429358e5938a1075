"""Contracts groups of vertices, and merges the edges that become parallel."""

from itertools import pairwise

import numpy as np

from pregel.layout.adjacency import (
    AdjacencyRows,
    exchange_rows,
    list_edges,
    list_row_edges,
    prefetch_rows,
    sort_edges,
)
from pregel.layout.counting_sort import argsort_by_key, compute_offsets
from pregel.layout.edge_chunk import BLOCK_EDGES, EdgeChunk
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import allocate_lookup_table
from pregel_jit import no_alloc_kernel

_PREFETCH_ROWS = 2  # how far ahead a row is loaded; its offset is loaded twice as far ahead


def contract_rows(
    context: WorkerContext, rows: AdjacencyRows, labels: np.ndarray | None, label_count: int
) -> AdjacencyRows:
    """A collective that returns this worker's rows of the graph with a vertex for each label.

    The edges from one label to another, or to itself, become one edge with the sum of their
    weights. `labels` has a uint32 for each vertex, or is None if the vertices are the labels.
    Any worker may hold any of the edges. It merges its own before it sends them.
    """
    rows = _merge_rows(context, rows, labels, label_count)
    if context.communicator.size > 1:
        rows = _merge_rows(context, exchange_rows(context, rows), None, label_count)
    return rows


def contract_chunks(
    context: WorkerContext,
    chunks: list[EdgeChunk],
    label_count: int,
    *,
    directed: bool,
    weighted: bool,
) -> list[EdgeChunk]:
    """Like `contract_rows`, for `chunks` whose global indices are the labels.

    The weights are float64. An undirected edge starts at its smaller label.
    """
    thread_pool = context.thread_pool
    edge_lists = list_edges(context, chunks, label_count, weighted)
    if not directed:
        thread_pool.map(lambda edges: _orient_edges(edges.src, edges.dst), edge_lists)
    rows = sort_edges(context, edge_lists, label_count, np.float64)
    del edge_lists
    rows = contract_rows(context, rows, None, label_count)
    src, dst, weights = list_row_edges(context.storage, rows)
    edges = EdgeChunk(src, dst, {"weight": weights}, np.arange(label_count))
    chunk_size = max(BLOCK_EDGES, -(-len(src) // thread_pool.thread_count))
    return [edges[start : start + chunk_size] for start in range(0, len(src), chunk_size)]


def _merge_rows(
    context: WorkerContext, rows: AdjacencyRows, labels: np.ndarray | None, label_count: int
) -> AdjacencyRows:
    """Contract the local edges, into a row for each label or, without labels, for each row."""
    thread_pool, row_count = context.thread_pool, len(rows.offsets) - 1
    if labels is None:
        first_label, labels = rows.first_vertex, np.empty(0, np.uint32)
        members, member_offsets = np.arange(row_count), np.arange(row_count + 1)
    else:
        first_label, row_labels = 0, labels[rows.first_vertex :][:row_count]
        members, member_offsets = argsort_by_key(row_labels, label_count)
    edge_offsets = compute_offsets(np.diff(rows.offsets)[members])[member_offsets]
    members += rows.first_vertex
    boundaries = np.searchsorted(
        edge_offsets, np.linspace(0, edge_offsets[-1], thread_pool.thread_count + 1)
    )
    degrees = np.zeros(len(edge_offsets) - 1, np.int64)
    # Each thread writes where its edges would start if none merged. Unused pages are not resident.
    dtypes = np.uint32, rows.weights.dtype
    columns = [context.storage.allocate(len(rows.neighbors), dtype) for dtype in dtypes]

    def merge_range(start: int, end: int) -> int:
        slots = allocate_lookup_table(label_count, np.uint32)
        output = degrees[start:end], *(column[edge_offsets[start] :] for column in columns)
        _merge_edges(rows, labels, members, member_offsets[start : end + 1], slots, *output)
        return int(degrees[start:end].sum())

    def close_gaps(column: np.ndarray) -> np.ndarray:
        for start, (first, end) in zip(edge_offsets[boundaries], pairwise(ends), strict=False):
            column[first:end] = column[start:][: end - first]
        return column[: ends[-1]]

    ends = compute_offsets(thread_pool.map(merge_range, boundaries, boundaries[1:]))
    neighbors, weights = thread_pool.map(close_gaps, columns)
    return AdjacencyRows(first_label, compute_offsets(degrees), neighbors, weights)


@no_alloc_kernel
def _merge_edges(
    rows: AdjacencyRows,
    labels: np.ndarray,
    members: np.ndarray,
    member_offsets: np.ndarray,
    slots: np.ndarray,
    degrees: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write one row to `degrees`, `neighbors` and `weights` for each segment of `members`.

    `slots` is zero between rows. Within one, it has each label's position in the row, from 1.
    """
    one, start, last = np.uint64(1), np.uint64(0), len(members) - 1
    for group in range(len(degrees)):
        count = np.uint64(0)
        for position in range(member_offsets[group], member_offsets[group + 1]):
            near, far = position + _PREFETCH_ROWS, position + 2 * _PREFETCH_ROWS
            prefetch_rows(rows, members[min(near, last)], members[min(far, last)])
            row = members[position] - rows.first_vertex
            for edge in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
                label = labels[rows.neighbors[edge]] if len(labels) else rows.neighbors[edge]
                # Without a branch, which would often be mispredicted.
                neighbors[start + count], weights[start + count] = label, 0
                is_new = np.uint64(slots[label] == 0)
                count += is_new
                slots[label] = slot = slots[label] + count * is_new
                weights[start + slot - one] += rows.weights[edge] if len(rows.weights) else 1
        for edge in range(start, start + count):
            slots[neighbors[edge]] = 0
        degrees[group], start = count, start + count


@no_alloc_kernel
def _orient_edges(src: np.ndarray, dst: np.ndarray) -> None:
    for edge in range(len(src)):
        src[edge], dst[edge] = min(src[edge], dst[edge]), max(src[edge], dst[edge])
