"""Searches with several sources, limits, targets and predecessors, compared with NetworkX."""

import math
import random
from itertools import pairwise

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from fault_injection import EXECUTOR, inject_fault

import pregel


def generate_edges(rng):
    """Return a sparse multigraph with many ties, some of them through zero weights."""
    return [(rng.randrange(80), rng.randrange(80), rng.choice([0, 0, 1, 2, 3])) for _ in range(170)]


def load_edges(edges, **options):
    columns = dict(zip(("src", "dst", "weight"), zip(*edges, strict=True), strict=True))
    return pregel.load(pa.table(columns), vertices=np.arange(80), **options)


def compute_expected_rows(edges, sources, limit, target):
    oracle = nx.MultiDiGraph()
    oracle.add_nodes_from(range(80))
    oracle.add_weighted_edges_from(edges)
    distances = nx.multi_source_dijkstra_path_length(oracle, sources, cutoff=limit)
    bound = distances.get(target, math.inf)
    distances = {vertex: distance for vertex, distance in distances.items() if distance <= bound}
    tight = nx.DiGraph()
    tight.add_nodes_from(distances)
    tight.add_edges_from(
        (u, v) for u, v, w in edges if u in distances and distances[u] + w == distances.get(v)
    )
    hops = nx.multi_source_dijkstra_path_length(tight, sources)
    predecessors = {
        v: min((u for u in tight.pred[v] if hops[u] + 1 == hops[v]), default=None) for v in tight
    }
    return {v: {"distance": distances.get(v), "predecessor": predecessors.get(v)} for v in oracle}


def check_searches(rng, graph, edges):
    direction = rng.choice(["out", "in", "both"])
    edges = edges * (direction != "in") + [(v, u, w) for u, v, w in edges] * (direction != "out")
    sources = rng.sample(range(80), rng.choice([1, 3]))
    limit, target = rng.choice([None, 0, 3]), rng.choice([None, rng.randrange(80), sources[0]])
    options = {"direction": direction, "target": target, "predecessors": True}
    result = pregel.shortest_paths(graph, sources, max_distance=limit, **options)
    assert result.to_dict() == compute_expected_rows(edges, sources, limit, target)
    unit_edges = [(u, v, 1) for u, v, _ in edges]
    result = pregel.bfs(graph, np.array(sources), max_depth=limit, **options)
    assert result.to_dict() == compute_expected_rows(unit_edges, sources, limit, target)

    target = rng.randrange(80)
    rows = compute_expected_rows(edges, sources, None, None)
    path = pregel.find_path(graph, sources, target, direction=direction)
    if rows[target]["distance"] is None:
        assert path is None
    else:
        assert (path[0] in sources, path[-1]) == (True, target)
        assert all(rows[v]["predecessor"] == u for u, v in pairwise(path))


@pytest.mark.parametrize("partitions", [1, 5])
def test_searches_agree_with_networkx(partitions):
    rng = random.Random(partitions)
    for _ in range(5):
        edges = generate_edges(rng)
        with load_edges(edges, partitioner="random", partitions=partitions) as graph:
            for _ in range(8):
                check_searches(rng, graph, edges)


@pytest.mark.slow
def test_searches_on_ray_survive_a_lost_worker():
    rng = random.Random(0)
    edges = generate_edges(rng)
    with load_edges(edges, workers=2, partitioner="random") as graph:
        inject_fault(graph, f"{EXECUTOR}.start", skip=2)
        for _ in range(8):
            check_searches(rng, graph, edges)


@pytest.mark.parametrize("search", [pregel.bfs, pregel.shortest_paths])
@pytest.mark.parametrize("partitions", [1, 3])
def test_a_near_target_stops_the_search(search, partitions):
    with pregel.load(
        pregel.generate.grid(200, 200), partitioner="range", partitions=partitions
    ) as graph:
        complete, stopped = (search(graph, 0, target=target) for target in (None, 3))
        assert (complete.count("distance"), stopped.count("distance")) == (40_000, 10)
        counts = [r.report.runs[0].records["gather_messages"].sum() for r in (complete, stopped)]
        assert counts[1] * 100 < counts[0]


def test_tuples_are_ids_only_where_ids_are_composite():
    table = {"a": ["x", "y"], "b": [1, 2], "c": ["y", "z,"], "d": [2, 3]}
    with pregel.load(table, src=["a", "b"], dst=["c", "d"]) as graph:
        assert pregel.find_path(graph, ("x", 1), '"z,",3') == [("x", 1), ("y", 2), ("z,", 3)]
        distances = pregel.bfs(graph, [("x", 1), {"a": "z,", "b": 3}]).to_dict()
        assert distances == {("x", 1): 0, ("y", 2): 1, ("z,", 3): 0}
    with pregel.load([(0, 1), (2, 3)]) as graph:
        assert pregel.bfs(graph, (0, 2)).to_dict() == {0: 0, 1: 1, 2: 0, 3: 1}


def test_a_bipartite_path_names_its_sides():
    with pregel.load([(1, 1), (2, 1)], bipartite=True) as graph:
        assert pregel.find_path(graph, 1, 2, direction="both") == [
            ("src", 1),
            ("dst", 1),
            ("src", 2),
        ]


@pytest.mark.parametrize(
    ("search", "options", "message"),
    [
        (pregel.bfs, {"source": []}, "source is empty"),
        (pregel.bfs, {"source": [0, None]}, "not None"),
        (pregel.bfs, {"source": [0, 9]}, "no vertex 9"),
        (pregel.bfs, {"source": 0, "target": 9}, "no vertex 9"),
        (pregel.bfs, {"source": 0, "max_depth": -1}, "max_depth"),
        (pregel.shortest_paths, {"source": 0, "max_distance": math.nan}, "max_distance"),
        (pregel.find_path, {"source": 0, "target": None}, "target"),
    ],
)
def test_invalid_arguments(search, options, message):
    with pregel.load([(0, 1)]) as graph, pytest.raises(pregel.InputError, match=message):
        search(graph, **options)
