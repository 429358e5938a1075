"""Contracts a partition's edges to a forest of stars, for programs that declare `connects`."""

import numpy as np

from pregel.layout.tiles import BLOCK_BITS, OFFSET_MASK, Tiles
from pregel.traversal.dense import DenseTraversal
from pregel.traversal.metrics import PartitionMetrics
from pregel.traversal.union_find import EdgeRanges, find_roots
from pregel_jit import inline, no_alloc_kernel


class ContractionTraversal(DenseTraversal):
    """Finds the partition's connected components in superstep 0, and scans only their stars."""

    def prepare_edges(self, metrics: PartitionMetrics) -> bool:
        context, partition = self._context, self._context.indexes.partition
        if context.indexes.is_contracted or not partition.replica_count:
            return True
        edges = EdgeRanges.build(partition.tiles, tuple(context.bound.edge_types))
        centers, _ = find_roots(context.kernels, edges, partition.replica_count, self._buffers.run)
        _center_on_minima(centers, partition.global_indices, np.empty_like(centers))
        self._set_tiles(build_star_tiles(centers, len(centers), context.bound.edge_types))
        metrics.gather_edges_scanned = len(partition.tiles)
        return True


def build_star_tiles(
    centers: np.ndarray, replica_count: int, value_types: dict[str, np.dtype]
) -> Tiles:
    """Return an edge from `centers[v]` to each other vertex v. Every edge value is 1."""
    block_count = (replica_count >> BLOCK_BITS) + 1
    table, edges = np.empty((block_count**2, 4), np.uint64), np.empty(len(centers), np.uint32)
    tile_count, edge_count = _tile_stars(centers, np.empty(block_count, np.int64), table, edges)
    values = {name: np.ones(edge_count, dtype) for name, dtype in value_types.items()}
    return Tiles(table[:tile_count], edges[:edge_count], values)


@no_alloc_kernel
def _center_on_minima(roots: np.ndarray, global_indices: np.ndarray, minima: np.ndarray) -> None:
    """Replace each root by the vertex of its tree that has the smallest global index."""
    for vertex in range(len(roots)):
        root = roots[vertex]
        if root == vertex or global_indices[vertex] < global_indices[minima[root]]:
            minima[root] = vertex
    for vertex in range(len(roots)):
        roots[vertex] = minima[roots[vertex]]


@no_alloc_kernel
def _tile_stars(
    centers: np.ndarray, cursors: np.ndarray, table: np.ndarray, edges: np.ndarray
) -> tuple[int, int]:
    """Counting-sort each block of leaves by the block of their centers. Count tiles and edges."""
    tile_count = edge_count = 0
    for first_leaf in range(0, len(centers), OFFSET_MASK + 1):
        block = centers[first_leaf : first_leaf + OFFSET_MASK + 1]
        for source_block in range(len(cursors)):
            cursors[source_block] = 0
        _scatter_leaves(block, first_leaf, cursors, edges, False)
        for source_block in range(len(cursors)):
            count = cursors[source_block]
            if count:
                table[tile_count, 0], table[tile_count, 1] = source_block << BLOCK_BITS, first_leaf
                table[tile_count, 2], table[tile_count, 3] = edge_count, edge_count + count
                cursors[source_block] = edge_count
                tile_count += 1
                edge_count += count
        _scatter_leaves(block, first_leaf, cursors, edges, True)
    return tile_count, edge_count


@inline
def _scatter_leaves(
    centers: np.ndarray, first_leaf: int, cursors: np.ndarray, edges: np.ndarray, writes: bool
) -> None:
    """Advance the cursor of the block of each leaf's center. If `writes`, store the edge there."""
    block, cursor = np.int64(0), cursors[0]  # in registers, as most leaves share a center
    for leaf in range(len(centers)):
        center = np.int64(centers[leaf])
        if center == first_leaf + leaf:
            continue
        if center >> BLOCK_BITS != block:
            cursors[block], block = cursor, center >> BLOCK_BITS
            cursor = cursors[block]
        if writes:
            edges[np.uint64(cursor)] = (center & OFFSET_MASK) | leaf << BLOCK_BITS
        cursor += 1
    cursors[block] = cursor
