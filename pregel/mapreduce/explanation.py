"""A job's selected plan and its alternatives, and planning from sizes without data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from costmodel.mapreduce.grouped_jobs import MatrixProduct, SimilarityJoin
from costmodel.mapreduce.keyed_join import Join
from costmodel.mapreduce.plans import GroupedJob, Plan, choose_plan, list_plans
from pregel.errors import InputError
from pregel.io.paths import AnyPath
from pregel.io.writing import PLOT_SUFFIXES, check_output, get_suffix, open_atomic_file
from pregel.mapreduce.limits import translate_planning_errors
from pregel.units import parse_bytes
from pregel.validation import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Explanation:
    """The selected `plan`, and the `memory` limit per reducer in bytes."""

    plan: Plan
    memory: float
    list_alternatives: Callable[[], list[Plan]]

    def plot(self, path: AnyPath | None = None) -> Figure:
        """Return a figure of replication rate against reducer size.

        If `path` is given, also write the figure to that .png, .svg or .pdf file.
        """
        from costmodel.mapreduce.tradeoff_plot import plot_tradeoff

        figure = plot_tradeoff(self.list_alternatives(), self.plan, memory=self.memory)
        if path is not None:
            with open_atomic_file(check_output(path, suffixes=PLOT_SUFFIXES)) as file:
                figure.savefig(file, format=get_suffix(path)[1:], dpi=150)
        return figure


def plan_grouped_job(
    job: GroupedJob,
    memory: float,
    *,
    cores: int,
    groups: int | None,
    method: str | None = None,
    max_reducers: float = math.inf,
) -> Explanation:
    """Validate the user's `groups` and `method`, and select a plan with `choose_plan`."""
    if method is not None and method not in job.methods:
        raise InputError(f"method must be {' or '.join(job.methods)}, not {method!r}")
    groups = check_count("groups", groups, 1)
    with translate_planning_errors(memory, groups):
        plan = choose_plan(
            job, memory=memory, cores=cores, method=method, groups=groups, max_reducers=max_reducers
        )
    return Explanation(plan, memory, partial(list_plans, job, max_reducers))


def plan_join(job: Join, memory: float, max_reducers: float = math.inf) -> Explanation:
    """Return the job's cheapest plan in which each reducer needs at most `memory` bytes."""
    with translate_planning_errors(memory):
        plan = job.build_plan(memory, max_reducers)
    return Explanation(plan, memory, partial(job.list_plans, max_reducers))


def explain_similarity_join(
    items: int,
    item_size: int | str,
    *,
    groups: int | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
) -> Explanation:
    """Plan a similarity join without data. Only a reducer's inputs count against `memory`.

    >>> explain_similarity_join(1_000_000, "1MB", memory="2GB").plan.groups
    1000
    """
    job = SimilarityJoin(check_count("items", items, 1), parse_bytes(item_size))
    cores = check_count("workers", workers, 1) or 1
    return plan_grouped_job(job, _parse_limit(memory), cores=cores, groups=groups)


def explain_matmul(
    shape: Sequence[int],
    item_size: int | str = 8,
    *,
    method: str | None = None,
    groups: int | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
) -> Explanation:
    """Plan the product of dense m x k and k x n matrices without data, from `shape` (m, k, n)."""
    if len(shape) != 3:
        raise InputError(f"shape must be (m, k, n), for m x k by k x n, not {shape!r}")
    rows, inner, columns = (check_count("each length in shape", length, 1) for length in shape)
    job = MatrixProduct(rows, inner, columns, parse_bytes(item_size))
    cores = check_count("workers", workers, 1) or 1
    return plan_grouped_job(job, _parse_limit(memory), cores=cores, groups=groups, method=method)


def explain_join(
    left_rows: int,
    right_rows: int,
    item_size: int | str,
    *,
    keys: int,
    memory: int | str | None = None,
) -> Explanation:
    """Plan a join without data, for rows of `item_size` distributed uniformly over `keys`."""
    row_counts = check_count("left_rows", left_rows, 1), check_count("right_rows", right_rows, 1)
    job = Join.from_uniform_keys(*row_counts, check_count("keys", keys, 1), parse_bytes(item_size))
    return plan_join(job, _parse_limit(memory))


def _parse_limit(memory: int | str | None) -> float:
    return math.inf if memory is None else parse_bytes(memory)
