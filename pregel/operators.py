"""Computations on a graph that are not vertex programs, for algorithms to build on."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

import pyarrow as pa

from pregel.driver.distributed_value import DistributedValue, StoredColumn
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.identity import Lineage, extend_lineage
from pregel.driver.result_rows import VertexColumns
from pregel.graph import Graph, get_executor, run_exclusively
from pregel.layout.statistics import GraphStats, LayoutStats
from pregel.result import Result, build_result, build_table_result, get_vertex_columns
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays, ColumnSpec, build_assignment_rows
from pregel.worker.worker import Reference

# Stores `Arrays` on the workers, and returns them with any layout that it built for that.
type Operator = Callable[[GraphHandle], tuple[Reference, LayoutStats | None]]


def get_statistics(graph: Graph) -> GraphStats:
    """Return the counts and types that the driver knows, without a call to the workers."""
    return get_executor(graph).graph.stats


@run_exclusively
def run_operator(
    graph: Graph,
    name: str,
    operator: Operator,
    specs: dict[str, ColumnSpec],
    lineage: Lineage,
    after: Result | None = None,
    paths: tuple[str, ...] = (),
) -> Result:
    """Return the columns `specs` of what `operator` stores. It runs again if a worker is lost.

    The report has the algorithm `name`, and continues that of `after`. `paths` are further
    inputs, which the result must not replace.
    """
    executor = get_executor(graph)
    handle = executor.graph

    def execute() -> Result:
        reference, layout = operator(handle)
        report = executor.build_report(name, after)
        report.final_layout = layout
        arrays = DistributedValue(handle.cluster, lambda: operator(handle)[0], reference)
        columns = {column: StoredColumn(arrays, spec) for column, spec in specs.items()}
        return build_result(
            handle,
            VertexColumns(vertices=handle.vertices, columns=columns, lineage=lineage, paths=paths),
            report,
        )

    return handle.cluster.run_with_recovery(execute)


def compute_columns(
    graph: Graph,
    name: str,
    compute: Callable[[GraphShard], Arrays],
    specs: dict[str, ColumnSpec],
    lineage: Lineage,
) -> Result:
    """Like `run_operator`, for the one collective `compute(shard)`."""

    def store_arrays(handle: GraphHandle) -> tuple[Reference, None]:
        shard = handle.get_shard()
        with handle.cluster.ledger.time_stage("compute", name):
            return handle.cluster.store(compute, shard), None

    return run_operator(graph, name, store_arrays, specs, lineage)


def derive_columns(
    graph: Graph,
    result: Result,
    derive: Callable[[GraphShard, Arrays], Arrays],
    specs: dict[str, ColumnSpec] | None = None,
    activity: str | None = None,
) -> Result:
    """Return the columns `specs` of the collective `derive(shard, the columns of result)`.

    `specs` defaults to those of `result`. `activity` is shown as progress, and identifies the step
    in checkpoints. Without it they identify both results alike, which suits a last step.
    """
    columns, name = get_vertex_columns(result, get_executor(graph).graph), result.report.algorithm

    def store_arrays(handle: GraphHandle) -> tuple[Reference, None]:
        arguments = handle.get_shard(), _materialize_arrays(columns)
        with handle.cluster.ledger.time_stage("compute", activity or name):
            return handle.cluster.store(derive, *arguments), None

    specs = specs or {key: column.spec for key, column in columns.columns.items()}
    lineage = extend_lineage(columns.lineage, activity) if activity else columns.lineage
    return run_operator(graph, name, store_arrays, specs, lineage, result)


def reduce_columns[R](graph: Graph, result: Result, reduce: Callable[[GraphShard, Arrays], R]) -> R:
    """Return the collective `reduce(shard, the columns of result)`, as worker 0 has it."""
    handle = get_executor(graph).graph
    columns, cluster = get_vertex_columns(result, handle), handle.cluster

    def execute() -> R:
        arguments = handle.get_shard(), _materialize_arrays(columns)
        with cluster.ledger.time_stage("compute", result.report.algorithm):
            return cluster.call(reduce, *arguments)[0]

    with cluster.ledger.record_costs_in(result.report.costs):
        return cluster.run_with_recovery(execute)


def query_graph[R](graph: Graph, function: Callable[..., R], *arguments: object) -> R:
    """Return `function(shard, *arguments)`, as `GraphHandle.query_shards` does."""
    handle = get_executor(graph).graph
    return handle.cluster.run_with_recovery(lambda: handle.query_shards(function, *arguments))


def run_table_operator(
    graph: Graph,
    name: str,
    build_rows: Callable[[GraphShard], pa.Table],
    ranking_name: str | None = None,
    after: Result | None = None,
) -> Result:
    """Like `compute_columns`, for a collective whose rows are not one for each vertex."""
    executor = get_executor(graph)
    handle, cluster = executor.graph, executor.graph.cluster

    def store_rows() -> Reference:
        shard = handle.get_shard()
        with cluster.ledger.time_stage("compute", name):
            return cluster.store(build_rows, shard)

    def execute() -> Result:
        reference = store_rows()
        names = tuple(cluster.call(attrgetter("column_names"), reference)[0])
        rows = DistributedValue(cluster, store_rows, reference)
        report = executor.build_report(name, after)
        return build_table_result(handle, rows, names, report, ranking_name=ranking_name)

    return cluster.run_with_recovery(execute)


def select_src_side(graph: Graph, result: Result) -> Result:
    """Return the rows on the src side of a bipartite graph. Columns of ids must refer to those."""
    handle = get_executor(graph).graph
    columns = replace(get_vertex_columns(result, handle), src_side_only=True)
    return build_result(handle, columns, result.report, result.aggregates)


@run_exclusively
def partition(graph: Graph) -> Result:
    """Return each edge's partition, as the columns src, dst and partition.

    With partitioner="auto" this is the current layout, or else the one that PageRank would get.
    """
    executor = get_executor(graph)
    handle, cluster = executor.graph, executor.graph.cluster

    def execute() -> Result:
        with cluster.ledger.time_stage("plan", "planning"):
            spec = executor.planner.choose_default_spec()

        def store_rows() -> Reference:
            with cluster.ledger.time_stage("partition", "partitioning"):
                handle.ensure_layout(spec)
            return cluster.store(build_assignment_rows, handle.get_shard())

        reference = store_rows()
        rows = DistributedValue(cluster, store_rows, reference)
        report = executor.build_report("partition")
        report.final_layout = handle.layout
        names = "src", "dst", "partition"
        return build_table_result(handle, rows, names, report, ranking_name="partition")

    return cluster.run_with_recovery(execute)


def _materialize_arrays(columns: VertexColumns) -> dict[str, Reference]:
    return {name: column.materialize() for name, column in columns.columns.items()}
