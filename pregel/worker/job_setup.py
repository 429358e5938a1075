"""Prepares a job on a worker: compiles it, and builds its loop with the initial vertex columns."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from costmodel.thresholds import should_use_threads
from pregel.compiler.binding import BoundProgram
from pregel.compiler.codegen import get_program_kernels
from pregel.compiler.runtime_errors import translate_user_errors
from pregel.compiler.type_checks import check_program_types
from pregel.errors import InputError
from pregel.layout.build.receiver_layout import BY_RECEIVER, build_receiver_layout
from pregel.layout.csr import FORWARD_ONLY, EdgeDirections
from pregel.layout.ids import take_ids
from pregel.layout.partition import Layout, MasterColumn, build_empty_layout
from pregel.layout.statistics import LayoutStats, gather_layout_stats
from pregel.program import is_vertex_type
from pregel.runtime.communicator import Communicator, LocalCommunicator
from pregel.traversal.base import TraversalContext
from pregel.traversal.buffers import PartitionBuffers
from pregel.traversal.indexes import IndexedPartition
from pregel.worker.direct_messages import MasterLocations
from pregel.worker.edge_vectors import add_vectors_to_chunks, add_vectors_to_layout
from pregel.worker.forest_layout import build_forest_layout
from pregel.worker.graph_shard import GraphShard, IndexedLayout
from pregel.worker.job import Job, Snapshot, SparseColumn
from pregel.worker.message_router import MessageRouter
from pregel.worker.partition_executor import PartitionExecutor
from pregel.worker.superstep_loop import LoopStatus, SuperstepLoop
from pregel.worker.vertex_columns import compute_built_in_column, read_table_column
from pregel.worker.vertex_kernels import start_masters
from pregel_jit import compile_clock, is_cached


class SliceSummary(NamedTuple):
    """What a worker tells the driver after a time slice."""

    status: LoopStatus
    setup_seconds: float  # outside supersteps
    layout: LayoutStats | None = None  # a private layout that the slice started on
    layout_seconds: float = 0.0


type SliceResult = tuple[SuperstepLoop | dict[str, np.ndarray], SliceSummary]


def compile_program(bound: BoundProgram) -> BoundProgram:
    """Check and compile `bound` by running it on no vertices, so no superstep pays. Return it."""
    kernels = get_program_kernels(bound)
    if bound.debug or kernels.is_compiled:
        return bound
    if not is_cached(kernels.specialize(start_masters)):  # only checked programs reach the cache
        check_program_types(bound, kernels)
    communicator, layout = LocalCommunicator(), build_empty_layout(bound.receiver_edge_types)
    context = _build_traversal_context(
        bound, IndexedPartition(layout.partitions[0]), FORWARD_ONLY, 1
    )
    locations = _gather_locations(communicator, layout) if _needs_addresses(bound) else None
    PartitionExecutor(context, MessageRouter(communicator, layout), locations).warm_up()
    kernels.is_compiled = True
    return bound


def start_job(
    shard: GraphShard,
    job_fields: dict[str, Any],
    partition_count: int,
    inputs: dict[str, np.ndarray],
    snapshot: Snapshot | None,
    seconds: float,
    stop_superstep: int | None,
) -> SliceResult:
    """A collective that allocates a run, and then continues it as `continue_job` does.

    It first builds any private layout of the job, with at most `partition_count` partitions.
    """
    job, private_layout = Job(**job_fields), None
    start_time = compile_clock.get_time_excluding_compilation()
    if job.contracts_globally:
        with translate_user_errors(job.program.functions.values()):
            private_layout = build_forest_layout(shard, job.bound, _build_run_record(shard, job))
    elif job.has_private_layout:
        private_layout = get_receiver_layout(shard, job.bound, partition_count)
    layout_time = compile_clock.get_time_excluding_compilation()
    loop = build_superstep_loop(shard, job, private_layout, inputs, snapshot)
    setup_seconds = compile_clock.get_time_excluding_compilation() - layout_time
    value, summary = continue_job(loop, seconds, stop_superstep)
    summary = summary._replace(setup_seconds=summary.setup_seconds + setup_seconds)
    if private_layout:
        layout_seconds = layout_time - start_time
        summary = summary._replace(layout=private_layout.stats, layout_seconds=layout_seconds)
    return value, summary


def continue_job(loop: SuperstepLoop, seconds: float, stop_superstep: int | None) -> SliceResult:
    """A collective that runs supersteps, and returns `loop` or, at the end, the retained fields."""
    status = loop.run_supersteps(seconds, stop_superstep)
    start_time = compile_clock.get_time_excluding_compilation()
    if status.is_finished:
        loop.release_buffers()
    value = loop.gather_fields(loop.retained_fields) if status.is_finished else loop
    return value, SliceSummary(status, compile_clock.get_time_excluding_compilation() - start_time)


def get_receiver_layout(
    shard: GraphShard, bound: BoundProgram, partition_count: int
) -> IndexedLayout:
    """A collective that returns the layout for a program with `collect`. The latest is cached."""
    value_types, simple = bound.receiver_edge_types, bound.program.simple

    def build_layout() -> IndexedLayout:
        start_time = compile_clock.get_time_excluding_compilation()
        chunks = add_vectors_to_chunks(shard, shard.get_edge_chunks(), value_types)
        layout = build_receiver_layout(
            shard.context, shard.vertices, shard.degrees, chunks, partition_count,
            bound.directions, value_types, simple,
        )  # fmt: skip
        seconds = compile_clock.get_time_excluding_compilation() - start_time
        stats = gather_layout_stats(shard.context.communicator, layout, BY_RECEIVER, seconds)
        return IndexedLayout(layout, stats, shard.context.storage)

    version = bound.directions, simple, tuple(value_types), partition_count
    return shard.get_cached(BY_RECEIVER, build_layout, version)


def build_superstep_loop(
    shard: GraphShard,
    job: Job,
    private_layout: IndexedLayout | None,
    inputs: dict[str, np.ndarray],
    snapshot: Snapshot | None,
) -> SuperstepLoop:
    """A collective that allocates a run. `inputs` are columns of earlier results, in id order."""
    bound, context, communicator = job.bound, shard.context, shard.context.communicator
    indexed = private_layout or add_vectors_to_layout(shard, bound.edge_types)
    directions = FORWARD_ONLY if bound.mode.needs_receiver_layout else bound.directions
    layout, locations = indexed.layout, None
    if _needs_addresses(bound) and job.contracts_globally:
        addresses = np.arange(shard.vertices.global_count, dtype=np.uint32)
        locations = MasterLocations(context.storage.retain(addresses), layout.master_offsets)
    elif _needs_addresses(bound):
        locations = shard.get_cached("addresses", lambda: _gather_locations(communicator, layout))
    router = MessageRouter(communicator, layout)
    contexts = [
        _build_traversal_context(bound, partition, directions, communicator.size)
        for partition in indexed.partitions
    ]
    columns = {
        name: _get_input_column(shard, job, inputs, layout, contexts, name)
        for name in bound.input_fields
    }

    def build_executor(position: int) -> PartitionExecutor:
        contexts[position].buffers.load_masters(
            {n: parts[position] for n, parts in columns.items()}
        )
        return PartitionExecutor(contexts[position], router, locations)

    executors = list(_get_mapper(shard)(build_executor, range(len(contexts))))
    run = _build_run_record(shard, job)
    return SuperstepLoop(context, layout, job, executors, router, run, snapshot)


def _get_mapper(shard: GraphShard) -> Callable[..., Iterable[Any]]:
    """Return a `map` over partitions, which uses threads unless the graph is small."""
    is_large = should_use_threads(shard.stats.edge_count + shard.stats.vertex_count, 0)
    return shard.context.thread_pool.map if is_large else map


def _build_run_record(shard: GraphShard, job: Job) -> np.ndarray:
    """A collective that returns `run` with the vertex count and the parameters, as numbers."""
    run, communicator = np.zeros(1, job.program.run_type), shard.context.communicator
    run["vertex_count"] = shard.vertices.global_count
    for name, value in job.parameters.items():
        if not is_vertex_type(job.program.parameters[name]):
            run[name] = value
            continue
        ids = value if job.program.run_type[name].shape else [value]
        is_given, indices = [id_ is not None for id_ in ids], np.full(len(ids), -1)
        given_ids = list(itertools.compress(ids, is_given))
        indices[is_given] = shard.vertices.find_global_indices(communicator, given_ids)
        run[name] = indices
    return run


def _build_traversal_context(
    bound: BoundProgram, indexes: IndexedPartition, directions: EdgeDirections, worker_count: int
) -> TraversalContext:
    return TraversalContext(
        bound=bound,
        kernels=get_program_kernels(bound),
        indexes=indexes,
        buffers=PartitionBuffers.allocate(bound, indexes.partition, indexes.storage),
        directions=directions,
        worker_count=worker_count,
    )


def _needs_addresses(bound: BoundProgram) -> bool:
    return bool(bound.program.tell or bound.program.ask)


def _gather_locations(communicator: Communicator, layout: Layout) -> MasterLocations:
    addresses = layout.addresses.astype(
        np.uint32 if layout.master_offsets[-1] < 2**32 else np.int64
    )
    return MasterLocations(
        np.concatenate(communicator.all_gather(addresses)), layout.master_offsets
    )


def _get_input_column(
    shard: GraphShard,
    job: Job,
    inputs: dict[str, np.ndarray],
    layout: Layout,
    contexts: list[TraversalContext],
    name: str,
) -> Sequence[MasterColumn]:
    """Return the vertex column `name` for the masters of each partition."""
    communicator, bound = shard.context.communicator, job.bound

    def scatter_built_in() -> list[np.ndarray]:
        column = compute_built_in_column(shard, name, bound.directions)
        parts = layout.scatter_to_masters(communicator, column)
        return [shard.context.storage.retain(part[:]) for part in parts]

    if name in job.given:
        column = _densify_column(shard, name, job.given[name])
    elif name in inputs:
        column = inputs[name]
    elif name in shard.stats.column_types and job.program.vertex_table:
        column = read_table_column(shard, name)
    elif name == "number":
        return [p.global_indices[: p.master_count] for p in layout.partitions]
    elif not job.has_private_layout:
        return shard.get_cached(("master column", name), scatter_built_in, bound.directions)
    elif name == "degree" and bound.mode.needs_receiver_layout:  # which `simple` changes
        return list(_get_mapper(shard)(_count_incoming_edges, contexts))
    else:
        return scatter_built_in()
    dtype, shape = bound.state_type[name].base, bound.state_type[name].shape
    if column.shape[1:] != shape:
        raise InputError(
            f"the state field {name!r} has the shape {shape}, but its vertex column has "
            f"{column.shape[1:]}; declare the field with that shape, or rename one of them"
        )
    with np.errstate(invalid="ignore"):
        if dtype.kind != "f" and not np.array_equal(column.astype(dtype), column):
            raise InputError(
                f"the state field {name!r} is {dtype}, which cannot hold the values of its vertex "
                f"column of type {column.dtype}; declare the field with that type"
            )
    return layout.scatter_to_masters(communicator, column)


def _count_incoming_edges(context: TraversalContext) -> np.ndarray:
    offsets = context.get_csr_index(by_receiver=True).offsets
    return np.diff(offsets[: context.indexes.partition.master_count + 1])


def _densify_column(shard: GraphShard, name: str, sparse: SparseColumn) -> np.ndarray:
    """Return `sparse` for the owned vertices. Raises InputError if two keys are the same vertex."""
    vertices = shard.vertices
    rows = (
        vertices.find_global_indices(shard.context.communicator, sparse.ids) - vertices.first_index
    )
    is_owned = (rows >= 0) & (rows < len(vertices.ids))
    distinct_rows, counts = np.unique(rows[is_owned], return_counts=True)
    if (counts > 1).any():
        [vertex] = vertices.decode_ids(take_ids(vertices.ids, distinct_rows[counts > 1][:1]))
        raise InputError(
            f"the values for {name!r} list the vertex {vertex!r} twice, as text and as a number"
        )
    column = np.zeros(len(vertices.ids), sparse.dtype)
    column[rows[is_owned]] = sparse.values[is_owned]
    return column
