"""Starts the private Ray: one node on this machine, closed to other machines and users.

By default Ray listens on every interface, and its API server probes cloud metadata addresses. No
public option prevents either, so this module patches Ray, and verifies the result at run time.
"""

import contextlib
import ipaddress
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import psutil

from pregel.errors import ClusterError
from pregel.runtime.ray.connection import connect_driver, override_environment
from pregel.runtime.ray.internals import import_ray
from pregel.runtime.resources import get_cpu_count

_LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # means loopback only, on Linux too
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Inside a Ray Job or a KubeRay pod, these describe the enclosing cluster.
_ENCLOSING_CLUSTER_VARIABLES = (
    "RAY_ENABLE_K8S_TOKEN_AUTH",
    "RAY_GCS_SERVER_PORT",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
    "RAY_OVERRIDE_RESOURCES",
    "RAY_REDIS_ADDRESS",
)
SYSTEM_CONFIG = {
    "free_objects_period_milliseconds": 0,  # else freed objects linger for a second
    "worker_niceness": 0,  # the priority that the job would have in process
    # A raylet that connects before its own object store listens would retry only after a second.
    "raylet_client_connect_timeout_milliseconds": 20,
    "raylet_client_num_connect_attempts": 500,
}
_TESTED_RAY_RELEASES = ("2.61.",)
_REGISTRATION_TIMEOUT_SECONDS = 5
_MAX_DIRECTORY_LENGTH = 25  # Ray appends about 80 characters, and a socket path holds 107


@contextlib.contextmanager
def restrict_to_loopback() -> Iterator[ModuleType]:
    """Yield Ray, patched so that nodes started in the block use loopback and no API server.

    Raises ClusterError, before anything starts, if the patches do not apply to this Ray release.
    """
    ray = import_ray()
    with override_environment(_LOOPBACK_ENVIRONMENT), contextlib.ExitStack() as patches:
        try:
            for target, replacement in (
                ("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
                ("ray._private.node.Node.start_api_server", lambda *_, **__: None),
            ):
                patches.enter_context(mock.patch(target, replacement))
        except (AttributeError, ImportError) as error:
            raise _create_unsupported_error(str(error)) from None
        yield ray


@contextlib.contextmanager
def run_private_ray() -> Iterator[None]:
    """Run the private Ray during the block. On Linux, it dies if the calling thread ends."""
    environment: dict[str, str | None] = dict.fromkeys(_ENCLOSING_CLUSTER_VARIABLES)
    # With a token in the environment, Ray writes none to the user's home directory.
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with restrict_to_loopback() as ray, contextlib.ExitStack() as cleanup:
        _check_loopback(ray.util.get_node_ip_address())
        # `timeout` and service managers send SIGTERM to every process of a job. Ray's inherit this
        # mask, since a driver whose Ray has gone takes up to minutes to exit.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        directory = tempfile.mkdtemp(prefix="pregel-", dir=_choose_temporary_directory())
        reaper = _start_reaper(directory)
        # The empty line is needed if a forked child of this process holds the pipe open.
        cleanup.callback(reaper.communicate, "\n")
        options = {
            "address": "local",
            "include_dashboard": False,
            "num_cpus": get_cpu_count(),
            "num_gpus": 0,
            "resources": {"TPU": 0},
            "_temp_dir": directory,
            "_system_config": dict(SYSTEM_CONFIG),
        }
        with mock.patch("ray._private.node.Node", _create_node_class(ray._private.node.Node)):
            try:
                cleanup.enter_context(connect_driver(environment, **options))
            except Exception as error:  # Ray raises plain exceptions
                raise ClusterError(
                    f"Ray did not start ({error}); try again, or run in process with workers=0"
                ) from error
        node_processes = _find_node_processes(directory)
        # The second registration, at the end, includes the workers that have started since.
        cleanup.callback(_register_processes, reaper, node_processes)
        for process in _register_processes(reaper, node_processes):
            _check_listeners(process)
        yield


def _create_node_class(base: Any) -> type:
    """Return a subclass of Ray's `Node` that starts and stops about two seconds sooner."""

    class PrivateNode(base):
        def start_monitor(self, *_: Any, **__: Any) -> None:
            """Start no autoscaler."""

        def start_raylet(self, *arguments: Any, **options: Any) -> None:
            with _replace_dashboard_agent(self):
                super().start_raylet(*arguments, **options)

        def start_ray_processes(self) -> None:
            """Also wait until the raylet registers, for which Ray polls only once a second."""
            super().start_ray_processes()
            deadline = time.monotonic() + _REGISTRATION_TIMEOUT_SECONDS
            while time.monotonic() < deadline and not self.get_gcs_client().get_all_node_info():
                time.sleep(0.01)

        def kill_all_processes(self, **options: Any) -> None:
            """Skip each process's grace period, since none has state to save."""
            super().kill_all_processes(**options | {"allow_graceful": False})

    return PrivateNode


def _replace_dashboard_agent(node: Any) -> contextlib.AbstractContextManager[object]:
    """Return a context in which a raylet starts an idle process as its dashboard agent.

    That agent takes 0.4 s to start, and has no use without an API server. An untested release of
    Ray, whose raylet may need more from it, keeps it.
    """
    ray = import_ray()
    if not ray.__version__.startswith(_TESTED_RAY_RELEASES):
        return contextlib.nullcontext()
    services = ray._private.services
    build_command = services._build_python_executable_command_memory_profileable

    def build_agent_command(component: str, *arguments: Any) -> list[str]:
        if component != "dashboard_agent":
            return build_command(component, *arguments)
        return [sys.executable, "-I", "-S", str(Path(__file__).with_name("idle_agent.py"))]

    for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
        # The raylet waits for these. Without `ray[default]`, the agent too reports them as unused.
        port_name = getattr(ray._raylet, f"{name}_PORT_NAME")
        ray._raylet.persist_port(node.get_session_dir_path(), node.node_id, port_name, -1)
    return mock.patch.object(services, build_command.__name__, build_agent_command)


def _start_reaper(directory: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("reaper.py"), directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


def _find_node_processes(directory: str) -> list[psutil.Process]:
    """Return the children of this process that Ray started with `directory` in their arguments."""
    processes = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if any(f"{directory}/" in argument for argument in child.cmdline()):
                processes.append(child)
    return processes


def _register_processes(
    reaper: subprocess.Popen[str], parents: list[psutil.Process]
) -> list[psutil.Process]:
    """Send the reaper the ids of `parents` and of their children, and return those processes."""
    processes = []
    for parent in parents:
        with contextlib.suppress(psutil.Error):
            processes += [parent, *parent.children()]
    with contextlib.suppress(BrokenPipeError):
        for process in processes:
            print(process.pid, file=reaper.stdin, flush=True)
    return processes


def _check_listeners(process: psutil.Process) -> None:
    """Raise ClusterError if `process` listens on an address other than loopback."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for connection in process.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN:
                _check_loopback(connection.laddr.ip)


def _check_loopback(host: str) -> None:
    if not ipaddress.ip_address(host).is_loopback:
        raise _create_unsupported_error(f"it uses the address {host}")


def _create_unsupported_error(reason: str) -> ClusterError:
    return ClusterError(
        f"cannot restrict a private Ray {sys.modules['ray'].__version__} to loopback ({reason}); "
        "upgrade ray-pregel, pass the address= of a cluster, or run in process with workers=0"
    )


def _choose_temporary_directory() -> str:
    """Return the user's temporary directory, or /tmp if socket paths under it would be too long."""
    directory = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return directory if len(directory) <= _MAX_DIRECTORY_LENGTH else "/tmp"
