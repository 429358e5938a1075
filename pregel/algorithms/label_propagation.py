"""Communities by synchronous label propagation (Raghavan, Albert and Kumara, 2007).

This is Graphalytics' CDLP. With ties broken in a fixed order, the labels always reach a fixed point
or a cycle of two states (Poljak and Sura, 1983), and both are detected.
"""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from pregel.graph import Graph, RunOptions, run_request
from pregel.program import Program, Vertex
from pregel.request import RunRequest
from pregel.result import Result
from pregel.units import format_count
from pregel.validation import check_count

# A path needs an iteration for each vertex, which would make the default quadratic.
DEFAULT_ITERATION_LIMIT = 1000
_MAX_PAIRWISE_LABELS = 24  # up to which comparing all pairs beats a hash table


def label_propagation(
    graph: Graph, *, iterations: int | None = None, **options: Unpack[RunOptions]
) -> Result:
    """Return each vertex's community, as the columns id and label.

    Labels start as ids. In each iteration, every vertex takes the most frequent label among its
    neighbors in either direction, and the smallest on a tie. If labels still change at the end,
    `result.report.notes` says so.

    Parameters
    ----------
    iterations
        The number of iterations. By default, until the labels converge or only oscillate, but at
        most 1,000 unless `max_supersteps` is given. At that limit `report.converged` is False.

    Examples
    --------
    >>> edges = [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3)]
    >>> with pregel.load(edges) as graph:
    ...     pregel.label_propagation(graph).to_dict()
    {0: 0, 1: 0, 2: 0, 3: 3, 4: 3, 5: 3}
    """
    request = build_request(iterations).with_options(options)
    if request.max_supersteps is not None:
        request = replace(request, superstep_limit=None)
    result = run_request(graph, request)
    changed_count, reverted_count = result.aggregates["changed"], result.aggregates["returned"]
    if changed_count:
        result.report.notes.append(
            f"labels still oscillate: {changed_count:,} of them reverted to their previous value"
            if reverted_count == changed_count
            else f"labels still spread or oscillate: {format_count(changed_count, 'label')} "
            "changed in the last iteration"
        )
    return result


def build_request(iterations: int | None) -> RunRequest:
    iterations = check_count("iterations", iterations, 0)
    return RunRequest(
        program=_LABEL_PROPAGATION,
        identity="label-propagation/1",
        parameters={"rounds": -1 if iterations is None else iterations, "last_changed": 0},
        supersteps=iterations,
        superstep_limit=DEFAULT_ITERATION_LIMIT,
    )


def _start_with_own_label(vertex: Any, run: Any) -> bool:
    vertex.label, vertex.changed_at = vertex.number, -1
    return True


def _update_label(vertex: Any, label: int, run: Any) -> bool:
    if label == vertex.label:
        return False
    run.totals.changed += 1
    run.totals.returned += label == vertex.former and vertex.changed_at == run.superstep - 1
    vertex.former, vertex.label, vertex.changed_at = vertex.label, label, run.superstep
    return True


def _has_reached_cycle(run: Any) -> bool:
    """Return whether the labels equal those of two iterations ago and of the final one."""
    is_cycle = 0 < run.previous.returned == run.previous.changed == run.last_changed
    run.last_changed = run.previous.changed
    return is_cycle and (run.rounds < 0 or (run.rounds - run.superstep) % 2 == 0)


def _find_most_frequent(vertex: Any, labels: Any, run: Any) -> int:
    best_label, best_count = labels[0], _count_occurrences(labels, labels[0])
    if 2 * best_count > len(labels):  # a majority, as most vertices soon have
        return best_label
    if len(labels) > _MAX_PAIRWISE_LABELS:
        return _find_most_frequent_by_hashing(labels)
    for label in labels:
        count = _count_occurrences(labels, label)
        if count > best_count or (count == best_count and label < best_label):
            best_label, best_count = label, count
    return best_label


def _count_occurrences(labels: Any, label: int) -> int:
    count = 0
    for index in range(len(labels)):
        count += labels[index] == label
    return count


def _find_most_frequent_by_hashing(labels: Any) -> int:
    slot_bits = 6
    while 1 << slot_bits < 3 * len(labels):
        slot_bits += 1
    table = np.zeros((1 << slot_bits, 2), np.uint32)  # an index of the label, and its count
    best_label, best_count = labels[0], 0
    for index in range(len(labels)):
        label = labels[index]
        slot = np.uint64(label) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - slot_bits)
        while table[slot, 1] and labels[table[slot, 0]] != label:
            slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
        count = table[slot, 1] + 1
        table[slot, 0], table[slot, 1] = index, count
        if count > best_count or (count == best_count and label < best_label):
            best_label, best_count = label, count
    return best_label


_LABEL_PROPAGATION = Program(
    name="label-propagation",
    vertex_table=False,
    state={"label": Vertex, "former": Vertex, "changed_at": int},
    parameters={"rounds": int, "last_changed": int},
    aggregators={"changed": (int, "sum"), "returned": (int, "sum")},
    message=int,
    direction="both",
    start=_start_with_own_label,
    send=lambda sender, receiver, edge, run: sender.label,
    collect=_find_most_frequent,
    apply=_update_label,
    halt=_has_reached_cycle,
    output=["label"],
)
