"""Infers the layout of an edge list or a vertex list from its first lines."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from pregel.errors import InputError
from pregel.io.columns import Columns, Schema
from pregel.io.endpoints import SAMPLE_ROWS
from pregel.io.files import File, map_concurrently
from pregel.io.options import ReadOptions, format_option
from pregel.io.paths import quote_text
from pregel.io.source import Scan
from pregel.io.text import values
from pregel.io.text.blocks import Syntax
from pregel.io.text.header_detection import HeaderDetector
from pregel.io.text.parser import Layout, TextSegment
from pregel.io.text.sampling import DELIMITER_NAMES, Record, TextSample
from pregel.io.text.values import INTEGER, NUMBER


def scan_text(
    files: Sequence[File],
    options: ReadOptions,
    edges: Columns | None = None,
    weighted: bool = False,
) -> tuple[Scan, str]:
    """Return the plan for reading `files` and its description: as vertices if `edges` is given.

    `weighted` means that the format declares a third column to be the weight.
    """
    plans: list[_FilePlan] = []
    for sample in map_concurrently(partial(TextSample, options=options), files):
        first = plans[0] if plans else None
        detector = HeaderDetector(
            sample.file, options, 1 if edges else 2, first.names if first else None
        )
        delimiter = sample.infer_delimiter(detector.is_header, detector.id_count)
        if records := _skip_tagged_comments(sample.parse_records(delimiter), detector):
            plan = _FilePlan(sample, detector, delimiter, records)
            plan.infer_layout(edges, weighted, first)
            plans.append(plan)
    if not plans:
        keys = ["weight"] * (options.weight is not None) + [*map(str, options.edge_values or ())]
        columns = Columns(names={key: key for key in ("src", "dst", *keys)})
        return Scan([], 0, columns, dict.fromkeys(keys, pa.float64())), "text with no rows"
    layout, row_count = plans[0].layout, sum(plan.row_count for plan in plans)
    segments = [TextSegment(file=plan.file, size=plan.size, layout=plan.layout) for plan in plans]
    return Scan(segments, row_count, layout.columns, layout.types), plans[0].describe()


class _FilePlan:
    """One file's header and sampled rows, and the layout and size that they imply."""

    layout: Layout
    size: int
    row_count: int

    def __init__(
        self, sample: TextSample, detector: HeaderDetector, delimiter: str, records: list[Record]
    ) -> None:
        self.file, self._detector, self._options = sample.file, detector, detector.options
        self._syntax = Syntax(delimiter, self._options.quotes, self._options.comments)
        width = _get_modal_width(records, detector.id_count)
        if (index := detector.find_header(records, width)) is None:
            self._header, records = None, detector.skip_titles(records, width)
            commented_names = _find_commented_names(sample, delimiter, detector, width)
            self.names: list[str] = commented_names or detector.first_names or []
            width = len(self.names) or width
            filled_counts = (r.filled_count for r in records if len(r.fields) == width)
            self._min_width = max(filled_counts, default=width)
        else:
            self._header = header = records[index]
            records = [record for record in records[index + 1 :] if record.fields != header.fields]
            self.names = _get_header_names(header, records)
            width = len(self.names)
            self._min_width = width - len(header.fields) + header.filled_count
        self._records, self._width = records, width
        self._first_line = line = (self._header or records[0]).line
        if width + len(self.file.partition) < detector.id_count:
            raise InputError(
                f"{self.file.name}, line {line.number}: {quote_text(line.text)} has 1 field, "
                f"but an edge needs two; if it has more, set {format_option('delimiter')}"
            )
        if not self._header:
            self._check_preamble()
        constants = [str(value) for value in self.file.partition.values()]
        self._rows = [
            (r.fields + [""] * width)[:width] + constants for r in records if self._fits(r)
        ]
        self._all_names = [*(self.names or [""] * width), *self.file.partition]
        last_cell = self._rows[0][-1] if self._rows and width == 3 else ""
        self._has_attributes = delimiter == " " and last_cell.startswith(("{}", "{'"))

    def infer_layout(self, edges: Columns | None, weighted: bool, first: _FilePlan | None) -> None:
        """Set `layout`, `size` and `row_count`. `first` is the plan of the input's first file."""
        if first and first._all_names == self._all_names:
            columns = first.layout.columns
        else:
            columns = self._select_columns(edges, weighted)
        cells = {key: [row[index] for row in self._rows] for key, index in columns.values.items()}
        types = {key: self._infer_type(key, cells[key]) for key in cells}
        if first:
            columns.check_compatible(self.file.name, first.layout.columns, first.file.name)
            types = first.layout.types
        # All the files of a graph must spell an integer id in one way.
        earlier = first.layout.columns if first else edges or Columns()
        pattern = earlier.misspelled_id_pattern or values.infer_misspelled_pattern(
            [row[i] for row in self._rows if row[0][:1] != "(" for i in columns.ids.values()]
        )
        numbers = [cell for key in types if types[key] != pa.large_string() for cell in cells[key]]
        self.layout = self._build_layout(
            replace(columns, misspelled_id_pattern=pattern),
            types,
            self._options.decimal or _infer_decimal(self.file, numbers, self._syntax.delimiter),
        )
        if first and first.file.compression == self.file.compression and first.size > 1 << 20:
            scale = self.file.size / first.file.size  # avoids sampling each of many parts
            self.size, self.row_count = (
                math.ceil(first.size * scale),
                round(first.row_count * scale),
            )
        else:
            self.size, line_count = self.file.estimate_size()
            line_count -= self._first_line.number - (self._header is None)
            self.row_count = max(len(self._records), line_count * bool(self._records))
        if not (self._header or edges or first or self._options.skip_lines):
            self._check_size_line()

    def describe(self) -> str:
        delimiter, number = self._syntax.delimiter, self._first_line.number
        facts = [
            f"{DELIMITER_NAMES.get(delimiter, repr(delimiter))}-delimited text",
            self.file.encoding * (self.file.encoding != "utf-8"),
            f"header on line {number}" if self._header else f"no header, rows from line {number}",
            "decimal commas" * (self.layout.decimal == ","),
        ]
        return ", ".join(filter(None, facts))

    def _select_columns(self, edges: Columns | None, weighted: bool) -> Columns:
        options, rows = self._options, self._rows
        schema = Schema(self.file.name, self._all_names, lambda: rows, len(self.file.partition))
        if edges:
            return schema.select_vertex_columns(
                options, lambda index: values.is_numeric({row[index] for row in rows}), edges
            )
        if not self._has_attributes:
            return schema.select_edge_columns(options, 2 if weighted and self._width > 2 else None)
        # NetworkX writes an edge's values as a dict in the third field.
        keys = dict.fromkeys(key for row in rows for key in re.findall(r"[{ ]'(\w+)': ", row[2]))
        options = replace(options, src=options.src or 1, dst=options.dst or 2)
        columns = Schema(self.file.name, ["", "", *keys]).select_edge_columns(options)
        ids = {key: min(index, 2) for key, index in columns.ids.items()}
        return replace(columns, ids=ids, values=dict.fromkeys(columns.values, 2))

    def _infer_type(self, key: str, cells: list[str]) -> pa.DataType | None:
        type_ = values.infer_type(cells)
        if self._detector.id_count == 1:
            return None if type_ in (pa.int64(), pa.float64()) else type_
        return pa.float64() if key == "weight" or self._has_attributes else type_

    def _build_layout(self, columns: Columns, types: dict[str, Any], decimal: str) -> Layout:
        syntax, width, header = self._syntax, self._width, self._header
        leading_cells = [row[0] for row in self._rows if not row[0].startswith(("#", "%"))]
        has_integer_ids = bool(leading_cells) and all(map(INTEGER.fullmatch, leading_cells))
        may_start_id = not (syntax.is_whitespace or has_integer_ids or width == 1)
        # With text ids in two columns, nothing distinguishes a second header from an edge.
        is_ambiguous = width == 2 and not has_integer_ids
        # A copy of a numeric header, such as pandas' "0,1", is an edge.
        is_row = all(map(NUMBER.fullmatch, self.names)) or (
            is_ambiguous and self._detector.option_value
        )
        id_widths = [index + 1 for index in columns.ids.values() if index < width]
        return Layout(
            syntax=syntax,
            data_start=header.stop if header else self._first_line.start,
            column_count=width,
            min_field_count=max([self._min_width, *id_widths]),
            columns=columns,
            types=types,
            decimal=decimal,
            has_attributes=self._has_attributes,
            header=tuple(header.fields[: header.filled_count]) if header and not is_row else (),
            rejects_header=is_ambiguous,
            rejects_comments=syntax.comments is None and may_start_id,
            rejects_tags=syntax.comments is None and has_integer_ids,
        )

    def _fits(self, record: Record) -> bool:
        return self._min_width <= len(record.fields) and record.filled_count <= self._width

    def _check_preamble(self) -> None:
        """Raise `InputError` if records of other widths precede all the rows."""
        fits = list(map(self._fits, self._records))
        if not fits[0] and fits == sorted(fits) and sum(fits) > 2:
            line, count = self._first_line, self._records[fits.index(True)].line.number - 1
            raise InputError(
                f"{self.file.name}, line {line.number}: {quote_text(line.text)} does not have the "
                f"{self._width} fields of later rows; if these start at line {count + 1}, "
                f"set {format_option('skip_lines', count)}"
            )

    def _check_size_line(self) -> None:
        """Raise `InputError` if the first row may be the vertex count and the edge count."""
        cells = [cell for row in self._rows for cell in row[:2]]
        is_candidate = len(cells) > 6 and self._options.header is None
        if not is_candidate or not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in cells):
            return
        vertex_count, edge_count, *ids = map(int, cells)
        is_size = edge_count + 1 == self.row_count and vertex_count - 1 <= max(ids) <= vertex_count
        if len(self._records) == SAMPLE_ROWS:  # the row count is an estimate
            is_close = abs(edge_count - self.row_count) < 0.15 * self.row_count
            is_size = is_close and max(ids) <= vertex_count and max(ids) < edge_count
        if is_size:
            line = self._first_line
            raise InputError(
                f"{self.file.name}, line {line.number}: {quote_text(line.text)} may be an edge, "
                f"or the vertex and edge counts; set {format_option('header', False)} "
                f"or {format_option('skip_lines', line.number)}"
            )


def _skip_tagged_comments(records: list[Record], detector: HeaderDetector) -> list[Record]:
    """Return `records` without the leading ones such as "#note" that cannot be data."""
    untagged = [
        record for record in records if not record.line.text.lstrip().startswith(("#", "%"))
    ]
    if detector.options.comments is not None or not untagged:
        return records
    width = _get_modal_width(untagged, detector.id_count)
    has_integer_ids = all(INTEGER.fullmatch(record.fields[0]) for record in untagged)
    for index, record in enumerate(records[: records.index(untagged[0])]):
        fits = len(record.fields) == width and record.filled_count >= min(2, width)
        has_numbers = any(map(NUMBER.fullmatch, [record.fields[0][1:], *record.fields[1:]]))
        if fits and (detector.is_header(record.fields) or has_numbers or not has_integer_ids):
            return records[index:]
    return records[records.index(untagged[0]) :]


def _get_modal_width(records: list[Record], min_width: int) -> int:
    """Return the most frequent field count, preferring those of at least `min_width`."""
    counts = Counter(len(record.fields) for record in records)
    return max(counts, key=lambda width: (width >= min_width, counts[width]))


def _get_header_names(header: Record, records: list[Record]) -> list[str]:
    names = [header.fields[0].lstrip("#% ") or header.fields[0], *header.fields[1:]]
    # R's write.table puts a quoted row name before each row, with no column name above it.
    has_row_names = all(r.line.text[0] == '"' and len(r.fields) == len(names) + 1 for r in records)
    return ["", *names] if records and has_row_names and records[0].fields[0].isdecimal() else names


def _find_commented_names(
    sample: TextSample, delimiter: str, detector: HeaderDetector, width: int
) -> list[str]:
    """Return the column names in the comment above the rows, as SNAP and NumPy write them."""
    if sample.comment is None or detector.option_value is False:
        return []
    line = sample.comment._replace(text=sample.comment.text.lstrip("#% \t"))
    names = next((record.fields for record in sample.parse_records(delimiter, [line])), [])
    has_weight = detector.id_count == 2 and "weight" in [name.lower() for name in names[2:]]
    return names if len(names) == width and (detector.is_header(names) or has_weight) else []


def _infer_decimal(file: File, cells: list[str], delimiter: str) -> str:
    commas, points = ([c for c in cells if mark in c and NUMBER.fullmatch(c)] for mark in ",.")
    # Spreadsheets that delimit fields with semicolons also group thousands with points.
    ambiguous = [] if commas and points else commas or (points if delimiter == ";" else [])
    if ambiguous and all(re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in ambiguous):
        raise InputError(
            f"{file.name}: {quote_text(ambiguous[0])} may have a decimal or a thousands separator; "
            f"set {format_option('decimal', ',' if commas else '.')}, or remove the separators"
        )
    return "," if commas and not points else "."
