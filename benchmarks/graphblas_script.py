"""PageRank with SuiteSparse:GraphBLAS. As a script, it runs 20 iterations from Parquet to Parquet.

    python benchmarks/graphblas_script.py EDGES.parquet RANKS.parquet

This is the library's fastest form: a pattern matrix with 32-bit indices, the PLUS_SECOND semiring,
and dense integer ids as indices without renumbering. A pattern matrix drops parallel edges, so its
ranks are those of the deduplicated graph.
"""

import mmap
import sys
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from suitesparse_graphblas import ffi, initialize, lib
from suitesparse_graphblas.utils import claim_buffer

NULL = ffi.NULL
_MAX_DENSE_ID_RATIO = 0.25  # of the largest id to the edge count

initialize()


class PatternGraph:
    """The transposed adjacency matrix of a graph, and its out-degrees.

    With `has_unused_indices`, an index that has no edge is not a vertex.
    """

    def __init__(
        self, src: np.ndarray, dst: np.ndarray, size: int, has_unused_indices: bool = False
    ) -> None:
        self.size = size
        self._matrix = _create("Matrix", lib.GrB_BOOL, size, size)
        true = _create("Scalar", lib.GrB_BOOL)
        _check(lib.GrB_Scalar_setElement_BOOL(true[0], True))
        rows, columns = (np.ascontiguousarray(a.view(np.uint32)) for a in (dst, src))
        row_vector, column_vector = (_wrap_array(a, lib.GrB_UINT32) for a in (rows, columns))
        build = lib.GxB_Matrix_build_Scalar_Vector
        _check(build(self._matrix[0], row_vector[0], column_vector[0], true[0], NULL))
        self.out_degrees = self._count_entries(lib.GrB_DESC_T0)
        self.is_vertex = np.ones(size, bool)
        if has_unused_indices:
            self.is_vertex = self.out_degrees + self._count_entries(NULL) > 0

    def compute_pagerank(self, iterations: int = 20) -> np.ndarray:
        """Return the rank of each vertex."""
        degrees, vertex_count = self.out_degrees, np.count_nonzero(self.is_vertex)
        dangling = np.flatnonzero(self.is_vertex & (degrees == 0))
        scales = np.divide(0.85, degrees, out=np.zeros(self.size), where=degrees > 0)
        ranks = np.full(self.size, 1 / vertex_count)
        # NumPy requests huge pages, to which random access is much slower under some hypervisors.
        contributions = np.frombuffer(mmap.mmap(-1, ranks.nbytes, mmap.MAP_PRIVATE))
        for _ in range(iterations):
            np.multiply(ranks, scales, out=contributions)
            teleport = (0.15 + 0.85 * ranks[dangling].sum()) / vertex_count
            ranks = self._multiply(contributions, teleport, lib.GxB_PLUS_SECOND_FP64, NULL)
        return ranks[self.is_vertex]

    def _count_entries(self, descriptor: Any) -> np.ndarray:
        """Return the entry count of each row, or of each column if `descriptor` transposes."""
        return self._multiply(np.ones(self.size), 0, lib.GxB_PLUS_PAIR_FP64, descriptor)

    def _multiply(
        self, values: np.ndarray, addend: float, semiring: Any, descriptor: Any
    ) -> np.ndarray:
        """Return `matrix @ values + addend`. Accumulating into a full vector happens in place."""
        operand, result = _wrap_array(values, lib.GrB_FP64), _create_vector(self.size)
        _check(lib.GrB_Vector_assign_FP64(result[0], NULL, NULL, addend, lib.GrB_ALL, 0, NULL))
        arguments = lib.GrB_PLUS_FP64, semiring, self._matrix[0], operand[0], descriptor
        _check(lib.GrB_mxv(result[0], NULL, *arguments))
        pointer, length = ffi.new("void **"), ffi.new("uint64_t *")
        outputs = ffi.new("GrB_Type *"), length, ffi.new("uint64_t *"), ffi.new("int *")
        _check(lib.GxB_Vector_unload(result[0], pointer, *outputs, NULL))
        return claim_buffer(ffi, pointer[0], length[0], np.dtype(np.float64))


def _check(status: int) -> None:
    if status != lib.GrB_SUCCESS:
        raise RuntimeError(f"GraphBLAS returned status {status}")


def _create(kind: str, *arguments: Any) -> Any:
    """Return a pointer to a new GrB_Matrix, GrB_Vector or GrB_Scalar, which frees it."""
    handle = ffi.new(f"GrB_{kind} *")
    _check(getattr(lib, f"GrB_{kind}_new")(handle, *arguments))
    return ffi.gc(handle, getattr(lib, f"GrB_{kind}_free"))


def _create_vector(size: int) -> Any:
    return _create("Vector", lib.GrB_FP64, size)


def _wrap_array(array: np.ndarray, element_type: Any) -> Any:
    """Return a read-only vector over `array`, which must outlive it."""
    vector, pointer = _create_vector(0), ffi.new("void **", ffi.cast("void *", array.ctypes.data))
    sizes = len(array), array.nbytes
    _check(lib.GxB_Vector_load(vector[0], pointer, element_type, *sizes, lib.GxB_IS_READONLY, NULL))
    return vector


def main(edges_path: str, ranks_path: str) -> None:
    table = pq.read_table(edges_path)
    endpoints = pa.chunked_array(table["src"].chunks + table["dst"].chunks)
    minimum, maximum = pc.min_max(endpoints).as_py().values()
    is_dense = minimum >= 0 and maximum < _MAX_DENSE_ID_RATIO * len(table)
    if is_dense:
        ids, indices = np.arange(maximum + 1), endpoints.cast(pa.uint32(), safe=False)
    else:
        encoded = endpoints.combine_chunks().dictionary_encode()
        ids, indices = encoded.dictionary.to_numpy(), encoded.indices
    del table, endpoints
    graph = PatternGraph(*np.split(indices.to_numpy(), 2), len(ids), has_unused_indices=is_dense)
    ranks = graph.compute_pagerank()
    pq.write_table(pa.table({"id": ids[graph.is_vertex], "pagerank": ranks}), ranks_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
