"""Adaptive momentum for power iteration (Hageman and Young, Applied Iterative Methods, 1981).

If plain iteration shrinks the error by a factor of 1 - g, the best momentum shrinks it by about
1 - sqrt(2 g). That factor is not known beforehand, so `halt` infers it from the residuals.
"""

import math
from typing import Any

from pregel.algorithms.chebyshev import compute_momentum_rate

# The rate is measured over a window, which must outlast the oscillations that momentum causes.
_MIN_WINDOW_ITERATIONS, _WINDOW_TIME_CONSTANTS = 2, 1.0
_MIN_RATE = 0.3  # below this, plain iteration is as fast
_MAX_RATE = 1 - 1e-7
_MIN_FRACTION = 1 / 16  # of the plain iterate; a negative one can converge to the wrong sign
_SLOWDOWN_EXPONENT = 0.6  # a rate above the predicted one to this power raises the estimate
# Complex eigenvalues can stall momentum without making it diverge, so it is then abandoned.
_MAX_ITERATIONS = 200

INITIAL_PARAMETERS = {
    "momentum": 0.0,
    "rate": 0.0,  # the estimated factor of plain iteration
    "max_rate": _MAX_RATE,
    "window_start": 0.0,
    "window_residual": math.inf,
}
PARAMETER_TYPES = dict.fromkeys(INITIAL_PARAMETERS, float)


def extrapolate(previous: float, product: float, run: Any) -> float:
    """Program helper: return the next iterate, where `product` is that of plain iteration."""
    return max(product + run.momentum * (product - previous), _MIN_FRACTION * product)


def tune_momentum(run: Any, residual: float) -> None:
    """Update the parameters in `run` after an iteration, given its nonzero `residual`."""
    window, predicted = run.superstep - run.window_start, math.sqrt(run.momentum)
    if window < max(_MIN_WINDOW_ITERATIONS, _WINDOW_TIME_CONSTANTS / (1 - predicted)):
        return
    observed = (residual / run.window_residual) ** (1 / window)
    run.window_start, run.window_residual = run.superstep, residual
    if run.superstep >= _MAX_ITERATIONS:
        run.rate = 0.0
    elif observed >= 1:
        if run.rate:
            run.max_rate, run.rate = max(0, 1 - 1.5 * (1 - run.rate)), 0.0
    elif observed > max(_MIN_RATE, predicted**_SLOWDOWN_EXPONENT):
        # The eigenvalue that would decay at the observed rate under the current momentum.
        rate = (observed**2 + run.momentum) / ((1 + run.momentum) * observed)
        run.rate = min(run.max_rate, rate)
    run.momentum = compute_momentum_rate(run.rate) ** 2
