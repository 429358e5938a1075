"""Reads and validates the vectors and ids of a similarity join."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pregel.errors import InputError
from pregel.io.arrays import get_column
from pregel.mapreduce import inputs


def read_vectors(
    source: Any,
    ids: str | Sequence[Any] | None,
    columns: str | Sequence[str] | None,
    *,
    as_float: bool,
) -> tuple[np.ndarray, pa.Array | None]:
    """Return a row per vector, as float32 or float64 if `as_float`, and the ids or None."""
    source = inputs.load_source(source)
    columns = [columns] if isinstance(columns, str) else columns
    if isinstance(source, pa.Table) and not inputs.is_coo_table(source):
        id_column = ids if isinstance(ids, str) else "id"
        if isinstance(ids, str) or (ids is None and id_column in source.column_names):
            ids = get_column(source, id_column, "vectors")
        columns = columns or _infer_vector_columns(source, id_column)
    elif isinstance(ids, str):
        raise InputError(f"vectors is not a table, so it has no column {ids!r}")

    vectors = inputs.to_dense(inputs.read_matrix(source, "vectors", columns))
    if vectors.ndim != 2 or (len(vectors) and not vectors.shape[1]):
        raise InputError(f"vectors must have a row for each vector, not the shape {vectors.shape}")
    if as_float and vectors.dtype.kind == "c":
        raise InputError("the built-in metrics take real vectors; pass a function for complex ones")
    fits_float32 = vectors.dtype.kind == "f" and vectors.itemsize <= 4
    dtype = (np.float32 if fits_float32 else np.float64) if as_float else vectors.dtype
    vectors = np.ascontiguousarray(vectors, dtype)
    if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
        raise InputError(
            f"vector {np.argmin(is_finite)} has a NaN or an infinity; drop or replace it"
        )
    return vectors, None if ids is None else _check_ids(ids, len(vectors))


def _infer_vector_columns(table: pa.Table, id_column: str) -> list[str]:
    """Return the only numeric list column, or else all columns if they are of one numeric kind."""
    fields = [field for field in inputs.get_data_fields(table) if field.name != id_column]
    list_columns = [
        field.name
        for field in fields
        if isinstance(field.type, pa.FixedShapeTensorType)
        or (inputs.is_list_type(field.type) and pa.types.is_primitive(field.type.value_type))
    ]
    if len(list_columns) == 1:
        return list_columns
    # Integers among floats may be ids or labels, which would distort every score.
    for has_type in inputs.NUMERIC_TYPE_TESTS:
        if all(has_type(field.type) for field in fields):
            return [field.name for field in fields]
    name_by_type = {field.type: field.name for field in reversed(fields)}
    examples = list_columns or [
        f"{name} ({type_})" for type_, name in reversed(name_by_type.items())
    ]
    raise InputError(
        f"cannot infer the vector columns among {', '.join(examples)}; "
        "set columns, and set ids to the id column"
    )


def _check_ids(ids: Any, count: int) -> pa.Array:
    """Return `ids` as a plain Arrow array of `count` distinct non-null values."""
    try:
        ids = ids if isinstance(ids, pa.ChunkedArray) else pa.chunked_array([ids])
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"ids must be integers, strings or bytes of one type: {error}") from None
    ids = inputs.decode_column(ids).combine_chunks()
    if len(ids) != count:
        raise InputError(f"ids has {len(ids):,} values for {count:,} vectors")
    if ids.null_count:
        raise InputError(f"the id of vector {ids.is_null().index(True)} is null")
    counts = ids.value_counts()
    if len(counts) < count:
        duplicate = counts.field("values")[int(np.argmax(counts.field("counts")))]
        raise InputError(f"ids must be distinct, but {duplicate.as_py()!r} occurs more than once")
    return ids
