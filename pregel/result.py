"""The table that an algorithm returns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.driver.cluster import Cluster
from pregel.driver.distributed_value import DistributedValue
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.identity import extend_lineage, merge_lineages
from pregel.driver.keyed_tables import KeyedTable, open_keyed_table
from pregel.driver.report import Report
from pregel.driver.result_rows import ResultRows, RowBuilder, VertexColumns, get_table
from pregel.driver.result_schema import ResultSchema
from pregel.errors import InputError
from pregel.extras import import_extra
from pregel.io import check_output
from pregel.io.arrays import get_column
from pregel.io.paths import AnyPath
from pregel.io.writing import CsvFormulas, check_csv_formulas
from pregel.layout.id_codec import IdCodec, get_side_column_name
from pregel.layout.id_matching import check_id_type
from pregel.layout.ids import build_table
from pregel.runtime.pool import get_object_reference
from pregel.runtime.ray.datasets import to_dataset
from pregel.text_table import format_table
from pregel.units import escape_control_characters
from pregel.validation import check_count
from pregel.worker import table_operations

_PREVIEW_ROW_COUNT = 10


class Result:
    """A table with a row for each vertex, in id order.

    It stays on the workers until it is read, and remains readable after its graph is closed.

    Attributes
    ----------
    report
        The plan, and the times and counts of each superstep, phase and partition.
    aggregates
        The final value of each of the program's aggregators.
    """

    def __init__(
        self,
        rows: ResultRows,
        schema: ResultSchema,
        columns: VertexColumns | None,
        report: Report,
        aggregates: dict[str, Any],
    ) -> None:
        self.report, self.aggregates = report, aggregates
        self._rows, self._schema, self._columns = rows, schema, columns

    def to_arrow(self) -> pa.Table:
        """Return the whole result as a local table."""
        return pa.concat_tables(self._rows.map_parts(get_table))

    def to_pandas(self) -> Any:
        """Return the whole result as a DataFrame. Integer columns with nulls stay integers."""
        pd = import_extra("pandas", "pandas", "to_pandas()")
        table = self.to_arrow()
        frame = table.to_pandas()
        for name, column in zip(table.column_names, table.columns, strict=True):
            # Floats would round large ids.
            if column.null_count and pa.types.is_integer(column.type):
                frame[name] = column.to_pandas(types_mapper=pd.ArrowDtype)
        return frame

    def to_numpy(self, name: str) -> np.ndarray:
        """Return the column `name`. Vectors are the rows of a matrix, and nulls become NaN."""
        column = get_column(self.to_arrow(), name).combine_chunks()
        if not pa.types.is_fixed_size_list(column.type):
            return column.to_numpy(zero_copy_only=False, writable=True)
        length = column.type.list_size
        elements = column.fill_null([None] * length) if column.null_count else column
        return elements.flatten().to_numpy(zero_copy_only=False, writable=True).reshape(-1, length)

    def to_dict(self) -> dict[Any, Any]:
        """Return each id's value, or a dict of its values if there are several.

        In a bipartite graph a key is (side, id).
        """
        schema, table = self._schema, self.to_arrow()
        if not schema.has_ids:
            raise InputError("this result does not have a row for each id; use to_arrow()")
        id_names = {"id", *schema.vertex_names}
        values = {
            n: table[n] if n in id_names else table[n].to_pylist() for n in table.column_names
        }
        for name in id_names:
            side_names = values.get(get_side_column_name(name), ())
            values[name] = schema.codec.to_python_ids(values[name], side_names)
        keys = values.pop("id")
        keys = (
            list(zip(values.pop("side"), keys, strict=True)) if schema.codec.is_bipartite else keys
        )
        if len(values) == 1:
            return dict(zip(keys, *values.values(), strict=True))
        return {
            key: dict(zip(values, row, strict=True))
            for key, *row in zip(keys, *values.values(), strict=True)
        }

    def to_ray_dataset(self) -> Any:
        """Return a Ray Dataset with a block from each worker. It outlives the graph."""
        import_extra("pandas", "ray-data", "to_ray_dataset()")  # all that the extra adds
        cluster = self._rows.cluster
        with cluster.lock:
            parts = self._rows.export_parts()
            if not cluster.is_closed:
                cluster.pool.release_cpus()  # Ray Data needs CPUs to process it
        return to_dataset([get_object_reference(part) for part in parts])

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def top(self, count: int = 10, by: str | None = None, *, descending: bool = True) -> pa.Table:
        """Return the `count` rows with the greatest values in the column `by`.

        By default that is `size` after `with_sizes` or `groups`, and otherwise the first value
        column. Ties go to the smaller id, and nulls come last.
        """
        by = by or self._schema.ranking_name or next(iter(self._schema.value_names), "id")
        select_top = partial(
            table_operations.select_top, check_count("count", count, 0), by, descending
        )
        return select_top(pa.concat_tables(self._rows.map_parts(select_top)))

    def head(self, count: int = 10) -> pa.Table:
        """Return the first `count` rows."""
        select_head = partial(table_operations.select_head, check_count("count", count, 0))
        return select_head(pa.concat_tables(self._rows.map_parts(select_head)))

    def count(self, name: str) -> int:
        """Return the number of rows in which the column `name` is not null."""
        return sum(self._rows.map_parts(partial(table_operations.count_non_null, name)))

    def write(self, path: AnyPath, *, csv_formulas: CsvFormulas = "error") -> None:
        """Write a .csv or .parquet file, or a directory of Parquet parts, atomically.

        Parameters
        ----------
        csv_formulas
            What to do with text in a CSV file that a spreadsheet would evaluate: raise OutputError
            ("error"), prefix it with an apostrophe ("escape"), or write it unchanged ("keep").
        """
        path = check_output(path, self._schema.input_paths)
        check_csv_formulas(path, build_table({}), csv_formulas)
        self._rows.write(path, csv_formulas)

    def select(self, *names: str, **renamed: str) -> Result:
        """Return the same rows with only these value columns. `new="old"` renames one."""
        old_schema, old_names = self._schema, dict(zip(names, names, strict=True)) | renamed
        for name in old_names.values():
            old_schema.check_value_name(name)
        new_names = {old: new for new, old in old_names.items()}
        schema = replace(
            old_schema,
            value_names=(*names, *renamed),
            vertex_names=frozenset(
                new for new, old in old_names.items() if old in old_schema.vertex_names
            ),
            ranking_name=new_names.get(old_schema.ranking_name or ""),
        )
        with self._rows.cluster.lock:
            if columns := self._get_distributed_columns():
                selected = {new: columns.columns[old] for new, old in old_names.items()}
                lineage = extend_lineage(columns.lineage, f"select {old_names}")
                return self._derive(schema, replace(columns, columns=selected, lineage=lineage))
        sources = schema.key_names + old_schema.expand(*old_names.values())
        targets = schema.key_names + schema.expand(*old_names)
        return self._transform(schema, partial(table_operations.select_columns, sources, targets))

    def filter(self, expression: pc.Expression) -> Result:
        """Return the rows for which a `pyarrow.compute` expression is true."""
        return self._transform(self._schema, partial(table_operations.filter_rows, expression))

    def join(self, other: Any) -> Result:
        """Return these rows with the columns of `other`, matched by id, and null where it has none.

        `other` is a result, whose report the new result has, or a table or path with an id column.
        Raises InputError if both have a column of the same name; `select` renames one.
        """
        schema, cluster = self._schema, self._rows.cluster
        if not schema.has_ids:
            raise InputError("join needs a result that has a row for each vertex")
        table = to_keyed_table(other, cluster, schema.codec)
        is_result = isinstance(other, Result)
        if is_result and other._schema.codec == schema.codec:
            schema = replace(
                schema,
                value_names=schema.value_names + other._schema.value_names,
                vertex_names=schema.vertex_names | other._schema.vertex_names,
            )
        else:
            schema = replace(schema, value_names=schema.value_names + table.value_names)
        schema = replace(schema, input_paths=schema.input_paths + table.paths)
        owner = other if is_result else self
        with cluster.lock:
            left = self._get_distributed_columns()
            right = other._get_distributed_columns() if is_result else None
            if left and right and left.has_same_rows(right):
                lineage = merge_lineages(right.lineage, left.lineage)
                columns = replace(right, columns=left.columns | right.columns, lineage=lineage)
                return owner._derive(schema, columns)
        rows = self._rows.transform(partial(table_operations.join_rows, schema.codec), table.rows)
        return Result(rows, schema, None, owner.report, owner.aggregates)

    def with_sizes(self, name: str) -> Result:
        """Add the column `size`: how many rows have this row's label in the column `name`."""
        codec, names = self._schema.get_codec(name), (*self._schema.value_names, "size")
        schema = replace(self._schema, value_names=names, ranking_name="size")
        with self._rows.cluster.lock:
            if codec and (columns := self._get_distributed_columns()):
                return self._derive(schema, columns.with_sizes(name))
        return self._transform(schema, partial(table_operations.append_group_sizes, name, codec))

    def groups(self, name: str) -> Result:
        """Return a row for each distinct label in the column `name`, with its `size`."""
        codec = self._schema.get_codec(name)
        schema = replace(
            self._schema,
            has_ids=False,
            value_names=(name, "size"),
            vertex_names=self._schema.vertex_names & {name},
            ranking_name="size",
        )
        with self._rows.cluster.lock:
            if codec and (columns := self._get_distributed_columns()):
                return self._derive(schema, columns.group_by(name))
        return self._transform(schema, partial(table_operations.group_rows, name, codec))

    def __len__(self) -> int:
        return sum(self._rows.map_parts(len))

    def __repr__(self) -> str:
        rows = self.head(_PREVIEW_ROW_COUNT)
        cells = [list(map(repr, row.values())) for row in rows.to_pylist()]
        caption = escape_control_characters(self._get_caption())
        return f"{caption}\n{format_table(rows.column_names, cells)}"

    def _repr_html_(self) -> str:
        rows = self.head(_PREVIEW_ROW_COUNT)
        heading = "".join(f"<th>{escape(name)}</th>" for name in rows.column_names)
        body = "".join(
            f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in row.values())}</tr>"
            for row in rows.to_pylist()
        )
        caption = escape(self._get_caption())
        return f"<table><caption>{caption}</caption><tr>{heading}</tr>{body}</table>"

    def _get_caption(self) -> str:
        return f"{self.report.algorithm}: {len(self):,} rows"

    def _get_distributed_columns(self) -> VertexColumns | None:
        return self._columns if self._rows.is_distributed else None

    def _transform(self, schema: ResultSchema, function: Callable[..., pa.Table]) -> Result:
        return Result(self._rows.transform(function), schema, None, self.report, self.aggregates)

    def _derive(
        self, schema: ResultSchema, source: VertexColumns | Callable[[], RowBuilder]
    ) -> Result:
        columns = source if isinstance(source, VertexColumns) else None
        materialize = source.materialize if isinstance(source, VertexColumns) else source
        rows = ResultRows(self._rows.cluster, self.report.costs, materialize)
        return Result(rows, schema, columns, self.report, self.aggregates)


def build_result(
    graph: GraphHandle,
    columns: VertexColumns,
    report: Report,
    aggregates: dict[str, Any] | None = None,
) -> Result:
    """Return a result with a row for each vertex of `graph`, and materialize `columns`."""
    schema = ResultSchema(
        has_ids=True,
        value_names=tuple(columns.columns),
        vertex_names=frozenset(
            name for name, column in columns.columns.items() if column.spec.is_vertex
        ),
        codec=IdCodec(graph.stats.id_types[: 1 if columns.src_side_only else None]),
        input_paths=graph.input_paths + columns.paths,
    )
    rows = ResultRows(graph.cluster, report.costs, columns.materialize)
    return Result(rows, schema, columns, report, aggregates or {})


def build_table_result(
    graph: GraphHandle,
    table: DistributedValue,
    names: tuple[str, ...],
    report: Report,
    *,
    has_ids: bool = False,
    ranking_name: str | None = None,
) -> Result:
    """Return a stored table as a result. `names` excludes the id and side of vertex rows."""
    schema = ResultSchema(
        has_ids=has_ids,
        value_names=names,
        codec=IdCodec(graph.stats.id_types),
        input_paths=graph.input_paths,
        ranking_name=ranking_name,
    )
    return Result(ResultRows.from_value(table, report.costs), schema, None, report, {})


def get_value_names(result: Result) -> tuple[str, ...]:
    """Return the names of the columns of `result`, apart from its ids and sides."""
    return result._schema.value_names


def get_vertex_columns(result: Result, graph: GraphHandle) -> VertexColumns:
    """Return the arrays behind `result`. Raises InputError unless it belongs to `graph`."""
    columns = result._get_distributed_columns() if isinstance(result, Result) else None
    if columns is None or columns.vertices is not graph.vertices:
        raise InputError(
            "after must be a result of this same graph, from since its last add_edges; add any "
            "other table's columns with graph.join_vertices"
        )
    return columns


def to_keyed_table(table: Any, cluster: Cluster, codec: IdCodec) -> KeyedTable:
    """Return a result, a path or an in-memory table whose ids are to match those of `codec`."""
    if not isinstance(table, Result):
        return open_keyed_table(table, cluster, codec)
    schema = table._schema
    if not schema.has_ids:
        raise InputError("this result does not have a row for each id, so it cannot be matched")
    if schema.codec.is_bipartite and not codec.is_bipartite:
        raise InputError("the result is of a bipartite graph, so its ids cannot match one id space")
    for id_type, expected_type in zip(schema.codec.types, codec.types, strict=False):
        check_id_type(id_type, [expected_type], "the result")
    names = tuple(schema.expand(*schema.value_names))
    return KeyedTable(table._rows.to_input(cluster), names, schema.input_paths)


def get_id_codec(result: Result) -> IdCodec:
    """Return the codec of the ids in the rows of `result`."""
    return result._schema.codec


def is_on_other_workers(table: object, cluster: Cluster) -> bool:
    """Return whether `table` is a result of an open graph that `cluster` does not hold."""
    return (
        isinstance(table, Result)
        and table._rows.is_distributed
        and table._rows.cluster is not cluster
    )
