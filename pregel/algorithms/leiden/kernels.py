"""The loops of the Leiden algorithm. Weights are integers, so the edge order changes no sum."""

from typing import NamedTuple

import numpy as np

from partitioners.hashing import mix
from pregel.layout.adjacency import AdjacencyRows, prefetch_rows
from pregel_jit import inline, no_alloc_kernel

NO_MOVE = np.uint32(2**32 - 1)
MOVE_TYPE = np.dtype([("vertex", np.uint32), ("target", np.uint32), ("added_weight", np.int64)])
_BLOCK_MOVES = 32  # that one thread proposes in a row
_PREFETCH_MOVES = 2  # how far ahead a row is loaded; its offset is loaded twice as far ahead


class Clustering(NamedTuple):
    """A label for each vertex of a level. Every worker has the same copy.

    With n vertices, the label n + v is reserved for v to leave its community and be a singleton.
    """

    labels: np.ndarray
    totals: np.ndarray  # of the strengths with each label
    strengths: np.ndarray  # the out-weight and the in-weight of each vertex
    penalty: float  # the expected weight between two vertices, per product of their strengths
    parents: np.ndarray  # in a refinement, the community that each vertex must stay in; else empty


class Accumulator(NamedTuple):
    """One thread's sparse sums of weights by label. `sums` is zero between uses."""

    sums: np.ndarray
    touched: np.ndarray


@inline
def _get_expected_weight(clustering: Clustering, vertex: int, label: int) -> float:
    """Return the expected weight between `vertex` and the other vertices with `label`."""
    outgoing, incoming = clustering.strengths[vertex, 0], clustering.strengths[vertex, 1]
    is_member = clustering.labels[vertex] == label
    total_out = clustering.totals[label, 0] - outgoing * is_member
    total_in = clustering.totals[label, 1] - incoming * is_member
    return clustering.penalty * (float(outgoing) * total_in + float(incoming) * total_out)


@inline
def _is_empty(clustering: Clustering, label: int) -> bool:
    return not (clustering.totals[label, 0] | clustering.totals[label, 1])


@inline
def _is_singleton(clustering: Clustering, vertex: int) -> bool:
    label, totals, strengths = clustering.labels[vertex], clustering.totals, clustering.strengths
    return totals[label, 0] == strengths[vertex, 0] and totals[label, 1] == strengths[vertex, 1]


@inline
def _accumulate_row(
    rows: AdjacencyRows,
    vertex: int,
    labels: np.ndarray,
    parents: np.ndarray,
    accumulator: Accumulator,
) -> np.uint64:
    """Add the weights from `vertex` to each label, list the labels, and return their count."""
    (sums, touched), count = accumulator, np.uint64(0)
    row, parent = np.uint64(vertex - rows.first_vertex), parents[vertex] if len(parents) else 0
    for edge in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + np.uint64(1)])):
        neighbor = rows.neighbors[edge]
        is_counted = neighbor != vertex
        if len(parents):  # without a branch, which would be mispredicted half of the time
            is_counted &= parents[neighbor] == parent
        label = labels[neighbor]
        old_sum = sums[label]
        sums[label] = old_sum + (rows.weights[edge] if len(rows.weights) else 1) * is_counted
        touched[count] = label
        count += np.uint64((old_sum == 0) & is_counted)
    return count


@no_alloc_kernel
def schedule_moves(
    is_active: np.ndarray, first_vertex: int, key: np.uint64, offsets: np.ndarray, moves: np.ndarray
) -> None:
    """List the active vertices in `moves`, sorted by a random batch. Fill the zeroed `offsets`."""
    mask = np.uint64(len(offsets) - 3)  # the batch count is a power of two
    for is_writing in (False, True):
        for row in range(len(is_active)):
            if is_active[row]:
                batch = np.int64(mix(np.uint64(first_vertex + row) ^ key) & mask)
                if is_writing:
                    moves[offsets[batch + 1]].vertex = first_vertex + row
                offsets[batch + 2 - is_writing] += 1
        for index in range(0 if is_writing else len(offsets) - 1):
            offsets[index + 1] += offsets[index]


@no_alloc_kernel
def propose_moves(
    rows: AdjacencyRows,
    clustering: Clustering,
    moves: np.ndarray,
    thread_count: int,
    thread: int,
    accumulator: Accumulator,
) -> None:
    """Set the best target of this thread's part of `moves`. Ties go to the smaller hash."""
    last = len(moves) - 1
    for block in range(thread * _BLOCK_MOVES, len(moves), thread_count * _BLOCK_MOVES):
        for position in range(block, min(block + _BLOCK_MOVES, len(moves))):
            near, far = position + _PREFETCH_MOVES, position + 2 * _PREFETCH_MOVES
            prefetch_rows(rows, moves[min(near, last)].vertex, moves[min(far, last)].vertex)
            move = moves[position]
            move.target = NO_MOVE
            if not len(clustering.parents) or _is_singleton(clustering, move.vertex):
                move.target, move.added_weight = _find_best_move(
                    rows, clustering, move.vertex, accumulator
                )


@inline
def _find_best_move(
    rows: AdjacencyRows, clustering: Clustering, vertex: int, accumulator: Accumulator
) -> tuple[np.uint32, int]:
    """Return the best label for `vertex` or NO_MOVE, and the change in its weight to its label."""
    (labels, totals, strengths, penalty, parents), (sums, touched) = clustering, accumulator
    count = _accumulate_row(rows, vertex, labels, parents, accumulator)
    own_weight, sums[labels[vertex]] = sums[labels[vertex]], 0
    best_gain = own_weight - _get_expected_weight(clustering, vertex, labels[vertex])
    target, best_weight = NO_MOVE, own_weight
    if best_gain < 0:
        best_gain, target, best_weight = 0.0, np.uint32(len(labels) + vertex), 0
    outgoing, incoming = float(strengths[vertex, 0]), float(strengths[vertex, 1])
    for label in touched[:count]:
        weight, sums[label] = sums[label], 0
        if weight < best_gain or not weight:  # which saves a cache miss in `totals`
            continue
        gain = weight - penalty * (outgoing * totals[label, 1] + incoming * totals[label, 0])
        if gain > best_gain or (
            gain == best_gain
            and target != NO_MOVE
            and mix(np.uint64(label)) < mix(np.uint64(target))
        ):
            best_gain, target, best_weight = gain, label, weight
    return target, best_weight - own_weight


@no_alloc_kernel
def commit_moves(clustering: Clustering, moves: np.ndarray) -> tuple[int, float]:
    """Make each of `moves` that still gains after the earlier ones. Return their count and gain.

    A refinement only lets a singleton join a neighbor, so each label stays connected.
    """
    labels, totals = clustering.labels, clustering.totals
    count, total_gain = 0, 0.0
    for position in range(len(moves)):
        vertex, target = moves[position].vertex, moves[position].target
        if target == NO_MOVE or (_is_empty(clustering, target) and target != len(labels) + vertex):
            continue
        if len(clustering.parents) and not _is_singleton(clustering, vertex):
            continue
        source = labels[vertex]
        gain = moves[position].added_weight - _get_expected_weight(clustering, vertex, target)
        gain += _get_expected_weight(clustering, vertex, source)
        if gain > 0 and target != source:
            for side in range(2):
                totals[source, side] -= clustering.strengths[vertex, side]
                totals[target, side] += clustering.strengths[vertex, side]
            labels[vertex] = target
            count, total_gain = count + 1, total_gain + gain
    return count, total_gain


@no_alloc_kernel
def run_batches(
    rows: AdjacencyRows,
    clustering: Clustering,
    moves: np.ndarray,
    offsets: np.ndarray,
    accumulator: Accumulator,
) -> tuple[int, float]:
    """Propose and commit each batch of `schedule_moves` on one thread. Return as `commit_moves`."""
    move_count, total_gain = 0, 0.0
    for index in range(len(offsets) - 2):
        batch = moves[offsets[index] : offsets[index + 1]]
        propose_moves(rows, clustering, batch, np.int64(1), np.int64(0), accumulator)  # type: ignore[arg-type]
        count, gain = commit_moves(clustering, batch)
        move_count, total_gain = move_count + count, total_gain + gain
    return move_count, total_gain


@no_alloc_kernel
def activate_neighbors(
    rows: AdjacencyRows, labels: np.ndarray, is_active: np.ndarray, moves: np.ndarray
) -> None:
    """Flag the vertices whose best move may have changed after `moves`."""
    for position in range(len(moves)):
        vertex, target = moves[position].vertex, moves[position].target
        if target == labels[vertex]:
            row = vertex - rows.first_vertex
            for edge in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
                if labels[rows.neighbors[edge]] != target:
                    is_active[rows.neighbors[edge]] = True
        elif target != NO_MOVE:  # it was rejected
            is_active[vertex] = True


@no_alloc_kernel
def sum_strengths(labels: np.ndarray, strengths: np.ndarray, totals: np.ndarray) -> None:
    for vertex in range(len(labels)):
        totals[labels[vertex], 0] += strengths[vertex, 0]
        totals[labels[vertex], 1] += strengths[vertex, 1]
