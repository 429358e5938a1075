import csv
import io
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import partitioners
import pregel

CUT_KEYS = ("replication_factor", "largest_partition", "edge_balance")


@pytest.fixture(scope="module")
def edges():
    return pregel.generate.rmat(10, edge_factor=8, seed=3).to_arrow()


def measure_cut(name, edges, partitions):
    src, dst = edges["src"].to_numpy(), edges["dst"].to_numpy()
    assignment = partitioners.assign(src, dst, partitions, name)
    cut = partitioners.measure(src, dst, assignment, partitions)
    return pytest.approx([getattr(cut, key) for key in CUT_KEYS])


def partition_by_source(src, dst, partitions):
    return src % partitions


class SmallerEndpoint:
    name = "$smaller^$ [end]"

    def assign(self, edges, partitions):
        return np.minimum(edges.keys[edges.src], edges.keys[edges.dst]) % partitions


def test_every_partitioner_gets_a_row_in_each_form(run_cli, edges):
    pq.write_table(edges, "edges.parquet")
    line = "compare edges.parquet --partitions 6 --threads 1"
    rows = json.loads(run_cli(f"{line} --json").out)
    names = [name for name in partitioners.names() if name != "rule"]
    assert [row["partitioner"] for row in rows] == names
    for row in rows[:6]:  # the others depend on the order of the vertices
        assert [row[key] for key in CUT_KEYS] == measure_cut(row["partitioner"], edges, 6)
    as_csv = list(csv.DictReader(io.StringIO(run_cli(f"{line} --csv").out)))
    assert list(as_csv[0]) == list(rows[0])
    assert [float(row[CUT_KEYS[0]]) for row in as_csv] == [row[CUT_KEYS[0]] for row in rows]
    table = [line.split()[:2] for line in run_cli(f"{line} --plot cuts.png").out.splitlines()]
    assert all([row["partitioner"], f"{row[CUT_KEYS[0]]:.2f}"] in table for row in rows)
    assert Path("cuts.png").read_bytes().startswith(b"\x89PNG")


def test_run_measures_each_phase_and_the_break_even(run_cli):
    line = "compare follows.csv --partitioners random,dbh range --run --iterations 5"
    assert "gather" in run_cli(f"{line} --plot run.pdf").out
    rows = json.loads(run_cli(f"{line} --json").out)
    fastest = min(rows, key=lambda row: row["partition_seconds"])
    for row in rows:
        phases = [row[f"{phase}_seconds"] for phase in ("gather", "reduce", "apply")]
        assert 0 < min(phases) <= max(phases) < row["measured_seconds"]
        assert (row["supersteps"], row["measured_spread"] >= 0) == (5, True)

        def compute_lag(supersteps, row=row):
            extra = row["partition_seconds"] - fastest["partition_seconds"]
            return extra + supersteps * (row["measured_seconds"] - fastest["measured_seconds"]) / 5

        if row is fastest:
            assert row["pays_after"] == 0
        elif row["pays_after"] is None:
            assert compute_lag(1e9) > 0
        else:
            assert compute_lag(row["pays_after"]) <= 0 < compute_lag(row["pays_after"] - 1)


@pytest.mark.slow
def test_users_partitioners_on_many_partitions(workers, edges, tmp_path):
    custom = [partition_by_source, SmallerEndpoint(), "2d"]
    with pregel.load(edges, workers=workers) as graph:
        rows = pregel.compare(graph, partitioners=custom, partitions=1024)
    assert [row["partitioner"] for row in rows] == [
        "partition_by_source",
        SmallerEndpoint.name,
        "2d",
    ]
    assert [[row[key] for key in CUT_KEYS] for row in rows] == [
        measure_cut(partitioner, edges, 1024) for partitioner in custom
    ]
    pregel.plot_comparison(rows, tmp_path / "cuts.svg")
    assert SmallerEndpoint.name in (tmp_path / "cuts.svg").read_text()


def test_a_registered_partitioner_works_in_commands(run_cli, working_directory, monkeypatch):
    (info := working_directory / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pregel.partitioners]\nlast = last_plugin:last\n")
    (working_directory / "last_plugin.py").write_text(
        "def last(src, dst, k):\n    return 0 * src + k - 1\n"
    )
    monkeypatch.syspath_prepend(working_directory)
    row = json.loads(run_cli("compare follows.csv --partitions 3 --json").out)[-1]
    assert [row[key] for key in ("partitioner", *CUT_KEYS)] == ["last", 1, 21, 3]
    listed = run_cli("partition follows.csv --partitioner last --partitions 3").out
    assert {line.split()[2] for line in listed.splitlines()[1:]} == {"2"}


def test_the_graph_is_read_once_and_left_as_it_was(edges, tmp_path):
    pq.write_table(edges, path := tmp_path / "edges.parquet")
    with pregel.load(path, partitioner="1d", partitions=3) as graph:
        path.unlink()
        before = pregel.pagerank(graph)
        rows = pregel.compare(graph, partitioners=["hdrf", "2d", "hdrf"], run=True, repeats=1)
        after = pregel.pagerank(graph)
    assert rows[0]["replication_factor"] == rows[2]["replication_factor"]
    assert (after.report.partitioner, after.report.repartitions) == ("1d", [])
    assert after.to_dict() == pytest.approx(before.to_dict())


def test_the_rule_uses_the_compared_partition_count(edges):
    with pregel.load(edges, threads=2) as graph:
        chosen = [
            pregel.compare(graph, "components", partitioners="rule", partitions=count)[0]
            for count in (3, 4)
        ]
    assert [row["partitioner"] for row in chosen] == ["hybrid", "2d"]


def test_a_partitioner_that_fails_is_named_and_the_graph_still_works(edges):
    with pregel.load(edges) as graph:
        with pytest.raises(pregel.ProgramError, match=r"'<lambda>' holds 2"):
            pregel.compare(graph, partitioners=lambda src, dst, k: 0 * src + k, partitions=2)
        assert sum(pregel.pagerank(graph).to_dict().values()) == pytest.approx(1)


def test_a_partitioner_that_exceeds_memory_is_skipped_unless_requested(edges, monkeypatch, capsys):
    def raise_memory_error(*_, **__):
        raise partitioners.PartitionerMemoryError("ne needs more")

    monkeypatch.setattr(partitioners.NeighbourExpansion, "assign_together", raise_memory_error)
    with pregel.load(edges, progress=True) as graph:
        assert [row["partitioner"] for row in pregel.compare(graph)][-2:] == ["hdrf", "range"]
        assert "skipping ne" in capsys.readouterr().err
        with pytest.raises(pregel.MemoryLimitError):
            pregel.compare(graph, partitioners=["dbh", "ne"])


@pytest.mark.parametrize("name", ["roads-NY", "ego-twitter"])
def test_bytes_follow_the_replication_factor(shared, name):
    with pregel.load(shared / "graphs" / f"{name}.txt.gz", directed=False, partitions=8) as graph:
        names = ["random", "dbh", "range", "ne"]
        rows = pregel.compare(graph, partitioners=names, run=True, repeats=1, iterations=3)
    for row in rows:  # a float64 goes to each mirror, and one comes back
        mirrors = graph.vertex_count * (row["replication_factor"] - 1)
        assert row["bytes_per_superstep"] == pytest.approx(16 * mirrors, rel=0.01)
    assert rows[-1]["bytes_per_superstep"] < rows[0]["bytes_per_superstep"] / 10


@pytest.mark.parametrize(("workers", "directed"), [(None, True), (None, False), (2, False)])
def test_partition_lists_each_edge_once_under_the_users_ids(workers, edges, directed):
    text_edges = pa.table({end: edges[end].cast(pa.string()) for end in ("src", "dst")})
    src, dst = text_edges["src"].to_pylist(), text_edges["dst"].to_pylist()
    layout = {"partitioner": "2d", "partitions": 7, "workers": workers, "directed": directed}
    with pregel.load(text_edges, **layout) as graph:
        listed = pregel.partition(graph).to_arrow().to_pydict()
    assert list(listed) == ["src", "dst", "partition"]
    expected = zip(src, dst, partitioners.assign(src, dst, 7, "2d").tolist(), strict=True)
    assert Counter(zip(*listed.values(), strict=True)) == Counter(expected)


def test_partition_says_why_it_made_only_one(run_cli):
    assert "--partitions" in run_cli("partition follows.csv --threads 1 --plot stages.png").err
