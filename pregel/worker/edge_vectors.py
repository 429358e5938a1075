"""Edge columns of vectors. They are stored as attributes, and join the edges for a run."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pregel.errors import InputError
from pregel.io.arrays import to_packed_type, unpack_vectors
from pregel.io.source import get_vector_dtype
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.ids import find_nulls, to_numpy_array
from pregel.worker.graph_shard import GraphSchema, GraphShard, IndexedLayout


def get_edge_vector_types(schema: GraphSchema) -> dict[str, np.dtype]:
    """Return the packed dtype of each edge column of vectors."""
    dtypes = {name: get_vector_dtype(type_) for name, type_ in schema.attribute_types.items()}
    return {name: to_packed_type(dtype) for name, dtype in dtypes.items() if dtype is not None}


def add_vectors_to_chunks(
    shard: GraphShard, chunks: list[EdgeChunk], names: Collection[str]
) -> list[EdgeChunk]:
    """A collective that returns `chunks` with those of the columns `names` that hold vectors."""
    types = {name: t for name, t in get_edge_vector_types(shard.schema).items() if name in names}
    return [
        replace(chunk, values=chunk.values | {n: _pack(n, vectors[n], t) for n, t in types.items()})
        for chunk, vectors in zip(chunks, shard.gather_attributes(chunks, list(types)), strict=True)
    ]


def add_vectors_to_layout(shard: GraphShard, names: Collection[str]) -> IndexedLayout:
    """Like `add_vectors_to_chunks`, for the shard's layout. The latest result is cached."""
    indexed = shard.indexed_layout
    assert indexed is not None
    vector_names = tuple(name for name in names if name in shard.schema.attribute_types)

    def build_layout() -> IndexedLayout:
        partitions = indexed.layout.partitions
        chunks = add_vectors_to_chunks(shard, [p.to_chunk() for p in partitions], vector_names)
        partitions = [
            replace(partition, tiles=replace(partition.tiles, values=chunk.values))
            for partition, chunk in zip(partitions, chunks, strict=True)
        ]
        return IndexedLayout(
            replace(indexed.layout, partitions=partitions), indexed.stats, shard.context.storage
        )

    return shard.get_cached("edge vectors", build_layout, vector_names) if vector_names else indexed


def _pack(name: str, column: pa.Array, dtype: np.dtype) -> np.ndarray:
    """Return `column` as an array of `dtype`, in which a null is NaN."""
    packed = np.empty(len(column), dtype)
    vectors, is_null = unpack_vectors(packed), find_nulls(column)
    vectors[:] = to_numpy_array(column)
    if is_null.any():
        if vectors.dtype.kind != "f":
            raise InputError(
                f"the edge column {name!r} has nulls, which a program cannot read as "
                f"{vectors.dtype}; fill the nulls, or cast the column to floats"
            )
        vectors[is_null] = np.nan
    return packed
