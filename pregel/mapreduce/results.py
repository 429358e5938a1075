"""The results of the jobs."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from costmodel.mapreduce.plans import Cost, Plan
from pregel.io import writing
from pregel.io.paths import AnyPath
from pregel.mapreduce.inputs import Matrix, is_sparse, read_table, to_dense

MATRIX_SUFFIXES = (".npy", ".mtx", *writing.TABLE_SUFFIXES)


@dataclass(frozen=True, eq=False)
class _Result:
    plan: Plan  # predicted
    cost: Cost  # measured
    _input_paths: list[str] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Rows(_Result):
    """The rows of a join. It implements the Arrow stream interface."""

    _table: pa.Table

    def __len__(self) -> int:
        return self._table.num_rows

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} rows of {self._table.column_names}>"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        return self._table

    def head(self, rows: int = 10, columns: int = 10) -> pa.Table:
        """Return the first `rows` rows of the first `columns` columns."""
        return self._table.select(range(min(columns, self._table.num_columns))).slice(0, rows)

    def write(self, path: AnyPath, *, csv_formulas: writing.CsvFormulas = "error") -> None:
        """Write a .parquet or .csv file. Raises InputError if `path` overlaps an input of the job.

        `csv_formulas` applies to text that a spreadsheet would evaluate: "error" raises
        OutputError, "escape" prefixes an apostrophe, and "keep" writes it unchanged.
        """
        writing.write_table(
            writing.check_output(path, self._input_paths), self._table, csv_formulas=csv_formulas
        )


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Rows):
    """Similar pairs as edges: src, dst, weight. `vertices` has every id, paired or not."""

    vertices: pa.Array


@dataclass(frozen=True, eq=False)
class Product(_Result):
    """A product. `matrix` is a SciPy CSR array for two sparse matrices, else a NumPy array."""

    matrix: Matrix

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(to_dense(self.matrix), dtype=dtype, copy=copy)

    def to_arrow(self) -> pa.Table:
        """Return row, col and value for each sparse entry, or the columns of a dense matrix."""
        return read_table(self._as_2d(), "the product")

    def head(self, rows: int = 10, columns: int = 10) -> pa.Table:
        """Return the first `rows` sparse entries, or the top left corner of a dense matrix."""
        if is_sparse(self.matrix):
            entries = self.matrix[: self.matrix.indptr.searchsorted(rows)].tocoo()
            arrays = {"row": entries.row, "col": entries.col, "value": entries.data}
        else:
            arrays = {str(index): array for index, array in enumerate(self._as_2d()[:, :columns].T)}
        return pa.table(
            {
                name: array[:rows].astype(str) if array.dtype.kind == "c" else array[:rows]
                for name, array in arrays.items()
            }
        )

    def write(self, path: AnyPath, *, csv_formulas: writing.CsvFormulas = "error") -> None:
        """Write a .npy, Matrix Market .mtx, .parquet or .csv file, as `Rows.write` does."""
        match writing.get_suffix(
            path := writing.check_output(path, self._input_paths, suffixes=MATRIX_SUFFIXES)
        ):
            case ".npy":
                with writing.open_atomic_file(path) as file:
                    np.save(file, np.asarray(self))
            case ".mtx":
                import scipy.io

                matrix = self._as_2d()
                if matrix.dtype == np.float16:  # SciPy would write it as integers
                    matrix = matrix.astype(np.float32)
                with writing.open_atomic_file(path) as file:
                    scipy.io.mmwrite(file, matrix, symmetry="general")
            case _:
                writing.write_table(path, self.to_arrow(), csv_formulas=csv_formulas)

    def _as_2d(self) -> Matrix:
        return self.matrix if self.matrix.ndim == 2 else self.matrix.reshape((-1, 1))
