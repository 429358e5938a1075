"""The interface for stateless tasks, and its implementation on this process's threads.

A task is a generator of keyed payloads. They are streamed as they are produced, so a task's memory
does not grow with its output.
"""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Protocol

from threadpoolctl import ThreadpoolController

from pregel.runtime.resources import get_cpu_count

_TIME_SLICE_SECONDS = 0.05  # bounds the delay of Ctrl-C


@dataclass(frozen=True, slots=True)
class Payload:
    """A task's input or output value, with its size."""

    content: Any
    nbytes: int

    def get_view(self) -> Any:
        """Return the value. It may be a read-only view of the object store."""
        return self.content

    def get_owned(self) -> Any:
        """Return the value in memory that does not pin the object store, and outlives Ray."""
        return self.content


type TaskOutput[Key] = tuple[Key, Payload]
type Task[Argument, Key] = Callable[[Argument], Iterator[TaskOutput[Key]]]


class TaskRunner(Protocol):
    """Runs up to `core_count` tasks concurrently."""

    core_count: int

    def put_value(self, value: object, nbytes: int) -> Payload:
        """Store `value` once for any number of tasks to read."""

    def ship_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a user's `function` in a form that tasks can call without importing its script."""

    def run_tasks[A, K](self, task: Task[A, K], arguments: Iterable[A]) -> Iterator[TaskOutput[K]]:
        """Yield the outputs of `task` for each of `arguments`, in completion order."""


class ThreadTaskRunner:
    """A TaskRunner on threads. It copies nothing, and does not import Ray."""

    def __init__(self) -> None:
        self.core_count = get_cpu_count()

    def put_value(self, value: object, nbytes: int) -> Payload:
        return Payload(value, nbytes)

    def ship_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def run_tasks[A, K](self, task: Task[A, K], arguments: Iterable[A]) -> Iterator[TaskOutput[K]]:
        pending = map(task, arguments)
        streams = list(islice(pending, self.core_count))
        with limit_blas_threads(self.core_count // max(len(streams), 1)):
            if len(streams) < 2:
                yield from chain(*streams, chain.from_iterable(pending))
                return
            with ThreadPoolExecutor(len(streams)) as pool:
                running = {pool.submit(_run_time_slice, stream): stream for stream in streams}
                while running:
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        stream = running.pop(future)
                        outputs, is_finished = future.result()
                        if next_stream := next(pending, None) if is_finished else stream:
                            running[pool.submit(_run_time_slice, next_stream)] = next_stream
                        yield from outputs


_get_threadpool_controller = functools.cache(ThreadpoolController)


def limit_blas_threads(count: int) -> AbstractContextManager:
    """Return a context in which each native thread pool has at most `count` threads."""
    controller = _get_threadpool_controller()
    limits = {pool["prefix"]: min(pool["num_threads"], count) for pool in controller.info()}
    return controller.limit(limits=limits)


def _run_time_slice[T](stream: Iterator[T]) -> tuple[list[T], bool]:
    """Advance `stream` for one time slice. Return its outputs, and whether it is exhausted."""
    outputs = []
    deadline = time.monotonic() + _TIME_SLICE_SECONDS
    for output in stream:
        outputs.append(output)
        if time.monotonic() > deadline:
            return outputs, False
    return outputs, True
