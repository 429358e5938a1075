"""Counts and costs that were worked out by hand, and what `explain` promises."""

import json
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from internals import get_handle

import pregel
from costmodel.constants import ProgramCosts, SystemCosts
from costmodel.supersteps import c_pregel
from pregel.algorithms.registry import ALGORITHMS
from pregel.driver import cluster
from pregel.tools import sampling, trial
from pregel.tools.fitting import measure_report

# Partition 0 holds the first three edges, and partition 1 the others. Only vertex 2 is in both.
TINY = [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4)]
ALWAYS_ACTIVE = pregel.Program(
    state={"value": float},
    message=float,
    start=lambda vertex, run: True,
    send=lambda sender, receiver, edge, run: sender.value,
    merge="sum",
    apply=lambda vertex, message, run: True,
)


@pytest.fixture
def tiny_report(workers):
    def partition_by_source(src, dst, partitions):
        return (src >= 2).astype(int)

    with pregel.load(TINY, partitioner=partition_by_source, partitions=2, workers=workers) as graph:
        return pregel.pagerank(graph, iterations=3).report


@pytest.fixture
def small_samples(monkeypatch):
    """Make a graph of over 32,768 edges large enough to need a stand-in."""
    monkeypatch.setattr(sampling, "SAMPLE_EDGE_COUNT", 1 << 15)
    monkeypatch.setattr(trial, "_MAX_REPEATS", 2)


def test_counts_equal_those_worked_out_by_hand(tiny_report, workers):
    distance = "same_node" if workers else "same_worker"
    assert tiny_report["replication_factor"] == 6 / 5
    assert tiny_report["largest_partition"] == 3
    for superstep in (1, 2, 3):
        rows = np.sort(tiny_report.records[tiny_report.records["superstep"] == superstep])
        assert rows["gather_edges_scanned"].tolist() == rows["gather_messages"].tolist() == [3, 2]
        assert rows["gather_active_vertices"].tolist() == [3, 3]
        expected = {
            "gather_values_read": 1,
            "gather_messages_shipped": 1,
            f"gather_bytes_{distance}": 8,
            "reduce_messages_read": 1,
            "apply_vertices": 5,
            "apply_values_shipped": 1,
            f"apply_bytes_{distance}": 8,
            "apply_bytes_other_node": 0,
        }
        assert {name: rows[name].sum() for name in expected} == expected


def test_costs_equal_those_worked_out_by_hand(tiny_report, workers):
    run = measure_report(tiny_report, tiny_report.runs[0]).supersteps
    run = replace(run, placement=replace(run.placement, cpu_count=2))

    def compute_cost(name):
        if name in ProgramCosts.get_names():
            return c_pregel(run, SystemCosts.build_zero(), ProgramCosts.build_zero(**{name: 1}))
        return c_pregel(run, SystemCosts.build_zero(**{name: 1}), ProgramCosts.build_zero())

    # Two workers wait for the slower. One worker runs such small partitions sequentially.
    assert compute_cost("dense_send") == 3 * (3 if workers else 5)
    assert compute_cost("sweep") == 3 * (3 if workers else 6)
    assert compute_cost("route_update") == compute_cost("route_message") == 0  # dense batches
    assert compute_cost("alpha1") == 4 * (1 if workers else 2)
    assert compute_cost("alpha2") == compute_cost("alpha3") == 3 * (1 if workers else 2)
    assert compute_cost("beta_r") == 3 * 8
    assert compute_cost("beta_w") == (3 + 4) * 8
    assert compute_cost("gamma") == 3
    assert compute_cost("latency") == (7 if workers else 0)


@pytest.mark.parametrize("edge_count", [2000, 100_000])
def test_explain_leaves_the_graph_and_its_costs_unchanged(
    small_samples, workers, edge_count, tmp_path
):
    edges = pregel.generate.uniform(1000, edge_count)
    with pregel.load(edges, workers=workers, checkpoint=tmp_path / "state") as graph:
        forecast = json.loads(json.dumps(pregel.explain(graph, "bfs", source=3)))
        with pytest.raises(pregel.InputError, match="no vertex -5"):
            pregel.explain(graph, "bfs", source=-5)
        assert get_handle(graph).layout is None
        assert not (tmp_path / "state").exists()
        report = pregel.bfs(graph, 3).report
    assert report.seconds["load"] == pytest.approx(forecast["load_seconds"])
    assert (report.partitioner, report["partitions"]) == (
        forecast["partitioner"],
        forecast["partitions"],
    )
    low, high = forecast["interval_seconds"]
    assert 0 < low < forecast["predicted_seconds"] < high
    assert sum(forecast["phase_seconds"].values()) == pytest.approx(
        forecast["predicted_seconds"], abs=1e-5
    )
    assert sum(forecast["stage_seconds"].values()) == pytest.approx(forecast["total_seconds"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_is_forecast(small_samples, name):
    options = {"source": 1} if name in ("bfs", "sssp") else {}
    options |= {"landmarks": [1, 2]} if name == "landmarks" else {}
    options |= {"seed_sets": [1, 2]} if name == "personalized-pagerank" else {}
    options |= {"katz": {"alpha": 1e-4}, "betweenness": {"k": 20}}.get(name, {})
    forecast = pregel.explain(
        pregel.generate.rmat(12), name, other_workers=4, link="1gbit", **options
    )
    for row in (forecast, *forecast["extrapolations"]):
        assert (
            0 < row["predicted_seconds"] < row["total_seconds"] < row["total_interval_seconds"][1]
        )
        assert row["peak_data_bytes"] > 8 * 16 * 2**12 / 4
    assert "peak memory" in str(forecast)


def test_options_that_a_sample_cannot_use_are_reported(small_samples):
    large, small = pregel.generate.rmat(12), pregel.generate.rmat(8)
    forecast = pregel.explain(large, "bfs", source=1, target=2, other_workers=1)
    assert forecast["ignored_options"] == ["target"]
    assert "cannot use target" in str(forecast)
    with pregel.load(large) as graph:
        assert pregel.explain(graph, initial={1: 1.0})["ignored_options"] == ["initial"]
    assert pregel.explain(small, initial={1: 1.0})["ignored_options"] == []


def test_workers_that_share_cores_take_longer_to_start():
    forecast = pregel.explain(TINY, workers=2, threads=1, other_workers=[2, 4096])
    few, many = (row["stage_seconds"]["start"] for row in forecast["extrapolations"])
    assert many > 2 * few


def test_spill_files_must_fit_the_disk(small_samples, tmp_path):
    options = {"vertex_count": 10**6, "memory": "2GB", "spill_directory": tmp_path / "absent"}
    forecast = pregel.explain(
        None, edge_count=10**14, other_workers=1, profile=pregel.Profile(), **options
    )
    assert forecast["peak_data_bytes"] < 2e9 and forecast["spills"] and not forecast["fits"]
    assert "do NOT fit the free disk space" in str(forecast) and "no: disk" in str(forecast)
    assert not (tmp_path / "absent").exists()


def test_fewer_partitions_than_threads_are_chosen_if_only_they_fit(small_samples):
    options = {"vertex_count": 10**8, "edge_count": 2 * 10**9, "threads": 16, "iterations": 1000}
    options |= {"memory": "20GB", "other_workers": 1, "profile": pregel.Profile()}
    assert pregel.explain(None, partitions=16, **options)["peak_data_bytes"] > 20e9
    forecast = pregel.explain(None, **options)
    assert 1 < forecast["partitions"] < 16 and forecast["peak_data_bytes"] < 20e9


@pytest.mark.parametrize("name", ["label-propagation", "triangles"])
def test_a_private_layout_is_counted(name):
    with pregel.load(pregel.generate.rmat(10)) as graph:
        pregel.pagerank(graph)
        forecast = pregel.explain(graph, name)
        report = ALGORITHMS[name].function(graph).report
        later = ALGORITHMS[name].function(graph).report
    assert forecast["partition_seconds"] > 0
    assert report.layout.seconds == later.layout.seconds  # a job reuses its own layout


def test_chained_runs_are_all_counted():
    def run_twice(graph, count):
        pregel.pagerank(graph, iterations=count)
        return pregel.pagerank(graph, iterations=2 * count)

    assert pregel.explain(TINY, run_twice, count=50)["predicted_supersteps"] == 150


@pytest.mark.parametrize("edge_count", [2000, 100_000])
def test_an_always_active_program_runs_to_its_limit(small_samples, edge_count):
    with pregel.load(pregel.generate.uniform(100, edge_count)) as graph:
        assert pregel.explain(graph, ALWAYS_ACTIVE, supersteps=200)["predicted_supersteps"] == 200
        forecast = graph.run(ALWAYS_ACTIVE, supersteps=200).report.runs[0].forecast
    assert forecast["predicted_supersteps"] == 200


def test_the_trial_of_an_endless_program_is_bounded(monkeypatch):
    monkeypatch.setattr(trial, "MAX_TRIAL_SECONDS", 0)
    forecast = pregel.explain([(0, 1), (1, 0)], ALWAYS_ACTIVE)
    assert forecast["predicted_supersteps"] == 256
    assert forecast["interval_seconds"][1] > 4 * forecast["predicted_seconds"]


def test_one_stalled_superstep_does_not_distort_a_forecast():
    stalls = [0.5]

    def read_clock():
        return time.perf_counter() - (stalls.pop() if stalls else 0)

    with pregel.load(pregel.generate.rmat(10)) as graph:
        pregel.explain(graph, iterations=3)  # compiles
        with mock.patch("pregel.worker.partition_executor.perf_counter", read_clock):
            assert pregel.explain(graph, iterations=3)["predicted_seconds"] < 0.25
    assert not stalls


@pytest.mark.parametrize("partitioner", ["dbh", "random", "2d", "1d", "hybrid"])
def test_a_cut_is_estimated_from_a_sample(small_samples, partitioner):
    edges = pregel.generate.rmat(14, seed=3)
    with pregel.load(edges, partitioner=partitioner, partitions=9) as graph:
        forecast = pregel.explain(graph, "pagerank", iterations=40)
        report = pregel.pagerank(graph, iterations=40).report
    assert forecast["predicted_supersteps"] == 40
    assert forecast["replication_factor"] == pytest.approx(report["replication_factor"], rel=0.1)


def test_a_stateful_partitioner_never_sees_a_sample(small_samples):
    edge_counts = []

    class Stateful:
        name, stateless = "stateful", False

        def assign(self, edges, partitions):
            edge_counts.append(len(edges.src))
            return edges.keys[edges.src] % partitions

    with pregel.load(pregel.generate.rmat(13), partitioner=[Stateful()], partitions=2) as graph:
        assert pregel.explain(graph)["partitioner"] == "stateful"
        assert not edge_counts
        pregel.pagerank(graph)
        assert sum(edge_counts) == graph.edge_count


@pytest.mark.parametrize(
    ("edges", "directed", "algorithm", "options"),
    [
        (pregel.generate.rmat(14), True, "pagerank", {}),
        (pregel.generate.uniform(30_000, 300_000), True, "pagerank", {}),
        (pregel.generate.grid(300, 300), False, "components", {"method": "propagate"}),
    ],
)
def test_a_stand_in_predicts_the_superstep_count(
    small_samples, edges, directed, algorithm, options
):
    with pregel.load(edges, directed=directed) as graph:
        predicted = pregel.explain(graph, algorithm, **options)["predicted_supersteps"]
        measured = ALGORITHMS[algorithm].function(graph, **options).report.supersteps
    assert predicted == pytest.approx(measured, rel=0.15, abs=2)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    "edges",
    [
        pregel.generate.rmat(15),
        pregel.generate.uniform(50_000, 400_000),
        pregel.generate.grid(500, 400),
    ],
)
def test_a_file_is_sized_from_a_sample_without_workers(small_samples, tmp_path, edges, as_text):
    table = edges.to_arrow()
    vertex_count = len(np.union1d(table["src"], table["dst"]))
    if as_text:
        table = table.cast(pa.schema({"src": pa.string(), "dst": pa.string()}))
    pq.write_table(table, tmp_path / "edges.parquet", row_group_size=5000)
    with mock.patch.object(cluster, "open_pool", wraps=cluster.open_pool) as open_pool:
        forecast = pregel.explain(
            tmp_path / "edges.parquet", workers=8, memory="100kB", iterations=5
        )
    assert {call.kwargs["workers"] for call in open_pool.call_args_list} == {0}
    assert (forecast["basis"], forecast["shape"]["workers"], forecast["fits"]) == (
        "sample",
        8,
        False,
    )
    assert forecast["edge_count"] == len(table)
    assert forecast["vertex_count"] == pytest.approx(vertex_count, rel=0.2)


def test_a_cluster_is_sized_from_counts(small_samples, tmp_path):
    forecast = pregel.explain(
        None, "pagerank", vertex_count=10**8, edge_count=2 * 10**9, memory="16GB", threads=8,
        link=["10mbit", "100gbit"], iterations=30, profile=pregel.Profile(),
    )  # fmt: skip
    slow, fast = (
        {row["shape"]["workers"]: row for row in forecast["extrapolations"] if row["link"] == link}
        for link in ("10mbit", "100gbit")
    )
    smallest = forecast["min_in_memory_workers"]
    assert forecast["spills"] and fast[smallest // 2]["disk_bytes"] > 2e9 * 8 / smallest
    assert fast[smallest]["disk_bytes"] == 0 < fast[smallest]["peak_data_bytes"] <= 16e9
    assert forecast["min_fitting_workers"] < smallest
    assert slow[64]["total_seconds"] > 5 * fast[64]["total_seconds"]
    useful = forecast["max_useful_workers"]["100gbit"]
    assert fast[useful]["total_seconds"] <= 1.1 * fast[64]["total_seconds"]
    assert f"without spilling has {smallest}." in str(forecast)
    assert len(pregel.plot_explanation(forecast, tmp_path / "sizes.svg").axes) == 2
    assert "100gbit" in (tmp_path / "sizes.svg").read_text()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {}, "edge_count"),
        (None, {"edge_count": 0}, "edge_count must be"),
        (TINY, {"link": "fast"}, "not a link speed"),
        (TINY, {"other_workers": 10**6}, "other_workers must be at most"),
        (TINY, {"iteration": 3}, "iteration"),
    ],
)
def test_bad_arguments_are_rejected(source, options, message):
    with pytest.raises(pregel.InputError, match=message):
        pregel.explain(source, **options)


@pytest.mark.parametrize("bipartite", [False, True])
def test_a_stand_in_has_the_columns_that_a_program_reads(small_samples, bipartite):
    def start(vertex, run):
        vertex.value = vertex.size + vertex.seed + vertex.out_degree
        return vertex.number == run.origin

    program = replace(
        ALWAYS_ACTIVE,
        parameters={"origin": pregel.Vertex},
        start=start,
        send=lambda sender, receiver, edge, run: sender.value * edge.weight + edge.age,
    )
    edges = pregel.generate.uniform(1000, 50_000, weights=True).to_arrow()
    edges = edges.append_column("age", edges["src"]).append_column(
        "note", edges["src"].cast(pa.string())
    )
    vertices = {"id": [7, 8], "size": [1.0, 2.0]} | ({"side": [0, 1]} if bipartite else {})
    with pregel.load(
        edges, vertices=vertices, edge_values=("age", "note"), bipartite=bipartite
    ) as graph:
        options = {"origin": 7, "given": {"seed": {999: 1.0}}, "supersteps": 1}
        forecast = pregel.explain(graph, program, after=pregel.degrees(graph), **options)
    assert forecast["predicted_supersteps"] == 1


@pytest.mark.parametrize("edges", [np.empty((0, 2), int), [(0, 0)]])
def test_a_degenerate_graph_is_forecast(edges):
    forecast = pregel.explain(edges, "components", other_workers=[1, 3])
    assert all(0 < row["total_seconds"] < 60 for row in (forecast, *forecast["extrapolations"]))
