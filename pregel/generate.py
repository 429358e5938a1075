"""Seeded synthetic graphs, whose edges are generated lazily by the process that reads them.

Each edge is a function of the seed and its row index, so the graph is independent of the splits.
A generated graph loads like its file: directed, and without isolated vertices.
"""

import numbers
from abc import abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from partitioners.hashing import mix
from pregel.errors import InputError
from pregel.io.arrays import to_arrow_array
from pregel.io.paths import AnyPath
from pregel.io.source import BATCH_ROWS
from pregel.io.tables import LazyTable
from pregel.validation import check_count
from pregel_jit import inline, kernel

__all__ = ["GeneratedGraph", "grid", "rmat", "uniform"]

_MAX_COUNT = 2**48  # of vertices or edges
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.uint64(1)
_LEVELS_PER_DRAW = 6  # of R-MAT's recursion, sampled together from a table of 4^6 cells


class GeneratedGraph(LazyTable):
    """Edges to pass to `pregel.load`, to write, or to read as an Arrow stream.

    The columns are int64 `src` and `dst`, and with `weights=True` a float64 `weight` in (0, 1].
    """

    def __init__(self, name: str, edge_count: int, seed: int, weights: bool) -> None:
        seed = check_count("seed", seed, 0, 2**64 - 1)
        self.name = f"{name} with seed {seed}"
        self.row_count = check_count("the number of edges", edge_count, 0, _MAX_COUNT)
        self._keys = np.random.SeedSequence(seed).generate_state(3, np.uint64)
        fields = {"src": pa.int64(), "dst": pa.int64()}
        self.schema = pa.schema(fields | ({"weight": pa.float64()} if weights else {}))

    def __len__(self) -> int:
        return self.row_count

    def __repr__(self) -> str:
        return f"<{self.name}: {self.row_count:,} edges>"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(
            self.schema, self._generate_batches(0, self.row_count)
        )
        return reader.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """Return all the edges as an in-memory table."""
        return pa.Table.from_batches(self._generate_batches(0, self.row_count), self.schema)

    def write(self, path: AnyPath) -> None:
        """Write a .parquet, .csv or .txt file in bounded memory. Text files have a header."""
        from pregel.io.writing import ROW_GROUP_ROWS, check_output, encode_part, write_parts

        path = check_output(path, suffixes=(".parquet", ".csv", ".txt"))

        def encode_row_group(start: int) -> pa.Buffer | pa.Table:
            batches = self._generate_batches(start, min(start + ROW_GROUP_ROWS, self.row_count))
            return encode_part(path, pa.Table.from_batches(batches, self.schema), first=start == 0)

        with ThreadPoolExecutor(2) as pool:
            starts = range(0, max(1, self.row_count), ROW_GROUP_ROWS)
            write_parts(path, pool.map(encode_row_group, starts, buffersize=3))

    def read_batches(self, start: int, stop: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        return (batch.select(columns) for batch in self._generate_batches(start, stop))

    def _generate_batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for first_row in range(start, stop, BATCH_ROWS):
            row_count = min(BATCH_ROWS, stop - first_row)
            src, dst = np.empty(row_count, np.uint64), np.empty(row_count, np.uint64)
            self._fill_endpoints(np.uint64(first_row), src, dst)
            columns: list[np.ndarray] = [src.view(np.int64), dst.view(np.int64)]
            if "weight" in self.schema.names:
                columns.append(np.empty(row_count))
                _fill_weights(self._keys[2], np.uint64(first_row), columns[-1])
            yield pa.record_batch([*map(to_arrow_array, columns)], schema=self.schema)

    @abstractmethod
    def _fill_endpoints(self, first_row: np.uint64, src: np.ndarray, dst: np.ndarray) -> None:
        """Fill `src` and `dst` with the edges that start at `first_row`."""

    def _shuffle_ids(self, vertex_count: int, *columns: np.ndarray) -> None:
        bit_count = np.uint64(max(1, (vertex_count - 1).bit_length()))
        for ids in columns:
            _permute_ids(self._keys[1], np.uint64(vertex_count), bit_count, ids)


def rmat(
    scale: int,
    *,
    edge_factor: int = 16,
    a: float = 0.57,
    b: float = 0.19,
    c: float = 0.19,
    seed: int = 0,
    shuffle: bool = True,
    weights: bool = False,
) -> GeneratedGraph:
    """Return an R-MAT graph, which has skewed degrees, self-loops and parallel edges.

    It has `edge_factor * 2**scale` edges among the ids below `2**scale`. Each edge recursively
    selects a quadrant of the adjacency matrix with probabilities `a`, `b`, `c` and the remainder.
    The defaults are Graph500's. `shuffle` permutes the ids to decorrelate them from degree.

    See Chakrabarti, Zhan and Faloutsos, "R-MAT: A Recursive Model for Graph Mining", SDM 2004.
    """
    scale = check_count("scale", scale, 1, 40)
    edge_factor = check_count("edge_factor", edge_factor, 1, _MAX_COUNT)
    if not all(isinstance(p, numbers.Real) and p >= 0 for p in (a, b, c)) or a + b + c > 1 + 1e-12:
        raise InputError(f"a, b and c must be probabilities with a sum of at most 1, not {a, b, c}")
    probabilities = [a, b, c, max(0.0, 1 - a - b - c)]
    return _Rmat(scale, edge_factor << scale, probabilities, seed, shuffle, weights)


def uniform(vertices: int, edges: int, *, seed: int = 0, weights: bool = False) -> GeneratedGraph:
    """Return `edges` edges with independent, uniformly random endpoints below `vertices`."""
    return _Uniform(check_count("vertices", vertices, 1, _MAX_COUNT), edges, seed, weights)


def grid(
    rows: int, columns: int, *, shuffle: bool = False, seed: int = 0, weights: bool = False
) -> GeneratedGraph:
    """Return a 2D grid, with edges from each vertex to its right and lower neighbors.

    Ids are in row-major order from 0, unless `shuffle` permutes them. Load it with
    `directed=False` to traverse edges in both directions.
    """
    rows = check_count("rows", rows, 1, _MAX_COUNT)
    columns = check_count("columns", columns, 1, _MAX_COUNT)
    return _Grid(rows, columns, shuffle, seed, weights)


class _Rmat(GeneratedGraph):
    def __init__(
        self,
        scale: int,
        edge_count: int,
        probabilities: list[float],
        seed: int,
        shuffle: bool,
        weights: bool,
    ) -> None:
        super().__init__(f"R-MAT graph of scale {scale}", edge_count, seed, weights)
        self._scale, self._is_shuffled = scale, shuffle
        quadrants = cells = np.reshape(probabilities, (2, 2))
        for _ in range(_LEVELS_PER_DRAW - 1):
            cells = np.kron(cells, quadrants)
        self._aliases = _build_alias_table(cells.ravel())

    def _fill_endpoints(self, first_row: np.uint64, src: np.ndarray, dst: np.ndarray) -> None:
        # An array deserialized by Ray is read-only, for which Numba would compile again.
        _fill_rmat(self._keys[0], first_row, self._scale, self._aliases.copy(), src, dst)
        if self._is_shuffled:
            self._shuffle_ids(1 << self._scale, src, dst)


class _Uniform(GeneratedGraph):
    def __init__(self, vertex_count: int, edge_count: int, seed: int, weights: bool) -> None:
        super().__init__(f"uniform graph on {vertex_count:,} vertices", edge_count, seed, weights)
        self._vertex_count = np.uint64(vertex_count)

    def _fill_endpoints(self, first_row: np.uint64, src: np.ndarray, dst: np.ndarray) -> None:
        _fill_uniform(self._keys[0], first_row, self._vertex_count, src)
        _fill_uniform(self._keys[1], first_row, self._vertex_count, dst)


class _Grid(GeneratedGraph):
    def __init__(self, rows: int, columns: int, shuffle: bool, seed: int, weights: bool) -> None:
        edge_count = rows * (columns - 1) + (rows - 1) * columns
        super().__init__(f"{rows:,} by {columns:,} grid", edge_count, seed, weights)
        self._rows, self._columns, self._is_shuffled = rows, columns, shuffle

    def _fill_endpoints(self, first_row: np.uint64, src: np.ndarray, dst: np.ndarray) -> None:
        # Each row lists its horizontal edges, then, unless it is the last, its vertical edges.
        horizontal_count = self._columns - 1
        edge_indices = np.arange(len(src)) + int(first_row)
        row, offset = np.divmod(edge_indices, 2 * horizontal_count + 1)
        is_vertical = offset >= horizontal_count
        src_ids = row * self._columns + offset - is_vertical * horizontal_count
        src[:], dst[:] = src_ids, src_ids + np.where(is_vertical, self._columns, 1)
        if self._is_shuffled:
            self._shuffle_ids(self._rows * self._columns, src, dst)


def _build_alias_table(probabilities: np.ndarray) -> np.ndarray:
    """Return Walker's alias table: each cell's acceptance threshold out of 2^32, and its alias."""
    masses = (probabilities * len(probabilities) / probabilities.sum()).tolist()
    table = [(1 << 32, cell) for cell in range(len(masses))]
    small = [cell for cell, mass in enumerate(masses) if mass < 1]
    large = [cell for cell, mass in enumerate(masses) if mass >= 1]
    while small and large:
        cell, donor = small.pop(), large.pop()
        table[cell] = round(masses[cell] * 2**32), donor
        masses[donor] -= 1 - masses[cell]
        (small if masses[donor] < 1 else large).append(donor)
    return np.array(table, np.uint64)


@inline
def _splitmix64(key: np.uint64, counter: np.uint64) -> np.uint64:
    """Return the output at index `counter` of the SplitMix64 sequence seeded with `key`."""
    return mix(key + counter * _GOLDEN_GAMMA)


@kernel
def _fill_rmat(
    key: np.uint64,
    first_row: np.uint64,
    scale: int,
    table: np.ndarray,
    src: np.ndarray,
    dst: np.ndarray,
) -> None:
    draw_count, levels = (
        (scale + _LEVELS_PER_DRAW - 1) // _LEVELS_PER_DRAW,
        np.uint64(_LEVELS_PER_DRAW),
    )
    extra_levels = np.uint64(draw_count * _LEVELS_PER_DRAW - scale)
    counter = first_row * np.uint64(draw_count)
    for edge in range(len(src)):
        row = column = np.uint64(0)
        for _ in range(draw_count):
            bits = _splitmix64(key, counter)
            counter += _ONE
            cell = bits >> np.uint64(64 - 2 * _LEVELS_PER_DRAW)
            # Branchless, because this branch would be mispredicted half the time.
            uses_alias = np.uint64((bits & np.uint64(0xFFFFFFFF)) >= table[cell, 0])
            cell ^= (cell ^ table[cell, 1]) * uses_alias
            row = (row << levels) | (cell >> levels)
            column = (column << levels) | (cell & ((_ONE << levels) - _ONE))
        src[edge], dst[edge] = row >> extra_levels, column >> extra_levels


@kernel
def _fill_uniform(
    key: np.uint64, first_row: np.uint64, vertex_count: np.uint64, ids: np.ndarray
) -> None:
    for edge in range(len(ids)):
        ids[edge] = _splitmix64(key, first_row + np.uint64(edge)) % vertex_count


@kernel
def _fill_weights(key: np.uint64, first_row: np.uint64, weights: np.ndarray) -> None:
    for edge in range(len(weights)):
        bits = _splitmix64(key, first_row + np.uint64(edge)) >> np.uint64(11)
        weights[edge] = (bits + _ONE) * 2.0**-53


@kernel
def _permute_ids(
    key: np.uint64, vertex_count: np.uint64, bit_count: np.uint64, ids: np.ndarray
) -> None:
    """Map `ids` in place through a keyed, table-free permutation of `range(vertex_count)`."""
    mask, shift = (_ONE << bit_count) - _ONE, (bit_count + _ONE) >> _ONE
    keys = _splitmix64(key, np.uint64(0)), _splitmix64(key, _ONE), _splitmix64(key, np.uint64(2))
    for index in range(len(ids)):
        value = ids[index]
        while True:  # cycle walking: the rounds are a bijection, so they return to the range
            for round_key in keys:
                value = (value * (round_key | _ONE) + (round_key >> np.uint64(20))) & mask
                value ^= value >> shift
            if value < vertex_count:
                break
        ids[index] = value
