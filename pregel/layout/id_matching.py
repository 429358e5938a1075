"""Matches the ids that a user passes, as values or as a table's column, with a graph's ids."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.errors import InputError
from pregel.io.arrays import to_arrow_array
from pregel.layout.id_codec import SIDE_NAMES, IdCodec, get_side_column_name
from pregel.layout.ids import cast_ids, search_ids, take_ids, to_numpy_array
from pregel.layout.remote_index import plan_exchange
from pregel.runtime.communicator import Communicator

_CANONICAL_INTEGER = r"^(0|-?[1-9][0-9]{0,19})$"


def encode_python_ids(codec: IdCodec, values: Sequence[Any]) -> pa.Array:
    """Return the stored form of ids on the src side, or null where a value cannot be such an id."""
    id_type = codec.types[0]
    converted = [_convert_python_id(value, id_type) for value in values]
    valid = [value for value in converted if value is not None]
    if pa.types.is_integer(id_type):  # `pyarrow.array` would import pandas
        ids = to_arrow_array(np.array(valid, str(id_type)))
    else:
        ids = pa.array(valid, id_type)
    if len(valid) == len(values):
        return codec.encode(ids)
    rows = np.flatnonzero([value is not None for value in converted])
    return _scatter_rows(codec.encode(ids), rows, len(values))


def check_id_type(actual: pa.DataType, expected: Sequence[pa.DataType], label: str) -> None:
    """Raise InputError unless ids of the type `actual`, which `label` has, can match one type."""
    if _get_type_class(actual) not in map(_get_type_class, expected):
        raise InputError(
            f"{label} has ids of type {actual}, which cannot match ids of type {expected[0]}; "
            "cast one of them"
        )


def split_id_column(
    codec: IdCodec, table: pa.Table, name: str
) -> list[tuple[np.ndarray, pa.Array]]:
    """Return the rows and the ids on each side of `codec`, with their fields in its order.

    In a bipartite graph, ids are on the src side unless the table has their side column.
    """
    ids, side_name = table[name].combine_chunks(), get_side_column_name(name)
    is_dst = np.zeros(len(ids), bool)
    if codec.is_bipartite and side_name in table.column_names:
        is_dst = _parse_sides(table[side_name].combine_chunks(), side_name)
    has_side_fields = codec.has_side_fields and _get_field_names(ids.type) == [*SIDE_NAMES]
    parts = []
    for side, id_type in enumerate(codec.types):
        rows = np.flatnonzero(is_dst == side)
        part = take_ids(ids, rows) if len(rows) < len(ids) else ids
        part = pc.struct_field(part, side) if has_side_fields else part
        fields = _get_field_names(id_type)
        if not len(part):
            part = pa.nulls(0, id_type)
        elif set(fields) != set(_get_field_names(part.type)):
            raise InputError(f"ids of type {part.type} cannot match ids of type {id_type}")
        elif fields:
            arrays = [pc.struct_field(part, field) for field in fields]
            part = pa.StructArray.from_arrays(arrays, fields, mask=part.is_null())
        parts.append((rows, part))
    return parts


def encode_id_column(codec: IdCodec, table: pa.Table, name: str = "id") -> pa.Array:
    """Return the stored form of a column of ids, or null where a value cannot be such an id."""
    parts, part_rows = [], []
    for side, (rows, ids) in enumerate(split_id_column(codec, table, name)):
        ids = _convert_ids(ids, codec.types[side])
        parts.append(codec.encode(ids.drop_null(), side))
        part_rows.append(rows[to_numpy_array(ids.is_valid())])
    if len(parts[0]) == len(table):
        return parts[0]
    return _scatter_rows(pa.concat_arrays(parts), np.concatenate(part_rows), len(table))


def find_rows(sorted_ids: pa.Array, ids: pa.Array) -> np.ndarray:
    """Return the row of each of `ids` in `sorted_ids`, or -1 if it is absent or null."""
    if pa.types.is_integer(ids.type) and len(sorted_ids) and not ids.null_count:
        known, keys = to_numpy_array(sorted_ids), to_numpy_array(ids)
        rows = known.searchsorted(keys)
        return np.where(known.take(rows, mode="clip") == keys, rows, -1)
    rows, valid_ids = np.full(len(ids), -1), ids.drop_null()
    if len(sorted_ids):
        candidates = np.minimum(search_ids(sorted_ids, valid_ids), len(sorted_ids) - 1)
        is_equal = to_numpy_array(pc.equal(take_ids(sorted_ids, candidates), valid_ids))
        rows[to_numpy_array(ids.is_valid())] = np.where(is_equal, candidates, -1)
    return rows


def align_rows(
    communicator: Communicator, codec: IdCodec, sorted_ids: pa.Array, table: pa.Table
) -> tuple[dict[str, pa.Array], np.ndarray]:
    """A collective left join of range-partitioned stored ids with the rows of all workers' tables.

    Return the value columns of `table` for each of `sorted_ids`, and whether each has a row.
    Raises InputError if one has several.
    """
    ids = encode_id_column(codec, table)
    key_names = {"id", "side"} if codec.is_bipartite else {"id"}
    columns = {n: table[n].combine_chunks() for n in table.column_names if n not in key_names}
    if all(communicator.all_gather(ids.equals(sorted_ids))):
        return columns, np.ones(len(ids), bool)
    valid_rows, ids = np.flatnonzero(to_numpy_array(ids.is_valid())), ids.drop_null()
    plan, ids = plan_exchange(communicator, ids, _find_owners(communicator, sorted_ids, ids))
    targets = find_rows(sorted_ids, ids)
    rows, matched = np.full(len(sorted_ids), -1), np.flatnonzero(targets >= 0)
    rows[targets[matched]] = matched
    if len(duplicates := matched[rows[targets[matched]] != matched]):
        duplicate = take_ids(ids, duplicates[:1])
        [vertex] = codec.to_python_ids(
            codec.decode(duplicate), [SIDE_NAMES[codec.get_sides(duplicate)[0]]]
        )
        raise InputError(f"the table has several rows for the id {vertex!r}; keep one for each id")
    indices = to_arrow_array(np.maximum(rows, 0), rows < 0)
    for name, column in columns.items():
        columns[name] = plan.send(communicator, take_ids(column, valid_rows)).take(indices)
    return columns, rows >= 0


def _find_owners(communicator: Communicator, sorted_ids: pa.Array, ids: pa.Array) -> np.ndarray:
    """Return the rank of the only worker whose `sorted_ids` can hold each of `ids`."""
    last_ids = communicator.all_gather(take_ids(sorted_ids, np.arange(len(sorted_ids))[-1:]))
    ranks = np.append(np.flatnonzero(list(map(len, last_ids))), 0)
    return ranks[search_ids(pa.concat_arrays(last_ids), ids)]


def _scatter_rows(values: pa.Array, rows: np.ndarray, row_count: int) -> pa.Array:
    """Return an array that has `values` at `rows`, and is null elsewhere."""
    indices = np.full(row_count, -1)
    indices[rows] = np.arange(len(rows))
    return values.take(to_arrow_array(np.maximum(indices, 0), indices < 0))


def _parse_sides(sides: pa.Array, name: str) -> np.ndarray:
    """Return whether each side is dst. A null is not."""
    names = pa.array(["src", "0", "false", None, "dst", "1", "true"], pa.large_string())
    indices = pc.index_in(sides.cast(pa.large_string()), names)
    if indices.null_count:
        value = sides.filter(indices.is_null())[0].as_py()
        raise InputError(f'the column {name!r} holds {value!r}; use "src" and "dst", or 0 and 1')
    return to_numpy_array(indices) > 3


def _get_field_names(id_type: pa.DataType) -> list[str]:
    return id_type.names if pa.types.is_struct(id_type) else []


def _get_type_class(id_type: pa.DataType) -> object:
    if pa.types.is_struct(id_type):
        return {field.name: _get_type_class(field.type) for field in id_type}
    return pa.types.is_integer(id_type)


def _convert_ids(ids: pa.Array, id_type: pa.DataType) -> pa.Array:
    """Cast `ids` to `id_type`, with null where no id of that type is equal or has the same text."""
    if ids.type == id_type:
        return ids
    if pa.types.is_struct(id_type):
        fields = [_convert_ids(pc.struct_field(ids, f.name), f.type) for f in id_type]
        is_null = np.any([to_numpy_array(field.is_null()) for field in fields], axis=0)
        return pa.StructArray.from_arrays(fields, id_type.names, mask=to_arrow_array(is_null))
    if not pa.types.is_integer(id_type):
        return cast_ids(ids, id_type)
    if not pa.types.is_integer(ids.type):
        is_integer = pc.match_substring_regex(ids, _CANONICAL_INTEGER)
        ids = pc.if_else(is_integer, ids, None).cast(pa.large_string())
    elif np.can_cast(str(ids.type), str(id_type)):
        return ids.cast(id_type)
    wide_type, limits = pa.decimal128(20), np.iinfo(str(id_type))
    ids, (low, high) = (
        ids.cast(wide_type),
        (pa.scalar(v, wide_type) for v in (limits.min, limits.max)),
    )
    is_in_range = pc.and_(pc.greater_equal(ids, low), pc.less_equal(ids, high))
    return pc.if_else(is_in_range, ids, None).cast(id_type)


def _convert_python_id(value: Any, id_type: pa.DataType) -> Any:
    """Return `value` in `id_type`, or None. Text files and command lines write 7 and "7" alike."""
    value = value.item() if isinstance(value, np.generic) else value
    if pa.types.is_struct(id_type):
        if isinstance(value, str):  # from a command line
            value = tuple(next(csv.reader([value]), ()))
        if isinstance(value, Mapping) and set(value) == set(id_type.names):
            value = tuple(value[name] for name in id_type.names)
        if not (isinstance(value, tuple) and len(value) == id_type.num_fields):
            return None
        fields = tuple(_convert_python_id(v, f.type) for v, f in zip(value, id_type, strict=True))
        return None if None in fields else fields
    if type(value) not in (int, str):
        return value if isinstance(value, bytes) and id_type == pa.large_binary() else None
    text = str(value)
    if not pa.types.is_integer(id_type):
        return text
    limits = np.iinfo(str(id_type))
    is_integer = len(text) <= 20 and text.isascii() and text.removeprefix("-").isdecimal()
    is_valid = is_integer and str(int(text)) == text and limits.min <= int(text) <= limits.max
    return int(text) if is_valid else None
