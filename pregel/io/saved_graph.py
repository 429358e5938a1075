"""The files of a saved graph: a JSON manifest, and Arrow IPC files that it lists with checksums.

docs/saved-graphs.md specifies the format.
"""

import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, BinaryIO, Literal

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import fs

from pregel.errors import InputError
from pregel.io.arrays import to_arrow_array
from pregel.io.part_directory import DirectoryFormat, Part
from pregel.io.paths import AnyPath, format_error, get_display_path, is_local, resolve_path

FORMAT, VERSION = "ray-pregel graph", 1
# Names start with an underscore, so that no reader of edge tables mistakes the files for its input.
MANIFEST_NAME = "_graph.json"
CHECKSUM_BLOCK_BYTES = 1 << 24

type Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
type ScalarType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float32", "float64"
]  # fmt: skip


class StoredFile(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^_[\w-]+\.arrow$")]
    size: Count
    checksums: list[int]  # the CRC-32 of each CHECKSUM_BLOCK_BYTES


class StoredTable(msgspec.Struct, frozen=True):
    """A range of the rows of a table. The ranges are listed in order."""

    file: StoredFile
    row_count: Count


class StoredIndex(msgspec.Struct, frozen=True):
    """A CSR index of a partition."""

    file: StoredFile
    forward: bool
    backward: bool
    undirected: bool
    edge_columns: list[str]
    with_forward: bool
    by_receiver: bool


class StoredPartition(msgspec.Struct, frozen=True):
    file: StoredFile
    edge_count: Count
    master_count: Count
    replica_count: Count
    indexes: list[StoredIndex]


class StoredEdgeColumn(msgspec.Struct, frozen=True):
    name: str
    type: ScalarType
    vector_length: Annotated[int, msgspec.Meta(ge=1, le=2**20)] | None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    directed: bool
    simplify: Literal["sum", "min", "max"] | None
    id_schema: bytes  # a serialized Arrow schema, with a field for each side
    edge_columns: list[StoredEdgeColumn]
    partitioner: str
    is_built_in_partitioner: bool  # with its default parameters
    partition_seconds: float
    vertices: Annotated[list[StoredTable], msgspec.Meta(min_length=1)]
    edge_attributes: list[StoredTable]
    partitions: Annotated[list[StoredPartition], msgspec.Meta(min_length=1, max_length=65_535)]

    @property
    def vertex_count(self) -> int:
        return sum(table.row_count for table in self.vertices)

    @property
    def edge_count(self) -> int:
        return sum(partition.edge_count for partition in self.partitions)

    @property
    def files(self) -> list[StoredFile]:
        indexes = [index for partition in self.partitions for index in partition.indexes]
        return get_files(self.vertices, self.edge_attributes, self.partitions, indexes)

    def to_document(self) -> dict[str, Any]:
        """Return the content of the manifest file."""
        document = {"format": FORMAT, "version": VERSION, **msgspec.to_builtins(self)}
        return document | {"checksum": _compute_document_checksum(document)}


@dataclass(frozen=True)
class SavedGraph:
    """A directory whose manifest has been read and checked. It is picklable."""

    filesystem: fs.FileSystem
    path: str
    display_path: str
    manifest: Manifest

    def make_error(self, reason: str) -> InputError:
        return _make_corruption_error(self.display_path, reason)


def get_files(
    *part_lists: Iterable[StoredTable | StoredPartition | StoredIndex],
) -> list[StoredFile]:
    """Return the file of each stored table, partition or index, in order."""
    return [part.file for parts in part_lists for part in parts]


def _list_file_names(document: dict[str, Any]) -> Iterable[str]:
    return [file.name for file in msgspec.convert(document, Manifest).files]


SAVED_GRAPH_FORMAT = DirectoryFormat(MANIFEST_NAME, "saved graph", _list_file_names)


def find_saved_graph(source: object) -> SavedGraph | None:
    """Return the saved graph at `source`, or None if `source` is not the path of one.

    Raises InputError if its manifest is corrupt or has a later version.
    """
    if not isinstance(source, str | os.PathLike) or not _may_be_directory(source):
        return None
    (filesystem, path), name = resolve_path(source), get_display_path(source).rstrip("/")
    manifest_path = f"{path.rstrip('/')}/{MANIFEST_NAME}"
    try:
        if not filesystem.get_file_info(manifest_path).is_file:
            return None
    except OSError:  # the reader of edge tables reports it, if it concerns `source` too
        return None
    try:
        with filesystem.open_input_file(manifest_path) as stream:
            document = json.loads(stream.read())
        if document["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT!r}")
        if isinstance(version := document["version"], int) and version > VERSION:
            raise InputError(f"{name} is a saved graph of version {version}; upgrade ray-pregel")
        if document.pop("checksum") != _compute_document_checksum(document):
            raise ValueError("its checksum does not match")
        return SavedGraph(filesystem, path.rstrip("/"), name, msgspec.convert(document, Manifest))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {name}/{MANIFEST_NAME}: {format_error(error)}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        reason = f"{MANIFEST_NAME} is invalid ({format_error(error)})"
        raise _make_corruption_error(name, reason) from None


def write_table(part: Part, columns: dict[str, pa.Array]) -> StoredFile:
    """Write `columns` as an uncompressed Arrow IPC file with one record batch."""
    batch = pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with part.open() as stream:
        sink = _ChecksumWriter(stream)
        with pa.ipc.new_file(pa.PythonFile(sink, "w"), batch.schema, options=options) as writer:
            writer.write_batch(batch)
    return StoredFile(part.path.rpartition("/")[2], sink.size, sink.checksums)


def write_arrays(part: Part, arrays: dict[str, np.ndarray]) -> StoredFile:
    """Write arrays of any lengths, as a table of one row in which each is a flat list."""

    def to_list_array(array: np.ndarray) -> pa.Array:
        elements = np.ascontiguousarray(array).reshape(-1).view(get_element_type(array.dtype))
        values = to_arrow_array(elements)
        return pa.LargeListArray.from_arrays(to_arrow_array(np.array([0, len(values)])), values)

    return write_table(part, {name: to_list_array(array) for name, array in arrays.items()})


def get_element_type(dtype: np.dtype) -> np.dtype:
    """Return the number type as which `write_arrays` stores scalars or packed vectors."""
    scalar_type = dtype[0].base if dtype.names else dtype
    return np.dtype(np.uint8) if scalar_type.kind == "b" else scalar_type


class _ChecksumWriter:
    """A write-only file that computes the checksums of what passes through it."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.size = stream, 0
        self.checksums: list[int] = []

    def write(self, data: bytes | pa.Buffer) -> None:
        remaining = memoryview(data).cast("B")
        while remaining:
            if not (offset := self.size % CHECKSUM_BLOCK_BYTES):
                self.checksums.append(0)
            block = remaining[: CHECKSUM_BLOCK_BYTES - offset]
            self.checksums[-1] = zlib.crc32(block, self.checksums[-1])
            self._stream.write(block)
            self.size, remaining = self.size + len(block), remaining[len(block) :]


def _may_be_directory(path: AnyPath) -> bool:
    """Spare a web server, which has no directories, a request for a manifest."""
    text = os.fspath(path)
    return text not in ("", "-") and (is_local(path) or not text.lower().startswith("http"))


def _compute_document_checksum(document: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())


def _make_corruption_error(display_path: str, reason: str) -> InputError:
    return InputError(f"the saved graph {display_path} is corrupt: {reason}; save the graph again")
