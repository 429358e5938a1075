"""An interrupt leaks no lock, and a deferred one is delivered."""

import random
import signal
import threading

import pytest

from pregel.runtime.interrupts import InterruptSafeLock, defer_interrupts


def test_interrupt_never_leaks_the_lock():
    def acquire_repeatedly(lock):
        while True:
            with lock, lock:
                pass

    delays = random.Random(0)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(500):
            inner_lock = threading.RLock()
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-4, 3e-4))
                acquire_repeatedly(InterruptSafeLock(inner_lock))
            assert not inner_lock.locked()
    finally:
        signal.signal(signal.SIGALRM, previous_handler)


def test_deferred_interrupt_is_delivered_when_the_block_ends():
    events = []
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), defer_interrupts(lambda: events.append("arrived")):
            signal.raise_signal(signal.SIGINT)
            events.append("block ends")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert events == ["arrived", "block ends"]
