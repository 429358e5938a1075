"""Reads a saved partition, and checks every index in it, since kernels check no bounds."""

import zlib
from collections.abc import Sequence

import numpy as np

from pregel.io.saved_graph import Manifest, StoredIndex
from pregel.layout.csr import CsrIndex, EdgeDirections
from pregel.layout.edge_attributes import ATTRIBUTE_ROW
from pregel.layout.partition import Partition
from pregel.layout.tiles import BLOCK_BITS, MAX_PARTITION_VERTICES, OFFSET_MASK, Tiles
from pregel.traversal.indexes import CsrKey
from pregel.worker.saved_graph.files import MappedFile
from pregel.worker.saved_graph.writer import COLUMN_PREFIX, PARTITION_ARRAY_TYPES
from pregel_jit import no_alloc_kernel

# The masters' partition, the mirrors' partition, their count, and a CRC-32 of each's local indices.
type _RouteDigest = tuple[int, int, int, int, int]


def read_partition(
    file: MappedFile, manifest: Manifest, partition_id: int, edge_types: dict[str, np.dtype]
) -> Partition:
    """Return the partition with the edge columns `edge_types`. Raises InputError if invalid."""
    stored = manifest.partitions[partition_id]
    master_count, replica_count = stored.master_count, stored.replica_count
    table = file.get_array("tiles", np.uint64)
    file.require(len(table) % 4 == 0 and replica_count <= MAX_PARTITION_VERTICES, "tiles")
    tiles = Tiles(
        table.reshape(-1, 4),
        file.get_array("edges", np.uint32, stored.edge_count),
        {
            name: file.get_array(COLUMN_PREFIX + name, dtype, stored.edge_count)
            for name, dtype in edge_types.items()
        },
    )
    file.require(_are_tiles_valid(tiles.table, tiles.edges, replica_count), "tiles")
    if ATTRIBUTE_ROW in edge_types:
        row_count = sum(table.row_count for table in manifest.edge_attributes)
        file.require(is_in_range(tiles.values[ATTRIBUTE_ROW], 0, row_count), "attribute rows")
    arrays = {name: file.get_array(name, dtype) for name, dtype in PARTITION_ARRAY_TYPES.items()}
    partition = Partition(id=partition_id, master_count=master_count, tiles=tiles, **arrays)
    global_indices, routing_count = partition.global_indices, len(partition.routing_masters)
    file.require(len(global_indices) == replica_count, "global_indices")
    file.require(is_in_range(global_indices, 0, manifest.vertex_count), "global_indices")

    mirror_offsets, routing_offsets = partition.mirror_offsets, partition.routing_offsets
    partition_count = len(manifest.partitions)
    file.require(
        _are_offsets(mirror_offsets, partition_count, master_count, replica_count)
        and len(partition.mirror_masters) == replica_count - master_count
        and all(
            is_in_range(masters, 0, manifest.partitions[peer].master_count)
            for peer, masters in _split_by_peer(
                partition.mirror_masters, mirror_offsets - master_count
            )
        ),
        "mirrors",
    )
    file.require(
        _are_offsets(routing_offsets, partition_count, 0, routing_count)
        and len(partition.routing_mirrors) == routing_count
        and is_in_range(partition.routing_masters, 0, master_count)
        and all(
            _are_distinct(masters, master_count)
            for _, masters in _split_by_peer(partition.routing_masters, routing_offsets)
        ),
        "routing table",
    )
    return partition


def describe_routes(partition: Partition) -> tuple[set[_RouteDigest], set[_RouteDigest]]:
    """Return digests of a partition's routing table and of its mirrors, by pair of partitions.

    In a valid layout, the first sets of all partitions together equal the second sets.
    """

    def compute_digest(masters: np.ndarray, mirrors: np.ndarray) -> tuple[int, int, int]:
        return len(masters), zlib.crc32(masters.data), zlib.crc32(mirrors.data)

    routing_offsets, mirror_offsets = partition.routing_offsets, partition.mirror_offsets
    routes = {
        (
            partition.id,
            peer,
            *compute_digest(
                masters, partition.routing_mirrors[slice(*routing_offsets[peer : peer + 2])]
            ),
        )
        for peer, masters in _split_by_peer(partition.routing_masters, routing_offsets)
    }
    mirrors = {
        (
            peer,
            partition.id,
            *compute_digest(masters, np.arange(*mirror_offsets[peer : peer + 2], dtype=np.uint32)),
        )
        for peer, masters in _split_by_peer(
            partition.mirror_masters, mirror_offsets - partition.master_count
        )
    }
    return routes, mirrors


def read_csr_index(
    file: MappedFile, stored: StoredIndex, partition: Partition
) -> tuple[CsrKey, CsrIndex]:
    """Return an index of `partition`, which has its edge columns. Raises InputError if invalid."""
    offsets = file.get_array("offsets", np.uint64)
    neighbors = file.get_array("neighbors", np.uint32)
    file.require(_are_offsets(offsets, partition.replica_count, 0, len(neighbors)), "offsets")
    file.require(is_in_range(neighbors, 0, partition.replica_count), "neighbors")
    is_forward = file.get_array("is_forward", bool, len(neighbors) * stored.with_forward)
    values = tuple(
        file.get_array(COLUMN_PREFIX + name, partition.tiles.values[name].dtype, len(neighbors))
        for name in stored.edge_columns
    )
    directions = EdgeDirections(stored.forward, stored.backward, stored.undirected)
    key = CsrKey(directions, tuple(stored.edge_columns), stored.with_forward, stored.by_receiver)
    return key, CsrIndex(offsets, neighbors, is_forward, values)


def is_in_range(values: np.ndarray, start: int, end: int) -> bool:
    """Return whether all `values` are at least `start` and below `end`."""
    return not len(values) or bool(start <= values.min() and values.max() < end)


def is_permutation(indices: np.ndarray, count: int) -> bool:
    """Return whether `indices` holds each of 0 to `count` - 1 exactly once."""
    return (
        len(indices) == count and is_in_range(indices, 0, count) and _are_distinct(indices, count)
    )


def _are_distinct(indices: np.ndarray, bound: int) -> bool:
    is_listed = np.zeros(bound, bool)
    is_listed[indices] = True
    return np.count_nonzero(is_listed) == len(indices)


def _are_offsets(offsets: np.ndarray, segment_count: int, first: int, last: int) -> bool:
    if len(offsets) != segment_count + 1 or (offsets[0], offsets[-1]) != (first, last):
        return False
    return bool((offsets[:-1] <= offsets[1:]).all())


def _split_by_peer(column: np.ndarray, offsets: np.ndarray) -> Sequence[tuple[int, np.ndarray]]:
    peers = np.flatnonzero(np.diff(offsets)).tolist()
    return [(peer, column[offsets[peer] : offsets[peer + 1]]) for peer in peers]


@no_alloc_kernel
def _are_tiles_valid(table: np.ndarray, edges: np.ndarray, replica_count: int) -> bool:
    """Return whether non-empty tiles cover `edges` in order, and every endpoint is a replica."""
    end, limit = np.uint64(0), np.uint64(replica_count)
    for tile in range(len(table)):
        first_source, first_target, start = table[tile, 0], table[tile, 1], table[tile, 2]
        if start != end or max(first_source, first_target) >= limit:
            return False
        end = table[tile, 3]
        if end <= start or end > np.uint64(len(edges)):
            return False
        if max(first_source, first_target) + np.uint64(OFFSET_MASK) < limit:
            continue  # no 16-bit offset can leave the range
        source = target = 0
        for edge in range(start, end):
            source = max(source, edges[edge] & OFFSET_MASK)
            target = max(target, edges[edge] >> BLOCK_BITS)
        if max(first_source + np.uint64(source), first_target + np.uint64(target)) >= limit:
            return False
    return end == np.uint64(len(edges))
