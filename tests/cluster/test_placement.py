"""Placing workers on a cluster, sharing its CPUs, and sending code and data to its nodes."""

import contextlib
import importlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from cluster.nodes import wait_until
from fault_injection import EXECUTOR, inject_fault
from internals import get_communicator, get_pool
from oracles import EDGES, SMALL_EDGES, check_ranks, compute_components, run_pagerank

import pregel
from pregel import cli
from pregel.layout.build import shuffle
from pregel.runtime.pool import open_pool
from pregel.runtime.ray import placement, session

USER_HELPERS_SOURCE = """
import enum

class Step(enum.IntEnum):
    LONG = 10

class UserError(Exception):
    pass

OFFSET = 5
"""
USER_MODULE_SOURCE = """
import pregel
import driver_only_helpers as helpers

def compute_message(sender):
    return helpers.OFFSET + helpers.Step.LONG.value

def halt(run):
    if run.fail:
        raise helpers.UserError("run.fail is set")
    return False

def apply(vertex, message, run):
    vertex.total = message
    return False

class BySource:
    name = "by-source"

    def assign(self, edges, partitions):
        return edges.numbers[edges.src] * helpers.OFFSET % partitions

PROGRAM = pregel.Program(
    state={"total": int},
    parameters={"fail": bool},
    message=int,
    start=lambda vertex, run: True,
    send=lambda sender, receiver, edge, run: compute_message(sender),
    merge="sum",
    apply=apply,
    halt=halt,
)
"""


def test_each_node_gets_a_worker_and_results_are_correct(cluster):
    graph = cluster.get_shared_graph(EDGES)
    assert str(get_pool(graph).config) == "2 Ray workers of 1 thread on 2 nodes"
    ray = session.connect()
    assert len(set(get_pool(graph).call(lambda _: ray.get_runtime_context().get_node_id()))) == 2
    ranks = run_pagerank(graph)
    check_ranks(ranks.to_arrow())
    superstep_bytes = ranks.report.records["gather_bytes_other_node"].sum()
    assert ranks.report.to_dict()["transport"] == "zeromq"
    assert 0 < superstep_bytes < ranks.report.bytes_other_node
    assert pregel.connected_components(graph).to_dict() == compute_components(EDGES)


def test_a_shuffle_in_many_rounds_delivers_every_edge(cluster):
    src, dst = np.tile(EDGES, (4, 1)).T
    table = pa.table({"src": src, "dst": dst, "weight": np.random.default_rng(0).random(len(src))})
    with cluster.load(table, partitions=3) as graph, pregel.load(table) as local:
        get_pool(graph).call(lambda _: setattr(shuffle, "SHUFFLE_ROUND_BYTES", 100_000))
        np.testing.assert_allclose(
            *(run_pagerank(g).to_arrow()["pagerank"] for g in (graph, local)), 1e-9
        )


def test_cpus_are_held_while_a_graph_works_and_not_while_it_is_idle(cluster):
    graph, ray = cluster.get_shared_graph(EDGES), session.connect()
    get_pool(graph).call(lambda _: wait_until(lambda: "CPU" not in ray.available_resources()))
    assert ray.get(ray.remote(num_cpus=1)(lambda: 7).remote(), timeout=60) == 7


def test_two_graphs_are_open_at_once(cluster):
    first = cluster.get_shared_graph(EDGES)
    run_pagerank(first)
    alias = cluster.address.replace("127.0.0.1", "localhost")
    with pregel.load(SMALL_EDGES, address=alias) as second:
        assert get_pool(second).config.workers == 2
        ranks = run_pagerank(first), run_pagerank(second)
    check_ranks(ranks[0].to_arrow())
    check_ranks(ranks[1].to_arrow(), SMALL_EDGES)


def test_the_command_takes_an_address(cluster, tmp_path):
    np.savetxt(edges := tmp_path / "edges.txt", SMALL_EDGES, "%d")
    output, report = tmp_path / "ranks.csv", tmp_path / "report.json"
    options = f"--iterations 12 --address {cluster.address} -o {output} --report {report}"
    assert cli.run(["pagerank", str(edges), *options.split()]) == 0
    check_ranks(pa.csv.read_csv(output), SMALL_EDGES)
    assert pregel.Report.read(report).cluster.nodes == 2


def test_a_request_beyond_a_fixed_cluster_raises(cluster):
    with pytest.raises(pregel.ClusterError, match=r"64 workers .* nodes with 1 \+ 1 CPUs"):
        cluster.load(SMALL_EDGES, workers=64)
    with pytest.raises(pregel.ClusterError, match="1 worker of 2 threads cannot fit"):
        cluster.load(SMALL_EDGES, workers=1, threads=2)


def test_busy_cpus_time_out_unless_a_smaller_pool_fits(cluster, tmp_path):
    ray = session.connect(cluster.address)
    head = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    other_job = ray.util.placement_group([{"CPU": 1}], bundle_label_selector=[head])
    try:
        assert other_job.wait(60)
        with (
            mock.patch.object(placement, "BUSY_TIMEOUT_SECONDS", 1),
            pytest.raises(pregel.ClusterError, match="did not provide 2 CPUs"),
        ):
            cluster.load(SMALL_EDGES, workers=2)
        with cluster.load(SMALL_EDGES) as graph:  # the free CPU is not on the driver's node
            assert (get_pool(graph).config.workers, get_pool(graph).local_rank) == (1, None)
            run_pagerank(graph).write(tmp_path / "ranks.parquet")
        with (
            mock.patch.object(placement, "BUSY_TIMEOUT_SECONDS", 1),
            mock.patch.object(type(other_job), "wait", return_value=False),
            mock.patch.object(placement, "get_free_cpu_counts", dict),
        ):  # as if a silent node blocked Ray's scheduler
            request = placement.PoolRequest(2, 1, is_replacement=True)
            nodes, _, reservation = placement.place_workers(request, mock.Mock())
        reservation.release()
        assert len(set(nodes)) == 2
    finally:
        ray.util.remove_placement_group(other_job)
    check_ranks(pq.read_table(tmp_path / "ranks.parquet"), SMALL_EDGES)


@pytest.mark.parametrize(
    ("cpu_counts", "request_fields", "expected_size"),
    [
        ([8, 8], (None, None, False), (2, 8)),
        ([8, 8], (4, None, False), (4, 4)),
        ([8, 2], (None, None, False), (2, 4)),
        ([8, 2], (None, 4, False), (1, 4)),
        ([8, 8], (3, 8, False), None),
        ([8], (2, 8, True), (1, 8)),
        ([2], (2, 8, True), (1, 2)),
        ([8], (2, None, True), (2, 4)),
        ([1, 1], (3, None, True), (2, 1)),
        ([], (2, 1, True), None),
    ],
)
def test_workers_and_threads_fit_the_nodes(cpu_counts, request_fields, expected_size):
    assert placement.PoolRequest(*request_fields).fit(cpu_counts) == expected_size


def test_workers_wait_for_the_nodes_that_an_autoscaler_adds(cluster):
    ray = session.connect(cluster.address)
    nodes = [cluster.add_node(labels={"ray.io/node-group": "graph"})]  # as an autoscaler labels it

    def add_node_on_demand():
        def count_pending_bundles():
            groups = ray.util.placement_group_table().values()
            return sum(len(group["bundles"]) for group in groups if group["state"] == "PENDING")

        wait_until(lambda: count_pending_bundles() == 4 and progress.set_detail.called)
        nodes.append(cluster.add_node())

    progress = mock.Mock()
    try:
        with (
            mock.patch.dict(os.environ, PREGEL_NODE_TIMEOUT="1"),
            pytest.raises(pregel.ClusterError, match="did not provide 4 CPUs within 1 s"),
        ):
            cluster.load(SMALL_EDGES, workers=4)
        with ThreadPoolExecutor(1) as executor:
            options = {"workers": 4, "threads": None, "address": None, "progress": progress}
            future = executor.submit(open_pool, lambda context: context, **options)
            add_node_on_demand()  # on this thread, since a node dies with the one that starts it
            with contextlib.closing(future.result()) as pool:
                ranks = pool.call(
                    lambda context: context.communicator.all_gather(context.communicator.rank)
                )
        assert (pool.config.nodes, pool.transport, ranks) == (4, "zeromq", [[0, 1, 2, 3]] * 4)
        progress.set_detail.assert_any_call("waiting for 4 CPUs; the cluster has 3 so far")
    finally:
        for node in nodes:
            cluster.remove_node(node)


def test_load_inside_a_task_runs_in_process_on_the_tasks_cpus(cluster):
    ray = session.connect(cluster.address)

    @ray.remote(num_cpus=1)
    def find_components():
        with pregel.load([(1, 2), (3, 4)]) as graph:
            components = pregel.connected_components(graph)
            return str(components.report.cluster), components.to_dict()

    expected = "in process on 1 thread", {1: 1, 2: 1, 3: 3, 4: 3}
    assert ray.get([find_components.remote() for _ in range(2)]) == [expected] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_path_that_a_node_cannot_see_raises(cluster, tmp_path):
    graph = cluster.get_shared_graph(EDGES)
    np.savetxt(tmp_path / "edges.txt", SMALL_EDGES, "%d")
    working_directory = "/proc/self/cwd"  # which differs between processes
    with contextlib.chdir(tmp_path):
        for directory in (f"{working_directory}/saved", "memory://saved"):
            with pytest.raises(pregel.OutputError, match=f"a worker cannot see .*{directory}"):
                run_pagerank(graph, checkpoint=directory)  # too short a run to save any
        with pytest.raises(pregel.InputError, match=r"a worker cannot see .*edges\.txt"):
            graph.add_edges(f"{working_directory}/edges.txt")
    assert not any((tmp_path / "saved").iterdir())
    check_ranks(run_pagerank(graph).to_arrow())


def test_code_that_the_nodes_cannot_import_is_sent_by_value(cluster, tmp_path):
    (tmp_path / "driver_only.py").write_text(USER_MODULE_SOURCE)
    (tmp_path / "driver_only_helpers.py").write_text(USER_HELPERS_SOURCE)
    with mock.patch.object(sys, "path", [str(tmp_path), *sys.path]):
        module = importlib.import_module("driver_only")
    with cluster.load([(1, 2), (3, 2), (2, 1)], partitioner=module.BySource()) as graph:
        assert not any(get_pool(graph).call(lambda _: importlib.util.find_spec("driver_only")))
        result = graph.run(module.PROGRAM, fail=False)
        assert result.to_dict() == {1: 15, 2: 30, 3: 0}
        assert result.report.partitioner == "by-source"

        pool = get_pool(graph)
        with pytest.raises(pregel.ProgramError, match=r"driver_only.py:\d+: halt raised") as raised:
            graph.run(module.PROGRAM, fail=True)
        assert "driver_only.py" in raised.value.__notes__[0]

        unpicklable = module.BySource()
        unpicklable.lock = threading.Lock()
        with pytest.raises(pregel.ProgramError, match=r"cannot be sent to workers: .*lock"):
            graph.repartition(unpicklable)
        assert get_pool(graph) is pool  # neither error was retried


def test_a_library_that_a_node_lacks_raises(cluster):
    class NeedsLibrary:
        def __reduce__(self):
            return importlib.import_module, ("only_on_the_driver",)

    graph = cluster.get_shared_graph(EDGES)
    with pytest.raises(pregel.ClusterError, match="a node cannot import only_on_the_driver"):
        get_pool(graph).call(
            lambda worker, _: get_communicator(worker).all_gather(1), each=[0, NeedsLibrary()]
        )
    check_ranks(run_pagerank(graph).to_arrow())


def test_an_error_on_one_worker_cancels_the_others(cluster):
    graph = cluster.get_shared_graph(EDGES)
    inject_fault(graph, f"{EXECUTOR}.gather", skip=3, fault=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_pagerank(graph)
    ranks = run_pagerank(graph)
    assert ranks.report.recoveries == 0
    check_ranks(ranks.to_arrow())


def test_lazy_datasets_are_read_and_written_while_graphs_are_open(cluster, tmp_path):
    run_pagerank(cluster.get_shared_graph(EDGES))
    import ray.data

    def create_edges(batch):
        return {"src": batch["id"] * 2, "dst": batch["id"] * 2 + 1}

    edges = ray.data.range(1000, override_num_blocks=2).map_batches(create_edges).random_shuffle()
    with pregel.load(edges) as graph:
        assert get_pool(graph).config.nodes == 2
        components = pregel.connected_components(graph)
        components.to_ray_dataset().write_parquet(str(tmp_path / "out"))
    written = pq.read_table(tmp_path / "out").sort_by("id")
    assert written["component"].to_pylist() == [vertex // 2 * 2 for vertex in range(2000)]
    assert components.to_ray_dataset().count() == 2000  # from a closed graph

    with pregel.load(SMALL_EDGES) as local:
        assert not get_pool(local).config.on_ray
        blocks = run_pagerank(local).to_ray_dataset().to_arrow_refs()
    check_ranks(pa.concat_tables(ray.get(blocks)), SMALL_EDGES)
