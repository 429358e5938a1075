"""Finds strong components on one worker, by Gabow's path-based depth-first search (2000)."""

from dataclasses import replace

import numpy as np

from pregel.layout.edge_chunk import EdgeChunk, concatenate_vertices
from pregel.layout.statistics import GraphStats
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays
from pregel_jit import no_alloc_kernel

_BYTES_PER_ELEMENT = 128  # for each edge and vertex: twice what gathering and solving them takes
_FINISHED = 2**32 - 1  # above every stack position


def fits_one_worker(stats: GraphStats) -> bool:
    element_count = stats.edge_count + stats.vertex_count
    return element_count < 2**31 and element_count * _BYTES_PER_ELEMENT <= stats.memory_limit


def solve_serially(shard: GraphShard, arrays: Arrays | None = None) -> Arrays:
    """A collective that replaces each -1 in the array "pivot" by its component's smallest member.

    It returns new arrays. Without `arrays`, it solves the whole graph.
    """
    communicator, vertices = shard.context.communicator, shard.vertices
    chunks = [replace(chunk, values={}) for chunk in shard.get_edge_chunks()]
    labels = vertices.global_indices
    if arrays:
        pivots = arrays["pivot"]
        is_unresolved = vertices.gather_for_chunks(shard.context, chunks, pivots < 0)
        chunks = [_select_subgraph(chunks.pop(0), flags) for flags in is_unresolved]
        labels = np.where(pivots < 0, labels, pivots)
    received = communicator.all_to_all([chunks, *[[]] * (communicator.size - 1)])
    members, member_labels = _label_members(shard, [part for each in received for part in each])
    index = vertices.build_index(communicator, members)
    labels[index.requested] = index.plan.send(communicator, member_labels)
    return {"pivot": labels}


def _select_subgraph(chunk: EdgeChunk, is_selected: np.ndarray) -> EdgeChunk:
    """Return the selected vertices of `chunk` with the edges among them."""
    indices = np.cumsum(is_selected, dtype=np.uint32) - np.uint32(1)
    is_kept = is_selected.take(chunk.src) & is_selected.take(chunk.dst)
    src, dst = (indices.take(endpoints[is_kept]) for endpoints in (chunk.src, chunk.dst))
    return EdgeChunk(src, dst, {}, chunk.global_indices[is_selected])


def _label_members(shard: GraphShard, chunks: list[EdgeChunk]) -> np.ndarray:
    """Return two rows: the vertices of components with several, and the smallest of each's."""
    allocate = shard.context.storage.allocate_scratch
    # The chunks' own numbering keeps neighbors close in memory, which id order need not. A vertex
    # that several chunks have uses one of its slots, and leaves the others without edges.
    global_indices, offsets = concatenate_vertices(chunks)
    slot_count, edge_count = len(global_indices), 0
    slots = np.arange(slot_count, dtype=np.uint32)
    if len(chunks) > 1:
        slot_by_vertex = allocate(shard.vertices.global_count, np.uint32)
        slot_by_vertex[global_indices] = slots
        slot_by_vertex.take(global_indices, out=slots, mode="wrap")
    scratch = allocate(5 * slot_count, np.uint32).reshape(5, slot_count)
    scratch[:2] = 0
    links = allocate(2 * sum(map(len, chunks)) + 2, np.uint32).reshape(-1, 2)
    for chunk, offset in zip(chunks, offsets, strict=False):
        edge_count = _link_edges(
            chunk.src, chunk.dst, slots[offset:], scratch[0], links, edge_count
        )
    output = np.empty((2, slot_count), np.int64)
    return output[:, : _search_components(links, scratch, global_indices, output)]


@no_alloc_kernel
def _link_edges(
    src: np.ndarray,
    dst: np.ndarray,
    slots: np.ndarray,
    first_edges: np.ndarray,
    links: np.ndarray,
    edge_count: int,
) -> int:
    """Prepend each edge to the linked list of its source, and return the new `edge_count`.

    A row of `links` has an edge's destination and the next edge. Edge 0 ends a list.
    """
    for row in range(len(src)):
        source, edge = slots[src[row]], np.uint64(edge_count + row + 1)
        links[edge, 0], links[edge, 1] = slots[dst[row]], first_edges[source]
        first_edges[source] = edge
    return edge_count + len(src)


@no_alloc_kernel
def _search_components(
    links: np.ndarray,
    scratch: np.ndarray,
    global_indices: np.ndarray,
    output: np.ndarray,
) -> int:
    """Fill `output` as `_label_members` returns it, and return its length.

    `scratch` has a row of `first_edges`, one of zeros, and three more. `stack` has the visited
    vertices without a component, and `positions` their indices in it plus one. `boundaries` has
    the position at which each possible component starts.
    """
    first_edges, positions, path = scratch[0], scratch[1], scratch[2]
    stack, boundaries = scratch[3], scratch[4]
    output_count = stack_size = boundary_count = 0
    for root in range(len(positions)):
        path[0], depth = root, int(positions[root] == 0 and first_edges[root] != 0)
        while depth:
            vertex = path[depth - 1]
            if not positions[vertex]:
                stack[stack_size] = vertex
                stack_size += 1
                positions[vertex] = boundaries[boundary_count] = stack_size
                boundary_count += 1
            edge = first_edges[vertex]
            if edge:
                target, first_edges[vertex] = links[edge, 0], links[edge, 1]
                if positions[target]:
                    while boundaries[boundary_count - 1] > positions[target]:
                        boundary_count -= 1
                elif first_edges[target]:  # or else it is a component of its own
                    path[depth] = target
                    depth += 1
                continue
            if boundaries[boundary_count - 1] == positions[vertex]:
                boundary_count -= 1
                start = np.int64(positions[vertex]) - 1
                positions[vertex] = _FINISHED
                if stack_size - start > 1:
                    label = global_indices[vertex]
                    for member in stack[start:stack_size]:
                        label = min(label, global_indices[member])
                    for member in stack[start:stack_size]:
                        positions[member] = _FINISHED
                        output[0, output_count] = global_indices[member]
                        output[1, output_count] = label
                        output_count += 1
                stack_size = int(start)
            depth -= 1
    return output_count
