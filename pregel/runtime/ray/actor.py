"""The Ray actor that hosts one worker."""

import os
import queue
import threading
from typing import Any

import numpy as np
import psutil
import ray
import zmq

from pregel.errors import WorkerLostError
from pregel.runtime.context import WorkerContext
from pregel.runtime.ray.errors import RemoteFailure
from pregel.runtime.ray.transport import RayTransport
from pregel.runtime.ray.watchdog import ProcessIdentity
from pregel.runtime.thread_pool import CancelledError, ThreadPool
from pregel.runtime.transport import Message, TransportCommunicator
from pregel.runtime.worker_pool import WorkerFactory
from pregel.runtime.zeromq import Credentials, Endpoint, ZeroMqTransport

_HANDSHAKE_TIMEOUT_SECONDS = 5


class WorkerActor:
    """Runs the driver's calls in order on one thread. Its control group responds meanwhile."""

    def __init__(self, rank: int, nodes: tuple[str, ...], thread_count: int) -> None:
        self._communicator = TransportCommunicator(rank, nodes)
        self._thread_pool = ThreadPool(thread_count)
        self._cancellation_lock = threading.Lock()
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._zeromq: ZeroMqTransport | None = None

    def start_worker(self, factory: WorkerFactory, credentials: Credentials) -> Endpoint | None:
        """Create the worker, and listen for peers. Return None if a socket cannot be bound."""
        communicator = self._communicator
        self._worker = factory(WorkerContext(communicator, self._thread_pool))
        host, directory = ray.util.get_node_ip_address(), ray.get_runtime_context().get_temp_dir()
        try:
            self._zeromq = ZeroMqTransport(credentials)
            return self._zeromq.bind(communicator.rank, communicator.nodes, host, directory)
        except OSError, zmq.ZMQError:
            return None

    def connect_peers(self, endpoints: list[Endpoint]) -> bool:
        """Connect over ZeroMQ, and return whether every peer's first message arrived in time."""
        assert self._zeromq is not None
        communicator = self._communicator
        communicator.transport = self._zeromq
        timeout = threading.Timer(_HANDSHAKE_TIMEOUT_SECONDS, communicator.cancel_call, [0])
        timeout.start()
        try:
            self._zeromq.connect(communicator.rank, endpoints)
            communicator.all_gather(None)
        except CancelledError, WorkerLostError, zmq.ZMQError:
            return False
        finally:
            timeout.cancel()
            self._zeromq.remove_socket_file()  # a killed actor could not remove it later
        return True

    def use_ray_transport(self, actors: list[Any]) -> None:
        """Close the ZeroMQ sockets, and exchange through calls on `actors` instead."""
        self._communicator.transport = RayTransport(actors, self._inbox)
        if self._zeromq is not None:
            self._zeromq.close()

    def run_call(self, call_id: int, call: tuple[Any, ...]) -> Any:
        """Return `function(worker, *args)` for `call = (function, *args)`, or a RemoteFailure."""
        function, *args = call
        with self._cancellation_lock:
            self._communicator.begin_call(call_id)
            self._thread_pool.cancelled.clear()
        try:
            if self._communicator.is_cancelled:
                raise CancelledError
            return function(self._worker, *args)
        except Exception as error:
            return RemoteFailure.capture(error)

    @ray.method(concurrency_group="control")
    def cancel_call(self, call_id: int) -> None:
        """Cancel every call up to `call_id`, whether it is running or still queued."""
        with self._cancellation_lock:
            self._communicator.cancel_call(call_id)
            if self._communicator.is_cancelled:
                self._thread_pool.cancelled.set()

    @ray.method(concurrency_group="control")
    def check_health(self) -> ProcessIdentity | RemoteFailure:
        """Return this process's identity, or a RemoteFailure if a message to a peer was lost."""
        try:
            if self._communicator.call_id:  # until the first call, the transport may still change
                self._communicator.transport.check_connections()
        except Exception as error:
            return RemoteFailure.capture(error)
        return ProcessIdentity(os.getpid(), psutil.Process().create_time())

    @ray.method(concurrency_group="control")
    def deliver_message(self, stream: bytes, arrays: list[np.ndarray]) -> None:
        """Accept a peer's message from RayTransport."""
        # The copies are writable, and they release the object store's memory at once.
        self._inbox.put((stream, [array.copy().data for array in arrays]))


RemoteWorkerActor = ray.remote(
    num_cpus=0,  # a placement group reserves them
    concurrency_groups={"control": 1},
    enable_task_events=False,
)(WorkerActor)
