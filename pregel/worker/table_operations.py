"""Relational operations on a table of which each worker holds a part.

Functions that take a `WorkerContext` are collectives.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.errors import InputError
from pregel.io import IdKind, Split, get_common_id_type
from pregel.io.arrays import get_column, to_arrow_array
from pregel.layout.build.ingest import VertexBatch
from pregel.layout.build.numbering import get_common_value_type, number_vertices
from pregel.layout.id_codec import IdCodec
from pregel.layout.id_matching import align_rows, encode_id_column
from pregel.layout.ids import build_table, cast_ids, take_ids, to_numpy_array
from pregel.layout.value_hashing import hash_tuples, hash_values
from pregel.layout.vertex_table import VertexTable
from pregel.runtime.context import WorkerContext
from pregel.worker.predicates import compute_mask
from pregel.worker.result_tables import count_group_members


def read_table(
    context: WorkerContext, empty_table: pa.Table, id_names: set[str], splits: list[Split]
) -> pa.Table:
    """Read `splits` into a table with the same types on all workers.

    `empty_table` has the columns, and is returned if there are no rows. `id_names` hold ids.
    """
    batch_lists = context.thread_pool.map(lambda split: list(split.read()), splits)
    batches = [batch for batches in batch_lists for batch in batches if len(batch)]
    columns = {}
    for name in empty_table.column_names:
        parts = [batch[name] for batch in batches]
        local_kinds = {IdKind.of(part) if name in id_names else part.type for part in parts}
        if not (kinds := set().union(*context.communicator.all_gather(local_kinds))):
            return empty_table
        if name in id_names:
            type_ = get_common_id_type(kinds)
            parts = [cast_ids(part, type_) for part in parts]
        else:
            type_ = get_common_value_type(kinds)
            parts = [part.cast(type_, safe=False) for part in parts]
        columns[name] = pa.concat_arrays([pa.nulls(0, type_), *parts])
    return build_table(columns)


def compute_checksum(context: WorkerContext, table: pa.Table) -> int:
    """Return a checksum of all rows that is the same for any row order and worker count."""
    hashes = hash_tuples([hash_values(column.combine_chunks()) for column in table.columns])
    return sum(context.communicator.all_gather(int(hashes.sum()))) % 2**64


def count_non_null(name: str, table: pa.Table) -> int:
    """Return the number of rows that have a value in the column `name`."""
    return len(table) - get_column(table, name).null_count


def select_head(count: int, table: pa.Table) -> pa.Table:
    """Return a copy of the first `count` rows. A slice would be serialized with the whole table."""
    return table.take(to_arrow_array(np.arange(min(count, len(table)))))


def select_top(count: int, by: str, descending: bool, table: pa.Table) -> pa.Table:
    """Return the first `count` rows after a stable sort by the column `by`, with nulls last."""
    column = get_column(table, by).combine_chunks()
    order = "descending" if descending else "ascending"
    try:
        # Selection is faster than a sort, but Arrow's crashes on structs.
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            keys = build_table({"value": column, "row": to_arrow_array(np.arange(len(column)))})
            indices = pc.select_k_unstable(keys, count, [("value", order), ("row", "ascending")])
        else:
            indices = pc.array_sort_indices(column, order)
    except pa.ArrowNotImplementedError, pa.ArrowTypeError:
        raise InputError(f"by={by!r} is {column.type}, which has no order") from None
    return table.take(indices[:count])


def select_columns(
    old_names: list[str], new_names: list[str], context: WorkerContext, table: pa.Table
) -> pa.Table:
    """Return the columns `old_names`, under `new_names`."""
    return table.select(old_names).rename_columns(new_names)


def filter_rows(expression: pc.Expression, context: WorkerContext, table: pa.Table) -> pa.Table:
    """Return the rows for which `expression` is true."""
    return table.filter(compute_mask(expression, table))


def join_rows(codec: IdCodec, context: WorkerContext, table: pa.Table, other: pa.Table) -> pa.Table:
    """Left-join `table`, which is in id order across the workers, with `other` by id."""
    columns, _ = align_rows(context.communicator, codec, encode_id_column(codec, table), other)
    for name, column in columns.items():
        table = table.append_column(name, column)
    return table


def append_group_sizes(
    name: str, codec: IdCodec | None, context: WorkerContext, table: pa.Table
) -> pa.Table:
    """Append "size", the row count of each row's value in `name`. Only ids have a `codec`."""
    _, counts = _count_groups(name, codec, context, table)
    return table.append_column("size", to_arrow_array(counts["size"]))


def group_rows(
    name: str, codec: IdCodec | None, context: WorkerContext, table: pa.Table
) -> pa.Table:
    """Return each distinct value in `name`, in order, with its row count as "size"."""
    groups, counts = _count_groups(name, codec, context, table)
    columns = (codec or groups.codec).decode_columns(name, groups.ids)
    return build_table(columns | {"size": to_arrow_array(counts["member_count"])})


def get_label_type(name: str, value_type: pa.DataType) -> pa.DataType:
    """Return the id type for the values of the column `name`, or raise InputError."""
    if pa.types.is_struct(value_type) and value_type.num_fields:
        if not any(pa.types.is_struct(field.type) for field in value_type):
            return pa.struct([(f.name, get_label_type(name, f.type)) for f in value_type])
    elif pa.types.is_integer(value_type):
        return value_type
    elif value_type in (pa.string(), pa.large_string()):
        return pa.large_string()
    elif value_type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(
        value_type
    ):
        return pa.large_binary()
    raise InputError(
        f"the column {name!r} holds {value_type}, but groups need a column of ids or labels: "
        "integers, text, bytes or a struct of these"
    )


def number_labels(
    context: WorkerContext, name: str, labels: pa.Array
) -> tuple[VertexTable, np.ndarray]:
    """Return the distinct `labels` as vertices, and each label's global index, or -1 for null."""
    label_type = get_label_type(name, labels.type)
    fields = labels.flatten() if pa.types.is_struct(label_type) else [labels]
    rows = np.flatnonzero(np.all([to_numpy_array(field.is_valid()) for field in fields], axis=0))
    batch = VertexBatch(cast_ids(take_ids(labels, rows), label_type), 0, {})
    vertices, _, [batch_indices] = number_vertices(context, [], [batch], False)
    global_indices = np.full(len(labels), -1)
    global_indices[rows] = batch_indices
    return vertices, global_indices


def _count_groups(
    name: str, codec: IdCodec | None, context: WorkerContext, table: pa.Table
) -> tuple[VertexTable, dict[str, np.ndarray]]:
    labels = encode_id_column(codec, table, name) if codec else table[name].combine_chunks()
    groups, global_indices = number_labels(context, name, labels)
    return groups, count_group_members(context, groups, global_indices, False)
