"""Runs the gather, reduce and apply phases on one partition."""

from time import perf_counter

import numpy as np

from costmodel.thresholds import SPARSE_FRACTION
from pregel.traversal.base import TraversalContext
from pregel.traversal.buffers import Frontier
from pregel.traversal.metrics import PartitionMetrics
from pregel.traversal.modes import TRAVERSAL_CLASSES
from pregel.worker.direct_messages import DirectMessenger, MasterLocations
from pregel.worker.message_router import BatchKind, MessageBatch, MessageRouter
from pregel.worker.replica_sync import ReplicaSync
from pregel.worker.vertex_kernels import (
    add_default_messages,
    apply_messages,
    reduce_batch,
    start_masters,
)
from pregel_jit import no_alloc_kernel


class PartitionExecutor:
    """One partition during one run. A phase reads `received`, and returns the batches to send."""

    def __init__(
        self, context: TraversalContext, router: MessageRouter, locations: MasterLocations | None
    ) -> None:
        """`locations` is required for a program that has `tell` or `ask`."""
        self.partition, self.buffers = context.indexes.partition, context.buffers
        self.run_bytes = context.buffers.run.view(np.uint8)
        self.metrics = PartitionMetrics()
        self.received: list[MessageBatch] = []
        allocate = context.indexes.storage.allocate_scratch
        self.frontier = Frontier(allocate(self.partition.replica_count, np.uint32))
        self.receiver_count = 0  # of the inbox
        self._bound = context.bound
        self._specialize = context.kernels.specialize
        self._router = router
        self._changed_inactive = np.empty(self.partition.master_count, np.uint32)
        self._replica_sync = ReplicaSync(context.indexes, context.buffers)
        self._traversal = TRAVERSAL_CLASSES[context.bound.mode](context)
        self._messenger = DirectMessenger(context, locations) if locations else None
        self._applies_to_all = context.bound.program.applies_to_all
        dtype = context.bound.program.message_type
        if dtype.names:  # NumPy copies opaque elements several times faster than records
            dtype = np.dtype((np.void, dtype.itemsize))
        self._slots = context.buffers.inbox.messages.view(dtype)
        self._default_message = context.bound.program.build_default_message().view(dtype)

    def start(self, is_active: np.ndarray | None = None) -> list[MessageBatch]:
        """Run `start` on all masters or, given a snapshot's `is_active` flags, resume from it."""
        buffers, frontier, metrics = self.buffers, self.frontier, self.metrics
        start_time = perf_counter()
        if has_new_edges := self._traversal.prepare_edges(metrics):
            metrics.gather_seconds = perf_counter() - start_time
            start_time = perf_counter()
        if self._applies_to_all and not self._bound.traits.has_wide_message:
            self._slots[:] = self._default_message
        frontier.count = self._specialize(start_masters)(
            buffers.masters, buffers.replicas, buffers.run, frontier.buffer, is_active is not None
        )
        if is_active is not None:
            active = np.flatnonzero(is_active | has_new_edges)  # no vertex has sent over new edges
            frontier.count = len(active)
            frontier.vertices[:] = active
        batches = []
        if self._bound.reads_inactive and frontier.count < len(buffers.masters):
            batches = self._replica_sync.pack_all_updates(BatchKind.REFRESH)
        metrics.apply_vertices = len(buffers.masters)
        return self._finish_apply(batches, 0, start_time)

    def estimate_scanned_edges(self) -> int:
        """Return `Traversal.estimate_scanned_edges` for the next gather phase."""
        is_idle = not (self.frontier.count or self.received)
        return 0 if is_idle else self._traversal.estimate_scanned_edges(self.frontier)

    def gather(self) -> list[MessageBatch]:
        """Update the mirrors, run `send` on the frontier's edges, and combine by receiver."""
        frontier, inbox, metrics = self.frontier, self.buffers.inbox, self.metrics
        start_time, batches, active_masters = perf_counter(), [], frontier.vertices
        if self._messenger:
            batches = self._messenger.build_messages(active_masters, self.received, metrics)
        if self.received:
            self._replica_sync.unpack_updates(self.received, frontier)
            metrics.gather_values_read = sum([batch.item_count for batch in self.received])
        metrics.gather_active_vertices = frontier.count
        master_count, replica_count = self.partition.master_count, len(inbox.messages)
        if self._applies_to_all:
            self._reset_messages()
        receiver_count = self._traversal.scan(frontier, metrics) if frontier.count else 0
        if self._applies_to_all:
            metrics.gather_merged_messages, self.receiver_count = replica_count, master_count
            batches += self._replica_sync.pack_all_messages()
        else:
            if self._bound.program.skip_inactive:
                receiver_count = self._specialize(add_default_messages)(
                    active_masters, inbox, receiver_count
                )
            metrics.gather_merged_messages = receiver_count
            is_dense = receiver_count > replica_count * SPARSE_FRACTION
            if is_dense and not self._traversal.lists_receivers_in_order:
                _sort_receivers(inbox.has_message, inbox.receivers)
            messages, self.receiver_count = self._replica_sync.pack_messages(receiver_count)
            batches += messages
        if batches:
            metrics.gather_batches = len(batches)
            (
                metrics.gather_messages_shipped,
                metrics.gather_bytes_same_worker,
                metrics.gather_bytes_same_node,
                metrics.gather_bytes_other_node,
            ) = self._router.measure_traffic(batches)
        metrics.gather_seconds = perf_counter() - start_time
        return batches

    def reduce(self) -> None:
        """Combine the messages from mirrors and other vertices into their masters' slots."""
        start_time, received = perf_counter(), self.received
        if self._messenger:
            received = self._messenger.convert_responses(received)
        for _, sender, _, targets, messages in received:
            assert messages is not None
            if targets is None:
                targets = self._replica_sync.get_shared_masters(sender)
            self.receiver_count = self._specialize(reduce_batch)(
                targets, messages, self.buffers.inbox, self.receiver_count
            )
            self.metrics.reduce_messages_read += len(targets)
        self.metrics.reduce_seconds = perf_counter() - start_time

    def apply(self) -> list[MessageBatch]:
        """Run `apply` on the masters that have a message, and pack updates for their mirrors."""
        start_time = perf_counter()
        self.metrics.apply_vertices = self.receiver_count
        self.frontier.count, changed_count = (
            self._apply_messages() if self.receiver_count else (0, 0)
        )
        return self._finish_apply([], changed_count, start_time)

    def warm_up(self) -> None:
        """Compile every kernel that a run can call. The partition has no vertices."""
        inbox = self.buffers.inbox
        self._traversal.warm_up(self.frontier, self.metrics)
        self.start()
        self._apply_messages()
        self._specialize(reduce_batch)(self.frontier.buffer, inbox.messages, inbox, 0)
        if self._bound.program.skip_inactive:
            self._specialize(add_default_messages)(self.frontier.buffer, inbox, 0)
        if not self._applies_to_all:
            self._replica_sync.warm_up()
            _sort_receivers(inbox.has_message, inbox.receivers)
        if self._messenger:
            self._messenger.warm_up(self.metrics)

    def _reset_messages(self) -> None:
        """Store the default in each slot that the next scan reads and `apply` has not reset.

        `apply` resets a master's slot unless it is wide, since a scan may overwrite those.
        """
        if not (self._traversal.overwrites_inbox and self.frontier.is_full):
            start = 0 if self._bound.traits.has_wide_message else self.partition.master_count
            self._slots[start:] = self._default_message

    def _apply_messages(self) -> tuple[int, int]:
        buffers = self.buffers
        return self._specialize(apply_messages)(
            buffers.masters, buffers.replicas, buffers.inbox, self.receiver_count, buffers.run,
            self.frontier.buffer, self._changed_inactive,
        )  # fmt: skip

    def _finish_apply(
        self, batches: list[MessageBatch], changed_count: int, start_time: float
    ) -> list[MessageBatch]:
        """Return `batches` with the updates and requests added, and record the phase's metrics."""
        frontier, metrics = self.frontier, self.metrics
        if frontier.count == self.partition.master_count:
            batches += self._replica_sync.pack_all_updates(BatchKind.UPDATES)
        else:
            changed_inactive = self._changed_inactive[:changed_count]
            batches += self._replica_sync.pack_updates(frontier.vertices, changed_inactive)
        if self._messenger:
            batches += self._messenger.build_requests(metrics)
        metrics.apply_active_vertices = frontier.count
        if batches:
            metrics.apply_batches = len(batches)
            (
                metrics.apply_values_shipped,
                metrics.apply_bytes_same_worker,
                metrics.apply_bytes_same_node,
                metrics.apply_bytes_other_node,
            ) = self._router.measure_traffic(batches)
        metrics.apply_seconds = perf_counter() - start_time
        return batches


@no_alloc_kernel
def _sort_receivers(has_message: np.ndarray, receivers: np.ndarray) -> None:
    """List the receivers in ascending order, so that the later phases read memory sequentially."""
    count = 0
    for vertex in range(len(has_message)):
        receivers[np.uint64(count)] = vertex
        count += has_message[vertex] != 0
