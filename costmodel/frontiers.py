"""How much of a graph each superstep touches, independently of its size and layout.

A trial or a run measures this. `estimate_activity` is the prior for a job that has had neither.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from costmodel.supersteps import Counts
from costmodel.thresholds import is_mesh_like
from costmodel.traits import ProgramKind

_BLOCK_VERTEX_COUNT, _LINE_VERTEX_COUNT = 1 << 16, 8
_MAX_BLOCK_GROUPS = 32


@dataclass(frozen=True)
class DegreeHistogram:
    degrees: np.ndarray  # the distinct values of in-degree plus out-degree, ascending
    counts: np.ndarray  # how many vertices have each

    @cached_property
    def vertex_count(self) -> float:
        return max(1.0, float(self.counts.sum()))

    @cached_property
    def endpoint_count(self) -> float:
        return max(1.0, float(self.degrees @ self.counts))

    @cached_property
    def is_mesh_like(self) -> bool:
        return is_mesh_like(self.degrees, self.counts)

    @property
    def is_path_like(self) -> bool:
        return self.is_mesh_like and self.endpoint_count < 2.2 * self.vertex_count

    @cached_property
    def perplexity(self) -> float:
        """That of a random endpoint: how many vertices compete for the cache, without locality."""
        probabilities = np.maximum(self.degrees, 1e-9) / self.endpoint_count
        return math.exp(-(probabilities * np.log(probabilities)) @ self.counts)

    @property
    def search_depth(self) -> float:
        """The expected number of levels of a breadth-first search."""
        if self.is_mesh_like:
            return (
                self.vertex_count / 2 if self.is_path_like else 1.5 * math.sqrt(self.vertex_count)
            )
        branching = max(2.0, self.endpoint_count / self.vertex_count)
        return 2 + math.log(self.vertex_count, branching)

    @property
    def typical_walk_stats(self) -> RandomWalkStats:
        """A guess from the mean degree: the sparser a graph, the more often a walk returns."""
        inverse_degree = min(1, 2 * self.vertex_count / self.endpoint_count)
        return RandomWalkStats(
            return_probability_squared=0.05 * inverse_degree**2, mean_inverse_degree=inverse_degree
        )

    def estimate_hashed_mirrors(self, partition_count: int) -> float:
        """Return the mirrors per vertex if each edge goes by a hash of its lower-degree end."""
        endpoints = self.degrees * self.counts
        lower_fraction = (np.cumsum(endpoints) - endpoints / 2) / self.endpoint_count
        absent = (1 - 1 / partition_count) ** (self.degrees * lower_fraction)
        return float((partition_count - 1) * (1 - absent) @ self.counts / self.vertex_count)

    def estimate_lines_per_edge(
        self, replica_count: float, edge_count: float, locality: float
    ) -> float:
        """Return the cache lines per edge that a dense scan of one partition loads.

        Each tile reloads the lines that it touches in its two blocks. Hubs share the first blocks,
        and the fraction `locality` of the edges stays near the diagonal.
        """
        block_count = max(1.0, replica_count / _BLOCK_VERTEX_COUNT)
        group_count = min(math.ceil(block_count), _MAX_BLOCK_GROUPS)
        vertices = np.cumsum(np.concatenate([[0], self.counts[::-1]])) / self.vertex_count
        endpoints = np.cumsum(np.concatenate([[0], (self.degrees * self.counts)[::-1]]))
        masses = np.diff(np.interp(np.linspace(0, 1, group_count + 1), vertices, endpoints))
        masses *= group_count / block_count / self.endpoint_count  # of one block of each group
        line_count = max(1.0, replica_count / block_count / _LINE_VERTEX_COUNT)
        touched = -np.expm1(-edge_count * np.outer(masses, masses) / line_count).mean()
        tile_count = (1 - locality) * touched * block_count**2 + locality * block_count
        return float(2 * line_count * tile_count / max(1.0, edge_count))

    def estimate_distinct_vertices(self, edge_fraction: float) -> float:
        """Return how many vertices a uniform sample of the edges touches."""
        return float((1 - (1 - edge_fraction) ** self.degrees) @ self.counts)


@dataclass(frozen=True, kw_only=True)
class RandomWalkStats:
    """How a random walk behaves. The defaults are typical of social and web graphs."""

    first_residual: float = 0.7  # the L1 change of a uniform distribution in one step
    return_probability_squared: float = 0.001  # the mean, for returning after two steps
    mean_inverse_degree: float = 0.1  # one over the out-degree, weighted by incoming edges


@dataclass(frozen=True, kw_only=True)
class Activity:
    """A row for superstep 0, and one for each later superstep or for `repeats` identical ones."""

    # Each count relative to its partition's edges, masters, mirrors or peers. There is a column for
    # each partition of the measured layout, or one for all.
    fractions: Counts[np.ndarray]
    repeats: np.ndarray

    @property
    def superstep_count(self) -> float:
        return float(self.repeats[1:].sum())

    def skip(self, superstep: int) -> Activity:
        """Return what remains after `superstep`."""
        remaining = np.clip(np.cumsum(self.repeats) - 1 - superstep, 0, self.repeats)
        return replace(self, repeats=remaining)

    def truncate(self, superstep: int | None) -> Activity:
        """Return the part up to `superstep`, if that is not None."""
        if superstep is None:
            return self
        return replace(self, repeats=self.repeats - self.skip(superstep).repeats)

    def extend(self, superstep_count: float) -> Activity:
        """Return this activity followed by supersteps like those of its latter half."""
        first = max(1, len(self.repeats) // 2)
        if first >= len(self.repeats):
            return self
        rows = [np.vstack([rows, rows[first:].mean(axis=0)]) for rows in self.fractions]
        return Activity(fractions=Counts(*rows), repeats=np.append(self.repeats, superstep_count))

    def stretch(self, factor: float, *, conserves_work: bool) -> Activity:
        """Return `factor` times the supersteps, with the same total work if `conserves_work`."""
        factors = np.r_[1, np.full(len(self.repeats) - 1, factor)]
        fractions = self.fractions
        if conserves_work:
            fractions = Counts(*(rows / factors[:, None] for rows in fractions))._replace(
                gather_batches=fractions.gather_batches, apply_batches=fractions.apply_batches
            )
        return Activity(fractions=fractions, repeats=self.repeats * factors)


def estimate_activity(
    kind: ProgramKind,
    histogram: DegreeHistogram,
    mirrors_per_vertex: float,
    *,
    superstep_count: float | None,
    is_search: bool,
) -> Activity:
    """Return the typical activity of a program of `kind`, on a layout with this many mirrors.

    Without a `superstep_count`, it runs until its frontier is empty. A search visits each vertex
    about once, whereas other programs keep many vertices active.
    """
    init = _build_row(started=1, updates_sent=1, contracted_edges=kind == "contracting")
    depth, is_mesh = histogram.search_depth, histogram.is_mesh_like
    if kind == "contracting":  # scans stars, which have one edge for each replica
        star_edges = (
            (1 + mirrors_per_vertex) * 2 * histogram.vertex_count / histogram.endpoint_count
        )
        mirror_count = mirrors_per_vertex * histogram.vertex_count
        count = 2 + min(1, 10 * mirrors_per_vertex) * math.log2(1 + mirror_count) * (0.2 + is_mesh)
        row = _build_sparse_row(min(1, 1.5 / count + 0.4 * is_mesh), dense_edges=star_edges)
    elif is_search:
        count, passes = depth, 1 + is_mesh * min(4, 20 * mirrors_per_vertex)
        if kind == "monotone" and is_mesh:  # each partition relaxes many levels in one superstep
            count = 1.0
            if mirrors_per_vertex:  # up to a budget, and it revisits what a shorter path reaches
                count, passes = depth * min(1, max(1 / 8, mirrors_per_vertex**0.8)), passes + 0.5
        edges = {"sparse_edges": passes / count} if is_mesh else {"dense_edges": 1.5 / count}
        row = _build_sparse_row(passes / count, messages=0.3 / count, **edges)
    elif kind == "dense":
        count = 20 if superstep_count is None else superstep_count
        row = _build_sparse_row(1, dense_edges=1, messages=1)
        row = row._replace(indexed_messages=0, indexed_updates=0)
    else:
        count = depth if superstep_count is None else superstep_count
        active = 0.5 if superstep_count is None else 1
        row = _build_sparse_row(active, dense_edges=active, messages=active / 3)
    fractions = np.array([init, row], float).T[..., None]
    return Activity(fractions=Counts(*fractions), repeats=np.array([1.0, count]))


def _build_row(**fractions: float) -> Counts[float]:
    batches = {"gather_batches": not fractions.get("started"), "apply_batches": 1}
    return Counts(**dict.fromkeys(Counts._fields, 0.0) | batches | fractions)


def _build_sparse_row(active: float, **edge_fractions: float) -> Counts[float]:
    """Return a superstep in which the fraction `active` of the vertices receive and change."""
    names = "applied", "receivers", "updates_read", "messages_sent", "messages_read"
    names += "updates_sent", "indexed_messages", "indexed_updates"  # type: ignore[assignment]
    swept = min(1, edge_fractions.get("dense_edges", 0))
    return _build_row(**dict.fromkeys(names, active), swept_replicas=swept, **edge_fractions)
