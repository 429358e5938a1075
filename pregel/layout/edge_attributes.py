"""Edge columns that are not numeric.

Their values stay on the worker that read them. An edge carries only its row number, as the numeric
column `ATTRIBUTE_ROW`, so shuffles and layouts never move or inspect them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pregel.io import Split
from pregel.io.arrays import to_arrow_array
from pregel.layout.column_builder import ColumnBuilder, build_column
from pregel.layout.counting_sort import compute_offsets, concatenate_arrays
from pregel.layout.edge_chunk import EdgeChunk
from pregel.layout.remote_index import RemoteIndex
from pregel.runtime.context import WorkerContext
from pregel.runtime.storage import ArrayStorage

ATTRIBUTE_ROW = "(attribute row)"
_ROUND_BYTES = 1 << 23  # of values and indices that a spilling worker gathers at once


@dataclass(frozen=True)
class EdgeAttributes:
    """One worker's range of the rows of a distributed table."""

    columns: dict[str, pa.Array]
    offsets: np.ndarray  # worker w holds the rows `offsets[w]:offsets[w + 1]`

    def gather(
        self, context: WorkerContext, row_arrays: list[np.ndarray], names: Sequence[str]
    ) -> list[dict[str, pa.Array]]:
        """A collective that returns the columns `names` for each array of row numbers."""
        communicator, storage = context.communicator, context.storage
        rows = concatenate_arrays(row_arrays, storage=storage)
        builders = {name: ColumnBuilder(self.columns[name].type, storage) for name in names}
        row_bytes = sum(self.columns[n].nbytes // max(1, len(self.columns[n])) for n in names)
        max_count, row_bytes = np.max(communicator.all_gather((len(rows) or 1, row_bytes)), axis=0)
        round_size = 1 + _ROUND_BYTES // (row_bytes + 32) if storage.is_spilling else max_count
        for start in range(0, max_count, round_size):
            index = RemoteIndex.build(communicator, self.offsets, rows[start : start + round_size])
            for name, builder in builders.items():
                builder.append(index.gather(communicator, self.columns[name]))
        columns = {name: builder.finish() for name, builder in builders.items()}
        return [
            {name: column[start:end] for name, column in columns.items()}
            for start, end in pairwise(compute_offsets(list(map(len, row_arrays))))
        ]

    def retain(self, storage: ArrayStorage) -> EdgeAttributes:
        """Return a copy of this table in `storage`."""
        columns = {name: build_column(c.type, [c], storage) for name, c in self.columns.items()}
        return replace(self, columns=columns)


class AttributeCollector:
    """Keeps the attributes of one split, which must be read once and in order."""

    def __init__(self, types: dict[str, pa.DataType], storage: ArrayStorage) -> None:
        self._builders = {name: ColumnBuilder(type_, storage) for name, type_ in types.items()}

    @property
    def resident_bytes(self) -> int:
        return sum(builder.resident_bytes for builder in self._builders.values())

    def wrap(self, split: Split) -> Split:
        """Return `split` with an `ATTRIBUTE_ROW` column in each batch, if it has attributes."""
        transforms = *split.transforms, self._collect
        return replace(split, transforms=transforms) if self._builders else split

    def take_columns(self) -> dict[str, pa.Array]:
        """Return the collected columns, and release their batches."""
        return {name: builder.finish() for name, builder in self._builders.items()}

    def _collect(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, builder in self._builders.items():
            builder.append(batch[name])
        # `attach_attributes` numbers the rows.
        return batch.append_column(ATTRIBUTE_ROW, to_arrow_array(np.zeros(len(batch), np.int64)))


def attach_attributes(
    context: WorkerContext, chunks: list[EdgeChunk], chunk_columns: list[dict[str, pa.Array]]
) -> tuple[list[EdgeChunk], EdgeAttributes]:
    """A collective that stores `chunk_columns`, the attributes of the edges of one or more chunks.

    Return the chunks with their new row numbers, and the table.
    """
    communicator, storage = context.communicator, context.storage
    local_offsets = compute_offsets(list(map(len, chunks)))
    offsets = compute_offsets(communicator.all_gather(local_offsets[-1]))

    def number_rows(chunk: EdgeChunk, first_row: int) -> EdgeChunk:
        rows = storage.allocate(len(chunk), np.int64)
        rows[:], rows[:1] = 1, first_row
        return replace(chunk, values=chunk.values | {ATTRIBUTE_ROW: np.cumsum(rows, out=rows)})

    columns = {
        name: build_column(column.type, (each[name] for each in chunk_columns), storage)
        for name, column in chunk_columns[0].items()
    }
    first_rows = local_offsets[:-1] + offsets[communicator.rank]
    return list(map(number_rows, chunks, first_rows, strict=True)), EdgeAttributes(columns, offsets)
