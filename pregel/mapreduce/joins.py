"""The inner join of two tables, with a reducer per key and a grid of reducers for a heavy key.

Light keys are packed into ranges, and each range is sent as one block. A heavy key's rows are split
into chunks, and each left chunk is joined with each right chunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from costmodel.mapreduce.grouped_jobs import Offsets, get_even_offsets
from costmodel.mapreduce.keyed_join import Join
from costmodel.mapreduce.plans import TooManyReducersError
from costmodel.replication import build_histogram
from pregel.errors import InputError
from pregel.io.arrays import get_column
from pregel.io.options import to_column_list
from pregel.io.paths import AnyPath
from pregel.io.writing import CsvFormulas, check_csv_formulas, get_suffix
from pregel.mapreduce import limits, stages
from pregel.mapreduce.explanation import plan_join
from pregel.mapreduce.inputs import cast_view_columns, get_input_paths, read_table
from pregel.mapreduce.join_keys import compute_key_statistics, encode_keys
from pregel.mapreduce.results import Rows
from pregel.runtime.tasks import Payload

_INDEX_BYTES = 48  # per row, for the index arrays of `_join_blocks`
_MAX_WORKING_BYTES = 64 * 2**20
_MIN_BLOCK_BYTES = 2**20  # smaller blocks of light keys are no faster


class _KeyedRows(NamedTuple):
    keys: np.ndarray  # each row's key index, or -1 for a null key
    table: pa.Table


def join(
    left: Any,
    right: Any,
    on: str | Sequence[str],
    *,
    right_on: str | Sequence[str] | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    address: str | None = None,
) -> Rows:
    """Return each pair of a left row and a right row with equal keys, in no particular order.

    A null key matches nothing. The columns are those of `left`, then those of `right` except its
    key. A right column with a duplicate name gets the suffix "_right".

    Parameters
    ----------
    left, right
        Arrow tables, data frames, or .parquet, .npy or .mtx files.
    on, right_on
        The key columns, and their names in `right` if they differ.
    workers, address
        The number of concurrent Ray tasks, and the cluster. By default the job runs in process.
    memory
        The memory limit per reducer, such as "500MB". A key that needs more is split.

    Raises
    ------
    InputError
        If a key column is missing, or the two cannot be compared.
    MemoryLimitError
        If no plan fits in `memory`, or the result does not fit in this process.

    Examples
    --------
    >>> join({"a": [1, 2], "b": [7, 8]}, {"b": [8], "c": ["x"]}, on="b").to_arrow().to_pylist()
    [{'a': 2, 'b': 8, 'c': 'x'}]
    """
    return JoinJob(
        left, right, on, right_on=right_on, workers=workers, memory=memory, address=address
    ).run()


def two_hop_paths(
    edges: Any,
    *,
    src: str = "src",
    dst: str = "dst",
    workers: int | None = None,
    memory: int | str | None = None,
    address: str | None = None,
) -> Rows:
    """Return a row (src, via, dst) for each edge into a vertex and each edge out of it.

    Paths that return to their start count, and so do parallel edges. Options are those of `join`.
    """
    table = read_table(edges, "edges")
    endpoints = [get_column(table, src, "edges"), get_column(table, dst, "edges")]
    hops = pa.table(endpoints, names=["src", "via"]), pa.table(endpoints, names=["via", "dst"])
    paths = join(*hops, "via", workers=workers, memory=memory, address=address)
    return replace(paths, _input_paths=get_input_paths(edges))


class JoinJob:
    """A `join` that is validated and planned. See `explanation` and `run`."""

    def __init__(
        self,
        left: Any,
        right: Any,
        on: str | Sequence[str],
        *,
        right_on: str | Sequence[str] | None = None,
        workers: int | None = None,
        memory: int | str | None = None,
        address: str | None = None,
    ) -> None:
        self._resources = limits.Resources(workers, memory, address)
        self._input_paths, limit = get_input_paths(left, right), self._resources.memory
        left = cast_view_columns(read_table(left, "left"))
        right = cast_view_columns(read_table(right, "right"))
        on, right_on = to_column_list(on), to_column_list(right_on or on)
        if not on or len(on) != len(right_on):
            raise InputError(f"on={on} and right_on={right_on} must be non-empty and equally long")
        left_keys, right_keys, key_count = encode_keys(left, on, right, right_on)
        right = _rename_duplicates(right.drop_columns(list(set(right_on))), left.column_names)
        self._sides = _KeyedRows(left_keys, left), _KeyedRows(right_keys, right)

        sides = [compute_key_statistics(table, keys, key_count) for keys, table in self._sides]
        # An output batch exists twice: as it is built, and as it is serialized.
        row_bytes = 2 * sum(int(side.row_bytes.max(initial=0)) for side in sides) + _INDEX_BYTES
        self._batch_size = max(min(limit // 4, _MAX_WORKING_BYTES) // row_bytes, 1)
        working_bytes = self._batch_size * row_bytes
        self._model = Join(sides[0], sides[1], np.ones(key_count, int), _INDEX_BYTES, working_bytes)
        self.explanation = plan_join(self._model, limit, limits.MAX_REDUCERS)
        self._capacity = limit - working_bytes
        if (
            block_count := int(self._model.get_key_bytes().sum() // self._capacity)
        ) > limits.MAX_REDUCERS:
            with limits.translate_planning_errors(limit):
                raise TooManyReducersError(block_count)

    def check_csv_output(self, path: AnyPath, csv_formulas: CsvFormulas) -> None:
        """Raise now the error that writing the result to `path` would raise, if it is CSV."""
        if get_suffix(path) != ".csv":
            return
        has_match = (self._model.left.row_counts > 0) & (self._model.right.row_counts > 0)
        for keys, table in self._sides:
            # The appended entry is that of the null key, -1.
            check_csv_formulas(path, table.filter(np.append(has_match, False)[keys]), csv_formulas)

    def run(self) -> Rows:
        row_count = self._model.left.row_counts.astype(float) @ self._model.right.row_counts
        row_bytes = sum(table.nbytes / max(len(table), 1) for _, table in self._sides)
        remedy = "filter the tables, or drop their most frequent keys"
        limits.require_memory(f"the join's {row_count:,.0f} rows", row_count * row_bytes, remedy)

        runner = self._resources.create_runner()
        stage = stages.Stage(runner, partial(_join_blocks, self._batch_size), _count_rows)
        offsets = self._pack_keys(runner.core_count * stages.TASKS_PER_CORE)
        heavy_grids = self._model.split_heavy_keys(self._resources.memory)
        grids = [heavy_grids.get(first_key, (1, 1)) for first_key in offsets[:-1]]
        lefts, rights = (
            _map_rows(stage, side, offsets, [grid[index] for grid in grids])
            for index, side in enumerate(self._sides)
        )
        pairs = [pair for chunks in zip(lefts, rights, strict=True) for pair in product(*chunks)]
        routes = (((index,), pair) for index, pair in enumerate(pairs))
        outputs = [(key, rows.get_owned()) for key, rows in stage.run_reducers(routes, len(pairs))]
        outputs.sort(key=lambda output: output[0])
        empty = _concatenate_columns(*(table.slice(0, 0) for _, table in self._sides))
        table = pa.concat_tables([empty, *(rows for _, rows in outputs)])
        return Rows(
            self.explanation.plan, stages.get_measured_cost(stage), self._input_paths, table
        )

    def _pack_keys(self, task_count: int) -> Offsets:
        """Return the offsets of key ranges that each fit in a reducer or are one heavy key."""
        byte_offsets = np.cumulative_sum(self._model.get_key_bytes(), include_initial=True)
        block_bytes = min(self._capacity, max(byte_offsets[-1] / task_count, _MIN_BLOCK_BYTES))
        offsets = [0]
        while (start := offsets[-1]) < len(byte_offsets) - 1:
            end = int(byte_offsets.searchsorted(byte_offsets[start] + block_bytes, "right")) - 1
            offsets.append(max(end, start + 1))
        return offsets


def _map_rows(
    stage: stages.Stage, side: _KeyedRows, offsets: Offsets, chunk_counts: list[int]
) -> list[list[Payload]]:
    """Return the rows of each key range i as `chunk_counts[i]` blocks, with keys from 0."""
    # The null key, -1, indexes an extra last range.
    *range_rows, null_rows = stages.create_range_splitter([*offsets, offsets[-1] + 1])(side.keys)
    table = side.table.combine_chunks()  # otherwise every `take` would

    def build_block(rows: np.ndarray, first_key: int) -> _KeyedRows:
        return _KeyedRows(side.keys[rows] - first_key, _take_rows(table, rows))

    stage.count_input(build_block(null_rows, 0))
    return [
        [
            stage.map_block(build_block(rows[start:stop], first_key))
            for start, stop in pairwise(get_even_offsets(len(rows), count))
        ]
        for rows, first_key, count in zip(range_rows, offsets[:-1], chunk_counts, strict=True)
    ]


def _count_rows(block: _KeyedRows) -> int:
    return len(block.keys)


def _join_blocks(batch_size: int, _: stages.Key, blocks: stages.ReducerInput) -> Iterator[pa.Table]:
    """Yield the join of a left and a right block, in batches of `batch_size` rows."""
    (left_keys, left), (right_keys, right) = blocks
    key_count = max(left_keys.max(initial=0), right_keys.max(initial=0)) + 1
    right_counts = np.bincount(right_keys, minlength=key_count)
    blocks.key_sizes = build_histogram(np.bincount(left_keys, minlength=key_count) + right_counts)

    right_order = np.argsort(right_keys)
    ends = right_counts[left_keys].cumsum()  # of each left row's output
    # Output row p of left row i pairs it with right_order[p + shift[i]].
    shift = right_counts.cumsum()[left_keys] - ends
    output_count = int(ends[-1]) if len(ends) else 0
    for start in range(0, output_count, batch_size):
        stop = min(start + batch_size, output_count)
        first, last = ends.searchsorted([start, stop - 1], side="right")
        repeats = np.diff(ends[first:last], prepend=start, append=stop)
        left_rows = np.repeat(np.arange(first, last + 1), repeats)
        right_rows = right_order[np.arange(start, stop) + shift[left_rows]]
        yield _concatenate_columns(left.take(left_rows), _take_rows(right, right_rows))


def _take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return table.take(rows) if table.num_columns else pa.table({})


def _concatenate_columns(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table(left.columns + right.columns, schema=pa.schema([*left.schema, *right.schema]))


def _rename_duplicates(right: pa.Table, left_names: list[str]) -> pa.Table:
    """Append "_right" to each column name of `right` that is in `left_names`, until unique."""
    names: list[str] = []
    for name in right.column_names:
        if name in left_names:
            while name in (*left_names, *right.column_names, *names):
                name += "_right"
        names.append(name)
    return right.rename_columns(names)
