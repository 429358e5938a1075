"""Arrow IPC files and streams as tables."""

import struct
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from pregel.io.files import File, check_memory
from pregel.io.tables import LazyTable, slice_batches

_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3


class IpcTable(LazyTable):
    """An Arrow IPC file or stream."""

    def __init__(self, file: File, memory_limit: int) -> None:
        self.name, self._file = file.name, file
        self._is_indexed = file.head.startswith(b"ARROW1")
        with file.open() as stream:
            schema = self._open_reader(stream, []).schema
            self.schema = pa.schema(zip(schema.names, schema.types, strict=True))
        with file.open() as stream:
            row_counts = count_batch_rows(stream, self._is_indexed, file.name, memory_limit)
            self._offsets = list(accumulate(row_counts, initial=0))
        self.row_count = self._offsets[-1]

    def read_batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        index = sum(end <= start for end in self._offsets[1:]) if self._is_indexed else 0
        offset = self._offsets[index]
        with self._file.open() as stream:
            reader = self._open_reader(stream, columns)
            if self._is_indexed:
                reader = map(reader.get_batch, range(index, reader.num_record_batches))
            yield from slice_batches(reader, start - offset, stop - offset)

    def _open_reader(self, stream: pa.NativeFile, columns: list[int]) -> pa.RecordBatchReader:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=columns or None)
        open_reader = pa.ipc.open_file if self._is_indexed else pa.ipc.open_stream
        return open_reader(stream, options=options)


def count_batch_rows(
    stream: pa.NativeFile, is_indexed: bool, name: str, memory_limit: int
) -> list[int]:
    """Return the row count of each batch of the IPC file or stream `name`, without decoding it.

    Raises `MemoryLimitError` if a batch or a dictionary exceeds `memory_limit` once decompressed.
    PyArrow exposes neither figure, so this reads the tables of Arrow's Message.fbs and File.fbs.
    """
    row_counts = []
    try:
        for message in _read_messages(stream, is_indexed):
            kind, body_size, body = message.get_scalar(1, "B"), message.get_scalar(3, "q"), b""
            batch = message.get_table(2)
            batch = batch.get_table(1) if kind == _DICTIONARY_BATCH else batch
            is_compressed = kind in (_DICTIONARY_BATCH, _RECORD_BATCH) and batch.find_field(3)
            if is_compressed or not is_indexed:
                check_memory(name, body_size, memory_limit)
                body = stream.read(_require_count(body_size))
            if is_compressed:  # each buffer starts with its decompressed size
                starts = [start for start, size in batch.get_structs(2, "qq") if size]
                sizes = (max(0, _unpack("q", body, start)) for start in starts)
                check_memory(name, body_size + sum(sizes), memory_limit)
            row_counts += (
                [_require_count(batch.get_scalar(0, "q"))] if kind == _RECORD_BATCH else []
            )
    except struct.error, ValueError:
        raise pa.ArrowInvalid("an IPC message is invalid") from None
    return row_counts


def _read_messages(stream: pa.NativeFile, is_indexed: bool) -> Iterator[_FlatTable]:
    """Yield the metadata of each message, with `stream` at its body."""

    def read_metadata() -> _FlatTable | None:
        size = _unpack("i", stream.read(4) or bytes(4))
        size = _unpack("i", stream.read(4)) if size == -1 else size  # a continuation marker
        return _FlatTable.from_root(stream.read(_require_count(size))) if size else None

    if not is_indexed:
        yield from iter(read_metadata, None)
        return
    footer_end = stream.size() - 10  # the footer's size and the signature follow it
    footer_size = _unpack("i", stream.read_at(4, footer_end))
    footer = _FlatTable.from_root(stream.read_at(footer_size, footer_end - footer_size))
    for offset, *_ in footer.get_structs(2, "qqq") + footer.get_structs(3, "qqq"):
        stream.seek(offset)
        yield from filter(None, [read_metadata()])


def _require_count(value: int) -> int:
    if value < 0:
        raise ValueError(value)
    return value


def _unpack(code: str, data: bytes, offset: int = 0) -> int:
    return struct.unpack_from(f"<{code}", data, offset)[0]


class _FlatTable(NamedTuple):
    """A FlatBuffers table at `offset` in `data`. Fields are given by their index in the schema."""

    data: bytes
    offset: int

    @classmethod
    def from_root(cls, data: bytes) -> _FlatTable:
        return cls(data, _unpack("I", data))

    def find_field(self, index: int) -> int:
        """Return the offset of a field in `data`, or 0 if it is absent."""
        vtable, slot = self.offset - _unpack("i", self.data, self.offset), 4 + 2 * index
        is_declared = slot < _unpack("H", self.data, vtable)
        distance = _unpack("H", self.data, vtable + slot) if is_declared else 0
        return distance and self.offset + distance

    def get_scalar(self, index: int, code: str) -> int:
        return (offset := self.find_field(index)) and _unpack(code, self.data, offset)

    def get_table(self, index: int) -> _FlatTable:
        return _FlatTable(self.data, self.find_field(index) + self.get_scalar(index, "I"))

    def get_structs(self, index: int, codes: str) -> list[tuple[int, ...]]:
        start = self.get_table(index).offset
        size = start and _unpack("I", self.data, start) * struct.calcsize(codes)
        return list(struct.iter_unpack(f"<{codes}", self.data[start + 4 : start + 4 + size]))
