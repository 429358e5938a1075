"""Small summaries of a graph and of a layout, which are all that the driver knows of them."""

from dataclasses import dataclass
from typing import TypedDict

import msgspec
import numpy as np
import pyarrow as pa

from costmodel.replication import Replication
from partitioners import Partitioner
from pregel.io.source import get_field_dtype
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.partition import Layout, Partition, get_worker_distances
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.communicator import Communicator
from pregel.units import format_count

_SAMPLED_EDGE_COUNT = 1000


@dataclass(frozen=True)
class PartitioningSpec:
    """How to partition a graph."""

    partitioner: Partitioner
    partition_count: int

    def __str__(self) -> str:
        return f"{self.partitioner.name} into {format_count(self.partition_count, 'partition')}"


@dataclass(frozen=True, kw_only=True)
class GraphStats:
    """Counts over the whole graph."""

    vertex_count: int
    edge_count: int
    id_types: tuple[pa.DataType, ...]  # for each side
    mean_id_bytes: float
    chunk_vertex_count: int  # distinct vertices of each edge chunk, summed on the worst worker
    loading_imbalance: float  # the most edges that a worker has loaded, over the mean
    vertex_types: dict[str, pa.DataType]  # of the user's vertex columns
    degrees: np.ndarray  # the distinct values of in-degree plus out-degree, ascending
    degree_counts: np.ndarray  # how many vertices have each
    # The global indices of a few edges' endpoints, as two rows. Empty if the edges came as tiles.
    sampled_edges: np.ndarray
    memory_limit: int  # of each worker, in bytes

    @property
    def column_types(self) -> dict[str, np.dtype]:
        """The dtype of each vertex column that a program can read."""
        dtypes = {name: get_field_dtype(type_) for name, type_ in self.vertex_types.items()}
        return {name: dtype for name, dtype in dtypes.items() if dtype is not None}


class LayoutSummary(TypedDict):
    """The documented figures of a layout, in reports, comparisons and forecasts."""

    partitioner: str
    partitions: int
    replication_factor: float
    largest_partition: int
    edge_balance: float
    master_balance: float


class LayoutStats(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """Each array has a row for each partition. Run reports store the fields under `name`."""

    first_superstep: int = msgspec.field(default=0, name="from_superstep")  # of a run that used it
    partitioner: str
    workers: np.ndarray  # the rank that holds each partition
    edge_counts: np.ndarray = msgspec.field(name="edges")
    master_counts: np.ndarray = msgspec.field(name="masters")
    # Its mirrors, and the mirrors of its masters, with a column for each of the three distances.
    mirror_counts: np.ndarray = msgspec.field(name="mirrors")
    remote_mirror_counts: np.ndarray = msgspec.field(name="copies")
    peer_counts: np.ndarray = msgspec.field(name="neighbours")  # that hold its mirrors' masters
    cache_use: np.ndarray  # the first column is `Tiles.estimate_lines_per_edge`
    seconds: float = 0.0  # to build the layout
    assignment_seconds: float = msgspec.field(default=0.0, name="placing_seconds")  # of those

    @property
    def partition_count(self) -> int:
        return len(self.edge_counts)

    @property
    def replica_counts(self) -> np.ndarray:
        return self.master_counts + self.mirror_counts.sum(axis=1)

    @property
    def replication(self) -> Replication:
        """The MapReduce view, in which vertices are the inputs and partitions the reducers."""
        replica_counts = np.rint(self.replica_counts).astype(np.int64)
        return Replication.of(int(self.master_counts.sum()), replica_counts)

    def sum_by_worker(self, partition_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.workers, partition_values)

    def summarize(self) -> LayoutSummary:
        return {
            "partitioner": self.partitioner,
            "partitions": self.partition_count,
            "replication_factor": self.replication.replication_rate,
            "largest_partition": int(self.edge_counts.max()),
            "edge_balance": _compute_imbalance(self.edge_counts),
            "master_balance": _compute_imbalance(self.master_counts),
        }


def gather_graph_stats(
    communicator: Communicator,
    vertices: VertexTable,
    degrees: Degrees,
    chunks: list[EdgeChunk] | list[Partition],
    memory_limit: int,
) -> GraphStats:
    """A collective that gives every worker the statistics of the whole graph."""
    histogram = np.bincount(degrees.total)
    distinct = np.flatnonzero(histogram)
    chunk_vertex_count = sum(len(chunk.global_indices) for chunk in chunks)
    loaded_count = sum(len(chunk) for chunk in chunks if isinstance(chunk, EdgeChunk))
    totals = int(degrees.outgoing.sum()), vertices.ids.nbytes, chunk_vertex_count, loaded_count
    sample = _sample_edges(chunks, max(1, _SAMPLED_EDGE_COUNT // communicator.size))
    all_degrees, all_counts, all_totals, samples = zip(
        *communicator.all_gather((distinct, histogram[distinct], totals, sample)), strict=True
    )
    distinct, positions = np.unique(np.concatenate(all_degrees), return_inverse=True)
    edge_counts, id_bytes, chunk_vertex_counts, loaded_counts = zip(*all_totals, strict=True)
    return GraphStats(
        vertex_count=vertices.global_count,
        edge_count=sum(edge_counts),
        id_types=vertices.id_types,
        mean_id_bytes=sum(id_bytes) / max(1, vertices.global_count),
        chunk_vertex_count=max(chunk_vertex_counts),
        loading_imbalance=_compute_imbalance(np.array(loaded_counts)),
        vertex_types={name: column.type for name, column in vertices.columns.items()},
        degrees=distinct,
        degree_counts=np.bincount(positions, np.concatenate(all_counts)).astype(np.int64),
        sampled_edges=np.hstack(samples),
        memory_limit=memory_limit,
    )


def gather_layout_stats(
    communicator: Communicator,
    layout: Layout,
    partitioner: str,
    seconds: float,
    assignment_seconds: float = 0.0,
) -> LayoutStats:
    """A collective that gives every worker the statistics of all partitions."""
    workers = layout.partition_workers
    distances = get_worker_distances(communicator)[workers]
    rows = [
        (
            len(partition.tiles),
            partition.master_count,
            np.count_nonzero(np.diff(partition.mirror_offsets)),
            *np.bincount(distances, np.diff(partition.mirror_offsets), 3),
            *np.bincount(distances, np.diff(partition.routing_offsets), 3),
            partition.tiles.estimate_lines_per_edge(partition.replica_count),
        )
        for partition in layout.partitions
    ]
    table = np.concatenate(communicator.all_gather(np.array(rows, np.float64).reshape(-1, 10)))
    counts = table[:, :9].astype(np.int64)
    return LayoutStats(
        partitioner=partitioner,
        workers=workers,
        edge_counts=counts[:, 0],
        master_counts=counts[:, 1],
        peer_counts=counts[:, 2],
        mirror_counts=counts[:, 3:6],
        remote_mirror_counts=counts[:, 6:9],
        cache_use=table[:, 9:],
        seconds=seconds,
        assignment_seconds=assignment_seconds,
    )


def select_uniform_rows(row_count: int, stride: float, random: np.random.Generator) -> np.ndarray:
    """Return one in `stride` of the rows, jittered so as to avoid any period in the edges."""
    positions = np.arange(0, row_count / stride)
    jitter = random.random(len(positions))
    rows = ((positions + jitter) * stride).astype(np.int64)
    return rows[rows < row_count]


def _sample_edges(parts: list[EdgeChunk] | list[Partition], edge_count: int) -> np.ndarray:
    chunks = [part for part in parts if isinstance(part, EdgeChunk)]
    random, samples = np.random.default_rng(0), [np.empty((2, 0), np.int64)]
    stride = max(1, sum(map(len, chunks)) / edge_count)
    for chunk in chunks:
        rows = select_uniform_rows(len(chunk), stride, random)
        samples.append(chunk.global_indices[np.array([chunk.src[rows], chunk.dst[rows]])])
    return np.hstack(samples, dtype=np.int64)


def _compute_imbalance(sizes: np.ndarray) -> float:
    """Return the maximum over the mean."""
    return float(sizes.max() / sizes.mean()) if sizes.any() else 1.0
