"""The pull scan: Beamer's bottom-up search (2012), generalized to any monotone program.

A search's frontier holds only a few distinct states. If `send` reads no edge column, a receiver can
test beforehand which of them would give it a message. Most receivers need none, and the others stop
at the first neighbor that has the best state.
"""

from typing import Any, NamedTuple

import numpy as np

from costmodel.thresholds import INDEX_COST_IN_SCANS
from pregel.compiler.template_api import (
    Record,
    load_edge,
    load_message,
    merge,
    replicas_differ,
    send,
    update_replica,
)
from pregel.layout.csr import CsrIndex
from pregel.traversal.base import TraversalContext
from pregel.traversal.buffers import Frontier, MessageBuffer, combine_message
from pregel.traversal.dense import TileArrays, unpack_edge
from pregel.traversal.metrics import PartitionMetrics, ScanKind

_GROUP_SIZE = np.uint64(8)
_MAX_DISTINCT_STATES = 8  # one for each bit of a flag


class PullPass(NamedTuple):
    """The range of each receiver's CSR row over which messages travel in one direction."""

    starts: np.ndarray
    ends: np.ndarray
    is_forward: bool


class PullScanner:
    """Scans one partition's edges for the receivers that a classified frontier can improve."""

    def __init__(self, context: TraversalContext) -> None:
        self._context, self._specialize = context, context.kernels.specialize
        self._all_states = self._states = np.zeros(_MAX_DISTINCT_STATES, context.bound.replica_type)
        self._flags = np.empty(len(context.buffers.replicas), np.uint8)
        self._index: CsrIndex | None = None
        self._passes: list[PullPass] = []

    def classify(self, frontier: Frontier) -> bool:
        """Prepare a scan of `frontier`. Return False if it has too many distinct states."""
        self._flags.fill(0)
        state_count = self._specialize(classify_frontier)(
            self._context.buffers.replicas, frontier.vertices, self._all_states, self._flags
        )
        self._states = self._all_states[:state_count]
        return state_count >= 0

    def load_index(self) -> bool:
        """Return False if that takes a second index, and the scans of tiles have cost less."""
        if self._index:
            return True
        context = self._context
        indexes, directions = context.indexes, context.directions
        is_symmetric = directions.forward and directions.backward  # so it is its own transpose
        is_due = indexes.unindexed_scan_count >= INDEX_COST_IN_SCANS
        if not (is_symmetric or is_due or not len(self._flags)):
            indexes.unindexed_scan_count += 1
            return False
        self._index = index = context.get_csr_index(by_receiver=not is_symmetric)
        starts, ends = index.offsets, index.offsets[1:]
        self._passes = [PullPass(starts, ends, directions.forward)]
        if is_symmetric and context.bound.reads_forward and not directions.undirected:
            splits = indexes.get_forward_ends(index)
            self._passes = [PullPass(starts, splits, False), PullPass(splits, ends, True)]
        return True

    def scan_rows(self, metrics: PartitionMetrics) -> int:
        """Like `Traversal.scan`, through the index of `load_index`."""
        assert self._index is not None
        buffers, receiver_count = self._context.buffers, 0
        metrics.gather_scan_kind, metrics.gather_edges_scanned = ScanKind.PULL, 0
        for rows in self._passes:
            receiver_count, message_count, scanned_count = self._specialize(pull_messages)(
                self._index, rows, buffers.replicas, self._states, self._flags, buffers.inbox,
                receiver_count, buffers.run,
            )  # fmt: skip
            metrics.gather_messages += message_count
            metrics.gather_edges_scanned += scanned_count
        return receiver_count

    def scan_tiles(self, tiles: TileArrays, metrics: PartitionMetrics) -> int:
        """Like `Traversal.scan`, without an index. It calls `send` about once for each receiver."""
        buffers, directions = self._context.buffers, self._context.directions
        metrics.gather_scan_kind = ScanKind.PULL_TILES
        receiver_count, useful_states = 0, np.empty_like(self._flags)
        for is_forward in directions.passes:
            receiver_count, message_count = self._specialize(pull_from_tiles)(
                tiles, not is_forward, directions.undirected, buffers.replicas, self._states,
                self._flags, useful_states, buffers.inbox, receiver_count, buffers.run,
            )  # fmt: skip
            metrics.gather_messages += message_count
            metrics.gather_active_edges += message_count
        return receiver_count


def classify_frontier(
    replicas: np.ndarray, frontier: np.ndarray, states: np.ndarray, flags: np.ndarray
) -> int:
    """Template: list the frontier's distinct `states`, and flag each vertex with its state's bit.

    Return the number of states, or -1 if `states` is too short.
    """
    state_count = 0
    for vertex in frontier:
        state = 0
        while state < state_count and replicas_differ(replicas[vertex], states[state]):
            state += 1
        if state == len(states):
            return -1
        if state == state_count:
            update_replica(replicas[vertex], states[state])
            state_count += 1
        flags[vertex] = 1 << state
    return state_count


def pull_messages(
    index: CsrIndex,
    rows: PullPass,
    replicas: np.ndarray,
    states: np.ndarray,
    flags: np.ndarray,
    inbox: MessageBuffer,
    receiver_count: int,
    run_array: np.ndarray,
) -> tuple[int, int, int]:
    """Template: search each receiver's senders until no state can improve its message.

    Return the counts of receivers, messages and scanned edges.
    """
    edge, run = load_edge(index.values, 0, rows.is_forward), run_array[0]
    message_count = scanned_count = 0
    for receiver in range(np.uint64(len(replicas))):
        useful_states = _find_useful_states(states, replicas[receiver], edge, run)
        if not useful_states:
            continue
        for edge_index in range(rows.starts[receiver], rows.ends[receiver]):
            scanned_count += 1
            sender = index.neighbors[edge_index]
            if flags[sender] & useful_states:
                remaining = useful_states & ~np.int64(flags[sender])
                receiver_count, useful_states = _receive(
                    replicas, sender, receiver, edge, states, remaining, inbox, receiver_count, run
                )
                message_count += 1
                if not useful_states:
                    break
    return receiver_count, message_count, scanned_count


def pull_from_tiles(
    tiles: TileArrays,
    backward: bool,
    undirected: bool,
    replicas: np.ndarray,
    states: np.ndarray,
    flags: np.ndarray,
    useful_states: np.ndarray,
    inbox: MessageBuffer,
    receiver_count: int,
    run_array: np.ndarray,
) -> tuple[int, int]:
    """Template: send over each edge whose sender's state can still improve its receiver's message.

    `useful_states` is scratch space for each replica. Return the counts of receivers and messages.
    """
    table, edges, values = tiles
    edge, run, message_count = load_edge(values, 0, undirected or not backward), run_array[0], 0
    for vertex in range(len(replicas)):
        useful_states[vertex] = _find_useful_states(states, replicas[vertex], edge, run)
    source_masks, target_masks = (useful_states, flags) if backward else (flags, useful_states)
    for tile in range(len(table)):
        origins = table[tile, 0], table[tile, 1]
        index, end = table[tile, 2], table[tile, 3]
        while index < end:
            while index + _GROUP_SIZE < end:  # most edges send nothing, so skip them in groups
                matches = np.uint8(0)
                for offset in range(_GROUP_SIZE):
                    source, target = unpack_edge(origins, edges[index + np.uint64(offset)])
                    matches = np.uint8(matches | source_masks[source] & target_masks[target])
                if matches:
                    break
                index += _GROUP_SIZE
            group, index = edges[index:end][:_GROUP_SIZE], index + _GROUP_SIZE
            for packed in group:
                source, target = unpack_edge(origins, packed)
                if source_masks[source] & target_masks[target]:
                    sender, receiver = (target, source) if backward else (source, target)
                    remaining = np.int64(useful_states[receiver]) & ~np.int64(flags[sender])
                    receiver_count, useful_states[receiver] = _receive(
                        replicas, sender, receiver, edge, states, remaining, inbox, receiver_count,
                        run,
                    )  # fmt: skip
                    message_count += 1
    return receiver_count, message_count


def _find_useful_states(states: np.ndarray, receiver: Record, edge: Any, run: Record) -> Any:
    """Return a bit mask of the `states` that have a message for `receiver`."""
    mask = 0
    for state in range(len(states)):
        mask |= (send(states[state], receiver, edge, run) is not None) << state
    return mask


def _receive(
    replicas: np.ndarray,
    sender: Any,
    receiver: Any,
    edge: Any,
    states: np.ndarray,
    useful_states: Any,
    inbox: MessageBuffer,
    receiver_count: int,
    run: Record,
) -> tuple[int, Any]:
    """Send one message. Return the receiver count, and the `useful_states` that could beat it."""
    message = send(replicas[sender], replicas[receiver], edge, run)
    if message is not None:
        receiver_count = combine_message(inbox, receiver_count, receiver, message)
    best = load_message(inbox.messages, receiver)
    for state in range(len(states)):
        if useful_states >> state & 1:
            other = send(states[state], replicas[receiver], edge, run)
            if other is not None and merge(best, other) == best:
                useful_states ^= 1 << state
    return receiver_count, useful_states
