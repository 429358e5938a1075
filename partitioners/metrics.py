"""Quality metrics of a vertex cut: replication factor, largest partition and edge balance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from partitioners.arrays import as_read_only
from partitioners.assignment import check_assignment, check_partition_count
from partitioners.ids import encode_ids
from pregel_jit import kernel


@dataclass(frozen=True, eq=False)
class Cut:
    """The size of each partition of a vertex cut. Both ratios are 1 for an empty graph."""

    edge_counts: np.ndarray
    replica_counts: np.ndarray
    vertex_count: int

    @property
    def replication_factor(self) -> float:
        """r: the mean number of replicas per vertex."""
        return int(self.replica_counts.sum()) / self.vertex_count if self.vertex_count else 1.0

    @property
    def largest_partition(self) -> int:
        """q: the maximum edge count of a partition."""
        return int(self.edge_counts.max())

    @property
    def edge_balance(self) -> float:
        """The maximum edge count of a partition divided by the mean."""
        return self.largest_partition / float(self.edge_counts.mean()) if self.vertex_count else 1.0


def measure(src: ArrayLike, dst: ArrayLike, placed: ArrayLike, partitions: int) -> Cut:
    """Return the metrics of assigning each edge `(src[i], dst[i])` to partition `placed[i]`.

    >>> measure([0, 1, 2, 3], [1, 2, 3, 0], [0, 0, 1, 1], 2).replication_factor
    1.5
    """
    src, dst, keys = encode_ids(src, dst)
    partitions = check_partition_count(partitions)
    assignment = check_assignment(placed, len(src), partitions, "placed")
    # Visiting edges in partition order needs one marker per vertex, not a bitset.
    order = np.argsort(assignment, kind="stable")
    counts, last_partition = np.zeros(partitions, np.int64), np.full(len(keys), -1, np.int32)
    _count_replicas(as_read_only(src), as_read_only(dst), assignment, order, last_partition, counts)
    return Cut(np.bincount(assignment, minlength=partitions), counts, len(keys))


@kernel
def _count_replicas(
    src: np.ndarray,
    dst: np.ndarray,
    assignment: np.ndarray,
    order: np.ndarray,
    last_partition: np.ndarray,
    replica_counts: np.ndarray,
) -> None:
    for edge in order:
        partition = assignment[edge]
        for vertex in (src[edge], dst[edge]):
            replica_counts[partition] += last_partition[vertex] != partition
            last_partition[vertex] = partition
