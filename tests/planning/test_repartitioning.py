"""Repartitioning changes no answer, and happens only if it reduces the total time."""

import contextlib
import json
from functools import partial
from unittest import mock

import numpy as np
import pytest
from fault_injection import inject_fault
from internals import get_handle
from oracles import check_ranks, compute_components

import pregel
from costmodel.constants import ProgramCosts, SystemCosts
from pregel.driver import coordinator
from pregel.layout.statistics import PartitioningSpec
from pregel.planning import adaptive_execution, estimator, planner
from pregel.planning.adaptive_execution import AdaptivePlanner
from pregel.planning.options import resolve_partitioner
from pregel.planning.profile import ProfiledProgram

RECORD_SERVED_RUN = planner.Planner.record_served_run
RANDOM = np.random.default_rng(4)
EDGES = RANDOM.integers(400, size=(600, 2))
WEIGHTED = {"src": EDGES[:, 0], "dst": EDGES[:, 1], "weight": RANDOM.integers(1, 9, 600) / 4}
SOURCE = int(EDGES[0, 0])
ALGORITHMS = {
    "pagerank": partial(pregel.pagerank, damping=0.3, tol=1e-8),
    "components": pregel.connected_components,
    "threshold": partial(pregel.connected_components, threshold=1),
    "propagate": partial(pregel.connected_components, method="propagate"),
    "bfs": partial(pregel.bfs, source=SOURCE),
    "sssp": partial(pregel.shortest_paths, source=SOURCE),
    "strong": pregel.strongly_connected_components,
}
# With this, a superstep on `random` costs about a third of a layout, and on `range` nearly nothing.
HIGH_MIRROR_COST = pregel.Profile(
    system=SystemCosts.build_zero(beta_w=0.2e-6, stage=0.15),
    programs={"": ProfiledProgram(name="", kind="dense", costs=ProgramCosts.build_zero())},
    error=0.1,
)


@contextlib.contextmanager
def force_repartition_after(superstep, partitioner="2d", partition_count=4):
    def evaluate_repartition(self, work, moment, state_bytes=None):
        spec = PartitioningSpec(resolve_partitioner(partitioner), partition_count)
        if moment != "between supersteps" or self.graph.spec == spec:
            return self.graph.spec, {"moment": moment, "moved": False}
        return spec, {"moment": moment, "to": str(spec), "moved": True}

    def get_next_review_superstep(self, current):
        return superstep if current < superstep else None

    with (
        mock.patch.object(coordinator, "SLICE_SECONDS", 60),
        mock.patch.object(planner.Planner, "evaluate_repartition", evaluate_repartition),
        mock.patch.object(AdaptivePlanner, "get_next_review_superstep", get_next_review_superstep),
    ):
        yield


@pytest.fixture
def recalibration_disabled(monkeypatch):
    """Keep a synthetic profile, whatever the timings say."""
    monkeypatch.setattr(estimator, "measure_exchange_factors", lambda *_: {})
    monkeypatch.setattr(adaptive_execution, "measure_program_costs", lambda run, _, prior: prior)
    monkeypatch.setattr(adaptive_execution, "_MIN_MEASURED_SECONDS", 1e9)
    set_run_seconds(monkeypatch, lambda job: job.forecast["predicted_seconds"])


def set_run_seconds(monkeypatch, get_seconds):
    """Make the planner record `get_seconds(past_job)` as the time of each run."""

    def record_served_run(self, job, seconds, was_evaluated):
        RECORD_SERVED_RUN(self, job, get_seconds(job), was_evaluated)

    monkeypatch.setattr(planner.Planner, "record_served_run", record_served_run)


def load_grid(**options):
    options = {"partitioner": "random", "partitions": 4, "profile": HIGH_MIRROR_COST} | options
    return pregel.load(pregel.generate.grid(100, 100), directed=False, threads=1, **options)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_repartitioning_at_any_superstep_changes_no_answer(name):
    def run_algorithm(**options):
        with pregel.load(WEIGHTED, partitioner="random", partitions=3, **options) as graph:
            return ALGORITHMS[name](graph)

    expected = run_algorithm()
    for superstep in range(1, min(expected.report.supersteps, 16)):
        with force_repartition_after(superstep):
            result = run_algorithm(repartition=True)
        columns = result.to_arrow().column(1), expected.to_arrow().column(1)
        np.testing.assert_allclose(*columns, rtol=1e-9)
        if superstep < result.report.runs[0].supersteps:
            assert [item["superstep"] for item in result.report.repartitions] == [superstep]
            assert result.report.partitioner == "2d"


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [
        None,
        "pregel.worker.graph_shard.assemble_layout",
        "pregel.worker.superstep_loop.SuperstepLoop._restore",
    ],
    ids=["no loss", "while edges migrate", "while the state migrates"],
)
def test_repartitioning_on_ray(target):
    with pregel.load(
        EDGES, workers=2, partitioner="random", partitions=2, repartition=True
    ) as graph:
        expected = pregel.bfs(graph, SOURCE, repartition=False).to_dict()
        if target:
            inject_fault(graph, target)
        with force_repartition_after(2):
            distances = pregel.bfs(graph, SOURCE)
        assert distances.to_dict() == expected
        assert distances.report.recoveries == bool(target)
        assert distances.report.partitioner == "2d"
        with force_repartition_after(3, "dbh", 3):
            check_ranks(pregel.pagerank(graph, iterations=12).to_arrow(), EDGES, 12)


def test_a_long_run_repartitions_once_and_reports_why(recalibration_disabled, capsys):
    with load_grid(repartition=True, progress=True) as graph:
        with mock.patch.object(coordinator, "SLICE_SECONDS", 0):
            report = pregel.pagerank(graph, iterations=40).report
        later = pregel.pagerank(graph, iterations=40).report
    [accepted] = json.loads(json.dumps(report["repartitions"]))
    assert accepted["C_old"] - accepted["C_new"] > accepted["C_R"] + accepted["epsilon"] > 0
    assert accepted["measured_cost"] > 0 and "measured_saving" in accepted
    assert report["replication_factor"] < 1.1
    assert capsys.readouterr().err.count("repartitioning with") == 1
    rejected = [item for item in report.decisions + later.decisions if item != accepted]
    assert rejected
    assert all(item["C_old"] - item["C_new"] <= item["C_R"] + item["epsilon"] for item in rejected)


def test_a_named_partitioner_changes_only_on_request(recalibration_disabled):
    with load_grid() as graph:
        report = pregel.pagerank(graph, iterations=40).report
        assert (report.partitioner, report.decisions) == ("random", [])
        graph.repartition("1d")
        report = pregel.pagerank(graph, iterations=40).report
    assert report.partitioner == "1d"
    assert [item["moment"] for item in report.repartitions] == ["on request"]


def test_repeated_short_runs_justify_repartitioning(recalibration_disabled):
    with load_grid(repartition=True) as graph:
        reports = [pregel.pagerank(graph, iterations=1).report for _ in range(12)]
    [(index, decision)] = [(i, d) for i, report in enumerate(reports) for d in report.repartitions]
    assert index > 0 and decision["moment"] == "between runs"


def test_runs_that_built_indexes_do_not_justify_repartitioning(recalibration_disabled, monkeypatch):
    seconds = iter([0.05, 5.0] + [0.001] * 10)  # as for a search whose second run builds an index
    set_run_seconds(monkeypatch, lambda job: next(seconds))
    with load_grid(repartition=True) as graph:
        reports = [pregel.pagerank(graph, iterations=1).report for _ in range(12)]
    assert any(report.decisions for report in reports)
    assert not any(report.repartitions for report in reports)


@pytest.mark.parametrize(("algorithm", "partition_count"), [("pagerank", 2), ("bfs", 1)])
def test_a_short_job_on_a_grid_is_planned_without_a_pass_over_the_edges(algorithm, partition_count):
    options = {"iterations": 40} if algorithm == "pagerank" else {"source": 0}
    with (
        pregel.load(pregel.generate.grid(500, 500), directed=False, threads=2) as graph,
        mock.patch.object(estimator.GraphSample, "draw", side_effect=AssertionError),
    ):
        report = getattr(pregel, algorithm)(graph, repartition=False, **options).report
    assert report["partitions"] == partition_count
    assert report["replication_factor"] < 1.01


def test_added_edges_justify_repartitioning(recalibration_disabled):
    options = {"partitioner": "random", "partitions": 4, "profile": HIGH_MIRROR_COST}
    with pregel.load([(0, 1)], directed=False, repartition=True, **options) as graph:
        assert not pregel.pagerank(graph, iterations=40).report.repartitions
        graph.add_edges(pregel.generate.grid(100, 100))
        [decision] = pregel.pagerank(graph, iterations=40).report.repartitions
    assert decision["moment"] == "after add_edges"


def test_timings_correct_a_wrong_profile():
    program = ProfiledProgram(name="", kind="dense", costs=ProgramCosts(dense_send=1e-3))
    with load_grid(repartition=True, profile=pregel.Profile(programs={"": program})) as graph:
        report = pregel.pagerank(graph, iterations=30).report
    assert report.predicted_seconds > 500
    assert report.decisions[0]["C_old"] < 50


def test_auto_partitions_once_and_a_repeated_run_does_not_plan(workers):
    with pregel.load(EDGES, workers=workers, partitions=2) as graph:
        assert get_handle(graph).layout is None
        first = pregel.pagerank(graph, iterations=3).report
        with mock.patch.object(planner.Estimator, "forecast", side_effect=AssertionError):
            second = pregel.pagerank(graph, iterations=3).report
    [choice] = first.decisions
    totals = [
        plan["partition_seconds"] + plan["predicted_seconds"] for plan in choice["candidates"]
    ]
    assert choice["to"] == choice["candidates"][np.argmin(totals)]["plan"]
    assert (second.decisions, second.predicted_seconds) == ([], first.predicted_seconds)


def test_auto_prefers_a_custom_partitioner_with_fewer_mirrors():
    def split_by_half(src, dst, partitions):
        return (src >= 5000).astype(int)

    split_by_half.stateless = True
    with load_grid(partitioner=["dbh", split_by_half, "random"], partitions=2) as graph:
        assert pregel.pagerank(graph, iterations=40).report.partitioner == "split_by_half"


def test_a_search_along_a_path_coalesces_into_one_partition(monkeypatch):
    length = 20_000
    src, dst = np.r_[:length, np.full(length, length)], np.arange(1, 2 * length + 1)
    edges = {"src": src, "dst": dst, "weight": np.full(2 * length, 0.5)}
    monkeypatch.setattr(adaptive_execution, "_MIN_MEASURED_SECONDS", 1e9)  # no other decision
    with pregel.load(edges, threads=2, partitioner="random", repartition=True) as graph:
        distances = pregel.shortest_paths(graph, 0)
    assert distances.report["partitions"] == 1
    assert distances.report.supersteps < length / 4  # on two partitions, one for every two edges
    expected = np.minimum(np.arange(2 * length + 1), length + 1) / 2
    np.testing.assert_array_equal(distances.to_arrow()["distance"], expected)


def test_a_temporal_network_is_replayed_in_order(shared, workers):
    rows = np.loadtxt(shared / "graphs" / "CollegeMsg.txt", dtype=np.int64)
    batches = np.array_split(rows[np.argsort(rows[:, 2], kind="stable"), :2], 5)
    with pregel.load(batches[0], workers=workers) as graph:
        for count in range(1, len(batches) + 1):
            if count > 1:
                graph.add_edges(batches[count - 1])
            edges = np.concatenate(batches[:count])
            check_ranks(pregel.pagerank(graph, iterations=12).to_arrow(), edges, 12)
            assert pregel.connected_components(graph).to_dict() == compute_components(edges)


def test_a_spilled_graph_gets_a_stateless_partitioner():
    edges, profile = pregel.generate.uniform(2000, 2_000_000), HIGH_MIRROR_COST
    with pregel.load(
        edges, memory="12MB", partitioner=["hdrf", "random"], partitions=2, profile=profile
    ) as graph:
        assert get_handle(graph).is_spilled
        assert pregel.pagerank(graph, iterations=50).report.partitioner == "random"


@pytest.mark.slow
def test_edges_that_one_worker_has_loaded_must_move_even_under_range(tmp_path):
    edges = pregel.generate.grid(300, 300).to_arrow()
    np.savetxt(tmp_path / "edges.txt.gz", np.transpose(edges.columns), "%d")
    profile = pregel.Profile(system=SystemCosts.build_zero(copy_byte=1e-6))
    seconds = []
    for source in (edges, tmp_path / "edges.txt.gz"):
        with pregel.load(source, workers=2, profile=profile) as graph:
            [decision] = pregel.pagerank(graph, iterations=1).report.decisions
        plans = {plan["plan"]: plan["partition_seconds"] for plan in decision["candidates"]}
        seconds.append(plans["range into 2 partitions"])
    assert seconds[1] > 1e-6 * 4 * len(edges) / 2 > 2 * seconds[0]  # 4 bytes for half the edges
