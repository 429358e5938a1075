"""The arrays that a run allocates for one partition, and the combiner that writes to them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pregel.compiler.binding import BoundProgram
from pregel.compiler.template_api import APPLIES_TO_ALL, Message, load_message, merge, store_message
from pregel.layout.csr import EdgeDirections
from pregel.layout.partition import MasterColumn, Partition
from pregel.runtime.storage import ArrayStorage
from pregel_jit.intrinsics import CACHE_LINE_BYTES

STAYS_ACTIVE = 2  # in `has_message`: the vertex is active whatever the apply phase returns
ALREADY_APPLIED = 3  # the vertex is active too, and its slot holds no message
_LOW_MEAN_DEGREE = 7
_CACHED_BYTES = 1 << 19  # of masters, which stay in cache between the passes over their fields
_PADDING_BYTES = 2 * CACHE_LINE_BYTES  # some processors fetch lines in pairs


class MessageBuffer(NamedTuple):
    """A sparse accumulator over the replicas. A program with a default uses only `messages`."""

    messages: np.ndarray
    has_message: np.ndarray  # 0, 1, STAYS_ACTIVE or ALREADY_APPLIED
    receivers: np.ndarray  # the replicas that have a message; their count is passed separately


@dataclass(slots=True)
class Frontier:
    """The active replicas: the first `count` of `buffer`, which is not filled if all are active."""

    buffer: np.ndarray
    count: int = 0

    @property
    def vertices(self) -> np.ndarray:
        return self.buffer[: self.count]

    @property
    def is_full(self) -> bool:
        return self.count == len(self.buffer)


@dataclass(frozen=True, kw_only=True)
class PartitionBuffers:
    """The mutable state of one partition during a run."""

    masters: np.ndarray  # the whole state of each master
    replicas: np.ndarray  # the fields that `send` reads, for each master and mirror
    inbox: MessageBuffer
    run: np.ndarray  # one record: the parameters and aggregators

    @classmethod
    def allocate(
        cls, bound: BoundProgram, partition: Partition, storage: ArrayStorage
    ) -> PartitionBuffers:
        """Return buffers with no message. `load_masters` and `start` initialize the vertices."""
        count, program = partition.replica_count, bound.program
        has_wavefront = program.monotone and has_low_degrees(partition, bound.directions)

        def allocate_aligned(count: int, dtype: np.dtype) -> np.ndarray:
            """Start at a cache line, so that a vector spans as few lines as it can."""
            is_random_access = has_wavefront or dtype.itemsize >= CACHE_LINE_BYTES
            padded = storage.allocate_scratch(
                count * dtype.itemsize + _PADDING_BYTES, np.uint8, is_random_access=is_random_access
            )
            return np.frombuffer(padded, dtype, count, -padded.ctypes.data % _PADDING_BYTES)

        replicas = allocate_aligned(count, bound.replica_type)
        shares_state = bound.can_share_state and not storage.is_spilling  # which frees the replicas
        return cls(
            masters=replicas[: partition.master_count]
            if shares_state
            else allocate_aligned(partition.master_count, bound.state_type),
            replicas=replicas,
            inbox=MessageBuffer(
                allocate_aligned(count, program.message_type),
                np.zeros(count, np.uint8),
                storage.allocate_scratch(count, np.uint32),
            ),
            run=allocate_unshared(1, program.run_type),
        )

    def load_masters(self, columns: dict[str, MasterColumn]) -> None:
        """Initialize the masters: these fields from their columns, and the others to zero."""
        row_count = max(1, _CACHED_BYTES // self.masters.itemsize)
        for start in range(0, len(self.masters), row_count):
            rows = slice(start, start + row_count)
            self.masters[rows].view(np.uint8).fill(0)
            for name, column in columns.items():
                self.masters[name][rows] = column[rows]


def has_low_degrees(partition: Partition, directions: EdgeDirections) -> bool:
    """Return whether a search is likely to advance as a thin wavefront, for many hops."""
    edge_count = len(partition.tiles) * len(directions.passes)
    return edge_count < _LOW_MEAN_DEGREE * partition.replica_count


def allocate_unshared(count: int, dtype: DTypeLike) -> np.ndarray:
    """Return zeros that have their own cache lines, for a thread that writes them constantly."""
    padded = np.zeros(2 * _PADDING_BYTES + count * np.dtype(dtype).itemsize, np.uint8)
    return np.frombuffer(padded, dtype, count, _PADDING_BYTES)


def combine_message(
    inbox: MessageBuffer, receiver_count: int, receiver: int, message: Message
) -> int:
    """Template helper: merge `message` into the receiver's slot. Return the new receiver count."""
    messages, has_message, _ = inbox
    if APPLIES_TO_ALL or has_message[receiver]:
        store_message(messages, receiver, merge(load_message(messages, receiver), message))
        return receiver_count
    store_message(messages, receiver, message)
    return add_receiver(inbox, receiver_count, receiver)


def add_receiver(inbox: MessageBuffer, receiver_count: int, receiver: int) -> int:
    """Template helper: record that `receiver` has its first message. Return the new count."""
    inbox.has_message[receiver] = 1
    inbox.receivers[np.uint64(receiver_count)] = receiver
    return receiver_count + 1
