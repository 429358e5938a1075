"""Matrix Market, DIMACS, METIS, KONECT, Graphalytics and adjacency lists."""

import gzip
from unittest import mock

import networkx as nx
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from pregel.errors import InputError
from pregel.io.text import blocks

# Vertices, edges and weak components, as recorded with the samples; then directed and weighted.
SAMPLES = {
    "formats/GD01_b.mtx": (18, 37, 1, True, False),
    "formats/LFAT5.mtx": (14, 30, 3, False, True),
    "formats/Ragusa16.mtx": (24, 81, 1, True, True),
    "formats/road-minnesota.mtx": (2642, 3303, 2, False, False),
    "formats/PGPgiantcompo.graph": (10680, 24316, 1, False, False),
    "formats/lesmis.graph": (77, 254, 1, False, True),
    "formats/lesmis.graphml": (77, 254, 1, False, True),
    "formats/out.moreno_crime_crime": (1380, 1476, 20, False, False),
    "formats/out.opsahl-usairport": (1574, 28236, 2, True, True),
    "formats/rome99.gr": (3353, 8870, 1, True, True),
    "formats/routes.dat": (3425, 67663, 8, True, False),
    "formats/foras-citations-edges.parquet": (11823, 75617, 83, True, False),
    "graphs/CollegeMsg.txt": (1899, 59835, 4, True, False),
    "graphs/soc-sign-bitcoinotc.csv": (5881, 35592, 4, True, False),
    "graphs/wiki-Vote.txt.gz": (7115, 103689, 24, True, False),
    "graphs/higgs-reply_network.edgelist.gz": (38918, 32523, 10641, True, False),
    "graphalytics/example/example-directed.e": (10, 17, 1, True, True),
    "graphalytics/example/example-directed.v": (10, 17, 1, True, True),
}
MATRIX_MARKET_BANNER = "%%MatrixMarket matrix coordinate pattern general\n"


@pytest.mark.parametrize("name", SAMPLES)
def test_public_files_match_their_recorded_counts(read_source, shared, name):
    loaded = read_source(shared / name, **({"src": 3, "dst": 5} if "routes" in name else {}))
    source = loaded.source
    graph = nx.Graph(((u, False), (v, source.bipartite)) for u, v, *_ in loaded.edges)
    graph.add_nodes_from((row[0], source.bipartite and row[1]) for row in loaded.vertices)
    counts = len(graph), len(loaded.edges), nx.number_connected_components(graph)
    assert (*counts, source.directed, "weight" in source.edge_values) == SAMPLES[name]
    assert source.estimated_edge_count == pytest.approx(len(loaded.edges), rel=0.15)


@pytest.mark.parametrize("name", ["LFAT5.mtx", "Ragusa16.mtx"])
def test_matrix_market_agrees_with_scipy(read_source, shared, name):
    matrix = scipy.io.mmread(shared / "formats" / name, spmatrix=False)
    entries = zip(matrix.row + 1, matrix.col + 1, matrix.data, strict=True)
    assert sorted(read_source(shared / "formats" / name, directed=True).edges) == sorted(entries)


@given(
    edges=st.dictionaries(st.tuples(st.integers(1, 8), st.integers(1, 8)), st.integers(1, 99)),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    block_bytes=st.integers(4, 40),
    split_count=st.integers(1, 9),
)
def test_sized_formats_round_trip(
    read_source, tmp_path_factory, edges, line_ending, block_bytes, split_count
):
    graph = nx.empty_graph(range(1, 10))
    graph.add_weighted_edges_from((u, v, weight) for (u, v), weight in edges.items())
    rows = [f"{u} {v} {weight}" for u, v, weight in graph.edges(data="weight")]
    neighbors = [" ".join(f"{v} {d['weight']}" for v, d in graph[u].items()) for u in graph]
    files = {
        "g.mtx": ["%%MatrixMarket matrix coordinate real symmetric", f"9 9 {len(rows)}", *rows],
        "g.gr": ["c a note", f"p edge 9 {len(rows)}", *(f"e {row}\nc more" for row in rows)],
        "g.graph": ["% a note", f"9 {len(rows)} 11", *(f"5 {line}" for line in neighbors)],
        "out.g": ["% sym posweighted", f"% {len(rows)} 9 9", *rows],
    }
    for name, lines in files.items():
        path = tmp_path_factory.getbasetemp() / name
        path.write_text(line_ending.join(lines) + line_ending, newline="")
        with mock.patch.object(blocks, "BLOCK_BYTES", block_bytes):
            loaded = read_source(path, split_count)
        assert sorted(loaded.edges) == sorted(graph.edges(data="weight")), name
        assert loaded.ids == list(graph)
        assert loaded.source.directed == (name == "g.gr" and not rows)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("block_bytes", range(4, 12))
def test_a_blank_metis_line_is_a_vertex(
    read_source, write_file, monkeypatch, line_ending, block_bytes
):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    assert read_source(
        write_file(line_ending.join(["5 1", "", "4", "", "2", "", ""]), "g.graph")
    ).edges == [(2, 4)]


def test_a_rectangular_matrix_is_bipartite(read_source, write_file):
    loaded = read_source(write_file(gzip.compress(f"{MATRIX_MARKET_BANNER}1 2 1\n1 1\n".encode())))
    assert loaded.source.bipartite
    assert loaded.vertices == [(1, False), (1, True), (2, True)]


def test_graphalytics_reads_sibling_files(read_source, write_file):
    write_file("1\n2\n3\n", "g.v")
    write_file("graph.g.directed = false\n", "g.properties")
    loaded = read_source(write_file("1 2 0.5\n", "g.e"))
    assert (loaded.edges, loaded.ids, loaded.source.directed) == ([(1, 2, 0.5)], [1, 2, 3], False)
    assert len(loaded.source.paths) == 3


@pytest.mark.parametrize("problem", ["edge", "edges"])
def test_dimacs_is_detected_after_long_comments(read_source, write_file, problem):
    assert read_source(write_file("c a comment\n" * 1000 + f"p {problem} 2 1\ne 1 2\n")).edges == [
        (1, 2)
    ]


@pytest.mark.parametrize("command", ["bin/tool", "job.py a b", "-c", ""])
def test_networkx_adjacency_lists_round_trip(read_source, tmp_path, monkeypatch, command):
    monkeypatch.setattr("sys.argv", [command])  # which NetworkX writes as the first line
    graph = nx.DiGraph({"a": ["b", "#c"], "#c": ["a"], "d": []})
    nx.write_adjlist(graph, tmp_path / "g.adjlist")
    loaded = read_source(tmp_path / "g.adjlist", 30)
    assert (loaded.edges, loaded.ids) == (list(graph.edges), list(graph))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.mtx", f"{MATRIX_MARKET_BANNER}3 3 3\n1 2\n2 3\n", "declares 3 edges, but it has 2"),
        ("g.mtx", f"{MATRIX_MARKET_BANNER}3 3 1\n1 2\n2 3\n", "declares 1 edges, but it has 2"),
        ("g.mtx", f"{MATRIX_MARKET_BANNER}3 3 {10**15}\n1 2\n", "too few bytes"),
        (
            "g.mtx",
            f"{MATRIX_MARKET_BANNER}{10**12} {10**12} 1\n1 2\n",
            "vertices, nearly all isolated",
        ),
        (
            "g.mtx",
            f"{MATRIX_MARKET_BANNER}3 3 2\n1 2\n0 3\n",
            "line 4: '0' is not one of the vertices",
        ),
        ("g.mtx", f"{MATRIX_MARKET_BANNER}3 3\n", "line 2: expected rows, columns and entries"),
        ("g.mtx", "%%MatrixMarket matrix array real general\n1 1\n1\n", "line 1: .* coordinate"),
        ("g.gr", "p sp 2 2\na 1 2 5\n", "declares 2 edges, but it has 1"),
        ("g.gr", "p sp 2 2\na 1 2 5\na 1 x 5\n", "line 3: 'x' is not one of"),
        ("out.g", "% asym unweighted\n% 3 2 2\n1 2\n", "declares 3 edges, but it has 1"),
        ("out.g", "% asym dynamic\n1 2 +1 5\n1 2 -1 6\n", "additions and removals"),
        ("g.graph", "3 1\n2\n1\n", "declares 3 vertices, but it has 2"),
        ("g.graph", "2 1\n2\n1\n1\n", "line 4: the header declares only 2 vertices"),
        ("g.graph", "2 2\n2\n1\n", "declares 2 edges, but it has 1"),
        ("g.graph", "3 1\n2\n\n1\n", "from both endpoints"),
        ("g.graph", "2 1\n2\n3\n", "line 3: '3' is not one of the vertices"),
        ("g.graph", "2 1 1\n2 5\n1\n", "line 3: a neighbor has no weight"),
        ("g.parquet", "PAR1\x15\x04", "corrupt or truncated"),
    ],
)
def test_files_that_contradict_their_header_are_rejected(
    read_source, write_file, name, text, message
):
    for split_count in (1, 20):
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            read_source(write_file(text, name), split_count)
