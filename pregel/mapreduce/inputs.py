"""Reads the jobs' inputs. In each function, `name` is the parameter that errors refer to."""

import io
import json
import sys
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.fs import FileType

from pregel.errors import InputError
from pregel.io.arrays import VIEW_TYPES, get_column
from pregel.io.paths import AnyPath, format_error, get_absolute_path, get_display_path, resolve_path
from pregel.mapreduce.limits import require_memory

NUMERIC_TYPE_TESTS = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
_COO_COLUMNS = ["row", "col", "value"]

type Matrix = Any  # a NumPy array or a SciPy sparse array; SciPy ships no types


def get_input_paths(*sources: object) -> list[str]:
    """Return the absolute paths of those `sources` that are paths."""
    return [get_absolute_path(source) for source in sources if isinstance(source, str | PathLike)]


def is_sparse(value: object) -> bool:
    """Return whether `value` is a SciPy sparse array, without importing SciPy."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def to_dense(matrix: Matrix) -> np.ndarray:
    """Return `matrix` as a NumPy array, after checking that it fits in memory."""
    if not is_sparse(matrix):
        return matrix
    nbytes = np.prod(matrix.shape, dtype=float) * matrix.dtype.itemsize
    require_memory(f"a dense {format_shape(matrix)} matrix", nbytes, "keep it sparse")
    return matrix.toarray()


def format_shape(matrix: Matrix) -> str:
    return " x ".join(f"{length:,}" for length in matrix.shape) or "0-dimensional"


def load_source(source: Any) -> Any:
    """Return the table or matrix of a path or an Arrow stream, and any other value unchanged."""
    if isinstance(source, str | PathLike):
        source = _read_file(source)
    elif isinstance(source, pa.Array | pa.ChunkedArray):
        source = pa.table({"vector": source})
    elif hasattr(source, "__arrow_c_stream__") or isinstance(source, dict):
        try:
            source = pa.table(source)
        except (pa.ArrowException, TypeError) as error:
            if len(getattr(source, "shape", ())) == 1:  # a series
                return load_source(pa.chunked_array(source))
            raise InputError(
                f"cannot read the {type(source).__name__} as a table: {error}"
            ) from None
    if isinstance(source, pa.Table):  # pandas stores an unnamed index as a column
        names = source.column_names
        return source.drop_columns([name for name in names if name.startswith("__index_level_")])
    return source


def read_table(source: Any, name: str) -> pa.Table:
    """Return a table. A sparse matrix gives row, col and value, and an array columns 0, 1, ..."""
    source = load_source(source)
    if isinstance(source, pa.Table):
        return source
    if getattr(source, "dtype", np.dtype(float)).kind == "c":
        raise InputError(f"{name} has complex numbers, which a table cannot hold; use .npy or .mtx")
    if is_sparse(source) and source.ndim == 2:
        return _to_coo_table(source)
    if isinstance(source, np.ndarray) and source.dtype.names and source.ndim == 1:
        return pa.table({column: source[column] for column in source.dtype.names})
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return pa.table({str(index): column for index, column in enumerate(source.T)})
    raise InputError(f"{name} must be a table, a matrix or a file, not a {type(source).__name__}")


def read_matrix(source: Any, name: str, columns: Sequence[str] | None = None) -> Matrix:
    """Return a numeric matrix. A table gives its `columns`, by default all of them."""
    source = load_source(source)
    if isinstance(source, pa.Table):
        if columns is None and is_coo_table(source):
            return _from_coo_table(source, name)
        labels = [field.name for field in get_data_fields(source)] if columns is None else columns
        parts = [_to_2d_array(get_column(source, label, name), label, name) for label in labels]
        if not parts:
            raise InputError(f"{name} has no numeric column")
        return parts[0] if len(parts) == 1 else np.hstack(parts)
    if columns is not None:
        raise InputError(f"{name} is not a table, so it has no column {columns[0]!r}")
    if np.ma.is_masked(source):
        raise InputError(f"{name} has masked values; fill or drop them")
    try:
        matrix = source if is_sparse(source) else np.asarray(source)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None
    if matrix.dtype.kind not in "biufc":
        raise InputError(f"{name} must be numeric, not {matrix.dtype}")
    return matrix


def cast_view_columns(table: pa.Table) -> pa.Table:
    """Cast view types to plain ones: a block of a view column would serialize all its buffers."""
    fields = list(map(_replace_view_types, table.schema))
    return table if fields == list(table.schema) else table.cast(pa.schema(fields))


def _replace_view_types(field: pa.Field) -> pa.Field:
    type_ = field.type
    if pa.types.is_struct(type_):
        type_ = pa.struct(map(_replace_view_types, type_))
    elif pa.types.is_dictionary(type_):
        values = VIEW_TYPES.get(type_.value_type, type_.value_type)
        type_ = pa.dictionary(type_.index_type, values, type_.ordered)
    elif pa.types.is_large_list(type_):
        type_ = pa.large_list(_replace_view_types(type_.value_field))
    elif is_list_type(type_):
        type_ = pa.list_(_replace_view_types(type_.value_field), getattr(type_, "list_size", -1))
    return field.with_type(VIEW_TYPES.get(type_, type_))


def decode_column(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `values` without dictionary or view encoding."""
    [values] = cast_view_columns(pa.table({"values": values})).columns
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def get_data_fields(table: pa.Table) -> list[pa.Field]:
    """Return the fields except a pandas index, which would be mistaken for a numeric column."""
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return [field for field in table.schema if field.name not in index]


def is_list_type(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_coo_table(table: pa.Table) -> bool:
    """Return whether `table` has the columns of a sparse matrix in coordinate form."""
    return table.column_names == _COO_COLUMNS


def _to_coo_table(matrix: Matrix) -> pa.Table:
    entries = matrix.tocoo()
    coordinates = [axis.astype(np.int64) for axis in entries.coords]
    shape = {"shape": json.dumps(list(map(int, entries.shape)))}
    return pa.table([*coordinates, entries.data], names=_COO_COLUMNS, metadata=shape)


def _from_coo_table(table: pa.Table, name: str) -> Matrix:
    from scipy.sparse import coo_array

    row, col, value = (_to_2d_array(table[label], label, name)[:, 0] for label in _COO_COLUMNS)
    if row.dtype.kind not in "iu" or col.dtype.kind not in "iu":
        raise InputError(f"the row and col of {name} must be integers")
    shape = json.loads((table.schema.metadata or {}).get(b"shape", "null"))
    try:
        return coo_array((value, (row, col)), shape=shape and tuple(shape))
    except ValueError as error:
        raise InputError(f"{name} is not a sparse matrix: {error}") from None


def _to_2d_array(values: pa.ChunkedArray, label: str, name: str) -> np.ndarray:
    """Return a numeric column as n x 1, or a column of lists as n x their length."""
    subject = f"column {label!r} of {name}"
    rows, width = len(values), 1
    if isinstance(values.type, pa.FixedShapeTensorType):
        values = values.cast(values.type.storage_type)
    if is_list_type(values.type) and not values.null_count:
        lengths = pc.list_value_length(values).to_numpy()
        width = int(lengths[0]) if rows else 0
        if (lengths != width).any():
            row = int(np.argmax(lengths != width))
            raise InputError(
                f"{subject} has {lengths[row]} values in row {row} and {width} in row 0"
            )
        values = pc.list_flatten(values)
    if values.null_count:
        row = pc.index(values.is_null(), True).as_py() // width
        raise InputError(f"{subject} has a null in row {row}; fill or drop it")
    if not any(has_type(values.type) for has_type in NUMERIC_TYPE_TESTS):
        raise InputError(f"{subject} must be numeric, not {values.type}")
    return values.to_numpy().reshape(rows, width)


def _read_file(path: AnyPath) -> Any:
    name = get_display_path(path)
    filesystem, resolved_path = resolve_path(path)
    try:
        is_directory = filesystem.get_file_info(resolved_path).type == FileType.Directory
        if is_directory or name.lower().endswith(".parquet"):
            import pyarrow.parquet

            from pregel.io.files import list_files
            from pregel.io.readers.data_lakes import open_delta_snapshot

            # The directory of a Delta table also holds superseded files.
            snapshot = open_delta_snapshot(list_files(path), path) if is_directory else None
            if snapshot is not None:
                return snapshot.to_table()
            return pyarrow.parquet.read_table(resolved_path, filesystem=filesystem)
        if name.lower().endswith(".npy"):
            with filesystem.open_input_file(resolved_path) as file:
                return np.lib.format.read_array(file)
        if name.lower().endswith((".mtx", ".mtx.gz")):
            import scipy.io

            with filesystem.open_input_stream(resolved_path) as file:
                return scipy.io.mmread(io.BytesIO(file.read()), spmatrix=False)
    except FileNotFoundError:
        raise InputError(f"cannot read {name}: there is no such file") from None
    except InputError:
        raise
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"cannot read {name}: {format_error(error)}") from None
    raise InputError(f"cannot read {name}: expected a .parquet, .npy or .mtx file")
