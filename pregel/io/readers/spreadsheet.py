"""Converts an .xlsx worksheet to CSV, so that it gets the same layout inference as text."""

import csv
import io
import zipfile

from pregel.errors import InputError
from pregel.extras import import_extra
from pregel.io.files import File, check_memory
from pregel.io.options import format_option
from pregel.io.paths import translate_errors

_EXPANSION = 4  # the bytes of memory for each byte of XML or CSV


def convert_worksheet(file: File, sheet_name: str | None, memory_limit: int) -> File:
    """Return the worksheet `sheet_name`, or else the only one with a table, as CSV in memory."""
    openpyxl = import_extra("openpyxl", "xlsx", f"reading the spreadsheet {file.name}")
    content, output = io.BytesIO(file.read_all(memory_limit)), io.StringIO()
    # openpyxl raises many types for a corrupt file.
    with translate_errors(InputError, f"{file.name} is not a valid .xlsx file", Exception):
        xml_size = sum(entry.file_size for entry in zipfile.ZipFile(content).infolist())
        check_memory(file.name, _EXPANSION * xml_size, memory_limit)
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in workbook}
        for sheet in sheets.values():
            sheet.reset_dimensions()  # some writers declare wrong ones
        widths = {title: max(map(_get_width, s.values), default=0) for title, s in sheets.items()}
        # A sheet of notes has one column.
        titles = [title for title in sheets if widths[title] >= min(2, max(widths.values()))]
        if sheet_name not in sheets and (sheet_name or len(titles) > 1):
            raise InputError(
                f"{file.name} has the worksheets {titles}; set {format_option('sheet')} to one"
            )
        writer, title = csv.writer(output), sheet_name or titles[0]
        for row in sheets[title].values:
            writer.writerow([*map(_format_cell, row), *[None] * widths[title]][: widths[title]])
            check_memory(file.name, _EXPANSION * output.tell(), memory_limit)
    text = output.getvalue().encode()
    return File(file.name, len(text), content=text)


def _get_width(row: tuple[object, ...]) -> int:
    return max((index + 1 for index, value in enumerate(row) if value is not None), default=0)


def _format_cell(value: object) -> object:
    """Return an integral float as an integer. Spreadsheets keep only 15 digits exactly."""
    is_integer = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return f"{value:.0f}" if is_integer else value
