"""Allocates a graph's large arrays, in memory or in memory-mapped temporary files."""

import errno
import mmap
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from numpy.typing import DTypeLike

from pregel.errors import InputError, MemoryLimitError
from pregel.io.paths import format_error
from pregel.runtime.memory import allocate_lookup_table, allocate_recycled_table
from pregel.units import format_bytes
from pregel_jit.directories import get_cache_directory

_MIN_SPILLED_BYTES = 1 << 16  # a process may have only about 65,000 mappings
_POOLED_BYTES = range(1 << 17, 1 << 26)  # retaining larger arrays would waste too much memory
_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs")


@dataclass(frozen=True)
class ArrayStorage:
    """Kernels cannot tell a spilled array from one in memory, so they serve both.

    A spill file has no name. No other user can open it, and the operating system deletes it when
    its array is freed or its process ends, even by SIGKILL.
    """

    spill_directory: str | None = None  # None for the default
    is_spilling: bool = False

    def prepare_directory(self, byte_count: float) -> ArrayStorage:
        """Return this storage with a directory that exists and has `byte_count` bytes free."""
        directory = self.spill_directory or _find_default_directory()
        try:
            Path(directory).mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError as error:
            raise InputError(
                f"cannot create files in spill_directory={directory!r}: {format_error(error)}"
            ) from None
        if byte_count > (free_bytes := shutil.disk_usage(directory).free):
            raise MemoryLimitError(
                "the graph does not fit in memory, and spilling it needs "
                f"{format_bytes(byte_count)} in spill_directory={directory!r}, which has "
                f"{format_bytes(free_bytes)} free; choose another spill_directory, or raise memory"
            )
        return replace(self, spill_directory=directory)

    def get_free_bytes(self) -> int:
        """Return the free space for spill files, without creating their directory."""
        try:
            path = Path(self.spill_directory or _find_default_directory()).absolute()
        except MemoryLimitError:  # no candidate is on a disk
            return 0
        return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free

    def allocate(self, count: int | np.integer, dtype: DTypeLike) -> np.ndarray:
        """Return an uninitialized array, which should be written and read mostly in order."""
        byte_count = int(count) * np.dtype(dtype).itemsize
        if not self.is_spilling or byte_count < _MIN_SPILLED_BYTES:
            return np.empty(count, dtype)
        with tempfile.TemporaryFile(dir=self.spill_directory) as file:
            self._reserve_blocks(file.fileno(), byte_count)
            return np.frombuffer(_FileMapping(file.fileno(), byte_count, trackfd=False), dtype)

    def allocate_scratch(
        self, count: int, dtype: DTypeLike, *, is_random_access: bool = False
    ) -> np.ndarray:
        """Return an uninitialized array in memory, whose pages later calls are likely to reuse.

        The C allocator returns large arrays to the operating system, and faulting them in again
        takes six times as long as filling them. Arrow's allocator keeps them for a while.
        """
        if is_random_access:  # for which Arrow's huge pages can be slow
            allocate = allocate_lookup_table if self.is_spilling else allocate_recycled_table
            return allocate(count, dtype)
        byte_count = int(count) * np.dtype(dtype).itemsize
        if self.is_spilling or byte_count not in _POOLED_BYTES:
            return np.empty(count, dtype)
        return np.frombuffer(pa.allocate_buffer(byte_count), dtype)

    def allocate_result(self, count: int, dtype: DTypeLike) -> np.ndarray:
        """Like `allocate_scratch`, for an array that is written in order, and so can spill."""
        return (self.allocate if self.is_spilling else self.allocate_scratch)(count, dtype)

    def retain(self, array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
        """Return `array`, or a copy if it must move to disk or be cast to `dtype`."""
        dtype = array.dtype if dtype is None else dtype
        must_move = self.is_spilling and array.nbytes >= _MIN_SPILLED_BYTES
        if array.dtype == dtype and (not must_move or is_file_backed(array)):
            return array
        copy = self.allocate(array.size, dtype).reshape(array.shape)
        copy[:] = array
        return copy

    def _reserve_blocks(self, descriptor: int, byte_count: int) -> None:
        """Size a file. Writing to an unreserved page of a full disk would kill the process."""
        try:
            if sys.platform == "linux":
                os.posix_fallocate(descriptor, 0, byte_count)
            else:
                os.ftruncate(descriptor, byte_count)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise MemoryLimitError(
                f"spill_directory={self.spill_directory!r} has no space for another "
                f"{format_bytes(byte_count)}; free some space, choose another directory, or raise "
                "memory"
            ) from None


class _FileMapping(mmap.mmap):
    """Distinguishes a mapped file from anonymous memory."""


IN_MEMORY = ArrayStorage()


def map_file(path: str, byte_count: int) -> np.ndarray:
    """Return the bytes of a file as an array, to which a write would not reach the file."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_NORESERVE
    with Path(path).open("rb") as file:
        return np.frombuffer(
            _FileMapping(file.fileno(), byte_count, flags, trackfd=False), np.uint8
        )


def is_file_backed(array: np.ndarray) -> bool:
    """Return whether `array` is a view of a file that this module mapped."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, _FileMapping)


def _find_default_directory() -> str:
    """Return the first temporary directory that is on a disk, where spilling frees memory."""
    file_systems = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(True)}
    for candidate in (Path(tempfile.gettempdir()), Path("/var/tmp"), get_cache_directory("spill")):
        path = candidate.resolve()
        file_system = next(
            (file_systems[p] for p in (path, *path.parents) if p in file_systems), ""
        )
        existing = next(parent for parent in (path, *path.parents) if parent.exists())
        if file_system not in _MEMORY_FILE_SYSTEMS and os.access(existing, os.W_OK):
            return str(path)
    raise MemoryLimitError(
        "the graph does not fit in memory, and no temporary directory is on a disk; set "
        "spill_directory, or raise memory"
    )
