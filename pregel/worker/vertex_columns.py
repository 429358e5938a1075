"""The vertex columns that a program can read: the built-in ones, and the user's vertex table."""

import numpy as np
import pyarrow as pa

from pregel.errors import InputError
from pregel.layout.csr import EdgeDirections
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.ids import find_nulls, has_nulls, take_ids, to_numpy_array, to_numpy_type
from pregel.layout.partition import Partition
from pregel.layout.remote_index import SegmentedIndex
from pregel.layout.statistics import GraphStats
from pregel.worker.graph_shard import GraphSchema, GraphShard


def get_built_in_types(schema: GraphSchema, stats: GraphStats) -> dict[str, np.dtype]:
    """Return the type of each built-in column that this graph has."""
    types: dict[str, np.dtype] = dict.fromkeys(
        ("number", "out_degree", "in_degree", "degree"), np.dtype(np.int64)
    )
    types["out_weight"] = np.dtype(np.float64)
    if schema.bipartite:
        types["side"] = np.dtype(np.uint8)
    elif pa.types.is_integer(stats.id_types[0]):
        types["id"] = to_numpy_type(stats.id_types[0])
    return types


def compute_built_in_column(shard: GraphShard, name: str, directions: EdgeDirections) -> np.ndarray:
    """A collective that returns the owned vertices' values. "degree" follows `directions`."""
    vertices, degrees = shard.vertices, shard.degrees
    match name:
        case "number":
            return vertices.global_indices
        case "id":
            return to_numpy_array(vertices.ids)
        case "side":
            return vertices.get_sides()
        case "out_weight" if "weight" in shard.schema.edge_types:
            return shard.get_cached(name, lambda: _sum_out_weights(shard))
        case _ if not shard.schema.directed:
            return degrees.total - degrees.self_loops
        case "degree":
            return degrees.incoming * directions.forward + degrees.outgoing * directions.backward
        case "in_degree":
            return degrees.incoming
        case _:
            return degrees.outgoing


def read_table_column(shard: GraphShard, name: str) -> np.ndarray:
    """Return a column of the user's vertex table for the owned vertices.

    A missing float is NaN. In other types an unlisted vertex has 0, and a null raises InputError.
    """
    vertices = shard.vertices
    column = vertices.columns[name]
    values = to_numpy_array(column)
    if not has_nulls(column):
        return values
    is_null = find_nulls(column)
    if values.dtype.kind == "f":
        return np.where(is_null, np.nan, values)
    null_rows = np.flatnonzero(is_null.reshape(len(values), -1).any(axis=1) & vertices.is_listed)
    if len(null_rows):
        [vertex] = vertices.decode_ids(take_ids(vertices.ids, null_rows[:1]))
        raise InputError(
            f"the vertex column {name!r} is null for the vertex {vertex!r}, and a program cannot "
            f"read a null as {values.dtype}; fill the nulls, or cast the column to float"
        )
    return np.where(is_null, values.dtype.type(0), values)


def _sum_out_weights(shard: GraphShard) -> np.ndarray:
    def sum_weights(part: EdgeChunk | Partition) -> np.ndarray:
        sums = np.zeros(len(part.global_indices))
        for block in part.iter_blocks():
            weights = block.values["weight"].astype(np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                np.add.at(sums, block.src, weights)
                if not shard.schema.directed:
                    np.add.at(sums, block.dst, np.where(block.src == block.dst, 0, weights))
        return sums

    context, parts = shard.context, shard.get_edge_parts()
    sums = context.thread_pool.map(sum_weights, parts)
    index = SegmentedIndex.build(context, shard.vertices.offsets, [p.global_indices for p in parts])
    return index.sum_received(index.send(sums, np.float64), np.float64)
