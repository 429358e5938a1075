"""The uses of Ray's private interfaces outside the private start.

Each is optional: with a Ray release that lacks the name, jobs still run, and the docstring says
what is lost. A test checks that the installed release has them all.
"""

import contextlib
import pkgutil
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from unittest import mock

PRIVATE_NAMES = {
    "config": "ray._raylet:Config.initialize",
    "constants": "ray._private:ray_constants",
    "free_resources": "ray._private.state:available_resources_per_node",
    "print_log": "ray._private.worker:print_to_stdstream",
    "shutdown_lock": "ray._private.worker:_connect_or_shutdown_lock",
    "token_loader": "ray._raylet:AuthenticationTokenLoader.instance",
}

_fallback_lock = threading.RLock()


def import_ray() -> ModuleType:
    """Import and return Ray, and undo its replacement of `sys.excepthook`."""
    excepthook = sys.excepthook
    import ray

    sys.excepthook = excepthook
    return ray


def find_private_name(key: str) -> Any:
    """Return the object that `PRIVATE_NAMES[key]` names, or None if this Ray has none."""
    try:
        return pkgutil.resolve_name(PRIVATE_NAMES[key])
    except ImportError, AttributeError:
        return None


def get_shutdown_lock() -> threading.RLock:
    """Return a lock that blocks `ray.shutdown`. Without it, other threads may race with that."""
    return find_private_name("shutdown_lock") or _fallback_lock


def get_free_cpu_counts() -> dict[str, int]:
    """Return each node's unreserved CPUs. Without them, a job waits for a busy cluster's CPUs."""
    get_free_resources = find_private_name("free_resources")
    resources = get_free_resources() if get_free_resources else {}
    return {node: int(free.get("CPU", 0)) for node, free in resources.items()}


def reload_authentication() -> None:
    """Make Ray read its mode and token again. Without this, a process keeps the first ones."""
    if initialize_config := find_private_name("config"):
        initialize_config("")
    if get_token_loader := find_private_name("token_loader"):
        get_token_loader().reset_cache()


@contextlib.contextmanager
def limit_side_effects() -> Iterator[None]:
    """Keep a session that starts in the block from changing how the driver process behaves.

    Otherwise Ray handles SIGTERM with a native stack dump, uploads the working directory under
    `uv run`, and prints its notices on standard output, among a command's results.
    """

    def print_notices_to_stderr(data: dict[str, Any], *args: Any, **options: Any) -> None:
        is_notice = not str(data.get("pid")).isdigit()
        print_log(data | {"is_err": True} if is_notice else data, *args, **options)

    with contextlib.ExitStack() as patches:
        if constants := find_private_name("constants"):
            for name, value in (
                ("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
                ("RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            ):
                patches.enter_context(mock.patch.object(constants, name, value, create=True))
        if print_log := find_private_name("print_log"):
            target = PRIVATE_NAMES["print_log"].replace(":", ".")
            patches.enter_context(mock.patch(target, print_notices_to_stderr))
        yield
