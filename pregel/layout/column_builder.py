"""Concatenates Arrow arrays into one, which is on disk if its graph spills."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from pregel.layout.edge_chunk import BLOCK_EDGES
from pregel.layout.ids import get_string_buffers, to_numpy_array
from pregel.layout.interning import ensure_capacity
from pregel.runtime.storage import ArrayStorage


class ColumnBuilder:
    """Spills text, bytes and fixed-width values. Nested types stay in memory."""

    def __init__(self, type_: pa.DataType, storage: ArrayStorage) -> None:
        self._type, self._storage = type_, storage
        self.resident_bytes = 0
        self._parts = [pa.nulls(0, type_)]
        self._is_text = type_ in (pa.large_string(), pa.large_binary())
        is_fixed_width = pa.types.is_temporal(type_) or isinstance(type_, pa.FixedSizeBinaryType)
        self._is_spilled = storage.is_spilling and (self._is_text or is_fixed_width)
        self._buffers = {name: np.zeros(8, np.uint8) for name in ("is_valid", "offsets", "data")}
        self._sizes = {"is_valid": 0, "offsets": 8, "data": 0}

    def append(self, array: pa.Array) -> None:
        """Add the values of `array`, which has the column's type."""
        if not self._is_spilled:
            self._parts.append(array)
            self.resident_bytes += array.nbytes
            return
        for start in range(0, len(array), BLOCK_EDGES):
            block = array[start : start + BLOCK_EDGES]
            self._extend("is_valid", to_numpy_array(block.is_valid()))
            if self._is_text:
                offsets, data = get_string_buffers(block)
                self._extend("offsets", offsets[1:] + (self._sizes["data"] - offsets[0]))
                self._extend("data", data[offsets[0] : offsets[-1]])
            else:
                width = self._type.byte_width
                data = np.frombuffer(block.buffers()[1], np.uint8)
                self._extend("data", data[block.offset * width :][: len(block) * width])

    def finish(self) -> pa.Array:
        """Return the column. The builder cannot be used afterwards."""
        if not self._is_spilled:
            parts, self._parts = self._parts, []
            return parts[1] if len(parts) == 2 else pa.concat_arrays(parts)
        is_valid, offsets, data = (self._buffers.pop(n)[:size] for n, size in self._sizes.items())
        bits = (
            None
            if is_valid.all()
            else self._storage.retain(np.packbits(is_valid, bitorder="little"))
        )
        arrays = [bits, offsets, data] if self._is_text else [bits, data]
        buffers = [None if array is None else pa.py_buffer(array) for array in arrays]
        return pa.Array.from_buffers(self._type, len(is_valid), buffers)

    def _extend(self, name: str, values: np.ndarray) -> None:
        start = self._sizes[name]
        end = self._sizes[name] = start + values.nbytes
        self._buffers[name] = ensure_capacity(self._buffers[name], start, end, self._storage)
        self._buffers[name][start:end] = values.view(np.uint8)


def build_column(type_: pa.DataType, parts: Iterable[pa.Array], storage: ArrayStorage) -> pa.Array:
    """Return `parts` end to end, in `storage`."""
    builder = ColumnBuilder(type_, storage)
    for part in parts:
        builder.append(part)
    return builder.finish()
