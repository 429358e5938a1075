"""Saves a run's snapshots where they outlive a worker, and reads them back on any workers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from pregel.driver.cluster import Cluster
from pregel.errors import CheckpointError, WorkerLostError
from pregel.io.arrays import to_arrow_array
from pregel.layout.ids import build_table, to_numpy_array
from pregel.runtime.pool import fetch_stored
from pregel.worker.graph_shard import GraphShard
from pregel.worker.job import Snapshot
from pregel.worker.worker import Reference

_ACTIVE_COLUMN = "active?"  # no state field can have this name


class CorruptSnapshotError(CheckpointError):
    """One snapshot cannot be read, although an older one may be."""


class SnapshotPart(NamedTuple):
    """One worker's rows of a saved snapshot."""

    row_count: int
    read: Callable[[], pa.Table]


class RestoredSnapshot(NamedTuple):
    """A snapshot that the workers hold, and the superstep at which it was taken."""

    reference: Reference  # to each worker's `Snapshot`
    superstep: int


class SnapshotStore(Protocol):
    """Where a run saves its state, so that it can resume after the loss of a worker."""

    @property
    def accepts_snapshots(self) -> bool:
        """Whether `save` is worth calling."""

    def save(self, snapshot: Reference) -> None: ...

    def restore(self, shard: Reference) -> RestoredSnapshot | None:
        """Load the latest valid snapshot on the workers, if there is one."""

    def clear(self) -> None:
        """Delete the snapshots, since the run is complete."""


class ObjectSnapshotStore(SnapshotStore):
    """The latest snapshot, in Ray's object store. It outlives a worker, but not its node."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._latest: tuple[dict[str, Any], list[SnapshotPart]] | None = None

    @property
    def accepts_snapshots(self) -> bool:
        return self._cluster.config.on_ray

    def save(self, snapshot: Reference) -> None:
        runs, row_counts = zip(*self._cluster.call(describe_snapshot, snapshot), strict=True)
        handles = self._cluster.export(build_snapshot_table, snapshot)
        readers = [partial(_fetch_part, handle) for handle in handles]
        self._latest = runs[0], list(map(SnapshotPart, row_counts, readers, strict=True))

    def restore(self, shard: Reference) -> RestoredSnapshot | None:
        if self._latest is None:
            return None
        run, parts = self._latest
        try:
            return RestoredSnapshot(
                self._cluster.store(read_snapshot, shard, run, parts), run["superstep"]
            )
        except CorruptSnapshotError:  # it was lost with its node
            return None

    def clear(self) -> None:
        self._latest = None


def describe_snapshot(snapshot: Snapshot) -> tuple[dict[str, Any], int]:
    """Return the run record and the row count."""
    return snapshot.run, len(snapshot.is_active)


def build_snapshot_table(snapshot: Snapshot) -> pa.Table:
    """Return the stored form of a snapshot: its state fields and the active flags."""
    columns = snapshot.state | {_ACTIVE_COLUMN: snapshot.is_active}
    return build_table({name: to_arrow_array(column) for name, column in columns.items()})


def read_snapshot(shard: GraphShard, run: dict[str, Any], parts: list[SnapshotPart]) -> Snapshot:
    """Return the rows of the vertices that this worker owns, from the parts that overlap them."""
    start, row_count = shard.vertices.first_index, len(shard.vertices.ids)
    tables: list[pa.Table] = []
    for part in parts:
        overlap = min(start + row_count, part.row_count) - max(start, 0)
        if overlap > 0 or not (row_count or tables):  # an empty range still needs the column types
            tables.append(part.read().slice(min(max(start, 0), part.row_count), max(overlap, 0)))
        start -= part.row_count
    table = pa.concat_tables(tables)
    columns = {
        name: np.array(to_numpy_array(table[name].combine_chunks())) for name in table.column_names
    }
    is_active = columns.pop(_ACTIVE_COLUMN)
    return Snapshot(run, columns, is_active)


def _fetch_part(handle: object) -> pa.Table:
    try:
        return fetch_stored(handle)
    except WorkerLostError as error:
        raise CorruptSnapshotError(str(error)) from None
