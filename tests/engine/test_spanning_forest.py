"""A `connects` program under the default partitioner runs on stars, and needs no partitioning."""

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph

import pregel

VERTEX_COUNT = 150_000  # several tiles, and enough for a partition on each thread


def compute_labels(src, dst):
    matrix = coo_array((np.ones(len(src)), (src, dst)), (VERTEX_COUNT, VERTEX_COUNT))
    _, labels = csgraph.connected_components(matrix, directed=False)
    return np.unique(labels, return_index=True)[1][labels]


def generate_edges(shape):
    random = np.random.default_rng(3)
    ids = random.permutation(VERTEX_COUNT)
    match shape:
        case "path":
            return ids[:-1], ids[1:]
        case "two giants":
            src, dst = random.integers(VERTEX_COUNT // 2, size=(2, 2 * VERTEX_COUNT))
            offsets = np.arange(len(src)) // VERTEX_COUNT * (VERTEX_COUNT // 2)
            return ids[src + offsets], ids[dst + offsets]
        case "fragments":
            return random.integers(VERTEX_COUNT, size=(2, VERTEX_COUNT // 2))
    return random.integers(VERTEX_COUNT, size=(2, 10 * VERTEX_COUNT))


@pytest.mark.parametrize("shape", ["path", "two giants", "fragments", "connected"])
def test_components_match_scipy_before_and_after_partitioning(shape):
    src, dst = generate_edges(shape)
    weights = np.random.default_rng(4).random(len(src))
    edges, is_strong = {"src": src, "dst": dst, "weight": weights}, weights >= 0.3
    with pregel.load(edges, vertices={"id": np.arange(VERTEX_COUNT)}, threads=3) as graph:
        for _ in range(2):
            result = pregel.connected_components(graph)
            assert result.report.runs[0].layouts[0].partitioner == "spanning-forest"
            np.testing.assert_array_equal(result.to_arrow()[1], compute_labels(src, dst))
            np.testing.assert_array_equal(
                pregel.connected_components(graph, threshold=0.3).to_arrow()[1],
                compute_labels(src[is_strong], dst[is_strong]),
            )
            pregel.pagerank(graph, iterations=1)


def test_a_named_partitioner_is_used():
    with pregel.load([(1, 0), (2, 3)], partitioner="random", partitions=2) as graph:
        result = pregel.connected_components(graph)
    assert result.report.runs[0].layouts[0].partitioner == "random"
    assert result.to_dict() == {0: 0, 1: 0, 2: 2, 3: 2}


def test_the_contraction_runs_as_plain_python():
    with pregel.load([(5, 4), (2, 3), (4, 0), (0, 5)]) as graph:
        labels = pregel.connected_components(graph, debug=True).to_dict()
    assert labels == {0: 0, 2: 2, 3: 2, 4: 0, 5: 0}
