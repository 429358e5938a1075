"""The vertex program: power iteration in residual form, on the vertices that the seeds reach.

A vertex sends a step, which is about its residual, instead of its rank. What rounding leaves of a
step stays in the residual and is sent later. So messages can be 32-bit fixed-point numbers, whose
sums are exact in any order, and whose `unit` shrinks with the residual.
"""

from functools import cache
from typing import Any

import numpy as np

from pregel.algorithms.personalized_pagerank.schedule import (
    SCALAR_PARAMETERS,
    SCHEDULE_PARAMETERS,
    VERTEX_PARAMETERS,
)
from pregel.algorithms.power_iteration import get_outflow_getter, get_sender
from pregel.program import Program


@cache
def build_program(length: int, weighted: bool, is_fixed_point: bool) -> Program:
    """Return the program for `length` sets. Its output `rank` is not normalized."""
    rank_type, share_type = (np.float32, np.int32) if is_fixed_point else (np.float64, np.float64)
    get_outflow = get_outflow_getter(weighted)
    round_share = np.rint if is_fixed_point else np.copy

    def get_teleports(vertex: Any, run: Any) -> Any:
        is_seed = (vertex.membership >> np.arange(length, dtype=np.uint64)) & 1
        return is_seed.astype(rank_type) * run.teleports

    def get_scale(vertex: Any) -> Any:
        return share_type(get_outflow(vertex) or 1)

    def set_share(vertex: Any, step_in_units: Any, run: Any) -> None:
        exact_share = step_in_units * (rank_type(1) / rank_type(get_scale(vertex)))
        vertex.share = share = round_share(exact_share).astype(share_type)
        run.totals.sent += share * get_scale(vertex)
        if not get_outflow(vertex):
            run.totals.dangling += share

    def start_at_seeds(vertex: Any, run: Any) -> bool:
        if vertex.membership:
            vertex.rank = vertex.residual = get_teleports(vertex, run)
            set_share(vertex, vertex.residual / run.next_unit, run)
        return vertex.membership != 0

    def update_ranks(vertex: Any, received: Any, run: Any) -> bool:
        last_step = (vertex.share * get_scale(vertex)).astype(rank_type) * run.unit
        inflow = received.astype(rank_type) * (run.unit * rank_type(run.damping))
        if vertex.membership:
            inflow += run.restart * get_teleports(vertex, run)
        residual = vertex.residual - last_step + inflow
        vertex.rank, vertex.residual = vertex.rank + inflow, residual
        run.totals.change += abs(residual)
        if run.measures_shape:
            run.totals.shape_change += abs(residual - run.decay * last_step)
        gain, momentum = run.gain / run.next_unit, run.momentum / run.next_unit
        set_share(vertex, gain * residual + momentum * last_step, run)
        return True

    def halt_or_plan(run: Any) -> bool:
        # Binding would replace a global kernel with a copy in plain Python, which is far slower.
        from pregel.algorithms.personalized_pagerank.schedule import plan_superstep
        from pregel.compiler.debug import get_record

        return plan_superstep(get_record(run), is_fixed_point)

    rank_vector, share_vector = (rank_type, length), (share_type, length)
    float_vector = float, length
    return Program(
        name="personalized-pagerank",
        vertex_table=False,
        # A step is `share` times the vertex's scale times the unit.
        state={"rank": rank_vector, "residual": rank_vector, "share": share_vector},
        parameters=SCALAR_PARAMETERS
        | dict.fromkeys(VERTEX_PARAMETERS, rank_vector)
        | dict.fromkeys(SCHEDULE_PARAMETERS, float_vector),
        aggregators={
            "sent": (share_vector, "sum"),
            "dangling": (share_vector, "sum"),
            "change": (float_vector, "sum"),
            "shape_change": (float_vector, "sum"),
        },
        message=share_vector,
        start=start_at_seeds,
        send=get_sender(weighted),
        merge="sum",
        default=0,
        skip_inactive=True,
        apply=update_ranks,
        halt=halt_or_plan,
        output=["rank"],
    )
