"""The point-to-point `Transport` interface, and the collectives built on it."""

import pickle
import struct
from collections.abc import Buffer, Sequence
from typing import Any, Protocol

from pregel.runtime.communicator import Communicator
from pregel.runtime.thread_pool import CancelledError

POLL_SECONDS = 0.05  # the longest that a transport blocks, which bounds the delay of a cancellation

# Smaller arrays are copied into the pickle stream, which costs less than a frame of their own.
MIN_OUT_OF_BAND_BYTES = 64 * 1024
_HEADER = struct.Struct("<QQI")  # call id, index of the collective within the call, sender's rank

type Message = tuple[bytes, Sequence[Buffer]]  # a header with a pickle stream, and its buffers


class Transport(Protocol):
    """Delivers messages between workers, reliably and in any order."""

    def send(self, rank: int, message: Message) -> None:
        """Queue `message` for worker `rank`. Its buffers are in use until `flush` returns True."""

    def receive(self) -> Message | None:
        """Return a message, with aligned and writable buffers, or None after POLL_SECONDS."""

    def flush(self) -> bool:
        """Wait up to about POLL_SECONDS, and return whether no sent buffer is still in use."""

    def check_connections(self) -> None:
        """Raise if a message may have been lost. Any thread may call this."""


class TransportCommunicator(Communicator):
    """Collectives over a `Transport`.

    Each message carries the id of the driver's call, so that what an interrupted call leaves in
    transit is discarded, and never reaches a later collective.
    """

    transport: Transport  # assigned once the workers have agreed on one

    def __init__(self, rank: int, nodes: tuple[str, ...]) -> None:
        self.rank, self.nodes, self.bytes_other_node = rank, nodes, 0
        # Each worker starts with its successor, so that all do not send to one worker at once.
        self._peers = [(rank + offset) % len(nodes) for offset in range(1, len(nodes))]
        self.call_id = self._collective_index = 0
        self._cancelled_call_id = -1
        self._received: dict[tuple[int, ...], Message] = {}  # by header

    @property
    def is_cancelled(self) -> bool:
        """Whether the current call was cancelled."""
        return self._cancelled_call_id >= self.call_id

    def begin_call(self, call_id: int) -> None:
        """Start the driver's call `call_id`, and discard the messages of earlier calls."""
        self.call_id, self._collective_index = call_id, 0
        self._received = {key: value for key, value in self._received.items() if key[0] >= call_id}

    def cancel_call(self, call_id: int) -> None:
        """Make collectives raise CancelledError in calls up to `call_id`. Thread-safe."""
        self._cancelled_call_id = max(call_id, self._cancelled_call_id)

    def all_to_all(self, outgoing: list[Any]) -> list[Any]:
        self._check_cancelled()
        self._collective_index += 1
        header = _HEADER.pack(self.call_id, self._collective_index, self.rank)
        messages: dict[int, Message] = {}  # by object id, so that all_gather serializes once
        for peer in self._peers:
            value = outgoing[peer]
            if id(value) not in messages:
                messages[id(value)] = _serialize(header, value)
            stream, buffers = message = messages[id(value)]
            self.transport.send(peer, message)
            if self.nodes[peer] != self.nodes[self.rank]:
                self.bytes_other_node += len(stream) + sum(memoryview(b).nbytes for b in buffers)
        incoming = [
            outgoing[sender] if sender == self.rank else self._receive_value(sender)
            for sender in range(len(outgoing))
        ]
        while not self.transport.flush():
            self._check_cancelled()
        return incoming

    def _receive_value(self, sender: int) -> Any:
        """Wait for the value that `sender` contributes to the current collective."""
        expected_key = self.call_id, self._collective_index, sender
        while expected_key not in self._received:
            if (message := self.transport.receive()) is None:
                self._check_cancelled()
            elif (key := _HEADER.unpack_from(message[0]))[0] >= self.call_id:
                self._received[key] = message
        stream, buffers = self._received.pop(expected_key)
        return pickle.loads(memoryview(stream)[_HEADER.size :], buffers=buffers)

    def _check_cancelled(self) -> None:
        if self.is_cancelled:
            raise CancelledError


def _serialize(header: bytes, value: Any) -> Message:
    """Pickle `value` after `header`. Large arrays are referenced rather than copied."""
    buffers: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes < MIN_OUT_OF_BAND_BYTES:
            return True
        buffers.append(view)
        return False

    return header + pickle.dumps(value, protocol=5, buffer_callback=is_in_band), buffers
