"""A recycled table is reused only once nothing refers to its memory."""

import numpy as np
import pyarrow as pa
import pytest

from pregel.runtime.memory import allocate_recycled_table, release_recycled_tables

COUNT = 100_003


@pytest.mark.parametrize(
    "get_view",
    [lambda table: table[5:][::2], np.frombuffer, lambda table: pa.py_buffer(table[5:])],
)
def test_a_view_keeps_its_table_from_reuse(get_view):
    release_recycled_tables()
    table = allocate_recycled_table(COUNT, np.int64)
    table[:] = 7
    view = get_view(table)
    del table
    other = allocate_recycled_table(COUNT, np.int64)
    assert not other.any()
    del view
    assert (allocate_recycled_table(COUNT, np.int64) == 7).all()
