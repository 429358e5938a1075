"""Centralities against NetworkX, igraph and dense linear algebra."""

import random
from functools import partial

import igraph
import networkx as nx
import numpy as np
import pytest
from fault_injection import stop_after_superstep

import pregel
from pregel.algorithms import landmarks
from pregel.algorithms.personalized_pagerank import algorithm as personalized_pagerank

RANDOM = np.random.default_rng(1)
VERTEX_COUNT = 70
# Has parallel edges, self-loops, vertices without out-edges, and isolated vertices.
ENDPOINTS = np.stack([RANDOM.integers(60, size=300), RANDOM.integers(66, size=300)], axis=1)
WEIGHTS = RANDOM.integers(1, 4, len(ENDPOINTS)).astype(float)


def load_graph(directed, weights=WEIGHTS, **options):
    edges = {"src": ENDPOINTS[:, 0], "dst": ENDPOINTS[:, 1], "weight": weights}
    return pregel.load(edges, vertices=np.arange(VERTEX_COUNT), directed=directed, **options)


def build_networkx_graph(directed):
    graph = nx.empty_graph(VERTEX_COUNT, nx.MultiDiGraph if directed else nx.MultiGraph)
    graph.add_weighted_edges_from(zip(*ENDPOINTS.T.tolist(), WEIGHTS, strict=True))
    return graph


def get_dominant_eigenvector(matrix):
    values, vectors = np.linalg.eig(matrix)
    return abs(vectors[:, values.real.argmax()])


@pytest.fixture(scope="module", params=[True, False], ids=["directed", "undirected"])
def graph(request):
    with load_graph(request.param, partitioner="2d", partitions=4) as loaded:
        yield loaded


@pytest.fixture
def matrix(graph):
    return nx.to_numpy_array(build_networkx_graph(graph.directed))


def test_eigenvector_centrality(graph, matrix):
    result = pregel.eigenvector_centrality(graph, tol=1e-11).to_numpy("eigenvector")
    np.testing.assert_allclose(result, get_dominant_eigenvector(matrix.T), atol=1e-9)


def test_hits(graph, matrix):
    result = pregel.hits(graph, tol=1e-12)
    for name, product in (("hub", matrix @ matrix.T), ("authority", matrix.T @ matrix)):
        expected = get_dominant_eigenvector(product)
        np.testing.assert_allclose(result.to_numpy(name), expected / expected.sum(), atol=1e-9)


def test_katz_centrality(graph, matrix):
    beta = RANDOM.normal(size=VERTEX_COUNT)
    expected = np.linalg.solve(np.eye(VERTEX_COUNT) - 0.03 * matrix.T, beta)
    result = pregel.katz_centrality(graph, alpha=0.03, beta=dict(enumerate(beta)), tol=1e-12)
    np.testing.assert_allclose(result.to_numpy("katz"), expected / np.linalg.norm(expected))
    with pytest.raises(pregel.ConvergenceError, match="diverges with alpha=1,"):
        pregel.katz_centrality(graph, alpha=1)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scale_of_weights_does_not_matter(graph, scale):
    with load_graph(graph.directed, WEIGHTS * scale) as scaled:
        for function, name in (
            (pregel.eigenvector_centrality, "eigenvector"),
            (pregel.hits, "hub"),
        ):
            expected = function(graph).to_numpy(name)
            np.testing.assert_allclose(function(scaled).to_numpy(name), expected, atol=1e-12)


def test_eigenvector_converges_on_a_long_path():
    count = 300  # plain power iteration takes over 50,000 iterations
    edges = {"src": np.arange(count - 1), "dst": np.arange(1, count), "weight": np.ones(count - 1)}
    with pregel.load(edges, directed=False) as path:
        result = pregel.eigenvector_centrality(path, tol=1e-9, max_supersteps=1000)
    expected = np.sin(np.arange(1, count + 1) * np.pi / (count + 1))
    expected /= np.linalg.norm(expected)
    np.testing.assert_allclose(result.to_numpy("eigenvector"), expected, atol=1e-5)


@pytest.mark.parametrize(
    "oracle",
    [nx.star_graph(5), nx.cycle_graph(6), nx.karate_club_graph(), nx.lollipop_graph(10, 100)],
    ids=["bipartite", "regular", "karate", "lollipop"],
)
def test_krylov_methods_stop_at_rounding_error(oracle):
    adjacency = nx.to_numpy_array(oracle, weight=None)
    identity, limit = np.eye(len(oracle)), 1 / np.linalg.eigvalsh(adjacency)[-1]
    with pregel.load([(*edge, 1.0) for edge in oracle.edges], weight=3, directed=False) as loaded:
        result = pregel.eigenvector_centrality(loaded, tol=1e-20).to_numpy("eigenvector")
        np.testing.assert_allclose(result, get_dominant_eigenvector(adjacency), atol=1e-12)
        katz = pregel.katz_centrality(loaded, alpha=0.999 * limit, tol=1e-16, normalized=False)
        expected = np.linalg.inv(identity - 0.999 * limit * adjacency).sum(axis=1)
        np.testing.assert_allclose(katz.to_numpy("katz"), expected, rtol=1e-8)
        for alpha in (limit, 1.001 * limit):
            with pytest.raises(pregel.ConvergenceError):
                pregel.katz_centrality(loaded, alpha=alpha)


def test_krylov_methods_agree_across_layouts():
    edges = [(*edge, 1.0) for edge in nx.watts_strogatz_graph(500, 4, 0.02, seed=1).edges]
    results = []
    for partition_count in (1, 4):
        options = {"directed": False, "partitioner": "2d", "partitions": partition_count}
        with pregel.load(edges, weight=3, **options) as loaded:
            results.append([
                pregel.eigenvector_centrality(loaded).to_numpy("eigenvector"),
                pregel.hits(loaded).to_numpy("authority"),
                pregel.katz_centrality(loaded, alpha=0.23).to_numpy("katz"),
            ])  # fmt: skip
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10 * expected.max())


def test_eigenvector_of_an_acyclic_graph_is_at_its_sink():
    with pregel.load([(index, index + 1, 1.0) for index in range(30)], weight=3) as path:
        result = pregel.eigenvector_centrality(path).to_numpy("eigenvector")
    np.testing.assert_allclose(result, np.arange(31) == 30, atol=1e-5)


def test_complex_eigenvalues_do_not_defeat_momentum():
    edges = [(index, (index + 1) % 12, 1.0 + index) for index in range(12)]
    with pregel.load(edges, weight=3) as cycle:
        result = pregel.eigenvector_centrality(cycle, tol=1e-10).to_numpy("eigenvector")
    expected = get_dominant_eigenvector(np.roll(np.diag(np.arange(1.0, 13)), 1, axis=1).T)
    np.testing.assert_allclose(result, expected, atol=1e-8)


@pytest.mark.slow
def test_personalized_pagerank(graph):
    seed_sets = {"one": [3], "several": [1, 65, 69, 1], "isolated": [68]}
    ranks = pregel.personalized_pagerank(graph, seed_sets, tol=1e-12)
    top_rows = pregel.personalized_pagerank(graph, seed_sets, tol=1e-12, top=5).to_pandas()
    for name, seeds in seed_sets.items():
        expected = nx.pagerank(
            build_networkx_graph(graph.directed),
            personalization=dict.fromkeys(seeds, 1),
            tol=1e-14,
            max_iter=1000,
        )
        actual = ranks.to_numpy(f"pagerank_{name}")
        np.testing.assert_allclose(actual, list(expected.values()), atol=1e-10)
        top_ids = [index for index in np.argsort(-actual, kind="stable")[:5] if actual[index]]
        assert top_rows.query("seed_set == @name")["id"].tolist() == top_ids


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_exact_betweenness(graph, weighted):
    oracle = igraph.Graph(VERTEX_COUNT, ENDPOINTS, graph.directed)
    expected = oracle.betweenness(weights=WEIGHTS if weighted else None)
    result = pregel.betweenness_centrality(graph, weighted=weighted, normalized=False)
    np.testing.assert_allclose(result.to_numpy("betweenness"), expected)


@pytest.mark.slow
@pytest.mark.parametrize("endpoints", [False, True])
def test_sampled_betweenness(endpoints):
    oracle = nx.gnm_random_graph(50, 150, seed=0, directed=True)
    expected = nx.betweenness_centrality(oracle, k=20, seed=7, endpoints=endpoints)
    sources = random.Random(7).sample(list(oracle), 20)
    with pregel.load(list(oracle.edges)) as sampled:
        result = pregel.betweenness_centrality(sampled, sources=sources, endpoints=endpoints)
    assert result.to_dict() == pytest.approx(expected)


@pytest.mark.slow
def test_betweenness_switches_programs_at_a_deep_batch(tmp_path):
    oracle = nx.disjoint_union_all([nx.empty_graph(16), nx.star_graph(20), nx.ladder_graph(30)])
    expected = nx.betweenness_centrality(oracle, endpoints=True)
    with pregel.load(list(oracle.edges), vertices=list(oracle), directed=False) as loaded:
        with stop_after_superstep(50):  # in the second program
            pregel.betweenness_centrality(loaded, endpoints=True, checkpoint=tmp_path)
        result = pregel.betweenness_centrality(loaded, endpoints=True, checkpoint=tmp_path)
    assert result.report.runs[1].resumed_from == 50
    assert result.to_dict() == pytest.approx(expected)


@pytest.mark.slow
def test_results_are_the_same_on_two_actors():
    def compute_all(loaded):
        return [
            pregel.hits(loaded).to_numpy("hub"),
            pregel.eigenvector_centrality(loaded).to_numpy("eigenvector"),
            pregel.betweenness_centrality(loaded, k=20, seed=5).to_numpy("betweenness"),
            pregel.personalized_pagerank(loaded, [1, 2], top=9).to_numpy("id"),
        ]

    with load_graph(True) as local, load_graph(True, workers=2, partitions=4) as distributed:
        for actual, expected in zip(compute_all(distributed), compute_all(local), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (pregel.hits, {"tol": 0}, "tol must be above 0"),
        (pregel.hits, {"initial": [1]}, "initial must be a dict by id, not a list"),
        (pregel.katz_centrality, {"beta": {1: np.nan}}, "must be finite, not nan"),
        (pregel.betweenness_centrality, {"scale": 2}, "betweenness has no option scale"),
        (pregel.betweenness_centrality, {"sources": 1}, "sources must be a list of ids"),
        (pregel.betweenness_centrality, {"k": 71}, "k must be at most 70"),
        (pregel.betweenness_centrality, {"k": 1, "sources": [1]}, "cannot be combined"),
        (pregel.personalized_pagerank, {"seed_sets": {"a": []}}, "is empty"),
        (pregel.personalized_pagerank, {"seed_sets": {"a": {1: 0.5}}}, "must be a list of ids"),
        (pregel.personalized_pagerank, {"seed_sets": [[1, 2]]}, "name them in a dict"),
    ],
)
def test_invalid_arguments(graph, function, arguments, message):
    with pytest.raises(pregel.InputError, match=message):
        function(graph, **arguments)


@pytest.mark.parametrize(
    "run_algorithm",
    [
        lambda graph, ids: pregel.betweenness_centrality(graph, sources=ids, debug=True),
        lambda graph, ids: pregel.random_walks(graph, sources=ids, length=2),
        partial(pregel.landmark_distances, debug=True),
        partial(pregel.personalized_pagerank, iterations=1, debug=True),
    ],
)
def test_ids_may_be_an_arrow_column(run_algorithm):
    with pregel.load([(0, 1), (1, 2)]) as graph:
        ids = graph.get_vertices().to_arrow()["id"][:2]
        assert run_algorithm(graph, ids).to_arrow() == run_algorithm(graph, [0, 1]).to_arrow()


def test_betweenness_without_edges_in_debug_mode():
    with pregel.load(np.empty((0, 2), int), vertices=[1, 2]) as graph:
        assert pregel.betweenness_centrality(graph, debug=True).to_dict() == {1: 0, 2: 0}


@pytest.mark.slow
def test_sources_beyond_one_vector_take_further_runs(graph, monkeypatch):
    monkeypatch.setattr(personalized_pagerank, "_VECTOR_LENGTHS", (4,))
    monkeypatch.setattr(landmarks, "_BATCH_SIZES", (4,))
    sources, oracle = list(range(6)), build_networkx_graph(graph.directed)
    distances = pregel.landmark_distances(graph, sources)
    assert [run.program for run in distances.report.runs] == ["landmarks", "bfs", "bfs"]
    lengths = pregel.landmark_distances(graph, sources, weighted=True)
    for source in sources:
        expected = dict.fromkeys(oracle) | nx.shortest_path_length(oracle, source)
        assert distances.select(f"distance_{source}").to_dict() == expected
        expected |= nx.shortest_path_length(oracle, source, weight="weight")
        assert lengths.select(f"distance_{source}").to_dict() == expected
    ranks = pregel.personalized_pagerank(graph, sources)
    top_rows = pregel.personalized_pagerank(graph, sources, top=1).to_arrow().to_pylist()
    assert [row["pagerank"] for row in top_rows] == [
        ranks.to_numpy(f"pagerank_{source}").max() for source in sources
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "run_algorithm",
    [
        partial(pregel.betweenness_centrality, k=20),
        partial(pregel.personalized_pagerank, seed_sets=[1, 2]),
        pregel.hits,
    ],
    ids=["betweenness", "personalized", "hits"],
)
def test_checkpoints_and_debug_give_the_same_result(run_algorithm, tmp_path):
    with load_graph(True) as graph:
        expected = run_algorithm(graph).to_pandas()
        for superstep in range(1, 12):  # which covers each stage of betweenness
            with stop_after_superstep(superstep):
                run_algorithm(graph, checkpoint=tmp_path)
        resumed = run_algorithm(graph, checkpoint=tmp_path)
        assert resumed.report.runs[0].resumed_from == 11
        for result in (resumed, run_algorithm(graph, debug=True)):
            np.testing.assert_allclose(result.to_pandas(), expected, rtol=1e-9, atol=1e-15)
