"""Leiden, vector programs and centralities against their peers, on loaded graphs.

python benchmarks/analytics.py [--graphs NAME ...] [--tasks NAME ...] [--workers 0 2] [--repeats 3]

Every library gets the same simple graph. Each time is the best of the repeats, after a run that
compiles and partitions ours. Every peer's answer is compared with ours.
"""

import argparse
import itertools
import os
import random
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import harness
import igraph
import networkit
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from suitesparse_graphblas import check_status, ffi, initialize, is_initialized, lib

import pregel

# The task, our seconds for each worker count, each peer's seconds, and how the answers compare.
type Row = tuple[str, list[float], dict[str, float], str]

SEED_SET_COUNT, FEATURE_COUNT, PRODUCT_COUNT, SOURCE_COUNT = 32, 16, 10, 32
IGRAPH_RUNS = 8
LEIDEN_RUNS, MIN_LARGE_EDGES = 20, 1_000_000
TOLERANCE = 1e-6
MAX_REPEATED_SECONDS = 2  # a slower run is timed once
FEATURES = np.float32, FEATURE_COUNT


class Workload:
    """One simple graph, with its vertices numbered from 0, in the form of each library."""

    def __init__(self, name: str, directed: bool, workers: list[int], repeats: int) -> None:
        source = harness.get_graph_input(name)
        self.directed = directed
        src, dst, ids = source.read_numbered_edges()
        src, dst = (src, dst) if self.directed else (np.minimum(src, dst), np.maximum(src, dst))
        keys = np.sort((src.astype(np.int64) << 32 | dst)[src != dst])
        keys = keys[np.diff(keys, prepend=-1) != 0]
        self.src, self.dst, self.vertex_count = keys >> 32, keys & 0xFFFFFFFF, len(ids)
        self.workers, self.repeats = workers, repeats
        self.features = np.random.default_rng(0).random((len(ids), FEATURE_COUNT), np.float32)
        edges = {"src": self.src, "dst": self.dst}
        vertices = {"id": np.arange(len(ids)), "features": self.features}
        self.graphs = [
            pregel.load(edges, vertices=vertices, directed=directed, workers=count)
            for count in workers
        ]

    @cached_property
    def matrix(self) -> scipy.sparse.csr_array:
        endpoints = self.src.astype(np.int32), self.dst.astype(np.int32)
        matrix = scipy.sparse.csr_array(
            (np.ones(len(self.src)), endpoints), [self.vertex_count] * 2
        )
        return matrix if self.directed else matrix + matrix.T

    @cached_property
    def igraph(self) -> igraph.Graph:
        return igraph.Graph(self.vertex_count, np.stack([self.src, self.dst], 1), self.directed)

    @cached_property
    def networkit(self) -> networkit.Graph:
        endpoints = self.src.astype(np.uint64), self.dst.astype(np.uint64)
        return networkit.GraphFromCoo(endpoints, self.vertex_count, directed=self.directed)

    def sample_sources(self, count: int) -> list[int]:
        candidates = np.flatnonzero(np.bincount(self.src))
        return np.random.default_rng(0).choice(candidates, count, replace=False).tolist()

    def measure[T](self, work: Callable[[], T]) -> tuple[float, T]:
        """Return the best time of `work`, and its last result."""
        seconds: list[float] = []
        while len(seconds) < self.repeats and min(seconds, default=0) < MAX_REPEATED_SECONDS:
            start_time = time.perf_counter()
            value = work()
            seconds.append(time.perf_counter() - start_time)
        return min(seconds), value

    def measure_ours[T](self, work: Callable[[pregel.Graph], T]) -> tuple[list[float], T]:
        """Return the best time of `work` for each worker count, and its last result."""
        times = []
        for graph in self.graphs:
            work(graph)
            seconds, value = self.measure(partial(work, graph))
            times.append(seconds)
        return times, value

    def compare(
        self, task: str, ours: tuple[list[float], pregel.Result], column: str, **peers: Any
    ) -> Row:
        """Time each peer. Its answer is compared with ours after scaling both to sum to 1."""
        expected, peer_seconds, errors = ours[1].to_numpy(column).ravel(), {}, []
        for name, work in peers.items():
            peer_seconds[name], values = self.measure(work)
            values = np.abs(np.ravel(values)).astype(float)
            error = abs(values / values.sum() - expected / expected.sum(dtype=float)).sum()
            errors.append(f"{name} {error:.0e}")
        return task, ours[0], peer_seconds, f"L1 difference: {', '.join(errors)}"


def compare_leiden(workload: Workload) -> Iterator[Row]:
    """One run's modularity varies by 1% on a small graph, so there it is a mean over seeds."""
    random.seed(0)
    their_graph, igraph_graph = workload.networkit, workload.igraph
    seeds = range(1, LEIDEN_RUNS if len(workload.src) < MIN_LARGE_EDGES else 0)
    seconds, result = workload.measure_ours(pregel.leiden)
    results = [result, *(pregel.leiden(workload.graphs[0], seed=seed) for seed in seeds)]
    labelings, peer_seconds = {"ours": [each.to_numpy("community") for each in results]}, {}
    for name, work, get_labels in (
        (
            "NetworKit",
            lambda: networkit.community.ParallelLeiden(their_graph).run(),
            lambda found: found.getPartition().getVector(),
        ),
        ("igraph", lambda: igraph_graph.community_leiden("modularity"), attrgetter("membership")),
    ):
        peer_seconds[name], found = workload.measure(work)
        labelings[name] = [get_labels(found), *(get_labels(work()) for _ in seeds)]

    def score(labels: Any) -> float:
        return igraph_graph.modularity(np.unique(labels, return_inverse=True)[1].tolist())

    scores = (f"{name} {np.mean(list(map(score, runs))):.4f}" for name, runs in labelings.items())
    yield "leiden", seconds, peer_seconds, f"modularity: {', '.join(scores)}"


def compare_personalized(workload: Workload) -> Iterator[Row]:
    seeds, their_graph = workload.sample_sources(SEED_SET_COUNT), workload.igraph
    seconds, result = workload.measure_ours(partial(pregel.personalized_pagerank, seed_sets=seeds))
    single_seconds, singles = workload.measure_ours(
        lambda graph: [pregel.pagerank(graph, personalization={seed: 1}) for seed in seeds]
    )
    # Its runs are independent, so a few of them give the time of all.
    igraph_seconds, igraph_ranks = workload.measure(
        lambda: [their_graph.personalized_pagerank(reset_vertices=[s]) for s in seeds[:IGRAPH_RUNS]]
    )
    ranks = np.array([result.to_numpy(f"pagerank_{seed}") for seed in seeds])
    others = [single.to_numpy("pagerank") for single in singles], igraph_ranks
    error = max(abs(ranks[: len(other)] - other).sum(axis=1).max() for other in others)
    peer_seconds = {
        f"single runs on {workers or 'no'} actors": time
        for workers, time in zip(workload.workers, single_seconds, strict=True)
    } | {"igraph": igraph_seconds * SEED_SET_COUNT / IGRAPH_RUNS}
    yield f"{SEED_SET_COUNT} PageRanks", seconds, peer_seconds, f"L1 difference: {error:.0e}"


def store_product(vertex: Any, received: Any, run: Any) -> bool:
    vertex.features = received * run.scale
    return True


PROPAGATION = pregel.Program(
    state={"features": FEATURES},
    parameters={"scale": float},
    message=FEATURES,
    start=lambda vertex, run: True,
    send=lambda sender, receiver, edge, run: sender.features,
    merge="sum",
    default=0,
    apply=store_product,
)


def compare_propagation(workload: Workload) -> Iterator[Row]:
    features = workload.features
    scale = 1 / np.sqrt(workload.matrix.sum(axis=0).max())
    matrix = (workload.matrix.T.tocsr() * scale).astype(np.float32)

    def multiply_with_scipy() -> np.ndarray:
        product = features
        for _ in range(PRODUCT_COUNT):
            product = matrix @ product
        return product

    multiply_with_graphblas = prepare_graphblas_products(matrix, features)
    ours = workload.measure_ours(
        lambda graph: graph.run(PROPAGATION, scale=scale, supersteps=PRODUCT_COUNT),
    )
    task = f"{PRODUCT_COUNT} products, {FEATURE_COUNT} features"
    yield workload.compare(
        task, ours, "features", SciPy=multiply_with_scipy, GraphBLAS=multiply_with_graphblas
    )


def prepare_graphblas_products(
    matrix: scipy.sparse.csr_array, features: np.ndarray
) -> Callable[[], np.ndarray]:
    """Return a function like `multiply_with_scipy`. All of `matrix`'s values are equal."""
    if not is_initialized():
        initialize(blocking=True, memory_manager="c")

    def create(row_count: int, column_count: int) -> Any:
        handle = ffi.new("GrB_Matrix*")
        check_status(handle, lib.GrB_Matrix_new(handle, lib.GrB_FP32, row_count, column_count))
        return handle

    def build(shape: tuple[int, ...], rows: Any, columns: Any, values: np.ndarray) -> Any:
        handle = create(*shape)
        indices = (ffi.from_buffer("GrB_Index[]", a.astype(np.uint64)) for a in (rows, columns))
        values_buffer = ffi.from_buffer("float[]", values)
        status = lib.GrB_Matrix_build_FP32(
            handle[0], *indices, values_buffer, len(values), lib.GrB_PLUS_FP32
        )
        check_status(handle, status)
        return handle

    sparse = build(matrix.shape, *matrix.nonzero(), matrix.data)
    dense = build(features.shape, *np.indices(features.shape).reshape(2, -1), features.ravel())
    buffers = [create(*features.shape) for _ in range(2)]

    def multiply() -> np.ndarray:
        product = dense
        for index in range(PRODUCT_COUNT):
            # Accumulating into zeros keeps the result full, which selects the dense kernels.
            output, everything = (
                buffers[index % 2],
                (lib.GrB_ALL, len(features), lib.GrB_ALL, FEATURE_COUNT),
            )
            check_status(
                output,
                lib.GrB_Matrix_assign_FP32(output[0], ffi.NULL, ffi.NULL, 0, *everything, ffi.NULL),
            )
            semiring = lib.GrB_PLUS_TIMES_SEMIRING_FP32
            check_status(
                output,
                lib.GrB_mxm(
                    output[0],
                    ffi.NULL,
                    lib.GrB_PLUS_FP32,
                    semiring,
                    sparse[0],
                    product[0],
                    ffi.NULL,
                ),
            )
            product = output
        values, count = np.empty_like(features), ffi.new("GrB_Index*", features.size)
        status = lib.GrB_Matrix_extractTuples_FP32(
            ffi.NULL, ffi.NULL, ffi.from_buffer("float[]", values), count, product[0]
        )
        check_status(product, status)
        return values

    return multiply


def compare_spectral(workload: Workload) -> Iterator[Row]:
    matrix, transposed = workload.matrix, workload.matrix.T.tocsr()
    their_graph, igraph_graph = workload.networkit, workload.igraph
    ones, linalg = np.ones(workload.vertex_count), scipy.sparse.linalg

    def solve_eigenproblem() -> tuple[np.ndarray, np.ndarray]:
        solve, which = (linalg.eigs, "LR") if workload.directed else (linalg.eigsh, "LA")
        return solve(transposed, 1, which=which, v0=ones, tol=TOLERANCE)

    alpha = 0.5 / solve_eigenproblem()[0][0].real
    system = (scipy.sparse.eye_array(len(ones)) - alpha * transposed).tocsr()
    solve_system = linalg.bicgstab if workload.directed else linalg.cg
    centrality = networkit.centrality
    yield workload.compare(
        "hits",
        workload.measure_ours(pregel.hits),
        "authority",
        igraph=igraph_graph.authority_score,
        SciPy=lambda: linalg.svds(matrix, 1, tol=1e-4, v0=ones)[2],  # which it squares
    )
    yield workload.compare(
        "katz",
        workload.measure_ours(partial(pregel.katz_centrality, alpha=alpha)),
        "katz",
        NetworKit=lambda: (
            centrality.KatzCentrality(their_graph, alpha, 1, TOLERANCE).run().scores()
        ),
        SciPy=lambda: solve_system(system, ones, rtol=TOLERANCE)[0],
    )
    yield workload.compare(
        "eigenvector",
        workload.measure_ours(pregel.eigenvector_centrality),
        "eigenvector",
        NetworKit=lambda: centrality.EigenvectorCentrality(their_graph, TOLERANCE).run().scores(),
        igraph=igraph_graph.eigenvector_centrality,
        SciPy=lambda: solve_eigenproblem()[1],
    )


def compare_betweenness(workload: Workload) -> Iterator[Row]:
    """NetworKit samples its own sources, so only its time compares. Ours are uniform too."""
    sources = np.random.default_rng(0).choice(workload.vertex_count, SOURCE_COUNT, False).tolist()
    their_graph, igraph_graph = workload.networkit, workload.igraph
    task, seconds, peer_seconds, answers = workload.compare(
        f"betweenness, {SOURCE_COUNT} sources",
        workload.measure_ours(partial(pregel.betweenness_centrality, sources=sources)),
        "betweenness",
        igraph=lambda: igraph_graph.betweenness(sources=sources),
    )
    estimate = networkit.centrality.EstimateBetweenness
    peer_seconds["NetworKit"], _ = workload.measure(
        lambda: estimate(their_graph, SOURCE_COUNT, True, True).run()
    )
    yield task, seconds, peer_seconds, answers


TASKS = {
    "leiden": compare_leiden,
    "personalized": compare_personalized,
    "propagation": compare_propagation,
    "spectral": compare_spectral,
    "betweenness": compare_betweenness,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=["email-Enron", "ego-twitter", "rmat-20"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    networkit.setNumberOfThreads(os.process_cpu_count())
    warnings.simplefilter("ignore", RuntimeWarning)  # igraph warns of zero scores

    def generate_rows() -> Iterator[list[Any]]:
        for name in arguments.graphs:
            is_directed = harness.get_graph_input(name).directed
            for directed, tasks in itertools.groupby(
                arguments.tasks, lambda task, default=is_directed: default and task != "leiden"
            ):
                workload = Workload(name, directed, arguments.workers, arguments.repeats)
                for task in tasks:
                    for label, seconds, peer_seconds, answers in TASKS[task](workload):
                        peers = (
                            f"{p} {s:.3g} ({s / seconds[0]:.1f}x)" for p, s in peer_seconds.items()
                        )
                        yield [name, label, *seconds, ", ".join(peers), answers]
                for graph in workload.graphs:
                    graph.close()

    placements = (f"{count} actors" if count else "in process" for count in arguments.workers)
    harness.print_table(["graph", "task", *placements, "peers", "answers"], generate_rows())


if __name__ == "__main__":
    main()
