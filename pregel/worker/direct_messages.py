"""Messages between vertices that need share no edge: `tell`, and request-respond with `ask`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pregel.compiler.template_api import answer, ask, store_message, tell
from pregel.errors import ProgramError
from pregel.layout.counting_sort import argsort_by_key, concatenate_arrays, split_at_offsets
from pregel.layout.interning import KeyTable
from pregel.layout.remote_index import find_segments
from pregel.traversal.base import TraversalContext
from pregel.traversal.metrics import PartitionMetrics
from pregel.worker.message_router import BatchKind, MessageBatch


class MasterLocations(NamedTuple):
    """Locates the master of any vertex of the graph."""

    addresses: np.ndarray  # by global index
    master_offsets: np.ndarray  # the first address of each partition


class DirectMessenger:
    """One partition's direct messages. Requests travel with updates, and gather answers them."""

    def __init__(self, context: TraversalContext, locations: MasterLocations) -> None:
        self._locations, self._partition_id = locations, context.indexes.partition.id
        self._program, self._specialize = context.bound.program, context.kernels.specialize
        self._masters, self._run = context.buffers.masters, context.buffers.run
        self._destinations = np.empty(len(self._masters), np.int64)
        self._requesters = np.empty(len(self._masters), np.uint32)
        self._request_codes = np.empty(0, np.uint32)  # by requester, into the distinct requests
        self._send_order = np.empty(0, np.int64)  # of the distinct requests

    def build_requests(self, metrics: PartitionMetrics) -> list[MessageBatch]:
        """Run `ask`, and return one request per distinct vertex, since most name a few roots."""
        if not self._program.ask:
            return []
        metrics.apply_asks = count = self._specialize(list_requests)(
            self._masters, self._run, self._requesters, self._destinations
        )
        if not count:
            return []
        distinct = KeyTable(len(self._send_order))
        self._request_codes = distinct.intern(self._destinations[:count])
        routes = list(self._route(distinct.keys, "ask"))
        self._send_order = concatenate_arrays([rows for _, rows, _ in routes])
        return [
            MessageBatch(BatchKind.REQUESTS, self._partition_id, receiver, targets, None)
            for receiver, _, targets in routes
        ]

    def build_messages(
        self, active: np.ndarray, received: list[MessageBatch], metrics: PartitionMetrics
    ) -> list[MessageBatch]:
        """Return the responses to the `received` requests, and what the `active` masters tell."""
        batches, message_type = [], self._program.message_type
        for kind, requester, _, targets, _ in received:
            if kind == BatchKind.REQUESTS and targets is not None:
                responses = np.empty(len(targets), message_type)
                self._specialize(list_responses)(self._masters, targets, self._run, responses)
                batches.append(
                    MessageBatch(
                        BatchKind.RESPONSES, self._partition_id, requester, None, responses
                    )
                )
        if self._program.tell:
            messages = np.empty(len(active), message_type)
            metrics.gather_tells = count = self._specialize(list_direct_messages)(
                self._masters, active, self._run, self._destinations, messages
            )
            batches += [
                MessageBatch(
                    BatchKind.MESSAGES, self._partition_id, receiver, targets, messages.take(rows)
                )
                for receiver, rows, targets in self._route(self._destinations[:count], "tell")
            ]
        return batches

    def convert_responses(self, received: list[MessageBatch]) -> list[MessageBatch]:
        """Return `received` with its responses replaced by a message for each requester."""
        responses = [
            b.values for b in received if b.kind == BatchKind.RESPONSES and b.values is not None
        ]
        if not responses:
            return received
        by_request = np.empty(len(self._send_order), self._program.message_type)
        by_request[self._send_order] = concatenate_arrays(responses)  # both in order of partition
        requesters = self._requesters[: len(self._request_codes)]
        partition_id, messages = self._partition_id, by_request.take(self._request_codes)
        return [
            *(batch for batch in received if batch.kind != BatchKind.RESPONSES),
            MessageBatch(BatchKind.MESSAGES, partition_id, partition_id, requesters, messages),
        ]

    def warm_up(self, metrics: PartitionMetrics) -> None:
        """Compile the kernels. The partition has no vertices."""
        no_vertices = np.empty(0, np.uint32)
        request = MessageBatch(BatchKind.REQUESTS, 0, 0, no_vertices, None)
        self.build_messages(no_vertices, [request] if self._program.ask else [], metrics)

    def _route(
        self, global_indices: np.ndarray, role: str
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each partition, the rows whose master is there, and their local indices."""
        if not len(global_indices):
            return
        all_addresses, master_offsets = self._locations
        for index in (global_indices.min(), global_indices.max()):
            if not 0 <= index < len(all_addresses):
                raise ProgramError(
                    f"{role} returned the vertex number {index}; it must be from 0 to "
                    f"{len(all_addresses) - 1}"
                )
        addresses = all_addresses.take(global_indices)
        order, offsets = argsort_by_key(
            find_segments(master_offsets, addresses), len(master_offsets) - 1
        )
        for partition_id, rows in enumerate(split_at_offsets(order, offsets)):
            if len(rows):
                local_indices = addresses.take(rows) - master_offsets[partition_id]
                yield partition_id, rows, local_indices.astype(np.uint32)


def list_direct_messages(
    masters: np.ndarray,
    active: np.ndarray,
    run: np.ndarray,
    destinations: np.ndarray,
    messages: np.ndarray,
) -> int:
    """Template: run `tell` on the `active` masters, fill both outputs, and return their length."""
    count = 0
    for vertex in active:
        addressed_message = tell(masters[vertex], run[0])
        if addressed_message is not None:
            destinations[count], message = addressed_message
            store_message(messages, count, message)
            count += 1
    return count


def list_requests(
    masters: np.ndarray, run: np.ndarray, requesters: np.ndarray, destinations: np.ndarray
) -> int:
    """Template: run `ask` on all masters, fill both outputs, and return their length."""
    count = 0
    for vertex in range(len(masters)):
        destination = ask(masters[vertex], run[0])
        if destination is not None:
            requesters[count], destinations[count] = vertex, destination
            count += 1
    return count


def list_responses(
    masters: np.ndarray, requested: np.ndarray, run: np.ndarray, responses: np.ndarray
) -> None:
    """Template: write the `answer` of each `requested` master to `responses`."""
    for index in range(len(requested)):
        store_message(responses, index, answer(masters[requested[index]], run[0]))
