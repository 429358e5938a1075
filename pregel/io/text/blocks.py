"""Reads any byte range of a text file as blocks of whole records."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from pregel.errors import InputError
from pregel.io.arrays import allocate_array, to_binary_array
from pregel.io.files import File, check_memory
from pregel.io.options import format_option
from pregel.io.paths import quote_text
from pregel.io.text import kernels

BLOCK_BYTES = 1 << 22
# A split of a compressed file decompresses everything before it, so there are few such splits.
_MAX_STREAM_SPLITS = 16
_MIN_STREAM_SPLIT_BYTES = 1 << 22
_LINE = re.compile(rb"[ \t\r\n]*+([^\r\n]*+)(?:\r\n?|\n)?")


@dataclass(frozen=True)
class Syntax:
    """How fields and records are delimited. The delimiter " " is any run of spaces and tabs."""

    delimiter: str = " "
    quotes: bool = True
    comments: str | None = None  # None is # and %, unless they start an id
    max_line_bytes: int = kernels.MAX_LINE_BYTES

    @property
    def is_whitespace(self) -> bool:
        return self.delimiter == " "

    @property
    def table(self) -> np.ndarray:
        """The class and the comment flag of each byte, for the kernels."""
        table = np.zeros(2 * kernels.COMMENT_FLAGS, np.uint8)
        table[ord(" ")] = table[ord("\t")] = kernels.BLANK
        table[ord("\r")] = table[ord("\n")] = kernels.LINE_END
        table[ord('"')] = kernels.QUOTE if self.quotes else kernels.OTHER
        table[ord(self.delimiter)] = kernels.BLANK if self.is_whitespace else kernels.DELIMITER
        for marker in "#%" if self.comments is None else self.comments:
            flag = kernels.MAYBE if self.comments is None else kernels.ALWAYS
            table[kernels.COMMENT_FLAGS + ord(marker)] = flag
        return table

    def find_last_start(self, text: bytearray, size: int, quoted: bool = False) -> int:
        """Return the last offset up to and including `size` where a record starts, or -1."""
        if quoted or (self.quotes and text.find(b'"', 0, size) >= 0):
            return self._scan(text, size, quoted, size + 1)[0]
        newline = text.rfind(b"\n", 0, size)
        return max(newline, text.rfind(b"\r", newline + 1, size)) + 1 or -1

    def find_next_start(self, text: bytearray, size: int, target: int) -> int:
        """Return the first offset at or after `target` where a record starts, or `size`."""
        if not 0 < target < size:
            return 0 if target <= 0 else size
        if self.quotes and text.find(b'"', 0, size) >= 0:
            offset = self._scan(text, size, False, target)[1]
            return size if offset < 0 else offset
        ends = (text.find(ending, target - 1, size) for ending in (b"\n", b"\r"))
        return min((end + 1 for end in ends if end >= 0), default=size)

    def _scan(self, text: bytearray, size: int, quoted: bool, target: int) -> tuple[int, int]:
        view = np.frombuffer(text, np.uint8, size)
        return kernels.find_record_starts(view, self.table, self.is_whitespace, quoted, target)


@dataclass(frozen=True, kw_only=True)
class ByteRange:
    """The records that begin in `size` bytes from `start`. The last range extends to the end."""

    file: File
    size: int
    start: int = 0
    is_last: bool = True

    @property
    def stop(self) -> int | None:
        return None if self.is_last else self.start + self.size

    @property
    def granularity(self) -> int:
        stream_granularity = max(_MIN_STREAM_SPLIT_BYTES, self.size // _MAX_STREAM_SPLITS)
        return 1 if self.file.is_seekable else stream_granularity

    def slice(self, start: int, stop: int) -> Self:
        is_last = self.is_last and stop == self.size
        return replace(self, start=self.start + start, size=stop - start, is_last=is_last)


def read_blocks(
    file: File, syntax: Syntax, data_start: int = 0, start: int = 0, stop: int | None = None,
    max_block_bytes: int = sys.maxsize, memory_limit: int = sys.maxsize,
) -> Iterator[tuple[int, np.ndarray]]:  # fmt: skip
    """Yield the offset and bytes of blocks of the records that begin from `start` up to `stop`.

    `data_start` is the offset of the first record. A block ends with a line ending, and the next
    block overwrites it.
    """
    start = max(start, data_start)
    offset = _find_start_before(file, syntax, data_start, start)
    buffer, size = bytearray(min(max_block_bytes, BLOCK_BYTES, 8 * file.size + 64)), 0
    with file.open(offset) as stream:
        while stop is None or offset < stop:
            if read_count := stream.readinto(memoryview(buffer)[size:-1]):
                size += read_count
                # A final CR waits for the next block, which may start with its LF.
                end = max(syntax.find_last_start(buffer, size - (buffer[size - 1] == 13)), 0)
            elif size:
                buffer[size] = ord("\n")
                end = size = size + 1
            else:
                return
            low = syntax.find_next_start(buffer, end, start - offset)
            high = end if stop is None else syntax.find_next_start(buffer, end, stop - offset)
            if low < high:
                yield offset + low, np.frombuffer(buffer, np.uint8, high - low, low)
            buffer[: size - end] = buffer[end:size]
            offset, size = offset + end, size - end
            if size > syntax.max_line_bytes + 1:
                raise _make_length_error(file, syntax, offset)
            if size > len(buffer) // 2:
                check_memory(file.name, 8 * len(buffer), memory_limit)
                buffer = buffer + bytes(len(buffer))


def _find_start_before(file: File, syntax: Syntax, data_start: int, start: int) -> int:
    """Return an offset before `start` from which record starts are unambiguous."""
    if not syntax.quotes:
        return max(data_start, start - 1)
    window_start = start - 2 * syntax.max_line_bytes
    if window_start <= data_start or not file.is_seekable:
        return data_start
    with file.open(window_start) as stream:
        window = bytearray(stream.read(start - window_start))
    line_start = Syntax(quotes=False).find_next_start(window, len(window), 1)
    if line_start > syntax.max_line_bytes:
        return data_start
    # The line may begin inside a quoted field. Usually both assumptions soon find the same record
    # start, or one exceeds the length limit. Otherwise only a scan from `data_start` can decide.
    window = window[line_start:]
    starts = {syntax.find_last_start(window, len(window), q) for q in (False, syntax.quotes)} - {-1}
    return window_start + line_start + starts.pop() if len(starts) == 1 else data_start


class Records(NamedTuple):
    """The records of a block, including blank lines and comments, which have no fields."""

    fields: pa.Array  # an empty field, and then those of each record
    starts: np.ndarray  # the offset of each record in the block
    first_fields: np.ndarray  # the index of each record's first field, and then len(fields)
    filled_counts: np.ndarray  # the fields up to the last nonempty one, also in a comment
    kinds: np.ndarray  # PLAIN, TAGGED or COMMENT


def split_records(
    file: File, syntax: Syntax, offset: int, text: np.ndarray, min_field_count: int = 1,
    rest_index: int = -1,
) -> Records:  # fmt: skip
    """Return the records of a block from `read_blocks`. See `kernels.split_fields`."""
    output, offsets = allocate_array(len(text), np.uint8), allocate_array(len(text) + 2, np.int64)
    capacity = int(np.count_nonzero(text <= ord("\r"))) + 1
    records = allocate_array(4 * capacity, np.int32).reshape(4, capacity)
    status, count = kernels.split_fields(
        text, syntax.table, syntax.is_whitespace, syntax.max_line_bytes, min_field_count,
        rest_index, output, offsets, records,
    )  # fmt: skip
    starts, first_fields, filled_counts, kinds = records
    if status == kernels.TOO_LONG:
        raise _make_length_error(file, syntax, offset + int(starts[count]))
    if status != kernels.DONE:
        cause = "is never closed" if status == kernels.OPEN_QUOTE else "is followed by text"
        message = (
            f"a quote in {quote_line(text, starts[count])} {cause}; "
            f"if quotes are part of the ids, set {format_option('quotes', False)}"
        )
        raise make_line_error(file, offset + int(starts[count]), message)
    fields = to_binary_array(offsets[: first_fields[count] + 1], output)
    return Records(
        fields, starts[:count], first_fields[: count + 1], filled_counts[:count], kinds[:count]
    )


def quote_line(text: np.ndarray, start: int) -> str:
    """Return the line at `start` in the block `text`, for an error message."""
    return quote_text(text[start : start + 200].tobytes().splitlines()[0].decode(errors="replace"))


class Line(NamedTuple):
    number: int
    start: int
    stop: int
    text: str


def read_lines(file: File) -> Iterator[Line]:
    """Yield the lines that are not blank. Invalid UTF-8 is replaced; the parser reports it."""
    number = 1
    for offset, block in read_blocks(file, Syntax(quotes=False), max_block_bytes=1 << 16):
        data = block.tobytes()
        for match in _LINE.finditer(data):
            blank = data[match.start() : match.start(1)]
            number += _count_lines(blank)
            if match[1]:
                start = match.start() + max(blank.rfind(b"\n"), blank.rfind(b"\r")) + 1
                text = data[start : match.end(1)].decode("utf-8-sig", "replace")
                yield Line(number, offset + start, offset + match.end(), text)
                number += 1


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def make_line_error(file: File, offset: int, message: str) -> InputError:
    """Return an error for the line at byte `offset`, which requires counting the lines before."""
    number, last_byte = 1, b""
    with file.open() as stream:
        while offset > 0 and (text := stream.read(min(offset, BLOCK_BYTES))):
            number += _count_lines(last_byte + text) - _count_lines(last_byte)
            offset, last_byte = offset - len(text), text[-1:]
    return InputError(f"{file.name}, line {number}: {message}")


def _make_length_error(file: File, syntax: Syntax, offset: int) -> InputError:
    message = f"the line is longer than the limit of {syntax.max_line_bytes / 2**20:.3g} MiB"
    return make_line_error(file, offset, message + ", or a quote is never closed" * syntax.quotes)
