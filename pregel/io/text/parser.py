"""Parses any byte range of delimited text whose layout is known."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.errors import InputError
from pregel.io.arrays import allocate_array, to_arrow_array, to_binary_array
from pregel.io.columns import Columns
from pregel.io.files import File
from pregel.io.options import format_option
from pregel.io.paths import quote_text
from pregel.io.text import kernels, values
from pregel.io.text.blocks import (
    ByteRange,
    Records,
    Syntax,
    make_line_error,
    quote_line,
    read_blocks,
    split_records,
)
from pregel.io.text.values import RowError


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Everything needed to parse the records of one file."""

    syntax: Syntax
    data_start: int
    column_count: int
    min_field_count: int
    columns: Columns
    types: dict[str, pa.DataType | None]
    decimal: str = "."
    has_attributes: bool = False  # the last column is a dict, as NetworkX writes
    header: tuple[str, ...] = ()  # a copy of these fields, in concatenated files, is not a row
    # Whether each of these is an error, because it may or may not be a row:
    rejects_header: bool = False  # a copy of the header
    rejects_comments: bool = False  # "# a,b", which is otherwise skipped
    rejects_tags: bool = False  # "#a,b", which is otherwise kept
    max_ids: tuple[int, ...] = ()  # of src and dst, if ids are declared to count from 1
    row_count_range: tuple[int, float] | None = None  # as declared, inclusive


@dataclass(frozen=True, kw_only=True)
class TextSegment(ByteRange):
    """A byte range of an edge list or a vertex list."""

    layout: Layout

    def read(self) -> Iterator[pa.RecordBatch]:
        parser, layout, row_count = _BlockParser(self.file, self.layout), self.layout, 0
        read_range = partial(read_blocks, self.file, layout.syntax, layout.data_start)
        for block in read_range(self.start, self.stop):
            if batch := parser.parse(*block):
                row_count += len(batch)
                yield batch
        if self.is_last and layout.row_count_range:
            row_count += sum(
                len(parser.find_rows(*block)[1]) for block in read_range(0, self.start)
            )
            if not layout.row_count_range[0] <= row_count <= layout.row_count_range[1]:
                raise make_count_error(self.file, layout.row_count_range[0], f"{row_count:,}")


def make_count_error(file: File, declared: int, actual: str, noun: str = "edges") -> InputError:
    return InputError(f"{file.name}: its header declares {declared:,} {noun}, but it has {actual}")


class _BlockParser:
    """Converts blocks to batches."""

    def __init__(self, file: File, layout: Layout) -> None:
        self._file, self._layout = file, layout
        column_count, columns = layout.column_count, layout.columns
        self._indices = {key: i for key, i in columns.indices.items() if i < column_count}
        self._id_keys = [key for key in columns.ids if key in self._indices]
        self._value_keys = sorted(self._indices.keys() - columns.ids, key=self._indices.__getitem__)
        self._roles = np.full(column_count, kernels.UNUSED, np.uint8)
        self._roles[[self._indices[key] for key in self._value_keys]] = kernels.VALUE
        self._roles[[self._indices[key] for key in self._id_keys]] = range(len(self._id_keys))
        is_distinct = len(set(self._indices.values())) == len(self._indices)
        self._may_scan_integers = is_distinct and not (
            layout.has_attributes or columns.has_float_ids
        )

    def parse(self, offset: int, text: np.ndarray) -> pa.RecordBatch | None:
        """Return the rows of the block `text`, which starts at `offset`, or None for none."""
        if self._may_scan_integers and (fields := self._scan_integers(text)):
            with contextlib.suppress(RowError):  # only the general path knows each row's offset
                return self._build_batch(fields)
        records, rows = self.find_rows(offset, text)
        first_fields, stops = records.first_fields[rows], records.first_fields[1:][rows]
        fields = {}
        for key, index in self._indices.items():
            indices = first_fields + index
            indices[indices >= stops] = 0  # a short row ends with empty fields
            fields[key] = records.fields.take(to_arrow_array(indices))
        try:
            fields |= {key: self._parse_ids(fields[key], key) for key in self._id_keys}
            return self._build_batch(fields) if len(rows) else None
        except RowError as error:
            start = int(records.starts[rows[error.row]])
            raise make_line_error(self._file, offset + start, error.message) from None

    def find_rows(self, offset: int, text: np.ndarray) -> tuple[Records, np.ndarray]:
        """Return the records of a block, and the indices of those that are rows.

        Raises `InputError` for a record that does not fit the layout, or may not be a row.
        """
        layout = self._layout
        rest_index = layout.column_count - 1 if layout.has_attributes else -1
        records = split_records(
            self._file, layout.syntax, offset, text, layout.min_field_count, rest_index
        )
        field_counts, filled_counts = np.diff(records.first_fields), records.filled_counts
        is_tagged, is_comment = records.kinds == kernels.TAGGED, records.kinds == kernels.COMMENT
        is_header = _match_header(records, layout.header)
        has_data = (filled_counts > 0) & ~is_comment & ~is_header
        fits = (field_counts >= layout.min_field_count) & (filled_counts <= layout.column_count)
        is_invalid = has_data & ~fits & ~is_tagged
        if layout.rejects_header:
            is_invalid |= is_header
        if layout.rejects_tags:
            is_invalid |= has_data & fits & is_tagged
        if layout.rejects_comments:
            is_invalid |= is_comment & (filled_counts == layout.column_count)
            is_invalid |= has_data & ~fits & (field_counts > 1)
        if not is_invalid.any():
            return records, np.flatnonzero(has_data & fits)
        index = is_invalid.argmax()
        start = int(records.starts[index])
        if is_header[index]:
            remedy = format_option("header", True)
            cause = f"repeats the header; remove it, or set {remedy} to keep it as a row"
        elif is_tagged[index] or is_comment[index]:
            marker = chr(text[start:].tobytes().lstrip(b"\xef\xbb\xbf \t")[0])
            cause = (
                f"may be a comment or a row; set {format_option('comments', marker)} to skip such "
                f"lines, or {format_option('comments', '')} to read them"
            )
        else:
            cause = self._describe_field_count(field_counts[index])
        raise make_line_error(self._file, offset + start, f"{quote_line(text, start)} {cause}")

    def _describe_field_count(self, count: int) -> str:
        layout = self._layout
        fact = f"has {count} field{'s' * int(count != 1)}, not"
        if count < layout.min_field_count:
            return f"{fact} {layout.min_field_count}"
        remedy = f"; quote fields that contain {layout.syntax.delimiter!r}"
        if layout.syntax.is_whitespace:
            remedy = f"; quote ids with spaces, or set {format_option('format', 'adjacency')}"
        return f"{fact} {layout.column_count}{remedy * (not layout.max_ids)}"

    def _scan_integers(self, text: np.ndarray) -> dict[str, pa.Array] | None:
        capacity, value_count = len(text) // len(self._roles) + 1, len(self._value_keys)
        ids = allocate_array(len(self._id_keys) * capacity, np.int64).reshape(-1, capacity)
        data = allocate_array(len(text) * bool(value_count), np.uint8)
        offsets = allocate_array(capacity * value_count + 1, np.int64)
        syntax = self._layout.syntax
        row_count = kernels.scan_integer_rows(
            text, syntax.table, syntax.is_whitespace, self._roles, ids, data, offsets
        )
        if row_count <= 0:
            return None
        # Ids and text are copied, because a batch would keep these large buffers alive.
        columns = (pa.concat_arrays([to_arrow_array(row[:row_count])]) for row in ids)
        fields = dict(zip(self._id_keys, columns, strict=True))
        cells = to_binary_array(offsets[: row_count * value_count + 1], data)
        for index, key in enumerate(self._value_keys):
            is_converted = value_count == 1 and self._layout.types[key] != pa.large_string()
            rows = None if is_converted else np.arange(index, len(cells), value_count)
            fields[key] = cells if rows is None else cells.take(to_arrow_array(rows))
        return fields

    def _parse_ids(self, text: pa.Array, key: str) -> pa.Array:
        columns = self._layout.columns
        return values.parse_ids(text, columns.get_label(key), columns.misspelled_id_pattern)

    def _build_batch(self, fields: dict[str, pa.Array]) -> pa.RecordBatch:
        columns, row_count = self._layout.columns, len(next(iter(fields.values())))
        for key, max_id in zip(columns.ids, self._layout.max_ids, strict=False):
            fields[key] = values.parse_vertex_numbers(fields[key], max_id)
        for key in columns.indices.keys() - fields.keys():  # Hive partition columns
            value = self._file.partition[columns.names[key]].cast(pa.large_string())
            text = pa.repeat(value, row_count).fill_null("").cast(pa.large_binary())
            fields[key] = self._parse_ids(text, key) if key in columns.ids else text
        parsed = {key: self._parse_values(fields[key], key) for key in columns.values}
        return pa.record_batch({key: fields[key] for key in columns.ids} | parsed)

    def _parse_values(self, text: pa.Array, key: str) -> pa.Array:
        type_, columns = self._layout.types[key], self._layout.columns
        if self._layout.has_attributes:
            pattern = rf"[{{ ]'\Q{columns.names[key]}\E': (?:np\.\w+\()?(?P<value>[^,)}}]*)"
            text = pc.struct_field(pc.extract_regex(text, pattern), 0)
            text = text.fill_null(b"1" if key == "weight" else b"")
        if type_ == pa.large_string():
            return values.decode_text(text)
        requires_value = "src" in next(iter(columns.ids)) and not pa.types.is_timestamp(type_)
        try:
            parsed = values.parse_values(text, type_, self._layout.decimal)
            if requires_value and parsed.null_count:
                raise RowError(pc.index(parsed.is_null(), True).as_py(), "")
        except RowError as error:
            expected = "a number" if type_ in (None, pa.float64()) else f"of type {type_}"
            message = f"{columns.get_label(key)} holds {quote_text(error.message)}, not {expected}"
            if {".": ",", ",": "."}[self._layout.decimal] in error.message:
                message += f"; remove any thousands separators, or set {format_option('decimal')}"
            raise RowError(error.row, message) from None
        return parsed


def _match_header(records: Records, header: tuple[str, ...]) -> np.ndarray:
    """Return whether each record has the fields `header`, followed by any empty ones."""
    matches = np.zeros(len(records.kinds), bool)
    is_candidate = (records.filled_counts == len(header)) & (records.kinds != kernels.COMMENT)
    rows = np.flatnonzero(is_candidate) if header else np.empty(0, int)
    _, offsets, data = records.fields.buffers()
    offsets, data = np.frombuffer(offsets, np.int64), np.frombuffer(data, np.uint8)
    for index, name in enumerate(map(str.encode, header)):
        starts, stops = (offsets[records.first_fields[rows] + index + i] for i in (0, 1))
        has_length = stops - starts == len(name)
        texts = data[starts[has_length, None] + np.arange(len(name))]
        if not len(rows := rows[has_length][(texts == list(name)).all(axis=1)]):
            break
    matches[rows] = True
    return matches
