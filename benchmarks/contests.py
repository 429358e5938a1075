"""Each algorithm as Pregel, GraphBLAS, SciPy, NetworKit and igraph run it, and how it is timed.

Every graph is loaded beforehand. Peers get ids numbered by first appearance and, where they need
one, a simple undirected graph, neither of which is timed. Ours are timed to a local table, without
compilation.
"""

import math
import statistics
import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import graphblas_script
import harness
import igraph
import internals
import networkit as nk
import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import scipy_script
from scipy.sparse import csgraph

import pregel

LABEL_PROPAGATION_ITERATIONS = 10
LANDMARK_COUNT = 4
MAX_REPEATED_SECONDS = 0.5  # a run that takes longer is not repeated


class Contest(NamedTuple):
    """One algorithm's implementations."""

    run_pregel: Callable[[pregel.Graph], pregel.Result]
    peers: dict[str, Callable[[Any], object]]  # by the attribute of `PeerGraphs` that each takes


class Timing(NamedTuple):
    warm_seconds: float
    first_seconds: float  # includes building the layout that the algorithm needs
    table: pa.Table


class PeerGraphs:
    """One graph in each peer's representation, each of which is built on first use."""

    def __init__(
        self, name: str, directed: bool, src: np.ndarray, dst: np.ndarray, ids: np.ndarray
    ) -> None:
        """`src` and `dst` are indices into `ids`."""
        self.name, self.directed = name, directed
        self.src, self.dst = (array.astype(np.int32, copy=False) for array in (src, dst))
        self.ids, self.vertex_count = ids, len(ids)

    @classmethod
    def read(cls, graph: harness.GraphInput) -> PeerGraphs:
        return cls(graph.name, graph.directed, *graph.read_numbered_edges())

    @cached_property
    def hubs(self) -> list[int]:
        return np.argsort(-np.bincount(self.src), kind="stable")[:LANDMARK_COUNT].tolist()

    @cached_property
    def weights(self) -> np.ndarray:
        return np.random.default_rng(0).uniform(1, 1000, len(self.src))

    @cached_property
    def directed_edges(self) -> tuple[np.ndarray, np.ndarray]:
        src, dst = self.src, self.dst
        return (src, dst) if self.directed else (np.r_[src, dst], np.r_[dst, src])

    @cached_property
    def simple_edges(self) -> tuple[np.ndarray, np.ndarray]:
        upper = sp.triu(self.scipy + self.scipy.T, 1, "coo")
        return upper.row, upper.col

    @cached_property
    def graphblas(self) -> graphblas_script.PatternGraph:
        return graphblas_script.PatternGraph(*self.directed_edges, self.vertex_count)

    @cached_property
    def scipy(self) -> sp.csr_array:
        matrix = self._build_matrix(np.ones(len(self.src)))
        matrix.data[:] = 1
        return matrix

    @cached_property
    def scipy_weighted(self) -> sp.csr_array:
        return self._build_matrix(self.weights)

    @cached_property
    def scipy_transitions(self) -> tuple[sp.csr_array, np.ndarray]:
        src, dst = self.directed_edges
        matrix = scipy_script.build_matrix(src, dst, self.vertex_count)
        return matrix, np.bincount(src, minlength=self.vertex_count)

    @cached_property
    def networkit(self) -> Any:
        return self._build_network(self.src, self.dst, self.directed)

    @cached_property
    def networkit_weighted(self) -> Any:
        return self._build_network(self.src, self.dst, self.directed, self.weights)

    @cached_property
    def networkit_simple(self) -> Any:
        return self._build_network(*self.simple_edges, directed=False)

    @cached_property
    def igraph(self) -> Any:
        return igraph.Graph(self.vertex_count, np.column_stack([self.src, self.dst]), self.directed)

    @cached_property
    def igraph_simple(self) -> Any:
        return igraph.Graph(self.vertex_count, np.column_stack(self.simple_edges))

    @cached_property
    def clustering(self) -> np.ndarray:
        coefficients = nk.centrality.LocalClusteringCoefficient(self.networkit_simple, turbo=True)
        return np.array(coefficients.run().scores())

    def build_lightest_edges(self) -> sp.csr_array:
        """Return the minimum weight between each pair, where `scipy_weighted` has the sum."""
        src, dst = self.directed_edges
        weights = np.resize(self.weights, len(src))
        order = np.argsort(weights)
        pairs = (src.astype(np.int64) * self.vertex_count + dst)[order]
        rows = order[np.unique(pairs, return_index=True)[1]]
        return sp.csr_array((weights[rows], (src[rows], dst[rows])), (self.vertex_count,) * 2)

    def _build_matrix(self, values: np.ndarray) -> sp.csr_array:
        matrix = sp.csr_array((values, (self.src, self.dst)), (self.vertex_count,) * 2)
        return matrix if self.directed else matrix + matrix.T

    def _build_network(
        self, src: np.ndarray, dst: np.ndarray, directed: bool, weights: np.ndarray | None = None
    ) -> Any:
        values = np.ones(len(src)) if weights is None else weights
        edges = values, (src.astype(np.uint64), dst.astype(np.uint64))
        return nk.GraphFromCoo(edges, self.vertex_count, weights is not None, directed)


def build_contests(graphs: PeerGraphs) -> dict[str, Contest]:
    """Return the contests by name. Searches start at the vertices of highest out-degree."""
    hubs, hub = graphs.hubs, graphs.hubs[0]
    hub_ids = graphs.ids[hubs].tolist()
    strong_components = nk.components.StronglyConnectedComponents
    iterations = LABEL_PROPAGATION_ITERATIONS

    def run_networkit_dijkstra(graph: Any) -> Any:
        return nk.distance.Dijkstra(graph, hub, storePaths=False).run()

    # These are both peers' fastest ways to count the triangles of each vertex.
    triangle_peers = {
        "networkit_simple": lambda g: nk.centrality.LocalClusteringCoefficient(g, turbo=True).run(),
        "igraph_simple": lambda g: g.transitivity_local_undirected(),
    }
    return {
        "pagerank": Contest(
            lambda g: pregel.pagerank(g, iterations=20, weighted=False),
            {
                "graphblas": lambda g: g.compute_pagerank(),
                "scipy_transitions": lambda g: scipy_script.compute_pagerank(*g),
            },
        ),
        "components": Contest(
            pregel.connected_components,
            {
                "scipy": csgraph.connected_components,
                "networkit_simple": lambda g: nk.components.ConnectedComponents(g).run(),
            },
        ),
        "bfs": Contest(
            lambda g: pregel.bfs(g, hub_ids[0]),
            {
                "scipy": lambda g: csgraph.breadth_first_order(g, hub),
                "networkit": lambda g: nk.distance.BFS(g, hub, storePaths=False).run(),
                "igraph": lambda g: g.distances(hub),
            },
        ),
        "sssp": Contest(
            lambda g: pregel.shortest_paths(g, hub_ids[0]),
            {
                "scipy": lambda g: csgraph.dijkstra(g, indices=hub),
                "networkit": run_networkit_dijkstra,
            },
        ),
        "sssp-weighted": Contest(
            lambda g: pregel.shortest_paths(g, hub_ids[0]),
            {
                "scipy_weighted": lambda g: csgraph.dijkstra(g, indices=hub),
                "networkit_weighted": run_networkit_dijkstra,
            },
        ),
        "landmarks": Contest(
            lambda g: pregel.landmark_distances(g, hub_ids),
            {
                "scipy": lambda g: [csgraph.breadth_first_order(g, source) for source in hubs],
                "networkit": lambda g: nk.distance.SPSP(g, hubs).run(),
                "igraph": lambda g: g.distances(hubs),
            },
        ),
        "strong-components": Contest(
            pregel.strongly_connected_components,
            {
                "scipy": lambda g: csgraph.connected_components(g, connection="strong"),
                "igraph": lambda g: g.connected_components("strong"),
            }
            | ({"networkit": lambda g: strong_components(g).run()} if graphs.directed else {}),
        ),
        "degrees": Contest(
            pregel.degrees,
            {
                "scipy": lambda g: (np.diff(g.indptr), np.bincount(g.indices)),
                "networkit": lambda g: [
                    nk.centrality.DegreeCentrality(g, outDeg=out, ignoreSelfLoops=False).run()
                    for out in (False, True)
                ],
                "igraph": lambda g: (g.indegree(), g.outdegree()),
            },
        ),
        "core-number": Contest(
            pregel.core_number,
            {
                "networkit_simple": lambda g: nk.centrality.CoreDecomposition(g).run(),
                "igraph_simple": lambda g: g.coreness(),
            },
        ),
        # NetworKit's is asynchronous, and converges sooner. igraph's has no iteration limit, which
        # makes it far slower, and quadratic on a path.
        "label-propagation": Contest(
            lambda g: pregel.label_propagation(g, iterations=iterations),
            {"networkit_simple": lambda g: nk.community.PLP(g, maxIterations=iterations).run()},
        ),
        "triangles": Contest(pregel.triangles, triangle_peers),
        "clustering": Contest(pregel.clustering, triangle_peers),
    }


def check_answer(graphs: PeerGraphs, contest_name: str, table: pa.Table) -> None:
    """Compare our result with SciPy's or NetworKit's. No peer has our label propagation."""
    matrix, order = graphs.scipy, np.argsort(graphs.ids)
    positions = np.argsort(order)  # of each vertex in id order
    src, dst = harness.to_directed(graphs.src, graphs.dst, graphs.directed)
    match contest_name:
        case "pagerank":
            matrix = scipy_script.build_matrix(src, dst, graphs.vertex_count)
            expected = [scipy_script.compute_pagerank(matrix, matrix.sum(axis=0))]
        case "components" | "strong-components":
            connection = "weak" if contest_name == "components" else "strong"
            labels = csgraph.connected_components(matrix, connection=connection)[1]
            smallest = np.full(graphs.vertex_count, graphs.vertex_count)
            np.minimum.at(smallest, labels, positions)
            expected = [graphs.ids[order[smallest[labels]]]]
        case "bfs" | "sssp" | "sssp-weighted" | "landmarks":
            matrix = graphs.build_lightest_edges() if contest_name == "sssp-weighted" else matrix
            sources = graphs.hubs if contest_name == "landmarks" else graphs.hubs[:1]
            expected = np.nan_to_num(csgraph.dijkstra(matrix, indices=sources), posinf=np.nan)
        case "degrees":
            expected = [np.bincount(side, minlength=graphs.vertex_count) for side in (dst, src)]
        case "core-number":
            expected = [nk.centrality.CoreDecomposition(graphs.networkit_simple).run().scores()]
        case "triangles":
            degrees = np.bincount(np.concatenate(graphs.simple_edges), minlength=len(order))
            expected = [graphs.clustering * degrees * (degrees - 1) / 2]
        case "clustering" if not graphs.directed:  # a directed graph's is defined differently
            expected = [graphs.clustering]
        case _:
            return
    for column, values in zip(table.columns[1:], expected, strict=True):
        actual, values = column.to_numpy(), np.asarray(values)[order]
        if values.dtype.kind == "f":
            np.testing.assert_allclose(actual, values, rtol=1e-9)
        else:
            np.testing.assert_array_equal(actual, values)


@cache
def get_peer_seconds(graphs: PeerGraphs, contest_name: str) -> dict[str, float]:
    """Return the seconds of each peer library on a graph that it has built."""
    if contest_name == "clustering":  # the same calls
        return get_peer_seconds(graphs, "triangles")
    return {
        attribute.partition("_")[0]: _time_peer(partial(run, getattr(graphs, attribute)))
        for attribute, run in build_contests(graphs)[contest_name].peers.items()
    }


def time_peers_from_table(graphs: PeerGraphs, table: pa.Table, contest_name: str) -> float:
    """Return the best peer's seconds from `table`, with its numbering and its build.

    Dense integer ids also serve as indices, without numbering. The peer builds no result table.
    """
    numberings = [partial(harness.number_edges, table)]
    if graphs.ids.dtype.kind == "i" and 0 <= graphs.ids.min() <= graphs.ids.max() < len(graphs.ids):
        ids = np.arange(len(graphs.ids))
        numberings.append(lambda: (table["src"].to_numpy(), table["dst"].to_numpy(), ids))

    def run_peer(number: Callable[[], Any], attribute: str, run: Callable[[Any], object]) -> None:
        fresh = PeerGraphs(graphs.name, graphs.directed, *number())
        fresh.weights = graphs.weights
        run(getattr(fresh, attribute))

    best = math.inf
    loaded_seconds = get_peer_seconds(graphs, contest_name)
    for number in numberings:
        numbered = PeerGraphs(graphs.name, graphs.directed, *number())
        for attribute, run in build_contests(numbered)[contest_name].peers.items():
            if loaded_seconds[attribute.partition("_")[0]] < best:  # or else it cannot win
                best = min(best, _time_peer(partial(run_peer, number, attribute, run)))
    return best


def _time_peer(run: Callable[[], object]) -> float:
    seconds, _ = harness.measure_seconds(run, 1)
    if seconds > MAX_REPEATED_SECONDS:
        return seconds
    return min(seconds, harness.measure_seconds(run)[0])


def time_pregel(
    run: Callable[[pregel.Graph], pregel.Result], graph: pregel.Graph, repeats: int = 9
) -> Timing:
    """Time a first call of `run`, and the median of later ones, of which a few build indexes."""

    def time_once() -> tuple[float, pa.Table]:
        internals.take_stage_seconds(graph)  # discards the compilation time of loading
        start_time = time.perf_counter()
        result = run(graph)
        table = result.to_arrow()
        return time.perf_counter() - start_time - result.report.seconds["compile"], table

    first_seconds, timings = time_once()[0], []
    while len(timings) < repeats and sum(timings) < repeats * MAX_REPEATED_SECONDS:
        seconds, table = time_once()
        timings.append(seconds)
    return Timing(statistics.median(timings), first_seconds, table)
