"""`auto` against every fixed partitioner and partition count, and a run that repartitions itself.

    python benchmarks/choice.py auto [GRAPH ...]
    python benchmarks/two_hosts.py -- python benchmarks/choice.py switch [GRAPH] [--plot FILE]

Add --workers 0 to run in process, or run under two_hosts.py for a 1 Gbit/s link. A time covers
planning, partitioning, setup and compute, on a graph that has just been loaded.
"""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_table
from planner_inputs import find_hub, fork_graph, get_input, parse_arguments

import partitioners
import pregel
from pregel.traversal.metrics import get_superstep_seconds

HELD_OUT_GRAPHS = ["email-Enron", "higgs-reply", "mesh-1M", "skewed-5M"]
PARTITIONERS = [name for name in partitioners.names() if name != "rule"]
FIXED_SPECS = [("range", 1), *((name, count) for name in PARTITIONERS for count in (2, 4))]
FINALIST_COUNT = 3
MIN_REPEAT_COUNT, MAX_REPEAT_COUNT, REPEAT_SECONDS = 5, 21, 0.4  # a short job varies more
SWITCH_REPEAT_COUNT = 3
LONG_ITERATION_COUNT = 300
SHORT_JOB, LONG_JOB = "pagerank, 5 iterations", "pagerank, 100 iterations"


def get_jobs(source: Any) -> dict[str, partial[pregel.Result]]:
    return {
        SHORT_JOB: partial(pregel.pagerank, iterations=5, weighted=False),
        LONG_JOB: partial(pregel.pagerank, iterations=100, weighted=False),
        "components": partial(pregel.connected_components),
        "bfs": partial(pregel.bfs, source=source),
    }


def get_charged_seconds(report: pregel.Report) -> float:
    return sum(report.seconds[stage] for stage in ("plan", "partition", "setup", "compute"))


def iter_contests(
    name: str, profile: pregel.Profile, cluster: dict[str, Any]
) -> Iterator[list[Any]]:
    """Time every fixed spec once, and then the fastest few and `auto` repeatedly."""
    with get_input(name).load(**cluster) as graph:
        jobs = get_jobs(find_hub(graph))
        screening: dict[str, dict[tuple[str, int], float]] = {label: {} for label in jobs}
        for spec in [("dbh", 2), *FIXED_SPECS]:  # the first loads the kernels
            fork, partition_seconds = fork_graph(graph, profile, *spec), 0.0
            min_seconds = dict.fromkeys(jobs, 0.0)  # of the compute stage
            for label, job in jobs.items():  # they share the layout, and each is charged for it
                best_seconds = min(screening[label].values(), default=np.inf)
                if partition_seconds + min_seconds[label] > 2 * best_seconds:
                    continue
                report = job(fork).report
                if label == SHORT_JOB:
                    seconds = get_superstep_seconds(report.runs[0].worker_records)
                    min_seconds[LONG_JOB] = 100 * seconds[1:].min()
                screening[label][spec] = partition_seconds + get_charged_seconds(report)
                partition_seconds += report.seconds["partition"]
        for label, job in jobs.items():
            finalists = sorted(screening[label], key=screening[label].__getitem__)[:FINALIST_COUNT]
            reports: dict[Any, list[pregel.Report]] = {
                spec: [] for spec in [*finalists, ("auto", None)]
            }
            repeat_count = round(REPEAT_SECONDS / screening[label][finalists[0]])
            for _ in range(np.clip(repeat_count, MIN_REPEAT_COUNT, MAX_REPEAT_COUNT)):
                for spec, spec_reports in reports.items():
                    spec_reports.append(job(fork_graph(graph, profile, *spec)).report)
            seconds = {
                spec: statistics.median(map(get_charged_seconds, r)) for spec, r in reports.items()
            }
            best, chosen = min(finalists, key=seconds.__getitem__), reports["auto", None][-1]
            yield [
                name, label, f"{best[0]}, {best[1]}", 1e3 * seconds[best],
                f"{chosen.partitioner}, {chosen['partitions']}",
                seconds["auto", None] / seconds[best],
            ]  # fmt: skip


def measure_auto(graphs: list[str], profile: pregel.Profile, cluster: dict[str, Any]) -> None:
    regrets = []

    def iter_rows() -> Iterator[list[Any]]:
        for name in graphs:
            for row in iter_contests(name, profile, cluster):
                regrets.append(max(0, row[-1] - 1))
                yield row

    print_table(["graph", "job", "best fixed", "its ms", "auto chose", "auto / best"], iter_rows())
    print(
        f"\nregret (a gain counts as zero): mean {np.mean(regrets):.1%}, worst {max(regrets):.1%}"
    )


def iter_switches(
    name: str, profile: pregel.Profile, cluster: dict[str, Any], plot: Path | None
) -> Iterator[list[Any]]:
    with get_input(name).load(**cluster) as graph:

        def run_pagerank(partitioner: str, iterations: int, repartition: bool) -> pregel.Result:
            fork = fork_graph(graph, profile, partitioner)
            return pregel.pagerank(fork, iterations=iterations, repartition=repartition)

        run_pagerank("auto", 5, repartition=True)  # loads the kernels
        for iterations in LONG_ITERATION_COUNT, 5:
            variants = ("random", False), ("random", True), ("auto", False)
            seconds = []
            for _ in range(SWITCH_REPEAT_COUNT):
                results = [run_pagerank(name, iterations, option) for name, option in variants]
                seconds.append([get_charged_seconds(result.report) for result in results])
            np.testing.assert_allclose(*(r.to_arrow()["pagerank"] for r in results[:2]), rtol=1e-9)
            report = results[1].report
            if plot and report.repartitions:
                pregel.plot_report(report, plot)
            fixed, adaptive, automatic = np.median(seconds, axis=0)
            changes = [f"{item['to']} after {item['superstep']}" for item in report.repartitions]
            yield [
                iterations,
                fixed,
                adaptive,
                fixed / adaptive,
                automatic,
                ", ".join(changes) or "none",
            ]


def main() -> None:
    arguments, cluster = parse_arguments(__doc__, "auto", "switch")
    if arguments.part == "auto":
        measure_auto(arguments.graphs or HELD_OUT_GRAPHS, arguments.profile, cluster)
        return
    [name] = arguments.graphs or ["skewed-25M"]
    print_table(
        [
            "iterations",
            "on random, s",
            "adaptive, s",
            "ratio",
            "starting on auto, s",
            "repartitioned to",
        ],
        iter_switches(name, arguments.profile, cluster, arguments.plot),
    )


if __name__ == "__main__":
    main()
