"""Searches scan tiles until an index has paid for itself, and agree before and after."""

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph

import pregel
from pregel.traversal.metrics import ScanKind

VERTEX_COUNT = 140_000  # three blocks of tiles
SRC, DST = (VERTEX_COUNT * np.random.default_rng(8).random((2, 900_000)) ** 2).astype(np.int64)


@pytest.mark.parametrize(("direction", "partition_count"), [("out", 1), ("in", 2), ("both", 2)])
def test_distances_match_scipy_in_every_scan_kind(direction, partition_count):
    matrix = coo_array((np.ones(len(SRC)), (SRC, DST)), (VERTEX_COUNT, VERTEX_COUNT))
    matrix = {"out": matrix, "in": matrix.T, "both": matrix + matrix.T}[direction].tocsr()
    options = {"partitioner": "dbh", "partitions": partition_count}
    scan_kinds = []
    with pregel.load((SRC, DST), vertices={"id": np.arange(VERTEX_COUNT)}, **options) as graph:
        for source in range(4):
            result = pregel.bfs(graph, source, direction=direction)
            expected = csgraph.dijkstra(matrix, indices=source, unweighted=True)
            distances = result.to_arrow()["distance"].to_numpy()
            np.testing.assert_array_equal(np.nan_to_num(distances, nan=np.inf), expected)
            scan_kinds.append(result.report.runs[0].records["gather_sparse"].tolist())
    assert set(scan_kinds[0][: 4 * partition_count]) == {ScanKind.DENSE, ScanKind.PULL_TILES}
    assert {ScanKind.SPARSE, ScanKind.PULL} <= set(scan_kinds[-1])


def test_a_hub_that_keeps_improving_is_deferred():
    length = 20_000
    path = np.arange(length)
    edges = {
        "src": np.r_[path, path, np.full(length, length)],
        "dst": np.r_[path + 1, np.full(length, length), path + length + 1],
        "weight": np.r_[np.ones(length), 2.0 * (length - path), np.ones(length)],
    }
    with pregel.load(edges, partitioner="random", partitions=1) as graph:
        result = pregel.shortest_paths(graph, 0)
    assert result.to_dict()[2 * length] == length + 1
    assert result.report.runs[0].records["gather_edges_scanned"].sum() < 20 * length
