"""Pajek, GraphML, GEXF and GML."""

from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pregel.errors import InputError

INPUTS = Path(__file__).parent / "inputs"
GRAPHML = (
    '<graphml><key id="w" for="edge" attr.name="Weight" attr.type="double">{}</key>{}</graphml>'
)
GEXF = '<gexf><graph defaultedgetype="undirected">{}</graph></gexf>'


def format_graph(loaded):
    """Return edges as "a>b" or "a-b", with weights other than 1, and the vertex count."""
    arrow = ">" if loaded.source.directed else "-"
    edges = [
        f"{u}{arrow}{v}" + "".join(f":{w:g}" for w in values if w != 1)
        for u, v, *values in loaded.edges
    ]
    return " ".join(edges), len(loaded.ids)


@pytest.mark.parametrize(
    ("name", "edges", "vertex_count"),
    [
        ("pajek-mixed.net", "a>b b>c c>b", 3),
        ("mixed.graphml", "a>b b>c c>b", 3),
        ("pajek-empty-arcs.net", "a-b b-c", 3),
        ("pajek-arcslist.net", "a>b a>c a>d b>c", 4),
        ("pajek-two-arcs.net", "a>b c>d", 4),
        ("pajek-two-matrices.net", "a>b b>a", 2),
        ("pajek-same-label.net", "1-2 3-4", 4),
        ("pajek-comment.net", "a>b b>c", 3),
        ("pajek-no-vertex-lines.net", "1-2 2-3 3-1 1-4 2-4 3-4", 4),
        ("nested.graphml", "a>p x>y", 4),
        ("keys-inside-graph.graphml", "a-b:2.5", 2),
        ("v13-gephi09.gexf", "a>b:5 b>c", 3),
        ("repeated-edge.gml", "a>b a>b b>c", 3),
    ],
)
def test_sample_documents_keep_all_edges(read_source, name, edges, vertex_count):
    assert format_graph(read_source(INPUTS / name)) == (edges, vertex_count)


@pytest.mark.parametrize(
    ("text", "edges", "vertex_count"),
    [
        ("*Vertices 4 2\n*Edges\n1 3\n2 4 0.5\n", "1-3 2-4:0.5", 4),
        ("*Vertices 3 1\n*Matrix\n0 2\n", "1>3:2", 3),
        (
            '*Network n\n*Vertices 2\n1 "a b" 0.1 0.2\n*Arcs\n2: 1 2 c Blue\n'
            "*Vector v\n*Vertices 2\n7\n8\n",
            "a b>2",
            2,
        ),
        (
            GRAPHML.format("<default>3</default>", '<graph><edge source="a" target="b"/></graph>'),
            "a-b:3",
            2,
        ),
        (
            GEXF.format('<edge source="a" target="b" type="mutual"/><edge source="b" target="c"/>'),
            "a>b b>a b>c c>b",
            3,
        ),
        (GEXF.format('<node id="a"><nodes><node id="b"/></nodes></node>'), "", 2),
        (
            'graph\n[\nCreator Gephi\nnode [ id "a" graphics [ x 1.0 ] ]\n'
            'node [ id "b" ]\nedge [ source "a" target "b" directed 1 ]\n]',
            "a>b",
            2,
        ),
        (
            'graph [ node [ id 1 label "x" ] node [ id 2 label "x" ] edge [ source 1 target 2 ] ]',
            "1-2",
            2,
        ),
    ],
)
def test_format_variants_keep_all_edges(read_source, write_file, text, edges, vertex_count):
    assert format_graph(read_source(write_file(text))) == (edges, vertex_count)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GRAPHML.format("", "<graph/><graph/>"), "expected one <graph> in <graphml>, not 2"),
        (GRAPHML.format("", "<graph><hyperedge/></graph>"), "hyperedges are not supported"),
        (GRAPHML.format("", '<graph><edge source="a"/></graph>'), "has no target"),
        ("<graphml><graph>", "line 1, column 17 is not well-formed XML"),
        (
            GEXF.format(
                '<edge source="a" target="b"><attvalues><attvalue for="weight" value="1"/>'
                '<attvalue for="weight" value="2"/></attvalues></edge>'
            ),
            "not numbers.*unweighted",
        ),
        ("graph [ node [ id 1 ]", "may be truncated"),
        ("graph [ node [ id 1 ] node [ id 1 ] ]", "two nodes have the id '1'"),
        ("graph [ ] graph [ ]", r"expected one graph \[...\], not 2"),
        ("*Vertices 2\n*Arcs\n1 3\n", "line 3 has '3', which is not a vertex"),
        ("*Vertices 2\n*Arcs\n1 2 0,5\n", "line 3, '1 2 0,5', is not valid"),
        ("*Vertices 2\n*Matrix\n0 1\n", "ends inside a matrix"),
        ("*Vertices 1\n*Arcs\n*Vertices 1\n*Arcs\n", "several networks"),
    ],
)
def test_invalid_documents_are_rejected(read_source, write_file, text, message):
    with pytest.raises(InputError, match=rf"edges\.txt.*{message}"):
        read_source(write_file(text))


@given(
    labels=st.lists(
        st.text("ab é&<'[#", min_size=1).map("v{}w".format), min_size=6, max_size=6, unique=True
    ),
    edges=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.floats(-1e9, 1e9))),
    graph_type=st.sampled_from([nx.MultiGraph, nx.MultiDiGraph]),
)
def test_networkx_output_round_trips(read_source, tmp_path_factory, labels, edges, graph_type):
    graph = nx.empty_graph(labels, graph_type)
    graph.add_weighted_edges_from((labels[u], labels[v], weight) for u, v, weight in edges)
    path = tmp_path_factory.getbasetemp() / "graph"
    for write in (nx.write_graphml, nx.write_gexf, nx.write_gml, nx.write_pajek):
        write(graph, path)
        loaded = read_source(path)
        assert sorted(loaded.edges) == sorted(graph.edges(data="weight")), write.__name__
        assert loaded.ids == labels
        assert loaded.source.directed == graph.is_directed() or not edges
