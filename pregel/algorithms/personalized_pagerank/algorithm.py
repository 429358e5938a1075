"""The public function: checks the seed sets, and runs them in batches."""

import collections
import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from costmodel.frontiers import RandomWalkStats
from pregel.algorithms.arguments import check_weights, list_ids
from pregel.algorithms.chebyshev import compute_momentum_rate
from pregel.algorithms.pagerank import GeometricConvergence
from pregel.algorithms.personalized_pagerank.outputs import get_local_rows, select_top, split_ranks
from pregel.algorithms.personalized_pagerank.program import build_program
from pregel.algorithms.personalized_pagerank.schedule import (
    MAX_FIXED_POINT_ITEMS,
    MIN_PROBE_SUPERSTEPS,
    build_initial_parameters,
)
from pregel.algorithms.power_iteration import get_iteration_limit
from pregel.errors import InputError
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.operators import derive_columns, reduce_columns, run_table_operator
from pregel.planning.convergence import SuperstepEstimate
from pregel.request import RunRequest
from pregel.result import Result
from pregel.validation import check_count
from pregel.worker.result_tables import ColumnSpec

_VECTOR_LENGTHS = 4, 16, 32, 64  # few, since a program is compiled for each
_MAX_FIXED_POINT_DAMPING = 0.99  # more momentum would amplify the rounding of steps
_MIN_FIXED_POINT_TOL = 1e-6  # well above the rounding errors of the ranks, which are then float32


@run_exclusively
def personalized_pagerank(
    graph: Graph,
    seed_sets: Mapping[Any, Iterable[Any]] | Iterable[Any],
    *,
    top: int | None = None,
    damping: float = 0.85,
    tol: float = 1e-6,
    iterations: int | None = None,
    weighted: bool = True,
    **options: Unpack[RunOptions],
) -> Result:
    """Return a PageRank for each seed set, as id and a column pagerank_NAME for each.

    Each is the `pagerank` that teleports uniformly to its seeds. One run covers up to 64 sets.

    Parameters
    ----------
    seed_sets
        A dict from a name to a list of ids, or a list of ids, each of which is a set of its own.
    top
        Return instead the columns seed_set, id and pagerank: for each set, this many vertices in
        order of rank. Ties go to the smaller id, and vertices of rank 0 are left out.
    damping, tol, iterations, weighted
        As for `pagerank`. A run ends when all its sets have converged.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 0), (2, 1)]) as graph:
    ...     ranks = pregel.personalized_pagerank(graph, {"a": [0], "b": [1, 2]}, top=1)
    ...     ranks.to_arrow().select(["seed_set", "id"]).to_pylist()
    [{'seed_set': 'a', 'id': 0}, {'seed_set': 'b', 'id': 1}]
    """
    seeds, top = _normalize_seed_sets(graph, seed_sets), check_count("top", top, 1)
    max_supersteps = get_iteration_limit(damping, tol, iterations)
    weighted = check_weights(graph, weighted)
    item_count = graph.vertex_count + graph.edge_count * (1 if graph.directed else 2)
    is_fixed_point = (
        iterations is None
        and not weighted
        and damping <= _MAX_FIXED_POINT_DAMPING
        and tol >= _MIN_FIXED_POINT_TOL
        and item_count <= MAX_FIXED_POINT_ITEMS
    )
    parameters = {"damping": damping, "tol": tol if iterations is None else 0.0}
    parameters |= {"directed": graph.directed, "item_count": item_count}
    result, tables = None, []
    for names in itertools.batched(seeds, _VECTOR_LENGTHS[-1], strict=False):
        length = next(length for length in _VECTOR_LENGTHS if length >= len(names))
        memberships: dict[Any, np.uint64] = collections.defaultdict(np.uint64)
        for element, name in enumerate(names):
            for seed in seeds[name]:
                memberships[seed] |= np.uint64(1 << element)
        seed_counts = [len(seeds[name]) for name in names]
        request = RunRequest(
            program=build_program(length, weighted, is_fixed_point),
            identity=f"personalized-pagerank/3+{length}"
            + "+weighted" * weighted
            + "+fixed-point" * is_fixed_point,
            parameters=parameters | build_initial_parameters(seed_counts, length, is_fixed_point),
            given={"membership": memberships},
            supersteps=iterations,
            max_supersteps=max_supersteps and 2 * max_supersteps,  # momentum may diverge first
            convergence=_ScheduleConvergence(damping, tol, 1) if iterations is None else None,
            after=None if result is None else result.select(),
        )
        vectors = run_request(graph, request.with_options(options))
        if top is None:
            specs = {f"pagerank_{n}": ColumnSpec(f"pagerank_{n}", np.dtype(float)) for n in names}
            ranks = derive_columns(graph, vectors, partial(split_ranks, list(specs)), specs)
            result = ranks if result is None else result.join(ranks)
        else:
            tables.append(reduce_columns(graph, vectors, partial(select_top, names, top)))
            result = vectors
    assert result is not None
    if top is None:
        return result
    table = pa.concat_tables(tables)
    return run_table_operator(
        graph, result.report.algorithm, partial(get_local_rows, table), "pagerank", result
    )


def _normalize_seed_sets(graph: Graph, seed_sets: Any) -> dict[str, list[Any]]:
    """Return the distinct ids of each set by its name, or raise InputError."""
    if isinstance(seed_sets, list) and any(isinstance(seed, list | set) for seed in seed_sets):
        raise InputError("seed_sets lists sets; name them in a dict, as in {'a': [1, 2]}")
    if not isinstance(seed_sets, Mapping):
        seed_sets = {seed: [seed] for seed in list_ids(graph, "seed_sets", seed_sets)}
    if not seed_sets:
        raise InputError("seed_sets is empty; give at least one set")
    named = {}
    for name, seeds in seed_sets.items():
        if str(name) in named:
            raise InputError(f"seed_sets has two sets named {str(name)!r}; rename one")
        named[str(name)] = list_ids(graph, f"seed_sets[{name!r}]", seeds)
    return named


class _ScheduleConvergence(GeometricConvergence):
    """A run takes as long as power iteration or as momentum, whichever is shorter."""

    def estimate_supersteps(
        self, get_walk_stats: Callable[[], RandomWalkStats]
    ) -> SuperstepEstimate:
        plain_count, uncertainty_factor = super().estimate_supersteps(get_walk_stats)
        rate = compute_momentum_rate(self.damping)
        momentum_count = MIN_PROBE_SUPERSTEPS + self._count_iterations(1, rate)
        return SuperstepEstimate(min(plain_count, momentum_count), uncertainty_factor)
