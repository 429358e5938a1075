"""Snapshots as files, from which another process can resume.

A checkpoint is a directory with an Arrow file from each worker, and a JSON manifest that is written
last. Rows are in id order, so any number of workers can resume from it, under any layout.
"""

import contextlib
import hashlib
import json
import re
import secrets
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import pyarrow as pa
from pyarrow import fs

from pregel.driver.graph_handle import GraphHandle
from pregel.driver.identity import CHECKPOINT_VERSION, EARLY_VERSION_2, Lineage
from pregel.driver.snapshots import (
    CorruptSnapshotError,
    RestoredSnapshot,
    SnapshotPart,
    SnapshotStore,
    build_snapshot_table,
    describe_snapshot,
    read_snapshot,
)
from pregel.errors import CheckpointError, InputError, OutputError
from pregel.io import resolve_path
from pregel.io.atomic import create_directory, create_file, replace_path, translate_output_errors
from pregel.io.overlap import overlaps_input
from pregel.io.paths import AnyPath, format_error, get_absolute_path, get_display_path
from pregel.runtime.context import WorkerContext
from pregel.runtime.pool import WorkerPool
from pregel.worker.graph_checks import compute_fingerprint
from pregel.worker.job import Snapshot
from pregel.worker.worker import CONTEXT, Reference

FORMAT = "ray-pregel checkpoint"
_MANIFEST_NAME = "manifest.json"
_CHECKPOINT_NAME = re.compile(r"superstep-\d{9,}-[0-9a-f]{8}")

_verified_paths: weakref.WeakKeyDictionary[WorkerPool, str] = weakref.WeakKeyDictionary()


class _PartEntry(msgspec.Struct):
    file: Annotated[str, msgspec.Meta(pattern=r"^part-\d+\.arrow$")]
    row_count: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(name="rows")
    sha256: str


class _Manifest(msgspec.Struct):
    """The stored form also has "sha256", a checksum of these keys."""

    format: str
    version: int
    fingerprint: str = msgspec.field(name="graph")
    lineage: list[str]
    run: dict[str, Any]  # as in `Snapshot`
    parts: list[_PartEntry]


@dataclass(frozen=True)
class _Directory:
    """One checkpoint's directory. It is picklable, so workers can read and write in it."""

    filesystem: fs.FileSystem
    path: str
    root_display_path: str

    def create(self) -> None:
        with translate_output_errors(self.root_display_path):
            if isinstance(self.filesystem, fs.LocalFileSystem):
                Path(self.path).mkdir(0o700, parents=True, exist_ok=True)
            else:
                create_directory(self.filesystem, self.path)

    def write_file(self, name: str, data: bytes | pa.Buffer) -> None:
        """Write a file that only its owner can read."""
        path = f"{self.path}/{name}"
        with translate_output_errors(self.root_display_path):
            if isinstance(self.filesystem, fs.LocalFileSystem):
                Path(path).touch(0o600)
            with create_file(self.filesystem, path) as stream:
                stream.write(data)

    def read_file(self, name: str) -> pa.Buffer | None:
        """Return the file's contents, or None if it does not exist."""
        try:
            with self.filesystem.open_input_stream(f"{self.path}/{name}") as stream:
                return stream.read_buffer()
        except FileNotFoundError:
            return None
        except OSError as error:  # the file may be valid, so it must not be skipped
            raise CheckpointError(
                f"cannot read the checkpoint file {self.path}/{name}: {format_error(error)}"
            ) from None

    def delete(self) -> None:
        # The manifest goes first, so that a partly deleted checkpoint counts as incomplete.
        with contextlib.suppress(OSError):
            self.filesystem.delete_file(f"{self.path}/{_MANIFEST_NAME}")
        with contextlib.suppress(OSError):
            selector = fs.FileSelector(self.path, allow_not_found=True)
            for info in self.filesystem.get_file_info(selector):
                self.filesystem.delete_file(info.path)
            self.filesystem.delete_dir(self.path)


class FileCheckpointStore(SnapshotStore):
    """The checkpoints of one run on one graph, under the directory `path`."""

    def __init__(
        self, graph: GraphHandle, path: AnyPath, lineage: Lineage, replaces_version_1: bool = False
    ) -> None:
        """`lineage` identifies the runs whose results this run reads, and then the run itself.

        With `replaces_version_1`, it lists other runs in version 1, whose state is of no use.
        """
        self._replaces_version_1 = replaces_version_1
        self._graph, self._cluster, self._lineage = graph, graph.cluster, lineage
        self._display_path = get_display_path(path)
        absolute_path = get_absolute_path(path).rstrip("/")
        for input_path in graph.input_paths:
            if overlaps_input(f"{absolute_path}/superstep-0", input_path, is_directory=True):
                raise InputError(
                    f"checkpoint={self._display_path!r} lies in the input {input_path}"
                )
        self._filesystem, self._root = resolve_path(absolute_path)
        self._belongs_to_later_run = False  # of a chain, which will need this run's result
        self._latest_name: str | None = None
        _Directory(self._filesystem, self._root, self._display_path).create()
        with translate_output_errors(self._display_path):
            entries = self._filesystem.get_file_info(
                fs.FileSelector(self._root, allow_not_found=True)
            )
        # Newest first. Checkpoints that another job adds later are never deleted.
        self._names = sorted(
            filter(_CHECKPOINT_NAME.fullmatch, (e.base_name for e in entries)), reverse=True
        )
        if _verified_paths.get(self._cluster.pool) != absolute_path:
            self._verify_shared_storage()
            _verified_paths[self._cluster.pool] = absolute_path

    @property
    def accepts_snapshots(self) -> bool:
        return not self._belongs_to_later_run

    def save(self, snapshot: Reference) -> None:
        run, _ = self._cluster.call(describe_snapshot, snapshot)[0]
        with self._create_checkpoint(run["superstep"]) as name:
            directory = self._get_directory(name)
            manifest = _Manifest(
                format=FORMAT,
                version=CHECKPOINT_VERSION,
                fingerprint=self._graph.query_shards(compute_fingerprint, CHECKPOINT_VERSION),
                lineage=self._lineage(CHECKPOINT_VERSION),
                run=json.loads(json.dumps(run), parse_constant=str),  # NumPy parses "Infinity"
                parts=self._cluster.call(_write_part, CONTEXT, snapshot, directory),
            )
            body = msgspec.to_builtins(manifest)
            text = json.dumps(body | {"sha256": _compute_checksum(body)}, indent=1)
            directory.write_file("manifest.tmp", text.encode())
            with translate_output_errors(self._display_path):
                replace_path(
                    self._filesystem,
                    f"{directory.path}/manifest.tmp",
                    f"{directory.path}/{_MANIFEST_NAME}",
                )
        # The previous checkpoint remains, in case this one is corrupted later.
        self._delete([old for old in self._names if old not in (name, self._latest_name)])
        self._latest_name = name

    def restore(self, shard: Reference) -> RestoredSnapshot | None:
        """Raises CheckpointError if all checkpoints are corrupt, or belong to another job."""
        first_error = None
        for name in self._names:
            directory = self._get_directory(name)
            if (text := directory.read_file(_MANIFEST_NAME)) is None:  # it was never completed
                continue
            try:
                manifest = self._parse_manifest(name, text.to_pybytes())
                self._check_identity(manifest)
                if self._belongs_to_later_run or self._is_obsolete(manifest):
                    return None
                parts = [
                    SnapshotPart(p.row_count, partial(_read_part, directory, p))
                    for p in manifest.parts
                ]
                reference = self._cluster.store(read_snapshot, shard, manifest.run, parts)
            except CorruptSnapshotError as error:
                self._cluster.progress.log_note(f"{error}; looking for an older checkpoint")
                first_error = first_error or error
            else:
                self._latest_name = name
                return RestoredSnapshot(reference, manifest.run["superstep"])
        if first_error:
            raise CheckpointError(
                f"no valid checkpoint in checkpoint={self._display_path!r}: {first_error}. "
                "Delete its superstep-* directories to restart from superstep 0"
            )
        return None

    def clear(self) -> None:
        if not self._belongs_to_later_run:
            self._delete(self._names[::-1])

    def _get_directory(self, name: str) -> _Directory:
        return _Directory(self._filesystem, f"{self._root}/{name}", self._display_path)

    def _verify_shared_storage(self) -> None:
        """Have each worker write a file that the driver must see, so a bad path fails early."""
        with self._create_checkpoint(0) as name:
            paths = self._cluster.call(_write_probe, CONTEXT, self._get_directory(name))
            with translate_output_errors(self._display_path):
                if not all(info.is_file for info in self._filesystem.get_file_info(paths)):
                    raise _build_unshared_error(self._display_path)
        self._delete([name])

    @contextlib.contextmanager
    def _create_checkpoint(self, superstep: int) -> Iterator[str]:
        """Yield the name of a new directory, which is deleted if the block raises."""
        name = f"superstep-{superstep:09}-{secrets.token_hex(4)}"
        self._names.insert(0, name)
        try:
            self._get_directory(name).create()
            yield name
        except BaseException:
            self._delete([name])
            raise

    def _parse_manifest(self, name: str, text: bytes) -> _Manifest:
        corrupt = CorruptSnapshotError(f"the manifest of {self._display_path}/{name} is corrupt")
        try:
            body = json.loads(text)
            if body["version"] > CHECKPOINT_VERSION:
                raise CheckpointError(
                    f"{self._display_path} has a checkpoint of version {body['version']}; "
                    "upgrade ray-pregel"
                )
            is_intact = body.pop("sha256") == _compute_checksum(body)
            manifest = msgspec.convert(body, _Manifest)
        except ValueError, KeyError, TypeError, RecursionError:
            raise corrupt from None
        if not (is_intact and type(manifest.run.get("superstep")) is int):
            raise corrupt
        return manifest

    def _check_identity(self, manifest: _Manifest) -> None:
        """Raise CheckpointError unless `manifest` is of this run, or of one that reads it."""
        stored, expected = manifest.lineage, self._lineage(manifest.version)
        if manifest.version == 2 and not set(stored) >= set(expected):
            expected = self._lineage(EARLY_VERSION_2)
        is_later_run = len(stored) > len(expected) and set(stored) >= set(expected)
        is_same_graph = (
            manifest.fingerprint == self._graph.query_shards(compute_fingerprint, manifest.version)
            and sum(part.row_count for part in manifest.parts) == self._graph.stats.vertex_count
        )
        if not (
            is_same_graph and (is_later_run or stored == expected or self._is_obsolete(manifest))
        ):
            raise CheckpointError(
                f"checkpoint={self._display_path!r} holds a checkpoint of another "
                f"{'program, or other parameters' if is_same_graph else 'graph'}; delete its "
                "superstep-* directories, or name another directory"
            )
        self._belongs_to_later_run = is_later_run

    def _is_obsolete(self, manifest: _Manifest) -> bool:
        """Return whether `manifest` is of one of the version 1 runs that this run replaces."""
        if not (self._replaces_version_1 and manifest.version == 1):
            return False
        return manifest.lineage == self._lineage(1)[: len(manifest.lineage)]

    def _delete(self, names: list[str]) -> None:
        for name in names:
            self._get_directory(name).delete()
        self._names = [name for name in self._names if name not in names]


def _compute_checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _build_unshared_error(display_path: str) -> OutputError:
    return OutputError(
        f"a worker cannot see checkpoint={display_path!r}; use storage that every node shares"
    )


def _write_probe(context: WorkerContext, directory: _Directory) -> str:
    if isinstance(directory.filesystem, fs.LocalFileSystem) and not Path(directory.path).is_dir():
        raise _build_unshared_error(directory.root_display_path)
    directory.write_file(name := f"probe-{context.communicator.rank}", b"")
    return f"{directory.path}/{name}"


def _write_part(context: WorkerContext, snapshot: Snapshot, directory: _Directory) -> _PartEntry:
    table, sink = build_snapshot_table(snapshot), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    data, name = sink.getvalue(), f"part-{context.communicator.rank}.arrow"
    directory.write_file(name, data)
    return _PartEntry(name, len(table), hashlib.sha256(data).hexdigest())


def _read_part(directory: _Directory, entry: _PartEntry) -> pa.Table:
    if (data := directory.read_file(entry.file)) is None:
        raise CorruptSnapshotError(f"the checkpoint file {directory.path}/{entry.file} is missing")
    if hashlib.sha256(data).hexdigest() == entry.sha256:
        with contextlib.suppress(pa.ArrowException):
            if len(table := pa.ipc.open_file(data).read_all()) == entry.row_count:
                return table
    raise CorruptSnapshotError(f"the checkpoint file {directory.path}/{entry.file} is corrupt")
