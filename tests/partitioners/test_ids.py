import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partitioners import Edges, PartitionerError, hash_bytes


def hash_strings(strings, prefix=b"", suffix=b""):
    offsets = len(prefix) + np.cumsum([0, *map(len, strings)])
    return hash_bytes(offsets, np.frombuffer(prefix + b"".join(strings) + suffix, np.uint8))


def compute_reference_hash(string):
    state = (len(string) + 1) * 0x9E3779B97F4A7C15 % 2**64
    for offset in range(0, len(string) + 1, 8):
        state ^= int.from_bytes(string[offset : offset + 8], "little")
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return state


@given(st.lists(st.binary(max_size=40)), st.binary(max_size=9), st.binary(max_size=9))
def test_hash_is_independent_of_buffer_position(strings, prefix, suffix):
    assert hash_strings(strings, prefix, suffix).view(np.uint64).tolist() == list(
        map(compute_reference_hash, strings)
    )


def test_similar_strings_have_distinct_uniform_hashes():
    strings = [b"https://example.org/%d" % n for n in range(50_000)] + [bytes(n) for n in range(20)]
    values = hash_strings(strings)
    assert len(np.unique(values)) == len(strings)
    assert np.allclose(np.unpackbits(values.view(np.uint8)).reshape(-1, 64).mean(0), 0.5, atol=0.01)


@pytest.mark.parametrize("offsets", [[0, 5], [-1, 2], [3, 1]])
def test_out_of_range_offsets_raise(offsets):
    with pytest.raises(PartitionerError, match="offsets"):
        hash_bytes(np.array(offsets), np.zeros(4, np.uint8))


def test_from_ids_builds_vertex_arrays():
    edges = Edges.from_ids([30, 10, 30, 30], [10, 20, 30, 20])
    assert edges.keys.tolist() == [10, 20, 30]
    assert (edges.src.tolist(), edges.dst.tolist()) == ([2, 0, 2, 2], [0, 1, 2, 1])
    assert (edges.out_degree.tolist(), edges.in_degree.tolist()) == ([1, 0, 3], [1, 2, 1])
    assert edges.degree_before.tolist() == [0, 1, 1]
    assert (edges.vertex_count, edges.edge_count) == (3, 4)


@pytest.mark.parametrize(
    ("src", "dst", "keys"),
    [
        ([2**64 - 1], [1], [1, -1]),
        ([2**64 - 1], [2**64 - 2], [-2, -1]),
        ([-(2**63)], [2**63 - 1], [-(2**63), 2**63 - 1]),
        (np.array([2**53 + 1], np.uint64), np.array([-1], np.int32), [-1, 2**53 + 1]),
        (np.array([-128], np.int8), np.array([127], np.int8), [-128, 127]),
        ([], [], []),
    ],
)
def test_integer_ids_stay_exact(src, dst, keys):
    assert Edges.from_ids(src, dst).keys.tolist() == keys


@pytest.mark.parametrize("dtype", [str, object, np.dtypes.StringDType()])
def test_strings_are_sorted_and_hashed_as_utf8(dtype):
    edges = Edges.from_ids(np.array(["é", "007"], dtype), np.array(["7", ""], dtype))
    assert (edges.src.tolist(), edges.dst.tolist()) == ([3, 1], [2, 0])
    assert np.array_equal(edges.keys, hash_strings([b"", b"007", b"7", "é".encode()]))


@pytest.mark.parametrize(
    ("src", "dst", "message"),
    [
        ([1, 2], [1], "src has 2 ids and dst 1"),
        (np.array([1.0]), [1], "src has dtype float64"),
        ([1, None], [1, 2], "not NoneType and int"),
        ([1, "1"], [2, 3], "not int and str"),
        ([-1], [2**63], "fit no 64-bit"),
        ([[1, 2]], [[3, 4]], "1-D array"),
    ],
)
def test_invalid_ids_raise(src, dst, message):
    with pytest.raises(PartitionerError, match=message):
        Edges.from_ids(src, dst)


@pytest.mark.parametrize("invalid_field", [{"src": [2]}, {"dst": [0, 1]}, {"in_degree": [1]}])
def test_out_of_bounds_edge_arrays_raise(invalid_field):
    with pytest.raises(PartitionerError, match=f"Edges.{next(iter(invalid_field))}"):
        Edges(**vars(Edges.from_ids([0], [1])) | invalid_field)
