"""Asynchronous relaxation within a partition, for programs that tolerate early messages."""

import numpy as np

from pregel.compiler.template_api import (
    HAS_DIRECT_MESSAGES,
    HAS_PRIORITY,
    Record,
    apply,
    load_message,
    priority,
    store_message,
    update_replica,
)
from pregel.layout.csr import CsrIndex
from pregel.traversal.base import TraversalContext
from pregel.traversal.buffers import (
    ALREADY_APPLIED,
    STAYS_ACTIVE,
    Frontier,
    MessageBuffer,
    allocate_unshared,
    combine_message,
    has_low_degrees,
)
from pregel.traversal.metrics import PartitionMetrics
from pregel.traversal.pull import PullScanner
from pregel.traversal.sparse import FrontierTraversal, get_degree, send_over_edge

_MIN_SPARSE_EDGES = 4096  # fewer cost less than the superstep that they may save
# A partition that runs far ahead of the others finds longer paths first, and must relax its edges
# again. So one superstep covers a few hops, or as many edges as cost about one superstep.
_BUDGET_HOPS, _MIN_EDGE_BUDGET, _MIN_DISTRIBUTED_EDGE_BUDGET = 4, 8192, 24_576
_UNLIMITED = 2**62
# A dense scan ignores priority. In a long search over a low-degree graph it would widen the
# frontier, and so cause further dense scans. Such a search stays sparse up to a larger fraction.
_LONG_SEARCH_SUPERSTEPS, _LONG_SEARCH_SPARSE_FRACTION = 10, 1 / 3
_MAX_DEFERRED_PER_RELAXED = 16
# A short queue with many edges holds a hub, which priority may defer for many hops.
_MAX_SHORT_QUEUE_LENGTH = 64


class MonotoneTraversal(FrontierTraversal):
    """Relaxes a small frontier for many hops in one superstep, and pulls a large one."""

    def __init__(self, context: TraversalContext) -> None:
        super().__init__(context)
        self._pull_scanner = PullScanner(context) if context.bound.can_pull else None
        partition = context.indexes.partition
        self._max_sparse_edges = max(self._max_sparse_edges, _MIN_SPARSE_EDGES)
        has_priority = context.bound.program.priority is not None
        self._prefers_sparse = has_priority and has_low_degrees(partition, context.directions)
        self._scratch = allocate_unshared(1, context.buffers.inbox.messages.dtype)
        self._mirror_offsets = context.indexes.mirror_index.offsets
        self._min_edge_budget = _UNLIMITED
        if partition.replica_count > partition.master_count or len(partition.routing_masters):
            is_distributed = context.worker_count > 1
            self._min_edge_budget = (
                _MIN_DISTRIBUTED_EDGE_BUDGET if is_distributed else _MIN_EDGE_BUDGET
            )

    def scan(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        if self._prefers_sparse and metrics.superstep > _LONG_SEARCH_SUPERSTEPS:
            raised_limit = int(self._edge_count * _LONG_SEARCH_SPARSE_FRACTION)
            self._max_sparse_edges = max(self._max_sparse_edges, raised_limit)
        return super().scan(frontier, metrics)

    def warm_up(self, frontier: Frontier, metrics: PartitionMetrics) -> None:
        super().warm_up(frontier, metrics)
        if self._pull_scanner:
            self._pull_scanner.scan_tiles(self._select_tiles(frontier, metrics), metrics)

    def _scan_small_frontier(
        self, by_sender: CsrIndex, frontier: Frontier, metrics: PartitionMetrics
    ) -> int:
        buffers = self._buffers
        edge_budget = max(self._min_edge_budget, _BUDGET_HOPS * metrics.gather_edges_scanned)
        counts = self._specialize(relax_locally)(
            by_sender, buffers.masters, buffers.replicas, frontier.buffer, frontier.count,
            self._flags, self._mirror_offsets, self._max_sparse_edges,
            edge_budget, buffers.inbox, self._scratch, buffers.run,
        )  # fmt: skip
        receiver_count, metrics.gather_messages, metrics.gather_edges_scanned = counts
        return receiver_count

    def _scan_large_frontier(self, frontier: Frontier, metrics: PartitionMetrics) -> int:
        scanner = self._pull_scanner
        if scanner and scanner.classify(frontier):
            if self._by_sender and scanner.load_index():
                return scanner.scan_rows(metrics)
            return scanner.scan_tiles(self._select_tiles(frontier, metrics), metrics)
        return self._scan_dense(frontier, metrics)


def relax_locally(
    index: CsrIndex,
    masters: np.ndarray,
    replicas: np.ndarray,
    queue: np.ndarray,
    seed_count: int,
    is_queued: np.ndarray,
    mirror_offsets: np.ndarray,
    edge_limit: int,
    edge_budget: int,
    inbox: MessageBuffer,
    scratch: np.ndarray,
    run: np.ndarray,
) -> tuple[int, int, int]:
    """Template: relax the first `seed_count` vertices of the ring buffer `queue`, transitively.

    Calls `apply` on each local master as its message arrives, and enqueues it if it becomes active.
    Stops expanding when the queued vertices have more than `edge_limit` edges or, if the program
    has `priority`, after `edge_budget` edges. A master that no other partition can reach enters
    the inbox only if it stays active. Returns the counts of receivers, messages and edges.
    """
    offsets, has_message = index.offsets, inbox.has_message
    receiver_count = message_count = scanned_count = head = 0
    queued_edge_count = np.int64(0)
    queue_length = left_in_pass = seed_count
    deferred_count, relaxed_count, threshold = 0, 0, np.inf
    short_length = _MAX_SHORT_QUEUE_LENGTH if HAS_PRIORITY else -1
    for position in range(seed_count):
        is_queued[queue[position]] = 1
        queued_edge_count += get_degree(offsets, queue[position])
    while queue_length:
        if HAS_PRIORITY and not left_in_pass:
            if scanned_count > edge_budget:
                edge_limit = short_length = -1
            # A pass that deferred nearly all vertices is followed by one that defers none.
            threshold = np.inf
            was_productive = deferred_count <= _MAX_DEFERRED_PER_RELAXED * relaxed_count
            will_expand = queued_edge_count <= edge_limit or queue_length <= short_length
            if was_productive and will_expand and queue_length > 1:
                threshold = _choose_priority_threshold(masters, queue, head, queue_length, run[0])
            left_in_pass, deferred_count, relaxed_count = queue_length, 0, 0
        left_in_pass -= 1
        sender = queue[head]
        head = wrap_position(queue, head + 1)
        if HAS_PRIORITY and seed_count <= 0 and priority(masters[sender], run[0]) > threshold:
            queue[wrap_position(queue, head + queue_length - 1)] = sender
            deferred_count += 1
            continue
        relaxed_count += 1
        queue_length -= 1
        seed_count -= 1
        is_queued[sender] = 0
        is_sender_listed = HAS_DIRECT_MESSAGES or _has_mirrors(mirror_offsets, masters, sender)
        if seed_count < 0 and queued_edge_count > edge_limit and queue_length >= short_length:
            short_length = -1
            if not (is_sender_listed or has_message[sender]):
                has_message[sender] = ALREADY_APPLIED
                inbox.receivers[np.uint64(receiver_count)] = sender
                receiver_count += 1
            continue  # it stays active for the next superstep
        queued_edge_count -= get_degree(offsets, sender)
        if HAS_DIRECT_MESSAGES and not _has_mirrors(mirror_offsets, masters, sender):
            has_message[sender] = min(has_message[sender], 1)  # it has no edge left to relax
        for edge in range(offsets[sender], offsets[sender + 1]):
            receiver = index.neighbors[edge]
            scanned_count += 1
            message = send_over_edge(index, edge, replicas[sender], replicas[receiver], run[0])
            if message is None:
                continue
            message_count += 1
            is_listed = HAS_DIRECT_MESSAGES or _has_mirrors(mirror_offsets, masters, receiver)
            if is_listed:
                receiver_count = combine_message(inbox, receiver_count, receiver, message)
                if receiver >= len(masters):
                    continue
            store_message(scratch, 0, message)  # which gives it the declared type
            is_active = apply(masters[receiver], load_message(scratch, 0), run[0])
            if is_active or not is_listed:
                update_replica(masters[receiver], replicas[receiver])
            if is_active:
                if is_listed:
                    has_message[receiver] = STAYS_ACTIVE
                degree = get_degree(offsets, receiver)
                if not is_queued[receiver] and (degree or is_listed):
                    is_queued[receiver] = 1
                    queue[wrap_position(queue, head + queue_length)] = receiver
                    queue_length += 1
                    queued_edge_count += degree
    return receiver_count, message_count, scanned_count


def wrap_position(ring: np.ndarray, position: int) -> int:
    """Template helper: return `position`, which is below twice the ring's length, modulo that."""
    return position - len(ring) if position >= len(ring) else position


def _has_mirrors(mirror_offsets: np.ndarray, masters: np.ndarray, vertex: int) -> bool | np.bool:
    """Return whether `vertex` is a mirror, or has one."""
    return vertex >= len(masters) or (
        vertex < len(mirror_offsets) - 1 and get_degree(mirror_offsets, vertex) > 0
    )


def _choose_priority_threshold(
    masters: np.ndarray, queue: np.ndarray, head: int, queue_length: int, run: Record
) -> float:
    """Return the midpoint of the minimum and the mean, a cheap approximation of a heap."""
    minimum, total = np.inf, 0.0
    for position in range(head, head + queue_length):
        value = np.float64(priority(masters[queue[wrap_position(queue, position)]], run))
        minimum, total = min(minimum, value), total + value
    return minimum + max(0.0, total / queue_length - minimum) / 2
