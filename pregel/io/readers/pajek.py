"""Parses Pajek networks: arcs, edges, adjacency lists and matrices, in any number of sections."""

import re
from collections.abc import Iterator
from itertools import product

from pregel.io.files import check_memory
from pregel.io.paths import quote_text
from pregel.io.readers.property_graph import FormatError, PropertyGraph, parse_number

_TOKEN = re.compile(r'"[^"]*"|\S+')
_EDGE_SECTIONS = {"*arcs", "*edges", "*arcslist", "*edgeslist", "*matrix"}
_VECTOR_SECTIONS = {"*partition", "*vector", "*permutation", "*cluster"}  # of project files
_VERTEX_BYTES = 500  # of memory on the driver


def parse_pajek(text: str, memory_limit: int) -> PropertyGraph:
    """Parse a Pajek network. Raises FormatError if it is malformed."""
    parser = _Parser(memory_limit)
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        tokens = [token.strip('"') for token in _TOKEN.findall(line)]
        try:
            if line.lstrip().startswith("*"):
                parser.start_section(tokens[0].lower(), tokens[1:])
            elif tokens and not line.lstrip().startswith(("%", "#", "/*")):
                parser.add_line(tokens)
        except KeyError as error:
            vertex = quote_text(error.args[0])
            raise FormatError(f"line {number} has {vertex}, which is not a vertex") from None
        except ValueError, IndexError, StopIteration:
            message = f"{quote_text(line)}, is not valid in {quote_text(parser.section)}"
            raise FormatError(f"line {number}, {message}") from None
    return parser.finish()


class _Parser:
    """Builds a graph line by line. An invalid line raises one of the errors caught above."""

    def __init__(self, memory_limit: int) -> None:
        self.section, self._memory_limit, self._graph = "", memory_limit, PropertyGraph()
        self._first_mode_count: int | None = None  # 0 for a one-mode network
        self._has_count = True
        self._ids: dict[str, str] = {}  # by number or label
        self._cells: Iterator[tuple[str, str]] = iter(())  # the rest of the current matrix

    def start_section(self, section: str, arguments: list[str]) -> None:
        if next(self._cells, None):
            raise ValueError
        if section == "*vertices" and self.section in _VECTOR_SECTIONS:
            return  # the length of the vector
        self.section = section
        if section in ("*network", "*vertices") and self._first_mode_count is not None:
            raise FormatError("it has several networks; save each in its own file")
        if section == "*vertices":
            count, self._first_mode_count = map(int, [*arguments, "0", "0"][:2])
            self._has_count = bool(arguments)  # without one, the vertex lines declare the vertices
            check_memory(f"{count:,} Pajek vertices", count * _VERTEX_BYTES, self._memory_limit)
            self._declare_vertices(range(1, count + 1))
        elif section == "*matrix":
            ids, split = list(self._graph.vertices), self._first_mode_count
            self._cells = product(ids[: split or None], ids[split:])
        elif section not in _EDGE_SECTIONS | _VECTOR_SECTIONS | {"*network"}:
            raise ValueError

    def add_line(self, tokens: list[str]) -> None:
        """Add the vertex, edges or matrix cells of one line of the current section."""
        if self.section == "*vertices":
            self._add_vertex(tokens)
        elif self.section == "*matrix":
            for weight in map(float, tokens):
                src, dst = next(self._cells)
                self._graph.edges += [(src, dst, True, {"weight": weight})] * (weight != 0)
        elif self.section in _EDGE_SECTIONS:
            self._add_edges(tokens[tokens[0].endswith(":") :])  # after any relation number

    def finish(self) -> PropertyGraph:
        if self._first_mode_count is None or next(self._cells, None):
            raise FormatError("it has no *Vertices line, or ends inside a matrix")
        graph = self._graph
        graph.labels = {vertex: graph.labels.get(vertex, vertex) for vertex in graph.vertices}
        return graph

    def _declare_vertices(self, numbers: range) -> None:
        self._ids = {vertex: vertex for vertex in map(str, numbers)}
        self._graph.vertices = {vertex: {} for vertex in self._ids}

    def _add_vertex(self, tokens: list[str]) -> None:
        if not self._has_count:
            self._graph.vertices[self._ids.setdefault(tokens[0], tokens[0])] = {}
        elif tokens[0] == "0" and not self._graph.labels:  # some writers number vertices from 0
            self._declare_vertices(range(len(self._ids)))
        vertex = self._ids[tokens[0]]
        self._graph.labels[vertex] = label = [*tokens, vertex][1]
        if not label.isdecimal():
            self._ids.setdefault(label, vertex)
        coordinates = list(map(parse_number, tokens[2:4]))
        if not any(isinstance(value, str) for value in coordinates):
            self._graph.vertices[vertex] = dict(zip("xy", coordinates, strict=False))

    def _add_edges(self, tokens: list[str]) -> None:
        is_directed, ids = self.section.startswith("*arcs"), self._ids
        if self.section.endswith("list"):
            src, *neighbors = (ids[token.removeprefix("-")] for token in tokens)
            self._graph.edges += [(src, dst, is_directed, {}) for dst in neighbors]
            return
        weight = parse_number("".join(tokens[2:3]))
        if isinstance(weight, str) and weight.lstrip("-")[:1].isdigit():
            raise ValueError
        values = {} if isinstance(weight, str) else {"weight": weight}
        self._graph.edges.append((ids[tokens[0]], ids[tokens[1]], is_directed, values))
