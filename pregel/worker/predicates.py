"""Checks and evaluates the `pyarrow.compute` expressions by which rows are filtered."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.errors import InputError
from pregel.layout.ids import to_numpy_array


def check_predicate(expression: object, schema: pa.Schema) -> list[str]:
    """Return the columns of `schema` that `expression` needs, of which there is at least one.

    Raises InputError unless it is a boolean expression over those columns.
    """
    compute_mask(expression, schema.empty_table())
    # An expression does not list its fields, so this tests which columns it can do without.
    names = []
    for index, name in enumerate(schema.names):
        try:
            _project(expression, schema.remove(index).empty_table())
        except pa.ArrowException:
            names.append(name)
    has_positions = "FieldPath(" in str(expression)  # as in pc.field(0)
    return schema.names if has_positions else names or schema.names[-1:]


def evaluate_predicate(expression: pc.Expression, table: pa.Table) -> np.ndarray:
    """Return whether `expression` is true for each row. Null counts as false."""
    mask = compute_mask(expression, table)
    return to_numpy_array((mask.fill_null(False) if mask.null_count else mask).combine_chunks())


def compute_mask(expression: object, table: pa.Table) -> pa.ChunkedArray:
    """Return `expression` for each row. Raises InputError unless it is a valid, boolean one."""
    if not isinstance(expression, pc.Expression):
        raise InputError(
            'the filter must be a pyarrow.compute expression, such as pc.field("weight") > 1, '
            f"not {type(expression).__name__}"
        )
    try:
        values = _project(expression, table)
    except pa.ArrowException as error:
        columns = ", ".join(f"{field.name} ({field.type})" for field in table.schema)
        reason = str(error).splitlines()[0]
        if reason.startswith("No match for"):
            reason = "it names an unknown column"
        raise InputError(
            f"cannot filter by {expression}: {reason}; the columns are {columns}"
        ) from None
    if values.type != pa.bool_():
        raise InputError(f"cannot filter by {expression}: it is {values.type}, not boolean")
    return values


def _project(expression: pc.Expression, table: pa.Table) -> pa.ChunkedArray:
    from pyarrow import acero  # which imports pandas

    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    projection = acero.Declaration("project", acero.ProjectNodeOptions([expression]), [source])
    return projection.to_table(use_threads=False).column(0)
