"""Selects the plan of least communication whose reducers fit in memory and occupy all cores.

More groups mean smaller reducers and more copies of each input, so the best plan of a method is
the feasible one with the fewest groups.

>>> from costmodel.mapreduce.grouped_jobs import SimilarityJoin
>>> plan = choose_plan(SimilarityJoin(item_count=10**6, item_bytes=10**6), memory=2 * 10**9)
>>> plan.groups, plan.bytes_moved
(1000, 1001000000000000)
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from costmodel.replication import Replication


class ReducerTooLargeError(ValueError):
    """No plan with the given options has reducers that fit in memory."""

    def __init__(self, required_bytes: int) -> None:
        super().__init__(f"a reducer needs at least {required_bytes:,} bytes")
        self.required_bytes = required_bytes


class TooManyReducersError(ValueError):
    """Every plan that might fit has more reducers than allowed."""

    def __init__(self, reducer_count: int) -> None:
        super().__init__(f"the plan needs at least {reducer_count:,} reducers")
        self.reducer_count = reducer_count


@dataclass(frozen=True)
class Cost:
    """A job's traffic. The rate, reducer size and reducer count are those of its first stage."""

    stages: tuple[Replication, ...]
    bytes_moved: int  # the communication cost, in bytes

    @property
    def replication_rate(self) -> float:
        return self.stages[0].replication_rate

    @property
    def reducer_size(self) -> int:
        return self.stages[0].reducer_size

    @property
    def reducers(self) -> int:
        return self.stages[0].reducers

    @property
    def communication_cost(self) -> int:
        """The input items of all stages. Outputs are not counted."""
        return sum(stage.communication_cost for stage in self.stages)

    def seconds(self, bandwidth: float) -> float:
        """Return the transfer time at `bandwidth` bytes per second."""
        return self.bytes_moved / bandwidth


@dataclass(frozen=True)
class Plan(Cost):
    """One way to run a job, and its predicted cost."""

    method: str
    groups: int
    reducer_bytes: int  # the peak memory of the largest reducer


class GroupedJob(Protocol):
    """A job whose inputs can be split into any number of groups, by one or more methods."""

    @property
    def methods(self) -> tuple[str, ...]: ...

    def get_max_groups(self, method: str) -> int:
        """Return the group count at which every group is a single item, row or column."""

    def count_reducers(self, method: str, groups: int) -> int:
        """Return the first stage's reducer count, without the cost of building the plan."""

    def build_plan(self, method: str, groups: int) -> Plan: ...


def choose_plan(
    job: GroupedJob,
    *,
    memory: float = math.inf,
    cores: int = 1,
    method: str | None = None,
    groups: int | None = None,
    max_reducers: float = math.inf,
) -> Plan:
    """Return the plan with the least communication that fits in `memory` bytes per reducer.

    It has at least `cores` reducers if the job is large enough. `method` and `groups`, if given,
    must be valid, and fix those choices. `groups` is clamped to the job's maximum.
    Raises ReducerTooLargeError or TooManyReducersError if no plan is feasible.
    """
    feasible_plans, excess_bytes, excess_counts = [], [], []
    for name in [method] if method else job.methods:
        group_count = groups or _find_min_groups(job, name, memory, cores, max_reducers)
        group_count = min(group_count, job.get_max_groups(name))
        if (reducer_count := job.count_reducers(name, group_count)) > max_reducers:
            excess_counts.append(reducer_count)
        elif (plan := job.build_plan(name, group_count)).reducer_bytes > memory:
            excess_bytes.append(plan.reducer_bytes)
        else:
            feasible_plans.append(plan)
    if feasible_plans:
        return min(feasible_plans, key=lambda p: (p.reducers < cores, p.communication_cost))
    if excess_counts:
        raise TooManyReducersError(min(excess_counts))
    raise ReducerTooLargeError(min(excess_bytes))


def list_plans(job: GroupedJob, max_reducers: float = math.inf) -> list[Plan]:
    """Return plans of each method, with log-spaced group counts from 1 to the maximum."""
    return [
        job.build_plan(method, groups)
        for method in job.methods
        for groups in sorted({round(g) for g in np.geomspace(1.0, job.get_max_groups(method), 25)})
        if job.count_reducers(method, groups) <= max_reducers
    ]


def _find_min_groups(
    job: GroupedJob, method: str, memory: float, cores: int, max_reducers: float
) -> int:
    """Return the least group count that is feasible or exceeds `max_reducers`, or the maximum."""

    def ends_search(groups: int) -> bool:
        reducer_count = job.count_reducers(method, groups)
        if reducer_count > max_reducers:  # building such a plan from data could be slow
            return True
        return reducer_count >= cores and job.build_plan(method, groups).reducer_bytes <= memory

    # An exponential search, since plans with few groups are the cheapest to build.
    low, high, maximum = 1, 1, job.get_max_groups(method)
    while high < maximum and not ends_search(high):
        low, high = high + 1, min(2 * high, maximum)
    return low + bisect_left(range(low, high), True, key=ends_search)
