"""Distances and shortest paths from one vertex or several."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from pregel.algorithms import path_programs
from pregel.algorithms.arguments import check_weights, list_ids
from pregel.errors import InputError
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.layout.id_codec import SIDE_NAMES
from pregel.operators import derive_columns, get_statistics, reduce_columns
from pregel.program import Direction, Program
from pregel.request import RunRequest
from pregel.result import Result
from pregel.validation import check_count
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays


@run_exclusively
def bfs(
    graph: Graph,
    source: Any,
    *,
    direction: Direction = "out",
    max_depth: int | None = None,
    target: Any = None,
    predecessors: bool = False,
    **options: Unpack[RunOptions],
) -> Result:
    """Return the fewest edges from `source` to each vertex, as the columns id and distance.

    The distance is null where there is no path.

    Parameters
    ----------
    source
        An id, or a list of ids, of which each vertex's nearest one counts.
    direction
        With "in", distances are to `source`. With "both", direction is ignored.
    max_depth
        Stop at this distance. Farther vertices get null.
    target
        Stop at the distance of this id. Farther vertices get null.
    predecessors
        Add the column `predecessor`: the smallest id that precedes the vertex on a shortest path.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2), (3, 0)]) as graph:
    ...     pregel.bfs(graph, 0).to_dict()
    {0: 0, 1: 1, 2: 2, 3: None}
    """
    request = build_bfs_request(graph, source, direction, max_depth, target)
    result = _run_search(graph, request.with_options(options), path_programs.UNREACHED)
    if not predecessors:
        return result
    hop_counts = result.select(hop_count="distance")
    program = replace(path_programs.PREDECESSORS, direction=direction)
    return _add_column(graph, result, program, "predecessors/1", options, after=hop_counts)


@run_exclusively
def shortest_paths(
    graph: Graph,
    source: Any,
    *,
    direction: Direction = "out",
    max_distance: float | None = None,
    target: Any = None,
    predecessors: bool = False,
    **options: Unpack[RunOptions],
) -> Result:
    """Return the minimum total weight from `source` to each vertex, as the columns id and distance.

    Like `bfs`, but with the graph's weights, and with `max_distance` as the limit. Without weights,
    each edge weighs 1. Predecessors follow the shortest paths that have the fewest edges.

    Raises
    ------
    InputError
        If a weight is negative, infinite or missing, or if a distance overflows float64.
    """
    sources = _list_sources(graph, source)
    request = build_shortest_paths_request(graph, sources, direction, max_distance, target)
    result = _run_search(graph, request.with_options(options), math.inf)
    if "weight" in graph.edge_values:
        reduce_columns(graph, result, check_distances)
    if not predecessors:
        return result
    program = replace(path_programs.TIGHT_HOP_COUNTS, direction=direction)
    given = _mark_sources(sources)
    result = _add_column(graph, result, program, "sssp-hops/1", options, after=result, given=given)
    program = replace(path_programs.WEIGHTED_PREDECESSORS, direction=direction)
    result = _add_column(graph, result, program, "predecessors/1+weighted", options, after=result)
    return result.select("distance", "predecessor")


@run_exclusively
def find_path(
    graph: Graph,
    source: Any,
    target: Any,
    *,
    direction: Direction = "out",
    weighted: bool = True,
    **options: Unpack[RunOptions],
) -> list[Any] | None:
    """Return the ids on a shortest path from `source` to `target`, or None if there is no path.

    The path follows the predecessors of `shortest_paths` or, without weights or `weighted`, those
    of `bfs`. In a bipartite graph its elements are (side, id).

    Examples
    --------
    >>> with pregel.load([("a", "b"), ("b", "c"), ("c", "a")]) as graph:
    ...     pregel.find_path(graph, "b", "a")
    ['b', 'c', 'a']
    """
    if target is None:
        raise InputError("the target must be a vertex's id, not None")
    search = shortest_paths if weighted and "weight" in graph.edge_values else bfs
    sources = _list_sources(graph, source)
    result = search(
        graph, sources, direction=direction, target=target, predecessors=True, **options
    )
    return reduce_columns(graph, result, partial(_trace_path, sources, target))


def build_bfs_request(
    graph: Graph,
    source: Any,
    direction: Direction,
    max_depth: int | None = None,
    target: Any = None,
) -> RunRequest:
    """Return the search that `bfs` runs with these arguments."""
    limit = check_count("max_depth", max_depth, 0)
    return _build_search_request(graph, path_programs.BFS, source, direction, limit, target)


def build_shortest_paths_request(
    graph: Graph,
    source: Any,
    direction: Direction,
    max_distance: float | None = None,
    target: Any = None,
) -> RunRequest:
    """Return the search that `shortest_paths` runs with these arguments."""
    if not (max_distance is None or (isinstance(max_distance, numbers.Real) and max_distance >= 0)):
        raise InputError(f"max_distance must be a number of at least 0, not {max_distance!r}")
    check_weights(graph)
    programs = path_programs.SHORTEST_PATHS
    return _build_search_request(graph, programs, source, direction, max_distance, target)


def _build_search_request(
    graph: Graph,
    programs: tuple[Program, Program],
    source: Any,
    direction: Direction,
    limit: float | None,
    target: Any,
) -> RunRequest:
    """Choose between `programs`: a complete search from one source, and the bounded search."""
    sources = _list_sources(graph, source)
    if len(sources) == 1 and limit is None and target is None:
        program = programs[0] if direction == "out" else replace(programs[0], direction=direction)
        identity = f"{program.name}/1"
        return RunRequest(program=program, identity=identity, parameters={"source": sources[0]})
    program = replace(programs[1], direction=direction)
    unlimited = program.missing["distance"]
    return RunRequest(
        program=program,
        identity=f"{program.name}/1+bounded",
        parameters={
            "target": target,
            "limit": unlimited if limit is None else min(limit, unlimited),
        },
        given=_mark_sources(sources),
    )


def _list_sources(graph: Graph, source: Any) -> list[Any]:
    """Return `source`, which is one id or a collection of them, as a list."""
    is_composite = pa.types.is_struct(get_statistics(graph).id_types[0])
    is_single = isinstance(source, str | bytes) or not isinstance(source, Iterable)
    if is_single or (is_composite and isinstance(source, tuple | dict)):
        source = [source]
    return list_ids(graph, "source", list(source) if isinstance(source, Mapping) else source)


def _mark_sources(sources: list[Any]) -> dict[str, dict[Any, bool]]:
    return {"is_source": dict.fromkeys(sources, True)}


def _run_search(graph: Graph, request: RunRequest, unreached: float) -> Result:
    result = run_request(graph, request)
    if (target := request.parameters.get("target")) is None:
        return result
    # Which farther vertices were reached before the target depends on the layout.
    derive = partial(_discard_farther_distances, target, unreached)
    return derive_columns(graph, result, derive, activity="stopping at the target")


def _add_column(
    graph: Graph,
    result: Result,
    program: Program,
    identity: str,
    options: RunOptions,
    **inputs: Any,
) -> Result:
    """Return `result` with the output of `program`, whose report continues that of `result`."""
    request = RunRequest(program=program, identity=identity).with_options({**options, **inputs})
    joined = result.join(run_request(graph, request))
    joined.report.algorithm = result.report.algorithm
    return joined


def _discard_farther_distances(
    target: Any, unreached: float, shard: GraphShard, arrays: Arrays
) -> Arrays:
    communicator, vertices = shard.context.communicator, shard.vertices
    index = vertices.build_index(communicator, vertices.find_global_indices(communicator, [target]))
    is_farther = arrays["distance"] > index.gather(communicator, arrays["distance"])[0]
    return {"distance": np.where(is_farther, unreached, arrays["distance"])}


def _trace_path(
    sources: list[Any], target: Any, shard: GraphShard, arrays: Arrays
) -> list[Any] | None:
    """A collective in which workers take turns to follow the predecessors that they own."""
    communicator, vertices = shard.context.communicator, shard.vertices
    indices = vertices.find_global_indices(communicator, [target, *sources]).tolist()
    path, predecessors = indices[:1], arrays["predecessor"]
    while (vertex := path[-1]) >= 0:
        segment = []
        while 0 <= (row := vertex - vertices.first_index) < len(predecessors):
            segment.append(vertex := int(predecessors[row]))
        path += chain(*communicator.all_gather(segment))
    if path[-2] not in indices[1:]:
        return None
    stored_ids = vertices.gather_ids(communicator, np.array(path[-2::-1]))
    ids = vertices.decode_ids(stored_ids)
    sides = [SIDE_NAMES[side] for side in vertices.codec.get_sides(stored_ids)]
    return list(zip(sides, ids, strict=True)) if vertices.codec.is_bipartite else ids


def check_distances(shard: GraphShard, arrays: Arrays) -> None:
    """A collective that raises InputError if a distance in `arrays` has overflowed."""
    has_overflowed = any((array == path_programs.MAX_DISTANCE).any() for array in arrays.values())
    if any(shard.context.communicator.all_gather(has_overflowed)):
        raise InputError("a distance exceeds the range of float64; rescale the weights")
