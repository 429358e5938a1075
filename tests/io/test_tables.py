"""In-memory sources, Parquet and Arrow files."""

import math
import pickle
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from pregel.errors import InputError, PregelError
from pregel.io import IdKind, ReadOptions, get_common_id_type, open_source

COLUMNS = {"src": [1, 2], "dst": [2, 3]}
EDGES = [(1, 2), (2, 3)]
TEXT_COLUMNS = {"to": ["b", "c"], "from": ["a", "b"]}


@pytest.mark.parametrize(
    "create_source",
    [
        lambda: COLUMNS,
        lambda: EDGES,
        lambda: iter(EDGES),
        lambda: [{"source": 1, "target": 2}, {"source": 2, "target": 3}],
        lambda: np.array(EDGES),
        lambda: np.array(EDGES, ">i4"),
        lambda: np.array([[1, 2, 0.5], [2, 3, 0.5]]),
        lambda: np.array(EDGES, [("from", "i2"), ("to", "u1")]),
        lambda: (np.array([1, 2]), np.array([2, 3])),
        lambda: pa.table(COLUMNS),
        lambda: pa.table(COLUMNS).to_reader(1),
        lambda: pa.record_batch(COLUMNS),
        lambda: pd.DataFrame(EDGES),
        lambda: pd.DataFrame(COLUMNS | {"note": [object(), 1]}, index=[7, 3]),
        lambda: pd.DataFrame(COLUMNS).set_index("src"),
        lambda: pl.DataFrame(COLUMNS),
        lambda: pl.LazyFrame(COLUMNS),
        lambda: duckdb.sql("select i::hugeint as src, i + 1 as dst from range(1, 3) t(i)"),
    ],
)
def test_in_memory_sources_yield_integer_ids(read_source, create_source):
    loaded = read_source(create_source())
    assert loaded.edges == EDGES
    assert pa.types.is_integer(loaded.id_type)


@pytest.mark.parametrize(
    "create_source",
    [
        lambda: pd.DataFrame(TEXT_COLUMNS),
        lambda: pd.DataFrame(TEXT_COLUMNS, dtype="category"),
        lambda: pl.DataFrame(TEXT_COLUMNS),
        lambda: pl.DataFrame(TEXT_COLUMNS).cast(pl.Categorical),
        lambda: np.array([["a", "b"], ["b", "c"]]),
    ],
)
def test_in_memory_sources_yield_text_ids(read_source, create_source):
    loaded = read_source(create_source())
    assert (loaded.edges, loaded.id_type) == ([("a", "b"), ("b", "c")], pa.large_string())


@pytest.mark.parametrize(
    ("src", "dst", "expected_type"),
    [
        (pa.array([1], "int32"), pa.array([2], "int32"), pa.int32()),
        (pa.array([1], "int32"), pa.array([2**40]), pa.int64()),
        (pa.array([-1], "int32"), pa.array([2**32 - 1], "uint32"), pa.int64()),
        (pa.array([1]), pa.array([2**64 - 1], "uint64"), pa.uint64()),
        (pa.array([-1]), pa.array([1], "uint64"), pa.int64()),
        (pa.array([-1]), pa.array([2**63], "uint64"), pa.large_string()),
        (pa.array([1]), pa.array(["x"]), pa.large_string()),
        (pa.array([b"\xff"]), pa.array([b"\0"]), pa.large_binary()),
        (pa.array([Decimal(2**70)]), pa.array([Decimal(1)]), pa.large_string()),
    ],
)
def test_id_types_are_promoted_without_loss(read_source, src, dst, expected_type):
    loaded = read_source(pa.table({"src": src, "dst": dst}))
    assert loaded.id_type == expected_type
    assert [*map(str, loaded.edges[0])] == [str(src[0].as_py()), str(dst[0].as_py())]


def test_uuids_become_bytes_and_large_integers_become_uint64(read_source):
    vertex_id = uuid.UUID(int=7)
    assert read_source([(vertex_id, vertex_id)]).edges == [(vertex_id.bytes, vertex_id.bytes)]
    assert read_source([(2**64 - 1, 1)]).edges == [(2**64 - 1, 1)]


def test_empty_tables_keep_their_type(read_source):
    assert get_common_id_type([]) == read_source([]).id_type == pa.int64()
    assert read_source(pa.table(TEXT_COLUMNS).slice(0, 0)).id_type == pa.large_string()
    assert read_source(pd.DataFrame(columns=["src", "dst"]), vertices=[3]).ids == [3]
    assert IdKind.of(pa.array([], "int8")) == IdKind(pa.int8())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pa.table({"a": [1, 2], "b": [3, None]}), "row 2: column 'b' has no id"),
        (pd.DataFrame({"a": [1, 2], "b": [None, None]}), "row 1: column 'b' has no id"),
        (np.array([[1, 2], [2, np.nan]]), "row 2: column 2 has no id"),
        (np.array([[1, 2.0**53]]), "row 1: column 2 holds the float"),
        ({"src": [1], "dst": [2.5]}, "row 1: column 'dst' holds the float 2.5"),
        (np.zeros((2, 5), int), "transpose"),
        (np.eye(4), "adjacency matrix"),
        ([(1, 2), (3,)], "row 2"),
        ([(1, 2), ("a", 3)], "column 1 holds .*mixed"),
        ({"src": [1], "dst": [1, 2]}, "differ in length"),
        ({"src": [1]}, "an edge needs two"),
        (COLUMNS | {"weight": ["a", "b"]}, "column 'weight' holds string, not numbers"),
        ({"a": [1], "to": [2], "b": [3]}, "cannot tell which columns"),
        (nx.grid_2d_graph(2, 2), "convert_node_labels_to_integers"),
        (7, "cannot read a graph from the int"),
    ],
)
def test_invalid_tables_are_rejected(read_source, source, message):
    with pytest.raises(InputError, match=message):
        read_source(source)


def test_edge_values_keep_their_type_unless_they_have_nulls(read_source):
    weight = pa.array([0.9, None], "float32")
    table = pa.table(COLUMNS | {"weight": weight, "at": [5, 6], "gap": [None, 1], "ok": [True] * 2})
    loaded = read_source(table, edge_values=("at", "gap", "ok"))
    assert [*map(str, loaded.source.edge_values.values())] == [
        "float32",
        "int64",
        "float64",
        "bool",
    ]
    np.testing.assert_equal(
        loaded.edges, [(1, 2, np.float32(0.9), 5, math.nan, True), (2, 3, math.nan, 6, 1, True)]
    )


def test_in_memory_vertex_tables_yield_ids_and_values(read_source):
    for vertices in (
        [1, 4],
        np.array([1, 4]),
        range(1, 5, 3),
        pd.Series([1, 4]),
        pl.Series([1, 4]),
    ):
        assert read_source(EDGES, vertices=vertices).ids == [1, 4]
    assert read_source(TEXT_COLUMNS, vertices=["a", "z"]).ids == ["a", "z"]
    table = pd.DataFrame({"name": ["x", "y"], "id": [1, 4], "age": [0.5, 2]})
    assert read_source(EDGES, vertices=table).vertices == [(1, 0.5), (4, 2)]


def test_bipartite_vertex_tables_require_a_side_column(read_source):
    vertices = {"id": [1, 1], "side": [0, 1]}
    assert read_source(EDGES, bipartite=True, vertices=vertices).vertices == [(1, False), (1, True)]
    with pytest.raises(InputError, match="column named side"):
        read_source(EDGES, bipartite=True, vertices=[1])


def test_sparse_matrix_entries_become_weighted_edges(read_source):
    matrix = scipy.sparse.csr_array([[0, 2, 0], [2, 5, 0], [0, 0, 0]])
    assert read_source(matrix).edges == [(0, 1, 2), (1, 0, 2), (1, 1, 5)]
    assert read_source(matrix, directed=False).edges == [(0, 1, 2), (1, 1, 5)]
    assert read_source(matrix).ids == [0, 1, 2]
    assert read_source(matrix[:2]).source.bipartite


def test_networkx_graphs_keep_direction_and_attributes(read_source):
    graph = nx.MultiGraph([("a", "b", {"weight": 2}), ("a", "b", {}), ("b", "b", {})])
    graph.add_node("c", age=3)
    loaded = read_source(graph)
    assert loaded.edges == [("a", "b", 2), ("a", "b", 1), ("b", "b", 1)]
    assert (loaded.ids, loaded.vertices[2], loaded.source.directed) == ([*"abc"], ("c", 3), False)
    assert sorted(read_source(graph, directed=True).edges) == sorted(
        graph.to_directed().edges(data="weight", default=1)
    )
    assert read_source(nx.Graph()).edges == []
    assert read_source(nx.DiGraph([(1, 2, {"type": "undirected"})])).edges == [(1, 2)]


@pytest.mark.parametrize("table_type", [pa.table, pl.DataFrame])
def test_a_split_pickles_only_its_own_rows(table_type):
    ids = [f"a long name for vertex {number}" for number in range(20_000)]
    source = open_source(table_type({"src": ids, "dst": ids, "unused": ids}))
    table_bytes, split_bytes = (
        len(pickle.dumps(source.get_edge_splits(count)[0])) for count in (1, 10)
    )
    assert (
        split_bytes < table_bytes / 8
        and table_bytes < 2.2 * pa.array(ids, pa.large_string()).nbytes
    )


def write_stream(table, path, batch_rows):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, batch_rows)


WRITERS = [
    lambda table, path, batch_rows: pq.write_table(table, path, row_group_size=batch_rows),
    lambda table, path, batch_rows: pyarrow.feather.write_feather(
        table, path, chunksize=batch_rows
    ),
    write_stream,
    lambda table, path, batch_rows: pl.DataFrame(table).write_ipc(path, compression="zstd"),
]


@pytest.mark.parametrize("write_table", WRITERS)
@pytest.mark.parametrize("batch_rows", [7, 100])
def test_columnar_splits_are_balanced_and_report_the_invalid_row(
    read_source, tmp_path, write_table, batch_rows
):
    path, ids = tmp_path / "edges", list(range(100))
    write_table(pa.table({"tags": [[1]] * 100, "dst": ids[::-1], "src": ids}), path, batch_rows)
    for split_count in (1, 3, 150):
        assert read_source(path, split_count).edges == list(zip(ids, ids[::-1], strict=True))
    sizes = [sum(map(len, split.read())) for split in open_source(path).get_edge_splits(4)]
    assert max(sizes) <= 30

    write_table(pa.table({"src": ids, "dst": [*ids[:80], None, *ids[81:]]}), path, batch_rows)
    with pytest.raises(InputError, match=f"{path}, row 81: column 'dst' has no id"):
        read_source(path, 4)


@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_metadata_with_a_corrupt_byte_is_read_or_rejected(tmp_path, open_writer):
    table, path = pa.table(COLUMNS), tmp_path / "edges.arrow"
    with open_writer(
        path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
    ) as writer:
        writer.write_table(table)
    content, error_count = path.read_bytes(), 0
    for index in range(7, len(content), 4):  # the sign bit of each integer
        path.write_bytes(content[:index] + b"\x80" + content[index + 1 :])
        try:
            list(open_source(path).get_edge_splits(1)[0].read())
        except PregelError:
            error_count += 1
    assert error_count > 20


def test_a_spark_directory_skips_marker_files_and_unifies_schemas(
    read_source, write_file, tmp_path
):
    directory = write_file("", "out/_SUCCESS").parent
    write_file("random", "out/.part-0.parquet.crc")
    write_file("random", "out/_temporary/part-9.parquet")
    (directory / "day=1").mkdir()
    first_columns = {"src": pa.array([1], "int32"), "dst": [2], "weight": pa.array([1], "float32")}
    pq.write_table(pa.table(first_columns), directory / "day=1" / "part-0.parquet")
    pq.write_table(pa.table({"weight": [2], "dst": [3], "src": [2]}), directory / "part-1.parquet")
    pq.write_table(pa.table({"src": [], "dst": []}), directory / "part-2.parquet")
    for source in (directory, f"{directory}/**/*.parquet", f"file://{directory}/"):
        assert read_source(source).edges == [(1, 2, 1.0), (2, 3, 2.0)]

    pq.write_table(pa.table(COLUMNS), directory / "part-3.parquet")
    with pytest.raises(InputError, match=r"part-3\.parquet has .* but .*weight"):
        read_source(directory)
    write_file("1 2\n", "out/notes.txt")
    with pytest.raises(InputError, match=r"notes\.txt is text"):
        read_source(directory)
    write_file("{}", "out/_delta_log/0.json")
    with pytest.raises(InputError, match="Delta"):
        read_source(directory)
    with pytest.raises(InputError, match="no data file matches"):
        read_source(tmp_path / "*.csv")


@pytest.mark.slow
def test_reading_files_imports_no_optional_library(write_file, tmp_path):
    script = f"""
import sys
from pregel.io import ReadOptions
assert not {{"numpy", "pyarrow"}} & sys.modules.keys()
from pregel import generate
from pregel.io import open_source
generate.rmat(4, weights=True).write({str(tmp_path / "g.parquet")!r})
for path in {[str(tmp_path / "g.parquet"), str(write_file("src,dst,weight\na,b,1\n"))]}:
    assert list(open_source(path).get_edge_splits(1)[0].read())
heavy = {{"pandas", "ray", "networkx", "scipy.sparse", "pyarrow.dataset", "fsspec", "pooch"}}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_corrupt_parquet_column_metadata_raises_instead_of_aborting(read_source):
    with pytest.raises(InputError, match="corrupt or truncated"):
        read_source(Path(__file__).parent / "inputs" / "corrupt-footer.parquet")


@pytest.mark.slow
def test_no_corrupt_footer_byte_aborts_the_search_for_nulls(tmp_path):
    path, options = tmp_path / "edges.parquet", ReadOptions(edge_values=("count",))
    pq.write_table(pa.table(COLUMNS | {"count": [5, 6]}), path, store_schema=False)
    content, error_count = path.read_bytes(), 0
    for offset in range(content.index(b"schema"), len(content)):
        path.write_bytes(content[:offset] + b"\0" + content[offset + 1 :])
        try:
            open_source(path, options)
        except InputError:
            error_count += 1
    assert error_count > 50


@pytest.mark.parametrize("names", [["src", "dst"], ["left", "other"]], ids=["named", "sampled"])
def test_parquet_text_must_be_utf8(read_source, tmp_path, names):
    ids = pa.array([b"a", b"caf\xe9"]).view(pa.string())
    pq.write_table(pa.table([ids, ids], names), tmp_path / "edges.parquet")
    with pytest.raises(InputError, match=f"corrupt in column '{names[0]}'.*UTF-?8"):
        read_source(tmp_path / "edges.parquet")
