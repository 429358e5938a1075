"""Atomic output: data is written to a hidden temporary path, then renamed to its target."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pyarrow import fs

from pregel.errors import OutputError
from pregel.io.paths import AnyPath, get_display_path, is_local, resolve_path, translate_errors

TEMPORARY_NAME = re.compile(r"\..*\.[0-9a-f]{12}\.tmp", re.DOTALL)


def translate_output_errors(display_path: str) -> contextlib.AbstractContextManager[None]:
    """Convert an OSError raised in the block into an OutputError that names `display_path`."""
    return translate_errors(OutputError, f"cannot write {display_path}")


def resolve_output_path(path: AnyPath) -> tuple[fs.FileSystem, str]:
    """Return the file system of `path` and the path within it, with symbolic links resolved.

    A rename to the resolved path replaces the target of a link and not the link itself.
    """
    filesystem, inner_path = resolve_path(path)
    return filesystem, os.path.realpath(inner_path) if is_local(path) else inner_path.rstrip("/")


def is_object_store(filesystem: fs.FileSystem) -> bool:
    """Return whether `filesystem` has buckets, in which a directory is only a key prefix."""
    return filesystem.type_name in ("s3", "gcs")


def create_directory(filesystem: fs.FileSystem, path: str) -> None:
    """Ensure that files can be created under `path`, creating its parents if necessary.

    On an object store this does nothing, so the directory is not found until it has a file. There,
    `create_dir` inspects the bucket, which a role limited to a key prefix may not do.
    """
    if not is_object_store(filesystem):
        filesystem.create_dir(path)


@contextlib.contextmanager
def create_file(filesystem: fs.FileSystem, path: str) -> Iterator[BinaryIO]:
    """Open `path` for writing, and flush it to durable storage when the block ends."""
    if isinstance(filesystem, fs.LocalFileSystem):
        with Path(path).open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
    else:
        with filesystem.open_output_stream(path, compression=None) as stream:
            yield stream


def make_temporary_path(path: str) -> str:
    """Return a unique sibling of `path` that is hidden, so readers of the directory skip it."""
    directory, _, name = path.rpartition("/")
    return f"{directory}/.{name[:50]}.{secrets.token_hex(6)}.tmp"


def replace_path(filesystem: fs.FileSystem, source_path: str, target_path: str) -> None:
    """Rename a file, or a local directory, to `target_path`, replacing whatever is there.

    A local target keeps its permissions. If the rename fails, the target is unchanged.
    """
    if not isinstance(filesystem, fs.LocalFileSystem):
        filesystem.move(source_path, target_path)
        return
    source, target = Path(source_path), Path(target_path)
    _sync_directory(source)
    if target.exists():
        shutil.copymode(target, source)
    if target.exists() and source.is_dir():
        _replace_directory(source, target)
    else:
        filesystem.move(source_path, target_path)
    _sync_directory(target.parent)


def _sync_directory(path: Path) -> None:
    """Make the entries of `path` durable, if it is a directory and its file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace_directory(source: Path, target: Path) -> None:
    backup = Path(make_temporary_path(str(target)))  # rename() replaces only an empty directory
    try:
        target.rename(backup)
        source.rename(target)
    finally:
        if target.exists():
            shutil.rmtree(backup, ignore_errors=True)
        else:
            backup.rename(target)


@dataclass(frozen=True)
class TemporaryOutput:
    """A hidden file that any process with access to its directory can write. It is picklable."""

    filesystem: fs.FileSystem
    path: str
    name: str  # the display path of the target

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the file for writing, and delete it if the block raises."""
        try:
            with (
                translate_output_errors(self.name),
                create_file(self.filesystem, self.path) as stream,
            ):
                yield stream
        except BaseException:
            self.discard()  # the creating process may have cleaned up before this one opened it
            raise

    def discard(self) -> None:
        """Delete the file if it exists."""
        with contextlib.suppress(OSError):
            self.filesystem.delete_file(self.path)


@contextlib.contextmanager
def create_temporary_output(path: AnyPath) -> Iterator[TemporaryOutput]:
    """Yield a temporary file that replaces `path` after the block, or is deleted if it raises."""
    filesystem, target_path = resolve_output_path(path)
    output = TemporaryOutput(filesystem, make_temporary_path(target_path), get_display_path(path))
    try:
        with translate_output_errors(output.name):
            if is_local(path) and Path(target_path).exists():
                Path(output.path).touch(0o600)  # private until it gets the target's permissions
        yield output
        with translate_output_errors(output.name):
            replace_path(filesystem, output.path, target_path)
    except BaseException:
        output.discard()
        raise


@contextlib.contextmanager
def open_atomic_file(path: AnyPath) -> Iterator[BinaryIO]:
    """Yield a binary stream whose content replaces `path`, unless the block raises."""
    with create_temporary_output(path) as output, output.open() as stream:
        yield stream
