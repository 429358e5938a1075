"""A worker's memory budget, and functions that return freed memory to the operating system.

Allocators retain freed memory for reuse. Without these calls a worker's resident size would exceed
its arrays by about a third, and by an amount that the memory forecast cannot predict.
"""

import ctypes
import mmap
import sys
import weakref
from collections import deque

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from pregel.runtime.communicator import Communicator
from pregel.runtime.resources import get_free_memory

_MIN_RELEASE_EDGE_COUNT = 1 << 20
_HUGE_PAGE_ARRAY_BYTES = 1 << 22  # from which NumPy requests huge pages
_RECYCLED_BYTES = range(1 << 17, 1 << 25)
_free_mappings: deque[mmap.mmap] = deque(maxlen=8)  # of `allocate_recycled_table`
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def get_available_memory(communicator: Communicator) -> int:
    """Return the free bytes of this node or container, divided by the workers that run on it."""
    return get_free_memory() // communicator.nodes.count(communicator.nodes[communicator.rank])


def allocate_lookup_table(count: int, dtype: DTypeLike) -> np.ndarray:
    """Return zeros for random access, without requesting huge pages as NumPy does.

    Where a hypervisor backs huge pages with small ones, a random access to them takes up to three
    times as long.
    """
    byte_count = int(count) * np.dtype(dtype).itemsize
    if byte_count < _HUGE_PAGE_ARRAY_BYTES:
        return np.zeros(count, dtype)
    return np.frombuffer(mmap.mmap(-1, byte_count, mmap.MAP_PRIVATE), dtype)


def allocate_recycled_table(count: int, dtype: DTypeLike) -> np.ndarray:
    """Like `allocate_lookup_table`, but uninitialized: it may reuse a freed table of that size."""
    byte_count = int(count) * np.dtype(dtype).itemsize
    if byte_count not in _RECYCLED_BYTES:
        return allocate_lookup_table(count, dtype)
    try:
        mapping = next(free for free in _free_mappings.copy() if len(free) == byte_count)
        _free_mappings.remove(mapping)
    except StopIteration, ValueError, IndexError:  # or another thread changed the deque
        mapping = mmap.mmap(-1, byte_count, mmap.MAP_PRIVATE)
    table = np.frombuffer(mapping, dtype)  # which every view keeps alive
    weakref.finalize(table, _free_mappings.append, mapping).atexit = False
    return table


def release_recycled_tables() -> None:
    """Unmap the freed tables that `allocate_recycled_table` could reuse."""
    _free_mappings.clear()


def release_freed_memory(edge_count: int) -> None:
    """Trim the allocators after a step over `edge_count` edges. Small steps are not worth it."""
    if edge_count >= _MIN_RELEASE_EDGE_COUNT:
        release_recycled_tables()
        pa.default_memory_pool().release_unused()
        if trim := getattr(_libc, "malloc_trim", None):  # only glibc has it
            trim(ctypes.c_size_t(0))


def discard_pages(array: np.ndarray) -> None:
    """Release the whole pages within `array`, a slice whose contents are undefined afterwards."""
    start = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    byte_count = (array.ctypes.data + array.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if _libc and byte_count > 0 and array.flags.c_contiguous and array.flags.writeable:
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(byte_count), mmap.MADV_DONTNEED)
