"""A compressed sparse row (CSR) index of a partition's edges, for sparse frontiers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pregel.layout.tiles import BLOCK_BITS, OFFSET_MASK, Tiles
from pregel.runtime.memory import allocate_lookup_table
from pregel.runtime.storage import ArrayStorage
from pregel_jit import no_alloc_kernel


@dataclass(frozen=True)
class EdgeDirections:
    """The directions in which messages traverse edges."""

    forward: bool
    backward: bool
    undirected: bool  # if so, a self-loop is traversed once

    @classmethod
    def resolve(cls, direction: str, directed: bool) -> EdgeDirections:
        """Return the directions of a program's `direction` on a directed or undirected graph."""
        return cls(
            direction != "in" or not directed, direction != "out" or not directed, not directed
        )

    @property
    def passes(self) -> list[bool]:
        """For each pass over the edges, whether it goes forward."""
        return [True] * self.forward + [False] * self.backward


FORWARD_ONLY = EdgeDirections(forward=True, backward=False, undirected=False)


class CsrIndex(NamedTuple):
    """The edges of vertex v are those at `offsets[v]:offsets[v + 1]`, the forward ones first."""

    offsets: np.ndarray
    neighbors: np.ndarray
    is_forward: np.ndarray  # for each edge; empty unless it was requested
    values: tuple[np.ndarray, ...]


def build_csr_index(
    tiles: Tiles,
    replica_count: int,
    directions: EdgeDirections,
    value_names: tuple[str, ...],
    *,
    with_forward: bool,
    by_receiver: bool,
    storage: ArrayStorage,
) -> CsrIndex:
    """Index the edges by sender, or `by_receiver`, with the named edge columns."""
    passes, no_values = directions.passes, np.empty(0, np.uint32)

    def scatter_pass(
        forward: bool, cursors: np.ndarray, column: np.ndarray, output: np.ndarray
    ) -> None:
        skip_self_loops = directions.undirected and not forward
        row_side = int(forward == by_receiver)
        # One block of rows at a time, so that their cursors and edges stay in cache or in memory.
        table = tiles.table[np.argsort(tiles.table[:, row_side], kind="stable")]
        _scatter_by_row(table, tiles.edges, row_side, skip_self_loops, cursors, column, output)

    offsets = allocate_lookup_table(replica_count + 1, np.int64)
    for forward in passes:
        scatter_pass(forward, offsets[1:], no_values, no_values)
    np.cumsum(offsets, out=offsets)

    def sort_by_row(columns: list[np.ndarray]) -> np.ndarray:
        if columns[0].dtype.names:  # of vectors, which the kernel cannot store
            return columns[0][sort_by_row([np.arange(len(tiles))] * len(passes))]
        allocate = storage.allocate if storage.is_spilling else allocate_lookup_table
        result = allocate(offsets[-1], columns[0].dtype)
        cursors = allocate_lookup_table(replica_count, np.int64)
        cursors[:] = offsets[:-1]
        for forward, column in zip(passes, columns, strict=True):
            scatter_pass(forward, cursors, column, result)
        return result

    values = tuple(sort_by_row([tiles.values[name]] * len(passes)) for name in value_names)
    is_forward = np.empty(0, bool)
    if with_forward and "forward" in tiles.values:  # a layout by receiver has reversed some edges
        is_forward = sort_by_row([tiles.values["forward"]])
    elif with_forward:
        flags = [storage.allocate(len(tiles), bool) for _ in passes]
        for column, forward in zip(flags, passes, strict=True):
            column.fill(forward or directions.undirected)
        is_forward = sort_by_row(flags)
    neighbors = sort_by_row([no_values] * len(passes))
    return CsrIndex(offsets.view(np.uint64), neighbors, is_forward, values)


@no_alloc_kernel
def _scatter_by_row(
    table: np.ndarray,
    edges: np.ndarray,
    row_side: int,
    skip_self_loops: bool,
    cursors: np.ndarray,
    column: np.ndarray,
    output: np.ndarray,
) -> None:
    """Write each edge's value to `output` at its row's cursor, and advance that cursor.

    `row_side` is 0 for the source, and 1 for the destination. With an empty `column`, write the
    neighbor instead. With an empty `output`, only count.
    """
    row_shift, neighbor_shift = BLOCK_BITS * row_side, BLOCK_BITS * (1 - row_side)
    for tile in range(len(table)):
        first_row, first_neighbor = table[tile, row_side], table[tile, 1 - row_side]
        for edge in range(table[tile, 2], table[tile, 3]):
            row = first_row + np.uint64(edges[edge] >> row_shift & OFFSET_MASK)
            neighbor = first_neighbor + np.uint64(edges[edge] >> neighbor_shift & OFFSET_MASK)
            if skip_self_loops and row == neighbor:
                continue
            cursor = np.uint64(cursors[row])
            cursors[row] += 1
            if len(column):
                output[cursor] = column[edge]
            elif len(output):
                output[cursor] = neighbor
