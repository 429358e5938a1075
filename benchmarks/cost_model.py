"""The accuracy of the cost model on held-out graphs, with no added delay.

    python benchmarks/cost_model.py counts      given measured counts: the paper's table, and phases
    python benchmarks/cost_model.py forecasts   the compute stage, forecast before partitioning
    python benchmarks/cost_model.py jobs        whole jobs, each in a new process

Add --workers 0 to run in process, or run under two_hosts.py for a 1 Gbit/s link. Accuracy is
1 - |predicted - measured| / measured.
"""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import print_table, run_in_new_process
from planner_inputs import find_hub, fork_graph, get_input, parse_arguments

import pregel
from costmodel.fitting import (
    SecondsPairs,
    compute_accuracy,
    measure_exchange_factors,
    measure_program_costs,
)
from pregel.tools import forking
from pregel.tools.fitting import measure_report
from pregel_jit.directories import get_cache_directory

PAPER_GRAPHS = ["CollegeMsg", "ego-twitter", "higgs-mention"]
PAPER_PARTITIONERS = ["2d", "canonical-random", "dbh"]
PAPER_JOBS = ["pagerank, 20 iterations", "components, propagate"]
PAPER_RUN_COUNT = 10
TRIAL_PARTITIONER = "hybrid"  # which is not in the paper's table
# A trial runs on a small graph itself, and on a stand-in for a large one.
SMALL_GRAPHS = ["email-Enron", "higgs-reply", "facebook_combined", "soc-sign", "mesh-1M"]
LARGE_GRAPHS = ["skewed-25M", "even-20M", "mesh-18M"]
FORECAST_JOBS = ["pagerank, 20 iterations", "pagerank, converged", "components", "bfs"]
WHOLE_JOBS = ["pagerank, 20 iterations", "components"]
PHASES = ("gather", "reduce", "apply")


class Case(NamedTuple):
    predicted: float
    interval: list[float]
    measured: float

    @property
    def accuracy(self) -> float:
        return 1 - abs(self.predicted / self.measured - 1)


def get_jobs(source: Any = None) -> dict[str, partial[pregel.Result]]:
    return {
        "pagerank, 20 iterations": partial(pregel.pagerank, iterations=20, weighted=False),
        "pagerank, converged": partial(pregel.pagerank, weighted=False),
        "components, propagate": partial(pregel.connected_components, method="propagate"),
        "components": partial(pregel.connected_components),
        "bfs": partial(pregel.bfs, source=source),
    }


def print_summary(cases: dict[str, list[Case]]) -> None:
    def summarize(label: str, group: list[Case]) -> list[Any]:
        hit_count = sum(case.interval[0] <= case.measured <= case.interval[1] for case in group)
        return [
            label,
            f"{np.mean([case.accuracy for case in group]):.1%}",
            f"{hit_count} of {len(group)}",
        ]

    print_table(
        ["forecast", "accuracy", "within the 80% interval"],
        [summarize(*item) for item in cases.items()],
    )


def measure_given_counts(
    graphs: list[str], profile: pregel.Profile, cluster: dict[str, Any]
) -> None:
    """Predict each run from its own counts, with costs from a trial on another layout.

    The second of two sets of runs shows how well a measurement predicts its own repetition.
    """
    comparisons: dict[str, list[SecondsPairs]] = defaultdict(list)

    def run_fastest(forks: list[pregel.Graph], job: partial[pregel.Result]) -> list[pregel.Report]:
        # The layouts take turns, so that a slow moment of the machine affects them alike.
        rounds = [[job(fork).report for fork in forks] for _ in range(PAPER_RUN_COUNT)]
        by_fork = zip(*rounds, strict=True)
        return [min(reports, key=lambda report: report.runs[0].seconds) for reports in by_fork]

    def iter_rows(name: str, graph: pregel.Graph) -> Iterator[list[Any]]:
        names = TRIAL_PARTITIONER, *PAPER_PARTITIONERS
        forks = [fork_graph(graph, profile, partitioner, 2) for partitioner in names]
        for label in PAPER_JOBS:
            reports = run_fastest(forks, get_jobs()[label]) + run_fastest(forks, get_jobs()[label])
            trial, *runs = (measure_report(report, report.runs[0]) for report in reports)
            program = reports[0].runs[0]
            prior = profile.get_program_costs(program.profile_key, program.traits)
            costs = measure_program_costs(trial, profile.system, prior)
            system = profile.scale_system(**measure_exchange_factors(trial, profile.system)).system
            for partitioner, run, repeat in zip(names[1:], runs, runs[len(names) :], strict=False):
                pairs, repeated = run.compare(system, costs), repeat.compare(system, costs)
                comparisons["this table"].append(pairs)
                comparisons["with the profile's exchanges"].append(
                    run.compare(profile.system, costs)
                )
                comparisons["a repeated measurement"].append(
                    {part: (repeated[part][1], pairs[part][1]) for part in pairs}
                )
                yield [name, label, partitioner, *(1e3 * value for value in pairs["total"])]

    headings = ["graph", "job", "partitioner", "predicted, ms", "measured, ms"]
    for name in graphs:
        with get_input(name).load(**cluster) as graph:
            print_table(headings, iter_rows(name, graph))
    comparisons["held out of the fit"] = profile.held_out
    parts = "total", *PHASES, "exchange"
    print_table(
        ["runs", *parts],
        [
            [label, *(f"{compute_accuracy(runs, part):.1%}" for part in parts)]
            for label, runs in comparisons.items()
        ],
    )


def measure_forecasts(graphs: list[str], profile: pregel.Profile, cluster: dict[str, Any]) -> None:
    """Compare `explain` on an unpartitioned graph with the median of three first runs on dbh."""
    cases: dict[str, list[Case]] = defaultdict(list)

    def iter_rows() -> Iterator[list[Any]]:
        for name in graphs:
            with get_input(name).load(**cluster) as graph:
                partitioner = "range" if name.startswith(("mesh", "grid", "roads")) else "dbh"
                jobs = get_jobs(find_hub(graph))
                for label in FORECAST_JOBS:
                    start_time = time.perf_counter()
                    forecast = pregel.explain(fork_graph(graph, profile, partitioner), jobs[label])
                    explain_seconds = time.perf_counter() - start_time
                    reports = [
                        jobs[label](fork_graph(graph, profile, partitioner)).report
                        for _ in range(3)
                    ]
                    measured = float(np.median([report.seconds["compute"] for report in reports]))
                    case = Case(
                        forecast["predicted_seconds"], forecast["interval_seconds"], measured
                    )
                    cases[
                        f"{label}, {'stand-in' if graph.edge_count > 2**21 else 'whole graph'}"
                    ].append(case)
                    supersteps = reports[0].supersteps, forecast["predicted_supersteps"]
                    yield [
                        name,
                        label,
                        1e3 * measured,
                        1e3 * case.predicted,
                        *supersteps,
                        explain_seconds,
                    ]

    headings = [
        "graph",
        "job",
        "measured, ms",
        "forecast, ms",
        "supersteps",
        "forecast",
        "explain, s",
    ]
    print_table(headings, iter_rows())
    print_summary(dict(sorted(cases.items())))


def run_whole_job(
    name: str, label: str, profile: pregel.Profile, cluster: dict[str, Any]
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return the seconds of each stage of a job, and then a forecast from its loaded graph."""
    job = get_jobs()[label]
    with (
        tempfile.TemporaryDirectory() as directory,
        get_input(name).load(profile=profile, **cluster) as graph,
    ):
        fork = forking.fork_graph(graph)  # which stays unpartitioned
        result = job(graph)
        result.write(Path(directory, "result.parquet"))
        return result.report.seconds, dict(pregel.explain(fork, job))


def explain_unloaded(
    name: str, label: str, profile: pregel.Profile | None, cluster: dict[str, Any]
) -> dict[str, Any]:
    source, workers = get_input(name), cluster["workers"]
    options = {"directed": source.directed, "profile": profile, "workers": workers}
    if not cluster["address"]:
        return pregel.explain(source.path, get_jobs()[label], **options)
    options |= {"threads": 1, "other_workers": workers, "link": "1gbit"}
    return pregel.explain(source.path, get_jobs()[label], **options)["extrapolations"][0]


def measure_jobs(graphs: list[str], profile: pregel.Profile, cluster: dict[str, Any]) -> None:
    """Compare forecasts with the time from start to write, excluding the loading of kernels."""
    cases: dict[str, list[Case]] = defaultdict(list)

    def iter_rows() -> Iterator[list[Any]]:
        for name in graphs:
            for label in WHOLE_JOBS:
                seconds, loaded = run_in_new_process(
                    partial(run_whole_job, name, label, profile, cluster)
                )
                measured = seconds["total"] - seconds["compile"]
                forecasts = {
                    "loaded": loaded,
                    "not loaded": explain_unloaded(name, label, profile, cluster),
                    "not loaded, no profile": explain_unloaded(name, label, None, cluster),
                }
                for basis, forecast in forecasts.items():
                    cases[basis].append(
                        Case(
                            forecast["total_seconds"], forecast["total_interval_seconds"], measured
                        )
                    )
                known = seconds["start"] + seconds["load"]
                remaining = [value - known for value in (loaded["total_seconds"], measured)]
                interval = [bound - known for bound in loaded["total_interval_seconds"]]
                cases["loaded, the stages after loading"].append(
                    Case(remaining[0], interval, remaining[1])
                )
                totals = [forecast["total_seconds"] for forecast in forecasts.values()]
                yield [name, label, measured, *totals, f"{seconds['plan'] / measured:.1%}"]
                if os.environ.get("PREGEL_BENCHMARK_STAGES"):
                    for stages in (
                        seconds,
                        *(forecast["stage_seconds"] for forecast in forecasts.values()),
                    ):
                        print({stage: round(value, 3) for stage, value in stages.items()})

    with tempfile.TemporaryDirectory() as cache:  # with the kernels, but with no saved profile
        Path(cache, "kernels").symlink_to(get_cache_directory("kernels").absolute())
        os.environ["PREGEL_CACHE_DIR"] = cache
        headings = ["graph", "job", "measured, s", "loaded", "not loaded", "no profile", "planning"]
        print_table(headings, iter_rows())
    print_summary(cases)


def main() -> None:
    arguments, cluster = parse_arguments(__doc__, "counts", "forecasts", "jobs")
    measure, graphs = {
        "counts": (measure_given_counts, PAPER_GRAPHS),
        "forecasts": (measure_forecasts, SMALL_GRAPHS + LARGE_GRAPHS),
        "jobs": (measure_jobs, LARGE_GRAPHS),
    }[arguments.part]
    measure(arguments.graphs or graphs, arguments.profile, cluster)


if __name__ == "__main__":
    main()
