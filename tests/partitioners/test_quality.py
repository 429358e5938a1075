from dataclasses import replace

import numpy as np
import pytest

from partitioners import assign_shares, measure

# Replication factors of DBH and NE at 32 partitions, from the NE authors' C++.
REFERENCE = {
    "wiki-Vote": (5.60, 2.49),
    "email-Enron": (3.37, 1.35),
    "ego-twitter": (7.19, 1.40),
    "roads-NY": (2.24, 1.014),
}


def measure_cut(name, edges, partitions=32, chunk_count=1):
    assignment = np.concatenate(assign_shares(name, edges.split(chunk_count), partitions))
    return measure(edges.src, edges.dst, assignment, partitions)


@pytest.mark.parametrize("graph", REFERENCE)
def test_replication_factor_matches_reference(load_public_graph, graph):
    edges = load_public_graph(graph)
    dbh, ne = measure_cut("dbh", edges), measure_cut("ne", edges)
    assert dbh.replication_factor <= 1.03 * REFERENCE[graph][0]
    assert ne.replication_factor <= 1.03 * REFERENCE[graph][1]
    assert dbh.edge_balance <= 1.15
    assert np.ptp(ne.edge_counts) <= 1
    for chunk_count in (1, 4):
        assert (
            measure_cut("hdrf", edges, chunk_count=chunk_count).replication_factor
            < dbh.replication_factor
        )


def reorder_edges(edges, edge_order):
    tile = np.argsort(np.argsort(-edges.degree, kind="stable")) >> 11
    order = {
        "by source": np.argsort(edges.src, kind="stable"),
        "by tile": np.lexsort((tile[edges.src], tile[edges.dst])),
        "shuffled": np.random.default_rng(0).permutation(len(edges.src)),
    }[edge_order]
    return replace(edges, src=edges.src[order], dst=edges.dst[order])


@pytest.mark.parametrize("edge_order", ["by source", "by tile", "shuffled"])
@pytest.mark.parametrize("chunk_count", [1, 2, 4])
@pytest.mark.parametrize("partitions", [2, 32, 100])
def test_streaming_quality_holds_for_any_edge_order(
    power_law_graph, edge_order, chunk_count, partitions
):
    edges = reorder_edges(power_law_graph, edge_order)
    greedy, hdrf, dbh, random = (
        measure_cut(name, edges, partitions, chunk_count)
        for name in ("greedy", "hdrf", "dbh", "random")
    )
    assert max(greedy.edge_balance, hdrf.edge_balance) < 1.02
    assert hdrf.replication_factor < dbh.replication_factor
    assert greedy.replication_factor - 1 < 0.75 * (random.replication_factor - 1)


@pytest.mark.parametrize(("name", "bound"), [("greedy", 1.15), ("hdrf", 1.15), ("ne", 1.04)])
def test_grid_has_low_replication_factor(grid_graph, name, bound):
    assert measure_cut(name, grid_graph, 4, chunk_count=2).replication_factor < bound
