import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partitioners import Edges, NeighbourExpansion, assign, assign_shares, measure
from partitioners.expansion import expand_partitions
from partitioners.replica_sets import create_replica_sets


def concatenate_results(futures):
    return np.concatenate([assignment for future in futures for assignment in future.result()])


def get_min_memory(name, chunks, partitions):
    with pytest.raises(MemoryError) as error_info:
        assign_shares(name, chunks, partitions, memory=1)
    return int(re.search(r"needs ([\d,]+) bytes", str(error_info.value))[1].replace(",", ""))


def test_equal_cliques_have_no_mirrors():
    src, dst = (
        np.concatenate([endpoints + 10 * n for n in range(6)])
        for endpoints in np.triu_indices(10, 1)
    )
    assert measure(src, dst, assign(src, dst, 6, "ne"), 6).replication_factor == 1


def test_seed_changes_assignment(grid_graph):
    first, second = (NeighbourExpansion(seed=seed).assign(grid_graph, 8) for seed in (0, 1))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("memory", [None, [500_000, 10**8, 500_000]])
def test_graph_is_gathered_if_it_fits_one_worker(power_law_graph, run_on_workers, memory):
    chunks = power_law_graph.split(5)
    futures = run_on_workers("ne", [chunks[:2], chunks[2:3], chunks[3:]], 32, memory)
    assert np.array_equal(
        concatenate_results(futures), assign_shares("ne", [power_law_graph], 32)[0]
    )


@pytest.mark.parametrize(
    ("graph", "memory"), [("power_law_graph", 2_400_000), ("grid_graph", 1_500_000)]
)
@pytest.mark.parametrize("partitions", [8, 70])
def test_workers_run_sequentially_if_graph_fits_none(
    request, run_on_workers, graph, memory, partitions
):
    edges = request.getfixturevalue(graph)
    chunks = edges.split(4)
    assignment = concatenate_results(
        run_on_workers("ne", [chunks[:1], [], chunks[1:]], partitions, memory)
    )
    assert not np.array_equal(assignment, assign_shares("ne", [edges], partitions)[0])
    cut, hdrf = (
        measure(edges.src, edges.dst, result, partitions)
        for result in (assignment, np.concatenate(assign_shares("hdrf", chunks, partitions)))
    )
    assert np.ptp(cut.edge_counts) <= 1
    assert cut.replication_factor < hdrf.replication_factor


@pytest.mark.parametrize("name", ["ne", "hdrf", "greedy"])
def test_all_workers_raise_if_one_exceeds_memory(power_law_graph, run_on_workers, name):
    futures = run_on_workers(
        name, [[chunk] for chunk in power_law_graph.split(2)], 32, [10**8, 1000]
    )
    errors = [future.exception() for future in futures]
    assert all(isinstance(error, MemoryError) for error in errors)
    assert str(errors[0]) == str(errors[1])
    assert re.search(r"needs [\d,]+ bytes on a worker that may use 1,000", str(errors[0]))


@pytest.mark.parametrize("name", ["ne", "hdrf"])
@pytest.mark.parametrize("graph", ["power_law_graph", "grid_graph"])
@pytest.mark.parametrize("partitions", [4, 1024])
def test_peak_memory_respects_limit(request, name, graph, partitions):
    chunks = request.getfixturevalue(graph).split(2)
    min_memory = get_min_memory(name, chunks, partitions)
    assign_shares(name, chunks, partitions, memory=min_memory)  # excludes compilation from the peak
    for memory in (min_memory, int(1.5 * min_memory), 2 * min_memory, 3 * min_memory):
        assign_shares(name, chunks, 2)
        tracemalloc.start()
        assign_shares(name, chunks, partitions, memory=memory)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak <= memory


@given(st.integers(0, 2**32), st.sampled_from([2, 3, 7, 70]), st.integers(1, 40))
def test_expansion_fills_partitions_and_records_replicas(seed, partitions, vertex_count):
    rng = np.random.default_rng(seed)
    sets, expected = (
        create_replica_sets(vertex_count, partitions),
        np.zeros((vertex_count, partitions), bool),
    )
    for size in rng.integers(0, 100, 4):
        src, dst = rng.integers(0, vertex_count, (2, size), np.uint32)
        sizes = rng.multinomial(size, np.ones(partitions) / partitions)
        assignment = expand_partitions([(src, dst)], vertex_count, sizes, seed, sets)
        assert np.array_equal(np.bincount(assignment, minlength=partitions), sizes)
        expected[src, assignment] = expected[dst, assignment] = True
    bits = np.unpackbits(sets.view(np.uint8), axis=1, count=partitions, bitorder="little")
    assert np.array_equal(bits, expected)


def test_key_collisions_do_not_merge_vertices(grid_graph):
    colliding = Edges(**vars(grid_graph) | {"keys": np.zeros_like(grid_graph.keys)})
    assert np.array_equal(
        np.concatenate(assign_shares("ne", colliding.split(2), 4)),
        assign_shares("ne", [grid_graph], 4)[0],
    )
