"""Layouts that other tools export are read correctly, or rejected with a remedy.

Each layout follows the tool's own output, its documentation or a published sample.
"""

import io
from collections.abc import Callable
from typing import NamedTuple

import igraph
import networkx as nx
import numpy as np
import pytest

from pregel.errors import InputError


class Export(NamedTuple):
    """`write` turns (src, dst, weight) rows into text, with ids formatted by `id_template`."""

    file_name: str
    write: Callable[[list], str]
    id_template: str = "{}"
    directed: bool = True


def from_template(header, row, footer="", vertex_row="", separator=""):
    """Return a writer. Templates may use the counts n and m, and a row's i, u, v, w and time t."""

    def write(edges):
        ids = sorted({vertex for edge in edges for vertex in edge[:2]})
        vertices = [vertex_row.format(v=vertex) for vertex in ids]
        rows = [
            row.format(i=index, u=u, v=v, w=weight, t=1_600_000_000 + 7 * index)
            for index, (u, v, weight) in enumerate(edges)
        ]
        start = header.format(n=len(ids), m=len(edges))
        return "".join([start, *vertices, separator.format(m=len(edges)), *rows, footer])

    return write


def write_multiline_adjacency_list(edges):
    graph, stream = nx.DiGraph(), io.BytesIO()
    graph.add_weighted_edges_from(edges)
    nx.write_multiline_adjlist(graph, stream)
    return stream.getvalue().decode()


def write_numpy_text(edges):
    np.savetxt(stream := io.StringIO(), np.array(edges, float))
    return stream.getvalue()


def write_igraph_data_frame(edges):
    weights = {"weight": [edge[2] for edge in edges]}
    graph = igraph.Graph([(int(u), int(v)) for u, v, _ in edges], directed=True, edge_attrs=weights)
    return graph.get_edge_dataframe().to_csv()


MITAB_NAMES = [
    f"{name} interactor {side}" for name in ("ID(s)", "Alt. ID(s)", "Alias(es)") for side in "AB"
]
EXPORTS = {
    "Neo4j APOC": Export("all.csv", from_template(
        '"_id","_labels","name","_start","_end","_type","since"\n',
        ',,,"{u}","{v}","KNOWS","{t}"\n', vertex_row='"{v}",":User","user {v}",,,,\n',
    )),
    "Neptune": Export("edges.csv", from_template(
        "~id,~from,~to,~label,weight:Double\n", "e{i},{u},{v},created,{w}\n"
    ), "v{}"),
    "KGTK": Export("edges.tsv", from_template(
        "node1\tlabel\tnode2\tcreator\tsource\n", '{u}\tfriendOf\t{v}\t"Hans"\tWikipedia\n'
    ), "N{}"),
    "LDBC SNB": Export("person_knows_person_0_0.csv", from_template(
        "Person.id|Person.id|creationDate\n", "{u}|{v}|2010-03-13T07:37:21.718+0000\n"
    )),
    "Oracle PGX": Export("graph.edgelist", from_template(
        "", '{u} {v} "likes" {w}\n', vertex_row='{v} * {{ "Person" }} "user {v}" 15\n',
        separator="\n",
    )),
    "Zeek": Export("conn.log", from_template(
        "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n"
        "#path\tconn\n#open\t2020-09-13-12-26-40\n"
        "#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tservice\tduration\n"
        "#types\ttime\tstring\taddr\tport\taddr\tport\tenum\tstring\tinterval\n",
        "{t}.486539\tCi6cUU{i}\t{u}\t4{i:04}\t{v}\t53\tudp\t-\t{w}\n",
        "#close\t2020-09-13-13-00-00\n",
    ), "192.168.1.{}"),
    "AWS VPC flow logs": Export("flows.log", from_template(
        "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes "
        "start end action log-status\n",
        "2 123456789012 eni-0abc123 {u} {v} 4{i:04} 443 6 25 5000 {t} {t} ACCEPT OK\n",
    ), "10.0.1.{}"),
    "OSMnx": Export("edges.csv", from_template(
        "u,v,key,osmid,oneway,name,highway,reversed,length\n",
        '{u},{v},0,"[51{i}, 52{i}]",False,High Street,residential,False,{w}\n',
    ), "530000{}"),
    "TNTP": Export("city_net.tntp", from_template(
        "<NUMBER OF ZONES> {n}\n<NUMBER OF NODES> {n}\n<FIRST THRU NODE> 1\n"
        "<NUMBER OF LINKS> {m}\n<END OF METADATA>\n\n\n~ \tInit node \tTerm node \tCapacity "
        "\tLength \tFree Flow Time \tB\tPower\tSpeed limit \tToll \tType\t;\n",
        "\t{u}\t{v}\t25900.2\t{w}\t6\t0.15\t4\t0\t0\t1\t;\n",
    )),
    "PSI-MITAB": Export("intact.txt", from_template(
        "#" + "\t".join(MITAB_NAMES) + "\tInteraction detection method(s)\n",
        '{u}\t{v}\tintact:{u}|ensembl:{u}\tintact:{v}\t-\t-\tpsi-mi:"MI:0018"(two hybrid)\n',
    ), "uniprotkb:P{:05}"),
    "WGCNA": Export("CytoscapeInput-edges.txt", from_template(
        "fromNode\ttoNode\tweight\tdirection\tfromAltName\ttoAltName\n",
        "{u}\t{v}\t{w}\tundirected\tNA\tNA\n",
    ), "MMT{:08}", directed=False),
    "Arboreto": Export("network.tsv", from_template("", "{u}\t{v}\t{w}\n"), "Sox{}"),
    "SQLite column mode": Export("calls.txt", from_template(
        "caller  callee  minutes\n------  ------  -------\n", "{u:6}  {v:6}  {w:<7}\n"
    )),
    "SQLite Markdown mode": Export("calls.md", from_template(
        "| caller | callee | minutes |\n|--------|--------|---------|\n",
        "| {u:6} | {v:6} | {w:<7} |\n",
    )),
    "RDFLib N-Triples": Export("graph.nt", from_template(
        "", "{u} <http://example.org/knows> {v} .\n"
    ), "<http://example.org/p{}>"),
    "Infomap Pajek": Export("graph.net", from_template(
        "# v2.16.1\n# ./Infomap --directed\n*Vertices\n#id name weight\n", "{u} {v} {w}\n",
        vertex_row='{v} "{v}" 0.25\n', separator="*Arcs\n#source target weight\n",
    )),
    "NetworKit SNAP": Export("graph.snap", from_template("p {n} {m} u u 0\n", "{u} {v}\n")),
    "igraph data frame": Export("edges.csv", write_igraph_data_frame),
    "NetworkX multiline": Export("graph.adjlist", write_multiline_adjacency_list),
    "NumPy savetxt": Export("edges.txt", write_numpy_text),
}  # fmt: skip


def make_edges(export, edge_count, seed=0):
    """Return the weighted edges of a random graph without isolated vertices, sorted by source."""
    graph = nx.gnm_random_graph(2 + edge_count // 3, edge_count, seed, directed=True)
    numbers = {v: n for n, v in enumerate((v for v in graph if graph.degree(v)), 1)}
    ids = {vertex: export.id_template.format(number) for vertex, number in numbers.items()}
    weights = np.random.default_rng(seed).integers(1, 80, edge_count) / 8
    return [(ids[u], ids[v], float(w)) for (u, v), w in zip(graph.edges, weights, strict=True)]


# The error for each layout that has several readings, and the options that select the right one.
# These are None if the file has vertex rows among its edges.
REJECTED = {
    "Neo4j APOC": ("src='_start'", None),
    "NetworkX multiline": ("is a multiline adjacency list", None),
    "Oracle PGX": ("skip_lines=7|cannot tell which columns", None),
    "NetworKit SNAP": ("skip_lines=1 ", {"skip_lines": 1}),
    "TNTP": ("skip_lines=8 ", {"skip_lines": 8}),
    "Zeek": ("cannot tell which columns", {"src": 3, "dst": 5, "comments": "#"}),
    "AWS VPC flow logs": ("src='srcaddr'", {"src": "srcaddr", "dst": "dstaddr"}),
    "PSI-MITAB": (r"src=1 \(--src 1\) and dst=2", {"src": 1, "dst": 2}),
    "RDFLib N-Triples": (r"src=1 \(--src 1\) and dst=3", {"src": 1, "dst": 3}),
}


@pytest.mark.parametrize("edge_count", [12, 600])
@pytest.mark.parametrize("tool", EXPORTS)
def test_exports_are_never_misread(read_source, write_file, tool, edge_count):
    export = EXPORTS[tool]
    edges = make_edges(export, edge_count)
    path = write_file(export.write(edges), export.file_name)
    message, options = REJECTED.get(tool, (None, {}))
    if message:
        with pytest.raises(InputError, match=message):
            read_source(path)
        if options is None:
            return
    loaded = read_source(path, **options)
    if tool == "NumPy savetxt":  # ids that are spelled as floats remain text
        edges = [(f"{int(u):.18e}", f"{int(v):.18e}", weight) for u, v, weight in edges]
    actual = [(str(u), str(v), *weight) for u, v, *weight in loaded.edges]
    is_weighted = tool in ("Neptune", "WGCNA", "Infomap Pajek", "igraph data frame")
    assert actual == [edge[: 2 + is_weighted] for edge in edges]
    assert loaded.source.directed == export.directed
