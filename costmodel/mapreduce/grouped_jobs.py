"""The cost of a similarity join and of a dense matrix product, from their sizes alone.

Counts are exact for any size and group count. docs/mapreduce.md has their closed forms, which
follow M. Özdal's lecture on MapReduce complexity (Bilkent CS 425).
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import combinations, product

from costmodel.mapreduce.plans import Plan
from costmodel.replication import Histogram, Replication

type Offsets = list[int]  # the start of each group, then the end of the last


def get_even_offsets(item_count: int, group_count: int) -> Offsets:
    """Return the offsets of groups whose sizes differ by at most one."""
    return [item_count * group // group_count for group in range(group_count + 1)]


def get_even_sizes(item_count: int, group_count: int) -> Histogram:
    """Return the histogram of the sizes of the groups from `get_even_offsets`."""
    size, remainder = divmod(item_count, group_count)
    return {size: group_count - remainder} | ({size + 1: remainder} if remainder else {})


@dataclass(frozen=True)
class SimilarityJoin:
    """Compares all pairs of items, with a reducer for each unordered pair of groups.

    A group of one item has no pair within it, so it gets no reducer of its own. That makes
    `groups=item_count` the reducer-per-pair form.
    """

    item_count: int
    item_bytes: int = 1
    working_bytes: int = 0  # a reducer's memory besides its inputs

    methods = ("grouped",)

    def get_max_groups(self, method: str) -> int:
        return max(self.item_count, 1)

    def count_reducers(self, method: str, groups: int) -> int:
        return self.build_plan(method, groups).reducers

    def build_plan(self, method: str, groups: int) -> Plan:
        sizes = get_even_sizes(self.item_count, groups)
        histogram = Counter({size: count for size, count in sizes.items() if size > 1})
        for size, count in sizes.items():
            histogram[2 * size] += math.comb(count, 2)
        for first, second in combinations(sizes, 2):
            histogram[first + second] += sizes[first] * sizes[second]
        stage = Replication.from_histogram(self.item_count, histogram)
        return Plan(
            stages=(stage,),
            bytes_moved=stage.communication_cost * self.item_bytes,
            method=method,
            groups=groups,
            reducer_bytes=stage.reducer_size * self.item_bytes + self.working_bytes,
        )


@dataclass
class MatrixProduct:
    """Multiplies `rows` x `inner` by `inner` x `columns`. An item is a cell.

    "1d" has a reducer for each row stripe and column stripe; with a group per row and column, that
    is the reducer-per-cell form. "2d" splits the inner dimension too, and sums in a second stage.
    """

    rows: int
    inner: int
    columns: int
    item_bytes: int = 8

    methods = ("1d", "2d")

    def get_grid(self, method: str, groups: int) -> tuple[int, int, int]:
        """Return the group counts along the rows, the inner dimension and the columns."""
        rows, inner, columns = (
            max(min(groups, length), 1) for length in (self.rows, self.inner, self.columns)
        )
        return rows, inner if method == "2d" else 1, columns

    def get_offsets(self, method: str, groups: int) -> list[Offsets]:
        """Return the group offsets along the rows, the inner dimension and the columns."""
        lengths = self.rows, self.inner, self.columns
        return list(map(get_even_offsets, lengths, self.get_grid(method, groups), strict=True))

    def get_max_groups(self, method: str) -> int:
        return max(self.rows, self.inner if method == "2d" else 1, self.columns, 1)

    def count_reducers(self, method: str, groups: int) -> int:
        return math.prod(self.get_grid(method, groups))

    def build_plan(self, method: str, groups: int) -> Plan:
        grid = self.get_grid(method, groups)
        rows, inner, columns = map(
            get_even_sizes, (self.rows, self.inner, self.columns), grid, strict=True
        )
        histogram: Counter[int] = Counter()
        for height, depth, width in product(rows, inner, columns):
            histogram[(height + width) * depth] += rows[height] * inner[depth] * columns[width]
        stages = [Replication.from_histogram((self.rows + self.columns) * self.inner, histogram)]
        block_size = max(rows) * max(columns)
        peak_items = stages[0].reducer_size + block_size
        if method == "2d":
            stages.append(Replication.for_later_stage({grid[1]: self.rows * self.columns}))
            peak_items = max(
                peak_items, 2 * block_size
            )  # the running sum, and one partial block at a time
        return Plan(
            stages=tuple(stages),
            bytes_moved=sum(stage.communication_cost for stage in stages) * self.item_bytes,
            method=method,
            groups=groups,
            reducer_bytes=peak_items * self.item_bytes,
        )
