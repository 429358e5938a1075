"""Seeded multigraphs with self-loops, hubs and isolated vertices, on several layouts."""

import collections
import itertools

import networkx as nx
import numpy as np
import pytest

import pregel
from pregel.algorithms.triangles import enumeration


def generate_graph(seed, directed):
    random = np.random.default_rng(seed)
    size, edges, skew = [(300, 420, 1), (200, 3000, 3), (60, 500, 2), (500, 900, 2)][seed % 4]
    ids = random.permutation(size) * 3 - 100
    endpoints = ids[(random.random((edges, 2)) ** skew * size).astype(int)].tolist()
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(ids.tolist())
    weights = random.uniform(0.1, 5, edges).tolist()
    graph.add_weighted_edges_from((u, v, w) for (u, v), w in zip(endpoints, weights, strict=True))
    return graph


def remove_self_loops(graph, kind):
    simple = kind(graph)
    simple.remove_edges_from(list(nx.selfloop_edges(simple)))
    return simple


def propagate_labels(graph, iteration_count):
    labels = {vertex: vertex for vertex in graph}
    for _ in range(iteration_count):
        votes = collections.defaultdict(collections.Counter)
        for u, v in graph.edges():
            votes[v][labels[u]] += 1
            votes[u][labels[v]] += graph.is_directed() or u != v
        labels |= {v: min(c, key=lambda label: (-c[label], label)) for v, c in votes.items()}
    return labels


def compute_clustering(graph):
    if not graph.is_directed():
        return nx.clustering(nx.Graph(graph))
    arcs, values = remove_self_loops(graph, nx.DiGraph), {}
    for vertex in arcs:
        neighbors = set(nx.all_neighbors(arcs, vertex))
        values[vertex] = arcs.subgraph(neighbors).number_of_edges() / max(
            1, len(neighbors) * (len(neighbors) - 1)
        )
    return values


def check_on_any_layout(graph, reference):
    directed = reference.is_directed()
    groups = (nx.strongly_connected_components if directed else nx.connected_components)(reference)
    strong = {vertex: min(group) for group in groups for vertex in group}
    for serial in (False, True):
        assert pregel.strongly_connected_components(graph, serial_finish=serial).to_dict() == strong

    landmarks = sorted(reference, key=reference.degree)[-2:]
    for weighted in (False, True):
        actual = pregel.landmark_distances(graph, landmarks, weighted=weighted).to_dict()
        for landmark in landmarks:
            lengths = nx.shortest_path_length(
                reference, landmark, weight="weight" if weighted else None
            )
            column = {vertex: row[f"distance_{landmark}"] for vertex, row in actual.items()}
            assert column == dict.fromkeys(reference) | lengths


def check_neighborhoods(graph, reference):
    simple = remove_self_loops(reference, nx.Graph)
    assert pregel.triangles(graph).to_dict() == nx.triangles(simple)
    assert pregel.clustering(graph).to_dict() == pytest.approx(compute_clustering(reference))
    assert pregel.core_number(graph).to_dict() == nx.core_number(simple)
    for iteration_count in (0, 1, 4, 25):
        labels = pregel.label_propagation(graph, iterations=iteration_count).to_dict()
        assert labels == propagate_labels(reference, iteration_count)

    if reference.is_directed():
        in_degrees, out_degrees = reference.in_degree, reference.out_degree
    else:
        in_degrees = out_degrees = {
            v: d - reference.number_of_edges(v, v) for v, d in reference.degree
        }
    degrees = {v: {"in_degree": in_degrees[v], "out_degree": out_degrees[v]} for v in reference}
    assert pregel.degrees(graph).to_dict() == degrees


@pytest.mark.parametrize("directed", [True, False], ids=["directed", "undirected"])
@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, {"threads": 1, "partitioner": "range", "partitions": 1}),
        (1, {"threads": 3, "partitioner": "random", "partitions": 7}),
        (2, {"threads": 8, "partitioner": "2d", "partitions": 4}),
        (3, {}),
        pytest.param(
            5,
            {"workers": 2, "threads": 2, "partitioner": "dbh", "partitions": 5},
            marks=pytest.mark.slow,
        ),
    ],
    ids=str,
)
def test_algorithms_agree_before_and_after_repartitioning(seed, options, directed):
    reference = generate_graph(seed, directed)
    with pregel.load(reference, **options) as graph:
        check_on_any_layout(graph, reference)
        graph.repartition("hdrf", 3)
        check_on_any_layout(graph, reference)
        check_neighborhoods(graph, reference)


def test_algorithms_see_added_edges():
    reference, more = generate_graph(2, True), generate_graph(6, True)
    with pregel.load(reference) as graph:
        check_neighborhoods(graph, reference)
        graph.add_edges(more)
        reference.add_nodes_from(more)
        reference.add_edges_from(more.edges(data=True))
        check_neighborhoods(graph, reference)


def test_weighted_triangle_sums_in_many_batches(monkeypatch):
    monkeypatch.setattr(enumeration, "BATCH_EDGES", 16)
    reference = generate_graph(2, True)
    sides = collections.Counter()
    for u, v, weight in reference.edges(data="weight"):
        sides[frozenset((u, v))] += weight
    simple = remove_self_loops(reference, nx.Graph)
    expected = {
        v: sum(
            sides[frozenset((v, a))] * sides[frozenset((v, b))] / sides[frozenset((a, b))]
            for a, b in itertools.combinations(simple[v], 2)
            if simple.has_edge(a, b)
        )
        for v in simple
    }
    with pregel.load(reference, threads=3) as graph:
        for debug in (False, True):
            actual = pregel.aggregate_triangles(
                graph, lambda a, b, c: a * b / c, weighted=True, debug=debug
            )
            assert actual.select("total").to_dict() == pytest.approx(expected, rel=1e-9)
            assert actual.select("neighbors").to_dict() == dict(simple.degree)


def test_cores_can_count_both_directions():
    reference = remove_self_loops(generate_graph(1, True), nx.DiGraph)
    with pregel.load(reference) as graph:
        assert pregel.core_number(graph, simple=False).to_dict() == nx.core_number(reference)


def test_pagerank_with_dangling_and_initial_distributions():
    reference = generate_graph(0, True)
    first, second, third = list(reference)[:3]
    values = {"personalization": {first: 1, second: 3}, "dangling": {third: 2, first: 1}}
    expected = nx.pagerank(reference, tol=1e-15, max_iter=1000, **values)
    with pregel.load(reference) as graph:
        resumed = pregel.pagerank(graph, initial=expected, **values)
    assert resumed.to_dict() == pytest.approx(expected, abs=1e-11)
    assert resumed.report.supersteps == 1
