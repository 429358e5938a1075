"""Builds and writes a result's rows on the worker that owns them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pregel.io.arrays import to_arrow_array
from pregel.io.atomic import TemporaryOutput
from pregel.io.writing import (
    CsvFormulas,
    EncodedPart,
    check_csv_formulas,
    encode_part,
    is_text_output,
    write_temporary_output,
)
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.ids import build_table, take_ids
from pregel.layout.vertex_table import VertexTable
from pregel.runtime.context import WorkerContext
from pregel.worker.edge_reader import EdgeReader, open_edge_readers
from pregel.worker.graph_shard import GraphShard, check_memory

type Arrays = dict[str, np.ndarray]  # a value for each owned vertex, under each name

_ENCODED_PART_ROWS = 1 << 14


@dataclass(frozen=True)
class ColumnSpec:
    """How a stored array becomes a result column."""

    array_name: str
    dtype: np.dtype
    is_vertex: bool = False  # whether its values are global indices, which become ids
    missing: Any = None  # the sentinel for null, or the name of an array that is true for null


def build_vertex_rows(
    context: WorkerContext,
    vertices: VertexTable,
    specs: dict[str, ColumnSpec],
    arrays_by_column: dict[str, Arrays],
    src_side_only: bool,
) -> pa.Table:
    """A collective that returns a row for each owned vertex, or for each on the src side."""
    rows = np.flatnonzero(vertices.get_sides() == 0) if src_side_only else slice(None)
    ids = vertices.ids if isinstance(rows, slice) else take_ids(vertices.ids, rows)
    columns = vertices.format_id_columns("id", ids, src_side_only=src_side_only)
    for name, spec in specs.items():
        arrays = arrays_by_column[name]
        values, is_null = arrays[spec.array_name][rows], None
        if spec.missing is not None:
            is_null = (
                arrays[spec.missing][rows]
                if isinstance(spec.missing, str)
                else values == spec.missing
            )
        if not spec.is_vertex:
            columns[name] = to_arrow_array(values, is_null)
            continue
        is_unknown = values.view(np.uint64) >= vertices.global_count  # or negative
        is_null = is_unknown if is_null is None else is_unknown | is_null
        has_nulls = is_null.any()
        values = np.where(is_null, 0, values) if has_nulls else values
        ids = vertices.gather_ids(context.communicator, values)
        id_columns = vertices.format_id_columns(name, ids, src_side_only=src_side_only)
        if has_nulls:
            indices = to_arrow_array(np.arange(len(values)), is_null)
            id_columns = {label: column.take(indices) for label, column in id_columns.items()}
        columns |= id_columns
    return build_table(columns)


def count_group_members(
    context: WorkerContext, vertices: VertexTable, labels: np.ndarray, src_side_only: bool
) -> Arrays:
    """A collective over `labels`, which are global indices.

    Return, for each owned vertex, the "size" of its group and the "member_count" of its own label.
    """
    is_labeled = (labels >= 0) & (labels < vertices.global_count)
    is_counted = is_labeled & (vertices.get_sides() == 0) if src_side_only else is_labeled
    index = vertices.build_index(context.communicator, np.where(is_labeled, labels, 0))
    member_counts = index.scatter_add(context.communicator, is_counted)
    sizes = index.gather(context.communicator, member_counts) * is_labeled
    return {"size": sizes, "member_count": member_counts}


def build_group_rows(
    vertices: VertexTable, member_counts: np.ndarray, name: str, src_side_only: bool
) -> pa.Table:
    """Return a row for each owned vertex that labels a group, with the group's size."""
    rows = np.flatnonzero(member_counts)
    columns = vertices.format_id_columns(
        name, take_ids(vertices.ids, rows), src_side_only=src_side_only
    )
    return build_table(columns | {"size": to_arrow_array(member_counts[rows])})


def build_vertex_table_rows(vertices: VertexTable) -> pa.Table:
    """Return the id and the user's columns of each owned vertex."""
    return build_table(vertices.format_id_columns("id", vertices.ids) | vertices.columns)


def build_edge_rows(shard: GraphShard) -> pa.Table:
    """A collective that returns src, dst and all edge columns for each local edge."""
    schema, stats = shard.schema, shard.stats
    row_bytes = 2 * stats.mean_id_bytes + schema.edge_value_bytes
    required_bytes = row_bytes * stats.edge_count / shard.context.communicator.size
    check_memory(required_bytes, stats.memory_limit, "a table of all edges")
    chunks = shard.get_edge_chunks() or [EdgeChunk.allocate(0, schema.edge_types, 0)]
    names = ["src", "dst", *schema.numeric_edge_types, *schema.attribute_types]
    readers = open_edge_readers(shard, chunks, names)
    return pa.concat_tables(shard.context.thread_pool.map(EdgeReader.read, readers, chunks))


def build_assignment_rows(shard: GraphShard) -> pa.Table:
    """A collective that returns src, dst and partition for each edge of the shard's layout."""
    assert shard.indexed_layout is not None
    partitions = shard.indexed_layout.layout.partitions
    chunks = [partition.to_chunk() for partition in partitions] or [EdgeChunk.allocate(0, {}, 0)]
    readers = open_edge_readers(shard, chunks, ["src", "dst"])
    table = pa.concat_tables(shard.context.thread_pool.map(EdgeReader.read, readers, chunks))
    partition_ids = np.array([partition.id for partition in partitions], np.int32)
    column = np.repeat(partition_ids, [len(partition.tiles) for partition in partitions])
    return table.append_column("partition", to_arrow_array(column))


def write_single_file(
    context: WorkerContext,
    table: pa.Table,
    output: TemporaryOutput,
    writer_rank: int,
    csv_formulas: CsvFormulas,
) -> None:
    """A collective in which all workers encode their rows, and `writer_rank` writes them."""
    communicator = context.communicator
    # Parquet is encoded by the writer, and a slice would be serialized with the whole table.
    part_size = _ENCODED_PART_ROWS if is_text_output(output.name) else len(table) + 1

    def encode_rows(start: int) -> EncodedPart:
        is_first = not start and not communicator.rank
        rows = table.slice(start, part_size)
        return encode_part(output.name, rows, first=is_first, csv_formulas=csv_formulas)

    parts = context.thread_pool.map(encode_rows, range(0, max(1, len(table)), part_size))

    def receive_parts() -> Iterator[EncodedPart]:
        for sender in range(communicator.size):
            outgoing: list[list[EncodedPart]] = [[] for _ in range(communicator.size)]
            outgoing[writer_rank] = parts if sender == communicator.rank else []
            yield from communicator.all_to_all(outgoing)[sender]

    if communicator.rank == writer_rank:
        write_temporary_output(output, receive_parts())
    else:
        list(receive_parts())


def check_id_formulas(vertices: VertexTable, path: str, csv_formulas: CsvFormulas) -> None:
    """Raise OutputError if `path` is a CSV file, and an owned id cannot be written to it."""
    check_csv_formulas(path, build_table({"id": vertices.codec.decode(vertices.ids)}), csv_formulas)
