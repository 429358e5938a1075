"""Runs a function on each corner of each triangle, on the workers, and sums it by vertex.

A triangle is found once, in the partition that has the row of its vertex of lowest degree. That
partition fetches the row of the middle vertex, a batch at a time, so memory stays linear.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np

from pregel.algorithms.triangles.orientation import (
    BY_DEGREE,
    CsrBlock,
    DegreeOrderedGraph,
    orient_by_degree,
)
from pregel.compiler.codegen import KernelSet, get_cached_kernel_set
from pregel.compiler.runtime_errors import translate_user_errors
from pregel.compiler.type_checks import check_function_types
from pregel.layout.counting_sort import compute_offsets, concatenate_arrays, split_at_offsets
from pregel.layout.ids import to_numpy_array
from pregel.layout.statistics import LayoutStats
from pregel.program import Function
from pregel.worker.graph_shard import GraphShard, check_memory
from pregel.worker.result_tables import Arrays
from pregel_jit import compile_clock, is_cached, prefetch

BATCH_EDGES = 1 << 21  # in the rows that a worker fetches at once
_BYTES_PER_EDGE = 32, 64  # at the peak of orientation, without and with weights
_BYTES_PER_REPLICA = 64
_PREFETCH_DISTANCE = 4  # edges

# Template placeholders: the user's function, and the cast to the type of its arguments.
corner: Any = None
widen: Any = None


@dataclass(frozen=True)
class BoundCorner:
    """Everything that determines the kernel of a corner function. It is sent to the workers."""

    function: Function
    total_type: np.dtype
    weighted: bool
    debug: bool
    digest: str

    @property
    def side_type(self) -> type[np.number]:
        return np.float64 if self.weighted else np.int64

    def get_kernels(self) -> KernelSet:
        build = partial(
            KernelSet, self.digest, {"corner": self.function}, {"widen": self.side_type}, self.debug
        )
        return get_cached_kernel_set(self.digest, self.debug, build)


class _RowBatch(NamedTuple):
    """CSR rows that were fetched from their workers, with ranks for vertices."""

    ranks: np.ndarray
    offsets: np.ndarray
    heads: np.ndarray
    values: np.ndarray


class _Scratch(NamedTuple):
    is_marked: np.ndarray  # for each vertex, whether the middle vertex's row has it
    middle_values: np.ndarray  # for each marked vertex, the value of that edge
    marked: np.ndarray
    hits: np.ndarray  # positions of marked vertices in one row


def check_corner_types(bound: BoundCorner) -> None:
    """Raise ProgramError if the corner function does not compile, or returns another type."""
    kernels = bound.get_kernels()
    if not (bound.debug or kernels.is_compiled or is_cached(kernels.specialize(sum_corners))):
        side, total = map(numba.from_dtype, (np.dtype(bound.side_type), bound.total_type))
        check_function_types(
            "corner", kernels.functions["corner"], (side,) * 3, total, f"a number of type {total}"
        )
    kernels.is_compiled = True


def get_orientation_stats(shard: GraphShard, weighted: bool) -> LayoutStats:
    """A collective that orients the graph, unless that is cached, and describes the result."""
    return _get_oriented_graph(shard, weighted)[1]


def sum_over_triangles(shard: GraphShard, bound: BoundCorner, finish: Function | None) -> Arrays:
    """A collective that returns "total" and "neighbors". `finish` maps the two to a new total."""
    graph, _ = _get_oriented_graph(shard, bound.weighted)
    kernel, thread_pool = bound.get_kernels().specialize(sum_corners), shard.context.thread_pool
    totals = [np.zeros(len(block.ranks), bound.total_type) for block in graph.blocks]
    scanners = [_build_scanner(kernel, *pair) for pair in zip(graph.blocks, totals, strict=True)]
    with translate_user_errors([bound.function]):
        for batch in _fetch_row_batches(graph):
            thread_pool.check_cancelled()
            thread_pool.map(lambda scan, rows: scan(rows), scanners, [batch] * len(scanners))
        degrees = thread_pool.map(_count_neighbors, graph.blocks)
        total, neighbors = map(graph.sum_by_vertex, (totals, degrees))
    total = finish(total, neighbors) if finish else total.astype(bound.total_type, copy=False)
    return {"total": total, "neighbors": neighbors}


def _count_neighbors(block: CsrBlock) -> np.ndarray:
    return np.diff(block.offsets + block.head_offsets).view(np.int64)


def _get_oriented_graph(
    shard: GraphShard, weighted: bool
) -> tuple[DegreeOrderedGraph, LayoutStats]:
    def build_graph() -> tuple[DegreeOrderedGraph, LayoutStats]:
        start_time = compile_clock.get_time_excluding_compilation()
        stats, context = shard.stats, shard.context
        edge_count = stats.edge_count / context.communicator.size
        replica_count = min(stats.vertex_count * context.thread_pool.thread_count, 2 * edge_count)
        replica_count += stats.vertex_count / context.communicator.size
        required_bytes = edge_count * _BYTES_PER_EDGE[weighted] + replica_count * _BYTES_PER_REPLICA
        check_memory(required_bytes, stats.memory_limit, "finding triangles")
        graph = orient_by_degree(shard, weighted)
        seconds = compile_clock.get_time_excluding_compilation() - start_time
        return graph, graph.gather_stats(seconds)

    return shard.get_cached(BY_DEGREE, build_graph, weighted)


def _fetch_row_batches(graph: DegreeOrderedGraph) -> Iterator[_RowBatch]:
    """A collective that yields the nonempty rows of this worker's middle vertices."""
    communicator = graph.context.communicator
    heads = [block.ranks.compress(block.is_middle) for block in graph.blocks]
    ranks = np.sort(concatenate_arrays(heads), kind="stable")
    ranks = ranks.compress(np.diff(ranks, prepend=-1) > 0)
    lengths = graph.build_slot_index(ranks).gather(
        communicator, np.diff(to_numpy_array(graph.row_heads.offsets))
    )
    ranks, offsets = ranks.compress(lengths > 0), compute_offsets(lengths.compress(lengths > 0))
    batch_count = max(communicator.all_gather(int(offsets[-1]) // BATCH_EDGES + 1))
    for batch_ranks in split_at_offsets(
        ranks, offsets.searchsorted(np.linspace(0, offsets[-1], batch_count + 1))
    ):
        index = graph.build_slot_index(batch_ranks)
        rows = index.gather(communicator, graph.row_heads)
        values = index.gather(communicator, graph.row_values)
        yield _RowBatch(
            batch_ranks, *map(to_numpy_array, (rows.offsets, rows.values, values.values))
        )


def _build_scanner(
    kernel: Function, block: CsrBlock, totals: np.ndarray
) -> Callable[[_RowBatch], None]:
    """Return a function that adds the block's triangles through a batch's vertices to `totals`."""
    count = len(block.ranks)
    scratch = _Scratch(
        np.zeros(count, np.uint8),
        np.empty(count, block.values.dtype),
        np.empty(count, np.uint32),
        np.empty(block.max_row_length + 1, np.uint32),
    )
    return partial(kernel, block, scratch, totals)


def _find_local_index(block: CsrBlock, rank: Any) -> Any:
    """Return the position of `rank`, or -1 if the block does not have it."""
    ranks, bucket_offsets, shift = block.ranks, block.bucket_offsets, block.shift
    bucket = np.int64(rank) >> shift
    if bucket >= len(bucket_offsets) - 1:
        return -1
    low, high = np.int64(bucket_offsets[bucket]), np.int64(bucket_offsets[bucket + 1])
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if ranks[middle] <= rank else (low, middle)
    return low if low < high and (shift == 0 or ranks[low] == rank) else -1


def sum_corners(block: CsrBlock, scratch: _Scratch, totals: np.ndarray, batch: _RowBatch) -> None:
    """Template: intersect each fetched row with the local rows that have an edge to its vertex."""
    offsets, heads, values, head_offsets, tails, row_positions = block[1:7]
    is_marked, middle_values, marked, hits = scratch
    for row in range(len(batch.ranks)):
        middle = _find_local_index(block, batch.ranks[row])
        if middle < 0 or not block.is_middle[middle]:
            continue
        marked_count = 0
        for edge in range(batch.offsets[row], batch.offsets[row + 1]):
            vertex = _find_local_index(block, batch.heads[edge])
            if vertex >= 0:
                is_marked[vertex], middle_values[vertex] = 1, batch.values[edge]
                marked[marked_count] = vertex
                marked_count += 1
        for edge in range(np.int64(head_offsets[middle]), np.int64(head_offsets[middle + 1])):
            upcoming_row = np.int64(offsets[tails[min(edge + _PREFETCH_DISTANCE, len(tails) - 1)]])
            prefetch(heads, upcoming_row)
            prefetch(heads, upcoming_row + 16)
            prefetch(offsets, np.int64(tails[min(edge + 2 * _PREFETCH_DISTANCE, len(tails) - 1)]))
            tail, middle_position = tails[edge], np.uint64(row_positions[edge])
            row_start = offsets[tail]
            # Listing the hits without a branch is several times faster than testing each.
            hit_count = np.uint64(0)
            for position in range(middle_position):
                hits[hit_count] = position
                hit_count += np.uint64(is_marked[heads[row_start + np.uint64(position)]])
            if not hit_count:
                continue
            tail_middle = widen(values[row_start + middle_position])
            tail_total, middle_total = totals[tail], totals[middle]
            for hit in range(hit_count):
                top_edge = row_start + np.uint64(hits[hit])
                top = heads[top_edge]
                tail_top, middle_top = widen(values[top_edge]), widen(middle_values[top])
                tail_total += corner(tail_middle, tail_top, middle_top)
                middle_total += corner(tail_middle, middle_top, tail_top)
                totals[top] += corner(tail_top, middle_top, tail_middle)
            totals[tail], totals[middle] = tail_total, middle_total
        for marked_index in range(marked_count):
            is_marked[marked[marked_index]] = 0
