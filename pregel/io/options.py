"""The read options. This module imports no large library, because `--help` loads it."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pregel.errors import InputError

FORMATS = (
    "text", "parquet", "arrow", "orc", "jsonl", "xlsx", "mtx", "dimacs", "metis", "konect",
    "graphalytics", "adjacency", "graphml", "gml", "gexf", "pajek",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a graph. Most inputs need no options.

    Attributes
    ----------
    src
        The source column: a name or a position from 1. Several, as a,b, make a composite id.
    dst
        The destination column or columns, given as for src.
    weight
        The weight column. By default, the column named "weight", or what the format declares.
    unweighted
        Ignore any weights.
    edge_values
        Further edge columns to load.
    directed
        Whether edges are directed. By default, what the input declares, or else directed.
    vertices
        A list or table of vertices, which may include isolated vertices.
    vertex_id
        The id column or columns of the vertex table, given as for src.
    vertex_values
        The vertex columns to load, or "*" for all. By default, the numeric and boolean ones.
    vertex_header
        Whether a text file of vertices has a header. By default, inferred from its first rows.
    bipartite
        Whether src and dst are separate id spaces. By default, what the input declares.
    format
        One of text, parquet, arrow, orc, jsonl, xlsx, mtx, dimacs, metis, konect, graphalytics,
        adjacency, graphml, gml, gexf and pajek. By default, detected from the content and suffix.
    sheet
        The worksheet of edges in an .xlsx file. By default, the only one with a table.
    delimiter
        The field delimiter: one character, "tab", or "space" for any run of spaces and tabs.
    header
        Whether the first row names the columns. By default, inferred from the first rows.
    skip_lines
        The number of lines to skip at the start of each text file.
    comments
        The characters that start a comment line, or "" for none. By default # and %, unless
        the line is an edge whose id starts with one.
    quotes
        Whether double quotes enclose fields. Disable if they are part of the ids.
    decimal
        The decimal separator in text, "." or ",". By default, inferred from the first rows.
    encoding
        The encoding of text that is not UTF-8 and has no byte-order mark, such as cp1252.
    """

    src: str | int | Sequence[str | int] | None = None
    dst: str | int | Sequence[str | int] | None = None
    weight: str | int | None = None
    unweighted: bool = False
    edge_values: tuple[str | int, ...] = ()
    directed: bool | None = None
    vertices: Any = None
    vertex_id: str | int | Sequence[str | int] | None = None
    vertex_values: tuple[str | int, ...] | None = None
    vertex_header: bool | None = None
    bipartite: bool | None = None
    format: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    comments: str | None = None
    quotes: bool = True
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        def require(name: str, is_valid: bool, expected: str) -> None:
            if not is_valid:
                raise InputError(f"{name} must be {expected}, not {getattr(self, name)!r}")

        for name in ("src", "dst", "vertex_id", "weight", "edge_values", "vertex_values"):
            columns = to_column_list(value := getattr(self, name))
            is_valid = all(isinstance(c, str | int) and not isinstance(c, bool) for c in columns)
            require(name, is_valid, "a column name or a position from 1")
            if name.endswith("values"):
                object.__setattr__(self, name, None if value is None else tuple(columns))
            elif value is not None:
                require(name, len(columns) == 1 or (name != "weight" and bool(columns)), "a column")
        for name in ("directed", "bipartite", "header", "vertex_header", "unweighted", "quotes"):
            require(name, getattr(self, name) in (None, True, False), "True or False")
        for name in ("sheet", "delimiter", "comments", "encoding"):
            require(name, isinstance(getattr(self, name), str | None), "a string")
        require("weight", self.weight is None or not self.unweighted, "omitted with unweighted")
        require("format", self.format in (None, *FORMATS), f"one of {', '.join(FORMATS)}")
        aliases: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}
        if (delimiter := aliases.get(self.delimiter, self.delimiter)) is not None:
            is_valid = len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n\0'
            require("delimiter", is_valid, "one ASCII character, tab or space")
            object.__setattr__(self, "delimiter", delimiter)
        require(
            "skip_lines", isinstance(self.skip_lines, int) and self.skip_lines >= 0, "0 or more"
        )
        require("comments", (self.comments or "").isascii(), "ASCII characters")
        require("decimal", self.decimal in (None, ".", ","), "'.' or ','")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError:
                require("encoding", False, "a text encoding such as cp1252")
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)


def to_column_list(value: Any) -> list[Any]:
    """Return an option's column, or sequence of columns, as a list."""
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return list(value)
    return [] if value is None else [value]


def format_option(name: str, value: object = ...) -> str:
    """Return an option in both its Python and its command-line spelling, for error messages."""
    flag = name.replace("_", "-")
    if value is ...:
        return f"{name} (--{flag})"
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    return f"{name}={value!r} (--{flag} {value!r})"
