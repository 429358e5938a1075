"""Small inputs that break graph tools, with exact expected results."""

import io
import math

import numpy as np
import pyarrow as pa
import pytest
from internals import get_pool

import pregel
from pregel.layout import ids as id_operations


def build_edges(src, dst, id_type=None, **values):
    return pa.table({"src": pa.array(src, id_type), "dst": pa.array(dst, id_type), **values})


def compute_components(source, **options):
    with pregel.load(source, **options) as graph:
        return pregel.connected_components(graph).to_arrow()


def get_labels(table):
    return dict(zip(table["id"].to_pylist(), table["component"].to_pylist(), strict=True))


def hash_to_zero(offsets, data):
    return np.zeros(len(offsets) - 1, np.int64)


@pytest.mark.parametrize("hash_function", [id_operations.hash_bytes, hash_to_zero])
def test_hash_collisions_do_not_merge_vertices(workers, hash_function, monkeypatch):
    monkeypatch.setattr(id_operations, "hash_bytes", hash_function)
    with pregel.load(build_edges(["Aa"], ["x"]), workers=workers) as graph:
        get_pool(graph).call(lambda _: setattr(id_operations, "hash_bytes", hash_function))
        graph.add_edges(build_edges(["BB", "plumless", "buckeroo"], ["y", "p", "q"]))
        assert pregel.connected_components(graph).to_dict() == {
            "Aa": "Aa", "x": "Aa", "BB": "BB", "y": "BB",
            "plumless": "p", "p": "p", "buckeroo": "buckeroo", "q": "buckeroo",
        }  # fmt: skip


BEYOND_FLOAT, INT64_MIN, INT64_MAX = 2**53, -(2**63), 2**63 - 1
ID_CASES = {
    "beyond floats": (
        build_edges([BEYOND_FLOAT, BEYOND_FLOAT + 1], [1, 2], weight=[0.5, 0.25]),
        pa.int64(),
        {1: 1, 2: 2, BEYOND_FLOAT: 1, BEYOND_FLOAT + 1: 2},
    ),
    "negative": (
        build_edges([-1, -2, INT64_MIN], [5, 6, INT64_MAX]),
        pa.int64(),
        {INT64_MIN: INT64_MIN, -2: -2, -1: -1, 5: -1, 6: -2, INT64_MAX: INT64_MIN},
    ),
    "unsigned": (
        build_edges([2**64 - 1, 2**63], [2**63, 1], pa.uint64()),
        pa.uint64(),
        {1: 1, 2**63: 1, 2**64 - 1: 1},
    ),
    "narrow": (build_edges([3, -7], [4, 3], pa.int8()), pa.int8(), {-7: -7, 3: -7, 4: -7}),
    "mixed widths": (
        pa.table({"src": pa.array([1, 2], pa.int32()), "dst": [2**40, 1]}),
        pa.int64(),
        {1: 1, 2: 1, 2**40: 1},
    ),
    "dictionaries": (
        pa.table(
            {
                "src": pa.array(["b", "x"]).dictionary_encode(),
                "dst": pa.array(["a", "b"]).dictionary_encode(),
            }
        ),
        pa.large_string(),
        {"a": "a", "b": "a", "x": "a"},
    ),
    "bytes": (
        build_edges([b"\xff", b""], [b"\x00", b"\x00\x00"]),
        pa.large_binary(),
        {b"": b"", b"\x00": b"\x00", b"\x00\x00": b"", b"\xff": b"\x00"},
    ),
    "no edges": (build_edges([], [], pa.int32()), pa.int32(), {}),
    "one edge": (build_edges([2], [1]), pa.int64(), {1: 1, 2: 1}),
    "words": (
        build_edges(["b", "a", "x"], ["c", "b", "y"]),
        pa.large_string(),
        {"a": "a", "b": "a", "c": "a", "x": "x", "y": "x"},
    ),
}


@pytest.mark.parametrize("case", ID_CASES)
def test_result_ids_are_exact_sorted_and_typed(workers, case):
    source, id_type, expected = ID_CASES[case]
    table = compute_components(source, workers=workers, partitions=8)
    assert table.schema == pa.schema({"id": id_type, "component": id_type})
    assert list(get_labels(table).items()) == list(expected.items())


def test_null_id_error_names_column_and_row(workers):
    with pytest.raises(pregel.InputError, match=r"row [12]: column 'dst'"):
        compute_components(build_edges([1, 2], [None, None], pa.int64()), workers=workers)


def test_text_ids_are_written_back_as_typed(workers, tmp_path):
    (tmp_path / "in.csv").write_text("src,dst\nNA,null\n007,7\n")
    with pregel.load(tmp_path / "in.csv", workers=workers) as graph:
        pregel.connected_components(graph).write(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().replace('"', "").split() == [
        "id,component", "007,007", "7,007", "NA,NA", "null,NA",
    ]  # fmt: skip


def test_one_text_id_in_the_last_row_makes_all_ids_text(workers, tmp_path):
    lines = [f"{2 * n} {2 * n + 1}\n" for n in range(500_000)]
    (tmp_path / "in.txt").write_text("".join(lines) + "10 x\n")
    table = compute_components(tmp_path / "in.txt", workers=workers)
    assert table["id"].type == pa.large_string()
    assert len(table) == 1_000_001
    assert table.slice(len(table) - 1).to_pylist() == [{"id": "x", "component": "10"}]


def test_a_vertex_list_adds_each_isolated_vertex_once(workers):
    with pregel.load([(1, 2)], vertices=[1, 1, 2, 3], workers=workers) as graph:
        assert pregel.connected_components(graph).to_dict() == {1: 1, 2: 1, 3: 3}
        ranks = pregel.pagerank(graph, tol=1e-10).to_dict()
    assert ranks == pytest.approx({1: 0.259740, 2: 0.480519, 3: 0.259740}, abs=1e-6)


def test_labels_do_not_depend_on_the_partition_count(workers):
    with pregel.load([(3, 2), (2, 1), (4, 1)], workers=workers) as graph:
        for partitions in (1, 2, 3, 8):
            graph.repartition("random", partitions)
            assert set(pregel.connected_components(graph).to_dict().values()) == {1}


@pytest.mark.parametrize("order", ["ascending", "descending", "shuffled", "zigzag"])
def test_a_long_path_takes_tens_of_supersteps(workers, order):
    ids = np.arange(100_000)
    ids = {
        "ascending": ids,
        "descending": ids[::-1],
        "shuffled": np.random.default_rng(1).permutation(ids),
        "zigzag": np.stack([ids[:50_000], ids[:49_999:-1]], axis=1).ravel(),
    }[order]
    with pregel.load(
        build_edges(ids[:-1], ids[1:]), workers=workers, partitioner="random", partitions=8
    ) as graph:
        result = pregel.connected_components(graph)
        assert result.groups("component").to_arrow().to_pylist() == [
            {"component": 0, "size": 100_000}
        ]
    assert result.report.supersteps < 40


def test_max_supersteps_raises_and_leaves_the_graph_usable(workers):
    with pregel.load([(n, n + 1) for n in range(99)], workers=workers) as graph:
        with pytest.raises(pregel.ConvergenceError, match="3 supersteps"):
            pregel.connected_components(graph, method="propagate", max_supersteps=3)
        with pytest.raises(pregel.ConvergenceError):
            pregel.pagerank(graph, max_supersteps=2)
        assert set(pregel.connected_components(graph, method="propagate").to_dict().values()) == {0}


def test_star_sends_at_most_one_message_per_mirror(workers):
    star = build_edges(np.full(100_000, 50), np.arange(100, 100_100))
    with pregel.load(star, workers=workers, partitioner="random", partitions=4) as graph:
        result = pregel.connected_components(graph)
        assert set(result.to_dict().values()) == {50}
    assert result.report.records["gather_messages_shipped"].sum() < 100


def test_a_stream_is_read_once(workers):
    table = build_edges(np.arange(0, 2000, 2), np.arange(1, 2000, 2))
    stream = pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(100)))
    assert len(set(get_labels(compute_components(stream, workers=workers)).values())) == 1000


RANK_CASES = {
    "chain": ([(0, 1), (1, 2)], {}, {}, [0.184417, 0.341171, 0.474412]),
    "far ids": ([(0, 10**12)], {}, {}, [0.350877, 0.649123]),
    "personalized on the end": ([(1, 2)], {}, {"personalization": {2: 1}}, [0, 1]),
    "personalized on the start": ([(1, 2)], {}, {"personalization": {1: 5}}, [0.540541, 0.459459]),
    "self-loop": ([(1, 2), (2, 3), (3, 1), (2, 2)], {}, {}, [0.265920, 0.480056, 0.254024]),
    "undirected self-loop": ([(0, 1), (1, 1)], {"directed": False}, {}, [0.350877, 0.649123]),
    "parallel": ([(0, 1), (0, 1), (0, 2), (1, 0), (2, 0)], {}, {}, [0.486486, 0.325676, 0.187838]),
    "simplified": ([(0, 1), (0, 1), (1, 1)], {"simplify": True}, {}, [0.350877, 0.649123]),
    "weighted": (
        build_edges([0, 0, 1, 2], [1, 2, 0, 0], weight=[3, 1, 1, 1]),
        {},
        {},
        [0.486486, 0.360135, 0.153378],
    ),
    "weights summed": (
        build_edges([0, 0, 0, 1, 2], [1, 1, 2, 0, 0], weight=[2, 1, 1, 1, 1]),
        {"simplify": "sum"},
        {},
        [0.486486, 0.360135, 0.153378],
    ),
    "zero weight": (build_edges([0, 1], [1, 0], weight=[0, 1]), {}, {}, [0.649123, 0.350877]),
}


@pytest.mark.parametrize("case", RANK_CASES)
def test_pagerank_matches_exact_solutions(case):
    source, load_options, options, expected = RANK_CASES[case]
    with pregel.load(source, partitions=2, **load_options) as graph:
        ranks = pregel.pagerank(graph, tol=1e-10, **options).to_dict()
    assert list(ranks.values()) == pytest.approx(expected, abs=1e-6)


def test_the_tolerance_is_not_scaled_by_the_vertex_count(workers):
    """A scaled tolerance would stop after one iteration, with an error of 4e-4."""
    with pregel.load([(0, 1), (1, 2)], vertices=range(2000), workers=workers) as graph:
        for method, max_error in (("power", 1e-8), ("anderson", 1e-6)):
            ranks = pregel.pagerank(graph, method=method).head(3)["pagerank"].to_pylist()
            assert ranks == pytest.approx([0.00049940, 0.00092388, 0.00128469], abs=max_error)


@pytest.mark.parametrize("weight", [-1.0, math.inf, math.nan, None])
def test_only_weighted_algorithms_reject_an_invalid_weight(workers, weight):
    source = pa.table({"src": ["a", "b"], "dst": ["b", "c"], "cost": [1.0, weight]})
    with pregel.load(source, weight="cost", workers=workers) as graph:
        for algorithm in (pregel.pagerank, lambda graph: pregel.shortest_paths(graph, "a")):
            with pytest.raises(pregel.InputError, match=r"'cost'.* from 'b' to 'c'"):
                algorithm(graph)
        assert pregel.bfs(graph, "a").to_dict() == {"a": 0, "b": 1, "c": 2}


def test_bfs_ends_with_its_frontier(workers):
    with pregel.load([(0, 1), (1, 2)], vertices=[3], workers=workers) as graph:
        result = pregel.bfs(graph, 0, max_supersteps=1_000_000)
        with pytest.raises(pregel.InputError, match="no vertex 4"):
            pregel.bfs(graph, 4)
    assert result.to_dict() == {0: 0, 1: 1, 2: 2, 3: None}
    assert result.report.supersteps <= 4


def test_a_small_frontier_costs_only_its_own_edges():
    ids = np.arange(20_000)
    with pregel.load(build_edges(ids[:-1], ids[1:]), partitioner="random", partitions=2) as graph:
        result = pregel.bfs(graph, 18_000)
    assert result.count("distance") == 2000
    assert result.report.records["gather_edges_scanned"].sum() <= 2 * 2000


def test_the_two_sides_of_a_bipartite_graph_never_mix(workers):
    source = pa.table({"src": [1, 2, -3], "dst": ["1", "1", "2"]})
    with pregel.load(source, bipartite=True, workers=workers) as graph:
        graph.add_edges(pa.table({"src": [4], "dst": ["2"]}))
        table = pregel.connected_components(graph).to_arrow()
    columns = table.select(["side", "id", "component"]).to_pydict().values()
    assert list(zip(*columns, strict=True)) == [
        ("src", "-3", "-3"), ("src", "1", "1"), ("src", "2", "1"), ("src", "4", "-3"),
        ("dst", "1", "1"), ("dst", "2", "-3"),
    ]  # fmt: skip


def test_conflicting_vertex_rows_raise():
    vertices = pa.table({"id": [1, 2, 1], "age": [30, 40, 31]})
    with pytest.raises(pregel.InputError, match=r"1 twice.*'age'"):
        pregel.load([(1, 2)], vertices=vertices)


def test_simplify_requires_a_combiner_for_weights():
    with pytest.raises(pregel.InputError, match="sum, min or max"):
        pregel.load(io.BytesIO(b"src,dst,weight\n1,2,3\n"), simplify=True)


def test_simplify_sums_narrow_integers_without_overflow():
    edges = build_edges([1, 1], [2, 2], count=pa.array([100, 100], pa.int8()))
    with pregel.load(edges, edge_values="count", simplify="sum") as graph:
        graph.add_edges(edges)
        assert graph.get_edges().to_arrow()["count"].to_pylist() == [400]


def test_unknown_edge_column_and_malformed_given_raise():
    with pregel.load([(0, 1)]) as graph:
        with pytest.raises(pregel.InputError, match="no numeric edge column 'weight'; it has none"):
            graph.check_edge_values()
        with pytest.raises(pregel.InputError, match="given must be a dict of dicts"):
            pregel.aggregate_messages(graph, lambda s, r, edge, run: 1, given={"x": [1, 2]})
