"""Ids, columns and distances keep their type and meaning."""

import math

import numpy as np
import pyarrow as pa
import pytest

import pregel
from pregel.algorithms import label_propagation

LARGE = 2**60 + 1
RING = [(1, 2), (2, 3), (3, 4), (4, 1)]


def copy_columns(vertex, run):
    vertex.is_flagged, vertex.large_copy, vertex.score_copy = (
        vertex.flag,
        vertex.large,
        vertex.score,
    )
    return False


COPY_COLUMNS = pregel.Program(
    state={"is_flagged": bool, "large_copy": int, "score_copy": float},
    message=int,
    start=copy_columns,
    tell=lambda vertex, run: (0, 0),
    merge="sum",
    apply=lambda vertex, message, run: False,
)


def test_unlisted_vertices_have_false_zero_or_nan(workers):
    vertices = {"id": [1, 2], "flag": [True, False], "large": [LARGE, 5], "score": [0.5, 1.5]}
    with pregel.load(RING, vertices=vertices, workers=workers) as graph:
        for unlisted_count in (2, 3):
            columns = graph.run(COPY_COLUMNS).to_arrow().to_pydict()
            assert columns["is_flagged"] == [True, False] + [False] * unlisted_count
            assert columns["large_copy"] == [LARGE, 5] + [0] * unlisted_count
            np.testing.assert_equal(columns["score_copy"], [0.5, 1.5] + [math.nan] * unlisted_count)
            graph.add_edges([(4, 5)])


@pytest.mark.parametrize("name", ["flag", "large"])
def test_null_in_a_bool_or_integer_column_raises_only_when_read(workers, name):
    vertices = {"id": [1, 2], "flag": [True, False], "large": [LARGE, 5], "score": [0.5, None]}
    vertices[name][1] = None
    with pregel.load(RING, vertices=vertices, workers=workers) as graph:
        graph.add_edges([(4, 5)])
        assert pregel.bfs(graph, 1).count("distance") == 5
        with pytest.raises(pregel.InputError, match=f"'{name}' is null for the vertex 2"):
            graph.run(COPY_COLUMNS)


@pytest.mark.parametrize(
    ("items", "buckets"),
    [([9, 10], ["x", "x"]), ([b"\x01" * 16, b"\xff" * 16], [7, 7])],
    ids=["int", "bytes"],
)
def test_each_bipartite_side_keeps_its_type(workers, items, buckets):
    with pregel.load(
        pa.table({"src": items, "dst": buckets}), bipartite=True, workers=workers
    ) as graph:
        assert pregel.connected_components(graph, buckets=True).to_dict() == dict.fromkeys(
            items, items[0]
        )
        assert list(pregel.degrees(graph).to_dict()) == [
            ("src", items[0]),
            ("src", items[1]),
            ("dst", buckets[0]),
        ]


def test_add_edges_never_changes_the_id_type(workers):
    with pregel.load(RING, workers=workers) as graph:
        with pytest.raises(pregel.InputError, match="ids are int64"):
            graph.add_edges([("a", "b")])
        assert list(pregel.degrees(graph).to_dict()) == [1, 2, 3, 4]


@pytest.mark.parametrize("closed", [False, True], ids=["open", "closed"])
def test_column_name_collisions_raise(workers, closed):
    with pregel.load(
        {"src": [1, 2], "dst": [2, 3], "weight": [0.95, 1.0]}, workers=workers
    ) as graph:
        loose, strict = (pregel.connected_components(graph, threshold=t) for t in (0.9, 0.99))
        if closed:
            graph.close()
        for collide in (lambda: loose.join(strict), lambda: loose.select(id="component")):
            with pytest.raises(pregel.InputError, match=r"two columns named .*select\("):
                collide()
        assert loose.select(loose="component").join(strict).to_dict()[3] == {
            "loose": 1,
            "component": 2,
        }


def test_fixed_superstep_count_gives_one_result_on_every_layout(workers):
    with pregel.load([(v, v + 1) for v in range(9)], workers=workers) as graph:
        for partitioner, count in (("range", 1), ("range", 2), ("random", 4)):
            graph.repartition(partitioner, count)
            assert (
                list(pregel.bfs(graph, 0, supersteps=2).to_dict().values())
                == [0, 1, 2] + [None] * 7
            )
            labels = pregel.connected_components(graph, supersteps=2).to_dict()
            assert labels == {vertex: max(0, vertex - 2) for vertex in range(10)}


def test_two_spellings_of_one_id_in_personalization_raise(workers):
    with (
        pregel.load(RING, workers=workers) as graph,
        pytest.raises(pregel.InputError, match="vertex 1 twice"),
    ):
        pregel.pagerank(graph, personalization={1: 1, "1": 1})


def test_distance_overflow_raises(workers):
    edges = {"src": [0, 1, 0], "dst": [1, 2, 3], "weight": [1e308, 1e308, 1.0]}
    with pregel.load(edges, workers=workers) as graph:
        with pytest.raises(pregel.InputError, match="exceeds the range of float64"):
            pregel.shortest_paths(graph, 0)
        graph.add_edges({"src": [3], "dst": [2], "weight": [1.0]})  # the overflow is now irrelevant
        assert pregel.shortest_paths(graph, 0).to_dict() == {0: 0, 1: 1e308, 2: 2, 3: 1}


def test_top_of_sized_components_gives_the_largest(workers):
    with pregel.load([(1, 2), (2, 3)], vertices=[7, 8, 9], workers=workers) as graph:
        assert pregel.connected_components(graph, sizes=True).top(3)["id"].to_pylist() == [1, 2, 3]


def test_default_label_propagation_stops_at_its_iteration_limit():
    limit = label_propagation.DEFAULT_ITERATION_LIMIT
    with pregel.load([(vertex, vertex + 1) for vertex in range(3 * limit)]) as graph:
        report = pregel.label_propagation(graph).report
    assert (report.supersteps, report.converged) == (limit, False)


def test_repr_escapes_control_characters_in_headings():
    with pregel.load([("\x1b[31m", "b")]) as graph:
        text = repr(pregel.landmark_distances(graph, ["\x1b[31m"]))
    assert "\x1b" not in text
    assert "distance_\\x1b[31m" in text
