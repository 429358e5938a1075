"""The transformations that give every reader's batches the form that `Split.read` documents."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.errors import InputError
from pregel.io.column_names import get_common_fields
from pregel.io.columns import DIRECTION
from pregel.io.ids import IdKind, get_common_id_type
from pregel.io.options import ReadOptions, format_option
from pregel.io.source import Scan, Source, get_numpy_dtype


def apply_graph_options(source: Source, options: ReadOptions) -> Source:
    """Return `source` with its direction, id spaces and composite ids resolved by `options`."""
    edges, vertices, columns = source.edges, source.vertices, source.edges.columns
    declared_bipartite = source.bipartite or bool(columns.id_spaces)
    bipartite = declared_bipartite if options.bipartite is None else bool(options.bipartite)
    declared_directed = source.directed and columns.directed
    directed = declared_directed if options.directed is None else bool(options.directed)
    fields = {key: columns.id_fields.get(key, []) for key in ("src", "dst")}
    field_count, dst_field_count = (len(names) or 1 for names in fields.values())
    if bipartite:
        vertices = vertices.add_transform(_convert_sides)
    elif field_count != dst_field_count:
        raise InputError(
            f"src has {field_count} fields and dst has {dst_field_count}; "
            f"give them the same fields, or set {format_option('bipartite', True)}"
        )
    else:
        fields = dict.fromkeys(fields, get_common_fields(*fields.values()))
        edges = edges.add_transform(partial(_unify_ids, field_count))
        if directed and (DIRECTION in columns.values or not declared_directed):
            edges = edges.add_transform(partial(_add_reverse_edges, field_count))
            edges = replace(edges, row_count=edges.row_count * (1 if declared_directed else 2))
    if DIRECTION in columns.values:
        is_inferred_undirected = options.directed is None and not directed
        edges = edges.add_transform(partial(_drop_direction, is_inferred_undirected))
        edges = replace(edges, types={key: t for key, t in edges.types.items() if key != DIRECTION})
    if any(fields.values()):
        edges = edges.add_transform(partial(_pack_ids, fields=fields))
    vertices = pack_vertex_ids(vertices, list(fields.values()))
    description = "{}; {}, {}{}".format(
        source.description,
        "directed" if directed else "undirected",
        "weighted" if "weight" in edges.types else "unweighted",
        ", bipartite" * bipartite,
    )
    return Source(edges, description, vertices, directed, bipartite, source.paths, source.citation)


def pack_vertex_ids(vertices: Scan, edge_fields: list[list[str]]) -> Scan:
    """Return `vertices` with composite ids as structs of the best match among `edge_fields`."""
    fields = vertices.columns.id_fields.get("id", [])
    matches = [names for names in edge_fields if len(names) == len(fields)]
    if vertices.segments and not matches:
        raise InputError(
            f"the vertex ids have {len(fields) or 1} fields, but the edges' ids have "
            f"{len(edge_fields[0]) or 1}; set {format_option('vertex_id')}"
        )
    if not fields:
        return vertices
    names = next((names for names in matches if set(names) == set(fields)), matches[0])
    return vertices.add_transform(partial(_pack_ids, fields={"id": names}, order=fields))


def _unify_ids(field_count: int, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Cast each field of `src` and `dst` to their common type."""
    columns = batch.columns
    for src, dst in enumerate(range(field_count, 2 * field_count)):
        if columns[src].type != columns[dst].type:
            type_ = get_common_id_type([IdKind.of(columns[src]), IdKind.of(columns[dst])])
            columns[src], columns[dst] = columns[src].cast(type_), columns[dst].cast(type_)
    return pa.record_batch(columns, batch.schema.names)


def _add_reverse_edges(field_count: int, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Follow each undirected edge that is not a self-loop with its reverse."""
    src, dst = batch.columns[:field_count], batch.columns[field_count : 2 * field_count]
    reverse = pa.record_batch([*dst, *src, *batch.columns[2 * field_count :]], schema=batch.schema)
    mask = np.ones((len(batch), 2), bool)
    mask[:, 1] = np.any([np.asarray(pc.not_equal(*pair)) for pair in zip(src, dst, strict=True)], 0)
    if DIRECTION in batch.schema.names:
        mask[:, 1] &= np.asarray(_match_direction(batch, "undirected|mutual"))
    return pa.concat_batches([batch, reverse]).take(np.arange(mask.size).reshape(2, -1).T[mask])


def _drop_direction(must_be_undirected: bool, batch: pa.RecordBatch) -> pa.RecordBatch:
    if must_be_undirected and pc.any(_match_direction(batch, "directed|mutual")).as_py():
        raise InputError(
            "the first edges are declared undirected, but a later edge is directed; "
            f"set {format_option('directed', True)} to read undirected edges in both directions"
        )
    return batch.drop_columns([DIRECTION])


def _match_direction(batch: pa.RecordBatch, pattern: str) -> pa.Array:
    return pc.match_substring_regex(batch[DIRECTION], f"(?i)^({pattern})$").fill_null(False)


def _pack_ids(
    batch: pa.RecordBatch, fields: dict[str, list[str]], order: list[str] | None = None
) -> pa.RecordBatch:
    """Pack the leading columns into a struct for each key with `fields`, by name if in `order`."""
    columns, ids = iter(zip(batch.schema.names, batch.columns, strict=True)), {}
    for key, names in fields.items():
        arrays = [next(columns)[1] for _ in names or [key]]
        if order and set(order) == set(names):
            arrays = [arrays[order.index(name)] for name in names]
        ids[key] = pa.StructArray.from_arrays(arrays, names) if names else arrays[0]
    return pa.record_batch(ids | dict(columns))


def _convert_sides(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Validate the `side` column of a bipartite graph's vertices, and cast it to boolean."""
    index = batch.schema.get_field_index("side")
    is_numeric = index >= 0 and get_numpy_dtype(batch[index].type)
    sides = batch[index].cast(pa.float64(), safe=False) if is_numeric else None
    if sides is None or not pc.all(pc.is_in(sides, pa.array([0.0, 1.0]))).as_py():
        raise InputError(
            f"with {format_option('bipartite')}, the vertices need a column named side, "
            "which is false or 0 for src's ids and true or 1 for dst's"
        )
    return batch.set_column(index, "side", sides.cast(pa.bool_()))
