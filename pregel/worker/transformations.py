"""Collectives that make a new graph shard from another, with which it shares unchanged arrays."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.errors import InputError
from pregel.layout.build.ingest import VertexBatch
from pregel.layout.build.numbering import number_vertices
from pregel.layout.build.restriction import mask_induced_edges, restrict_chunk, restrict_layout
from pregel.layout.contraction import contract_chunks
from pregel.layout.counting_sort import compute_offsets
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.id_codec import get_side_column_name
from pregel.layout.id_matching import align_rows
from pregel.layout.ids import build_table, take_ids
from pregel.layout.remote_index import SegmentedIndex
from pregel.layout.statistics import gather_graph_stats, gather_layout_stats
from pregel.layout.vertex_table import VertexTable
from pregel.worker.edge_reader import open_edge_readers
from pregel.worker.graph_shard import GraphSchema, GraphShard, IndexedLayout
from pregel.worker.predicates import evaluate_predicate
from pregel.worker.shard_loading import renumber_chunks, split_into_batches
from pregel.worker.table_operations import number_labels
from pregel_jit import compile_clock

_BATCH_EDGES = 1 << 20  # each batch holds the GIL for about 0.3 ms


def filter_edges(shard: GraphShard, expression: pc.Expression, names: list[str]) -> GraphShard:
    """Keep the edges for which `expression`, which reads the columns `names`, is true."""
    context, parts = shard.context, shard.get_edge_parts()
    readers = open_edge_readers(shard, parts, names)
    edge_lists = [part if isinstance(part, EdgeChunk) else part.tiles for part in parts]
    masks = [context.storage.allocate(len(edges), bool) for edges in edge_lists]

    def evaluate_batch(batch: tuple[int, int]) -> None:
        index, start = batch
        edges, end = edge_lists[index], min(start + _BATCH_EDGES, len(masks[index]))
        edges = edges[start:end] if isinstance(edges, EdgeChunk) else edges.slice(start, end)
        masks[index][start:end] = evaluate_predicate(expression, readers[index].read(edges, start))

    batches = [(i, start) for i, m in enumerate(masks) for start in range(0, len(m), _BATCH_EDGES)]
    context.thread_pool.map(evaluate_batch, batches)
    return _restrict_shard(shard, masks, [part.global_indices for part in parts], shard.vertices)


def filter_vertices(shard: GraphShard, expression: pc.Expression, names: list[str]) -> GraphShard:
    """Keep the vertices for which `expression` is true, and the edges between them."""
    context, old = shard.context, shard.vertices
    communicator, parts = context.communicator, shard.get_edge_parts()
    columns = old.columns
    if not set(names) <= set(columns):
        columns = old.format_id_columns("id", old.ids) | columns
    table = build_table({name: columns[name] for name in names})
    rows = np.flatnonzero(evaluate_predicate(expression, table))
    offsets = compute_offsets(communicator.all_gather(len(rows)))
    vertices = replace(
        old,
        ids=take_ids(old.ids, rows),
        offsets=offsets,
        first_index=int(offsets[communicator.rank]),
        columns={name: take_ids(column, rows) for name, column in old.columns.items()},
        is_listed=old.is_listed[rows] if old.columns else old.is_listed,
    )
    new_indices = np.full(len(old.ids), -1)
    new_indices[rows] = vertices.global_indices
    old_indices = [part.global_indices for part in parts]
    part_indices = SegmentedIndex.build(context, old.offsets, old_indices).gather(new_indices)
    masks = context.thread_pool.map(
        lambda part, indices: mask_induced_edges(context, part, indices >= 0),
        parts,
        part_indices,
    )
    return _restrict_shard(shard, masks, part_indices, vertices)


def join_vertices(shard: GraphShard, table: pa.Table) -> GraphShard:
    """Add the value columns of all workers' `table`, matched by id."""
    old = shard.vertices
    columns, is_listed = align_rows(shard.context.communicator, old.codec, old.ids, table)
    vertices = replace(
        old,
        columns=old.columns | columns,
        is_listed=is_listed | old.is_listed if old.columns else is_listed,
    )
    vertex_types = {name: column.type for name, column in vertices.columns.items()}
    stats = replace(shard.stats, vertex_types=vertex_types)
    return replace(shard, vertices=vertices, stats=stats, _cache={})


def contract_vertices(shard: GraphShard, name: str) -> GraphShard:
    """Merge the vertices that have the same value in the column `name`, and sum edge weights."""
    context, old = shard.context, shard.vertices
    labels = old.columns[name]
    if (
        old.codec.is_bipartite
        and (sides := old.columns.get(get_side_column_name(name))) is not None
    ):
        labels = pa.StructArray.from_arrays([sides, labels], ["side", "id"])
    vertices, new_indices = number_labels(context, name, labels)
    if (new_indices < 0).any():
        [vertex] = old.decode_ids(take_ids(old.ids, np.flatnonzero(new_indices < 0)[:1]))
        raise InputError(
            f"the vertex column {name!r} is null for the vertex {vertex!r}; fill the nulls, or "
            f"drop those vertices with filter_vertices(pc.field({name!r}).is_valid())"
        )
    directed, weighted = shard.schema.directed, "weight" in shard.schema.edge_types
    chunks = renumber_chunks(shard, new_indices)
    chunks = contract_chunks(
        context, chunks, vertices.global_count, directed=directed, weighted=weighted
    )
    schema = GraphSchema(
        directed=directed,
        bipartite=False,
        edge_types={"weight": np.dtype(np.float64)},
        edge_combiner=None,
    )
    return GraphShard.build(context, schema, vertices, chunks, shard.stats.memory_limit)


def reverse_edges(shard: GraphShard) -> GraphShard:
    """Swap the endpoints of each edge. In a bipartite graph, that swaps the sides."""
    vertices = shard.vertices
    if vertices.codec.is_bipartite:
        batches, batch_rows = split_into_batches(vertices)
        batches = [VertexBatch(batch.ids, 1 - batch.side, batch.columns) for batch in batches]
        vertices, _, batch_indices = number_vertices(shard.context, [], batches, True)
        new_indices = np.empty(len(shard.vertices.ids), np.int64)
        new_indices[np.concatenate(batch_rows)] = np.concatenate(batch_indices)
        chunks = renumber_chunks(shard, new_indices)
    else:
        chunks = shard.get_edge_chunks()
    return _replace_edges(shard, vertices, [replace(c, src=c.dst, dst=c.src) for c in chunks])


def _replace_edges(shard: GraphShard, vertices: VertexTable, chunks: list[EdgeChunk]) -> GraphShard:
    built = GraphShard.build(
        shard.context, shard.schema, vertices, chunks, shard.stats.memory_limit
    )
    return replace(built, edge_attributes=shard.edge_attributes)


def _restrict_shard(
    shard: GraphShard,
    masks: list[np.ndarray],
    global_indices: list[np.ndarray],
    vertices: VertexTable,
) -> GraphShard:
    """Return the subgraph that the arguments describe, as `restrict_layout` defines them."""
    context, indexed = shard.context, shard.indexed_layout
    if indexed is None:
        chunks = shard.get_edge_chunks()
        chunks = context.thread_pool.map(
            partial(restrict_chunk, context), chunks, masks, global_indices
        )
        return _replace_edges(shard, vertices, chunks)
    communicator, start_time = context.communicator, compile_clock.get_time_excluding_compilation()
    layout, degrees = restrict_layout(context, indexed.layout, masks, global_indices, vertices)
    seconds = compile_clock.get_time_excluding_compilation() - start_time
    layout_stats = gather_layout_stats(communicator, layout, indexed.stats.partitioner, seconds)
    memory_limit = shard.stats.memory_limit
    return replace(
        shard,
        vertices=vertices,
        degrees=degrees,
        stats=gather_graph_stats(communicator, vertices, degrees, layout.partitions, memory_limit),
        chunks=None,
        indexed_layout=IndexedLayout(layout, layout_stats, shard.context.storage),
        _cache={},
    )
