"""Shared by the algorithms that repeatedly multiply a vector by the adjacency matrix."""

import math
from collections.abc import Mapping
from typing import Any

from pregel.errors import InputError
from pregel.program import Function
from pregel.validation import check_count

type Distribution = Mapping[Any, float]


def check_tolerance(tol: float) -> float:
    if not 0 < tol < math.inf:
        raise InputError(f"tol must be above 0, not {tol}")
    return tol


def get_iteration_limit(damping: float, tol: float, iterations: int | None) -> int | None:
    """Validate PageRank's arguments. Return its `max_supersteps`, unless `iterations` is given."""
    if not 0 <= damping <= 1:
        raise InputError(f"damping must be from 0 to 1, not {damping}")
    check_tolerance(tol)
    if check_count("iterations", iterations, 0) is not None:
        return None
    # Iteration k changes the ranks by at most 2 * damping^k, apart from rounding.
    bound = math.log(tol / 2) / math.log(damping) if 0 < damping < 1 else 1000
    return max(0, math.ceil(bound)) + 10


def normalize_distribution(option: str, distribution: Distribution) -> dict[Any, float]:
    """Return the values of `distribution` scaled to sum to 1, or raise InputError."""
    if not isinstance(distribution, Mapping):
        raise InputError(f"{option} must be a dict by id, not a {type(distribution).__name__}")
    for vertex, value in distribution.items():
        if not 0 <= value < math.inf:
            raise InputError(
                f"the {option} value of {vertex!r} is {value}; it must be finite and at least 0"
            )
    if not (maximum := max(distribution.values(), default=0)):
        raise InputError(f"the {option} value must be above 0 for some vertex")
    total = math.fsum(value / maximum for value in distribution.values())
    return {vertex: value / maximum / total for vertex, value in distribution.items()}


def get_sender(weighted: bool) -> Function:
    """Return a `send` function for the field `share`, times the edge's weight if `weighted`."""
    return _send_weighted_share if weighted else _send_share


def get_outflow_getter(weighted: bool) -> Function:
    """Return a function of a vertex: the sum of the factors by which `get_sender` multiplies."""
    return _get_out_weight if weighted else _get_out_degree


def _send_share(sender: Any, receiver: Any, edge: Any, run: Any) -> Any:
    return sender.share


def _send_weighted_share(sender: Any, receiver: Any, edge: Any, run: Any) -> Any:
    return sender.share * edge.weight


def _get_out_degree(vertex: Any) -> float:
    return vertex.out_degree


def _get_out_weight(vertex: Any) -> float:
    if vertex.out_weight == math.inf or 0 < vertex.out_weight < 1e-308:
        raise InputError(
            "the weights of a vertex's edges sum beyond the range of floats; rescale them"
        )
    return vertex.out_weight
