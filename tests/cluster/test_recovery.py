"""Workers and nodes die, and the job gives the same answer."""

import itertools
import os
import signal
import time
from unittest import mock

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from fault_injection import (
    EXECUTOR,
    call_after_superstep,
    inject_fault,
    inject_fault_in_new_pools,
    kill_idle_worker,
    snapshot_every_superstep,
)
from internals import get_pool
from oracles import (
    EDGES,
    ITERATION_COUNT,
    SMALL_EDGES,
    check_ranks,
    compute_components,
    compute_distances,
    run_pagerank,
)

import pregel
from pregel.driver import cluster as cluster_module
from pregel.runtime.ray import session
from pregel.runtime.ray.actor_pool import ActorPool
from pregel.runtime.ray.reservation import CpuReservation


def check_every_superstep_recorded_once(report):
    [run] = report.runs
    supersteps = range(run.supersteps + 1)
    worker_rows = run.worker_records[["superstep", "worker"]].tolist()
    assert sorted(worker_rows) == list(itertools.product(supersteps, range(report.cluster.workers)))
    rows = run.records[["superstep", "partition"]].tolist()
    assert len(set(rows)) == len(rows)
    assert {superstep for superstep, _ in rows} == set(supersteps)


@pytest.mark.parametrize(
    ("target", "skip", "resumes"),
    [
        (f"{EXECUTOR}.start", 0, False),
        (f"{EXECUTOR}.gather", 5, True),
        (f"{EXECUTOR}.reduce", 5, True),
        (f"{EXECUTOR}.apply", 5, True),
        ("pregel.driver.snapshots.build_table", 5, True),  # while it saves a snapshot
        ("pregel.worker.superstep_loop.SuperstepLoop.gather_fields", ITERATION_COUNT - 1, True),
    ],
)
def test_a_worker_dies_in_a_run(cluster, target, skip, resumes):
    graph = cluster.get_shared_graph(EDGES)
    run_pagerank(graph)  # takes the time of loading off the next report
    inject_fault(graph, target, skip=skip)
    start_time = time.perf_counter()
    with snapshot_every_superstep():
        ranks = run_pagerank(graph)
    elapsed = time.perf_counter() - start_time
    report = ranks.report
    assert report.seconds["total"] <= elapsed
    assert report.recoveries == 1
    assert (report.runs[0].resumed_from is not None) == resumes
    check_every_superstep_recorded_once(report)
    check_ranks(ranks.to_arrow())


def test_frontiers_and_requests_survive_in_snapshots(cluster):
    graph = cluster.get_shared_graph(EDGES)
    with call_after_superstep(6, lambda: kill_idle_worker(graph)):
        components = pregel.connected_components(graph)
    assert components.report.runs[0].resumed_from == 6
    labels = compute_components(EDGES)
    assert components.to_dict() == labels

    source = int(np.bincount(list(labels.values())).argmax())
    with call_after_superstep(2, lambda: kill_idle_worker(graph, 0)):
        distances = pregel.bfs(graph, source, direction="both")
    assert distances.report.runs[0].resumed_from == 2
    assert distances.to_dict() == compute_distances(EDGES, source)


@pytest.mark.parametrize(
    ("name", "target", "killed_rank"),
    [
        ("ranks.csv", "os.fsync", 0),  # the writer, with its temporary file on disk
        ("ranks.parquet", "pregel.worker.result_tables.encode_part", 1),
        ("parts", "os.fsync", 1),
    ],
)
def test_a_worker_dies_while_writing(cluster, tmp_path, name, target, killed_rank):
    graph = cluster.get_shared_graph(EDGES)
    ranks = run_pagerank(graph)
    before = ranks.report.seconds["total"]
    inject_fault(graph, target, rank=killed_rank)
    start_time = time.perf_counter()
    ranks.write(tmp_path / name)
    elapsed = time.perf_counter() - start_time

    assert [path.name for path in tmp_path.iterdir()] == [name]
    check_ranks((pyarrow.csv.read_csv if "csv" in name else pq.read_table)(tmp_path / name))
    assert ranks.report.recoveries == 1
    assert ranks.report.seconds["total"] - before <= elapsed
    following = run_pagerank(graph).report
    assert following.recoveries == following.seconds["start"] == following.seconds["load"] == 0


def test_a_worker_dies_while_loading_repartitioning_and_adding(cluster, tmp_path):
    first, added_edges = SMALL_EDGES[:200], SMALL_EDGES[200:] + 100
    np.savetxt(tmp_path / "edges.txt", first, "%d")
    with inject_fault_in_new_pools("pregel.worker.shard_loading.read_edges"):
        graph = cluster.load(tmp_path / "edges.txt")
    with graph:
        inject_fault(graph, "pregel.worker.graph_shard.assemble_layout")
        graph.repartition("hdrf", 4)
        earlier = run_pagerank(graph)
        assert (earlier.report.partitioner, earlier.report.recoveries) == ("hdrf", 2)

        inject_fault(graph, "pregel.worker.graph_shard.assemble_layout", rank=0)
        graph.add_edges(added_edges)
        assert graph.edge_count == len(SMALL_EDGES)
        kill_idle_worker(graph)  # so that both sources are read again
        later = run_pagerank(graph)
        assert (later.report.partitioner, later.report.recoveries) == ("hdrf", 2)
    check_ranks(earlier.to_arrow(), first)
    check_ranks(later.to_arrow(), np.concatenate([first, added_edges]))


def test_results_are_recomputed_after_worker_loss(cluster):
    graph = cluster.get_shared_graph(EDGES)
    sized = pregel.connected_components(graph, sizes=True)
    kill_idle_worker(graph)
    labels = np.array([label for _, label in sorted(compute_components(EDGES).items())])
    table = sized.to_arrow()
    np.testing.assert_array_equal(table["component"], labels)
    np.testing.assert_array_equal(table["size"], np.bincount(labels)[labels])
    assert sized.report.recoveries == 1


def test_ctrl_c_in_a_run_leaves_the_graph_usable(cluster):
    graph, driver_pid = cluster.get_shared_graph(EDGES), os.getpid()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    inject_fault(
        graph, f"{EXECUTOR}.gather", skip=3, fault=lambda: os.kill(driver_pid, signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        pregel.pagerank(graph, iterations=10**9)
    signal.signal(signal.SIGINT, handler)
    ranks = run_pagerank(graph)
    assert ranks.report.recoveries == 0
    check_ranks(ranks.to_arrow())


@pytest.mark.parametrize(
    "changed_rows", ["1,4,1\n3,2,2\n", "1,2,2\n3,4,1\n"], ids=["endpoints", "weights"]
)
def test_changed_input_is_detected_during_recovery(cluster, tmp_path, changed_rows):
    """Both changes preserve every degree and the multiset of weights."""
    (path := tmp_path / "edges.csv").write_text("src,dst,weight\n1,2,1\n3,4,2\n")
    with cluster.load(path, workers=1) as graph:
        distances = pregel.bfs(graph, 1)
        path.write_text(f"src,dst,weight\n{changed_rows}")
        kill_idle_worker(graph, 0)
        with pytest.raises(pregel.InputError, match="changed"):
            distances.to_dict()


def test_retries_are_bounded_unless_the_run_advances(cluster):
    with mock.patch.object(cluster_module, "MAX_RECOVERIES", 1):
        with (
            inject_fault_in_new_pools(
                "pregel.worker.shard_loading.read_edges", pool_count=9, rank=0
            ) as pools,
            pytest.raises(pregel.ClusterError, match="failed after 2 attempts"),
        ):
            cluster.load(SMALL_EDGES, workers=1)
        assert len(pools) == 2

        with (
            inject_fault_in_new_pools(f"{EXECUTOR}.gather", pool_count=2, skip=4, rank=0),
            snapshot_every_superstep(),
            cluster.load(SMALL_EDGES, workers=1, partitions=1) as graph,
        ):
            ranks = run_pagerank(graph)
    assert ranks.report.recoveries == 2
    check_ranks(ranks.to_arrow(), SMALL_EDGES)


def test_run_continues_on_fewer_workers_after_node_loss(cluster, tmp_path):
    node = cluster.add_node()
    weights = np.random.default_rng(1).random(3 * len(EDGES))
    table = pyarrow.table(
        {"src": np.tile(EDGES[:, 0], 3), "dst": np.tile(EDGES[:, 1], 3), "weight": weights}
    )
    # Sums of floats must come out the same on fewer workers, or the graph would seem changed.
    with cluster.load(table, simplify="sum") as graph:
        assert (get_pool(graph).config.workers, get_pool(graph).config.nodes) == (3, 3)
        expected = run_pagerank(graph).to_arrow()
        with call_after_superstep(5, lambda: cluster.kill_node(node)):
            ranks = run_pagerank(graph)
        assert (ranks.report.cluster.workers, ranks.report.recoveries) == (2, 1)
        assert ranks.report.runs[0].resumed_from is None  # a part of the snapshot was on the node
        assert ranks.report.supersteps == ITERATION_COUNT
        check_every_superstep_recorded_once(ranks.report)
        np.testing.assert_allclose(ranks.to_arrow()["pagerank"], expected["pagerank"], rtol=1e-9)


@pytest.mark.parametrize(
    ("owner", "name"), [(CpuReservation, "request"), (ActorPool, "_start_actors")]
)
def test_load_continues_on_fewer_workers_if_a_node_dies_as_they_start(cluster, owner, name):
    nodes, original = [cluster.add_node()], getattr(owner, name)

    def kill_node_and_call(*arguments):
        if nodes:
            cluster.kill_node(nodes.pop())
        return original(*arguments)

    with mock.patch.object(owner, name, kill_node_and_call):
        graph = cluster.load(SMALL_EDGES, workers=3)
    with graph:
        assert (get_pool(graph).config.workers, graph.edge_count) == (2, len(SMALL_EDGES))


def test_a_node_is_removed_with_blocks_of_the_source_dataset(cluster):
    node = cluster.add_node()
    session.connect(cluster.address)
    import ray.data

    # Ray must recompute the lost blocks, which takes a CPU, while the workers wait for them.
    count = 600_000
    edges = ray.data.range(count, override_num_blocks=6)
    edges = edges.map_batches(lambda batch: {"src": batch["id"], "dst": batch["id"] // 2})
    with pregel.load(edges) as graph:
        assert get_pool(graph).config.workers == 3
        cluster.remove_node(node)
        ranks = run_pagerank(graph)
        assert (ranks.report.cluster.workers, ranks.report.recoveries) == (2, 1)
        check_ranks(ranks.to_arrow(), np.c_[np.arange(count), np.arange(count) // 2])
