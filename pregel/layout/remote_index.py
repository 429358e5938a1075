"""Distributed scatter and gather: sends rows to the workers that own them, and returns replies.

Every method that takes or uses a communicator is a collective.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from pregel.layout.counting_sort import (
    compute_key_offsets,
    compute_offsets,
    concatenate_arrays,
    sort_by_key,
    split_at_offsets,
    unsort_by_key,
)
from pregel.layout.ids import take_ids
from pregel.runtime.communicator import Communicator
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import allocate_lookup_table
from pregel.runtime.storage import IN_MEMORY, ArrayStorage
from pregel_jit import no_alloc_kernel

_MAX_LINEAR_SEARCH = 8  # segments, up to which comparisons beat a binary search's branch misses


@dataclass(frozen=True)
class ExchangePlan:
    """A reusable all-to-all pattern, with a destination worker for each row.

    With one worker every exchange is the identity, and the arrays are empty.
    """

    destinations: np.ndarray  # uint16
    send_offsets: np.ndarray  # of each destination, among the rows sorted by destination
    receive_offsets: np.ndarray  # of each sender among the received rows
    storage: ArrayStorage = IN_MEMORY  # of the arrays that exchanges produce

    def send[T: (np.ndarray, pa.Array)](self, communicator: Communicator, column: T) -> T:
        """Send a value for each row. Return the received values, in order of sender."""
        if communicator.size == 1:
            return column
        return _concatenate(
            _send_rows(communicator, column, self.destinations, self.send_offsets, self.storage),
            self.storage,
        )

    def reply[T: (np.ndarray, pa.Array)](self, communicator: Communicator, replies: T) -> T:
        """Send a reply for each received row. Return the reply to each of this worker's rows."""
        if communicator.size == 1:
            return replies
        parts = [replies[start:end] for start, end in pairwise(self.receive_offsets)]
        if isinstance(replies, pa.Array):  # a slice would be serialized with its whole buffer
            parts = [pa.concat_arrays([part]) for part in parts]
        received = _concatenate(communicator.all_to_all(parts), self.storage)
        if (words := _view_as_words(received)) is not None:
            return unsort_by_key(words, self.destinations, self.send_offsets, self.storage).view(
                received.dtype
            )
        positions = unsort_by_key(np.arange(len(received)), self.destinations, self.send_offsets)
        return _take(received, positions)


def plan_exchange[T: (np.ndarray, pa.Array)](
    communicator: Communicator,
    column: T,
    destinations: np.ndarray | None,
    storage: ArrayStorage = IN_MEMORY,
) -> tuple[ExchangePlan, T]:
    """Send each row of `column` to its worker in `destinations`, which one worker may omit.

    Return the plan for further columns, and the received rows.
    """
    if destinations is None or communicator.size == 1:
        empty = np.empty(0, np.int64)
        return ExchangePlan(empty, empty, empty, storage), column
    destinations = storage.retain(destinations.astype(np.uint16, copy=False))
    offsets = compute_key_offsets(destinations, communicator.size)
    received = _send_rows(communicator, column, destinations, offsets, storage)
    plan = ExchangePlan(
        destinations, offsets, compute_offsets([len(part) for part in received]), storage
    )
    return plan, _concatenate(received, storage)


@dataclass(frozen=True)
class RemoteIndex:
    """Indices into an array that is range-partitioned among the workers, as PETSc's VecScatter."""

    plan: ExchangePlan
    requested: np.ndarray  # the indices that all workers asked of this one, relative to its range
    local_size: int  # of this worker's range

    @classmethod
    def build(
        cls,
        communicator: Communicator,
        offsets: np.ndarray,
        indices: np.ndarray,
        storage: ArrayStorage = IN_MEMORY,
    ) -> RemoteIndex:
        """Index an array of which worker w holds the range `offsets[w]:offsets[w + 1]`."""
        owners = find_segments(offsets, indices) if communicator.size > 1 else None
        plan, received = plan_exchange(communicator, indices, owners, storage)
        start, end = offsets[communicator.rank : communicator.rank + 2]
        if start:  # then there are several workers, and `received` is a new array
            received -= start
        return cls(plan, received, int(end - start))

    def retain(self, storage: ArrayStorage) -> RemoteIndex:
        """Return this index with its arrays in `storage`."""
        plan = replace(
            self.plan, destinations=storage.retain(self.plan.destinations), storage=storage
        )
        return RemoteIndex(plan, storage.retain(self.requested), self.local_size)

    def gather[T: (np.ndarray, pa.Array)](self, communicator: Communicator, local_array: T) -> T:
        """Return the element at each index. `local_array` is this worker's range of the array."""
        return self.plan.reply(communicator, _take(local_array, self.requested, self.plan.storage))

    def scatter(self, communicator: Communicator, values: np.ndarray) -> np.ndarray:
        """Write a value at each index, and return this worker's range. Indices must cover it."""
        local_array = allocate_lookup_table(self.local_size, values.dtype)
        local_array[self.requested] = self.plan.send(communicator, values)
        return local_array

    def scatter_add(self, communicator: Communicator, values: np.ndarray) -> np.ndarray:
        """Add a value at each index of a zero array, and return this worker's range in 64 bits."""
        received = self.plan.send(communicator, values)
        sums = np.zeros(self.local_size, np.result_type(received, np.int64))
        _add_at_indices(sums, self.requested, received.astype(sums.dtype, copy=False))
        return sums


@dataclass(frozen=True)
class SegmentedIndex:
    """A `RemoteIndex` for several index arrays. A single worker handles them on its threads."""

    context: WorkerContext
    sizes: list[int]  # of the segments
    plan: ExchangePlan | None  # None for a single worker
    requested: list[np.ndarray]  # as in `RemoteIndex`, in any number of parts
    local_size: int

    @classmethod
    def build(
        cls, context: WorkerContext, offsets: np.ndarray, segments: list[np.ndarray]
    ) -> SegmentedIndex:
        """Index an array of which worker w holds the range `offsets[w]:offsets[w + 1]`."""
        sizes = list(map(len, segments))
        if context.communicator.size == 1:
            return cls(context, sizes, None, list(segments), int(offsets[-1]))
        indices = concatenate_arrays(segments, np.int64, context.storage)
        index = RemoteIndex.build(context.communicator, offsets, indices, context.storage)
        return cls(context, sizes, index.plan, [index.requested], index.local_size)

    def send(self, segments: list[np.ndarray], dtype: DTypeLike) -> list[np.ndarray]:
        """Send a value for each index to its owner. The result is aligned with `requested`."""
        if self.plan is None:
            return segments
        return [
            self.plan.send(
                self.context.communicator, concatenate_arrays(segments, dtype, self.context.storage)
            )
        ]

    def gather(self, local_array: np.ndarray) -> list[np.ndarray]:
        """Return the elements at each segment's indices, in the context's storage."""
        take_elements = partial(_take, local_array, storage=self.context.storage)
        parts = self.context.thread_pool.map(take_elements, self.requested)
        if self.plan is None:
            return parts
        values = self.plan.reply(self.context.communicator, parts.pop())
        return split_at_offsets(values, compute_offsets(self.sizes))

    def sum_received(self, received: list[np.ndarray], dtype: DTypeLike) -> np.ndarray:
        """Return the sum at each local index of the values that `send` returned."""
        sums = allocate_lookup_table(self.local_size, dtype)
        for indices, values in zip(self.requested, received, strict=True):
            _add_at_indices(sums, indices, values)
        return sums


def find_segments(offsets: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return, for each index, the i such that it lies in `offsets[i]:offsets[i + 1]`, as uint16."""
    if len(offsets) - 1 > _MAX_LINEAR_SEARCH:
        return (np.searchsorted(offsets[1:-1], indices, "right")).astype(np.uint16)
    segments = np.zeros(len(indices), np.uint16)
    for offset in offsets[1:-1]:
        segments += indices >= offset
    return segments


def _send_rows[T: (np.ndarray, pa.Array)](
    communicator: Communicator,
    column: T,
    destinations: np.ndarray,
    offsets: np.ndarray,
    storage: ArrayStorage,
) -> list[T]:
    if (words := _view_as_words(column)) is not None:
        sorted_column = sort_by_key(words, destinations, offsets, storage).view(column.dtype)
        return communicator.all_to_all(split_at_offsets(sorted_column, offsets))
    order = sort_by_key(np.arange(len(column)), destinations, offsets)
    return communicator.all_to_all(
        [_take(column, rows) for rows in split_at_offsets(order, offsets)]
    )


def _view_as_words(column: np.ndarray | pa.Array) -> np.ndarray | None:
    """Return a column of scalars as integers, so that few kernels serve all types, or else None."""
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf":
        return np.require(column, requirements=["C", "W"]).view(f"i{column.itemsize}")
    return None


def _concatenate[T: (np.ndarray, pa.Array)](parts: list[T], storage: ArrayStorage) -> T:
    return (
        pa.concat_arrays(parts)
        if isinstance(parts[0], pa.Array)
        else concatenate_arrays(parts, storage=storage)
    )


def _take[T: (np.ndarray, pa.Array)](
    column: T, rows: np.ndarray, storage: ArrayStorage = IN_MEMORY
) -> T:
    if isinstance(column, np.ndarray) and column.ndim == 1:
        output = storage.allocate(len(rows), column.dtype)
        return column.take(rows, out=output, mode="wrap")  # "raise" would buffer the output
    return take_ids(column, rows) if isinstance(column, pa.Array) else column.take(rows, axis=0)


@no_alloc_kernel
def _add_at_indices(sums: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(values)):
        if values[row]:
            sums[np.uint64(indices[row])] += values[row]
