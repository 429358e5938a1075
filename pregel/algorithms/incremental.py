"""Starts a run from an earlier result, given as a dict, a result, a table or a path."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from pregel.algorithms.arguments import convert_ids
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.keyed_tables import KeyedTable, has_typed_ids, open_label_table
from pregel.driver.transformations import Transformation
from pregel.errors import InputError
from pregel.graph import Graph, derive_graph, get_executor
from pregel.io.ids import parse_canonical_integers
from pregel.io.source import get_numpy_dtype
from pregel.layout.build.ingest import VertexBatch
from pregel.layout.build.numbering import number_vertices
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.id_codec import IdCodec
from pregel.layout.id_matching import align_rows, split_id_column
from pregel.layout.ids import build_table, take_ids, to_numpy_array
from pregel.layout.ranking import rank_distinct
from pregel.layout.vertex_table import VertexTable
from pregel.operators import run_operator
from pregel.result import Result, get_id_codec, to_keyed_table
from pregel.worker.graph_shard import GraphShard
from pregel.worker.result_tables import Arrays, ColumnSpec
from pregel.worker.shard_loading import renumber_chunks, split_into_batches
from pregel.worker.table_operations import compute_checksum
from pregel.worker.worker import Reference


def is_dict_by_id(initial: object) -> bool:
    """Return whether `initial` maps ids to values, unlike a dict of columns."""
    return isinstance(initial, Mapping) and not isinstance(
        initial.get("id"), list | np.ndarray | pa.Array | pa.ChunkedArray
    )


def drop_unknown_ids(graph: Graph, values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the items of `values` whose keys are ids of `graph`."""
    handle = get_executor(graph).graph
    indices = handle.cluster.run_with_recovery(
        lambda: handle.cluster.call(_search_ids, handle.get_shard(), list(values))[0]
    )
    if not (is_known := indices >= 0).any():
        raise InputError("initial has no id of this graph")
    return {key: values[key] for key, known in zip(values, is_known, strict=True) if known}


def import_distribution(graph: Graph, initial: Any, column: str, name: str) -> Result:
    """Return the column `name`: the `column` of `initial`, or its only one, scaled to sum to 1.

    `initial` is a result, a table or a path. A vertex that it lacks gets 0.
    """
    handle = get_executor(graph).graph
    cluster = handle.cluster
    table = to_keyed_table(initial, cluster, IdCodec(handle.stats.id_types))
    column = _choose_column(table, column)

    def store_distribution(handle: GraphHandle) -> tuple[Reference, None]:
        with cluster.ledger.time_stage("load", "reading the initial values"):
            arguments = handle.get_shard(), table.rows.store(cluster), column, name
            return cluster.store(_align_distribution, *arguments), None

    @cache
    def get_lineage(version: int) -> list[str]:
        def checksum_table() -> int:
            arguments = handle.get_shard(), table.rows.store(cluster), column
            return cluster.call(_checksum_column, *arguments)[0]

        return [f"initial {cluster.run_with_recovery(checksum_table):016x}"]

    specs = {name: ColumnSpec(name, np.dtype(np.float64))}
    return run_operator(graph, "initial", store_distribution, specs, get_lineage, paths=table.paths)


def link_components(graph: Graph, initial: Any) -> Graph:
    """Return `graph` without its columns, and with an edge from each id of `initial` to its label.

    These edges connect exactly what the edges behind `initial` did.
    """
    handle = get_executor(graph).graph
    codec = IdCodec(handle.stats.id_types)
    # Ids that were read from text are integers only by accident of this file's content.
    checks_types = bool(graph.vertex_count) and all(has_typed_ids(s.edges) for s in handle.sources)
    if is_dict_by_id(initial):
        initial = _convert_labels(graph, initial)
    if isinstance(initial, Result):
        own_codec = get_id_codec(initial)
        if own_codec.is_bipartite and not codec.is_bipartite:
            raise InputError("initial is a result of a bipartite graph, and this graph is not one")
        labels = initial.select("component")
        table = to_keyed_table(labels, handle.cluster, codec if checks_types else own_codec)
    else:
        table = open_label_table(initial, handle.cluster, codec, "component", checks_types)
    if codec.is_bipartite and "component_side" not in table.value_names:
        raise InputError(
            "initial must have the rows of both sides of a bipartite graph, since new items may "
            "share old buckets; compute it without buckets=True"
        )
    return derive_graph(
        graph, Transformation("adding the initial components", _link_labels, table=table)
    )


def _choose_column(table: KeyedTable, column: str) -> str:
    if column not in table.value_names and len(table.value_names) != 1:
        names = ", ".join(table.value_names) or "none"
        raise InputError(
            f"initial needs a column {column!r}, or only one beside id; it has {names}"
        )
    return column if column in table.value_names else table.value_names[0]


def _search_ids(shard: GraphShard, ids: list[Any]) -> np.ndarray:
    return shard.vertices.search_global_indices(shard.context.communicator, ids)


def _checksum_column(shard: GraphShard, table: pa.Table, column: str) -> int:
    key_names = ["id", *["side"] * ("side" in table.column_names)]
    return compute_checksum(shard.context, table.select([*key_names, column]))


def _align_distribution(shard: GraphShard, table: pa.Table, column: str, name: str) -> Arrays:
    communicator, vertices = shard.context.communicator, shard.vertices
    if get_numpy_dtype(table[column].type) is None:
        raise InputError(f"the column {column!r} of initial is {table[column].type}, not numeric")
    table = table.select([n for n in table.column_names if n in ("id", "side", column)])
    columns, is_listed = align_rows(communicator, vertices.codec, vertices.ids, table)
    numbers = columns[column].cast(pa.float64(), safe=False)
    values = np.where(to_numpy_array(numbers.is_valid()), to_numpy_array(numbers), np.nan)
    values[~is_listed] = 0
    if len(rows := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        [vertex] = vertices.decode_ids(take_ids(vertices.ids, rows[:1]))
        raise InputError(
            f"the initial value of {vertex!r} is {values[rows[0]]}; it must be finite and at "
            "least 0"
        )
    if not (maximum := max(communicator.all_gather(values.max(initial=0)))):
        raise InputError("the initial value must be above 0 for some vertex of this graph")
    values /= maximum
    return {name: values / sum(communicator.all_gather(values.sum()))}


def _convert_labels(graph: Graph, labels: Mapping[Any, Any]) -> pa.Table:
    """Convert the output of `Result.to_dict` to a table."""
    values = [v.get("component") if isinstance(v, Mapping) else v for v in labels.values()]
    ids = convert_ids(graph, "initial", [*labels, *values])
    return build_table({"id": ids[: len(labels)], "component": ids[len(labels) :]})


def _link_labels(shard: GraphShard, table: pa.Table) -> GraphShard:
    context, old = shard.context, shard.vertices
    batches, batch_rows = split_into_batches(replace(old, columns={}))
    for offset, name in zip((0, len(table)), ("id", "component"), strict=True):
        if table[name].null_count:
            raise InputError(f"the column {name!r} of initial has nulls")
        for side, (rows, ids) in enumerate(split_id_column(old.codec, table, name)):
            is_text = ids.type == pa.large_string()
            if is_text and len(set(old.id_types)) > 1 and pa.types.is_integer(old.id_types[side]):
                ids = parse_canonical_integers(ids)  # it shared a column with the other side's text
            batches.append(VertexBatch(ids, side, {}))
            batch_rows.append(rows + len(old.ids) + offset)
    used = [index for index, rows in enumerate(batch_rows) if len(rows)]
    vertices, _, batch_indices = number_vertices(
        context, [], [batches[index] for index in used], old.codec.is_bipartite
    )
    indices = np.empty(len(old.ids) + 2 * len(table), np.int64)
    for index, global_indices in zip(used, batch_indices, strict=True):
        indices[batch_rows[index]] = global_indices
    new_indices, members, labels = np.split(indices, [len(old.ids), len(old.ids) + len(table)])
    _check_labels(shard, vertices, members, labels)
    chunks = [replace(chunk, values={}) for chunk in renumber_chunks(shard, new_indices)]
    parts = np.array_split(np.flatnonzero(members != labels), context.thread_pool.thread_count)
    chunks += context.thread_pool.map(lambda part: _build_chunk(members[part], labels[part]), parts)
    schema = replace(shard.schema, edge_types={}, attribute_types={}, edge_combiner=None)
    return GraphShard.build(context, schema, vertices, chunks, shard.stats.memory_limit)


def _build_chunk(src: np.ndarray, dst: np.ndarray) -> EdgeChunk:
    global_indices, (local_src, local_dst) = rank_distinct([src, dst])
    return EdgeChunk(local_src, local_dst, {}, global_indices)


def _check_labels(
    shard: GraphShard, vertices: VertexTable, members: np.ndarray, labels: np.ndarray
) -> None:
    """Raise InputError unless each label is a member, as arbitrary group numbers would not be."""
    communicator = shard.context.communicator
    member_counts, label_counts = (
        vertices.build_index(communicator, indices).scatter_add(
            communicator, np.ones(len(indices), bool)
        )
        for indices in (members, labels)
    )
    if len(rows := np.flatnonzero((label_counts > 0) & (member_counts == 0))):
        [label] = vertices.decode_ids(take_ids(vertices.ids, rows[:1]))
        raise InputError(
            f"initial has the component {label!r}, which is not one of its ids; label each "
            "component with the id of a member, as connected_components does"
        )
