"""Measures the replication factor and the running time of each partitioner.

python benchmarks/partitioners_quality.py cuts    # at 32 partitions, against reference figures
python benchmarks/partitioners_quality.py times   # on R-MAT 20, against NetworKit's graph builder
python benchmarks/partitioners_quality.py hashes  # on R-MAT 20, in PageRank supersteps
python benchmarks/partitioners_quality.py runs    # bytes and times of PageRank on two actors
"""

import argparse
from functools import partial
from statistics import median

import numpy as np
import pyarrow.parquet as pq
from harness import get_cluster_options, get_graph_input, measure_seconds, print_table

import partitioners
import pregel
from partitioners import Edges

PARTITIONS = 32
RMAT = "rmat-20"
NAMES = [name for name in partitioners.names() if name != "rule"]
HASHES = ["random", "canonical-random", "1d", "2d", "dbh", "hybrid"]

# Replication factors from the C++ of Zhang et al. (KDD 2017), on edges as listed.
REFERENCE = {
    "wiki-Vote": {"dbh": 5.60, "ne": 2.49},
    "email-Enron": {"dbh": 3.37, "ne": 1.35},
    "ego-twitter": {"dbh": 7.19, "ne": 1.40},
    "roads-NY": {"dbh": 2.24, "ne": 1.014},
    RMAT: {"dbh": 3.97, "ne": 2.16},
}


def read_edges(graph: str) -> Edges:
    path = get_graph_input(graph).path
    if graph == RMAT:
        return Edges.from_ids(*(column.to_numpy() for column in pq.read_table(path).columns))
    return Edges.from_ids(*np.loadtxt(path, np.int64).T)


def measure_cuts(names: list[str]) -> None:
    graphs = {graph: read_edges(graph) for graph in REFERENCE}

    def format_cell(graph: str, name: str) -> str:
        edges = graphs[graph]
        [assignment] = partitioners.assign_shares(name, [edges], PARTITIONS)
        cut = partitioners.measure(edges.src, edges.dst, assignment, PARTITIONS)
        return f"{cut.replication_factor:.3f} ({cut.edge_balance:.2f})"

    rows = [[name, *(format_cell(graph, name) for graph in graphs)] for name in names]
    for name in ("dbh", "ne"):
        rows.append([f"reference {name}", *(str(factors[name]) for factors in REFERENCE.values())])
    print_table(["r (edge balance)", *graphs], rows)


def time_assignment(names: list[str]) -> None:
    import networkit

    edges, (src, dst, ids) = read_edges(RMAT), get_graph_input(RMAT).read_numbered_edges()
    coo = src.astype(np.uint64), dst.astype(np.uint64)
    peer_seconds, _ = measure_seconds(
        lambda: networkit.GraphFromCoo(coo, n=len(ids), directed=True), 1
    )

    def time_partitioner(name: str) -> list:
        partitioners.assign([0, 1], [1, 2], PARTITIONS, name)  # compiles
        seconds, _ = measure_seconds(partial(partitioners.assign_shares, name, [edges], PARTITIONS))
        return [name, seconds, seconds / edges.edge_count * 1e9]

    peer_row = ["NetworKit's GraphFromCoo", peer_seconds, peer_seconds / edges.edge_count * 1e9]
    rows = [*map(time_partitioner, names), peer_row]
    print_table(["one thread", "seconds", "ns per edge"], rows)


def time_hashing(names: list[str]) -> None:
    names, columns = [name for name in names if name in HASHES], {}
    for mode, options in {
        "in process": {"workers": 0},
        "two actors": get_cluster_options(),
    }.items():
        with get_graph_input(RMAT).load(**options) as graph:
            comparison = pregel.compare(graph, partitioners=names, iterations=20)
            reports = [pregel.pagerank(graph, iterations=20).report for _ in range(5)]
        superstep = median(report.seconds["compute"] for report in reports) / 20
        print(f"{mode}: a superstep takes {1e3 * superstep:.1f} ms")
        for title, key in {"assigning": "placing", "whole layout": "partition"}.items():
            columns[f"{mode}: {title}"] = [row[f"{key}_seconds"] / superstep for row in comparison]
    print_table(["supersteps", *columns], zip(names, *columns.values(), strict=True))


def time_pagerank(names: list[str]) -> None:
    headings = (
        "r",
        "kB per superstep",
        "bytes / (V × (r - 1))",
        "partitioning, s",
        "20 iterations, s",
    )
    for name in ("roads-NY", "ego-twitter"):
        with get_graph_input(name).load(partitions=8, **get_cluster_options()) as graph:
            comparison = pregel.compare(graph, partitioners=names, run=True, iterations=20)
        rows = [
            [
                row["partitioner"],
                f"{row['replication_factor']:.3f}",
                f"{row['bytes_per_superstep'] / 1e3:,.0f}",
                row["bytes_per_superstep"] / graph.vertex_count / (row["replication_factor"] - 1),
                row["partition_seconds"],
                row["measured_seconds"],
            ]
            for row in comparison
        ]
        print_table([name, *headings], rows)


if __name__ == "__main__":
    benchmarks = {
        "cuts": measure_cuts,
        "times": time_assignment,
        "hashes": time_hashing,
        "runs": time_pagerank,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--partitioners", nargs="+", choices=NAMES, default=NAMES)
    args = parser.parse_args()
    benchmarks[args.benchmark](args.partitioners)
