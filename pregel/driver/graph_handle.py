"""The driver's handle to one distributed graph."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from weakref import WeakSet

from costmodel.memory import (
    WorkerFootprint,
    estimate_disk_bytes,
    estimate_layout_bytes,
    estimate_run_bytes,
)
from costmodel.traits import ProgramTraits
from pregel.driver.cluster import Cluster
from pregel.driver.distributed_value import DistributedValue
from pregel.driver.graph_operations import GraphOperation, ShardSet, store_shards
from pregel.io import Source
from pregel.layout.statistics import GraphStats, LayoutStats, PartitioningSpec
from pregel.runtime.pool import ClusterConfig
from pregel.worker.graph_shard import GraphSchema, GraphShard, LayoutMemoryError
from pregel.worker.worker import Reference

_FREED = Reference(0, generation=-1)


class GraphHandle:
    """A graph whose vertices and edges never change; only its layout does.

    After the loss of a worker, it rebuilds its shards by replaying `lineage`. Methods that reach
    the workers must be called within `Cluster.run_with_recovery`.
    """

    def __init__(
        self, cluster: Cluster, operation: GraphOperation, parent: GraphHandle | None = None
    ) -> None:
        """Apply `operation` to `parent`, whose shards must be valid."""
        self.cluster, self._parent = cluster, parent
        self.lineage: tuple[GraphOperation, ...] = (*(parent.lineage if parent else ()), operation)
        self._shards: ShardSet = operation.build_shards(cluster, parent._shards if parent else None)
        self._query_results: dict[tuple[object, ...], object] = {}
        # Results refer to the vertex table alone, so the edges can be freed while they live.
        self.vertices = DistributedValue(cluster, self._store_vertex_table)
        self._pinned_vertices = self.vertices.materialize()
        self._related: WeakSet[GraphHandle] = parent._related if parent else WeakSet()
        self._related.add(self)  # the graphs of one `load`, which share its memory limit

    @property
    def schema(self) -> GraphSchema:
        return self._shards.schema

    @property
    def stats(self) -> GraphStats:
        return self._shards.stats

    @property
    def is_spilled(self) -> bool:
        return self._shards.is_spilled

    @property
    def spec(self) -> PartitioningSpec | None:
        """How the graph was last partitioned, even if the workers have lost that layout."""
        return self._shards.spec

    @property
    def layout(self) -> LayoutStats | None:
        """The layout that the workers hold, if they hold one."""
        return self._shards.layout if self.cluster.is_valid(self._shards.reference) else None

    @property
    def sources(self) -> list[Source]:
        return [source for operation in self.lineage for source in operation.sources]

    @property
    def input_paths(self) -> tuple[str, ...]:
        return tuple(path for operation in self.lineage for path in operation.paths)

    def get_shard(self) -> Reference:
        """Return a reference to each worker's `GraphShard`, rebuilding the shards if necessary."""
        if not self.cluster.is_valid(self._shards.reference):
            ancestor = self._parent  # the nearest one that is in use, so it is rebuilt only once
            while ancestor and ancestor._shards.reference is _FREED:
                ancestor = ancestor._parent
            shards = None
            if ancestor:
                ancestor.get_shard()
                shards = ancestor._shards
            for operation in self.lineage[len(ancestor.lineage) if ancestor else 0 :]:
                shards = operation.build_shards(self.cluster, shards)
            assert shards is not None
            self._shards = shards if shards.layout else replace(shards, spec=self.spec)
        return self._shards.reference

    def query_shards[R](self, function: Callable[..., R], *arguments: object) -> R:
        """Return `function(shard, *arguments)`, which is cached, and so must not depend on layout.

        It must return the same value on every worker, and the arguments must be hashable.
        """
        key = function, *arguments
        if key not in self._query_results:
            self._query_results[key] = self.cluster.call(function, self.get_shard(), *arguments)[0]
        return self._query_results[key]  # type: ignore[return-value]

    def ensure_layout(self, spec: PartitioningSpec) -> LayoutStats:
        """Partition the graph by `spec`, unless it is so partitioned already."""
        self.get_shard()
        return self.layout if self.layout and spec == self.spec else self.build_layout(spec)

    def build_layout(self, spec: PartitioningSpec, *, keep_chunks: bool = False) -> LayoutStats:
        """Replace the layout. `keep_chunks` keeps the edge lists, as input for further layouts."""

        def partition_shards() -> ShardSet:
            arguments = self.get_shard(), spec, keep_chunks
            return store_shards(self.cluster, spec, GraphShard.partition, *arguments)

        with self.cluster.progress.track_activity(f"partitioning with {spec}"):
            self.get_shard()
            self._spill_other_graphs(estimate_layout_bytes(self.estimate_footprint()))
            shards = None
            if not self.is_spilled:
                with contextlib.suppress(LayoutMemoryError):  # mirrors are known only by now
                    shards = partition_shards()
            if not (shards or self.is_spilled):
                footprint = replace(self.estimate_footprint(), is_spilled=True)
                self._shards = self._shards.spill(self.cluster, estimate_disk_bytes(footprint))
            self._shards = shards = shards or partition_shards()
        assert shards.layout is not None
        return shards.layout

    def reserve_memory(
        self, layout: LayoutStats | None, traits: ProgramTraits, activity: str
    ) -> None:
        """Spill the edges if a run needs that. Raises MemoryLimitError if it cannot fit even so."""
        self.get_shard()
        footprint = self.estimate_footprint(layout)
        self._shards = self._shards.reserve_memory(self.cluster, footprint, activity, traits)
        if len(self._related) > 1:
            self._spill_other_graphs(estimate_run_bytes(self.estimate_footprint(layout), traits))

    def derive(self, operation: GraphOperation) -> GraphHandle:
        """Return the graph that `operation` makes from this one, which is unchanged."""
        self.get_shard()
        self._spill_other_graphs(2 * self._shards.estimate_resident_bytes(self.cluster.config))
        return GraphHandle(self.cluster, operation, self)

    def fork(self) -> GraphHandle:
        """Return a handle to the same graph, whose layouts and caches do not affect this one."""
        reference, fork = self.cluster.store(GraphShard.fork, self.get_shard()), copy.copy(self)
        fork._shards = replace(self._shards, reference=reference)
        return fork

    def free_shards(self) -> None:
        """Release the edges. The lineage rebuilds them if a result must be recomputed."""
        self._shards = replace(self._shards, reference=_FREED)
        self._pinned_vertices = _FREED

    def estimate_footprint(
        self,
        layout: LayoutStats | None = None,
        stats: GraphStats | None = None,
        config: ClusterConfig | None = None,
    ) -> WorkerFootprint:
        """Return what the most loaded worker holds under `layout`, or under one without mirrors.

        `stats` and `config` describe a hypothetical graph and cluster instead of the actual ones.
        """
        shards = replace(self._shards, stats=stats, is_spilled=False) if stats else self._shards
        return shards.estimate_footprint(config or self.cluster.config, layout)

    def _spill_other_graphs(self, required_bytes: float) -> None:
        """Spill the other graphs of this `load`, largest first, until `required_bytes` more fit."""
        cluster, by_edge_key = self.cluster, defaultdict(list)
        for graph in self._related:
            if cluster.is_valid(graph._shards.reference) and not graph.is_spilled:
                by_edge_key[graph._shards.edge_key].append(graph)
        by_edge_key.pop(self._shards.edge_key, None)
        sizes = {
            key: graphs[0]._shards.estimate_resident_bytes(cluster.config)
            for key, graphs in by_edge_key.items()
        }
        while sizes and required_bytes + sum(sizes.values()) > self.stats.memory_limit:
            key = max(sizes, key=sizes.__getitem__)
            for graph in by_edge_key[key]:
                graph._shards = graph._shards.spill(cluster, sizes[key])
            del sizes[key]

    def _store_vertex_table(self) -> Reference:
        self._pinned_vertices = self.cluster.store(attrgetter("vertices"), self.get_shard())
        return self._pinned_vertices
