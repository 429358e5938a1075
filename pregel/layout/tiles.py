"""A partition's edges, in the order that a dense scan reads fastest.

A tile holds the edges from one block of 2^16 vertices to another, so both blocks stay in cache and
an edge is two 16-bit offsets. Segments of a tile are sorted into buckets of nearby endpoints,
which keeps both in the L1 cache.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pregel.runtime.storage import IN_MEMORY, ArrayStorage
from pregel_jit import inline, no_alloc_kernel

BLOCK_BITS = 16
OFFSET_MASK = (1 << BLOCK_BITS) - 1
MAX_PARTITION_VERTICES = 1 << 28  # beyond this, the table of tiles would outweigh the edges
_VERTICES_PER_CACHE_LINE = 8


@dataclass(frozen=True)
class Tiles:
    """The edges of one partition."""

    table: np.ndarray  # a row per tile: first source, first destination, first edge, end edge
    edges: np.ndarray  # uint32: the source's offset in the low half, the destination's in the high
    values: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.edges)

    def unpack_endpoints(self, storage: ArrayStorage = IN_MEMORY) -> tuple[np.ndarray, np.ndarray]:
        """Return the source and the destination of each edge, as local indices."""
        src, dst = (storage.allocate(len(self), np.uint32) for _ in range(2))
        _unpack_edges(self.table, self.edges, src, dst)
        return src, dst

    def slice(self, start: int, end: int) -> Tiles:
        """Return a view of a range of the edges."""
        first, last = np.searchsorted(self.table[:, 3], np.array([start, end], np.uint64), "right")
        table = self.table[first : last + 1].copy()
        table[:, 2:] = np.clip(table[:, 2:], start, end) - np.uint64(start)
        values = {name: column[start:end] for name, column in self.values.items()}
        return Tiles(table, self.edges[start:end], values)

    def estimate_lines_per_edge(self, replica_count: int) -> float:
        """Return the cache lines per edge that a dense scan loads."""
        edge_counts = (self.table[:, 3] - self.table[:, 2]).astype(float)[:, None]
        block_sizes = np.minimum(replica_count - self.table[:, :2].astype(float), OFFSET_MASK + 1)
        lines = block_sizes / _VERTICES_PER_CACHE_LINE
        return float((lines * -np.expm1(-edge_counts / lines)).sum() / max(1, len(self)))


@inline
def unpack_edge(edge: np.uint32, first_source: int, first_target: int) -> tuple[Any, Any]:
    """Return the local indices of the source and the destination of an edge of a tile."""
    source_offset, target_offset = np.uint64(edge & OFFSET_MASK), np.uint64(edge >> BLOCK_BITS)
    return first_source + source_offset, first_target + target_offset


@no_alloc_kernel
def _unpack_edges(table: np.ndarray, edges: np.ndarray, src: np.ndarray, dst: np.ndarray) -> None:
    for tile in range(len(table)):
        first_source, first_target = table[tile, 0], table[tile, 1]
        rows = slice(table[tile, 2], table[tile, 3])
        packed, sources, targets = edges[rows], src[rows], dst[rows]  # so that this vectorizes
        for edge in range(len(packed)):
            sources[edge], targets[edge] = unpack_edge(packed[edge], first_source, first_target)
