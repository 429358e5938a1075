"""The peak memory that `pregel.explain` forecasts, against the peak that the job then reaches.

    python benchmarks/memory_forecast.py [GRAPH ...] [--partitions N ...] [--workers N ...]

The peak is the kernel's high-water mark of resident memory, for the fullest worker's process. Each
job gets new processes, and its forecast is made without loading the graph. Needs Linux.
"""

import argparse
import itertools
import os
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from harness import print_table, read_process_status, run_in_new_process
from planner_inputs import find_hub, get_input

import pregel
from pregel.graph import get_executor

ALGORITHMS = {
    "pagerank": partial(pregel.pagerank, iterations=5),
    "components": pregel.connected_components,
    "bfs": pregel.bfs,
}


def measure_peak_bytes(name: str, algorithm: str, keywords: dict[str, Any], **options: Any) -> int:
    with get_input(name).load(**options) as graph:
        ALGORITHMS[algorithm](graph, **keywords)
        cluster = get_executor(graph).graph.cluster
        return max(cluster.run_with_recovery(lambda: cluster.call(read_high_water_mark)))


def read_high_water_mark() -> int:
    return read_process_status(os.getpid())["VmHWM"]


def iter_rows(arguments: argparse.Namespace, errors: list[float]) -> Iterator[list[Any]]:
    for name in arguments.graphs:
        source = get_input(name)
        with source.load(workers=0) as graph:
            hub = find_hub(graph)
        for workers, partitions in itertools.product(arguments.workers, arguments.partitions):
            options = {"workers": workers, "partitions": partitions, "profile": pregel.Profile()}
            row: list[Any] = [name, workers or "in process", partitions]
            for algorithm, function in ALGORITHMS.items():
                keywords = {"source": hub} if algorithm == "bfs" else {}
                # Its trial also compiles the kernels, whose memory is no part of the forecast.
                forecast = pregel.explain(
                    source.path, function, directed=source.directed, **options, **keywords
                )
                job = partial(measure_peak_bytes, name, algorithm, keywords, **options)
                peak_bytes = job() if workers else run_in_new_process(job)  # actors are always new
                errors.append(forecast["peak_memory_bytes"] / peak_bytes - 1)
                row += [round(peak_bytes / 1e6), f"{errors[-1]:+.0%}"]
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("graphs", nargs="*", default=["skewed-17M", "even-18M", "mesh-16M"])
    parser.add_argument("--partitions", type=int, nargs="+", default=[2, 16])
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    errors: list[float] = []
    columns = [heading for name in ALGORITHMS for heading in (f"{name}, MB", "forecast")]
    print_table(
        ["graph", "workers", "partitions", *columns], iter_rows(parser.parse_args(), errors)
    )
    sizes = [abs(error) for error in errors]
    print(f"\nmean error {statistics.mean(sizes):.1%}, worst {max(sizes):.1%}")


if __name__ == "__main__":
    main()
