"""Neighbor expansion and its streaming variant (Zhang, Wei, Liu, Tang and Li, KDD 2017)."""

from dataclasses import dataclass

import numpy as np

from partitioners.arrays import compact_vertices, divide_evenly, take_values
from partitioners.collectives import all_gather, require_memory
from partitioners.expansion import BYTES_PER_EDGE, BYTES_PER_VERTEX, MAX_SIZE, expand_partitions
from partitioners.protocol import Edges, LocalTeam, Map, Team
from partitioners.replica_sets import create_replica_sets, get_set_bytes

_EDGE_COPY_BYTES = 8
_RESULT_BYTES = 2
_LOCAL_FRACTION = 0.85  # a batch with this fraction of its vertices' edges counts as local
_MAX_BATCHES = 64  # per edge chunk: smaller batches give too poor a cut for the time they take


@dataclass(frozen=True, kw_only=True)
class NeighbourExpansion:
    """Grows one partition at a time from a seed vertex. Edge counts differ by at most one.

    The graph is gathered on one worker if it fits there. Otherwise the workers run sequentially:
    each partitions its own edges in batches, continuing from the replica sets so far.
    """

    name = "ne"
    stateless = False
    seed: int = 0

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        return self.assign_together([edges], partitions, team=LocalTeam(), map=map, memory=None)[0]

    def assign_together(
        self, shares: list[Edges], partitions: int, *, team: Team, map: Map, memory: int | None
    ) -> list[np.ndarray]:
        local_sizes = (
            sum(len(chunk.src) for chunk in shares),
            max((chunk.vertex_count for chunk in shares), default=0),
            np.inf if memory is None else memory,
        )
        edge_counts, vertex_counts, limits = np.transpose(all_gather(team, local_sizes))
        edge_count, vertex_count = int(edge_counts.sum()), int(vertex_counts.max())
        if partitions == 1 or not edge_count:
            return [np.zeros(len(chunk.src), np.uint16) for chunk in shares]
        capacity, root = divide_evenly(edge_count, partitions), int(limits.argmax())
        if (
            _estimate_bytes(edge_count, vertex_count) <= limits[root]
            and (edge_counts * (_EDGE_COPY_BYTES + _RESULT_BYTES) <= limits).all()
            and max(edge_count, vertex_count) <= MAX_SIZE
        ):
            return self._assign_on_root(shares, capacity, team, map, root, vertex_count)
        return self._assign_sequentially(shares, capacity, team, memory)

    def _assign_on_root(
        self, chunks: list[Edges], sizes: np.ndarray, team: Team, map: Map, root: int, vertices: int
    ) -> list[np.ndarray]:
        """Gather all edges on worker `root`, partition them there, and scatter the result."""

        def to_global_indices(chunk: Edges) -> tuple[np.ndarray, np.ndarray]:
            global_indices = chunk.numbers.astype(np.uint32)
            return take_values(global_indices, chunk.src), take_values(global_indices, chunk.dst)

        outgoing = list(map(to_global_indices, chunks))
        received = team.exchange([outgoing if rank == root else [] for rank in range(team.size)])
        replies: list[list[np.ndarray]] = [[] for _ in received]
        if team.rank == root:
            edge_lists = [edge_list for message in received for edge_list in message]
            assignment = expand_partitions(edge_lists, vertices, sizes, self.seed, None)
            results = iter(np.split(assignment, np.cumsum([len(src) for src, _ in edge_lists])))
            replies = [[next(results) for _ in message] for message in received]
        return team.exchange(replies)[root]

    def _assign_sequentially(
        self, chunks: list[Edges], capacity: np.ndarray, team: Team, memory: int | None
    ) -> list[np.ndarray]:
        """Partition one chunk at a time, then broadcast its replica sets and the capacity left."""
        set_bytes = get_set_bytes(len(capacity))
        vertex_counts = all_gather(team, [len(chunk.keys) for chunk in chunks])
        max_vertex_count = max(count for counts in vertex_counts for count in counts)
        # A worker holds one broadcast with the indices that merge it, and its results and sets.
        fixed_bytes = max_vertex_count * (3 * set_bytes + 40) + sum(
            _RESULT_BYTES * len(chunk.src) + set_bytes * len(chunk.keys) for chunk in chunks
        )

        def estimate_peak(chunk: Edges, batch_count: int) -> int:
            batch_size = -(-len(chunk.src) // batch_count)
            vertices = min(len(chunk.keys), 2 * batch_size)
            return fixed_bytes + _estimate_bytes(batch_size, vertices) + 2 * set_bytes * vertices

        min_bytes = max((estimate_peak(chunk, _MAX_BATCHES) for chunk in chunks), default=0)
        require_memory(team, self.name, min_bytes, memory)

        sets = [create_replica_sets(len(chunk.keys), len(capacity)) for chunk in chunks]
        results = []
        for rank, counts in enumerate(vertex_counts):
            for index in range(len(counts)):
                update = None
                if rank == team.rank:
                    chunk, batches = chunks[index], 2 * len(chunks[index].src) // MAX_SIZE + 1
                    while memory is not None and estimate_peak(chunk, batches) > memory:
                        batches += 1
                    results.append(self._assign_in_batches(chunk, batches, sets[index], capacity))
                    update = capacity, chunk.numbers, sets[index]
                capacity, global_indices, remote_sets = team.exchange([update] * team.size)[rank]
                capacity = capacity.copy()
                for chunk, local_sets in list(zip(chunks, sets, strict=True))[len(results) :]:
                    _, local_rows, remote_rows = np.intersect1d(
                        chunk.numbers, global_indices, assume_unique=True, return_indices=True
                    )
                    local_sets[local_rows] |= remote_sets[remote_rows]
        return results

    def _assign_in_batches(
        self, chunk: Edges, batch_count: int, sets: np.ndarray, capacity: np.ndarray
    ) -> np.ndarray:
        """Return the partition of each edge of `chunk`, and update `sets` and `capacity`."""
        result = np.empty(len(chunk.src), np.uint16)
        batch_size = max(-(-len(result) // batch_count), 1)
        for start in range(0, len(result), batch_size):
            batch = slice(start, start + batch_size)
            rows, src, dst = compact_vertices(chunk.src[batch], chunk.dst[batch], len(chunk.keys))
            degree_sum = chunk.out_degree[rows].sum() + chunk.in_degree[rows].sum()
            is_local = 2 * len(src) >= _LOCAL_FRACTION * degree_sum
            sizes = _allocate_capacity(capacity, len(src), is_local=is_local)
            capacity -= sizes
            batch_sets = sets[rows]
            result[batch] = expand_partitions([(src, dst)], len(rows), sizes, self.seed, batch_sets)
            sets[rows] = batch_sets
        return result


def _allocate_capacity(capacity: np.ndarray, edge_count: int, *, is_local: bool) -> np.ndarray:
    """Return how many of a batch's `edge_count` edges each partition receives.

    A local batch fills as few partitions as possible. Any other shares its vertices with many
    batches, so it is divided in proportion to `capacity` and each partition reuses its replicas.
    """
    if is_local:
        return np.diff(np.minimum(np.cumsum(capacity), edge_count), prepend=0)
    offsets = np.cumsum(capacity).astype(object) * edge_count // int(capacity.sum())  # > 64 bits
    return np.diff(offsets.astype(np.int64), prepend=0)


def _estimate_bytes(edge_count: int, vertex_count: int) -> int:
    return edge_count * (_EDGE_COPY_BYTES + BYTES_PER_EDGE) + vertex_count * BYTES_PER_VERTEX
