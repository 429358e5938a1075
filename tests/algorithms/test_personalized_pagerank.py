"""Batched PageRanks against a direct solver, on worst cases for acceleration and rounding."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import pregel

GENERATOR = np.random.default_rng(3)
SEED_SETS = {"first": [0], "last": [199], "several": [1, 2, 100]}
PATH = np.array([(index, index + 1) for index in range(199)])
STAR = np.array([(0, leaf) for leaf in range(1, 20_000)])
SHAPES = {
    "path": PATH,
    "cycle": np.r_[PATH, [(199, 0)]],
    "triangles": np.array([(index, index // 3 * 3 + (index + 1) % 3) for index in range(201)]),
    "two-way path": np.r_[PATH, PATH[:, ::-1]],
    "two-way star": np.r_[STAR, STAR[:, ::-1]],  # one vertex receives every step
    "self-loops": np.array([(index, index) for index in range(200)]),
    "parallel edges": np.r_[PATH, np.repeat([(0, 100), (100, 0)], 5000, axis=0)],
    "sparse random": np.r_[GENERATOR.integers(400, size=(500, 2)), PATH[[0, 1, 100, 198]]],
    "dense random": GENERATOR.integers(200, size=(6000, 2)),
}


def solve_ranks(edges, seeds, damping):
    vertex_count = edges.max() + 1
    weights = 1 / np.bincount(edges[:, 0])[edges[:, 0]]
    transition = scipy.sparse.csc_array((weights, edges.T[::-1]), (vertex_count, vertex_count))
    system = scipy.sparse.eye_array(vertex_count, format="csc") - damping * transition
    ranks = scipy.sparse.linalg.spsolve(system, np.isin(np.arange(vertex_count), seeds) * 1.0)
    return ranks / ranks.sum()


def load_shape(name, **options):
    return pregel.load(SHAPES[name], vertices=np.arange(SHAPES[name].max() + 1), **options)


def get_columns(result):
    return np.array([result.to_numpy(f"pagerank_{name}") for name in SEED_SETS])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("tol", [1e-6, 1e-11], ids=["fixed-point", "float64"])
def test_error_is_within_the_bound_of_power_iteration(shape, tol):
    with load_shape(shape) as graph:
        for damping in (0, 0.3, 0.85, 0.99):
            result = pregel.personalized_pagerank(graph, SEED_SETS, damping=damping, tol=tol)
            assert ("fixed-point" in result.report.runs[0].profile_key) == (tol == 1e-6)
            for ranks, seeds in zip(get_columns(result), SEED_SETS.values(), strict=True):
                expected = solve_ranks(SHAPES[shape], seeds, damping)
                assert abs(ranks - expected).sum() < tol / (1 - damping)
                assert ranks.min() >= 0
                assert ranks.sum() == pytest.approx(1, abs=1e-12)
                assert not ranks[expected == 0].any()


@pytest.mark.parametrize("shape", ["sparse random", "dense random", "two-way star"])
def test_fixed_point_ranks_do_not_depend_on_the_layout(shape):
    columns = []
    for partition_count in (1, 5):
        with load_shape(shape, partitioner="random", partitions=partition_count) as graph:
            columns.append(get_columns(pregel.personalized_pagerank(graph, SEED_SETS)))
    np.testing.assert_allclose(*columns, rtol=1e-12)


@pytest.mark.parametrize("damping", [0.85, 1])
@pytest.mark.parametrize("iterations", [0, 1, 9])
def test_iterations_are_those_of_pagerank(damping, iterations):
    options = {"damping": damping, "iterations": iterations}
    with load_shape("sparse random") as graph:
        result = pregel.personalized_pagerank(graph, SEED_SETS, **options)
        for ranks, seeds in zip(get_columns(result), SEED_SETS.values(), strict=True):
            start = dict.fromkeys(seeds, 1)
            expected = pregel.pagerank(graph, personalization=start, initial=start, **options)
            np.testing.assert_allclose(ranks, expected.to_numpy("pagerank"), atol=1e-15)


@pytest.mark.parametrize(
    ("shape", "max_supersteps"),  # power iteration takes 79, 90 and 9
    [("two-way path", 40), ("two-way star", 40), ("dense random", 12)],
)
def test_slow_sets_are_accelerated(shape, max_supersteps):
    with load_shape(shape) as graph:
        assert pregel.personalized_pagerank(graph, SEED_SETS).report.supersteps <= max_supersteps


def test_momentum_shortens_undirected_personalized_pagerank():
    edges = [(index, index + 1, 1.0) for index in range(200)]
    with pregel.load(edges, weight=3, directed=False) as path:
        result = pregel.personalized_pagerank(path, [0, 100], tol=1e-7)
        expected = pregel.personalized_pagerank(path, [0, 100], iterations=200)
    assert result.report.supersteps < 40  # power iteration takes 79 even with tol=1e-6
    for name in ("pagerank_0", "pagerank_100"):
        assert result.to_numpy(name).min() >= 0
        assert abs(result.to_numpy(name) - expected.to_numpy(name)).sum() < 1e-6


@pytest.mark.parametrize("degree", [3, 5, 8, 16])
def test_complex_eigenvalues_cost_few_supersteps_over_power_iteration(degree):
    edges = np.random.default_rng(degree).integers(30_000, size=(30_000 * degree, 2))
    seed = int(edges[0, 0])
    with pregel.load(edges) as graph:
        plain_count = pregel.pagerank(graph, personalization={seed: 1}).report.supersteps
        assert pregel.personalized_pagerank(graph, [seed]).report.supersteps <= 1.3 * plain_count


@pytest.mark.parametrize(("damping", "max_supersteps"), [(0.99, 130), (0.9999, 1300)])
def test_undirected_graphs_keep_momentum_at_high_damping(damping, max_supersteps):
    binary_tree = [(index // 2, index) for index in range(1, 200)]
    for edges in (PATH, binary_tree):
        with pregel.load(edges, directed=False) as graph:
            result = pregel.personalized_pagerank(graph, SEED_SETS, damping=damping)
        assert result.report.supersteps <= max_supersteps


@pytest.mark.parametrize("shape", ["sparse random", "dense random"])
def test_tolerance_below_the_precision_of_floats_is_reached(shape):
    with load_shape(shape) as graph:
        ranks = pregel.personalized_pagerank(graph, [0], tol=1e-20).to_numpy("pagerank_0")
    np.testing.assert_allclose(ranks, solve_ranks(SHAPES[shape], [0], 0.85), atol=1e-14)


def test_unreached_vertices_are_skipped():
    with load_shape("triangles") as graph:
        records = pregel.personalized_pagerank(graph, [0]).report.runs[0].records
    assert records["apply_vertices"][records["superstep"] > 0].max() == 3
