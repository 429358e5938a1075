"""Builds a layout from each partition's edges: masters, addresses, routing tables and tiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched, chain
from operator import call

import numpy as np

from pregel.layout.build.masters import assign_addresses, choose_masters, prefers_edge_order
from pregel.layout.build.selection import EdgeSelection
from pregel.layout.build.shuffle import exchange_arrays
from pregel.layout.build.tiling import TileRuns, count_blocks, plan_merge, sort_into_runs
from pregel.layout.counting_sort import (
    argsort_by_key,
    compute_offsets,
    concatenate_arrays,
    expand_offsets,
    split_at_offsets,
)
from pregel.layout.partition import Layout, Partition, compute_partition_offsets
from pregel.layout.ranking import rank_distinct
from pregel.layout.remote_index import RemoteIndex, SegmentedIndex, find_segments
from pregel.layout.tiles import Tiles
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.communicator import Communicator
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import allocate_lookup_table, release_freed_memory
from pregel_jit import no_alloc_kernel


@dataclass(frozen=True)
class _SelectionRouter:
    """Connects this worker's selections with the workers that hold their partitions."""

    communicator: Communicator
    sent: list[list[int]]  # for each worker, the indices of the selections for its partitions
    received: list[list[int]]  # for each worker, the local partition of each selection from it
    partition_count: int  # of this worker

    @classmethod
    def build(
        cls, communicator: Communicator, partition_ids: list[int], partition_offsets: np.ndarray
    ) -> _SelectionRouter:
        workers = expand_offsets(partition_offsets)
        sent: list[list[int]] = [[] for _ in range(communicator.size)]
        for index, partition_id in enumerate(partition_ids):
            sent[workers[partition_id]].append(index)
        start, end = partition_offsets[communicator.rank : communicator.rank + 2].tolist()
        received = communicator.all_to_all([[partition_ids[i] for i in part] for part in sent])
        return cls(
            communicator, sent, [[p - start for p in part] for part in received], end - start
        )

    def group_by_worker[T](self, values: list[T]) -> list[list[T]]:
        """Given a value for each selection, return the values to send to each worker."""
        return [[values[index] for index in part] for part in self.sent]

    def group_by_partition[T](self, by_sender: list[list[T]]) -> list[list[T]]:
        """Given the values received from each worker, return those for each local partition."""
        groups: list[list[T]] = [[] for _ in range(self.partition_count)]
        for position, value in zip(chain(*self.received), chain(*by_sender), strict=True):
            groups[position].append(value)
        return groups

    def send[T](self, values: list[T]) -> list[list[T]]:
        """A collective that takes a value for each selection, and returns each partition's."""
        return self.group_by_partition(self.communicator.all_to_all(self.group_by_worker(values)))

    def reply[T](self, by_partition: list[list[T]]) -> list[T]:
        """The inverse of `send`."""
        iterators = list(map(iter, by_partition))
        outgoing = [[next(iterators[position]) for position in part] for part in self.received]
        replies = chain(*self.communicator.all_to_all(outgoing))
        by_index = dict(zip(chain(*self.sent), replies, strict=True))
        return [by_index[index] for index in range(len(by_index))]


def assemble_layout(
    context: WorkerContext,
    vertices: VertexTable,
    degrees: Degrees,
    selections: list[EdgeSelection],
    partition_count: int,
    value_types: dict[str, np.dtype],
    *,
    master_partitions: np.ndarray | None = None,
    check_memory: Callable[[int, int], None] | None = None,
) -> Layout:
    """A collective that builds this worker's layout. Consumes `selections`, but not their chunks.

    `master_partitions` fixes the partition of each owned vertex's master. `check_memory` receives
    this worker's edge and replica counts as soon as they are known, and may raise.
    """
    communicator, storage = context.communicator, context.storage
    selections[:] = filter(len, selections)
    edge_count = sum(map(len, selections))
    partition_offsets = compute_partition_offsets(partition_count, communicator.size)
    partition_ids = range(*partition_offsets[communicator.rank : communicator.rank + 2])
    router = _SelectionRouter.build(
        communicator, [s.partition_id for s in selections], partition_offsets
    )

    def list_vertices(selection: EdgeSelection) -> np.ndarray | slice:
        return slice(None) if partition_count == 1 else storage.retain(selection.list_vertices())

    release_freed_memory(edge_count)
    vertex_lists = context.thread_pool.map(list_vertices, selections)
    addresses, master_offsets, replica_addresses = _place_masters(
        context, vertices, degrees, selections, vertex_lists, partition_count, master_partitions
    )
    release_freed_memory(edge_count)

    def number_replicas(
        partition_id: int, address_lists: list[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        start, end = master_offsets[partition_id : partition_id + 2]
        mirrors, local_indices = _number_replicas(address_lists, start, end, partition_count == 1)
        return storage.retain(mirrors), list(map(storage.retain, local_indices))

    numbered = context.thread_pool.map(
        number_replicas, partition_ids, router.send(replica_addresses)
    )
    del replica_addresses
    mirror_addresses = [mirrors for mirrors, _ in numbered]
    local_indices = router.reply([indices for _, indices in numbered])
    del numbered
    mirror_counts = communicator.all_gather(list(map(len, mirror_addresses)))
    replica_counts = np.diff(master_offsets) + list(chain(*mirror_counts))
    if check_memory:
        local_edge_count = sum(chain(*router.send(list(map(len, selections)))))
        check_memory(local_edge_count, replica_counts[partition_ids].sum())

    release_freed_memory(edge_count)
    block_counts = list(map(count_blocks, replica_counts))

    def sort_selection(index: int) -> TileRuns:
        selection, chunk = selections[index], selections[index].chunk
        table = allocate_lookup_table(len(chunk.global_indices), np.uint32)
        table[vertex_lists[index]] = local_indices[index]
        block_count = block_counts[selection.partition_id]
        return sort_into_runs(context, selection, table, block_count, list(value_types))

    all_runs = context.thread_pool.map(sort_selection, range(len(selections)))
    for consumed in (selections, vertex_lists, local_indices):
        consumed.clear()
    release_freed_memory(edge_count)
    local_block_counts = [block_counts[partition_id] for partition_id in partition_ids]
    tiles = _merge_runs(context, router, all_runs, local_block_counts, value_types)
    release_freed_memory(edge_count)

    worker_offsets = master_offsets[partition_offsets]
    layout = Layout(
        partitions=[],
        partition_offsets=partition_offsets,
        master_offsets=master_offsets,
        addresses=addresses,
        master_index=RemoteIndex.build(communicator, worker_offsets, addresses, storage),
    )
    return _add_partitions(context, vertices, layout, tiles, mirror_addresses)


def add_routing_tables(
    context: WorkerContext, layout: Layout, mirror_addresses: list[np.ndarray]
) -> Layout:
    """Return `layout` with its mirror and routing tables, given each partition's mirrors.

    The addresses of a partition's mirrors must be ascending.
    """
    communicator, storage, partitions = context.communicator, context.storage, layout.partitions
    worker_offsets = layout.master_offsets[layout.partition_offsets]
    addresses = concatenate_arrays(mirror_addresses, storage=storage)
    index = RemoteIndex.build(communicator, worker_offsets, addresses, storage)
    ids = [np.full(p.replica_count - p.master_count, p.id, np.uint16) for p in partitions]
    indices = [np.arange(p.master_count, p.replica_count, dtype=np.uint32) for p in partitions]
    mirror_partitions = index.plan.send(communicator, concatenate_arrays(ids, np.uint16))
    mirror_indices = index.plan.send(communicator, concatenate_arrays(indices, np.uint32))
    del ids, indices
    master_offsets = compute_offsets([partition.master_count for partition in partitions])
    order, offsets = argsort_by_key(find_segments(master_offsets, index.requested), len(partitions))
    # Entries arrive in order of the mirror's partition and index, and the sort is stable.
    all_ids = np.arange(layout.partition_count + 1)

    def add_tables(
        partition: Partition, mirrors: np.ndarray, rows: np.ndarray, first_master: int
    ) -> Partition:
        mirror_offsets = np.searchsorted(mirrors, layout.master_offsets)
        first_addresses = np.repeat(layout.master_offsets[:-1], np.diff(mirror_offsets))
        return replace(
            partition,
            mirror_offsets=mirror_offsets + partition.master_count,
            mirror_masters=(mirrors - first_addresses).astype(np.uint32),
            routing_offsets=np.searchsorted(mirror_partitions[rows], all_ids),
            routing_masters=(index.requested[rows] - first_master).astype(np.uint32),
            routing_mirrors=mirror_indices[rows],
        ).retain(storage)

    columns = partitions, mirror_addresses, split_at_offsets(order, offsets), master_offsets
    return replace(layout, partitions=context.thread_pool.map(add_tables, *columns))


def _place_masters(
    context: WorkerContext,
    vertices: VertexTable,
    degrees: Degrees,
    selections: list[EdgeSelection],
    vertex_lists: list[np.ndarray | slice],
    partition_count: int,
    master_partitions: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return the owned vertices' addresses, each partition's first, and each selection's."""
    storage = context.storage

    def get_global_indices(selection: EdgeSelection, listed: np.ndarray | slice) -> np.ndarray:
        return storage.retain(selection.chunk.global_indices[listed])

    global_indices = context.thread_pool.map(get_global_indices, selections, vertex_lists)
    index = SegmentedIndex.build(context, vertices.offsets, global_indices)
    del global_indices
    if master_partitions is None:
        partition_ids = [selection.partition_id for selection in selections]
        master_partitions = choose_masters(index, partition_ids, partition_count)
    chunks = list({id(selection.chunk): selection.chunk for selection in selections}.values())
    vertex_order = index.requested if prefers_edge_order(context.communicator, chunks) else []
    addresses, master_offsets = assign_addresses(
        context.communicator, degrees, master_partitions, partition_count, vertex_order
    )
    return storage.retain(addresses), master_offsets, index.gather(addresses)


def _number_replicas(
    address_lists: list[np.ndarray], first_master: int, end_master: int, has_no_mirrors: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the sorted addresses of a partition's mirrors, and each address's local index."""
    if has_no_mirrors:
        return np.empty(0, np.int64), [addresses.astype(np.uint32) for addresses in address_lists]
    distinct, ranks = rank_distinct(address_lists)
    start, end = np.searchsorted(distinct, [first_master, end_master])
    for addresses, indices in zip(address_lists, ranks, strict=True):
        _convert_ranks(addresses, first_master, end_master, end - start, indices)
    return np.concatenate([distinct[:start], distinct[end:]]), ranks


def _merge_runs(
    context: WorkerContext,
    router: _SelectionRouter,
    all_runs: list[TileRuns],
    block_counts: list[int],
    value_types: dict[str, np.dtype],
) -> list[Tiles]:
    """Send runs to their partitions, and return each local one's tiles. Empties `all_runs`."""
    outgoing = [
        [array for runs in part for array in (runs.offsets, *runs.columns)]
        for part in router.group_by_worker(all_runs)
    ]
    all_runs.clear()
    by_sender = [
        [
            TileRuns(offsets, columns)
            for offsets, *columns in batched(arrays, 2 + len(value_types), strict=True)
        ]
        for arrays in exchange_arrays(context, outgoing)
    ]
    plans = [
        plan_merge(context.storage, runs, block_count, value_types)
        for runs, block_count in zip(
            router.group_by_partition(by_sender), block_counts, strict=True
        )
    ]
    context.thread_pool.map(call, [task for _, tasks in plans for task in tasks])
    return [tiles for tiles, _ in plans]


def _add_partitions(
    context: WorkerContext,
    vertices: VertexTable,
    layout: Layout,
    tiles: list[Tiles],
    mirror_addresses: list[np.ndarray],
) -> Layout:
    """Return `layout` with its partitions, given each one's tiles and mirrors."""
    communicator, master_offsets = context.communicator, layout.master_offsets
    master_indices = layout.master_index.scatter(communicator, vertices.global_indices)
    worker_offsets = master_offsets[layout.partition_offsets]
    mirror_indices = SegmentedIndex.build(context, worker_offsets, mirror_addresses).gather(
        master_indices
    )
    first_address = worker_offsets[communicator.rank]

    def build_partition(position: int) -> Partition:
        partition_id = int(layout.partition_offsets[communicator.rank]) + position
        start, end = master_offsets[partition_id : partition_id + 2] - first_address
        parts = [master_indices[start:end], mirror_indices[position]]
        return Partition(
            id=partition_id,
            master_count=int(end - start),
            global_indices=concatenate_arrays(parts, storage=context.storage),
            tiles=tiles[position],
        )

    partitions = context.thread_pool.map(build_partition, range(len(tiles)))
    layout = replace(layout, partitions=partitions)
    return add_routing_tables(context, layout, mirror_addresses)


@no_alloc_kernel
def _convert_ranks(
    addresses: np.ndarray,
    first_master: int,
    end_master: int,
    ranked_master_count: int,
    ranks: np.ndarray,
) -> None:
    """Turn the ranks of a partition's `addresses` into local indices, with the masters first."""
    for row in range(len(ranks)):
        address = addresses[row]
        mirror = ranks[row] - ranked_master_count * (address >= end_master)
        is_master = (address >= first_master) & (address < end_master)
        ranks[row] = address - first_master if is_master else end_master - first_master + mirror
