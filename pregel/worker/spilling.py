"""Moves a shard's arrays to disk, when it no longer fits in memory."""

from dataclasses import replace

from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.vertex_table import Degrees
from pregel.runtime.context import WorkerContext
from pregel.runtime.storage import ArrayStorage
from pregel.worker.graph_shard import GraphShard, IndexedLayout


def configure_storage(
    context: WorkerContext, storage: ArrayStorage, disk_bytes: float
) -> WorkerContext:
    """Return `context` with `storage`. Raises MemoryLimitError unless it has `disk_bytes`."""
    if storage.is_spilling:
        nodes = context.communicator.nodes
        storage = storage.prepare_directory(
            disk_bytes * nodes.count(nodes[context.communicator.rank])
        )
    return replace(context, storage=storage)


def spill_shard(shard: GraphShard, disk_bytes: float) -> GraphShard:
    """Return `shard` with its large arrays on disk, where all later ones are allocated too."""
    storage = replace(shard.context.storage, is_spilling=True)
    context = configure_storage(shard.context, storage, disk_bytes)
    retain = context.storage.retain

    def spill_chunk(chunk: EdgeChunk) -> EdgeChunk:
        return chunk.convert(context.storage, shard.schema.edge_types)

    chunks = shard.chunks and context.thread_pool.map(spill_chunk, shard.chunks)
    if indexed := shard.indexed_layout:
        layout = replace(
            indexed.layout,
            partitions=[
                partition.retain(context.storage) for partition in indexed.layout.partitions
            ],
            addresses=retain(indexed.layout.addresses),
            master_index=indexed.layout.master_index.retain(context.storage),
        )
        indexed = IndexedLayout(layout, indexed.stats, context.storage)
    degrees = Degrees(*map(retain, shard.degrees))
    return replace(
        shard,
        context=context,
        edge_attributes=shard.edge_attributes and shard.edge_attributes.retain(context.storage),
        degrees=degrees,
        chunks=chunks,
        indexed_layout=indexed,
        _cache={},
    )
