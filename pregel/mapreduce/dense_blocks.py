"""Splits, multiplies, sums and assembles the blocks of a dense matrix product."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from costmodel.mapreduce.grouped_jobs import MatrixProduct, Offsets
from pregel.mapreduce.inputs import Matrix
from pregel.mapreduce.stages import Block, Key, ReduceFunction, ReducerInput
from pregel.runtime.tasks import TaskOutput


class DenseBlocks:
    """The block operations for `a @ b`. Reduce functions are unbound, so tasks carry no matrix."""

    def __init__(self, a: Matrix, b: Matrix) -> None:
        self.a, self.b = a, b
        self.dtype = np.result_type(a.dtype, b.dtype)
        self.compute_dtype = self._choose_compute_dtype()
        self.uses_blas = self.compute_dtype.char in "fdFD"
        (rows, inner), columns = a.shape, b.shape[1]
        self.model = MatrixProduct(rows, inner, columns, self.compute_dtype.itemsize)
        self.min_result_bytes = rows * columns * self.dtype.itemsize

    def _choose_compute_dtype(self) -> np.dtype:
        """Return a BLAS type if it gives the same result, since BLAS is many times faster."""
        if self.dtype.kind not in "biu":
            return np.promote_types(self.dtype, np.float32)
        max_sum = self.a.shape[1]
        for matrix in (self.a, self.b):
            max_sum *= max(int(matrix.max(initial=0)), -int(matrix.min(initial=0)))
        if max_sum > 2**53:
            return self.dtype
        return np.dtype(np.float32 if max_sum <= 2**24 else np.float64)

    def split_matrix(
        self, matrix: Matrix, rows: Offsets, columns: Offsets
    ) -> Iterator[list[Block]]:
        """Yield the blocks of each row stripe."""
        for top, bottom in pairwise(rows):
            stripe = matrix[top:bottom].astype(self.compute_dtype, copy=False)
            yield [stripe[:, left:right] for left, right in pairwise(columns)]

    @staticmethod
    def multiply_blocks(_: Key, blocks: ReducerInput) -> Iterator[Block]:
        """Yield the product of a reducer's left and right blocks."""
        left, right = blocks
        yield left @ right

    def get_sum_function(self) -> ReduceFunction:
        """Return the reducer that adds partial products in the second stage."""
        return _sum_dense_blocks

    def assemble_product(
        self, outputs: Iterable[TaskOutput[Key]], rows: Offsets, columns: Offsets
    ) -> Matrix:
        """Return the matrix of the blocks in `outputs`, whose keys start with (row, column)."""
        if len(rows) == len(columns) == 2 and self.compute_dtype == self.dtype:
            ((_, payload),) = outputs
            return payload.get_owned()
        matrix = np.empty((rows[-1], columns[-1]), self.dtype)
        for (i, j, *_), payload in outputs:
            block = payload.get_view()
            if block.dtype.kind == "f" and self.dtype.kind in "iu":
                block = block.astype(np.int64)  # so that a narrow type wraps around, as in NumPy
            matrix[rows[i] : rows[i + 1], columns[j] : columns[j + 1]] = block
        return matrix


def _sum_dense_blocks(_: Key, blocks: ReducerInput) -> Iterator[Block]:
    partials = iter(blocks)
    total = next(partials).copy()
    for partial in partials:
        total += partial
        del partial  # frees it before the next one is fetched
    blocks.key_sizes = {len(blocks.payloads): total.size}
    yield total
