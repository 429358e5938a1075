"""Routes message batches between partitions, with one network message for each other worker."""

import enum
from typing import NamedTuple

import numpy as np

from pregel.layout.counting_sort import concatenate_arrays
from pregel.layout.partition import Layout, get_worker_distances
from pregel.runtime.communicator import Communicator
from pregel.runtime.transport import MIN_OUT_OF_BAND_BYTES


class BatchKind(enum.IntEnum):
    """The first three kinds follow the apply phase, and the others follow the gather phase."""

    UPDATES = enum.auto()  # states of masters, which activate their mirrors
    REFRESH = enum.auto()  # states of all masters, which activate nothing
    REQUESTS = enum.auto()  # vertices that `ask` named
    MESSAGES = enum.auto()  # for masters
    RESPONSES = enum.auto()  # results of `answer`, in the order of the requests


class MessageBatch(NamedTuple):
    """What one partition sends another in one phase."""

    kind: int
    sender: int
    receiver: int
    targets: np.ndarray | None  # local indices at the receiver; None for all that the two share
    values: np.ndarray | None

    @property
    def item_count(self) -> int:
        items = self.targets if self.values is None else self.values
        return 0 if items is None else len(items)


class Traffic(NamedTuple):
    """The number of items sent, and their bytes by the location of the receiver."""

    item_count: int
    bytes_same_worker: int
    bytes_same_node: int
    bytes_other_node: int


class _PackedBatches(NamedTuple):
    """Batches as two flat arrays, which cost far less to send than many small ones."""

    headers: list[tuple[int, ...]]  # kind, sender, receiver, and both lengths, with -1 for None
    targets: np.ndarray
    value_bytes: np.ndarray


class MessageRouter:
    """One worker's end of the exchanges of a run."""

    def __init__(self, communicator: Communicator, layout: Layout) -> None:
        self._communicator = communicator
        self._partition_workers = layout.partition_workers.tolist()
        self._partition_distances = get_worker_distances(communicator)[
            self._partition_workers
        ].tolist()
        self._first_partition = int(layout.partition_offsets[communicator.rank])
        self._local_partition_count = len(layout.partitions)
        # With one partition, its worker runs alone and the others wait for its status.
        self.is_single_partition = layout.partition_count == 1

    def measure_traffic(self, batches: list[MessageBatch]) -> Traffic:
        """Return the traffic that sending `batches` causes."""
        totals = [0, 0, 0, 0]
        for batch in batches:
            totals[0] += batch.item_count
            for array in (batch.targets, batch.values):
                if array is not None:
                    totals[1 + self._partition_distances[batch.receiver]] += array.nbytes
        return Traffic(*totals)

    def exchange[V](
        self, sent: list[list[MessageBatch]], value_type: np.dtype, vote: V
    ) -> tuple[list[list[MessageBatch]], list[V]]:
        """A collective. Return the batches for each local partition, and each worker's `vote`."""
        communicator, rank = self._communicator, self._communicator.rank
        by_worker: list[list[MessageBatch]] = [[] for _ in range(communicator.size)]
        for batches in sent:
            for batch in batches:
                by_worker[self._partition_workers[batch.receiver]].append(batch)
        votes = [vote]
        if len(by_worker) > 1 and not self.is_single_partition:
            local_batches, by_worker[rank] = by_worker[rank], []
            received = communicator.all_to_all([(vote, _pack_batches(b)) for b in by_worker])
            votes = [worker_vote for worker_vote, _ in received]
            by_worker = [_unpack_batches(groups, value_type) for _, groups in received]
            by_worker[rank] = local_batches
        by_partition: list[list[MessageBatch]] = [[] for _ in range(self._local_partition_count)]
        for batches in by_worker:
            for batch in batches:
                by_partition[batch.receiver - self._first_partition].append(batch)
        return by_partition, votes


def _pack_batches(batches: list[MessageBatch]) -> list[_PackedBatches]:
    """Concatenate each run of small batches. A large batch stays apart, and so is not copied."""
    groups: list[list[MessageBatch]] = []
    for batch in batches:
        if not groups or _is_large(batch) or _is_large(groups[-1][-1]):
            groups.append([])
        groups[-1].append(batch)
    return [_pack_group(group) for group in groups]


def _is_large(batch: MessageBatch) -> bool:
    return batch.values is not None and batch.values.nbytes >= MIN_OUT_OF_BAND_BYTES


def _pack_group(batches: list[MessageBatch]) -> _PackedBatches:
    headers = [
        (int(kind), sender, receiver, *(-1 if array is None else len(array) for array in arrays))
        for kind, sender, receiver, *arrays in batches
    ]
    targets = [batch.targets for batch in batches if batch.targets is not None]
    values = [batch.values.view(np.uint8) for batch in batches if batch.values is not None]
    return _PackedBatches(
        headers, concatenate_arrays(targets, np.uint32), concatenate_arrays(values, np.uint8)
    )


def _unpack_batches(groups: list[_PackedBatches], value_type: np.dtype) -> list[MessageBatch]:
    """Return the batches in their original order, as views of the received arrays."""
    batches = []
    for headers, all_targets, value_bytes in groups:
        all_values = value_bytes.view(value_type)
        for kind, sender, receiver, target_count, value_count in headers:
            targets = values = None
            if target_count >= 0:
                targets, all_targets = all_targets[:target_count], all_targets[target_count:]
            if value_count >= 0:
                values, all_values = all_values[:value_count], all_values[value_count:]
            batches.append(MessageBatch(kind, sender, receiver, targets, values))
    return batches
