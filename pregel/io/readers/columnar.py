"""Parquet and JSON Lines files as tables."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from pregel.errors import InputError
from pregel.io.arrays import to_binary_array
from pregel.io.files import File, check_memory
from pregel.io.paths import format_error
from pregel.io.source import BATCH_BYTES, BATCH_ROWS
from pregel.io.tables import LazyTable, get_text_size, slice_batches
from pregel.io.text.blocks import ByteRange, Syntax, make_line_error, quote_line, read_blocks
from pregel.io.text.kernels import MAX_LINE_BYTES

# A split inside a row group decodes all the rows before it, so there are few such splits.
_MAX_SPLITS_PER_ROW_GROUP = 16
_MAX_DECODED_LENGTH = BATCH_BYTES // BATCH_ROWS


class ParquetTable(LazyTable):
    """A Parquet file. `pyarrow.dataset` is not used for these, because it imports pandas."""

    def __init__(self, file: File, memory_limit: int) -> None:
        with file.open_raw() as stream:
            parquet = pq.ParquetFile(stream)
            self.schema, metadata = parquet.schema_arrow.remove_metadata(), parquet.metadata
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.name, self._file = file.name, file
        self._offsets = list(accumulate((group.num_rows for group in groups), initial=0))
        self.row_count = self._offsets[-1]
        self.granularity = max([1, *(g.num_rows // _MAX_SPLITS_PER_ROW_GROUP for g in groups)])

    def has_nulls(self, column: int) -> bool:
        names = [self.schema.names[column]]
        with self._file.open_raw() as stream:
            metadata = pq.read_metadata(stream)
            return self.schema.field(column).nullable and any(
                RowGroup(stream, metadata, index, names).has_nulls()
                for index, (start, stop) in enumerate(pairwise(self._offsets))
                if start < stop
            )

    def read_batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        names = [self.schema.field(column).name for column in columns]
        if any(len(self.schema.get_all_field_indices(name)) > 1 for name in names):
            raise InputError(f"{self.name} has two columns with the same name; rename one")
        with self._file.open_raw() as stream:
            metadata = pq.read_metadata(stream)
            for index, offset in enumerate(self._offsets[:-1]):
                if max(offset, start) < min(self._offsets[index + 1], stop):
                    batches = RowGroup(stream, metadata, index, names).read(stop - offset)
                    for batch in slice_batches(batches, start - offset, stop - offset):
                        yield batch.select(names)


class RowGroup:
    """The columns `names` of a Parquet row group, and bounds on their decoded size."""

    def __init__(
        self, stream: pa.NativeFile, metadata: pq.FileMetaData, index: int, names: list[str]
    ) -> None:
        self._stream, self._metadata, self._index, self._names = stream, metadata, index, names
        group, name_set = metadata.row_group(index), set(names)
        self._row_count, self._row_bytes = max(1, group.num_rows), 1
        self._max_lengths: dict[str, int] = {}  # of the values in each column's dictionary
        paths = {index: metadata.schema.column(index).path for index in range(group.num_columns)}
        paths = {i: path for i, path in paths.items() if {path, path.partition(".")[0]} & name_set}
        # One row brings each dictionary. It also raises for corrupt metadata, on which
        # `group.column` would abort the process.
        first_row = next(self._read_batches(1, names, list(paths.values())), None)
        self._chunks = {index: group.column(index) for index in paths}
        for chunk in self._chunks.values():
            self._row_bytes += chunk.total_uncompressed_size // self._row_count
            name, has_dictionary = chunk.path_in_schema, "DICTIONARY" in str(chunk.encodings)
            is_encoded = has_dictionary and chunk.physical_type == "BYTE_ARRAY" and name in name_set
            if is_encoded and first_row and pa.types.is_dictionary(first_row[name].type):
                lengths = pc.binary_length(first_row[name].dictionary)
                self._max_lengths[name] = pc.max(lengths).as_py() or 0

    def read(self, max_rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        """Return batches of about `BATCH_BYTES` at most. Long repeated values stay encoded."""
        encoded = [k for k, length in self._max_lengths.items() if length > _MAX_DECODED_LENGTH]
        row_count = max(1, min(BATCH_ROWS, BATCH_BYTES // self._row_bytes, max_rows))
        return self._read_batches(row_count, self._names, encoded)

    def has_nulls(self) -> bool:
        """Return whether the only column has a null, from its statistics if they are usable."""
        index, chunk = next(iter(self._chunks.items()))
        # The statistics of a chunk of another type would abort the process.
        is_usable = chunk.physical_type == self._metadata.schema.column(index).physical_type
        if is_usable and (statistics := chunk.statistics) and statistics.has_null_count:
            return statistics.null_count > 0
        return any(batch[0].null_count for batch in self.read())

    def check_size(self, name: str, memory_limit: int) -> None:
        """Raise `MemoryLimitError` unless the columns of the input `name` fit when decoded."""
        max_row_bytes = self._row_bytes + 8 * len(self._names) + sum(self._max_lengths.values())
        if self._row_count * max_row_bytes > memory_limit:
            sizes = (max(batch.nbytes, get_text_size(batch)) for batch in self.read())
            for byte_count in accumulate(sizes):
                check_memory(name, byte_count, memory_limit)

    def _read_batches(self, size: int, names: list[str], encoded: list[str]) -> Any:
        # Without a buffer size, a whole column chunk is read at once.
        return pq.ParquetFile(
            self._stream, metadata=self._metadata, read_dictionary=encoded, pre_buffer=False,
            buffer_size=1 << (22 if size > 1 else 16), page_checksum_verification=True,
        ).iter_batches(size, [self._index], names, use_threads=False)  # fmt: skip


class JsonLinesTable(LazyTable):
    """A JSON Lines file, which is split by byte ranges. Its first block determines the schema."""

    def __init__(self, file: File, memory_limit: int) -> None:
        self.name, self._file = file.name, file
        self._byte_count, line_count = file.estimate_size()
        self.row_count = max(1, line_count)
        self.granularity = ByteRange(file=file, size=self._byte_count).granularity
        schema = next(self._parse(0, self._byte_count, None), pa.table({})).schema
        self.schema = pa.schema(map(_widen_json_field, schema))

    @property
    def size(self) -> int:
        return self._byte_count if len(self.schema) else 0

    def read_batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        for table in self._parse(start, stop, pa.schema(map(self.schema.field, columns))):
            yield from table.to_batches()

    def describe_row(self, start: int, index: int) -> str:
        return f"{self.name}, row {index + 1}" + f" after byte {start:,}" * bool(start)

    def _parse(self, start: int, stop: int, schema: pa.Schema | None) -> Iterator[pa.Table]:
        parse_options = pyarrow.json.ParseOptions(schema, False, "ignore" if schema else "infer")
        stop_offset = stop if stop < self._byte_count else None
        for offset, text in read_blocks(self._file, Syntax(quotes=False), 0, start, stop_offset):
            self._check_lines(offset, text)
            read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
            try:
                table = pyarrow.json.read_json(pa.BufferReader(text), read_options, parse_options)
            except pa.ArrowException as error:
                message = f"invalid or inconsistent JSON from this line on: {format_error(error)}"
                raise make_line_error(self._file, offset, message) from None
            if len(table):
                yield table

    def _check_lines(self, offset: int, text: np.ndarray) -> None:
        """Reject a record that spans lines, which would parse only if no split divided it."""
        controls = np.flatnonzero(text <= ord("\r"))
        offsets = np.r_[0, controls[np.isin(text[controls], list(b"\r\n"))] + 1]
        lines = pc.ascii_trim_whitespace(to_binary_array(offsets, text).view(pa.large_string()))
        # In valid JSON, "{" follows "}" only between top-level values.
        is_object = pc.and_(pc.starts_with(lines, "{"), pc.ends_with(lines, "}")).cast(pa.uint8())
        lengths = np.from_dlpack(pc.binary_length(lines))
        is_invalid = (lengths > MAX_LINE_BYTES) | ((lengths > 0) & (np.from_dlpack(is_object) == 0))
        if is_invalid.any():
            start = int(offsets[is_invalid.argmax()])
            message = f"{quote_line(text, start)} is not a whole JSON object of at most 1 MiB"
            raise make_line_error(self._file, offset + start, message)


def _widen_json_field(field: pa.Field) -> pa.Field:
    """Return an inferred `field` with a type that also fits later rows: dates remain strings."""
    if field.name.lower() == "weight" and field.type == pa.int64():
        return field.with_type(pa.float64())
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
