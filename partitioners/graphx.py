"""GraphX's four partition strategies (Gonzalez et al., OSDI 2014), bit-identical to Spark 4's.

The one exception: Scala's `abs` of the minimum integer is negative, and these use its magnitude.
"""

import math

import numpy as np

from partitioners.arrays import as_read_only, take_values
from partitioners.protocol import Edges
from pregel_jit import inline, kernel, no_alloc_kernel

_MIXING_PRIME = 1125899906842597
_SCALA_SEED = np.uint32(0xCAFEBABE)
_JAVA_HASH_OF_TUPLE2 = np.int32(-1778623094)  # "Tuple2".hashCode
_BLOCK_SIZE = 128  # edges per pass of each hashing step, so that the arithmetic vectorizes


class Random:
    """Hashes the ordered pair of endpoints, which colocates parallel edges."""

    name = "random"
    stateless = True
    _canonical = False

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        keys = edges.keys
        if not self._canonical:
            table = np.empty(len(keys), np.int32)
            _scramble_keys(keys, table)
        elif keys.min(initial=0) >= -(2**31) and keys.max(initial=0) < 2**31:
            table = keys.astype(np.int32)  # a narrow table is more likely to fit the cache
        else:
            table = keys
        # For x up to 2^31, x // partitions == x * reciprocal >> shift (Granlund and Montgomery).
        shift = 31 + (partitions - 1).bit_length()
        divisor = np.array([partitions, -(-(1 << shift) // partitions), shift], np.uint32)
        assignment = np.empty(len(edges.src), np.uint16)
        table, (first, second) = as_read_only(table), np.empty((2, _BLOCK_SIZE), table.dtype)
        _hash_edges(
            edges.src, edges.dst, table, self._canonical, divisor, first, second, assignment
        )
        return assignment


class CanonicalRandom(Random):
    """Hashes the sorted pair of endpoints, which colocates both directions of an edge."""

    name = "canonical-random"
    _canonical = True


class OneDimensional:
    """Hashes the source, which colocates a vertex's out-edges."""

    name = "1d"
    stateless = True

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        return take_values((_hash_keys(edges.keys) % partitions).astype(np.uint16), edges.src)


class TwoDimensional:
    """Tiles the adjacency matrix, which bounds a vertex's replicas by 2·ceil(√partitions)."""

    name = "2d"
    stateless = True

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        width = math.isqrt(partitions - 1) + 1
        height = -(-partitions // width)
        last_height = partitions - height * (width - 1)
        hashes = _hash_keys(edges.keys)
        columns = hashes % width if width**2 == partitions else hashes % partitions // height
        rows = (hashes % height | hashes % last_height << 8).astype(np.uint16)
        result = np.empty(len(edges.src), np.uint16)
        _assign_cells(edges.src, edges.dst, columns.astype(np.uint8), rows, width, height, result)
        return result


def _hash_keys(keys: np.ndarray) -> np.ndarray:
    return np.abs(keys * _MIXING_PRIME).view(np.uint64)


@kernel
def _assign_cells(
    src: np.ndarray,
    dst: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    width: int,
    height: int,
    assignment: np.ndarray,
) -> None:
    """The high byte of `rows[vertex]` is its row in the last column, which may be shorter."""
    for edge in range(len(src)):
        column = np.int64(columns[src[edge]])
        row = np.int64(rows[dst[edge]]) >> 8 * (column == width - 1) & 0xFF
        assignment[edge] = column * height + row


# MurmurHash3. Numba widens arithmetic to 64 bits, so each result is narrowed back to 32.


@inline
def _rotate_left(word: np.uint32, bits: int) -> np.uint32:
    return np.uint32(word << np.uint32(bits)) | np.uint32(word >> np.uint32(32 - bits))


@inline
def _scramble_key(key: np.signedinteger) -> np.uint32:
    """Apply Scala's `Long` hash, then the state-independent part of a Murmur round."""
    word = np.uint32(key if np.int32(key) == key else key ^ (key >> 32))
    rotated = _rotate_left(np.uint32(word * np.uint32(0xCC9E2D51)), 15)
    return np.uint32(rotated * np.uint32(0x1B873593))


@inline
def _update_hash(state: np.uint32, scrambled: np.uint32) -> np.uint32:
    rotated = _rotate_left(np.uint32(state ^ np.uint32(scrambled)), 13)
    return np.uint32(rotated * np.uint32(5) + np.uint32(0xE6546B64))


@inline
def _finalize_hash(state: np.uint32) -> np.uint32:
    state = np.uint32((state ^ (state >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    state = np.uint32((state ^ (state >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(state ^ (state >> np.uint32(16)))


@no_alloc_kernel
def _scramble_keys(keys: np.ndarray, table: np.ndarray) -> None:
    for vertex in range(len(keys)):
        table[vertex] = _scramble_key(keys[vertex])


@no_alloc_kernel
def _hash_edges(
    src: np.ndarray,
    dst: np.ndarray,
    table: np.ndarray,
    canonical: bool,
    divisor: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    assignment: np.ndarray,
) -> None:
    """`table` holds keys if `canonical`, else scrambled keys. `first` and `second` are scratch.

    Each step has its own loop, since one dependency chain of multiplications would stall the CPU.
    """
    prefix = _update_hash(_SCALA_SEED, _scramble_key(_JAVA_HASH_OF_TUPLE2))
    for start in range(0, len(src), _BLOCK_SIZE):
        sources, targets = src[start : start + _BLOCK_SIZE], dst[start : start + _BLOCK_SIZE]
        for index in range(len(sources)):
            first[index], second[index] = table[sources[index]], table[targets[index]]
        if canonical:
            for index in range(len(sources)):
                low, high = min(first[index], second[index]), max(first[index], second[index])
                first[index], second[index] = _scramble_key(low), _scramble_key(high)
        for index in range(len(sources)):
            first[index] = _update_hash(_update_hash(prefix, first[index]), second[index])
        for index in range(len(sources)):
            first[index] = abs(np.int32(_finalize_hash(np.uint32(first[index] ^ 2))))
        _compute_remainders(first, divisor, assignment[start : start + _BLOCK_SIZE])


@inline
def _compute_remainders(hashes: np.ndarray, divisor: np.ndarray, remainders: np.ndarray) -> None:
    partitions, reciprocal, shift = divisor[0], divisor[1], (divisor[2] - 32) & 31
    if partitions & (partitions - 1) == 0:
        for index in range(len(remainders)):
            remainders[index] = hashes[index] & (partitions - 1)
        return
    for index in range(len(remainders)):
        dividend = np.uint32(hashes[index])
        quotient = np.uint32(np.uint64(dividend) * reciprocal >> np.uint64(32)) >> np.uint32(shift)
        remainders[index] = dividend - np.uint32(quotient) * partitions
