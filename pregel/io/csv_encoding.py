"""Encodes tables as CSV, and detects or escapes text that a spreadsheet would evaluate."""

import re
from typing import Literal

import pyarrow as pa
import pyarrow.csv

from pregel.errors import OutputError
from pregel.io.arrays import decode_array, get_decoded_type
from pregel.io.paths import quote_text

type CsvFormulas = Literal["error", "escape", "keep"]

# Text that starts with +, - or @ is a formula here only if it can call a function or refer to
# another file or program, so handles, negative numbers and E.164 phone numbers are not.
# Spreadsheets may trim leading whitespace. The syntax is valid for both `re` and Arrow's RE2.
_FORMULA = r"[ \t\r\n]*(?:=|[-+@][^(!|]*[(!|])"
_FORMULA_PATTERN = f"^{_FORMULA}"
# A formula that already has leading apostrophes gets one more, so distinct ids stay distinct.
_ESCAPE_PATTERN = f"^('*{_FORMULA})"
_ESCAPE_REPLACEMENT = r"'\1"


def flatten_structs(table: pa.Table) -> pa.Table:
    """Return `table` with a column "name.field" for each field of a struct column, recursively."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def check_csv_table(table: pa.Table, csv_formulas: CsvFormulas, display_path: str) -> None:
    """Raise OutputError if `table` cannot be written to the CSV file `display_path`.

    Binary and list columns never can. Under `csv_formulas="error"`, neither can a formula in
    a column name or a text column.
    """
    table = flatten_structs(table)
    for field, column in zip(table.schema, table.columns, strict=True):
        value_type = get_decoded_type(field.type)
        is_binary = value_type == pa.large_binary() or pa.types.is_fixed_size_binary(value_type)
        if is_binary or pa.types.is_nested(value_type):
            raise OutputError(
                f"cannot write {display_path}: column {quote_text(field.name)} has type "
                f"{field.type}, which CSV cannot represent; write .parquet"
            )
        if csv_formulas != "error":
            continue
        if re.match(_FORMULA_PATTERN, field.name):
            subject = f"the column name {quote_text(field.name)}"
        elif value_type == pa.large_string() and (formula := _find_formula(column)) is not None:
            subject = f"the value {quote_text(formula)} in column {quote_text(field.name)}"
        else:
            continue
        raise OutputError(
            f"cannot write {display_path}: a spreadsheet would evaluate {subject} as a formula; "
            'write .parquet, or set csv_formulas (--csv-formulas) to "escape", which prefixes '
            'an apostrophe, or to "keep"'
        )


def escape_formulas(table: pa.Table) -> pa.Table:
    """Return `table` with an apostrophe before each formula in its column names and text."""
    import pyarrow.compute as pc

    columns = [
        pc.replace_substring_regex(decode_array(column), _ESCAPE_PATTERN, _ESCAPE_REPLACEMENT)
        if get_decoded_type(column.type) == pa.large_string()
        else column
        for column in table.columns
    ]
    names = [re.sub(_ESCAPE_PATTERN, _ESCAPE_REPLACEMENT, name) for name in table.column_names]
    return pa.Table.from_arrays(columns, names)


def encode_csv(table: pa.Table, *, delimiter: str, include_header: bool) -> pa.Buffer:
    """Return `table` as UTF-8. Text is always quoted, so "# a" and " b" read back unchanged."""
    has_plain_names = all(name.isidentifier() for name in table.column_names)
    options = pyarrow.csv.WriteOptions(
        include_header=include_header,
        delimiter=delimiter,
        batch_size=1 << 13,
        quoting_header="none" if has_plain_names else "needed",
    )
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink, options)
    return sink.getvalue()


def _find_formula(column: pa.ChunkedArray) -> str | None:
    """Return the first formula in a text column, or None."""
    import pyarrow.compute as pc

    text = decode_array(column)
    formulas = text.filter(pc.match_substring_regex(text, _FORMULA_PATTERN))
    return formulas[0].as_py() if len(formulas) else None
