"""An order-preserving binary encoding of composite ids, so that they can be interned as bytes.

An integer field is 8 big-endian bytes, with the sign bit flipped if its type is signed. A text or
binary field ends with a zero byte, and its own bytes 0 and 1 are escaped.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pregel.io.arrays import to_arrow_array, to_binary_array

_ESCAPES = [(b"\x01", b"\x01\x02"), (b"\x00", b"\x01\x01")]


def encode_composite_ids(ids: pa.StructArray) -> pa.Array:
    """Return `ids` as large_binary values that sort as tuples of their fields do.

    Encodings are comparable only if their struct types are equal; see `get_common_id_type`.
    """
    parts = []
    for field in ids.flatten():
        if pa.types.is_integer(field.type):
            parts.append(encode_integers(field))
            continue
        field = field.cast(pa.large_binary())
        for byte, escape in _ESCAPES:
            field = pc.replace_substring(field, byte, escape)
        parts += [field, pa.scalar(b"\0", pa.large_binary())]
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))


def decode_composite_ids(encoded: pa.Array, type_: pa.StructType) -> pa.StructArray:
    """Return the ids of `type_` that `encode_composite_ids` turned into `encoded`. Keeps nulls."""
    patterns = [
        f"(?P<f{index}>.{{8}})" if pa.types.is_integer(field.type) else rf"(?P<f{index}>[^\0]*)\0"
        for index, field in enumerate(type_)
    ]
    parts = pc.extract_regex(encoded.drop_null(), "(?s)^" + "".join(patterns))
    fields = []
    for field, part in zip(type_, parts.flatten(), strict=True):
        if pa.types.is_integer(field.type):
            part = decode_integers(part, field.type)
        else:
            for byte, escape in reversed(_ESCAPES):
                part = pc.replace_substring(part, escape, byte)
        fields.append(part.cast(field.type))
    ids = pa.StructArray.from_arrays(fields, fields=list(type_))
    if encoded.null_count:
        is_valid = np.asarray(encoded.is_valid())
        ids = ids.take(pa.array(is_valid.cumsum() - 1, mask=~is_valid))
    return ids


def encode_integers(integers: pa.Array) -> pa.Array:
    """Return each of `integers` as 8 bytes of large_binary, which sort alike."""
    words = (integers.to_numpy().astype(np.uint64) ^ _get_sign_bit(integers.type)).astype(">u8")
    return to_binary_array(np.arange(0, words.nbytes + 1, 8), words.view(np.uint8))


def decode_integers(encoded: pa.Array, type_: pa.DataType) -> pa.Array:
    """The inverse of `encode_integers`, for an array that is not a slice."""
    words = np.frombuffer(encoded.buffers()[2] or b"", ">u8", len(encoded)) ^ _get_sign_bit(type_)
    return to_arrow_array(words.astype(str(type_)))


def _get_sign_bit(type_: pa.DataType) -> np.uint64:
    return np.uint64(pa.types.is_signed_integer(type_) << 63)
