"""The similarity join: every pair of vectors that passes a threshold, each pair once.

Vectors are split into groups, and there is a reducer for each unordered pair of groups (Leskovec,
Rajaraman and Ullman, Mining of Massive Datasets, section 2.6).
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from costmodel.mapreduce.grouped_jobs import SimilarityJoin, get_even_offsets
from pregel.errors import InputError
from pregel.io.paths import AnyPath
from pregel.io.writing import CsvFormulas, check_csv_formulas
from pregel.mapreduce import metrics
from pregel.mapreduce.explanation import plan_grouped_job
from pregel.mapreduce.inputs import get_input_paths
from pregel.mapreduce.limits import MAX_REDUCERS, Resources, require_memory
from pregel.mapreduce.metrics import BuiltInMetric, CustomMetric, ScoredPairs
from pregel.mapreduce.results import Pairs
from pregel.mapreduce.stages import Key, Stage, get_measured_cost
from pregel.mapreduce.vectors import read_vectors
from pregel.runtime.resources import get_free_memory

_MAX_TILE_SIZE = 2048
_BYTES_PER_PAIR = 72  # in the calling process, including the copies for sorting
_SAMPLE_SIZE = 1000  # vectors that are joined first, to estimate the result size
_MIN_SAMPLE_PAIRS = 100  # an estimate from fewer pairs is too noisy to reject a job

type Metric = str | Callable[[np.ndarray, np.ndarray], Any]


def similarity_join(
    vectors: Any,
    threshold: float,
    *,
    metric: Metric = "cosine",
    groups: int | None = None,
    ids: str | Sequence[Any] | None = None,
    columns: str | Sequence[str] | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    address: str | None = None,
) -> Pairs:
    """Return every pair of vectors with a score of at least `threshold`, as src, dst and weight.

    Each pair appears once, with the earlier vector as src, in the vectors' order. With a built-in
    metric the rows are the same, bit for bit, for any `groups`, `memory` and `workers`.

    Parameters
    ----------
    vectors
        A matrix with a vector in each row, a table, or a .parquet, .npy or .mtx file.
    threshold
        The minimum score of a pair. For "euclidean", the maximum distance.
    metric
        "cosine", "dot", "euclidean", or a function that takes blocks of m and n vectors and
        returns their m x n scores. It may be called from several threads concurrently.
    groups
        The number of groups. By default, the fewest that fit in `memory` and occupy all cores.
        As many groups as vectors gives a reducer per pair.
    ids
        An id for each vector, or the table's column of them. By default the column "id" if there
        is one, else the row indices.
    columns
        The table's vector column or coordinate columns, if they cannot be inferred.
    workers, address
        The number of concurrent Ray tasks, and the cluster. By default the job runs in process.
    memory
        The memory limit per reducer, such as "500MB".

    Raises
    ------
    InputError
        If a vector has a NaN or an infinity, or is zero under "cosine", or `groups` is invalid.
    MemoryLimitError
        If no plan fits in `memory`, or the result does not fit in this process.
    ProgramError
        If the function raises, or returns NaN or the wrong shape.

    Examples
    --------
    >>> similarity_join([[1, 0], [0, 1], [2, 0]], threshold=0.9).to_arrow().to_pylist()
    [{'src': 0, 'dst': 2, 'weight': 1.0}]
    """
    return SimilarityJob(
        vectors,
        threshold,
        metric=metric,
        groups=groups,
        ids=ids,
        columns=columns,
        workers=workers,
        memory=memory,
        address=address,
    ).run()


class SimilarityJob:
    """A `similarity_join` that is validated and planned. See `explanation` and `run`."""

    def __init__(
        self,
        vectors: Any,
        threshold: float,
        *,
        metric: Metric = "cosine",
        groups: int | None = None,
        ids: str | Sequence[Any] | None = None,
        columns: str | Sequence[str] | None = None,
        workers: int | None = None,
        memory: int | str | None = None,
        address: str | None = None,
    ) -> None:
        if not isinstance(threshold, int | float | np.number) or math.isnan(threshold):
            raise InputError(f"threshold must be a number, not {threshold!r}")
        if not callable(metric) and metric not in metrics.METRICS:
            raise InputError(
                f"metric must be {', '.join(metrics.METRICS)} or a function, not {metric!r}"
            )
        if metric == "euclidean" and threshold < 0:
            raise InputError(
                f"threshold must be at least 0 for metric='euclidean', not {threshold}"
            )
        self._resources = resources = Resources(workers, memory, address)
        self._input_paths = get_input_paths(vectors)
        self._vectors, self._ids = read_vectors(
            vectors, ids, columns, as_float=not callable(metric)
        )
        self._metric = (
            CustomMetric(metric, float(threshold))
            if callable(metric)
            else BuiltInMetric.from_vectors(metric, float(threshold), self._vectors)
        )

        count, dimensions = self._vectors.shape
        get_bytes = partial(metrics.get_tile_bytes, dimensions=dimensions)
        tile_sizes = range(1, min(count, _MAX_TILE_SIZE) + 1)
        self._tile_size = max(bisect_right(tile_sizes, resources.memory // 4, key=get_bytes), 1)
        self.explanation = plan_grouped_job(
            SimilarityJoin(count, dimensions * self._vectors.itemsize, get_bytes(self._tile_size)),
            resources.memory,
            cores=resources.get_core_count(),
            groups=groups,
            max_reducers=MAX_REDUCERS,
        )

    def check_csv_output(self, path: AnyPath, csv_formulas: CsvFormulas) -> None:
        """Raise OutputError if any id, paired or not, cannot be written to the CSV file `path`."""
        if self._ids is not None:
            check_csv_formulas(path, pa.table({"id": self._ids}), csv_formulas)

    def run(self) -> Pairs:
        plan, metric, free_bytes = self.explanation.plan, self._metric, get_free_memory()
        self._check_estimated_size(free_bytes)
        runner = self._resources.create_runner()
        if isinstance(metric, CustomMetric):
            metric = replace(metric, function=runner.ship_function(metric.function))
        stage = Stage(runner, partial(_compare_groups, metric, self._tile_size), len)
        ranges = list(pairwise(get_even_offsets(len(self._vectors), plan.groups)))
        blocks = {start: stage.map_block(self._vectors[start:stop]) for start, stop in ranges}
        # A group paired with itself is half the work, so scheduling it last shortens the makespan.
        self_pairs = ((start,) for start, stop in ranges if stop - start > 1)
        keys: Iterator[Key] = chain(combinations(blocks, 2), self_pairs)
        routes = ((key, [blocks[start] for start in key]) for key in keys)

        batches, pair_count = [], 0
        for _, payload in stage.run_reducers(routes, plan.reducers):
            if payload.nbytes:
                batches.append(payload.get_owned())
                pair_count += len(batches[-1].src)
                _require_pair_memory(f"the first {pair_count:,} pairs", pair_count, free_bytes)
        table = self._build_edge_table(batches)
        vertices = pa.array(np.arange(len(self._vectors))) if self._ids is None else self._ids
        return Pairs(plan, get_measured_cost(stage), self._input_paths, table, vertices)

    def _check_estimated_size(self, free_bytes: int) -> None:
        """Raise MemoryLimitError if a sample predicts a result of over twice `free_bytes`."""
        count = len(self._vectors)
        if count <= _SAMPLE_SIZE or math.comb(count, 2) * _BYTES_PER_PAIR <= free_bytes:
            return
        sample = self._vectors[np.random.default_rng(0).choice(count, _SAMPLE_SIZE, replace=False)]
        batches = _compare_groups(self._metric, self._tile_size, (0,), [sample])
        sample_pair_count = sum(len(batch.src) for batch in batches)
        estimate = sample_pair_count * math.comb(count, 2) / math.comb(_SAMPLE_SIZE, 2)
        if sample_pair_count >= _MIN_SAMPLE_PAIRS and estimate * _BYTES_PER_PAIR > 2 * free_bytes:
            _require_pair_memory(f"an estimated {estimate:.2g} pairs", estimate, free_bytes)

    def _build_edge_table(self, batches: list[ScoredPairs]) -> pa.Table:
        """Return the pairs in row order, under their ids. Clears `batches` to free their memory."""
        dtype = np.float64 if isinstance(self._metric, CustomMetric) else self._vectors.dtype
        empty = ScoredPairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, dtype))
        src, dst, weight = map(np.concatenate, zip(*batches or [empty], strict=True))
        batches.clear()
        # Tiles produce sorted runs, which a stable sort merges.
        order = np.argsort(src * len(self._vectors) + dst, stable=True)
        endpoints = [
            rows[order] if self._ids is None else self._ids.take(rows[order]) for rows in (src, dst)
        ]
        return pa.table([*endpoints, weight[order]], names=ScoredPairs._fields)


def _require_pair_memory(subject: str, pair_count: float, free_bytes: int) -> None:
    require_memory(subject, pair_count * _BYTES_PER_PAIR, "use a stricter threshold", free_bytes)


def _compare_groups(
    metric: BuiltInMetric | CustomMetric, tile_size: int, starts: Key, groups: Iterable[np.ndarray]
) -> Iterator[ScoredPairs]:
    """Yield the pairs between two groups, or within one. `starts` has their first row indices."""
    blocks = [group.view() for group in groups]
    for block in blocks:
        block.flags.writeable = False
    left, right = blocks[0], blocks[-1]
    for top in range(0, len(left), tile_size):
        tile = left[top : top + tile_size]
        right_starts = range(top + tile_size if left is right else 0, len(right), tile_size)
        tiles = chain(
            [(top, tile)] if left is right else [],
            ((start, right[start : start + tile_size]) for start in right_starts),
        )
        for src, dst, weight in metric.find_pairs(tile, tiles):
            yield ScoredPairs(src + (starts[0] + top), dst + starts[-1], weight)
