"""Filtering a graph against loading the subgraph, and incremental against full components.

Usage: python benchmarks/transformations.py {filters,peers,incremental} [--graph rmat-22]
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import GraphInput, get_graph_input, measure_seconds, print_table, run_command

import pregel


class Filter(NamedTuple):
    """Keeps about half of the edges or of the vertices."""

    name: str
    derive: Callable[[pregel.Graph], pregel.Graph]
    edge_expression: pc.Expression  # which selects the same edges from a table


def is_odd(name: str) -> pc.Expression:
    return pc.bit_wise_and(pc.field(name), 1) == 1


IS_ASCENDING = pc.field("src") < pc.field("dst")
FILTERS = [
    Filter("edges", lambda graph: graph.filter_edges(IS_ASCENDING), IS_ASCENDING),
    Filter("vertices", lambda g: g.filter_vertices(is_odd("id")), is_odd("src") & is_odd("dst")),
]


def make_ready(graph: pregel.Graph) -> int:
    """Do all that precedes the first iteration of PageRank, and return the edge count."""
    pregel.pagerank(graph, iterations=0)
    return graph.edge_count


def load_and_make_ready(path: Path) -> int:
    with pregel.load(path) as graph:
        return make_ready(graph)


def measure_filter(graph: pregel.Graph, case: Filter) -> tuple[float, int]:
    def derive_and_make_ready() -> int:
        with case.derive(graph) as subgraph:
            return make_ready(subgraph)

    return measure_seconds(derive_and_make_ready)


def compare_with_loading(source: GraphInput) -> Iterator[list[Any]]:
    for case in FILTERS:
        with source.load() as graph:
            unpartitioned_seconds, _ = measure_filter(graph, case)
            make_ready(graph)
            seconds, edge_count = measure_filter(graph, case)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "subgraph.parquet")
            pq.write_table(
                pq.read_table(source.path, filters=case.edge_expression), path, use_dictionary=False
            )
            load_seconds, loaded_count = measure_seconds(lambda: load_and_make_ready(path))  # noqa: B023
        assert edge_count == loaded_count
        yield [
            case.name, f"{edge_count:,}", load_seconds, seconds, f"{seconds / load_seconds:.0%}",
            unpartitioned_seconds, f"{unpartitioned_seconds / load_seconds:.0%}",
        ]  # fmt: skip


def prepare_igraph(
    src: np.ndarray, dst: np.ndarray, ids: np.ndarray
) -> dict[str, Callable[[], int]]:
    import igraph

    graph = igraph.Graph(len(ids), np.column_stack([src, dst]), directed=True)
    # Selecting the edges and vertices is not timed for the peers.
    edges, vertices = np.flatnonzero(ids[src] < ids[dst]).tolist(), np.flatnonzero(ids & 1).tolist()
    return {
        "edges": lambda: graph.subgraph_edges(edges, delete_vertices=False).ecount(),
        "vertices": lambda: graph.induced_subgraph(vertices).ecount(),
    }


def prepare_networkit(
    src: np.ndarray, dst: np.ndarray, ids: np.ndarray
) -> dict[str, Callable[[], int]]:
    import networkit

    def build_graph(rows: np.ndarray | slice) -> Any:
        graph = networkit.Graph(len(ids), directed=True)
        graph.addEdges((src[rows].astype(np.uint64), dst[rows].astype(np.uint64)))
        return graph

    graph, vertices = build_graph(slice(None)), np.flatnonzero(ids & 1).tolist()
    edges = np.flatnonzero(ids[src] < ids[dst])
    return {
        "edges": lambda: build_graph(edges).numberOfEdges(),  # it has no subgraph by edges
        "vertices": lambda: networkit.graphtools.subgraphFromNodes(graph, vertices).numberOfEdges(),
    }


PEERS = {"igraph": prepare_igraph, "NetworKit": prepare_networkit}


def compare_with_peers(source: GraphInput, names: list[str], repeats: int) -> Iterator[list[Any]]:
    with source.load() as graph:
        make_ready(graph)
        measurements = {case.name: measure_filter(graph, case) for case in FILTERS}
    for name in names:
        for case_name, work in PEERS[name](*source.read_numbered_edges()).items():
            seconds, edge_count = measurements[case_name]
            peer_seconds, peer_count = measure_seconds(work, repeats)
            assert edge_count == peer_count
            yield [case_name, name, peer_seconds, seconds, f"{peer_seconds / seconds:.1f}x"]


def compare_with_full_run(source: GraphInput) -> Iterator[list[Any]]:
    """Time whole commands. Yesterday's edges are the first 100/101 of the file."""
    command = [Path(sys.executable).with_name("pregel"), "components"]
    edges = pq.read_table(source.path)
    old_count = len(edges) * 100 // 101
    with tempfile.TemporaryDirectory() as directory:
        new, yesterday, today, full = (
            Path(directory, f"{name}.parquet") for name in ("new", "yesterday", "today", "full")
        )
        pq.write_table(edges[old_count:], new)
        with pregel.load(edges[:old_count]) as graph:
            pregel.connected_components(graph).write(yesterday)
        del edges
        seconds, _ = measure_seconds(
            lambda: run_command([*command, new, "--initial", yesterday, "-o", today])
        )
        full_seconds, _ = measure_seconds(lambda: run_command([*command, source.path, "-o", full]))
        assert pq.read_table(today) == pq.read_table(full)
        yield ["commands", full_seconds, seconds, f"{full_seconds / seconds:.1f}x"]

        def write_components(path: Path, output: Path, initial: Path | None) -> None:
            with pregel.load(path) as graph:
                pregel.connected_components(graph, initial=initial).write(output)

        seconds, _ = measure_seconds(lambda: write_components(new, today, yesterday))
        full_seconds, _ = measure_seconds(lambda: write_components(source.path, full, None))
        yield ["calls", full_seconds, seconds, f"{full_seconds / seconds:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["filters", "peers", "incremental"])
    parser.add_argument("--graph", default="rmat-22")
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--peer-repeats", type=int, default=3)
    arguments = parser.parse_args()
    source = get_graph_input(arguments.graph)
    if arguments.part == "filters":
        headings = [
            "half of the",
            "edges kept",
            "load, s",
            "filter, s",
            "of load",
            "filter before any run, s",
            "of load",
        ]
        print_table(headings, compare_with_loading(source))
    elif arguments.part == "peers":
        rows = compare_with_peers(source, arguments.peers, arguments.peer_repeats)
        print_table(["half of the", "peer", "peer, s", "ours, s", "speedup"], rows)
    else:
        headings = ["timed as", "full run, s", "incremental, s", "speedup"]
        print_table(headings, compare_with_full_run(source))


if __name__ == "__main__":
    main()
