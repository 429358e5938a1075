"""Scales the columns of a result to unit norm."""

import math
from functools import partial

import numpy as np

from pregel.graph import Graph
from pregel.operators import derive_columns
from pregel.result import Result
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays, ColumnSpec


def normalize_columns(
    graph: Graph, result: Result, order: int, *, is_nonnegative: bool, **fields: str
) -> Result:
    """Return each of `fields`, under its keyword, with an L1 or L2 norm of 1 unless it is zero.

    With `is_nonnegative`, negative values are the residue of extrapolation, and become 0.
    """
    specs = {name: ColumnSpec(field, np.dtype(float)) for name, field in fields.items()}
    return derive_columns(graph, result, partial(_normalize, order, is_nonnegative), specs)


def _normalize(order: int, is_nonnegative: bool, shard: GraphShard, arrays: Arrays) -> Arrays:
    all_gather, normalized = shard.context.communicator.all_gather, {}
    for name, column in arrays.items():
        values = np.maximum(column, 0) if is_nonnegative else column.copy()
        values /= max(all_gather(abs(values).max(initial=0))) or 1  # so that no square overflows
        values /= math.fsum(all_gather((abs(values) ** order).sum())) ** (1 / order) or 1
        normalized[name] = values
    return normalized
