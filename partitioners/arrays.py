"""Array helpers shared by the partitioners."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pregel_jit import kernel


def as_read_only(values: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a contiguous read-only view or copy, so that kernels compile for one array type."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


def divide_evenly(total: int, part_count: int, first_part: int = 0) -> np.ndarray:
    """Return the part sizes of a round-robin over `total` items that starts at `first_part`."""
    positions = (np.arange(part_count) - first_part) % part_count
    return total // part_count + (positions < total % part_count)


def take_values(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `table[indices]` without NumPy's int64 copy of `indices`. Checks no bounds."""
    values = np.empty(len(indices), table.dtype)
    _take_values(as_read_only(table), as_read_only(indices), values)
    return values


def count_degrees(src: np.ndarray, dst: np.ndarray, vertex_count: int) -> np.ndarray:
    """Return each vertex's in-degree plus out-degree over the given edges."""
    degrees = np.zeros(vertex_count, np.min_scalar_type(max(2 * len(src), 2**32 - 1)))
    _count_endpoints(as_read_only(src), degrees)
    _count_endpoints(as_read_only(dst), degrees)
    return degrees


def invert_permutation(order: np.ndarray) -> np.ndarray:
    """Return the index of each vertex in `order`."""
    inverse = np.empty(len(order), np.uint32)
    inverse[order] = np.arange(len(order), dtype=np.uint32)
    return inverse


def compact_vertices(
    src: np.ndarray, dst: np.ndarray, vertex_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the vertices that have an edge, and `src` and `dst` as indices into that array."""
    vertices = np.flatnonzero(count_degrees(src, dst, vertex_count))
    new_index = np.empty(vertex_count, np.uint32)
    new_index[vertices] = np.arange(len(vertices), dtype=np.uint32)
    return vertices, take_values(new_index, src), take_values(new_index, dst)


@kernel
def _take_values(table: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(indices)):
        values[row] = table[indices[row]]


@kernel
def _count_endpoints(endpoints: np.ndarray, counts: np.ndarray) -> None:
    for vertex in endpoints:
        counts[vertex] += 1
