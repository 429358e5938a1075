"""Collective communication among the workers of one pool."""

from typing import Any, Protocol


class Communicator(Protocol):
    """One worker's endpoint. Every worker must call the same collectives in the same order."""

    rank: int
    nodes: tuple[str, ...]  # the node id of each worker
    bytes_other_node: int  # the total that this worker has sent to other nodes

    @property
    def size(self) -> int:
        """The number of workers."""
        return len(self.nodes)

    def all_to_all(self, outgoing: list[Any]) -> list[Any]:
        """Send `outgoing[w]` to each worker w, and return the value received from each worker.

        The caller may overwrite sent arrays once this returns. Its own entry is returned without a
        copy. Other received arrays belong to the caller, and are writable if the sent ones were.
        """

    def all_gather(self, value: Any) -> list[Any]:
        """Return every worker's `value`, in rank order."""
        return self.all_to_all([value] * self.size)


class LocalCommunicator(Communicator):
    """The communicator of a pool with one worker."""

    def __init__(self) -> None:
        self.rank, self.nodes, self.bytes_other_node = 0, ("",), 0

    def all_to_all(self, outgoing: list[Any]) -> list[Any]:
        return outgoing
