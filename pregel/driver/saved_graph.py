"""The driver's side of saving a graph, and the lineage step that opens a saved one."""

import secrets
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import attrgetter

import numpy as np
import pyarrow as pa
from pyarrow import fs

import partitioners
from costmodel.memory import WorkerFootprint, choose_storage
from pregel.driver.cluster import Cluster
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.graph_operations import ShardSet, grow_shards, resolve_memory_limit, store_shards
from pregel.driver.transformations import check_appendable
from pregel.errors import InputError
from pregel.io import ReadOptions, Source
from pregel.io.arrays import to_packed_type
from pregel.io.options import format_option
from pregel.io.part_directory import StagedDirectory
from pregel.io.paths import format_error
from pregel.io.saved_graph import SAVED_GRAPH_FORMAT, Manifest, SavedGraph, StoredEdgeColumn
from pregel.io.source import Scan
from pregel.layout.edge_attributes import ATTRIBUTE_ROW
from pregel.layout.statistics import PartitioningSpec
from pregel.runtime.storage import ArrayStorage
from pregel.worker.graph_shard import GraphSchema
from pregel.worker.saved_graph.reader import open_shard
from pregel.worker.saved_graph.writer import write_shard
from pregel.worker.shard_loading import append_to_shard
from pregel.worker.spilling import configure_storage
from pregel.worker.worker import CONTEXT, Reference


def save_graph(graph: GraphHandle, path: str) -> None:
    """Have the workers write `graph`, which has a layout, and then commit it with its manifest."""
    spec, layout, schema = graph.spec, graph.layout, graph.schema
    assert spec and layout
    with StagedDirectory(path, SAVED_GRAPH_FORMAT) as directory:
        name_pattern = directory.get_part(f"{secrets.token_hex(4)}.arrow")
        shards = graph.cluster.call(write_shard, graph.get_shard(), name_pattern)
        id_schema = pa.schema(zip(("src", "dst"), graph.stats.id_types, strict=False))
        built_in = partitioners.get_built_in(layout.partitioner)
        directory.manifest = Manifest(
            directed=schema.directed,
            simplify=schema.edge_combiner,  # type: ignore[arg-type]
            id_schema=id_schema.serialize().to_pybytes(),
            edge_columns=[_describe_edge_column(*item) for item in schema.edge_types.items()],
            partitioner=layout.partitioner,
            is_built_in_partitioner=built_in is not None and spec.partitioner == built_in,
            partition_seconds=layout.seconds,
            vertices=[shard.vertices for shard in shards],
            edge_attributes=[shard.edge_attributes for shard in shards if shard.edge_attributes],
            partitions=[partition for shard in shards for partition in shard.partitions],
        ).to_document()


@dataclass(frozen=True)
class _UnavailablePartitioner:
    """Stands for a saved graph's custom partitioner, whose code is not saved, on added edges."""

    saved_name: str
    stateless = True

    @property
    def name(self) -> str:
        """The name under which reports list a layout that this has built or extended."""
        return self.saved_name.removesuffix(" or dbh") + " or dbh"

    def assign(self, edges: partitioners.Edges, partitions: int) -> np.ndarray:
        return partitioners.DegreeBasedHashing().assign(edges, partitions)


class OpenSavedGraph:
    """Maps the files of a saved graph. After the loss of a worker, it maps the same files again."""

    def __init__(
        self,
        saved: SavedGraph,
        options: ReadOptions,
        edge_combiner: str | bool,
        memory_limit: int | None,
        spill_directory: str | None,
        keep_layout: bool,
    ) -> None:
        """Raises InputError if `options` or `edge_combiner` would change the saved graph."""
        manifest = saved.manifest
        self.saved, self._keep_layout = saved, keep_layout
        self.memory_limit, self._spill_directory = memory_limit, spill_directory
        self._id_types = _read_id_types(saved)
        edge_types = dict(map(_read_edge_column, manifest.edge_columns))
        if (edge_types.get(ATTRIBUTE_ROW) == np.int64) != bool(manifest.edge_attributes):
            raise saved.make_error("its edge columns and its edge attributes disagree")
        if options.unweighted:
            edge_types.pop("weight", None)
        self._schema = GraphSchema(
            directed=manifest.directed,
            bipartite=len(self._id_types) == 2,
            edge_types=edge_types,
            edge_combiner=manifest.simplify,
        )
        _check_options(saved, self._schema, options, edge_combiner)

    @property
    def sources(self) -> Sequence[Source]:
        schema = self._schema
        traits = [
            "directed" if schema.directed else "undirected",
            "weighted" if "weight" in schema.edge_types else "unweighted",
            *["bipartite"] * schema.bipartite,
        ]
        return [Source(Scan(), f"a saved graph; {', '.join(traits)}")]

    @property
    def paths(self) -> Sequence[str]:
        return [self.saved.display_path]

    def build_shards(self, cluster: Cluster, parent: ShardSet | None) -> ShardSet:
        manifest, worker_count = self.saved.manifest, cluster.config.workers
        footprint = WorkerFootprint(
            edge_count=manifest.edge_count / worker_count,
            vertex_count=manifest.vertex_count / worker_count,
            replica_count=sum(partition.replica_count for partition in manifest.partitions)
            / worker_count,
            edge_value_bytes=self._schema.edge_value_bytes,
        )
        with cluster.ledger.time_stage("load", "opening the saved graph"):
            memory_limit = resolve_memory_limit(cluster, self.memory_limit)
            is_spilled = choose_storage(footprint, memory_limit).is_spilled
            is_remote = not isinstance(self.saved.filesystem, fs.LocalFileSystem)
            download_bytes = is_remote * sum(file.size for file in manifest.files) / worker_count
            storage = ArrayStorage(self._spill_directory, is_spilled)
            context = cluster.store(configure_storage, CONTEXT, storage, download_bytes)
            return self._open_shards(cluster, context, memory_limit)

    def _open_shards(self, cluster: Cluster, context: Reference, memory_limit: int) -> ShardSet:
        manifest, spec = self.saved.manifest, None
        if self._keep_layout:
            name = manifest.partitioner
            built_in = manifest.is_built_in_partitioner and partitioners.get_built_in(name)
            partitioner = built_in or _UnavailablePartitioner(name)
            spec = PartitioningSpec(partitioner, len(manifest.partitions))
        arguments = self.saved, self._schema, self._id_types, memory_limit, self._keep_layout
        return store_shards(cluster, spec, open_shard, context, *arguments)


class AppendSavedGraph(OpenSavedGraph):
    """Adds a saved graph's edges and vertices to a graph. The workers map its files."""

    def __init__(self, saved: SavedGraph, options: ReadOptions, graph: GraphHandle) -> None:
        super().__init__(saved, options, False, graph.stats.memory_limit, None, keep_layout=False)

    def build_shards(self, cluster: Cluster, parent: ShardSet | None) -> ShardSet:
        assert parent is not None

        def append_edges(old: ShardSet, layout_spec: PartitioningSpec | None) -> ShardSet:
            context = cluster.store(attrgetter("context"), old.reference)
            added = self._open_shards(cluster, context, old.stats.memory_limit)
            check_appendable(old.schema, added.schema)
            arguments = old.reference, layout_spec, added.reference
            return store_shards(cluster, old.spec, append_to_shard, *arguments)

        return grow_shards(cluster, parent, self.saved.manifest.edge_count, append_edges)


def warn_if_partitioner_is_unavailable(graph: GraphHandle) -> None:
    """Warn if edges that are added to `graph` cannot go where its partitioner would put them."""
    if graph.spec and isinstance(partitioner := graph.spec.partitioner, _UnavailablePartitioner):
        warnings.warn(
            f"the code of the partitioner {partitioner.saved_name!r} is not in the saved graph, so "
            "dbh assigns the added edges; to keep using it, pass it to pregel.load as partitioner",
            stacklevel=4,
        )


def _describe_edge_column(name: str, dtype: np.dtype) -> StoredEdgeColumn:
    value_type = dtype[0] if dtype.names else dtype
    vector_length = value_type.shape[0] if value_type.shape else None
    return StoredEdgeColumn(name, value_type.base.name, vector_length)  # type: ignore[arg-type]


def _read_edge_column(column: StoredEdgeColumn) -> tuple[str, np.dtype]:
    shape = () if column.vector_length is None else (column.vector_length,)
    return column.name, to_packed_type(np.dtype((column.type, shape)))


def _read_id_types(saved: SavedGraph) -> tuple[pa.DataType, ...]:
    try:
        types = tuple(pa.ipc.read_schema(pa.py_buffer(saved.manifest.id_schema)).types)
    except (pa.ArrowException, OSError) as error:
        raise saved.make_error(f"its id types are invalid ({format_error(error)})") from None
    kinds = (
        pa.types.is_integer,
        pa.types.is_large_string,
        pa.types.is_large_binary,
        pa.types.is_struct,
    )
    if len(types) not in (1, 2) or not all(any(is_kind(t) for is_kind in kinds) for t in types):
        raise saved.make_error("its id types are invalid")
    return types


def _check_options(
    saved: SavedGraph, schema: GraphSchema, options: ReadOptions, edge_combiner: str | bool
) -> None:
    """Raise InputError for an option that is set, unless the saved graph already satisfies it."""
    satisfied = {"directed": schema.directed, "bipartite": schema.bipartite, "unweighted": True}
    conflicts = [
        field.name
        for field in fields(ReadOptions)
        if (value := getattr(options, field.name)) is not field.default
        and not (
            isinstance(value, int | tuple) and value == satisfied.get(field.name, field.default)
        )
    ]
    if edge_combiner and edge_combiner not in (schema.edge_combiner, bool(schema.edge_combiner)):
        conflicts.append("simplify")
    if conflicts:
        raise InputError(
            f"{format_option(conflicts[0])} cannot change the saved graph {saved.display_path}; "
            "omit it, or set it when loading the original edges and save again"
        )
