import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from costmodel.mapping_schema import check_schema
from pregel.errors import InputError, MemoryLimitError, ProgramError
from pregel.mapreduce import similarity, similarity_join


def make_vectors(n, dimensions=6, dtype=np.float64):
    return np.random.default_rng(n).standard_normal((n, dimensions)).astype(dtype)


def assert_matches_scipy(result, x, metric, threshold):
    x = x.astype(np.float64)
    scores = x @ x.T if metric == "dot" else cdist(x, x, metric)
    scores = 1 - scores if metric == "cosine" else scores
    is_similar = scores <= threshold if metric == "euclidean" else scores >= threshold
    src, dst = np.nonzero(np.triu(is_similar, 1))
    table = result.to_arrow()
    np.testing.assert_array_equal(table["src"], src)
    np.testing.assert_array_equal(table["dst"], dst)
    np.testing.assert_allclose(table["weight"], scores[src, dst], rtol=1e-6)


def compute_negative_manhattan(left, right):
    return -np.abs(left[:, None] - right).sum(axis=2)


@pytest.mark.parametrize("g", [2, 3, 6])
def test_grouped_costs_match_the_formulas(g, workers, get_metrics):
    n, x = 24, make_vectors(24)
    result = similarity_join(x, threshold=0.5, groups=g, workers=workers)
    assert get_metrics(result.cost) == (g, 2 * n / g, g * (g + 1) / 2, n + n * g)
    assert result.cost.bytes_moved == (1 + g) * x.nbytes
    assert_matches_scipy(result, x, "cosine", 0.5)


def test_one_group_per_vector_gives_a_reducer_per_pair(workers, get_metrics):
    n, x = 24, make_vectors(24)
    result = similarity_join(x, threshold=0.5, groups=n, workers=workers)
    assert get_metrics(result.cost) == (n - 1, 2, n * (n - 1) / 2, n + n * (n - 1))
    assert_matches_scipy(result, x, "cosine", 0.5)


@given(
    st.integers(0, 30),
    st.integers(1, 35),
    st.sampled_from([("cosine", 0.3), ("cosine", -2), ("dot", -0.5), ("euclidean", 3)]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([None, "6kB"]),
)
def test_any_size_and_grouping(n, g, criterion, dtype, memory):
    (metric, threshold), x = criterion, make_vectors(n, dtype=dtype)
    result = similarity_join(x, threshold, metric=metric, groups=g, memory=memory)
    assert_matches_scipy(result, x, metric, threshold)
    assert result.to_arrow()["weight"].type == pa.from_numpy_dtype(dtype)
    assert result.cost.stages == result.plan.stages
    assert result.cost.bytes_moved == result.plan.bytes_moved


@pytest.mark.slow
def test_large_blocks_and_results_go_through_the_object_store():
    x = make_vectors(1500, 32)
    assert_matches_scipy(similarity_join(x, 0.1, memory="64MB", workers=2), x, "cosine", 0.1)


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_scores_at_the_threshold_do_not_depend_on_the_grouping(metric):
    # These differ by a few float32 roundings, so every score is within one of the threshold.
    x = (make_vectors(1, 100) + 3e-4 * make_vectors(60, 100)).astype(np.float32)
    all_pairs = similarity_join(x, 1e9 if metric == "euclidean" else -1, metric=metric).to_arrow()
    weights = all_pairs["weight"].to_numpy()
    threshold = np.sort(weights)[len(weights) // 2]
    expected = all_pairs.filter(
        weights <= threshold if metric == "euclidean" else weights >= threshold
    )
    for groups in (1, 2, 7, 31):
        assert similarity_join(x, threshold, metric=metric, groups=groups).to_arrow() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("metric", "threshold"), [("cosine", 1), ("euclidean", 0)])
def test_exact_duplicates_pass_the_tightest_threshold(metric, threshold, dtype):
    x = make_vectors(50, 77, dtype)
    table = similarity_join(np.vstack([x, x]), threshold, metric=metric).to_arrow()
    assert table["dst"].to_pylist() == list(range(50, 100))


def test_a_float32_score_passes_the_threshold_that_it_prints_as():
    assert len(similarity_join(np.float32([[1, 0], [0.9, 0]]), 0.9, metric="dot")) == 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-40, 0), (1e40, 0), (1, 1e9)])
def test_distances_outside_float32_range(scale, offset):
    x = make_vectors(40) * scale + offset
    x[7] *= 1e12
    result = similarity_join(x, 2.5 * scale, metric="euclidean")
    assert len(result)
    assert_matches_scipy(result, x, "euclidean", 2.5 * scale)


def test_custom_metric(workers):
    x = make_vectors(30)
    table = similarity_join(
        x, -5, metric=compute_negative_manhattan, groups=4, workers=workers
    ).to_arrow()
    src, dst = np.nonzero(np.triu(cdist(x, x, "cityblock") <= 5, 1))
    assert (table["src"].to_pylist(), table["dst"].to_pylist()) == (src.tolist(), dst.tolist())


def test_reducer_inputs_form_a_valid_schema_with_the_reported_cost():
    reducer_inputs = []

    def record_inputs(left, right):
        reducer_inputs.append({*left[:, 0], *right[:, 0]})
        return np.zeros((len(left), len(right)))

    result = similarity_join(np.arange(23)[:, None], 1, metric=record_inputs, groups=5)
    cost = check_schema(
        dict(enumerate(reducer_inputs)), combinations(range(23), 2), reducer_size=10
    )
    assert (cost,) == result.cost.stages


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda left, right: 1 / 0, "raised ZeroDivisionError"),
        (lambda left, right: left.fill(0), "read-only"),
        (lambda left, right: np.zeros(len(left)), "must return numbers of shape"),
        (lambda left, right: left @ right.T * np.nan, "NaN"),
    ],
)
def test_invalid_custom_metric_raises(function, message, workers):
    with pytest.raises(ProgramError, match=message) as error:
        similarity_join(make_vectors(8), 0, metric=function, workers=workers)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_reducer_memory_stays_within_plan_if_all_pairs_match(metric):
    x = make_vectors(900, 64, np.float32)
    job = similarity.SimilarityJob(
        x, 99 if metric == "euclidean" else -99, metric=metric, memory="2MB"
    )
    similarity_join(x[:3], 0)  # loads the kernel
    tracemalloc.start()
    pair_count = sum(
        len(p[0]) for p in similarity._compare_groups(job._metric, job._tile_size, [0], [x])
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pair_count == 900 * 899 // 2
    assert peak + x.nbytes <= job.explanation.plan.reducer_bytes <= 2_000_000


def test_tables_give_vectors_and_ids():
    rows = [[1.0, 0.0], [0.0, 1.0], [3.0, 0.0]]
    expected = [{"src": "007", "dst": "7", "weight": 1.0}]
    names = ["007", "NA", "7"]
    lists = pa.table({"id": names, "title": ["x"] * 3, "embedding": rows})
    wide = {"name": names, "x": [1.0, 0.0, 3.0], "y": [0.0, 1.0, 0.0]}
    for source, ids in [(lists, None), (wide, "name"), (rows, names), (pl.Series(rows), names)]:
        result = similarity_join(source, 0.9, ids=ids)
        assert pa.table(result).to_pylist() == expected
        assert result.vertices.to_pylist() == names


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_ids_may_be_views_or_dictionary_encoded(dtype):
    frame = pl.DataFrame({"id": pl.Series(["a", "b"], dtype=dtype), "x": [1.0, 2.0]})
    for ids in (None, frame["id"], pd.Series(["a", "b"], dtype="category"), np.array(["a", "b"])):
        assert similarity_join(frame, 0.5, ids=ids).to_arrow()["dst"].to_pylist() == ["b"]


def test_the_index_of_a_frame_is_not_a_coordinate():
    frame = pd.DataFrame([[1, 0], [1, 0], [0, 1]], index=pd.Index([5, 900, 2], name="document"))
    assert len(similarity_join(frame, 0.99)) == 1
    assert similarity_join(frame, 0.99, ids="document").to_arrow()["dst"].to_pylist() == [900]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([[1, 2], [np.nan, 0]], {}, "vector 1 has a NaN"),
        (
            [[1, 2], [np.inf, 0]],
            {"metric": compute_negative_manhattan},
            "vector 1 has a NaN or an inf",
        ),
        ([[1, 2], [0, 0]], {}, "vector 1 is all zeros"),
        ([[1, 2], [1e200, 0]], {}, "norm of vector 1"),
        ([1, 2], {}, "a row for each vector"),
        ([[1, 2], [3]], {}, "differ in length"),
        ({"v": [[1.0, 2.0], [3.0]]}, {}, "1 values in row 1"),
        ({"v": [[1.0, 2.0], [3.0, None]]}, {}, "null in row 1"),
        ({"v": [[1.0, 2.0], None]}, {}, "null in row 1"),
        ({"document": [5, 6], "x": [1.0, 2.0]}, {}, "cannot infer the vector columns"),
        ([[1], [2]], {"ids": ["a", "a"]}, "'a' occurs more than once"),
        ([[1], [2]], {"ids": ["a", None]}, "vector 1 is null"),
        ([[1], [2]], {"ids": ["a"]}, "ids has 1 values for 2 vectors"),
        ([[1], [2]], {"metric": "jaccard"}, "metric must be"),
        ([[1], [2]], {"groups": 0}, "groups must be"),
        ([[1], [2]], {"workers": -1}, "workers must be"),
        ([[1], [2]], {"threshold": np.nan}, "threshold must be"),
        (np.ones((5000, 1)), {"groups": 5000}, "12,497,500 reducers"),
    ],
)
def test_invalid_input_raises(source, options, message):
    with pytest.raises(InputError, match=message):
        similarity_join(source, **{"threshold": 0.5} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": 50}, "the smallest reducer needs"),
        ({"memory": "100kB", "groups": 2}, "with groups=2, a reducer needs"),
    ],
)
def test_infeasible_memory_limit_raises(options, message):
    with pytest.raises(MemoryLimitError, match=message):
        similarity_join(make_vectors(1000, 32), 0.5, **options)


def test_result_larger_than_free_memory_raises(monkeypatch):
    with pytest.raises(MemoryLimitError, match=r"an estimated 5e\+11 pairs"):
        similarity_join(np.ones((10**6, 1)), 0.5)
    monkeypatch.setattr(similarity, "get_free_memory", lambda: 10_000)
    with pytest.raises(MemoryLimitError, match="use a stricter threshold"):
        similarity_join(np.ones((100, 1)), 0.5)
