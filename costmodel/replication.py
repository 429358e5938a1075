"""Replication rate and reducer size (Afrati, Ullman et al., PVLDB 2013).

A map sends each input to some reducers. In a vertex cut the inputs are vertices and the reducers
are partitions, so the rate is the replication factor and the size that of the largest partition.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

type Histogram = Mapping[int, int]  # size -> the number of reducers or groups of that size


def build_histogram(sizes: ArrayLike) -> Histogram:
    distinct_sizes, counts = np.unique(sizes, return_counts=True)
    return dict(zip(distinct_sizes.tolist(), counts.tolist(), strict=True))


@dataclass(frozen=True)
class Replication:
    """The traffic of one MapReduce stage, in items."""

    replication_rate: float  # r: copies sent per input
    reducer_size: int  # q: the maximum input count of a reducer
    reducers: int  # the number of non-empty reducers
    communication_cost: int  # the input of the map plus the input of every reducer

    @classmethod
    def of(cls, input_count: int, reducer_sizes: ArrayLike) -> Self:
        """Return the cost of a stage whose reducer i receives `reducer_sizes[i]` of the inputs."""
        return cls.from_histogram(input_count, build_histogram(reducer_sizes))

    @classmethod
    def from_histogram(cls, input_count: int, reducer_sizes: Histogram) -> Self:
        """Like `of`, for reducers too numerous to list."""
        sizes = {int(size): int(count) for size, count in reducer_sizes.items() if size and count}
        copy_count = sum(size * count for size, count in sizes.items())
        return cls(
            replication_rate=copy_count / input_count if input_count else 0.0,
            reducer_size=max(sizes, default=0),
            reducers=sum(sizes.values()),
            communication_cost=int(input_count) + copy_count,
        )

    @classmethod
    def for_later_stage(cls, reducer_sizes: Histogram) -> Self:
        """Return the cost of a stage without a map: each earlier output goes to one reducer."""
        input_count = sum(int(size) * int(count) for size, count in reducer_sizes.items())
        return replace(
            cls.from_histogram(input_count, reducer_sizes), communication_cost=input_count
        )
