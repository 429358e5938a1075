import copy
import json
import os
import pickle
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from unittest.mock import Mock

import networkx as nx
import pytest

import pregel
from pregel import networkx_backend

pytestmark = pytest.mark.filterwarnings("ignore:Note. conversions to backend graphs")

SUITES = [
    "centrality.tests.test_betweenness_centrality",
    "centrality.tests.test_eigenvector_centrality",
    "centrality.tests.test_katz_centrality",
    "community.tests.test_leiden",
    "community.tests.test_quality",
    "components.tests.test_connected",
    "components.tests.test_strongly_connected",
    "components.tests.test_weakly_connected",
    "link_analysis.tests.test_hits",
    "link_analysis.tests.test_pagerank",
    "shortest_paths.tests.test_generic",
    "shortest_paths.tests.test_unweighted",
    "shortest_paths.tests.test_weighted",
    "tests.test_cluster",
    "tests.test_core",
    "tests.test_dag",
    "tests.test_walks",
]
MIN_PASS_COUNT = 200  # tests that call the backend, in NetworkX 3.7


@pytest.mark.slow
def test_networkx_test_suite_passes_for_every_function(tmp_path):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("NETWORKX_")
    } | {
        "NETWORKX_TEST_BACKEND": "pregel",
        "PASS_COUNTS_PATH": str(tmp_path / "passes.json"),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    modules = [f"networkx.algorithms.{suite}" for suite in SUITES]
    options = ["-q", "-p", "counting_plugin", "-p", "no:cacheprovider", "--pyargs"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *modules],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    pass_counts = json.loads((tmp_path / "passes.json").read_text())
    assert set(networkx_backend.__all__) - set(pass_counts) == set()
    assert pass_counts["total"] >= MIN_PASS_COUNT


@pytest.mark.slow
def test_importing_networkx_does_not_import_the_backend():
    code = (
        "import sys, networkx; assert 'pregel' in networkx.utils.backends.backends; "
        "assert not {'pregel', 'numba', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def make_heterogeneous_graph(graph_class):
    """Return a graph with mutually incomparable nodes, and some edges without attributes."""
    nodes = [
        *range(10),
        *"abcdefghij",
        *((n, n) for n in range(10)),
        frozenset([1]),
        2.5,
        b"a",
        len,
    ]
    topology = nx.gnm_random_graph(len(nodes), 70, seed=3, directed=graph_class().is_directed())
    graph = graph_class(nx.relabel_nodes(topology, dict(enumerate(nodes))))
    for index, (*_, data) in enumerate(graph.edges(data=True)):
        data.update({"weight": index % 7 + 1, "cost": index / 9} if index % 5 else {})
    if graph.is_multigraph():
        graph.add_edges_from([(0, "a", {"weight": 2}), (0, "a"), ("b", "b", {"weight": 3})])
    return graph


def get_asymmetric_weight(u, v, data):
    return None if u == "c" else 1.5 + isinstance(v, str)


CALLS = [
    ("pagerank", {}),
    ("pagerank", {"weight": "cost", "alpha": 0.6, "personalization": {0: 1, "absent": 5, "a": 2}}),
    ("pagerank", {"weight": None, "nstart": {1: 3}, "dangling": {2: 1}}),
    ("pagerank", {"max_iter": 2}),
    ("connected_components", {}),
    ("weakly_connected_components", {}),
    ("number_strongly_connected_components", {}),
    ("triangles", {}),
    ("triangles", {"nodes": (1, 1)}),
    ("clustering", {}),
    ("clustering", {"weight": "cost", "nodes": [0, "a", "absent", 2.5]}),
    ("average_clustering", {"weight": "weight", "count_zeros": False}),
    ("core_number", {}),
    ("single_source_shortest_path_length", {"source": "a", "cutoff": 1.5}),
    ("single_source_shortest_path_length", {"source": "absent"}),
    ("single_source_dijkstra_path_length", {"source": "a", "cutoff": 9}),
    ("single_source_dijkstra_path_length", {"source": 0, "weight": get_asymmetric_weight}),
    ("shortest_path_length", {"target": len, "weight": "cost"}),
    ("shortest_path_length", {"target": 3, "weight": get_asymmetric_weight}),
    ("shortest_path_length", {"source": 0, "target": "absent"}),
    ("shortest_path_length", {"weight": "weight"}),
    ("single_source_dijkstra_path_length", {"source": "a", "weight": None}),
    ("ancestors", {"source": 2.5}),
]


def get_outcome(name, graph, options):
    try:
        result = getattr(nx, name)(graph, **options)
        return list(result) if hasattr(result, "__next__") else result
    except nx.NetworkXException as error:
        return f"{type(error).__name__}: {error.args[-1]}"


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_results_and_errors_match_networkx(graph_class):
    graph = make_heterogeneous_graph(graph_class)
    for name, options in CALLS:
        expected = get_outcome(name, graph, options)
        if isinstance(expected, dict | float):
            expected = pytest.approx(expected, rel=1e-9)
        assert get_outcome(name, graph, options | {"backend": "pregel"}) == expected, (
            name,
            options,
        )


def test_integer_weights_give_sorted_integer_lengths():
    lengths = nx.single_source_dijkstra_path_length(
        make_heterogeneous_graph(nx.Graph), "a", backend="pregel"
    )
    assert {type(length) for length in lengths.values()} == {int}
    assert list(lengths.values()) == sorted(lengths.values())


def test_graph_can_be_mutated_and_copied_after_a_call():
    graph = nx.path_graph(3)
    assert nx.is_connected(graph, backend="pregel")
    for other in (pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph), graph):
        assert nx.is_connected(other, backend="pregel")
        other.add_node("isolated")
        assert not nx.is_connected(other, backend="pregel")


@pytest.mark.parametrize(
    "make_view",
    [
        lambda graph: graph.subgraph(range(4)),
        lambda graph: graph.edge_subgraph(graph.edges),
        lambda graph: graph.copy(as_view=True),
        lambda graph: nx.restricted_view(graph, [4], []).subgraph(range(3)),
    ],
)
def test_view_follows_changes_to_its_graph(make_view):
    graph = nx.path_graph(5)
    view = make_view(graph)
    assert nx.is_connected(view, backend="pregel")
    graph.remove_edge(1, 2)
    assert not nx.is_connected(view, backend="pregel")


def test_subclass_that_does_not_clear_the_cache_is_read_again():
    class UncachedGraph(nx.Graph):
        def disconnect(self, u, v):
            del self._adj[u][v], self._adj[v][u]

    graph = nx.path_graph(3, UncachedGraph)
    assert nx.is_connected(graph, backend="pregel")
    graph.disconnect(0, 1)
    assert not nx.is_connected(graph, backend="pregel")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pagerank", {}),
        ("clustering", {"weight": "weight"}),
        ("single_source_dijkstra_path_length", {"source": 1}),
    ],
)
def test_edge_attributes_are_read_again_on_every_call(name, options):
    graph, function = nx.complete_graph(4), getattr(nx, name)
    for attributes in ({}, {"weight": 5}, {"weight": 0.5}, {}):
        graph[1][2].clear()
        graph[1][2].update(attributes)
        expected = function(graph, **options)
        assert function(graph, **options, backend="pregel") == pytest.approx(expected)


def test_unchanged_graph_is_loaded_once_per_weighting(monkeypatch):
    monkeypatch.setattr(pregel, "load", load := Mock(wraps=pregel.load))
    graph = nx.les_miserables_graph()
    for _ in range(2):
        nx.pagerank(graph, backend="pregel")
        nx.is_connected(graph, backend="pregel")
    assert load.call_count == 2


@pytest.mark.parametrize(
    "weight",
    [
        -1,
        float("inf"),
        Fraction(1, 3),
        Decimal("0.1"),
        2**60 + 1,
        pytest.param(10**400, id="huge"),
        1e308,
    ],
)
@pytest.mark.parametrize("weight_option", ["weight", lambda u, v, data: data["weight"]])
def test_unsupported_weights_are_declined_before_iteration(weight, weight_option):
    graph = nx.DiGraph([(0, 1, {"weight": weight}), (1, 2, {"weight": weight})])
    options = {"weight": weight_option, "method": "bellman-ford" if weight < 0 else "dijkstra"}
    expected = list(nx.shortest_path_length(graph, **options))
    with pytest.raises(NotImplementedError):
        nx.shortest_path_length(graph, **options, backend="pregel")
    with nx.config.backend_priority(algos=["pregel"]):
        assert list(nx.shortest_path_length(graph, **options)) == expected


@pytest.mark.parametrize("weight", [-1, float("inf"), Fraction(1, 3), 2**60])
def test_unsupported_weights_are_declined_for_one_source(weight):
    graph = nx.DiGraph([(0, 1, {"weight": weight})])
    with pytest.raises(NotImplementedError):
        nx.dijkstra_path_length(graph, 0, 1, backend="pregel")
