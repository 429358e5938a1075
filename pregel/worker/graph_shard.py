"""One worker's part of a graph."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import pyarrow as pa

from costmodel.memory import WorkerFootprint, choose_storage, estimate_layout_bytes
from pregel.errors import MemoryLimitError
from pregel.io import Source
from pregel.layout.build.assembly import assemble_layout
from pregel.layout.build.assignment import assign_partitions
from pregel.layout.build.numbering import count_degrees
from pregel.layout.build.selection import EdgeSelection
from pregel.layout.edge_attributes import ATTRIBUTE_ROW, EdgeAttributes
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.partition import Layout, Partition, compute_partition_offsets
from pregel.layout.statistics import (
    GraphStats,
    LayoutStats,
    PartitioningSpec,
    gather_graph_stats,
    gather_layout_stats,
)
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import release_freed_memory
from pregel.runtime.storage import IN_MEMORY, ArrayStorage
from pregel.traversal.indexes import IndexedPartition
from pregel.units import format_bytes
from pregel_jit import compile_clock


@dataclass(frozen=True, kw_only=True)
class GraphSchema:
    """What is known of a graph before its rows are read."""

    directed: bool
    bipartite: bool
    edge_types: dict[str, np.dtype]
    edge_combiner: str | None  # merges the values of parallel edges; None keeps those edges
    # Of the edge columns that are not numeric. With any, `edge_types` also has ATTRIBUTE_ROW.
    attribute_types: dict[str, pa.DataType] = field(default_factory=dict)

    @classmethod
    def from_source(cls, source: Source, edge_combiner: str | None = None) -> GraphSchema:
        """Return the schema of the graph that `source` describes."""
        row_type = {ATTRIBUTE_ROW: np.dtype(np.int64)} if source.edge_attributes else {}
        return cls(
            directed=source.directed,
            bipartite=source.bipartite,
            edge_types=source.edge_values | row_type,
            attribute_types=source.edge_attributes,
            edge_combiner=edge_combiner,
        )

    @property
    def numeric_edge_types(self) -> dict[str, np.dtype]:
        """The edge columns that a program can read."""
        return {name: dtype for name, dtype in self.edge_types.items() if name != ATTRIBUTE_ROW}

    @property
    def edge_value_bytes(self) -> int:
        return sum(dtype.itemsize for dtype in self.edge_types.values())


class LayoutMemoryError(MemoryLimitError):
    """A layout does not fit in memory, but would if its graph were spilled."""


class IndexedLayout:
    """A layout with its statistics, and with the indexes that runs have derived from it."""

    def __init__(
        self, layout: Layout, stats: LayoutStats, storage: ArrayStorage = IN_MEMORY
    ) -> None:
        self.layout, self.stats = layout, stats
        self.partitions = [IndexedPartition(partition, storage) for partition in layout.partitions]


@dataclass(frozen=True, kw_only=True, eq=False)
class GraphShard:
    """The vertices that a worker owns, and the edges that it holds.

    A shard is immutable: an operation returns a new shard, so a failure leaves the old one intact.
    Unless a method says otherwise, it is a collective.
    """

    context: WorkerContext
    schema: GraphSchema
    vertices: VertexTable
    degrees: Degrees
    stats: GraphStats
    chunks: list[EdgeChunk] | None  # the edges as they were read, until a layout replaces them
    indexed_layout: IndexedLayout | None = None
    edge_attributes: EdgeAttributes | None = None
    _cache: dict[Hashable, tuple[Hashable, object]] = field(default_factory=dict)

    @classmethod
    def build(
        cls,
        context: WorkerContext,
        schema: GraphSchema,
        vertices: VertexTable,
        chunks: list[EdgeChunk],
        memory_limit: int,
        degrees: Degrees | None = None,
    ) -> GraphShard:
        """Return an unpartitioned shard with these edges, whose global indices match `vertices`."""
        degrees = degrees or count_degrees(context, vertices, chunks)
        stats = gather_graph_stats(context.communicator, vertices, degrees, chunks, memory_limit)
        return cls(
            context=context,
            schema=schema,
            vertices=vertices,
            degrees=degrees,
            stats=stats,
            chunks=chunks,
        )

    def get_edge_chunks(self) -> list[EdgeChunk]:
        """Return a new list of the local edges, whose arrays are read-only. Not a collective."""
        if self.chunks is not None:
            return list(self.chunks)
        assert self.indexed_layout is not None
        return self.context.thread_pool.map(
            lambda partition: partition.to_chunk(self.context.storage),
            self.indexed_layout.layout.partitions,
        )

    def get_edge_parts(self) -> list[EdgeChunk] | list[Partition]:
        """Return the local edges as they are stored, to be read by blocks. Not a collective."""
        indexed = self.indexed_layout
        return indexed.layout.partitions if indexed else self.get_edge_chunks()

    def gather_attributes(
        self, chunks: list[EdgeChunk], names: Sequence[str]
    ) -> list[dict[str, pa.Array]]:
        """Return the edge attributes `names` for each of `chunks`."""
        if self.edge_attributes is None or not names:
            return [{} for _ in chunks]
        row_arrays = [chunk.values[ATTRIBUTE_ROW] for chunk in chunks]
        return self.edge_attributes.gather(self.context, row_arrays, names)

    def get_cached[T](
        self, slot: Hashable, compute: Callable[[], T], version: Hashable = None
    ) -> T:
        """Return the cached result of the collective `compute`. A slot keeps only one `version`."""
        if slot not in self._cache or self._cache[slot][0] != version:
            self._cache.pop(slot, None)
            self._cache[slot] = version, compute()
        return cast(T, self._cache[slot][1])

    def fork(self) -> GraphShard:
        """Return this shard with its own copy of the cache. Not a collective."""
        return replace(self, _cache=dict(self._cache))

    def clear_cache(self) -> None:
        """Discard the results of `get_cached`. Not a collective."""
        self._cache.clear()

    def partition(self, spec: PartitioningSpec, keep_chunks: bool) -> GraphShard:
        """Return this graph partitioned by `spec`. `keep_chunks` keeps the edge lists as well."""
        chunks = self.get_edge_chunks()
        kept_chunks = list(chunks) if keep_chunks else None
        indexed_layout = self.build_layout(chunks, spec)
        return replace(self, chunks=kept_chunks, indexed_layout=indexed_layout, _cache={})

    def build_layout(
        self,
        chunks: list[EdgeChunk],
        spec: PartitioningSpec,
        assigned_chunks: list[EdgeChunk] | None = None,
    ) -> IndexedLayout:
        """Assign `chunks` to partitions, shuffle them and tile them. Empties the list.

        `assigned_chunks` has further edges for each local partition.
        """
        context, start_time = self.context, compile_clock.get_time_excluding_compilation()
        selections, assignment_seconds = assign_partitions(
            context, self.vertices, self.degrees, chunks, spec, self.stats.memory_limit
        )
        chunks.clear()
        offsets = compute_partition_offsets(spec.partition_count, context.communicator.size)
        partition_ids = range(*offsets[context.communicator.rank : context.communicator.rank + 2])
        selections += map(EdgeSelection, assigned_chunks or (), partition_ids, strict=False)

        def check_layout_memory(edge_count: int, replica_count: int) -> None:
            ids, memory_limit = self.vertices.ids, self.stats.memory_limit
            footprint = WorkerFootprint(
                edge_count=edge_count,
                vertex_count=len(ids),
                replica_count=replica_count,
                edge_value_bytes=self.schema.edge_value_bytes,
                remote_fraction=1 - 1 / context.communicator.size,
                is_spilled=context.storage.is_spilling,
            )
            chosen = choose_storage(footprint, memory_limit)
            check_memory(estimate_layout_bytes(chosen), memory_limit, f"partitioning with {spec}")
            if chosen != footprint:
                raise LayoutMemoryError(f"partitioning with {spec} must spill")

        layout = assemble_layout(
            context,
            self.vertices,
            self.degrees,
            selections,
            spec.partition_count,
            self.schema.edge_types,
            check_memory=check_layout_memory,
        )
        release_freed_memory(self.stats.edge_count)
        seconds = compile_clock.get_time_excluding_compilation() - start_time
        stats = gather_layout_stats(
            context.communicator, layout, spec.partitioner.name, seconds, assignment_seconds
        )
        return IndexedLayout(layout, stats, context.storage)


def check_memory(required_bytes: float, memory_limit: int, activity: str) -> None:
    """Raise MemoryLimitError if `activity` requires more than a worker's `memory_limit`."""
    if required_bytes > memory_limit:
        raise MemoryLimitError(
            f"{activity} needs {format_bytes(required_bytes)} on a worker, which may use "
            f"{format_bytes(memory_limit)}; raise memory, or add workers on more nodes"
        )
