"""The lineage steps that derive one graph from another, checked before any worker is called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.driver.cluster import Cluster
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.graph_operations import ShardSet, store_shards
from pregel.driver.keyed_tables import KeyedTable
from pregel.driver.result_schema import check_distinct_names
from pregel.errors import InputError
from pregel.io import Source
from pregel.layout.id_codec import IdCodec
from pregel.worker import transformations
from pregel.worker.graph_shard import GraphSchema, GraphShard
from pregel.worker.predicates import check_predicate
from pregel.worker.table_operations import get_label_type


@dataclass(frozen=True, eq=False)
class Transformation:
    """Applies the collective `function(shard, *arguments)`, with `table` as a last argument."""

    activity: str  # for the progress display
    function: Callable[..., GraphShard]
    arguments: tuple[object, ...] = ()
    table: KeyedTable | None = None
    shares_edges: bool = False  # with the parent, so that they count once toward the memory limit
    sources: Sequence[Source] = ()

    @property
    def paths(self) -> tuple[str, ...]:
        return self.table.paths if self.table else ()

    def build_shards(self, cluster: Cluster, parent: ShardSet | None) -> ShardSet:
        assert parent is not None
        with cluster.ledger.time_stage("load", self.activity):
            tables = [self.table.rows.store(cluster)] if self.table else []
            shards = store_shards(
                cluster, parent.spec, self.function, parent.reference, *self.arguments, *tables
            )
        return replace(shards, edge_key=parent.edge_key) if self.shares_edges else shards


def filter_edges(graph: GraphHandle, expression: pc.Expression) -> Transformation:
    """Return the lineage step of `Graph.filter_edges`, after validating its argument."""
    names = check_predicate(expression, get_edge_schema(graph))
    return Transformation("filtering edges", transformations.filter_edges, (expression, names))


def filter_vertices(graph: GraphHandle, expression: pc.Expression) -> Transformation:
    """Return the lineage step of `Graph.filter_vertices`, after validating its argument."""
    names = check_predicate(expression, get_vertex_schema(graph))
    return Transformation(
        "filtering vertices", transformations.filter_vertices, (expression, names)
    )


def join_vertices(graph: GraphHandle, table: KeyedTable) -> Transformation:
    """Return the lineage step of `Graph.join_vertices`, after validating its argument."""
    check_distinct_names([*get_vertex_schema(graph).names, *table.value_names], "graph")
    return Transformation(
        "joining vertices", transformations.join_vertices, table=table, shares_edges=True
    )


def contract_vertices(graph: GraphHandle, column: str) -> Transformation:
    """Return the lineage step of `Graph.contract_vertices`, after validating its argument."""
    vertex_types = graph.stats.vertex_types
    if not isinstance(column, str) or column not in vertex_types:
        raise InputError(
            f"the graph has no vertex column {column!r}; it has "
            f"{', '.join(vertex_types) or 'none'}, and join_vertices adds more"
        )
    get_label_type(column, vertex_types[column])
    return Transformation("contracting vertices", transformations.contract_vertices, (column,))


def reverse_edges() -> Transformation:
    """Return the lineage step of `Graph.reverse_edges`."""
    return Transformation("reversing edges", transformations.reverse_edges)


def check_appendable(schema: GraphSchema, added: GraphSchema) -> None:
    """Raise InputError unless a graph with `schema` can hold edges with the schema `added`."""
    if (added.directed, added.bipartite) != (schema.directed, schema.bipartite):
        raise InputError(
            f"the graph has directed={schema.directed} and bipartite={schema.bipartite}, "
            "and so must the new edges"
        )
    if list(added.numeric_edge_types) != list(schema.numeric_edge_types):
        old, new = (", ".join(each.numeric_edge_types) or "none" for each in (schema, added))
        raise InputError(f"the graph's edge values are: {old}; the new edges have: {new}")
    if added.attribute_types != schema.attribute_types:
        old, new = (
            ", ".join(f"{name} ({type_})" for name, type_ in each.attribute_types.items()) or "none"
            for each in (schema, added)
        )
        raise InputError(f"the graph's edge attributes are: {old}; the new edges have: {new}")
    for name, dtype in schema.numeric_edge_types.items():
        if not np.can_cast(added.edge_types[name], dtype):
            raise InputError(
                f"the graph's {name} is {dtype}, which cannot hold the new edges' "
                f"{added.edge_types[name]}"
            )


def get_edge_schema(graph: GraphHandle) -> pa.Schema:
    """Return the columns of `Graph.get_edges`."""
    id_types, schema = graph.stats.id_types, graph.schema
    numeric_types = {name: pa.from_numpy_dtype(t) for name, t in schema.numeric_edge_types.items()}
    endpoint_types = {"src": id_types[0], "dst": id_types[-1]}
    return pa.schema(endpoint_types | numeric_types | schema.attribute_types)


def get_vertex_schema(graph: GraphHandle) -> pa.Schema:
    """Return the columns of `Graph.get_vertices`."""
    codec = IdCodec(graph.stats.id_types)
    side_type = {"side": pa.string()} if codec.is_bipartite else {}
    return pa.schema({"id": codec.column_type} | side_type | graph.stats.vertex_types)
