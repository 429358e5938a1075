"""Runs one MapReduce stage: sends blocks to reducers, and measures what they receive."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from costmodel.mapreduce.grouped_jobs import Offsets
from costmodel.mapreduce.plans import Cost
from costmodel.replication import Histogram, Replication
from pregel.runtime.tasks import Payload, TaskOutput, TaskRunner

_MAX_BATCH_BYTES = 4 * 2**20  # small reducers are batched into one task up to this input size
_MAX_BATCH_REDUCERS = 2048
TASKS_PER_CORE = 4

type Block = Any  # an array, an Arrow table, a sparse array in COO form, or a tuple of blocks
type Key = tuple[int, ...]
type Route = tuple[Key, Sequence[Payload]]  # a reducer and its input blocks
type ReduceFunction = Callable[[Key, ReducerInput], Iterator[Block]]
type ItemCounter = Callable[[Block], int]


def get_block_bytes(block: Block) -> int:
    """Return the size of the arrays in a dense block, a sparse one, or a tuple of blocks."""
    if isinstance(block, tuple):
        return sum(map(get_block_bytes, block))
    return (
        get_block_bytes((block.data, *block.coords)) if hasattr(block, "coords") else block.nbytes
    )


def create_range_splitter(offsets: Offsets) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Return a function from values to the indices of those in each range of `offsets`."""
    count = len(offsets) - 1
    # A stable sort of a narrow integer type is a radix sort.
    range_by_value = np.arange(count, dtype=np.min_scalar_type(count)).repeat(np.diff(offsets))

    def split_indices(values: np.ndarray) -> list[np.ndarray]:
        ranges = range_by_value[values]
        ends = np.bincount(ranges, minlength=count).cumsum()
        return np.split(np.argsort(ranges, stable=True), ends[:-1])

    return split_indices


@dataclass
class ReducerInput:
    """Iterates over a reducer's blocks. Each is fetched on demand, and counted on arrival."""

    payloads: Sequence[Payload]
    count_items: ItemCounter
    item_count: int = 0
    nbytes: int = 0
    # A reduce function whose blocks hold many keys sets this: the cost model counts each key as
    # one reducer.
    key_sizes: Histogram | None = None

    def __iter__(self) -> Iterator[Block]:
        return map(self._fetch_block, self.payloads)

    def _fetch_block(self, payload: Payload) -> Block:
        block = payload.get_view()
        self.item_count += self.count_items(block)
        self.nbytes += get_block_bytes(block)
        return block


@dataclass
class _Traffic:
    reducer_sizes: Counter[int] = field(default_factory=Counter)
    nbytes: int = 0

    def add_reducers(self, sizes: Histogram, nbytes: int) -> None:
        self.reducer_sizes.update(sizes)
        self.nbytes += nbytes


class Stage:
    """`reduce(key, blocks)` yields a reducer's outputs. `count_items` returns a block's size."""

    def __init__(
        self, runner: TaskRunner, reduce: ReduceFunction, count_items: ItemCounter
    ) -> None:
        self._runner, self._count_items = runner, count_items
        self._task = partial(_run_batch, reduce, count_items)
        self._input_count = 0
        self.traffic = _Traffic()

    def map_block(self, block: Block) -> Payload:
        """Count an input block, and store it once for all reducers that read it."""
        self.count_input(block)
        return self._runner.put_value(block, get_block_bytes(block))

    def count_input(self, block: Block) -> None:
        """Add `block` to the measured input of the map phase."""
        self._input_count += self._count_items(block)
        self.traffic.nbytes += get_block_bytes(block)

    def run_reducers(self, routes: Iterable[Route], route_count: int) -> Iterator[TaskOutput[Key]]:
        """Yield each output with its reducer's key. `route_count` only sizes the batches."""
        task_count = self._runner.core_count * TASKS_PER_CORE
        batches = _batch_routes(routes, min(route_count // task_count, _MAX_BATCH_REDUCERS))
        for key, payload in self._runner.run_tasks(self._task, batches):
            if key is None:
                traffic: _Traffic = payload.get_view()
                self.traffic.add_reducers(traffic.reducer_sizes, traffic.nbytes)
            else:
                yield key, payload

    @property
    def replication(self) -> Replication:
        if self._input_count:
            return Replication.from_histogram(self._input_count, self.traffic.reducer_sizes)
        return Replication.for_later_stage(self.traffic.reducer_sizes)


def get_measured_cost(*stages: Stage) -> Cost:
    """Return each stage's replication rate, and the bytes that all of them moved."""
    bytes_moved = sum(stage.traffic.nbytes for stage in stages)
    return Cost(tuple(stage.replication for stage in stages), bytes_moved)


def _batch_routes(routes: Iterable[Route], max_size: int) -> Iterator[list[Route]]:
    batch: list[Route] = []
    nbytes = 0
    for key, payloads in routes:
        batch.append((key, payloads))
        nbytes += sum(payload.nbytes for payload in payloads)
        if len(batch) >= max_size or nbytes >= _MAX_BATCH_BYTES:
            yield batch
            batch, nbytes = [], 0
    if batch:
        yield batch


def _run_batch(
    reduce: ReduceFunction, count_items: ItemCounter, batch: list[Route]
) -> Iterator[TaskOutput[Key | None]]:
    """Yield the outputs of the reducers in `batch`, then their traffic under the key None."""
    traffic = _Traffic()
    for key, payloads in batch:
        blocks = ReducerInput(payloads, count_items)
        for output in reduce(key, blocks):
            yield key, Payload(output, get_block_bytes(output))
            del output  # frees it before the next one is produced
        traffic.add_reducers(blocks.key_sizes or {blocks.item_count: 1}, blocks.nbytes)
    yield None, Payload(traffic, 0)
