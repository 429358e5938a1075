"""Builds one worker's shard from a saved graph, which any number of workers may have written."""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pregel.io.saved_graph import SavedGraph, StoredTable, get_files
from pregel.layout.counting_sort import compute_offsets, concatenate_arrays
from pregel.layout.edge_attributes import EdgeAttributes
from pregel.layout.id_codec import IdCodec
from pregel.layout.ids import to_numpy_array
from pregel.layout.partition import Layout, compute_partition_offsets
from pregel.layout.remote_index import RemoteIndex
from pregel.layout.statistics import gather_graph_stats, gather_layout_stats
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.context import WorkerContext
from pregel.traversal.indexes import IndexedPartition
from pregel.worker.graph_shard import GraphSchema, GraphShard, IndexedLayout
from pregel.worker.saved_graph.files import MappedFile, map_files
from pregel.worker.saved_graph.partitions import (
    describe_routes,
    is_in_range,
    is_permutation,
    read_csr_index,
    read_partition,
)
from pregel.worker.saved_graph.writer import COLUMN_PREFIX, DEGREE_NAMES


class _RowRange(NamedTuple):
    """The rows of one stored table that this worker holds."""

    table: StoredTable
    rows: slice


def open_shard(
    context: WorkerContext,
    graph: SavedGraph,
    schema: GraphSchema,
    id_types: tuple[pa.DataType, ...],
    memory_limit: int,
    keep_layout: bool,
) -> GraphShard:
    """A collective that maps this worker's part of `graph`. Raises InputError if that is corrupt.

    `schema` lacks the attribute types. Without `keep_layout`, the result is unpartitioned.
    """
    communicator, manifest = context.communicator, graph.manifest
    partition_offsets = compute_partition_offsets(len(manifest.partitions), communicator.size)
    partition_ids = range(*partition_offsets[communicator.rank : communicator.rank + 2])
    stored_partitions = [manifest.partitions[partition_id] for partition_id in partition_ids]
    stored_indexes = [
        [
            index
            for index in stored.indexes
            if keep_layout and schema.edge_types.keys() >= {*index.edge_columns}
        ]
        for stored in stored_partitions
    ]
    vertex_offsets, vertex_ranges = _divide_rows(context, manifest.vertices)
    attribute_offsets, attribute_ranges = _divide_rows(context, manifest.edge_attributes)
    tables = [row_range.table for row_range in vertex_ranges + attribute_ranges]
    files = map_files(context, graph, get_files(tables, stored_partitions, *stored_indexes))

    vertex_files = _get_table_files(files, vertex_ranges)
    vertices, degrees, addresses = _read_vertices(
        context, vertex_files, vertex_offsets, IdCodec(id_types)
    )
    edge_attributes = None
    if attribute_ranges:
        columns = _read_columns(_get_table_files(files, attribute_ranges))
        edge_attributes = EdgeAttributes(columns, attribute_offsets)
        schema = replace(
            schema, attribute_types={name: column.type for name, column in columns.items()}
        )

    def open_partition(position: int) -> IndexedPartition:
        file = files[stored_partitions[position].file.name]
        indexed = IndexedPartition(
            read_partition(file, manifest, partition_ids[position], schema.edge_types),
            context.storage,
        )
        for stored in stored_indexes[position]:
            indexed.csr_indexes.update(
                [read_csr_index(files[stored.file.name], stored, indexed.partition)]
            )
        return indexed

    indexed_partitions = context.thread_pool.map(open_partition, range(len(partition_ids)))
    partitions = [indexed.partition for indexed in indexed_partitions]
    master_offsets = compute_offsets([stored.master_count for stored in manifest.partitions])
    routes = communicator.all_gather(context.thread_pool.map(describe_routes, partitions))
    at_masters, at_mirrors = (set(chain(*(r[side] for r in chain(*routes)))) for side in (0, 1))
    if at_masters != at_mirrors:
        raise graph.make_error("the routing tables of its partitions disagree")
    master_count = master_offsets[-1]
    if master_count != vertices.global_count or not is_in_range(addresses, 0, master_count):
        raise graph.make_error("its vertices and its masters disagree")
    master_index = RemoteIndex.build(
        communicator, master_offsets[partition_offsets], addresses, context.storage
    )
    if not is_permutation(master_index.requested, master_index.local_size):
        raise graph.make_error("its vertices and its masters disagree")
    if not all(is_in_range(counts, 0, manifest.edge_count + 1) for counts in degrees):
        raise graph.make_error("a degree exceeds its edge count")

    stats = gather_graph_stats(communicator, vertices, degrees, partitions, memory_limit)
    if stats.edge_count != manifest.edge_count:
        raise graph.make_error("its degrees and its edge count disagree")
    layout = Layout(
        partitions=partitions,
        partition_offsets=partition_offsets,
        master_offsets=master_offsets,
        addresses=addresses,
        master_index=master_index,
    )
    layout_stats = gather_layout_stats(
        communicator, layout, manifest.partitioner, manifest.partition_seconds
    )
    indexed_layout = IndexedLayout(layout, layout_stats)
    indexed_layout.partitions = indexed_partitions
    shard = GraphShard(
        context=context,
        schema=schema,
        vertices=vertices,
        degrees=degrees,
        stats=stats,
        chunks=None,
        indexed_layout=indexed_layout,
        edge_attributes=edge_attributes,
    )
    if keep_layout:
        return shard
    return replace(shard, chunks=shard.get_edge_chunks(), indexed_layout=None)


def _divide_rows(
    context: WorkerContext, tables: list[StoredTable]
) -> tuple[np.ndarray, list[_RowRange]]:
    """Return each worker's first row, and this worker's ranges, of which there is at least one."""
    communicator = context.communicator
    table_offsets = offsets = compute_offsets([table.row_count for table in tables])
    if len(tables) == communicator.size:
        return offsets, [_RowRange(tables[communicator.rank], slice(None))]
    offsets = np.arange(communicator.size + 1) * table_offsets[-1] // communicator.size
    start, end = offsets[communicator.rank : communicator.rank + 2]
    ranges = [
        _RowRange(table, slice(max(start - offset, 0), end - offset))
        for table, offset in zip(tables, table_offsets, strict=False)
        if max(start, offset) < min(end, offset + table.row_count)
    ]
    return offsets, ranges or [_RowRange(table, slice(0)) for table in tables[:1]]


def _get_table_files(
    files: dict[str, MappedFile], ranges: list[_RowRange]
) -> list[tuple[MappedFile, slice]]:
    pairs = [(files[table.file.name], rows) for table, rows in ranges]
    for (file, _), (table, _) in zip(pairs, ranges, strict=True):
        file.require(len(file.batch) == table.row_count, "row count")
        file.require(file.batch.schema == pairs[0][0].batch.schema, "columns")
    return pairs


def _read_columns(
    parts: list[tuple[MappedFile, slice]], names: list[str] | None = None
) -> dict[str, pa.Array]:
    """Return the columns `names`, or all columns. Those of a single file are not copied."""
    batches = [file.batch[rows] for file, rows in parts]
    return {
        name: pa.concat_arrays([b[name] for b in batches]) if len(batches) > 1 else batches[0][name]
        for name in (batches[0].schema.names if names is None else names)
    }


def _read_vertices(
    context: WorkerContext,
    parts: list[tuple[MappedFile, slice]],
    offsets: np.ndarray,
    codec: IdCodec,
) -> tuple[VertexTable, Degrees, np.ndarray]:
    """Return this worker's vertices, their degrees and their addresses."""

    def read_numbers(name: str) -> np.ndarray:
        columns = [file.get_column(name, np.int64)[rows] for file, rows in parts]
        return context.storage.retain(concatenate_arrays(columns))

    file = parts[0][0]
    types = dict(zip(file.batch.schema.names, file.batch.schema.types, strict=True))
    stored_names = [name for name in types if name.startswith(COLUMN_PREFIX)]
    file.require(types.get("id") == codec.encode(pa.nulls(0, codec.types[0])).type, "id type")
    file.require(not stored_names or types.get("is_listed") == pa.bool_(), "is_listed")
    columns = _read_columns(parts, ["id", *stored_names, *["is_listed"] * bool(stored_names)])
    file.require(not columns["id"].null_count, "ids")
    vertices = VertexTable(
        ids=columns["id"],
        offsets=offsets,
        first_index=int(offsets[context.communicator.rank]),
        codec=codec,
        columns={name.removeprefix(COLUMN_PREFIX): columns[name] for name in stored_names},
        is_listed=to_numpy_array(columns["is_listed"]) if stored_names else np.empty(0, bool),
    )
    return vertices, Degrees(*map(read_numbers, DEGREE_NAMES)), read_numbers("address")
