"""Counting sort and prefix sums, from which most of a layout is built."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pregel.runtime.storage import IN_MEMORY, ArrayStorage
from pregel_jit import no_alloc_kernel


def compute_key_offsets(keys: np.ndarray, key_count: int) -> np.ndarray:
    """Return the offset of each key's rows once they are sorted by key, and the row count last."""
    counts = np.zeros(key_count + 1, np.int64)
    count_keys(keys, counts[1:])
    return np.cumsum(counts, out=counts)


def sort_by_key(
    column: np.ndarray, keys: np.ndarray, offsets: np.ndarray, storage: ArrayStorage = IN_MEMORY
) -> np.ndarray:
    """Return `column` stably sorted by `keys`, given the result of `compute_key_offsets`."""
    result = storage.allocate(len(column), column.dtype)
    scatter_by_key(column, keys, offsets[:-1].copy(), result)
    return result


def unsort_by_key(
    column: np.ndarray, keys: np.ndarray, offsets: np.ndarray, storage: ArrayStorage = IN_MEMORY
) -> np.ndarray:
    """The inverse of `sort_by_key`."""
    result = storage.allocate(len(column), column.dtype)
    _gather_by_key(column, keys, offsets[:-1].copy(), result)
    return result


def argsort_by_key(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices stably sorted by key, and the offset of each key among them."""
    keys = keys.astype(np.uint32, copy=False)
    offsets = compute_key_offsets(keys, key_count)
    return sort_by_key(np.arange(len(keys)), keys, offsets), offsets


def compute_offsets(sizes: ArrayLike) -> np.ndarray:
    """Return the exclusive prefix sum of `sizes`, with the total last."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def split_at_offsets(column: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    """Return the views of `column` between successive offsets."""
    return np.split(column, offsets[1:-1]) if len(offsets) > 1 else []


def expand_offsets(offsets: np.ndarray, dtype: DTypeLike = np.int64) -> np.ndarray:
    """Return, for each row, the index of the segment of `offsets` that contains it."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=dtype), np.diff(offsets))


def concatenate_arrays(
    arrays: list[np.ndarray], empty_dtype: DTypeLike = np.int64, storage: ArrayStorage = IN_MEMORY
) -> np.ndarray:
    """Concatenate any number of arrays. A single array is returned without a copy."""
    if len(arrays) == 1:
        return arrays[0]
    if storage.is_spilling and arrays and arrays[0].ndim == 1:
        output = storage.allocate(sum(map(len, arrays)), np.result_type(*{a.dtype for a in arrays}))
        return np.concatenate(arrays, out=output)
    return np.concatenate(arrays) if arrays else np.empty(0, empty_dtype)


@no_alloc_kernel
def count_keys(keys: np.ndarray, counts: np.ndarray) -> None:
    """Add the histogram of `keys` to `counts`."""
    for row in range(len(keys)):
        counts[keys[row]] += 1


@no_alloc_kernel
def scatter_by_key(
    column: np.ndarray, keys: np.ndarray, cursors: np.ndarray, output: np.ndarray
) -> None:
    """Write each row of `column` to `output` at its key's cursor, and advance that cursor."""
    for row in range(len(keys)):
        cursor = cursors[keys[row]]
        cursors[keys[row]] = cursor + 1
        output[np.uint64(cursor)] = column[row]


@no_alloc_kernel
def _gather_by_key(
    column: np.ndarray, keys: np.ndarray, cursors: np.ndarray, output: np.ndarray
) -> None:
    for row in range(len(keys)):
        cursor = cursors[keys[row]]
        cursors[keys[row]] = cursor + 1
        output[row] = column[np.uint64(cursor)]
