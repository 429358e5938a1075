"""Queries this process's connection to Ray. None of these functions imports Ray."""

import math
import sys

from pregel.errors import ClusterError

type SessionId = tuple[str, str]  # Ray's session name and job id


def is_connected() -> bool:
    """Return whether this process is a driver or a worker of a Ray session."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_ray_client() -> bool:
    """Return whether this process is connected through Ray Client, by a ray:// address."""
    return is_connected() and sys.modules["ray"].util.client.ray.is_connected()


def get_session_id() -> SessionId | None:
    """Return the id of the current session, which its driver and workers share, or None."""
    if not is_connected() or is_ray_client():
        return None
    context = sys.modules["ray"].get_runtime_context()
    return context.get_session_name(), context.get_job_id()


def check_session(session_id: SessionId | None, noun: str) -> None:
    """Raise ClusterError, about the graph or result that `noun` names, if its session has ended."""
    if get_session_id() != session_id:
        raise ClusterError(
            f"this {noun} was on a Ray session that has ended, by a shutdown or by joining another "
            "cluster; load the graph again, and read results before that"
        )


def get_task_cpu_count() -> int | None:
    """Return the CPUs of the enclosing Ray task or actor, at least 1, or None outside of one."""
    if not is_connected() or is_ray_client():
        return None
    ray = sys.modules["ray"]
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE:
        return None
    return max(1, math.floor(context.get_assigned_resources().get("CPU", 0)))
