"""Sorts edges into tiles, by an external merge sort that works alike in memory and on disk.

The worker that read an edge packs it into four bytes, and sorts runs of such edges by tile. The
worker that holds the partition then merges the runs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from pregel.errors import InputError
from pregel.layout.build.selection import EdgeSelection
from pregel.layout.counting_sort import scatter_by_key
from pregel.layout.tiles import BLOCK_BITS, MAX_PARTITION_VERTICES, OFFSET_MASK, Tiles
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import discard_pages
from pregel.runtime.storage import ArrayStorage
from pregel_jit import inline, no_alloc_kernel

_MIN_RUN_EDGES = 1 << 18
_MIN_RUN_EDGES_PER_TILE = 16
_MERGE_TASK_COUNT = 8  # for each partition; merged runs are released after each task
_MIN_MERGE_EDGES, _MAX_MERGE_EDGES = 1 << 17, 1 << 23  # of a task
_BUCKET_BITS = 12
# A segment with this many edges is divided into 2^4 ranges of destinations, which fit the L1 cache.
# In a sparser one, reading the sources once for each range would cost more than that saves.
_MIN_DENSE_EDGES, _DENSE_TARGET_BITS = 1 << 18, 4
_MIN_SORTED_EDGES, _MAX_SORTED_EDGES = 1 << 10, 1 << 20  # of a segment of a tile


@dataclass(frozen=True)
class TileRuns:
    """Packed edges in runs, each of which is sorted by tile."""

    offsets: np.ndarray  # run r has the edges of tile t at `offsets[r, t]:offsets[r, t + 1]`
    columns: list[np.ndarray]  # the values, and the packed edges last


def count_blocks(replica_count: int) -> int:
    """Return the number of vertex blocks of a partition. Raises InputError if it is too large."""
    if replica_count > MAX_PARTITION_VERTICES:
        raise InputError(
            f"a partition would hold {replica_count:,} vertices, more than 2^28; raise partitions"
        )
    return (int(replica_count) >> BLOCK_BITS) + 1


def sort_into_runs(
    context: WorkerContext,
    selection: EdgeSelection,
    local_indices: np.ndarray,
    block_count: int,
    value_names: list[str],
) -> TileRuns:
    """Pack and sort the edges of `selection`, and overwrite its `rows` with them.

    `local_indices` maps the chunk's vertices to the partition's replicas.
    """
    chunk, rows, edge_count = selection.chunk, selection.rows, len(selection)
    storage, tile_count = context.storage, block_count * block_count
    run_size = min(edge_count, max(_MIN_RUN_EDGES, _MIN_RUN_EDGES_PER_TILE * tile_count))
    run_starts = range(0, edge_count, run_size)
    offsets = storage.allocate(len(run_starts) * (tile_count + 1), np.int64)
    offsets = offsets.reshape(len(run_starts), tile_count + 1)
    edges = rows if len(rows) else storage.allocate(edge_count, np.uint32)
    values = [storage.allocate(edge_count, chunk.values[name].dtype) for name in value_names]
    queue = iter(list(zip(run_starts, offsets, strict=True)))  # idle threads take runs too

    def sort_runs(_: int) -> None:
        packed, tiles = np.empty(run_size, np.uint32), np.empty(run_size, np.uint32)
        for start, run_offsets in queue:
            run = slice(start, start + run_size)
            run_tiles, counts = tiles[: edge_count - start], np.zeros(tile_count + 1, np.int64)
            counts[0] = start
            _pack_edges(
                chunk.src, chunk.dst, rows[run], start, local_indices, block_count, packed,
                run_tiles, counts[1:],
            )  # fmt: skip
            np.cumsum(counts, out=run_offsets)
            run_rows = rows[run] if len(rows) else run
            columns = [*(chunk.values[name][run_rows] for name in value_names), packed]
            for column, output in zip(columns, [*values, edges], strict=True):
                scatter_by_key(column, run_tiles, run_offsets[:-1].copy(), output)

    context.thread_pool.map(sort_runs, run_starts[: context.thread_pool.thread_count])
    return TileRuns(offsets, [*values, edges])


def plan_merge(
    storage: ArrayStorage,
    all_runs: list[TileRuns],
    block_count: int,
    value_types: dict[str, np.dtype],
) -> tuple[Tiles, list[Callable[[], None]]]:
    """Return a partition's tiles, and independent tasks that fill them and consume `all_runs`."""
    offsets = np.zeros(block_count * block_count + 1, np.int64)
    for runs in all_runs:
        offsets += runs.offsets.sum(axis=0) - runs.offsets[:, 0].sum()
    edge_count = int(offsets[-1])
    columns = [
        storage.allocate(edge_count, dtype)
        for dtype in (*value_types.values(), np.dtype(np.uint32))
    ]
    nonempty = np.flatnonzero(np.diff(offsets))
    origins = (nonempty % block_count) << BLOCK_BITS, (nonempty // block_count) << BLOCK_BITS
    table = np.stack([*origins, offsets[nonempty], offsets[nonempty + 1]], axis=1).astype(np.uint64)

    def merge_tiles(first_tile: int, end_tile: int) -> None:
        for index, output in enumerate(columns):
            cursors = offsets[first_tile:end_tile].copy()
            for runs in all_runs:
                column = runs.columns[index]
                _copy_tiles(runs.offsets, first_tile, column, cursors, output)
                if edge_count > _MAX_MERGE_EDGES and not storage.is_spilling:
                    for start, end in runs.offsets[:, [first_tile, end_tile]].tolist():
                        discard_pages(column[start:end])
        cursors = np.empty((1 << _BUCKET_BITS) + 1, np.uint32)
        for column in columns:  # the edges are the sort key, so they move last
            scratch = np.empty(min(edge_count, _MAX_SORTED_EDGES), column.dtype)
            _sort_by_bucket(
                offsets[first_tile : end_tile + 1], columns[-1], column, cursors, scratch
            )

    task_size = min(max(edge_count // _MERGE_TASK_COUNT, _MIN_MERGE_EDGES), _MAX_MERGE_EDGES)
    first_tiles = np.searchsorted(offsets, np.arange(0, edge_count, task_size), "right") - 1
    boundaries = sorted({*first_tiles.tolist(), len(offsets) - 1})
    tiles = Tiles(table, columns[-1], dict(zip(value_types, columns, strict=False)))
    return tiles, [partial(merge_tiles, *tile_range) for tile_range in pairwise(boundaries)]


@no_alloc_kernel
def _pack_edges(
    src: np.ndarray,
    dst: np.ndarray,
    rows: np.ndarray,
    first_row: int,
    local_indices: np.ndarray,
    block_count: int,
    packed: np.ndarray,
    tiles: np.ndarray,
    tile_sizes: np.ndarray,
) -> None:
    """Write each edge's two offsets to `packed` and its tile to `tiles`, and count `tile_sizes`.

    The edges are those in `rows` or, if that is empty, those from `first_row` on.
    """
    for index in range(len(tiles)):  # a loop with only the lookups has the most of them in flight
        row = np.uint64(rows[index]) if len(rows) else np.uint64(first_row + index)
        packed[index], tiles[index] = local_indices[src[row]], local_indices[dst[row]]
    for index in range(len(tiles)):
        source, target = packed[index], tiles[index]
        packed[index] = (source & OFFSET_MASK) | (target & OFFSET_MASK) << BLOCK_BITS
        tiles[index] = (target >> BLOCK_BITS) * block_count + (source >> BLOCK_BITS)
    for tile in tiles:
        tile_sizes[tile] += 1


@no_alloc_kernel
def _copy_tiles(
    offsets: np.ndarray,
    first_tile: int,
    column: np.ndarray,
    cursors: np.ndarray,
    output: np.ndarray,
) -> None:
    """Append each run's part of the tiles from `first_tile` on to `output`, at their `cursors`."""
    for run in range(len(offsets)):
        for index in range(len(cursors)):
            start, end = offsets[run, first_tile + index], offsets[run, first_tile + index + 1]
            cursor = cursors[index]
            for edge in range(end - start):
                output[np.uint64(cursor + edge)] = column[np.uint64(start + edge)]
            cursors[index] = cursor + end - start


@inline
def _get_bucket(edge: np.uint32, target_bits: int) -> np.uint64:
    """Return the high `target_bits` of the destination, followed by the high bits of the source."""
    source_bits = _BUCKET_BITS - target_bits
    target = np.int64(edge) >> 2 * BLOCK_BITS - target_bits
    return np.uint64(target << source_bits | (edge & OFFSET_MASK) >> BLOCK_BITS - source_bits)


@no_alloc_kernel
def _sort_by_bucket(
    offsets: np.ndarray,
    edges: np.ndarray,
    column: np.ndarray,
    cursors: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Counting-sort `column` in place by the bucket of each edge.

    Each tile between `offsets` is sorted in segments that fit `scratch`.
    """
    for tile in range(len(offsets) - 1):
        for start in range(offsets[tile], offsets[tile + 1], len(scratch)):
            end = min(start + len(scratch), offsets[tile + 1])
            if end - start < _MIN_SORTED_EDGES:
                continue
            keys, segment = edges[start:end], column[start:end]
            target_bits = _DENSE_TARGET_BITS if end - start >= _MIN_DENSE_EDGES else 0
            for index in range(len(cursors)):
                cursors[index] = 0
            for key in keys:
                cursors[_get_bucket(key, target_bits) + np.uint64(1)] += 1
            for index in range(1, len(cursors)):
                cursors[index] += cursors[index - 1]
            for index in range(len(keys)):
                bucket = _get_bucket(keys[index], target_bits)
                cursor = cursors[bucket]
                cursors[bucket] = cursor + 1
                scratch[cursor] = segment[index]
            for index in range(len(keys)):
                segment[index] = scratch[index]
