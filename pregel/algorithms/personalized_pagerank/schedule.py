"""Chooses each set's next step between supersteps, as `gain * residual + momentum * last_step`.

Dangling rank teleports to the seeds, so restarts there only rescale a solution, and are optional.
Without them the iteration's eigenvalues are those of the graph, whatever the seeds. So a run begins
with a probe: plain steps without restarts, which measure how the residuals change apart from
their norm, which is called their shape.

- If the shape converges, one eigenvalue dominates. A long step removes it (Aitken, 1926), and
  restarts keep it removed by holding the residual's sum at 0.
- If not, or if plain steps become slow later, a set uses the best momentum for real eigenvalues
  (Golub and Varga, 1961). That amplifies complex ones, so a set returns to plain steps once its
  residual exceeds what those would have left.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pregel.algorithms import chebyshev
from pregel_jit import inline, no_alloc_kernel

# Vector parameters that vertices read, in the precision of the ranks.
VERTEX_PARAMETERS = "teleports", "restart", "gain", "momentum", "decay", "unit", "next_unit"
# Those that only this module reads. `change_limit` is infinite until a set first has momentum.
SCHEDULE_PARAMETERS = (
    "step_sum",
    "residual_sum",
    "last_change",
    "change_limit",
    "rate",
    "step_bound",
)
SCALAR_PARAMETERS = {
    "damping": float,
    "tol": float,  # with 0, the steps are those of power iteration
    "directed": bool,
    "item_count": int,  # edges plus vertices; each adds up to half a unit of rounding to a step
    "measures_shape": bool,
    "last_shape_change": float,
    "probe_end": int,  # the probe's last superstep, or 0 until then
}
MAX_FIXED_POINT_ITEMS = 1 << 27  # at which rounding costs about three supersteps

# In the L1 norm of a set's steps before rounding, so that no sum overflows an int32.
_UNIT_COUNT = 0.99 * (2**31 - MAX_FIXED_POINT_ITEMS / 2)
_MIN_STEP_BOUND = 1e-12  # keeps the unit of a converged set above 0
MIN_PROBE_SUPERSTEPS, _MAX_PROBE_SUPERSTEPS = 5, 16
# Changes of shape, relative to the residual. Rank that is still spreading acts as complex
# eigenvalues do, if the graph is directed.
_CONVERGED_SHAPE_CHANGE, _SPREADING_SHAPE_CHANGE = 0.25, 0.7
_RECOVERY_SUPERSTEPS = 3  # after the long step, until the rate of plain steps shows
_MAX_MOMENTUM_GROWTH = 2  # of the residual, over what plain steps would leave

_compute_momentum_rate = inline(chebyshev.compute_momentum_rate)


def build_initial_parameters(
    seed_counts: Sequence[int], length: int, is_fixed_point: bool
) -> dict[str, Any]:
    """Return all parameters but `damping`, `tol`, `directed` and `item_count`."""
    teleports = np.zeros(length)
    teleports[: len(seed_counts)] = 1 / np.array(seed_counts)
    return dict.fromkeys((*VERTEX_PARAMETERS, *SCHEDULE_PARAMETERS), np.zeros(length)) | {
        "teleports": teleports,
        "residual_sum": np.sign(teleports),
        "gain": np.ones(length),
        "next_unit": np.full(length, 1 / _UNIT_COUNT if is_fixed_point else 1.0),
        "change_limit": np.full(length, math.inf),
        "measures_shape": False,
        "last_shape_change": 2.0,
        "probe_end": 0,
    }


@no_alloc_kernel
def plan_superstep(run: Any, is_fixed_point: bool) -> bool:
    """Set the parameters of the next superstep. Return whether all sets have converged."""
    totals, damping, superstep = run.previous, run.damping, run.superstep
    is_accelerated, has_converged = run.tol > 0 and 0 < damping < 1, run.tol > 0 and superstep > 0
    shape_ratio = _update_probe(run) if is_accelerated and not run.probe_end else 0.0
    for index in range(len(run.unit)):
        residual_sum = run.residual_sum[index]
        change = totals.change[index] if superstep else residual_sum
        # Normalizing the ranks adds up to `residual_sum` to the residual.
        has_converged &= change + min(abs(residual_sum), change) <= run.tol * run.step_sum[index]
        run.unit[index] = unit = run.next_unit[index]
        rounding_bound = run.item_count / 2 * unit if is_fixed_point else 0.0
        run.step_bound[index] = _bound_step(run, index, change) + rounding_bound
        sent = float(totals.sent[index]) * unit
        delivered = damping * (sent - float(totals.dangling[index]) * unit)
        run.decay[index] = min(max(delivered / sent, 0.0), damping) if sent else 0.0
        unsent = residual_sum - sent
        # A plain step leaves only its rounding. Float errors beyond that would stall convergence.
        if run.gain[index] == 1:
            unsent = min(max(unsent, -rounding_bound), rounding_bound)
        residual_sum = unsent + delivered
        restarts = not is_accelerated or (0 < run.probe_end < superstep and not run.momentum[index])
        run.restart[index] = -residual_sum if restarts else 0.0
        run.residual_sum[index] = residual_sum + run.restart[index]
        if run.probe_end:
            _choose_step(run, index, change, shape_ratio)
        run.step_sum[index] += sent
        run.last_change[index] = change
        if is_fixed_point:
            # A step leaves at most `step_bound - change` of the residual, and adds `step_bound`.
            next_change = 2 * run.step_bound[index] - change + abs(run.restart[index])
            next_bound = max(_bound_step(run, index, next_change), _MIN_STEP_BOUND)
            run.next_unit[index] = next_bound / _UNIT_COUNT
    return has_converged


@inline
def _update_probe(run: Any) -> float:
    """End the probe if it is conclusive. Return the change of shape over the one before."""
    totals, ratio = run.previous, 0.0
    if run.measures_shape:
        shape_change = totals.shape_change.sum() / totals.change.sum() if totals.change.any() else 0
        ratio = shape_change / run.last_shape_change if run.last_shape_change else 1.0
        run.last_shape_change = shape_change
        is_mixing = run.damping * ratio < _compute_momentum_rate(run.damping)
        is_spreading = run.directed and shape_change > _SPREADING_SHAPE_CHANGE
        is_conclusive = shape_change < _CONVERGED_SHAPE_CHANGE or not (is_mixing or is_spreading)
        if run.superstep >= (MIN_PROBE_SUPERSTEPS if is_conclusive else _MAX_PROBE_SUPERSTEPS):
            run.probe_end = run.superstep
    run.measures_shape = not run.probe_end and run.superstep + 2 >= MIN_PROBE_SUPERSTEPS
    return ratio


@inline
def _choose_step(run: Any, index: int, change: float, shape_ratio: float) -> None:
    """Choose `gain` and `momentum`. A plain step scales the residual's sum by `decay`."""
    damping, decay, momentum = run.damping, run.decay[index], run.momentum[index]
    if run.superstep == run.probe_end:
        if run.last_shape_change < _CONVERGED_SHAPE_CHANGE:
            run.gain[index] = 1 / (1 - decay)
            return
        # `decay` underestimates the largest eigenvalue, which is at most `damping`.
        momentum = _start_momentum(run, index, change, damping * shape_ratio, (damping + decay) / 2)
    elif run.change_limit[index] < math.inf:
        momentum *= change <= run.change_limit[index]
        run.change_limit[index] *= run.rate[index]
    elif (
        run.superstep > run.probe_end + _RECOVERY_SUPERSTEPS
        and change > _compute_momentum_rate(damping) * run.last_change[index]
    ):
        momentum = _start_momentum(run, index, change, change / run.last_change[index], damping)
    run.gain[index], run.momentum[index] = 1 + momentum, momentum


@inline
def _start_momentum(run: Any, index: int, change: float, plain_rate: float, radius: float) -> float:
    """Return the momentum for eigenvalues up to `radius`, and set the limit that it must keep."""
    min_rate = (_compute_momentum_rate(run.damping) + run.damping) / 2  # allows for its transient
    run.rate[index] = min(max(plain_rate, min_rate), run.damping)
    # An undirected graph has real eigenvalues, so any growth there is transient.
    max_growth = _MAX_MOMENTUM_GROWTH / (1 if run.directed else 1 - run.damping)
    run.change_limit[index] = max_growth * change
    return _compute_momentum_rate(radius) ** 2


@inline
def _bound_step(run: Any, index: int, change: float) -> float:
    """Return a bound on the L1 norm of a step, given that of its residual."""
    return run.gain[index] * change + run.momentum[index] * run.step_bound[index]
