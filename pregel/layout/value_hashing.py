"""Hashes of Arrow values of any type, with which checksums cover attributes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from partitioners import hash_bytes
from pregel.layout.counting_sort import compute_offsets, expand_offsets
from pregel.layout.ids import get_string_buffers, to_numpy_array


def hash_values(values: pa.Array) -> np.ndarray:
    """Return a uint64 for each value that depends on neither its position nor its encoding."""
    hashes = np.zeros(len(values), np.uint64)
    if len(valid_values := values.drop_null()):
        hashes[to_numpy_array(values.is_valid())] = _hash_valid_values(valid_values) | np.uint64(1)
    return hashes


def hash_tuples(columns: list[np.ndarray]) -> np.ndarray:
    """Return a uint64 for each row of one or more columns of 64-bit integers."""
    rows = np.stack([column.view(np.uint64) for column in columns], axis=1)
    return _hash_fixed_width(pa.py_buffer(rows), 8 * len(columns), 0, len(rows))


def _hash_valid_values(values: pa.Array) -> np.ndarray:
    value_type = values.type
    if isinstance(value_type, pa.BaseExtensionType):
        return hash_values(values.storage)
    if pa.types.is_dictionary(value_type):
        return hash_values(values.dictionary_decode())
    if pa.types.is_boolean(value_type):
        return hash_values(values.cast(pa.uint8()))
    if pa.types.is_union(value_type):
        return hash_values(pa.array(map(repr, values.to_pylist())))
    if pa.types.is_struct(value_type):
        return hash_tuples([np.zeros(len(values), np.uint64), *map(hash_values, values.flatten())])
    if pa.types.is_map(value_type):
        return hash_values(values.cast(pa.list_(value_type.field(0).type)))
    if pa.types.is_nested(value_type):
        offsets = compute_offsets(to_numpy_array(pc.list_value_length(values)))
        positions = np.arange(offsets[-1]) - offsets[expand_offsets(offsets)]
        sums = np.zeros(offsets[-1] + 1, np.uint64)
        np.cumsum(hash_tuples([positions, hash_values(values.flatten())]), out=sums[1:])
        return np.diff(sums[offsets])
    if pa.types.is_primitive(value_type) or isinstance(value_type, pa.FixedSizeBinaryType):
        data = values.buffers()[1]
        return _hash_fixed_width(data, value_type.byte_width, values.offset, len(values))
    return hash_bytes(*get_string_buffers(values.cast(pa.large_binary()))).view(np.uint64)


def _hash_fixed_width(data: pa.Buffer, width: int, offset: int, count: int) -> np.ndarray:
    values = pa.Array.from_buffers(pa.binary(width), count, [None, data], offset=offset)
    return hash_bytes(*get_string_buffers(values.cast(pa.large_binary()))).view(np.uint64)
