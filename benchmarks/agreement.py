"""Checks that every algorithm gives the same answer on Ray workers as in process.

    python benchmarks/agreement.py [WORKERS...]
    python benchmarks/two_hosts.py --hosts 4 -- python benchmarks/agreement.py 4

Integer columns must be equal, and floating-point columns within a relative error of 1e-9.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from harness import print_table

import pregel

VERTEX_COUNT, EDGE_COUNT = 30_000, 200_000

ALGORITHMS: dict[str, Callable[[pregel.Graph], pregel.Result]] = {
    "pagerank": partial(pregel.pagerank, iterations=20),
    "converged pagerank": partial(pregel.pagerank, tol=1e-13),
    "components": pregel.connected_components,
    "strong components": pregel.strongly_connected_components,
    "bfs": partial(pregel.bfs, source=0),
    "shortest paths": partial(pregel.shortest_paths, source=0),
    "landmark distances": partial(pregel.landmark_distances, landmarks=[0, 1, 2]),
    "label propagation": partial(pregel.label_propagation, iterations=10),
    "core number": pregel.core_number,
    "triangles": pregel.triangles,
    "clustering": pregel.clustering,
    "degrees": pregel.degrees,
    "personalized pagerank": partial(pregel.personalized_pagerank, seed_sets=[0, 1], iterations=20),
    "betweenness": partial(pregel.betweenness_centrality, k=8),
    "eigenvector": pregel.eigenvector_centrality,
    "katz": partial(pregel.katz_centrality, alpha=1e-4),
    "hits": pregel.hits,
    "leiden": pregel.leiden,
    "random walks": partial(pregel.random_walks, length=5),
    "aggregate messages": partial(
        pregel.aggregate_messages, send=lambda sender, receiver, edge, run: edge.weight
    ),
    "aggregate triangles": partial(
        pregel.aggregate_triangles, corner=lambda left, right, opposite: left * right * opposite
    ),
}


def generate_edges() -> pa.Table:
    """Return a weighted graph with skewed degrees, parallel edges and self-loops."""
    rng = np.random.default_rng(0)
    src, dst = (VERTEX_COUNT * rng.random((2, EDGE_COUNT)) ** 4).astype(np.int64)
    return pa.table({"src": src, "dst": dst, "weight": rng.uniform(1, 2, EDGE_COUNT)})


def are_tables_equal(actual: pa.Table, expected: pa.Table) -> bool:
    return (actual.schema, len(actual)) == (expected.schema, len(expected)) and all(
        np.allclose(left, right, rtol=1e-9, atol=0, equal_nan=True)
        if pa.types.is_floating(left.type)
        else left == right
        for left, right in zip(actual.columns, expected.columns, strict=True)
    )


def compare_results(worker_counts: list[int]) -> Iterator[tuple[str, str, int, str]]:
    """Yield each pool, its transport, and the number that agree and the names that differ."""
    edges = generate_edges()
    with pregel.load(edges, workers=0) as graph:
        expected = {name: run(graph).to_arrow() for name, run in ALGORITHMS.items()}
    for workers in worker_counts:
        # A named partitioner gives every worker edges, however small the graph.
        options = {"workers": workers, "address": os.environ.get("PREGEL_ADDRESS")}
        with pregel.load(edges, partitioner="dbh", **options) as graph:
            results = {name: run(graph) for name, run in ALGORITHMS.items()}
            differing = [
                n for n in results if not are_tables_equal(results[n].to_arrow(), expected[n])
            ]
        report = results["pagerank"].report
        yield (
            str(report.cluster),
            report.transport,
            len(results) - len(differing),
            ", ".join(differing),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workers", nargs="*", type=int, default=[1, 2, 16])
    rows = list(compare_results(parser.parse_args().workers))
    print_table(["pool", "transport", "algorithms that agree", "those that differ"], rows)
    sys.exit(any(differing for *_, differing in rows))


if __name__ == "__main__":
    main()
