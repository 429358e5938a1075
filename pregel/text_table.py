"""Formats rows as a plain-text table."""

import io
import sys
from collections.abc import Iterable, Sequence

from pregel.units import escape_control_characters


def format_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, left_column_count: int = 0
) -> str:
    """Return aligned columns that are never truncated or wrapped, without a final newline.

    The first `left_column_count` columns are left-aligned, and the others right-aligned. Empty
    `headings` omit the header. Control characters are escaped, None is an empty cell, and a float
    has six significant digits.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in filter(None, (headings, *rows)):
        table.add_row(*(Text(_format_cell(value)) for value in row))
    for column in table.columns[left_column_count:]:
        column.justify = "right"
    buffer = io.StringIO()
    Console(file=buffer, width=sys.maxsize, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _format_cell(value: object) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return escape_control_characters(text)
