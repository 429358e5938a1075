"""Sums a user's function over the triangles at each vertex."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pregel.algorithms.triangles.enumeration import (
    BoundCorner,
    check_corner_types,
    get_orientation_stats,
    sum_over_triangles,
)
from pregel.compiler.binding import digest_functions
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.identity import Lineage
from pregel.errors import InputError
from pregel.graph import Graph, run_exclusively
from pregel.layout.statistics import LayoutStats
from pregel.operators import run_operator
from pregel.program import Function, check_signature, resolve_dtype
from pregel.result import Result
from pregel.worker.result_tables import ColumnSpec
from pregel.worker.worker import Reference
from pregel_jit.function_copy import copy_with_helpers

type Finish = Callable[[np.ndarray, np.ndarray], np.ndarray]


@run_exclusively
def aggregate_triangles(
    graph: Graph,
    corner: Function,
    *,
    total: Any = float,
    weighted: bool = False,
    name: str = "total",
    debug: bool = False,
) -> Result:
    """Sum a function over the triangles at each vertex, as the columns id, `name` and neighbors.

    Direction, self-loops and parallel edges are ignored, also in counting neighbors.

    Parameters
    ----------
    corner
        `corner(left, right, opposite)` receives the values of the two sides that meet at the
        vertex, in no particular order, and of the third side. It is compiled, as a program is.
    total
        The type that it returns.
    weighted
        A side's value is then the sum of the weights between its endpoints. Otherwise it is 1, or
        2 if the graph is directed and has edges in both directions.
    debug
        Run `corner` as plain Python.

    Examples
    --------
    >>> with pregel.load([(0, 1, 2.0), (1, 2, 3.0), (2, 0, 5.0)], weight=3) as graph:
    ...     opposite = pregel.aggregate_triangles(graph, lambda a, b, c: c, weighted=True)
    ...     opposite.select("total").to_dict()
    {0: 3.0, 1: 5.0, 2: 2.0}
    """
    check_signature("corner", corner, "left, right, opposite")
    if name in ("id", "neighbors"):
        raise InputError(f"name={name!r} is already a column of the result; choose another")
    if weighted:
        if "weight" not in graph.edge_values:
            raise InputError(
                "weighted=True needs weights; name their column with weight (--weight)"
            )
        graph.check_edge_values()
    bound = bind_corner(corner, resolve_dtype(total, "total"), weighted, debug)
    return run_triangle_sum(
        graph, name, bound, lambda version: [bound.digest, digest_functions({}, None)]
    )


def bind_corner(
    corner: Function, total_type: np.dtype, weighted: bool = False, debug: bool = False
) -> BoundCorner:
    digest = digest_functions({"corner": corner}, total_type, weighted, debug)
    function = copy_with_helpers(corner, f"corner_{digest}", copy_arrays=not debug)
    return BoundCorner(function, total_type, weighted, debug, digest)


def run_triangle_sum(
    graph: Graph, name: str, bound: BoundCorner, lineage: Lineage, finish: Finish | None = None
) -> Result:
    """Return the columns `name` and neighbors. `finish` maps both to floats for `name`."""

    def store_sums(handle: GraphHandle) -> tuple[Reference, LayoutStats]:
        cluster, shard = handle.cluster, handle.get_shard()
        cluster.call(check_corner_types, bound)
        with cluster.ledger.time_stage("partition", "ordering edges by degree"):
            layout = cluster.call(get_orientation_stats, shard, bound.weighted)[0]
        with cluster.ledger.time_stage("compute", "finding triangles"):
            return cluster.store(sum_over_triangles, shard, bound, finish), layout

    specs = {
        name: ColumnSpec("total", np.dtype(np.float64) if finish else bound.total_type),
        "neighbors": ColumnSpec("neighbors", np.dtype(np.int64)),
    }
    return run_operator(graph, name, store_sums, specs, lineage)
