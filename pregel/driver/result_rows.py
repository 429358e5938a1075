"""The rows of a result, which stay on the workers until those stop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from pregel.driver.cluster import Cluster
from pregel.driver.cost_ledger import Costs
from pregel.driver.distributed_value import DistributedValue, StoredColumn
from pregel.driver.identity import Lineage
from pregel.driver.keyed_tables import TableInput
from pregel.errors import InputError, PregelError
from pregel.io import Part, PartDirectory, is_directory_output
from pregel.io.atomic import create_temporary_output
from pregel.io.paths import is_local
from pregel.io.writing import CsvFormulas, write_tables
from pregel.runtime.communicator import LocalCommunicator
from pregel.runtime.context import WorkerContext
from pregel.runtime.pool import fetch_stored
from pregel.runtime.thread_pool import ThreadPool
from pregel.worker.result_tables import (
    ColumnSpec,
    build_group_rows,
    build_vertex_rows,
    count_group_members,
    write_single_file,
)
from pregel.worker.worker import CONTEXT, Reference


class RowBuilder(NamedTuple):
    """A worker call that returns that worker's rows. Its references keep their values alive."""

    function: Callable[..., pa.Table]
    arguments: tuple[object, ...]


@dataclass(frozen=True, kw_only=True)
class VertexColumns:
    """Result columns that are arrays aligned with one vertex table."""

    vertices: DistributedValue
    columns: dict[str, StoredColumn]
    lineage: Lineage
    paths: tuple[str, ...] = ()  # that they were computed from, beyond those of the graph
    src_side_only: bool = False  # whether the rows omit the dst side of a bipartite graph

    def materialize(self) -> RowBuilder:
        specs = {name: column.spec for name, column in self.columns.items()}
        arrays = {name: column.arrays.materialize() for name, column in self.columns.items()}
        vertices = self.vertices.materialize()
        return RowBuilder(build_vertex_rows, (CONTEXT, vertices, specs, arrays, self.src_side_only))

    def has_same_rows(self, other: VertexColumns) -> bool:
        """Return whether `other` has a row for exactly the same vertices, in the same order."""
        return self.vertices is other.vertices and self.src_side_only == other.src_side_only

    def with_sizes(self, name: str) -> Self:
        """Return these columns and "size", the row count of each row's value in `name`."""
        sizes = StoredColumn(self._count_members(name), ColumnSpec("size", np.dtype(np.int64)))
        return replace(self, columns=self.columns | {"size": sizes})

    def group_by(self, name: str) -> Callable[[], RowBuilder]:
        """Return a function like `materialize`, for each distinct value in `name` and its size."""
        counts = self._count_members(name)
        return lambda: RowBuilder(
            build_group_rows,
            (
                self.vertices.materialize(),
                counts.materialize()["member_count"],
                name,
                self.src_side_only,
            ),
        )

    def _count_members(self, name: str) -> DistributedValue:
        cluster, labels = self.vertices.cluster, self.columns[name]

        def compute() -> Reference:
            arguments = self.vertices.materialize(), labels.materialize(), self.src_side_only
            return cluster.store(count_group_members, CONTEXT, *arguments)

        return DistributedValue(cluster, compute)


class ResultRows:
    """A table in parts: one on each worker or, once detached, one exported from each."""

    def __init__(
        self, cluster: Cluster, costs: Costs, source: Callable[[], RowBuilder] | list[object]
    ) -> None:
        """`source` materializes the rows on the workers, or lists their parts for `fetch_stored`.

        Later work on the rows is added to `costs`.
        """
        self.cluster, self._costs = cluster, costs
        self._source: Callable[[], RowBuilder] | list[object] | PregelError = source
        self._builder: RowBuilder | None = None
        if self.is_distributed:
            self._run_on_workers(lambda builder: None)
            cluster.dependents.add(self)

    @classmethod
    def from_value(cls, table: DistributedValue, costs: Costs) -> ResultRows:
        """Return the rows of a stored table."""
        return cls(table.cluster, costs, lambda: RowBuilder(get_table, (table.materialize(),)))

    @property
    def is_distributed(self) -> bool:
        return callable(self._source)

    def map_parts[R](self, function: Callable[[pa.Table], R]) -> list[R]:
        """Return `function` of each part, in row order."""
        with self.cluster.lock:
            if self.is_distributed:
                return self._run_on_workers(lambda builder: self._call_with_rows(builder, function))
        return [function(fetch_stored(part)) for part in self.export_parts()]

    def to_input(self, cluster: Cluster) -> TableInput:
        """Return these rows as an input of work on `cluster`, without keeping them in memory."""
        with self.cluster.lock:
            if callable(self._source) and cluster is self.cluster:
                return _ComputedRows(self._source)
            return _ExportedRows(self.export_parts())

    def transform(self, function: Callable[..., pa.Table], *others: TableInput) -> ResultRows:
        """Return the rows of the collective `function(context, part, *parts_of_others)`."""
        cluster = self.cluster
        with cluster.lock:
            inputs = self.to_input(cluster), *others
            if cluster.is_closed:
                context = WorkerContext(LocalCommunicator(), ThreadPool(1))
                table = function(context, *(rows.read(context) for rows in inputs))
                return ResultRows(cluster, self._costs, [table])

            def store_rows() -> Reference:
                return cluster.store(function, CONTEXT, *(rows.store(cluster) for rows in inputs))

            return ResultRows.from_value(DistributedValue(cluster, store_rows), self._costs)

    def export_parts(self) -> list[object]:
        """Return a handle to each part, for `fetch_stored`, that outlives the workers."""
        with self.cluster.lock:
            if isinstance(self._source, PregelError):
                raise self._source
            return (
                self._source
                if isinstance(self._source, list)
                else self._run_on_workers(self._export)
            )

    def detach(self) -> None:
        try:
            self._source = self.export_parts()
        except PregelError as error:  # for the reader of the result, not the closer of the graph
            self._source = error
        self._builder = None

    def write(self, path: str, csv_formulas: CsvFormulas) -> None:
        """Write the rows to a path that `check_output` returned, atomically."""
        ledger = self.cluster.ledger
        with (
            self.cluster.lock,
            ledger.record_costs_in(self._costs),
            ledger.time_stage("write", "writing"),
        ):
            if self.is_distributed:
                self._run_on_workers(
                    lambda builder: self._write_from_workers(builder, path, csv_formulas)
                )
            else:
                write_tables(path, self.export_parts(), csv_formulas, fetch_stored)

    def _run_on_workers[R](self, work: Callable[[RowBuilder], R]) -> R:
        def materialize_and_work() -> R:
            assert callable(self._source)
            self._builder = self._source()
            return work(self._builder)

        with self.cluster.lock, self.cluster.ledger.record_costs_in(self._costs):
            return self.cluster.run_with_recovery(materialize_and_work)

    def _call_with_rows[R](self, builder: RowBuilder, function: Callable[[pa.Table], R]) -> list[R]:
        return self.cluster.call(_apply_to_rows, function, builder.function, *builder.arguments)

    def _export(self, builder: RowBuilder) -> list[object]:
        return self.cluster.export(
            get_table, self.cluster.store(builder.function, *builder.arguments)
        )

    def _write_from_workers(
        self, builder: RowBuilder, path: str, csv_formulas: CsvFormulas
    ) -> None:
        cluster = self.cluster
        writer_rank = cluster.pool.local_rank if is_local(path) else 0
        if not is_directory_output(path) and writer_rank is None:  # no worker shares this disk
            write_tables(path, self._export(builder), csv_formulas, fetch_stored)
            return
        table = cluster.store(builder.function, *builder.arguments)
        if is_directory_output(path):
            with PartDirectory(path, cluster.config.workers) as directory:
                cluster.call(_write_part, table, each=directory.parts)
        else:
            with create_temporary_output(path) as output:
                cluster.call(write_single_file, CONTEXT, table, output, writer_rank, csv_formulas)


class _ComputedRows(NamedTuple):
    """Rows that the workers of an open cluster build."""

    materialize: Callable[[], RowBuilder]

    def store(self, cluster: Cluster) -> Reference:
        builder = self.materialize()
        return cluster.store(builder.function, *builder.arguments)

    def read(self, context: WorkerContext) -> pa.Table:
        raise InputError("the graph was closed during this call; repeat the call")


class _ExportedRows(NamedTuple):
    """Rows whose parts are handles for `fetch_stored`."""

    parts: list[object]

    def store(self, cluster: Cluster) -> Reference:
        worker_count = cluster.config.workers
        # A worker with no part of its own reads one for the schema.
        each = [self.parts[rank::worker_count] or self.parts[:1] for rank in range(worker_count)]
        return cluster.store(_fetch_parts, CONTEXT, len(self.parts), each=each)

    def read(self, context: WorkerContext) -> pa.Table:
        return _fetch_parts(context, len(self.parts), self.parts)


def _fetch_parts(context: WorkerContext, part_count: int, parts: list[object]) -> pa.Table:
    table = pa.concat_tables(map(fetch_stored, parts))
    return table if context.communicator.rank < part_count else table.schema.empty_table()


def get_table(table: pa.Table) -> pa.Table:
    """The identity, for `map_parts` and for a `RowBuilder` of a stored table."""
    return table


def _apply_to_rows[R](
    function: Callable[[pa.Table], R], build_rows: Callable[..., pa.Table], *arguments: object
) -> R:
    return function(build_rows(*arguments))


def _write_part(table: pa.Table, part: Part) -> None:
    part.write(table)
