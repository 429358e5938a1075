"""A graph of Python objects on the driver: from NetworkX, or from a document format's parser."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from pregel.errors import InputError
from pregel.io.column_names import is_direction_name
from pregel.io.columns import DIRECTION
from pregel.io.files import check_memory
from pregel.io.ids import parse_canonical_integers
from pregel.io.options import ReadOptions
from pregel.io.readers.memory import build_table, convert_column
from pregel.io.source import Source
from pregel.io.tables import scan_tables

type Attributes = dict[Any, Any]


class FormatError(Exception):
    """A violation of a document's format. The caller adds the file's name."""


@dataclass
class PropertyGraph:
    """Vertices by id, and edges as (src, dst, is_directed, attributes).

    `directed` applies if there are no edges. Vertices are identified by their `labels` if every
    vertex has a distinct one.
    """

    directed: bool = False
    vertices: dict[Any, Attributes] = field(default_factory=dict)
    edges: list[tuple[Any, Any, bool, Attributes]] = field(default_factory=list)
    labels: dict[Any, str] = field(default_factory=dict)
    edge_defaults: Attributes = field(default_factory=dict)
    has_text_ids: bool = True  # these become integers if all are canonical

    @classmethod
    def from_networkx(cls, graph: Any) -> PropertyGraph:
        directed = graph.is_directed()
        edges = [(src, dst, directed, data) for src, dst, data in graph.edges(data=True)]
        defaults = graph.graph.get("edge_default", {})
        return cls(directed, dict(graph.nodes.items()), edges, {}, defaults, has_text_ids=False)

    def to_source(
        self, name: str, title: str, options: ReadOptions, memory_limit: int | None = None
    ) -> Source:
        """Return the graph as the source `name`. A document's parser passes `memory_limit`."""
        vertices = self.vertices
        vertices |= {v: {} for edge in self.edges for v in edge[:2] if v not in vertices}
        has_labels = len(set(self.labels.values())) == len(vertices)
        ids = convert_column([self.labels[vertex] if has_labels else vertex for vertex in vertices])
        is_mixed = pa.types.is_binary(ids.type) and not all(isinstance(v, bytes) for v in vertices)
        if is_mixed or pa.types.is_nested(ids.type):
            raise InputError(
                f"the nodes of {name} must be all integers, all text or all bytes; "
                "see networkx.convert_node_labels_to_integers"
            )
        ids = parse_canonical_integers(ids) if self.has_text_ids and len(ids) else ids

        def add_attributes(columns: dict[str, Any], rows: list[Attributes]) -> None:
            keys = dict.fromkeys(key for row in rows for key in row if key not in columns)
            check_memory(name, 16 * len(keys) * len(rows), memory_limit or sys.maxsize)
            defaults: Attributes = {}
            if "src" in columns:  # as in NetworkX, an edge without a weight has weight 1
                defaults = {k: 1 for k in keys if str(k).lower() == "weight" or k == options.weight}
                defaults |= self.edge_defaults
            columns |= {str(k): [row.get(k, defaults.get(k)) for row in rows] for k in keys}

        indices = {vertex: index for index, vertex in enumerate(vertices)}
        vertex_columns, edge_columns = {"id": ids}, {}
        for side, key in enumerate(("src", "dst")):
            edge_columns[key] = ids.take(pa.array([indices[e[side]] for e in self.edges], "int64"))
        add_attributes(edge_columns, [edge[3] for edge in self.edges])
        directions = {edge[2] for edge in self.edges} or {self.directed}
        # This column also takes precedence over an attribute that resembles Gephi's Type.
        if len(directions) > 1 or any(map(is_direction_name, edge_columns)):
            edge_columns[DIRECTION] = ["directed" if e[2] else "undirected" for e in self.edges]
        options = replace(options, src="src", dst="dst", vertex_id="id")
        edges = scan_tables([build_table([*edge_columns.values()], edge_columns, name)], options)
        edges = replace(edges, columns=replace(edges.columns, directed=True))
        source = Source(edges, title, directed=True in directions)
        if options.vertices is not None:
            return source
        add_attributes(vertex_columns, list(vertices.values()))
        table = build_table([*vertex_columns.values()], vertex_columns, name)
        return replace(source, vertices=scan_tables([table], options, edges.columns))


def parse_number(text: str) -> int | float | str:
    """Return `text` as an integer or a float if it is one, and otherwise unchanged."""
    for number_type in (int, float):
        try:
            return number_type(text) if "_" not in text else text
        except ValueError:
            continue
    return text
