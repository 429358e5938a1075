"""Edge lists whose header declares the graph's size: Matrix Market, DIMACS and KONECT."""

import math
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pregel.errors import InputError
from pregel.io.columns import Schema
from pregel.io.files import File
from pregel.io.options import ReadOptions, format_option
from pregel.io.paths import quote_text
from pregel.io.source import Scan, Source, scan_matrix_vertices
from pregel.io.text.blocks import Line, Syntax, read_lines
from pregel.io.text.layout import scan_text
from pregel.io.text.parser import Layout, TextSegment, make_count_error

# These bound the memory that a short header can demand.
BASE_VERTEX_LIMIT = 10_000_000
VERTICES_PER_BYTE = 10


def open_matrix_market(file: File, options: ReadOptions, memory_limit: int) -> Source:
    """Read a Matrix Market header, and return the source of its entries."""
    banner = find_first_line(file, ()).text.strip()
    pattern = r"%+MatrixMarket\s+matrix\s+coordinate\s+(real|double|integer|pattern)\s+"
    if not (match := re.fullmatch(f"(?i){pattern}(general|symmetric)", banner)):
        raise InputError(
            f"{file.name}, line 1: {quote_text(banner)} does not declare a Matrix Market "
            "coordinate matrix that is real, integer or pattern, and general or symmetric"
        )
    field, symmetry, line = match[1].lower(), match[2].lower(), find_first_line(file, "%")
    *shape, edge_count = parse_counts(file, line, line.text.split(), 3, "rows, columns and entries")
    names = ["src", "dst", *["weight"] * (field != "pattern")]
    edges = _scan_edges(file, options, line, "%", names, shape, edge_count)
    bipartite = shape[0] != shape[1] if options.bipartite is None else options.bipartite
    vertices = scan_matrix_vertices(1, shape, bipartite)
    return Source(
        edges, f"Matrix Market, {field} {symmetry}", vertices, symmetry == "general", bipartite
    )


def open_dimacs(file: File, options: ReadOptions, memory_limit: int) -> Source:
    """Read a DIMACS problem line, and return the source of its arcs or edges."""
    line = find_first_line(file, "c")
    words = line.text.split()[2:] if line.text.split()[0] == "p" else []
    vertex_count, edge_count = parse_counts(
        file, line, words, 2, "'p', problem, vertices and edges"
    )
    # "a" lines are arcs, "e" lines are edges, and the PACE challenges omit the letter.
    rows = (row.text.split() for row in read_lines(file) if row.number > line.number)
    first_row = next((row for row in rows if row and row[0][0] not in "cn"), ["a", "", "", ""])
    names = [*["kind"] * first_row[0].isalpha(), "src", "dst"]
    names += {1: ["weight"], 3: ["lower", "capacity", "weight"]}.get(
        len(first_row) - len(names), []
    )
    edges = _scan_edges(file, options, line, "cn", names, [vertex_count] * 2, edge_count)
    vertices = scan_matrix_vertices(1, [vertex_count] * 2, bool(options.bipartite))
    return Source(edges, "DIMACS", vertices, directed=first_row[0] == "a")


def open_konect(file: File, options: ReadOptions, memory_limit: int) -> Source:
    """Read a KONECT header, and return the source of its edges."""
    lines = [*filter(str.strip, file.head.decode(errors="replace").splitlines()), "", ""]
    if not (match := re.match(r"\s*%\s*(sym|asym|bip)\s+(\w+)", lines[0])):
        raise InputError(f"{file.name}, line 1: a KONECT file starts with % sym, % asym or % bip")
    if match[2] == "dynamic" and options.weight is None and not options.unweighted:
        raise InputError(
            f"{file.name} lists both additions and removals of edges; "
            f"set {format_option('unweighted', True)} to read every line as an edge"
        )
    text_options = replace(options, src=options.src or 1, dst=options.dst or 2, header=False)
    text_options = replace(text_options, delimiter=" ", comments="%")
    edges, vertices = scan_text([file], text_options, weighted=match[2] != "unweighted")[0], Scan()
    bipartite = match[1] == "bip" if options.bipartite is None else options.bipartite
    if counts := re.fullmatch(r"\s*%\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})\s*", lines[1]):
        edge_count, *shape = map(int, counts.groups())
        check_declared_size(file, max(shape), edge_count)
        if edge_count and not edges.segments:
            raise make_count_error(file, edge_count, "0")
        segments: Any = edges.segments
        segments = [
            replace(s, layout=replace(s.layout, row_count_range=(edge_count, math.inf)))
            for s in segments
        ]
        edges = replace(edges, segments=segments, row_count=edge_count)
        vertices = scan_matrix_vertices(1, shape, bipartite)
    return Source(edges, f"KONECT, {match[1]} {match[2]}", vertices, match[1] == "asym", bipartite)


def find_first_line(file: File, comment_prefix: str | tuple[str, ...]) -> Line:
    """Return the first line that is neither blank nor a comment."""
    for line in read_lines(file):
        if line.text.strip() and not line.text.lstrip().startswith(comment_prefix):
            return line
    raise InputError(f"{file.name} ends before the line that declares its size")


def parse_counts(file: File, line: Line, words: list[str], count: int, expected: str) -> list[int]:
    """Return `words` as `count` nonnegative integers. `expected` describes them in an error."""
    if len(words) != count or not all(re.fullmatch(r"[0-9]{1,18}", word) for word in words):
        raise InputError(
            f"{file.name}, line {line.number}: expected {expected}, not {quote_text(line.text)}"
        )
    return [int(word) for word in words]


def check_declared_size(file: File, vertex_count: int, edge_count: int) -> None:
    """Raise `InputError` for counts that are far larger than the file could justify."""
    size = file.estimate_size()[0] * (1 if file.is_seekable else 4)  # allows for estimation error
    if edge_count > size // 4 + 1:
        raise make_count_error(file, edge_count, "too few bytes for them")
    if vertex_count > BASE_VERTEX_LIMIT + VERTICES_PER_BYTE * size:
        raise InputError(
            f"{file.name}: its header declares {vertex_count:,} vertices, nearly all isolated; "
            f"the limit is {BASE_VERTEX_LIMIT:,} plus {VERTICES_PER_BYTE} for each byte of the file"
        )


def _scan_edges(
    file: File, options: ReadOptions, size_line: Line, comments: str, names: list[str],
    max_ids: list[int], edge_count: int,
) -> Scan:  # fmt: skip
    """Plan the reading of the `edge_count` lines of columns `names` that follow `size_line`."""
    check_declared_size(file, max(max_ids), edge_count)
    columns = Schema(file.name, names).select_edge_columns(options)
    is_reversed = min(columns.ids.values()) != next(iter(columns.ids.values()))
    layout = Layout(
        syntax=Syntax(quotes=False, comments=comments),
        data_start=size_line.stop,
        column_count=len(names),
        min_field_count=len(names),
        columns=columns,
        types=dict.fromkeys(columns.values, pa.float64()),
        max_ids=tuple(max_ids[::-1] if is_reversed else max_ids),
        row_count_range=(edge_count, edge_count),
    )
    segment = TextSegment(file=file, size=file.estimate_size()[0], layout=layout)
    return Scan([segment], edge_count, columns, layout.types)
