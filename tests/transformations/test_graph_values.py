"""Attributes, ids, errors and lifetimes of derived graphs."""

import datetime
import decimal
import sys
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from internals import get_handle
from oracles import SMALL_EDGES

import pregel
from pregel.worker.graph_checks import compute_fingerprint
from pregel.worker.worker import WORKER

DAY = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
ATTRIBUTES = {
    "kind": pa.array(["call", None, "text"], pa.large_string()),
    "time": pa.array([DAY, DAY + datetime.timedelta(1), None], pa.timestamp("us", "UTC")),
    "tags": pa.array([["a"], [], None]),
    "point": pa.array([{"x": 1, "y": decimal.Decimal("1.5")}, None, {"x": None, "y": None}]),
    "lookup": pa.array([[("k", True)], None, []], pa.map_(pa.string(), pa.bool_())),
}
EDGES = pa.table({"src": [1, 2, 3], "dst": [2, 3, 1], **ATTRIBUTES})
VERTICES = pa.table({"id": [1, 2, 3], **ATTRIBUTES})


def load_with_attributes(edges=EDGES, vertices=VERTICES, **options):
    names = list(ATTRIBUTES)
    return pregel.load(edges, edge_values=names, vertices=vertices, vertex_values=names, **options)


def get_edge_rows(graph):
    return sorted(graph.get_edges().to_arrow().to_pylist(), key=lambda row: row["src"])


def count_stored_values(graph):
    return get_handle(graph).cluster.call(lambda worker: len(worker.values), WORKER)[0]


def test_attributes_of_any_type_are_filtered_and_read_back(workers):
    with load_with_attributes(workers=workers) as graph:
        graph.repartition("random", 3)
        assert get_edge_rows(graph) == EDGES.to_pylist()
        assert graph.get_vertices().to_arrow().to_pylist() == VERTICES.to_pylist()
        assert graph.edge_values == {}
        recent = graph.filter_edges(pc.field("time") > DAY)
        assert get_edge_rows(recent) == EDGES[1:2].to_pylist()
        recent.add_edges(EDGES[2:])
        assert get_edge_rows(recent) == EDGES[1:].to_pylist()
        named = graph.filter_vertices(pc.field("kind").is_valid())
        assert named.get_vertices().to_arrow().to_pylist() == VERTICES.take([0, 2]).to_pylist()
        assert get_edge_rows(named) == EDGES[2:].to_pylist()


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_the_fingerprint_covers_attributes_but_not_row_order(name):
    def get_fingerprint(edges, vertices):
        with load_with_attributes(edges, vertices) as graph:
            return get_handle(graph).query_shards(compute_fingerprint, 2)

    def rotate_column(table):
        return table.set_column(table.column_names.index(name), name, table[name].take([1, 2, 0]))

    fingerprint = get_fingerprint(EDGES, VERTICES)
    assert get_fingerprint(EDGES.take([2, 0, 1]), VERTICES.take([2, 0, 1, 0])) == fingerprint
    assert get_fingerprint(rotate_column(EDGES), VERTICES) != fingerprint
    assert get_fingerprint(EDGES, rotate_column(VERTICES)) != fingerprint


def test_programs_read_only_numeric_columns():
    with load_with_attributes() as graph:
        for send in (lambda s, r, edge, run: edge.kind, lambda sender, r, e, run: sender.time):
            with pytest.raises(pregel.ProgramError, match="programs read only numeric columns"):
                pregel.aggregate_messages(graph, send, merge="sum")
    with pregel.load(EDGES) as graph:
        joined = graph.join_vertices({"id": [3, 1, 7], "score": [30, 10, 70]})
        sums = pregel.aggregate_messages(
            joined, lambda sender, r, e, run: sender.score, merge="sum"
        )
        assert sums.to_dict() == {1: 30, 2: 10, 3: 0}


def test_only_requested_attributes_count_against_memory():
    edges = pa.table({"src": range(1000), "dst": range(1000), "note": ["x" * 5000] * 1000})
    with pregel.load(edges, memory="4MB") as graph:
        assert graph.get_edges().head().column_names == ["src", "dst"]
        assert not get_handle(graph).is_spilled
    with pregel.load(edges, memory="4MB", edge_values=["note"]) as graph:
        assert get_handle(graph).is_spilled
    nested = edges.set_column(2, "note", pc.make_struct(edges["note"]))
    with pytest.raises(pregel.MemoryLimitError):
        pregel.load(nested, memory="4MB", edge_values=["note"])


def test_the_source_is_not_read_again(tmp_path):
    pq.write_table(EDGES, path := tmp_path / "edges.parquet")
    with pregel.load(path) as graph:
        path.unlink()
        reverse = graph.filter_edges(pc.field("src") != 2).reverse_edges()
        assert pregel.bfs(reverse, 2).to_dict() == {1: 1, 2: 0, 3: 2}


@pytest.mark.parametrize(
    ("workers", "is_partitioned"),
    [(None, False), (None, True), pytest.param(2, True, marks=pytest.mark.slow)],
)
def test_empty_subgraphs_run(workers, is_partitioned):
    with pregel.load(SMALL_EDGES, workers=workers) as graph:
        if is_partitioned:
            graph.repartition("random", 1)
        edgeless = graph.filter_edges(pc.scalar(False))
        assert len(pregel.connected_components(edgeless).groups("component")) == graph.vertex_count
        empty = graph.filter_vertices(pc.field("id") < 0)
        components = pregel.connected_components(empty)
        assert pregel.pagerank(empty).to_dict() == components.to_dict() == {}
        contracted = empty.join_vertices(components).contract_vertices("component")
        assert contracted.get_edges().to_arrow().to_pydict() == {"src": [], "dst": [], "weight": []}


def test_bipartite_graphs_keep_their_sides_apart():
    rows = {"item": [1, 2, 2, 3], "band": [0, 0, 1, 1], "hash": ["x", "x", "y", "z"]}
    with pregel.load(rows, src="item", dst=["band", "hash"], bipartite=True) as graph:
        graph.repartition("random", 2)
        shared = graph.join_vertices(pregel.degrees(graph)).filter_vertices(
            (pc.field("side") == "src") | (pc.field("in_degree") > 1)
        )
        bucket = {"band": 0, "hash": "x"}
        assert get_edge_rows(shared) == [{"src": 1, "dst": bucket}, {"src": 2, "dst": bucket}]
        assert graph.filter_edges(pc.field("dst", "band") == 1).edge_count == 2
        reverse = shared.reverse_edges()
        assert reverse.get_vertices().select("in_degree").to_dict() == {
            ("src", (0, "x")): 2, ("dst", 1): 0, ("dst", 2): 0, ("dst", 3): 0
        }  # fmt: skip
        assert pregel.bfs(reverse, (0, "x")).to_dict()["dst", 2] == 1
    with pregel.load([(1, 2), (3, 2)], bipartite=True, vertices={"id": [1], "side": [1]}) as graph:
        contracted = graph.join_vertices(pregel.connected_components(graph)).contract_vertices(
            "component"
        )
        assert list(contracted.get_vertices().to_dict()) == [("dst", 1), ("src", 1)]


def test_result_with_a_field_for_each_side_is_joined_from_its_file(tmp_path):
    rows = {"item": [1, 2, 2, 3], "band": [0, 0, 1, 1], "hash": ["07", "07", "7", "8"]}
    with pregel.load(rows, src="item", dst=["band", "hash"], bipartite=True) as graph:
        degrees = pregel.degrees(graph)
        degrees.write(tmp_path / "degrees.parquet")
        for table in (tmp_path / "degrees.parquet", degrees.to_arrow()):
            assert graph.join_vertices(table).get_vertices().to_arrow() == degrees.to_arrow()
        degrees.write(tmp_path / "degrees.csv")
        from_csv = graph.join_vertices(tmp_path / "degrees.csv").get_vertices()
        assert from_csv.to_dict() == degrees.to_dict()
        assert (
            graph.join_vertices({"id": [2], "side": ["src"], "a": [7]})
            .get_vertices()
            .to_dict()["src", 2]
            == 7
        )
        with pytest.raises(pregel.InputError, match="side"):
            graph.join_vertices(degrees.to_arrow().drop_columns("side"))


def test_contraction_counts_unweighted_edges_once():
    groups = {"id": [1, 2, 3], "group": ["a", "a", "b"]}
    with pregel.load([(1, 2), (2, 1), (1, 1), (3, 2), (1, 3)], directed=False) as graph:
        edges = graph.join_vertices(groups).contract_vertices("group").get_edges().to_arrow()
        assert Counter(tuple(row.values()) for row in edges.to_pylist()) == Counter(
            [("a", "a", 3), ("a", "b", 2)]
        )


def test_contraction_keeps_an_edge_whose_weights_cancel():
    edges = {"src": [1, 2, 1, 3], "dst": [3, 3, 3, 1], "weight": [2, -2, 5, 0]}
    with pregel.load(edges, vertices={"id": [1, 2, 3], "group": [0, 0, 1]}) as graph:
        edges = graph.contract_vertices("group").get_edges().to_arrow().to_pylist()
    assert sorted(tuple(row.values()) for row in edges) == [(0, 1, 5), (1, 0, 0)]


@pytest.mark.parametrize("name", ["empty.parquet", "empty.csv"])
def test_a_table_without_rows_still_adds_its_columns(name, tmp_path):
    with pregel.load([("a", "b")]) as graph:
        pregel.degrees(graph).filter(pc.scalar(False)).write(tmp_path / name)
        joined = graph.join_vertices(tmp_path / name)
        assert joined.filter_vertices(pc.field("in_degree").is_null()).vertex_count == 2


def test_a_contracted_graph_forgets_the_read_options():
    with pregel.load({"a": [1], "b": [2], "c": [5]}, src="a", dst="b", weight="c") as graph:
        contracted = graph.join_vertices(pregel.degrees(graph)).contract_vertices("in_degree")
        contracted.add_edges({"src": [7], "dst": [0], "weight": [2]})
        assert pregel.shortest_paths(contracted, 7).to_dict() == {0: 2, 1: 7, 7: 0}


def test_ids_match_by_value_across_integer_types():
    edges = pa.table({"src": pa.array([0], pa.uint8()), "dst": pa.array([255], pa.uint8())})
    with pregel.load(edges) as graph:
        joined = graph.join_vertices({"id": [-1, 256, 255], "value": [1, 2, 3]})
        assert joined.get_vertices().to_dict() == {0: None, 255: 3}


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("filter_edges", "weight > 1", "must be a pyarrow.compute expression"),
        ("filter_edges", pc.field("weight") > 1, "unknown column; the columns are src .*kind"),
        ("filter_edges", pc.field("kind") > 1, "no kernel matching"),
        ("filter_edges", pc.field("src") + 1, "int64, not boolean"),
        ("filter_vertices", pc.field("src") > 1, "unknown column; the columns are id"),
        ("contract_vertices", "group", "no vertex column 'group'; it has kind"),
        ("contract_vertices", "time", "holds timestamp"),
        ("join_vertices", {"id": ["1"], "a": [1]}, "large_string, which cannot match .* int64"),
        ("join_vertices", {"key": [1], "a": [1]}, "needs a column named 'id'"),
        ("join_vertices", {"id": [1], "kind": [1]}, "two columns named 'kind'"),
    ],
)
def test_invalid_arguments_raise_before_any_worker_call(method, argument, message, monkeypatch):
    with load_with_attributes() as graph, monkeypatch.context() as patch:
        patch.setattr(get_handle(graph).cluster, "call", None)
        with pytest.raises(pregel.InputError, match=message):
            getattr(graph, method)(argument)


def test_errors_in_the_data_leave_the_graph_usable():
    with load_with_attributes() as graph, pregel.load(EDGES) as other:
        with pytest.raises(pregel.InputError, match="'kind' is null for the vertex 2"):
            graph.contract_vertices("kind")
        with pytest.raises(pregel.InputError, match="several rows for the id 1"):
            graph.join_vertices({"id": [1, 1], "a": [1, 2]})
        with pytest.raises(pregel.InputError, match="divide by zero"):
            graph.filter_edges(pc.field("src") / (pc.field("dst") - 1) > 0)
        degrees = pregel.degrees(other)
        with pytest.raises(pregel.InputError, match="different workers"):
            graph.join_vertices(degrees)
        other.close()
        assert (
            len(
                graph.join_vertices(degrees).filter_vertices(pc.field("in_degree") == 1).get_edges()
            )
            == 3
        )
    with pytest.raises(pregel.InputError, match=r"simplify cannot combine .* kind"):
        load_with_attributes(simplify=True)


def test_a_derived_graph_frees_only_its_own_memory():
    with pregel.load(SMALL_EDGES) as graph:
        pregel.pagerank(graph)
        initial_count = count_stored_values(graph)
        with graph.filter_edges(pc.field("src") < 100) as parent:
            child, ranks = parent.reverse_edges(), pregel.pagerank(parent)
            expected = ranks.to_dict()
        with pytest.raises(pregel.InputError, match="closed"):
            pregel.pagerank(parent)
        assert len(pregel.pagerank(child)) == len(pregel.pagerank(graph))
        del child
        assert count_stored_values(graph) == initial_count + 2  # the ranks and their vertex table
        assert ranks.to_dict() == expected
        del ranks
        assert count_stored_values(graph) == initial_count
        child = graph.reverse_edges()
    with pytest.raises(pregel.InputError, match="closed"):
        child.get_edges()


@pytest.mark.slow
def test_explain_and_compare_accept_a_derived_graph():
    with pregel.load(SMALL_EDGES, profile=pregel.Profile()) as graph:
        pregel.pagerank(graph)
        subgraph = graph.filter_vertices(pc.field("id") < 100)
        assert f"{subgraph.edge_count} edges" in str(pregel.explain(subgraph, "pagerank"))
        rows = pregel.compare(
            subgraph, "pagerank", partitioners=["random"], partitions=1, repeats=1
        )
        assert [row["largest_partition"] for row in rows] == [subgraph.edge_count]


@pytest.mark.parametrize(
    ("method", "extra"), [("to_pandas", "pandas"), ("to_ray_dataset", "ray-data")]
)
def test_a_missing_extra_gives_the_install_command(method, extra, monkeypatch):
    with pregel.load([(1, 2)]) as graph:
        result = pregel.degrees(graph)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(pregel.InputError, match=rf'pip install "\.\[{extra}\]"'):
        getattr(result, method)()
