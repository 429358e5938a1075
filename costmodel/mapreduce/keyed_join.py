"""The cost of a join on a key: a reducer per key, and a grid of reducers for a heavy key.

With no heavy key, r = 1 and the communication cost is 2(|R| + |S|). A heavy key's rows exceed one
reducer's memory. Its left rows are split into a chunks and its right rows into b, with a reducer
for each of the a·b pairs of chunks.
"""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Self

import numpy as np

from costmodel.mapreduce.grouped_jobs import get_even_sizes
from costmodel.mapreduce.plans import Plan, ReducerTooLargeError, TooManyReducersError
from costmodel.replication import Replication


@dataclass(frozen=True)
class JoinSide:
    """The statistics of one input table, as arrays with an entry per key."""

    row_counts: np.ndarray
    row_bytes: np.ndarray  # of the key's widest row
    null_key_count: int = 0  # rows that are read, but sent to no reducer


@dataclass(frozen=True)
class Join:
    """The cost model of a join whose row counts per key are known."""

    left: JoinSide
    right: JoinSide
    multiplicities: np.ndarray  # the number of identical keys that each entry represents
    index_bytes: int = 0  # a reducer's overhead per row
    working_bytes: int = 0  # a reducer's fixed overhead

    @classmethod
    def from_uniform_keys(cls, left_rows: int, right_rows: int, keys: int, row_bytes: int) -> Self:
        """Return a join whose rows are distributed uniformly over `keys`."""
        ends = sorted({0, left_rows % keys, right_rows % keys, keys})
        left, right = (
            JoinSide(
                row_counts=np.array([rows // keys + (end <= rows % keys) for end in ends[1:]]),
                row_bytes=np.full(len(ends) - 1, row_bytes),
            )
            for rows in (left_rows, right_rows)
        )
        return cls(left, right, np.array([end - start for start, end in pairwise(ends)]))

    def get_key_bytes(self) -> np.ndarray:
        """Return the memory that each key's rows need in one reducer."""
        left, right = (
            side.row_counts * (side.row_bytes + float(self.index_bytes))
            for side in (self.left, self.right)
        )
        return left + right

    def split_heavy_keys(
        self, memory: float, max_reducers: float = math.inf
    ) -> dict[int, tuple[int, int]]:
        """Return each heavy key's left and right chunk counts that fit with the fewest copies."""
        capacity = memory - self.working_bytes
        pair_bytes = sum(
            np.where(side.row_counts, side.row_bytes + self.index_bytes, 0)
            for side in (self.left, self.right)
        )
        if (required_bytes := int(np.max(pair_bytes, initial=0))) > capacity:
            raise ReducerTooLargeError(required_bytes + self.working_bytes)
        grids, reducer_count = {}, 0
        for key in np.flatnonzero(self.get_key_bytes() > capacity).tolist():
            grids[key] = _find_grid(
                *self._get_row_counts(key), *self._get_widths(key), int(capacity)
            )
            reducer_count += math.prod(grids[key]) * int(self.multiplicities[key])
            if reducer_count > max_reducers:
                raise TooManyReducersError(reducer_count)
        return grids

    def build_plan(self, memory: float = math.inf, max_reducers: float = math.inf) -> Plan:
        """Return the plan that fits in `memory`. Its `groups` is the maximum chunk count."""
        grids, weights = self.split_heavy_keys(memory, max_reducers), self.multiplicities
        is_light = np.ones(len(weights), bool)
        is_light[list(grids)] = False
        key_sizes = self.left.row_counts + self.right.row_counts
        sizes = np.unique(key_sizes)
        counts = np.bincount(sizes.searchsorted(key_sizes), weights * is_light).astype(np.int64)
        histogram = Counter(dict(zip(sizes.tolist(), counts.tolist(), strict=True)))
        peak_bytes = int(self.get_key_bytes().max(where=is_light, initial=0))
        for key, grid in grids.items():
            lefts, rights = map(get_even_sizes, self._get_row_counts(key), grid, strict=True)
            for left, right in product(lefts, rights):
                histogram[left + right] += lefts[left] * rights[right] * int(weights[key])
            left_width, right_width = self._get_widths(key)
            peak_bytes = max(peak_bytes, max(lefts) * left_width + max(rights) * right_width)

        input_count = bytes_moved = 0
        for index, side in enumerate((self.left, self.right)):
            copies = np.ones(len(weights))
            copies[list(grids)] = [grid[1 - index] for grid in grids.values()]
            input_count += int(side.row_counts @ weights) + side.null_key_count
            bytes_moved += int(((1 + copies) * side.row_counts * side.row_bytes) @ weights)
        return Plan(
            stages=(Replication.from_histogram(input_count, histogram),),
            bytes_moved=bytes_moved,
            method="by key",
            groups=max(map(max, grids.values()), default=1),
            reducer_bytes=peak_bytes + self.working_bytes,
        )

    def list_plans(self, max_reducers: float = math.inf) -> list[Plan]:
        """Return the plan that splits no key, then plans that each halve the memory."""
        plans = [self.build_plan()]
        with contextlib.suppress(ReducerTooLargeError, TooManyReducersError):
            while capacity := (plans[-1].reducer_bytes - self.working_bytes) // 2:
                plans.append(self.build_plan(capacity + self.working_bytes, max_reducers))
        return plans

    def _get_row_counts(self, key: int) -> tuple[int, int]:
        return int(self.left.row_counts[key]), int(self.right.row_counts[key])

    def _get_widths(self, key: int) -> tuple[int, int]:
        left, right = int(self.left.row_bytes[key]), int(self.right.row_bytes[key])
        return left + self.index_bytes, right + self.index_bytes


def _find_grid(
    left: int, right: int, left_width: int, right_width: int, capacity: int
) -> tuple[int, int]:
    """Return the chunk counts for `left` and `right` rows that minimize copies in `capacity`."""
    if not right:
        return -(-left // (capacity // left_width)), 1
    if not left:
        return 1, -(-right // (capacity // right_width))
    # Only about 2·sqrt(left) chunk counts give distinct chunk sizes.
    divisors = np.arange(1, math.isqrt(left) + 2)
    left_chunks = np.union1d(np.minimum(divisors, left), -(-left // divisors))
    right_size = (capacity - np.ceil(left / left_chunks) * left_width) // right_width
    left_chunks, right_size = left_chunks[right_size > 0], right_size[right_size > 0]
    right_chunks = np.ceil(right / right_size)
    best = np.argmin(left * right_chunks + float(right) * left_chunks)
    return int(left_chunks[best]), int(right_chunks[best])
