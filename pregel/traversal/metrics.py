"""Times and counts for each superstep, which go into run reports and fit the cost model."""

import dataclasses
import enum
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

PHASES = ("gather", "reduce", "apply")
DISTANCES = ("same_worker", "same_node", "other_node")


class ScanKind(enum.IntEnum):
    """How a gather phase traversed the edges."""

    DENSE = 0  # all tiles
    SPARSE = 1  # the CSR rows of the active senders
    PULL = 2  # the CSR rows of the receivers
    PULL_TILES = 3  # all tiles, with `send` only for the receivers that can improve


@dataclass(slots=True)
class PartitionMetrics:
    """One partition's superstep. Superstep 0 runs `start` as its apply phase.

    Reports store each field as a column of the same name, unless its metadata gives another.
    """

    superstep: int = 0
    partition: int = 0
    worker: int = 0
    gather_seconds: float = 0.0
    gather_values_read: int = 0  # mirror updates and requests
    gather_active_vertices: int = 0  # masters and mirrors
    gather_scan_kind: int = field(default=ScanKind.DENSE, metadata={"column": "gather_sparse"})
    gather_edges_scanned: int = 0
    gather_active_edges: int = 0  # in a dense scan, those that `send` ran on
    gather_messages: int = 0  # returned by `send`
    gather_tells: int = 0  # returned by `tell`
    gather_merged_messages: int = 0  # left after combining by receiver
    gather_messages_shipped: int = 0  # to masters in other partitions
    gather_batches: int = field(default=0, metadata={"column": "gather_parcels"})
    gather_bytes_same_worker: int = 0
    gather_bytes_same_node: int = 0
    gather_bytes_other_node: int = 0
    reduce_seconds: float = 0.0
    reduce_messages_read: int = 0
    apply_seconds: float = 0.0
    apply_vertices: int = 0
    apply_active_vertices: int = 0
    apply_asks: int = 0  # vertices that sent a request
    apply_values_shipped: int = 0
    apply_batches: int = field(default=0, metadata={"column": "apply_parcels"})
    apply_bytes_same_worker: int = 0
    apply_bytes_same_node: int = 0
    apply_bytes_other_node: int = 0


@dataclass(slots=True)
class WorkerMetrics:
    """The wall time of one worker's superstep."""

    superstep: int = 0
    worker: int = 0
    gather_seconds: float = 0.0
    gather_exchange_seconds: float = 0.0  # sending, and waiting for the other workers
    apply_seconds: float = 0.0  # including reduce
    apply_exchange_seconds: float = 0.0


@functools.cache
def get_table_type(metrics_class: type) -> np.dtype:
    """Return the structured dtype with a column for each field of `metrics_class`."""
    fields = dataclasses.fields(metrics_class)
    return np.dtype([(f.metadata.get("column", f.name), f.type) for f in fields])


def build_metrics_table(rows: Sequence[object], metrics_class: type) -> np.ndarray:
    get_values = operator.attrgetter(*metrics_class.__slots__)  # type: ignore[attr-defined]
    return np.array(list(map(get_values, rows)), get_table_type(metrics_class))


def get_superstep_seconds(worker_records: np.ndarray) -> np.ndarray:
    """Return the wall time of each superstep in a table of `WorkerMetrics`, by worker 0's clock."""
    rows = worker_records[worker_records["worker"] == 0]
    return np.sum([rows[name] for name in rows.dtype.names or () if name.endswith("_seconds")], 0)
