"""Opens any graph source by dispatching to its reader."""

import io
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import psutil
import pyarrow as pa

from pregel.errors import InputError
from pregel.io.columns import Columns
from pregel.io.csv_encoding import flatten_structs
from pregel.io.files import File, buffer_stream, check_memory, list_files, map_concurrently
from pregel.io.formats import detect_format
from pregel.io.options import ReadOptions
from pregel.io.readers import (
    adjacency,
    columnar,
    data_lakes,
    documents,
    graphalytics,
    memory,
    sized_formats,
    snap,
)
from pregel.io.readers.arrow_ipc import IpcTable
from pregel.io.readers.property_graph import PropertyGraph
from pregel.io.readers.spreadsheet import convert_worksheet
from pregel.io.source import BufferedBatch, Scan, Source
from pregel.io.tables import LazyTable, MemoryTable, scan_tables
from pregel.io.text.layout import scan_text
from pregel.io.transforms import apply_graph_options, pack_vertex_ids

# Formats that hold one table, of edges or of vertices, which may be divided among many files.
_TABLE_READERS: dict[str, tuple[str, Callable[[File, int], LazyTable]]] = {
    "parquet": ("Parquet", columnar.ParquetTable),
    "arrow": ("Arrow", IpcTable),
    "jsonl": ("JSON Lines", columnar.JsonLinesTable),
    "orc": ("ORC", data_lakes.open_orc_table),
}
# Formats that hold a whole graph in one file. A reader takes the file, options and memory limit.
_GRAPH_READERS: dict[str, Callable[[File, ReadOptions, int], Source]] = {
    "mtx": sized_formats.open_matrix_market,
    "dimacs": sized_formats.open_dimacs,
    "konect": sized_formats.open_konect,
    "metis": adjacency.open_metis,
    "adjacency": adjacency.open_adjacency_list,
    "graphalytics": graphalytics.open_graphalytics,
    **{format: partial(documents.open_document, format) for format in documents.TITLES},
}


def open_source(
    source: Any, options: ReadOptions | None = None, memory_limit: int | None = None
) -> Source:
    """Read the headers of `source`, and return the plan by which workers read its rows.

    `source` is a path, URI, directory or glob, a list of those, "-" for standard input, an open
    file, a name such as "snap:CollegeMsg", or an object in memory. `memory_limit` bounds the bytes
    used for input that cannot be streamed, and defaults to the available memory.
    """
    options = options or ReadOptions()
    opener = _Opener(options, memory_limit)
    if all(isinstance(value, str) and value == "-" for value in (source, options.vertices)):
        raise InputError("standard input can hold the edges or the vertices, but not both")
    opened = opener.open(source)
    if options.vertices is not None:
        # The layout options describe only the edge file.
        opener.options = replace(options, format=None, sheet=None, delimiter=None, skip_lines=0)
        opened = replace(opened, vertices=opener.open(options.vertices, opened.edges.columns).edges)
    return apply_graph_options(replace(opened, paths=tuple(dict.fromkeys(opener.paths))), options)


def open_vertex_table(
    source: Any,
    memory_limit: int | None,
    *,
    id_fields: list[str],
    values: tuple[str, ...] | None,
    id_name: str | None = None,
) -> Source:
    """Open a table of vertex columns by itself, as a source that has only `vertices`.

    Its id is the column "id", or the columns `id_fields` of a composite id, and otherwise this
    raises `InputError`. `id_name` names another column for it. `values` are the other columns to
    read, or None for all.
    """
    options = ReadOptions(
        vertex_values=("*",) if values is None else values, vertex_id=id_name, vertex_header=True
    )
    opener = _Opener(options, memory_limit)
    opened = opener.open(source, Columns(id_fields={"src": id_fields, "dst": id_fields}))
    columns = opened.edges.columns
    names = [columns.names[key] for key in columns.ids]
    if names != id_fields and any(
        name.strip().casefold().partition(".")[0] != (id_name or "id") for name in names
    ):
        alternative = f" or the columns {id_fields}" * bool(id_fields)
        raise InputError(f"the vertex table needs a column named 'id'{alternative}; rename its ids")
    vertices = pack_vertex_ids(opened.edges, [columns.id_fields.get("id", [])])
    return Source(Scan(), opened.description, vertices, paths=tuple(dict.fromkeys(opener.paths)))


def open_side_field_table(source: Any, id_type: pa.StructType) -> Source:
    """Like `open_vertex_table`, for a "side" and an id that is a struct with a field for each side.

    Half of those fields are null, so readers accept them only as values, and "side" is the key.
    """
    open_table = partial(open_vertex_table, source, None, id_fields=[], id_name="side")
    id_keys = flatten_structs(pa.schema({"id": id_type}).empty_table()).column_names
    opened = open_table(values=None) if isinstance(source, str | os.PathLike) else None
    if opened and opened.vertices.types.keys() >= set(id_keys):
        opened.vertices.types.update(dict.fromkeys(id_keys, pa.large_string()))  # keeps "007"
    else:
        id_keys = [" id"]  # finds the column "id", whose own name is the key's
        opened = open_table(values=("*", *id_keys))
    scan = opened.vertices.add_transform(partial(_nest_id_columns, id_keys, id_type))
    values = {key: index for key, index in scan.columns.values.items() if key not in id_keys}
    return replace(opened, vertices=replace(scan, columns=replace(scan.columns, values=values)))


def _nest_id_columns(
    id_keys: list[str], id_type: pa.StructType, batch: pa.RecordBatch
) -> pa.RecordBatch:
    """Rename the key to "side", and add "id" from one column or from its flattened fields."""
    leaves = map(batch.column, id_keys)

    def build_column(type_: pa.DataType) -> pa.Array:
        if len(id_keys) == 1 or not pa.types.is_struct(type_):
            return next(leaves)
        return pa.StructArray.from_arrays([build_column(f.type) for f in type_], type_.names)

    values = batch.drop_columns(id_keys).rename_columns({"id": "side"})
    return values.append_column("id", build_column(id_type))


class _Opener:
    """Opens inputs, and records their `paths`.

    With `edge_columns`, a method opens a vertex table, and returns its rows as `Source.edges`.
    """

    def __init__(self, options: ReadOptions, memory_limit: int | None) -> None:
        self.options = options
        self._memory_limit = memory_limit or psutil.virtual_memory().available
        self.paths: list[str] = []

    def open(self, source: Any, edge_columns: Columns | None = None) -> Source:
        if not edge_columns and isinstance(source, str) and source.startswith(snap.PREFIX):
            return self._open_public_graph(source)
        if isinstance(source, io.IOBase):
            return self._open_files([buffer_stream(source, "the open file")], edge_columns)
        paths = source if isinstance(source, list | tuple) else [source]
        # A list of strings is a list of paths for edges, but a list of ids for vertices.
        path_types = (os.PathLike,) if edge_columns and paths is source else (os.PathLike, str)
        if paths and all(isinstance(path, path_types) for path in paths):
            files = [file for path in paths for file in list_files(path)]
            if (snapshot := data_lakes.open_delta_snapshot(files, paths[0])) is None:
                return self._open_files(files, edge_columns)
            self.paths.append(str(files[0].origin))
            tables, _ = data_lakes.open_dataset(snapshot, self.paths[-1], self._memory_limit)
            return self._open_tables(tables, "Delta table", edge_columns)
        if memory.is_instance(source, "pyarrow.dataset", "Dataset"):
            tables, paths = data_lakes.open_dataset(source, "the dataset", self._memory_limit)
            self.paths += paths
            return self._open_tables(tables, "PyArrow dataset", edge_columns)
        if not edge_columns:
            if memory.is_instance(source, "networkx", "Graph"):
                graph = PropertyGraph.from_networkx(source)
                return graph.to_source("the NetworkX graph", "NetworkX graph", self.options)
            if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(source):
                return memory.open_sparse_matrix(source, self.options)
            memory.check_not_matrix(source, self.options)
        table = memory.to_table(source, 1 if edge_columns else 2)
        return self._open_tables([table], table.name.removeprefix("the "), edge_columns)

    def _open_tables(
        self, tables: list[LazyTable], title: str, edge_columns: Columns | None
    ) -> Source:
        scan = scan_tables(tables, self.options, edge_columns)
        return Source(scan, f"{title}; {scan.columns}")

    def _open_files(self, files: list[File], edge_columns: Columns | None) -> Source:
        self.paths += filter(None, (p for f in files for p in (f.file_system and f.name, f.origin)))
        is_graphalytics = [file.suffix for file in files] in ([".v"], [".e", ".v"])
        if is_graphalytics and not (edge_columns or self.options.format):
            files = graphalytics.find_sibling(files[0], ".e") or files
        format, files = self._detect_common_format(data_lakes.add_hive_partitions(files))
        name, compression = files[0].name, files[0].compression
        if format in _TABLE_READERS:
            title, open_table = _TABLE_READERS[format]
            if compression and files[0].head.startswith((b"PAR1", b"ORC", b"ARROW1")):
                raise InputError(f"{name} is {title} inside {compression}; decompress it")
            tables = map_concurrently(lambda file: open_table(file, self._memory_limit), files)
            tables = list(map(data_lakes.add_partition, tables, files, strict=True))
            source = self._open_tables(tables, title, edge_columns)
        elif format not in _GRAPH_READERS:
            options = self.options
            if format == "xlsx":
                files = [convert_worksheet(f, options.sheet, self._memory_limit) for f in files]
                options = replace(options, delimiter=",", quotes=True)
            scan, layout = scan_text(files, options, edge_columns)
            source = Source(scan, f"{'worksheet as ' * (format == 'xlsx')}{layout}; {scan.columns}")
        elif edge_columns or len(files) > 1:
            raise InputError(f"{name} is {format}, which holds a whole graph; load it by itself")
        else:
            source = _GRAPH_READERS[format](files[0], self.options, self._memory_limit)
            self.paths += source.paths
        if any(file.file_system is None for file in files):
            edges, vertices = self._buffer(source.edges, name), self._buffer(source.vertices, name)
            source = replace(source, edges=edges, vertices=vertices)
        facts = [f"{len(files)} files" * (len(files) > 1), compression, source.description]
        return replace(source, description=", ".join(filter(None, facts)))

    def _detect_common_format(self, files: list[File]) -> tuple[str, list[File]]:
        """Return the format of `files`, and those that are not empty, set up for reading."""
        detect = partial(detect_format, format=self.options.format, encoding=self.options.encoding)
        results = map_concurrently(detect, files)
        results = [(format, f) for format, f in results if f.head or format == "parquet"] or results
        if len(examples := {format: file.name for format, file in results}) > 1:
            first, second, *_ = (f"{name} is {format}" for format, name in examples.items())
            raise InputError(f"{first}, but {second}; select files with a glob such as *.parquet")
        return results[0][0], [file for _, file in results]

    def _open_public_graph(self, name: str) -> Source:
        path, graph = snap.fetch_graph(name)
        edges = self._buffer(self.open(path).edges, name)  # the cache exists only on this node
        if graph.has_duplicates:
            table = pa.Table.from_batches(edges.get_splits(1)[0].read())
            table = table.group_by(table.column_names, use_threads=False).aggregate([])
            edges = scan_tables([MemoryTable(table, name)], ReadOptions())
        description = f"{name} (SNAP; {graph.citation})"
        return Source(edges, description, directed=graph.directed, citation=graph.citation)

    def _buffer(self, scan: Scan, name: str) -> Scan:
        """Return `scan` with its rows read into memory, for input that workers cannot access."""
        segments, byte_count = [], 0
        check_memory(name, 8 * scan.row_count, self._memory_limit)
        for batch in scan.get_splits(1)[0].read():
            check_memory(name, byte_count := byte_count + batch.nbytes, self._memory_limit)
            segments.append(BufferedBatch(batch))
        return replace(scan, segments=segments, row_count=sum(s.size for s in segments))
