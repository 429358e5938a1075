"""Forward and backward search from many pivots at once (Fleischer, Hendrickson and Pinar, 2000).

In each round a vertex learns the smallest key among its ancestors, in the field `above`, and among
its descendants, in `below`. If both are the key of one vertex, it is in that vertex's component.
Vertices with different pairs are in different components, so later rounds ignore the edges between
them. Keys are random, which keeps the rounds few even on a chain.
"""

from typing import Any

import numpy as np

from partitioners.hashing import mix
from pregel.program import Program, Vertex

_NO_KEY = 2**63 - 1


def _start_round(vertex: Any, run: Any) -> bool:
    """Resolve the vertex if its two keys agree, or else regroup it and draw a new key."""
    if run.superstep == 0:
        vertex.pivot = -1
        # Most graphs have one giant component, which a search from their largest hub finds.
        is_pivot = vertex.in_degree + vertex.out_degree >= run.hub_degree
        if not (is_pivot or (vertex.in_degree and vertex.out_degree)):
            return _assign_pivot(vertex, vertex.number)
    elif vertex.above < 0:
        return False
    elif vertex.above == vertex.below != _NO_KEY:
        return _assign_pivot(vertex, vertex.above & run.number_mask)
    else:
        is_pivot = True
        # If two groups get the same hash, they are merely searched together.
        vertex.group = np.uint32(_hash_pair(vertex.above, vertex.below) & 0xFFFFFFFF)
    key = _hash_pair(vertex.number, run.superstep) >> 1 & ~run.number_mask | vertex.number
    vertex.above = vertex.below = key if is_pivot else _NO_KEY
    return is_pivot


def _assign_pivot(vertex: Any, pivot: int) -> bool:
    vertex.pivot = pivot
    vertex.above = vertex.below = -1  # below every key, so nothing is sent to the vertex
    return False


def _hash_pair(first: int, second: int) -> Any:
    return np.int64(mix(mix(np.uint64(first)) + np.uint64(second)) >> np.uint64(1))


def _send_key(sender: Any, receiver: Any, edge: Any, run: Any) -> tuple[int, int] | None:
    keys = (sender.above, _NO_KEY) if edge.forward else (_NO_KEY, sender.below)
    is_smaller = (keys[0] < receiver.above) | (keys[1] < receiver.below)
    return keys if is_smaller & (sender.group == receiver.group) else None


def _update_keys(vertex: Any, keys: tuple[int, int], run: Any) -> bool:
    forward_key, backward_key = keys
    has_changed = forward_key < vertex.above or backward_key < vertex.below
    vertex.above, vertex.below = min(forward_key, vertex.above), min(backward_key, vertex.below)
    return has_changed


PIVOT_SEARCH = Program(
    name="strong-components",
    vertex_table=False,
    state={"above": int, "below": int, "group": np.uint32, "pivot": Vertex},
    parameters={"number_mask": int, "hub_degree": int},
    message=(int, int),
    direction="both",
    start=_start_round,
    send=_send_key,
    merge=lambda keys, other: (min(keys[0], other[0]), min(keys[1], other[1])),
    apply=_update_keys,
    monotone=True,
    repeat=True,
    output=["pivot"],
)
