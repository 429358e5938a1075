"""Terminal output. Results go to standard output and notes to standard error, both escaped."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from pregel.text_table import format_table
from pregel.units import escape_control_characters

if TYPE_CHECKING:
    import pyarrow as pa


def print_notes(*lines: str) -> None:
    """Print `lines` to standard error."""
    sys.stdout.flush()  # keeps the two streams in order when they share a log
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr)


def print_written_path(path: str) -> None:
    """Report that `path` was written, without any credentials that it contains."""
    from pregel.io.paths import get_display_path

    print_notes(f"wrote {get_display_path(path)}")


def print_arrow_table(table: pa.Table) -> None:
    """Print every row of `table` under its column names."""
    columns = [column.to_pylist() for column in table.columns]
    print_table(table.column_names, zip(*columns, strict=True))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, left_column_count: int = 0
) -> None:
    """Print the result of `format_table`."""
    print(format_table(headings, rows, left_column_count=left_column_count))
