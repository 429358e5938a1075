"""Sorts strings by an MSD radix sort that caches seven bytes of each in a word.

A comparison sort reads two strings at random for each of its n log n steps, and is several times
slower.
"""

import numpy as np
import pyarrow as pa

from pregel.layout.ids import get_string_buffers
from pregel_jit import inline, kernel

_WORD_STRING_BYTES = 7  # the word's low byte has the number of bytes that remain, up to 8
_MAX_INSERTION_SORT_ROWS = 24


def argsort_strings(strings: pa.Array) -> np.ndarray:
    """Return the uint32 indices that sort a large_string or large_binary array by its bytes."""
    order = np.arange(len(strings), dtype=np.uint32)
    words, scratch_words = np.empty(len(order), np.uint64), np.empty(len(order), np.uint64)
    _sort_rows(*get_string_buffers(strings), order, words, np.empty_like(order), scratch_words)
    return order


@inline
def _load_word(offsets: np.ndarray, data: np.ndarray, row: np.int64, depth: int) -> np.uint64:
    """Return a key that orders a string by its next bytes from `depth` on."""
    start = offsets[row] + depth
    remaining = offsets[row + 1] - start
    word = np.uint64(min(remaining, _WORD_STRING_BYTES + 1))
    for byte in range(min(remaining, _WORD_STRING_BYTES)):
        word |= np.uint64(data[start + byte]) << np.uint64(56 - 8 * byte)
    return word


@inline
def _insertion_sort(words: np.ndarray, order: np.ndarray, start: int, end: int) -> None:
    for index in range(start + 1, end):
        word, row, position = words[index], order[index], index
        while position > start and words[position - 1] > word:
            words[position], order[position] = words[position - 1], order[position - 1]
            position -= 1
        words[position], order[position] = word, row


@kernel
def _sort_rows(
    offsets: np.ndarray,
    data: np.ndarray,
    order: np.ndarray,
    words: np.ndarray,
    scratch_order: np.ndarray,
    scratch_words: np.ndarray,
) -> None:
    cursors = np.empty(257, np.int64)
    # Each range of `order` agrees on its first `depth` bytes, and may not have its words yet.
    ranges = [(0, len(order), 0, True)]
    while ranges:
        start, end, depth, must_load = ranges.pop()
        differences = np.uint64(0)
        for index in range(start, end):
            if must_load:
                words[index] = _load_word(offsets, data, np.int64(order[index]), depth)
            differences |= words[index] ^ words[start]
        if not differences or end - start <= _MAX_INSERTION_SORT_ROWS:
            _insertion_sort(words, order, start, end)
            for index in range(start + 1, end + 1):
                if index == end or words[index] != words[start]:
                    if index - start > 1 and words[start] & np.uint64(255) > _WORD_STRING_BYTES:
                        ranges.append((start, index, depth + _WORD_STRING_BYTES, True))
                    start = index
            continue
        shift = np.uint64(0)  # of the highest eight bits that are not all equal
        while differences >> shift > np.uint64(255):
            shift += np.uint64(1)
        cursors[:] = 0
        cursors[0] = start
        for index in range(start, end):
            cursors[(words[index] >> shift & np.uint64(255)) + np.uint64(1)] += 1
        for digit in range(256):
            if cursors[digit + 1] > 1:
                ranges.append((cursors[digit], cursors[digit] + cursors[digit + 1], depth, False))
            cursors[digit + 1] += cursors[digit]
        for index in range(start, end):
            bucket = words[index] >> shift & np.uint64(255)
            scratch_words[cursors[bucket]], scratch_order[cursors[bucket]] = (
                words[index],
                order[index],
            )
            cursors[bucket] += 1
        for index in range(start, end):
            words[index], order[index] = scratch_words[index], scratch_order[index]
