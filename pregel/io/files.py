"""Lists the files that a path refers to, and opens them as decompressed UTF-8 streams."""

import codecs
import contextlib
import glob
import lzma
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import filetype
import pyarrow as pa
import webencodings
from filetype.types import archive
from pyarrow import fs

from pregel.errors import InputError, MemoryLimitError, PregelError
from pregel.io.options import format_option
from pregel.io.paths import (
    AnyPath,
    format_error,
    get_display_path,
    is_local,
    resolve_path,
    translate_errors,
)
from pregel.io.saved_graph import MANIFEST_NAME

_CODECS = {
    archive.Gz(): "gzip", archive.Bz2(): "bz2", archive.Zstd(): "zstd", archive.Lz4(): "lz4",
    archive.Xz(): "xz",
}  # fmt: skip
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|bz2|zst|zstd|lz4|xz)$")
_IGNORED_NAME = re.compile(r"(?i)[_.][^=]*|(readme|license)(\..*)?|.*(\.crc|_\$\w+\$)")
_HEAD_BYTES = 4096
_WINDOW_BYTES = 1 << 16
_SAMPLE_BYTES = 1 << 21


@dataclass(frozen=True)
class File:
    """A file on any file system, or the buffered `content` of a stream."""

    name: str
    size: int
    file_system: fs.FileSystem | None = None
    path: str = ""
    origin: str | None = None  # the directory or glob that listed it, or the file behind a stream
    content: bytes | None = field(default=None, repr=False)
    compression: str | None = None
    encoding: str = "utf-8"
    bom_size: int = 0  # in UTF-8
    head: bytes = field(default=b"", repr=False)  # the first bytes that `open` returns
    partition: dict[str, pa.Scalar] = field(default_factory=dict)  # Hive partition columns

    @property
    def suffix(self) -> str:
        """The lower-case suffix, ignoring a compression suffix."""
        return PurePosixPath(_COMPRESSION_SUFFIX.sub("", self.name.lower())).suffix

    @property
    def is_seekable(self) -> bool:
        return self.compression is None and self.encoding == "utf-8"

    def detect_compression(self) -> File:
        """Return this file with `compression` and `head` set."""
        file = self._read_head()
        codec = _CODECS.get(filetype.match(file.head, _CODECS))
        return replace(file, compression=codec)._read_head() if codec else file

    def detect_encoding(self, encoding: str | None) -> File:
        """Return this file as text in the encoding of its byte-order mark, or else `encoding`."""
        codec = codecs.lookup((encoding or "utf-8").removesuffix("-sig"))
        if not codec.name.startswith("utf-32"):  # whose mark starts with that of UTF-16
            fallback = webencodings.Encoding(codec.name, codec)
            codec = webencodings.decode(self.head, fallback)[1].codec_info
        is_utf8 = codec.name == "utf-8"
        head = self.head if is_utf8 else self.head.decode(codec.name, "replace").encode()
        text = head.removeprefix(codecs.BOM_UTF8)
        return replace(self, encoding=codec.name, bom_size=len(head) - len(text), head=text)

    @contextlib.contextmanager
    def open_raw(self) -> Iterator[pa.NativeFile]:
        """Open the stored bytes. I/O and decoding errors in the block become `InputError`."""
        try:
            system = self.file_system
            stream = system.open_input_file(self.path) if system else pa.BufferReader(self.content)
            with stream:
                if stream.size() != self.size:
                    raise InputError(f"{self.name} changed while it was being read")
                yield stream
        except PregelError, MemoryError:
            raise
        except FileNotFoundError:
            raise InputError(
                f"a worker cannot see {self.name}; keep it at that path on every node, "
                "or on shared storage such as s3://"
            ) from None
        except UnicodeError:
            raise InputError(
                f"{self.name} is not {self.encoding} text; set {format_option('encoding')}"
            ) from None
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
            state = "cannot be read" if getattr(error, "errno", None) else "is corrupt or truncated"
            raise InputError(f"{self.name} {state}: {format_error(error)}") from None

    @contextlib.contextmanager
    def open(self, offset: int = 0) -> Iterator[pa.NativeFile]:
        """Open the decompressed UTF-8 bytes at `offset`, which excludes the byte-order mark."""
        with self.open_raw() as raw_stream:
            stream, offset = self._decode(raw_stream), offset + self.bom_size
            if self.is_seekable:
                stream.seek(offset)
            else:
                while offset and (skipped := stream.read_buffer(min(offset, _SAMPLE_BYTES)).size):
                    offset -= skipped
            yield stream

    def read_all(self, memory_limit: int, bytes_per_token: int = 0) -> bytes:
        """Return all of `open`, for a parser that needs `bytes_per_token` for each word or tag."""
        chunks, byte_count = [], 0
        with self.open() as stream:
            while chunk := stream.read(_WINDOW_BYTES):
                chunks.append(chunk)
                token_count = len(chunk.split()) + chunk.count(b"<") + chunk.count(b"[")
                byte_count += 4 * len(chunk) + bytes_per_token * token_count
                check_memory(self.name, byte_count, memory_limit)
        return b"".join(chunks)

    def estimate_size(self) -> tuple[int, int]:
        """Return the byte and line counts of `open`, extrapolated from samples in a large file."""
        byte_count = line_count = 0
        with self.open_raw() as raw_stream:
            stream = self._decode(raw_stream)
            # Sorted ids grow longer through a file, so a seekable file is sampled throughout.
            step = max(_WINDOW_BYTES, self.size // 8)
            offsets = iter(range(step // 2 * (step > _WINDOW_BYTES), self.size, step))
            while byte_count < 16 * _SAMPLE_BYTES and raw_stream.tell() < _SAMPLE_BYTES:
                if self.is_seekable:
                    text = raw_stream.read_at(_WINDOW_BYTES, next(offsets, self.size))
                else:
                    text = stream.read(_WINDOW_BYTES)
                if not text:
                    break
                byte_count += len(text)
                line_count += text.count(b"\n") or text.count(b"\r")
            sampled_size = max(1, byte_count if self.is_seekable else raw_stream.tell())
        return byte_count * self.size // sampled_size, line_count * self.size // sampled_size

    def _read_head(self) -> File:
        with self.open() as stream:
            return replace(self, head=stream.read(_HEAD_BYTES))

    def _decode(self, stream: pa.NativeFile) -> pa.NativeFile:
        if self.compression == "xz":  # Arrow has no xz codec
            stream = pa.PythonFile(lzma.LZMAFile(stream), "r")  # noqa: SIM115
        elif self.compression:
            stream = pa.CompressedInputStream(stream, self.compression)
        return pa.transcoding_input_stream(stream, self.encoding, "utf-8")


def check_memory(name: str, byte_count: int, memory_limit: int) -> None:
    """Raise `MemoryLimitError` if the `byte_count` needed to read the input `name` is too large."""
    if byte_count > memory_limit:
        raise MemoryLimitError(
            f"reading {name} needs more than the memory limit of {memory_limit:,} bytes; "
            f"increase {format_option('memory')}, or load it as a Parquet or CSV edge list file"
        )


def map_concurrently[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items` on threads, which overlaps an object store's round trips."""
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))


def buffer_stream(stream: Any, name: str) -> File:
    """Read the rest of an open `stream` into memory."""
    content = getattr(stream, "buffer", stream).read()
    content = content.encode() if isinstance(content, str) else content
    origin = None
    with contextlib.suppress(OSError, AttributeError):  # it has no descriptor
        if (descriptor := Path(f"/dev/fd/{stream.fileno()}")).is_file():
            origin = str(descriptor.resolve())
    return File(name, len(content), origin=origin, content=content)


def list_files(path: AnyPath) -> list[File]:
    """Return the data files of a file name, a directory, a glob or "-", sorted by name."""
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("standard input is a terminal; pipe edges into it, or name a file")
        return [buffer_stream(sys.stdin, "standard input")]
    if path == "":
        raise InputError("the input path is empty")
    name = get_display_path(path).rstrip("/") or "/"
    system, inner_path = resolve_path(path)
    inner_path = inner_path.rstrip("/") or "/"
    with translate_errors(InputError, f"cannot open {name}"):
        if is_local(path) and Path(inner_path).is_char_device():
            raise InputError(f"{name} is a device, not a file or a pipe")
        if is_local(path) and Path(inner_path).is_fifo():
            with Path(inner_path).open("rb") as stream:
                return [buffer_stream(stream, name)]
        root = system.get_file_info(inner_path)
        if root.type != fs.FileType.NotFound:
            matches = [root]
        elif re.search(r"[*?[]", inner_path):
            matches = _expand_glob(system, inner_path)
        else:
            raise InputError(f"{name} does not exist")
        sizes = {info.path: info.size for match in matches for info in _list_tree(system, match)}
    if not sizes:
        raise InputError(f"no data file matches {name}")
    prefix = name.removesuffix(inner_path)
    prefix = prefix if prefix != name else name.partition("//")[0] + "//"
    origin = None if root.is_file else name
    return [File(prefix + key, sizes[key], system, key, origin) for key in sorted(sizes)]


def _expand_glob(system: fs.FileSystem, pattern: str) -> list[fs.FileInfo]:
    if isinstance(system, fs.LocalFileSystem):
        matches = system.get_file_info(glob.glob(pattern, recursive=True))  # noqa: PTH207
    else:
        base = re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
        regex = re.compile(glob.translate(pattern, recursive=True, seps="/"))
        listing = system.get_file_info(fs.FileSelector(base, allow_not_found=True, recursive=True))
        matches = [info for info in listing if regex.match(info.path)]
    literal_names = set(pattern.split("/"))  # these are never ignored
    return [info for info in matches if _is_data(set(info.path.split("/")) - literal_names)]


def _list_tree(system: fs.FileSystem, root: fs.FileInfo) -> list[fs.FileInfo]:
    if root.type != fs.FileType.Directory:
        return [root]
    listing = system.get_file_info(fs.FileSelector(root.path, recursive=True))
    if any(info.base_name == MANIFEST_NAME for info in listing):
        raise InputError(
            f"{root.base_name} is or contains a saved graph, which is not a table of edges; pass "
            "its directory alone to pregel.load or add_edges, and use get_edges() for its edges"
        )
    return [i for i in listing if i.is_file and _is_data(i.path.removeprefix(root.path).split("/"))]


def _is_data(path_components: Iterable[str]) -> bool:
    return not any(map(_IGNORED_NAME.fullmatch, path_components))
