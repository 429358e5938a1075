"""Chooses the partition of each vertex's master, and the order of the masters within it."""

from collections.abc import Sequence

import numpy as np

from partitioners.hashing import mix, reduce_range
from pregel.layout.counting_sort import (
    compute_key_offsets,
    compute_offsets,
)
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.remote_index import SegmentedIndex
from pregel.layout.vertex_table import Degrees
from pregel.runtime.communicator import Communicator
from pregel.runtime.memory import allocate_lookup_table
from pregel_jit import inline, no_alloc_kernel, prefetch

# Vertices are ordered by the power of two of their degree. Within a class they keep an order that
# has locality, so the low degrees of road networks all share one class.
_DEGREE_CLASS_COUNT = 32
_LOWEST_DEGREE_CLASS = 3
_PREFETCH_DISTANCE = 32
_LOCALITY_SAMPLE_EDGES = 512  # of each chunk
_NEAR_DISTANCE = 2048  # between the indices of two vertices whose state is in cache together
_MIN_LOCALITY_GAIN = 0.2  # in the fraction of edges that join near vertices


def choose_masters(
    index: SegmentedIndex, partition_ids: list[int], partition_count: int
) -> np.ndarray:
    """A collective that returns the partition of each owned vertex's master.

    Segment s of `index` lists vertices that have a replica in `partition_ids[s]`. Choosing between
    two pseudorandom replicas balances almost as well as choosing among all, in constant space.
    """
    master_partitions = np.zeros(index.local_size, np.uint16)
    if partition_count == 1:
        return master_partitions
    sent = [np.full(size, p, np.uint16) for p, size in zip(partition_ids, index.sizes, strict=True)]
    candidates = allocate_lookup_table(2 * index.local_size, np.uint16).reshape(-1, 2)
    for vertices, partitions in zip(index.requested, index.send(sent, np.uint16), strict=True):
        _draw_candidates(vertices, partitions, partition_count, candidates)
    _choose_less_loaded(candidates, np.zeros(partition_count, np.int64), master_partitions)
    return master_partitions


def prefers_edge_order(communicator: Communicator, chunks: list[EdgeChunk]) -> bool:
    """A collective: whether neighbors are nearer in the chunks' vertex order than in id order.

    A chunk lists its vertices in order of first appearance. That follows a path or a mesh that was
    written in traversal order, whatever its ids are.
    """
    gain = sample_size = 0
    for chunk in chunks:
        stride = len(chunk) // _LOCALITY_SAMPLE_EDGES | 1
        src, dst = chunk.src[::stride].astype(np.int64), chunk.dst[::stride]
        id_distances = chunk.global_indices[src] - chunk.global_indices[dst]
        gain += int(np.count_nonzero(abs(src - dst) < _NEAR_DISTANCE))
        gain -= int(np.count_nonzero(abs(id_distances) < _NEAR_DISTANCE))
        sample_size += len(src)
    return sum(communicator.all_gather(gain - _MIN_LOCALITY_GAIN * sample_size)) > 0


def assign_addresses(
    communicator: Communicator,
    degrees: Degrees,
    master_partitions: np.ndarray,
    partition_count: int,
    vertex_order: Sequence[np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return each owned vertex's address, and the first address of each partition."""
    keys = np.empty(len(master_partitions), np.uint32)
    _compute_address_keys(degrees.outgoing, degrees.incoming, master_partitions, keys)
    key_count = partition_count * _DEGREE_CLASS_COUNT
    addresses, offsets = rank_by_key(communicator, keys, key_count, vertex_order)
    return addresses, offsets[::_DEGREE_CLASS_COUNT].copy()


def rank_by_key(
    communicator: Communicator,
    keys: np.ndarray,
    key_count: int,
    row_order: Sequence[np.ndarray] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """A distributed counting sort of the rows of all workers.

    Return the global position of each local row, and the global offset of each key. A worker's rows
    with equal keys are ordered by their first occurrence in `row_order`, and otherwise by index.
    """
    keys = keys.astype(np.uint32, copy=False)
    counts = np.array(communicator.all_gather(np.diff(compute_key_offsets(keys, key_count))))
    global_offsets = compute_offsets(counts.sum(axis=0))
    cursors = global_offsets[:-1] + counts[: communicator.rank].sum(axis=0)
    positions = allocate_lookup_table(len(keys), np.int64)
    np.subtract(-1, keys, out=positions, dtype=np.int64)
    for rows in (*filter(len, row_order), np.empty(0, np.int64)):
        _assign_positions(rows, cursors, positions)
    return positions, global_offsets


@no_alloc_kernel
def _assign_positions(rows: np.ndarray, cursors: np.ndarray, positions: np.ndarray) -> None:
    """Give each of `rows` that has no position its key's next one. No `rows` means all of them.

    Until then, its entry in `positions` is -1 minus its key.
    """
    for index in range(len(rows) or len(positions)):
        row = np.uint64(rows[index] if len(rows) else index)
        if len(rows):
            prefetch(positions, rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)])
        key = -1 - positions[row]
        if key >= 0:
            positions[row] = cursors[key]
            cursors[key] += 1


@no_alloc_kernel
def _compute_address_keys(
    out_degrees: np.ndarray, in_degrees: np.ndarray, master_partitions: np.ndarray, keys: np.ndarray
) -> None:
    for vertex in range(len(keys)):
        degree = out_degrees[vertex] + in_degrees[vertex]
        bit_length = int(np.float32(degree).view(np.int32) >> 23) - 126  # from the float's exponent
        highest = _DEGREE_CLASS_COUNT - 1
        degree_class = highest - min(max(bit_length, _LOWEST_DEGREE_CLASS), highest)
        keys[vertex] = master_partitions[vertex] * _DEGREE_CLASS_COUNT + degree_class


@inline
def _rotate_partition(partition: int, vertex: int | np.uint64, partition_count: int) -> np.int64:
    """Return the position of `partition` in a cyclic order that starts at a hash of `vertex`."""
    position = partition + np.int64(
        reduce_range(mix(np.uint64(vertex)), np.uint64(partition_count))
    )
    return position - partition_count * (position >= partition_count)


@no_alloc_kernel
def _draw_candidates(
    vertices: np.ndarray, partitions: np.ndarray, partition_count: int, candidates: np.ndarray
) -> None:
    """Record the first and the last of each vertex's partitions, in that vertex's cyclic order.

    Both are stored as maxima, so that zero means none: as the distances from after the end of the
    order, and from before its start.
    """
    for row in range(len(vertices)):
        vertex = np.uint64(vertices[row])
        position = _rotate_partition(partitions[row], vertex, partition_count)
        candidates[vertex, 0] = max(candidates[vertex, 0], partition_count - position)
        candidates[vertex, 1] = max(candidates[vertex, 1], position + 1)


@no_alloc_kernel
def _choose_less_loaded(
    candidates: np.ndarray, loads: np.ndarray, master_partitions: np.ndarray
) -> None:
    """Put each master in the less loaded of its two `candidates`, or round-robin if it has none."""
    partition_count, next_partition = len(loads), 0
    for vertex in range(len(candidates)):  # vertices without a choice count first
        if not candidates[vertex, 0]:
            candidates[vertex, 0] = candidates[vertex, 1] = next_partition
            next_partition = (next_partition + 1) % partition_count
        else:
            rotation = _rotate_partition(0, vertex, partition_count)
            first = partition_count - candidates[vertex, 0] - rotation
            last = candidates[vertex, 1] - 1 - rotation
            candidates[vertex, 0] = first + partition_count * (first < 0)
            candidates[vertex, 1] = last + partition_count * (last < 0)
        loads[candidates[vertex, 0]] += candidates[vertex, 0] == candidates[vertex, 1]
    for vertex in range(len(candidates)):
        first, last = candidates[vertex, 0], candidates[vertex, 1]
        best = master_partitions[vertex] = last if loads[last] < loads[first] else first
        loads[best] += first != last
