"""Joins an existing Ray cluster, and explains why that fails."""

import contextlib
import os
import socket
from collections.abc import Iterator
from urllib.parse import urlsplit

import psutil

from pregel.errors import ClusterError
from pregel.runtime.ray.connection import connect_driver
from pregel.runtime.ray.internals import import_ray

_CONNECT_TIMEOUT_SECONDS = 5
_DEFAULT_PORT = 6379
# With its defaults, Ray retries a port that is open but not its own for over ten minutes.
_RAY_TIMEOUTS = {
    "RAY_gcs_server_port_wait_time_s": "1",  # the number of attempts
    "RAY_gcs_rpc_server_connect_timeout_s": "1",  # before a warning
    "RAY_py_gcs_connect_timeout_s": "10",
}


def resolve_address(address: str) -> tuple[str, int]:
    """Return the IP address and port of `address`, which is HOST or HOST:PORT."""
    if "://" in address:
        raise ClusterError(f"address must be the head node's HOST:PORT, not the URL {address}")
    try:
        parts = urlsplit(f"//{address}")
        return socket.gethostbyname(parts.hostname or ""), parts.port or _DEFAULT_PORT
    except (ValueError, OSError) as error:
        raise ClusterError(f"cannot reach a Ray cluster at {address}: {error}") from None


def check_address(address: str) -> None:
    """Raise ClusterError for the mistakes that Ray would take a minute or more to report."""
    address = _expand_auto(address)
    if address != "auto":
        try:
            socket.create_connection(resolve_address(address), _CONNECT_TIMEOUT_SECONDS).close()
        except OSError as error:
            raise ClusterError(f"cannot reach a Ray cluster at {address}: {error}") from None
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise ClusterError(
            f"this machine is not a node of a Ray cluster at address={address!r}; run the job on "
            "a node, or join with: ray start --address=HOST:PORT --num-cpus=0"
        )


@contextlib.contextmanager
def join_cluster(address: str) -> Iterator[None]:
    """Connect this process to the cluster at `address`, or "auto", during the block."""
    authentication_error = import_ray().exceptions.AuthenticationError
    address = _expand_auto(address)
    environment = {name: os.environ.get(name, value) for name, value in _RAY_TIMEOUTS.items()}
    environment["RAY_ADDRESS"] = address
    # Ray's default mode requires a token, even for a cluster that uses none.
    modes = (
        [os.environ["RAY_AUTH_MODE"]] if "RAY_AUTH_MODE" in os.environ else ["token", "disabled"]
    )
    for mode in modes:
        with contextlib.ExitStack() as cleanup:
            try:
                connection = connect_driver(environment | {"RAY_AUTH_MODE": mode}, address=address)
                cleanup.enter_context(connection)
            except authentication_error:
                continue
            except ConnectionError:
                raise ClusterError(
                    f"no Ray cluster answers at {address}; address must be the head node's "
                    f"HOST:PORT, whose port is {_DEFAULT_PORT} by default"
                ) from None
            except RuntimeError as error:  # such as a different version of Ray or Python
                reason = " ".join(str(error).split())
                raise ClusterError(f"cannot join the Ray cluster at {address}: {reason}") from None
            yield
            return
    raise ClusterError(
        f"cannot authenticate to the Ray cluster at {address}; set RAY_AUTH_MODE=token and "
        "RAY_AUTH_TOKEN to the cluster's token, or RAY_AUTH_MODE=disabled if it uses none"
    )


def _expand_auto(address: str) -> str:
    """Replace "auto" by RAY_ADDRESS, unless that is the URL of the dashboard or of Ray Client."""
    configured = os.environ.get("RAY_ADDRESS", "")
    return configured if address == "auto" and configured and "://" not in configured else address
