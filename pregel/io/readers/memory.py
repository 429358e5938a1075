"""In-memory sources: data frames, arrays, lists and sparse matrices."""

import numbers
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from pregel.errors import InputError
from pregel.io.arrays import to_arrow_array
from pregel.io.options import ReadOptions
from pregel.io.paths import quote_text, translate_errors
from pregel.io.source import Source, scan_matrix_vertices
from pregel.io.tables import LazyTable, MemoryTable, scan_tables

# The type of a column that Arrow cannot hold, which is an error only if the column is used.
_UNCONVERTIBLE = pa.struct({"values of mixed or unknown types": pa.bool_()})


def is_instance(value: object, module: str, name: str) -> bool:
    """Return `isinstance(value, module.name)` without importing `module`."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def check_not_matrix(source: Any, options: ReadOptions) -> None:
    """Raise `InputError` for an array or data frame whose shape is not that of an edge list."""
    if options.src is None and getattr(source, "ndim", 0) == 2 and hasattr(source, "T"):
        row_count, column_count = source.shape
        if isinstance(source, np.ndarray):
            is_matrix = column_count > 3 and row_count in (2, column_count)
        else:
            is_matrix = row_count == column_count > 1 and source.index.equals(source.columns)
            is_matrix = is_matrix and (row_count > 3 or source.columns.dtype.kind != "i")
        if is_matrix:
            raise InputError(
                f"the {type(source).__name__} of shape {source.shape} may not have a row for each "
                "edge; transpose it, wrap an adjacency matrix in scipy.sparse.coo_array, "
                "or set src and dst"
            )


def to_table(source: Any, min_column_count: int) -> LazyTable:
    """Return `source` as a table. An empty list has `min_column_count` columns."""
    if isinstance(source, LazyTable):
        return source
    name = f"the {type(source).__name__}"
    if is_instance(source, "polars", "LazyFrame"):
        source = source.collect()
    if is_instance(source, "pandas", "DataFrame"):
        source = source.reset_index(allow_duplicates=True) if any(source.index.names) else source
        return build_table([column for _, column in source.items()], source.columns, name)
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {field: source[field] for field in source.dtype.names}
    if isinstance(source, Mapping):
        if source and not any(isinstance(key, str) for key in source):
            raise InputError("a dict must map column names to columns; list the edges as pairs")
        return build_table(list(source.values()), source.keys(), name)
    if isinstance(source, np.ndarray) and source.ndim in (1, 2):
        return build_table(list(source.T) if source.ndim == 2 else [source], (), "the array")
    if isinstance(source, pa.Array | pa.ChunkedArray) or is_instance(source, "pandas", "Series"):
        return build_table([source], (), name)
    if hasattr(source, "__arrow_c_stream__"):
        with translate_errors(InputError, f"cannot read {name}", Exception):  # from any producer
            chunks = pa.chunked_array(source)  # a table arrives as a column of structs
        if pa.types.is_struct(chunks.type):
            return build_table(chunks.flatten(), chunks.type.names, name)
        return build_table([chunks], (), name)
    if isinstance(source, tuple) and all(getattr(item, "ndim", 0) == 1 for item in source or [0]):
        return build_table(list(source), (), name)
    if isinstance(source, Iterable) and not isinstance(source, bytes | np.ndarray):
        if records := list(source):
            return _convert_records(records, name)
        return build_table([[]] * min_column_count, (), name)
    raise InputError(
        f"cannot read a graph from {name}; pass a path, a table, an array or list of pairs, "
        "a sparse matrix or a NetworkX graph"
    )


def _convert_records(records: list[Any], name: str) -> LazyTable:
    if all(isinstance(record, Mapping) for record in records):
        keys = dict.fromkeys(key for record in records for key in record)
        return build_table([[record.get(key) for record in records] for key in keys], keys, name)
    if not isinstance(records[0], tuple | list | np.ndarray):
        return build_table([records], (), name)
    for row, record in enumerate(records):
        if not isinstance(record, tuple | list | np.ndarray) or len(record) != len(records[0]):
            raise InputError(
                f"{name}, row {row + 1}: {quote_text(record)} differs in length from row 1"
            )
    if len(records[0]) == 3 and all(isinstance(record[2], Mapping) for record in records):
        return _convert_records([{**data, "src": u, "dst": v} for u, v, data in records], name)
    columns = [list(column) for column in zip(*records, strict=True)]
    return build_table(columns, getattr(records[0], "_fields", ()), name)


def build_table(columns: list[Any], labels: Iterable[Any], name: str) -> MemoryTable:
    """Return the table `name` of `columns`, which are unnamed unless a label is a string."""
    if not all(hasattr(c, "__len__") and not isinstance(c, str | bytes) for c in columns):
        raise InputError(f"each column of {name} must be a list or an array")
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"the columns of {name} differ in length")
    labels = list(labels)
    is_named = any(isinstance(label, str) for label in labels)
    names = list(map(str, labels)) if is_named else [""] * len(columns)
    return MemoryTable(pa.table(list(map(convert_column, columns)), names), name)


def convert_column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Return a sequence as an Arrow array. The rows of a 2-D array become fixed-size lists."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray):
        if values.ndim == 2 and values.shape[1]:
            return pa.FixedSizeListArray.from_arrays(
                convert_column(values.ravel()), values.shape[1]
            )
        if values.dtype.kind in "SUT":
            values = values.tolist()  # Arrow would truncate these at a NUL
        elif not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder())
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.char in "?bBhHiIlLqQfd":
        return to_arrow_array(values)
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError, ValueError:
        if all(isinstance(value, numbers.Integral) and 0 <= int(value) < 2**64 for value in values):
            return pa.array([int(value) for value in values], pa.uint64())
        return pa.nulls(len(values), _UNCONVERTIBLE)


def open_sparse_matrix(matrix: Any, options: ReadOptions) -> Source:
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError("a sparse matrix must be real and have two dimensions")
    entries, is_square = matrix.tocoo(), matrix.shape[0] == matrix.shape[1]
    columns = {"src": entries.row, "dst": entries.col, "weight": entries.data}
    if options.directed is False and is_square and not options.bipartite:
        csr = entries.tocsr()
        if (csr != csr.T).nnz == 0:  # a symmetric matrix stores each edge twice
            columns = {key: array[entries.row <= entries.col] for key, array in columns.items()}
    if matrix.dtype == bool:  # a stored False is not an edge
        columns = {key: columns[key][columns["weight"]] for key in ("src", "dst")}
    edges = scan_tables([to_table(columns, 2)], options)
    bipartite = not is_square if options.bipartite is None else options.bipartite
    vertices = scan_matrix_vertices(0, matrix.shape, bipartite)
    return Source(edges, "sparse matrix", vertices, bipartite=bipartite)
