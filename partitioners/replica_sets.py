"""Replica sets: for each vertex, a bitset of its partitions as a row of uint64 words."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pregel_jit import inline

_ONE = np.uint64(1)


def get_set_bytes(partitions: int) -> int:
    """Return the size of one vertex's bitset."""
    return 8 * -(-partitions // 64)


def create_replica_sets(vertex_count: int, partitions: int) -> np.ndarray:
    """Return an empty bitset of partitions for each vertex, as the rows of a matrix."""
    return np.zeros((vertex_count, get_set_bytes(partitions) // 8), np.uint64)


@inline
def add_replica(sets: np.ndarray, vertex: int, partition: int) -> None:
    """Add `partition` to the set of `vertex`, in place."""
    sets[vertex, np.uint64(partition >> 6)] |= _ONE << np.uint64(partition & 63)


@inline
def has_replica(sets: np.ndarray, vertex: int, partition: int) -> bool:
    """Return whether the set of `vertex` contains `partition`."""
    return sets[vertex, np.uint64(partition >> 6)] & _ONE << np.uint64(partition & 63) != 0


@inline
def find_common_partition(sets: np.ndarray, first: int, second: int, capacity: np.ndarray) -> int:
    """Find the partition with the most capacity that has replicas of `first` and `second`.

    Returns `capacity << 16 | partition`, which is below `1 << 16` if no such partition has any.
    """
    best = 0
    for word in range(sets.shape[1]):
        common = sets[first, word] & sets[second, word]
        while common:
            partition = word * 64 + np.int64(trailing_zeros(common))
            best = max(best, capacity[np.uint64(partition)] << 16 | partition)
            common &= common - _ONE
    return best
