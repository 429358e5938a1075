"""The decision tree of Verma, Leslie, Shin and Gupta (VLDB 2017), over the built-in names."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from partitioners.errors import PartitionerError

# The paper names three graph classes. The thresholds between them are this project's.
_MAX_LOW_DEGREE = 32  # road networks and meshes stay below it
_MAX_HUB_FRACTION = 0.01  # of a low-degree graph's endpoints, at vertices of higher degree
_POWER_LAW_FRACTION = 0.5  # of vertices with degree 1 or 2; it is 0.76 for exponent 2


def degree_shape(
    degrees: ArrayLike, counts: ArrayLike
) -> Literal["low-degree", "heavy-tailed", "power-law"]:
    """Classify the degree distribution in which `counts[i]` vertices have degree `degrees[i]`.

    A heavy-tailed graph has hubs, but fewer low-degree vertices than a power law predicts.
    """
    degrees, counts = np.asarray(degrees, np.float64), np.asarray(counts, np.float64)
    if degrees.shape != counts.shape:
        raise PartitionerError(f"counts must have the shape {degrees.shape}, not {counts.shape}")
    endpoint_counts = degrees * counts
    hub_endpoint_count = endpoint_counts[degrees > _MAX_LOW_DEGREE].sum()
    if hub_endpoint_count <= _MAX_HUB_FRACTION * endpoint_counts.sum():
        return "low-degree"
    fraction = counts[(degrees > 0) & (degrees <= 2)].sum() / counts[degrees > 0].sum()
    return "power-law" if fraction >= _POWER_LAW_FRACTION else "heavy-tailed"


def choose_by_rule(
    degrees: ArrayLike, counts: ArrayLike, partitions: int, *, one_way: bool, long_job: bool
) -> str:
    """Return the name of the partitioner that the decision tree selects.

    `counts[i]` vertices have total degree `degrees[i]`. A `one_way` program reads one endpoint and
    writes the other, as PageRank does. A `long_job` computes for longer than it loads.
    """
    graph_class = degree_shape(degrees, counts)
    if graph_class == "low-degree":
        return "greedy"
    if one_way:
        return "hybrid"
    if graph_class == "power-law" and long_job:
        return "greedy"
    return "2d" if math.isqrt(partitions) ** 2 == partitions else "hybrid"
