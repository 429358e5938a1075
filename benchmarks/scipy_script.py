"""PageRank with SciPy. As a script, it runs 20 iterations from Parquet to Parquet.

python benchmarks/scipy_script.py EDGES.parquet RANKS.parquet
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse


def build_matrix(src: np.ndarray, dst: np.ndarray, vertex_count: int) -> sparse.csr_array:
    """Return the transposed adjacency matrix: entry (v, u) counts the edges from u to v."""
    return sparse.csr_array((np.ones(len(src)), (dst, src)), shape=(vertex_count, vertex_count))


def compute_pagerank(
    matrix: sparse.csr_array, out_degrees: np.ndarray, iterations: int = 20
) -> np.ndarray:
    vertex_count, dangling = len(out_degrees), np.flatnonzero(out_degrees == 0)
    scales = np.divide(0.85, out_degrees, out=np.zeros(vertex_count), where=out_degrees > 0)
    ranks = np.full(vertex_count, 1 / vertex_count)
    for _ in range(iterations):
        ranks = matrix @ (ranks * scales) + (0.15 + 0.85 * ranks[dangling].sum()) / vertex_count
    return ranks


def main(edges_path: str, ranks_path: str) -> None:
    table = pq.read_table(edges_path)
    endpoints = pa.chunked_array(table["src"].chunks + table["dst"].chunks).combine_chunks()
    encoded = endpoints.dictionary_encode()
    del table, endpoints
    src, dst = np.split(encoded.indices.to_numpy(), 2)
    vertex_count = len(encoded.dictionary)
    matrix = build_matrix(src, dst, vertex_count)
    ranks = compute_pagerank(matrix, np.bincount(src, minlength=vertex_count))
    pq.write_table(pa.table({"id": encoded.dictionary, "pagerank": ranks}), ranks_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
