"""Builds and decodes Arrow arrays. `pyarrow.array` imports pandas, doubling the start-up time."""

import numpy as np
import pyarrow as pa

from pregel.errors import InputError

VIEW_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
LARGE_TYPES = VIEW_TYPES | {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}


def to_arrow_array(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    """Return numeric or boolean `values`, null where `missing`. Contiguous numbers are shared.

    Vectors become fixed-size lists. For them, `missing` marks either rows or elements.
    """

    def pack_bits(flags: np.ndarray) -> pa.Buffer:
        return pa.py_buffer(np.packbits(flags, bitorder="little"))

    values = unpack_vectors(values)
    if values.ndim == 2 and missing is not None and missing.ndim == 2:
        elements = to_arrow_array(values.ravel(), missing.ravel())
        return pa.FixedSizeListArray.from_arrays(elements, values.shape[1])
    validity = pack_bits(~missing) if missing is not None and missing.any() else None
    if values.ndim == 2:
        elements = to_arrow_array(values.ravel())
        list_type = pa.list_(elements.type, values.shape[1])
        return pa.Array.from_buffers(list_type, len(values), [validity], children=[elements])
    data = pack_bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_binary_array(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """Return the slices of the bytes `data` between consecutive int64 `offsets`, without a copy."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def allocate_array(size: int, dtype: type) -> np.ndarray:
    """Return an uninitialized array from Arrow's pool, which reuses pages that NumPy would not."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def to_packed_type(dtype: np.dtype) -> np.dtype:
    """Return the dtype of a one-dimensional array of such values: for a vector, a record.

    Edge columns have this form, so code that moves their rows need not know of vectors.
    """
    return np.dtype([("vector", dtype)], align=True) if dtype.shape else dtype


def unpack_vectors(column: np.ndarray) -> np.ndarray:
    """Return a two-dimensional view of a column of packed vectors, or else `column` itself."""
    return column["vector"] if column.dtype.names else column


def get_decoded_type(type_: pa.DataType) -> pa.DataType:
    """Return the type to which `decode_array` converts."""
    if isinstance(type_, pa.BaseExtensionType):
        return get_decoded_type(type_.storage_type)
    is_encoded = pa.types.is_dictionary(type_) or pa.types.is_run_end_encoded(type_)
    return get_decoded_type(type_.value_type) if is_encoded else LARGE_TYPES.get(type_, type_)


def decode_array(array: pa.Array) -> pa.Array:
    """Return `array` without extension, dictionary, run-end or view encoding, and text as large."""
    import pyarrow.compute as pc

    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    type_ = get_decoded_type(array.type)
    if pa.types.is_dictionary(array.type):  # Arrow cannot take from a dictionary of views
        array = array.cast(pa.dictionary(array.type.index_type, type_))
    return array.cast(type_)


def get_column(table: pa.Table, name: str, subject: str = "the result") -> pa.ChunkedArray:
    """Return the one column `name`, or raise an InputError that calls the table `subject`."""
    if (count := table.column_names.count(name)) != 1:
        raise InputError(
            f"{subject} has {'more than one' if count else 'no'} column {name!r}; "
            f"its columns are {', '.join(table.column_names[:20])}"
        )
    return table[name]


def to_record_batch(**columns: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch({name: to_arrow_array(values) for name, values in columns.items()})
