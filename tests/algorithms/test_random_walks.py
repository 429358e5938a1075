"""Random walks: they follow edges, have the right distribution, and depend only on the seed."""

import collections
import itertools

import numpy as np
import pytest
from scipy import stats

import pregel
from pregel.layout import adjacency

EDGES = [
    ("a", "b", 1.0), ("a", "b", 2.0), ("a", "c", 0.5), ("a", "a", 4.0), ("a", "d", 0.0),
    ("b", "a", 1.0), ("b", "c", 3.0), ("c", "a", 2.0), ("c", "e", 0.25), ("d", "e", 0.0),
]  # fmt: skip


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_steps_follow_the_transition_probabilities(directed, weighted):
    weights = collections.defaultdict(collections.Counter)
    for src, dst, weight in EDGES:
        for start, end in {(src, dst), (src, dst) if directed else (dst, src)}:
            weights[start] += {end: weight if weighted else 1}
    with pregel.load(EDGES, weight=3, directed=directed) as graph:
        rows = pregel.random_walks(graph, length=6, walks_per_vertex=2000, weighted=weighted)
    counts = collections.defaultdict(collections.Counter)
    for row in rows.to_arrow().to_pylist():
        walk = row["walk"]
        assert walk[0] == row["id"]
        assert len(walk) == 6 or not weights[walk[-1]]
        for start, end in itertools.pairwise(walk):
            counts[start][end] += 1
    for start, observed in counts.items():
        assert observed.keys() == weights[start].keys()
        expected = [
            weights[start][end] / weights[start].total() * observed.total() for end in observed
        ]
        assert (
            len(observed) == 1 or stats.chisquare(list(observed.values()), expected).pvalue > 1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_walks_depend_only_on_the_seed(weighted, monkeypatch):
    generator = np.random.default_rng(0)
    edges = {name: generator.integers(300, size=1200) for name in ("src", "dst", "weight")}
    shuffled = {name: column[::-1] for name, column in edges.items()}
    options = {"length": 9, "walks_per_vertex": 2, "weighted": weighted}
    with pregel.load(edges) as graph:
        expected = pregel.random_walks(graph, seed=1, **options).to_arrow()
        assert not pregel.random_walks(graph, seed=2, **options).to_arrow().equals(expected)
    monkeypatch.setattr(adjacency, "_MAX_CACHED_EDGES", 0)  # which presorts the edges
    monkeypatch.setattr(adjacency, "_MAX_CACHED_ROWS", 0)
    with pregel.load(shuffled, threads=3) as graph:
        assert pregel.random_walks(graph, seed=1, **options).to_arrow().equals(expected)
    with pregel.load(shuffled, workers=2) as graph:
        assert pregel.random_walks(graph, seed=1, **options).to_arrow().equals(expected)
        subset = pregel.random_walks(graph, seed=1, sources=[299, 5], **options).to_arrow()
    assert subset.to_pylist() == [row for row in expected.to_pylist() if row["id"] in (5, 299)]
