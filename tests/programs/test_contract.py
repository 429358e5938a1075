"""Each feature of the contract, compiled and as plain Python, against a direct calculation."""

import collections
import math
import statistics
from dataclasses import replace
from unittest import mock

import networkx as nx
import numpy as np
import pytest
from fault_injection import call_after_superstep, kill_idle_worker

import pregel
from partitioners import resolve
from pregel.layout.statistics import PartitioningSpec
from pregel.planning.adaptive_execution import AdaptivePlanner

VERTEX_COUNT = 80
_random = np.random.default_rng(7)
EDGES = {
    "src": (_random.random(240) ** 2 * 75).astype(int),
    "dst": _random.integers(0, 75, 240),
    "weight": _random.uniform(1, 2, 240),
    "year": _random.integers(2000, 2020, 240),
}
VERTICES = {"id": np.arange(VERTEX_COUNT), "age": _random.integers(18, 90, VERTEX_COUNT)}
ROWS = list(zip(*(column.tolist() for column in EDGES.values()), strict=True))
AGE = VERTICES["age"].tolist()


@pytest.fixture(scope="module", params=[None, 2], ids=["in-process", "ray"])
def graph(request):
    options = {"edge_values": ["year"], "partitioner": "random", "partitions": 4}
    with pregel.load(EDGES, vertices=VERTICES, workers=request.param, **options) as graph:
        yield graph


@pytest.fixture(params=[False, True], ids=["compiled", "debug"])
def debug(request):
    return request.param


def merge_by_vertex(pairs, merge):
    groups = collections.defaultdict(list)
    for vertex, message in pairs:
        groups[vertex].append(message)
    return {
        vertex: merge(groups[vertex]) if vertex in groups else None
        for vertex in range(VERTEX_COUNT)
    }


def test_messages_read_vertex_and_edge_columns_and_parameters(graph, debug):
    def send(sender, receiver, edge, run):
        if edge.year >= run.since:
            return (sender.age - receiver.age) * edge.weight
        return None

    result = pregel.aggregate_messages(graph, send, since=2010, name="gap", debug=debug)
    sent = ((v, (AGE[u] - AGE[v]) * weight) for u, v, weight, year in ROWS if year >= 2010)
    assert result.to_dict() == pytest.approx(merge_by_vertex(sent, sum))
    assert result.to_arrow().column_names == ["id", "gap"]
    assert result.report.supersteps == 1


def test_tuple_sum_and_edge_direction(graph, debug):
    result = pregel.aggregate_messages(
        graph,
        lambda sender, receiver, edge, run: (1, 0) if edge.forward else (0, 1),
        message=(int, int),
        direction="both",
        name=["in_degree", "out_degree"],
        debug=debug,
    )
    nulls = {"in_degree": None, "out_degree": None}
    degrees = pregel.degrees(graph).to_dict()
    assert result.to_dict() == {v: d if any(d.values()) else nulls for v, d in degrees.items()}


def test_a_custom_merge_of_tuples_with_vertices(graph, debug):
    result = pregel.aggregate_messages(
        graph,
        lambda sender, receiver, edge, run: (
            (sender.age, sender.number) if sender.age > 30 else None
        ),
        merge=lambda one, other: one if one > other else other,
        message=(int, pregel.Vertex),
        direction="in",
        name=["age", "oldest"],
        debug=debug,
    )
    expected = merge_by_vertex(((u, (AGE[v], v)) for u, v, *_ in ROWS if AGE[v] > 30), max)
    assert result.select("oldest").to_dict() == {
        v: best and best[1] for v, best in expected.items()
    }


def store_message(vertex, message, run):
    vertex.value = message
    return False


MEDIAN = pregel.Program(
    state={"value": float},
    message=float,
    direction="both",
    start=lambda vertex, run: vertex.number < run.below,
    parameters={"below": int},
    send=lambda sender, receiver, edge, run: sender.age * (1 if edge.forward else -1),
    collect=lambda vertex, messages, run: np.sort(messages)[(len(messages) - 1) // 2],
    apply=store_message,
)


@pytest.mark.parametrize("below", [2, VERTEX_COUNT])
def test_collect_receives_from_all_neighbors_once_one_is_active(graph, debug, below):
    arcs = [(u, v, 1) for u, v, *_ in ROWS] + [(v, u, -1) for u, v, *_ in ROWS]
    receivers = {v for u, v, _ in arcs if u < below}
    sent = ((v, AGE[u] * sign) for u, v, sign in arcs if v in receivers)
    expected = {
        v: median or 0 for v, median in merge_by_vertex(sent, statistics.median_low).items()
    }
    assert graph.run(MEDIAN, below=below, debug=debug).to_dict() == expected


def test_simple_collects_once_from_each_other_vertex(graph):
    counting = replace(MEDIAN, simple=True, collect=lambda vertex, messages, run: len(messages))
    simple = nx.Graph((u, v) for u, v, *_ in ROWS if u != v)
    expected = dict.fromkeys(range(VERTEX_COUNT), 0) | dict(simple.degree)
    assert graph.run(counting, below=VERTEX_COUNT).to_dict() == expected


def update_heat(vertex, message, run):
    vertex.heat = vertex.heat * run.rate + message
    run.totals.heat += vertex.heat
    run.totals.hottest = max(run.totals.hottest, vertex.heat)
    return True


def halve_rate(run):
    run.rate /= 2
    return run.superstep == 3


HEAT = pregel.Program(
    state={"heat": float},
    parameters={"rate": float},
    aggregators={"heat": (float, "sum"), "hottest": (float, "max")},
    message=float,
    start=lambda vertex, run: True,
    send=lambda sender, receiver, edge, run: sender.heat,
    merge="sum",
    default=0.0,
    apply=update_heat,
    halt=halve_rate,
)


def compute_heat(heat, rates):
    for rate in rates:
        received = np.bincount(EDGES["dst"], heat[EDGES["src"]], VERTEX_COUNT)
        heat = heat * rate + received
    return heat


def test_given_state_aggregators_halt_and_chained_runs(graph, debug):
    first = graph.run(HEAT, rate=1.0, given={"heat": {0: 5.0, 3: 1.0}}, debug=debug)
    heat = compute_heat(np.bincount([0, 3], [5.0, 1.0], VERTEX_COUNT), [0.5, 0.25, 0.125])
    assert first.to_arrow()["heat"].to_numpy() == pytest.approx(heat)
    assert first.aggregates == pytest.approx({"heat": heat.sum(), "hottest": heat.max()})

    second = graph.run(HEAT, rate=4.0, after=first, supersteps=1, debug=debug)
    both = first.select(before="heat").join(second).to_arrow()
    assert both["before"].to_numpy() == pytest.approx(heat)
    assert both["heat"].to_numpy() == pytest.approx(compute_heat(heat, [2.0]))
    assert (second.report.supersteps, len(second.report.runs)) == (4, 2)


def update_width(vertex, width, run):
    is_wider = width > vertex.width
    vertex.width = max(vertex.width, width)
    return is_wider


def start_width(vertex, run):
    vertex.width = math.inf if vertex.number == run.source else 0.0
    return vertex.number == run.source


@pytest.mark.parametrize("options", [{}, {"monotone": True, "priority": lambda v, run: -v.width}])
def test_widest_paths(graph, debug, options):
    program = pregel.Program(
        state={"width": float},
        parameters={"source": pregel.Vertex},
        message=float,
        start=start_width,
        send=lambda sender, receiver, edge, run: min(sender.width, edge.weight),
        merge="max",
        apply=update_width,
        missing={"width": 0.0},
        **options,
    )
    widths = {0: math.inf}
    for _ in range(VERTEX_COUNT):
        for u, v, weight, _ in ROWS:
            if u in widths:
                widths[v] = max(widths.get(v, 0), min(widths[u], weight))
    expected = dict.fromkeys(range(VERTEX_COUNT)) | widths
    assert graph.run(program, source=0, debug=debug).to_dict() == expected


def test_repeat_restarts_until_no_vertex_is_active(graph, debug):
    def start(vertex, run):
        vertex.rounds += 1
        return vertex.number == 0 and vertex.rounds <= 3

    def count(vertex, message, run):
        vertex.told += message
        return False

    program = pregel.Program(
        state={"rounds": int, "told": int},
        message=int,
        start=start,
        tell=lambda vertex, run: (run.vertex_count - 1, 10),
        merge="sum",
        apply=count,
        repeat=True,
    )
    result = graph.run(program, debug=debug).to_dict()
    assert result[VERTEX_COUNT - 1] == {"rounds": 4, "told": 30}
    assert result[1] == {"rounds": 4, "told": 0}


def test_built_in_algorithms_run_as_plain_python():
    with pregel.load(EDGES, threads=3, partitioner="random") as graph, np.errstate(over="ignore"):
        for algorithm in (
            pregel.core_number,
            pregel.label_propagation,
            pregel.connected_components,
            pregel.strongly_connected_components,
        ):
            assert algorithm(graph, debug=True).to_dict() == algorithm(graph).to_dict()


def test_debug_mode_prints_and_runs_any_python(capsys):
    calls = []

    def send(sender, receiver, edge, run):
        calls.append((sender.id, receiver.id))
        print(f"{sender} weighs {edge.weight}")
        return 1

    with pregel.load([(5, 7)]) as graph:
        pregel.aggregate_messages(graph, send, debug=True)
    assert calls == [(5, 7)]
    assert capsys.readouterr().out == "(id=5) weighs 1.0\n"


def test_a_custom_program_is_explained_and_compared():
    options = {"rate": 1.0, "given": {"heat": {0: 5.0}}, "supersteps": 2}
    with pregel.load(EDGES, vertices=VERTICES) as graph:
        plan = pregel.explain(graph, HEAT, **options)
        rows = pregel.compare(graph, HEAT, partitioners=["random", "ne"], run=True, **options)
        assert pregel.explain(graph, MEDIAN, below=2)["partitioner"] == "by-receiver"
    assert plan["predicted_supersteps"] == 2
    assert plan["predicted_seconds"] > 0
    assert rows[0]["replication_factor"] > rows[1]["replication_factor"]
    assert all(row["measured_seconds"] > 0 for row in rows)


@pytest.mark.slow
def test_custom_program_is_repartitioned_and_recovered(tmp_path):
    def repartition_once(planner, history):
        if history.status.superstep != 1:
            return None
        planner.decisions.append({"moved": True})
        return PartitioningSpec(resolve("hdrf"), 3)

    with pregel.load(EDGES, vertices=VERTICES, workers=2) as graph:
        earlier = [pregel.triangles(graph), pregel.core_number(graph)]
        before = [result.to_dict() for result in earlier]
        with (
            call_after_superstep(2, lambda: kill_idle_worker(graph)),
            mock.patch.object(AdaptivePlanner, "review", repartition_once),
        ):
            result = graph.run(HEAT, rate=1.0, given={"heat": {0: 5.0}})
        assert [recomputed.to_dict() for recomputed in earlier] == before
    expected = compute_heat(np.bincount([0], [5.0], VERTEX_COUNT), [0.5, 0.25, 0.125])
    assert result.to_arrow()["heat"].to_numpy() == pytest.approx(expected)
    result.report.write(tmp_path / "report.json")
    report = pregel.Report.read(tmp_path / "report.json")
    assert (report.recoveries, report.runs[0].resumed_from) == (1, 2)
    assert "hdrf" in [layout.partitioner for layout in report.runs[0].layouts]
