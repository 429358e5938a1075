"""Operations on Arrow arrays of ids. Integers go through NumPy, which is faster for them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from partitioners import hash_bytes
from pregel.io.arrays import to_arrow_array


def compute_keys(ids: pa.Array) -> np.ndarray:
    """Return an int64 for each id: an integer itself, or else a stable hash, which may collide."""
    if pa.types.is_integer(ids.type):
        return to_numpy_array(ids).astype(np.int64, copy=False)
    return hash_bytes(*get_string_buffers(ids))


def cast_ids(ids: pa.Array, id_type: pa.DataType) -> pa.Array:
    """Cast `ids` to `id_type`. An integer becomes bytes by way of its decimal text."""
    if pa.types.is_struct(id_type) and ids.type != id_type:
        fields = map(cast_ids, ids.flatten(), [field.type for field in id_type], strict=True)
        return pa.StructArray.from_arrays(list(fields), id_type.names)
    if pa.types.is_integer(ids.type) and id_type == pa.large_binary():
        ids = ids.cast(pa.large_string())
    return ids if ids.type == id_type else ids.cast(id_type)


def take_ids(ids: pa.Array, indices: np.ndarray) -> pa.Array:
    """Return the elements of any Arrow array at `indices`."""
    if pa.types.is_integer(ids.type) and not ids.null_count:
        return to_arrow_array(to_numpy_array(ids).take(indices))
    return ids.take(to_arrow_array(indices))


def search_ids(sorted_ids: pa.Array, ids: pa.Array) -> np.ndarray:
    """Return, for each of `ids`, how many of `sorted_ids` are smaller."""
    if pa.types.is_integer(ids.type):
        return np.searchsorted(to_numpy_array(sorted_ids), to_numpy_array(ids))
    return to_numpy_array(pc.search_sorted(sorted_ids, ids)).astype(np.int64)


def build_table(columns: dict[str, pa.Array]) -> pa.Table:
    """Like `pyarrow.table`, which would import pandas."""
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def to_numpy_array(values: pa.Array) -> np.ndarray:
    """Return a read-only view of Arrow numbers, or a copy of booleans. Nulls are not marked.

    Fixed-size lists become the rows of a matrix.
    """
    if pa.types.is_fixed_size_list(values.type):
        return to_numpy_array(_get_elements(values)).reshape(len(values), values.type.list_size)
    data = values.buffers()[1] or b""
    if pa.types.is_boolean(values.type):
        buffer = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").view(bool)
    else:
        buffer = np.frombuffer(data, to_numpy_type(values.type), values.offset + len(values))
    view = buffer[values.offset : values.offset + len(values)]
    view.flags.writeable = False
    return view


def has_nulls(values: pa.Array) -> bool:
    """Return whether `find_nulls` would find any, without a pass over `values`."""
    is_list = pa.types.is_fixed_size_list(values.type)
    return bool(values.null_count or (is_list and _get_elements(values).null_count))


def find_nulls(values: pa.Array) -> np.ndarray:
    """Return which elements of `to_numpy_array(values)` are null, or are in a null list."""
    is_null = to_numpy_array(pc.is_null(values))
    if not pa.types.is_fixed_size_list(values.type):
        return is_null
    shape = len(values), values.type.list_size
    return is_null[:, None] | find_nulls(_get_elements(values)).reshape(shape)


def _get_elements(lists: pa.FixedSizeListArray) -> pa.Array:
    """Unlike `flatten`, keep the elements of null lists."""
    length = lists.type.list_size
    return lists.values.slice(lists.offset * length, len(lists) * length)


def to_numpy_type(arrow_type: pa.DataType) -> np.dtype:
    """Convert a boolean, integer or floating-point type."""
    is_float = pa.types.is_floating(arrow_type)
    return np.dtype(f"f{arrow_type.byte_width}" if is_float else str(arrow_type))


def get_string_buffers(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return read-only views of the offsets and bytes of a large_string or large_binary array."""
    _, offsets, data = ids.buffers()
    offsets = np.frombuffer(offsets or bytes(8), np.int64, len(ids) + 1, 8 * ids.offset)
    data = np.frombuffer(data or b"", np.uint8)
    offsets.flags.writeable = data.flags.writeable = False
    return offsets, data
