"""Runs a partitioner and validates its output."""

import numpy as np
from numpy.typing import ArrayLike

from partitioners.errors import PartitionerError
from partitioners.protocol import MAX_PARTITIONS, Cooperative, Edges, LocalTeam, Map, Team
from partitioners.registry import PartitionerLike, resolve


def assign(
    src: ArrayLike, dst: ArrayLike, partitions: int, partitioner: PartitionerLike = "dbh"
) -> np.ndarray:
    """Return each edge's partition as uint16, given the integer or string ids of its endpoints.

    >>> assign([0, 1, 2, 3], [1, 2, 3, 0], 2, "range").tolist()
    [0, 0, 1, 1]
    """
    partitioner, partitions = resolve(partitioner), check_partition_count(partitions)
    return assign_shares(partitioner, [Edges.from_ids(src, dst)], partitions)[0]


def assign_shares(
    partitioner: PartitionerLike,
    shares: list[Edges],
    partitions: int,
    *,
    team: Team | None = None,
    map: Map = map,
    memory: int | None = None,
) -> list[np.ndarray]:
    """Return a uint16 array of partition ids for each of this worker's edge chunks, `shares`.

    This is a collective: every worker of `team` must call it. `map` runs the chunks and may be a
    thread pool's. `memory` is a cooperative partitioner's limit on this worker, in bytes.

    Raises PartitionerError if the partitioner's `assign` raises or its output is malformed, and
    PartitionerMemoryError if it needs more than `memory`.
    """
    resolved, partitions = resolve(partitioner), check_partition_count(partitions)
    label = f"the output of the partitioner '{resolved.name}'"

    def check_output(edges: Edges, assignment: ArrayLike) -> np.ndarray:
        return check_assignment(assignment, len(edges.src), partitions, label)

    def assign_chunk(edges: Edges) -> np.ndarray:
        if not len(edges.src):
            return np.empty(0, np.uint16)
        try:
            assignment = resolved.assign(edges, partitions)
        except MemoryError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
            raise PartitionerError(f"the partitioner '{resolved.name}' raised {cause}") from error
        return check_output(edges, assignment)

    if not isinstance(resolved, Cooperative):
        return list(map(assign_chunk, shares))
    team = LocalTeam() if team is None else team
    results = resolved.assign_together(shares, partitions, team=team, map=map, memory=memory)
    if not isinstance(results, list | tuple) or len(results) != len(shares):
        raise PartitionerError(f"{label} must be a list of {len(shares)} arrays, one per share")
    return list(map(check_output, shares, results))


def check_partition_count(partitions: int) -> int:
    """Return `partitions` as an int, or raise PartitionerError if it is out of range."""
    if not isinstance(partitions, int | np.integer) or not 1 <= partitions <= MAX_PARTITIONS:
        raise PartitionerError(
            f"partitions must be an integer from 1 to {MAX_PARTITIONS:,}, not {partitions!r}"
        )
    return int(partitions)


def check_assignment(values: ArrayLike, edge_count: int, partitions: int, label: str) -> np.ndarray:
    """Return `values`, a partition id per edge, as writable uint16. Errors start with `label`."""
    remedy = f"expected one integer from 0 to {partitions - 1} per edge"
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise PartitionerError(f"{label} is ragged: {remedy}") from error
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise PartitionerError(f"{label} has masked entries: {remedy}")
    if array.ndim == 0:
        raise PartitionerError(f"{label} is {type(values).__name__}: {remedy}")
    if array.shape != (edge_count,):
        size = f"{len(array):,} entries" if array.ndim == 1 else f"shape {array.shape}"
        raise PartitionerError(f"{label} has {size} for {edge_count:,} edges: {remedy}")
    if edge_count and array.dtype.kind not in "iub":
        raise PartitionerError(f"{label} holds {array.dtype}: {remedy}")
    if edge_count and (array.max() >= partitions or (array.dtype.kind == "i" and array.min() < 0)):
        invalid_id = array.max() if array.max() >= partitions else array.min()
        raise PartitionerError(f"{label} holds {invalid_id}: {remedy}")
    return np.require(array, np.uint16, ["C", "W"])
