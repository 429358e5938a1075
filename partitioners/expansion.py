"""The in-memory kernel of neighbor expansion.

A partition grows from a seed vertex. It pops the boundary vertex with the fewest unassigned edges,
adds that vertex's neighbors to the boundary, and takes every edge inside it, until it is full.
"""

from typing import NamedTuple

import numpy as np

from partitioners.arrays import as_read_only, count_degrees, invert_permutation
from partitioners.replica_sets import add_replica, find_common_partition, has_replica
from pregel_jit import inline, kernel

BYTES_PER_EDGE = 18  # two adjacency entries and the result
BYTES_PER_VERTEX = 64
MAX_SIZE = 2**31 - 1  # of edges and of vertices, since indices have 32 bits

_UNASSIGNED = 65_535  # sentinel partition id
_OUTSIDE, _BOUNDARY, _FINISHED = 0, 1, 2  # a finished vertex has no unassigned edge
_DEGREE_UNIT = 1 << 32  # in a heap key

type EdgeLists = list[tuple[np.ndarray, np.ndarray]]  # (src, dst) pairs


class _Graph(NamedTuple):
    adjacency: np.ndarray  # CSR rows of (neighbor, edge); assigned edges are removed lazily
    start: np.ndarray  # offset of each vertex's row
    end: np.ndarray
    degree: np.ndarray  # counts unassigned edges only
    state: np.ndarray
    heap: np.ndarray  # min-heap of boundary vertices, keyed by degree << 32 | vertex
    slot: np.ndarray  # each boundary vertex's index in the heap
    assignment: np.ndarray


def expand_partitions(
    chunks: EdgeLists, vertex_count: int, sizes: np.ndarray, seed: int, sets: np.ndarray | None
) -> np.ndarray:
    """Return the partition of each edge of the concatenated `chunks`; p gets `sizes[p]` edges.

    `sets`, if not None, holds the replica sets from earlier edges. Partitions then grow from those
    replicas, and `sets` is updated in place.
    """
    chunks = [(as_read_only(src), as_read_only(dst)) for src, dst in chunks]
    capacity = sizes.copy()
    assignment = np.full(capacity.sum(), _UNASSIGNED, np.uint16)
    offsets = np.cumsum([0, *(len(src) for src, _ in chunks)])[:-1]
    degree = np.zeros(vertex_count, np.int64)
    for (src, dst), offset in zip(chunks, offsets, strict=True):
        degree += count_degrees(src, dst, vertex_count)
        if sets is not None:
            _assign_covered_edges(src, dst, sets, capacity, assignment[offset:])

    # Relabeled by degree, hubs share cache lines and low-degree vertices are the first seeds.
    order = np.roll(np.arange(vertex_count), np.random.default_rng(seed).integers(vertex_count))
    order = order[np.argsort(degree[order], kind="stable")]
    new_index, degree = invert_permutation(order), degree[order]
    start = (np.cumsum(degree) - degree).astype(np.uint32)
    end = start.copy()
    adjacency = np.empty((2 * len(assignment), 2), np.uint32)
    for (src, dst), offset in zip(chunks, offsets, strict=True):
        _fill_adjacency(src, dst, new_index, offset, assignment, end, adjacency)
    state = np.where(end > start, np.uint8(_OUTSIDE), np.uint8(_FINISHED))
    heap, slot = np.empty(vertex_count, np.int64), np.empty(vertex_count, np.uint32)
    graph = _Graph(adjacency, start, end, end - start, state, heap, slot, assignment)

    _grow_partitions(graph, capacity, np.empty((0, 1), np.uint64) if sets is None else sets[order])
    if sets is not None:
        for (src, dst), offset in zip(chunks, offsets, strict=True):
            _record_replicas(src, dst, assignment[offset:], sets)
    return assignment


@kernel
def _assign_covered_edges(
    src: np.ndarray, dst: np.ndarray, sets: np.ndarray, capacity: np.ndarray, assignment: np.ndarray
) -> None:
    """Assign each edge whose endpoints already share a partition that has capacity."""
    for edge in range(len(src)):
        best = find_common_partition(sets, src[edge], dst[edge], capacity)
        if best >> 16:
            assignment[edge] = best & 0xFFFF
            capacity[best & 0xFFFF] -= 1


@kernel
def _record_replicas(
    src: np.ndarray, dst: np.ndarray, assignment: np.ndarray, sets: np.ndarray
) -> None:
    for edge in range(len(src)):
        add_replica(sets, src[edge], assignment[edge])
        add_replica(sets, dst[edge], assignment[edge])


@kernel
def _fill_adjacency(
    src: np.ndarray,
    dst: np.ndarray,
    new_index: np.ndarray,
    offset: int,
    assignment: np.ndarray,
    end: np.ndarray,
    adjacency: np.ndarray,
) -> None:
    for row in range(len(src)):
        source, target, edge = new_index[src[row]], new_index[dst[row]], np.uint64(offset + row)
        if assignment[edge] == _UNASSIGNED:
            entry = np.uint64(end[source])
            adjacency[entry, 0], adjacency[entry, 1] = target, edge
            end[source] += 1
            if source != target:
                entry = np.uint64(end[target])
                adjacency[entry, 0], adjacency[entry, 1] = source, edge
                end[target] += 1


@inline
def _sift_up(graph: _Graph, vertex: np.uint32, slot: np.uint64) -> None:
    """Store `vertex` in the heap under its current degree, at `slot` or an ancestor of it."""
    key = np.int64(graph.degree[vertex]) * _DEGREE_UNIT + np.int64(vertex)
    while slot:
        parent = (slot - np.uint64(1)) >> np.uint64(1)
        parent_key = graph.heap[parent]
        if parent_key <= key:
            break
        graph.heap[slot], graph.slot[np.uint32(parent_key)] = parent_key, slot
        slot = parent
    graph.heap[slot], graph.slot[vertex] = key, slot


@inline
def _remove_root(graph: _Graph, new_size: int) -> None:
    slot = 0
    while 2 * slot + 1 < new_size:
        child = 2 * slot + 1
        child += graph.heap[min(child + 1, new_size - 1)] < graph.heap[child]
        graph.heap[slot], graph.slot[np.uint32(graph.heap[child])] = graph.heap[child], slot
        slot = child
    if new_size:
        _sift_up(graph, np.uint32(graph.heap[new_size]), np.uint64(slot))


@inline
def _add_to_boundary(
    graph: _Graph, vertex: np.uint32, core: int, partition: int, capacity: int, heap_size: int
) -> tuple[int, int]:
    """Add `vertex`, assign its edges into the boundary, and return `capacity` and `heap_size`.

    `core` is the boundary vertex being expanded, which is no longer in the heap.
    """
    adjacency, state, degree = graph.adjacency, graph.state, graph.degree
    state[vertex] = _BOUNDARY
    new_end = np.uint64(graph.start[vertex])
    for entry in range(new_end, np.uint64(graph.end[vertex])):
        neighbor, edge = adjacency[entry, 0], adjacency[entry, 1]
        adjacency[new_end, 0], adjacency[new_end, 1] = neighbor, edge
        new_end += np.uint64(state[neighbor] == _OUTSIDE)
        if state[neighbor] != _BOUNDARY or graph.assignment[edge] != _UNASSIGNED:
            continue
        if not capacity:
            new_end += np.uint64(1)
            continue
        graph.assignment[edge] = partition
        capacity -= 1
        degree[vertex] -= 1
        if neighbor != vertex:
            degree[neighbor] -= 1
            if neighbor != core:
                _sift_up(graph, neighbor, np.uint64(graph.slot[neighbor]))
    graph.end[vertex] = new_end
    if not degree[vertex]:
        state[vertex] = _FINISHED
        return capacity, heap_size
    _sift_up(graph, vertex, np.uint64(heap_size))
    return capacity, heap_size + 1


@kernel
def _grow_partitions(graph: _Graph, capacities: np.ndarray, sets: np.ndarray) -> None:
    state, next_seed, preferred_seed = graph.state, 0, -1
    for partition in range(len(capacities)):
        capacity, heap_size = capacities[partition], 0
        if not capacity:
            continue
        for row in range(len(sets)):
            if state[row] == _OUTSIDE and has_replica(sets, row, partition):
                state[row] = _BOUNDARY
                _sift_up(graph, np.uint32(row), np.uint64(heap_size))
                heap_size += 1

        # Each iteration adds the next neighbor of `core`, pops a new core, or adds a seed.
        core, entry, end = -1, 0, 0
        while capacity:
            if entry < end:
                vertex, edge = graph.adjacency[entry, 0], graph.adjacency[entry, 1]
                entry += 1
                if state[vertex] != _OUTSIDE or graph.assignment[edge] != _UNASSIGNED:
                    continue
            elif heap_size:
                if core >= 0:
                    state[core] = _FINISHED
                core, heap_size = graph.heap[0] % _DEGREE_UNIT, heap_size - 1
                _remove_root(graph, heap_size)
                entry = graph.start[core]
                end = graph.end[core] if graph.degree[core] else entry
                continue
            elif preferred_seed >= 0 and state[preferred_seed] == _OUTSIDE:
                vertex = np.uint32(preferred_seed)
            else:
                while state[next_seed] != _OUTSIDE:
                    next_seed += 1
                vertex = np.uint32(next_seed)
            capacity, heap_size = _add_to_boundary(
                graph, vertex, core, partition, capacity, heap_size
            )

        # Seeding the next partition on this boundary leaves fewer fragments between the two.
        for slot in range(heap_size - 1, -1, -1):
            vertex = np.uint32(graph.heap[slot])
            state[vertex] = _OUTSIDE if graph.degree[vertex] else _FINISHED
            if graph.degree[vertex]:
                preferred_seed = int(vertex)
        if core >= 0:
            state[core] = _OUTSIDE if graph.degree[core] else _FINISHED
