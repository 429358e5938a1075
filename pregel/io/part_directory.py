"""A directory of files, which the workers write in parallel and the driver commits."""

import contextlib
import json
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from pregel.errors import OutputError
from pregel.io.atomic import (
    TEMPORARY_NAME,
    create_directory,
    create_file,
    is_object_store,
    make_temporary_path,
    replace_path,
    resolve_output_path,
    translate_output_errors,
)
from pregel.io.paths import AnyPath, get_display_path

ROW_GROUP_ROWS = 1 << 20
PART_PREFIX, PART_SUFFIX = "part-", ".parquet"
_MANIFEST_VERSION = 1
_SAMPLE_ROWS = 1 << 13


def write_parquet(stream: BinaryIO, tables: Iterator[pa.Table]) -> None:
    """Write one or more `tables` as one file. Ids and scores are too distinct for dictionaries."""
    first = next(tables)
    codecs: str | dict[str, str] = "snappy"
    if not any(map(pa.types.is_nested, first.schema.types)):  # whose leaves have other names
        codecs = {name: _choose_codec(first[name]) for name in first.column_names}
    with pq.ParquetWriter(stream, first.schema, use_dictionary=False, compression=codecs) as writer:
        for table in filter(len, chain([first], tables)):
            writer.write_table(table, ROW_GROUP_ROWS)


def _choose_codec(column: pa.ChunkedArray) -> str:
    """Skip the compression of floats, a quarter of the writing time, if it saves little."""
    if not pa.types.is_floating(column.type) or column.null_count or len(column) < _SAMPLE_ROWS:
        return "snappy"
    sample = pa.concat_arrays(column[:_SAMPLE_ROWS].chunks).buffers()[1]
    return "snappy" if len(pa.compress(sample, "snappy")) < 0.8 * len(sample) else "none"


@dataclass(frozen=True)
class DirectoryFormat:
    """A kind of directory whose manifest, a JSON object, lists all of its other files."""

    manifest_name: str
    content_name: str  # for error messages
    list_files: Callable[[dict[str, Any]], Iterable[str]]  # may raise for an invalid manifest


def _list_result_parts(manifest: dict[str, Any]) -> Iterable[str]:
    return manifest["parts"] if manifest["pregel_parts"] == _MANIFEST_VERSION else ()


# "_SUCCESS" is Spark's completion marker; here it also lists the parts.
RESULT_FORMAT = DirectoryFormat("_SUCCESS", "result", _list_result_parts)


@dataclass(frozen=True)
class Part:
    """One file of a `StagedDirectory`. It is picklable, so any process can write it."""

    filesystem: fs.FileSystem
    path: str
    directory_display_path: str

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the file for writing, replacing that of any earlier attempt."""
        if isinstance(self.filesystem, fs.LocalFileSystem) and not Path(self.path).parent.is_dir():
            alternative = ", or to a single file" * self.path.endswith(PART_SUFFIX)
            raise OutputError(
                f"a worker cannot see {self.directory_display_path}; write to storage that every "
                f"node shares, such as s3://{alternative}"
            )
        with (
            translate_output_errors(self.directory_display_path),
            create_file(self.filesystem, self.path) as stream,
        ):
            yield stream

    def write(self, table: pa.Table) -> None:
        """Write `table` as Parquet."""
        with self.open() as stream:
            write_parquet(stream, iter([table]))


class StagedDirectory:
    """A context manager that stages files, and on success commits those that `manifest` lists.

    It replaces an earlier directory of the same format at `path`, and raises OutputError if
    anything else is there. File names must differ from those of any earlier write.
    """

    def __init__(self, path: AnyPath, directory_format: DirectoryFormat) -> None:
        self.manifest: dict[str, Any] = {}  # must be set before the block ends
        self._format, self._display_path = directory_format, get_display_path(path)
        self._filesystem, self._path = resolve_output_path(path)
        self._is_local = isinstance(self._filesystem, fs.LocalFileSystem)
        # Remote parts are staged inside the target, which may be the root of a bucket or of the
        # only key prefix that the role may write.
        self._staging_path = make_temporary_path(
            self._path if self._is_local else f"{self._path}/parts"
        )

    def get_part(self, name: str) -> Part:
        return Part(self._filesystem, f"{self._staging_path}/{name}", self._display_path)

    @property
    def _part_names(self) -> list[str]:
        return list(self._format.list_files(self.manifest))

    def __enter__(self) -> Self:
        with translate_output_errors(self._display_path):
            list_replaceable_parts(self._filesystem, self._path, self._display_path, self._format)
            if self._is_local:  # private until it gets the permissions of an existing target
                Path(self._staging_path).mkdir(0o700 if Path(self._path).exists() else 0o777)
            else:
                create_directory(self._filesystem, self._staging_path)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                with translate_output_errors(self._display_path):
                    self._commit()
        finally:
            with contextlib.suppress(OSError):
                self._filesystem.delete_dir(self._staging_path)

    def _commit(self) -> None:
        filesystem, staging_path = self._filesystem, self._staging_path
        staged = filesystem.get_file_info([f"{staging_path}/{name}" for name in self._part_names])
        if missing := [info.base_name for info in staged if not info.is_file]:
            raise OutputError(f"cannot write {self._display_path}: {missing[0]} was never written")
        with create_file(filesystem, f"{staging_path}/{self._format.manifest_name}") as stream:
            stream.write(json.dumps(self.manifest).encode())
        old_part_names = list_replaceable_parts(
            filesystem, self._path, self._display_path, self._format
        )
        if self._is_local:
            replace_path(filesystem, staging_path, self._path)
        else:
            self._move_parts(old_part_names)

    def _move_parts(self, old_part_names: list[str]) -> None:
        """Commit without a directory rename. Moving the manifest is the commit point."""
        try:
            for name in (*self._part_names, self._format.manifest_name):
                replace_path(
                    self._filesystem, f"{self._staging_path}/{name}", f"{self._path}/{name}"
                )
            for name in old_part_names:
                self._filesystem.delete_file(f"{self._path}/{name}")
        except BaseException:
            with contextlib.suppress(OSError):
                self._delete_uncommitted_parts([*self._part_names, *old_part_names])
            raise

    def _delete_uncommitted_parts(self, part_names: Iterable[str]) -> None:
        """Leave exactly the result that the manifest lists, whether it is the old or the new."""
        for name in set(part_names) - _read_committed_names(
            self._filesystem, self._path, self._format
        ):
            with contextlib.suppress(OSError):
                self._filesystem.delete_file(f"{self._path}/{name}")


class PartDirectory(StagedDirectory):
    """A result in `part_count` Parquet `parts`, which must all be written before the block ends."""

    def __init__(self, path: AnyPath, part_count: int) -> None:
        super().__init__(path, RESULT_FORMAT)
        write_id = secrets.token_hex(4)
        names = [f"{PART_PREFIX}{index:05}-{write_id}{PART_SUFFIX}" for index in range(part_count)]
        self.manifest = {"pregel_parts": _MANIFEST_VERSION, "parts": names}
        self.parts = list(map(self.get_part, names))


def list_replaceable_parts(
    filesystem: fs.FileSystem, path: str, display_path: str, directory_format: DirectoryFormat
) -> list[str]:
    """Return the part names of an earlier directory of this format at `path`, if any.

    Raise OutputError if `path` is a file, or contains anything that the manifest does not list.
    """
    # In an object store a key does not conflict with a prefix, and a role may be unable to read it.
    if not is_object_store(filesystem):
        file_type = filesystem.get_file_info(path).type
        if file_type == fs.FileType.NotFound:
            return []
        if file_type != fs.FileType.Directory:
            raise OutputError(f"cannot write the directory {display_path}: a file has that name")
    entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
    names = {entry.base_name for entry in entries}
    if not isinstance(filesystem, fs.LocalFileSystem):  # skip the staging directories
        names = {name for name in names if not TEMPORARY_NAME.fullmatch(name)}
    if unrelated_names := sorted(names - _read_committed_names(filesystem, path, directory_format)):
        raise OutputError(
            f"cannot write the directory {display_path}: it contains {unrelated_names[0]!r}, "
            f"which is not part of an earlier {directory_format.content_name}; choose a new or "
            "empty directory"
        )
    return sorted(names - {directory_format.manifest_name})


def _read_committed_names(
    filesystem: fs.FileSystem, path: str, directory_format: DirectoryFormat
) -> set[str]:
    """Return the names of the manifest in `path` and its parts. Without a valid one, none."""
    manifest_path = f"{path}/{directory_format.manifest_name}"
    if filesystem.get_file_info(manifest_path).is_file:
        with (
            filesystem.open_input_file(manifest_path) as stream,
            contextlib.suppress(ValueError, KeyError, TypeError, RecursionError),
        ):
            if names := set(directory_format.list_files(json.loads(stream.read()))):
                return {*names, directory_format.manifest_name}
    return set()
