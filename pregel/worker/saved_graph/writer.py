"""Writes one worker's vertices, partitions and edge attributes."""

from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from pregel.io import Part
from pregel.io.arrays import to_arrow_array
from pregel.io.saved_graph import (
    StoredIndex,
    StoredPartition,
    StoredTable,
    write_arrays,
    write_table,
)
from pregel.traversal.indexes import IndexedPartition
from pregel.worker.graph_shard import GraphShard

COLUMN_PREFIX = "column:"  # of the user's columns, whose names could be any
DEGREE_NAMES = ("out_degree", "in_degree", "self_loop_count")
PARTITION_ARRAY_TYPES = {
    "global_indices": np.int64,
    "mirror_offsets": np.int64,
    "mirror_masters": np.uint32,
    "routing_offsets": np.int64,
    "routing_masters": np.uint32,
    "routing_mirrors": np.uint32,
}


class WrittenShard(NamedTuple):
    """The manifest entries for the files that one worker wrote."""

    vertices: StoredTable
    edge_attributes: StoredTable | None
    partitions: list[StoredPartition]


def write_shard(shard: GraphShard, name_pattern: Part) -> WrittenShard:
    """Write a partitioned shard. `name_pattern.path` ends in a suffix for the files' names."""
    assert shard.indexed_layout is not None
    vertices, rank = shard.vertices, shard.context.communicator.rank
    directory, _, suffix = name_pattern.path.rpartition("/")

    def get_part(name: str) -> Part:
        return replace(name_pattern, path=f"{directory}/_{name}-{suffix}")

    def write_partition(indexed: IndexedPartition) -> StoredPartition:
        partition = indexed.partition
        tiles = indexed.partition.tiles
        name = f"partition-{indexed.partition.id:05}"
        arrays = {"tiles": tiles.table, "edges": tiles.edges}
        arrays |= {
            key: getattr(partition, key).astype(dtype, copy=False)
            for key, dtype in PARTITION_ARRAY_TYPES.items()
        }
        file = write_arrays(get_part(name), arrays | _add_prefix(tiles.values))
        indexes: list[StoredIndex] = []
        for key, index in indexed.csr_indexes.items():
            arrays = {
                "offsets": index.offsets,
                "neighbors": index.neighbors,
                "is_forward": index.is_forward,
            }
            arrays |= _add_prefix(dict(zip(key.value_names, index.values, strict=True)))
            indexes.append(
                StoredIndex(
                    write_arrays(get_part(f"{name}-index-{len(indexes)}"), arrays),
                    **asdict(key.directions),
                    edge_columns=list(key.value_names),
                    with_forward=key.with_forward,
                    by_receiver=key.by_receiver,
                )
            )
        return StoredPartition(
            file, len(tiles), partition.master_count, partition.replica_count, indexes
        )

    numbers = dict(zip(DEGREE_NAMES, shard.degrees, strict=True))
    numbers["address"] = shard.indexed_layout.layout.addresses
    if vertices.columns:
        numbers["is_listed"] = vertices.is_listed
    columns = {"id": vertices.ids} | {
        name: to_arrow_array(array) for name, array in numbers.items()
    }
    vertex_file = write_table(
        get_part(f"vertices-{rank:05}"), columns | _add_prefix(vertices.columns)
    )
    stored_attributes = None
    if attributes := shard.edge_attributes:
        attribute_file = write_table(get_part(f"attributes-{rank:05}"), attributes.columns)
        stored_attributes = StoredTable(attribute_file, int(np.diff(attributes.offsets)[rank]))
    partitions = shard.context.thread_pool.map(write_partition, shard.indexed_layout.partitions)
    return WrittenShard(StoredTable(vertex_file, len(vertices.ids)), stored_attributes, partitions)


def _add_prefix[T](columns: dict[str, T]) -> dict[str, T]:
    return {COLUMN_PREFIX + name: column for name, column in columns.items()}
