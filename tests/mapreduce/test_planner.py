from itertools import combinations, combinations_with_replacement, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel.mapping_schema import InvalidSchemaError, check_schema
from costmodel.mapreduce.grouped_jobs import MatrixProduct, SimilarityJoin
from costmodel.mapreduce.keyed_join import Join
from costmodel.mapreduce.plans import ReducerTooLargeError, TooManyReducersError, choose_plan
from costmodel.replication import Replication
from pregel.mapreduce import explain_matmul


def test_replication_counts_copies_and_skips_empty_reducers():
    assert Replication.of(4, np.array([2, 3, 0, 3])) == Replication(2.0, 3, 3, 12)
    assert Replication.of(0, []) == Replication(0.0, 0, 0, 0)


def test_million_items_of_one_megabyte(get_metrics):
    job = SimilarityJoin(10**6, 10**6)
    grouped = choose_plan(job, memory=2 * 10**9)
    assert get_metrics(grouped) == (1000, 2000, 500_500, 1001 * 10**6)
    assert grouped.seconds(10**9) == 1_001_000
    assert choose_plan(job, groups=10**6).bytes_moved == 10**18


def test_counts_stay_exact_past_64_bits(get_metrics):
    n = 10**7 + 1
    assert get_metrics(MatrixProduct(n, n, n).build_plan("1d", n)) == (
        n,
        2 * n,
        n**2,
        2 * n**2 + 2 * n**3,
    )


@pytest.mark.parametrize("g", [2, 3, 6])
def test_at_equal_reducer_size_2d_is_cheaper(g):
    job = MatrixProduct(36, 36, 36)
    striped, blocked = job.build_plan("1d", g * g), job.build_plan("2d", g)
    assert striped.reducer_size == blocked.reducer_size
    assert blocked.communication_cost < striped.communication_cost


@given(st.tuples(*[st.integers(1, 25)] * 3), st.integers(1, 900), st.integers(1, 9))
def test_chosen_plan_matches_exhaustive_search(shape, memory, cores):
    for job in (MatrixProduct(*shape, item_bytes=1), SimilarityJoin(shape[0] + 1, 10)):
        plans = [
            job.build_plan(m, g) for m in job.methods for g in range(1, job.get_max_groups(m) + 1)
        ]
        feasible = [plan for plan in plans if plan.reducer_bytes <= memory]
        if not feasible:
            with pytest.raises(ReducerTooLargeError) as error_info:
                choose_plan(job, memory=memory, cores=cores)
            assert error_info.value.required_bytes == min(plan.reducer_bytes for plan in plans)
            continue
        chosen = choose_plan(job, memory=memory, cores=cores)
        assert chosen in feasible
        if parallel := [plan for plan in feasible if plan.reducers >= cores]:
            assert chosen in parallel
            assert chosen.communication_cost == min(plan.communication_cost for plan in parallel)


def test_max_reducers_is_enforced():
    with pytest.raises(TooManyReducersError):
        choose_plan(SimilarityJoin(10**6), memory=100, max_reducers=1000)


def test_uniform_join_has_a_reducer_per_key(get_metrics):
    assert get_metrics(Join.from_uniform_keys(1000, 505, 10, 1).build_plan()) == (
        1,
        151,
        10,
        2 * 1505,
    )


@given(st.integers(1, 40), st.integers(1, 40), st.integers(2, 50))
def test_heavy_key_grid_matches_exhaustive_search(left, right, q):
    cheapest = min(
        left * b + right * a
        for a, b in product(range(1, left + 1), range(1, right + 1))
        if -(-left // a) + -(-right // b) <= q
    )
    plan = Join.from_uniform_keys(left, right, 1, 1).build_plan(memory=q)
    assert plan.reducer_size <= q
    assert plan.communication_cost == plan.bytes_moved == left + right + cheapest


def test_mapping_schemas():
    groups = [{0, 1}, {2, 3}, {4, 5}]
    schema = {(i, j): groups[i] | groups[j] for i, j in combinations_with_replacement(range(3), 2)}
    pairs = list(combinations(range(6), 2))
    assert (check_schema(schema, pairs, reducer_size=4),) == SimilarityJoin(6).build_plan(
        "", 3
    ).stages
    with pytest.raises(InvalidSchemaError, match=r"reducer \(0, 1\) has 4 inputs"):
        check_schema(schema, pairs, reducer_size=3)
    del schema[0, 2]
    with pytest.raises(InvalidSchemaError, match=r"no reducer has all the inputs \(0, 4\)"):
        check_schema(schema, pairs, reducer_size=4)


def test_the_plot_has_a_curve_per_method_and_marks_the_choice():
    explanation = explain_matmul((1000, 1000, 1000), memory=10**5)
    (axes,) = explanation.plot().axes
    lines = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert [2000, 1000] in lines["1d"]
    assert [2, 1000] in lines["2d"]
    assert lines["chosen: 2d, g = 16"] == [[explanation.plan.reducer_size, 16]]
