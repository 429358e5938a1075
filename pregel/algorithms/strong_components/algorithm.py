"""Chains the steps of strong components, as Multistep does (Slota, Rajamanickam and Madduri, 2014).

A long chain takes many supersteps, so what a few supersteps leave is solved serially if one worker
can hold it.
"""

from functools import partial
from typing import Unpack

import msgspec
import numpy as np

from costmodel.thresholds import LOW_DEGREE, is_mesh_like
from pregel.algorithms import components
from pregel.algorithms.strong_components.program import PIVOT_SEARCH
from pregel.algorithms.strong_components.serial_solver import fits_one_worker, solve_serially
from pregel.driver.identity import (
    extend_lineage,
    get_empty_lineage,
    get_version_1_step,
    replace_version_1_lineage,
)
from pregel.graph import Graph, RunOptions, get_executor, run_exclusively, run_request
from pregel.layout.interning import KeyTable
from pregel.operators import compute_columns, derive_columns, get_statistics
from pregel.request import RunRequest
from pregel.result import Result
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays, ColumnSpec

_MAX_PARALLEL_SUPERSTEPS = 24  # a small-world graph needs about half as many


@run_exclusively
def strongly_connected_components(
    graph: Graph, *, serial_finish: bool = True, **options: Unpack[RunOptions]
) -> Result:
    """Return each vertex's strongly connected component, as the columns id and component.

    A component's label is its smallest id. In an undirected graph these are the connected
    components.

    Parameters
    ----------
    serial_finish
        Whether one worker, if the graph fits in its memory, may solve what a few supersteps leave,
        and all of a mesh or of a graph with few edges per vertex.

    Examples
    --------
    >>> with pregel.load([(1, 2), (2, 3), (3, 2), (3, 4)]) as graph:
    ...     pregel.strongly_connected_components(graph).to_dict()
    {1: 1, 2: 2, 3: 2, 4: 4}
    """
    if graph.directed and serial_finish and _should_skip_program(graph, options):
        specs = {"component": ColumnSpec("pivot", np.dtype(np.int64), is_vertex=True)}
        lineage = extend_lineage(get_empty_lineage, "strong-components")
        get_steps = partial(_list_version_1_steps, build_request(graph, serial_finish))
        lineage = replace_version_1_lineage(lineage, get_steps)
        return compute_columns(graph, "strong-components", solve_serially, specs, lineage)
    result = run_request(graph, build_request(graph, serial_finish).with_options(options))
    if graph.directed:
        if not result.report.converged:
            result = derive_columns(graph, result, solve_serially, None, "finishing on one worker")
            result.report.runs[-1] = msgspec.structs.replace(result.report.runs[-1], converged=True)
        result = derive_columns(graph, result, _find_smallest_members, None, "labelling groups")
        result = result.select(component="pivot")
    result.report.algorithm = "strong-components"
    return result


def build_request(graph: Graph, serial_finish: bool) -> RunRequest:
    if not graph.directed:
        return components.build_request(graph)
    stats, supersteps = get_statistics(graph), None
    if serial_finish and fits_one_worker(stats):
        supersteps = (
            0 if is_mesh_like(stats.degrees, stats.degree_counts) else _MAX_PARALLEL_SUPERSTEPS
        )
    return RunRequest(
        program=PIVOT_SEARCH,
        identity="strong-components/1",
        parameters={
            "number_mask": (1 << stats.vertex_count.bit_length()) - 1,
            "hub_degree": int(stats.degrees.max(initial=0)),
        },
        supersteps=supersteps,
        allows_partial_state=True,
        repartition=False if supersteps == 0 else None,  # no superstep will traverse an edge
    )


def _should_skip_program(graph: Graph, options: RunOptions) -> bool:
    """Return whether the serial solver alone is fastest, and no option asks for a program's run."""
    stats, executor = get_statistics(graph), get_executor(graph)
    has_few_edges = stats.edge_count <= LOW_DEGREE * stats.vertex_count
    return (
        (has_few_edges or is_mesh_like(stats.degrees, stats.degree_counts))
        and fits_one_worker(stats)
        and executor.checkpoint is executor.planner.options.fixed_partitioner is None
        and not any(options.values())
    )


def _list_version_1_steps(request: RunRequest) -> list[str]:
    """Return the steps by which version 1 made the result, if any supersteps it ran sufficed."""
    search = get_version_1_step(
        request.program, request.identity, request.parameters, request.supersteps
    )
    finish = [] if request.supersteps else ["finishing on one worker"]
    return [search, *finish, "labelling groups", "select {'component': 'pivot'}"]


def _find_smallest_members(shard: GraphShard, arrays: Arrays) -> Arrays:
    """A collective that returns, for each vertex, the smallest one that has the same pivot."""
    communicator, vertices = shard.context.communicator, shard.vertices
    smallest, pivots = vertices.global_indices, arrays["pivot"]
    rows = np.flatnonzero(pivots != smallest)
    distinct_pivots = KeyTable()  # one request for each, since most vertices share a few pivots
    codes = distinct_pivots.intern(pivots[rows])
    local_minima = np.full(len(distinct_pivots.keys), vertices.global_count)
    np.minimum.at(local_minima, codes, smallest[rows])
    index = vertices.build_index(communicator, distinct_pivots.keys)
    np.minimum.at(smallest, index.requested, index.plan.send(communicator, local_minima))
    smallest[rows] = index.gather(communicator, smallest).take(codes)
    return {"pivot": smallest}
