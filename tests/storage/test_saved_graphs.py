"""A saved graph reopens as the same graph, and a corrupt one raises InputError."""

import json
import shutil
from datetime import date
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from fault_injection import kill_idle_worker
from internals import get_handle
from oracles import (
    EDGES,
    SMALL_EDGES,
    check_ranks,
    compute_components,
    compute_distances,
    run_pagerank,
)

import pregel
from pregel.io import saved_graph
from pregel.io.part_directory import Part
from pregel.io.paths import resolve_path
from pregel.traversal import indexes

VERSION_1 = Path(__file__).parents[1] / "stored" / "graph-v1"
CALLS = pa.table(
    {
        "carrier": ["a", "a", "b", "b", "a"],
        "caller": [1, 2, 1, 1, 3],
        "callee": ["x", "y", "x", "z", "z"],
        "weight": np.array([1, 2, 3, 4, 5], np.float32),
        "answered": [True, False, True, True, False],
        "position": pa.FixedSizeListArray.from_arrays(np.arange(10.0), 2),
        "day": [date(2026, 1, day) for day in range(1, 6)],
    }
)
PEOPLE = pa.table({"id": ["x", "y", "w"], "age": [30, None, 50], "address": ["p", "q", None]})


def read_content(graph):
    tables = graph.get_vertices().to_arrow(), graph.get_edges().to_arrow()
    return graph.directed, [
        (table.schema, sorted(map(repr, table.to_pylist()))) for table in tables
    ]


@pytest.fixture(scope="module")
def small_graph_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "small.graph"
    with pregel.load(SMALL_EDGES, partitioner="dbh", partitions=3) as graph:
        pregel.bfs(graph, int(SMALL_EDGES[0, 0]))
        graph.save(path)
    return path


@pytest.fixture
def path(small_graph_path, tmp_path):
    return Path(shutil.copytree(small_graph_path, tmp_path / "copy.graph"))


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (CALLS, {"src": ["carrier", "caller"], "dst": "callee", "bipartite": True}),
        (
            CALLS,
            {"src": "carrier", "dst": "callee", "edge_values": ["answered", "position", "day"]},
        ),
        (CALLS, {"src": "carrier", "dst": "callee", "vertices": PEOPLE, "vertex_values": ["*"]}),
        (np.array([[2**64 - 1, 5], [5, 5]], np.uint64), {"directed": False}),
        (pa.table({"src": pa.array([], pa.int32()), "dst": pa.array([], pa.int32())}), {}),
    ],
    ids=["composite bipartite", "edge columns", "vertex columns", "uint64", "empty"],
)
def test_ids_and_columns_survive(source, options, tmp_path):
    with pregel.load(source, partitioner="random", partitions=2, **options) as graph:
        graph.save(tmp_path / "graph")
        with pregel.load(tmp_path / "graph") as reopened:
            assert read_content(reopened) == read_content(graph)


def test_derived_graph_survives(tmp_path):
    with pregel.load(
        CALLS, src="carrier", dst="callee", edge_values=["day"], partitions=2
    ) as graph:
        graph.repartition("random")
        derived = graph.filter_vertices(pc.field("id") != "x").reverse_edges()
        derived.save(tmp_path / "graph")
        with pregel.load(tmp_path / "graph") as reopened:
            assert read_content(reopened) == read_content(derived)


def test_layout_and_indexes_are_not_rebuilt(path):
    source = int(SMALL_EDGES[0, 0])
    with pregel.load(SMALL_EDGES) as graph:
        expected = pregel.bfs(graph, source).to_dict()
    with (
        mock.patch.object(indexes, "build_csr_index", wraps=indexes.build_csr_index) as build_index,
        mock.patch("pregel.worker.graph_shard.assemble_layout", side_effect=AssertionError),
        pregel.load(path) as graph,
    ):
        [saved_key] = json.loads((path / "_graph.json").read_text())["partitions"][0]["indexes"][:1]
        check_ranks(run_pagerank(graph).to_arrow(), SMALL_EDGES)
        assert pregel.bfs(graph, source).to_dict() == expected
    rebuilt = [call for call in build_index.call_args_list if len(call.args[0])]
    assert all(call.kwargs["by_receiver"] != saved_key["by_receiver"] for call in rebuilt)


def test_reopened_graph_is_repartitioned_transformed_and_extended(path):
    before = {file: file.read_bytes() for file in path.iterdir()}
    with pregel.load(path, partitions=5) as graph:
        assert run_pagerank(graph).report.layout.partition_count == 5
    with pregel.load(path) as graph:
        filtered = graph.filter_edges(pc.field("src") < 100)
        assert filtered.edge_count == np.count_nonzero(SMALL_EDGES[:, 0] < 100)
        graph.add_edges(EDGES[:100])
        check_ranks(run_pagerank(graph).to_arrow(), np.r_[SMALL_EDGES, EDGES[:100]])
        graph.repartition("2d", 4)
        check_ranks(run_pagerank(graph).to_arrow(), np.r_[SMALL_EDGES, EDGES[:100]])
    assert {file: file.read_bytes() for file in path.iterdir()} == before


def test_extending_a_custom_layout_warns_and_reports_the_substitute(tmp_path):
    def by_source(src, dst, partitions):
        return src % partitions

    with pregel.load(SMALL_EDGES, partitioner=by_source, partitions=2) as graph:
        graph.save(tmp_path / "graph")
    with pregel.load(tmp_path / "graph", repartition=False) as graph:
        assert run_pagerank(graph).report.layout.partitioner == "by_source"
        with pytest.warns(UserWarning, match="'by_source' is not in the saved graph") as caught:
            graph.add_edges(EDGES[:10])
        assert caught[0].filename == __file__
        ranks = run_pagerank(graph)
        assert ranks.report.layout.partitioner == "by_source or dbh"
        check_ranks(ranks.to_arrow(), np.r_[SMALL_EDGES, EDGES[:10]])


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_saved_graph_is_added_to_another(tmp_path, is_partitioned):
    options = {"src": "carrier", "dst": "callee", "edge_values": ["day"]}
    wide_calls = CALLS.set_column(3, "weight", CALLS["weight"].cast("float64"))
    with pregel.load(CALLS[2:], vertices=PEOPLE, **options) as graph:
        graph.save(tmp_path / "graph")
    with (
        pregel.load(wide_calls[:2], partitions=2, **options) as graph,
        pregel.load(wide_calls, vertices=PEOPLE, **options) as expected,
    ):
        if is_partitioned:
            run_pagerank(graph)
        graph.add_edges(tmp_path / "graph")
        assert read_content(graph) == read_content(expected)
        assert run_pagerank(graph).to_dict() == pytest.approx(run_pagerank(expected).to_dict())
    with pregel.load([("a", "b")]) as graph, pytest.raises(pregel.InputError, match="edge values"):
        graph.add_edges(tmp_path / "graph")


@pytest.mark.slow
def test_any_worker_count_opens_it_and_recovers(tmp_path):
    with pregel.load(EDGES, directed=False, workers=2, partitioner="dbh", partitions=5) as graph:
        graph.save(tmp_path / "two")
    with pregel.load(tmp_path / "two", workers=0) as graph:
        assert pregel.connected_components(graph).to_dict() == compute_components(EDGES)
        graph.save(tmp_path / "one")
    with pregel.load(tmp_path / "one", workers=2) as graph:
        kill_idle_worker(graph)
        distances = pregel.bfs(graph, int(EDGES[0, 0]))
        assert distances.to_dict() == compute_distances(EDGES, int(EDGES[0, 0]))
        assert distances.report.recoveries == 1
        assert get_handle(graph).layout.partition_count == 5
        graph.add_edges(tmp_path / "two")
        assert graph.edge_count == 2 * len(EDGES)
        assert pregel.connected_components(graph).to_dict() == compute_components(EDGES)


def test_remote_file_system_round_trip():
    with pregel.load(SMALL_EDGES) as graph:
        graph.save("memory://graphs/small")
        graph.save("memory://graphs/small")
    with pregel.load("memory://graphs/small") as graph:
        check_ranks(run_pagerank(graph).to_arrow(), SMALL_EDGES)


def test_version_1_opens():
    with pregel.load(VERSION_1) as graph:
        assert graph.get_vertices().to_arrow().to_pylist()[2:5] == [
            {"id": "w", "age": 50, "address": None},
            {"id": "x", "age": 30, "address": "p"},
            {"id": "y", "age": None, "address": "q"},
        ]
        edges = graph.get_edges().to_arrow().sort_by("weight")
        for name in ("weight", "answered", "position", "day"):
            assert edges[name].to_pylist() == CALLS[name].to_pylist()
        assert pregel.shortest_paths(graph, "b").to_dict() == {
            "a": None, "b": 0, "w": None, "x": 3, "y": None, "z": 4
        }  # fmt: skip


def test_failed_save_keeps_the_earlier_graph(path):
    with pregel.load(EDGES[:10]) as graph:
        with mock.patch("os.fsync", side_effect=OSError(28, "")), pytest.raises(pregel.OutputError):
            graph.save(path)
        assert [entry.name for entry in path.parent.iterdir()] == [path.name]
        with pregel.load(path) as earlier:
            graph.save(path)  # an open graph keeps its files
            check_ranks(run_pagerank(earlier).to_arrow(), SMALL_EDGES)
    with pregel.load(path) as graph:
        assert graph.edge_count == 10


def test_other_files_are_never_replaced(path, tmp_path):
    with pregel.load(path) as graph:
        degrees = pregel.degrees(graph)
        degrees.write(tmp_path / "degrees")
        with pytest.raises(pregel.OutputError, match="not part of an earlier saved graph"):
            graph.save(tmp_path / "degrees")
        with pytest.raises(pregel.InputError, match="would replace or mix with the input"):
            graph.save(path)
    with (
        pregel.load(SMALL_EDGES) as graph,
        pytest.raises(pregel.OutputError, match="earlier result"),
    ):
        pregel.degrees(graph).write(f"{path}/")


@pytest.mark.parametrize("options", [{"directed": False}, {"src": "a"}, {"simplify": True}])
def test_option_that_would_change_the_graph_raises(path, options):
    with pytest.raises(
        pregel.InputError, match=f"{next(iter(options))} .* cannot change the saved"
    ):
        pregel.load(path, **options)


def test_saved_graph_is_not_read_as_a_table(path):
    with pytest.raises(pregel.InputError, match="contains a saved graph"):
        pregel.load(path.parent)
    (path / "_graph.json").unlink()
    with pytest.raises(pregel.InputError, match="no data file"):
        pregel.load(path)


def test_later_version_raises(path):
    manifest = path / "_graph.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(pregel.InputError, match="version 2; upgrade ray-pregel"):
        pregel.load(path)


def test_truncated_damaged_or_missing_file_raises(path):
    random = np.random.default_rng(0)
    for file in sorted(path.iterdir()):
        content = file.read_bytes()
        variants = [b"", content[:-1], content + b"\0"]
        for index in random.integers(len(content), size=5):
            variants.append(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        for variant in variants:
            file.write_bytes(variant)
            with pytest.raises(pregel.InputError, match="is corrupt"):
                pregel.load(path)
        file.unlink()
        with pytest.raises(pregel.InputError, match=r"is missing|no data file"):
            pregel.load(path)
        file.write_bytes(content)


@pytest.mark.parametrize(
    "name",
    [
        "tiles", "edges", "global_indices", "mirror_offsets", "mirror_masters", "routing_offsets",
        "routing_masters", "routing_mirrors", "offsets", "neighbors", "address", "out_degree",
    ],
)  # fmt: skip
def test_index_out_of_range_raises_despite_valid_checksums(path, name):
    document = json.loads((path / "_graph.json").read_text())
    del document["checksum"]
    partition = document["partitions"][0]
    for entry in (document["vertices"][0], partition, partition["indexes"][0]):
        file = path / entry["file"]["name"]
        batch = pa.ipc.open_file(file.read_bytes()).get_batch(0)
        if name in batch.schema.names:
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            is_list = pa.types.is_large_list(batch[name].type)
            values = (batch[name].values if is_list else batch[name]).to_numpy().copy()
            values[-1] += 50_000
            columns[name] = pa.array([values] if is_list else values, batch[name].type)
            stored = saved_graph.write_table(Part(*resolve_path(file), ""), columns)
            entry["file"] |= {"size": stored.size, "checksums": stored.checksums}
    document["checksum"] = saved_graph._compute_document_checksum(document)
    (path / "_graph.json").write_text(json.dumps(document))
    with pytest.raises(pregel.InputError, match=r"is corrupt: .*(invalid|disagree|exceeds)"):
        pregel.load(path)
