"""The layout of a `connects` program that needs no partitioner: a star for each component.

Each thread finds the components of the edges that it holds, and every worker merges all of those
forests. So each worker needs an array over all vertices, and no edge leaves its worker.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from costmodel.thresholds import VERTEX_WORK, should_use_threads
from pregel.compiler.binding import BoundProgram
from pregel.compiler.codegen import get_program_kernels
from pregel.layout.counting_sort import compute_offsets, concatenate_arrays, split_at_offsets
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.partition import Layout, Partition, concatenate_on_threads
from pregel.layout.remote_index import RemoteIndex
from pregel.layout.statistics import GraphStats, gather_layout_stats
from pregel.layout.tiles import MAX_PARTITION_VERTICES
from pregel.runtime.communicator import Communicator, LocalCommunicator
from pregel.runtime.context import WorkerContext
from pregel.traversal import union_find
from pregel.traversal.contraction import build_star_tiles
from pregel.traversal.union_find import EdgeRanges, set_bit
from pregel.worker.graph_shard import GraphShard, IndexedLayout
from pregel_jit import compile_clock, no_alloc_kernel

SPANNING_FOREST = "spanning-forest"  # the partitioner's name in reports
_MAX_WORKERS = 8  # each merges the forests of all, so that step does not scale
_MAX_MEMORY_FRACTION = 1 / 3


class _Forest(NamedTuple):
    """Components by global index: one as a bit set, and the others as (vertex, root) pairs."""

    member_bits: np.ndarray
    pairs: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class _RangeLayout(Layout):
    """Each worker's masters are the vertices that it owns, in id order."""

    def scatter_to_masters(
        self, communicator: Communicator, column: np.ndarray
    ) -> list[np.ndarray]:
        return split_at_offsets(column, compute_offsets([p.master_count for p in self.partitions]))

    def gather_to_owners(
        self, context: WorkerContext, columns: list[np.ndarray], dtype: np.dtype
    ) -> np.ndarray:
        output = context.storage.allocate_result(sum(map(len, columns)), dtype)
        concatenate_on_threads(context, columns, output)
        return output


def can_contract_globally(stats: GraphStats, worker_count: int, thread_count: int) -> bool:
    """Return whether merging all forests on each worker is likely to beat partitioning."""
    forest_bytes = stats.vertex_count * (8 + 8 * worker_count * thread_count)
    pair_bytes = min(forest_bytes, 8 * stats.vertex_count + 16 * stats.edge_count)
    return (
        worker_count <= _MAX_WORKERS
        and stats.vertex_count <= MAX_PARTITION_VERTICES
        and pair_bytes <= stats.memory_limit * _MAX_MEMORY_FRACTION
    )


def build_forest_layout(shard: GraphShard, bound: BoundProgram, run: np.ndarray) -> IndexedLayout:
    """A collective that contracts the edges that `connects` accepts, given the record `run`."""
    start_time = compile_clock.get_time_excluding_compilation()
    communicator, thread_pool = shard.context.communicator, shard.context.thread_pool
    roots = _find_global_roots(shard, bound, run)
    owned_count = len(shard.vertices.ids)
    local_count = (
        thread_pool.thread_count if should_use_threads(owned_count * VERTEX_WORK, 0) else 1
    )
    starts = shard.vertices.first_index + np.arange(local_count) * owned_count // local_count
    all_starts = communicator.all_gather(starts)
    partition_offsets = compute_offsets(list(map(len, all_starts)))
    master_offsets = np.concatenate([*all_starts, [len(roots)]])

    def build_partition(partition_id: int) -> Partition:
        partition = _build_partition(partition_id, master_offsets, roots, bound.edge_types)
        return partition.retain(shard.context.storage)

    partition_ids = range(*partition_offsets[communicator.rank : communicator.rank + 2])
    partitions = thread_pool.map(build_partition, partition_ids)
    local_mirrors = [p.global_indices[p.master_count :] for p in partitions]
    mirrors = [array for arrays in communicator.all_gather(local_mirrors) for array in arrays]
    no_indices = np.empty(0, np.int64)
    layout = _RangeLayout(
        partitions=[_add_routing_table(p, master_offsets, mirrors) for p in partitions],
        partition_offsets=partition_offsets,
        master_offsets=master_offsets,
        addresses=no_indices,  # they equal the global indices
        master_index=RemoteIndex.build(LocalCommunicator(), np.zeros(2, np.int64), no_indices),
    )
    seconds = compile_clock.get_time_excluding_compilation() - start_time
    stats = gather_layout_stats(communicator, layout, SPANNING_FOREST, seconds)
    indexed = IndexedLayout(layout, stats, shard.context.storage)
    for partition in indexed.partitions:
        partition.is_contracted = True
    return indexed


def _find_global_roots(shard: GraphShard, bound: BoundProgram, run: np.ndarray) -> np.ndarray:
    """A collective that returns the smallest global index in the component of every vertex."""
    kernels, vertex_count = get_program_kernels(bound), shard.vertices.global_count

    def find_forest(part: EdgeChunk | Partition) -> _Forest:
        edges = part.tiles if isinstance(part, Partition) else part
        global_indices = part.global_indices
        ranges = EdgeRanges.build(edges, tuple(bound.edge_types))
        roots, giant_root = union_find.find_roots(kernels, ranges, len(global_indices), run)
        bits, pairs = union_find.allocate_bits(vertex_count), np.empty((len(roots), 2), np.uint32)
        pair_count = _list_forest(roots, giant_root, global_indices, bits, pairs)
        return _Forest(bits, pairs[:pair_count])

    is_threaded = should_use_threads(shard.stats.edge_count, 0) and not bound.debug
    run_each = shard.context.thread_pool.map if is_threaded else map
    local_forests = list(run_each(find_forest, shard.get_edge_parts()))
    forests = [f for each in shard.context.communicator.all_gather(local_forests) for f in each]
    roots = np.arange(vertex_count, dtype=np.uint32)
    for bits in _merge_overlapping([forest.member_bits for forest in forests]):
        union_find.unite_members(roots, bits)
    for forest in forests:
        union_find.unite_pairs(roots, forest.pairs)
    union_find.flatten_forest(roots)
    return roots


def _merge_overlapping(bit_sets: list[np.ndarray]) -> list[np.ndarray]:
    """Return `bit_sets`, with each merged into its predecessor if the two intersect."""
    merged = bit_sets[:1]
    for bits in bit_sets[1:]:
        merged.append(merged.pop() | bits if (merged[-1] & bits).any() else bits)
    return merged


def _build_partition(
    partition_id: int,
    master_offsets: np.ndarray,
    roots: np.ndarray,
    value_types: dict[str, np.dtype],
) -> Partition:
    """Return one range of vertices with an edge from the root of each, but no routing table."""
    start, end = master_offsets[partition_id : partition_id + 2].tolist()
    centers, mirrors, no_indices = roots[:end], np.empty(0, np.int64), np.empty(0, np.uint32)
    if start:
        is_mirror, centers = np.zeros(start, bool), np.empty(end - start, np.uint32)
        _flag_remote_roots(roots[start:end], is_mirror)
        mirrors, local_indices = np.flatnonzero(is_mirror), np.empty(start, np.uint32)
        local_indices[mirrors] = np.arange(len(mirrors)) + len(centers)
        _localize_roots(roots[start:end], local_indices, centers)
    global_indices = np.arange(start, end + len(mirrors))
    global_indices[len(centers) :] = mirrors
    mirror_offsets = np.searchsorted(mirrors, master_offsets)
    first_addresses = np.repeat(master_offsets[:-1], np.diff(mirror_offsets))
    return Partition(
        id=partition_id,
        master_count=len(centers),
        global_indices=global_indices,
        tiles=build_star_tiles(centers, len(global_indices), value_types),
        mirror_offsets=mirror_offsets + len(centers),
        mirror_masters=(mirrors - first_addresses).astype(np.uint32),
        routing_offsets=no_indices,
        routing_masters=no_indices,
        routing_mirrors=no_indices,
    )


def _add_routing_table(
    partition: Partition, master_offsets: np.ndarray, mirrors: list[np.ndarray]
) -> Partition:
    """`mirrors` has the sorted global indices of the mirrors in each partition."""
    bounds = master_offsets[partition.id : partition.id + 2]
    masters, local_indices = [], []
    for indices, (start, end) in zip(mirrors, pairwise(master_offsets), strict=True):
        first, last = np.searchsorted(indices, bounds)
        masters.append(indices[first:last] - bounds[0])
        local_indices.append(np.arange(first, last) + (end - start))
    return replace(
        partition,
        routing_offsets=compute_offsets(list(map(len, masters))),
        routing_masters=concatenate_arrays(masters).astype(np.uint32),
        routing_mirrors=concatenate_arrays(local_indices).astype(np.uint32),
    )


@no_alloc_kernel
def _list_forest(
    roots: np.ndarray,
    giant_root: int,
    global_indices: np.ndarray,
    member_bits: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """Fill the two arrays of a `_Forest`, and return the number of pairs."""
    count = 0
    for vertex in range(len(roots)):
        if roots[vertex] == giant_root:
            set_bit(member_bits, np.uint64(global_indices[vertex]))
        elif roots[vertex] != vertex:
            pairs[count, 0], pairs[count, 1] = global_indices[vertex], global_indices[roots[vertex]]
            count += 1
    return count


@no_alloc_kernel
def _flag_remote_roots(roots: np.ndarray, is_mirror: np.ndarray) -> None:
    for root in roots:
        if root < len(is_mirror):
            is_mirror[root] = True


@no_alloc_kernel
def _localize_roots(roots: np.ndarray, mirror_indices: np.ndarray, centers: np.ndarray) -> None:
    """Write the local index of each root. The masters start at `len(mirror_indices)`."""
    start = len(mirror_indices)
    for vertex in range(len(roots)):
        root = roots[vertex]
        centers[vertex] = mirror_indices[root] if root < start else root - start
