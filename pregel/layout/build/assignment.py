"""Runs a partitioner, which assigns each edge to a partition."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

import partitioners
from pregel.errors import MemoryLimitError, ProgramError
from pregel.layout.build.selection import EdgeSelection, select_all_edges
from pregel.layout.edge_chunk import BLOCK_EDGES, EdgeChunk
from pregel.layout.remote_index import SegmentedIndex
from pregel.layout.statistics import PartitioningSpec
from pregel.layout.vertex_table import Degrees, VertexTable
from pregel.runtime.communicator import Communicator
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import allocate_lookup_table, release_freed_memory
from pregel.units import format_bytes
from pregel_jit import compile_clock

_SLICE_EDGE_BYTES = 32  # for a partitioner that computes with NumPy on both endpoints' keys


class PartitionerProgramError(ProgramError, partitioners.PartitionerError):
    """A user's partitioner raised or returned a malformed assignment."""


class _PartitionerTeam:
    """A communicator under the names that cooperative partitioners are documented to use."""

    def __init__(self, communicator: Communicator) -> None:
        self.rank, self.size = communicator.rank, communicator.size
        self.exchange = communicator.all_to_all


def build_partitioner_inputs(
    context: WorkerContext, vertices: VertexTable, degrees: Degrees, chunks: list[EdgeChunk]
) -> list[partitioners.Edges]:
    """A collective that returns each chunk with the keys and degrees of its vertices."""
    communicator = context.communicator
    counts = np.array(communicator.all_gather((len(chunks), degrees.outgoing.sum())))
    first_chunk, first_edge = counts[: communicator.rank].sum(axis=0).tolist()
    chunk_count, edge_count = counts.sum(axis=0).tolist()
    index = SegmentedIndex.build(context, vertices.offsets, [c.global_indices for c in chunks])
    columns = {
        "keys": index.gather(vertices.keys),
        "out_degree": index.gather(degrees.outgoing),
        "in_degree": index.gather(degrees.incoming),
        "degree_before": index.gather(_compute_prefix_sums(degrees.outgoing, first_edge)),
    }

    def build_input(chunk_index: int, chunk: EdgeChunk) -> partitioners.Edges:
        return partitioners.Edges(
            src=chunk.src,
            dst=chunk.dst,
            numbers=chunk.global_indices,
            vertex_count=vertices.global_count,
            edge_count=edge_count,
            share=first_chunk + chunk_index,
            shares=chunk_count,
            **{name: parts[chunk_index] for name, parts in columns.items()},
        )

    return context.thread_pool.map(build_input, range(len(chunks)), chunks)


def can_assign_in_slices(partitioner: partitioners.Partitioner) -> bool:
    """Return whether `partitioner` gives the same result on any slices of a chunk."""
    return partitioners.is_stateless(partitioner) and not isinstance(
        partitioner, partitioners.Cooperative
    )


def assign_partitions(
    context: WorkerContext,
    vertices: VertexTable,
    degrees: Degrees,
    chunks: list[EdgeChunk],
    spec: PartitioningSpec,
    memory_limit: int,
) -> tuple[list[EdgeSelection], float]:
    """A collective. Return the edges of `chunks` by partition, and the partitioner's seconds."""
    if spec.partition_count == 1:
        return [EdgeSelection(chunk, 0) for chunk in chunks], 0.0

    def map_on_threads(function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        return context.thread_pool.map(lambda row: function(*row), zip(*columns, strict=True))

    def assign_chunks(inputs: list[partitioners.Edges]) -> list[np.ndarray]:
        return partitioners.assign_shares(
            spec.partitioner,
            inputs,
            spec.partition_count,
            team=_PartitionerTeam(context.communicator),
            map=map_on_threads,
            memory=memory_limit,
        )

    def assign_in_slices(chunk: EdgeChunk, edges: partitioners.Edges) -> np.ndarray:
        assignment = context.storage.allocate(len(chunk), np.uint16)
        size = max(
            BLOCK_EDGES, memory_limit // (_SLICE_EDGE_BYTES * context.thread_pool.thread_count)
        )
        for start in range(0, len(chunk), size):
            rows = slice(start, start + size)
            [assignment[rows]] = assign_chunks(
                [replace(edges, src=chunk.src[rows], dst=chunk.dst[rows])]
            )
        return assignment

    is_sliced = context.storage.is_spilling and can_assign_in_slices(spec.partitioner)
    if context.storage.is_spilling and not is_sliced:
        edge_count = max(context.communicator.all_gather(sum(map(len, chunks))))
        if (required_bytes := edge_count * _SLICE_EDGE_BYTES) > memory_limit:
            raise MemoryLimitError(
                f"the partitioner '{spec.partitioner.name}' is not stateless, so it cannot spill, "
                f"and needs {format_bytes(required_bytes)} on a worker; raise memory, or use dbh"
            )
    inputs = build_partitioner_inputs(
        context, vertices, degrees, [c[:0] for c in chunks] if is_sliced else chunks
    )
    start_time = compile_clock.get_time_excluding_compilation()
    try:
        assignments = (
            context.thread_pool.map(assign_in_slices, chunks, inputs)
            if is_sliced
            else assign_chunks(inputs)
        )
    except partitioners.PartitionerError as error:
        raise PartitionerProgramError(str(error)) from error
    except partitioners.PartitionerMemoryError as error:
        raise MemoryLimitError(str(error)) from None
    seconds = compile_clock.get_time_excluding_compilation() - start_time
    del inputs
    release_freed_memory(sum(map(len, chunks)))
    return select_all_edges(context, chunks, assignments, spec.partition_count), seconds


def _compute_prefix_sums(values: np.ndarray, first_sum: int) -> np.ndarray:
    sums = allocate_lookup_table(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    sums += first_sum
    return sums[:-1]
