"""One level of the Leiden algorithm: local moving, refinement and contraction.

A sweep visits the vertices in random batches. Threads and workers propose a batch's moves from the
same frozen labels, and then every worker commits all of them in order of vertex. So the labels do
not depend on how the edges are divided.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from pregel.algorithms.leiden import kernels
from pregel.algorithms.leiden.kernels import MOVE_TYPE, NO_MOVE, Accumulator, Clustering
from pregel.layout.adjacency import AdjacencyRows
from pregel.layout.contraction import contract_rows
from pregel.layout.counting_sort import compute_offsets
from pregel.runtime.communicator import LocalCommunicator
from pregel.runtime.context import WorkerContext
from pregel.runtime.memory import allocate_lookup_table

# The batch count, and the gain as a fraction of the total weight at which sweeps end. Among few
# vertices, simultaneous moves interfere more, and further sweeps cost little.
_LARGE_SCHEDULE, _SMALL_SCHEDULE, _MAX_SMALL_VERTICES = (8, 1e-3), (128, 1e-5), 1 << 13
_MAX_SWEEPS = 32
# After a sweep that moves 1/16 of many vertices, renumbering lets the labels' sums fit the cache.
_RENUMBERING_RATIO, _MAX_CACHED_VERTICES = 16, 1 << 17
_MIN_THREADED_EDGES = 20_000
_MAX_REPLICATED_EDGES = 1 << 18  # a smaller level costs less than the exchanges of its sweeps
_NO_PARENTS = np.empty(0, np.uint32)


def renumber_labels(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the rank of each label among the distinct ones, and their count."""
    is_used = np.zeros(2 * len(labels), bool)
    is_used[labels] = True
    ranks = np.cumsum(is_used, dtype=np.uint32) - np.uint32(1)
    return ranks[labels], int(np.count_nonzero(is_used))


def _replicate_if_small(
    context: WorkerContext, rows: AdjacencyRows
) -> tuple[WorkerContext, AdjacencyRows]:
    """A collective after which, if the edges are few, every worker has all and continues alone."""
    all_gather = context.communicator.all_gather
    edge_count = sum(all_gather(len(rows.neighbors)))
    if context.communicator.size == 1 or edge_count > _MAX_REPLICATED_EDGES:
        return context, rows
    parts = all_gather((np.diff(rows.offsets), rows.neighbors, rows.weights))
    degrees, neighbors, weights = map(np.concatenate, zip(*parts, strict=True))
    rows = AdjacencyRows(0, compute_offsets(degrees), neighbors, weights)
    return replace(context, communicator=LocalCommunicator()), rows


class Level:
    """A graph whose vertices are the clusters of the level below. Its methods are collectives."""

    def __init__(
        self,
        context: WorkerContext,
        rows: AdjacencyRows,
        strengths: np.ndarray,
        penalty: float,
        total_weight: int,
    ) -> None:
        """`rows` have each edge in both directions. See `Clustering` for the others."""
        self.vertex_count = len(strengths)
        is_small = self.vertex_count <= _MAX_SMALL_VERTICES
        self._batch_count, self._min_gain = _SMALL_SCHEDULE if is_small else _LARGE_SCHEDULE
        self._context, self._rows = _replicate_if_small(context, rows)
        self._strengths, self._penalty, self._total_weight = strengths, penalty, total_weight
        self._degrees = np.diff(self._rows.offsets)
        self._mean_degree = len(self._rows.neighbors) / max(1, len(self._degrees))
        max_degree = self._degrees.max(initial=0)
        self._accumulators = [
            Accumulator(
                allocate_lookup_table(2 * self.vertex_count, strengths.dtype),
                np.empty(max_degree + 1, np.uint32),
            )
            for _ in range(context.thread_pool.thread_count)
        ]

    def move_vertices(self, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return the labels after moving single vertices between communities while that gains."""
        clustering = self._build_clustering(labels.copy(), _NO_PARENTS)
        is_active = np.ones(self.vertex_count, bool)
        for _ in range(_MAX_SWEEPS):
            moves, move_count, gain = self._sweep(clustering, is_active, random)
            if gain <= self._min_gain * self._total_weight:
                break
            is_active.fill(2 * move_count > self.vertex_count)
            if not is_active[0]:
                is_active = self._activate_neighbors(clustering.labels, moves, is_active)
            if move_count * _RENUMBERING_RATIO > self.vertex_count > _MAX_CACHED_VERTICES:
                labels, _ = renumber_labels(clustering.labels)
                clustering = self._build_clustering(labels, _NO_PARENTS)
        return clustering.labels

    def refine(self, communities: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return the labels of connected clusters, each of which lies within one community."""
        labels = np.arange(self.vertex_count, dtype=np.uint32)
        self._sweep(
            self._build_clustering(labels, communities), np.ones(self.vertex_count, bool), random
        )
        return labels

    def contract(self, labels: np.ndarray, label_count: int) -> Level:
        """Return the level that has a vertex for each label, which are below `label_count`."""
        rows = contract_rows(self._context, self._rows, labels, label_count)
        strengths = np.zeros((label_count, 2), self._strengths.dtype)
        kernels.sum_strengths(labels, self._strengths, strengths)
        return Level(self._context, rows, strengths, self._penalty, self._total_weight)

    def _build_clustering(self, labels: np.ndarray, parents: np.ndarray) -> Clustering:
        totals = allocate_lookup_table(4 * self.vertex_count, self._strengths.dtype).reshape(-1, 2)
        kernels.sum_strengths(labels, self._strengths, totals)
        return Clustering(labels, totals, self._strengths, self._penalty, parents)

    def _sweep(
        self, clustering: Clustering, is_active: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, int, float]:
        """Visit each active vertex. Return the local proposals, and all moves' count and gain."""
        communicator, thread_pool = self._context.communicator, self._context.thread_pool
        rows, key = self._rows, random.integers(2**64, dtype=np.uint64)
        is_active = is_active[rows.first_vertex :][: len(self._degrees)]
        moves = np.empty(np.count_nonzero(is_active), MOVE_TYPE)
        offsets = np.zeros(self._batch_count + 2, np.int64)
        kernels.schedule_moves(is_active, rows.first_vertex, key, offsets, moves)
        thread_count = self._choose_thread_count(len(moves) // self._batch_count)
        if thread_count == communicator.size == 1:
            thread_pool.check_cancelled()
            accumulator = self._accumulators[0]
            return moves, *kernels.run_batches(rows, clustering, moves, offsets, accumulator)
        move_count, total_gain = 0, 0.0
        for start, end in pairwise(offsets[:-1].tolist()):
            thread_pool.check_cancelled()
            batch = moves[start:end]
            propose = partial(kernels.propose_moves, rows, clustering, batch, thread_count)
            thread_pool.map(propose, range(thread_count), self._accumulators)
            if communicator.size > 1:
                batch = np.concatenate(communicator.all_gather(batch[batch["target"] != NO_MOVE]))
            count, gain = kernels.commit_moves(clustering, batch)
            move_count, total_gain = move_count + count, total_gain + gain
        return moves, move_count, total_gain

    def _activate_neighbors(
        self, labels: np.ndarray, moves: np.ndarray, is_active: np.ndarray
    ) -> np.ndarray:
        communicator = self._context.communicator
        self._context.thread_pool.map(
            partial(kernels.activate_neighbors, self._rows, labels, is_active),
            np.array_split(moves, self._choose_thread_count(len(moves))),
        )
        bitmaps = communicator.all_gather(np.packbits(is_active))
        return np.unpackbits(np.bitwise_or.reduce(bitmaps), count=len(is_active)).view(bool)

    def _choose_thread_count(self, vertex_count: int) -> int:
        is_large = vertex_count * self._mean_degree >= _MIN_THREADED_EDGES
        return len(self._accumulators) if is_large else 1
