"""Detects a file's format from its first bytes, or else from its suffix."""

import re
from itertools import islice

import filetype

from pregel.errors import InputError
from pregel.io.files import File
from pregel.io.options import format_option
from pregel.io.text.blocks import read_lines

_BINARY_SIGNATURES = {
    "parquet": rb"PAR1[\x00\x15]",
    "arrow": rb"ARROW1\0|\xff\xff\xff\xff..\0\0",
    "orc": rb"ORC.{0,99}[\0-\x08]",
    "xlsx": rb"PK\x03\x04.*(xl/|docProps/|\[Content_Types\])",
}
_TEXT_SIGNATURES = {
    "mtx": rb"(?i)\s*%+MatrixMarket",
    "konect": rb"%\s*(sym|asym|bip)[ \t]+\w+",
    "graphml": rb"\s*(<[?!].*)?<(\w+:)?graphml",
    "gexf": rb"\s*(<[?!].*)?<(\w+:)?gexf",
    "gml": rb"\s*((Creator|Version|#)[^\n]*+\s++)*graph\s*\[",
    "jsonl": rb'\s*\{\s*"[^"]*"\s*:[^\n]*\}\s*(\n\s*\{|$)',
    "dimacs": rb"\s*p[ \t]+(sp|edges?|col|max|min|tw|td|ds)[ \t]+\d+[ \t]+\d+",
    "pajek": rb"(?i)\s*\*(network|vertices)(\s|$)",
}
_SUFFIXES = {
    ".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow", ".orc": "orc",
    ".xlsx": "xlsx", ".jsonl": "jsonl", ".ndjson": "jsonl", ".mtx": "mtx", ".gr": "dimacs",
    ".graph": "metis", ".metis": "metis", ".e": "graphalytics", ".adjlist": "adjacency",
    ".graphml": "graphml", ".gml": "gml", ".gexf": "gexf",
}  # fmt: skip
# Text in these formats could otherwise parse as an edge list.
_UNSUPPORTED_SIGNATURES = {
    "a Git LFS pointer": rb"version https://git-lfs",
    "an HTML or XML page": rb"(?i)\s*<(!doctype|html|\?xml)",
    "a JSON document, not JSON Lines": rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[',
    "Graphviz DOT": rb"(?i)\s*((/\*|//)[^\n]*+\s++)*(strict\s+)?(di)?graph\b[^\r\n,{]*\s*\{",
    "a multiline adjacency list": rb"(#[^\n]*\n)*+(\S+ 0\r?\n)*+\S+ \d+\r?\n\S+ \{['}]",
    "GUESS GDF": rb"(?i)\s*nodedef>",
    "UCINET DL or VNA": rb"(?i)\s*(dl[\s,]+n[rcm]?\s*=|dl\s*\n|\*(node|tie) data)",
}
_UNSUPPORTED_SUFFIXES = {".lgl": "LGL", ".tgf": "Trivial Graph Format"}
_COMMENT = re.compile(r"\s*([%#]|c(\s|$))")
_MAX_COMMENT_LINES = 100_000


def detect_format(file: File, format: str | None, encoding: str | None) -> tuple[str, File]:
    """Return `format` or else the detected format, and `file` set up for reading in it."""
    file = file.detect_compression()
    suffix_format = _SUFFIXES.get(file.suffix, "text")
    if (format := format or _match(_BINARY_SIGNATURES, file.head)) in _BINARY_SIGNATURES:
        return format, file
    text_file = file.detect_encoding(encoding)
    text = text_file.head.decode(errors="replace")
    # An id may contain a NUL, if the rest is valid text.
    if "\0" in text and ("\0" in text.splitlines()[0] or "\ufffd" in text[:-1]):
        if suffix_format in _BINARY_SIGNATURES:
            return suffix_format, file
        raise InputError(
            f"{file.name} is a binary file ({filetype.guess_mime(file.head) or 'unknown type'}), "
            f"not a graph; extract or convert it, or if it is text, set {format_option('encoding')}"
        )
    format = format or _match(_TEXT_SIGNATURES, text_file.head)
    if not format and _COMMENT.match(text.lstrip() or "#"):  # comments may outlast the head
        lines = islice(read_lines(text_file), _MAX_COMMENT_LINES)
        first_line = next((line.text for line in lines if not _COMMENT.match(line.text)), "")
        format = _match(_TEXT_SIGNATURES, first_line.encode())
    kind = _match(_UNSUPPORTED_SIGNATURES, text_file.head) or _UNSUPPORTED_SUFFIXES.get(file.suffix)
    if kind and not format and suffix_format not in ("graphml", "gexf", "jsonl"):
        raise InputError(
            f"{file.name} is {kind}; export the graph as CSV or GraphML, "
            f"or if it is an edge list, set {format_option('format', 'text')}"
        )
    return format or suffix_format, text_file


def _match(signatures: dict[str, bytes], head: bytes) -> str | None:
    return next((key for key, regex in signatures.items() if re.match(regex, head, re.S)), None)
