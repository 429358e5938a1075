"""Forks a graph, so that a tool can partition it and run on it without changing it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pregel.driver.graph_handle import GraphHandle
from pregel.execution import GraphExecutor
from pregel.graph import Graph, get_executor
from pregel.planning.planner import Planner


def fork_graph(
    graph: Graph,
    build_executor: Callable[[GraphHandle, Planner], GraphExecutor] = GraphExecutor,
    **option_changes: Any,
) -> Graph:
    """Return `graph` with its own layout and planner, whose `PlannerOptions` have these changes.

    The fork shares the workers and the edges, and must not be closed.
    """
    executor = get_executor(graph)
    handle = executor.graph.cluster.run_with_recovery(executor.graph.fork)
    planner = Planner(handle, replace(executor.planner.options, **option_changes))
    return Graph(build_executor(handle, planner), graph._read_options)
