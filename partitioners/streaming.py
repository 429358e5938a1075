"""The one-pass algorithm of `greedy` and `hdrf`: an edge follows its endpoints' replicas.

Edge chunks stream in parallel without communication. Three rules keep the replication factor low
for any edge order and chunking:

- A chunk streams its edges grouped by lower-degree endpoint, in ascending degree. A low-degree
  vertex thus assigns all its edges consecutively, and hubs are replicated on demand.
- A vertex that occurs in other chunks starts with a replica on its hash partition.
- A chunk assigns no partition more than 1% above the mean.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from partitioners.arrays import as_read_only, count_degrees, divide_evenly, invert_permutation
from partitioners.collectives import require_memory
from partitioners.hashing import hash_to_partitions
from partitioners.protocol import Edges, Map, Team
from partitioners.replica_sets import (
    add_replica,
    create_replica_sets,
    find_common_partition,
    get_set_bytes,
)
from pregel_jit import inline, kernel

_MAX_IMBALANCE = 0.01
_EPSILON_FRACTION = 0.1  # of a partition's edges: a smaller load difference barely affects a score
_MAX_ID_ORDER_DEGREE = 7  # vertices up to this degree stream in id order, which keeps locality
_BYTES_PER_EDGE = 10
_BYTES_PER_VERTEX = 80  # excluding its replica set


@dataclass(frozen=True, kw_only=True)
class StreamingPartitioner:
    """Base class of the one-pass partitioners, which differ only in their vertex weights."""

    name: ClassVar[str]
    stateless = False
    seed: int = 0

    def get_replication_weights(self, edges: Edges) -> np.ndarray:
        """Return a positive weight per vertex. The heavier endpoint is replicated by preference."""
        raise NotImplementedError

    def assign_together(
        self, shares: list[Edges], partitions: int, *, team: Team, map: Map, memory: int | None
    ) -> list[np.ndarray]:
        vertex_bytes = _BYTES_PER_VERTEX + get_set_bytes(partitions)
        sizes = (_BYTES_PER_EDGE * len(e.src) + vertex_bytes * len(e.keys) for e in shares)
        require_memory(team, self.name, sum(sizes), memory)
        return list(map(self.assign, shares, [partitions] * len(shares)))

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        degree, size = edges.degree, len(edges.src)
        order = np.lexsort((edges.numbers, np.maximum(degree, _MAX_ID_ORDER_DEGREE)))
        new_index = invert_permutation(order)
        stream, offsets = np.empty((size, 2), np.uint32), np.zeros(len(order) + 1, np.uint32)
        _sort_edges(edges.src, edges.dst, new_index, offsets, stream)

        sets = create_replica_sets(len(order), partitions)
        shared = new_index[count_degrees(edges.src, edges.dst, len(order)) < degree]
        initial_partitions = hash_to_partitions(edges.keys[order[shared]], partitions, self.seed)
        _add_replicas(sets, shared, initial_partitions)
        # Each chunk starts its round-robin elsewhere, so that the remainders do not accumulate.
        capacity = divide_evenly(size, partitions, edges.share * partitions // edges.shares)
        capacity += int(size * _MAX_IMBALANCE / partitions)
        weights = as_read_only(self.get_replication_weights(edges)[order], np.float32)
        assignment = np.empty(size, np.uint16)
        _assign_stream(stream, offsets, weights, sets, capacity, capacity.max(), assignment)
        return assignment


@kernel
def _sort_edges(
    src: np.ndarray, dst: np.ndarray, new_index: np.ndarray, offsets: np.ndarray, stream: np.ndarray
) -> None:
    """Counting-sort (higher endpoint, edge) by lower endpoint v, whose rows end at `offsets[v]`."""
    for edge in range(len(src)):
        offsets[min(new_index[src[edge]], new_index[dst[edge]]) + np.uint64(1)] += 1
    for vertex in range(1, len(offsets)):
        offsets[vertex] += offsets[vertex - 1]
    for edge in range(len(src)):
        source, target = new_index[src[edge]], new_index[dst[edge]]
        row = np.uint64(offsets[min(source, target)])
        offsets[min(source, target)] += 1
        stream[row, 0], stream[row, 1] = max(source, target), edge


@kernel
def _add_replicas(sets: np.ndarray, vertices: np.ndarray, partitions: np.ndarray) -> None:
    for row in range(len(vertices)):
        add_replica(sets, vertices[row], partitions[row])


@inline
def _find_least_loaded(capacity: np.ndarray, cursor: int, maximum: int) -> tuple[int, int]:
    """Return the argmax and max of `capacity`. It only decreases, so the last search resumes."""
    while capacity[cursor] != maximum:
        cursor += 1
        if cursor == len(capacity):
            cursor, maximum = 0, maximum - 1
    return cursor, maximum


@kernel
def _assign_stream(
    stream: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    sets: np.ndarray,
    capacity: np.ndarray,
    max_capacity: int,
    assignment: np.ndarray,
) -> None:
    """Maximize HDRF's score at λ = 1, where the partition with more of the endpoints wins."""
    # With the paper's ε = 1, one edge of imbalance would outweigh any degree at two partitions.
    epsilon = 1 + max_capacity * _EPSILON_FRACTION
    start, least_loaded, min_capacity = np.uint32(0), 0, max_capacity
    for low in range(len(weights)):
        for row in range(start, offsets[low]):
            high = stream[row, 0]
            best = find_common_partition(sets, low, high, capacity)
            if best >> 16 == 0:
                best_low = find_common_partition(sets, low, low, capacity)
                best_high = find_common_partition(sets, high, high, capacity)
                least_loaded, max_capacity = _find_least_loaded(
                    capacity, least_loaded, max_capacity
                )
                if best_low >> 16 and best_high >> 16:
                    score = (weights[high] - weights[low]) / (weights[high] + weights[low])
                    load_range = epsilon + max_capacity - min_capacity
                    balance = ((best_low >> 16) - (best_high >> 16)) / load_range
                    best = best_low if score + balance >= 0 else best_high
                else:
                    best = max(best_low, best_high)
                    best = best if best >> 16 else least_loaded
                add_replica(sets, low, best & 0xFFFF)
                add_replica(sets, high, best & 0xFFFF)
            partition = np.uint16(best)
            assignment[stream[row, 1]] = partition
            capacity[partition] -= 1
            min_capacity = min(min_capacity, capacity[partition])
        start = offsets[low]
