"""Indexes that are derived from one partition on demand, and shared by later runs."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from costmodel.thresholds import INDEX_COST_IN_SCANS, LOW_DEGREE
from pregel.layout.counting_sort import compute_key_offsets, expand_offsets, sort_by_key
from pregel.layout.csr import CsrIndex, EdgeDirections, build_csr_index
from pregel.layout.partition import Partition
from pregel.runtime.storage import IN_MEMORY, ArrayStorage
from pregel_jit import no_alloc_kernel

type Ranges = dict[int, tuple[int, int]]  # the start and end, for each partition that has any

_MAX_CSR_INDEXES = 2  # a run uses at most one by sender and one by receiver
_SMALL_EDGE_COUNT = 1 << 16  # an index of fewer costs less than a few supersteps


class MirrorIndex(NamedTuple):
    """The routing table by master: the mirrors of master m are at `offsets[m]:offsets[m + 1]`.

    `offsets` ends with the last master that has a mirror.
    """

    offsets: np.ndarray
    partitions: np.ndarray
    local_indices: np.ndarray


class CsrKey(NamedTuple):
    """The arguments of `build_csr_index` that distinguish a partition's indexes."""

    directions: EdgeDirections
    value_names: tuple[str, ...]
    with_forward: bool
    by_receiver: bool


class IndexedPartition:
    """A partition with its cache of indexes. Building one involves no other worker."""

    def __init__(self, partition: Partition, storage: ArrayStorage = IN_MEMORY) -> None:
        self.partition, self.storage = partition, storage
        self.unindexed_scan_count = 0.0  # in whole dense scans, made for lack of an index
        self.is_contracted = False  # whether its edges are the stars of a `connects` program
        self.csr_indexes: dict[CsrKey, CsrIndex] = {}
        self._forward_ends: np.ndarray | None = None

    @property
    def is_worth_indexing(self) -> bool:
        """Whether the scans without an index have cost as much as one, or are bound to."""
        edge_count = len(self.partition.tiles)
        return (
            bool(self.csr_indexes)
            or self.unindexed_scan_count >= INDEX_COST_IN_SCANS
            or edge_count <= max(_SMALL_EDGE_COUNT, LOW_DEGREE * self.partition.replica_count)
        )

    def get_csr_index(
        self,
        directions: EdgeDirections,
        value_names: tuple[str, ...],
        *,
        with_forward: bool,
        by_receiver: bool,
    ) -> CsrIndex:
        """Return the cached result of `build_csr_index`."""
        key = CsrKey(directions, value_names, with_forward, by_receiver)
        index = self.csr_indexes.pop(key, None)
        if index is None:
            for evicted in list(self.csr_indexes)[: 1 - _MAX_CSR_INDEXES]:  # least recently used
                del self.csr_indexes[evicted]
            index = build_csr_index(
                self.partition.tiles,
                self.partition.replica_count,
                directions,
                value_names,
                with_forward=with_forward,
                by_receiver=by_receiver,
                storage=self.storage,
            )
        self.csr_indexes[key] = index
        return index

    def get_forward_ends(self, index: CsrIndex) -> np.ndarray:
        """Return where each row's forward edges end, in the index over both directions."""
        if self._forward_ends is None:
            ends = np.empty(self.partition.replica_count, index.offsets.dtype)
            _find_forward_ends(index.offsets, index.is_forward, ends)
            self._forward_ends = ends
        return self._forward_ends

    @cached_property
    def routing_ranges(self) -> Ranges:
        return _get_nonempty_ranges(self.partition.routing_offsets)

    @cached_property
    def mirror_ranges(self) -> Ranges:
        return _get_nonempty_ranges(self.partition.mirror_offsets)

    @cached_property
    def mirror_index(self) -> MirrorIndex:
        partition = self.partition
        masters = partition.routing_masters
        offsets = self.storage.retain(compute_key_offsets(masters, int(masters.max(initial=0)) + 1))
        return MirrorIndex(
            offsets,
            sort_by_key(expand_offsets(partition.routing_offsets, np.uint32), masters, offsets),
            sort_by_key(partition.routing_mirrors, masters, offsets),
        )


def _get_nonempty_ranges(offsets: np.ndarray) -> Ranges:
    return {
        index: ends for index, ends in enumerate(pairwise(offsets.tolist())) if ends[0] < ends[1]
    }


@no_alloc_kernel
def _find_forward_ends(offsets: np.ndarray, is_forward: np.ndarray, ends: np.ndarray) -> None:
    for vertex in range(len(ends)):
        ends[vertex] = offsets[vertex]
        for edge in range(offsets[vertex], offsets[vertex + 1]):
            ends[vertex] += np.uint64(is_forward[edge])
