"""Id types, and the narrowest type that holds a mix of them without loss."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.errors import InputError


@dataclass(frozen=True)
class IdKind:
    """The type and value range of an array of ids. A composite id has a kind for each field."""

    type: pa.DataType
    negative: bool = False
    beyond_int64: bool = False
    fields: tuple[IdKind, ...] = ()

    @classmethod
    def of(cls, ids: pa.Array | pa.ChunkedArray | np.ndarray) -> IdKind:
        ids = pa.array(ids) if isinstance(ids, np.ndarray) else ids
        if pa.types.is_struct(ids.type):
            return cls(ids.type, fields=tuple(map(cls.of, ids.flatten())))
        if not pa.types.is_integer(ids.type) or len(ids) == 0:
            return cls(ids.type)
        extremes = pc.min_max(ids).as_py()
        return cls(ids.type, extremes["min"] < 0, extremes["max"] >= 2**63)


def get_common_id_type(kinds: Iterable[IdKind]) -> pa.DataType:
    """Return the narrowest type to which ids of all `kinds` cast exactly."""
    kinds = list(kinds)
    types = {kind.type for kind in kinds}
    integer_types = set(filter(pa.types.is_integer, types))
    if any(kind.fields for kind in kinds):
        if len({tuple(kind.type.names) if kind.fields else () for kind in kinds}) > 1:
            raise InputError(
                f"ids have the types {' and '.join(sorted(map(str, types)))}; "
                "give all composite ids the same fields"
            )
        field_types = map(get_common_id_type, zip(*(kind.fields for kind in kinds), strict=True))
        return pa.struct(zip(kinds[0].type.names, field_types, strict=True))
    if pa.large_binary() in types:
        if integer_types:
            raise InputError("some ids are bytes and some are integers; convert them to one type")
        return pa.large_binary()
    if types != integer_types:
        return pa.large_string()
    if pa.uint64() not in types:
        dtypes = [np.dtype(str(type_)) for type_ in types] or [np.dtype(np.int64)]
        return pa.from_numpy_dtype(reduce(np.promote_types, dtypes))
    if not any(kind.negative for kind in kinds):
        return pa.uint64()
    # No integer type holds both -1 and 2^63.
    return pa.large_string() if any(kind.beyond_int64 for kind in kinds) else pa.int64()


def parse_canonical_integers(text: pa.Array) -> pa.Array:
    """Return `text` as integers if each formats back to the same text, and otherwise unchanged."""
    # A failing cast is slow, so the first ids reject most text.
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,19}", value) for value in text[:8].to_pylist()):
        for type_ in (pa.int64(), pa.uint64()):
            try:
                integers = text.cast(type_)
            except pa.ArrowInvalid:
                continue
            return integers if integers.cast(text.type).equals(text) else text
    return text
