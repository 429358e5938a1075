"""Master-mirror synchronization: states go from masters to mirrors, and messages come back."""

from functools import cached_property

import numpy as np

from pregel.layout.counting_sort import expand_offsets
from pregel.traversal.buffers import Frontier, MessageBuffer, PartitionBuffers
from pregel.traversal.indexes import IndexedPartition, MirrorIndex, Ranges
from pregel.worker.message_router import BatchKind, MessageBatch
from pregel_jit import no_alloc_kernel

_INACTIVE_BIT = 1 << 31  # in an update's target: the mirror does not become active


class ReplicaSync:
    """Packs and unpacks one partition's batches. They are views of buffers that are reused."""

    def __init__(self, indexes: IndexedPartition, buffers: PartitionBuffers) -> None:
        self._indexes, self._partition = indexes, indexes.partition
        self._replicas, self._inbox = buffers.replicas, buffers.inbox
        self._routing_ranges = indexes.routing_ranges
        self._mirror_ranges = indexes.mirror_ranges
        routing_count = len(self._partition.routing_masters)
        self._update_targets = np.empty(routing_count, np.uint32)
        self._update_values = indexes.storage.allocate_scratch(routing_count, self._replicas.dtype)
        # These two are indexed like the replicas. The masters' range is never resident.
        self._message_targets = np.empty(len(self._replicas), np.uint32)
        self._message_values = np.empty_like(self._inbox.messages)

    def pack_all_updates(self, kind: BatchKind) -> list[MessageBatch]:
        """Return every master's state for each of its mirrors, without targets."""
        # A refresh travels beside the updates of the active masters, which need the buffer.
        values = self._update_values
        values = values if kind == BatchKind.UPDATES else np.empty_like(values)
        _take_rows(self._replicas, self._partition.routing_masters, values)
        return self._slice_dense(kind, self._routing_ranges, values)

    def pack_updates(self, active: np.ndarray, changed_inactive: np.ndarray) -> list[MessageBatch]:
        """Return the states of these masters for their mirrors."""
        if not (self._routing_ranges and len(active) + len(changed_inactive)):
            return []
        cursors = self._partition.routing_offsets.copy()
        targets, values = self._update_targets, self._update_values
        _pack_updates(
            active,
            changed_inactive,
            self._indexes.mirror_index,
            self._replicas,
            cursors,
            targets,
            values,
        )
        return self._slice_sparse(BatchKind.UPDATES, self._routing_ranges, cursors, targets, values)

    def unpack_updates(self, batches: list[MessageBatch], frontier: Frontier) -> None:
        """Store the mirrors' new states, and append the active mirrors to `frontier`."""
        active_ranges = []
        for kind, sender, _, targets, values in batches:
            if values is None:
                continue
            if targets is not None:
                frontier.count = _unpack_updates(
                    targets, values, self._replicas, frontier.buffer, frontier.count
                )
                continue
            start, end = self._mirror_ranges[sender]
            self._replicas[start:end].view(np.uint8)[:] = values.view(np.uint8)
            if kind == BatchKind.UPDATES:
                active_ranges.append((start, end))
        mirror_count = sum(end - start for start, end in active_ranges)
        if frontier.count + mirror_count == len(frontier.buffer):
            frontier.count = len(frontier.buffer)
            return
        for start, end in active_ranges:
            position, frontier.count = frontier.count, frontier.count + end - start
            frontier.buffer[position : frontier.count] = np.arange(start, end, dtype=np.uint32)

    def pack_all_messages(self) -> list[MessageBatch]:
        """Return every mirror's message for its master, without targets."""
        return self._slice_dense(BatchKind.MESSAGES, self._mirror_ranges, self._inbox.messages)

    def pack_messages(self, receiver_count: int) -> tuple[list[MessageBatch], int]:
        """Remove the mirrors' messages from the inbox. Return them, and the receivers left."""
        if not (self._mirror_ranges and receiver_count):
            return [], receiver_count
        partition = self._partition
        cursors = partition.mirror_offsets.copy()
        targets, values = self._message_targets, self._message_values
        receiver_count = _pack_messages(
            self._inbox, receiver_count, partition.master_count, self._master_partitions,
            partition.mirror_masters, cursors, targets, values,
        )  # fmt: skip
        batches = self._slice_sparse(
            BatchKind.MESSAGES, self._mirror_ranges, cursors, targets, values
        )
        return batches, receiver_count

    def get_shared_masters(self, partition_id: int) -> np.ndarray:
        """Return the masters that have a mirror in that partition, in the order of its mirrors."""
        start, end = self._routing_ranges[partition_id]
        return self._partition.routing_masters[start:end]

    def warm_up(self) -> None:
        """Compile the kernels for sparse batches. The partition has no vertices."""
        indices = self._update_targets
        offsets = self._partition.mirror_offsets
        replicas = self._replicas
        _pack_updates(
            indices, indices, self._indexes.mirror_index, replicas, offsets, indices, replicas
        )
        _unpack_updates(indices, replicas, replicas, indices, 0)
        _pack_messages(
            self._inbox,
            0,
            0,
            self._master_partitions,
            indices,
            offsets,
            indices,
            self._message_values,
        )

    @cached_property
    def _master_partitions(self) -> np.ndarray:
        """For each mirror, the partition of its master."""
        return expand_offsets(self._partition.mirror_offsets, np.uint16)

    def _slice_dense(
        self, kind: BatchKind, ranges: Ranges, values: np.ndarray
    ) -> list[MessageBatch]:
        return [
            MessageBatch(kind, self._partition.id, receiver, None, values[start:end])
            for receiver, (start, end) in ranges.items()
        ]

    def _slice_sparse(
        self,
        kind: BatchKind,
        ranges: Ranges,
        cursors: np.ndarray,
        targets: np.ndarray,
        values: np.ndarray,
    ) -> list[MessageBatch]:
        ends = cursors.tolist()
        return [
            MessageBatch(kind, self._partition.id, receiver, targets[start:end], values[start:end])
            for receiver, (start, _) in ranges.items()
            if (end := ends[receiver]) > start
        ]


@no_alloc_kernel
def _take_rows(table: np.ndarray, rows: np.ndarray, output: np.ndarray) -> None:
    for index in range(len(rows)):
        output[index] = table[rows[index]]


@no_alloc_kernel
def _pack_updates(
    active: np.ndarray,
    changed_inactive: np.ndarray,
    mirrors: MirrorIndex,
    replicas: np.ndarray,
    cursors: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
) -> None:
    """Append an update for each mirror of these masters at the cursor of the mirror's partition."""
    for masters, flag in ((active, 0), (changed_inactive, _INACTIVE_BIT)):
        for master in masters:
            if master >= len(mirrors.offsets) - 1:
                continue
            for entry in range(mirrors.offsets[master], mirrors.offsets[master + 1]):
                cursor = cursors[mirrors.partitions[entry]]
                cursors[mirrors.partitions[entry]] = cursor + 1
                targets[cursor] = mirrors.local_indices[entry] | flag
                values[cursor] = replicas[master]


@no_alloc_kernel
def _unpack_updates(
    targets: np.ndarray, values: np.ndarray, replicas: np.ndarray, frontier: np.ndarray, count: int
) -> int:
    """Store the updates, append the active targets to `frontier`, and return its new `count`."""
    for index in range(len(targets)):
        replicas[targets[index] & (_INACTIVE_BIT - 1)] = values[index]
        if targets[index] < _INACTIVE_BIT:
            frontier[count] = targets[index]
            count += 1
    return count


@no_alloc_kernel
def _pack_messages(
    inbox: MessageBuffer,
    receiver_count: int,
    master_count: int,
    master_partitions: np.ndarray,
    master_indices: np.ndarray,
    cursors: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
) -> int:
    """Move each mirror's message to the cursor of its master's partition. Count those left."""
    remaining_count = 0
    for vertex in inbox.receivers[:receiver_count]:
        if vertex < master_count:
            inbox.receivers[remaining_count] = vertex
            remaining_count += 1
            continue
        mirror = vertex - master_count
        cursor = cursors[master_partitions[mirror]]
        cursors[master_partitions[mirror]] = cursor + 1
        targets[cursor] = master_indices[mirror]
        values[cursor] = inbox.messages[vertex]
        inbox.has_message[vertex] = 0
    return remaining_count
