"""Core numbers by repeated h-indexes (Montresor, De Pellegrini and Miorandi, 2013).

Each estimate starts at the degree and only decreases. A vertex counts the neighbors that support
its estimate, and scans them all again only when too few are left (Wen and others, 2016).
"""

from dataclasses import replace
from functools import cache
from typing import Any, Unpack

import numpy as np

from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.operators import get_statistics
from pregel.program import Program
from pregel.request import RunRequest
from pregel.result import Result


@run_exclusively
def core_number(graph: Graph, *, simple: bool = True, **options: Unpack[RunOptions]) -> Result:
    """Return the greatest k for which each vertex is in the k-core, as the columns id and core.

    The k-core is what remains after repeatedly removing the vertices with fewer than k neighbors.
    Direction is ignored.

    Parameters
    ----------
    simple
        Ignore self-loops and parallel edges. If False, every edge counts, so a pair with edges in
        both directions counts twice, as in NetworkX.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2), (2, 0), (2, 3)]) as graph:
    ...     pregel.core_number(graph).to_dict()
    {0: 2, 1: 2, 2: 2, 3: 1}
    """
    return run_request(graph, build_request(graph, simple).with_options(options))


def build_request(graph: Graph, simple: bool) -> RunRequest:
    stats = get_statistics(graph)
    degrees, counts = stats.degrees[::-1], stats.degree_counts[::-1]
    # A simple k-core has more than k vertices of degree k or more.
    upper_bound = (np.minimum(degrees, counts.cumsum()) if simple else degrees).max(initial=0)
    # Narrow estimates stay in cache, and SIMD instructions compare more of them at once.
    estimate_type = np.uint16 if upper_bound < 2**16 else np.int64
    program = _build_program(simple, estimate_type)
    return RunRequest(
        program=program, identity="core-number/1", parameters={"ceiling": upper_bound}
    )


@cache
def _build_program(simple: bool, estimate_type: type) -> Program:
    # To keep the state small, `degree` is reused for the count of supporting neighbors.
    state = {"core": int, "estimate": estimate_type, "degree": np.uint32}
    return replace(_CORE_NUMBER, simple=simple, state=state, message=estimate_type)


def _start_from_degree(vertex: Any, run: Any) -> bool:
    vertex.estimate = min(vertex.degree, run.ceiling)
    return True


def _compute_h_index(vertex: Any, estimates: Any, run: Any) -> int:
    """Return the greatest h, up to the current estimate, such that h `estimates` are at least h."""
    low: Any = 0
    high = guess = np.int64(vertex.estimate)
    while True:
        count = _count_at_least(estimates, estimates.dtype.type(guess))
        if count >= guess:
            low, high = guess, min(high, count)
            if low == high:
                vertex.degree = count
                return low
        else:
            low, high = max(low, count), guess - 1
        guess = (low + high + 1) // 2


def _count_at_least(values: Any, minimum: Any) -> Any:
    count = np.uint32(0)  # a narrow counter lets the loop vectorize further
    for index in range(len(values)):
        count = np.uint32(count + (values[index] >= minimum))
    return np.int64(count)


def _update_support(vertex: Any, before: Any, after: Any, run: Any) -> bool:
    vertex.degree -= (before.estimate >= vertex.estimate) & (vertex.estimate > after.estimate)
    return vertex.degree < vertex.estimate


def _update_estimate(vertex: Any, estimate: int, run: Any) -> bool:
    has_decreased = estimate < vertex.estimate
    vertex.core = vertex.estimate = estimate
    return has_decreased


_CORE_NUMBER = Program(
    name="core-number",
    vertex_table=False,
    state={"core": int},
    parameters={"ceiling": int},
    message=int,
    direction="both",
    start=_start_from_degree,
    send=lambda sender, receiver, edge, run: sender.estimate,
    collect=_compute_h_index,
    notice=_update_support,
    apply=_update_estimate,
    monotone=True,
    output=["core"],
)
