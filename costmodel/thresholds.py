"""Thresholds at which the engine changes strategy. The engine and the model both read them."""

import numpy as np

SPARSE_FRACTION = 1 / 20  # of the edges; with more active, a dense scan is faster
INDEX_COST_IN_SCANS = 8  # a CSR index is built after this many dense scans of a partial frontier
LOW_DEGREE = 2  # edges per vertex, up to which a search usually takes many hops
WIDE_MESSAGE_BYTES = 64  # a cache line
VERTEX_WORK = 4  # a vertex costs about as much as this many edges


def should_use_threads(
    edge_count: float | np.ndarray, batch_count: int | np.ndarray, message_bytes: int = 8
) -> bool | np.ndarray:
    """Return whether a phase outweighs thread wake-up, and GIL contention for each batch."""
    return (
        edge_count * max(1, 2 * message_bytes // WIDE_MESSAGE_BYTES)
        >= 200_000 + 12_000 * batch_count
    )


def is_mesh_like(degrees: np.ndarray, degree_counts: np.ndarray) -> bool:
    """Return whether a degree histogram suggests a high diameter, as in grids and road networks.

    Their degrees are low, and far more uniform than in a random graph.
    """
    vertex_count = max(1, degree_counts.sum())
    mean = degrees @ degree_counts / vertex_count
    variance = (degrees - mean) ** 2 @ degree_counts / vertex_count
    return bool(0 < mean < 13 and variance < min(mean**2 / 6, 0.8 * mean))
