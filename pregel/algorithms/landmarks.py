"""Distances from many vertices in one run, by Bellman-Ford relaxation of a vector of them.

That is faster only if the vector is full, and the searches reach a vertex at about the same time,
as they do through hubs. Other landmarks get one search each.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Unpack

import numpy as np

from pregel.algorithms.arguments import check_weights, list_ids
from pregel.algorithms.batching import split_vectors
from pregel.algorithms.path_programs import MAX_DISTANCE
from pregel.algorithms.paths import (
    bfs,
    build_bfs_request,
    build_shortest_paths_request,
    check_distances,
    shortest_paths,
)
from pregel.driver.identity import get_version_1_step
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.operators import derive_columns, get_statistics
from pregel.program import Direction, Program, Vertex
from pregel.request import RunRequest
from pregel.result import Result
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays, ColumnSpec

UNREACHED_HOPS = 2**31 - 2  # one more still fits in int32
_BATCH_SIZES = 16, 32, 64


@run_exclusively
def landmark_distances(
    graph: Graph,
    landmarks: Iterable[Any],
    *,
    direction: Direction = "out",
    weighted: bool = False,
    **options: Unpack[RunOptions],
) -> Result:
    """Return the distances from several vertices, as id and a column distance_ID for each.

    These are the distances of `bfs` or, if `weighted`, of `shortest_paths`. With `direction="in"`
    they are the distances to the landmarks, as in GraphX. In a graph with hubs, one run covers
    16, 32 or 64 landmarks.

    Examples
    --------
    >>> with pregel.load([("a", "b"), ("b", "c")]) as graph:
    ...     pregel.landmark_distances(graph, ["a", "c"]).to_dict()["b"]
    {'distance_a': 1, 'distance_c': None}
    """
    sources = {f"distance_{id_}": id_ for id_ in list_ids(graph, "landmarks", landmarks)}
    check_weights(graph, weighted)
    dtype, unreached = (np.float64, math.inf) if weighted else (np.int64, UNREACHED_HOPS)

    def search_from(names: list[str], after: Result | None) -> Result:
        if len(names) == 1:
            search: Any = shortest_paths if weighted else bfs
            found = search(graph, [sources[names[0]]], direction=direction, after=after, **options)
            return found.select(**{names[0]: "distance"})
        request = RunRequest(
            program=replace(_build_program(len(names), weighted), direction=direction),
            identity=f"landmarks/1+{len(names)}" + "+weighted" * weighted,
            parameters={"sources": [sources[name] for name in names]},
            after=after,
            replaced_steps=partial(_list_version_1_steps, graph, sources, direction, weighted),
        )
        return derive_columns(
            graph,
            run_request(graph, request.with_options(options)),
            partial(_split_distances, names, np.dtype(dtype)),
            {name: ColumnSpec(name, np.dtype(dtype), missing=unreached) for name in names},
        )

    result: Any = None
    remaining = list(sources)
    while remaining:
        count = _choose_batch_size(graph, len(remaining))
        distances, remaining = search_from(remaining[:count], result), remaining[count:]
        result = distances if result is None else result.join(distances)
    result.report.algorithm = "landmarks"
    return result


def _choose_batch_size(graph: Graph, landmark_count: int) -> int:
    has_hubs = get_statistics(graph).degrees.max(initial=0) >= math.sqrt(graph.vertex_count)
    return max((size for size in _BATCH_SIZES if has_hubs and size <= landmark_count), default=1)


@cache
def _build_program(length: int, weighted: bool) -> Program:
    """Return the search whose state is a vector of `length` distances."""
    vector = (float if weighted else np.int32), length
    unreached = math.inf if weighted else UNREACHED_HOPS
    extend = _add_weight if weighted else add_hop

    def start_search(vertex: Any, run: Any) -> bool:
        is_source = run.sources == vertex.number
        vertex.distances = np.where(is_source, 0, unreached)
        return is_source.any()

    def send_distances(sender: Any, receiver: Any, edge: Any, run: Any) -> Any:
        distances = extend(sender.distances, edge)
        return distances if (distances < receiver.distances).any() else None

    def update_distances(vertex: Any, distances: Any, run: Any) -> bool:
        is_shorter = distances < vertex.distances
        if not is_shorter.any():
            return False
        vertex.nearest_change = np.where(is_shorter, distances, unreached).min()
        vertex.distances = np.minimum(vertex.distances, distances)
        return True

    return Program(
        name="landmarks",
        vertex_table=False,
        state={"distances": vector, "nearest_change": vector[0]},
        parameters={"sources": (Vertex, length)},
        message=vector,
        start=start_search,
        send=send_distances,
        merge="min",
        apply=update_distances,
        monotone=True,
        priority=lambda vertex, run: vertex.nearest_change,
        output=["distances"],
    )


def add_hop(distances: Any, edge: Any) -> Any:
    """Program helper: return the hop counts `distances` after one more edge."""
    return distances + 1


def _add_weight(distances: Any, edge: Any) -> Any:
    return np.maximum(distances, np.minimum(distances + edge.weight, MAX_DISTANCE))


def _split_distances(
    names: Sequence[str], dtype: np.dtype, shard: GraphShard, arrays: Arrays
) -> Arrays:
    columns = split_vectors(shard.context, arrays["distances"], len(names), dtype)
    if dtype.kind == "f":
        check_distances(shard, arrays)
    return dict(zip(names, columns, strict=True))


def _list_version_1_steps(
    graph: Graph, sources: dict[str, Any], direction: Direction, weighted: bool
) -> list[str]:
    """Return the lineage under which version 1 checkpoints hold one search for each landmark."""
    build_request = build_shortest_paths_request if weighted else build_bfs_request
    search = build_request(graph, next(iter(sources.values())), direction)
    return [
        step
        for name, source in sources.items()
        for step in (
            get_version_1_step(search.program, search.identity, {"source": source}),
            f"select { ({name: 'distance'}) }",
        )
    ]
