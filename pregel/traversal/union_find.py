"""Finds the connected components of an edge list, skipping the giant one as Afforest does.

A bit for each vertex says that it is known to be connected to a seed. The bits stay in cache, and
most edges of most graphs have both set, so that they never reach the union-find (Sutton, Ben-Nun
and Barak, 2018). In a forest `parents`, no vertex is below its parent.
"""

from typing import NamedTuple

import numpy as np

from pregel.compiler.codegen import KernelSet
from pregel.compiler.template_api import connects, load_edge
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.tiles import OFFSET_MASK, Tiles
from pregel_jit import inline, no_alloc_kernel, prefetch
from pregel_jit.intrinsics import count_leading_zeros

_SEED_SAMPLE_COUNT = 512
_PREFETCH_DISTANCE = 16
_GROUP_SIZE = np.uint64(8)


class EdgeRanges(NamedTuple):
    """Edges in ranges as in `Tiles.table`. An endpoint is an offset from its range's origin."""

    table: np.ndarray
    src: np.ndarray
    dst: np.ndarray
    values: tuple[np.ndarray, ...]

    @classmethod
    def build(cls, edges: EdgeChunk | Tiles, value_names: tuple[str, ...]) -> EdgeRanges:
        """Return a view of `edges` with the named columns."""
        values = tuple(edges.values[name] for name in value_names)
        if isinstance(edges, EdgeChunk):
            return cls(np.array([[0, 0, 0, len(edges)]], np.uint64), edges.src, edges.dst, values)
        halves = edges.edges.view(np.uint16)
        return cls(edges.table, halves[0::2], halves[1::2], values)


def find_roots(
    kernels: KernelSet, edges: EdgeRanges, vertex_count: int, run: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return the smallest vertex of each vertex's component, and that of the seed's component.

    Only the edges that the program's `connects` accepts count.
    """
    parents, bits = np.arange(vertex_count, dtype=np.uint32), allocate_bits(vertex_count)
    seed = _choose_seed(edges)
    bits[seed >> 6] = 1 << (seed & 63)
    kernels.specialize(connect_edges)(edges, run, parents, bits)
    unite_members(parents, bits)
    flatten_forest(parents)
    return parents, int(parents[seed]) if vertex_count else 0


def allocate_bits(count: int) -> np.ndarray:
    return np.zeros(count // 64 + 1, np.uint64)


def _choose_seed(edges: EdgeRanges) -> int:
    """Return the most frequent source in a sample. It is likely to be in any giant component."""
    if len(edges.src) < _SEED_SAMPLE_COUNT:
        return 0
    rows = np.arange(0, len(edges.src), len(edges.src) // _SEED_SAMPLE_COUNT, dtype=np.uint64)
    origins = edges.table[np.searchsorted(edges.table[:, 3], rows, "right"), 0]
    sources, counts = np.unique(origins + edges.src[rows], return_counts=True)
    return int(sources[counts.argmax()])


@inline
def get_bit(bits: np.ndarray, index: np.uint64) -> np.uint64:
    return bits[index >> np.uint64(6)] >> (index & np.uint64(63)) & np.uint64(1)


@inline
def set_bit(bits: np.ndarray, index: np.uint64) -> None:
    bits[index >> np.uint64(6)] |= np.uint64(1) << (index & np.uint64(63))


@inline
def unite(parents: np.ndarray, low: np.uint64, high: np.uint64) -> None:
    """Join two trees by Rem's algorithm with splicing."""
    while parents[low] != parents[high]:
        if parents[high] < parents[low]:
            low, high = high, low
        old_parent = np.uint64(parents[high])
        parents[high] = parents[low]
        if old_parent == high:
            break
        high = old_parent


def connect_edges(
    edges: EdgeRanges, run: np.ndarray, parents: np.ndarray, bits: np.ndarray
) -> None:
    """Template: for each accepted edge, unite its endpoints or else set both of their `bits`."""
    table, src, dst, values = edges
    is_tiled = src.itemsize == 2
    for row in range(len(table)):
        first_source, first_target = table[row, 0], table[row, 1]
        if not is_tiled:
            first_source = first_target = np.uint64(0)
        if is_tiled and _is_block_set(bits, first_source) and _is_block_set(bits, first_target):
            continue
        start, end = table[row, 2], table[row, 3]
        while start < end:
            # Filtering a word's worth of edges at once has no branch to mispredict.
            batch_end, known = min(end, start + np.uint64(64)), np.uint64(0)
            for group in range(start, batch_end if batch_end - start == 64 else start, _GROUP_SIZE):
                for offset in range(_GROUP_SIZE):  # which LLVM unrolls
                    index = np.uint64(group) + np.uint64(offset)
                    source_bit = get_bit(bits, first_source + np.uint64(src[index]))
                    target_bit = get_bit(bits, first_target + np.uint64(dst[index]))
                    known = known + known + (source_bit & target_bit)
            pending = ~known << (np.uint64(64) - (batch_end - start))
            while pending:
                position = np.uint64(count_leading_zeros(pending))
                pending ^= np.uint64(1 << 63) >> position
                edge = start + position
                if connects(load_edge(values, edge, True), run[0]):
                    source = first_source + np.uint64(src[edge])
                    _connect(parents, bits, source, first_target + np.uint64(dst[edge]))
            start = batch_end


def _is_block_set(bits: np.ndarray, first: np.uint64) -> bool:
    """Return whether all vertices that a tile can address from `first` have their bit set."""
    last_word = (first + np.uint64(OFFSET_MASK)) >> np.uint64(6)
    for word in range(first >> np.uint64(6), last_word + np.uint64(1)):
        if word >= len(bits) or ~bits[word]:
            return False
    return True


def _connect(parents: np.ndarray, bits: np.ndarray, source: np.uint64, target: np.uint64) -> None:
    if not get_bit(bits, source) | get_bit(bits, target):
        unite(parents, source, target)
        if not get_bit(bits, np.uint64(parents[source])):
            return
    set_bit(bits, source)
    set_bit(bits, target)


@no_alloc_kernel
def unite_members(parents: np.ndarray, bits: np.ndarray) -> None:
    """Join the trees of all vertices whose bit is set."""
    first, count = np.uint64(0), np.uint64(len(parents))
    while first < count and not get_bit(bits, first):
        first += np.uint64(1)
    for vertex in range(first + np.uint64(1), count):
        is_member = get_bit(bits, vertex) != 0  # type: ignore[arg-type]
        if parents[vertex] == vertex:  # the usual case, which needs no further branch
            parents[vertex] = first if is_member else vertex
        elif is_member:
            unite(parents, first, vertex)  # type: ignore[arg-type]


@no_alloc_kernel
def unite_pairs(parents: np.ndarray, pairs: np.ndarray) -> None:
    """Merge, in the forest `parents`, the two vertices in each row of `pairs`."""
    for row in range(len(pairs)):
        for side in range(2):
            prefetch(parents, pairs[min(row + _PREFETCH_DISTANCE, len(pairs) - 1), side])
        unite(parents, np.uint64(pairs[row, 0]), np.uint64(pairs[row, 1]))


@no_alloc_kernel
def flatten_forest(parents: np.ndarray) -> None:
    """Replace each parent by the root."""
    for vertex in range(len(parents)):
        parents[vertex] = parents[parents[vertex]]
