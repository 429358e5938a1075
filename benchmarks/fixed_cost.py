"""The time of a repeated run on a graph of four edges, which is all overhead.

python benchmarks/fixed_cost.py
"""

from functools import partial

import harness

import pregel

EDGES = [(0, 1), (1, 2), (2, 0), (3, 4)]
REPEATS = 200
ALGORITHMS = {
    "pagerank, 1 iteration": partial(pregel.pagerank, iterations=1),
    "bfs": partial(pregel.bfs, source=0),
    "core-number": pregel.core_number,
    "components": pregel.connected_components,
}


def measure_milliseconds(workers: int | None) -> list[float]:
    with pregel.load(EDGES, workers=workers) as graph:
        runs = [partial(algorithm, graph) for algorithm in ALGORITHMS.values()]
        return [1000 * harness.measure_seconds(run, REPEATS)[0] for run in runs]


if __name__ == "__main__":
    rows = zip(ALGORITHMS, measure_milliseconds(None), measure_milliseconds(2), strict=True)
    harness.print_table(["algorithm", "in process, ms", "two actors, ms"], rows)
