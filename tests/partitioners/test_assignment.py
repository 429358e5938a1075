"""Invariants of all partitioners, and the guarantees of each."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partitioners import Edges, Hybrid, assign, assign_shares, measure, names, resolve

STATEFUL = ["greedy", "hdrf", "ne"]
STATELESS = [name for name in names() if name != "rule" and resolve(name).stateless]
SMALL_GRAPHS = st.lists(st.tuples(st.integers(0, 15), st.integers(0, 15)), max_size=80)


@pytest.mark.parametrize("name", STATELESS + STATEFUL)
@given(SMALL_GRAPHS, st.sampled_from([1, 2, 3, 8, 65, 300, 65_535]), st.integers(1, 4))
def test_assignment_is_complete_and_deterministic(name, pairs, partitions, chunk_count):
    chunks = Edges.from_ids(*np.array(pairs, int).reshape(-1, 2).T).split(chunk_count)
    results = assign_shares(name, chunks, partitions)
    assert [len(assignment) for assignment in results] == [len(chunk.src) for chunk in chunks]
    assert all(
        assignment.dtype == np.uint16 and (assignment < partitions).all() for assignment in results
    )
    unpickled = cloudpickle.loads(cloudpickle.dumps(resolve(name)))
    with ThreadPoolExecutor(2) as pool:
        repeated = assign_shares(unpickled, chunks, partitions, map=pool.map)
    assert np.array_equal(np.concatenate(results), np.concatenate(repeated))


@pytest.mark.parametrize("name", STATELESS + STATEFUL)
def test_worker_may_have_no_edges(name, run_on_workers):
    first, empty = Edges.from_ids([5], [6]).split(2)
    futures = run_on_workers(name, [[], [empty], [first]], 8)
    assert [[len(assignment) for assignment in future.result()] for future in futures] == [
        [],
        [0],
        [1],
    ]


@pytest.mark.parametrize("name", STATELESS + STATEFUL)
def test_vertex_array_order_is_irrelevant(name, power_law_graph):
    order = np.random.default_rng(0).permutation(len(power_law_graph.keys))
    new_index = np.argsort(order)
    fields = ("keys", "numbers", "out_degree", "in_degree", "degree_before")
    shuffled = replace(
        power_law_graph,
        src=new_index[power_law_graph.src],
        dst=new_index[power_law_graph.dst],
        **{field: getattr(power_law_graph, field)[order] for field in fields},
    )
    assert np.array_equal(
        assign_shares(name, [power_law_graph], 6), assign_shares(name, [shuffled], 6)
    )


@pytest.mark.parametrize("name", STATELESS + STATEFUL)
def test_assignment_ignores_other_edges_only_if_stateless(name, power_law_graph):
    edges, stateless = power_law_graph, resolve(name).stateless
    (expected,) = assign_shares(name, [edges], 32)
    chunked = np.concatenate(assign_shares(name, edges.split(7), 32))
    assert np.array_equal(chunked, expected) or not stateless
    sample = replace(edges, src=edges.src[::-50], dst=edges.dst[::-50])
    assert np.array_equal(assign_shares(name, [sample], 32)[0], expected[::-50]) == stateless


@pytest.mark.parametrize("name", ["dbh", "hybrid", *STATEFUL])
@pytest.mark.parametrize("partitions", [2, 32, 300])
@pytest.mark.parametrize("stride", [1, 1024, 2**40])
def test_star_is_balanced_and_only_hub_is_replicated(name, partitions, stride):
    leaves = np.arange(1, 1 + 400 * partitions) * stride
    hub = np.zeros_like(leaves)
    cut = measure(leaves, hub, assign(leaves, hub, partitions, name), partitions)
    assert cut.replica_counts.sum() <= len(leaves) + partitions
    assert cut.edge_balance < 1.25  # five standard deviations of a uniform hash


@pytest.mark.parametrize("partitions", [2, 32, 256])
def test_dbh_is_balanced_when_degrees_tie(partitions):
    ring = np.arange(200_000)
    endpoints = ring, np.roll(ring, 1)
    assert (
        measure(*endpoints, assign(*endpoints, partitions, "dbh"), partitions).edge_balance < 1.12
    )


def test_dbh_spreads_heavy_vertices():
    # Otherwise one vertex of this clique would fill up to a third of a partition.
    clique = np.triu_indices(200, 1)
    assert measure(*clique, assign(*clique, 32, "dbh"), 32).edge_balance < 1.2


def test_hybrid_colocates_in_edges_except_at_hubs():
    sources = np.arange(100, 200)
    src, dst = np.r_[sources, sources[:10]], np.r_[[0] * 100, [1] * 10]
    assignment = assign(src, dst, 4, Hybrid(threshold=10))
    assert (len(set(assignment[:100])), len(set(assignment[100:]))) == (4, 1)


def test_range_assigns_balanced_source_ranges(grid_graph):
    (assignment,) = assign_shares("range", [grid_graph], 8)
    assert (np.diff(assignment.astype(int)) >= 0).all()
    assert np.ptp(np.bincount(assignment)) <= 4


@pytest.mark.parametrize("name", STATEFUL)
@pytest.mark.parametrize("dst", [0, 1], ids=["self-loops", "parallel"])
def test_duplicate_edges_are_balanced(name, dst):
    assert np.bincount(assign([0] * 800, [dst] * 800, 8, name), minlength=8).max() <= 101


@pytest.mark.parametrize("name", STATEFUL)
def test_chunk_remainders_go_to_different_partitions(name):
    chunks = Edges.from_ids(np.arange(8), np.arange(8) + 1).split(4)
    assert sorted(np.concatenate(assign_shares(name, chunks, 8))) == list(range(8))
