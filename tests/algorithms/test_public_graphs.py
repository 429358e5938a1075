"""Every figure that igraph gave for nine public graphs."""

import json

import pyarrow.compute as pc
import pytest

import pregel

NAMES = [
    "CollegeMsg.txt", "higgs-mention_network.edgelist", "higgs-reply_network.edgelist.gz",
    "wiki-Vote.txt.gz", "email-Enron.txt.gz", "facebook_combined.txt.gz",
    "soc-sign-bitcoinotc.csv", "ego-twitter.txt.gz", "roads-NY.txt.gz",
]  # fmt: skip


@pytest.fixture(scope="module")
def figures(shared):
    figures = json.loads((shared / "graphs" / "expected.json").read_text())
    assert set(figures) == set(NAMES)
    return figures


def get_group_sizes(result):
    return result.groups("component").to_arrow()["size"].to_numpy()


@pytest.mark.parametrize("name", NAMES)
def test_figures(shared, figures, workers, name):
    expected = dict(figures[name])
    top, source = expected.pop("pagerank_top"), expected["bfs"]["source"]
    options = {"directed": expected["directed"], "unweighted": True, "workers": workers}
    with pregel.load(shared / "graphs" / name, **options) as graph:
        weak = get_group_sizes(pregel.connected_components(graph))
        distances = pregel.bfs(graph, source).to_arrow()["distance"].drop_null().to_numpy()
        actual = {
            "directed": graph.directed,
            "vertices": graph.vertex_count,
            "edges": graph.edge_count,
            "components": len(weak),
            "largest_component": weak.max(),
            "triangles": pc.sum(pregel.triangles(graph).to_arrow()["triangles"]).as_py() / 3,
            "max_core": pregel.core_number(graph).top(1)["core"][0].as_py(),
            "bfs": {
                "source": source,
                "reached": len(distances),
                "depth": distances.max(),
                "sum": distances.sum(),
            },
        }
        if graph.directed:
            strong = get_group_sizes(pregel.strongly_connected_components(graph))
            actual |= {"strong_components": len(strong), "largest_strong_component": strong.max()}
        ranks = pregel.pagerank(graph, tol=1e-10).top(5).to_pylist()
    assert actual == expected
    assert {str(row["id"]): row["pagerank"] for row in ranks} == pytest.approx(top, rel=1e-6)


def test_partitioned_road_search_rescans_few_edges(shared):
    options = {"directed": False, "partitioner": "ne", "partitions": 8}
    with pregel.load(shared / "graphs" / "roads-NY.txt.gz", **options) as graph:
        for search in (pregel.bfs, pregel.shortest_paths):
            scanned = search(graph, 1234).report.records["gather_edges_scanned"].sum()
            assert scanned < 3 * 2 * graph.edge_count  # partitions that ran ahead would take 5
