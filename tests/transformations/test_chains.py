"""Seeded chains of transformations, compared with the same steps on Python lists and NetworkX."""

import random
from collections import Counter
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from fault_injection import inject_fault, kill_idle_worker

import pregel
from pregel.algorithms.registry import ALGORITHMS, run_algorithm

ID_FORMATS = {
    "integer": lambda number: number * 7 - 100,
    "text": lambda number: f"v{number}",
    "composite": lambda number: (f"k{number % 3}", number),
}


@dataclass(frozen=True)
class Model:
    """A graph as plain values. Each vertex has a dict of columns, and each edge is a tuple."""

    vertices: dict
    edges: list  # of (src, dst, weight, kind)
    directed: bool
    has_kinds: bool = True

    def to_networkx(self):
        graph = nx.MultiDiGraph() if self.directed else nx.MultiGraph()
        graph.add_nodes_from(self.vertices)
        graph.add_weighted_edges_from(edge[:3] for edge in self.edges)
        return graph


def to_id_array(ids):
    return pa.array([{"key": v[0], "number": v[1]} if isinstance(v, tuple) else v for v in ids])


def to_hashable(value):
    return tuple(value.values()) if isinstance(value, dict) else value


def load_random_graph(rng, id_format, directed, **options):
    ids = [ID_FORMATS[id_format](number) for number in range(60)]
    edges = [
        (*rng.choices(ids[:55], k=2), float(rng.randint(1, 9)), rng.choice(["a", "b", "c", None]))
        for _ in range(400)
    ]
    src, dst, weights, kinds = zip(*edges, strict=True)
    table = pa.table(
        {"src": to_id_array(src), "dst": to_id_array(dst), "weight": weights, "kind": kinds}
    )
    vertices = pa.table({"id": to_id_array(ids)})
    graph = pregel.load(
        table, vertices=vertices, edge_values=["kind"], directed=directed, **options
    )
    return graph, Model({vertex: {} for vertex in ids}, edges, directed)


def filter_edges(rng, graph, model):
    if model.has_kinds and rng.random() < 0.5:
        edges = [edge for edge in model.edges if edge[3] not in ("a", None) or edge[2] > 6]
        expression = (pc.field("kind") != "a") | (pc.field("weight") > 6)
    else:
        edges = [edge for edge in model.edges if edge[2] != 3 and edge[0] != edge[1]]
        is_composite = isinstance(next(iter(model.vertices)), tuple)
        src, dst = (pc.field(name, *["number"] * is_composite) for name in ("src", "dst"))
        expression = (pc.field("weight") != 3) & (src != dst)
    return graph.filter_edges(expression), replace(model, edges=edges)


def join_column(rng, graph, model, values):
    """Join `values`, a dict by id, in random row order and under a new name."""
    name = f"column_{rng.randrange(10**9)}"
    ids = rng.sample(list(values), len(values))
    table = pa.table({"id": to_id_array(ids), name: [values[vertex] for vertex in ids]})
    vertices = {v: columns | {name: values.get(v)} for v, columns in model.vertices.items()}
    return graph.join_vertices(table), replace(model, vertices=vertices), name


def keep_vertices(model, kept):
    return replace(
        model,
        vertices={vertex: columns for vertex, columns in model.vertices.items() if vertex in kept},
        edges=[edge for edge in model.edges if edge[0] in kept and edge[1] in kept],
    )


def filter_vertices(rng, graph, model):
    scores = {vertex: rng.random() for vertex in list(model.vertices)[2:]}
    graph, model, name = join_column(rng, graph, model, scores)
    kept = {vertex for vertex, score in scores.items() if score > 0.15}
    return graph.filter_vertices(pc.field(name) > 0.15), keep_vertices(model, kept)


def keep_large_components(rng, graph, model):
    name = f"size_{rng.randrange(10**9)}"
    sizes = pregel.connected_components(graph, sizes=True).select(**{name: "size"})
    components = nx.connected_components(nx.Graph(model.to_networkx()))
    expected = {vertex: len(members) for members in components for vertex in members}
    vertices = {v: columns | {name: expected[v]} for v, columns in model.vertices.items()}
    kept = {vertex for vertex, size in expected.items() if size > 1}
    graph = graph.join_vertices(sizes).filter_vertices(pc.field(name) > 1)
    return graph, keep_vertices(replace(model, vertices=vertices), kept)


def contract_vertices(rng, graph, model):
    format_id = rng.choice([ID_FORMATS["integer"], ID_FORMATS["text"]])
    labels = {vertex: format_id(rng.randrange(50)) for vertex in model.vertices}
    graph, model, name = join_column(rng, graph, model, labels)
    weights = Counter()
    for src, dst, weight, _ in model.edges:
        pair = labels[src], labels[dst]
        weights[pair if model.directed else tuple(sorted(pair))] += weight
    edges = [(*pair, weight, None) for pair, weight in weights.items()]
    vertices = {label: {} for label in labels.values()}
    return graph.contract_vertices(name), Model(vertices, edges, model.directed, has_kinds=False)


def reverse_edges(rng, graph, model):
    edges = [(dst, src, *values) for src, dst, *values in model.edges]
    return graph.reverse_edges(), replace(model, edges=edges)


STEPS = [
    filter_edges,
    filter_edges,
    filter_vertices,
    keep_large_components,
    contract_vertices,
    reverse_edges,
]


def check_rows(graph, model):
    assert (graph.vertex_count, graph.edge_count) == (len(model.vertices), len(model.edges))
    rows = graph.get_vertices().to_arrow().to_pylist()
    assert [(to_hashable(row.pop("id")), row) for row in rows] == sorted(model.vertices.items())
    assert Counter(
        (to_hashable(row["src"]), to_hashable(row["dst"]), row["weight"], row.get("kind"))
        for row in graph.get_edges().to_arrow().to_pylist()
    ) == Counter(model.edges)


def label_by_minimum(components):
    return {vertex: min(members) for members in components for vertex in members}


def check_algorithms(graph, model):
    oracle, source = model.to_networkx(), max(model.vertices)
    simple = nx.Graph(oracle)
    simple.remove_edges_from(list(nx.selfloop_edges(simple)))
    unreached = dict.fromkeys(oracle)
    ranks = nx.pagerank(oracle, tol=1e-13, max_iter=1000)
    assert pregel.pagerank(graph, tol=1e-11).to_dict() == pytest.approx(ranks, abs=1e-9)
    components = label_by_minimum(nx.connected_components(simple))
    assert pregel.connected_components(graph).to_dict() == components
    hops = nx.single_source_shortest_path_length(oracle, source)
    assert pregel.bfs(graph, source).to_dict() == unreached | hops
    lengths = nx.single_source_dijkstra_path_length(oracle, source)
    assert pregel.shortest_paths(graph, source).to_dict() == unreached | lengths
    assert pregel.triangles(graph).to_dict() == nx.triangles(simple)
    assert pregel.core_number(graph).to_dict() == nx.core_number(simple)
    if model.directed:
        expected = label_by_minimum(nx.strongly_connected_components(oracle))
        assert pregel.strongly_connected_components(graph).to_dict() == expected
        assert pregel.degrees(graph).to_dict() == {
            v: {"in_degree": oracle.in_degree(v), "out_degree": oracle.out_degree(v)}
            for v in oracle
        }
    else:
        assert pregel.clustering(graph).to_dict() == pytest.approx(nx.clustering(simple))


def run_chain(seed, before_check=lambda graph: None, **options):
    rng = random.Random(seed)
    root, model = load_random_graph(rng, list(ID_FORMATS)[seed % 3], seed % 4 != 3, **options)
    with root:
        graph, root_model = root, model
        for step in rng.sample(STEPS, 4):
            if rng.random() < 0.6:  # a layout is transformed differently from edge lists
                graph.repartition(rng.choice(["random", "2d", "1d"]), rng.randint(1, 5))
            graph, model = step(rng, graph, model)
            check_rows(graph, model)
        before_check(graph)
        check_algorithms(graph, model)
        check_rows(graph, model)
        check_rows(root, root_model)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_chain_agrees_with_networkx_in_process(seed):
    run_chain(seed)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "workers"), [(20, 2), (21, 3)])
def test_chain_agrees_with_networkx_on_ray_after_a_lost_worker(seed, workers):
    run_chain(seed, kill_idle_worker, workers=workers)


@pytest.mark.slow
def test_worker_lost_during_a_transformation():
    rng = random.Random(0)
    root, model = load_random_graph(rng, "text", True, workers=2)
    with root:
        graph, model = keep_large_components(rng, root, model)
        inject_fault(graph, "pregel.worker.transformations.contract_chunks")
        graph, model = contract_vertices(rng, graph, model)
        assert graph.get_vertices().report.recoveries == 1
        check_rows(graph, model)


REQUIRED_OPTIONS = {
    "bfs": {"source": ("k1", 4)},
    "sssp": {"source": ("k1", 4)},
    "landmarks": {"landmarks": [("k1", 4), ("k2", 5)]},
    "personalized-pagerank": {"seed_sets": [("k1", 4)]},
    "katz": {"alpha": 0.01},
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_treats_a_subgraph_like_its_rows(name):
    root, _ = load_random_graph(random.Random(0), "composite", True)
    with root:
        root.repartition("2d", 4)
        subgraph = root.filter_vertices(pc.field("id", "number") > 3).filter_edges(
            pc.field("kind") != "a"
        )
        with pregel.load(subgraph.get_edges(), vertices=subgraph.get_vertices()) as loaded:
            actual, expected = (
                run_algorithm(graph, name, REQUIRED_OPTIONS.get(name, {})).to_arrow()
                for graph in (subgraph, loaded)
            )
    assert actual.schema == expected.schema
    for column, expected_column in zip(actual.columns, expected.columns, strict=True):
        if pa.types.is_floating(column.type):
            np.testing.assert_allclose(column, expected_column, rtol=1e-9, atol=1e-12)
        else:
            assert column == expected_column


@pytest.mark.parametrize("partitions", [1, 3])
def test_filters_compact_tiles_that_span_several_blocks(partitions):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(200_000, size=(2, 700_000))
    weights = rng.random(len(src))
    edges = pa.table({"src": src, "dst": dst, "weight": weights})
    with pregel.load(edges, vertices=np.arange(200_000)) as graph:
        graph.repartition("random", partitions)
        for bit in (1, 4):  # the second filter starts from tiles that are not aligned
            graph = graph.filter_vertices(pc.bit_wise_and(pc.field("id"), bit) == 0)
            graph = graph.filter_edges((pc.field("weight") > 0.1) | (pc.field("src") < 1000))
        is_kept = ((src | dst) & 5 == 0) & ((weights > 0.1) | (src < 1000))
        ids = np.flatnonzero(np.arange(200_000) & 5 == 0)
        with pregel.load(edges.filter(is_kept), vertices=ids) as expected:
            assert pregel.degrees(graph).to_arrow() == pregel.degrees(expected).to_arrow()
            for algorithm in (pregel.pagerank, pregel.connected_components):
                actual_values, expected_values = (
                    algorithm(g).to_arrow()[1] for g in (graph, expected)
                )
                np.testing.assert_allclose(actual_values, expected_values, rtol=1e-9)
