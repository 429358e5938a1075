"""Chains, stars and empty graphs, whose answers are known and whose costs must stay small."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import coo_array, csgraph

import pregel
from pregel.cli import run

ALGORITHMS = {
    "component": pregel.strongly_connected_components,
    "label": pregel.label_propagation,
    "triangles": pregel.triangles,
    "clustering": pregel.clustering,
    "core": pregel.core_number,
    "in_degree": pregel.degrees,
}
ONE_PARTITION = {"partitioner": "range", "partitions": 1}


def get_values(result):
    return result.to_arrow().column(1).to_numpy()


def test_bfs_stops_early_and_label_oscillation_is_reported(workers):
    with pregel.load([(0, 1), (1, 2)], vertices=[0, 1, 2, 3], workers=workers) as graph:
        result = pregel.bfs(graph, 0, max_supersteps=1_000_000)
        assert result.to_dict() == {0: 0, 1: 1, 2: 2, 3: None}
        assert result.report.supersteps <= 4
    with pregel.load([(1, 2)], directed=False, workers=workers) as graph:
        for iteration_count, labels in ((None, [1, 2]), (10**9, [1, 2]), (10**9 + 1, [2, 1])):
            result = pregel.label_propagation(graph, iterations=iteration_count)
            assert list(get_values(result)) == labels
            assert result.report.supersteps <= 3
            assert "still oscillate" in result.report.notes[0]


def test_converged_labels_have_no_note():
    with pregel.load([(0, 1), (1, 2), (2, 0)]) as graph:
        assert not pregel.label_propagation(graph).report.notes
        assert "still spread" in pregel.label_propagation(graph, iterations=1).report.notes[0]


def test_bfs_does_the_same_work_in_each_superstep_of_a_path():
    edges = np.arange(1999), np.arange(1, 2000)
    with pregel.load(edges, partitioner="random", partitions=4) as graph:
        result = pregel.bfs(graph, 0)
    assert list(get_values(result)) == list(range(2000))
    records = result.report.records[result.report.records["superstep"] > 0]
    assert result.report.supersteps > 1000
    assert records["gather_edges_scanned"].max() < 20
    assert records["apply_vertices"].max() < 20


def test_scores_at_the_threshold_connect(workers):
    scores = pa.table({"src": [1, 2], "dst": [2, 3], "weight": pa.array([0.9, 0.5], pa.float32())})
    with pregel.load(scores, vertices=[1, 2, 3, 4], workers=workers) as graph:
        for method in ("jump", "propagate"):
            result = pregel.connected_components(graph, threshold=0.9, sizes=True, method=method)
            assert result.to_arrow().to_pydict() == {
                "id": [1, 2, 3, 4],
                "component": [1, 1, 3, 4],
                "size": [2, 2, 1, 1],
            }


def test_items_that_share_buckets(workers):
    # Bucket 1 is not item 1, and a bucket of 50,000 items would be over a billion pairs.
    items = np.concatenate([[1, 2, 2, 3, 4], np.arange(100, 50_100)])
    buckets = np.concatenate([[4, 4, 9, 9, 1], np.full(50_000, 2)])
    isolated_item = {"id": [7], "side": [0]}
    with pregel.load(
        (items, buckets), bipartite=True, vertices=isolated_item, workers=workers
    ) as graph:
        result = pregel.connected_components(graph, buckets=True, sizes=True)
        assert result.head(6).to_pydict() == {
            "id": [1, 2, 3, 4, 7, 100],
            "component": [1, 1, 1, 4, 7, 100],
            "size": [3, 3, 3, 1, 1, 50_000],
        }
        assert len(result) == 50_005
        assert result.groups("component").to_arrow()["size"].to_pylist() == [3, 1, 1, 50_000]


def test_invalid_algorithm_options_raise():
    with pregel.load([(1, 2)]) as graph:
        with pytest.raises(pregel.InputError, match="bipartite=True"):
            pregel.connected_components(graph, buckets=True)
        with pytest.raises(pregel.InputError, match="needs weights"):
            pregel.connected_components(graph, threshold=0.5)
        for landmarks, message in (([], "at least one"), ("12", "list of ids"), ([1, 9], "9")):
            with pytest.raises(pregel.InputError, match=message):
                pregel.landmark_distances(graph, landmarks)
        with pytest.raises(pregel.InputError, match="iterations"):
            pregel.label_propagation(graph, iterations=-1)


@pytest.mark.parametrize("shuffled", [False, True])
def test_strong_components_of_a_chain_of_cycles_take_few_supersteps(shuffled):
    size = 60_000
    ids = np.random.default_rng(0).permutation(size) if shuffled else np.arange(size)
    edges = np.concatenate([ids[:-1], ids[2::3]]), np.concatenate([ids[1:], ids[::3]])
    with pregel.load(edges, **ONE_PARTITION) as graph:
        result = pregel.strongly_connected_components(graph, serial_finish=False)
    assert (get_values(result)[ids] == ids.reshape(-1, 3).min(axis=1).repeat(3)).all()
    assert result.report.supersteps < 400
    assert result.report.algorithm == "strong-components"


@pytest.mark.parametrize("edge_count", [0, 3000, 4500, 6000])
def test_strong_components_of_a_sparse_graph_need_no_program(edge_count, workers):
    size = 3000
    src, dst = np.random.default_rng(edge_count).integers(size, size=(2, edge_count))
    matrix = coo_array((np.ones(edge_count), (src, dst)), (size, size))
    labels = csgraph.connected_components(matrix, connection="strong")[1]
    expected = np.unique(labels, return_index=True)[1][labels]
    with pregel.load((src, dst), vertices={"id": np.arange(size)}, workers=workers) as graph:
        for _ in range(2):
            result = pregel.strongly_connected_components(graph)
            assert not result.report.runs
            np.testing.assert_array_equal(get_values(result), expected)
            graph.repartition("auto", partitions=3)


def test_long_chains_finish_on_one_worker(workers):
    ids = np.random.default_rng(0).permutation(30_000)
    chain = np.concatenate([ids[:-1], ids[2::3]]), np.concatenate([ids[1:], ids[::3]])
    smallest = ids.reshape(-1, 3).min(axis=1).repeat(3)
    hub = np.full(3000, -1), ids[:3000]
    with pregel.load(chain, workers=workers, partitioner="random", partitions=4) as graph:
        for first, max_supersteps in (
            (0, 5),
            (1, 30),
        ):  # with a hub, the parallel search runs first
            result = pregel.strongly_connected_components(graph)
            assert (get_values(result)[first:][ids] == smallest).all()
            assert result.report.supersteps < max_supersteps
            assert result.report.converged
            graph.add_edges(hub)
    rows = np.random.default_rng(1).permutation(len(ids) - 1)  # so that the order has no locality
    with pregel.load((ids[rows], ids[rows + 1]), workers=workers, threads=2) as graph:
        cores = pregel.core_number(graph)
        assert (get_values(cores) == 1).all()
        assert [move["to"] for move in cores.report.repartitions] == [
            "by-receiver into 1 partition"
        ]
        assert pregel.core_number(graph).report.supersteps < 10


def test_a_fan_peels_in_linear_work():
    """The path's estimates decrease one by one, and each is a neighbor of the hub."""
    size = 100_000
    leaves = np.arange(1, size + 1)
    edges = np.concatenate([leaves[:-1], 0 * leaves]), np.concatenate([leaves[1:], leaves])
    tracemalloc.start()
    with pregel.load(edges) as graph:
        cores, triangles = pregel.core_number(graph), pregel.triangles(graph)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (get_values(cores) == 2).all()
    assert cores.report.supersteps < 30
    assert cores.report.records["gather_edges_scanned"].sum() < 50 * size
    assert list(get_values(triangles)[:3]) == [size - 1, 1, 2]
    assert peak < 3000 * size


def test_graphs_without_edges():
    for vertices in ([], ["a", "b"]):
        with pregel.load([], vertices=vertices, threads=3) as graph:
            for column, algorithm in ALGORITHMS.items():
                expected = vertices if column in ("component", "label") else [0] * len(vertices)
                assert algorithm(graph).to_arrow()[column].to_pylist() == expected


def test_columns_of_the_vertex_table_do_not_reach_built_in_algorithms():
    edges = [(1, 2), (2, 1), (2, 3), (3, 1), (3, 4)]
    names = "number", "out_degree", "in_degree", "degree", "label", "group", "distance", "core"
    table = {"id": [1, 2, 3, 4]} | {name: [7.5, 0.5, 2.5, 1.5] for name in names}
    algorithms = [pregel.pagerank, pregel.connected_components, lambda g: pregel.bfs(g, 1)]
    with pregel.load(edges) as plain, pregel.load(edges, vertices=table) as with_columns:
        for algorithm in (*algorithms, *ALGORITHMS.values()):
            assert algorithm(with_columns).to_dict() == algorithm(plain).to_dict()


@pytest.mark.parametrize(
    ("command", "rows"),
    [
        ("strong-components", ["id,component", "1,1", "2,1", "3,1", "4,4"]),
        ("label-propagation --iterations 1", ["id,label", "1,2", "2,1", "3,1", "4,3"]),
        ("triangles", ["id,triangles", "1,1", "2,1", "3,1", "4,0"]),
        ("clustering", ["id,clustering", "1,0.5", "2,0.5", f"3,{1 / 6}", "4,0"]),
        ("core-number", ["id,core", "1,2", "2,2", "3,2", "4,1"]),
        ("degrees", ["id,in_degree,out_degree", "1,1,1", "2,1,1", "3,1,2", "4,1,0"]),
        (
            "landmarks --landmark 1 --landmark 4",
            ["id,distance_1,distance_4", "1,0,", "2,1,", "3,2,", "4,3,0"],
        ),
    ],
)
def test_commands(tmp_path, capsys, command, rows):
    edges, output, report = (tmp_path / name for name in ("edges.txt", "out.csv", "report.json"))
    edges.write_text("1 2\n2 3\n3 1\n3 4\n")
    name, *flags = command.split()
    assert run([name, str(edges), *flags, "-o", str(output), "--report", str(report)]) == 0
    assert output.read_text().replace('"', "").split() == rows
    assert pregel.Report.read(report).algorithm == name
    assert run([name, str(edges), *flags]) == 0
    assert rows[0].split(",")[1] in capsys.readouterr().out
