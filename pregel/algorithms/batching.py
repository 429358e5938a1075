"""Splits the state of a run from many sources, each in one element of a vector, into columns."""

from collections.abc import Callable

import numpy as np

from costmodel.thresholds import should_use_threads
from pregel.runtime.context import WorkerContext
from pregel_jit import kernel, no_alloc_kernel


def split_vectors(
    context: WorkerContext, vectors: np.ndarray, count: int, dtype: np.dtype
) -> np.ndarray:
    """Return a contiguous row of type `dtype` for each of the first `count` columns."""
    return _build_rows(context, vectors, count, dtype, None)


def split_distributions(context: WorkerContext, vectors: np.ndarray, count: int) -> np.ndarray:
    """A collective like `split_vectors`, which drops negative values and makes each sum 1."""
    sums = _map_ranges(context, vectors, lambda start, end: _sum_positive(vectors[start:end]))
    totals = np.sum(context.communicator.all_gather(np.sum(sums, axis=0)), axis=0)
    return _build_rows(context, vectors, count, np.dtype(float), 1 / totals[:count])


def _build_rows(
    context: WorkerContext,
    vectors: np.ndarray,
    count: int,
    dtype: np.dtype,
    scales: np.ndarray | None,
) -> np.ndarray:
    output = context.storage.allocate_scratch(count * len(vectors), dtype)
    output = output.reshape(count, len(vectors))
    _map_ranges(context, vectors, lambda *bounds: _transpose(vectors, scales, output, *bounds))
    return output


def _map_ranges[R](
    context: WorkerContext, vectors: np.ndarray, function: Callable[[int, int], R]
) -> list[R]:
    """Call `function` with each thread's first and end row, or with all rows if they are few."""
    count = context.thread_pool.thread_count if should_use_threads(vectors.size // 4, 0) else 1
    offsets = [len(vectors) * index // count for index in range(count + 1)]
    return context.thread_pool.map(function, offsets, offsets[1:])


@kernel
def _sum_positive(vectors: np.ndarray) -> np.ndarray:
    sums = np.zeros(vectors.shape[1])
    for start in range(0, len(vectors), 1024):  # one long sum would accumulate rounding errors
        block, block_sums = vectors[start : start + 1024], np.zeros_like(sums)
        for row in range(len(block)):
            for element in range(len(sums)):
                block_sums[element] += max(block[row, element], 0)
        sums += block_sums
    return sums


@no_alloc_kernel
def _transpose(
    vectors: np.ndarray, scales: np.ndarray | None, output: np.ndarray, start: int, end: int
) -> None:
    for block in range(start, end, 64):  # whose rows stay in the cache
        for element in range(len(output)):
            for row in range(np.uint64(block), np.uint64(min(block + 64, end))):
                value = vectors[row, element]
                output[element, row] = value if scales is None else max(value, 0) * scales[element]
