"""Parses GraphML and GEXF."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pregel.io.paths import quote_text
from pregel.io.readers.property_graph import Attributes, FormatError, PropertyGraph, parse_number

_NUMERIC_TYPE = re.compile(r"int|(big)?integer|long|short|byte|float|double|bigdecimal")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def parse_graphml(content: bytes, encoding: str | None) -> PropertyGraph:
    root, graph_element = _parse_document(content, encoding, "graphml")
    if root.find(".//hyperedge") is not None:
        raise FormatError("hyperedges are not supported; export them as a bipartite edge list")
    # Some versions of Gephi declare keys inside the graph.
    keys = {key.get("id"): key for key in root.iter("key")}
    attributes = {
        id_: (key.get("attr.name", id_), key.get("attr.type")) for id_, key in keys.items()
    }
    defaults: dict[str, Attributes] = {"node": {}, "edge": {}}
    for id_, key in keys.items():
        for tag, values in defaults.items():
            if key.get("for", "all") in (tag, "all") and (text := key.findtext("default")):
                values |= _parse_values([(id_, text)], attributes)
    graph = PropertyGraph(graph_element.get("edgedefault") == "directed")
    for subgraph in root.iter("graph"):  # nested graphs are flattened
        direction = subgraph.get("edgedefault", graph_element.get("edgedefault"))
        for element in (child for child in subgraph if child.tag in defaults):
            items = [
                (data.get("key"), data.text) for data in element.iterfind("data") if not len(data)
            ]
            values = defaults[element.tag] | _parse_values(items, attributes)
            if element.tag == "node":
                graph.vertices.setdefault(next(_get_required(element, "id")), {}).update(values)
            else:
                is_directed = _BOOLEANS.get(
                    element.get("directed", "").lower(), direction == "directed"
                )
                src, dst = _get_required(element, "source", "target")
                graph.edges.append((src, dst, is_directed, values))
    return graph


def parse_gexf(content: bytes, encoding: str | None) -> PropertyGraph:
    _, graph_element = _parse_document(content, encoding, "gexf")
    direction = graph_element.get("defaultedgetype", "undirected")
    graph = PropertyGraph(direction != "undirected")
    for tag in ("node", "edge"):
        declarations = graph_element.findall(f"attributes[@class='{tag}']/attribute")
        attributes = {
            a.get("id"): (a.get("title", a.get("id")), a.get("type")) for a in declarations
        }
        defaults = _parse_values(
            [(a.get("id"), a.findtext("default")) for a in declarations], attributes
        )
        for element in graph_element.iter(tag):
            items = [
                (v.get("for", v.get("id")), v.get("value"))
                for v in element.iterfind("attvalues/attvalue")
            ]
            values = defaults | _parse_values(items, attributes)
            if tag == "node":
                graph.vertices.setdefault(next(_get_required(element, "id")), {}).update(values)
                continue
            if "weight" in element.attrib and "weight" not in map(str.lower, values):
                values["weight"] = parse_number(element.attrib["weight"])
            src, dst = _get_required(element, "source", "target")
            graph.edges.append((src, dst, element.get("type", direction) != "undirected", values))
            if element.get("type", direction) == "mutual" and src != dst:
                graph.edges.append((dst, src, True, values))
    return graph


def _parse_document(content: bytes, encoding: str | None, root_tag: str) -> tuple[Element, Element]:
    """Return the root and its only graph, without namespaces. `encoding` overrides the declared."""
    try:
        root = ElementTree.fromstring(content.lstrip(), ElementTree.XMLParser(encoding=encoding))
    except ElementTree.ParseError as error:
        line, column = error.position
        raise FormatError(f"line {line}, column {column + 1} is not well-formed XML") from None
    except ValueError, LookupError:
        raise FormatError(
            "its declared encoding is not supported; set encoding (--encoding)"
        ) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    graphs = root.findall("graph")
    if root.tag != root_tag or len(graphs) != 1:
        raise FormatError(
            f"expected one <graph> in <{root_tag}>, not {len(graphs)} in {quote_text(root.tag)}"
        )
    return root, graphs[0]


def _get_required(element: Element, *names: str) -> Iterator[str]:
    for name in names:
        if name not in element.attrib:
            raise FormatError(f"the <{element.tag}> {quote_text(element.attrib)} has no {name}")
        yield element.attrib[name]


def _parse_values(items: list[tuple[Any, str | None]], attributes: dict[Any, Any]) -> Attributes:
    """Return (attribute id, text) `items` by name, typed by `attributes`' (name, type) entries."""
    values: Attributes = {}
    for id_, text in items:
        name, type_name = attributes.get(id_, (id_, None))
        if text and text.strip():
            value: Any = text
            if type_name == "boolean":
                value = _BOOLEANS.get(text.strip().lower(), text)
            elif _NUMERIC_TYPE.fullmatch(type_name or "") or str(name).lower() == "weight":
                value = parse_number(text)
            # An attribute that varies over time has no single value.
            values[str(name)] = value if values.get(str(name), value) == value else "(varying)"
    return values
