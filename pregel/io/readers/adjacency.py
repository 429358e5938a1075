"""Formats with one line of neighbors for each vertex: METIS and adjacency lists."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pregel.errors import InputError
from pregel.io.arrays import to_record_batch
from pregel.io.columns import Schema
from pregel.io.files import File, check_memory
from pregel.io.options import ReadOptions
from pregel.io.paths import quote_text
from pregel.io.readers.sized_formats import check_declared_size, find_first_line, parse_counts
from pregel.io.source import Scan, Source, scan_matrix_vertices
from pregel.io.tables import split_batch
from pregel.io.text.blocks import ByteRange, Syntax, make_line_error, read_blocks, split_records
from pregel.io.text.kernels import COMMENT
from pregel.io.text.parser import make_count_error
from pregel.io.text.values import RowError, parse_ids, parse_values, parse_vertex_numbers

_MAX_LINE_BYTES = 1 << 28
_BYTES_PER_TOKEN = 100  # the peak memory for parsing one
# NetworkX starts with "#" and its command line, which only the next line distinguishes from an id.
_COMMAND_LINE = re.compile(rb"#[^\r\n]*[\r\n]+(?=# GMT )")


class _Tokens(NamedTuple):
    """The whitespace-delimited tokens of a block, with each one's line and position in it."""

    text: pa.Array
    lines: np.ndarray
    positions: np.ndarray
    line_offsets: np.ndarray


@dataclass(frozen=True, kw_only=True)
class _TokenRange(ByteRange):
    data_start: int
    memory_limit: int

    def read_tokens(self, comments: str | None) -> Iterator[_Tokens]:
        syntax = Syntax(quotes=False, comments=comments, max_line_bytes=_MAX_LINE_BYTES)
        span = self.data_start, self.start, self.stop
        for offset, text in read_blocks(self.file, syntax, *span, 1 << 20, self.memory_limit):
            byte_count = _BYTES_PER_TOKEN * np.count_nonzero(text <= ord(" ")) + 4 * len(text)
            check_memory(self.file.name, int(byte_count), self.memory_limit)
            records = split_records(self.file, syntax, offset, text)
            is_data = records.kinds != COMMENT
            lines = np.repeat(np.arange(is_data.sum()), np.diff(records.first_fields)[is_data])
            positions = (
                np.arange(1, len(records.fields)) - records.first_fields[:-1][is_data][lines]
            )
            line_offsets = np.int64(offset) + records.starts[is_data]
            yield _Tokens(records.fields[1:], lines, positions, line_offsets)

    def make_error(self, tokens: _Tokens, line: int, message: str) -> InputError:
        return make_line_error(self.file, int(tokens.line_offsets[line]), message)


@dataclass(frozen=True, kw_only=True)
class _MetisSegment(_TokenRange):
    """A whole METIS file. A vertex's id is its line number, so the file cannot be split."""

    vertex_count: int
    edge_count: int
    prefix_length: int  # the tokens for the vertex's size and weights, before its neighbors
    stride: int  # the tokens for each neighbor
    value_keys: list[str]

    @property
    def granularity(self) -> int:
        return self.size

    def read(self) -> Iterator[pa.RecordBatch]:
        line_count = edge_count = self_loop_count = checksum = 0
        for tokens in self.read_tokens("%"):
            src, dst, weights = self._parse_neighbors(tokens, line_count)
            line_count += len(tokens.line_offsets)
            # Each edge is listed from both endpoints, so the signed hashes sum to zero.
            low, high = np.minimum(src, dst), np.maximum(src, dst)
            hashes = (low * 0x1E3779B97F4A7C15 >> 7 ^ high) * 0x3F58476D1CE4E5B9 >> 5
            checksum += int((hashes * np.sign(dst - src)).sum())
            mask = src <= dst
            edge_count += int(mask.sum())
            self_loop_count += int((src == dst).sum())
            if mask.any():
                values = dict.fromkeys(self.value_keys, weights[mask]) if self.value_keys else {}
                yield to_record_batch(src=src[mask], dst=dst[mask], **values)
        if line_count < self.vertex_count:
            raise make_count_error(self.file, self.vertex_count, f"{line_count:,}", "vertices")
        if checksum % 2**64:
            raise InputError(f"{self.file.name}: METIS must list every edge from both endpoints")
        if not edge_count - self_loop_count <= self.edge_count <= edge_count:
            raise make_count_error(self.file, self.edge_count, f"{edge_count:,}")

    def _parse_neighbors(self, tokens: _Tokens, line_count: int) -> tuple[np.ndarray, ...]:
        if len(extra := tokens.lines[tokens.lines + line_count >= self.vertex_count]):
            raise self.make_error(
                tokens, extra[0], f"the header declares only {self.vertex_count:,} vertices"
            )
        lengths = np.bincount(tokens.lines) - self.prefix_length
        if len(incomplete := np.flatnonzero((lengths > 0) & (lengths % self.stride != 0))):
            raise self.make_error(tokens, incomplete[0], "a neighbor has no weight")
        positions = tokens.positions - self.prefix_length
        indices = np.flatnonzero((positions >= 0) & (positions % self.stride == 0))
        lines, dst, weights = tokens.lines[indices], None, np.empty(0)
        try:
            dst = parse_vertex_numbers(tokens.text.take(indices), self.vertex_count)
            if self.value_keys:
                weights = parse_values(tokens.text.take(indices + 1), pa.float64()).to_numpy()
        except RowError as error:
            message = (
                error.message if dst is None else f"{quote_text(error.message)} is not a weight"
            )
            raise self.make_error(tokens, lines[error.row], message) from None
        return lines + line_count + 1, dst.to_numpy(), weights


def open_metis(file: File, options: ReadOptions, memory_limit: int) -> Source:
    """Read the header of a METIS file, and return the source that reads its neighbor lists."""
    line = find_first_line(file, "%")
    words = line.text.split()
    words += ["0", "1"][len(words) - 2 :]
    words = words if len(words) == 4 and re.fullmatch("[01]{1,3}", words[2]) else []
    expected = "METIS's vertex count, edge count and optional format"
    vertex_count, edge_count, code, constraint_count = parse_counts(file, line, words, 4, expected)
    check_declared_size(file, vertex_count, edge_count)
    options = replace(options, src=None, dst=None)
    columns = Schema(file.name, ["src", "dst", *["weight"] * (code % 10)]).select_edge_columns(
        options
    )
    segment = _MetisSegment(
        file=file, size=file.size, data_start=line.stop, memory_limit=memory_limit,
        vertex_count=vertex_count, edge_count=edge_count, value_keys=list(columns.values),
        prefix_length=code // 100 + code // 10 % 10 * constraint_count, stride=1 + code % 10,
    )  # fmt: skip
    edges = Scan([segment], edge_count, columns, dict.fromkeys(columns.values, pa.float64()))
    vertices = scan_matrix_vertices(1, [vertex_count] * 2, bool(options.bipartite))
    return Source(edges, "METIS", vertices, directed=False)


@dataclass(frozen=True, kw_only=True)
class _AdjacencySegment(_TokenRange):
    """Lines of a vertex and its out-neighbors, read as vertices or as edges."""

    reads_edges: bool = False

    def read(self) -> Iterator[pa.RecordBatch]:
        for tokens in self.read_tokens(None):
            try:
                ids = parse_ids(tokens.text, "a field")
            except RowError as error:
                raise self.make_error(tokens, tokens.lines[error.row], error.message) from None
            is_head = tokens.positions == 0
            heads, neighbors = ids.filter(is_head), ids.filter(~is_head)
            batch = pa.record_batch({"id": heads})
            if self.reads_edges:
                # A long source id repeats for each neighbor, so it is decoded in bounded batches.
                src = pa.DictionaryArray.from_arrays(is_head.cumsum()[~is_head] - 1, heads)
                batch = pa.record_batch({"src": src, "dst": neighbors})
            schema = pa.schema(dict.fromkeys(batch.schema.names, ids.type))
            yield from (chunk.cast(schema) for chunk in split_batch(batch) if len(chunk))


def open_adjacency_list(file: File, options: ReadOptions, memory_limit: int) -> Source:
    """Return the source of a file in which each line has a vertex and its out-neighbors."""
    columns = Schema(file.name, ["src", "dst"]).select_edge_columns(
        replace(options, src=None, dst=None)
    )
    size, command_line = file.estimate_size()[0], _COMMAND_LINE.match(file.head)
    data_start = command_line.end() if command_line else 0
    segment = _AdjacencySegment(
        file=file, size=size, data_start=data_start, memory_limit=memory_limit
    )
    neighbor_count = len(file.head.split()) - len(file.head.strip().splitlines())
    edge_count = max(0, neighbor_count) * size // max(1, len(file.head))
    edges = Scan([replace(segment, reads_edges=True)], edge_count, columns)
    return Source(edges, "adjacency list", Scan([segment]))
