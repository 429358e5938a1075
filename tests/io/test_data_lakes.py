"""Hive partitions, JSON Lines, ORC, datasets, table formats and spreadsheets."""

import gzip
import json
import sys

import deltalake
import openpyxl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from pregel.errors import InputError
from pregel.io import open_source
from pregel.io.text import blocks

TABLE = pa.table({"src": [1, 1, 2**40], "dst": [2, 3, 1], "weight": [0.5, 2.0, 0.5]})
EDGES = [(1, 2, 0.5), (1, 3, 2.0), (2**40, 1, 0.5)]


@pytest.mark.parametrize("format", ["parquet", "csv", "arrow"])
@pytest.mark.parametrize("keys", [["src"], ["weight"], ["weight", "dst"]])
def test_partition_columns_are_columns(read_source, tmp_path, format, keys):
    ds.write_dataset(TABLE, tmp_path, format=format, partitioning=keys, partitioning_flavor="hive")
    for source in (tmp_path, f"{tmp_path}/**/*.{format}", sorted(tmp_path.rglob("part*"))):
        assert sorted(read_source(source).edges) == EDGES


def test_partition_values_keep_their_spelling(read_source, tmp_path):
    for name, ids in {"padded": ["007", "7"], "escaped": ["a/b", "c=d e"]}.items():
        pq.write_to_dataset(pa.table({"src": ids, "dst": ["x", "y"]}), tmp_path / name, ["src"])
        assert read_source(tmp_path / name).edges == list(zip(ids, "xy", strict=True))


def test_a_partition_column_may_be_an_unnamed_endpoint(read_source, tmp_path):
    table = pa.table({"fan": [1, 2], "idol": [3, 4], "since": [2020, 2021]})
    pq.write_to_dataset(table, tmp_path, ["fan"])
    with pytest.raises(InputError, match="cannot tell which columns"):
        read_source(tmp_path)
    assert read_source(tmp_path, src="fan", dst="idol").edges == [(1, 3), (2, 4)]


def test_json_lines_are_read_at_any_split_count(read_source, write_file, monkeypatch):
    text = "".join(json.dumps(row | {"tags": [1]}) + "\n\n" for row in TABLE.to_pylist())
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    for split_count in (1, 2, len(text)):
        assert read_source(write_file(text), split_count).edges == EDGES
    assert read_source(write_file(gzip.compress(text.encode("utf-16")))).edges == EDGES
    dates = read_source(write_file('{"src": "2020-01-01", "dst": "2020-01-02"}'))
    assert dates.edges == [("2020-01-01", "2020-01-02")]
    with pytest.raises(InputError, match="row 4: column 'dst' has no id"):
        read_source(write_file(text + '{"src": 1}'), 1)
    with pytest.raises(InputError, match=r"line \d: invalid or inconsistent JSON"):
        read_source(write_file(text + '{"src": "x", "dst": 1}'))


@pytest.mark.parametrize("record", ['{"src": 2,\n"dst": 3}', '{"src": 2, "a": {}\r\n, "dst": 3}'])
def test_a_json_record_on_two_lines_is_rejected_at_any_split_count(read_source, write_file, record):
    path = write_file('{"src": 1, "dst": 2}\n' + record, "edges.jsonl")
    for split_count in (1, 2, 50):
        with pytest.raises(InputError, match=r"line \d: .*JSON"):
            read_source(path, split_count)


def test_orc_is_read_from_a_path_or_a_stream(read_source, tmp_path):
    pyarrow.orc.write_table(TABLE, path := tmp_path / "edges")
    with path.open("rb") as stream:
        assert read_source(path).edges == read_source(stream).edges == EDGES


def test_datasets_are_read_by_the_workers(read_source, tmp_path):
    pq.write_to_dataset(TABLE, tmp_path, ["weight"], row_group_size=1)
    partitioning = ds.partitioning(TABLE.select(["weight"]).schema, flavor="hive")
    dataset = ds.dataset(tmp_path, partitioning=partitioning)
    assert (
        sorted(read_source(dataset).edges)
        == sorted(read_source(ds.dataset([dataset])).edges)
        == EDGES
    )
    for source in (dataset, ds.dataset(TABLE)):
        assert read_source(source.filter(ds.field("weight") > 1)).edges == [(1, 3, 2.0)]
    union = ds.dataset([dataset.filter(ds.field("dst") > 2), dataset.filter(ds.field("src") > 1)])
    assert read_source(union).edges == EDGES[1:]
    assert read_source(union.filter(ds.field("weight") < 1)).edges == EDGES[2:]
    assert open_source(union).paths  # its files are not read on the driver
    (split,) = (source := open_source(dataset)).get_edge_splits(1)
    assert sorted(source.paths) == sorted(map(str, tmp_path.rglob("*.parquet")))
    next(tmp_path.rglob("*.parquet")).unlink()
    with pytest.raises(InputError, match="cannot read"):
        list(split.read())


def test_a_delta_table_loads_only_its_current_snapshot(read_source, tmp_path):
    root = tmp_path / "lake" / "edges"
    deltalake.write_deltalake(root, TABLE, partition_by=["src"])
    deltalake.DeltaTable(root).delete("dst = 3")
    assert sorted(read_source(root).edges) == [EDGES[0], EDGES[2]]
    for source in (f"{root}/*/*.parquet", root / "src=1", next(root.glob("src*/*")), root.parent):
        with pytest.raises(InputError, match=f"superseded; load {root} by itself"):
            read_source(source)


@pytest.mark.parametrize(
    ("marker", "kind"),
    [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_files_of_other_table_formats_are_rejected(read_source, write_file, tmp_path, marker, kind):
    write_file("{}", marker)
    pq.write_to_dataset(TABLE, tmp_path / "data")
    for source in (tmp_path, tmp_path / "data", f"{tmp_path}/data/*.parquet"):
        with pytest.raises(InputError, match=f"{kind} table"):
            read_source(source)


def test_parquet_without_statistics_may_have_nulls(read_source, tmp_path):
    table = TABLE.append_column("count", pa.array([1, None, 3])).append_column("hops", TABLE["dst"])
    pq.write_table(table, tmp_path / "edges", write_statistics=False)
    dtypes = read_source(tmp_path / "edges", edge_values=["count", "hops"]).source.edge_values
    assert (dtypes["count"], dtypes["hops"]) == ("float64", "int64")


def test_a_missing_extra_names_the_install_command(read_source, tmp_path, monkeypatch):
    openpyxl.Workbook().save(path := tmp_path / "edges.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r'needs openpyxl.*pip install "\.\[xlsx\]" in a clone'):
        read_source(path)


def test_the_only_worksheet_with_a_table_is_read(read_source, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Friends"], [], ["Source", "Target", "Weight"], *EDGES]:
        workbook.active.append(row)
    workbook.save(path := tmp_path / "edges.xlsx")
    assert read_source(path).edges == EDGES
    workbook.create_sheet("Notes").append(["Draft"])
    workbook.active.append([5, 6])
    workbook.save(path)
    assert str(read_source(path).edges[3:]) == "[(5, 6, nan)]"
    workbook.create_sheet("People").append(["Id", "Label"])
    workbook.save(path)
    with pytest.raises(InputError, match=r"\['Sheet', 'People'\]; set sheet"):
        read_source(path)
    assert read_source(path, sheet="Sheet").edges[:3] == EDGES
