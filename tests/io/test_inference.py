"""Headers, endpoint columns and declarations are inferred from evidence, or are an error."""

import io
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import pregel
from pregel.errors import InputError

INPUTS = Path(__file__).parent / "inputs"
TEXT_EDGES = [("a.html", "b.html"), ("b.html", "c.html")]


def format_rows(*columns, delimiter=" "):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


@pytest.mark.parametrize(
    "header",
    [
        "from_url,to_url", "src_ip,dst_ip", "srcip,dstip", "source_gene,target_gene",
        "page_from,page_to", "origin_airport,destination_airport", "Var1,Var2", "drug1,drug2",
        "citingPaper,citedPaper", "url_l,url_r", "page_id,link_id",
    ],
)  # fmt: skip
def test_names_that_form_a_pair_are_a_header(read_source, write_file, header):
    assert read_source(write_file(f"{header}\na.html,b.html\nb.html,c.html\n")).edges == TEXT_EDGES


@pytest.mark.parametrize("header", ["ego,alter", "von,nach", "起点,终点", "u,v", "n.title,m.title"])
@pytest.mark.parametrize("rows", ["ann,bob\nbob,cy\n", "a,b\nc,d\n", "张三,李四\n王五,赵六\n"])
def test_a_first_row_without_evidence_is_never_read_as_an_edge(
    read_source, write_file, header, rows
):
    expected = [tuple(row.split(",")) for row in rows.split()]
    path = write_file(f"{header}\n{rows}")
    assert read_source(path, header=True).edges == expected
    try:
        assert read_source(path).edges == expected
    except InputError as error:
        assert "header=True (--header) or header=False (--no-header)" in str(error)


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("to_url,from_url\nb.html,a.html\nc.html,b.html\n", TEXT_EDGES),
        ("to_link,from_page\nb.html,a.html\nc.html,b.html\n", TEXT_EDGES),
        ("start_time,end_time,start_stop,end_stop\n2020-01-01,2020-01-02,7,8\n", [(7, 8)]),
        ("ego,alter\nu1,u2\nu3,u4\nu5,u6\n", [("u1", "u2"), ("u3", "u4"), ("u5", "u6")]),
        ("a pp b\nb pp c\n", [("a", "b"), ("b", "c")]),
        ("0.5 1 2\n0.7 2 3\n", [(1, 2), (2, 3)]),
        ("ann,bob,friend\ncy,dee,friend\n", [("ann", "bob"), ("cy", "dee")]),
        ("JFK,LAX\nSFO,ORD\n", [("JFK", "LAX"), ("SFO", "ORD")]),
        ("1 2 5\n2 3 7\n3 1 9\n", [(1, 2), (2, 3), (3, 1)]),
        ("7.01 7.02\n7.03 7.01\n", [("7.01", "7.02"), ("7.03", "7.01")]),
    ],
)  # fmt: skip
def test_evidence_selects_the_endpoints(read_source, write_file, text, edges):
    assert read_source(write_file(text)).edges == edges


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("vertex_count", [30, 1000, 10**6])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_ordinary_edge_lists_need_no_options(
    read_source, write_file, seed, vertex_count, is_sorted
):
    random = np.random.default_rng(seed)
    src, dst = random.integers(0, vertex_count, (2, 2000))
    src = np.sort(src) if is_sorted else src
    timestamps = np.sort(random.integers(10**9, 2 * 10**9, 2000))
    ratings, lengths = random.integers(1, 6, 2000), random.integers(1, 1000, 2000)
    for values in (
        [],
        [timestamps],
        [ratings],
        [lengths],
        [random.random(2000)],
        [ratings, timestamps],
    ):
        loaded = read_source(write_file(format_rows(src, dst, *values)), 1)
        assert loaded.edges == list(zip(src, dst, strict=True))


@pytest.mark.parametrize("vertex_count", [30, 10**6])
def test_a_leading_timestamp_or_row_number_is_not_an_endpoint(
    read_source, write_file, vertex_count
):
    src, dst = np.random.default_rng(0).integers(0, vertex_count, (2, 200))
    for first_column in (range(200), range(1_600_000_000, 1_600_002_000, 10)):
        with pytest.raises(InputError, match=r"src=2 \(--src 2\) and dst=3 \(--dst 3\)"):
            read_source(write_file(format_rows(first_column, src, dst)))


def test_a_layer_or_relation_number_is_not_an_endpoint(read_source, write_file):
    random = np.random.default_rng(0)
    small_ids, large_ids = random.integers(0, 90, (2, 300)), random.integers(0, 10**6, (2, 300))
    labels = random.integers(0, 4, 300)
    for src, dst in (small_ids, large_ids):
        with pytest.raises(InputError, match=r"src=1 \(--src 1\) and dst=3"):
            read_source(write_file(format_rows(src, labels, dst)))
        with pytest.raises(InputError, match=r"src=2 \(--src 2\) and dst=3"):
            read_source(write_file(format_rows(labels, src, dst)))
    with pytest.raises(InputError, match=r"src=2 \(--src 2\) and dst=3"):
        read_source(write_file(format_rows(np.sort(labels), *small_ids)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("composite-keys.csv", r"'crm,1,web,7'.*src='id_l'.*composite id src='source_l,id_l'"),
        ("matrix-labelled.csv", "adjacency matrix"),
        ("matrix-bare.csv", "adjacency matrix"),
        ("ucinet.dl", "UCINET"),
        ("guess.gdf", "GDF"),
        ("net.sif", r"'a,pp,b', 'c,pp,d'.*src=1 \(--src 1\) and dst=3"),
        ("arrows.txt", r"src=1 \(--src 1\) and dst=3"),
        ("r-scientific.csv", r"line 2: column 'to' holds '1e\+05', but other ids"),
    ],
)
def test_ambiguous_samples_are_rejected(read_source, name, message):
    with pytest.raises(InputError, match=message):
        read_source(INPUTS / name)


@pytest.mark.parametrize(
    "text",
    [
        "name,age,city\nann,31,Oslo\nbob,45,Rome\n",
        "order_id,user_id,item_id\n5,1,2\n9,3,4\n",
        "user,item,feature1,feature2\n1,2,3,4\n5,6,7,8\n",
        "src_ip,src_port,dst_ip,dst_port\n10.0.0.1,80,10.0.0.2,443\n",
        "node,rank\n1,0.25\n2,0.75\n",
        "dst,weight\n1,2\n",
        "Id,Label\n1,Ann\n2,Bob\n",
        "user,x,y,z\n1,0.5,0.25,2\n2,0.1,0.2,3\n",
    ],
)
def test_files_and_data_frames_without_one_reading_are_rejected(read_source, write_file, text):
    for source in (write_file(text), pd.read_csv(io.StringIO(text))):
        with pytest.raises(InputError, match=r"cannot tell which columns.*first rows.*--src"):
            read_source(source)


@pytest.mark.parametrize("labels", [range(4), "pqrs", "pq", range(400)])
def test_adjacency_matrices_are_rejected(read_source, write_file, labels):
    frame = nx.to_pandas_adjacency(nx.path_graph(labels))
    for source in (frame, write_file(frame.to_csv())):
        with pytest.raises(InputError, match="adjacency matrix"):
            read_source(source)


def test_a_leading_size_line_is_not_an_edge(read_source, write_file):
    path = write_file("5 4\n1 2\n2 3\n3 4\n4 5\n")
    with pytest.raises(InputError, match=r"vertex and edge counts.*skip_lines=1"):
        read_source(path)
    assert len(read_source(path, skip_lines=1).edges) == 4


def test_a_reformatted_id_is_rejected_after_the_sample(read_source, write_file):
    with pytest.raises(InputError, match=r"line 1001: column 2 holds '1e\+05'"):
        read_source(write_file("1 2\n" * 1000 + "3 1e+05\n"))


def test_splink_predictions_use_the_unique_id_columns(read_source):
    path = INPUTS / "splink-predict.csv"
    for source in (path, pd.read_csv(path)):
        assert read_source(source, weight="match_probability").edges == [
            (1, 2, 0.95),
            (2, 3, 0.99),
            (7, 8, 0.95),
        ]
        assert read_source(source).edges == [(1, 2), (2, 3), (7, 8)]


def test_gephi_declares_direction(read_source, write_file):
    path = INPUTS / "gephi-undirected.csv"
    for source in (path, pd.read_csv(path)):
        loaded = read_source(source)
        assert (loaded.edges, loaded.source.directed) == ([("b", "a", 2), ("b", "c", 3)], False)
    mixed = read_source(write_file("Source,Target,Type\n1,2,Directed\n2,3,Undirected\n"))
    assert (mixed.edges, mixed.source.directed) == ([(1, 2), (2, 3), (3, 2)], True)

    with pytest.raises(InputError, match="edges of type 'undir'"):
        read_source(write_file("Source,Target,Type\n1,2,Undirected\n2,3,Undir\n"))

    late = write_file("Source,Target,Type\n" + "1,2,Undirected\n" * 400 + "2,3,Directed\n")
    with pytest.raises(InputError, match="a later edge is directed"):
        read_source(late)
    assert read_source(late, directed=True).edges == [(1, 2), (2, 1)] * 400 + [(2, 3)]
    assert read_source(late, directed=False).edges == [(1, 2)] * 400 + [(2, 3)]


def test_neo4j_declares_weights_and_id_spaces(read_source, write_file):
    assert read_source(INPUTS / "neo4j-weight.csv").edges == [("a", "b", 5), ("b", "c", 2)]
    loaded = read_source(INPUTS / "neo4j-groups.csv")
    assert (loaded.edges, loaded.source.bipartite) == ([(1, 2), (2, 3)], True)
    path = write_file("source,b:END_ID(P),a:START_ID(P)\nx,2,1\n")
    loaded = read_source(
        path, vertices=write_file("name,key:ID(P),age:int\nAnn,1,30\n", "nodes.csv")
    )
    assert (loaded.edges, loaded.vertices, loaded.source.bipartite) == ([(1, 2)], [(1, 30)], False)


@pytest.mark.parametrize("vertex_count", [20, 300, 10**6])
def test_an_adjacency_list_of_degree_two_is_rejected(read_source, write_file, vertex_count):
    random = np.random.default_rng(0)
    row_count = min(vertex_count, 300)
    ordered, shuffled = np.arange(row_count), random.choice(vertex_count, row_count, replace=False)
    for ids in (ordered, shuffled):
        ring_neighbors = (ids + 1) % vertex_count, (ids - 1) % vertex_count
        for neighbors in (ring_neighbors, random.integers(0, vertex_count, (2, row_count))):
            with pytest.raises(InputError, match="cannot tell which columns"):
                read_source(write_file(format_rows(ids, *neighbors)))


def test_a_tree_with_small_weights_needs_no_options(read_source, write_file):
    children = np.arange(1, 100)
    weights = np.random.default_rng(0).integers(1, 11, len(children))
    expected = list(zip(children, children // 2, strict=True))
    assert read_source(write_file(format_rows(children, children // 2, weights))).edges == expected


@pytest.mark.parametrize(
    "text",
    [
        "node,community\n0,0\n1,0\n2,1\n3,1\n",
        "Id,modularity_class,degree\n1,0,2\n2,0,1\n3,1,1\n",
        "name,team\nann,red\nbob,red\ncy,blue\n",
        "lat,lon\n48.85,2.35\n51.51,-0.13\n",
        "lat,lon\n0.5,1.5\n1.5,0.5\n1.5,1.5\n",
        "x,y\n0.5,1.5\n1.5,0.5\n1.5,1.5\n",
        "48.85,2.35\n51.51,-0.13\n",
    ],
)
def test_labelings_and_coordinates_are_rejected(read_source, write_file, text):
    with pytest.raises(InputError, match=r"cannot tell which columns|may be a header"):
        read_source(write_file(text))


@pytest.mark.parametrize(
    "text",
    [
        "node,neighbor\n1,2\n1,3\n2,3\n",
        "node,next\n1,2\n2,3\n3,1\n",
        "name,manager,since\nann,cy,2019\nbob,cy,2020\ncy,dee,2021\n",
        "paper1,paper2\n7.01,7.02\n7.03,7.04\n",
        "TF,target,importance\nSox2,Nanog,0.5\nPax6,Six3,2.5\n",
    ],
)
def test_edge_lists_that_resemble_vertex_tables_need_no_options(read_source, write_file, text):
    expected = [tuple(line.split(",")[:2]) for line in text.splitlines()[1:]]
    assert [tuple(map(str, edge)) for edge in read_source(write_file(text)).edges] == expected


def test_all_files_of_a_graph_spell_integer_ids_in_one_way(read_source, write_file):
    integers, floats = write_file("1 2\n", "a.txt"), write_file("1.0 2.0\n", "b.txt")
    assert read_source(floats).edges == [("1.0", "2.0")]
    for edges, vertices, message in [
        ([integers, floats], None, "'1.0', but other ids are plain integers"),
        (integers, write_file("1.0\n", "c.txt"), "'1.0', but other ids are plain integers"),
        ([(1, 2)], write_file("1.0\n", "c.txt"), "'1.0', but other ids are plain integers"),
        ([floats, integers], None, "'1', but other ids are floats"),
        (
            write_file("1.0 2.0\n" * 400 + "2 3\n"),
            None,
            "line 401: .* '2', but other ids are floats",
        ),
        (write_file("1 2\n2 3\n(2 rows)\n", "d.txt"), None, r"line 3: column 1 holds '\(2'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_source(edges, vertices=vertices)
    with pregel.load(integers) as graph, pytest.raises(InputError, match=r"floats such as 7\.0"):
        pregel.connected_components(graph, initial=write_file("id,component\n1.0,1.0\n2.0,1.0\n"))
