"""An opened input, and its division into splits that workers read independently."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from pregel.io.arrays import to_arrow_array, to_record_batch
from pregel.io.columns import Columns

BATCH_ROWS = 1 << 18
BATCH_BYTES = 1 << 25

type BatchTransform = Callable[[pa.RecordBatch], pa.RecordBatch]


class Segment(Protocol):
    """Consecutive rows of one file or table. A segment is picklable and can be read repeatedly."""

    @property
    def size(self) -> int:
        """The length in rows or in bytes."""

    @property
    def granularity(self) -> int:
        """The smallest `size` that is efficient to read separately."""

    def slice(self, start: int, stop: int) -> Segment:
        """Return a subrange. Adjacent subranges contain each row exactly once."""

    def read(self) -> Iterator[pa.RecordBatch]: ...


@dataclass(frozen=True)
class Split:
    """The part of an input that one thread reads."""

    segments: tuple[Segment, ...] = ()
    transforms: tuple[BatchTransform, ...] = ()

    def read(self) -> Iterator[pa.RecordBatch]:
        """Yield batches of `src`, `dst` and the edge columns, or of `id` and the vertex columns."""
        for segment in self.segments:
            for batch in segment.read():
                for transform in self.transforms:
                    batch = transform(batch)
                yield batch


@dataclass(frozen=True)
class Scan:
    """The plan for reading one table of edges or vertices.

    `row_count` is exact if the input records it, and otherwise extrapolated from a sample.
    `types` has the type of each value column, or None where batches may differ in type.
    """

    segments: Sequence[Segment] = ()
    row_count: int = 0
    columns: Columns = field(default_factory=Columns)
    types: dict[str, pa.DataType | None] = field(default_factory=dict)
    transforms: tuple[BatchTransform, ...] = ()

    def add_transform(self, transform: BatchTransform) -> Scan:
        return replace(self, transforms=(*self.transforms, transform))

    def get_splits(self, count: int) -> list[Split]:
        """Return exactly `count` splits of about equal size, in row order. Some may be empty."""
        groups: list[list[Segment]] = [[] for _ in range(count)]
        total_size, offset = sum(segment.size for segment in self.segments), 0
        if total_size == 0:  # an empty table still reports its id type
            groups[0] += self.segments[:1]
        for segment in self.segments:
            size, step, start = segment.size, segment.granularity, 0
            index = offset * count // max(total_size, 1)
            while start < size:
                boundary = total_size * (index + 1) // count - offset
                stop = (boundary + step // 2) // step * step
                stop = size if size - max(stop, boundary) <= step // 2 else stop
                if stop > start:
                    groups[index].append(segment.slice(start, stop))
                    start = stop
                index += 1
            offset += size
        return [Split(tuple(group), self.transforms) for group in groups]


@dataclass(frozen=True)
class Source:
    """A graph whose headers have been read, but not yet its rows.

    `description` says in one line how the input is read. `paths` has the files, directories and
    glob patterns that it reads, without credentials. `citation` is set for a public graph.
    """

    edges: Scan = field(repr=False)
    description: str
    vertices: Scan = field(default_factory=Scan, repr=False)
    directed: bool = True
    bipartite: bool = False
    paths: tuple[str, ...] = ()
    citation: str | None = None

    @property
    def edge_values(self) -> dict[str, np.dtype]:
        """The dtype of each numeric or boolean edge column. "weight" is first."""
        dtypes = {key: get_numpy_dtype(type_) for key, type_ in self.edges.types.items()}
        return {key: dtype for key, dtype in dtypes.items() if dtype is not None}

    @property
    def edge_attributes(self) -> dict[str, pa.DataType]:
        """The type of each other requested edge column. These may contain nulls."""
        return {key: t for key, t in self.edges.types.items() if get_numpy_dtype(t) is None}

    @property
    def column_names(self) -> dict[str, str]:
        """The input's name for each edge column, for error messages."""
        return self.edges.columns.names

    @property
    def estimated_edge_count(self) -> int:
        return self.edges.row_count

    @property
    def estimated_vertex_count(self) -> int:
        """The number of listed or declared vertices, or 0 if only the edges determine them."""
        return self.vertices.row_count

    def get_edge_splits(self, count: int) -> list[Split]:
        return self.edges.get_splits(count)

    def get_vertex_splits(self, count: int) -> list[Split]:
        """Return splits of the listed vertices, which may repeat or have no edges."""
        return self.vertices.get_splits(count)


def get_numpy_dtype(type_: Any) -> np.dtype | None:
    """Return the dtype of an integer, float32, float64 or boolean Arrow type, or else None."""
    if pa.types.is_integer(type_) or type_ in (pa.bool_(), pa.float64()):
        return np.dtype(str(type_))
    return np.dtype(np.float32) if type_ == pa.float32() else None


def get_vector_dtype(type_: Any) -> np.dtype | None:
    """Return the subarray dtype of a fixed-size list of numbers, or else None. A bool is 0 or 1."""
    element = get_numpy_dtype(type_.value_type) if pa.types.is_fixed_size_list(type_) else None
    if element is None:
        return None
    return np.dtype((np.uint8 if element.kind == "b" else element, (type_.list_size,)))


def get_field_dtype(type_: Any) -> np.dtype | None:
    """Return the dtype as which a program reads a scalar or vector column, or else None."""
    return get_numpy_dtype(type_) or get_vector_dtype(type_)


@dataclass(frozen=True)
class VertexRange:
    """The vertices `first_id` to `first_id + size - 1`, on one `side` if the graph is bipartite."""

    first_id: int
    size: int
    side: bool | None = None
    granularity = 1

    def slice(self, start: int, stop: int) -> VertexRange:
        return replace(self, first_id=self.first_id + start, size=stop - start)

    def read(self) -> Iterator[pa.RecordBatch]:
        for start in range(0, self.size, BATCH_ROWS):
            ids = self.first_id + np.arange(start, min(start + BATCH_ROWS, self.size))
            sides = {} if self.side is None else {"side": np.full(len(ids), self.side)}
            yield to_record_batch(id=ids, **sides)


def scan_matrix_vertices(first_id: int, shape: Sequence[int], bipartite: bool) -> Scan:
    """Return the vertices of a matrix whose rows and columns are numbered from `first_id`."""
    if not bipartite:
        return Scan([VertexRange(first_id, max(shape))], max(shape))
    return Scan([VertexRange(first_id, n, bool(side)) for side, n in enumerate(shape)], sum(shape))


@dataclass(frozen=True)
class BufferedBatch:
    """A batch that the driver read, because workers cannot access its input."""

    batch: pa.RecordBatch
    granularity = 1

    @property
    def size(self) -> int:
        return len(self.batch)

    def slice(self, start: int, stop: int) -> BufferedBatch:
        if stop - start == self.size:
            return self
        # An Arrow slice would be pickled with its parent's buffers.
        return BufferedBatch(self.batch.take(to_arrow_array(np.arange(start, stop))))

    def read(self) -> Iterator[pa.RecordBatch]:
        yield self.batch
