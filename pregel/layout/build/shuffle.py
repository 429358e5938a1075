"""The edge shuffle, which sends each edge to the worker that holds its partition."""

import math
from itertools import chain, islice, pairwise, starmap

import numpy as np

from costmodel.memory import SHUFFLE_ROUND_BYTES
from pregel.layout.counting_sort import compute_key_offsets, sort_by_key, split_at_offsets
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.partition import compute_partition_offsets
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import allocate_lookup_table, discard_pages, release_freed_memory
from pregel.runtime.storage import ArrayStorage
from pregel_jit import no_alloc_kernel

_UNMAPPED = np.uint32(2**32 - 1)


def shuffle_edges(
    context: WorkerContext, assigned: list[tuple[EdgeChunk, np.ndarray]], partition_count: int
) -> list[list[EdgeChunk]]:
    """Return new chunks for each partition of this worker.

    `assigned` pairs each chunk with the partition of each of its edges. The list is emptied to free
    memory early, but the arrays are not modified.
    """
    pending = dict(enumerate(assigned))
    edge_count = sum(len(chunk) for chunk, _ in assigned)
    assigned.clear()
    release_freed_memory(edge_count)
    parts = context.thread_pool.map(
        lambda index: _split_chunk(context.storage, *pending.pop(index), partition_count),
        list(pending),
    )
    release_freed_memory(edge_count)
    offsets = compute_partition_offsets(partition_count, context.communicator.size)
    outgoing = [
        [(p - start, part[p]) for p in range(start, end) for part in parts if len(part[p])]
        for start, end in pairwise(offsets.tolist())
    ]
    headers = context.communicator.all_to_all(
        [[(position, list(chunk.values)) for position, chunk in pairs] for pairs in outgoing]
    )
    arrays = [[array for _, chunk in pairs for array in chunk.arrays] for pairs in outgoing]
    received = chain(*exchange_arrays(context, arrays))
    rank = context.communicator.rank
    partition_chunks: list[list[EdgeChunk]] = [[] for _ in range(offsets[rank], offsets[rank + 1])]
    for position, names in chain(*headers):
        src, dst, *values, global_indices = islice(received, 3 + len(names))
        chunk = EdgeChunk(src, dst, dict(zip(names, values, strict=True)), global_indices)
        partition_chunks[position].append(chunk)
    return partition_chunks


def exchange_arrays(
    context: WorkerContext, outgoing: list[list[np.ndarray]]
) -> list[list[np.ndarray]]:
    """Exchange contiguous arrays all-to-all, in rounds of about SHUFFLE_ROUND_BYTES.

    Consumes the arrays for other workers: their pages are released after each round, so no edge is
    held twice for long.
    """
    communicator = context.communicator

    def get_remote(by_worker: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
        return [
            [] if rank == communicator.rank else [array.reshape(-1) for array in arrays]
            for rank, arrays in enumerate(by_worker)
        ]

    sent_arrays = get_remote(outgoing)
    sent_bytes = sum(array.nbytes for array in chain(*sent_arrays))
    round_count = 1 + max(communicator.all_gather(sent_bytes)) // SHUFFLE_ROUND_BYTES
    if round_count == 1:
        return communicator.all_to_all(outgoing)

    def slice_arrays(arrays: list[np.ndarray], index: int) -> list[np.ndarray]:
        return [
            a[len(a) * index // round_count : len(a) * (index + 1) // round_count] for a in arrays
        ]

    def allocate_array(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return context.storage.allocate(math.prod(shape), dtype).reshape(shape)

    headers = [[(array.shape, array.dtype) for array in arrays] for arrays in outgoing]
    received = [
        outgoing[rank] if rank == communicator.rank else list(starmap(allocate_array, header))
        for rank, header in enumerate(communicator.all_to_all(headers))
    ]
    buffers = list(chain(*get_remote(received)))
    for round_index in range(round_count):
        sent = [slice_arrays(arrays, round_index) for arrays in sent_arrays]
        parts = communicator.all_to_all(sent)
        for part in chain(*sent):
            discard_pages(part)
        for buffer, part in zip(slice_arrays(buffers, round_index), chain(*parts), strict=True):
            buffer[:] = part
    return received


def _split_chunk(
    storage: ArrayStorage, chunk: EdgeChunk, assignment: np.ndarray, partition_count: int
) -> list[EdgeChunk]:
    """Return a new chunk for each partition, which lists only the vertices of its own edges."""
    offsets = compute_key_offsets(assignment, partition_count)

    def split_column(column: np.ndarray) -> list[np.ndarray]:
        return split_at_offsets(sort_by_key(column, assignment, offsets, storage), offsets)

    src, dst = split_column(chunk.src), split_column(chunk.dst)
    values = {name: split_column(column) for name, column in chunk.values.items()}
    new_indices = allocate_lookup_table(len(chunk.global_indices), np.uint32)
    new_indices.fill(_UNMAPPED)
    old_indices = np.empty(len(chunk.global_indices), np.uint32)
    parts = []
    for p in range(partition_count):
        vertex_count = _compact_indices(src[p], dst[p], new_indices, old_indices)
        global_indices = storage.retain(chunk.global_indices.take(old_indices[:vertex_count]))
        parts.append(EdgeChunk(src[p], dst[p], {n: values[n][p] for n in values}, global_indices))
    return parts


@no_alloc_kernel
def _compact_indices(
    src: np.ndarray, dst: np.ndarray, new_indices: np.ndarray, old_indices: np.ndarray
) -> int:
    """Renumber the endpoints in place from 0, list their `old_indices`, and return the count.

    `new_indices` is scratch space, which is all _UNMAPPED before and after.
    """
    count = 0
    for endpoints in (src, dst):
        for edge in range(len(endpoints)):
            old = endpoints[edge]
            if new_indices[old] == _UNMAPPED:
                new_indices[old] = count
                old_indices[count] = old
                count += 1
            endpoints[edge] = new_indices[old]
    for new in range(count):
        new_indices[old_indices[new]] = _UNMAPPED
    return count
