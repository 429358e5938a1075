"""Subgraphs of stored edges. A layout is compacted in its own order, so nothing is shuffled."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from pregel.layout.build.assembly import add_routing_tables
from pregel.layout.build.numbering import sum_degrees
from pregel.layout.counting_sort import compute_offsets, concatenate_arrays, split_at_offsets
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.partition import Layout, Partition
from pregel.layout.remote_index import RemoteIndex, SegmentedIndex
from pregel.layout.tiles import BLOCK_BITS, Tiles, unpack_edge
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.context import WorkerContext
from pregel_jit import no_alloc_kernel


def mask_induced_edges(
    context: WorkerContext, part: EdgeChunk | Partition, is_kept: np.ndarray
) -> np.ndarray:
    """Return whether both endpoints of each edge are kept, given a flag for each local vertex."""
    if isinstance(part, EdgeChunk):
        mask = context.storage.allocate(len(part), bool)
        _mask_chunk_edges(part.src, part.dst, is_kept, mask)
        return mask
    tiles, thread_pool = part.tiles, context.thread_pool
    mask = context.storage.allocate(len(tiles), bool)
    thread_pool.map(
        lambda table: _mask_tile_edges(table, tiles.edges, is_kept, mask),
        _split_tiles(tiles.table, thread_pool.thread_count),
    )
    return mask


def restrict_chunk(
    context: WorkerContext, chunk: EdgeChunk, mask: np.ndarray, global_indices: np.ndarray
) -> EdgeChunk:
    """Return the edges in `mask`. `global_indices` renumbers each vertex, or is -1 to drop it."""
    src, dst = _compress(context, chunk.src, mask), _compress(context, chunk.dst, mask)
    if not (is_kept := global_indices >= 0).all():
        local_indices = compute_offsets(is_kept).astype(np.uint32)
        _relabel_endpoints(src, local_indices)
        _relabel_endpoints(dst, local_indices)
    values = {name: _compress(context, column, mask) for name, column in chunk.values.items()}
    return EdgeChunk(src, dst, values, global_indices[is_kept])


def restrict_layout(
    context: WorkerContext,
    layout: Layout,
    masks: list[np.ndarray],
    global_indices: list[np.ndarray],
    vertices: VertexTable,
) -> tuple[Layout, Degrees]:
    """A collective that returns the layout and the degrees of a subgraph with `vertices`.

    For each partition, `masks` selects the edges, and `global_indices` renumbers the replicas, or
    drops them with -1. Edges and masters stay in their partitions.
    """
    communicator = context.communicator
    edge_count = sum(communicator.all_gather(sum(map(len, masks))))
    dtype: DTypeLike = np.uint32 if edge_count < 2**32 else np.int64
    restrict = partial(_restrict_partition, context, dtype)
    restricted = context.thread_pool.map(restrict, layout.partitions, masks, global_indices)
    partitions = [partition for partition, _ in restricted]
    replica_indices = [partition.global_indices for partition in partitions]
    counts = [counts for _, counts in restricted]
    degrees = sum_degrees(context, vertices, replica_indices, counts, dtype)

    master_counts = communicator.all_gather([partition.master_count for partition in partitions])
    master_offsets = compute_offsets([count for counts in master_counts for count in counts])
    worker_offsets = master_offsets[layout.partition_offsets]

    addresses = layout.addresses  # masters keep theirs unless one is dropped
    if vertices.global_count < layout.master_offsets[-1]:
        master_indices = [p.global_indices[: p.master_count] for p in partitions]
        owner_index = vertices.build_index(communicator, concatenate_arrays(master_indices))
        worker_range = worker_offsets[communicator.rank : communicator.rank + 2]
        addresses = owner_index.scatter(communicator, np.arange(*worker_range))
    mirror_indices = [p.global_indices[p.master_count :] for p in partitions]
    mirror_addresses = SegmentedIndex.build(context, vertices.offsets, mirror_indices).gather(
        addresses
    )

    layout = replace(
        layout,
        partitions=partitions,
        master_offsets=master_offsets,
        addresses=addresses,
        master_index=RemoteIndex.build(communicator, worker_offsets, addresses),
    )
    return add_routing_tables(context, layout, mirror_addresses), degrees


def _restrict_partition(
    context: WorkerContext,
    count_type: DTypeLike,
    partition: Partition,
    mask: np.ndarray,
    global_indices: np.ndarray,
) -> tuple[Partition, list[np.ndarray]]:
    """Return a partition with stale mirror tables, and the three `Degrees` of its replicas."""
    tiles = partition.tiles
    edges = _compress(context, tiles.edges, mask)
    offsets = compute_offsets(
        [np.count_nonzero(mask[start:end]) for start, end in tiles.table[:, 2:].tolist()]
    )
    table = tiles.table.copy()
    table[:, 2], table[:, 3] = offsets[:-1], offsets[1:]
    table = table[np.diff(offsets) > 0]
    degrees = np.zeros((3, partition.replica_count), count_type)
    context.thread_pool.map(
        lambda side: _count_tile_degrees(table, edges, side, degrees[side], degrees[2]), (0, 1)
    )
    is_kept = (degrees[0] | degrees[1]) != 0
    is_kept[: partition.master_count] = global_indices[: partition.master_count] >= 0
    local_indices, kept_indices = compute_offsets(is_kept), np.flatnonzero(is_kept)
    relabel = partial(_relabel_tiles, edges=edges, new_indices=local_indices.astype(np.uint32))
    if len(kept_indices) < partition.replica_count:
        context.thread_pool.map(relabel, _split_tiles(table, context.thread_pool.thread_count))
    master_count = int(local_indices[partition.master_count])
    values = {name: _compress(context, column, mask) for name, column in tiles.values.items()}
    partition = replace(
        partition,
        master_count=master_count,
        global_indices=context.storage.retain(global_indices.take(kept_indices)),
        tiles=Tiles(table, edges, values),
    )
    return partition, [counts.take(kept_indices) for counts in degrees]


def _split_tiles(table: np.ndarray, count: int) -> list[np.ndarray]:
    """Return `count` views of a table of tiles, with about equal numbers of edges."""
    bounds = np.linspace(0, table[-1, 3] if len(table) else 0, count + 1)[1:-1]
    return np.split(table, np.searchsorted(table[:, 2], bounds))


def _compress(context: WorkerContext, column: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `column[mask]` without a branch for each row, which a random mask would mispredict."""
    thread_pool, unsigned = context.thread_pool, f"u{column.itemsize}"  # one kernel for each width
    masks = np.array_split(mask, thread_pool.thread_count)
    offsets = compute_offsets(thread_pool.map(np.count_nonzero, masks))
    output = context.storage.allocate(offsets[-1], column.dtype)
    parts = np.array_split(column.view(unsigned), len(masks))
    thread_pool.map(
        _copy_masked_rows, parts, masks, split_at_offsets(output.view(unsigned), offsets)
    )
    return output


@no_alloc_kernel
def _copy_masked_rows(column: np.ndarray, mask: np.ndarray, output: np.ndarray) -> None:
    row = count = np.uint64(0)
    while count < np.uint64(len(output)):
        output[count] = column[row]
        count += np.uint64(mask[row])
        row += np.uint64(1)


@no_alloc_kernel
def _mask_chunk_edges(
    src: np.ndarray, dst: np.ndarray, is_kept: np.ndarray, mask: np.ndarray
) -> None:
    for edge in range(len(src)):
        mask[edge] = is_kept[src[edge]] & is_kept[dst[edge]]


@no_alloc_kernel
def _mask_tile_edges(
    table: np.ndarray, edges: np.ndarray, is_kept: np.ndarray, mask: np.ndarray
) -> None:
    for tile in range(len(table)):
        first_source, first_target = table[tile, 0], table[tile, 1]
        for edge in range(table[tile, 2], table[tile, 3]):
            source, target = unpack_edge(edges[edge], first_source, first_target)
            mask[edge] = is_kept[source] & is_kept[target]


@no_alloc_kernel
def _count_tile_degrees(
    table: np.ndarray, edges: np.ndarray, side: int, degrees: np.ndarray, self_loops: np.ndarray
) -> None:
    """Count the edges by source, or for `side` 1 by destination, which also counts self-loops."""
    for tile in range(len(table)):
        first_source, first_target = table[tile, 0], table[tile, 1]
        for edge in range(table[tile, 2], table[tile, 3]):
            source, target = unpack_edge(edges[edge], first_source, first_target)
            degrees[target if side else source] += 1
            if side and source == target:
                self_loops[source] += 1


@no_alloc_kernel
def _relabel_endpoints(endpoints: np.ndarray, new_indices: np.ndarray) -> None:
    for edge in range(len(endpoints)):
        endpoints[edge] = new_indices[endpoints[edge]]


@no_alloc_kernel
def _relabel_tiles(table: np.ndarray, edges: np.ndarray, new_indices: np.ndarray) -> None:
    """Apply a compaction in place. Each block shrinks, so its offsets still fit in 16 bits."""
    for tile in range(len(table)):
        old_source, old_target = table[tile, 0], table[tile, 1]
        first_source, first_target = new_indices[old_source], new_indices[old_target]
        for edge in range(table[tile, 2], table[tile, 3]):
            old_src, old_dst = unpack_edge(edges[edge], old_source, old_target)
            source, target = new_indices[old_src], new_indices[old_dst]
            edges[edge] = (source - first_source) | (target - first_target) << BLOCK_BITS
        table[tile, 0], table[tile, 1] = first_source, first_target
