"""Anderson acceleration of depth 2 (Anderson, 1965), for a linear iteration in a vertex program.

The method combines the last three iterates so that their residuals cancel best. Its coefficients
need inner products, which arrive a superstep late. By linearity they apply just as well to the
images of those iterates, so no superstep is spent waiting for them.
"""

from typing import Any

import numpy as np

PASS_RATIO = 0.56  # supersteps over those of power iteration, on the mean of real graphs

STATE = {
    "correction": float,  # what is sent, minus the value
    "value_step": float,  # each step is the difference from the superstep before
    # These only choose the weights, so single precision is enough.
    "residual": np.float32,
    "residual_step": np.float32,
    "mixed_residual": np.float32,  # of the previous combination
    "mixed_step": np.float32,
}
AGGREGATORS = {
    "has_history": (bool, "max"),
    "correction": (float, "sum"),
    # Inner products of the newer and the older `mixed_step`, and of `mixed_residual`.
    "new_new": (float, "sum"),
    "new_old": (float, "sum"),
    "new_residual": (float, "sum"),
    # These two are those of the superstep before, which every vertex passes on.
    "old_old": (float, "max"),
    "old_old_residual": (float, "max"),
}
_RIDGE = 1e-4  # bounds the condition number of the normal equations
# The iteration is chaotic in its weights. Rounding them makes them the same on every layout.
_WEIGHT_RESOLUTION = 64
MAX_DECREASE = 0.9375  # as a fraction of the value, which therefore stays positive


def update_correction(
    vertex: Any, value: float, value_step: float, residual: float, extrapolates: bool, run: Any
) -> None:
    """Record a vertex's positive `value` and its `residual`, and set `vertex.correction`."""
    new_weight, old_weight = _solve_normal_equations(run.previous, extrapolates)
    previous, totals = run.previous, run.totals
    correction = -new_weight * value_step - old_weight * vertex.value_step
    vertex.correction, vertex.value_step = max(correction, -MAX_DECREASE * value), value_step
    narrow_residual = np.float32(residual)
    residual_step = narrow_residual - vertex.residual
    mixed = narrow_residual - np.float32(old_weight) * vertex.residual_step
    mixed -= np.float32(new_weight) * residual_step
    step = (mixed - vertex.mixed_residual) * np.float32(previous.has_history)
    totals.correction += vertex.correction
    totals.new_new += step * step
    totals.new_old += step * vertex.mixed_step
    totals.new_residual += step * mixed
    totals.has_history = True
    totals.old_old, totals.old_old_residual = previous.new_new, previous.new_residual
    vertex.residual, vertex.residual_step = narrow_residual, residual_step
    vertex.mixed_residual, vertex.mixed_step = mixed, step


def _solve_normal_equations(sums: Any, extrapolates: bool) -> tuple[float, float]:
    """Return the weights of both steps. The compiler hoists this out of the vertex loop."""
    new_new = sums.new_new * (1 + _RIDGE) + 1e-100
    old_old = max(sums.old_old, 0.0) * (1 + _RIDGE) + 1e-100
    old_residual = sums.old_old_residual + sums.new_old if sums.old_old > 0 else 0.0
    factor = _WEIGHT_RESOLUTION * extrapolates / (new_new * old_old - sums.new_old * sums.new_old)
    new_weight = np.rint(factor * (old_old * sums.new_residual - sums.new_old * old_residual))
    old_weight = np.rint(factor * (new_new * old_residual - sums.new_old * sums.new_residual))
    return new_weight / _WEIGHT_RESOLUTION, old_weight / _WEIGHT_RESOLUTION
