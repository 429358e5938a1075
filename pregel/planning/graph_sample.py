"""Small samples of a graph's edges, from which layouts are estimated without building them.

A uniform sample shows the locality of the ids, how full each partition gets, and how many edges
change worker. The stars around some vertices show how many replicas a stateless partitioner gives
them, but finding those takes a pass over all edges.
"""

import time
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

import partitioners
from costmodel.frontiers import DegreeHistogram, RandomWalkStats
from partitioners.hashing import mix
from pregel.driver.graph_handle import GraphHandle
from pregel.layout.build.assignment import build_partitioner_inputs
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.partition import Partition
from pregel.layout.statistics import GraphStats, PartitioningSpec, select_uniform_rows
from pregel.worker.graph_shard import GraphShard
from pregel_jit import no_alloc_kernel

_CENTER_COUNT = 800
_MAX_STAR_EDGES = 128  # on average; a center with more has its edges subsampled
_UNIFORM_EDGE_COUNT = 6000
_NEARBY_INDICES = 1 << 15  # vertices this close usually share a block
# A stateful partitioner cannot run on a sample. These are its mirrors relative to dbh's, in two
# partitions: on a mesh, on a heavy-tailed graph and on any other. A custom one is assumed to match.
_MIRRORS_RELATIVE_TO_DBH = {
    "greedy": (0.2, 1.25, 1.1),
    "hdrf": (0.2, 0.88, 0.96),
    "ne": (0.015, 0.32, 0.69),
}
_PARTITION_COUNT_EXPONENT = -0.1  # of those ratios


class CutEstimate(NamedTuple):
    mirrors_per_vertex: float
    edge_fractions: np.ndarray  # of each partition
    # The partition of each edge of a uniform sample, in the order in which workers hold them.
    assignment: np.ndarray | None = None
    assignment_cost: float | None = None  # seconds per edge, if the partitioner ran

    @classmethod
    def build_balanced(cls, partition_count: int, mirrors_per_vertex: float) -> CutEstimate:
        return cls(mirrors_per_vertex, np.full(partition_count, 1 / partition_count))

    def estimate_movement(self, worker_count: int) -> float:
        """Return the edges that leave evenly loaded workers, relative to a random assignment."""
        if self.assignment is None or worker_count == 1:
            return 1.0
        old = np.arange(len(self.assignment)) * worker_count // len(self.assignment)
        new = self.assignment * worker_count // len(self.edge_fractions)
        return float(np.mean(old != new) / (1 - 1 / worker_count))


def estimate_locality(stats: GraphStats, histogram: DegreeHistogram) -> float:
    """Return the fraction of the edges between vertices with nearby ids."""
    src, dst = stats.sampled_edges
    is_near = abs(src - dst) < min(_NEARBY_INDICES, stats.vertex_count / 20)
    return float(is_near.mean() if len(src) else histogram.is_mesh_like)


def estimate_range_cut(stats: GraphStats, histogram: DegreeHistogram, count: int) -> CutEstimate:
    """Estimate the cut of `range` into `count` partitions, without a pass over the edges."""
    src, dst = stats.sampled_edges
    if not len(src):
        return CutEstimate.build_balanced(count, histogram.estimate_hashed_mirrors(count))
    # The probability that an edge gives its destination a mirror in one given partition.
    crossing = np.minimum(abs(src - dst) / stats.vertex_count, 1 / count).mean()
    absent = (1 - crossing) ** (histogram.degrees / 2)
    mirrors = (count - 1) * (1 - absent) @ histogram.counts / histogram.vertex_count
    assignment = np.asarray(np.searchsorted(np.sort(src), src)) * count // len(src)
    return CutEstimate(float(mirrors), np.full(count, 1 / count), assignment)


class _SampledRows(NamedTuple):
    centers: np.ndarray  # the global index of each row's center, or -1 in the uniform sample
    weights: np.ndarray  # how many of the center's edges a row stands for


@dataclass(frozen=True)
class GraphSample:
    edges: partitioners.Edges  # row i has the vertex entries 2i and 2i + 1
    centers: np.ndarray
    weights: np.ndarray
    directed: bool

    @classmethod
    def draw(cls, graph: GraphHandle) -> GraphSample:
        """Sample the graph in one pass over its edges."""
        inputs, rows = zip(*graph.cluster.call(_sample_shard, graph.get_shard()), strict=True)
        arrays = {
            field.name: np.concatenate([getattr(edges, field.name) for edges in inputs])
            for field in fields(partitioners.Edges)
            if isinstance(getattr(inputs[0], field.name), np.ndarray)
        }
        sources = 2 * np.arange(len(arrays["src"]), dtype=np.uint32)
        edges = partitioners.Edges(
            **arrays | {"src": sources, "dst": sources + 1},  # type: ignore[arg-type]
            vertex_count=graph.stats.vertex_count,
            edge_count=graph.stats.edge_count,
        )
        centers, weights = map(np.concatenate, zip(*rows, strict=True))
        return cls(edges, centers, weights, graph.schema.directed)

    @cached_property
    def _stars(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The rows of the stars, each row's star, and the number of stars."""
        rows = np.flatnonzero(self.centers >= 0)
        centers, stars = np.unique(self.centers[rows], return_inverse=True)
        return rows, stars, max(1, len(centers))

    @cached_property
    def walk_stats(self) -> RandomWalkStats:
        (rows, stars, star_count), edges, is_uniform = self._stars, self.edges, self.centers < 0
        if not is_uniform.any():
            return RandomWalkStats()
        endpoints, stride = edges.numbers.reshape(-1, 2), edges.vertex_count + 1
        degrees = np.maximum(1, edges.out_degree if self.directed else edges.degree).reshape(-1, 2)
        is_outgoing = endpoints[rows, 0] == self.centers[rows]
        neighbor, center = (rows, is_outgoing.astype(int)), (rows, (~is_outgoing).astype(int))
        arrives = ~is_outgoing | (endpoints[neighbor] == endpoints[center]) | (not self.directed)
        departs = is_outgoing | (not self.directed)
        inflows = np.bincount(stars, arrives * self.weights[rows] / degrees[neighbor], star_count)
        pairs, pair_indices = np.unique(stars * stride + endpoints[neighbor], return_inverse=True)
        outward = np.bincount(pair_indices, departs / degrees[center], len(pairs))
        inward = np.bincount(pair_indices, arrives / degrees[neighbor], len(pairs))
        return_probabilities = np.bincount(pairs // stride, outward * inward, star_count)
        return RandomWalkStats(
            first_residual=float(abs(inflows - inflows.mean()).mean()),
            return_probability_squared=float(np.mean(return_probabilities**2)),
            mean_inverse_degree=float(np.mean(1 / degrees[is_uniform, 1])),
        )

    def estimate_cut(self, spec: PartitioningSpec, histogram: DegreeHistogram) -> CutEstimate:
        """Estimate the cut of `spec`. May raise PartitionerError."""
        count, is_uniform = spec.partition_count, self.centers < 0
        if count == 1 or not is_uniform.any():
            return CutEstimate.build_balanced(count, 0.0)
        if not partitioners.is_stateless(spec.partitioner):
            is_skewed = (
                histogram.degrees[-1] > 8 * histogram.endpoint_count / histogram.vertex_count
            )
            graph_class = 0 if histogram.is_mesh_like else 1 if is_skewed else 2
            ratio = _MIRRORS_RELATIVE_TO_DBH.get(spec.partitioner.name, (1, 1, 1))[graph_class]
            ratio *= (count / 2) ** _PARTITION_COUNT_EXPONENT
            dbh = self.estimate_cut(PartitioningSpec(partitioners.resolve("dbh"), count), histogram)
            return CutEstimate.build_balanced(count, ratio * dbh.mirrors_per_vertex)
        start_time = time.thread_time()
        [assignment] = partitioners.assign_shares(spec.partitioner, [self.edges], count)
        assignment_cost = (time.thread_time() - start_time) / len(assignment)
        rows, stars, star_count = self._stars
        has_replica = np.zeros((star_count, count), bool)
        has_replica[stars, assignment[rows]] = True
        connected_fraction = histogram.counts[histogram.degrees > 0].sum() / histogram.vertex_count
        mirrors = max(0.0, np.count_nonzero(has_replica) / star_count - 1) * connected_fraction
        # Only the imbalance that sampling noise does not explain counts.
        uniform = assignment[is_uniform].astype(int)
        deviations = np.bincount(uniform, minlength=count) / len(uniform) - 1 / count
        deviations *= max(0.0, 1 - 3 / len(uniform) / max(float(deviations @ deviations), 1e-30))
        return CutEstimate(mirrors, 1 / count + deviations, uniform, assignment_cost)


def _sample_shard(shard: GraphShard) -> tuple[partitioners.Edges, _SampledRows]:
    """A collective that returns this worker's part of a `GraphSample`."""
    vertices, communicator = shard.vertices, shard.context.communicator
    random = np.random.default_rng(0)  # every worker draws the same centers
    count = min(_CENTER_COUNT, vertices.global_count)
    centers = np.sort(random.choice(vertices.global_count, count, replace=False))
    degrees = vertices.build_index(communicator, centers).gather(communicator, shard.degrees.total)
    strides = np.maximum(1, -(-degrees // _MAX_STAR_EDGES))
    may_be_center = np.zeros(1 << 20, bool)  # by the low bits of the global index
    may_be_center[centers & (len(may_be_center) - 1)] = True
    capacity = 2 * int(np.minimum(degrees, _MAX_STAR_EDGES).sum()) + 64
    uniform_stride = max(1, shard.stats.edge_count / _UNIFORM_EDGE_COUNT)

    def sample_part(part: EdgeChunk | Partition) -> list[tuple[np.ndarray, ...]]:
        indices, random = part.global_indices, np.random.default_rng(0)
        samples: list[tuple[np.ndarray, ...]] = []
        (rows, stars), bits = (
            np.empty((2, capacity), np.int64),
            np.zeros(len(indices) // 8 + 1, np.uint8),
        )
        _flag_candidates(indices, may_be_center, bits)
        for block in part.iter_blocks():
            seed = np.uint64(random.integers(1 << 62))
            count = _find_star_rows(
                block.src, block.dst, indices, bits, centers, strides, seed, rows, stars
            )
            uniform = select_uniform_rows(len(block), uniform_stride, random)
            selected = np.concatenate([rows[:count], uniform])
            samples.append(
                (
                    indices[np.stack([block.src[selected], block.dst[selected]], axis=1).ravel()],
                    np.concatenate([centers[stars[:count]], np.full(len(uniform), -1)]),
                    np.concatenate([strides[stars[:count]], np.ones(len(uniform), np.int64)]),
                )
            )
        return samples

    parts = list(chain(*shard.context.thread_pool.map(sample_part, shard.get_edge_parts())))
    parts.append((np.empty(0, np.int64),) * 3)
    endpoints, row_centers, weights = map(np.concatenate, zip(*parts, strict=True))
    sources = 2 * np.arange(len(weights), dtype=np.uint32)
    chunk = EdgeChunk(sources, sources + 1, {}, endpoints)
    [edges] = build_partitioner_inputs(shard.context, vertices, shard.degrees, [chunk])
    return edges, _SampledRows(row_centers, weights)


@no_alloc_kernel
def _flag_candidates(
    global_indices: np.ndarray, may_be_center: np.ndarray, bits: np.ndarray
) -> None:
    for vertex in range(len(global_indices)):
        if may_be_center[global_indices[vertex] & (len(may_be_center) - 1)]:
            bits[vertex >> 3] |= 1 << (vertex & 7)


@no_alloc_kernel
def _find_star_rows(
    src: np.ndarray,
    dst: np.ndarray,
    global_indices: np.ndarray,
    bits: np.ndarray,
    centers: np.ndarray,
    strides: np.ndarray,
    seed: np.uint64,
    rows: np.ndarray,
    stars: np.ndarray,
) -> int:
    """List one in `strides[c]` of the edges of each center c in `rows`. Return their count."""
    row_count, shift, mask = 0, np.uint64(3), np.uint64(7)
    for row in range(len(src)):
        source, target = np.uint64(src[row]), np.uint64(dst[row])
        flags = bits[source >> shift] >> (source & mask) | bits[target >> shift] >> (target & mask)
        if not flags & 1:
            continue
        for side in range(1 + (source != target)):
            index, low, high = global_indices[target if side else source], 0, len(centers) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if centers[middle] < index else (low, middle)
            is_selected = not mix(seed + np.uint64(row)) % np.uint64(strides[low])
            if centers[low] == index and is_selected and row_count < len(rows):
                rows[row_count], stars[row_count] = row, low
                row_count += 1
    return row_count
