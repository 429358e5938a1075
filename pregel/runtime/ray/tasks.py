"""Runs stateless tasks on Ray. A large value stays in the object store until it is read."""

import copy
import functools
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pregel.errors import ClusterError, PregelError, ProgramError, WorkerLostError
from pregel.runtime.ray import session
from pregel.runtime.ray.errors import translate_ray_errors
from pregel.runtime.ray.serialization import pickle_user_modules_by_value
from pregel.runtime.tasks import Payload, Task, TaskOutput, limit_blas_threads

_MAX_INLINE_BYTES = 64 * 1024  # larger values go through the object store
_MAX_REPLY_OUTPUTS = 1024
_TIMEOUT_SECONDS = 60  # for the first task to get a CPU


class _StoredPayload(Payload):
    """A payload whose `content` is a reference into the object store."""

    def get_view(self) -> Any:
        import ray

        try:
            with translate_ray_errors():
                return ray.get(self.content)
        except WorkerLostError as error:
            remedy = "if it ran out of memory, decrease memory or workers"
            raise WorkerLostError(f"{error}; {remedy}") from error

    def get_owned(self) -> Any:
        return copy.deepcopy(self.get_view())


class _Reply(NamedTuple):
    """Inline outputs. If `stored_bytes` is not 0, the value of `stored_key` follows the reply."""

    outputs: list[TaskOutput]
    stored_key: Any = None
    stored_bytes: int = 0


class RayTaskRunner:
    """A TaskRunner on Ray. Ray retries a task whose worker dies, so tasks must be deterministic."""

    def __init__(self, workers: int | None, address: str | None) -> None:
        self._ray = session.connect(address)
        cpu_count = int(self._ray.cluster_resources().get("CPU", 0))
        self.core_count = max(min(workers or cpu_count, cpu_count), 1)
        # In the private session, an open graph may have reserved all CPUs.
        self._run_remote = self._ray.remote(num_cpus=0 if session.is_private() else 1)(_run_task)

    def put_value(self, value: object, nbytes: int) -> Payload:
        if nbytes < _MAX_INLINE_BYTES:
            return Payload(value, nbytes)
        if isinstance(value, np.ndarray) and not value.flags.forc:
            value = value.copy()  # only a contiguous array is read without a copy
        with translate_ray_errors():
            return _StoredPayload(self._ray.put(value), nbytes)

    def ship_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        from ray import cloudpickle

        with pickle_user_modules_by_value(cloudpickle):
            try:
                pickled = cloudpickle.dumps(function)
            except (TypeError, pickle.PicklingError) as error:
                raise ProgramError(f"the function cannot be sent to workers: {error}") from error
        return _PickledFunction(self.put_value(pickled, len(pickled)))

    def run_tasks[A, K](self, task: Task[A, K], arguments: Iterable[A]) -> Iterator[TaskOutput[K]]:
        pending = (self._run_remote.remote(task, argument) for argument in arguments)
        running = list(islice(pending, self.core_count))
        started: set[object] = set()
        try:
            while running:
                ready, _ = self._ray.wait(running, timeout=_TIMEOUT_SECONDS, fetch_local=False)
                if not ready and not started and not self._ray.available_resources().get("CPU"):
                    raise ClusterError(
                        f"no CPU of the Ray cluster became available in {_TIMEOUT_SECONDS} s; "
                        "close a loaded graph or add nodes"
                    )
                for stream in ready:
                    if (reference := next(stream, None)) is None:
                        running.remove(stream)
                        started.discard(stream)
                        running.extend(islice(pending, 1))
                        continue
                    started.add(stream)
                    if isinstance(reply := _StoredPayload(reference, 0).get_owned(), PregelError):
                        raise reply
                    yield from reply.outputs
                    if reply.stored_bytes:
                        yield reply.stored_key, _StoredPayload(next(stream), reply.stored_bytes)
        finally:
            for stream in running:
                self._ray.cancel(stream)


class _PickledFunction:
    """A function that is unpickled on its first call in each task."""

    def __init__(self, pickled: Payload) -> None:
        self._pickled = pickled

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        return pickle.loads(self._pickled.get_view())

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)


def _run_task[A, K](task: Task[A, K], argument: A) -> Iterator[object]:
    """Run `task` on a worker, and stream its outputs as replies and large values."""
    yield _Reply([])  # signals that the task has started
    outputs: list[TaskOutput[K]] = []
    inline_bytes = 0
    try:
        with limit_blas_threads(1):
            for key, payload in task(argument):
                if payload.nbytes >= _MAX_INLINE_BYTES:
                    yield _Reply(outputs, key, payload.nbytes)
                    yield payload.content
                    outputs, inline_bytes = [], 0
                else:
                    outputs.append((key, payload))
                    inline_bytes += payload.nbytes
                    if inline_bytes >= _MAX_INLINE_BYTES or len(outputs) >= _MAX_REPLY_OUTPUTS:
                        yield _Reply(outputs)
                        outputs, inline_bytes = [], 0
                del payload  # frees it before the next one is produced
        yield _Reply(outputs)
    except PregelError as error:
        # Returned as a value: Ray logs every raised error that is unread, and only one is read.
        error.add_note(f"On the worker:\n{traceback.format_exc()}")
        yield error
