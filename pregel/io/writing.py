"""Validates output paths, and writes tables atomically as CSV, Parquet or Parquet parts."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import get_args

import pyarrow as pa
from pyarrow import fs

from pregel.errors import InputError, OutputError
from pregel.io.atomic import (
    TemporaryOutput,
    create_temporary_output,
    is_object_store,
    make_temporary_path,
    resolve_output_path,
    translate_output_errors,
)
from pregel.io.atomic import open_atomic_file as open_atomic_file
from pregel.io.csv_encoding import CsvFormulas as CsvFormulas
from pregel.io.csv_encoding import check_csv_table, encode_csv, escape_formulas, flatten_structs
from pregel.io.overlap import overlaps_input
from pregel.io.part_directory import (
    RESULT_FORMAT,
    ROW_GROUP_ROWS,
    DirectoryFormat,
    PartDirectory,
    list_replaceable_parts,
    write_parquet,
)
from pregel.io.paths import AnyPath, get_absolute_path, get_display_path, is_local

type EncodedPart = pa.Buffer | pa.Table  # CSV text, or rows that the Parquet writer will encode

TABLE_SUFFIXES = (".csv", ".parquet", "")
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_DELIMITER_BY_SUFFIX = {".csv": ",", ".txt": " "}


def get_suffix(path: AnyPath) -> str:
    """Return the suffix of `path` in lower case, or "" if `path` denotes a directory."""
    display_path = get_display_path(path)
    is_directory = os.fspath(path).endswith("/") or display_path.endswith("/")
    return "" if is_directory else os.path.splitext(display_path)[1].lower()  # noqa: PTH122


def is_text_output(path: AnyPath) -> bool:
    """Return whether `path` denotes a file of delimited text."""
    return get_suffix(path) in _DELIMITER_BY_SUFFIX


def is_directory_output(path: AnyPath) -> bool:
    """Return whether `path` denotes a directory of parts: it ends in a slash or has no suffix."""
    return not get_suffix(path)


def check_output(
    path: AnyPath,
    inputs: Iterable[str] = (),
    *,
    suffixes: Sequence[str] = TABLE_SUFFIXES,
    directory_format: DirectoryFormat | None = None,
) -> str:
    """Validate an output path before any computation, and return it as an absolute path.

    Parameters
    ----------
    inputs
        The files, directories and glob patterns that the job reads.
    suffixes
        The allowed suffixes. "" allows a directory of parts.
    directory_format
        If given, `path` is a directory of this format, whatever its suffix.

    Raises
    ------
    InputError
        If the suffix is not allowed, or the output overlaps an input.
    OutputError
        If the path is not writable.
    """
    display_path = get_display_path(path)
    is_directory = bool(directory_format) or is_directory_output(path)
    if directory_format and os.fspath(path) in ("", "-"):
        raise InputError(f"a {directory_format.content_name} needs a directory, not {path!r}")
    if not directory_format and (get_suffix(path) not in suffixes or os.fspath(path) in ("", "-")):
        choices = " or ".join(suffix or "/ for a directory" for suffix in suffixes)
        raise InputError(f"cannot infer the output format of {display_path}; end it with {choices}")
    for input_path in inputs:
        if overlaps_input(path, input_path, is_directory=is_directory):
            raise InputError(
                f"the output {display_path} would replace or mix with the input "
                f"{get_display_path(input_path)}; choose another output path"
            )
    filesystem, target_path = resolve_output_path(path)
    with translate_output_errors(display_path):
        if is_local(path):
            _check_local_access(Path(target_path), display_path)
        elif is_object_store(filesystem):
            _check_bucket_exists(filesystem, target_path.partition("/")[0], display_path)
        if is_directory:
            list_replaceable_parts(
                filesystem, target_path, display_path, directory_format or RESULT_FORMAT
            )
        else:
            _check_file_target(filesystem, target_path, display_path)
    absolute_path = get_absolute_path(path)
    # Only its final slash marks "ranks.parquet/" as a directory, and normalization drops it.
    return absolute_path + "/" * (is_directory and not is_directory_output(absolute_path))


def _check_local_access(target: Path, display_path: str) -> None:
    if not target.parent.is_dir():
        raise OutputError(
            f"cannot write {display_path}: the directory {target.parent} does not exist"
        )
    is_read_only = target.exists() and not os.access(target, os.W_OK)
    if is_read_only or not os.access(target.parent, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write {display_path}: permission denied")


def _check_bucket_exists(filesystem: fs.FileSystem, bucket: str, display_path: str) -> None:
    is_missing = False
    with contextlib.suppress(OSError):  # a role limited to a key prefix may not inspect the bucket
        is_missing = filesystem.get_file_info(bucket).type == fs.FileType.NotFound
    if is_missing:
        raise OutputError(f"cannot write {display_path}: the bucket {bucket} does not exist")


def _check_file_target(filesystem: fs.FileSystem, path: str, display_path: str) -> None:
    """Raise OSError unless a file can be created or replaced at `path`."""
    try:
        file_type = filesystem.get_file_info(path).type
    except OSError:
        if not is_object_store(filesystem):
            raise
        # To a role that may not list keys, a missing key is "access denied", as is any key to
        # invalid credentials. Only a write distinguishes the two.
        probe = TemporaryOutput(filesystem, make_temporary_path(path), display_path)
        with probe.open():
            pass
        probe.discard()
        return
    if file_type not in (fs.FileType.File, fs.FileType.NotFound):
        raise OutputError(f"cannot write {display_path}: a directory or a device has that name")


def check_csv_formulas(path: AnyPath, table: pa.Table, csv_formulas: CsvFormulas) -> None:
    """Validate `csv_formulas`, and raise the error that `encode_part` would raise for `table`.

    The table is examined only if `path` is a CSV file, and its values only under "error".
    """
    if csv_formulas not in get_args(CsvFormulas.__value__):
        raise InputError(f'csv_formulas must be "error", "escape" or "keep", not {csv_formulas!r}')
    if is_text_output(path):
        check_csv_table(table, csv_formulas, get_display_path(path))


def encode_part(
    path: AnyPath, table: pa.Table, *, first: bool, csv_formulas: CsvFormulas = "error"
) -> EncodedPart:
    """Encode consecutive rows of the file `path`. Parts can be encoded in parallel.

    The `first` part of a CSV file includes the header. `csv_formulas` selects what happens to
    text that a spreadsheet would evaluate: "error" raises OutputError, "escape" prefixes an
    apostrophe, and "keep" writes it unchanged.
    """
    check_csv_formulas(path, table, csv_formulas)
    if (delimiter := _DELIMITER_BY_SUFFIX.get(get_suffix(path))) is None:
        return table
    table = flatten_structs(table)
    if csv_formulas == "escape":
        table = escape_formulas(table)
    return encode_csv(table, delimiter=delimiter, include_header=first)


def write_parts(path: AnyPath, parts: Iterable[EncodedPart]) -> None:
    """Concatenate one or more results of `encode_part` into the file `path`, atomically."""
    with create_temporary_output(path) as output:
        write_temporary_output(output, iter(parts))


def write_temporary_output(output: TemporaryOutput, parts: Iterator[EncodedPart]) -> None:
    """Like `write_parts`, into `output`, which another process may commit or discard."""
    with output.open() as stream:
        if is_text_output(output.name):
            stream.writelines(parts)
        else:
            write_parquet(stream, parts)


def write_tables[T](
    path: str, sources: list[T], csv_formulas: CsvFormulas, fetch: Callable[[T], pa.Table]
) -> None:
    """Write the table of each of `sources` in turn, to a path that `check_output` returned."""
    tables = map(fetch, sources)
    if is_directory_output(path):
        with PartDirectory(path, len(sources)) as directory:
            for part, table in zip(directory.parts, tables, strict=True):
                part.write(table)
        return
    slices = (
        table.slice(start, ROW_GROUP_ROWS)
        for table in tables
        for start in range(0, max(1, len(table)), ROW_GROUP_ROWS)
    )
    parts = (
        encode_part(path, rows, first=not index, csv_formulas=csv_formulas)
        for index, rows in enumerate(slices)
    )
    write_parts(path, parts)


def write_table(path: AnyPath, table: pa.Table, *, csv_formulas: CsvFormulas = "error") -> None:
    """Write an in-memory table atomically, in the format that the suffix of `path` selects."""
    check_csv_formulas(path, table[:0], csv_formulas)
    write_tables(check_output(path), [table], csv_formulas, lambda rows: rows)
