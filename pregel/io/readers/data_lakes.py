"""Hive partitions, ORC files, Delta tables and other `pyarrow.dataset` sources."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from pregel.errors import InputError
from pregel.extras import import_extra
from pregel.io.files import File, map_concurrently
from pregel.io.ids import parse_canonical_integers
from pregel.io.paths import AnyPath, get_storage_options, translate_errors
from pregel.io.readers.arrow_ipc import count_batch_rows
from pregel.io.readers.columnar import RowGroup
from pregel.io.source import BATCH_BYTES, BATCH_ROWS
from pregel.io.tables import LazyTable, MemoryTable, slice_batches

_ORC_SAMPLE_ROWS = 64
_PARTITION = re.compile(r"([^/=]*)=([^/]*)")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([Ee]-?\d+)?")


def add_hive_partitions(files: list[File]) -> list[File]:
    """Return `files` with the columns of their key=value directories below the common root."""
    paths = [path.split("/") for file in files for path in (file.name, file.origin or file.name)]
    depth = len(os.path.commonprefix(paths))  # noqa: RUF071
    directories = ("/".join(file.name.split("/")[depth:-1]) for file in files)
    rows = [{unquote(k): unquote(v) for k, v in _PARTITION.findall(path)} for path in directories]
    columns = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        # pyarrow.dataset would read "007" as 7, and leave fractions and 64-bit integers as text.
        values = [
            None if row.get(key) == "__HIVE_DEFAULT_PARTITION__" else row.get(key) for row in rows
        ]
        column, present = pa.array(values, pa.large_string()), [v for v in values if v is not None]
        type_ = parse_canonical_integers(column.drop_null()).type
        if type_ == column.type and all(map(_DECIMAL.fullmatch, present)):
            type_ = pa.float64()
        columns[key] = column.cast(pa.bool_() if set(present) <= {"true", "false"} else type_)
    return [
        replace(f, partition={key: columns[key][i] for key in rows[i]}) for i, f in enumerate(files)
    ]


def add_partition(table: LazyTable, file: File) -> LazyTable:
    """Return the `table` of `file` with its partition columns."""
    return _PartitionedTable(table, file.partition) if file.partition else table


class _PartitionedTable(LazyTable):
    """A file's table, followed by those of its partition columns that the file does not store."""

    def __init__(self, table: LazyTable, partition: dict[str, pa.Scalar]) -> None:
        self._table, self.name, self.row_count = table, table.name, table.row_count
        self._constants = {k: v for k, v in partition.items() if k not in table.schema.names}
        self.schema = pa.schema([*table.schema, *((k, v.type) for k, v in self._constants.items())])
        self.granularity, self.partition_count = table.granularity, len(self._constants)

    @property
    def size(self) -> int:
        return self._table.size

    def has_nulls(self, column: int) -> bool:
        if column < len(self._table.schema):
            return self._table.has_nulls(column)
        return not self._constants[self.schema.names[column]].is_valid

    def describe_row(self, start: int, index: int) -> str:
        return self._table.describe_row(start, index)

    def read_batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        stored = [column for column in columns if column < len(self._table.schema)]
        names = [self.schema.field(column).name for column in columns]
        for batch in self._table.read_batches(start, stop, stored or [0]):
            constants = [
                pa.repeat(self._constants[name], len(batch)) for name in names[len(stored) :]
            ]
            yield pa.record_batch(batch.columns[: len(stored)] + constants, names)


class FragmentTable(LazyTable):
    """The rows of a `pyarrow.dataset` file fragment that pass `row_filter`.

    Arrow's scanner decodes a whole Parquet row group or IPC batch, which must fit `memory_limit`.
    """

    def __init__(
        self, fragment: Any, name: str, schema: pa.Schema, row_filter: Any, memory_limit: int
    ) -> None:
        self._fragment, self.name, self.schema = fragment, name, schema
        self._filter, self._memory_limit = row_filter, memory_limit
        with _translate_errors(name):
            if fragment.format.default_extname in ("arrow", "feather"):
                with fragment.open() as stream:
                    count_batch_rows(stream, True, name, memory_limit)
            self.row_count = self._open_scanner([]).count_rows()
        self.granularity = max(1, self.row_count // 4)  # a split decodes all the rows before it

    def read_batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        with _translate_errors(self.name):
            scanner = self._open_scanner([self.schema.field(column).name for column in columns])
            yield from slice_batches(scanner.to_batches(), start, stop)

    def _open_scanner(self, names: list[str]) -> Any:
        fragment, batch_rows = self._fragment, BATCH_ROWS
        # An expression does not list its fields, but its text contains their names.
        text = str(self._filter)
        decoded = [name for name in self.schema.names if name in names or name in text]
        if decoded and fragment.format.default_extname == "parquet":
            # An encrypted file is readable only through its fragment.
            with contextlib.suppress(OSError), fragment.open() as stream:
                for group in fragment.row_groups:
                    row_group = RowGroup(stream, fragment.metadata, group.id, decoded)
                    row_group.check_size(self.name, self._memory_limit)
        elif decoded and fragment.format.default_extname == "orc":  # PyArrow exposes no sizes
            from pyarrow.orc import ORCFile

            with fragment.open() as stream:
                for batch in islice(ORCFile(stream).iter_batches(_ORC_SAMPLE_ROWS), 1):
                    size = batch.select([n for n in batch.schema.names if n in decoded]).nbytes
                    batch_rows = min(batch_rows, BATCH_BYTES * len(batch) // (size + 1) + 1)
        return fragment.scanner(
            self.schema, names, self._filter, batch_rows, batch_readahead=1, use_threads=False
        )


def open_orc_table(file: File, memory_limit: int) -> LazyTable:
    import pyarrow.dataset as ds

    location = (file.path, file.file_system) if file.file_system else (pa.py_buffer(file.content),)
    with _translate_errors(file.name):
        fragment = ds.OrcFileFormat().make_fragment(*location)
        schema = fragment.physical_schema
    return FragmentTable(fragment, file.name, schema, ds.scalar(True), memory_limit)


def open_dataset(dataset: Any, name: str, memory_limit: int) -> tuple[list[LazyTable], list[str]]:
    """Return a table for each file or Parquet row group of a `pyarrow.dataset`, and the paths."""
    import pyarrow.dataset as ds

    def remove_filters(fragment: Any) -> tuple[Any, Any]:
        if not isinstance(fragment, ds.FilteredFragment):
            return fragment, ds.scalar(True)
        inner_fragment, inner_filter = remove_filters(fragment.fragment)
        return inner_fragment, inner_filter & fragment.filter_expression

    def open_fragment(pair: tuple[Any, Any]) -> list[LazyTable]:
        (fragment, row_filter), schema = pair, dataset.schema
        is_parquet = isinstance(fragment, ds.ParquetFileFragment)
        parts = (fragment.split_by_row_group() if is_parquet else []) or [fragment]
        suffix = ", row group {}" * (len(parts) > 1)
        return [
            FragmentTable(part, part.path + suffix.format(n), schema, row_filter, memory_limit)
            for n, part in enumerate(parts, 1)
        ]

    with _translate_errors(name):
        # Unlike the result of Dataset.filter, a FilteredDataset lists its fragments.
        fragments = ds.FilteredDataset(dataset, ds.scalar(True)).get_fragments()
        pairs = list(map(remove_filters, fragments))
        if not pairs or not all(isinstance(fragment, ds.FileFragment) for fragment, _ in pairs):
            return [MemoryTable(dataset.to_table(), name)], []
        tables = list(chain.from_iterable(map_concurrently(open_fragment, pairs)))
    return tables, [f.path for f, _ in pairs if isinstance(f.filesystem, fs.LocalFileSystem)]


def open_delta_snapshot(files: list[File], uri: AnyPath) -> Any:
    """Return the current snapshot as a dataset if `files`, listed from `uri`, are a Delta table.

    Returns None for plain files. Raises `InputError` for a subset of a Delta table, and for files
    of Hudi and Iceberg tables, because these may have been superseded.
    """
    leaves = {PurePosixPath(f.path).parent: f for f in files if f.suffix in (".parquet", ".orc")}
    # Each ancestor may be the root of a table, except the many partition directories of the input.
    directories = {
        str(path): file
        for leaf, file in leaves.items()
        for path in (leaf, *leaf.parents)
        if path.name and ("=" not in path.name or f"{path}/" in f"{file.origin or file.name}/")
    }
    kinds = map_concurrently(_detect_table_kind, list(directories.items()))
    for (path, file), kind in zip(directories.items(), kinds, strict=True):
        root = file.name.removesuffix(file.path.removeprefix(path))
        if kind == "Delta" and all(other.origin == root for other in files):
            deltalake = import_extra("deltalake", "delta", f"reading the Delta table {root}")
            with _translate_errors(root, deltalake.exceptions.DeltaError):
                table = deltalake.DeltaTable(root, storage_options=get_storage_options(uri))
                return table.to_pyarrow_dataset(
                    filesystem=fs.SubTreeFileSystem(path, file.file_system)
                )
        if kind:
            remedy = (
                f"load {root} by itself" if kind == "Delta" else f"pass a table that {kind} read"
            )
            raise InputError(f"{file.name} is in a {kind} table, and may be superseded; {remedy}")
    return None


def _detect_table_kind(directory: tuple[str, File]) -> str | None:
    path, file = directory
    system: Any = file.file_system
    for kind, marker in {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata"}.items():
        with contextlib.suppress(OSError):  # access above the input may be denied
            if system.get_file_info(f"{path}/{marker}").type == fs.FileType.Directory:
                selector = fs.FileSelector(f"{path}/{marker}")
                if kind != "Iceberg" or any(
                    ".metadata.json" in info.base_name for info in system.get_file_info(selector)
                ):
                    return kind
    return None


def _translate_errors(name: str, *types: type[Exception]) -> contextlib.AbstractContextManager:
    return translate_errors(InputError, f"cannot read {name}", pa.ArrowException, *types)
