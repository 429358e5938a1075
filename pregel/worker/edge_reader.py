"""Presents stored edges as Arrow tables, with the user's ids and columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pregel.io.arrays import to_arrow_array
from pregel.layout.counting_sort import compute_offsets, concatenate_arrays
from pregel.layout.edge_attributes import ATTRIBUTE_ROW
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.id_codec import SIDE_NAMES
from pregel.layout.ids import build_table, to_numpy_array
from pregel.layout.partition import Partition
from pregel.layout.remote_index import SegmentedIndex
from pregel.layout.tiles import BLOCK_BITS, OFFSET_MASK, Tiles
from pregel.runtime.memory import allocate_lookup_table
from pregel.worker.graph_shard import GraphShard
from pregel_jit import no_alloc_kernel


class _IntegerIds(NamedTuple):
    table: np.ndarray  # unsigned, and in 32 bits if the ids fit, so that more stay in cache
    dtype: np.dtype


@dataclass(frozen=True)
class EdgeReader:
    """Reads some columns of one chunk or partition."""

    names: Sequence[str]
    ids: Mapping[str, pa.Array | _IntegerIds]  # for "src" and "dst", of each of its vertices
    attributes: dict[str, pa.Array]  # for each of its edges

    def read(self, edges: EdgeChunk | Tiles, first_row: int = 0) -> pa.Table:
        """Return the columns of `edges`, which are the rows from `first_row` on."""
        columns = {}
        for name in self.names:
            if name in SIDE_NAMES:
                columns[name] = _take_endpoint_ids(self.ids[name], edges, SIDE_NAMES.index(name))
            elif name in self.attributes:
                columns[name] = self.attributes[name].slice(first_row, len(edges))
            else:
                columns[name] = to_arrow_array(edges.values[name])
        return build_table(columns)


def _take_endpoint_ids(
    ids: pa.Array | _IntegerIds, edges: EdgeChunk | Tiles, side: int
) -> pa.Array:
    if isinstance(ids, pa.Array):
        is_chunk = isinstance(edges, EdgeChunk)
        endpoints = (edges.src, edges.dst) if is_chunk else edges.unpack_endpoints()  # type: ignore[union-attr]
        return ids.take(to_arrow_array(endpoints[side]))
    output = np.empty(len(edges), f"u{ids.dtype.itemsize}")  # one kernel for both signs
    if isinstance(edges, EdgeChunk):
        _gather_from_chunk((edges.src, edges.dst)[side], ids.table, output)
    else:
        _gather_from_tiles(edges.table, edges.edges, side, ids.table, output)
    return to_arrow_array(output.view(ids.dtype))


@no_alloc_kernel
def _gather_from_chunk(endpoints: np.ndarray, values: np.ndarray, output: np.ndarray) -> None:
    for edge in range(len(endpoints)):
        output[edge] = values[endpoints[edge]]


@no_alloc_kernel
def _gather_from_tiles(
    table: np.ndarray, edges: np.ndarray, side: int, values: np.ndarray, output: np.ndarray
) -> None:
    """Write the value of each edge's source or destination. This is 3x faster than unpacking."""
    for tile in range(len(table)):
        origin = table[tile, side]
        for edge in range(table[tile, 2], table[tile, 3]):
            output[edge] = values[
                origin + np.uint64(edges[edge] >> side * BLOCK_BITS & OFFSET_MASK)
            ]


def open_edge_readers(
    shard: GraphShard, parts: Sequence[EdgeChunk] | Sequence[Partition], names: Sequence[str]
) -> list[EdgeReader]:
    """A collective that returns a reader of the columns `names` for each of `parts`."""
    ids: Sequence[Mapping[str, pa.Array | _IntegerIds]] = [{} for _ in parts]
    if set(names) & set(SIDE_NAMES):
        is_integer = pa.types.is_integer(shard.vertices.ids.type)
        gather_ids = _gather_integer_ids if is_integer else _gather_decoded_ids
        ids = gather_ids(shard, [part.global_indices for part in parts])
    attributes: list[dict[str, pa.Array]] = [{} for _ in parts]
    attribute_names = [name for name in names if name in shard.schema.attribute_types]
    if shard.edge_attributes and attribute_names:
        values = [p.tiles.values if isinstance(p, Partition) else p.values for p in parts]
        row_arrays = [columns[ATTRIBUTE_ROW] for columns in values]
        attributes = shard.edge_attributes.gather(shard.context, row_arrays, attribute_names)
    return [EdgeReader(names, *columns) for columns in zip(ids, attributes, strict=True)]


def _gather_integer_ids(
    shard: GraphShard, global_indices: list[np.ndarray]
) -> list[dict[str, _IntegerIds]]:
    context, ids = shard.context, to_numpy_array(shard.vertices.ids)
    is_narrow = all(context.communicator.all_gather(not len(ids) or 0 <= ids[0] <= ids[-1] < 2**32))
    table = allocate_lookup_table(len(ids), np.uint32 if is_narrow else np.uint64)
    table[:] = ids
    tables = SegmentedIndex.build(context, shard.vertices.offsets, global_indices).gather(table)
    return [dict.fromkeys(SIDE_NAMES, _IntegerIds(part, ids.dtype)) for part in tables]


def _gather_decoded_ids(
    shard: GraphShard, global_indices: list[np.ndarray]
) -> list[dict[str, pa.Array]]:
    communicator, vertices, codec = shard.context.communicator, shard.vertices, shard.vertices.codec
    index = vertices.build_index(communicator, concatenate_arrays(global_indices))
    stored_ids = index.gather(communicator, vertices.ids)
    ids = dict.fromkeys(SIDE_NAMES, codec.decode_side(stored_ids, 0))
    if codec.is_bipartite:  # each column is null for the vertices of the other side
        sides = codec.get_sides(stored_ids)
        ids["dst"] = codec.decode_side(stored_ids, 1)
        for side, name in enumerate(SIDE_NAMES):
            ids[name] = ids[name].take(to_arrow_array(np.cumsum(sides == side) - 1, sides != side))
    starts = compute_offsets(list(map(len, global_indices)))[:-1]
    return [{name: column[start:] for name, column in ids.items()} for start in starts]
