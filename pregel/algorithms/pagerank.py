"""PageRank (Brin and Page, 1998), with NetworkX's treatment of dangling rank."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import Any, Literal, Unpack

import numpy as np

from costmodel.frontiers import RandomWalkStats
from pregel.algorithms import anderson, chebyshev
from pregel.algorithms.arguments import check_weights
from pregel.algorithms.incremental import drop_unknown_ids, import_distribution, is_dict_by_id
from pregel.algorithms.power_iteration import (
    Distribution,
    get_iteration_limit,
    get_outflow_getter,
    get_sender,
    normalize_distribution,
)
from pregel.errors import InputError
from pregel.graph import Graph, RunOptions, run_exclusively, run_request
from pregel.operators import query_graph
from pregel.planning.convergence import AggregateSample, ConvergenceModel, SuperstepEstimate
from pregel.program import Program
from pregel.request import RunRequest
from pregel.result import Result
from pregel.worker.graph_shard import GraphShard

_ACCELERATORS = {"anderson": anderson, "chebyshev": chebyshev}


@run_exclusively
def pagerank(
    graph: Graph,
    *,
    damping: float = 0.85,
    tol: float = 1e-6,
    iterations: int | None = None,
    personalization: Distribution | None = None,
    dangling: Distribution | None = None,
    initial: Any = None,
    weighted: bool = True,
    method: Literal["auto", "anderson", "chebyshev", "power"] = "auto",
    **options: Unpack[RunOptions],
) -> Result:
    """Return each vertex's PageRank, as the columns id and pagerank. The ranks sum to 1.

    Parameters
    ----------
    damping
        The probability of following an edge instead of teleporting.
    tol
        Stop once an iteration changes the ranks by less than this in the L1 norm. Unlike
        NetworkX's, it is not multiplied by the vertex count.
    iterations
        Run exactly this many iterations instead.
    personalization
        The relative probability of teleporting to each id. By default, uniform.
    dangling
        How the rank of vertices without out-edges is distributed. By default, as `personalization`.
    initial
        The relative ranks to start from, as a dict, a result, a table or a path. Ids that are not
        in the graph are ignored. By default, uniform.
    weighted
        Whether to use the graph's weights, if it has any.
    method
        "anderson" and "chebyshev" extrapolate from earlier iterations, and need about half as many
        as "power". "auto" takes "chebyshev" if the graph seems symmetric, as that method assumes.
        With `iterations`, `personalization` or a `damping` of 1, the method is always "power".

    Raises
    ------
    InputError
        If a weight is negative, infinite or missing.
    ConvergenceError
        If the ranks still change by `tol` or more after `max_supersteps` iterations.

    Examples
    --------
    >>> with pregel.load([(0, 1), (1, 2)]) as graph:
    ...     pregel.pagerank(graph).top(1)["id"].to_pylist()
    [2]
    """
    request = build_request(
        graph, damping, tol, iterations, personalization, dangling, initial, weighted, method
    )
    return run_request(graph, request.with_options(options))


def build_request(
    graph: Graph,
    damping: float,
    tol: float,
    iterations: int | None,
    personalization: Distribution | None,
    dangling: Distribution | None,
    initial: Any,
    weighted: bool,
    method: str,
) -> RunRequest:
    """Return the run that `pagerank` makes with these arguments."""
    if method not in ("auto", *_ACCELERATORS, "power"):
        raise InputError(f"method must be auto, anderson, chebyshev or power, not {method!r}")
    max_supersteps = get_iteration_limit(damping, tol, iterations)
    weighted = check_weights(graph, weighted)
    # Extrapolation cancels digits, so it needs the lower bound that uniform teleportation gives.
    if not (personalization is iterations is None and 0 < damping < 1):
        method = "power"
    elif method == "auto":
        is_symmetric = not graph.directed or (not weighted and query_graph(graph, _is_balanced))
        method = "chebyshev" if is_symmetric else "anderson"
    accelerator = _ACCELERATORS.get(method)
    if max_supersteps and accelerator:
        max_supersteps *= 2
    after = None
    if is_dict_by_id(initial):
        initial = drop_unknown_ids(graph, initial)
    elif initial is not None:
        initial = after = import_distribution(graph, initial, "pagerank", "initial_share")
    named = {"personalization": personalization, "dangling": dangling, "initial": initial}
    distributions = {name: values for name, values in named.items() if values is not None}
    variants = ("weighted",) * weighted + tuple(distributions) + (method,) * bool(accelerator)
    convergence = GeometricConvergence(damping, tol, accelerator.PASS_RATIO if accelerator else 1)
    return RunRequest(
        program=_build_program(variants, accelerator),
        identity="+".join(("pagerank/1", *variants)),
        parameters={"damping": damping, "tol": tol if iterations is None else 0.0},
        supersteps=iterations,
        max_supersteps=max_supersteps,
        given={
            f"{name}_share": normalize_distribution(name, values)
            for name, values in distributions.items()
            if values is not after
        },
        after=after,
        convergence=convergence if iterations is None else None,
    )


def _is_balanced(shard: GraphShard) -> bool:
    """A collective: whether each in-degree equals the out-degree, as in a symmetric graph."""
    is_balanced = np.array_equal(shard.degrees.incoming, shard.degrees.outgoing)
    return all(shard.context.communicator.all_gather(is_balanced))


@cache
def _build_program(variants: tuple[str, ...], accelerator: ModuleType | None) -> Program:
    # Each variant is chosen outside the functions, so that a vertex stores only what it reads.
    get_outflow = get_outflow_getter("weighted" in variants)
    get_teleport = _get_personalization if "personalization" in variants else _get_uniform
    get_dangling = _get_dangling if "dangling" in variants else get_teleport
    get_initial = _get_initial if "initial" in variants else _get_uniform

    def set_share(vertex: Any, rank: float, run: Any) -> bool:
        outflow = get_outflow(vertex)
        vertex.share = rank / outflow if outflow else 0.0
        run.totals.dangling += 0.0 if outflow else rank
        return True

    def set_rank(vertex: Any, rank: float, run: Any) -> bool:
        vertex.pagerank = rank
        return set_share(vertex, rank, run)

    def compute_rank(vertex: Any, received: float, scale: float, run: Any) -> float:
        received += run.previous.dangling * get_dangling(vertex, run)
        return run.damping * scale * received + (1 - run.damping) * get_teleport(vertex, run)

    def update_rank(vertex: Any, received: float, run: Any) -> bool:
        rank = compute_rank(vertex, received, 1.0, run)
        run.totals.change += abs(rank - vertex.pagerank)
        return set_rank(vertex, rank, run)

    def update_and_extrapolate(vertex: Any, received: float, run: Any) -> bool:
        # The vector that was sent is positive, and `scale` makes its sum 1. So `rank` and `change`
        # are those of a true iteration, however good or bad the extrapolation was.
        scale = 1 / (1 + run.previous.correction)
        rank = compute_rank(vertex, received, scale, run)
        residual = rank - (vertex.pagerank + vertex.correction) * scale
        run.totals.change += abs(residual)
        # Behind the worst case of power iteration, that takes over, and guarantees convergence.
        worst_change = 2 * math.exp(math.log(run.damping) * (run.superstep - 1))
        is_on_schedule = run.previous.change <= worst_change
        update_correction(vertex, rank, rank - vertex.pagerank, residual, is_on_schedule, run)
        vertex.pagerank = rank
        return set_share(vertex, rank + vertex.correction, run)

    program = Program(
        name="pagerank",
        vertex_table=False,
        state={"pagerank": float, "share": float},  # `share` is the rank per unit of out-weight
        parameters={"damping": float, "tol": float},
        aggregators={"dangling": (float, "sum"), "change": (float, "sum")},
        message=float,
        start=lambda vertex, run: set_rank(vertex, get_initial(vertex, run), run),
        send=get_sender("weighted" in variants),
        merge="sum",
        default=0.0,
        apply=update_rank,
        halt=lambda run: run.superstep > 0 and run.previous.change < run.tol,
        output=["pagerank"],
    )
    if accelerator is None:
        return program
    update_correction = accelerator.update_correction
    # The added fields are zero without a history, so a checkpoint of power iteration resumes.
    return replace(
        program,
        state={**program.state, **accelerator.STATE},
        aggregators={**program.aggregators, **accelerator.AGGREGATORS},
        apply=update_and_extrapolate,
    )


def _get_uniform(vertex: Any, run: Any) -> float:
    return 1 / run.vertex_count


def _get_personalization(vertex: Any, run: Any) -> float:
    return vertex.personalization_share


def _get_dangling(vertex: Any, run: Any) -> float:
    return vertex.dangling_share


def _get_initial(vertex: Any, run: Any) -> float:
    return vertex.initial_share


@dataclass(frozen=True)
class GeometricConvergence(ConvergenceModel):
    """The residual shrinks by a constant factor in each iteration."""

    damping: float
    tol: float
    pass_ratio: float  # to power iteration

    def estimate_supersteps(
        self, get_walk_stats: Callable[[], RandomWalkStats]
    ) -> SuperstepEstimate:
        """The factor is small in the well-mixed bulk of a graph, but `damping` in short cycles."""
        walks = get_walk_stats()
        residual = self.damping * walks.first_residual
        bulk_rate = self.damping * math.sqrt(min(1, walks.mean_inverse_degree))
        in_bulk = self._count_iterations(residual, bulk_rate)
        in_cycles = self._count_iterations(
            0.3 * residual * walks.return_probability_squared, self.damping
        )
        return SuperstepEstimate(1 + math.ceil(self.pass_ratio * max(in_bulk, in_cycles)), 1.15)

    def estimate_remaining_supersteps(
        self, earlier: AggregateSample, latest: AggregateSample
    ) -> float | None:
        old, new = (np.max(sample.aggregates.get("change", 0.0)) for sample in (earlier, latest))
        if not (0 < old < math.inf and 0 < new < math.inf):
            return None
        return max(
            1,
            self._count_iterations(
                new, (new / old) ** (1 / (latest.superstep - earlier.superstep))
            ),
        )

    def _count_iterations(self, residual: float, rate: float) -> float:
        if residual <= self.tol or not rate:
            return 0
        return math.log(self.tol / residual) / math.log(min(rate, 0.999))
