"""Finds, joins or starts the Ray session in which workers run.

A session that the user started is never changed or shut down. Importing this module does not
import Ray.
"""

import atexit
import sys
import threading
from concurrent.futures import Future
from contextlib import AbstractContextManager
from types import ModuleType

from pregel.errors import ClusterError
from pregel.runtime.ray import state

_PRIVATE_ADDRESS = "local"


class _ManagedSession:
    """A session that this library opened, held by a thread of its own.

    The thread lets the caller work while Ray starts. It also keeps Ray from replacing the SIGTERM
    handler, and keeps Ray's processes alive, which die with the thread that started them.
    """

    def __init__(self, address: str, lifetime: AbstractContextManager[None]) -> None:
        self.address = address
        self.session_id: Future[state.SessionId | None] = Future()
        self._should_close = threading.Event()
        self._thread = threading.Thread(
            target=self._hold_open, args=(lifetime,), name="pregel-ray-session", daemon=True
        )
        self._thread.start()

    def is_current(self) -> bool:
        """Wait until the session has opened or failed, and return whether this process is in it."""
        has_failed = self.session_id.exception() is not None
        return not has_failed and self.session_id.result() == state.get_session_id()

    def close(self) -> None:
        """End the session, and wait until its processes have exited."""
        self._should_close.set()
        self._thread.join()

    def _hold_open(self, lifetime: AbstractContextManager[None]) -> None:
        try:
            with lifetime:
                self.session_id.set_result(state.get_session_id())
                self._should_close.wait()
        except BaseException as error:
            if self.session_id.done():
                raise
            self.session_id.set_exception(error)


_session: _ManagedSession | None = None
_session_lock = threading.RLock()


def should_use_ray(workers: int | None, address: str | None) -> bool:
    """Return whether a job with these options runs on Ray.

    With neither option, it does in a driver whose session the user started. Inside a Ray task or
    actor it runs in process, since waiting there for more CPUs could deadlock.
    """
    if workers is not None or address is not None:
        return workers != 0
    is_users_session = _get_managed_address() is None and state.is_connected()
    return is_users_session and state.get_task_cpu_count() is None


def is_private() -> bool:
    """Return whether this process is in the single-node Ray that this library started."""
    return _get_managed_address() == _PRIVATE_ADDRESS


def get_joined_address() -> str | None:
    """Return the address of the cluster that this library joined, or None."""
    return None if is_private() else _get_managed_address()


def start_in_background(workers: int | None, address: str | None) -> None:
    """Start the private Ray, without waiting for it, if a job with these options needs it."""
    with _session_lock:
        if (workers or 0) > 0 and not address and _session is None and not state.is_connected():
            _open_session(_PRIVATE_ADDRESS)


def connect(address: str | None = None) -> ModuleType:
    """Return the `ray` module, connected to the cluster at `address`.

    Without an address, the current session is used, or else the private Ray starts. A session that
    this library opened for a different address is shut down first.
    """
    with _session_lock:
        _wait_for_session()  # which may be starting in the background
        if state.is_ray_client():
            raise ClusterError(
                "Ray Client (ray://) is not supported; run the job on a cluster's node"
            )
        if not (state.is_connected() and _is_connected_to(address)):
            if state.is_connected() and _get_managed_address() is None:
                raise ClusterError(
                    f"this process is in the Ray cluster at {_get_gcs_address()}, not at "
                    f"address={address!r}; call ray.shutdown() first, or omit address"
                )
            _open_session(address or _PRIVATE_ADDRESS)
            _wait_for_session()
        return sys.modules["ray"]


def shutdown() -> None:
    """End the private Ray, or leave the cluster that `address=` joined. Runs at exit.

    Graphs and results on that session stop working. A session that you started is left alone.
    """
    global _session
    with _session_lock:
        if _session is not None:
            _session.close()
            _session = None


def _open_session(address: str) -> None:
    """Replace the managed session by one for `address`, and return without waiting for it."""
    global _session
    from pregel.runtime.ray import cluster, internals, private

    if address != _PRIVATE_ADDRESS:
        cluster.check_address(address)  # first, so that a mistyped address ends no graph
    shutdown()
    internals.import_ray()
    # Exit handlers run in reverse order. Ray's own sleeps, and does not wait for its processes.
    atexit.unregister(shutdown)
    atexit.register(shutdown)
    is_private_ray = address == _PRIVATE_ADDRESS
    lifetime = private.run_private_ray() if is_private_ray else cluster.join_cluster(address)
    _session = _ManagedSession(address, lifetime)


def _wait_for_session() -> None:
    """Wait until any managed session is open. If it fails, discard it and raise its error."""
    if _session is not None and (error := _session.session_id.exception()):
        shutdown()
        raise error


def _get_managed_address() -> str | None:
    """Return the address of the current session if this library opened it, or else None."""
    session = _session
    return session.address if session is not None and session.is_current() else None


def _get_gcs_address() -> str:
    return sys.modules["ray"].get_runtime_context().gcs_address


def _is_connected_to(address: str | None) -> bool:
    """Return whether the current session satisfies `address`."""
    from pregel.runtime.ray.cluster import resolve_address

    if address in (None, _get_managed_address()):
        return True
    if address in (_PRIVATE_ADDRESS, "auto"):
        return address == "auto" and not is_private()
    host, port = resolve_address(str(address))
    # Ray reads a loopback address as this node's own.
    alias = sys.modules["ray"].util.get_node_ip_address() if host.startswith("127.") else host
    return resolve_address(_get_gcs_address()) in ((host, port), (alias, port))
