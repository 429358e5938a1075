"""Dictionary-encodes the keys of a join, and computes the row statistics of each key."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from costmodel.mapreduce.keyed_join import JoinSide
from pregel.errors import InputError
from pregel.io.arrays import LARGE_TYPES, get_column
from pregel.mapreduce.inputs import decode_column, is_list_type


def encode_keys(
    left: pa.Table, on: list[str], right: pa.Table, right_on: list[str]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the key index of each left and right row, -1 for a null key, and the key count."""
    encoded = None
    for left_name, right_name in zip(on, right_on, strict=True):
        columns = get_column(left, left_name, "left"), get_column(right, right_name, "right")
        try:
            part = _encode_dictionary(_concatenate_keys(*map(decode_column, columns)))
        except pa.ArrowException, TypeError:
            raise InputError(
                f"cannot join {left_name!r} ({columns[0].type}) with {right_name!r} "
                f"({columns[1].type}); cast them to one plain type"
            ) from None
        if encoded is not None:
            prefix = pc.multiply(encoded.indices.cast(pa.int64()), len(part.dictionary))
            part = _encode_dictionary(pc.add(prefix, part.indices))
        encoded = part
    assert encoded is not None
    indices = encoded.indices.fill_null(-1).to_numpy()
    return indices[: len(left)], indices[len(left) :], len(encoded.dictionary)


def compute_key_statistics(table: pa.Table, keys: np.ndarray, key_count: int) -> JoinSide:
    """Return each key's row count and maximum row size, which includes the key index."""
    widths = np.ceil(keys.itemsize + sum(map(_get_value_bytes, table.columns))).astype(np.int64)
    slots = keys + 1  # slot 0 is the null key
    counts = np.bincount(slots, minlength=key_count + 1)
    max_widths = np.full(key_count + 1, 0 if widths.ndim else widths)
    if widths.ndim:
        np.maximum.at(max_widths, slots, widths)
    return JoinSide(counts[1:], max_widths[1:], null_key_count=int(counts[0]))


def _get_value_bytes(values: pa.ChunkedArray) -> np.ndarray | float:
    """Return each size for text and lists, whose long values often share a key, else the mean."""
    if values.type in (*LARGE_TYPES, *LARGE_TYPES.values()):
        return pc.binary_length(values).fill_null(0).to_numpy() + 8.0
    if is_list_type(values.type):
        element_bytes = values.nbytes / max(len(pc.list_flatten(values)), 1)
        return pc.list_value_length(values).fill_null(0).to_numpy() * element_bytes + 8
    return values.nbytes / max(len(values), 1)


def _encode_dictionary(values: pa.Array) -> pa.DictionaryArray:
    """Dictionary-encode `values`. Dense integers use a lookup table, not a hash table."""
    if not pa.types.is_integer(values.type) or values.null_count or not 0 < len(values) < 2**29:
        return values.dictionary_encode()
    integers = values.to_numpy()
    minimum, span = integers.min(), int(integers.max()) - int(integers.min())
    if span > min(4 * len(integers), np.iinfo(integers.dtype).max):
        return values.dictionary_encode()
    offsets = integers - minimum
    is_present = np.zeros(span + 1, bool)
    is_present[offsets] = True
    ranks = is_present.cumsum(dtype=np.int32) - 1
    distinct = np.flatnonzero(is_present).astype(integers.dtype) + minimum
    return pa.DictionaryArray.from_arrays(ranks[offsets], distinct, safe=False)


def _concatenate_keys(left: pa.ChunkedArray, right: pa.ChunkedArray) -> pa.Array:
    """Concatenate both columns in a type that represents every value exactly."""
    types = {left.type, right.type} - {pa.null()} or {pa.int8()}
    if len({pa.types.is_floating(type_) for type_ in types}) > 1:
        raise TypeError("distinct large integers would be equal as floats")
    if pa.uint64() in types and any(map(pa.types.is_signed_integer, types)):
        common_type = pa.decimal128(20)
    else:
        schemas = [pa.schema({"key": type_}) for type_ in types]
        common_type = pa.unify_schemas(schemas, promote_options="permissive").field("key").type
    common_type = LARGE_TYPES.get(common_type, common_type)  # the total may exceed 2 GB
    chunks = left.cast(common_type).chunks + right.cast(common_type).chunks
    keys = pa.chunked_array(chunks, common_type).combine_chunks()
    # Adding zero gives -0.0 the bits of 0.0.
    return pc.add(keys.cast(pa.float64()), 0.0) if pa.types.is_floating(common_type) else keys
