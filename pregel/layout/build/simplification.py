"""Removes self-loops and merges parallel edges."""

from dataclasses import replace
from itertools import chain

import numpy as np

from pregel.layout.build.shuffle import shuffle_edges
from pregel.layout.counting_sort import compute_key_offsets, sort_by_key
from pregel.layout.edge_chunk import EdgeChunk, merge_chunks, store_chunks
from pregel.runtime.context import WorkerContext
from pregel_jit import no_alloc_kernel

EDGE_COMBINERS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}
_SPILLED_BUCKET_EDGES = 1 << 19


def simplify_edges(
    context: WorkerContext, chunks: list[EdgeChunk], directed: bool, combiner: str
) -> list[EdgeChunk]:
    """A collective that returns the edges of the simple graph, and empties the list `chunks`.

    `combiner` merges the values of parallel edges. An undirected edge starts at its smaller id.
    """
    communicator, storage, thread_pool = context.communicator, context.storage, context.thread_pool
    bucket_count = communicator.size * thread_pool.thread_count
    if storage.is_spilling:  # a bucket is merged in memory
        edge_count = sum(communicator.all_gather(sum(map(len, chunks))))
        bucket_count = min(max(bucket_count, edge_count // _SPILLED_BUCKET_EDGES), 2**16 - 1)

    def normalize_edges(block: EdgeChunk) -> EdgeChunk:
        block = block[block.src != block.dst]
        if directed:
            return block
        is_swapped = block.global_indices.take(block.src) > block.global_indices.take(block.dst)
        difference = (block.src ^ block.dst) * is_swapped
        return replace(block, src=block.src ^ difference, dst=block.dst ^ difference)

    def assign_buckets(chunk: EdgeChunk) -> tuple[EdgeChunk, np.ndarray]:
        chunk = chunk.map_blocks(storage, normalize_edges)
        buckets = (chunk.global_indices % bucket_count).astype(np.uint16)
        return chunk, chunk.take_by_destination(storage, buckets)

    def merge_buckets(group: list[list[EdgeChunk]]) -> EdgeChunk:
        merged = (merge_parallel_edges(bucket, combiner) for bucket in group)
        if not storage.is_spilling:
            return next(merged)
        return store_chunks(storage, merged, sum(map(len, chain(*group))))

    assigned = thread_pool.map(assign_buckets, chunks)
    chunks.clear()
    buckets = list(filter(None, shuffle_edges(context, assigned, bucket_count)))
    thread_count = thread_pool.thread_count
    groups = (buckets[start::thread_count] for start in range(min(thread_count, len(buckets))))
    return thread_pool.map(merge_buckets, groups)


def merge_parallel_edges(chunks: list[EdgeChunk], combiner: str) -> EdgeChunk:
    """Return one edge for each distinct (src, dst) in one or more `chunks`."""
    chunk = merge_chunks(chunks)
    vertex_count = len(chunk.global_indices)
    offsets = compute_key_offsets(chunk.dst, vertex_count)
    src = sort_by_key(chunk.src, chunk.dst, offsets)
    dst = np.empty_like(src)
    merged_indices = np.empty(len(src) if chunk.values else 0, np.int64)
    edge_count = _deduplicate_edges(offsets, src, dst, np.full(vertex_count, -1), merged_indices)
    values = {}
    for name, column in chunk.values.items():
        column = sort_by_key(column, chunk.dst, offsets)
        values[name] = np.zeros(edge_count, column.dtype)
        if combiner != "sum":
            values[name][merged_indices] = column
        with np.errstate(invalid="ignore"):  # the algorithm that reads a NaN rejects it
            EDGE_COMBINERS[combiner].at(values[name], merged_indices, column)
    return EdgeChunk(src[:edge_count], dst[:edge_count], values, chunk.global_indices)


@no_alloc_kernel
def _deduplicate_edges(
    offsets: np.ndarray,
    src: np.ndarray,
    dst: np.ndarray,
    last_edges: np.ndarray,
    merged_indices: np.ndarray,
) -> int:
    """Compact `src`, which is sorted by destination, fill `dst`, and return the distinct count.

    A non-empty `merged_indices` receives the new index of each old edge.
    """
    count = 0
    for target in range(len(offsets) - 1):
        row_start = count
        for edge in range(offsets[target], offsets[target + 1]):
            source = src[edge]
            if last_edges[source] < row_start:
                last_edges[source] = count
                src[count], dst[count] = source, target
                count += 1
            if len(merged_indices):
                merged_indices[edge] = last_edges[source]
    return count
