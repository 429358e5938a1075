"""The fallback transport, for workers that cannot connect to each other: Ray actor calls."""

import queue
import threading
from typing import Any

import numpy as np
import ray

from pregel.runtime.transport import POLL_SECONDS, Message, Transport


class RayTransport(Transport):
    """Sends each message as a call of `deliver_message` on the receiving actor."""

    def __init__(self, actors: list[Any], inbox: queue.SimpleQueue[Message]) -> None:
        self._actors, self._inbox = actors, inbox
        self._pending_calls: list[Any] = []
        self._lock = threading.Lock()  # `check_connections` runs on another thread

    def send(self, rank: int, message: Message) -> None:
        stream, buffers = message
        arrays = [np.frombuffer(memoryview(buffer), np.uint8) for buffer in buffers]
        call = self._actors[rank].deliver_message.remote(stream, arrays)
        with self._lock:
            self._pending_calls.append(call)
        if len(self._pending_calls) >= 16 * len(self._actors):  # bounds the list
            self.check_connections()

    def receive(self) -> Message | None:
        try:
            return self._inbox.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return None

    def flush(self) -> bool:
        return True  # Ray copies a call's arguments before `remote` returns

    def check_connections(self) -> None:
        with self._lock:
            calls = self._pending_calls
            finished, self._pending_calls = ray.wait(calls, num_returns=len(calls), timeout=0)
        ray.get(finished)
