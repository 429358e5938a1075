"""Parses GML, the Graph Modelling Language."""

import html
import re
from typing import Any

from pregel.io.paths import quote_text
from pregel.io.readers.property_graph import FormatError, PropertyGraph, parse_number

_TOKEN = re.compile(r'#[^\r\n]*|("[^"]*"?|[\[\]]|[^\s\[\]"]+)')


def parse_gml(text: str) -> PropertyGraph:
    graphs = [value for key, value in _parse_entries(text) if key == "graph"]
    if len(graphs) != 1 or not isinstance(graphs[0], list):
        raise FormatError(f"expected one graph [...], not {len(graphs)}")
    graph = PropertyGraph(("directed", "1") in graphs[0])
    for kind, entries in graphs[0]:
        if kind not in ("node", "edge"):
            continue
        tokens = (
            {k: v for k, v in entries if isinstance(v, str)} if isinstance(entries, list) else {}
        )
        keys = ["id"] if kind == "node" else ["source", "target"]
        if not tokens.keys() >= set(keys):
            raise FormatError(f"the {kind} {quote_text(tokens)} must have {' and '.join(keys)}")
        ids = [html.unescape(tokens.pop(key).strip('"')) for key in keys]
        values = {
            k: html.unescape(v[1:-1]) if v[0] == '"' else parse_number(v) for k, v in tokens.items()
        }
        if kind == "edge":
            graph.edges.append(
                (ids[0], ids[1], values.pop("directed", graph.directed) == 1, values)
            )
        elif graph.vertices.setdefault(ids[0], values) is not values:
            raise FormatError(f"two nodes have the id {quote_text(ids[0])}")
        elif "label" in values:
            graph.labels[ids[0]] = str(values.pop("label"))
    return graph


def _parse_entries(text: str) -> list[tuple[str, Any]]:
    """Return the (key, value) entries of `text`. A value is a token or a list of entries."""
    stack: list[list[tuple[str, Any]]] = [[]]
    key = None
    for match in _TOKEN.finditer(text):
        if not (token := match[1]):
            continue
        if key is None and token == "]" and len(stack) > 1:
            stack.pop()
        elif key is None and token[0] not in '[]"':
            key = token
        elif key is not None and token != "]" and token.count('"') != 1:
            stack[-1].append((key, [] if token == "[" else token))
            stack += [stack[-1][-1][1]] * (token == "[")
            key = None
        else:
            line_number = text.count("\n", 0, match.start()) + 1
            raise FormatError(f"line {line_number} has an unexpected {quote_text(token)}")
    if key is not None or len(stack) > 1:
        raise FormatError("it ends inside a list or before a value, so it may be truncated")
    return stack[0]
