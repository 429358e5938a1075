"""The dense scan, which visits every edge in tile order."""

from typing import Any, NamedTuple

import numpy as np

from pregel.compiler.template_api import HAS_WIDE_MESSAGE, Record, load_edge, send
from pregel.layout.tiles import BLOCK_BITS, OFFSET_MASK, Tiles
from pregel.traversal.base import Traversal, TraversalContext
from pregel.traversal.buffers import Frontier, MessageBuffer, combine_message
from pregel.traversal.metrics import PartitionMetrics
from pregel_jit import no_alloc_kernel, prefetch

type Origins = tuple[np.uint64, np.uint64]  # a tile's first source and first destination
type _Counts = tuple[int, int, int]
type _ScanArrays = tuple[TileArrays, np.ndarray, np.ndarray, MessageBuffer, Record]

_PREFETCH_DISTANCE = np.uint64(12)  # in edges
_LANE_COUNT, _LANE_EDGES = np.uint64(4), np.uint64(48)  # ranges that a full scan interleaves
_ALL_ACTIVE = np.empty(0, np.uint8)


class TileArrays(NamedTuple):
    """`Tiles` as a kernel argument, with only the edge columns that a program reads."""

    table: np.ndarray
    edges: np.ndarray
    values: tuple[np.ndarray, ...]


class DenseTraversal(Traversal):
    """Scans all edges of each tile that has an active sender."""

    def __init__(self, context: TraversalContext) -> None:
        super().__init__(context)
        self._flags = np.zeros(len(context.buffers.replicas), np.uint8)  # zero between scans
        self._set_tiles(context.indexes.partition.tiles)

    def scan(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        return self._scan_dense(frontier, metrics)

    def estimate_scanned_edges(self, frontier: Frontier) -> int:
        return self._edge_count

    def warm_up(self, frontier: Frontier, metrics: PartitionMetrics) -> None:
        _set_flags(frontier.vertices, 0, self._flags)
        self._scan_dense(frontier, metrics)

    def _set_tiles(self, tiles: Tiles) -> None:
        values = tuple(tiles.values[name] for name in self._context.bound.edge_types)
        self._tiles = TileArrays(tiles.table, tiles.edges, values)
        self._edge_count = len(tiles) * len(self._context.directions.passes)

    def _select_tiles(self, frontier: Frontier, metrics: PartitionMetrics) -> TileArrays:
        """Return the tiles that may have an active sender, and record their edge count."""
        tiles, directions = self._tiles, self._context.directions
        metrics.gather_edges_scanned = self._edge_count
        if len(tiles.table) < 2 or frontier.count > len(self._flags) - OFFSET_MASK:
            return tiles
        is_block_active = np.zeros((len(self._flags) >> BLOCK_BITS) + 2, np.uint8)
        _set_flags(frontier.vertices, BLOCK_BITS, is_block_active)
        origins = tiles.table[:, 1 - directions.forward : 1 + directions.backward]
        blocks = np.hstack([origins, origins + OFFSET_MASK]) >> BLOCK_BITS  # it may straddle two
        table = tiles.table[is_block_active[blocks].any(axis=1)]
        edge_count = int((table[:, 3] - table[:, 2]).sum())
        metrics.gather_edges_scanned = edge_count * len(directions.passes)
        return tiles._replace(table=table)

    def _flag_frontier(self, frontier: Frontier) -> np.ndarray:
        """Return a flag for each replica, or none if all are active. The caller zeroes them."""
        if frontier.is_full:
            return _ALL_ACTIVE
        _set_flags(frontier.vertices, 0, self._flags)
        return self._flags

    def _scan_dense(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        buffers, directions = self._buffers, self._context.directions
        is_active = self._flag_frontier(frontier)
        counts = self._specialize(scan_tiles)(
            self._select_tiles(frontier, metrics), buffers.replicas, is_active, directions.forward,
            directions.backward, directions.undirected, buffers.inbox, buffers.run,
        )  # fmt: skip
        is_active.fill(0)
        receiver_count, metrics.gather_messages, metrics.gather_active_edges = counts
        return receiver_count


def scan_tiles(
    tiles: TileArrays,
    replicas: np.ndarray,
    is_active: np.ndarray,
    forward: bool,
    backward: bool,
    undirected: bool,
    inbox: MessageBuffer,
    run: np.ndarray,
) -> _Counts:
    """Template: traverse every edge in the given directions. An empty `is_active` means all are.

    Return the counts of receivers, messages and edges with an active sender.
    """
    # Each call has constant flags, and so compiles to a loop without their tests.
    arrays = tiles, replicas, is_active, inbox, run[0]
    if len(is_active):
        return _scan_edges(arrays, False, forward, backward, undirected)
    if backward:
        return _scan_edges(arrays, True, forward, True, undirected)
    return _scan_edges(arrays, True, True, False, undirected)


def _scan_edges(
    arrays: _ScanArrays, all_active: bool, forward: bool, backward: bool, undirected: bool
) -> _Counts:
    (table, edges, _), replicas, is_active, inbox, _ = arrays
    counts = 0, 0, 0
    for tile in range(len(table)):
        origins, start, end = (table[tile, 0], table[tile, 1]), table[tile, 2], table[tile, 3]
        flags = all_active, forward, backward, undirected
        # Adjacent edges often share a receiver, and then each would wait for the other's store.
        while all_active and not HAS_WIDE_MESSAGE and start + _LANE_COUNT * _LANE_EDGES <= end:
            for first in range(start, start + _LANE_EDGES):
                for lane in range(_LANE_COUNT):  # which LLVM unrolls
                    edge = np.uint64(first) + np.uint64(lane) * _LANE_EDGES
                    counts = _visit_edge(arrays, flags, origins, edge, counts)
            start += _LANE_COUNT * _LANE_EDGES
        for index in range(start, end):
            if HAS_WIDE_MESSAGE:  # then a tile's vertices exceed the cache
                upcoming = edges[min(index + _PREFETCH_DISTANCE, end - np.uint64(1))]
                source, target = unpack_edge(origins, upcoming)
                if forward and (all_active or is_active[source]):
                    prefetch(replicas, source)
                    prefetch(inbox.messages, target)
                if backward and (all_active or is_active[target]):
                    prefetch(replicas, target)
                    prefetch(inbox.messages, source)
            counts = _visit_edge(arrays, flags, origins, index, counts)
    return counts


def _visit_edge(
    arrays: _ScanArrays, flags: tuple[bool, ...], origins: Origins, index: Any, counts: _Counts
) -> _Counts:
    tiles, _, is_active, _, _ = arrays
    all_active, forward, backward, undirected = flags
    source, target = unpack_edge(origins, tiles.edges[index])
    if forward and (all_active or is_active[source]):
        counts = _send_message(arrays, source, target, index, True, counts)
    if backward and (all_active or is_active[target]) and (source != target or not undirected):
        counts = _send_message(arrays, target, source, index, undirected, counts)
    return counts


def _send_message(
    arrays: _ScanArrays, sender: Any, receiver: Any, index: Any, is_forward: bool, counts: _Counts
) -> _Counts:
    tiles, replicas, _, inbox, run = arrays
    receiver_count, message_count, active_edge_count = counts
    edge = load_edge(tiles.values, index, is_forward)
    message = send(replicas[sender], replicas[receiver], edge, run)
    if message is not None:
        receiver_count = combine_message(inbox, receiver_count, receiver, message)
        message_count += 1
    return receiver_count, message_count, active_edge_count + 1


def unpack_edge(origins: Origins, edge: np.uint32) -> tuple[np.uint64, np.uint64]:
    """Template helper: return the local indices of a tile's `edge`."""
    return origins[0] + np.uint64(edge & OFFSET_MASK), origins[1] + np.uint64(edge >> BLOCK_BITS)


@no_alloc_kernel
def _set_flags(vertices: np.ndarray, shift: int, flags: np.ndarray) -> None:
    for vertex in vertices:
        flags[np.uint64(vertex >> shift)] = 1
