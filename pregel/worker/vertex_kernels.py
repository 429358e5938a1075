"""Kernel templates over a partition's masters: superstep 0, and the reduce and apply phases."""

import numpy as np

from pregel.compiler.template_api import (
    APPLIES_TO_ALL,
    DEFAULT_MESSAGE,
    HAS_WIDE_MESSAGE,
    READS_INACTIVE,
    apply,
    load_message,
    start,
    store_message,
    update_replica,
)
from pregel.traversal.buffers import (
    ALREADY_APPLIED,
    STAYS_ACTIVE,
    MessageBuffer,
    add_receiver,
    combine_message,
)
from pregel_jit.intrinsics import copy_record, copy_to_stack


def start_masters(
    masters: np.ndarray,
    replicas: np.ndarray,
    run_array: np.ndarray,
    frontier: np.ndarray,
    resume: bool,
) -> int:
    """Run `start` unless `resume`, and update the replicas. List and count the active masters."""
    active_count, run = 0, copy_to_stack(run_array[0])
    for vertex in range(len(masters)):
        if not resume and start(masters[vertex], run):
            frontier[active_count] = vertex
            active_count += 1
        update_replica(masters[vertex], replicas[vertex])
    copy_record(run_array[0], run)
    return active_count


def add_default_messages(vertices: np.ndarray, inbox: MessageBuffer, receiver_count: int) -> int:
    """Give each of `vertices` that has no message the default. Return the new receiver count."""
    for vertex in vertices:
        if not inbox.has_message[vertex]:
            store_message(inbox.messages, vertex, DEFAULT_MESSAGE)
            receiver_count = add_receiver(inbox, receiver_count, vertex)
    return receiver_count


def reduce_batch(
    targets: np.ndarray, messages: np.ndarray, inbox: MessageBuffer, receiver_count: int
) -> int:
    """Combine each message into its target's slot of the inbox. Return the new receiver count."""
    for index in range(len(targets)):
        message = load_message(messages, index)
        receiver_count = combine_message(inbox, receiver_count, targets[index], message)
    return receiver_count


def apply_messages(
    masters: np.ndarray,
    replicas: np.ndarray,
    inbox: MessageBuffer,
    receiver_count: int,
    run_array: np.ndarray,
    frontier: np.ndarray,
    changed_inactive: np.ndarray,
) -> tuple[int, int]:
    """Run `apply` on the inbox's receivers, and empty it.

    List the active masters in `frontier`, and the others whose mirrors are stale in
    `changed_inactive`. Return both counts.
    """
    messages, has_message, receivers = inbox
    active_count = changed_count = 0
    run = copy_to_stack(run_array[0])
    for index in range(np.uint64(len(masters) if APPLIES_TO_ALL else receiver_count)):
        vertex = index if APPLIES_TO_ALL else np.uint64(receivers[index])
        is_active = (not APPLIES_TO_ALL and has_message[vertex] == ALREADY_APPLIED) or bool(
            apply(masters[vertex], load_message(messages, vertex), run)
        )
        if not APPLIES_TO_ALL:
            is_active |= has_message[vertex] == STAYS_ACTIVE
            has_message[vertex] = 0
        elif not HAS_WIDE_MESSAGE:  # see `PartitionExecutor._reset_messages`
            store_message(messages, vertex, DEFAULT_MESSAGE)
        has_changed = update_replica(masters[vertex], replicas[vertex])
        if is_active:
            frontier[np.uint64(active_count)] = vertex
            active_count += 1
        elif READS_INACTIVE and has_changed:
            changed_inactive[changed_count] = vertex
            changed_count += 1
    copy_record(run_array[0], run)
    return active_count, changed_count
