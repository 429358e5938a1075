"""The vertices in id order.

A vertex's global index is the rank of its id. Each worker owns one range of global indices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pregel.errors import InputError
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.id_codec import SIDE_NAMES, IdCodec
from pregel.layout.id_matching import encode_python_ids, find_rows
from pregel.layout.ids import compute_keys, take_ids
from pregel.layout.interning import KeyTable
from pregel.layout.remote_index import RemoteIndex, SegmentedIndex
from pregel.runtime.communicator import Communicator
from pregel.runtime.context import WorkerContext


class Degrees(NamedTuple):
    """Counts for each owned vertex. Edges count as listed, even in an undirected graph."""

    outgoing: np.ndarray
    incoming: np.ndarray
    self_loops: np.ndarray

    @property
    def total(self) -> np.ndarray:
        return self.outgoing + self.incoming


@dataclass(frozen=True, kw_only=True)
class VertexTable:
    """One worker's range of the vertices. Methods that take a communicator are collectives."""

    ids: pa.Array  # sorted; in the stored form of `codec`
    offsets: np.ndarray  # worker w owns the global indices `offsets[w]:offsets[w + 1]`
    first_index: int  # the global index of ids[0]
    codec: IdCodec
    columns: dict[str, pa.Array]  # from the user's vertex table; null for a vertex not in it
    is_listed: np.ndarray  # whether the user's table gave each vertex values; empty without columns

    @property
    def global_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def global_indices(self) -> np.ndarray:
        return np.arange(self.first_index, self.first_index + len(self.ids))

    @property
    def id_types(self) -> tuple[pa.DataType, ...]:
        """The type of the user's ids, for each side."""
        return self.codec.types

    @cached_property
    def keys(self) -> np.ndarray:
        """The int64 that partitioners hash for each vertex."""
        return compute_keys(self.ids)

    def get_sides(self) -> np.ndarray:
        """Return each vertex's side: 0 for src, and 1 for dst in a bipartite graph."""
        return self.codec.get_sides(self.ids)

    def build_index(self, communicator: Communicator, global_indices: np.ndarray) -> RemoteIndex:
        """Return an index for reading or writing these vertices' values at their owners."""
        return RemoteIndex.build(communicator, self.offsets, global_indices)

    def gather_for_chunks(
        self, context: WorkerContext, chunks: Sequence[EdgeChunk], column: np.ndarray
    ) -> list[np.ndarray]:
        """Given `column` for the owned vertices, return it for the vertices of each chunk."""
        segments = [chunk.global_indices for chunk in chunks]
        return SegmentedIndex.build(context, self.offsets, segments).gather(column)

    def gather_ids(self, communicator: Communicator, global_indices: np.ndarray) -> pa.Array:
        """Return the stored id of each global index."""
        if communicator.size == 1:
            return take_ids(self.ids, global_indices)
        distinct = KeyTable()  # one request for each
        codes = distinct.intern(global_indices)
        index = self.build_index(communicator, distinct.keys)
        return take_ids(index.gather(communicator, self.ids), codes)

    def decode_ids(self, ids: pa.Array) -> list[Any]:
        """Return stored ids as the user's Python values."""
        sides = [SIDE_NAMES[side] for side in self.codec.get_sides(ids)]
        return self.codec.to_python_ids(self.codec.decode(ids), sides)

    def format_id_columns(
        self, name: str, ids: pa.Array, *, src_side_only: bool = False
    ) -> dict[str, pa.Array]:
        """Return stored ids as the result column `name`, and a bipartite graph's side column."""
        if src_side_only:
            return {name: self.codec.decode_side(ids, 0)}
        return self.codec.decode_columns(name, ids)

    def search_global_indices(self, communicator: Communicator, ids: Sequence[Any]) -> np.ndarray:
        """Return the global index of each of the user's `ids`, or -1 for an unknown id.

        All workers pass the same ids. In a bipartite graph they are on the src side.
        """
        rows = find_rows(self.ids, encode_python_ids(self.codec, ids))
        indices = np.where(rows < 0, -1, rows + self.first_index)
        return np.max(communicator.all_gather(indices), axis=0)

    def find_global_indices(self, communicator: Communicator, ids: Sequence[Any]) -> np.ndarray:
        """Like `search_global_indices`, but raise InputError for an unknown id."""
        indices = self.search_global_indices(communicator, ids)
        if (indices < 0).any():
            raise InputError(f"the graph has no vertex {ids[int(np.argmin(indices))]!r}")
        return indices
