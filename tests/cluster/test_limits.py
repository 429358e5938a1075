"""A job that does not fit in memory raises MemoryLimitError, and a full disk loses nothing."""

import re
import resource
import subprocess
from unittest import mock

import numpy as np
import pytest
from fault_injection import call_after_superstep
from internals import get_communicator, get_pool
from oracles import EDGES, SMALL_EDGES, check_ranks, run_pagerank

import pregel
from pregel.driver import graph_operations
from pregel.units import parse_bytes

MILLION_EDGES = np.random.default_rng(0).integers(1000, size=(1_000_000, 2))


def get_required_bytes(error):
    return parse_bytes(re.search(r"needs (.+?) on a worker", str(error.value))[1])


def limit_file_size(graph, size):
    """Writes on the first worker then fail part way, as on a full disk."""

    def set_limit(worker):
        if get_communicator(worker).rank == 0:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    get_pool(graph).call(set_limit)


def test_memory_limit_is_checked_before_reading():
    with (
        mock.patch.object(graph_operations, "load_shard", side_effect=AssertionError),
        pytest.raises(pregel.MemoryLimitError, match="may use 1 MB; raise memory") as error,
    ):
        pregel.load(MILLION_EDGES, memory="1MB")
    assert 1e6 < get_required_bytes(error) < 8e6  # the edges themselves could spill


def test_the_limit_is_for_each_worker(cluster):
    with pytest.raises(pregel.MemoryLimitError) as one_worker_error:
        pregel.load(MILLION_EDGES, memory="1MB")
    with pytest.raises(pregel.MemoryLimitError, match="may use 1 MB") as cluster_error:
        cluster.load(MILLION_EDGES, memory="1MB")
    assert get_required_bytes(cluster_error) < get_required_bytes(one_worker_error)


def test_by_default_the_limit_is_what_is_available():
    with (
        mock.patch("psutil.virtual_memory", return_value=mock.Mock(available=1_500_000)),
        pytest.raises(pregel.MemoryLimitError, match=r"may use 1\.5 MB"),
    ):
        pregel.load(MILLION_EDGES)


def test_run_or_add_edges_over_the_limit_leaves_the_graph_usable():
    wide = pregel.Program(
        name="wide",
        state={f"field{index}": float for index in range(500)},
        message=float,
        start=lambda vertex, run: False,
        send=lambda sender, receiver, edge, run: 0,
        merge="sum",
        apply=lambda vertex, message, run: False,
    )
    with pregel.load(EDGES, memory="40MB") as graph:
        with pytest.raises(pregel.MemoryLimitError, match="running wide needs") as error:
            graph.run(wide, debug=True)
        assert get_required_bytes(error) > 500 * 8 * graph.vertex_count
        with pytest.raises(pregel.MemoryLimitError, match=r"loading .* edges or more needs"):
            graph.add_edges(np.arange(4_000_000).reshape(-1, 2))
        check_ranks(run_pagerank(graph).to_arrow())


def test_layout_with_too_many_mirrors_raises_and_another_succeeds():
    edges = np.random.default_rng(0).integers(20_000, size=(300_000, 2))
    with pregel.load(edges, threads=1, memory="15MB") as graph:
        with pytest.raises(pregel.MemoryLimitError, match="random into 64 partitions needs"):
            graph.repartition("random", 64)
        graph.repartition("dbh", 2)
        check_ranks(run_pagerank(graph).to_arrow(), edges)


def test_more_workers_than_fit_in_memory_raises(cluster):
    with pytest.raises(pregel.MemoryLimitError, match="lower workers="):
        pregel.load(SMALL_EDGES, workers=100_000, address="local")


@pytest.fixture
def small_disk(tmp_path):
    mount = f"mount -t tmpfs -o size=200k tmpfs {tmp_path}"
    if subprocess.run(mount, shell=True, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("name", ["ranks.csv", "ranks.parquet", "parts"])
def test_a_full_disk_is_named_and_left_empty(cluster, small_disk, name):
    ranks = run_pagerank(cluster.get_shared_graph(EDGES))
    with pytest.raises(pregel.OutputError, match=f"{name}: No space left on device"):
        ranks.write(small_disk / name)
    assert not any(small_disk.iterdir())


def test_a_full_disk_leaves_earlier_results_and_checkpoints(cluster, tmp_path):
    graph = cluster.get_shared_graph(EDGES)
    ranks = run_pagerank(graph)
    outputs = [tmp_path / name for name in ("a.csv", "a.parquet", "parts")]
    for output in outputs:
        ranks.write(output)

    def read_contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = read_contents()
    try:
        limit_file_size(graph, 100_000)
        for output in outputs:
            with pytest.raises(pregel.OutputError, match=f"cannot write {output}: File too large"):
                ranks.write(output)
        assert read_contents() == before

        limit_file_size(graph, resource.RLIM_INFINITY)
        with (
            call_after_superstep(3, lambda: limit_file_size(graph, 100_000)),
            pytest.raises(pregel.OutputError, match="saved: File too large"),
        ):
            run_pagerank(graph, checkpoint=tmp_path / "saved")
    finally:
        limit_file_size(graph, resource.RLIM_INFINITY)
    assert len(list((tmp_path / "saved").iterdir())) == 2
    resumed = run_pagerank(graph, checkpoint=tmp_path / "saved")
    assert (resumed.report.runs[0].resumed_from, resumed.report.recoveries) == (3, 0)
    check_ranks(resumed.to_arrow())
