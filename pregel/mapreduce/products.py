"""Matrix products by blocks: 1D in one stage, or 2D in two.

A first-stage reducer multiplies block (i, k) by block (k, j). In 1D there is one k, so it receives
a row stripe and a column stripe, and its output is final. In 2D a second stage sums over k.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from pregel.errors import InputError
from pregel.mapreduce.dense_blocks import DenseBlocks
from pregel.mapreduce.explanation import plan_grouped_job
from pregel.mapreduce.inputs import format_shape, get_input_paths, is_sparse, read_matrix, to_dense
from pregel.mapreduce.limits import MAX_REDUCERS, Resources, require_memory
from pregel.mapreduce.results import Product
from pregel.mapreduce.stages import Block, Key, Stage, get_measured_cost
from pregel.runtime.tasks import TaskOutput


def matmul(
    a: Any,
    b: Any,
    *,
    method: str | None = None,
    groups: int | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    address: str | None = None,
) -> Product:
    """Return the product `a @ b`, with the type and values that NumPy or SciPy would give.

    The result's `matrix` is sparse if both factors are sparse.
    `numpy.asarray` converts either kind.

    Parameters
    ----------
    a, b
        Dense or SciPy sparse matrices or vectors, tables, or .parquet, .npy or .mtx files.
    method, groups
        "1d" or "2d", and the number of groups along each dimension that it splits. By default,
        the plan of least communication that fits in `memory` and occupies all cores. "1d" with a
        group per row and column gives a reducer per cell.
    workers, address
        The number of concurrent Ray tasks, and the cluster. By default the job runs in process.
    memory
        The memory limit per reducer, such as "500MB".

    Raises
    ------
    InputError
        If the shapes do not match, or `groups` gives too many reducers.
    MemoryLimitError
        If no plan fits in `memory`, or the result does not fit in this process.

    Examples
    --------
    >>> matmul([[1, 2], [3, 4]], [[5], [6]], method="2d", groups=2).matrix.tolist()
    [[17], [39]]
    """
    return MatmulJob(
        a, b, method=method, groups=groups, workers=workers, memory=memory, address=address
    ).run()


class MatmulJob:
    """A `matmul` that is validated and planned. See `explanation` and `run`."""

    def __init__(
        self,
        a: Any,
        b: Any,
        *,
        method: str | None = None,
        groups: int | None = None,
        workers: int | None = None,
        memory: int | str | None = None,
        address: str | None = None,
    ) -> None:
        self._resources = resources = Resources(workers, memory, address)
        self._input_paths = get_input_paths(a, b)
        a, b = read_matrix(a, "a"), read_matrix(b, "b")
        if not {a.ndim, b.ndim} <= {1, 2} or a.shape[-1] != b.shape[0]:
            raise InputError(
                f"cannot multiply {format_shape(a)} by {format_shape(b)}: "
                "a and b must be matrices or vectors, and b must have a row for each column of a"
            )
        self._shape = a.shape[:-1] + b.shape[1:]
        a = a if a.ndim == 2 else a.reshape((1, a.shape[0]))
        b = b if b.ndim == 2 else b.reshape((b.shape[0], 1))
        if is_sparse(a) or is_sparse(b):
            from pregel.mapreduce.sparse_blocks import SparseBlocks

            self._blocks: DenseBlocks = SparseBlocks(a, b)
        else:
            self._blocks = DenseBlocks(a, b)
        is_multithreaded = self._blocks.uses_blas and not resources.uses_ray
        self.explanation = plan_grouped_job(
            self._blocks.model,
            resources.memory,
            cores=1 if is_multithreaded else resources.get_core_count(),
            groups=groups,
            method=method,
            max_reducers=MAX_REDUCERS,
        )

    def run(self) -> Product:
        plan, blocks = self.explanation.plan, self._blocks
        require_memory("the product", blocks.min_result_bytes, "multiply it in slices")
        runner = self._resources.create_runner()
        rows, inner, columns = blocks.model.get_offsets(plan.method, plan.groups)
        multiply_stage = Stage(runner, blocks.multiply_blocks, _count_entries)
        sum_stage = Stage(runner, blocks.get_sum_function(), _count_entries)
        a, b = (
            [list(map(multiply_stage.map_block, stripe)) for stripe in blocks.split_matrix(*factor)]
            for factor in ((blocks.a, rows, inner), (blocks.b, inner, columns))
        )

        def multiply_stripes(stripes: Iterable[int]) -> Iterator[TaskOutput[Key]]:
            keys = list(product(stripes, range(len(b[0])), range(len(b))))
            routes = (((i, j, k), [a[i][k], b[k][j]]) for i, j, k in keys)
            return multiply_stage.run_reducers(routes, len(keys))

        def multiply_and_sum() -> Iterator[TaskOutput[Key]]:
            # One stripe at a time, or the partial blocks would be g times the size of the result.
            for i in range(len(a)):
                partials = defaultdict(list)
                # Sorted by k, so that floating-point sums are deterministic.
                for key, payload in sorted(multiply_stripes([i]), key=lambda output: output[0]):
                    partials[key[:2]].append(payload)
                yield from sum_stage.run_reducers(partials.items(), len(partials))

        outputs = multiply_stripes(range(len(a))) if plan.method == "1d" else multiply_and_sum()
        matrix = blocks.assemble_product(outputs, rows, columns)
        if matrix.shape != self._shape:
            matrix = to_dense(matrix).reshape(self._shape)
        cost = get_measured_cost(*[multiply_stage, sum_stage][: len(plan.stages)])
        return Product(plan, cost, self._input_paths, matrix)


def _count_entries(block: Block) -> int:
    return int(block.size)  # of a sparse block, the stored entries
