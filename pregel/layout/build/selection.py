"""Divides edge chunks by partition without copying them."""

from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np

from pregel.layout.counting_sort import compute_key_offsets, sort_by_key, split_at_offsets
from pregel.layout.edge_chunk import EdgeChunk
from pregel.runtime.context import WorkerContext
from pregel.runtime.storage import ArrayStorage
from pregel_jit import no_alloc_kernel

# Each selection reads through its whole chunk. On disk, one copy is cheaper than more such passes.
_MAX_SPILLED_PASSES = 4


@dataclass(frozen=True)
class EdgeSelection:
    """The edges of `chunk` that belong to one partition."""

    chunk: EdgeChunk
    partition_id: int
    # uint32, or empty for all rows. Tiling reuses this array, so a selection is consumed once.
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))

    def __len__(self) -> int:
        return len(self.rows) or len(self.chunk)

    def list_vertices(self) -> np.ndarray:
        """Return the ascending indices, in the chunk, of the endpoints of these edges."""
        is_endpoint = np.zeros(len(self.chunk.global_indices), bool)
        _mark_endpoints(self.chunk.src, self.chunk.dst, self.rows, is_endpoint)
        return np.flatnonzero(is_endpoint)


def select_all_edges(
    context: WorkerContext,
    chunks: list[EdgeChunk],
    assignments: list[np.ndarray],
    partition_count: int,
) -> list[EdgeSelection]:
    """Return the non-empty selections of `chunks`, given the partition of each of their edges."""
    select = partial(_select_edges, context.storage, partition_count)
    return list(chain(*context.thread_pool.map(select, chunks, assignments)))


def _select_edges(
    storage: ArrayStorage, partition_count: int, chunk: EdgeChunk, assignment: np.ndarray
) -> list[EdgeSelection]:
    offsets = compute_key_offsets(assignment, partition_count)
    partition_ids = np.flatnonzero(np.diff(offsets)).tolist()
    if len(partition_ids) < 2:
        return [EdgeSelection(chunk, partition_id) for partition_id in partition_ids]
    if len(chunk) < 2**32 and not (storage.is_spilling and partition_count > _MAX_SPILLED_PASSES):
        rows = storage.allocate(len(chunk), np.uint32)
        _scatter_rows(assignment, offsets[:-1].copy(), rows)
        parts = split_at_offsets(rows, offsets)
        return [EdgeSelection(chunk, p, parts[p]) for p in partition_ids]

    def sort_column(column: np.ndarray) -> np.ndarray:
        return sort_by_key(column, assignment, offsets, storage)

    values = {name: sort_column(column) for name, column in chunk.values.items()}
    chunk = EdgeChunk(sort_column(chunk.src), sort_column(chunk.dst), values, chunk.global_indices)
    return [EdgeSelection(chunk[offsets[p] : offsets[p + 1]], p) for p in partition_ids]


@no_alloc_kernel
def _scatter_rows(keys: np.ndarray, cursors: np.ndarray, rows: np.ndarray) -> None:
    for row in range(len(keys)):
        cursor = cursors[keys[row]]
        cursors[keys[row]] = cursor + 1
        rows[np.uint64(cursor)] = row


@no_alloc_kernel
def _mark_endpoints(
    src: np.ndarray, dst: np.ndarray, rows: np.ndarray, is_endpoint: np.ndarray
) -> None:
    for index in range(len(rows) or len(src)):
        row = np.uint64(rows[index]) if len(rows) else np.uint64(index)
        is_endpoint[src[row]] = is_endpoint[dst[row]] = True
