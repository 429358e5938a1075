"""The scan by receiver, for a program whose messages fill a cache line.

A scan of the tiles loads the receiver's fields and slot for every edge. This one keeps them in
registers, which halves the cache lines per edge. It gives up the tiles' blocking, so it only serves
partitions that have at most two blocks, or too few edges for a tile to reuse a cache line.
"""

from typing import Any

import numpy as np

from pregel.compiler.template_api import (
    APPLIES_TO_ALL,
    DEFAULT_MESSAGE,
    Message,
    Record,
    load_message,
    merge,
    store_message,
)
from pregel.layout.csr import CsrIndex
from pregel.layout.tiles import BLOCK_BITS
from pregel.traversal.base import TraversalContext
from pregel.traversal.buffers import Frontier, MessageBuffer, add_receiver
from pregel.traversal.metrics import PartitionMetrics
from pregel.traversal.sparse import FrontierTraversal, send_over_edge
from pregel_jit import prefetch

type _ScanArrays = tuple[CsrIndex, np.ndarray, np.ndarray, MessageBuffer, Record]

_MAX_REPLICAS = 2 << BLOCK_BITS
_LOW_DEGREE = 4  # edges per replica
_PREFETCH_DISTANCE = np.uint64(48)  # in edges
_WIDE_SPARSE_FRACTION = 1 / 4  # of the edges. A wide message costs about as much in either scan


class WideTraversal(FrontierTraversal):
    """Replaces the dense scan with one by receiver, where that is faster."""

    def __init__(self, context: TraversalContext) -> None:
        super().__init__(context)
        replica_count = len(context.buffers.replicas)
        self._scans_by_receiver = self.overwrites_inbox = (
            context.bound.traits.has_wide_message
            and not context.indexes.storage.is_spilling
            and (replica_count <= _MAX_REPLICAS or self._edge_count < _LOW_DEGREE * replica_count)
        )
        if self._scans_by_receiver:
            self._max_sparse_edges = int(self._edge_count * _WIDE_SPARSE_FRACTION)

    def _scan_dense(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        if not self._scans_by_receiver:
            return super()._scan_dense(frontier, metrics)
        buffers, is_active = self._buffers, self._flag_frontier(frontier)
        counts = self._specialize(scan_by_receiver)(
            self._context.get_csr_index(by_receiver=True), buffers.replicas, is_active,
            buffers.inbox, buffers.run,
        )  # fmt: skip
        is_active.fill(0)
        receiver_count, metrics.gather_messages, metrics.gather_active_edges = counts
        metrics.gather_edges_scanned = self._edge_count
        return receiver_count


def scan_by_receiver(
    index: CsrIndex,
    replicas: np.ndarray,
    is_active: np.ndarray,
    inbox: MessageBuffer,
    run: np.ndarray,
) -> tuple[int, int, int]:
    """Template: like `scan_tiles`, over an `index` by receiver. It reads no earlier message."""
    arrays = index, replicas, is_active, inbox, run[0]
    # Each call has a constant flag, and so compiles to a loop without its test.
    return _scan_rows(arrays, False) if len(is_active) else _scan_rows(arrays, True)


def _scan_rows(arrays: _ScanArrays, all_active: bool) -> tuple[int, int, int]:
    index, replicas, _, inbox, _ = arrays
    receiver_count = message_count = active_edge_count = 0
    for receiver in range(np.uint64(len(replicas))):
        end, earlier_count = index.offsets[receiver + np.uint64(1)], message_count
        for first_edge in range(index.offsets[receiver], end):  # until the first message
            if not _prepare_edge(arrays, all_active, first_edge):
                continue
            active_edge_count += 1
            first_message = _send_to(arrays, receiver, first_edge)
            if first_message is None:
                continue
            message_count += 1
            store_message(inbox.messages, receiver, first_message)
            merged = load_message(inbox.messages, receiver)
            for edge in range(first_edge + np.uint64(1), end):
                if _prepare_edge(arrays, all_active, edge):
                    active_edge_count += 1
                    message = _send_to(arrays, receiver, edge)
                    if message is not None:
                        message_count += 1
                        merged = merge(merged, message)
            store_message(inbox.messages, receiver, merged)
            if not APPLIES_TO_ALL:
                receiver_count = add_receiver(inbox, receiver_count, receiver)
            break
        if APPLIES_TO_ALL and message_count == earlier_count:
            store_message(inbox.messages, receiver, DEFAULT_MESSAGE)
    return receiver_count, message_count, active_edge_count


def _prepare_edge(arrays: _ScanArrays, all_active: bool, edge: Any) -> bool:
    """Prefetch a later edge's sender. Return whether the sender of `edge` is active."""
    index, replicas, is_active, _, _ = arrays
    upcoming = index.neighbors[min(edge + _PREFETCH_DISTANCE, np.uint64(len(index.neighbors) - 1))]
    prefetch(replicas, upcoming if all_active else upcoming * is_active[upcoming])
    return all_active or is_active[index.neighbors[edge]] != 0


def _send_to(arrays: _ScanArrays, receiver: Any, edge: Any) -> Message:
    index, replicas, _, _, run = arrays
    return send_over_edge(index, edge, replicas[index.neighbors[edge]], replicas[receiver], run)
