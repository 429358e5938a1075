"""Chebyshev acceleration (Golub and Varga, 1961), for a linear iteration with real eigenvalues.

Those of PageRank on a symmetric graph are at most `damping` in magnitude, so the weights need no
inner products. The interface is that of `anderson`.
"""

import math
from typing import Any

from pregel.algorithms.anderson import MAX_DECREASE

PASS_RATIO = 0.45  # supersteps over those of power iteration, on the mean of real graphs

STATE = {
    "correction": float,  # what is sent, minus the value
    "former": float,  # what was sent before
}
AGGREGATORS = {
    "correction": (float, "sum"),
    # Every vertex passes these on. `weight` is 0 during power iteration.
    "weight": (float, "max"),
    "old_change": (float, "max"),
}


def update_correction(
    vertex: Any, value: float, value_step: float, residual: float, extrapolates: bool, run: Any
) -> None:
    """Record a vertex's positive `value` and its `residual`, and set `vertex.correction`."""
    weight = _compute_weight(run.previous, run.damping) if extrapolates else 0.0
    correction = max(weight - 1, 0.0) * (value - vertex.former)
    vertex.correction, vertex.former = max(correction, -MAX_DECREASE * value), value - residual
    run.totals.correction += vertex.correction
    run.totals.weight, run.totals.old_change = weight, run.previous.change


def compute_momentum_rate(radius: float) -> float:
    """Return the factor by which a pass cuts the error, for real eigenvalues up to `radius`.

    Its square is the best constant momentum.
    """
    return radius / (1 + math.sqrt(1 - radius * radius))


def _compute_weight(previous: Any, damping: float) -> float:
    """Return 0 until power iteration slows down. The compiler hoists this out of the loop."""
    rate = compute_momentum_rate(damping)
    is_slow = (previous.change > rate * previous.old_change) & (previous.old_change > 0)
    old_weight = previous.weight if previous.weight > 0 else 2.0
    return (is_slow | (previous.weight > 0)) / (1 - damping * damping * old_weight / 4)
