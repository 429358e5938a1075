"""Composite ids and attribute columns in batches."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pregel.errors import InputError
from pregel.io import (
    IdKind,
    ReadOptions,
    decode_composite_ids,
    encode_composite_ids,
    get_common_id_type,
    open_source,
    open_vertex_table,
    write_table,
)

CALLS = {"carrier_l": ["a", "b"], "number_l": [1, 2], "carrier_r": ["b", "b"], "number_r": [2, 2]}
CALLS_CSV = "carrier_l,number_l,carrier_r,number_r\na,1,b,2\nb,2,b,2\n"
KEYS = {"src": ["carrier_l", "number_l"], "dst": ["carrier_r", "number_r"]}
A1, B2 = {"carrier": "a", "number": 1}, {"carrier": "b", "number": 2}
EDGES = [{"src": A1, "dst": B2}, {"src": B2, "dst": B2}]


def read_rows(splits):
    return [row for split in splits for batch in split.read() for row in batch.to_pylist()]


def read_edges(source, **options):
    return read_rows(open_source(source, ReadOptions(**options)).get_edge_splits(2))


def test_column_lists_and_structs_become_struct_ids(write_file):
    assert read_edges(CALLS, **KEYS) == read_edges(write_file(CALLS_CSV), **KEYS) == EDGES
    assert read_edges(write_file(CALLS_CSV), src="carrier_l,number_l", dst="3,4") == EDGES
    reordered = pa.array([B2, B2], pa.struct({"number": pa.int8(), "carrier": pa.string()}))
    assert read_edges({"src": [A1, B2], "dst": reordered}) == EDGES


def test_undirected_composite_edges_are_reversed(write_file):
    path = write_file("a,b,c,d,Type\n1,1,1,2,Undirected\n1,2,1,2,Undirected\n")
    rows = read_edges(path, src=["a", "b"], dst=["c", "d"], directed=True)
    assert [(row["src"]["b"], row["dst"]["b"]) for row in rows] == [(1, 2), (2, 1), (2, 2)]


def test_each_side_of_a_bipartite_graph_has_its_own_fields():
    table, keys = {"doc": ["x"], "band": [1], "hash": [7]}, {"src": "doc", "dst": ["band", "hash"]}
    expected = [{"src": "x", "dst": {"band": 1, "hash": 7}}]
    assert read_edges(table, bipartite=True, **keys) == expected
    with pytest.raises(InputError, match="src has 1 fields and dst has 2"):
        read_edges(table, **keys)


def test_vertex_ids_get_the_fields_of_the_edges(write_file):
    for options in (
        {"vertices": write_file("number,carrier,age\n1,a,30\n")},
        {"vertices": {"id": [{"number": 1, "carrier": "a"}], "age": [30]}},
        {"vertices": {"n": [1], "c": ["a"], "age": [30]}, "vertex_id": ["c", "n"]},
    ):
        source = open_source(CALLS, ReadOptions(**KEYS, **options))
        assert read_rows(source.get_vertex_splits(1)) == [{"id": A1, "age": 30}]
    with pytest.raises(InputError, match="set vertex_id"):
        open_source(CALLS, ReadOptions(**KEYS, vertices=[1]))


def test_struct_ids_round_trip_through_csv(write_file, tmp_path):
    write_table(path := tmp_path / "out.csv", pa.Table.from_pylist(EDGES))
    assert read_edges(path) == EDGES
    write_table(path, pa.Table.from_pylist(EDGES).rename_columns(["id", "component"]))
    assert read_edges(path, src="id", dst="component") == EDGES
    assert (
        read_edges(write_file("src.carrier,src.number,dst.number,dst.carrier\na,1,2,b\n"))
        == EDGES[:1]
    )


def test_a_vertex_table_opens_by_itself(write_file):
    def read_vertices(source, id_fields=(), values=None):
        opened = open_vertex_table(source, None, id_fields=list(id_fields), values=values)
        return read_rows(opened.get_vertex_splits(2))

    row = {"side": "src", "id": 7, "rank": 0.5}
    assert read_vertices([row]) == read_vertices(write_file("side,id,rank\nsrc,7,0.5\n")) == [row]
    assert read_vertices([row], values=("rank",)) == [{"id": 7, "rank": 0.5}]
    for source in ([{"id": A1}], [A1], write_file("id.carrier,id.number\na,1\n")):
        assert read_vertices(source, A1) == [{"id": A1}]
    with pytest.raises(InputError, match="needs a column named 'id'"):
        read_vertices({"name": [1]})


def test_null_fields_and_mismatched_types_are_rejected():
    with pytest.raises(InputError, match="row 2: column 'src' has no id"):
        read_edges({"src": [A1, {"carrier": "a"}], "dst": [B2, B2]})
    with pytest.raises(InputError, match="the same fields"):
        get_common_id_type([IdKind.of(pa.array([A1])), IdKind(pa.int64())])
    kinds = [IdKind.of(pa.array([A1])), IdKind.of(pa.array([A1 | {"number": "007"}]))]
    assert get_common_id_type(kinds).field("number").type == pa.large_string()


@given(
    st.lists(
        st.tuples(
            st.text("\0\1\2aé", max_size=3),
            st.integers(-128, 127),
            st.binary(max_size=2),
            st.integers(0, 2**64 - 1),
        )
    )
)
def test_the_encoding_preserves_order_and_round_trips(rows):
    type_ = pa.struct(zip("abcd", ["large_string", "int8", "large_binary", "uint64"], strict=True))
    ids = pa.array([None, *sorted(rows)], type_)
    encoded = encode_composite_ids(ids[1:]).to_pylist()
    assert encoded == sorted(encoded)
    assert decode_composite_ids(pa.array([None, *encoded], pa.large_binary()), type_) == ids


def test_requested_attributes_keep_their_types(write_file, tmp_path):
    time = datetime.datetime(2024, 5, 6, 7, 8)
    columns = {"src": [1, 2], "dst": [2, 3], "kind": ["x", None], "time": [time, None]}
    columns |= {"vector": np.eye(2, dtype=np.float32), "unused": [object()] * 2}
    source = open_source(columns, ReadOptions(edge_values=["kind", "time", "vector"]))
    types = [pa.large_string(), pa.timestamp("us"), pa.list_(pa.float32(), 2)]
    assert (source.edge_values, list(source.edge_attributes.values())) == ({}, types)
    table = pa.Table.from_batches(source.get_edge_splits(1)[0].read())
    assert table.to_pylist()[0] == {"src": 1, "dst": 2, "kind": "x", "time": time, "vector": [1, 0]}
    pq.write_table(table, tmp_path / "edges")
    assert (
        read_edges(tmp_path / "edges", edge_values=["kind", "time", "vector"]) == table.to_pylist()
    )

    path = write_file("src,dst,kind,time\n1,2,x,2024-05-06T07:08:00\n2,3,y,\n")
    assert [*read_edges(path, edge_values=["kind", "time"])[0].values()] == [1, 2, "x", time]
    for vertices in (
        write_file("id,age,city\n1,30,Oslo\n"),
        {"id": [1], "age": [30], "city": ["Oslo"]},
    ):
        source = open_source([], ReadOptions(vertices=vertices, vertex_values="city"))
        assert read_rows(source.get_vertex_splits(1)) == [{"id": 1, "city": "Oslo"}]
