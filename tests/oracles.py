"""Test graphs, and their expected results from NumPy and NetworkX."""

import networkx as nx
import numpy as np

import pregel

ITERATION_COUNT = 12
# Has many components, and is large enough for snapshots and results to go to Ray's object store.
EDGES = np.random.default_rng(0).integers(60_000, size=(45_000, 2))
SMALL_EDGES = EDGES[:300] % 200


def run_pagerank(graph, **options):
    return pregel.pagerank(graph, iterations=ITERATION_COUNT, **options)


def compute_ranks(edges, iteration_count=ITERATION_COUNT):
    """Return the sorted ids and their ranks after power iteration in plain NumPy."""
    ids, endpoints = np.unique(edges, return_inverse=True)
    (src, dst), count = endpoints.T, len(ids)
    degrees, ranks = np.bincount(src, minlength=count), np.full(count, 1 / count)
    for _ in range(iteration_count):
        received = np.bincount(dst, ranks[src] / degrees[src], count)
        ranks = 0.85 * received + (0.15 + 0.85 * ranks[degrees == 0].sum()) / count
    return ids, ranks


def check_ranks(table, edges=EDGES, iteration_count=ITERATION_COUNT):
    ids, ranks = compute_ranks(edges, iteration_count)
    np.testing.assert_array_equal(table["id"], ids)
    np.testing.assert_allclose(table["pagerank"], ranks, rtol=1e-9)


def compute_components(edges):
    """Return the smallest id of each vertex's component."""
    components = nx.connected_components(nx.Graph(edges.tolist()))
    return {
        vertex: label for members in components for label in [min(members)] for vertex in members
    }


def compute_distances(edges, source):
    """Return each vertex's undirected hop count from `source`, or None."""
    graph = nx.Graph(edges.tolist())
    return dict.fromkeys(graph) | nx.single_source_shortest_path_length(graph, source)
