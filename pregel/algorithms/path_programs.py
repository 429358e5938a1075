"""The vertex programs of searches: Bellman-Ford relaxation of a frontier, and predecessors."""

import math
import sys
from dataclasses import replace
from typing import Any

from pregel.program import Function, Program, Vertex

UNREACHED = 2**63 - 1
MAX_DISTANCE = sys.float_info.max  # sums saturate here, since infinity means unreached


def _add_hop(sender: Any, edge: Any) -> int:
    return sender.distance + 1


def _add_weight(sender: Any, edge: Any) -> float:
    return min(sender.distance + edge.weight, MAX_DISTANCE)


def _update_distance(vertex: Any, distance: Any, run: Any) -> bool:
    if distance >= vertex.distance:
        return False
    vertex.distance = distance
    return True


def _build_searches(name: str, unreached: float, get_length: Function) -> tuple[Program, Program]:
    """Return the complete search from `source`, and the bounded one.

    That starts at the vertices with `is_source`, and stops at `limit` or at the `target`. Distances
    up to the smaller bound are exact, and larger ones may be provisional.
    """

    def start_at_source(vertex: Any, run: Any) -> bool:
        vertex.distance = 0 if vertex.number == run.source else unreached
        return vertex.number == run.source

    def send_if_shorter(sender: Any, receiver: Any, edge: Any, run: Any) -> Any:
        length = get_length(sender, edge)
        return length if length < receiver.distance else None

    def start(vertex: Any, run: Any) -> bool:
        vertex.distance = 0 if vertex.is_source else unreached
        if vertex.number == run.target:
            run.totals.target_distance = vertex.distance
        return vertex.is_source

    def send(sender: Any, receiver: Any, edge: Any, run: Any) -> Any:
        # The partition's own aggregator bounds a search within the superstep that finds the target.
        length, bound = get_length(sender, edge), min(run.limit, run.totals.target_distance)
        return length if length < receiver.distance and length <= bound else None

    def apply(vertex: Any, distance: Any, run: Any) -> bool:
        if vertex.number == run.target:
            run.totals.target_distance = min(run.totals.target_distance, distance)
        return _update_distance(vertex, distance, run)

    def tighten_limit(run: Any) -> bool:
        run.limit = min(run.limit, run.previous.target_distance)
        return False

    search = Program(
        name=name,
        vertex_table=False,
        state={"distance": type(unreached)},
        parameters={"source": Vertex},
        message=type(unreached),
        start=start_at_source,
        send=send_if_shorter,
        merge="min",
        apply=_update_distance,
        monotone=True,
        priority=lambda vertex, run: vertex.distance,
        missing={"distance": unreached},
    )
    return search, replace(
        search,
        parameters={"target": Vertex, "limit": search.message},
        aggregators={"target_distance": (search.message, "min")},
        start=start,
        send=send,
        apply=apply,
        halt=tighten_limit,
    )


BFS = _build_searches("bfs", UNREACHED, _add_hop)
SHORTEST_PATHS = _build_searches("sssp", math.inf, _add_weight)


def _is_tight(sender: Any, receiver: Any, edge: Any) -> bool:
    """Return whether the edge is on a shortest path."""
    return _add_weight(sender, edge) == receiver.distance


def _start_tight_hop_count(vertex: Any, run: Any) -> bool:
    vertex.hop_count = 0 if vertex.is_source else UNREACHED
    return vertex.is_source


def _send_tight_hop_count(sender: Any, receiver: Any, edge: Any, run: Any) -> int | None:
    is_fewer = sender.hop_count + 1 < receiver.hop_count
    return sender.hop_count + 1 if is_fewer and _is_tight(sender, receiver, edge) else None


def _update_hop_count(vertex: Any, hop_count: int, run: Any) -> bool:
    if hop_count >= vertex.hop_count:
        return False
    vertex.hop_count = hop_count
    return True


# The fewest edges of any shortest path. They order the vertices that zero weights leave tied, among
# which predecessors could otherwise form a cycle.
TIGHT_HOP_COUNTS = replace(
    BFS[0],
    name="sssp-hops",
    state={"hop_count": int},
    parameters={},
    start=_start_tight_hop_count,
    send=_send_tight_hop_count,
    apply=_update_hop_count,
    priority=lambda vertex, run: vertex.hop_count,
    missing={},
)


def _start_without_predecessor(vertex: Any, run: Any) -> bool:
    vertex.predecessor = -1
    return vertex.hop_count != UNREACHED


def _send_number_to_next_hop(sender: Any, receiver: Any, edge: Any, run: Any) -> int | None:
    return sender.number if sender.hop_count + 1 == receiver.hop_count else None


def _send_number_over_tight_edge(sender: Any, receiver: Any, edge: Any, run: Any) -> int | None:
    is_next_hop = sender.hop_count + 1 == receiver.hop_count
    return sender.number if is_next_hop and _is_tight(sender, receiver, edge) else None


def _set_predecessor(vertex: Any, number: int, run: Any) -> bool:
    vertex.predecessor = number
    return False


PREDECESSORS = Program(
    name="predecessors",
    vertex_table=False,
    state={"predecessor": Vertex},
    message=int,
    start=_start_without_predecessor,
    send=_send_number_to_next_hop,
    merge="min",
    apply=_set_predecessor,
)
WEIGHTED_PREDECESSORS = replace(PREDECESSORS, send=_send_number_over_tight_edge)
