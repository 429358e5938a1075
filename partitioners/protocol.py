"""The partitioner interface and its input."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from partitioners.arrays import as_read_only, compact_vertices
from partitioners.errors import PartitionerError
from partitioners.ids import encode_ids

MAX_PARTITIONS = 65_535  # partition ids are uint16, and the maximum value is a sentinel

type Map = Callable[..., Iterable[Any]]  # the signature of the built-in `map`

_VERTEX_ARRAYS = ("keys", "numbers", "out_degree", "in_degree", "degree_before")


@dataclass(frozen=True, eq=False)
class Edges:
    """An edge chunk ("share") in COO form, with per-vertex arrays. All arrays are read-only.

    `src` and `dst` index the vertex arrays. Those cover this chunk's vertices in no particular
    order, and may include vertices that have no edge in it.
    """

    src: np.ndarray
    dst: np.ndarray
    keys: np.ndarray  # hash keys: the integer id, or a hash of a string id, which may collide
    numbers: np.ndarray  # global vertex indices: the id's rank in the whole graph
    out_degree: np.ndarray  # in the whole graph, in the input's edge direction
    in_degree: np.ndarray
    degree_before: np.ndarray  # exclusive prefix sum of out-degrees in global index order
    vertex_count: int  # of the whole graph
    edge_count: int
    share: int = 0  # this chunk's index
    shares: int = 1  # the chunk count over all workers

    def __post_init__(self) -> None:
        # Kernels do no bounds checks, so every index is validated here.
        for name in _VERTEX_ARRAYS:
            object.__setattr__(self, name, as_read_only(getattr(self, name), np.int64))
            if getattr(self, name).shape != (len(self.keys),):
                raise PartitionerError(f"Edges.{name} must have {len(self.keys)} entries, as keys")
        if (size := len(self.src)) >= 2**32:
            raise PartitionerError(f"Edges.src has {size:,} entries: use chunks of under 2^32")
        for name in ("src", "dst"):
            indices = as_read_only(getattr(self, name), np.uint32)
            object.__setattr__(self, name, indices)
            if indices.shape != (size,) or (size and indices.max() >= len(self.keys)):
                raise PartitionerError(f"Edges.{name} must have one index into keys per edge")

    @property
    def degree(self) -> np.ndarray:
        """Each vertex's in-degree plus out-degree in the whole graph."""
        return self.out_degree + self.in_degree

    @classmethod
    def from_ids(cls, src: ArrayLike, dst: ArrayLike) -> Self:
        """Build a single chunk for a whole graph from its endpoints' integer or string ids."""
        src, dst, keys = encode_ids(src, dst)
        out_degree = np.bincount(src, minlength=len(keys))
        return cls(
            src=src,
            dst=dst,
            keys=keys,
            numbers=np.arange(len(keys)),
            out_degree=out_degree,
            in_degree=np.bincount(dst, minlength=len(keys)),
            degree_before=np.cumsum(out_degree) - out_degree,
            vertex_count=len(keys),
            edge_count=len(src),
        )

    def split(self, shares: int) -> list[Self]:
        """Split a whole graph into `shares` contiguous chunks, each with only its own vertices."""
        chunks = []
        pairs = zip(np.array_split(self.src, shares), np.array_split(self.dst, shares), strict=True)
        for index, (src, dst) in enumerate(pairs):
            vertices, src, dst = compact_vertices(src, dst, len(self.keys))
            arrays = {name: getattr(self, name)[vertices] for name in _VERTEX_ARRAYS}
            chunks.append(replace(self, src=src, dst=dst, share=index, shares=shares, **arrays))
        return chunks


class Team(Protocol):
    """One worker's communicator: its rank, the worker count and an all-to-all."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def exchange(self, outgoing: list[Any]) -> list[Any]:
        """Send `outgoing[w]` to each worker w, and return the value received from each worker.

        Every worker must make the same number of calls. Received arrays may be read-only.
        """


class LocalTeam:
    """The communicator of a single worker."""

    rank, size = 0, 1

    def exchange(self, outgoing: list[Any]) -> list[Any]:
        return outgoing


class Partitioner(Protocol):
    """Assigns edges to partitions. `assign` is called concurrently, once per edge chunk.

    If an edge's partition depends only on its endpoints' entries in the vertex arrays, set
    `stateless = True`: the planner may then estimate the cut from a sample of the edges.
    """

    @property
    def name(self) -> str: ...

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        """Return an integer from 0 to `partitions - 1` for each edge."""


def is_stateless(partitioner: Partitioner) -> bool:
    """Return whether `partitioner` sets `stateless = True`. The attribute is optional."""
    return bool(getattr(partitioner, "stateless", False))


@runtime_checkable
class Cooperative(Protocol):
    """The optional collective method of a partitioner that coordinates across edge chunks."""

    def assign_together(
        self, shares: list[Edges], partitions: int, *, team: Team, map: Map, memory: int | None
    ) -> list[np.ndarray]:
        """Return an assignment per chunk of this worker. Replaces `assign`, once per worker.

        `map` runs on the worker's thread pool. `memory` is the limit in bytes, or None.
        """
