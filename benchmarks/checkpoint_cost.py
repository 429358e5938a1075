"""The fraction of a long PageRank run that checkpoints take, at the default interval.

    python benchmarks/checkpoint_cost.py [GRAPH] [--workers N] [--iterations N] [--directory DIR]

The fraction is the time spent saving over the time spent in supersteps. The same run without a
checkpoint directory is timed too, which would show any cost that the snapshot timer misses.
"""

import argparse
import tempfile
from functools import partial

from harness import get_graph_input, measure_seconds, print_table

import pregel


def measure_run(graph: pregel.Graph, iterations: int, checkpoint: str | None) -> list[object]:
    pagerank = partial(pregel.pagerank, graph, iterations=iterations, checkpoint=checkpoint)
    seconds, ranks = measure_seconds(pagerank, repeats=1)
    [run] = ranks.report.runs
    fraction = run.snapshot_seconds / (run.seconds - run.snapshot_seconds)
    return [bool(checkpoint), seconds, run.snapshot_count, run.snapshot_seconds, f"{fraction:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("graph", nargs="?", default="rmat-22")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--iterations", type=int, default=200)
    parser.add_argument("--directory", help="on the disk to measure; by default the temporary one")
    arguments = parser.parse_args()
    source = get_graph_input(arguments.graph)
    with (
        tempfile.TemporaryDirectory(dir=arguments.directory) as directory,
        source.load(workers=arguments.workers, partitioner="dbh") as graph,
    ):
        pregel.pagerank(graph, iterations=1)  # builds the layout
        rows = (measure_run(graph, arguments.iterations, path) for path in (None, directory))
        print_table(["checkpoints", "seconds", "saves", "seconds saving", "fraction"], rows)


if __name__ == "__main__":
    main()
