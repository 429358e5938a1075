"""Weakly connected components.

Each partition first contracts what its own edges connect. Labels then propagate between partitions,
with hooking and pointer jumping as in FastSV (Zhang, Azad and Hu, 2020), so that even a path takes
a number of supersteps that is logarithmic in its length.
"""

import math
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np
import pyarrow.compute as pc

from pregel.algorithms.incremental import link_components
from pregel.errors import InputError
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.operators import select_src_side
from pregel.program import Program, Vertex
from pregel.request import RunRequest
from pregel.result import Result

# Plain propagation finishes a small-world graph before this superstep, with less traffic.
_FIRST_JUMP_SUPERSTEP = 5


@run_exclusively
def connected_components(
    graph: Graph,
    *,
    method: Literal["jump", "propagate"] = "jump",
    threshold: float | None = None,
    sizes: bool = False,
    buckets: bool = False,
    initial: Any = None,
    **options: Unpack[RunOptions],
) -> Result:
    """Return each vertex's component, as the columns id and component. Direction is ignored.

    A component's label is its smallest id.

    Parameters
    ----------
    method
        "jump" uses pointer jumping. "propagate" is the classic program, with a superstep per hop.
    threshold
        Use only the edges whose weight is at least this.
    sizes
        Add the column `size`, the number of rows in each row's component.
    buckets
        The edges are (item, bucket) rows, loaded with `bipartite=True`. Items that share a bucket
        are connected, and only items have rows.
    initial
        The components of earlier edges, as a dict, a result, a table or a path. The result is that
        of those edges and this graph's together, with a row for the vertices of both.

    Examples
    --------
    >>> with pregel.load([("b", "c"), ("a", "b"), ("x", "y")]) as graph:
    ...     pregel.connected_components(graph).to_dict()
    {'a': 'a', 'b': 'a', 'c': 'a', 'x': 'x', 'y': 'x'}
    """
    if buckets and not graph.bipartite:
        raise InputError(
            "buckets=True needs separate id spaces for items and buckets; load with bipartite=True"
        )
    if initial is not None:
        if threshold is not None:
            graph = graph.filter_edges(pc.field("weight") >= _round_like_weights(graph, threshold))
        graph, threshold = link_components(graph, initial), None
    result = run_request(graph, build_request(graph, method, threshold).with_options(options))
    result = select_src_side(graph, result) if buckets else result
    return result.with_sizes("component") if sizes else result


def build_request(graph: Graph, method: str = "jump", threshold: float | None = None) -> RunRequest:
    if method not in ("jump", "propagate"):
        raise InputError(f"method must be jump or propagate, not {method!r}")
    program = _PROGRAMS[method, threshold is not None]
    if threshold is None:
        return RunRequest(program=program, identity=f"{program.name}/1")
    parameters = {"threshold": _round_like_weights(graph, threshold)}
    return RunRequest(
        program=program, identity=f"{program.name}/1+threshold", parameters=parameters
    )


def _round_like_weights(graph: Graph, threshold: float) -> float:
    """Return `threshold` in the weights' precision, so that a float32 weight of 0.9 reaches 0.9."""
    if "weight" not in graph.edge_values:
        raise InputError("a threshold needs weights; name their column with weight (--weight)")
    if math.isnan(threshold):
        raise InputError("the threshold is NaN")
    graph.check_edge_values()
    with np.errstate(over="ignore"):
        return float(graph.edge_values["weight"].type(threshold))


def _start_with_own_label(vertex: Any, run: Any) -> bool:
    vertex.component = vertex.number
    return True


def _send_label(sender: Any, receiver: Any, edge: Any, run: Any) -> int | None:
    return sender.component if sender.component < receiver.component else None


def _update_label(vertex: Any, label: int, run: Any) -> bool:
    if label >= vertex.component:
        return False
    vertex.component = label
    return True


def _update_label_and_former(vertex: Any, label: int, run: Any) -> bool:
    vertex.former = vertex.component
    return _update_label(vertex, label, run)


def _hook_former_root(vertex: Any, run: Any) -> tuple[int, int] | None:
    """Send the new label to the vertex of the former label, and so to its whole tree."""
    is_due = run.superstep > _FIRST_JUMP_SUPERSTEP and vertex.former != vertex.number
    return (vertex.former, vertex.component) if is_due else None


def _ask_parent(vertex: Any, run: Any) -> int | None:
    is_due = run.superstep >= _FIRST_JUMP_SUPERSTEP and vertex.component != vertex.number
    return vertex.component if is_due else None


def _meets_threshold(edge: Any, run: Any) -> bool:
    return edge.weight >= run.threshold


def _send_label_above_threshold(sender: Any, receiver: Any, edge: Any, run: Any) -> int | None:
    return _send_label(sender, receiver, edge, run) if _meets_threshold(edge, run) else None


_PROPAGATE = Program(
    name="components-propagate",
    vertex_table=False,
    state={"component": Vertex},
    message=int,
    direction="both",
    start=_start_with_own_label,
    send=_send_label,
    merge="min",
    apply=_update_label,
)
_JUMP = replace(
    _PROPAGATE,
    name="components",
    state={"component": Vertex, "former": Vertex},
    connects=lambda edge, run: True,
    apply=_update_label_and_former,
    tell=_hook_former_root,
    ask=_ask_parent,
    answer=lambda vertex, run: vertex.component,
    output=["component"],
)
_PROGRAMS = {  # by method, and whether there is a threshold
    ("jump", False): _JUMP,
    ("jump", True): replace(_JUMP, parameters={"threshold": float}, connects=_meets_threshold),
    ("propagate", False): _PROPAGATE,
    ("propagate", True): replace(
        _PROPAGATE, parameters={"threshold": float}, send=_send_label_above_threshold
    ),
}
