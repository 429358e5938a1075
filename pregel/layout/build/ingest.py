"""Reads a worker's splits into compact arrays, in which each distinct id is stored once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.io import IdKind, Split, get_common_id_type
from pregel.layout.ids import cast_ids, to_numpy_array
from pregel.layout.interning import IdTable, ensure_capacity
from pregel.runtime.storage import ArrayStorage

# Is told how many edges, vertices, bytes of ids and bytes of hash tables a batch added, and may
# raise to stop reading.
type BatchCallback = Callable[[int, int, int, int], None]


@dataclass(frozen=True)
class InternedEdges:
    """Edges whose endpoints index the ids of their side. Only a bipartite graph has two sides."""

    src: np.ndarray
    dst: np.ndarray
    values: dict[str, np.ndarray]
    ids: list[pa.Array | None]  # for each side; None if nothing was read


@dataclass(frozen=True)
class VertexBatch:
    """Rows of a vertex table, all on one side."""

    ids: pa.Array
    side: int
    columns: dict[str, pa.Array]


class _WideningIdTable:
    """An id table that widens its type to fit each batch, and keeps its codes when it does."""

    def __init__(self) -> None:
        self.table: IdTable | None = None

    def intern(self, ids: pa.Array, codes: np.ndarray) -> np.ndarray:
        """Write the code of each id to `codes`. Return the growth of `IdTable.get_sizes`."""
        if self.table is None:
            self.table = IdTable(ids.type)
        old_sizes = self.table.get_sizes()
        if ids.type != self.table.type:
            known_ids = self.table.get_ids()
            common_type = get_common_id_type([IdKind.of(known_ids), IdKind.of(ids)])
            if common_type != known_ids.type:
                self.table = IdTable(common_type, len(known_ids))
                self.table.intern(cast_ids(known_ids, common_type))
        self.table.intern(cast_ids(ids, self.table.type), codes)
        return self.table.get_sizes() - old_sizes


def read_edges(
    split: Split,
    value_types: dict[str, np.dtype],
    bipartite: bool,
    expected_row_count: int,
    on_batch: BatchCallback,
    storage: ArrayStorage,
) -> InternedEdges:
    """Read one split of edges, interning its ids."""
    types = {"src": np.dtype(np.uint32), "dst": np.dtype(np.uint32)} | value_types
    # Capacity that is never written is never resident.
    columns = {
        name: storage.allocate(expected_row_count * 9 // 8, dtype) for name, dtype in types.items()
    }
    sides = [_WideningIdTable() for _ in range(1 + bipartite)]
    row_count = 0
    for batch in split.read():
        end = row_count + len(batch)
        for name in columns:
            columns[name] = ensure_capacity(columns[name], row_count, end, storage)
        growth = sides[0].intern(batch["src"], columns["src"][row_count:end])
        growth += sides[-1].intern(batch["dst"], columns["dst"][row_count:end])
        for name in value_types:
            columns[name][row_count:end] = to_numpy_array(batch[name])
        on_batch(len(batch), *growth)
        row_count = end
    columns = {name: column[:row_count] for name, column in columns.items()}
    ids = [None if side.table is None else side.table.get_ids() for side in sides]
    return InternedEdges(columns.pop("src"), columns.pop("dst"), columns, ids)


def read_vertices(split: Split, bipartite: bool, on_batch: BatchCallback) -> list[VertexBatch]:
    """Read one split of a vertex table, separating the sides of a bipartite graph."""
    batches = []
    for batch in split.read():
        on_batch(0, len(batch), batch.nbytes, 0)
        parts = [batch]
        if bipartite:
            parts = [batch.filter(pc.invert(batch["side"])), batch.filter(batch["side"])]
        names = sorted(set(batch.schema.names) - ({"id", "side"} if bipartite else {"id"}))
        batches += [
            VertexBatch(part["id"], side, {name: part[name] for name in names})
            for side, part in enumerate(parts)
            if len(part) or not bipartite
        ]
    return batches
