"""A vertex cut: each edge is in one partition, and a vertex has a replica wherever it has an edge.

One replica of a vertex is its master, and the others are mirrors. Masters are numbered partition by
partition, and that number is the vertex's address. Everything here is plain arrays.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pregel.layout.counting_sort import compute_offsets, expand_offsets, split_at_offsets
from pregel.layout.edge_chunk import BLOCK_EDGES, EdgeChunk
from pregel.layout.remote_index import RemoteIndex
from pregel.layout.tiles import Tiles
from pregel.runtime.communicator import Communicator, LocalCommunicator
from pregel.runtime.context import WorkerContext
from pregel.runtime.storage import IN_MEMORY, ArrayStorage

_ROWS_PER_TASK = 1 << 17
_SAMPLED_ROWS, _NEAR_ROWS = 1024, 32
_NO_OFFSETS, _NO_INDICES = np.zeros(2, np.int64), np.empty(0, np.uint32)


@dataclass(frozen=True, kw_only=True, eq=False)
class Partition:
    """Local indices list the masters, and then the mirrors in order of their master's partition.

    Within each of those ranges, vertices of high degree come first, so that they share cache lines.
    """

    id: int
    master_count: int
    global_indices: np.ndarray  # of each replica
    tiles: Tiles
    # The mirrors here. Those with a master in partition p start at local index mirror_offsets[p].
    mirror_offsets: np.ndarray = field(default_factory=_NO_OFFSETS.copy)
    # For each mirror, its master's local index in that partition.
    mirror_masters: np.ndarray = field(default_factory=_NO_INDICES.copy)
    # The routing table to remote mirrors. Entries for partition p start at routing_offsets[p].
    routing_offsets: np.ndarray = field(default_factory=_NO_OFFSETS.copy)
    # For each entry, the master's local index here, and the mirror's local index there.
    routing_masters: np.ndarray = field(default_factory=_NO_INDICES.copy)
    routing_mirrors: np.ndarray = field(default_factory=_NO_INDICES.copy)

    @property
    def replica_count(self) -> int:
        return len(self.global_indices)

    def retain(self, storage: ArrayStorage) -> Partition:
        """Return this partition with its large arrays in `storage`."""
        if not storage.is_spilling:
            return self
        values = {name: storage.retain(column) for name, column in self.tiles.values.items()}
        tiles = Tiles(self.tiles.table, storage.retain(self.tiles.edges), values)
        names = "global_indices", "mirror_masters", "routing_masters", "routing_mirrors"
        arrays = {name: storage.retain(getattr(self, name)) for name in names}
        return replace(self, tiles=tiles, **arrays)  # type: ignore[arg-type]

    def to_chunk(self, storage: ArrayStorage = IN_MEMORY) -> EdgeChunk:
        """Return the edges in COO form. Its values are the tiles' own arrays."""
        return EdgeChunk(
            *self.tiles.unpack_endpoints(storage), self.tiles.values, self.global_indices
        )

    def iter_blocks(self) -> Iterator[EdgeChunk]:
        """Yield the edges in COO form, a block at a time."""
        for start in range(0, len(self.tiles), BLOCK_EDGES):
            tiles = self.tiles.slice(start, min(start + BLOCK_EDGES, len(self.tiles)))
            yield EdgeChunk(*tiles.unpack_endpoints(), tiles.values, self.global_indices)


@dataclass(frozen=True)
class SelectedVectors:
    """Stands for `vectors[rows]`, which is too large to copy. A slice of it is an array."""

    vectors: np.ndarray
    rows: np.ndarray

    def __getitem__(self, part: slice) -> np.ndarray:
        return self.vectors.take(self.rows[part], axis=0)


type MasterColumn = np.ndarray | SelectedVectors


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    """One worker's partitions, and the mapping between their masters and the vertex table."""

    partitions: list[Partition]
    partition_offsets: np.ndarray  # worker w holds the partitions from partition_offsets[w] on
    master_offsets: np.ndarray  # partition p holds the addresses from master_offsets[p] on
    addresses: np.ndarray  # of each vertex that this worker owns
    master_index: RemoteIndex  # from those vertices to their masters

    @property
    def partition_count(self) -> int:
        return len(self.master_offsets) - 1

    @cached_property
    def partition_workers(self) -> np.ndarray:
        """The rank of the worker that holds each partition."""
        return expand_offsets(self.partition_offsets)

    @cached_property
    def _master_rows(self) -> list[np.ndarray]:
        """For each partition's masters, their positions in `master_index.requested`."""
        requested = self.master_index.requested
        rows = np.empty(len(requested), np.min_scalar_type(len(requested)))
        rows[requested] = np.arange(len(requested), dtype=rows.dtype)
        return split_at_offsets(rows, compute_offsets([p.master_count for p in self.partitions]))

    def scatter_to_masters(
        self, communicator: Communicator, column: np.ndarray
    ) -> Sequence[MasterColumn]:
        """Given `column` for the owned vertices, return it for each partition's masters.

        Slice a part, as in `part[:]`, to get an array.
        """
        if column.ndim > 1:
            vectors = self.master_index.plan.send(communicator, column)
            return [SelectedVectors(vectors, rows) for rows in self._master_rows]
        start, end = self.partition_offsets[communicator.rank : communicator.rank + 2]
        offsets = self.master_offsets[start : end + 1]
        values = self.master_index.scatter(communicator, column)
        return split_at_offsets(values, offsets - offsets[0])

    def gather_to_owners(
        self, context: WorkerContext, columns: list[np.ndarray], dtype: np.dtype
    ) -> np.ndarray:
        """The inverse of `scatter_to_masters`. Both are collectives."""
        index, storage = self.master_index, context.storage
        rows = index.requested  # every master is requested once
        if dtype.shape:
            vectors = storage.allocate_scratch(len(rows), dtype)
            _put_vectors(context, columns, self._master_rows, vectors)
            return index.plan.reply(context.communicator, vectors)
        values = storage.allocate_scratch(
            len(rows), dtype, is_random_access=_is_random_access(rows)
        )
        output = storage.allocate_result(len(rows), dtype)
        concatenate_on_threads(context, columns, values)

        def take_rows(start: int) -> None:
            part = slice(start, start + _ROWS_PER_TASK)
            values.take(rows[part], out=output[part], mode="wrap")  # "raise" would copy

        context.thread_pool.map(take_rows, range(0, len(rows), _ROWS_PER_TASK))
        return index.plan.reply(context.communicator, output)


def _put_vectors(
    context: WorkerContext, sources: list[np.ndarray], rows: list[np.ndarray], output: np.ndarray
) -> None:
    """Write the vectors of each source to its `rows` of `output`."""
    row_type = np.dtype((np.void, output[:1].nbytes))  # which NumPy indexes several times faster

    def put_part(source: np.ndarray, targets: np.ndarray) -> None:
        output.view(row_type)[:, 0][targets] = source.view(row_type)[:, 0]

    if output.size:
        context.thread_pool.map(put_part, sources, rows)


def _is_random_access(rows: np.ndarray) -> bool:
    """Return whether most of a window of `rows` are far from all others in it."""
    if len(rows) < _ROWS_PER_TASK:
        return False
    window = np.sort(rows[len(rows) // 2 :][:_SAMPLED_ROWS])
    return bool(np.median(np.diff(window)) > _NEAR_ROWS)


def concatenate_on_threads(
    context: WorkerContext, columns: list[np.ndarray], output: np.ndarray
) -> None:
    """Copy `columns` end to end into `output`."""
    if len(output) <= _ROWS_PER_TASK:
        np.concatenate([output[:0], *columns], out=output)
        return
    offsets = compute_offsets(list(map(len, columns)))
    pairs = [
        (part[start : start + _ROWS_PER_TASK], column[start : start + _ROWS_PER_TASK])
        for part, column in zip(split_at_offsets(output, offsets), columns, strict=True)
        for start in range(0, len(column), _ROWS_PER_TASK)
    ]
    context.thread_pool.map(lambda pair: np.copyto(*pair), pairs)


def compute_partition_offsets(partition_count: int, worker_count: int) -> np.ndarray:
    """Assign partitions to workers: worker w holds `offsets[w]:offsets[w + 1]`."""
    return -(-np.arange(worker_count + 1) * partition_count // worker_count)


def get_worker_distances(communicator: Communicator) -> np.ndarray:
    """Return 0 for this worker, 1 for each other on its node, and 2 for each on another node."""
    nodes = np.array(communicator.nodes)
    is_other_worker = np.arange(len(nodes)) != communicator.rank
    return is_other_worker.astype(np.int64) + (nodes != nodes[communicator.rank])


def build_empty_layout(value_types: dict[str, np.dtype]) -> Layout:
    """Return one empty partition whose arrays have the types that kernels are compiled for."""
    global_indices, offsets = np.empty(0, np.int64), _NO_OFFSETS.copy()
    values = {name: np.empty(0, dtype) for name, dtype in value_types.items()}
    tiles = Tiles(np.empty((0, 4), np.uint64), _NO_INDICES.copy(), values)
    return Layout(
        partitions=[Partition(id=0, master_count=0, global_indices=global_indices, tiles=tiles)],
        partition_offsets=np.arange(2),
        master_offsets=offsets,
        addresses=global_indices,
        master_index=RemoteIndex.build(LocalCommunicator(), offsets, global_indices),
    )
