"""Translates Ray's exceptions to the library's. Importing this module does not import Ray."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from pregel.errors import ClusterError, MemoryLimitError, PregelError, WorkerLostError


@dataclass(frozen=True)
class RemoteFailure:
    """An exception that a worker returns, so that the driver can raise it without Ray's wrapper."""

    error: Exception

    @classmethod
    def capture(cls, error: Exception) -> Self:
        """Wrap `error`, with its traceback as a note unless it is one of the library's errors.

        An error that does not survive pickling is replaced by a RuntimeError.
        """
        from ray import cloudpickle

        try:
            copy = cloudpickle.loads(cloudpickle.dumps(translate_ray_error(error)))
        except Exception:
            copy = RuntimeError(repr(error))
        if not isinstance(copy, PregelError):
            copy.add_note(f"On a worker:\n{''.join(traceback.format_exception(error))}")
        return cls(copy)


def translate_ray_error(error: Exception) -> Exception:
    """Return the exception to raise in place of `error`.

    A lost worker, node or object becomes WorkerLostError, a full object store MemoryLimitError,
    and a node that cannot deserialize the job ClusterError. An exception that a task raised is
    unwrapped. Any other `error` is returned unchanged.
    """
    from ray import exceptions

    if not isinstance(error, exceptions.RayError):
        return error
    if match := re.search(r"No module named '([^']+)'", str(error)):
        return ClusterError(f"a node cannot import {match[1]}; install it on every node")
    cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
    summary = str(cause).strip().partition("\n")[0]
    match cause:
        case exceptions.ObjectStoreFullError() | exceptions.OutOfDiskError():
            return MemoryLimitError(
                f"Ray's object store is full ({summary}); enlarge it, or add nodes"
            )
        case (
            exceptions.RayActorError()
            | exceptions.ActorUnschedulableError()
            | exceptions.TaskUnschedulableError()
            | exceptions.ObjectLostError()
            | exceptions.OutOfMemoryError()
            | exceptions.NodeDiedError()
            | exceptions.LocalRayletDiedError()
            | exceptions.WorkerCrashedError()
        ):
            return WorkerLostError(f"a worker or its data was lost ({summary})")
        case exceptions.RaySystemError():
            return ClusterError(
                f"a node cannot load the job ({summary}); install the same versions on every node"
            )
    return cause if isinstance(cause, Exception) else error


@contextlib.contextmanager
def translate_ray_errors() -> Iterator[None]:
    """Apply `translate_ray_error` to any exception that the block raises."""
    try:
        yield
    except Exception as error:
        if (translated := translate_ray_error(error)) is error:
            raise
        raise translated from error
