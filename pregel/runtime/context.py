"""The resources that code on a worker uses."""

from dataclasses import dataclass

from pregel.runtime.communicator import Communicator
from pregel.runtime.storage import IN_MEMORY, ArrayStorage
from pregel.runtime.thread_pool import ThreadPool


@dataclass(frozen=True)
class WorkerContext:
    """A worker's connection to its peers, its threads, and where it allocates large arrays."""

    communicator: Communicator
    thread_pool: ThreadPool
    storage: ArrayStorage = IN_MEMORY
