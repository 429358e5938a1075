"""The blocks of a matrix product with a sparse factor, and their cost.

Stripes have equal entry counts, since a graph's hubs would unbalance equal widths. Blocks are sent
in COO form, whose size is independent of their dimensions.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

from costmodel.mapreduce.grouped_jobs import MatrixProduct, Offsets
from costmodel.mapreduce.plans import Plan
from costmodel.replication import Replication, build_histogram
from pregel.mapreduce.dense_blocks import DenseBlocks
from pregel.mapreduce.inputs import Matrix
from pregel.mapreduce.limits import require_memory
from pregel.mapreduce.stages import Block, Key, ReduceFunction, ReducerInput, create_range_splitter
from pregel.runtime.resources import get_free_memory
from pregel.runtime.tasks import TaskOutput

_BYTES_PER_LINE = 32  # per row and column, for the offsets and scratch space of SciPy's product


class _SparseProduct(MatrixProduct):
    """The cost model of `a @ b` from its entries. Output-dependent figures are upper bounds."""

    def __init__(self, a: Matrix, b: Matrix, value_bytes: int, index_bytes: int) -> None:
        super().__init__(a.shape[0], a.shape[1], b.shape[1])
        self._patterns: list[Matrix] = [_get_pattern(m) if issparse(m) else None for m in (a, b)]
        self.is_sparse = issparse(a) and issparse(b)
        self._entry_bytes = [  # of a, b and the product
            value_bytes + 2 * index_bytes * sparse
            for sparse in (issparse(a), issparse(b), self.is_sparse)
        ]
        (a_rows, a_columns), (b_rows, b_columns) = map(_count_entries_per_line, (a, b))
        self._entry_offsets = [
            np.cumulative_sum(counts, include_initial=True)
            for counts in (a_rows, a_columns + b_rows, b_columns)
        ]
        # The products at one inner index all contribute to different cells.
        min_entry_count = int((a_columns * b_rows.astype(float)).max(initial=0))
        self.min_sparse_bytes = min_entry_count * self._entry_bytes[-1]
        self._plans: dict[tuple[str, int], Plan] = {}

    def get_offsets(self, method: str, groups: int) -> list[Offsets]:
        grid = self.get_grid(method, groups)
        return list(map(_balance_offsets, self._entry_offsets, grid, strict=True))

    def build_plan(self, method: str, groups: int) -> Plan:
        if (method, groups) not in self._plans:
            self._plans[method, groups] = self._estimate_plan(method, groups)
        return self._plans[method, groups]

    def _estimate_plan(self, method: str, groups: int) -> Plan:
        rows, inner, columns = self.get_offsets(method, groups)
        heights, depths, widths = np.diff(rows), np.diff(inner), np.diff(columns)
        left, right = self._patterns
        a, b = np.outer(heights, depths), np.outer(depths, widths)  # entries per block
        cells = np.outer(heights, widths.astype(float))
        if left is not None:
            left = _build_indicator(rows) @ left
            a = (left @ _build_indicator(inner).T).toarray()
        if right is not None:
            right = right @ _build_indicator(columns).T
            b = (_build_indicator(inner) @ right).toarray()
        terms = (left @ right).toarray() if self.is_sparse else cells * len(depths)
        outputs = np.minimum(terms, cells)

        a_bytes, b_bytes, output_bytes = self._entry_bytes
        stages = [Replication.of(int(a.sum() + b.sum()), a[:, :, None] + b)]
        traffic = (1 + len(widths)) * a.sum() * a_bytes + (1 + len(heights)) * b.sum() * b_bytes
        # Inputs and output each exist twice: in COO form, and in CSR form.
        peak = 2 * (a[:, :, None] * a_bytes + b * b_bytes + outputs[:, None] * output_bytes).max()
        if method == "2d":
            partial_count = int(np.minimum(terms, cells * len(depths)).sum())
            stages.append(Replication(1.0, len(depths), int(outputs.sum()), partial_count))
            traffic += partial_count * output_bytes
            # The sum and the term count of each cell, before and after adding a partial block.
            peak = max(peak, (5 if self.is_sparse else 2) * outputs.max() * output_bytes)
        peak += (heights.max() + depths.max() + widths.max()) * _BYTES_PER_LINE
        return Plan(tuple(stages), int(traffic), method, groups, int(peak))


class SparseBlocks(DenseBlocks):
    """The block operations for `a @ b` where one or both factors are sparse."""

    model: _SparseProduct

    def __init__(self, a: Matrix, b: Matrix) -> None:
        line_count = sum(a.shape) + sum(b.shape)
        subject = f"indexing {line_count:,} rows and columns"
        require_memory(subject, line_count * _BYTES_PER_LINE, "renumber them densely")
        super().__init__(_to_canonical_csr(a), _to_canonical_csr(b))
        self.uses_blas = False
        self._index_dtype = np.dtype(np.int32 if max(*a.shape, *b.shape) < 2**31 else np.int64)
        self.model = _SparseProduct(self.a, self.b, self.dtype.itemsize, self._index_dtype.itemsize)
        if self.model.is_sparse:
            self.min_result_bytes = self.model.min_sparse_bytes

    def _choose_compute_dtype(self) -> np.dtype:
        return self.dtype

    def split_matrix(
        self, matrix: Matrix, rows: Offsets, columns: Offsets
    ) -> Iterator[list[Block]]:
        if not issparse(matrix):
            yield from super().split_matrix(matrix, rows, columns)
            return
        split_indices = create_range_splitter(columns)
        for top, bottom in pairwise(rows):
            stripe = matrix[top:bottom].tocoo()
            row, column = (axis.astype(self._index_dtype, copy=False) for axis in stripe.coords)
            data = stripe.data.astype(self.dtype, copy=False)
            height = bottom - top
            yield [
                coo_array((data[part], (row[part], column[part] - left)), (height, right - left))
                for part, (left, right) in zip(
                    split_indices(column), pairwise(columns), strict=True
                )
            ]

    @staticmethod
    def multiply_blocks(_: Key, blocks: ReducerInput) -> Iterator[Block]:
        left, right = (block.tocsr() if issparse(block) else block for block in blocks)
        product = left @ right
        yield _to_sorted_coo(product) if issparse(product) else product

    def get_sum_function(self) -> ReduceFunction:
        return _sum_sparse_blocks if self.model.is_sparse else super().get_sum_function()

    def assemble_product(
        self, outputs: Iterable[TaskOutput[Key]], rows: Offsets, columns: Offsets
    ) -> Matrix:
        if not self.model.is_sparse:
            return super().assemble_product(outputs, rows, columns)
        blocks, nbytes, free_bytes = {}, 0, get_free_memory()
        for (i, j, *_), payload in outputs:
            nbytes += 3 * payload.nbytes  # as blocks, concatenated, and in CSR form
            require_memory("the product so far", nbytes, "multiply it in slices", free_bytes)
            block = payload.get_view()
            row, column = (axis.astype(self._index_dtype, copy=False) for axis in block.coords)
            blocks[i, j] = block.data.copy(), row + rows[i], column + columns[j]
        # In key order each row's columns are ascending, so SciPy need not sort them.
        parts = zip(*(blocks.pop(key) for key in sorted(blocks)), strict=True)
        data, row, column = map(np.concatenate, parts)
        return csr_array((data, (row, column)), shape=(rows[-1], columns[-1]))


def _sum_sparse_blocks(_: Key, blocks: ReducerInput) -> Iterator[Block]:
    partials = (block.tocsr() for block in blocks)
    total = next(partials)
    term_counts = _get_pattern(total, np.int32)
    for partial in partials:
        total, term_counts = total + partial, term_counts + _get_pattern(partial, np.int32)
    blocks.key_sizes = build_histogram(term_counts.data)
    yield _to_sorted_coo(total)


def _to_sorted_coo(block: csr_array) -> coo_array:
    block.sort_indices()
    return block.tocoo(copy=False)


def _to_canonical_csr(matrix: Matrix) -> Matrix:
    """Return a sparse `matrix` as CSR without duplicate entries, and a dense one unchanged."""
    if issparse(matrix) and not (matrix := csr_array(matrix)).has_canonical_format:
        matrix = matrix.copy()  # it shares its arrays with the caller's
        matrix.sum_duplicates()
    return matrix


def _get_pattern(matrix: csr_array, dtype: type = np.int64) -> csr_array:
    """Return the sparsity pattern: `matrix` with 1 for each stored entry."""
    return csr_array((np.ones(matrix.nnz, dtype), matrix.indices, matrix.indptr), matrix.shape)


def _count_entries_per_line(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the entry count of each row, and of each column."""
    rows, columns = matrix.shape
    if issparse(matrix):
        return np.diff(matrix.indptr), np.bincount(matrix.indices, minlength=columns)
    return np.full(rows, columns), np.full(columns, rows)


def _build_indicator(offsets: Offsets) -> csr_array:
    """Return the 0-1 matrix that, as a left factor, sums the rows of each group."""
    size = offsets[-1]
    return csr_array((np.ones(size, np.int64), np.arange(size), offsets), (len(offsets) - 1, size))


def _balance_offsets(entry_offsets: np.ndarray, group_count: int) -> Offsets:
    """Return group offsets that balance the entries, with at least one line in each group."""
    line_count, groups = len(entry_offsets) - 1, np.arange(group_count)
    ideal = entry_offsets.searchsorted(entry_offsets[-1] * groups // group_count)
    slack = np.clip(np.maximum.accumulate(ideal - groups), 0, max(line_count - group_count, 0))
    return [*(slack + groups).tolist(), line_count]
