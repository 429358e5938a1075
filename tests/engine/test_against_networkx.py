"""Seeded random graphs under many layouts, against NetworkX."""

import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import get_handle

import partitioners
import pregel

PARTITIONER_NAMES = partitioners.names()
DAMPING = 0.3  # converges in few supersteps


def generate_edges(seed, vertices, count):
    random = np.random.default_rng(seed)
    ids = random.choice(10**12, vertices, replace=False) - 10**11
    src, dst = ids[(vertices * random.random((2, count)) ** 2).astype(int)]  # skewed degrees
    return pa.table({"src": src, "dst": dst, "weight": random.integers(0, 9, count) / 4}), ids


def compute_expected(table, ids, directed):
    network = nx.MultiDiGraph() if directed else nx.MultiGraph()
    network.add_nodes_from(ids.tolist())
    network.add_weighted_edges_from(zip(*table.to_pydict().values(), strict=True))
    source = int(ids[0])
    groups = nx.connected_components(network.to_undirected())
    unreached = dict.fromkeys(network)
    return source, {
        "pagerank": nx.pagerank(network, DAMPING, tol=1e-14 / len(network), max_iter=1000),
        "components": {v: label for group in groups for label in [min(group)] for v in group},
        "bfs": unreached | nx.shortest_path_length(network, source),
        "sssp": unreached | nx.single_source_dijkstra_path_length(network, source),
    }


def check_algorithms(graph, source, expected):
    ranks = pregel.pagerank(graph, damping=DAMPING, tol=1e-13).to_dict()
    assert ranks == pytest.approx(expected["pagerank"], rel=1e-9)
    for method in ("jump", "propagate"):
        assert pregel.connected_components(graph, method=method).to_dict() == expected["components"]
    assert pregel.bfs(graph, source).to_dict() == expected["bfs"]
    assert pregel.shortest_paths(graph, source).to_dict() == expected["sssp"]  # quarters are exact


@given(
    seed=st.integers(0, 2**32),
    vertices=st.integers(1, 150),
    count=st.integers(0, 400),
    directed=st.booleans(),
    partitioner=st.sampled_from([*PARTITIONER_NAMES, "auto"]),
    partitions=st.integers(1, 9),
    threads=st.integers(1, 3),
)
def test_small_graphs(seed, vertices, count, directed, partitioner, partitions, threads):
    table, ids = generate_edges(seed, vertices, count)
    layout = {"partitioner": partitioner, "partitions": partitions, "threads": threads}
    with pregel.load(table, vertices=ids, directed=directed, **layout) as graph:
        check_algorithms(graph, *compute_expected(table, ids, directed))


@pytest.mark.parametrize("directed", [True, False])
def test_results_are_independent_of_layout(workers, directed):
    table, ids = generate_edges(5, 3000, 9000)
    expected = compute_expected(table, ids, directed)
    with pregel.load(table, vertices=ids, directed=directed, workers=workers and 3) as graph:
        for partitioner, partitions in zip(
            PARTITIONER_NAMES, [2, 3, 4, 9, 5, 1, 7, 3, 4, 16, 2], strict=True
        ):
            graph.repartition(partitioner, partitions)
            check_algorithms(graph, *expected)


@pytest.mark.slow
def test_a_graph_of_several_tiles(workers):
    table, ids = generate_edges(6, 150_000, 200_000)
    with pregel.load(
        table, vertices=ids, workers=workers, partitioner="random", partitions=2
    ) as graph:
        assert graph.vertex_count > 2 * 2**16
        check_algorithms(graph, *compute_expected(table, ids, directed=True))


@pytest.mark.parametrize("partitioner", ["dbh", "ne", "auto"])
def test_add_edges_matches_a_fresh_load(workers, partitioner):
    table, ids = generate_edges(7, 500, 1500)
    with pregel.load(
        table[:500], vertices=ids[:50], workers=workers, partitioner=partitioner, partitions=3
    ) as graph:
        earlier = pregel.connected_components(graph)
        expected_rows = earlier.to_dict()
        for end in (1000, 1500):
            graph.add_edges(table[end - 500 : end])
            assert get_handle(graph).layout.edge_counts.sum() == end  # they joined the layout
            check_algorithms(graph, *compute_expected(table[:end], ids[:50], directed=True))
        assert earlier.to_dict() == expected_rows


@pytest.mark.slow
@pytest.mark.skipif("NUMBA_BOUNDSCHECK" in os.environ, reason="this is the run that it starts")
def test_kernels_pass_bounds_checks():
    selection = "test_small_graphs or (add_edges and in-process)"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", selection]
    process = subprocess.run(
        command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-3000:]
