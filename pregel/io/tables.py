"""Typed tables, wherever their rows are kept, as batches of edges or vertices."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.errors import InputError
from pregel.io.arrays import to_arrow_array
from pregel.io.columns import Columns, Header
from pregel.io.options import ReadOptions
from pregel.io.paths import quote_text
from pregel.io.source import BATCH_BYTES, BATCH_ROWS, Piece, Source


class Rows(ABC):
    """A table whose rows are fetched or made only where they are read."""

    name: str
    schema: pa.Schema
    num_rows: int
    named = True  # whether its column names are the user's
    grain = 1

    @abstractmethod
    def batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        """Rows `start` to `stop` of `columns`, in batches of any size."""

    def narrowed(self, start: int, stop: int, columns: list[int]) -> Rows:
        """A table that can still give these rows, but may pickle smaller."""
        return self

    def has_nulls(self, column: int) -> bool:
        """Whether `column` is known to hold nulls."""
        return False


class LocalRows(Rows):
    """An Arrow table in this process's memory."""

    def __init__(self, table: pa.Table, name: str, named: bool = True) -> None:
        self.name, self.named, self.schema, self.num_rows = name, named, table.schema, len(table)
        self._table, self._first, self._columns = table, 0, list(range(table.num_columns))

    def batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        yield from self._part(start, stop, columns).to_batches()

    def narrowed(self, start: int, stop: int, columns: list[int]) -> LocalRows:
        rows = LocalRows(self._part(start, stop, columns), self.name, self.named)
        rows.schema, rows._first, rows._columns = self.schema, start, columns
        return rows

    def has_nulls(self, column: int) -> bool:
        return self._table.column(column).null_count > 0

    def _part(self, start: int, stop: int, columns: list[int]) -> pa.Table:
        kept = self._table.select([self._columns.index(column) for column in columns])
        return kept.slice(start - self._first, stop - start)

    def __getstate__(self) -> dict[str, Any]:
        # Arrow would pickle a slice with all its parent's buffers. So would IPC, for string views.
        types = [field.with_type(_without_views(field.type)) for field in self._table.schema]
        table, sink = self._table.cast(pa.schema(types)), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return vars(self) | {"_table": sink.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _table=pa.ipc.open_stream(state["_table"]).read_all())


def within(batches: Iterator[pa.RecordBatch], start: int, stop: int) -> Iterator[pa.RecordBatch]:
    """Rows `start` to `stop` of `batches`."""
    for batch in batches:
        if start < len(batch):
            yield batch.slice(max(start, 0), stop - max(start, 0))
        start, stop = start - len(batch), stop - len(batch)
        if stop <= 0:
            return


@dataclass(frozen=True)
class TablePiece:
    """Rows `start` to `start + size` of a table. A dtype of None keeps the column's own."""

    rows: Rows
    columns: Columns
    dtypes: dict[str, np.dtype | None]
    start: int
    size: int

    @property
    def grain(self) -> int:
        return self.rows.grain

    @property
    def _wanted(self) -> list[int]:
        return sorted(set(self.columns.positions.values()))

    def cut(self, start: int, stop: int) -> TablePiece:
        rows = self.rows.narrowed(self.start + start, self.start + stop, self._wanted)
        return replace(self, rows=rows, start=self.start + start, size=stop - start)

    def read(self) -> Iterator[pa.RecordBatch]:
        if self.size == 0:
            fields = [self.rows.schema.field(position) for position in self._wanted]
            yield self._conform(pa.RecordBatch.from_pylist([], pa.schema(fields)), 0)
            return
        row = self.start
        for batch in self.rows.batches(self.start, self.start + self.size, self._wanted):
            for chunk in _split_batch(batch):
                yield self._conform(chunk, row)
                row += len(chunk)

    def _conform(self, batch: pa.RecordBatch, row: int) -> pa.RecordBatch:
        positions, wanted = self.columns.positions, self._wanted
        arrays = {key: _decoded(batch.column(wanted.index(p))) for key, p in positions.items()}
        ids = [self._ids(arrays[key], key, row) for key in self.columns.ids]
        values = [self._values(arrays[key], key, row) for key in self.columns.values]
        return pa.record_batch([*ids, *values], names=list(positions))

    def _ids(self, ids: pa.Array, key: str, row: int) -> pa.Array:
        inexact = pa.types.is_floating(ids.type)
        if ids.null_count or inexact:
            self._refuse(pc.is_null(ids, nan_is_null=True), ids, key, row, "has no id")
        if inexact:
            limit = 2.0 ** (np.finfo(ids.type.to_pandas_dtype()).nmant + 1)
            ids = ids.cast(pa.float64())
            wrong = pc.or_(pc.not_equal(pc.floor(ids), ids), pc.greater_equal(pc.abs(ids), limit))
            fault = "holds the float {}, which is no exact id; store ids as integers or text"
            self._refuse(wrong, ids, key, row, fault)
        if pa.types.is_decimal(ids.type):
            extremes = pc.min_max(ids).as_py()
            if not -(2**63) <= (extremes["min"] or 0) <= (extremes["max"] or 0) < 2**63:
                return ids.cast(pa.large_string())
        return ids.cast(_id_type(ids.type))

    def _values(self, values: pa.Array, key: str, row: int) -> pa.Array:
        dtype = self.dtypes[key] or _value_dtype(values.type, False)
        assert dtype is not None
        if self.dtypes[key] is None and dtype.kind != "f":
            return values  # a vertex column keeps its type and its nulls
        if values.null_count and dtype.kind != "f":
            fault = f"is empty, which {dtype} cannot hold; fill it in or store it as floats"
            self._refuse(pc.is_null(values), values, key, row, fault)
        values = values.cast(pa.from_numpy_dtype(dtype), safe=dtype.kind != "f")
        return values.fill_null(np.nan) if values.null_count else values

    def _refuse(self, wrong: pa.Array, array: pa.Array, key: str, row: int, fault: str) -> None:
        if (index := pc.index(wrong, True).as_py()) >= 0:
            raise InputError(
                f"{self.rows.name}, row {row + index + 1}: "
                f"{self.columns.label(key)} {fault.format(array[index])}"
            )


def _split_batch(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Yield slices of `batch` that hold at most about `BATCH_BYTES` of ids once decoded."""
    for start in range(0, len(batch), 4 * BATCH_ROWS):
        chunk = batch.slice(start, 4 * BATCH_ROWS)
        lengths = [_get_value_lengths(column) for column in chunk.columns]
        byte_count = sum(pc.sum(array).as_py() or 0 for array in lengths if array is not None)
        if byte_count <= BATCH_BYTES or len(chunk) == 1:
            yield chunk
        else:
            yield from _split_batch(chunk[: len(chunk) // 2])
            yield from _split_batch(chunk[len(chunk) // 2 :])


def _get_value_lengths(array: pa.Array) -> pa.Array | None:
    """Return each row's length in bytes without decoding `array`, or None if it holds numbers."""
    if _id_type(array.type) not in (pa.large_string(), pa.large_binary()):
        return None
    if isinstance(array.type, pa.BaseExtensionType):
        return _get_value_lengths(array.storage)
    if pa.types.is_dictionary(array.type):
        return pc.take(_get_value_lengths(array.dictionary), array.indices)
    if pa.types.is_run_end_encoded(array.type):
        runs = pa.RunEndEncodedArray.from_arrays(array.run_ends, _get_value_lengths(array.values))
        return pc.run_end_decode(runs.slice(array.offset, len(array)))
    if _without_views(array.type) != array.type:  # each 16-byte view starts with its length
        views = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)
        return to_arrow_array(views[::4])
    return pc.binary_length(array)


def table_source(tables: Sequence[Rows], options: ReadOptions, kind: str) -> Source:
    """The edges in `tables`, which are parts of one. `kind` starts the description."""
    tables = [table for table in tables if table.num_rows] or tables[:1]
    chosen = [_header(table).edge_columns(options) for table in tables]
    dtypes: dict[str, np.dtype] = {}
    for table, columns in zip(tables, chosen, strict=True):
        _check_parts_agree(tables[0], chosen[0], table, columns)
        _check_id_types(table, columns)
        for key in columns.values:
            position = columns.positions[key]
            type_ = table.schema.field(position).type
            dtype = _value_dtype(type_, table.has_nulls(position))
            if dtype is None:
                way_out = "; fix it or set unweighted" if key == "weight" else ""
                raise InputError(
                    f"{table.name}: {columns.label(key)} holds {type_}, not numbers{way_out}"
                )
            dtype = np.dtype(np.float64) if key == "weight" and dtype != np.float32 else dtype
            dtypes[key] = np.promote_types(dtypes.get(key, dtype), dtype)
    return Source(
        edges=[
            TablePiece(table, columns, dict(dtypes), 0, table.num_rows)
            for table, columns in zip(tables, chosen, strict=True)
        ],
        edge_values=dtypes,
        column_names=chosen[0].names,
        description=f"{kind}; {chosen[0]}",
        estimated_edge_count=sum(table.num_rows for table in tables),
    )


def table_vertices(tables: Sequence[Rows], options: ReadOptions) -> list[Piece]:
    """The vertices in `tables`, with their numeric and true/false columns."""
    pieces: list[TablePiece] = []
    for table in (table for table in tables if table.num_rows):
        types = enumerate(table.schema.types)
        numeric = [position for position, type_ in types if _value_dtype(type_, False)]
        columns = _header(table).vertex_columns(options, numeric)
        _check_id_types(table, columns)
        pieces.append(TablePiece(table, columns, dict.fromkeys(columns.values), 0, table.num_rows))
        _check_parts_agree(pieces[0].rows, pieces[0].columns, table, columns)
    return list(pieces)


def _header(table: Rows) -> Header:
    return Header(table.name, len(table.schema), table.schema.names if table.named else ())


def _check_parts_agree(first: Rows, expected: Columns, table: Rows, columns: Columns) -> None:
    if columns.positions.keys() != expected.positions.keys():
        raise InputError(f"{table.name} has {columns}, but {first.name} has {expected}")


def _check_id_types(table: Rows, columns: Columns) -> None:
    for key in columns.ids:
        type_ = table.schema.field(columns.positions[key]).type
        if _id_type(type_) is None:
            raise InputError(
                f"{table.name}: {columns.label(key)} holds {quote_text(type_)}, "
                "but ids must be integers, text or bytes"
            )


def _stored(type_: pa.DataType) -> pa.DataType:
    if isinstance(type_, pa.BaseExtensionType):
        return _stored(type_.storage_type)
    encoded = pa.types.is_dictionary(type_) or pa.types.is_run_end_encoded(type_)
    return _stored(type_.value_type) if encoded else type_


def _without_views(type_: pa.DataType) -> pa.DataType:
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return type_ if isinstance(type_, pa.BaseExtensionType) else views.get(type_, type_)


def _decoded(array: pa.Array) -> pa.Array:
    if isinstance(array.type, pa.BaseExtensionType):
        return _decoded(array.storage)
    if pa.types.is_run_end_encoded(array.type):
        return _decoded(pc.run_end_decode(array))
    if pa.types.is_dictionary(array.type):
        return _decoded(array.dictionary).take(array.indices)
    return array.cast(_without_views(array.type))


def _id_type(type_: pa.DataType) -> pa.DataType | None:
    type_ = _without_views(_stored(type_))
    if pa.types.is_integer(type_):
        return type_
    if type_ in (pa.string(), pa.large_string()):
        return pa.large_string()
    if type_ in (pa.binary(), pa.large_binary()) or str(type_).startswith("fixed_size_binary"):
        return pa.large_binary()
    whole = pa.types.is_decimal(type_) and type_.scale == 0
    return pa.int64() if whole or pa.types.is_floating(type_) or pa.types.is_null(type_) else None


def _value_dtype(type_: pa.DataType, has_nulls: bool) -> np.dtype | None:
    type_ = _stored(type_)
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_):
        return np.dtype(np.float64 if has_nulls else str(type_))
    if type_ == pa.float32():
        return np.dtype(np.float32)
    if pa.types.is_floating(type_) or pa.types.is_decimal(type_) or pa.types.is_null(type_):
        return np.dtype(np.float64)
    return None
