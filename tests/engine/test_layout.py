"""Invariants of interning and layouts, and metrics with analytic values."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import get_handle

import partitioners
import pregel
from pregel.layout.interning import IdTable, KeyTable
from pregel.layout.ranking import rank_distinct
from pregel.layout.string_sort import argsort_strings


def assign_by_source_parity(src, dst, partitions):
    return src % 2


@given(st.lists(st.lists(st.text(max_size=12), max_size=40), max_size=4))
def test_ids_get_codes_in_order_of_first_appearance(batches):
    table, expected = IdTable(pa.large_string()), {}
    for batch in batches:
        codes = table.intern(pa.array(["skipped", *batch], pa.large_string())[1:])
        assert codes.tolist() == [expected.setdefault(text, len(expected)) for text in batch]
    assert table.get_ids().to_pylist() == list(expected)


@given(
    st.lists(
        st.lists(st.sampled_from([b"", b"\0", b"a", b"\xff", b"prefix:"]), max_size=6), max_size=200
    )
)
def test_strings_sort_by_their_bytes(parts):
    strings = [b"".join(pieces) for pieces in parts]
    order = argsort_strings(pa.array([b"skipped", *strings], pa.large_binary())[1:])
    assert [strings[row] for row in order] == sorted(strings)


@pytest.mark.parametrize("scale", [1, 1000, 2**51])
def test_keys_are_ranked_among_the_distinct_keys(scale):
    random = np.random.default_rng(0)
    arrays = [random.integers(-4096, 4096, size) * scale for size in (3000, 0, 1, 500)]
    distinct, ranks = rank_distinct(arrays)
    expected_distinct, expected_ranks = np.unique(np.concatenate(arrays), return_inverse=True)
    assert distinct.tolist() == expected_distinct.tolist()
    assert np.concatenate(ranks).tolist() == expected_ranks.tolist()


@pytest.mark.parametrize("first_key", [0, -(2**63), 2**63 - 1 - 2**40])
def test_codes_survive_changes_between_dense_and_sparse_keys(first_key):
    random, table, seen = np.random.default_rng(0), KeyTable(), []
    for span, count in [
        (10, 5),
        (3000, 10),
        (3000, 2000),
        (2**21, 2**18),
        (2**21, 2**18),
        (2**40, 9),
    ]:
        seen.append(first_key + random.integers(span, size=count, endpoint=True))
        codes = table.intern(seen[-1])
        assert (table.keys[codes] == seen[-1]).all()
    keys = np.concatenate(seen)
    assert (table.keys == keys[np.sort(np.unique(keys, return_index=True)[1])]).all()


def test_shuffled_path_is_laid_out_in_order_of_appearance():
    ids = np.random.default_rng(0).permutation(50_000)
    with pregel.load({"src": ids[:-1], "dst": ids[1:]}, threads=1) as graph:
        graph.repartition("dbh", 1)
        [order] = get_handle(graph).cluster.call(
            lambda shard: shard.indexed_layout.layout.partitions[0].global_indices,
            get_handle(graph).get_shard(),
        )
    assert order.tolist() == ids.tolist()


def test_edges_of_many_runs_and_tiles_survive(workers):
    random = np.random.default_rng(0)
    src, dst = random.integers(150_000, size=(2, 1_200_000))
    table = pa.table({"src": src, "dst": dst, "weight": src * 0.5 + dst})
    with pregel.load(table, workers=workers) as graph:
        graph.repartition("dbh", 2)
        edges = graph.get_edges().to_arrow()
    actual_src, actual_dst, weights = (column.to_numpy() for column in edges.columns)
    assert (weights == actual_src * 0.5 + actual_dst).all()
    assert (np.sort(actual_src << 20 | actual_dst) == np.sort(src << 20 | dst)).all()


def test_a_large_table_keeps_its_codes_as_it_grows():
    keys = np.random.default_rng(0).integers(-400_000, 400_000, 1_500_000) << 20
    table = KeyTable()
    codes = table.intern(keys)
    assert (table.keys[codes] == keys).all()
    assert (table.keys == keys[np.sort(np.unique(keys, return_index=True)[1])]).all()


@pytest.mark.parametrize("name", ["random", "2d", "dbh", "hybrid", "range"])
def test_engine_assignment_matches_standalone_partitioner(workers, name):
    table = pregel.generate.rmat(9, seed=3).to_arrow()
    src, dst = table["src"].to_numpy(), table["dst"].to_numpy()
    expected = partitioners.assign(src, dst, 6, name)
    with pregel.load(table, workers=workers, partitioner=name, partitions=6) as graph:
        assignment = pregel.partition(graph)
    rows = zip(*assignment.to_arrow().to_pydict().values(), strict=True)
    assert sorted(rows) == sorted(zip(src.tolist(), dst.tolist(), expected.tolist(), strict=True))
    cut, reported = partitioners.measure(src, dst, expected, 6), assignment.report.to_dict()
    assert reported["replication_factor"] == pytest.approx(cut.replication_factor)
    assert reported["edge_balance"] == pytest.approx(cut.edge_balance)
    assert reported["master_balance"] < 1.5


def test_out_of_range_assignment_raises(workers):
    with pregel.load(
        [(1, 2), (2, 3)], workers=workers, partitions=2, partitioner=lambda s, d, k: s + 5
    ) as graph:
        with pytest.raises(pregel.ProgramError, match="from 0 to 1"):
            pregel.pagerank(graph)
        graph.repartition("dbh")
        assert pregel.bfs(graph, 1).to_dict() == {1: 0, 2: 1, 3: 2}


def test_metrics_match_analytic_counts(workers, tmp_path):
    # Partition 0 gets 0>1, 0>2 and 2>1, and partition 1 gets 1>3 and 3>4. Only vertex 1 is in both.
    # Each has two vertices of its own, and the master of 1 may be in either.
    edges = [(0, 1), (0, 2), (2, 1), (1, 3), (3, 4)]
    with pregel.load(
        edges, workers=workers, partitioner=assign_by_source_parity, partitions=2
    ) as graph:
        report = pregel.pagerank(graph, iterations=2).report
    master = int(report.layout.master_counts.argmax())
    ordered = [master, 1 - master]
    records = report.records[report.records["superstep"] == 1][ordered]
    distance = "same_node" if workers else "same_worker"
    expected = {
        "gather_values_read": [0, 1],
        "gather_active_vertices": [3, 3],
        "gather_edges_scanned": [[3, 2][p] for p in ordered],
        "gather_messages": [[3, 2][p] for p in ordered],
        "gather_messages_shipped": [0, 1],
        f"gather_bytes_{distance}": [0, 8],
        "gather_bytes_other_node": [0, 0],
        "reduce_messages_read": [1, 0],
        "apply_vertices": [3, 2],
        "apply_active_vertices": [3, 2],
        "apply_values_shipped": [1, 0],
        f"apply_bytes_{distance}": [8, 0],
    }
    assert {name: records[name].tolist() for name in expected} == expected
    assert all((records[f"{phase}_seconds"] > 0).all() for phase in ("gather", "reduce", "apply"))

    report.write(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert (saved["partitioner"], saved["supersteps"], saved["repartitions"]) == (
        "assign_by_source_parity",
        2,
        [],
    )
    assert saved["replication_factor"] == 6 / 5
    assert {"start", "load", "partition", "compile", "compute", "write", "total"} <= set(
        saved["seconds"]
    )
    assert pregel.Report.read(tmp_path / "report.json").to_dict() == saved


def test_sparse_counts_follow_the_frontier():
    # On a path, labels advance one hop a superstep, and one vertex drops out each time.
    with pregel.load([(n, n + 1) for n in range(199)], partitioner="dbh", partitions=1) as graph:
        records = pregel.connected_components(graph, method="propagate").report.records
    assert records["apply_active_vertices"].tolist() == [200, *range(199, -1, -1)]
    assert records["gather_merged_messages"][1:].tolist() == list(range(199, -1, -1))
    assert records["gather_edges_scanned"][[1, -2, -1]].tolist() == [398, 3, 1]
    assert records["gather_sparse"][[1, -1]].tolist() == [0, 1]
