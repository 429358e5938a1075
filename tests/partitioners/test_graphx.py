import csv
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partitioners import assign

STRATEGIES = {
    "random": "RandomVertexCut",
    "canonical-random": "CanonicalRandomVertexCut",
    "1d": "EdgePartition1D",
    "2d": "EdgePartition2D",
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_matches_spark(shared, name):
    with (shared / "graphx-partitions.csv").open() as file:
        rows = [{key: int(text) for key, text in row.items()} for row in csv.DictReader(file)]
    assert len(rows) > 800
    for partitions, group in itertools.groupby(rows, lambda row: row["partitions"]):
        group = list(group)
        assignment = assign([r["src"] for r in group], [r["dst"] for r in group], partitions, name)
        assert assignment.tolist() == [row[STRATEGIES[name]] for row in group]


def wrap_signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def hash_scala_pair(first, second):
    def rotate_left(word, bits):
        word %= 2**32
        return (word << bits | word >> 32 - bits) % 2**32

    state = 0xCAFEBABE
    for value in (-1778623094, first, second):  # "Tuple2".hashCode
        word = value if wrap_signed(value, 32) == value else value ^ value >> 32
        state = (
            rotate_left(state ^ rotate_left(word * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5
            + 0xE6546B64
        )
    state = state % 2**32 ^ 2
    state = (state ^ state >> 16) * 0x85EBCA6B % 2**32
    state = (state ^ state >> 13) * 0xC2B2AE35 % 2**32
    return wrap_signed(state ^ state >> 16, 32)


@pytest.mark.parametrize("partitions", [1, 2, 7, 36, 1000, 1024, 65_025, 65_535])
@pytest.mark.parametrize("bits", [31, 63])
def test_matches_arbitrary_precision_formulas(partitions, bits):
    endpoints = np.random.default_rng(0).integers(-(2**bits), 2**bits, (2, 1500))
    endpoints[:, 0] = -(2**bits), 2**bits - 1
    columns = math.ceil(math.sqrt(partitions))
    rows = math.ceil(partitions / columns)

    def hash_id(id_):
        return abs(wrap_signed(id_ * 1125899906842597, 64))

    def get_cell(src, dst):
        if columns**2 == partitions:
            return hash_id(src) % columns * columns + hash_id(dst) % columns
        column = hash_id(src) % partitions // rows
        height = rows if column < columns - 1 else partitions - rows * (columns - 1)
        return column * rows + hash_id(dst) % height

    formulas = {
        "random": lambda *pair: abs(hash_scala_pair(*pair)) % partitions,
        "canonical-random": lambda *pair: abs(hash_scala_pair(*sorted(pair))) % partitions,
        "1d": lambda src, _: hash_id(src) % partitions,
        "2d": get_cell,
    }
    for name, formula in formulas.items():
        assert assign(*endpoints, partitions, name).tolist() == list(
            itertools.starmap(formula, endpoints.T.tolist())
        )


@given(st.integers(1, 300))
def test_2d_respects_replication_bound(partitions):
    leaves = np.arange(1, 3000)
    hub = np.zeros_like(leaves)
    assignment = assign(np.r_[hub, leaves], np.r_[leaves, hub], partitions, "2d")
    assert len(set(assignment)) <= 2 * math.ceil(math.sqrt(partitions))


IDS = st.integers(-(2**63), 2**63 - 1)


@given(
    st.lists(st.tuples(IDS, IDS), min_size=1)
    | st.lists(st.tuples(st.text(), st.text()), min_size=1),
    st.integers(1, 65_535),
)
def test_canonical_random_colocates_both_directions(pairs, partitions):
    src, dst = zip(*pairs, strict=True)
    forward, backward = assign(src + dst, dst + src, partitions, "canonical-random").reshape(2, -1)
    assert forward.tolist() == backward.tolist()
