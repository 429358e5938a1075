"""Reads the results of `WorkerPool.store_results`. Importing this module does not import Ray."""

from dataclasses import dataclass
from typing import Any

from pregel.runtime.ray import session, state
from pregel.runtime.ray.errors import RemoteFailure, translate_ray_errors


@dataclass(frozen=True)
class ObjectHandle:
    """A reference to a value in Ray's object store."""

    reference: Any
    session_id: state.SessionId | None


def fetch_stored(stored: Any) -> Any:
    """Return the value of one stored result, on the driver or on a worker.

    Raises WorkerLostError if its node is gone, and ClusterError if its session has ended.
    """
    if not isinstance(stored, ObjectHandle):
        return stored
    reference = get_object_reference(stored)
    import ray

    with translate_ray_errors():
        value = ray.get(reference)
    if isinstance(value, RemoteFailure):
        raise value.error
    return value


def get_object_reference(stored: Any) -> Any:
    """Return Ray's reference to one stored result. A local value is put in the object store."""
    if not isinstance(stored, ObjectHandle):
        return session.connect().put(stored)
    state.check_session(stored.session_id, "result")
    return stored.reference
