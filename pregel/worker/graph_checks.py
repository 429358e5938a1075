"""Collectives that inspect a graph: the search for an invalid edge value, and the fingerprint."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from partitioners.arrays import take_values
from partitioners.hashing import mix
from pregel.io.source import get_numpy_dtype
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.ids import to_numpy_array
from pregel.layout.partition import Partition
from pregel.layout.value_hashing import hash_values
from pregel.runtime.memory import allocate_lookup_table
from pregel.worker.graph_shard import GraphShard
from pregel_jit import no_alloc_kernel


class InvalidEdge(NamedTuple):
    """An edge whose value failed a check, with the user's ids, for the error message."""

    src: Any
    dst: Any
    value: float


def find_invalid_edge(shard: GraphShard, name: str, minimum: float) -> InvalidEdge | None:
    """Return the first edge by id whose value in `name` is below `minimum` or not finite."""
    candidates = []
    for chunk in chain.from_iterable(part.iter_blocks() for part in shard.get_edge_parts()):
        values = chunk.values[name]
        invalid = chunk[~((values >= minimum) & np.isfinite(values))]
        if len(invalid):
            src, dst = invalid.global_indices[invalid.src], invalid.global_indices[invalid.dst]
            row = np.lexsort((dst, src))[0]
            candidates.append((src[row], dst[row], invalid.values[name][row].item()))
    communicator, vertices = shard.context.communicator, shard.vertices
    first = min(
        (edge for edges in communicator.all_gather(candidates) for edge in edges), default=None
    )
    if first is None:
        return None
    src_id, dst_id = vertices.decode_ids(vertices.gather_ids(communicator, np.array(first[:2])))
    return InvalidEdge(src_id, dst_id, first[2])


def compute_fingerprint(shard: GraphShard, checkpoint_version: int) -> str:
    """Return a checksum of all ids, edges and values, for any row order, layout and worker count.

    Checkpoints store it, so the result for a `checkpoint_version` must never change.
    """
    vertices, schema, context = shard.vertices, shard.schema, shard.context
    communicator = context.communicator
    vertex_columns = [vertices.keys, shard.degrees.outgoing, shard.degrees.incoming]
    for name in sorted(vertices.columns):
        has_nulls = any(communicator.all_gather(vertices.columns[name].null_count))
        vertex_columns += _encode_column(vertices.columns[name], has_nulls, checkpoint_version)

    def narrow_indices(global_indices: np.ndarray) -> np.ndarray:  # so that more stay in cache
        table = allocate_lookup_table(
            len(global_indices), np.uint32 if vertices.global_count < 2**32 else np.int64
        )
        table[:] = global_indices
        return table

    owned_indices = narrow_indices(vertices.global_indices)
    vertex_sum = _sum_edge_hashes(owned_indices, owned_indices, _hash_rows(vertex_columns))

    def hash_edges(part: EdgeChunk | Partition, attributes: dict[str, pa.Array]) -> int:
        global_indices, total, first_row = narrow_indices(part.global_indices), 0, 0
        for block in part.iter_blocks():
            columns = [block.values[name] for name in schema.numeric_edge_types]
            columns += [hash_values(a.slice(first_row, len(block))) for a in attributes.values()]
            endpoints = (
                take_values(global_indices, block.src),
                take_values(global_indices, block.dst),
            )
            total += _sum_edge_hashes(*endpoints, _hash_rows(columns))
            first_row += len(block)
        return total

    parts = shard.get_edge_chunks() if schema.attribute_types else shard.get_edge_parts()
    attributes = shard.gather_attributes(parts, list(schema.attribute_types))  # type: ignore[arg-type]
    edge_sum = sum(context.thread_pool.map(hash_edges, parts, attributes))
    sums = zip(*communicator.all_gather((vertex_sum, edge_sum)), strict=True)
    return ("d" if schema.directed else "u") + "".join(
        f"{sum(parts) % 2**64:016x}" for parts in sums
    )


def _encode_column(column: pa.Array, has_nulls: bool, checkpoint_version: int) -> list[np.ndarray]:
    """Return arrays without nulls that determine `column`."""
    if get_numpy_dtype(column.type) is None:  # version 1 did not load such a column
        return [] if checkpoint_version == 1 else [hash_values(column)]
    values = to_numpy_array(column)
    if not has_nulls:
        return [values]
    is_null = to_numpy_array(pc.is_null(column))
    if checkpoint_version == 1:  # which held such a column as floats
        return [np.where(is_null, np.nan, values.astype(np.float64))]
    return [np.where(is_null, values.dtype.type(0), values), is_null]


def _hash_rows(columns: list[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]) if columns else 0, np.uint64)
    for column in columns:
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes += column.view(f"u{column.itemsize}")
    return hashes


@no_alloc_kernel
def _sum_edge_hashes(src: np.ndarray, dst: np.ndarray, value_hashes: np.ndarray) -> int:
    """`src` and `dst` are global indices."""
    total = np.uint64(0)
    for edge in range(len(src)):
        hashed = mix(np.uint64(src[edge]) + np.uint64(1)) + np.uint64(dst[edge])
        total += mix(mix(hashed) + value_hashes[edge] if len(value_hashes) else hashed)
    return total  # type: ignore[return-value]
