"""Keeps Ctrl-C from leaking a lock, which would block every other thread forever.

Python 3.14 can raise KeyboardInterrupt after a lock's `__enter__` returns, but before the `with`
block that would release it begins.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import FrameType


class InterruptSafeLock:
    """Wraps a reentrant lock, so that `with` releases it wherever an interrupt arrives."""

    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        try:
            self._lock.acquire()
        except BaseException:
            try:  # noqa: SIM105 (a call before the release could be interrupted too)
                self._lock.release()
            except RuntimeError:  # the interrupt came while waiting for another thread
                pass
            raise

    # The C method itself, since a Python function can be interrupted on entry.
    __exit__ = property(attrgetter("_lock.__exit__"))


@contextlib.contextmanager
def defer_interrupts(
    on_interrupt: Callable[[], object] = lambda: None,
) -> Iterator[Callable[[], None]]:
    """Hold back the first SIGINT until the block ends, for library code that takes locks.

    `on_interrupt` is called when a signal arrives that will raise KeyboardInterrupt. The yielded
    function delivers the signal before the block ends.
    """
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    pending_frames: list[FrameType | None] = []

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, handler)  # so that a second one ends a block that is stuck
        pending_frames.append(frame)
        if handler is signal.default_int_handler:
            on_interrupt()

    def deliver_interrupt() -> None:
        if pending_frames:
            handler(signal.SIGINT, pending_frames.pop())

    try:
        signal.signal(signal.SIGINT, record_interrupt)
        yield deliver_interrupt
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver_interrupt()
