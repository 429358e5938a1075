"""Betweenness centrality (Brandes, 2001), for a batch of sources at a time.

Each source has one element of every vector, and there are two programs:

- The level program sums plain vectors, level by level, but visits all vertices for each level.
- In the DAG program a vertex counts its neighbors in the DAG of shortest paths, and sends once it
  has received from all. So its work is proportional to the edges, whatever the diameter. It serves
  weighted graphs, and takes over from the first batch that has too many levels.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any, Unpack

import numpy as np

from pregel.algorithms.arguments import check_weights, list_ids
from pregel.algorithms.landmarks import UNREACHED_HOPS, add_hop
from pregel.algorithms.power_iteration import get_sender
from pregel.driver.identity import extend_lineage, get_empty_lineage
from pregel.errors import InputError
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.operators import compute_columns
from pregel.planning.convergence import TypicalLength
from pregel.program import Program
from pregel.request import RunRequest
from pregel.result import Result
from pregel.validation import check_count, check_seed
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays, ColumnSpec

_BATCH_SIZE, _MAX_LEVELS = 16, 24
_MAX_PATH_COUNT = 1e300  # whose reciprocal is still precise
# The stages of a batch. An unweighted search counts the paths itself.
_SEARCH, _COUNT_PREDECESSORS, _COUNT_PATHS, _COUNT_SUCCESSORS, _ACCUMULATE = range(5)


@run_exclusively
def betweenness_centrality(
    graph: Graph,
    *,
    k: int | None = None,
    seed: int = 0,
    sources: Iterable[Any] | None = None,
    normalized: bool = True,
    endpoints: bool = False,
    weighted: bool = False,
    **options: Unpack[RunOptions],
) -> Result:
    """Return the fraction of shortest paths through each vertex, as the columns id and betweenness.

    The scaling is NetworkX's. Parallel edges make distinct paths. The exact values take a search
    from every vertex.

    Parameters
    ----------
    k, seed
        Estimate the values from `k` sources, which are sampled with `seed`.
    sources
        Estimate them from these ids instead.
    normalized
        Divide by the number of pairs of vertices.
    endpoints
        Count a path for its endpoints too.
    weighted
        Sum the edges' weights, which must be above 0, instead of counting hops.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2)], directed=False) as graph:
    ...     pregel.betweenness_centrality(graph).to_dict()
    {0: 0.0, 1: 1.0, 2: 0.0}
    """
    vertex_count, given, sample = graph.vertex_count, None, None
    if sources is not None:
        if k is not None:
            raise InputError(f"sources cannot be combined with k={k}; give one of them")
        positions = {id_: n + 1 for n, id_ in enumerate(list_ids(graph, "sources", sources))}
        given, k = {"position": positions}, len(positions)
    elif k is not None and check_count("k", k, 1, vertex_count) < vertex_count:
        sample = compute_columns(
            graph,
            "betweenness",
            partial(_sample_sources, k, check_seed(seed)),
            {"position": ColumnSpec("position", np.dtype(np.int64))},
            extend_lineage(get_empty_lineage, f"sample {k} sources with seed {seed}"),
        )
    weighted = check_weights(graph, weighted, math.ulp(0))
    source_count = vertex_count if k is None else k
    source_scale, scale = _compute_scales(graph, source_count, normalized, endpoints)
    request = RunRequest(
        program=_build_dag_program(weighted),
        identity="betweenness/1" + "+weighted" * weighted,
        parameters={
            "source_count": source_count,
            "source_scale": source_scale,
            "scale": scale,
            "endpoints": endpoints,
            "first_position": 1,
            "stage": _SEARCH,
            "hop_count": 0,
        },
        given=given,
        after=sample,
        max_supersteps=2**62,
        convergence=TypicalLength(20 * math.ceil(source_count / _BATCH_SIZE)),
    )
    if not weighted:
        by_levels = replace(
            request, program=_build_level_program(), identity="betweenness-levels/1"
        )
        result = run_request(graph, by_levels.with_options(options))
        if not result.aggregates["active_count"]:
            return result.select("betweenness")
        parameters = {**request.parameters, "first_position": result.aggregates["first_position"]}
        request = replace(request, parameters=parameters, given=None, after=result)
    return run_request(graph, request.with_options(options))


def _sample_sources(count: int, seed: int, shard: GraphShard) -> Arrays:
    vertices = shard.vertices
    rows = np.random.default_rng(seed).choice(vertices.global_count, count, replace=False)
    rows -= vertices.first_index
    is_owned = (rows >= 0) & (rows < len(vertices.ids))
    positions = np.zeros(len(vertices.ids), np.int64)
    positions[rows[is_owned]] = np.flatnonzero(is_owned) + 1
    return {"position": positions}


def _compute_scales(
    graph: Graph, source_count: int, normalized: bool, endpoints: bool
) -> tuple[float, float]:
    """Return the factors for the path counts of a source, and of any other vertex."""
    endpoint_count = graph.vertex_count - (not endpoints)  # the candidates for one end of a path
    if endpoint_count < 2:
        return 1.0, 1.0
    total = 1 / (endpoint_count - 1) if normalized else endpoint_count / (2 - graph.directed)
    return total / max(1, source_count - (not endpoints)), total / source_count


def _find_sources(vertex: Any, run: Any) -> Any:
    """Return for each source of this batch whether it is `vertex`."""
    if run.source_count == run.vertex_count:
        vertex.position = vertex.number + 1
    return np.arange(_BATCH_SIZE) == vertex.position - run.first_position


def _count_paths(vertex: Any, count: float, run: Any) -> None:
    vertex.betweenness += (run.source_scale if vertex.position else run.scale) * count


@cache
def _build_level_program() -> Program:
    vector = float, _BATCH_SIZE
    return replace(
        _build_dag_program(False),
        state={"distance": (np.int32, _BATCH_SIZE), "path_count": vector, "share": vector}
        | {"position": int, "betweenness": float},
        aggregators={"active_count": (int, "sum"), "first_position": (int, "max")},
        message=vector,
        start=_start_levels,
        send=get_sender(weighted=False),
        default=0.0,
        apply=_visit_level,
        halt=_advance_level,
        output=["betweenness", "position"],
    )


def _start_levels(vertex: Any, run: Any) -> bool:
    if run.stage == _ACCUMULATE:  # nothing has reached the last level
        return _visit_level(vertex, 0.0 * vertex.path_count, run)
    is_source = _find_sources(vertex, run)
    vertex.distance = np.where(is_source, 0, UNREACHED_HOPS)
    vertex.share = vertex.path_count = is_source
    run.totals.active_count += is_source.any()
    return is_source.any()


def _visit_level(vertex: Any, received: Any, run: Any) -> bool:
    """Send the path counts away from the sources, and then (1 + dependency) / path count back."""
    if run.stage == _SEARCH:
        is_on_level = (received > 0) & (vertex.distance == UNREACHED_HOPS)
        if not is_on_level.any():
            return False
        vertex.distance = np.where(is_on_level, run.hop_count, vertex.distance)
        vertex.share = np.where(is_on_level, received, 0.0)
        vertex.path_count += vertex.share
    else:
        is_on_level = vertex.distance == run.hop_count
        if not (is_on_level.any() and (run.hop_count or run.endpoints)):
            return False
        counts = vertex.path_count * received + (run.endpoints and run.hop_count > 0) * 1.0
        _count_paths(vertex, np.where(is_on_level, counts, 0.0).sum(), run)
        vertex.share = np.where(is_on_level, 1 / np.maximum(vertex.path_count, 1) + received, 0.0)
    run.totals.active_count += run.hop_count > 0
    run.totals.first_position = run.first_position
    return run.hop_count > 0


def _advance_level(run: Any) -> bool:
    if run.stage == _SEARCH and run.previous.active_count:
        run.hop_count += 1
        return run.hop_count > _MAX_LEVELS
    if run.hop_count > (run.stage == _SEARCH):  # a search of one hop that finds nothing is complete
        run.stage, run.hop_count = _ACCUMULATE, run.hop_count - 1
        return False
    run.stage, run.hop_count, run.first_position = _SEARCH, 0, run.first_position + _BATCH_SIZE
    return run.first_position > run.source_count


@cache
def _build_dag_program(weighted: bool) -> Program:
    unreached = math.inf if weighted else UNREACHED_HOPS
    distance_type = (float if weighted else np.int32), _BATCH_SIZE
    value_type, count_type = (float, _BATCH_SIZE), (np.int32, _BATCH_SIZE)
    send_search = _send_distances if weighted else _send_path_counts
    apply_search = _update_distances if weighted else _visit_vertex
    extend = _add_weight if weighted else add_hop

    def send_from(vertex: Any, is_sending: Any, run: Any) -> bool:
        vertex.sent_distance = np.where(is_sending, vertex.distance, unreached)
        run.totals.active_count += is_sending.any()
        return is_sending.any()

    def start_stage(vertex: Any, run: Any) -> bool:
        if run.stage == _SEARCH:
            is_source = _find_sources(vertex, run)
            vertex.distance, vertex.value = np.where(is_source, 0, unreached), is_source
        is_reached = vertex.distance < unreached
        if run.stage == _COUNT_SUCCESSORS:
            vertex.path_count = vertex.value
            if (is_reached & ((vertex.value == 0) | (vertex.value > _MAX_PATH_COUNT))).any():
                raise InputError(
                    "betweenness cannot count the shortest paths to a vertex: there are more than "
                    "1e300, or a weight is too small to change a distance"
                )
            vertex.value = 1 / np.maximum(vertex.value, 1)
            if run.endpoints:
                _count_paths(vertex, (is_reached & (vertex.distance > 0)).sum(), run)
        return send_from(vertex, is_reached & (vertex.pending_count == 0), run)

    def send_values(sender: Any, receiver: Any, edge: Any, run: Any) -> Any:
        if run.stage == _SEARCH:
            return send_search(sender, receiver, edge)
        near, far = sender.sent_distance, receiver.distance
        if run.stage >= _COUNT_SUCCESSORS:
            near, far = far, near
        is_on_path = (extend(near, edge) == far) & (near < far)
        if not is_on_path.any():
            return None
        return np.where(is_on_path, sender.value, 0.0), is_on_path.astype(np.int32)

    def update_values(vertex: Any, message: Any, run: Any) -> bool:
        values, counts = message
        if run.stage == _SEARCH:
            return send_from(vertex, apply_search(vertex, values, counts, run), run)
        if run.stage in (_COUNT_PREDECESSORS, _COUNT_SUCCESSORS):
            vertex.pending_count = counts
            return False
        if run.stage == _ACCUMULATE:  # the value is (1 + dependency) / path count
            is_counted = (vertex.distance > 0) | run.endpoints
            _count_paths(vertex, np.where(is_counted, vertex.path_count * values, 0.0).sum(), run)
        vertex.value += values
        vertex.pending_count -= counts
        return send_from(vertex, (counts > 0) & (vertex.pending_count == 0), run)

    return Program(
        name="betweenness",
        vertex_table=False,
        state={
            "distance": distance_type,
            "sent_distance": distance_type,  # unreached for the sources for which it sends nothing
            "value": value_type,
            "path_count": value_type,
            "pending_count": count_type,  # of the neighbors in the DAG that have yet to send
            "position": int,  # among the sources, from 1
            "betweenness": float,
        },
        parameters={"source_scale": float, "scale": float, "endpoints": bool}
        | dict.fromkeys(("source_count", "first_position", "stage", "hop_count"), int),
        aggregators={"active_count": (int, "sum")},
        message=(value_type, count_type),
        direction="both",
        start=start_stage,
        send=send_values,
        superstep_direction=lambda run: "in" if run.stage >= _COUNT_SUCCESSORS else "out",
        merge=_merge_weighted if weighted else "sum",
        apply=update_values,
        repeat=True,
        halt=_build_halt(weighted),
        output=["betweenness"],
    )


def _build_halt(weighted: bool) -> Any:
    def advance_stage(run: Any) -> bool:
        run.hop_count += 1
        if run.previous.active_count:
            return False
        if run.stage == _ACCUMULATE:
            run.stage, run.first_position = _SEARCH, run.first_position + _BATCH_SIZE
        else:
            run.stage = run.stage + 1 if weighted else max(run.stage + 1, _COUNT_SUCCESSORS)
        run.hop_count = 0
        return run.first_position > run.source_count

    return advance_stage


def _add_weight(distances: Any, edge: Any) -> Any:
    return distances + edge.weight


def _send_path_counts(sender: Any, receiver: Any, edge: Any) -> Any:
    is_new = sender.sent_distance + 1 < receiver.distance
    if not is_new.any():
        return None
    return np.where(is_new, sender.value, 0.0), is_new.astype(np.int32)


def _visit_vertex(vertex: Any, path_counts: Any, counts: Any, run: Any) -> Any:
    vertex.distance = np.where(counts > 0, run.hop_count, vertex.distance)
    vertex.value += path_counts
    return counts > 0


def _send_distances(sender: Any, receiver: Any, edge: Any) -> Any:
    """Counts of -1 mark the message as one of distances."""
    distances = sender.sent_distance + edge.weight
    if ((distances == math.inf) & (sender.sent_distance < math.inf)).any():
        raise InputError("a distance exceeds the range of float64; rescale the weights")
    if not (distances < receiver.distance).any():
        return None
    return distances, np.full(_BATCH_SIZE, -1, np.int32)


def _update_distances(vertex: Any, distances: Any, counts: Any, run: Any) -> Any:
    is_shorter = distances < vertex.distance
    vertex.distance = np.minimum(vertex.distance, distances)
    return is_shorter


def _merge_weighted(message: Any, other: Any) -> Any:
    if message[1][0] < 0:
        return np.minimum(message[0], other[0]), message[1]
    return message[0] + other[0], message[1] + other[1]
