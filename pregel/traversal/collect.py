"""Traversals that pass all of a vertex's messages to `collect`, on a layout by receiver."""

from typing import Any, NamedTuple

import numpy as np

from pregel.compiler.template_api import (
    Record,
    apply,
    collect,
    notice,
    store_message,
    update_replica,
)
from pregel.layout.csr import CsrIndex
from pregel.traversal.base import Traversal, TraversalContext
from pregel.traversal.buffers import ALREADY_APPLIED, Frontier, MessageBuffer, allocate_unshared
from pregel.traversal.metrics import PartitionMetrics, ScanKind
from pregel.traversal.monotone import wrap_position
from pregel.traversal.sparse import (
    FrontierTraversal,
    count_frontier_edges,
    get_degree,
    send_over_edge,
)

_ALL_MASTERS = -1
# With more of the edges active, collecting at every master costs less than calling `notice`.
_MAX_NOTIFY_FRACTION = 0.3
_MIN_EDGE_BUDGET = 100_000  # fewer cost less than the superstep that they may save


class CollectTraversal(FrontierTraversal):
    """Collects at each receiver of the frontier.

    A sparse scan finds those of a small frontier. With a large one, each master searches its own
    senders instead, and usually stops at the first.
    """

    lists_receivers_in_order = True

    def __init__(self, context: TraversalContext) -> None:
        super().__init__(context)
        self._by_receiver = context.get_csr_index(by_receiver=True)
        self._scratch = _allocate_scratch(context, self._by_receiver)

    def scan(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        buffers = self._buffers
        receiver_count = _ALL_MASTERS if frontier.is_full else super().scan(frontier, metrics)
        is_active = self._flags[:0]
        if receiver_count == _ALL_MASTERS:
            is_active = self._flag_frontier(frontier)
        receiver_count, metrics.gather_messages, scanned_count = self._specialize(collect_messages)(
            self._by_receiver, buffers.masters, buffers.replicas, is_active, buffers.inbox,
            receiver_count, self._scratch, buffers.run,
        )  # fmt: skip
        is_active.fill(0)
        metrics.gather_edges_scanned += scanned_count
        return receiver_count

    def warm_up(self, frontier: Frontier, metrics: PartitionMetrics) -> None:
        super().warm_up(frontier, metrics)
        self.scan(frontier, metrics)

    def _scan_dense(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        metrics.gather_edges_scanned = 0
        return _ALL_MASTERS


class WorkQueue(NamedTuple):
    """A ring buffer of distinct masters."""

    ring: np.ndarray
    is_queued: np.ndarray
    extent: np.ndarray  # the head and the length


class MonotoneCollectTraversal(Traversal):
    """Applies each collected message at once, and propagates the change within the partition.

    A vertex collects from the replica states that `notice` has been called with, so that whatever
    it counts in `notice` agrees with what it last collected. The queue persists across supersteps.
    """

    lists_receivers_in_order = True

    def __init__(self, context: TraversalContext) -> None:
        super().__init__(context)
        self._by_receiver = context.get_csr_index(by_receiver=True)
        self._by_sender = context.get_csr_index()
        self._scratch = _allocate_scratch(context, self._by_receiver)
        self._noticed = np.empty_like(self._buffers.replicas)
        count = len(self._buffers.masters)
        self._queue = WorkQueue(
            np.empty(count, np.uint32), np.zeros(count, bool), allocate_unshared(2, np.int64)
        )
        self._has_skipped_notices = True
        self._max_notify_edges = int(len(self._by_sender.neighbors) * _MAX_NOTIFY_FRACTION)

    def scan(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        buffers, limit = self._buffers, self._max_notify_edges
        notifies = not frontier.is_full and (
            count_frontier_edges(self._by_sender.offsets, frontier.vertices, limit) <= limit
        )
        if self._has_skipped_notices or not notifies:
            self._enqueue_all_masters()
        else:
            metrics.gather_scan_kind = ScanKind.SPARSE
            metrics.gather_edges_scanned += self._notify_from_mirrors(frontier)
        self._has_skipped_notices = not notifies
        receiver_count, metrics.gather_messages, scanned_count = self._specialize(drain_queue)(
            self._by_receiver, self._by_sender, buffers.masters, buffers.replicas, self._noticed,
            self._queue, notifies, max(limit, _MIN_EDGE_BUDGET), buffers.inbox, self._scratch,
            buffers.run,
        )  # fmt: skip
        metrics.gather_edges_scanned += scanned_count
        return receiver_count

    def warm_up(self, frontier: Frontier, metrics: PartitionMetrics) -> None:
        count_frontier_edges(self._by_sender.offsets, frontier.vertices, 0)
        self.scan(frontier, metrics)
        self._notify_from_mirrors(frontier)

    def _enqueue_all_masters(self) -> None:
        ring, is_queued, extent = self._queue
        self._noticed.view(np.uint8)[:] = self._buffers.replicas.view(np.uint8)
        ring[::-1] = np.arange(len(ring), dtype=np.uint32)  # low degrees first: they converge first
        is_queued[:], extent[:] = True, (0, len(ring))

    def _notify_from_mirrors(self, frontier: Frontier) -> int:
        buffers = self._buffers
        return self._specialize(notify_from_mirrors)(
            self._by_sender, buffers.masters, buffers.replicas, self._noticed, self._queue,
            frontier.vertices, buffers.run,
        )  # fmt: skip


def _allocate_scratch(context: TraversalContext, by_receiver: CsrIndex) -> np.ndarray:
    """Return a buffer for the messages to the vertex of highest degree."""
    return allocate_unshared(
        int(np.diff(by_receiver.offsets).max(initial=0)), context.bound.program.message_type
    )


def _list_messages(
    by_receiver: CsrIndex, replicas: np.ndarray, vertex: np.uint64, output: np.ndarray, run: Record
) -> int:
    """Write the message from each sender of `vertex` to `output`, and return their count."""
    count = 0
    for edge in range(by_receiver.offsets[vertex], by_receiver.offsets[vertex + np.uint64(1)]):
        sender = replicas[by_receiver.neighbors[edge]]
        message = send_over_edge(by_receiver, edge, sender, replicas[vertex], run)
        if message is not None:
            store_message(output, np.uint64(count), message)
            count += 1
    return count


def _has_active_sender(
    by_receiver: CsrIndex, replicas: np.ndarray, is_active: np.ndarray, vertex: Any, run: Record
) -> bool:
    """Return whether an active vertex has a message for `vertex`."""
    for edge in range(by_receiver.offsets[vertex], by_receiver.offsets[vertex + np.uint64(1)]):
        sender = by_receiver.neighbors[edge]
        if is_active[sender] and (
            send_over_edge(by_receiver, edge, replicas[sender], replicas[vertex], run) is not None
        ):
            return True
    return False


def collect_messages(
    by_receiver: CsrIndex,
    masters: np.ndarray,
    replicas: np.ndarray,
    is_active: np.ndarray,
    inbox: MessageBuffer,
    receiver_count: int,
    scratch: np.ndarray,
    run: np.ndarray,
) -> tuple[int, int, int]:
    """Template: call `collect` on the inbox's receivers, or on all masters for _ALL_MASTERS.

    If `is_active` is not empty, skip those to which no active vertex sends. Return the counts of
    receivers, messages and scanned edges.
    """
    collected_count = message_count = scanned_count = 0
    for position in range(len(masters) if receiver_count == _ALL_MASTERS else receiver_count):
        vertex = np.uint64(
            position if receiver_count == _ALL_MASTERS else inbox.receivers[position]
        )
        scanned_count += get_degree(by_receiver.offsets, vertex)
        if len(is_active) and not _has_active_sender(
            by_receiver, replicas, is_active, vertex, run[0]
        ):
            continue
        count = _list_messages(by_receiver, replicas, vertex, scratch, run[0])
        if count:
            store_message(inbox.messages, vertex, collect(masters[vertex], scratch[:count], run[0]))
            inbox.has_message[vertex] = 1
            inbox.receivers[collected_count] = vertex
            collected_count += 1
            message_count += count
    return collected_count, message_count, scanned_count


def _notify_receivers(
    by_sender: CsrIndex,
    masters: np.ndarray,
    replicas: np.ndarray,
    noticed: np.ndarray,
    queue: WorkQueue,
    sender: np.uint64,
    run: Record,
) -> int:
    """Call `notice` on the receivers of `sender`, and enqueue those it selects. Count the edges."""
    ring, is_queued, extent = queue
    for edge in range(by_sender.offsets[sender], by_sender.offsets[sender + np.uint64(1)]):
        receiver = by_sender.neighbors[edge]
        must_collect = notice(masters[receiver], noticed[sender], replicas[sender], run)
        if must_collect and not is_queued[receiver]:
            is_queued[receiver] = True
            ring[wrap_position(ring, extent[0] + extent[1])] = receiver
            extent[1] += 1
    update_replica(replicas[sender], noticed[sender])
    return get_degree(by_sender.offsets, sender)


def notify_from_mirrors(
    by_sender: CsrIndex,
    masters: np.ndarray,
    replicas: np.ndarray,
    noticed: np.ndarray,
    queue: WorkQueue,
    frontier: np.ndarray,
    run: np.ndarray,
) -> int:
    """Template: notify the receivers of the mirrors in `frontier`. Return the edge count."""
    scanned_count = 0
    for sender in frontier:
        if sender >= len(masters):  # a master notified its receivers when it changed
            scanned_count += _notify_receivers(
                by_sender, masters, replicas, noticed, queue, np.uint64(sender), run[0]
            )
    return scanned_count


def drain_queue(
    by_receiver: CsrIndex,
    by_sender: CsrIndex,
    masters: np.ndarray,
    replicas: np.ndarray,
    noticed: np.ndarray,
    queue: WorkQueue,
    notifies: bool,
    edge_budget: int,
    inbox: MessageBuffer,
    scratch: np.ndarray,
    run: np.ndarray,
) -> tuple[int, int, int]:
    """Template: collect and apply on the queued masters, and on later ones up to `edge_budget`.

    Return the counts of changed masters, which the inbox lists, of messages and of scanned edges.
    """
    ring, is_queued, extent = queue
    changed_count = message_count = scanned_count = 0
    seed_count = extent[1]
    while extent[1] and (seed_count > 0 or edge_budget > 0):
        vertex = np.uint64(ring[extent[0]])
        extent[0] = wrap_position(ring, extent[0] + 1)
        extent[1] -= 1
        is_queued[vertex] = False
        count = _list_messages(by_receiver, noticed, vertex, scratch, run[0])
        edge_count = get_degree(by_receiver.offsets, vertex)
        if count:
            message_count += count
            message = collect(masters[vertex], scratch[:count], run[0])
            is_active = bool(apply(masters[vertex], message, run[0]))
            if update_replica(masters[vertex], replicas[vertex]) or is_active:
                if not inbox.has_message[vertex]:
                    inbox.has_message[vertex] = ALREADY_APPLIED
                    inbox.receivers[changed_count] = vertex
                    changed_count += 1
                if notifies:
                    edge_count += _notify_receivers(
                        by_sender, masters, replicas, noticed, queue, vertex, run[0]
                    )
                else:
                    update_replica(replicas[vertex], noticed[vertex])
        scanned_count += edge_count
        seed_count -= 1
        if seed_count < 0:
            edge_budget -= edge_count
    return changed_count, message_count, scanned_count
