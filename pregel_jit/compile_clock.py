"""Measures compilation, so that reports and cost profiles can exclude it."""

import threading
import time

from numba.core import event


class CompileClock(event.Listener):
    """Accumulates the time that this process spends compiling kernels and loading cached ones."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._counted_until = 0.0
        self._thread_state = threading.local()

    def get_time_excluding_compilation(self) -> float:
        """Return `time.perf_counter()` minus all compile time so far."""
        return time.perf_counter() - self.seconds

    def on_start(self, _: event.Event) -> None:
        self._thread_state.depth = getattr(self._thread_state, "depth", 0) + 1
        if self._thread_state.depth == 1:
            self._thread_state.start_time = time.perf_counter()

    def on_end(self, _: event.Event) -> None:
        self._thread_state.depth -= 1
        if self._thread_state.depth == 0:
            # Threads that waited for the compiler lock together must not count the same time twice.
            now = time.perf_counter()
            self.seconds += now - max(self._thread_state.start_time, self._counted_until)
            self._counted_until = now


compile_clock = CompileClock()
event.register("numba:compiler_lock", compile_clock)
