"""The simple graph with each edge directed towards its endpoint of higher degree.

No vertex then has more than sqrt(2 * edges) out-edges (Chiba and Nishizeki, 1985), so a hub costs
only its edges. A vertex's rank is its position in order of descending degree, and its CSR row
lists its out-neighbors. Rows are assigned to partitions round-robin, which balances them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pregel.io.arrays import to_arrow_array
from pregel.layout.build.masters import rank_by_key
from pregel.layout.build.shuffle import shuffle_edges
from pregel.layout.counting_sort import (
    compute_key_offsets,
    compute_offsets,
    concatenate_arrays,
    sort_by_key,
)
from pregel.layout.edge_chunk import EdgeChunk, merge_chunks
from pregel.layout.remote_index import RemoteIndex
from pregel.layout.statistics import LayoutStats
from pregel.runtime.context import WorkerContext
from pregel.worker.graph_shard import GraphShard
from pregel_jit import no_alloc_kernel

BY_DEGREE = "by-degree"  # the partitioner's name in reports


class CsrBlock(NamedTuple):
    """One partition's rows. Local indices are in order of rank, and each row is sorted."""

    ranks: np.ndarray  # of each local vertex
    offsets: np.ndarray
    heads: np.ndarray
    values: np.ndarray
    # The transpose: for each edge by head, its tail and its position in that tail's row.
    head_offsets: np.ndarray
    tails: np.ndarray
    row_positions: np.ndarray
    is_middle: np.ndarray  # whether a vertex is in a row after another, as a triangle requires
    # Finds a rank: those with the same `rank >> shift` start at that index of `bucket_offsets`.
    bucket_offsets: np.ndarray
    shift: int
    max_row_length: int


@dataclass(frozen=True)
class DegreeOrderedGraph:
    """One worker's blocks, with a slot for each row that it holds. Methods are collectives."""

    context: WorkerContext
    blocks: list[CsrBlock]  # one for each thread
    owned_index: RemoteIndex  # to the slots of the vertices that this worker owns, in id order
    replica_index: RemoteIndex  # to those of the blocks' vertices
    slot_offsets: np.ndarray  # partition p holds the slots from slot_offsets[p] on
    row_heads: pa.Array  # for each local slot, a list of ranks
    row_values: pa.Array

    def build_slot_index(self, ranks: np.ndarray) -> RemoteIndex:
        """Return an index to the slots of the vertices with these `ranks`."""
        return _build_slot_index(self.context, self.slot_offsets, ranks)

    def sum_by_vertex(self, columns: list[np.ndarray]) -> np.ndarray:
        """Given a column for the vertices of each block, return the owned vertices' sums."""
        communicator = self.context.communicator
        sums = self.replica_index.scatter_add(communicator, concatenate_arrays(columns))
        return self.owned_index.gather(communicator, sums)

    def gather_stats(self, seconds: float) -> LayoutStats:
        """Describe the blocks as a vertex cut, in which a master is where its row is."""
        communicator, count = self.context.communicator, len(self.slot_offsets) - 1
        rows = [[len(b.heads), *np.bincount(b.ranks % count, minlength=count)] for b in self.blocks]
        table = np.concatenate(communicator.all_gather(np.array(rows, np.int64)))
        mirror_counts = table[:, 1:] * ~np.eye(count, dtype=bool)  # by their master's partition
        workers = np.arange(count) // self.context.thread_pool.thread_count
        nodes = np.array(communicator.nodes)[workers]
        distances = (workers[:, None] != workers).astype(int) + (nodes[:, None] != nodes)
        by_distance = mirror_counts[:, :, None] * (distances[:, :, None] == np.arange(3))
        return LayoutStats(
            partitioner=BY_DEGREE,
            workers=workers,
            edge_counts=table[:, 0],
            master_counts=np.diff(self.slot_offsets),
            mirror_counts=by_distance.sum(axis=1),
            remote_mirror_counts=by_distance.sum(axis=0),
            peer_counts=np.count_nonzero(mirror_counts, axis=1),
            cache_use=np.zeros((count, 1)),  # there are no tiles
            seconds=seconds,
        )


def orient_by_degree(shard: GraphShard, weighted: bool) -> DegreeOrderedGraph:
    """A collective that orients the shard's edges.

    An edge's value is the sum of the weights between its endpoints or, if not `weighted`, the
    number of directions in which it is listed.
    """
    context, vertices, degrees = shard.context, shard.vertices, shard.stats.degrees
    communicator, thread_count = context.communicator, context.thread_pool.thread_count
    partition_count = communicator.size * thread_count
    descending_keys = len(degrees) - 1 - degrees.searchsorted(shard.degrees.total)
    owned_ranks, _ = rank_by_key(communicator, descending_keys, len(degrees))

    def assign_edges(chunk: EdgeChunk, ranks: np.ndarray) -> tuple[EdgeChunk, np.ndarray]:
        tails, heads, flags = (np.empty(len(chunk), t) for t in (np.uint32, np.uint32, np.uint8))
        _orient_edges(chunk.src, chunk.dst, ranks, shard.schema.directed, tails, heads, flags)
        values = chunk.values["weight"].astype(np.float64) if weighted else flags
        partitions = (ranks % partition_count).astype(np.uint16)
        return EdgeChunk(tails, heads, {"value": values}, ranks), partitions[tails]

    chunks = shard.get_edge_chunks()
    assigned = context.thread_pool.map(
        assign_edges, chunks, vertices.gather_for_chunks(context, chunks, owned_ranks)
    )
    del chunks
    value_type = np.dtype(np.float64 if weighted else np.uint8)
    partition_chunks = shuffle_edges(context, assigned, partition_count)
    blocks = context.thread_pool.map(
        lambda parts: _build_block(parts, value_type), partition_chunks
    )

    slot_counts = -((np.arange(partition_count) - vertices.global_count) // partition_count)
    local_counts = slot_counts[communicator.rank * thread_count :][:thread_count]
    row_lengths = [np.zeros(count, np.int64) for count in local_counts]
    for block, lengths in zip(blocks, row_lengths, strict=True):
        nonempty = np.flatnonzero(np.diff(block.offsets))
        lengths[block.ranks[nonempty] // partition_count] = np.diff(block.offsets)[nonempty]
    list_offsets = to_arrow_array(compute_offsets(concatenate_arrays(row_lengths)))
    rank_type = np.uint32 if vertices.global_count < 2**32 else np.int64
    heads = concatenate_arrays(
        [block.ranks.astype(rank_type).take(block.heads) for block in blocks]
    )
    values = concatenate_arrays([block.values for block in blocks])
    lists = (
        pa.LargeListArray.from_arrays(list_offsets, to_arrow_array(c)) for c in (heads, values)
    )
    slot_offsets = compute_offsets(slot_counts)
    owned_index, replica_index = (
        _build_slot_index(context, slot_offsets, ranks)
        for ranks in (owned_ranks, concatenate_arrays([block.ranks for block in blocks]))
    )
    return DegreeOrderedGraph(context, blocks, owned_index, replica_index, slot_offsets, *lists)


def _build_slot_index(
    context: WorkerContext, slot_offsets: np.ndarray, ranks: np.ndarray
) -> RemoteIndex:
    positions = ranks // (partition_count := len(slot_offsets) - 1)
    positions += slot_offsets.take(ranks - positions * partition_count)  # faster than `divmod`
    worker_offsets = slot_offsets[:: context.thread_pool.thread_count]
    return RemoteIndex.build(context.communicator, worker_offsets, positions)


def _build_block(chunks: list[EdgeChunk], value_type: np.dtype) -> CsrBlock:
    """Return the rows of `chunks` without self-loops and parallel edges, and empty that list."""
    chunk = merge_chunks(chunks or [EdgeChunk.allocate(0, {"value": value_type}, 0)])
    chunks.clear()
    order = np.argsort(chunk.global_indices)
    ranks, vertex_count = chunk.global_indices[order], len(order)
    local_indices = np.empty(vertex_count, np.uint32)
    local_indices[order] = np.arange(vertex_count, dtype=np.uint32)
    tails, heads = local_indices.take(chunk.src), local_indices.take(chunk.dst)
    values = chunk.values["value"]
    del chunk

    # A counting sort by head, and then a stable one by tail, leave each row sorted.
    head_offsets = compute_key_offsets(heads, vertex_count)
    tails, values = (sort_by_key(column, heads, head_offsets) for column in (tails, values))
    are_flags = value_type == np.uint8
    edge_count = _merge_parallel_edges(
        head_offsets, tails, values, are_flags, np.full(vertex_count, -1)
    )
    tails, values = tails[:edge_count].copy(), values[:edge_count]
    offsets = compute_key_offsets(tails, vertex_count)
    heads, row_positions = np.empty(edge_count, np.uint32), np.empty(edge_count, np.uint32)
    row_lengths, is_middle = np.zeros(vertex_count, np.uint32), np.zeros(vertex_count, bool)
    _transpose(head_offsets, tails, offsets, row_lengths, heads, row_positions, is_middle)
    shift = (int(ranks.max(initial=0)) // (4 * vertex_count + 1)).bit_length()
    values = sort_by_key(np.bitwise_count(values) if are_flags else values, tails, offsets)
    return CsrBlock(
        ranks,
        offsets.view(np.uint64),
        heads,
        values,
        head_offsets.view(np.uint64),
        tails,
        row_positions,
        is_middle,
        compute_offsets(np.bincount(ranks >> shift)).astype(np.uint32),
        shift,
        int(row_lengths.max(initial=0)),
    )


@no_alloc_kernel
def _orient_edges(
    src: np.ndarray,
    dst: np.ndarray,
    ranks: np.ndarray,
    directed: bool,
    tails: np.ndarray,
    heads: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Fill `tails`, `heads` and `flags`: 2 for a directed edge that was reversed, or else 1."""
    for edge in range(len(src)):
        is_reversed = ranks[src[edge]] < ranks[dst[edge]]
        tail = dst[edge] if is_reversed else src[edge]
        tails[edge], heads[edge] = tail, src[edge] ^ dst[edge] ^ tail
        flags[edge] = 1 + (is_reversed & directed)


@no_alloc_kernel
def _merge_parallel_edges(
    offsets: np.ndarray,
    tails: np.ndarray,
    values: np.ndarray,
    are_flags: bool,
    last_edges: np.ndarray,
) -> int:
    """Compact edges that are sorted by head, and their `offsets`. Return the new edge count."""
    count = start = 0
    for head in range(len(offsets) - 1):
        row_start, end = count, offsets[head + 1]
        for edge in range(start, end):
            tail, value = tails[edge], values[edge]
            if tail == head:
                continue
            if last_edges[tail] < row_start:
                last_edges[tail], tails[count], values[count] = count, tail, value
                count += 1
            elif are_flags:
                values[last_edges[tail]] = np.uint8(values[last_edges[tail]]) | np.uint8(value)
            else:
                values[last_edges[tail]] += value
        start, offsets[head + 1] = end, count
    return count


@no_alloc_kernel
def _transpose(
    head_offsets: np.ndarray,
    tails: np.ndarray,
    offsets: np.ndarray,
    row_lengths: np.ndarray,
    heads: np.ndarray,
    row_positions: np.ndarray,
    is_middle: np.ndarray,
) -> None:
    """Fill the last three arrays as in `CsrBlock`. `row_lengths` starts as zeros."""
    for head in range(len(head_offsets) - 1):
        for edge in range(head_offsets[head], head_offsets[head + 1]):
            tail = tails[edge]
            row_positions[edge] = row_lengths[tail]
            is_middle[head] |= row_lengths[tail] > 0
            heads[offsets[tail] + row_lengths[tail]] = head
            row_lengths[tail] += 1
