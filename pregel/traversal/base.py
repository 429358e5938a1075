"""The interface that each execution mode implements."""

from dataclasses import dataclass

from pregel.compiler.binding import BoundProgram
from pregel.compiler.codegen import KernelSet
from pregel.layout.csr import CsrIndex, EdgeDirections
from pregel.traversal.buffers import Frontier, PartitionBuffers
from pregel.traversal.indexes import IndexedPartition
from pregel.traversal.metrics import PartitionMetrics


@dataclass(frozen=True, kw_only=True)
class TraversalContext:
    """One program on one partition."""

    bound: BoundProgram
    kernels: KernelSet
    indexes: IndexedPartition
    buffers: PartitionBuffers
    directions: EdgeDirections  # over the partition's edges as they are stored
    worker_count: int

    def get_csr_index(self, *, by_receiver: bool = False) -> CsrIndex:
        """Return the edges by sender or `by_receiver`, with the columns that the program reads."""
        return self.indexes.get_csr_index(
            self.directions,
            tuple(self.bound.edge_types),
            with_forward=self.bound.reads_forward,
            by_receiver=by_receiver,
        )


class Traversal:
    """Sends messages over one partition's edges. This base class serves programs without `send`."""

    lists_receivers_in_order = False  # if so, sorting the inbox's receivers gains nothing
    overwrites_inbox = False  # whether a scan of a full frontier ignores the slots' old contents

    def __init__(self, context: TraversalContext) -> None:
        self._context, self._buffers = context, context.buffers
        self._specialize = context.kernels.specialize

    def estimate_scanned_edges(self, frontier: Frontier) -> int:
        """Return how many edges `scan` may visit, or 0 if the frontier's size tells that."""
        return 0

    def prepare_edges(self, metrics: PartitionMetrics) -> bool:
        """Do the work of superstep 0. Return whether it replaced the edges with others."""
        return False

    def scan(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        """Combine the frontier's messages into the inbox, and return the number of receivers.

        May overwrite the frontier's buffer.
        """
        return 0

    def warm_up(self, frontier: Frontier, metrics: PartitionMetrics) -> None:
        """Compile every kernel that `scan` can call. The partition has no vertices."""
