"""The modularity of a labeling (Newman and Girvan, 2004; directed: Leicht and Newman, 2008)."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pregel.algorithms.arguments import check_weights, convert_ids
from pregel.algorithms.leiden.algorithm import check_resolution
from pregel.errors import InputError
from pregel.graph import Graph, run_exclusively
from pregel.layout.counting_sort import concatenate_arrays
from pregel.operators import get_statistics, query_graph
from pregel.result import Result, get_value_names
from pregel.worker.graph_shard import GraphShard
from pregel.worker.transformations import contract_vertices

_LABEL_COLUMN = "modularity label"


@run_exclusively
def modularity(
    graph: Graph,
    labels: Result | Mapping[Any, Any] | str,
    *,
    resolution: float = 1.0,
    weighted: bool = True,
) -> float:
    """Return the fraction of the weight that lies within communities, less its expected value.

    The expectation is over random graphs with the same degrees, as in NetworkX. Without edges, the
    modularity is 0.

    Parameters
    ----------
    labels
        Each vertex's community: a result's first value column, a dict by id, or the name of a
        vertex column.
    resolution
        The factor of the expected value.
    weighted
        Whether to use the graph's weights, if it has any. They must not be negative.

    Examples
    --------
    >>> with pregel.load([(0, 1), (2, 3)], directed=False) as graph:
    ...     pregel.modularity(graph, {0: "a", 1: "a", 2: "b", 3: "b"})
    0.5
    """
    arguments = check_resolution(resolution), check_weights(graph, weighted)
    if isinstance(labels, str) and labels in get_statistics(graph).vertex_types:
        return query_graph(graph, _compute_modularity, labels, *arguments)
    if isinstance(labels, Result):
        table = labels.select(**{_LABEL_COLUMN: get_value_names(labels)[0]})
    elif isinstance(labels, Mapping):
        ids = convert_ids(graph, "labels", list(labels))
        codes = {label: code for code, label in enumerate(set(labels.values()))}
        column = np.array([codes[label] for label in labels.values()], np.int64)
        table = pa.table({"id": ids, _LABEL_COLUMN: column})
    else:
        raise InputError(
            f"labels must be a result, a dict or the name of a vertex column, not {labels!r}"
        )
    with graph.join_vertices(table) as labeled:
        return query_graph(labeled, _compute_modularity, _LABEL_COLUMN, *arguments)


def _compute_modularity(shard: GraphShard, name: str, resolution: float, weighted: bool) -> float:
    if not weighted:
        shard = replace(shard, schema=replace(shard.schema, edge_types={}))
    communicator, communities = shard.context.communicator, contract_vertices(shard, name)
    chunks = communities.get_edge_chunks()
    src = concatenate_arrays([chunk.global_indices[chunk.src] for chunk in chunks])
    dst = concatenate_arrays([chunk.global_indices[chunk.dst] for chunk in chunks])
    weights = concatenate_arrays([chunk.values["weight"] for chunk in chunks], np.float64)
    with np.errstate(over="ignore"):
        total = np.sum(communicator.all_gather(weights.sum()))
    if total == math.inf:
        raise InputError("the weights sum beyond the range of float64; rescale them")
    if not total:
        return 0.0
    outgoing, incoming = (
        communities.vertices.build_index(communicator, side).scatter_add(
            communicator, weights / total
        )
        for side in (src, dst)
    )
    expected = outgoing * incoming if shard.schema.directed else ((outgoing + incoming) / 2) ** 2
    local_part = weights[src == dst].sum() / total - resolution * expected.sum()
    return math.fsum(communicator.all_gather(local_part))
