"""A loaded graph: the public facade over the driver."""

import functools
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Concatenate, Self, TypedDict

import numpy as np
import pyarrow.compute as pc

from partitioners import MAX_PARTITIONS, PartitionerLike
from pregel.driver import transformations
from pregel.driver.distributed_value import DistributedValue
from pregel.driver.graph_operations import AppendSource, GraphOperation
from pregel.driver.saved_graph import (
    AppendSavedGraph,
    save_graph,
    warn_if_partitioner_is_unavailable,
)
from pregel.errors import InputError
from pregel.execution import GraphExecutor
from pregel.io import ReadOptions, check_output
from pregel.io.paths import AnyPath
from pregel.io.saved_graph import SAVED_GRAPH_FORMAT, find_saved_graph
from pregel.io.writing import CsvFormulas
from pregel.layout.id_codec import IdCodec
from pregel.planning.planner import Planner
from pregel.program import Program
from pregel.request import RunRequest
from pregel.result import Result, build_table_result, is_on_other_workers, to_keyed_table
from pregel.runtime.ray.datasets import open_dataset_source
from pregel.validation import check_count
from pregel.worker.graph_checks import find_invalid_edge
from pregel.worker.graph_shard import GraphSchema
from pregel.worker.result_tables import build_edge_rows, build_vertex_table_rows, check_id_formulas
from pregel.worker.worker import Reference


class RunOptions(TypedDict, total=False):
    """The options of `Graph.run` that every algorithm accepts."""

    max_supersteps: int | None
    checkpoint: AnyPath | None
    repartition: bool | None
    debug: bool


def run_exclusively[**P, R](
    function: Callable[Concatenate[Graph, P], R],
) -> Callable[Concatenate[Graph, P], R]:
    """Decorate a function of a graph, so that no other thread uses the graph until it returns."""

    @functools.wraps(function)
    def call_with_lock(graph: Graph, *arguments: P.args, **keywords: P.kwargs) -> R:
        if not isinstance(graph, Graph):
            raise InputError(
                f"{function.__name__} takes a graph from pregel.load, not {type(graph).__name__}"
            )
        with graph._executor.graph.cluster.lock:
            if graph._is_closed:
                raise InputError("the graph is closed; load or derive it again")
            return function(graph, *arguments, **keywords)

    return call_with_lock


class Graph:
    """A graph on its workers. Get one from `pregel.load`, and close it or use it in `with`.

    A transformation returns a new graph on the same workers, and leaves this one unchanged.
    Threads may share a graph; their calls run one at a time. A call that fails or is interrupted
    leaves the graph and its results as they were.
    """

    def __init__(self, executor: GraphExecutor, read_options: ReadOptions) -> None:
        self._executor, self._read_options = executor, read_options
        self._is_derived = self._is_freed = False

    @property
    def vertex_count(self) -> int:
        """The number of vertices, including isolated ones."""
        return self._executor.graph.stats.vertex_count

    @property
    def edge_count(self) -> int:
        """The number of edges as they are listed: an undirected edge counts once."""
        return self._executor.graph.stats.edge_count

    @property
    def directed(self) -> bool:
        """Whether an edge leads only from `src` to `dst`."""
        return self._executor.graph.schema.directed

    @property
    def bipartite(self) -> bool:
        """Whether `src` and `dst` are separate id spaces."""
        return self._executor.graph.schema.bipartite

    @property
    def edge_values(self) -> dict[str, np.dtype]:
        """The type of each numeric edge column, such as "weight"."""
        return self._executor.graph.schema.numeric_edge_types

    @property
    def description(self) -> str:
        """One line that says how the source was read."""
        return self._executor.graph.sources[0].description

    @property
    def paths(self) -> list[str]:
        """The files, directories and globs that the graph was read from."""
        return list(self._executor.graph.input_paths)

    def run(
        self,
        program: Program,
        /,
        *,
        supersteps: int | None = None,
        max_supersteps: int | None = None,
        given: Mapping[str, Mapping[Any, Any]] | None = None,
        after: Result | None = None,
        checkpoint: AnyPath | None = None,
        repartition: bool | None = None,
        debug: bool = False,
        **parameters: Any,
    ) -> Result:
        """Run a vertex program, and return its output fields.

        Parameters
        ----------
        supersteps
            End after this many, unless the run ends earlier. Messages then travel one hop in each
            superstep, even with `monotone` or `connects`, so the result is the same on any layout.
        max_supersteps
            Raise ConvergenceError if the run has not ended after this many. By default, a million.
        given
            Further vertex columns, as `{name: {id: value}}`. Other vertices have zero.
        after
            An earlier result of this graph. Its columns become vertex columns, and its report
            becomes the first part of this run's.
        checkpoint, repartition
            As for `pregel.load`, for this run.
        debug
            Run the functions as plain Python, in which `print` and breakpoints work. It is slow.
        **parameters
            A value for each parameter that the program declares.
        """
        request = RunRequest(
            program=program,
            parameters=parameters,
            supersteps=supersteps,
            max_supersteps=max_supersteps,
            given=given,
            after=after,
            checkpoint=checkpoint,
            repartition=repartition,
            debug=debug,
        )
        return run_request(self, request)

    @run_exclusively
    def add_edges(self, source: Any, **read_options: Any) -> None:
        """Add edges, and any new vertices, from anything that `pregel.load` accepts.

        The new edges join the current layout, and earlier results keep their rows. `source` is read
        with the graph's own options, apart from `vertices` and those given in `read_options`.
        """
        executor, old_graph = self._executor, self._executor.graph
        cluster, memory_limit = old_graph.cluster, old_graph.stats.memory_limit
        operation: GraphOperation
        with cluster.ledger.time_stage("load", "opening the input"):
            if saved := find_saved_graph(source):
                options = ReadOptions(unweighted=self._read_options.unweighted)
                operation = AppendSavedGraph(saved, replace(options, **read_options), old_graph)
            else:
                options = replace(self._read_options, vertices=None, vertex_values=None)
                options = replace(options, directed=self.directed, bipartite=self.bipartite)
                opened = open_dataset_source(source, replace(options, **read_options), memory_limit)
                transformations.check_appendable(old_graph.schema, GraphSchema.from_source(opened))
                operation = AppendSource(opened)
        warn_if_partitioner_is_unavailable(old_graph)
        graph = cluster.run_with_recovery(functools.partial(old_graph.derive, operation))
        self._executor = replace(
            executor, graph=graph, planner=executor.planner.for_grown_graph(graph)
        )
        free_shards_with(self)
        old_graph.free_shards()

    @run_exclusively
    def repartition(self, partitioner: PartitionerLike, partitions: int | None = None) -> None:
        """Partition the graph with `partitioner` now, and use that partitioner for later runs."""
        executor, graph = self._executor, self._executor.graph
        planner = executor.planner.with_partitioner(
            partitioner, check_count("partitions", partitions, 1, MAX_PARTITIONS)
        )

        def build_layout() -> None:
            with graph.cluster.ledger.time_stage("plan", "planning"):
                old_spec, spec = graph.spec, planner.choose_new_spec()
            with graph.cluster.ledger.time_stage("partition", "partitioning"):
                layout = graph.ensure_layout(spec)
            planner.record_requested_repartition(old_spec, spec, layout.seconds)

        graph.cluster.run_with_recovery(build_layout)
        self._executor = replace(executor, planner=planner)

    @run_exclusively
    def check_edge_values(self, name: str = "weight", *, minimum: float = -math.inf) -> None:
        """Raise InputError, naming an edge, if a value is null, not finite or below `minimum`."""
        graph = self._executor.graph
        if name not in self.edge_values:
            names = ", ".join(self.edge_values) or "none"
            raise InputError(f"the graph has no numeric edge column {name!r}; it has {names}")
        edge = graph.cluster.run_with_recovery(
            lambda: graph.query_shards(find_invalid_edge, name, minimum)
        )
        if edge:
            column = graph.sources[0].column_names.get(name, name)
            value = "missing or NaN" if math.isnan(edge.value) else f"{edge.value:g}"
            requirement = "finite" + f" and at least {minimum:g}" * (minimum > -math.inf)
            alternative = ", or else ignored with unweighted (--unweighted)" * (name == "weight")
            raise InputError(
                f"column {column!r} is {value} for the edge from {edge.src!r} to {edge.dst!r}; it "
                f"must be {requirement}{alternative}"
            )

    @run_exclusively
    def check_output(self, path: AnyPath, *, csv_formulas: CsvFormulas = "error") -> None:
        """Raise the error that `Result.write` would raise for this path or for the graph's ids."""
        graph, checked_path = self._executor.graph, check_output(path, self.paths)
        graph.cluster.run_with_recovery(
            lambda: graph.cluster.call(
                check_id_formulas, graph.vertices.materialize(), checked_path, csv_formulas
            )
        )

    @run_exclusively
    def filter_edges(self, expression: pc.Expression) -> Graph:
        """Return a graph with all vertices, and the edges for which `expression` is true.

        It is a `pyarrow.compute` expression over `src`, `dst` and the edge columns.

        Examples
        --------
        >>> import pyarrow.compute as pc
        >>> with pregel.load([(0, 1), (1, 2), (2, 0)]) as graph:
        ...     graph.filter_edges(pc.field("src") < pc.field("dst")).edge_count
        2
        """
        return derive_graph(self, transformations.filter_edges(self._executor.graph, expression))

    @run_exclusively
    def filter_vertices(self, expression: pc.Expression) -> Graph:
        """Return the subgraph induced by the vertices for which `expression` is true.

        It is a `pyarrow.compute` expression over `id` and the vertex columns.
        """
        return derive_graph(self, transformations.filter_vertices(self._executor.graph, expression))

    @run_exclusively
    def join_vertices(self, table: Any) -> Graph:
        """Return a graph that also has the columns of `table` as vertex columns, matched by id.

        `table` is a result, or a table or path with an id column. A vertex that it lacks gets
        nulls, and its rows for other ids are ignored.
        """
        graph = self._executor.graph
        if is_on_other_workers(table, graph.cluster):
            raise InputError(
                "the result belongs to a graph on different workers; derive both graphs from one "
                "pregel.load, or join result.to_arrow() or a file that it wrote"
            )
        keyed_table = to_keyed_table(table, graph.cluster, IdCodec(graph.stats.id_types))
        return derive_graph(self, transformations.join_vertices(graph, keyed_table))

    @run_exclusively
    def contract_vertices(self, column: str) -> Graph:
        """Return a graph with a vertex for each value of a vertex column, which becomes its id.

        The edges between two groups become one edge, and those within a group become a self-loop.
        Its weight is the sum of theirs or, without weights, their count. Other columns are dropped.
        """
        graph = derive_graph(self, transformations.contract_vertices(self._executor.graph, column))
        graph._read_options = ReadOptions()  # it has none of the source's columns
        return graph

    @run_exclusively
    def reverse_edges(self) -> Graph:
        """Return a graph in which each edge's `src` and `dst` are swapped."""
        return derive_graph(self, transformations.reverse_edges())

    @run_exclusively
    def get_vertices(self) -> Result:
        """Return a row for each vertex, in id order, with its id and the vertex columns."""
        graph = self._executor.graph
        return self._read_rows(
            "vertices",
            lambda: graph.cluster.store(build_vertex_table_rows, graph.vertices.materialize()),
            tuple(graph.stats.vertex_types),
        )

    @run_exclusively
    def get_edges(self) -> Result:
        """Return a row for each edge, in no particular order, with src, dst and its columns."""
        graph = self._executor.graph
        return self._read_rows(
            "edges",
            lambda: graph.cluster.store(build_edge_rows, graph.get_shard()),
            tuple(transformations.get_edge_schema(graph).names),
        )

    @run_exclusively
    def save(self, path: AnyPath) -> None:
        """Write the numbered and partitioned graph to a directory, which `pregel.load` reopens.

        `path` is a local directory that all workers share, or a URI. The write is atomic, and
        replaces only an earlier saved graph. A graph that has no layout yet is partitioned first.
        """
        graph, planner = self._executor.graph, self._executor.planner
        checked_path = check_output(path, self.paths, directory_format=SAVED_GRAPH_FORMAT)

        def partition_and_save() -> None:
            graph.get_shard()
            if graph.layout is None:
                with graph.cluster.ledger.time_stage("plan", "planning"):
                    spec = planner.choose_default_spec()
                with graph.cluster.ledger.time_stage("partition", "partitioning"):
                    graph.ensure_layout(spec)
            with graph.cluster.ledger.time_stage("write", "saving the graph"):
                save_graph(graph, checked_path)

        graph.cluster.run_with_recovery(partition_and_save)

    def close(self) -> None:
        """Free the graph. Results stay readable.

        Closing a loaded graph stops its workers, and so closes the graphs derived from it.
        """
        cluster = self._executor.graph.cluster
        if not self._is_derived:
            cluster.close()
            return
        with cluster.lock:
            self._is_freed = True
            self._executor.graph.free_shards()
            cluster.free_released_values()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        cluster = self._executor.graph.cluster
        edges = f"{self.edge_count:,} {'directed' if self.directed else 'undirected'} edges"
        location = "closed" if self._is_closed else cluster.config
        return f"<Graph: {self.vertex_count:,} vertices, {edges}, {location}>"

    @property
    def _is_closed(self) -> bool:
        return self._executor.graph.cluster.is_closed or self._is_freed

    def _read_rows(
        self, kind: str, store_rows: Callable[[], Reference], names: tuple[str, ...]
    ) -> Result:
        graph = self._executor.graph
        return build_table_result(
            graph,
            DistributedValue(graph.cluster, store_rows),
            names,
            self._executor.build_report(kind),
            has_ids=kind == "vertices",
            ranking_name="weight" if kind == "edges" and "weight" in names else None,
        )


def derive_graph(graph: Graph, operation: GraphOperation) -> Graph:
    """Return the graph that `operation` makes from `graph`, on the same workers."""
    executor = graph._executor
    handle = executor.graph.cluster.run_with_recovery(lambda: executor.graph.derive(operation))
    executor = replace(executor, graph=handle, planner=Planner(handle, executor.planner.options))
    derived = free_shards_with(Graph(executor, graph._read_options))
    derived._is_derived = True
    return derived


def free_shards_with(graph: Graph) -> Graph:
    """Return `graph`, whose edges are freed once it is unreferenced, even if its results live."""
    weakref.finalize(graph, graph._executor.graph.free_shards).atexit = False
    return graph


def get_executor(graph: Graph) -> GraphExecutor:
    """Return the internals of `graph`, for this package's algorithms and tools."""
    return graph._executor


@run_exclusively
def run_request(graph: Graph, request: RunRequest) -> Result:
    """Run a vertex program as `request` describes."""
    return get_executor(graph).run(request)
