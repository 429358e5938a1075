"""The sparse scan, which visits only the frontier's edges, and the switch between the two scans."""

from typing import Any

import numpy as np

from costmodel.thresholds import SPARSE_FRACTION
from pregel.compiler.template_api import READS_FORWARD, Message, Record, load_edge, send
from pregel.layout.csr import CsrIndex
from pregel.traversal.base import TraversalContext
from pregel.traversal.buffers import Frontier, MessageBuffer, combine_message
from pregel.traversal.dense import DenseTraversal
from pregel.traversal.metrics import PartitionMetrics, ScanKind
from pregel_jit import no_alloc_kernel

# So few senders rarely share a receiver, and so a sparse scan is best whatever their degree.
_MAX_HUB_COUNT = 8


class FrontierTraversal(DenseTraversal):
    """Scans a small frontier through a CSR index, and a large one densely, as Ligra does."""

    def __init__(self, context: TraversalContext) -> None:
        super().__init__(context)
        self._max_sparse_edges = int(self._edge_count * SPARSE_FRACTION)
        self._by_sender: CsrIndex | None = None
        # With a default message all vertices usually stay active, so the index may never be needed.
        if context.indexes.is_worth_indexing and not context.bound.program.applies_to_all:
            self._by_sender = context.get_csr_index()

    def estimate_scanned_edges(self, frontier: Frontier) -> int:
        if self._by_sender is None:
            return self._edge_count
        if frontier.count > _MAX_HUB_COUNT:
            return 0
        return count_frontier_edges(self._by_sender.offsets, frontier.vertices, self._edge_count)

    def scan(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        if frontier.is_full:
            return self._scan_dense(frontier, metrics)
        is_small = frontier.count <= len(self._flags) * SPARSE_FRACTION
        if self._by_sender is None and (is_small or self._context.bound.can_pull):
            if not self._context.indexes.is_worth_indexing:
                receiver_count = self._scan_large_frontier(frontier, metrics)
                # Skipped tiles cost nothing, but each scan passes over the vertices.
                work = metrics.gather_edges_scanned + len(self._flags)
                full_work = self._edge_count + len(self._flags)
                self._context.indexes.unindexed_scan_count += work / full_work
                return receiver_count
            self._by_sender = self._context.get_csr_index()
        if self._by_sender is not None:
            offsets, limit = self._by_sender.offsets, self._max_sparse_edges
            if frontier.count <= _MAX_HUB_COUNT and is_small:
                limit = self._edge_count
            metrics.gather_edges_scanned = count_frontier_edges(offsets, frontier.vertices, limit)
            if metrics.gather_edges_scanned <= limit:
                metrics.gather_scan_kind = ScanKind.SPARSE
                if not metrics.gather_edges_scanned:
                    return 0
                return self._scan_small_frontier(self._by_sender, frontier, metrics)
        return self._scan_large_frontier(frontier, metrics)

    def warm_up(self, frontier: Frontier, metrics: PartitionMetrics) -> None:
        super().warm_up(frontier, metrics)
        if self._by_sender is not None:
            count_frontier_edges(self._by_sender.offsets, frontier.vertices, 0)
            self._scan_small_frontier(self._by_sender, frontier, metrics)
            self._scan_large_frontier(frontier, metrics)

    def _scan_small_frontier(
        self, by_sender: CsrIndex, frontier: Frontier, metrics: PartitionMetrics
    ) -> int:
        buffers = self._buffers
        receiver_count, metrics.gather_messages = self._specialize(scan_frontier)(
            by_sender, buffers.replicas, frontier.vertices, buffers.inbox, buffers.run
        )
        return receiver_count

    def _scan_large_frontier(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        return self._scan_dense(frontier, metrics)


def send_over_edge(
    index: CsrIndex, edge_index: int, sender: Record, receiver: Record, run: Record
) -> Message:
    """Template helper: call `send` for the edge at `edge_index` of a CSR index."""
    is_forward = not READS_FORWARD or index.is_forward[edge_index]
    return send(sender, receiver, load_edge(index.values, edge_index, is_forward), run)


def get_degree(offsets: np.ndarray, vertex: Any) -> Any:
    """Template helper: return the length of a CSR row, as an int64."""
    return np.int64(offsets[np.uint64(vertex) + np.uint64(1)] - offsets[vertex])


def scan_frontier(
    index: CsrIndex,
    replicas: np.ndarray,
    frontier: np.ndarray,
    inbox: MessageBuffer,
    run: np.ndarray,
) -> tuple[int, int]:
    """Template: send over the edges of `frontier`. Return the counts of receivers and messages."""
    receiver_count = message_count = 0
    for sender in frontier:
        for edge in range(index.offsets[sender], index.offsets[sender + 1]):
            receiver = index.neighbors[edge]
            message = send_over_edge(index, edge, replicas[sender], replicas[receiver], run[0])
            if message is not None:
                receiver_count = combine_message(inbox, receiver_count, receiver, message)
                message_count += 1
    return receiver_count, message_count


@no_alloc_kernel
def count_frontier_edges(offsets: np.ndarray, frontier: np.ndarray, limit: int) -> int:
    """Return the number of edges of `frontier`, or any count above `limit` if it has more."""
    count = 0
    for vertex in frontier:
        count += int(np.int64(offsets[vertex + np.uint64(1)] - offsets[vertex]))
        if count > limit:
            break
    return count
