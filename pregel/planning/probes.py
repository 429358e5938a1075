"""Short measurements of what no default can know: the link between nodes, and page faults."""

import functools
import mmap
import time

import numpy as np

from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import allocate_lookup_table

_PAYLOAD_BYTES = 1_000_000  # that each worker sends in all
_FAULTED_BYTES = 1 << 23  # enough for `allocate_lookup_table` to map new pages


def measure_byte_seconds(context: WorkerContext) -> float:
    """A collective that returns the time per byte of an all-to-all."""
    communicator = context.communicator
    payload = np.zeros(_PAYLOAD_BYTES // (communicator.size - 1), np.uint8)
    seconds = []
    for _ in range(3):  # the first fills the buffers along the link
        start_time = time.perf_counter()
        communicator.all_gather(payload)
        seconds.append(time.perf_counter() - start_time)
    return min(seconds[1:]) / _PAYLOAD_BYTES


@functools.cache
def measure_fault_seconds() -> float:
    """Return the time per byte to write to memory that this process has not used before."""
    pages = allocate_lookup_table(_FAULTED_BYTES, np.uint8)
    start_time = time.thread_time()
    pages[:: mmap.PAGESIZE] = 1
    return (time.thread_time() - start_time) / _FAULTED_BYTES
