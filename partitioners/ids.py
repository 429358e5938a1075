"""Maps the ids of an edge list to dense vertex indices, for standalone use of this package."""

import numpy as np
from numpy.typing import ArrayLike

from partitioners.errors import PartitionerError
from partitioners.hashing import hash_bytes


def encode_ids(src: ArrayLike, dst: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `src` and `dst` as indices into the sorted distinct ids, and each id's hash key."""
    src, dst = _as_id_array(src, "src"), _as_id_array(dst, "dst")
    if len(src) != len(dst):
        raise PartitionerError(f"src has {len(src):,} ids and dst {len(dst):,}: pass one per edge")
    if not len(src):
        return np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0, np.int64)
    if src.dtype.kind in "iu" and dst.dtype.kind in "iu":
        dtype = _get_integer_type(src, dst)
        indices, keys = _encode_integers(np.concatenate([src, dst], dtype=dtype, casting="unsafe"))
    else:
        indices, keys = _encode_strings(src.tolist() + dst.tolist())
    return indices[: len(src)], indices[len(src) :], keys


def _as_id_array(values: ArrayLike, name: str) -> np.ndarray:
    # NumPy's type inference would convert large integers to floats, and mixed ids to strings.
    ids = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if ids.ndim != 1:
        raise PartitionerError(f"{name} must be a 1-D array of ids, not of shape {ids.shape}")
    if ids.dtype == object and len(ids) and all(isinstance(id_, int | np.integer) for id_ in ids):
        return ids.astype(_get_integer_type(ids))
    if len(ids) and ids.dtype.kind not in "iuOSUT":
        raise PartitionerError(f"{name} has dtype {ids.dtype}: ids must be integers or strings")
    return ids


def _get_integer_type(*arrays: np.ndarray) -> type:
    """Return int64 or uint64, whichever represents every value of `arrays`."""
    low, high = min(int(ids.min()) for ids in arrays), max(int(ids.max()) for ids in arrays)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    raise PartitionerError(f"ids from {low} to {high} fit no 64-bit integer type: use strings")


def _encode_integers(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each id's index, and each index's key. May overwrite `ids`."""
    low = ids.min()
    span = int(ids.max()) - int(low) + 1
    if span > len(ids):
        distinct, indices = np.unique(ids, return_inverse=True)
        return indices.astype(np.uint32), distinct.view(np.int64)
    ids -= low  # dense ids index a lookup table, which is many times faster than sorting
    is_present = np.zeros(span, bool)
    is_present[ids] = True
    distinct = np.flatnonzero(is_present).astype(ids.dtype) + low
    return (np.cumsum(is_present, dtype=np.uint32) - 1)[ids], distinct.view(np.int64)


def _encode_strings(ids: list) -> tuple[np.ndarray, np.ndarray]:
    types = set(map(type, ids))
    if not any(all(issubclass(type_, base) for type_ in types) for base in (str, bytes)):
        names = " and ".join(sorted(type_.__name__ for type_ in types))
        raise PartitionerError(f"ids must be all integers, all strings or all bytes, not {names}")
    index_by_id = {id_: index for index, id_ in enumerate(sorted(set(ids)))}
    encoded = [id_.encode() if isinstance(id_, str) else id_ for id_ in index_by_id]
    offsets = np.cumsum([0, *map(len, encoded)])
    keys = hash_bytes(offsets, np.frombuffer(b"".join(encoded), np.uint8))
    return np.fromiter(map(index_by_id.__getitem__, ids), np.uint32, len(ids)), keys
