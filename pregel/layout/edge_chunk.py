"""Edges in coordinate (COO) form: as read from a source, or in transit to a partition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pregel.layout.counting_sort import compute_offsets, concatenate_arrays
from pregel.layout.interning import KeyTable
from pregel.runtime.storage import ArrayStorage

BLOCK_EDGES = 1 << 18


@dataclass(frozen=True)
class EdgeChunk:
    """An edge list whose endpoints are 32-bit indices into `global_indices`."""

    src: np.ndarray
    dst: np.ndarray
    values: dict[str, np.ndarray]
    global_indices: np.ndarray  # int64, of each vertex of the chunk

    def __len__(self) -> int:
        return len(self.src)

    def __getitem__(self, rows: np.ndarray | slice) -> EdgeChunk:
        values = {name: np.ascontiguousarray(column[rows]) for name, column in self.values.items()}
        src, dst = np.ascontiguousarray(self.src[rows]), np.ascontiguousarray(self.dst[rows])
        return EdgeChunk(src, dst, values, self.global_indices)

    def iter_blocks(self) -> Iterator[EdgeChunk]:
        """Yield views of the edges, in blocks whose temporary arrays are small."""
        return (self[start : start + BLOCK_EDGES] for start in range(0, len(self), BLOCK_EDGES))

    def map_blocks(
        self, storage: ArrayStorage, function: Callable[[EdgeChunk], EdgeChunk]
    ) -> EdgeChunk:
        """Return the results of `function` end to end. It returns no more edges than it takes."""
        empty = function(self[:0])
        columns = [storage.allocate(len(self), array.dtype) for array in empty.arrays[:-1]]
        end = 0
        for block in map(function, self.iter_blocks()):
            start, end = end, end + len(block)
            for column, array in zip(columns, block.arrays, strict=False):
                column[start:end] = array
        src, dst, *values = (column[:end] for column in columns)
        return EdgeChunk(
            src, dst, dict(zip(empty.values, values, strict=True)), self.global_indices
        )

    def convert(self, storage: ArrayStorage, value_types: dict[str, np.dtype]) -> EdgeChunk:
        """Return this chunk in `storage`, with values of `value_types`. It may share arrays."""
        src, dst, global_indices = map(storage.retain, (self.src, self.dst, self.global_indices))
        values = {name: storage.retain(self.values[name], t) for name, t in value_types.items()}
        return EdgeChunk(src, dst, values, global_indices)

    def take_by_destination(self, storage: ArrayStorage, vertex_values: np.ndarray) -> np.ndarray:
        """Return, for each edge, the element of `vertex_values` for its destination."""
        result = storage.allocate(len(self), vertex_values.dtype)
        for start in range(0, len(self), BLOCK_EDGES):
            block = slice(start, start + BLOCK_EDGES)
            result[block] = vertex_values.take(self.dst[block])
        return result

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.src, self.dst, *self.values.values(), self.global_indices]

    @classmethod
    def allocate(
        cls, edge_count: int, value_types: dict[str, np.dtype], vertex_count: int
    ) -> EdgeChunk:
        """Return a chunk of uninitialized arrays."""
        src, dst = (np.empty(edge_count, np.uint32) for _ in range(2))
        values = {name: np.empty(edge_count, dtype) for name, dtype in value_types.items()}
        return cls(src, dst, values, np.empty(vertex_count, np.int64))


def concatenate_vertices(chunks: list[EdgeChunk]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `global_indices` of all chunks end to end, and the offset of each chunk."""
    indices = [chunk.global_indices for chunk in chunks]
    return concatenate_arrays(indices), compute_offsets(list(map(len, indices)))


def merge_chunks(chunks: list[EdgeChunk]) -> EdgeChunk:
    """Return one or more chunks as a single chunk, which may share their arrays."""
    if len(chunks) == 1:
        return chunks[0]
    table = KeyTable(max(len(chunk.global_indices) for chunk in chunks))
    pairs = [(chunk, table.intern(chunk.global_indices)) for chunk in chunks]
    return EdgeChunk(
        concatenate_arrays([position[chunk.src] for chunk, position in pairs]),
        concatenate_arrays([position[chunk.dst] for chunk, position in pairs]),
        {name: concatenate_arrays([c.values[name] for c in chunks]) for name in chunks[0].values},
        table.keys,
    )


def store_chunks(storage: ArrayStorage, chunks: Iterator[EdgeChunk], capacity: int) -> EdgeChunk:
    """Like `merge_chunks`, holding only one in memory. They total at most `capacity` edges."""
    table, end = KeyTable(), 0
    columns: list[np.ndarray] = []
    for chunk in chunks:
        columns = columns or [storage.allocate(capacity, a.dtype) for a in chunk.arrays[:-1]]
        positions, start, end = table.intern(chunk.global_indices), end, end + len(chunk)
        arrays = positions[chunk.src], positions[chunk.dst], *chunk.values.values()
        for column, array in zip(columns, arrays, strict=True):
            column[start:end] = array
    src, dst, *values = (column[:end] for column in columns)
    named_values = dict(zip(chunk.values, values, strict=True))
    return EdgeChunk(src, dst, named_values, storage.retain(table.keys))
