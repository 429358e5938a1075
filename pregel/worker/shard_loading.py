"""Builds a graph shard from a source, or from an existing shard and a further source."""

import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from costmodel.memory import WorkerFootprint, estimate_layout_bytes
from pregel.io import Split
from pregel.layout.build.ingest import InternedEdges, VertexBatch, read_edges, read_vertices
from pregel.layout.build.numbering import count_degrees, number_vertices
from pregel.layout.build.simplification import simplify_edges
from pregel.layout.edge_attributes import AttributeCollector, attach_attributes
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.ids import take_ids
from pregel.layout.statistics import PartitioningSpec
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import release_freed_memory
from pregel.worker.graph_shard import GraphSchema, GraphShard, check_memory


class WorkerSplits(NamedTuple):
    """One worker's part of a source, with a split for each of its threads."""

    edges: list[Split]
    vertices: list[Split]
    expected_edge_count: int  # in each split


def load_shard(
    context: WorkerContext, schema: GraphSchema, memory_limit: int, splits: WorkerSplits
) -> GraphShard:
    """A collective that reads a source and numbers its vertices."""
    edge_lists, attributes, vertex_batches = _read_splits(context, schema, memory_limit, splits)
    vertices, chunks, _ = number_vertices(context, edge_lists, vertex_batches, schema.bipartite)
    del edge_lists, vertex_batches
    return _build_shard(context, schema, vertices, chunks, attributes, memory_limit)


def append_to_shard(
    shard: GraphShard, spec: PartitioningSpec | None, addition: WorkerSplits | GraphShard
) -> GraphShard:
    """A collective that returns `shard` with the edges and vertices of a source or a graph added.

    `spec` is that of the shard's layout, if it has one. Its edges then stay in their partitions.
    """
    context, schema, memory_limit = shard.context, shard.schema, shard.stats.memory_limit
    shards = [shard, addition] if isinstance(addition, GraphShard) else [shard]
    source = WorkerSplits([], [], 0) if isinstance(addition, GraphShard) else addition
    edge_lists, new_attributes, new_batches = _read_splits(context, schema, memory_limit, source)
    splits = [split_into_batches(each.vertices) for each in shards]
    batches = [batch for old_batches, _ in splits for batch in old_batches] + new_batches
    vertices, new_chunks, batch_indices = number_vertices(
        context, edge_lists, batches, schema.bipartite, shard.vertices.id_types
    )
    chunks, attributes, counted, remaining_indices = [], [], [], iter(batch_indices)
    for each, (_, batch_rows) in zip(shards, splits, strict=True):
        new_indices = np.empty(len(each.vertices.ids), np.int64)
        for rows in batch_rows:
            new_indices[rows] = next(remaining_indices)
        counted.append((new_indices, each.degrees))
        renumbered = renumber_chunks(each, new_indices)
        attributes += each.gather_attributes(renumbered, list(schema.attribute_types))
        chunks += [chunk.convert(context.storage, schema.edge_types) for chunk in renumbered]
    chunks += new_chunks
    attributes += new_attributes
    degrees = (
        None if schema.edge_combiner else count_degrees(context, vertices, new_chunks, counted)
    )
    grown = _build_shard(context, schema, vertices, chunks, attributes, memory_limit, degrees)
    if spec is None or shard.chunks is not None or schema.edge_combiner:
        return grown
    old_count = len(shard.get_edge_parts())
    indexed_layout = grown.build_layout(chunks[old_count:], spec, chunks[:old_count])
    return replace(grown, chunks=None, indexed_layout=indexed_layout)


def renumber_chunks(shard: GraphShard, new_indices: np.ndarray) -> list[EdgeChunk]:
    """A collective that returns the local edges, given each owned vertex's new global index."""
    chunks = shard.get_edge_chunks()
    chunk_indices = shard.vertices.gather_for_chunks(shard.context, chunks, new_indices)
    return [
        replace(chunk, global_indices=indices)
        for chunk, indices in zip(chunks, chunk_indices, strict=True)
    ]


def _build_shard(
    context: WorkerContext,
    schema: GraphSchema,
    vertices: VertexTable,
    chunks: list[EdgeChunk],
    attributes: list[dict[str, pa.Array]],
    memory_limit: int,
    degrees: Degrees | None = None,
) -> GraphShard:
    """`attributes` belong to `chunks`, whose elements are replaced."""
    edge_attributes = None
    if schema.attribute_types:
        chunks[:], edge_attributes = attach_attributes(context, chunks, attributes)
    edge_count = sum(map(len, chunks))
    release_freed_memory(edge_count)
    if schema.edge_combiner:
        chunks = simplify_edges(context, chunks, schema.directed, schema.edge_combiner)
    shard = GraphShard.build(context, schema, vertices, chunks, memory_limit, degrees)
    release_freed_memory(edge_count)
    return replace(shard, edge_attributes=edge_attributes)


def _read_splits(
    context: WorkerContext, schema: GraphSchema, memory_limit: int, splits: WorkerSplits
) -> tuple[list[InternedEdges], list[dict[str, pa.Array]], list[VertexBatch]]:
    """Read each split on a thread. Raises MemoryLimitError as soon as the rows exceed the limit."""
    totals, lock = np.zeros(4, np.int64), threading.Lock()
    collectors = [AttributeCollector(schema.attribute_types, context.storage) for _ in splits.edges]

    def count_batch(*counts: int) -> None:  # a compressed file's size is only an estimate
        context.thread_pool.check_cancelled()
        with lock:
            totals[:] += counts
            edge_count, vertex_count, id_bytes, hash_table_bytes = totals.tolist()
        footprint = WorkerFootprint(
            edge_count=edge_count,
            vertex_count=vertex_count / max(1, len(splits.edges + splits.vertices)),  # at least
            chunk_vertex_count=vertex_count,
            edge_value_bytes=schema.edge_value_bytes,
            id_bytes=id_bytes / max(1, vertex_count),
            hash_table_bytes=hash_table_bytes,
            remote_fraction=1 - 1 / context.communicator.size,
            is_spilled=context.storage.is_spilling,
        )
        attribute_bytes = sum(collector.resident_bytes for collector in collectors)  # copied once
        required_bytes = estimate_layout_bytes(footprint) + 2 * attribute_bytes
        check_memory(required_bytes, memory_limit, f"loading {edge_count:,} edges or more")

    def read_edge_split(split: Split) -> InternedEdges:
        row_count = splits.expected_edge_count
        return read_edges(
            split, schema.edge_types, schema.bipartite, row_count, count_batch, context.storage
        )

    edge_splits = map(AttributeCollector.wrap, collectors, splits.edges, strict=True)
    edge_lists = context.thread_pool.map(read_edge_split, edge_splits)
    batch_lists = context.thread_pool.map(
        lambda split: read_vertices(split, schema.bipartite, count_batch), splits.vertices
    )
    release_freed_memory(int(totals[0]))
    attributes = [collector.take_columns() for collector in collectors]
    return edge_lists, attributes, [batch for batches in batch_lists for batch in batches]


def split_into_batches(vertices: VertexTable) -> tuple[list[VertexBatch], list[np.ndarray]]:
    """Return the vertices as if they had just been read, and each batch's rows in `vertices`."""
    sides = vertices.get_sides()
    is_listed = vertices.is_listed if vertices.columns else np.zeros(len(sides), bool)
    batches, batch_rows = [], []
    for side in range(len(vertices.id_types)):
        for has_values in (False, True):
            rows = np.flatnonzero((sides == side) & (is_listed == has_values))
            ids = take_ids(vertices.ids, rows)
            ids = vertices.codec.decode_side(ids, side)
            columns = vertices.columns if has_values else {}
            batches.append(VertexBatch(ids, side, {n: c.take(rows) for n, c in columns.items()}))
            batch_rows.append(rows)
    return batches, batch_rows
