"""A worker's threads, and cooperative cancellation."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from pregel.runtime.interrupts import defer_interrupts


class CancelledError(Exception):
    """Work stopped because another thread or worker failed, or the user interrupted it."""


class ThreadPool:
    """Runs a function over a worker's partitions or splits in parallel."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self.cancelled = threading.Event()
        self._executor = ThreadPoolExecutor(thread_count, thread_name_prefix="pregel")

    def map[R](self, function: Callable[..., R], *iterables: Iterable[Any]) -> list[R]:
        """Return `list(map(function, *iterables))`, computed on up to `thread_count` threads.

        If calls raise, this sets `cancelled` and raises the error of the lowest index, so that an
        input always gives the same error. The calling thread takes part, which saves two thread
        wake-ups over `Executor.map`: about a tenth of a short phase.
        """
        items = list(zip(*iterables, strict=False))
        if self.thread_count == 1 or len(items) < 2:
            return [function(*item) for item in items]
        results: dict[int, R] = {}
        errors: dict[int, Exception] = {}
        queue, unfinished = deque(enumerate(items)), set(range(len(items)))

        def process_queue() -> None:
            for index, item in _drain_queue(queue):
                try:
                    results[index] = function(*item)
                except Exception as error:
                    errors[index] = error
                    queue.clear()
                unfinished.remove(index)
                # Calls with lower indices must finish first, since one of them may fail too.
                if errors and min(errors.copy()) < min(unfinished.copy(), default=len(items)):
                    self.cancelled.set()

        task_count = min(self.thread_count, len(items)) - 1
        tasks = []
        try:
            with defer_interrupts():
                tasks = [self._executor.submit(process_queue) for _ in range(task_count)]
            process_queue()
            with defer_interrupts(self.cancelled.set):
                tasks = [task for task in tasks if not task.cancel()]
                for task in tasks:
                    task.result()
        except BaseException:
            queue.clear()
            self.cancelled.set()
            wait([task for task in tasks if not task.cancel()])
            raise
        if errors:
            raise errors[min(errors)]
        return [results[index] for index in range(len(items))]

    def check_cancelled(self) -> None:
        """Raise CancelledError if the current call was cancelled. Long loops call this often."""
        if self.cancelled.is_set():
            raise CancelledError

    def close(self) -> None:
        """Let the threads exit, without waiting for them."""
        self._executor.shutdown(wait=False, cancel_futures=True)


def _drain_queue[T](queue: deque[T]) -> Iterator[T]:
    """Pop and yield items until `queue`, which other threads also pop from, is empty."""
    with contextlib.suppress(IndexError):
        while True:
            yield queue.popleft()
