"""A graph whose edges exceed the memory limit gives the same answers from disk."""

import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from fault_injection import kill_idle_worker
from internals import get_handle
from oracles import check_ranks, run_pagerank

import pregel
from pregel.layout import adjacency
from pregel.runtime.storage import ArrayStorage

RANDOM = np.random.default_rng(0)
EDGES = RANDOM.integers(3000, size=(700_000, 2)) * 7
TABLE = pa.table(
    {"src": EDGES[:, 0], "dst": EDGES[:, 1], "weight": RANDOM.uniform(1, 9, len(EDGES))}
)
MEMORY = "4MB"
SOURCE = int(EDGES[0, 0])
ALGORITHMS = {
    "pagerank": run_pagerank,
    "components": pregel.connected_components,
    "bfs": lambda graph: pregel.bfs(graph, SOURCE),
    "shortest paths": lambda graph: pregel.shortest_paths(graph, SOURCE),
    "collect": lambda graph: pregel.label_propagation(graph, iterations=1),
    "simple collect": pregel.core_number,
}


def list_spill_files(directory):
    paths = [mapping.path for mapping in psutil.Process().memory_maps()]
    return [path for path in paths if path.startswith(str(directory))]


def check_same_table(actual, expected):
    assert actual["id"] == expected["id"]
    np.testing.assert_allclose(actual.column(1), expected.column(1), rtol=1e-9)


@pytest.fixture(scope="module")
def graphs():
    with pregel.load(TABLE, memory=MEMORY) as spilled, pregel.load(TABLE) as resident:
        assert get_handle(spilled).is_spilled
        assert not get_handle(resident).is_spilled
        yield spilled, resident


@pytest.mark.parametrize("name", ALGORITHMS)
def test_answers_match_those_in_memory(graphs, name):
    check_same_table(*(ALGORITHMS[name](graph).to_arrow() for graph in graphs))


def test_transformed_graph_matches_that_in_memory(graphs):
    derived = [graph.filter_edges(pc.field("weight") > 2).reverse_edges() for graph in graphs]
    check_same_table(*(run_pagerank(graph).to_arrow() for graph in derived))


def test_contracted_graph_has_the_summed_weights(graphs, monkeypatch):
    monkeypatch.setattr(adjacency, "_MAX_CACHED_EDGES", 0)  # which presorts the edges
    monkeypatch.setattr(adjacency, "_MAX_CACHED_ROWS", 0)
    ids = np.unique(EDGES)
    with graphs[0].join_vertices({"id": ids, "group": ids % 200}) as grouped:
        edges = grouped.contract_vertices("group").get_edges().to_arrow()
    expected, actual = np.zeros((2, 200, 200))
    np.add.at(expected, tuple(EDGES.T % 200), TABLE["weight"])
    actual[edges["src"], edges["dst"]] = edges["weight"]
    np.testing.assert_allclose(actual, expected)
    assert len(edges) == np.count_nonzero(expected)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_edge_attributes_spill(workers):
    numbers = pa.array(np.arange(len(EDGES)), mask=RANDOM.random(len(EDGES)) < 0.1)
    columns = {"note": numbers.cast("large_string"), "time": numbers.cast(pa.timestamp("ms"))}
    table = pa.table({"src": TABLE["src"], "dst": TABLE["dst"], **columns})
    is_kept = pc.ends_with(pc.field("note"), "777") | (
        pc.field("time").is_null() & (pc.field("src") == 7)
    )
    with pregel.load(
        table[1000:], memory="6MB", edge_values=list(columns), workers=workers
    ) as graph:
        run_pagerank(graph)
        graph.add_edges(table[:1000])
        kept = graph.filter_edges(is_kept).get_edges().to_arrow()
    order = [(name, "ascending") for name in table.column_names]
    assert kept.sort_by(order) == table.filter(is_kept).sort_by(order)


def test_simplified_graph_matches_that_in_memory():
    options = {"directed": False, "simplify": "sum"}
    with (
        pregel.load(TABLE, memory=MEMORY, **options) as spilled,
        pregel.load(TABLE, **options) as graph,
    ):
        assert spilled.edge_count == graph.edge_count
        check_same_table(run_pagerank(spilled).to_arrow(), run_pagerank(graph).to_arrow())


@pytest.mark.parametrize("partitions", [1, 2, 9])
def test_spill_files_have_no_name_and_go_with_the_graph(tmp_path, partitions):
    options = {"spill_directory": tmp_path / "spill", "partitioner": "2d", "partitions": partitions}
    with pregel.load(EDGES, memory=MEMORY, **options) as graph:
        check_ranks(run_pagerank(graph).to_arrow(), EDGES)
        assert list_spill_files(tmp_path)
        assert not any((tmp_path / "spill").iterdir())
        assert (tmp_path / "spill").stat().st_mode & 0o077 == 0
    assert not list_spill_files(tmp_path)


def test_graph_spills_once_it_has_grown():
    with pregel.load(EDGES[:100_000], memory=MEMORY) as graph:
        run_pagerank(graph)
        assert not get_handle(graph).is_spilled
        graph.add_edges(EDGES[100_000:])
        assert get_handle(graph).is_spilled
        check_ranks(run_pagerank(graph).to_arrow(), EDGES)


def test_derived_graphs_share_the_memory_limit():
    with pregel.load(EDGES, memory="13MB") as graph:
        run_pagerank(graph)
        joined = graph.join_vertices({"id": [SOURCE], "age": [1]})
        run_pagerank(joined)
        assert not get_handle(graph).is_spilled  # the two share their edges
        copies = [joined.filter_edges(pc.field("src") >= 0) for _ in range(6)]
        resident_count = sum(not get_handle(each).is_spilled for each in (joined, *copies))
        assert resident_count == 13e6 // (4 * len(EDGES))
        for each in (graph, *copies[::5]):
            check_ranks(run_pagerank(each).to_arrow(), EDGES)


def test_graph_spills_when_its_size_was_underestimated():
    with (
        mock.patch("pregel.io.Source.estimated_edge_count", 10),
        pregel.load(EDGES, memory=MEMORY) as graph,
    ):
        assert get_handle(graph).is_spilled
        check_ranks(run_pagerank(graph).to_arrow(), EDGES)


def test_spilled_graph_is_saved_and_reopened(tmp_path):
    with pregel.load(EDGES, memory=MEMORY) as graph:
        graph.save(tmp_path / "graph")
    with pregel.load(tmp_path / "graph", memory=MEMORY) as graph:
        check_ranks(run_pagerank(graph).to_arrow(), EDGES)


@pytest.mark.slow
def test_workers_spill_and_recover():
    with pregel.load(EDGES, workers=2, memory="3MB", partitioner="dbh") as graph:
        assert get_handle(graph).is_spilled
        kill_idle_worker(graph)
        check_ranks(run_pagerank(graph).to_arrow(), EDGES)


def test_what_cannot_spill_says_how_much_memory_it_needs(graphs):
    with pytest.raises(pregel.MemoryLimitError, match=r"triangles needs [\d.]+ MB"):
        pregel.triangles(graphs[0])
    with pytest.raises(pregel.MemoryLimitError, match=r"'hdrf' is not stateless.* needs [\d.]+ MB"):
        graphs[0].repartition("hdrf", 2)


def test_hash_table_of_sparse_ids_counts_against_the_limit():
    ids = np.arange(200_000)
    with pregel.load({"src": ids, "dst": ids}, memory="8MB", threads=1) as graph:
        assert graph.vertex_count == len(ids)
    with pytest.raises(pregel.MemoryLimitError, match="loading"):
        pregel.load({"src": ids << 20, "dst": ids << 20}, memory="8MB", threads=1)


def test_too_little_disk_raises_before_reading(tmp_path):
    with (
        mock.patch.object(shutil, "disk_usage", return_value=mock.Mock(free=1_000_000)),
        mock.patch("pregel.driver.graph_operations.load_shard", side_effect=AssertionError),
        pytest.raises(
            pregel.MemoryLimitError, match=r"needs [\d.]+ MB in spill_directory.* 1 MB free"
        ),
    ):
        pregel.load(EDGES, memory=MEMORY, spill_directory=tmp_path)


def test_disk_that_fills_later_leaves_the_graph_usable():
    with pregel.load(EDGES, memory=MEMORY, partitioner="dbh", partitions=2) as graph:
        with (
            mock.patch("os.posix_fallocate", side_effect=OSError(28, "")),
            pytest.raises(pregel.MemoryLimitError, match="has no space for another"),
        ):
            run_pagerank(graph)
        check_ranks(run_pagerank(graph).to_arrow(), EDGES)


def test_default_directory_is_not_in_memory(tmp_path):
    mounts = [
        mock.Mock(mountpoint="/", fstype="ext4"),
        mock.Mock(mountpoint=tmp_path, fstype="tmpfs"),
    ]
    with (
        mock.patch.object(tempfile, "gettempdir", return_value=str(tmp_path)),
        mock.patch.object(psutil, "disk_partitions", return_value=mounts),
    ):
        assert ArrayStorage().prepare_directory(0).spill_directory == str(
            Path("/var/tmp").resolve()
        )


def test_unusable_spill_directory_raises(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(pregel.InputError, match="cannot create files in spill_directory"):
        pregel.load(EDGES, memory=MEMORY, spill_directory=tmp_path / "file")
    with pytest.raises(pregel.InputError, match="must be a local path"):
        pregel.load(EDGES, spill_directory="s3://bucket/spill")
