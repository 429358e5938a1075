"""Builds a small graph that stands in for a large one, so that a trial can run on it.

A sample of the edges has far lower degrees than its graph. So it is folded: vertices of similar
degree and nearby ids are merged until each has its full degree again. That keeps the degree
distribution and the locality of the ids. A mesh is replaced by a smaller grid.
"""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from costmodel.frontiers import DegreeHistogram
from pregel.driver.graph_handle import GraphHandle
from pregel.graph import Graph, get_executor
from pregel.io import Source
from pregel.layout.edge_attributes import ATTRIBUTE_ROW
from pregel.layout.statistics import GraphStats, select_uniform_rows
from pregel.loading import load
from pregel.planning.estimator import get_histogram
from pregel.planning.profile import Profile
from pregel.worker.graph_shard import GraphShard

SAMPLE_EDGE_COUNT = 1 << 21
_PIECE_COUNT = 8  # ranges of consecutive rows that are read from a source
VERTEX_ROW_COUNT = 4096  # of the vertex columns, which repeat in the stand-in
_HUB_COUNT = 256
_ASSUMED_LOG_DEGREE_DEVIATION = 1.5  # about that of social networks


@dataclass(frozen=True, kw_only=True)
class EdgeList:
    """A stand-in graph in memory. Its vertices are numbered from 0."""

    src: np.ndarray
    dst: np.ndarray
    directed: bool
    bipartite: bool = False
    edge_values: dict[str, np.ndarray] = field(default_factory=dict)  # repeated as necessary
    vertex_values: dict[str, pa.Array] = field(default_factory=dict)

    def compute_histogram(self) -> DegreeHistogram:
        counts = np.bincount(np.bincount(np.r_[self.src, self.dst]))
        degrees = np.flatnonzero(counts[1:]) + 1
        return DegreeHistogram(degrees, counts[degrees])

    def find_hubs(self) -> list[int]:
        """Return the vertices of highest out-degree, which stand in for the user's ids."""
        degrees = np.bincount(self.src)
        return np.argsort(-degrees, kind="stable")[
            : min(_HUB_COUNT, np.count_nonzero(degrees))
        ].tolist()

    def load(self, thread_count: int) -> Graph:
        """Load the graph in this process."""
        values = {
            name: np.resize(column, len(self.src)) for name, column in self.edge_values.items()
        }
        options: dict[str, Any] = {
            "edge_values": tuple(name for name in values if name != "weight")
        }
        if self.vertex_values:
            sides = [self.src, self.dst] if self.bipartite else [np.r_[self.src, self.dst]]
            sides = [np.unique(side) for side in sides]
            ids = np.concatenate(sides)
            columns = {n: c.take(ids % len(c)) for n, c in self.vertex_values.items() if len(c)}
            if self.bipartite:
                columns["side"] = np.arange(len(ids)) >= len(sides[0])
            options["vertices"] = pa.table({"id": ids} | columns)
        table = pa.table({"src": self.src, "dst": self.dst} | values)
        return load_locally(
            table, thread_count, directed=self.directed, bipartite=self.bipartite, **options
        )


class SourceSample(NamedTuple):
    edges: EdgeList
    vertex_count: int  # estimated, of the whole source
    id_bytes: float
    rows: pa.Table  # as they were read
    decoding_seconds: float  # of one thread for those rows


def load_locally(source: Any, thread_count: int, **options: Any) -> Graph:
    """Load `source` in this process, silently and without touching the saved profiles."""
    return load(
        source, workers=0, threads=thread_count, profile=Profile(), progress=False, **options
    )


def sample_graph(graph: GraphHandle, edge_count: int) -> EdgeList:
    """Return a stand-in of about `edge_count` edges for a loaded graph."""
    stats, schema, cluster = graph.stats, graph.schema, graph.cluster
    stride = max(1.0, stats.edge_count / edge_count)
    parts = cluster.call(_sample_shard, graph.get_shard(), stride)
    columns = {name: np.concatenate([part[name] for part, _ in parts]) for name in parts[0][0]}
    endpoints, indices = _encode(pa.array(np.r_[columns.pop("src"), columns.pop("dst")]))
    indices = indices.to_numpy()
    outgoing, incoming = np.hstack(cluster.call(_get_owned_degrees, graph.get_shard(), indices))
    edges = EdgeList(
        **_split(endpoints),
        directed=schema.directed,
        bipartite=schema.bipartite,
        edge_values=columns,
        vertex_values=parts[0][1],
    )
    if (histogram := get_histogram(stats)).is_mesh_like:
        distances = abs(indices[edges.src] - indices[edges.dst])
        return _build_mesh(edges, histogram, np.median(distances) < stats.vertex_count / 20)
    classes = _get_degree_class(outgoing) * 64 + _get_degree_class(incoming)
    return _fold(edges, np.bincount(endpoints) / (outgoing + incoming), classes)


def sample_source(source: Source, edge_count: int, vertex_count: int | None) -> SourceSample:
    """Read a bounded number of rows of `source`, which has `edge_count`, and fold them."""
    rows, decoding_seconds = _read_pieces(source)
    src, dst = (rows[name].combine_chunks() for name in ("src", "dst"))
    if source.bipartite:
        (src_codes, src_ids), (dst_codes, dst_ids) = _encode(src), _encode(dst)
        endpoints, id_arrays = np.r_[src_codes, dst_codes + len(src_ids)], [src_ids, dst_ids]
    else:
        endpoints, ids = _encode(pa.concat_arrays([src, dst]))
        id_arrays = [ids]
    counts, fraction = np.bincount(endpoints), min(1.0, len(rows) / edge_count)
    # Consecutive rows are correlated, so the statistic is the number of pieces that have a vertex.
    is_in_piece = np.zeros((_PIECE_COUNT, len(counts)), bool)
    is_in_piece[np.tile(np.arange(len(rows)) * _PIECE_COUNT // len(rows), 2), endpoints] = True
    incidences = is_in_piece.sum(axis=0)
    estimate = vertex_count or min(
        estimate_distinct_count(np.bincount(incidences, minlength=3), fraction),
        sum(map(_count_possible_ids, id_arrays)),
    )
    # The vertices that the sample missed resemble those that it met once.
    is_rare, weights = incidences == 1, np.full(len(counts), fraction)
    weights[is_rare] *= 1 + max(0, estimate - len(counts)) / max(1, is_rare.sum())
    if weights.max() < 0.5:  # equal weights would give all rare vertices the same degree
        weights[is_rare] *= np.random.default_rng(0).exponential(size=is_rare.sum())
    vertex_batch = next(source.get_vertex_splits(1)[0].read(), None)
    vertex_values = (
        {}
        if vertex_batch is None
        else dict(zip(vertex_batch.schema.names, vertex_batch.columns, strict=True))
    )
    edges = EdgeList(
        **_split(endpoints),
        directed=source.directed,
        bipartite=source.bipartite,
        edge_values={name: rows[name].to_numpy() for name in source.edge_values},
        vertex_values={n: column for n, column in vertex_values.items() if n not in ("id", "side")},
    )
    is_local = np.median(abs(edges.src - edges.dst)) < len(counts) / 20
    sides = np.arange(len(counts)) >= len(id_arrays[0])
    edges = _fold(edges, weights, sides * 64 + _get_degree_class(counts) * (weights < 0.5))
    if (histogram := edges.compute_histogram()).is_mesh_like:
        edges = _build_mesh(edges, histogram, is_local)
    id_bytes = sum(ids.nbytes for ids in id_arrays) / len(counts)
    estimate = vertex_count or max(estimate, source.estimated_vertex_count)
    return SourceSample(edges, round(estimate), max(8, id_bytes), rows, decoding_seconds)


def generate_stand_in(vertex_count: int, edge_count: int, directed: bool) -> EdgeList:
    """Return a graph with this mean degree, log-normal degrees and no locality."""
    random, count = np.random.default_rng(0), min(edge_count, SAMPLE_EDGE_COUNT)
    sample_vertex_count = max(2, min(2 * count, vertex_count * count // edge_count))
    weights = random.lognormal(0, _ASSUMED_LOG_DEGREE_DEVIATION, sample_vertex_count)
    degrees = random.multinomial(2 * count, weights / weights.sum())
    endpoints = random.permutation(np.repeat(np.arange(sample_vertex_count), degrees))
    return EdgeList(**_split(endpoints), directed=directed)


def scale_stats(stand_in: Graph, vertex_count: int, edge_count: int) -> GraphStats:
    """Return the statistics of a graph of this size with the degree distribution of `stand_in`."""
    stats = get_executor(stand_in).graph.stats
    degrees, counts = stats.degrees, stats.degree_counts * (edge_count / stats.edge_count)
    counts = counts * min(1, vertex_count / counts.sum())
    if degrees[0] and (isolated_count := vertex_count - counts.sum()) > 0.2 * vertex_count:
        degrees, counts = np.r_[0, degrees], np.r_[isolated_count, counts]
    return replace(
        stats,
        vertex_count=vertex_count,
        edge_count=edge_count,
        degrees=degrees,
        degree_counts=counts,
    )


def estimate_distinct_count(frequencies: np.ndarray, fraction: float) -> float:
    """Estimate the size of a population from a sample of `fraction` of its occurrences.

    `frequencies[k]` members were seen in k of the pieces. Their rates are assumed to follow a
    gamma distribution (Fisher, Corbet and Williams, 1943), which is fitted to the first two.
    """
    seen, once = frequencies[1:].sum(), frequencies[1]
    twice = frequencies[2] * _PIECE_COUNT / (_PIECE_COUNT - 1)
    if not (once and twice):
        return seen + once * (1 / fraction - 1)
    # With shape a and scale b, a sample t times as large has c * (1 - (1 + b t)^-a) / a members.
    ratio = 2 * twice / once  # (a + 1) b / (1 + b)
    shapes = ratio - 1 + np.geomspace(1e-3, 100, 400)
    scales = ratio / (shapes + 1 - ratio)

    def predict_distinct(size: float) -> np.ndarray:
        slope = scales * (1 + scales) ** (-shapes - 1)
        return once * -np.expm1(-shapes * np.log1p(scales * size)) / shapes / slope

    with np.errstate(all="ignore"):
        best = np.nanargmin(abs(predict_distinct(1) - seen))
        return float(seen + (predict_distinct(1 / fraction) - predict_distinct(1))[best])


def _read_pieces(source: Source) -> tuple[pa.Table, float]:
    """Return the first rows of evenly spaced splits, and the time to decode that many."""
    splits = [split for split in source.get_edge_splits(_PIECE_COUNT) if split.segments]
    tables, row_seconds, quota = [], math.inf, SAMPLE_EDGE_COUNT // len(splits)
    for split in splits:
        start_time, batches, row_count = time.thread_time(), [], 0
        for batch in split.read():
            batches.append(pa.table(batch))
            if (row_count := row_count + len(batch)) >= quota:
                break
        if row_count:  # the minimum excludes the time to skip to a split's first row
            row_seconds = min(row_seconds, (time.thread_time() - start_time) / row_count)
            tables += [
                *batches[:-1],
                batches[-1].slice(0, len(batches[-1]) - max(0, row_count - quota)),
            ]
    # A source with text ids may deliver some batches as integers.
    schema = next(
        (t.schema for t in tables if not pa.types.is_integer(t["src"].type)), tables[0].schema
    )
    rows = pa.concat_tables([table.cast(schema) for table in tables])
    return rows, row_seconds * len(rows)


def _encode(ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return the rank of each id among the distinct ids, and those in ascending order."""
    encoded = (
        ids.dictionary_decode() if pa.types.is_dictionary(ids.type) else ids
    ).dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks[encoded.indices.to_numpy()], encoded.dictionary.take(order)


def _count_possible_ids(sorted_ids: pa.Array) -> float:
    if not pa.types.is_integer(sorted_ids.type):
        return math.inf
    # The sample's range may be narrower than the graph's, if the rows are sorted.
    return (
        (sorted_ids[-1].as_py() - min(0, sorted_ids[0].as_py()) + 1)
        * _PIECE_COUNT
        / (_PIECE_COUNT - 1)
    )


def _split(endpoints: np.ndarray) -> dict[str, Any]:
    return dict(zip(("src", "dst"), np.split(endpoints, 2), strict=True))


def _get_degree_class(degrees: np.ndarray) -> np.ndarray:
    return np.frexp(degrees)[1]


def _fold(edges: EdgeList, weights: np.ndarray, classes: np.ndarray) -> EdgeList:
    """Merge consecutive vertices of each class until their `weights` sum to 1.

    A vertex's weight is the fraction of its edges that the sample has.
    """
    order = np.argsort(classes.astype(np.uint16), kind="stable")
    weights = np.minimum(weights[order], 1)
    groups = (np.cumsum(weights) - weights / 2).astype(np.int64)
    # A group takes its first member's position in the id order.
    is_first = np.diff(groups, prepend=-1) > 0
    new_ids = np.empty(len(order), np.int64)
    new_ids[order] = np.argsort(np.argsort(order[is_first]))[np.cumsum(is_first) - 1]
    return replace(edges, src=new_ids[edges.src], dst=new_ids[edges.dst])


def _build_mesh(edges: EdgeList, histogram: DegreeHistogram, is_local: bool) -> EdgeList:
    """Return `edges` rearranged as a grid with the mean degree of `histogram`."""
    random, count = np.random.default_rng(0), len(edges.src)
    vertex_count = max(4, round(2 * count * histogram.vertex_count / histogram.endpoint_count))
    width = 1 if histogram.is_path_like else math.isqrt(vertex_count)
    ids = np.arange(vertex_count // width * width).reshape(-1, width)
    pairs = np.r_[
        np.c_[ids[:, :-1].ravel(), ids[:, 1:].ravel()], np.c_[ids[:-1].ravel(), ids[1:].ravel()]
    ]
    if abs(count / len(pairs) - 1) < 0.01:  # a few missing edges would slow convergence
        count = len(pairs)
    pairs = pairs[np.resize(random.permutation(len(pairs)), count)]
    pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
    src, dst = (pairs if is_local else random.permutation(ids.size)[pairs]).T.copy()
    return replace(edges, src=src, dst=dst, bipartite=False)


def _sample_shard(
    shard: GraphShard, stride: float
) -> tuple[dict[str, np.ndarray], dict[str, pa.Array]]:
    """Return one in `stride` of this worker's edges, and the first rows of its vertex columns."""
    value_types = {n: dtype for n, dtype in shard.schema.edge_types.items() if n != ATTRIBUTE_ROW}
    types = {"src": np.dtype(np.int64), "dst": np.dtype(np.int64)} | value_types
    parts: dict[str, list[np.ndarray]] = {name: [np.empty(0, types[name])] for name in types}
    random = np.random.default_rng(0)
    for chunk in (block for part in shard.get_edge_parts() for block in part.iter_blocks()):
        rows = select_uniform_rows(len(chunk), stride, random)
        parts["src"].append(chunk.global_indices[chunk.src[rows]])
        parts["dst"].append(chunk.global_indices[chunk.dst[rows]])
        for name in value_types:
            parts[name].append(chunk.values[name][rows])
    rows = np.arange(min(len(shard.vertices.ids), VERTEX_ROW_COUNT))
    vertex_values = {name: column.take(rows) for name, column in shard.vertices.columns.items()}
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}, vertex_values


def _get_owned_degrees(shard: GraphShard, sorted_indices: np.ndarray) -> np.ndarray:
    """Return the out- and in-degrees of those of the vertices that this worker owns."""
    rows = sorted_indices - shard.vertices.first_index
    rows = rows[(rows >= 0) & (rows < len(shard.vertices.ids))]
    return np.array([shard.degrees.outgoing[rows], shard.degrees.incoming[rows]], np.int64)
