"""Scores candidate pairs in float64. A score depends only on its two vectors."""

import numpy as np

from pregel_jit import kernel

_COSINE, _DOT, _EUCLIDEAN = range(3)  # the order of metrics.METRICS


@kernel
def score_pairs(
    metric: int,
    left: np.ndarray,
    right: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `scores` with the float64 `metric` of each pair `left[rows]`, `right[columns]`."""
    for pair in range(len(rows)):
        total = left_squares = right_squares = 0.0
        for dimension in range(left.shape[1]):
            x = np.float64(left[rows[pair], dimension])
            y = np.float64(right[columns[pair], dimension])
            total += (x - y) * (x - y) if metric == _EUCLIDEAN else x * y
            left_squares += x * x
            right_squares += y * y
        if metric == _COSINE:
            # A single square root makes the cosine of equal vectors exactly 1.
            total = min(max(total / np.sqrt(left_squares * right_squares), -1.0), 1.0)
        scores[pair] = np.sqrt(total) if metric == _EUCLIDEAN else total
