"""Stable hashes: identical on every machine and in every process."""

import numpy as np

from partitioners.arrays import as_read_only
from partitioners.errors import PartitionerError
from pregel_jit import inline, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def hash_bytes(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Return an int64 hash of each string `data[offsets[i]:offsets[i + 1]]` (Arrow's layout)."""
    hashes = np.empty(max(len(offsets) - 1, 0), np.int64)
    if not _hash_strings(as_read_only(offsets, np.int64), as_read_only(data, np.uint8), hashes):
        raise PartitionerError(f"offsets must be ascending and from 0 to len(data) = {len(data)}")
    return hashes


def hash_to_partitions(keys: np.ndarray, partitions: int, seed: int) -> np.ndarray:
    """Return the uint16 partition id that each key hashes to.

    Each group of `partitions` keys is assigned round-robin from a hashed offset, which balances
    dense ids better than a random hash. A group has stride 16: consecutive ids are often
    neighbors, and stride 1 would always separate them.
    """
    table = np.empty(len(keys), np.uint16)
    salt = np.uint64((int(seed) + 1) * int(_GOLDEN_RATIO) % 2**64)  # decorrelates adjacent seeds
    _hash_keys(as_read_only(keys), np.uint64(partitions), salt, table)
    return table


# Stored checkpoints contain a digest of this function, docstring included: do not edit it.
@inline
def mix(word: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: a bijection in which each input bit moves every output bit."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def reduce_range(hash_value: np.uint64, count: np.uint64) -> np.uint64:
    """Map `hash_value` uniformly onto `range(count)` without a division, for `count` < 2^32."""
    return ((hash_value >> np.uint64(32)) * count) >> np.uint64(32)


@kernel
def _hash_keys(keys: np.ndarray, partitions: np.uint64, salt: np.uint64, table: np.ndarray) -> None:
    for vertex in range(len(keys)):
        key = np.uint64(keys[vertex])
        row, column = key >> np.uint64(4), key & np.uint64(15)
        index = row % partitions
        group = (row - index) << np.uint64(4) | column
        partition = index + reduce_range(mix(group + salt), partitions)
        table[vertex] = partition - partitions if partition >= partitions else partition


@inline
def _load_word(data: np.ndarray, offset: int, byte_count: int) -> np.uint64:
    """Read `byte_count` little-endian bytes. With a constant 8, this compiles to one load."""
    word = np.uint64(0)
    for byte in range(byte_count):
        word |= np.uint64(data[np.uint64(offset + byte)]) << np.uint64(8 * byte)
    return word


@kernel
def _hash_strings(offsets: np.ndarray, data: np.ndarray, hashes: np.ndarray) -> bool:
    """Fill `hashes`, and return whether all offsets are valid."""
    for row in range(len(hashes)):
        offset, end = offsets[row], offsets[row + 1]
        if offset < 0 or end < offset or end > len(data):
            return False
        state = np.uint64(end - offset + 1) * _GOLDEN_RATIO
        while end - offset >= 8:
            state = mix(state ^ _load_word(data, offset, 8))
            offset += 8
        if offset + 8 <= len(data):
            mask = (np.uint64(1) << np.uint64(8 * (end - offset))) - np.uint64(1)
            tail = _load_word(data, offset, 8) & mask
        else:
            tail = _load_word(data, offset, end - offset)
        hashes[row] = mix(state ^ tail)
    return True
