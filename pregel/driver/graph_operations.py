"""The steps of a graph's lineage. Replaying them in order rebuilds it after a worker is lost."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from costmodel.memory import (
    WorkerFootprint,
    choose_storage,
    estimate_disk_bytes,
    estimate_layout_bytes,
    estimate_resident_bytes,
    estimate_run_bytes,
)
from costmodel.traits import ProgramTraits
from pregel.driver.cluster import Cluster
from pregel.driver.identity import CHECKPOINT_VERSION
from pregel.errors import InputError, MemoryLimitError
from pregel.io import Source
from pregel.layout import interning
from pregel.layout.statistics import GraphStats, LayoutStats, PartitioningSpec
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import get_available_memory
from pregel.runtime.pool import ClusterConfig
from pregel.runtime.storage import ArrayStorage
from pregel.worker.graph_checks import compute_fingerprint
from pregel.worker.graph_shard import GraphSchema, GraphShard, check_memory
from pregel.worker.shard_loading import WorkerSplits, append_to_shard, load_shard
from pregel.worker.spilling import configure_storage, spill_shard
from pregel.worker.worker import CONTEXT, Reference
from pregel_jit import has_cached_kernels

_SPILL_NOTE = "the edges do not fit in memory, so they spill to disk"


@dataclass(frozen=True)
class ShardSet:
    """A graph's shards on all workers, and what the driver knows of them."""

    reference: Reference
    schema: GraphSchema
    stats: GraphStats
    layout: LayoutStats | None  # None while the edges are unpartitioned
    is_spilled: bool
    spec: PartitioningSpec | None  # of `layout`, or else of the layout to build when one is needed
    edge_key: object = field(default_factory=object)  # equal for shards that share their edges

    def estimate_footprint(
        self, config: ClusterConfig, layout: LayoutStats | None
    ) -> WorkerFootprint:
        """Return what the most loaded worker holds under `layout`, or under one without mirrors."""
        stats, worker_count = self.stats, config.workers
        edge_count = stats.edge_count / worker_count
        vertex_count = replica_count = stats.vertex_count / worker_count
        if layout:
            edge_count = layout.sum_by_worker(layout.edge_counts).max()
            replica_count = layout.sum_by_worker(layout.replica_counts).max()
        return WorkerFootprint(
            edge_count=edge_count,
            vertex_count=vertex_count,
            replica_count=replica_count,
            chunk_vertex_count=stats.chunk_vertex_count,
            edge_value_bytes=self.schema.edge_value_bytes,
            id_bytes=stats.mean_id_bytes,
            remote_fraction=1 - 1 / worker_count,
            is_spilled=self.is_spilled,
        )

    def estimate_resident_bytes(self, config: ClusterConfig) -> float:
        """Return what an average worker keeps of these shards in memory between calls."""
        return estimate_resident_bytes(self.estimate_footprint(config, None), bool(self.layout))

    def reserve_memory(
        self,
        cluster: Cluster,
        footprint: WorkerFootprint,
        activity: str,
        traits: ProgramTraits | None = None,
    ) -> ShardSet:
        """Return these shards, spilled if they must be for a layout, or for a run with `traits`.

        Raises MemoryLimitError, which names `activity`, if `footprint` does not fit even then.
        """

        def estimate_bytes(sizes: WorkerFootprint) -> float:
            return estimate_run_bytes(sizes, traits) if traits else estimate_layout_bytes(sizes)

        required_bytes, memory_limit = estimate_bytes(footprint), self.stats.memory_limit
        if required_bytes <= memory_limit:
            return self
        spilled = replace(footprint, is_spilled=True)
        check_memory(min(required_bytes, estimate_bytes(spilled)), memory_limit, activity)
        return self.spill(cluster, estimate_disk_bytes(spilled, traits))

    def spill(self, cluster: Cluster, disk_bytes: float) -> ShardSet:
        """Return these shards with their edges on disk, where each needs `disk_bytes` in all."""
        cluster.progress.log_note(_SPILL_NOTE)
        return store_shards(cluster, self.spec, spill_shard, self.reference, disk_bytes)


class GraphOperation(Protocol):
    """One step of a graph's lineage, which is repeated to recover from a lost worker."""

    @property
    def sources(self) -> Sequence[Source]:
        """The sources of edges that it reads."""

    @property
    def paths(self) -> Sequence[str]:
        """The files, directories and globs that it depends on."""

    def build_shards(self, cluster: Cluster, parent: ShardSet | None) -> ShardSet:
        """Return new shards, leaving `parent` unchanged. Only the first step has no parent."""


def store_shards(
    cluster: Cluster,
    spec: PartitioningSpec | None,
    function: Callable[..., GraphShard],
    *arguments: object,
    each: Sequence[object] | None = None,
) -> ShardSet:
    """Store the shard that `function` returns on each worker. `spec` describes any layout of it."""
    reference, summaries = cluster.store_with_summary(
        _summarize_shard, function, *arguments, each=each
    )
    return ShardSet(reference, *summaries[0], spec)


@dataclass(eq=False)
class _SourceOperation:
    source: Source
    _fingerprint = None  # of the graph after the first read

    @property
    def sources(self) -> Sequence[Source]:
        return [self.source]

    @property
    def paths(self) -> Sequence[str]:
        return self.source.paths

    def _read_source(
        self,
        cluster: Cluster,
        spec: PartitioningSpec | None,
        function: Callable[..., GraphShard],
        *arguments: object,
    ) -> ShardSet:
        """Call `function` with each worker's splits. Raises InputError if a replay differs."""
        source, thread_count = self.source, cluster.config.threads
        split_count = cluster.config.workers * thread_count
        edges, vertices = source.get_edge_splits(split_count), source.get_vertex_splits(split_count)
        splits = [
            WorkerSplits(
                edges[start : start + thread_count],
                vertices[start : start + thread_count],
                source.estimated_edge_count // split_count,
            )
            for start in range(0, split_count, thread_count)
        ]
        with cluster.lend_cpus_after_loss():
            shards = store_shards(cluster, spec, function, *arguments, each=splits)
        if cluster.config.on_ray:  # in process no worker is lost, so no source is read again
            fingerprint = cluster.call(compute_fingerprint, shards.reference, CHECKPOINT_VERSION)[0]
            if self._fingerprint not in (None, fingerprint):
                raise InputError(
                    "a lost worker required the graph's input to be read again, and the input has "
                    "changed; load the graph again"
                )
            self._fingerprint = fingerprint
        return shards


@dataclass(eq=False)
class LoadSource(_SourceOperation):
    """Reads a source into a new graph."""

    schema: GraphSchema
    memory_limit: int | None  # of each worker; None for what is available
    spill_directory: str | None = None

    def build_shards(self, cluster: Cluster, parent: ShardSet | None) -> ShardSet:
        if not has_cached_kernels(interning):  # which every load uses
            cluster.progress.log_note("compiling kernels for this first run; later runs reuse them")
        edge_count = self.source.estimated_edge_count
        vertex_count = self.source.estimated_vertex_count
        activity = f"loading about {edge_count:,} edges"
        activity += f" and {vertex_count:,} vertices" * bool(vertex_count)
        footprint = WorkerFootprint(
            edge_count=edge_count / cluster.config.workers,
            vertex_count=vertex_count / cluster.config.workers,
            edge_value_bytes=self.schema.edge_value_bytes,
            remote_fraction=1 - 1 / cluster.config.workers,
        )

        def read_source(footprint: WorkerFootprint) -> ShardSet:
            if footprint.is_spilled:
                cluster.progress.log_note(_SPILL_NOTE)
            storage = ArrayStorage(self.spill_directory, footprint.is_spilled)
            context = cluster.store(
                configure_storage, CONTEXT, storage, estimate_disk_bytes(footprint)
            )
            return self._read_source(cluster, None, load_shard, context, self.schema, memory_limit)

        with cluster.ledger.time_stage("load", "loading"):
            memory_limit = resolve_memory_limit(cluster, self.memory_limit)
            footprint = choose_storage(footprint, memory_limit)
            check_memory(estimate_layout_bytes(footprint), memory_limit, activity)
            shards = None
            if not footprint.is_spilled:
                # The vertices, or more edges than were estimated, may still exceed the limit.
                with contextlib.suppress(MemoryLimitError):
                    shards = read_source(footprint)
            shards = shards or read_source(replace(footprint, is_spilled=True))
            footprint = shards.estimate_footprint(cluster.config, None)
            return shards.reserve_memory(cluster, footprint, "partitioning this graph")


@dataclass(eq=False)
class AppendSource(_SourceOperation):
    """Adds a source's edges and vertices to a graph."""

    def build_shards(self, cluster: Cluster, parent: ShardSet | None) -> ShardSet:
        assert parent is not None

        def append_edges(old: ShardSet, layout_spec: PartitioningSpec | None) -> ShardSet:
            return self._read_source(cluster, old.spec, append_to_shard, old.reference, layout_spec)

        return grow_shards(cluster, parent, self.source.estimated_edge_count, append_edges)


def grow_shards(
    cluster: Cluster,
    shards: ShardSet,
    added_count: int,
    append_edges: Callable[[ShardSet, PartitioningSpec | None], ShardSet],
) -> ShardSet:
    """Return what `append_edges` makes of `shards`, which spill if about `added_count` must.

    Its second argument is the spec of their layout, if they have one.
    """
    footprint = shards.estimate_footprint(cluster.config, None)
    edge_count = footprint.edge_count + added_count / cluster.config.workers
    footprint = replace(footprint, edge_count=edge_count)
    layout_spec = shards.spec if shards.layout else None
    with cluster.ledger.time_stage("load", "adding edges"):
        shards = shards.reserve_memory(cluster, footprint, f"adding about {added_count:,} edges")
        if not shards.is_spilled:
            with contextlib.suppress(MemoryLimitError):
                return append_edges(shards, layout_spec)
            shards = shards.spill(cluster, estimate_disk_bytes(replace(footprint, is_spilled=True)))
        return append_edges(shards, layout_spec)


def resolve_memory_limit(cluster: Cluster, memory_limit: int | None) -> int:
    """Return `memory_limit`, or else the memory that is available to every worker."""
    return memory_limit or min(cluster.call(_get_available_memory, CONTEXT))


def _summarize_shard(
    function: Callable[..., GraphShard], *arguments: object
) -> tuple[GraphShard, tuple[GraphSchema, GraphStats, LayoutStats | None, bool]]:
    shard = function(*arguments)
    layout = shard.indexed_layout.stats if shard.indexed_layout else None
    return shard, (shard.schema, shard.stats, layout, shard.context.storage.is_spilling)


def _get_available_memory(context: WorkerContext) -> int:
    return get_available_memory(context.communicator)
