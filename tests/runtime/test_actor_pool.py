"""A pool of actors on the private Ray, under interrupts, stops and connection failures."""

import contextlib
import ctypes
import itertools
import linecache
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from cluster.nodes import filter_running, wait_until

from pregel.errors import WorkerLostError
from pregel.runtime import zeromq
from pregel.runtime.pool import fetch_stored, open_pool
from pregel.runtime.ray import actor, internals, watchdog

pytestmark = pytest.mark.slow


def open_actor_pool(factory=lambda context: context):
    return contextlib.closing(open_pool(factory, workers=2, threads=1, address=None))


def gather_value(context, value):
    return context.communicator.all_gather(value)


@pytest.fixture(scope="module")
def pool():
    with open_actor_pool() as pool:
        yield pool


def test_an_interrupt_on_any_line_of_a_call_leaves_the_pool_usable(pool):
    runtime_directory = str(Path(zeromq.__file__).parent)

    def interrupt_after(line_count):
        lines = itertools.count()

        def trace(frame, event, _):
            if not frame.f_code.co_filename.startswith(runtime_directory):
                return None
            # A with line is traced again just before __exit__, where no signal handler runs.
            is_lock = "with self._lock" in linecache.getline(
                frame.f_code.co_filename, frame.f_lineno or 0
            )
            if event == "line" and not is_lock and next(lines) == line_count:
                raise KeyboardInterrupt
            return trace

        return trace

    assert pool.transport == "zeromq"
    for line_count in itertools.count():
        sys.settrace(interrupt_after(line_count))
        try:
            pool.call(gather_value, "stale")
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert pool.call(gather_value, line_count) == [[line_count] * 2] * 2
    assert line_count > 30
    assert not internals.get_shutdown_lock()._is_owned()  # which would block other threads


def test_a_signal_handlers_exception_cancels_a_blocked_collective(pool):
    def block_first_worker(context):
        return context.communicator.rank or context.communicator.all_gather("stale")

    previous = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(143))
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    try:
        with pytest.raises(SystemExit, match="143"):
            pool.call(block_first_worker)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert pool.call(gather_value, "current") == [["current"] * 2] * 2


def test_a_stopped_worker_is_lost_but_one_that_holds_the_gil_is_not(monkeypatch):
    monkeypatch.setattr(watchdog, "CHECK_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(watchdog, "RESPONSE_TIMEOUT_SECONDS", 0.7)
    with open_actor_pool() as pool:
        stored = pool.store_results(lambda context: np.full(100_000, context.communicator.rank))
        assert pool.call(lambda _: ctypes.PyDLL(None).sleep(2)) == [0, 0]
        processes = list(map(psutil.Process, pool.call(lambda _: os.getpid())))
        processes[1].suspend()
        with pytest.raises(WorkerLostError):
            pool.call(gather_value, None)
        wait_until(lambda: not filter_running(processes))
    assert [fetch_stored(handle).sum() for handle in stored] == [0, 100_000]


def test_workers_that_cannot_connect_exchange_through_ray():
    def block_connections(context):
        actor._HANDSHAKE_TIMEOUT_SECONDS = 0.5
        if context.communicator.rank == 1:
            connect = zeromq.ZeroMqTransport.connect
            zeromq.ZeroMqTransport.connect = lambda self, rank, endpoints: connect(
                self, rank, [e._replace(ipc_address=f"{e.ipc_address}-absent") for e in endpoints]
            )
        return context

    def gather_arrays(context):
        communicator = context.communicator
        arrays = [np.full(length, communicator.rank + 1) for length in (3, 500_000)] * 20
        received = [array for sent in arrays for array in communicator.all_gather(sent)]
        return sum(int(array.sum()) for array in received if array.flags.writeable)

    with open_actor_pool(block_connections) as pool:
        assert pool.transport == "ray"
        assert pool.call(gather_arrays) == [20 * 3 * 500_003] * 2
        with pytest.raises(ZeroDivisionError):
            pool.call(lambda context: gather_value(context, 1 / context.communicator.rank))
        assert pool.call(gather_value, "current") == [["current"] * 2] * 2


@pytest.mark.parametrize("key", internals.PRIVATE_NAMES)
def test_the_installed_ray_has_each_optional_private_name(key):
    assert internals.find_private_name(key) is not None
