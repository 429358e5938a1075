"""The layout for programs that collect: all edges into a vertex are at its master."""

from dataclasses import replace
from itertools import chain, count, repeat

import numpy as np

from pregel.layout.build.assembly import assemble_layout
from pregel.layout.build.masters import prefers_edge_order, rank_by_key
from pregel.layout.build.selection import EdgeSelection, select_all_edges
from pregel.layout.build.shuffle import shuffle_edges
from pregel.layout.build.simplification import merge_parallel_edges, simplify_edges
from pregel.layout.counting_sort import compute_offsets
from pregel.layout.csr import EdgeDirections
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.partition import Layout, compute_partition_offsets
from pregel.layout.remote_index import SegmentedIndex
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.context import WorkerContext
from pregel.runtime.storage import ArrayStorage

BY_RECEIVER = "by-receiver"  # the partitioner's name in reports
_VERTEX_LOAD = 4  # in edges, for balancing


def build_receiver_layout(
    context: WorkerContext,
    vertices: VertexTable,
    degrees: Degrees,
    chunks: list[EdgeChunk],
    partition_count: int,
    directions: EdgeDirections,
    value_types: dict[str, np.dtype],
    simple: bool,
) -> Layout:
    """A collective that builds a layout with one edge for each direction that a message can take.

    No message then crosses between partitions. With `simple`, self-loops and parallel edges are
    dropped. The list `chunks` is emptied.
    """
    communicator, storage = context.communicator, context.storage
    # Range partitioning preserves the locality of the ids, or that of the edges' order.
    loads = degrees.incoming * directions.forward + degrees.outgoing * directions.backward
    loads += _VERTEX_LOAD
    positions: np.ndarray | slice = slice(None)
    if communicator.size == 1 < partition_count and prefers_edge_order(communicator, chunks):
        vertex_order = [chunk.global_indices for chunk in chunks]
        positions, _ = rank_by_key(communicator, np.zeros(len(loads), np.uint32), 1, vertex_order)
        loads[positions] = loads.copy()
    worker_offsets = compute_offsets(communicator.all_gather(loads.sum()))
    prefix_sums = compute_offsets(loads)[:-1] + worker_offsets[communicator.rank]
    master_partitions = prefix_sums * partition_count // max(worker_offsets[-1], 1)
    master_partitions = master_partitions.astype(np.uint16)[positions]

    def orient_edges(chunk: EdgeChunk) -> list[EdgeChunk]:
        return _orient_towards_receivers(storage, chunk, directions, value_types, simple)

    oriented = list(chain(*context.thread_pool.map(orient_edges, chunks)))
    chunks.clear()
    if simple and storage.is_spilling:
        oriented = simplify_edges(context, oriented, directed=True, combiner="sum")
    index = SegmentedIndex.build(context, vertices.offsets, [c.global_indices for c in oriented])
    assignments = context.thread_pool.map(
        EdgeChunk.take_by_destination, oriented, repeat(storage), index.gather(master_partitions)
    )
    del index
    if simple and not storage.is_spilling:  # parallel edges must meet before they are tiled
        assigned = list(zip(oriented, assignments, strict=True))
        del oriented, assignments
        first_id = compute_partition_offsets(partition_count, communicator.size)[communicator.rank]

        def merge_edges(position: int, parts: list[EdgeChunk]) -> EdgeSelection:
            chunk = merge_parallel_edges(parts or [EdgeChunk.allocate(0, value_types, 0)], "sum")
            return EdgeSelection(chunk, int(first_id) + position)

        selections = context.thread_pool.map(
            merge_edges, count(), shuffle_edges(context, assigned, partition_count)
        )
    else:
        selections = select_all_edges(context, oriented, assignments, partition_count)
        del oriented, assignments
    return assemble_layout(
        context,
        vertices,
        degrees,
        selections,
        partition_count,
        value_types,
        master_partitions=master_partitions,
    )


def _orient_towards_receivers(
    storage: ArrayStorage,
    chunk: EdgeChunk,
    directions: EdgeDirections,
    value_types: dict[str, np.dtype],
    simple: bool,
) -> list[EdgeChunk]:
    """Return a chunk of edges from sender to receiver for each direction."""

    def drop_self_loops(edges: EdgeChunk) -> EdgeChunk:
        return edges.map_blocks(storage, lambda block: block[block.src != block.dst])

    def add_direction(edges: EdgeChunk, is_forward: bool) -> EdgeChunk:
        values = dict(edges.values)
        if "forward" in value_types:
            values["forward"] = storage.allocate(len(edges), bool)
            values["forward"].fill(is_forward)
        return replace(edges, values={name: values[name] for name in value_types})

    chunk = replace(chunk, values={n: c for n, c in chunk.values.items() if n in value_types})
    chunk = drop_self_loops(chunk) if simple else chunk
    parts = [add_direction(chunk, True)] if directions.forward else []
    if directions.backward:
        back = drop_self_loops(chunk) if directions.undirected and not simple else chunk
        parts.append(
            add_direction(replace(back, src=back.dst, dst=back.src), directions.undirected)
        )
    return parts
