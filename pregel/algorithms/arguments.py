"""Checks of the arguments that several algorithms take."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from pregel.errors import InputError
from pregel.graph import Graph
from pregel.operators import get_statistics


def check_weights(graph: Graph, weighted: bool = True, minimum: float = 0) -> bool:
    """Return whether to use weights. Raise InputError unless all are finite, from `minimum` up."""
    if weighted := weighted and "weight" in graph.edge_values:
        graph.check_edge_values(minimum=minimum)
    return weighted


def list_ids(graph: Graph, name: str, ids: Any, *, may_be_empty: bool = False) -> list[Any]:
    """Return the distinct elements of the collection `ids`, with a tuple for each composite id.

    Raises InputError, which names the parameter `name`, if they cannot be ids of `graph`.
    """
    if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable):
        raise InputError(f"{name} must be a list of ids, not {ids!r}")
    id_type = get_statistics(graph).id_types[0]
    fields = id_type.names if pa.types.is_struct(id_type) else None

    def convert_id(vertex: Any) -> Hashable:
        if fields and isinstance(vertex, Mapping) and set(vertex) == set(fields):
            return tuple(vertex[field] for field in fields)
        if vertex is None or not isinstance(vertex, Hashable):
            raise InputError(f"{name} must hold the ids of vertices, not {vertex!r}")
        return vertex

    ids = ids.to_pylist() if isinstance(ids, pa.Array | pa.ChunkedArray) else ids
    if not ((distinct := list(dict.fromkeys(map(convert_id, ids)))) or may_be_empty):
        raise InputError(f"{name} is empty; give at least one id")
    return distinct


def convert_ids(graph: Graph, name: str, ids: list[Any]) -> pa.Array:
    """Return the `ids` from the dict argument `name` as an array, or raise InputError."""
    if graph.bipartite:
        raise InputError(f"for a bipartite graph, {name} cannot be a dict; pass a result")
    id_type = get_statistics(graph).id_types[0]
    try:
        return _build_id_array(ids, id_type)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"the ids in {name} must all be like the graph's {id_type}") from None


def _build_id_array(values: list[Any], id_type: pa.DataType) -> pa.Array:
    if not values:
        return pa.nulls(0, id_type)
    if pa.types.is_struct(id_type):
        fields = zip(zip(*values, strict=True), id_type, strict=True)
        arrays = [_build_id_array(list(column), field.type) for column, field in fields]
        return pa.StructArray.from_arrays(arrays, id_type.names)
    is_unsigned = isinstance(values[0], int | np.integer) and max(values) >= 2**63
    return pa.array(values, pa.uint64() if is_unsigned else None)
