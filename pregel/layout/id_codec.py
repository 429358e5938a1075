"""The stored form of ids, which sorts as the user's ids do.

An integer, text or binary id is stored as it is, and a composite id as bytes. In a bipartite graph,
where src and dst are separate id spaces, every id is stored as bytes that start with its side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.io import decode_composite_ids, encode_composite_ids
from pregel.io.arrays import to_arrow_array
from pregel.io.composite_ids import decode_integers, encode_integers
from pregel.layout.ids import cast_ids, to_numpy_array

SIDE_NAMES = ("src", "dst")


@dataclass(frozen=True)
class IdCodec:
    """Converts between the user's ids and their stored form. Side 0 is src, and side 1 is dst."""

    types: tuple[pa.DataType, ...]  # of the ids on each side; only a bipartite graph has two

    @property
    def is_bipartite(self) -> bool:
        return len(self.types) == 2

    @property
    def column_type(self) -> pa.DataType:
        """The type of a column that holds the ids of all sides.

        Sides of different types share it as text or bytes or, if either is composite, as a struct
        with a field for each side.
        """
        if len(set(self.types)) == 1:
            return self.types[0]
        if any(map(pa.types.is_struct, self.types)):
            return pa.struct(zip(SIDE_NAMES, self.types, strict=True))
        return pa.large_binary() if pa.large_binary() in self.types else pa.large_string()

    def encode(self, ids: pa.Array, side: int = 0) -> pa.Array:
        """Return the stored form of `ids`, which are on `side` and have no nulls."""
        ids = cast_ids(ids, self.types[side])
        if pa.types.is_struct(ids.type):
            ids = encode_composite_ids(ids)
        if not self.is_bipartite:
            return ids
        if pa.types.is_integer(ids.type):
            ids = encode_integers(ids)
        prefix, separator = (pa.scalar(text, pa.large_binary()) for text in (bytes([side]), b""))
        return pc.binary_join_element_wise(prefix, ids.cast(pa.large_binary()), separator)

    def get_sides(self, stored: pa.Array) -> np.ndarray:
        """Return the side of each stored id."""
        if not self.is_bipartite:
            return np.zeros(len(stored), np.uint8)
        return to_numpy_array(pc.starts_with(stored, "\x01")).astype(np.uint8)

    def decode_side(self, stored: pa.Array, side: int) -> pa.Array:
        """Return the user's ids for the elements of `stored` that are on `side`."""
        ids, id_type = stored, self.types[side]
        if self.is_bipartite:
            ids = pc.binary_slice(ids.filter(to_arrow_array(self.get_sides(ids) == side)), 1, 2**31)
        if pa.types.is_struct(id_type):
            return decode_composite_ids(ids, id_type)
        if self.is_bipartite and pa.types.is_integer(id_type):
            return decode_integers(ids, id_type)
        return cast_ids(ids, id_type)

    def decode(self, stored: pa.Array) -> pa.Array:
        """Return the user's ids as one column of `column_type`."""
        if not self.is_bipartite:
            return self.decode_side(stored, 0)
        parts = [self._widen(self.decode_side(stored, side), side) for side in (0, 1)]
        positions = np.argsort(np.argsort(self.get_sides(stored), kind="stable"))
        return pa.concat_arrays(parts).take(to_arrow_array(positions))

    def decode_columns(self, name: str, stored: pa.Array) -> dict[str, pa.Array]:
        """Return stored ids as the column `name`, and in a bipartite graph its side column."""
        columns = {name: self.decode(stored)}
        if self.is_bipartite:
            columns[get_side_column_name(name)] = pa.array(SIDE_NAMES).take(self.get_sides(stored))
        return columns

    def to_python_ids(self, decoded: pa.Array, side_names: Sequence[str | None] = ()) -> list[Any]:
        """Return the output of `decode` as hashable values, each in the type of its own side.

        A composite id becomes a tuple. A bipartite graph's ids need their `side_names`.
        """
        if not self.is_bipartite:
            return _to_hashable_values(decoded)
        values = {}
        for side, name in enumerate(SIDE_NAMES):
            ids = decoded.filter(to_arrow_array(np.array(side_names, str) == name))
            ids = pc.struct_field(ids, name) if self.has_side_fields else ids
            values[name] = iter(_to_hashable_values(ids.cast(self.types[side])))
        return [next(values[name]) if name else None for name in side_names]

    @property
    def has_side_fields(self) -> bool:
        """Whether `column_type` is a struct with a field for each side."""
        return pa.types.is_struct(self.column_type) and len(set(self.types)) > 1

    def _widen(self, ids: pa.Array, side: int) -> pa.Array:
        if not self.has_side_fields:
            return cast_ids(ids, self.column_type)
        fields = [
            ids if other == side else pa.nulls(len(ids), self.types[other]) for other in (0, 1)
        ]
        return pa.StructArray.from_arrays(fields, SIDE_NAMES)


def get_side_column_name(name: str) -> str:
    """Return the name of the column that gives the side of the ids in the column `name`."""
    return "side" if name == "id" else f"{name}_side"


def _to_hashable_values(ids: pa.Array) -> list[Any]:
    values = ids.to_pylist()
    if pa.types.is_struct(ids.type):
        return [None if fields is None else tuple(fields.values()) for fields in values]
    return values
