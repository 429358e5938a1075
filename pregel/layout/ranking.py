"""Ranks integer keys among the distinct keys of several arrays."""

import numpy as np
import pyarrow as pa

from partitioners.arrays import as_read_only
from pregel.layout.ids import take_ids
from pregel.layout.interning import IdTable
from pregel.layout.string_sort import argsort_strings
from pregel.runtime.memory import allocate_lookup_table
from pregel.runtime.thread_pool import ThreadPool
from pregel_jit import inline, no_alloc_kernel, prefetch

_MAX_BITS_PER_KEY = 64  # up to which a bitmap over the keys' range is no larger than the keys
_KEYS_PER_BUCKET = 4
_PREFETCH_DISTANCE = 16


def rank_distinct(
    key_arrays: list[np.ndarray], thread_pool: ThreadPool | None = None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the distinct int64 keys in ascending order, and each key's uint32 index among them."""
    map_arrays = thread_pool.map if thread_pool else lambda f, *a: list(map(f, *a, strict=True))
    ranks = [np.empty(len(keys), np.uint32) for keys in key_arrays]
    key_arrays = [as_read_only(keys, np.int64) for keys in key_arrays]
    key_count = sum(map(len, key_arrays))
    if not key_count:
        return np.empty(0, np.int64), ranks
    minimum = min(int(keys.min()) for keys in key_arrays if len(keys))
    span = max(int(keys.max()) for keys in key_arrays if len(keys)) - minimum
    if span < _MAX_BITS_PER_KEY * key_count:
        bitmap = np.zeros(span // 64 + 1, np.uint64)
        for keys in key_arrays:
            _set_bits(keys, minimum, bitmap)
        word_ranks = np.zeros(len(bitmap) + 1, np.uint32)
        np.cumsum(np.bitwise_count(bitmap), dtype=np.uint32, out=word_ranks[1:])
        map_arrays(
            lambda k, r: _rank_in_bitmap(k, minimum, bitmap, word_ranks, r), key_arrays, ranks
        )
        distinct = np.empty(word_ranks[-1], np.int64)
        _list_bits(bitmap, minimum, distinct)
        return distinct, ranks
    distinct = np.concatenate(map_arrays(np.sort, key_arrays))
    distinct.sort(kind="stable")  # which merges the sorted runs
    distinct = distinct[np.concatenate([[True], distinct[1:] != distinct[:-1]])]
    shift = (span // max(2, len(distinct) // _KEYS_PER_BUCKET)).bit_length()
    shift = min(shift, 63)
    directory = np.zeros((span >> shift) + 2, np.uint32)
    _index_buckets(distinct, shift, directory)
    map_arrays(lambda k, r: _rank_by_search(k, distinct, shift, directory, r), key_arrays, ranks)
    return distinct, ranks


def rank_strings(
    id_arrays: list[pa.Array], thread_pool: ThreadPool
) -> tuple[pa.Array, list[np.ndarray]]:
    """Like `rank_distinct`, for one or more arrays of large_string or large_binary."""
    table = IdTable(id_arrays[0].type, max(map(len, id_arrays)))
    codes = [table.intern(ids) for ids in id_arrays]
    distinct = table.get_ids()
    order = argsort_strings(distinct)
    ranks = allocate_lookup_table(len(order), np.uint32)
    ranks[order] = np.arange(len(order), dtype=np.uint32)
    return take_ids(distinct, order), thread_pool.map(ranks.take, codes)


@inline
def _count_bits(word: np.uint64) -> np.uint64:
    """LLVM compiles this loop to a population count instruction."""
    count = np.uint64(0)
    while word:
        word &= word - np.uint64(1)
        count += np.uint64(1)
    return count


@inline
def _get_distance(key: np.int64, minimum: int) -> np.uint64:
    return np.uint64(key) - np.uint64(minimum)


@no_alloc_kernel
def _set_bits(keys: np.ndarray, minimum: int, bitmap: np.ndarray) -> None:
    for key in keys:
        bit = _get_distance(key, minimum)
        bitmap[bit >> np.uint64(6)] |= np.uint64(1) << (bit & np.uint64(63))


@no_alloc_kernel
def _rank_in_bitmap(
    keys: np.ndarray,
    minimum: int,
    bitmap: np.ndarray,
    word_ranks: np.ndarray,
    ranks: np.ndarray,
) -> None:
    for row in range(len(keys)):
        bit = _get_distance(keys[row], minimum)
        word, lower_bits = (
            bit >> np.uint64(6),
            (np.uint64(1) << (bit & np.uint64(63))) - np.uint64(1),
        )
        ranks[row] = word_ranks[word] + _count_bits(bitmap[word] & lower_bits)


@no_alloc_kernel
def _list_bits(bitmap: np.ndarray, minimum: int, keys: np.ndarray) -> None:
    count = 0
    for index in range(len(bitmap)):
        word = bitmap[index]
        while word:
            keys[count] = (
                minimum + 64 * index + np.int64(_count_bits(~word & (word - np.uint64(1))))
            )
            word &= word - np.uint64(1)
            count += 1


@no_alloc_kernel
def _index_buckets(sorted_keys: np.ndarray, shift: int, directory: np.ndarray) -> None:
    """Fill the zeroed `directory` with the offsets of the keys, bucketed by their high bits."""
    for key in sorted_keys:
        directory[(_get_distance(key, sorted_keys[0]) >> np.uint64(shift)) + np.uint64(1)] += 1
    for bucket in range(1, len(directory)):
        directory[bucket] += directory[bucket - 1]


@no_alloc_kernel
def _rank_by_search(
    keys: np.ndarray, sorted_keys: np.ndarray, shift: int, directory: np.ndarray, ranks: np.ndarray
) -> None:
    """Find each key's bucket in `directory`, and search that by bisection."""
    for row in range(len(keys)):
        later_key = keys[min(row + _PREFETCH_DISTANCE, len(keys) - 1)]
        prefetch(
            sorted_keys, directory[_get_distance(later_key, sorted_keys[0]) >> np.uint64(shift)]
        )
        bucket = _get_distance(keys[row], sorted_keys[0]) >> np.uint64(shift)
        start = np.uint64(directory[bucket])
        count = np.uint64(directory[bucket + np.uint64(1)]) - start
        while count > np.uint64(1):
            half = count >> np.uint64(1)
            start += half * np.uint64(sorted_keys[start + half] <= keys[row])
            count -= half
        ranks[row] = start
