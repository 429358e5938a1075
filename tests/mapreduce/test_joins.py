from collections import Counter

import deltalake
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pregel.errors import InputError, MemoryLimitError
from pregel.mapreduce import join, two_hop_paths


def make_table(keys, payload, key_type=None):
    return pa.table({"b": pa.array(keys, key_type), payload: np.arange(len(keys))})


def assert_matches_arrow(result, left, right, on="b"):
    expected = left.join(right, on, join_type="inner")
    order = [(name, "ascending") for name in expected.column_names]
    assert result.to_arrow().sort_by(order) == expected.sort_by(order)


def test_costs_match_the_formulas(workers, get_metrics):
    rng = np.random.default_rng(0)
    r, s = rng.integers(0, 30_000, 50_000), rng.integers(10_000, 40_000, 20_000)
    result = join(make_table(r, "a"), make_table(s, "c"), on="b", workers=workers)
    rows_per_key = Counter([*r.tolist(), *s.tolist()])
    assert get_metrics(result.cost) == (1, max(rows_per_key.values()), len(rows_per_key), 140_000)
    assert_matches_arrow(result, make_table(r, "a"), make_table(s, "c"))


KEYS = st.lists(st.sampled_from([None, 0, 0, 0, 1, 2, 3, 2**63 - 1]), max_size=40)


@given(KEYS, KEYS, st.sampled_from([None, 300, 700, 3000]))
def test_matches_arrow_for_any_memory_limit(r, s, memory):
    left, right = make_table(r, "a", pa.int64()), make_table(s, "c", pa.int64())
    result = join(left, right, on="b", memory=memory)
    assert_matches_arrow(result, left, right)
    assert result.cost.stages == result.plan.stages


def test_heavy_key_is_split_to_fit_memory(workers):
    left, right = make_table([7] * 600 + [1, 2], "a"), make_table([7] * 300 + [2, 3], "c")
    result = join(left, right, on="b", memory="20kB", workers=workers)
    assert result.cost.reducer_size * 16 <= 20_000 / 4
    assert result.cost.replication_rate > 1
    assert result.cost.stages == result.plan.stages
    assert result.cost.bytes_moved == result.plan.bytes_moved
    assert_matches_arrow(result, left, right)


def test_key_with_few_wide_rows_is_heavy():
    left = pa.table({"b": [0] * 10 + list(range(1, 5000)), "a": ["x" * 20_000] * 10 + [""] * 4999})
    result = join(left, make_table([0], "c"), on="b", memory="100kB")
    assert len(result) == 10
    assert result.cost.reducer_size <= 4


def test_composite_keys():
    left = pa.table({"x": [1, 1, 2, None], "y": ["a", "b", "a", "a"], "a": [0, 1, 2, 3]})
    right = pa.table({"x": [2, 1, 2, None], "y": ["a", "b", "b", "a"], "c": [4, 5, 6, 7]})
    assert_matches_arrow(join(left, right, on=["x", "y"]), left, right, ["x", "y"])


def test_float_keys_match_by_value():
    left, right = make_table([0.0, -0.0, np.nan, 1.5], "a"), make_table([0.0, np.nan, 1.5], "c")
    expected = pl.DataFrame(left).join(pl.DataFrame(right), "b")["a", "c"].sort("a").to_arrow()
    assert len(expected) == 4
    assert join(left, right, on="b").to_arrow().select(["a", "c"]).sort_by("a") == expected


@pytest.mark.parametrize(
    ("left_keys", "right_keys"),
    [
        (pa.array([5, 6], pa.int32()), pa.array([2**32 + 5, 6])),
        (pa.array([2**64 - 1, 2**53 + 1], pa.uint64()), pa.array([-1, 2**53 + 1, 2**53])),
        (pa.array([-128, 127], pa.int8()), pa.array([127] + [0] * 99, pa.int8())),
        (pa.array([2**64 - 2, 2**64 - 1], pa.uint64()), pa.array([2**64 - 1], pa.uint64())),
        (pa.array(["007", "7"]).dictionary_encode(), pa.array(["7", "x"]).dictionary_encode()),
        (pa.array(["NA", "null"]), pa.array(["null"], pa.large_string())),
    ],
)
def test_keys_of_different_types_match_by_value(left_keys, right_keys):
    result = join(make_table(left_keys, "a"), make_table(right_keys, "c"), on="b").to_arrow()
    assert result["a"].to_pylist() == [1]
    assert result["b"].type == left_keys.type


def test_data_frames_nested_columns_and_duplicate_names(workers):
    left = pd.DataFrame({"k": ["p", "q"], "v": [1, 2]}, index=[9, 4])
    right = pl.DataFrame({"key": ["q"], "v": [[1.5, 2.5]], "note": [["[b]"]]})
    right = right.cast({"key": pl.Categorical})
    result = join(left, right, on="k", right_on="key", workers=workers)
    assert pa.table(result).to_pylist() == [
        {"k": "q", "v": 2, "v_right": [1.5, 2.5], "note": ["[b]"]}
    ]


def test_right_table_with_only_key_columns():
    result = join(make_table([1, 2], "a"), {"b": [2, 2]}, on="b")
    assert result.to_arrow().to_pylist() == [{"b": 2, "a": 1}] * 2


def test_two_hop_paths_are_the_square_of_the_adjacency_matrix(workers):
    src, dst = np.random.default_rng(1).zipf(1.5, (2, 400)) % 50
    paths = two_hop_paths({"src": src, "dst": dst}, memory="16kB", workers=workers).to_arrow()
    assert paths.column_names == ["src", "via", "dst"]

    def build_adjacency(rows, columns):
        return sparse.coo_array((np.ones(len(rows)), (rows, columns)), (50, 50)).toarray()

    expected = build_adjacency(src, dst) @ build_adjacency(src, dst)
    np.testing.assert_array_equal(
        build_adjacency(paths["src"].to_numpy(), paths["dst"].to_numpy()), expected
    )


def test_invalid_arguments_raise():
    small, hub = make_table([1], "a"), make_table(np.zeros(10**6, int), "a")
    with pytest.raises(InputError, match="left has no column 'z'; its columns are b, a"):
        join(small, small, on="z")
    for other in (["1"], [1.0]):
        with pytest.raises(InputError, match="cannot join 'b'"):
            join(small, make_table(other, "c"), on="b")
    with pytest.raises(MemoryLimitError, match="the smallest reducer"):
        join(small, small, on="b", memory=10)
    with pytest.raises(MemoryLimitError, match="reducers, and the limit"):
        join(hub, hub, on="b", memory="10kB")
    with pytest.raises(MemoryLimitError, match="1,000,000,000,000 rows"):
        join(hub, hub, on="b")


def test_the_directory_of_a_delta_table_gives_only_its_current_rows(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"b": [1]}))
    deltalake.write_deltalake(tmp_path, pa.table({"b": [2]}), mode="overwrite")
    assert join(tmp_path, {"b": [1, 2]}, on="b", workers=0).to_arrow().to_pydict() == {"b": [2]}
