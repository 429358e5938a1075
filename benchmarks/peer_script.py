"""Each algorithm command as a user would script it with the fastest peer, from Parquet to Parquet.

    python benchmarks/peer_script.py COMMAND INPUT OUTPUT

The ids must be small integers, which serve as indices. The source of a search is the first edge's.
Only the library that a command needs is imported.
"""

import sys
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SAMPLE_COUNT, WALK_LENGTH, ITERATIONS = 8, 10, 10


class PeerJob:
    """One directed graph, with a method for each command."""

    def __init__(self, path: str) -> None:
        table = pq.read_table(path)
        self.src, self.dst = (table[name].cast(pa.int32()).to_numpy() for name in ("src", "dst"))
        self.count, self.source = int(max(self.src.max(), self.dst.max())) + 1, int(self.src[0])
        is_vertex = np.zeros(self.count, bool)
        is_vertex[self.src] = is_vertex[self.dst] = True
        self.ids = np.flatnonzero(is_vertex)

    @cached_property
    def matrix(self) -> Any:
        from scipy import sparse

        matrix = sparse.coo_array((np.ones(len(self.src)), (self.src, self.dst)), (self.count,) * 2)
        matrix.has_canonical_format = True  # skips a sort; products and searches accept duplicates
        return matrix.tocsr()

    @cached_property
    def csgraph(self) -> Any:
        from scipy.sparse import csgraph

        return csgraph

    @cached_property
    def linalg(self) -> Any:
        from scipy.sparse import linalg

        return linalg

    def run_networkit(self, get_class: Any, *arguments: Any) -> Any:
        """Run an algorithm of NetworKit on the simple undirected graph."""
        import networkit
        from scipy import sparse

        upper = sparse.triu(self.matrix + self.matrix.T, 1, "coo")
        endpoints = upper.row.astype(np.uint64), upper.col.astype(np.uint64)
        graph = networkit.GraphFromCoo(endpoints, n=self.count)
        return get_class(networkit)(graph, *arguments).run()

    def build_igraph(self) -> Any:
        sys.modules["matplotlib"] = None  # igraph imports it, if it can, for plots
        import igraph

        return igraph.Graph(self.count, np.c_[self.src, self.dst], directed=True)

    def run_components(self) -> Any:
        return self.csgraph.connected_components(self.matrix)[1]

    def run_strong_components(self) -> Any:
        return self.csgraph.connected_components(self.matrix, connection="strong")[1]

    def run_bfs(self) -> Any:
        return self.csgraph.breadth_first_order(self.matrix, self.source)[1]

    def run_sssp(self) -> Any:
        return self.csgraph.dijkstra(self.matrix, indices=self.source, unweighted=True)

    run_path, run_landmarks = run_bfs, run_sssp

    def run_degrees(self) -> Any:
        return np.bincount(self.src, minlength=self.count) + np.bincount(
            self.dst, minlength=self.count
        )

    def run_hits(self) -> Any:
        return np.abs(self.linalg.svds(self.matrix, 1, tol=1e-6)[0][:, 0])

    def run_eigenvector(self) -> Any:
        return np.abs(self.linalg.eigs(self.matrix.T, 1, tol=1e-6)[1][:, 0])

    def run_katz(self) -> Any:
        transposed = self.matrix.T
        operator = self.linalg.LinearOperator(
            transposed.shape, lambda x: x - 1e-4 * (transposed @ x)
        )
        return self.linalg.bicgstab(operator, np.ones(self.count), rtol=1e-6)[0]

    def run_core_number(self) -> Any:
        return self.run_networkit(lambda nk: nk.centrality.CoreDecomposition).scores()

    def run_clustering(self) -> Any:
        return self.run_networkit(
            lambda nk: nk.centrality.LocalClusteringCoefficient, True
        ).scores()

    run_triangles = run_clustering

    def run_label_propagation(self) -> Any:
        algorithm = self.run_networkit(lambda nk: nk.community.PLP, 0, ITERATIONS)
        return algorithm.getPartition().getVector()

    def run_leiden(self) -> Any:
        return self.run_networkit(lambda nk: nk.community.ParallelLeiden).getPartition().getVector()

    def run_betweenness(self) -> Any:
        sources = np.random.default_rng(0).choice(self.ids, SAMPLE_COUNT).tolist()
        return self.build_igraph().betweenness(sources=sources)

    def run_personalized_pagerank(self) -> Any:
        return self.build_igraph().personalized_pagerank(reset_vertices=[self.source])

    def run_random_walks(self) -> Any:
        offsets, neighbors = self.matrix.indptr, np.append(self.matrix.indices, 0)
        generator, steps = np.random.default_rng(0), [self.ids]
        for _ in range(WALK_LENGTH - 1):
            starts, degrees = offsets[steps[-1]], np.diff(offsets)[steps[-1]]
            chosen = neighbors[starts + (generator.random(len(self.ids)) * degrees).astype(int)]
            steps.append(np.where(degrees > 0, chosen, steps[-1]))
        return pa.FixedSizeListArray.from_arrays(np.stack(steps, 1).ravel(), WALK_LENGTH)


if __name__ == "__main__":
    command, input_path, output_path = sys.argv[1:]
    job = PeerJob(input_path)
    values = getattr(job, f"run_{command.replace('-', '_')}")()
    if len(values) > len(job.ids):  # it has a value for each unused index too
        values = np.asarray(values)[job.ids]
    pq.write_table(pa.table({"id": job.ids, "value": values}), output_path)
