"""The contract of a source and of its batches."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pregel.io import ReadOptions, open_source
from pregel.io.source import BATCH_BYTES


def read_edge_table(source, **options):
    (split,) = open_source(source, ReadOptions(**options)).get_edge_splits(1)
    return pa.Table.from_batches(split.read())


def test_vertex_columns_keep_their_type_and_nulls(write_file):
    columns = {"id": [1, 2], "bad": [True, None], "stamp": [None, 2**60 + 1], "age": [0.5, None]}
    text = write_file(f"id,bad,stamp,age\n1,true,,0.5\n2,NA,{2**60 + 1},\n")
    for vertices in (columns, text):
        source = open_source([(1, 2)], ReadOptions(vertices=vertices))
        assert pa.Table.from_batches(source.get_vertex_splits(1)[0].read()) == pa.table(columns)


def test_each_side_of_a_bipartite_graph_keeps_its_id_type(write_file):
    expected = {"src": [9, 10], "dst": ["x", "x"]}
    for source in (expected, [(9, "x"), (10, "x")], write_file("src,dst\n9,x\n10,x\n")):
        assert read_edge_table(source, bipartite=True).to_pydict() == expected
    table = read_edge_table([(bytes(16), 1)], bipartite=True)
    assert table.to_pylist() == [{"src": bytes(16), "dst": 1}]


def test_declared_vertices_are_counted_before_reading(write_file):
    path = write_file("%%MatrixMarket matrix coordinate pattern general\n900 900 1\n1 2\n")
    assert open_source(path).estimated_vertex_count == 900
    assert open_source([(1, 2)], ReadOptions(vertices=[1, 2, 3])).estimated_vertex_count == 3
    assert open_source([(1, 2)]).estimated_vertex_count == 0


@pytest.mark.parametrize("kind", ["dictionary", "parquet", "run-end", "view"])
def test_encoded_ids_are_decoded_in_bounded_batches(tmp_path, kind):
    row_count, value = 100_000, pa.array(["x" * 50_000])
    indices = np.zeros(row_count, np.int32)
    ids = pa.DictionaryArray.from_arrays(indices, value)
    if kind == "run-end":
        ids = pa.RunEndEncodedArray.from_arrays([row_count], value)
    elif kind == "view":
        ids = pa.repeat(value.cast(pa.string_view())[0], 1)
        views = pa.py_buffer(ids.buffers()[1].to_pybytes()[:16] * row_count)
        ids = pa.Array.from_buffers(ids.type, row_count, [None, views, *ids.buffers()[2:]])
    source = pa.table({"src": ids, "dst": indices})
    if kind == "parquet":
        pq.write_table(source, tmp_path / "edges", store_schema=False, compression="zstd")
        source = tmp_path / "edges"
    batch = next(open_source(source).get_edge_splits(1)[0].read())
    assert BATCH_BYTES / 4 < batch["src"].nbytes < BATCH_BYTES * 1.1
