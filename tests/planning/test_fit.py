"""The regression on synthetic timings, and the life cycle of a profile."""

import itertools
import json
from dataclasses import asdict, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import pregel
from costmodel import fitting
from costmodel.constants import ProgramCosts, SystemCosts
from costmodel.frontiers import Activity
from costmodel.stages import JobSize, c_load
from costmodel.supersteps import PHASE_EQUATIONS, Counts, c_exchange, compute_makespans
from costmodel.traits import ProgramTraits
from pregel.layout.statistics import LayoutStats
from pregel.planning import adaptive_execution
from pregel.planning.estimator import get_job_size
from pregel.planning.measurement import build_placement, predict_supersteps
from pregel.runtime.pool import ClusterConfig
from pregel.tools import calibration
from pregel.tools import fitting as fitting_tool

STORED = Path(__file__).parents[1] / "stored" / "v1"
CONFIG = ClusterConfig(2, 1, 2, on_ray=True)
TRAITS = ProgramTraits(
    kind="frontier", forward=True, backward=False, reads_inactive=False, can_pull=False,
    update_bytes=8, message_bytes=8, replica_bytes=32, master_bytes=8, index_entries_per_edge=1,
)  # fmt: skip
CHANGED = {
    "alpha1": 3,
    "alpha3": 20,
    "indexed_item": 3,
    "latency": 5,
    "link_byte": 3,
    "load_edge": 2,
}
PRIOR = SystemCosts()
SYSTEM = SystemCosts(
    **{name: factor * getattr(SystemCosts, name) for name, factor in CHANGED.items()}
)
PROGRAM = ProgramCosts(start=6e-9, apply=9e-9, dense_send=4e-9, sparse_send=12e-9)


def generate_run(random, noise, vertex_count, program=PROGRAM):
    count = int(random.choice([2, 4, 8]))
    mirrors = np.outer(np.full(count, vertex_count * random.random() / count), [count > 2, 0, 1])
    layout = LayoutStats(
        partitioner="synthetic",
        workers=np.arange(count) * 2 // count,
        edge_counts=np.full(count, vertex_count * 2 ** random.uniform(0, 6) / count),
        master_counts=np.full(count, vertex_count / count),
        mirror_counts=mirrors,
        remote_mirror_counts=mirrors,
        peer_counts=np.full(count, count - 1),
        cache_use=np.full((count, 4), random.random()),
    )
    fractions = Counts(*10 ** random.uniform(-2.5, 0, (len(Counts._fields), 6, 1)))
    fractions = fractions._replace(contracted_edges=np.zeros((6, 1)))
    activity = Activity(fractions=fractions, repeats=np.ones(6))
    job = get_job_size(0, vertex_count, vertex_count, CONFIG)
    steps = predict_supersteps(activity, layout, TRAITS, build_placement(layout, job))

    def add_noise(seconds):
        is_stalled = random.random(seconds.shape) < noise / 3
        return seconds * random.lognormal(0, noise, seconds.shape) * (1 + 4 * is_stalled)

    seconds = {phase: add_noise(c(steps, SYSTEM, program)) for phase, c in PHASE_EQUATIONS.items()}
    total = sum(compute_makespans(steps, seconds).values())
    total = total + add_noise(c_exchange(steps, SYSTEM, total))
    return fitting.TimedRun(supersteps=steps, partition_seconds=seconds, total_seconds=total.sum())


def observe_runs(random, noise, vertex_counts, runs_per_graph=5):
    return [
        fitting.RunObservation(
            str(count), "program", "frontier", generate_run(random, noise, count)
        )
        for count in vertex_counts
        for _ in range(runs_per_graph)
    ]


def test_known_constants_are_recovered_from_noisy_timings():
    vertex_counts, loads = np.geomspace(100, 1e6, 12), []
    for count, degree in zip(vertex_counts, itertools.cycle([2, 50]), strict=False):
        size = JobSize(
            edge_count=degree * count,
            vertex_count=count,
            hot_vertex_count=0,
            worker_count=1,
            thread_count=1,
            node_count=1,
        )
        loads.append(
            fitting.StageObservation(str(count), partial(c_load, size), c_load(size, SYSTEM))
        )
    fitted = fitting.fit(observe_runs(np.random.default_rng(1), 0.03, vertex_counts), loads, PRIOR)
    for name in CHANGED:
        assert getattr(fitted.system, name) == pytest.approx(getattr(SYSTEM, name), rel=0.1), name
    assert fitted.programs["program"].dense_send == pytest.approx(PROGRAM.dense_send, rel=0.15)
    assert fitting.compute_accuracy(fitted.held_out, "total") > 0.93
    for name, (low, high) in fitted.intervals.items():
        assert 0 < low < getattr(fitted.system, name) < high < 30 * low
    assert "write_value" not in fitted.intervals  # nothing was written
    assert fitted.system.write_value == pytest.approx(SystemCosts.write_value)
    assert len(asdict(fitted.system)) <= 25


def test_a_negative_difference_of_timers_is_an_outlier():
    calls = [
        fitting.StageObservation("", attrgetter("call"), seconds, 1e-3)
        for seconds in [2e-3] * 20 + [-14e-3]
    ]
    fitted = fitting.fit(observe_runs(np.random.default_rng(4), 0, [100, 1e4, 1e6]), calls, PRIOR)
    assert 0 < fitted.system.call < 2e-3


def test_a_cost_far_from_its_prior_is_measured():
    program = replace(PROGRAM, dense_send=1e-6)
    run = generate_run(np.random.default_rng(3), 0, 1e5, program)
    costs = fitting.measure_program_costs(run, SYSTEM, ProgramCosts())
    for predicted, measured in run.compare(SYSTEM, costs).values():
        assert predicted == pytest.approx(measured, rel=0.05)


def test_too_few_or_too_similar_runs_are_rejected():
    random = np.random.default_rng(2)
    with pytest.raises(fitting.FitError, match="at least 6 runs, and there are 5"):
        fitting.fit(observe_runs(random, 0, [1000]), [], PRIOR)
    with pytest.raises(fitting.FitError, match="too similar"):
        fitting.fit(observe_runs(random, 0, [1000, 100_000]), [], PRIOR)
    runs = observe_runs(random, 0, [100, 1000, 100_000])
    with pytest.raises(fitting.FitError, match="no measured time"):
        fitting.fit(
            [item._replace(run=replace(item.run, total_seconds=0)) for item in runs], [], PRIOR
        )


def test_a_fit_on_saved_reports_is_found_by_later_jobs(tmp_path, profile_directory):
    paths = []
    for scale, count in itertools.product((8, 11, 14), (1, 2, 4)):
        with pregel.load(pregel.generate.rmat(scale), partitioner="dbh", partitions=count) as graph:
            paths.append(tmp_path / f"{scale}-{count}.json")
            pregel.pagerank(graph, iterations=5).report.write(paths[-1])
    with pytest.raises(pregel.InputError, match="at least 6 runs"):
        pregel.fit(paths[:3])
    assert "pregel fit" in str(pregel.explain(pregel.generate.rmat(8)))
    profile = pregel.fit(paths)
    [saved] = profile_directory.iterdir()
    assert pregel.Profile.read(saved) == profile
    assert not pregel.explain(pregel.generate.rmat(8))["rough"]
    assert len(pregel.plot_fit(profile).axes) == 5


@pytest.mark.slow
def test_a_short_calibration_runs_once_and_only_for_a_large_graph(monkeypatch, profile_directory):
    calls = []

    def run_calibration(*arguments, **options):
        calls.append(options)
        return calibration.run_calibration(*arguments, **options)

    monkeypatch.setattr(fitting_tool, "run_calibration", run_calibration)
    monkeypatch.setattr(fitting_tool, "MIN_CALIBRATED_EDGES", 10_000)
    pregel.explain(pregel.generate.rmat(8))
    assert not calls
    for _ in range(2):
        with pregel.load(pregel.generate.rmat(10)) as graph:
            assert pregel.explain(graph)["rough"]
    assert len(calls) == 1
    [saved] = profile_directory.iterdir()
    assert pregel.Profile.read(saved).calibration == "short"


def test_a_long_run_refines_the_saved_profile_but_not_the_users(monkeypatch, profile_directory):
    def run_pagerank(**options):
        with pregel.load(pregel.generate.rmat(12), **options) as graph:
            return pregel.pagerank(graph, iterations=20).report

    monkeypatch.setattr(adaptive_execution, "_MIN_MEASURED_SECONDS", 1e9)
    key = run_pagerank().runs[0].profile_key
    monkeypatch.setattr(adaptive_execution, "_MIN_MEASURED_SECONDS", 0)
    run_pagerank(profile=pregel.Profile())
    assert not profile_directory.exists()
    run_pagerank()
    [path] = profile_directory.iterdir()
    document = json.loads(path.read_text())
    document["programs"][key]["costs"]["dense_send"] = 1e-3
    path.write_text(json.dumps(document))
    assert run_pagerank().predicted_seconds > 100
    assert pregel.Profile.read(path).programs[key].costs.dense_send < 0.7e-3


def test_costs_of_wide_messages_are_no_prior_for_other_programs(monkeypatch, profile_directory):
    monkeypatch.setattr(adaptive_execution, "_MIN_MEASURED_SECONDS", 0)
    with pregel.load([(0, 1), (1, 0)]) as graph:
        pregel.personalized_pagerank(graph, {name: [0] for name in "abcde"})
    [path] = profile_directory.iterdir()
    profile = pregel.Profile.read(path)
    assert [program.kind for program in profile.programs.values()] == [TRAITS.kind]
    assert profile.get_program_costs("", TRAITS) == pregel.Profile().get_program_costs("", TRAITS)


def test_a_version_1_profile_is_migrated_with_its_programs(tmp_path):
    old, profile = (
        json.loads((STORED / "profile.json").read_text()),
        pregel.Profile.read(STORED / "profile.json"),
    )
    assert (profile.system.gamma, profile.system.indexed_item) == (
        old["system"]["gamma"],
        old["system"]["addressing"],
    )
    assert (profile.placing, profile.error, profile.is_rough) == (
        old["placing"],
        old["error"],
        False,
    )
    old_costs = {program["name"]: program["costs"] for program in old["programs"].values()}
    with pregel.load([(0, 1), (1, 2)], profile=profile) as graph:
        results = pregel.pagerank(graph, iterations=2), pregel.bfs(graph, 0)
        results += (pregel.connected_components(graph, method="propagate"),)
    for [run] in (result.report.runs for result in results):
        assert profile.programs[run.profile_key].costs.apply == old_costs[run.program]["apply"]
    profile.write(tmp_path / "profile.json")
    assert json.loads((tmp_path / "profile.json").read_text())["version"] == 2
    assert pregel.Profile.read(tmp_path / "profile.json") == profile


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "upgrade ray-pregel"),
        ({"format": "ray-pregel report"}, "is not a ray-pregel profile"),
        ({"error": -1}, "corrupt: error is -1"),
        ({"placing": {}}, "corrupt: it has no 'random'"),
        ({"system": {"gamma": "fast"}}, "corrupt"),
        ({"system": {}}, "corrupt"),
        ({"programs": None}, "corrupt"),
    ],
)
def test_a_bad_profile_is_rejected(tmp_path, version, change, message):
    path = tmp_path / "profile.json"
    pregel.Profile().write(path)
    valid = json.loads((path if version == 2 else STORED / "profile.json").read_text())
    path.write_text(json.dumps(valid | change))
    with pytest.raises(pregel.InputError, match=message):
        pregel.load([(0, 1)], profile=path)


def test_an_unreadable_saved_profile_is_ignored_and_kept(monkeypatch, profile_directory, caplog):
    monkeypatch.setattr(adaptive_execution, "_MIN_MEASURED_SECONDS", 0)
    with pregel.load([(0, 1)]) as graph:
        pregel.pagerank(graph)
    [path] = profile_directory.iterdir()
    path.write_text(newer := json.dumps({"format": "ray-pregel profile", "version": 99}))
    with pregel.load([(0, 1)]) as graph:
        assert pregel.pagerank(graph).report.converged
    assert "ignoring a saved profile" in caplog.text
    assert path.read_text() == newer
