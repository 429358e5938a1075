"""PageRank and components against GraphBLAS, SciPy, NetworKit and igraph, with checked answers.

python benchmarks/headline.py compute [GRAPH ...] [--graphx]   on a loaded graph
python benchmarks/headline.py converged [GRAPH ...]            default PageRank against PRPACK
python benchmarks/headline.py whole [GRAPH ...] [--scipy]      PageRank, Parquet to Parquet
python benchmarks/headline.py components [GRAPH ...]           components, Parquet to Parquet
python benchmarks/headline.py overhead                         10,000 nearly empty supersteps
python benchmarks/headline.py scale [GRAPH ...]                time per edge and memory, by size
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import internals
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import scipy_script
from harness import (
    GraphInput,
    get_graph_input,
    measure_peak_memory,
    measure_seconds,
    print_table,
    run_command,
    sort_by_id,
    to_directed,
)
from scipy.sparse import csgraph

import pregel

type Rows = Iterator[list[Any]]

MODES = {"two actors": 2, "in process": None}
ALGORITHMS = {
    "pagerank": partial(pregel.pagerank, iterations=20),
    "components": pregel.connected_components,
}
PEERS = "GraphBLAS", "SciPy", "NetworKit", "GraphX"
_LARGE_EDGE_COUNT = 50_000_000  # from which slow peers run once

# One vertex stays active, and keeps sending itself a message.
IDLE_PROGRAM = pregel.Program(
    state={"count": int},
    message=int,
    start=lambda vertex, run: vertex.number == 0,
    tell=lambda vertex, run: (vertex.number, 1),
    merge="sum",
    apply=lambda vertex, message, run: True,
)


def time_peers(
    graph: GraphInput, with_graphx: bool
) -> tuple[dict[str, dict[str, float]], dict[str, np.ndarray]]:
    """Return each peer's seconds on a graph that it has built, and the answers that they share."""
    import graphblas_script
    import networkit

    networkit.setNumberOfThreads(2)
    src, dst, ids = graph.read_numbered_edges()
    vertex_count, directed_edges = len(ids), to_directed(src, dst, graph.directed)
    repeats = 1 if len(src) > _LARGE_EDGE_COUNT else 3
    pagerank_seconds: dict[str, float] = {}
    components_seconds: dict[str, float] = {}

    matrix = scipy_script.build_matrix(*directed_edges, vertex_count)
    scipy_pagerank = partial(scipy_script.compute_pagerank, matrix, matrix.sum(axis=0))
    pagerank_seconds["SciPy"], ranks = measure_seconds(scipy_pagerank, repeats)
    components_seconds["SciPy"], (component_count, labels) = measure_seconds(
        partial(csgraph.connected_components, matrix), repeats
    )

    pattern = graphblas_script.PatternGraph(*directed_edges, vertex_count)
    pagerank_seconds["GraphBLAS"], pattern_ranks = measure_seconds(pattern.compute_pagerank)
    expected = scipy_script.compute_pagerank(matrix.sign(), matrix.sign().sum(axis=0))
    np.testing.assert_allclose(pattern_ranks, expected, rtol=1e-9)

    def build_network(directed: bool) -> Any:
        edges = np.ones(len(src)), (src.astype(np.uint64), dst.astype(np.uint64))
        return networkit.GraphFromCoo(edges, vertex_count, directed=directed)

    def run_networkit_pagerank() -> Any:
        sinks = networkit.centrality.SinkHandling.DistributeSinks
        pagerank = networkit.centrality.PageRank(network, tol=0, distributeSinks=sinks)
        pagerank.maxIterations = 20
        return pagerank.run()

    if len(src) <= _LARGE_EDGE_COUNT:  # on larger graphs it is the slowest peer by far
        network = build_network(graph.directed)
        pagerank_seconds["NetworKit"], pagerank = measure_seconds(run_networkit_pagerank, repeats)
        np.testing.assert_allclose(pagerank.scores(), ranks, rtol=1e-6)
    network = build_network(False)
    timings = [
        measure_seconds(lambda method=method: method(network).run())
        for method in (
            networkit.components.ConnectedComponents,
            networkit.components.ParallelConnectedComponents,
        )
    ]
    assert all(result.numberOfComponents() == component_count for _, result in timings)
    components_seconds["NetworKit"] = min(seconds for seconds, _ in timings)

    peer_seconds = {"pagerank": pagerank_seconds, "components": components_seconds}
    if with_graphx and graph.directed:
        from graphx import run_graphx

        for name, (seconds, value) in run_graphx(src, dst).items():
            # GraphX rescales for dangling mass at the end, so its 20th iteration differs slightly.
            expected_value = ranks.max() if name == "pagerank" else component_count
            np.testing.assert_allclose(value, expected_value, rtol=0.01)
            peer_seconds[name]["GraphX"] = seconds

    smallest_ids = np.full(component_count, ids.max())
    np.minimum.at(smallest_ids, labels, ids)
    answers = {"pagerank": ranks, "components": smallest_ids[labels]}
    return peer_seconds, {name: sort_by_id(values, ids) for name, values in answers.items()}


def measure_compute(graphs: list[GraphInput], with_graphx: bool) -> Rows:
    for graph in graphs:
        peer_seconds, answers = time_peers(graph, with_graphx)
        for name, algorithm in ALGORITHMS.items():
            row: list[Any] = [graph.name, name, *(peer_seconds[name].get(p, "") for p in PEERS)]
            for workers in MODES.values():
                with graph.load(workers=workers) as loaded:
                    algorithm(loaded)  # builds the layout, as the peers have built their graphs
                    seconds, result = measure_seconds(partial(algorithm, loaded), 5)
                    values = result.to_arrow().column(1)
                np.testing.assert_allclose(values, answers[name], rtol=1e-9)
                row += [seconds, f"{min(peer_seconds[name].values()) / seconds:.2g}x"]
            yield row


def measure_converged(graphs: list[GraphInput]) -> Rows:
    """Time converged PageRank at the default tolerance, and at one that matches PRPACK's error."""
    import igraph

    for graph in graphs:
        src, dst, ids = graph.read_numbered_edges()
        src, dst = to_directed(src, dst, graph.directed)
        matrix = scipy_script.build_matrix(src, dst, len(ids))
        exact = sort_by_id(scipy_script.compute_pagerank(matrix, matrix.sum(axis=0), 250), ids)
        network = igraph.Graph(len(ids), np.column_stack([src, dst]), directed=True)
        prpack_seconds, ranks = measure_seconds(partial(network.pagerank, implementation="prpack"))
        prpack_error = float(np.abs(sort_by_id(ranks, ids) - exact).sum())
        assert prpack_error < 1e-6
        row: list[Any] = [graph.name, prpack_seconds, prpack_error]
        with graph.load(unweighted=True) as loaded:

            def get_error(tolerance: float, exact: np.ndarray = exact) -> float:
                ranks = pregel.pagerank(loaded, tol=tolerance).to_arrow()["pagerank"]
                return float(np.abs(ranks.to_numpy() - exact).sum())

            for method in ("power", "auto"):
                row.append(pregel.pagerank(loaded, method=method).report.supersteps)
            strict_tolerance = 1e-6
            while get_error(strict_tolerance) > prpack_error and strict_tolerance > 1e-14:
                strict_tolerance /= 2
            for tolerance in (1e-6, strict_tolerance):
                seconds, _ = measure_seconds(partial(pregel.pagerank, loaded, tol=tolerance), 5)
                row += [seconds, get_error(tolerance), f"{prpack_seconds / seconds:.2g}x"]
        yield row


def measure_whole_pagerank(graphs: list[GraphInput], directory: Path, with_scipy: bool) -> Rows:
    output_path = directory / "ranks.parquet"

    def time_script(name: str, graph: GraphInput, expected: np.ndarray) -> float:
        command = [sys.executable, Path(__file__).with_name(name), graph.path, output_path]
        seconds, _ = measure_seconds(partial(run_command, command), get_repeats(graph))
        ranks = pq.read_table(output_path).sort_by("id")["pagerank"]
        np.testing.assert_allclose(ranks, expected, rtol=1e-9)
        return seconds

    for graph in graphs:
        ids, ranks, pattern_ranks = compute_reference_ranks(graph)
        peer_seconds = time_script("graphblas_script.py", graph, pattern_ranks)
        scipy_seconds = time_script("scipy_script.py", graph, ranks) if with_scipy else ""
        row: list[Any] = [graph.name, peer_seconds, scipy_seconds]
        for workers in MODES.values():
            flags = "--iterations", 20, "-o", output_path
            command = build_command("pagerank", graph.path, workers, *flags)
            peak = measure_peak_memory(command)  # also fills the kernel cache
            seconds, _ = measure_seconds(partial(run_command, command), get_repeats(graph))
            result = pq.read_table(output_path)
            np.testing.assert_array_equal(result["id"], ids)
            np.testing.assert_allclose(result["pagerank"], ranks, rtol=1e-9)
            row += [seconds, f"{peer_seconds / seconds:.2g}x", peak.total / graph.count_edges()]
        yield row


def compute_reference_ranks(graph: GraphInput) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sorted ids, and SciPy's ranks with and without parallel edges. They are cached."""
    path = graph.path.with_suffix(".ranks.npz")
    if not path.exists():
        src, dst, ids = graph.read_numbered_edges()
        matrix = scipy_script.build_matrix(src, dst, len(ids))
        ranks = (scipy_script.compute_pagerank(m, m.sum(axis=0)) for m in (matrix, matrix.sign()))
        np.savez(path, *(sort_by_id(values, ids) for values in (ids, *ranks)))
    ids, ranks, pattern_ranks = np.load(path).values()
    return ids, ranks, pattern_ranks


def measure_whole_components(graphs: list[GraphInput], directory: Path) -> Rows:
    for graph in graphs:
        decode_seconds, _ = measure_seconds(partial(pq.read_table, graph.path))
        row: list[Any] = [graph.name, decode_seconds]
        for workers in MODES.values():
            output_path = directory / "components.parquet"
            command = build_command("components", graph.path, workers, "-o", output_path)
            run_command(command)  # fills the kernel cache
            seconds, _ = measure_seconds(partial(run_command, command), get_repeats(graph))
            check_components(graph.path, pq.read_table(output_path))
            row += [seconds, seconds / decode_seconds]
        yield row


def measure_overhead(graphs: list[GraphInput]) -> Rows:
    for graph in graphs:
        for mode, workers in MODES.items():
            with graph.load(workers=workers, partitioner="dbh") as loaded:
                loaded.run(IDLE_PROGRAM, supersteps=1000)
                bytes_before = max(internals.call_workers(loaded, get_resident_bytes))
                report = loaded.run(IDLE_PROGRAM, supersteps=10_000).report
                growth = max(internals.call_workers(loaded, get_resident_bytes)) - bytes_before
            assert report.supersteps == 10_000
            yield [graph.name, mode, report.seconds["compute"] / 10, growth / 1e6]


def measure_scale(graphs: list[GraphInput], directory: Path) -> Rows:
    report_path, output_path = directory / "report.json", directory / "result.parquet"
    for graph in graphs:
        for name, flags in (("pagerank", ["--iterations", 20]), ("components", [])):
            flags += ["-o", output_path, "--report", report_path]
            peak = measure_peak_memory(build_command(name, graph.path, 2, *flags), interval=0.1)
            result = pq.read_table(output_path)
            if name == "pagerank":
                np.testing.assert_allclose(np.sum(result["pagerank"].to_numpy()), 1, rtol=1e-9)
            else:
                check_components(graph.path, result)
            stages, edge_count = json.loads(report_path.read_text())["seconds"], graph.count_edges()
            seconds = [stages["compute"], stages["total"]]
            per_edge = [*(1e9 * value / edge_count for value in seconds), peak.total / edge_count]
            yield [graph.name, name, *seconds, *per_edge, round(peak.driver / 1e6)]


def check_components(edges_path: Path, result: pa.Table) -> None:
    """Check that no edge joins two labels, and that each label is the least of its dense ids."""
    ids, labels = result["id"].to_numpy(), result["component"].to_numpy()
    labels_by_id = np.full(ids.max() + 1, -1, np.int32)
    labels_by_id[ids] = labels
    assert (labels <= ids).all() and (labels_by_id[labels] == labels).all()
    for batch in pq.ParquetFile(edges_path, pre_buffer=False).iter_batches(1 << 20):
        src, dst = batch["src"].to_numpy(), batch["dst"].to_numpy()
        assert (labels_by_id[src] == labels_by_id[dst]).all()


def build_command(name: str, path: Path, workers: int | None, *flags: Any) -> list[Any]:
    worker_flags = ["--workers", workers] if workers else []
    return [sys.executable, "-m", "pregel", name, path, *worker_flags, *flags]


def get_repeats(graph: GraphInput) -> int:
    return 1 if graph.count_edges() > _LARGE_EDGE_COUNT else 3


def get_resident_bytes(worker: object) -> int:
    return psutil.Process().memory_info().rss


def get_mode_headings(*suffixes: str) -> list[str]:
    return [heading for mode in MODES for heading in (f"{mode}, s", *suffixes)]


def main() -> None:
    default_graphs = {
        "compute": ["rmat-20", "rmat-22", "uniform-20", "roads-NY"],
        "converged": [
            *("CollegeMsg", "soc-sign", "higgs-reply", "wiki-Vote", "higgs-mention"),
            *("facebook_combined", "email-Enron", "roads-NY", "ego-twitter"),
        ],
        "whole": ["rmat-20", "rmat-22", "sparse-rmat-22"],
        "components": ["rmat-20", "rmat-22"],
        "overhead": ["grid-10", "rmat-22"],
        "scale": ["rmat-22", "rmat-24"],
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=default_graphs)
    parser.add_argument("graphs", nargs="*")
    parser.add_argument("--graphx", action="store_true")
    parser.add_argument("--scipy", action="store_true")
    arguments = parser.parse_args()
    graphs = list(map(get_graph_input, arguments.graphs or default_graphs[arguments.part]))
    with tempfile.TemporaryDirectory() as directory:
        match arguments.part:
            case "compute":
                headings = ["algorithm", *(f"{p}, s" for p in PEERS), *get_mode_headings("ratio")]
                rows = measure_compute(graphs, arguments.graphx)
            case "converged":
                headings = ["PRPACK, s", "L1 error", "passes, power", "passes, default"]
                headings += ["default tol, s", "L1 error", "ratio"]
                headings += ["at PRPACK's error, s", "L1 error", "ratio"]
                rows = measure_converged(graphs)
            case "whole":
                headings = ["PyArrow + GraphBLAS, s", "PyArrow + SciPy, s"]
                headings += get_mode_headings("ratio", "bytes per edge")
                rows = measure_whole_pagerank(graphs, Path(directory), arguments.scipy)
            case "components":
                headings = ["decoding, s", *get_mode_headings("over decoding")]
                rows = measure_whole_components(graphs, Path(directory))
            case "overhead":
                headings = ["mode", "ms per superstep", "MB gained in 10,000"]
                rows = measure_overhead(graphs)
            case _:
                headings = ["algorithm", "compute, s", "total, s", "compute, ns per edge"]
                headings += ["total, ns per edge", "bytes per edge", "driver, MB"]
                rows = measure_scale(graphs, Path(directory))
        print_table(["graph", *headings], rows)


if __name__ == "__main__":
    main()
