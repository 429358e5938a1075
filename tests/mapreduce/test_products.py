import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, sparse

from pregel.errors import InputError, MemoryLimitError
from pregel.mapreduce import matmul

METHODS = st.sampled_from(["1d", "2d"])


def make_matrix(rows, columns, density=1.0):
    rng = np.random.default_rng([rows, columns])
    return rng.uniform(1, 2, (rows, columns)) * (rng.random((rows, columns)) < density)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("g", [1, 3, 4])
def test_costs_match_the_formulas(g, convert, workers, get_metrics):
    n, a = 12, make_matrix(12, 12)
    striped = matmul(convert(a), convert(a.T), method="1d", groups=g, workers=workers)
    blocked = matmul(convert(a), convert(a.T), method="2d", groups=g, workers=workers)
    assert get_metrics(striped.cost) == (g, 2 * n**2 / g, g**2, 2 * n**2 + 2 * g * n**2)
    assert get_metrics(blocked.cost) == (g, 2 * n**2 / g**2, g**3, 2 * n**2 + 3 * g * n**2)
    assert get_metrics(blocked.cost.stages[1]) == (1, g, n**2, g * n**2)
    for result in (striped, blocked):
        np.testing.assert_allclose(np.asarray(result), a @ a.T)


def test_one_group_per_row_gives_a_reducer_per_cell(workers, get_metrics):
    n, a = 9, make_matrix(9, 9)
    result = matmul(a, a, method="1d", groups=n, workers=workers)
    assert get_metrics(result.cost) == (n, 2 * n, n**2, 2 * n**2 + 2 * n**3)
    np.testing.assert_allclose(np.asarray(result), a @ a)


@given(st.tuples(*[st.integers(0, 11)] * 3), METHODS, st.integers(1, 13))
def test_dense_of_any_shape(shape, method, g):
    a, b = make_matrix(*shape[:2]), make_matrix(*shape[1:])
    result = matmul(a, b, method=method, groups=g)
    np.testing.assert_allclose(np.asarray(result), a @ b, strict=True)
    assert result.cost.stages == result.plan.stages
    assert result.cost.bytes_moved == result.plan.bytes_moved


@given(
    st.tuples(*[st.integers(0, 11)] * 3),
    METHODS,
    st.integers(1, 5),
    st.sampled_from([sparse.csr_array, sparse.coo_matrix, sparse.csc_array, np.asarray]),
    st.sampled_from([sparse.csr_matrix, sparse.lil_array, np.asarray]),
)
def test_sparse_of_any_shape(shape, method, g, left, right):
    a, b = make_matrix(*shape[:2], 0.3), make_matrix(*shape[1:], 0.3)
    result = matmul(left(a), right(b), method=method, groups=g)
    assert sparse.issparse(result.matrix) == sparse.issparse(left(a) @ right(b))
    np.testing.assert_allclose(np.asarray(result), a @ b, strict=True)
    assert result.cost.stages[0] == result.plan.stages[0]
    assert result.cost.bytes_moved <= result.plan.bytes_moved


@pytest.mark.parametrize("method", ["1d", "2d"])
@pytest.mark.parametrize(
    ("dtype", "maximum"),
    [("?", 1), ("i1", 127), ("u4", 10**6), ("i8", 2**40), ("f2", 9), ("f4", 9), ("c16", 9)],
)
def test_dtype_and_overflow_match_numpy(dtype, maximum, method):
    a = np.random.default_rng(0).integers(0, maximum, (7, 7), endpoint=True).astype(dtype)
    np.testing.assert_array_equal(matmul(a, a, method=method, groups=3).matrix, a @ a, strict=True)
    if dtype != "f2":
        result = matmul(sparse.csr_array(a), sparse.csr_array(a), method=method, groups=3)
        np.testing.assert_array_equal(np.asarray(result), a @ a, strict=True)


def test_float16_is_written_to_matrix_market_as_real(tmp_path):
    matmul(np.float16([[0.5]]), np.float16([[0.5]])).write(tmp_path / "product.mtx")
    assert io.mmread(tmp_path / "product.mtx", spmatrix=False) == 0.25


def test_vectors():
    a, v = make_matrix(5, 5), np.arange(5.0)
    for left, right in [(a, v), (v, a), (v, v), (sparse.csr_array(a), v)]:
        np.testing.assert_allclose(matmul(left, right, groups=2).matrix, left @ right, strict=True)


def test_duplicate_entries_are_summed_without_mutating_input():
    a = sparse.csr_array(([1, 2, 3], [1, 1, 0], [0, 3, 3]), shape=(2, 2))
    assert np.asarray(matmul(a, a)).tolist() == [[9, 9], [0, 0]]
    assert a.data.tolist() == [1, 2, 3]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_low_memory_limit_selects_2d(convert, workers):
    a, memory = make_matrix(100, 2000, 0.5), 400_000
    result = matmul(convert(a), convert(a.T), memory=memory, workers=workers)
    assert result.plan.method == "2d"
    assert result.cost.reducer_size * 8 < result.plan.reducer_bytes <= memory
    np.testing.assert_allclose(np.asarray(result), a @ a.T)


def test_the_output_block_counts_against_memory():
    result = matmul(np.ones((300, 1)), np.ones((1, 300)), memory="100kB")
    assert result.plan.groups == 3


def test_sparse_stripes_balance_entries():
    a = sparse.csr_array(np.vstack([np.ones((4, 100)), np.zeros((96, 100))]))
    result = matmul(a, sparse.eye_array(100), method="1d", groups=4)
    assert result.cost.reducer_size == 100 + 25


def test_invalid_arguments_raise():
    square = np.ones((200, 200))
    with pytest.raises(InputError, match="cannot multiply 2 x 3 by 4 x 2"):
        matmul(np.ones((2, 3)), np.ones((4, 2)))
    with pytest.raises(InputError, match="must be numeric"):
        matmul([["a"]], [[1]])
    with pytest.raises(InputError, match="method must be 1d or 2d"):
        matmul(square, square, method="3d")
    with pytest.raises(InputError, match="8,000,000 reducers"):
        matmul(square, square, method="2d", groups=200)
    with pytest.raises(MemoryLimitError, match=r"smallest reducer needs 3\.21 kB"):
        matmul(square, square, method="1d", memory="1kB")
    with pytest.raises(MemoryLimitError, match="reducers, and the limit is 1,000,000"):
        matmul(square, square, memory=30)
    column = np.ones((10**6, 1))
    for convert in (np.asarray, sparse.csr_array):
        with pytest.raises(MemoryLimitError, match="the product would need"):
            matmul(convert(column), convert(column.T), memory="1PB")
