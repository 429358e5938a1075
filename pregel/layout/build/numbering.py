"""Gives each distinct id its global index by a distributed sample sort, and counts degrees."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from pregel.errors import InputError
from pregel.io import IdKind, get_common_id_type
from pregel.io.arrays import to_arrow_array
from pregel.io.source import get_numpy_dtype
from pregel.layout.build.ingest import InternedEdges, VertexBatch
from pregel.layout.column_builder import build_column
from pregel.layout.counting_sort import (
    compute_offsets,
    concatenate_arrays,
    split_at_offsets,
)
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.id_codec import IdCodec
from pregel.layout.ids import (
    cast_ids,
    compute_keys,
    search_ids,
    take_ids,
    to_numpy_array,
    to_numpy_type,
)
from pregel.layout.ranking import rank_distinct, rank_strings
from pregel.layout.remote_index import ExchangePlan, SegmentedIndex, find_segments, plan_exchange
from pregel.layout.value_hashing import hash_values
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.communicator import Communicator
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import allocate_lookup_table
from pregel_jit import no_alloc_kernel

type _SidedIds = list[tuple[pa.Array | None, int]]

_SAMPLES_PER_WORKER = 1024
_SIGN_BIT = np.int64(-(2**63))


def number_vertices(
    context: WorkerContext,
    edge_lists: list[InternedEdges],
    vertex_batches: list[VertexBatch],
    bipartite: bool,
    existing_types: tuple[pa.DataType, ...] = (),
) -> tuple[VertexTable, list[EdgeChunk], list[np.ndarray]]:
    """Return the vertex table, the edges as chunks, and each vertex batch's global indices.

    `existing_types` are the id types of a graph that is being extended, which must be preserved.
    In a bipartite graph, this overwrites the `dst` arrays of `edge_lists`.
    """
    communicator = context.communicator
    sided_ids: _SidedIds = [(ids, side) for e in edge_lists for side, ids in enumerate(e.ids)]
    sided_ids += [(batch.ids, batch.side) for batch in vertex_batches]
    types = _choose_id_types(communicator, sided_ids, existing_types)
    codec = IdCodec(types[: 1 + bipartite])
    stored_ids = []
    for ids, side in sided_ids:
        ids = pa.nulls(0, types[side]) if ids is None else cast_ids(ids, types[side])
        stored_ids.append(codec.encode(ids, side))
    owned_ids, offsets, ranks = _rank_ids(context, stored_ids)
    global_indices = iter(ranks)

    chunks = []
    for edges in edge_lists:
        by_side = [next(global_indices) for _ in edges.ids]
        if bipartite:
            np.add(edges.dst, np.uint32(len(by_side[0])), out=edges.dst)
        chunks.append(EdgeChunk(edges.src, edges.dst, edges.values, concatenate_arrays(by_side)))
    vertices = VertexTable(
        ids=owned_ids,
        offsets=offsets,
        first_index=int(offsets[communicator.rank]),
        codec=codec,
        columns={},
        is_listed=np.empty(0, bool),
    )
    batch_indices = list(global_indices)
    vertices = _attach_columns(communicator, vertices, vertex_batches, batch_indices)
    return vertices, chunks, batch_indices


def count_degrees(
    context: WorkerContext,
    vertices: VertexTable,
    chunks: list[EdgeChunk],
    counted: Sequence[tuple[np.ndarray, Degrees]] = (),
) -> Degrees:
    """Count the edges of each chunk by endpoint, and sum the counts at the vertices' owners.

    `counted` has the global indices and the degrees of vertices in further edges.
    """
    edge_count = sum(context.communicator.all_gather(sum(map(len, chunks))))
    dtype: DTypeLike = np.uint32 if edge_count < 2**32 and not counted else np.int64

    def count_in_chunk(chunk: EdgeChunk) -> list[np.ndarray]:
        counts = [allocate_lookup_table(len(chunk.global_indices), dtype) for _ in Degrees._fields]
        for endpoints, degrees in zip((chunk.src, chunk.dst), counts, strict=False):
            _count_endpoints(endpoints, np.zeros(len(degrees), np.uint8), degrees)
        _count_self_loops(chunk.src, chunk.dst, counts[-1])
        return counts

    counts = context.thread_pool.map(count_in_chunk, chunks) + [list(d) for _, d in counted]
    indices = [chunk.global_indices for chunk in chunks] + [indices for indices, _ in counted]
    return sum_degrees(context, vertices, indices, counts, dtype)


def sum_degrees(
    context: WorkerContext,
    vertices: VertexTable,
    global_indices: list[np.ndarray],
    part_counts: list[list[np.ndarray]],
    dtype: DTypeLike,
) -> Degrees:
    """Sum each part's three counts for its vertices at their owners. Empties the count lists."""

    def sum_counts(received: list[np.ndarray]) -> np.ndarray:
        degrees = context.storage.allocate(index.local_size, np.int64)
        degrees[:] = index.sum_received(received, dtype)
        received.clear()
        return degrees

    index = SegmentedIndex.build(context, vertices.offsets, global_indices)
    received = [index.send([counts.pop(0) for counts in part_counts], dtype) for _ in range(3)]
    return Degrees(*context.thread_pool.map(sum_counts, received))


def _choose_id_types(
    communicator: Communicator, sided_ids: _SidedIds, existing_types: tuple[pa.DataType, ...]
) -> tuple[pa.DataType, pa.DataType]:
    """Return, for each side, the type that holds the ids of all workers."""
    local_kinds = []
    for ids, side in sided_ids:
        if ids is not None and existing_types:
            ids = _cast_if_lossless(ids, existing_types[side]) if len(ids) else None
        if ids is not None:
            local_kinds.append((IdKind.of(ids), side))
    kinds = [pair for pairs in communicator.all_gather(local_kinds) for pair in pairs]
    src_type, dst_type = (
        get_common_id_type(kind for kind, kind_side in kinds if kind_side == side)
        for side in (0, 1)
    )
    for old, new in zip(existing_types, (src_type, dst_type), strict=False):
        if not _keeps_values(old, new):
            raise InputError(
                f"the graph's ids are {old}, and the new edges would turn them into {new}; give "
                "the new ids the graph's type, or load all edges together"
            )
    return src_type, dst_type


def _keeps_values(old: pa.DataType, new: pa.DataType) -> bool:
    if pa.types.is_struct(old):
        return all(_keeps_values(a.type, b.type) for a, b in zip(old, new, strict=True))
    return old == new or (pa.types.is_integer(old) and pa.types.is_integer(new))


def _cast_if_lossless(ids: pa.Array, id_type: pa.DataType) -> pa.Array:
    """Return integer `ids` in the integer type `id_type` if all of them fit, else unchanged."""
    if pa.types.is_integer(ids.type) and pa.types.is_integer(id_type):
        values, limits = to_numpy_array(ids), np.iinfo(to_numpy_type(id_type))
        if limits.min <= int(values.min()) and int(values.max()) <= limits.max:
            return ids.cast(id_type)
    return ids


def _rank_ids(
    context: WorkerContext, id_arrays: list[pa.Array]
) -> tuple[pa.Array, np.ndarray, list[np.ndarray]]:
    """Return this worker's range of the distinct ids, all ranges' offsets, and each id's rank.

    The arrays have one type, and there is at least one. Empties the list.
    """
    communicator, id_type = context.communicator, id_arrays[0].type
    sizes, is_integer = list(map(len, id_arrays)), pa.types.is_integer(id_type)
    parts = list(map(_to_ordered_keys, id_arrays)) if is_integer else list(id_arrays)
    id_arrays.clear()
    if communicator.size > 1:
        plan, received = _send_to_owners(context, parts)
        parts = [received]
        del received
    if is_integer:
        keys, ranks = rank_distinct(parts, context.thread_pool)
        sorted_ids = _from_ordered_keys(context.storage.retain(keys), id_type)
    else:
        sorted_ids, ranks = rank_strings(parts, context.thread_pool)
        sorted_ids = build_column(id_type, [sorted_ids], context.storage)
    parts.clear()
    offsets = compute_offsets(communicator.all_gather(len(sorted_ids)))

    def add_offset(local_ranks: np.ndarray) -> np.ndarray:
        output = context.storage.allocate(len(local_ranks), np.int64)
        return np.add(local_ranks, offsets[communicator.rank], out=output)

    ranks = context.thread_pool.map(add_offset, ranks)
    if communicator.size > 1:
        replies = plan.reply(communicator, ranks.pop())
        ranks = split_at_offsets(replies, compute_offsets(sizes))
    return sorted_ids, offsets, ranks


def _to_ordered_keys(ids: pa.Array) -> np.ndarray:
    """Return integer ids as int64 keys that sort alike."""
    keys = compute_keys(ids)
    return keys ^ _SIGN_BIT if ids.type == pa.uint64() else keys


def _from_ordered_keys(keys: np.ndarray, id_type: pa.DataType) -> pa.Array:
    if id_type == pa.uint64():
        return to_arrow_array(np.bitwise_xor(keys, _SIGN_BIT, out=keys).view(np.uint64))
    return to_arrow_array(keys.astype(to_numpy_type(id_type), copy=False))


def _send_to_owners[T: (np.ndarray, pa.Array)](
    context: WorkerContext, parts: list[T]
) -> tuple[ExchangePlan, T]:
    """Send ids or their keys to the workers, in ranges that divide a sample equally.

    Return the plan for replies, and what this worker received. Empties the list `parts`.
    """
    communicator, is_numpy = context.communicator, isinstance(parts[0], np.ndarray)
    column = (
        concatenate_arrays(parts, storage=context.storage) if is_numpy else pa.concat_arrays(parts)
    )
    parts.clear()
    ids = to_arrow_array(column) if is_numpy else column
    total_count = sum(communicator.all_gather(len(ids)))
    stride = max(1, total_count // (_SAMPLES_PER_WORKER * communicator.size))
    samples = communicator.all_gather(take_ids(ids, np.arange(0, len(ids), stride)))
    sample = pa.concat_arrays(samples).sort()
    quantiles = np.arange(1, communicator.size) * len(sample) // communicator.size
    splitters = take_ids(sample, quantiles) if len(sample) else sample
    if is_numpy:
        owners = find_segments(np.r_[-(2**63), to_numpy_array(splitters), 2**63 - 1], column)
    else:
        owners = search_ids(splitters, ids)
    return plan_exchange(communicator, column, owners, context.storage)


def _attach_columns(
    communicator: Communicator,
    vertices: VertexTable,
    batches: list[VertexBatch],
    batch_indices: list[np.ndarray],
) -> VertexTable:
    """Return `vertices` with the columns of `batches`, sent to the owners of their rows."""
    local_types = {(name, c.type) for batch in batches for name, c in batch.columns.items()}
    column_types = set().union(*communicator.all_gather(local_types))
    if not column_types:
        return vertices
    pairs = [pair for pair in zip(batches, batch_indices, strict=True) if pair[0].columns]
    index = vertices.build_index(communicator, concatenate_arrays([i for _, i in pairs]))
    rows = np.full(index.local_size, -1)
    rows[index.requested] = np.arange(len(index.requested))
    is_listed, columns = rows >= 0, {}
    for name in sorted({name for name, _ in column_types}):
        arrow_type = get_common_value_type({t for other, t in column_types if other == name})
        parts = [
            batch.columns[name].cast(arrow_type, safe=False)
            if name in batch.columns
            else pa.nulls(len(batch.ids), arrow_type)
            for batch, _ in pairs
        ]
        values = index.plan.send(communicator, pa.concat_arrays([pa.nulls(0, arrow_type), *parts]))
        columns[name] = values.take(to_arrow_array(np.maximum(rows, 0), ~is_listed))
        if len(values) > np.count_nonzero(is_listed):
            _check_duplicate_rows(vertices, name, values, rows[index.requested], index.requested)
    return replace(vertices, columns=columns, is_listed=is_listed)


def get_common_value_type(types: set[pa.DataType]) -> pa.DataType:
    """Return the type of a column whose batches have `types`, as blocks of a text file may."""
    first = min(types, key=str)
    if all(type_ == first for type_ in types):  # equal list types may hash differently
        return first
    if all(map(get_numpy_dtype, types)):
        return pa.from_numpy_dtype(np.result_type(*map(to_numpy_type, types)))
    if any(map(pa.types.is_nested, types)):
        names = " and ".join(sorted(map(str, types)))
        raise InputError(f"a vertex column has the types {names}; give all its parts one type")
    return pa.large_string()


def _check_duplicate_rows(
    vertices: VertexTable, name: str, values: pa.Array, last_rows: np.ndarray, owners: np.ndarray
) -> None:
    """Raise InputError unless each value equals that of the last row for the same vertex."""
    is_missing = to_numpy_array(pc.is_null(values, nan_is_null=True))
    numbers = to_numpy_array(values) if get_numpy_dtype(values.type) else hash_values(values)
    differs = (is_missing != is_missing[last_rows]) | (
        ~is_missing & (numbers != numbers[last_rows])
    )
    if differs.any():
        [vertex] = vertices.decode_ids(take_ids(vertices.ids, owners[differs][:1]))
        raise InputError(
            f"the vertex table lists {vertex!r} twice, with different values of {name!r}"
        )


@no_alloc_kernel
def _count_endpoints(endpoints: np.ndarray, low_bytes: np.ndarray, degrees: np.ndarray) -> None:
    """Count in `low_bytes`, of which more stay in cache, and carry into `degrees`."""
    for vertex in endpoints:
        low_bytes[vertex] += 1
        if not low_bytes[vertex]:
            degrees[vertex] += 256
    for vertex in range(len(degrees)):
        degrees[vertex] += low_bytes[vertex]


@no_alloc_kernel
def _count_self_loops(src: np.ndarray, dst: np.ndarray, counts: np.ndarray) -> None:
    for edge in range(len(src)):
        if src[edge] == dst[edge]:
            counts[src[edge]] += 1
