"""Tables with an id column, which the workers obtain in order to match their rows by id."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, Protocol

import pyarrow as pa

from pregel.driver.cluster import Cluster
from pregel.errors import InputError
from pregel.io import ReadOptions, Split, open_source, open_vertex_table
from pregel.io.opening import open_side_field_table
from pregel.io.source import Scan
from pregel.io.tables import TableSegment
from pregel.layout.id_codec import IdCodec, get_side_column_name
from pregel.layout.id_matching import check_id_type
from pregel.layout.ids import build_table
from pregel.runtime.context import WorkerContext
from pregel.runtime.ray.datasets import is_dataset, wrap_dataset
from pregel.worker.table_operations import compute_checksum, read_table
from pregel.worker.worker import CONTEXT, Reference


class TableInput(Protocol):
    """A table that a collective takes as input, on the workers or in the driver."""

    def store(self, cluster: Cluster) -> Reference:
        """Store a part of the table on each worker of `cluster`."""

    def read(self, context: WorkerContext) -> pa.Table:
        """Return the whole table in this process, which is the only worker of `context`."""


@dataclass(frozen=True)
class KeyedTable:
    """A table whose ids can match those of a graph or a result."""

    rows: TableInput
    value_names: tuple[str, ...]  # all columns but the id and its side
    paths: tuple[str, ...]  # that it was read or computed from


@dataclass(eq=False)
class _SourceRows:
    scan: Scan
    paths: tuple[str, ...]
    empty_table: pa.Table
    id_names: set[str]
    _checksum: int | None = field(default=None, init=False)  # of the first read

    def store(self, cluster: Cluster) -> Reference:
        thread_count = cluster.config.threads
        splits = self.scan.get_splits(cluster.config.workers * thread_count)
        each = [splits[i : i + thread_count] for i in range(0, len(splits), thread_count)]
        with cluster.lend_cpus_after_loss():
            table = cluster.store(read_table, CONTEXT, self.empty_table, self.id_names, each=each)
        if self.paths and cluster.config.on_ray:  # in process no worker is lost
            checksum = cluster.call(compute_checksum, CONTEXT, table)[0]
            if self._checksum not in (None, checksum):
                raise InputError(
                    f"{self.paths[0]} had to be read again, and it has changed; repeat the "
                    "call that first read it"
                )
            self._checksum = checksum
        return table

    def read(self, context: WorkerContext) -> pa.Table:
        splits = self.scan.get_splits(1)
        return read_table(context, self.empty_table, self.id_names, splits)


def open_keyed_table(table: Any, cluster: Cluster, codec: IdCodec) -> KeyedTable:
    """Open a path or an in-memory table. Raises InputError if its ids cannot match `codec`."""
    if isinstance(table, Mapping) and not all(isinstance(c, Sized) for c in table.values()):
        raise InputError('a dict must hold columns, as in {"id": [1, 2], "name": ["a", "b"]}')
    table, id_type = _execute_dataset(table, cluster), codec.types[0]
    if codec.has_side_fields:
        return _open_side_field_table(table, codec)
    id_fields = id_type.names if pa.types.is_struct(id_type) else []
    source = open_vertex_table(table, None, id_fields=id_fields, values=None)
    scan, label = source.vertices, source.paths[0] if source.paths else "the table"
    names = list(scan.columns.values)
    if codec.is_bipartite and "side" not in names:
        raise InputError(
            f'the graph is bipartite, so {label} needs a column "side" with "src" or "dst"'
        )
    empty_table = _read_no_rows(
        scan, {"id": codec.column_type} | dict.fromkeys(names, pa.float64())
    )
    _check_ids(scan, "id", empty_table, codec, label, has_typed_ids(scan))
    rows = _SourceRows(scan, source.paths, empty_table, {"id"})
    key_names = ["side"] * codec.is_bipartite
    return KeyedTable(rows, tuple(name for name in names if name not in key_names), source.paths)


def open_label_table(
    table: Any, cluster: Cluster, codec: IdCodec, name: str, checks_types: bool
) -> KeyedTable:
    """Open the id and the column `name`, which also holds ids and so is read like an endpoint."""
    id_names = ["id", name]
    side_names = list(map(get_side_column_name, id_names)) * codec.is_bipartite
    # Readers accept a struct with a field for each side only as an attribute.
    (src, dst), values = (side_names, id_names) if codec.has_side_fields else (id_names, side_names)
    options = ReadOptions(
        src=src, dst=dst, edge_values=tuple(values), unweighted=True, directed=True,
        bipartite=codec.is_bipartite, header=True,
    )  # fmt: skip
    try:
        source = open_source(_execute_dataset(table, cluster), options)
    except InputError as error:
        raise InputError(f"cannot read the columns {id_names + side_names}: {error}") from None
    if source.edges.columns.has_float_ids and pa.types.is_integer(codec.column_type):
        raise InputError(
            f"the columns {id_names} hold floats such as 7.0, but the graph's ids are integers; "
            "export them again as integers"
        )
    scan = source.edges.add_transform(methodcaller("rename_columns", {"src": src, "dst": dst}))
    types = dict.fromkeys(id_names, codec.column_type) | dict.fromkeys(side_names, pa.string())
    empty_table = _read_no_rows(scan, types)
    label = source.paths[0] if source.paths else "the table"
    if not codec.has_side_fields:
        _check_ids(scan, "src", empty_table, codec, label, checks_types and has_typed_ids(scan))
    rows = _SourceRows(
        scan, source.paths, empty_table, set() if codec.has_side_fields else {src, dst}
    )
    return KeyedTable(rows, (name, *side_names[1:]), source.paths)


def _open_side_field_table(table: Any, codec: IdCodec) -> KeyedTable:
    source = open_side_field_table(table, codec.column_type)
    scan, names = source.vertices, tuple(source.vertices.columns.values)
    types = {"id": codec.column_type, "side": pa.string()} | dict.fromkeys(names, pa.float64())
    rows = _SourceRows(scan, source.paths, _read_no_rows(scan, types), set())
    return KeyedTable(rows, names, source.paths)


def has_typed_ids(scan: Scan) -> bool:
    """Return whether `scan` reads a table, whose ids have a declared type, unlike text."""
    return bool(scan.segments) and isinstance(scan.segments[0], TableSegment)


def _execute_dataset(table: Any, cluster: Cluster) -> Any:
    if not is_dataset(table) or cluster.is_closed:
        return wrap_dataset(table)
    with cluster.lock, cluster.pool.lend_cpus():  # the workers may hold every CPU
        return wrap_dataset(table)


def _read_no_rows(scan: Scan, default_types: dict[str, pa.DataType]) -> pa.Table:
    """Return an empty table with the types that `scan` declares, or else with `default_types`."""
    columns = {name: pa.nulls(0, type_) for name, type_ in default_types.items()}
    if has_typed_ids(scan):
        [batch] = Split((scan.segments[0].slice(0, 0),), scan.transforms).read()
        # The id column of a table without rows often has no meaningful type.
        columns |= {name: batch[name] for name in columns if scan.row_count or name != "id"}
    return build_table(columns)


def _check_ids(
    scan: Scan, key: str, empty_table: pa.Table, codec: IdCodec, label: str, checks_types: bool
) -> None:
    """Raise InputError unless the ids have the fields, and optionally the types, of `codec`."""
    types = [*codec.types, codec.column_type]
    fields = scan.columns.id_fields.get(key, [])
    expected_fields = [set(type_.names if pa.types.is_struct(type_) else []) for type_ in types]
    if checks_types:
        check_id_type(empty_table["id"].type, types, label)
    elif scan.row_count and set(fields) not in expected_fields:
        raise InputError(
            f"{label} has ids with the fields {fields}, which cannot match ids of type {types[0]}"
        )
