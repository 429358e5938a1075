"""Acceleration saves passes, and keeps every guarantee of power iteration."""

import numpy as np
import pytest
from fault_injection import stop_after_superstep

import pregel

VERTEX_COUNT = 400
_random, _ids = np.random.default_rng(5), np.arange(VERTEX_COUNT)
_sparse = _random.integers(VERTEX_COUNT, size=(2, VERTEX_COUNT))
SHAPES = {
    "sparse symmetric": (np.r_[_ids, _sparse[0]], np.r_[_sparse[0], _ids]),
    "short cycles": (_ids, _sparse[1]),
    "path": (_ids[:-1], _ids[1:]),
    "tree": (_ids[1:], _ids[1:] // 2),
}


def solve_exactly(src, dst, damping):
    matrix = np.zeros((VERTEX_COUNT, VERTEX_COUNT))
    np.add.at(matrix, (dst, src), 1)
    matrix[:, ~matrix.any(axis=0)] = 1
    system = np.eye(VERTEX_COUNT) - damping * matrix / matrix.sum(axis=0)
    return np.linalg.solve(system, np.full(VERTEX_COUNT, (1 - damping) / VERTEX_COUNT))


def load(shape, **options):
    return pregel.load(dict(zip(("src", "dst"), SHAPES[shape], strict=True)), **options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", ["anderson", "chebyshev"])
@pytest.mark.parametrize(("damping", "tol"), [(0.85, 1e-6), (0.99, 1e-4), (0.5, 1e-12)])
@pytest.mark.slow
def test_bound_sum_sign_and_agreement(shape, method, damping, tol):
    ranks = []
    for partition_count in (1, 5):
        with load(shape, partitioner="random", partitions=partition_count) as graph:
            result = pregel.pagerank(
                graph, damping=damping, tol=tol, initial={0: 1, 399: 2}, method=method
            )
            ranks.append(result.to_arrow()["pagerank"].to_numpy())
    error = np.abs(ranks[0] - solve_exactly(*SHAPES[shape], damping)).sum()
    assert error <= tol * damping / (1 - damping) + 1e-14
    assert ranks[0].sum() == pytest.approx(1, abs=1e-12)
    assert ranks[0].min() >= (1 - damping) / VERTEX_COUNT * (1 - 1e-15)
    np.testing.assert_allclose(*ranks, rtol=1e-9)


@pytest.mark.parametrize("method", ["anderson", "chebyshev"])
def test_it_needs_fewer_supersteps_than_power_iteration(method):
    with load("sparse symmetric") as graph:
        power = pregel.pagerank(graph, method="power")
        fixed = pregel.pagerank(graph, iterations=power.report.supersteps)
        accelerated = pregel.pagerank(graph, method=method)
    assert accelerated.report.supersteps < 0.6 * power.report.supersteps
    assert fixed.to_dict() == pytest.approx(power.to_dict(), rel=1e-12)


@pytest.mark.parametrize(
    ("shape", "method"), [("sparse symmetric", "chebyshev"), ("short cycles", "anderson")]
)
def test_the_default_method_resumes_with_its_history(shape, method, tmp_path):
    with load(shape) as graph:
        expected = pregel.pagerank(graph, method=method)
        with stop_after_superstep(6):
            pregel.pagerank(graph, checkpoint=tmp_path)
        resumed = pregel.pagerank(graph, checkpoint=tmp_path)
    assert resumed.report.runs[0].resumed_from == 6
    assert resumed.to_dict() == pytest.approx(expected.to_dict(), rel=1e-12)
