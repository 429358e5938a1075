import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partitioners import PartitionerError, measure


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9), st.integers(0, 4)), min_size=1))
def test_matches_set_based_count(rows):
    cut = measure(*zip(*rows, strict=True), 6)
    replicas = {(vertex, partition) for *endpoints, partition in rows for vertex in endpoints}
    largest = max(Counter(partition for *_, partition in rows).values())
    assert cut.replication_factor == len(replicas) / len({vertex for vertex, _ in replicas})
    assert cut.largest_partition == largest
    assert cut.edge_balance == pytest.approx(largest * 6 / len(rows))


def test_empty_graph():
    cut = measure([], [], [], 4)
    assert (cut.replication_factor, cut.largest_partition, cut.edge_balance) == (1, 0, 1)


def test_out_of_range_assignment_raises():
    with pytest.raises(PartitionerError, match="placed holds 2"):
        measure([0], [1], [2], 2)


def test_memory_is_independent_of_partition_count():
    path = np.arange(100_000)
    measure([0], [1], [0], 1)
    tracemalloc.start()
    cut = measure(path, path + 1, path % 1024, 1024)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert cut.replica_counts.sum() == 200_000
    assert peak < 80 * len(path)  # a bit for each vertex and partition would take 128
