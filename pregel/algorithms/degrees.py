"""Degrees, which were counted when the graph was loaded."""

import numpy as np

from pregel.driver.identity import extend_lineage, get_empty_lineage
from pregel.graph import Graph
from pregel.layout.csr import FORWARD_ONLY
from pregel.operators import compute_columns
from pregel.result import Result
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays, ColumnSpec
from pregel.worker.vertex_columns import compute_built_in_column

_COLUMN_NAMES = "in_degree", "out_degree"


def degrees(graph: Graph) -> Result:
    """Return each vertex's edge counts, as the columns id, in_degree and out_degree.

    Parallel edges and self-loops count. In an undirected graph both columns have the same value,
    and a self-loop counts once.

    Examples
    --------
    >>> with pregel.load([(0, 1), (0, 2)]) as graph:
    ...     pregel.degrees(graph).to_dict()[0]
    {'in_degree': 0, 'out_degree': 2}
    """
    specs = {name: ColumnSpec(name, np.dtype(np.int64)) for name in _COLUMN_NAMES}
    lineage = extend_lineage(get_empty_lineage, "degrees")
    return compute_columns(graph, "degrees", _get_degree_columns, specs, lineage)


def _get_degree_columns(shard: GraphShard) -> Arrays:
    return {name: compute_built_in_column(shard, name, FORWARD_ONLY) for name in _COLUMN_NAMES}
