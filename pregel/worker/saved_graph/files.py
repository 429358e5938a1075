"""Maps the files of a saved graph, and verifies their sizes and checksums."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike
from pyarrow import fs

from pregel.errors import InputError
from pregel.io.paths import format_error
from pregel.io.saved_graph import CHECKSUM_BLOCK_BYTES, SavedGraph, StoredFile, get_element_type
from pregel.runtime.context import WorkerContext
from pregel.runtime.storage import map_file


@dataclass(frozen=True)
class MappedFile:
    """An Arrow IPC file with one record batch, whose columns are views of `content`."""

    graph: SavedGraph
    name: str
    content: np.ndarray
    batch: pa.RecordBatch

    def require(self, is_valid: object, subject: str) -> None:
        """Raise InputError unless `is_valid`."""
        if not is_valid:
            raise self.graph.make_error(f"{self.name} has invalid {subject}")

    def get_column(self, name: str, dtype: DTypeLike) -> np.ndarray:
        """Return a column of numbers without nulls."""
        self.require(self.batch.schema.get_field_index(name) >= 0, name)
        return self._view_numbers(self.batch[name], np.dtype(dtype), name)

    def get_array(self, name: str, dtype: DTypeLike, count: int | None = None) -> np.ndarray:
        """Return an array that `write_arrays` stored, which must have any given `count`."""
        dtype, element_type = np.dtype(dtype), get_element_type(np.dtype(dtype))
        self.require(self.batch.schema.get_field_index(name) >= 0, name)
        self.require(pa.types.is_large_list(self.batch[name].type), name)
        elements = self._view_numbers(self.batch[name].values, element_type, name)
        self.require(elements.nbytes % dtype.itemsize == 0, name)
        self.require(count is None or elements.nbytes == count * dtype.itemsize, name)
        return elements.view(dtype)

    def _view_numbers(self, values: pa.Array, dtype: np.dtype, name: str) -> np.ndarray:
        """Unlike Arrow's views, the result is writable, which is the type that kernels expect."""
        self.require(values.type == pa.from_numpy_dtype(dtype) and not values.null_count, name)
        if not len(values):
            return np.empty(0, dtype)
        start = values.buffers()[1].address - self.content.ctypes.data
        end = start + len(values) * dtype.itemsize
        self.require(start >= 0 and end <= len(self.content) and start % dtype.itemsize == 0, name)
        return self.content[start:end].view(dtype)


def map_files(
    context: WorkerContext, graph: SavedGraph, files: list[StoredFile]
) -> dict[str, MappedFile]:
    """Return `files` by name. Raises InputError if one is missing or differs from the manifest."""

    def verify_block(file: StoredFile, content: np.ndarray, index: int) -> None:
        context.thread_pool.check_cancelled()
        block = content[index * CHECKSUM_BLOCK_BYTES : (index + 1) * CHECKSUM_BLOCK_BYTES]
        if file.checksums[index : index + 1] != [zlib.crc32(block.data)]:
            raise graph.make_error(f"{file.name} does not match its checksum")

    def parse_file(file: StoredFile, content: np.ndarray) -> MappedFile:
        try:
            batch = pa.ipc.open_file(pa.py_buffer(content)).get_batch(0)
            batch.validate(full=True)  # the IPC reader does not validate buffers
        except (pa.ArrowException, OSError, ValueError) as error:
            raise graph.make_error(f"{file.name} is invalid ({format_error(error)})") from None
        return MappedFile(graph, file.name, content, batch)

    contents = context.thread_pool.map(lambda file: _map_content(context, graph, file), files)
    blocks = [
        (file, content, index)
        for file, content in zip(files, contents, strict=True)
        for index in range(-(-file.size // CHECKSUM_BLOCK_BYTES))
    ]
    context.thread_pool.map(lambda block: verify_block(*block), blocks)
    return {file.name: file for file in context.thread_pool.map(parse_file, files, contents)}


def _map_content(context: WorkerContext, graph: SavedGraph, file: StoredFile) -> np.ndarray:
    """Return the bytes of a local file in place, or download a remote one to the storage."""
    path = f"{graph.path}/{file.name}"
    try:
        with graph.filesystem.open_input_file(path) as stream:
            if (size := stream.size()) != file.size or not size:
                raise graph.make_error(f"{file.name} has {size:,} bytes, not {file.size:,}")
            if isinstance(graph.filesystem, fs.LocalFileSystem):
                return map_file(path, size)
            content = context.storage.allocate(size, np.uint8)
            for start in range(0, size, CHECKSUM_BLOCK_BYTES):
                context.thread_pool.check_cancelled()
                stream.readinto(content[start : start + CHECKSUM_BLOCK_BYTES].data)
            return content
    except FileNotFoundError:
        if isinstance(graph.filesystem, fs.LocalFileSystem) and not Path(graph.path).is_dir():
            raise InputError(
                f"a worker cannot see {graph.display_path}; keep a saved graph on storage that "
                "every node shares, such as s3://"
            ) from None
        raise graph.make_error(f"{file.name} is missing, or was replaced by a later save") from None
    except OSError as error:
        raise InputError(
            f"cannot read {graph.display_path}/{file.name}: {format_error(error)}"
        ) from None
