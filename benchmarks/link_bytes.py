"""Compares the bytes that cross the link between two hosts with those that the report counts.

    python benchmarks/two_hosts.py -- python benchmarks/link_bytes.py [GRAPH]

The link's count is the kernel's, in both directions and with all headers. It is compared with the
report's records over the supersteps, and with its total over a whole job from loading to writing.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import internals
import psutil
import pyarrow.parquet as pq
from harness import get_cluster_options, get_graph_input, print_table

import pregel


def count_link_bytes() -> int:
    """Return the total that this host has sent and received over the link."""
    counters = psutil.net_io_counters(pernic=True)[os.environ["PREGEL_LINK"]]
    return counters.bytes_sent + counters.bytes_recv


def measure_job(name: str, partitioner: str, job: Callable[..., pregel.Result]) -> tuple[Any, ...]:
    """Return the table row for `job` on the graph `name`."""
    initial_bytes = count_link_bytes()
    with (
        tempfile.TemporaryDirectory() as directory,
        get_graph_input(name).load(**get_cluster_options(), partitioner=partitioner) as graph,
    ):
        fetch_samples = internals.sample_around_supersteps(graph, count_link_bytes)
        result = job(graph)
        result.write(f"{directory}/result.parquet")
        job_bytes, report = count_link_bytes() - initial_bytes, result.report
        samples = fetch_samples()
    superstep_bytes = sum(samples[1::2]) - sum(samples[::2])
    recorded_bytes = sum(report.records[f"{p}_bytes_other_node"].sum() for p in ("gather", "apply"))
    return (
        partitioner,
        report.algorithm,
        recorded_bytes / 1e6,
        f"{superstep_bytes / recorded_bytes:.3f}",
        report.bytes_other_node / 1e6,
        f"{job_bytes / report.bytes_other_node:.3f}",
    )


def generate_rows(name: str) -> Iterator[tuple[Any, ...]]:
    source = pq.ParquetFile(get_graph_input(name).path).read_row_group(0)["src"][0].as_py()
    pagerank, bfs = partial(pregel.pagerank, iterations=20), partial(pregel.bfs, source=source)
    for partitioner in ("random", "dbh"):
        for job in (pagerank, pregel.connected_components, bfs):
            yield measure_job(name, partitioner, job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("graph", nargs="?", default="rmat-20", help="a generated graph")
    name = parser.parse_args().graph
    if "PREGEL_LINK" not in os.environ:
        raise SystemExit("run this under benchmarks/two_hosts.py")
    headings = "supersteps, MB reported", "link / report", "job, MB reported", "link / report"
    print_table(["partitioner", "algorithm", *headings], generate_rows(name))


if __name__ == "__main__":
    main()
