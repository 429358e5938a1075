import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pregel.errors import InputError, OutputError
from pregel.io.writing import check_csv_formulas, encode_part, write_table

FORMULAS = [
    "=A1",
    "=",
    "+SUM(1)",
    "-2+3+cmd|' /C calc'!A0",
    "@SUM(A1)",
    "-Sheet!A1",
    "\t=1",
    "+\n(",
]
PLAIN_VALUES = ["@ann", "-5", "+4915112345", "a=b", "f(x)", "a\n=b", "'quoted", "", "日本"]
TEXT_TYPES = [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())]


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("formula", FORMULAS)
def test_formula_raises_by_default_and_keeps_the_existing_file(tmp_path, formula):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(OutputError, match=r"column 'id'.*\.parquet.*csv_formulas.*escape.*keep"):
        write_table(path, pa.table({"id": ["a", None, formula]}))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("csv_formulas", ["error", "escape", "keep"])
def test_plain_values_are_written_unchanged(tmp_path, csv_formulas):
    write_table(tmp_path / "out.csv", pa.table({"id": PLAIN_VALUES}), csv_formulas=csv_formulas)
    assert [value for [value] in read_rows(tmp_path / "out.csv")[1:]] == PLAIN_VALUES


@pytest.mark.parametrize("text_type", [*TEXT_TYPES, pa.string_view()], ids=str)
def test_every_text_column_is_checked_and_escaped(tmp_path, text_type):
    labels = pa.array(["=A1", None, "b"], text_type)
    table = pa.table({"id": [-1, 2, 3], "label": labels})
    with pytest.raises(OutputError, match="value '=A1' in column 'label'"):
        check_csv_formulas("out.csv", table, "error")
    check_csv_formulas("out.csv", table[1:], "error")
    write_table(tmp_path / "out.csv", table, csv_formulas="escape")
    assert read_rows(tmp_path / "out.csv")[1:] == [["-1", "'=A1"], ["2", ""], ["3", "b"]]


@pytest.mark.parametrize("row_count", [0, 1])
def test_column_names_are_checked_and_escaped(tmp_path, row_count):
    path, table = tmp_path / "out.csv", pa.table({"id": [1], "=A1": [2]})[:row_count]
    with pytest.raises(OutputError, match="column name '=A1'"):
        write_table(path, table)
    write_table(path, table, csv_formulas="escape")
    assert read_rows(path)[0] == ["id", "'=A1"]


def test_keep_and_parquet_write_formulas_unchanged(tmp_path):
    table = pa.table({"id": FORMULAS})
    write_table(tmp_path / "out.csv", table, csv_formulas="keep")
    assert [value for [value] in read_rows(tmp_path / "out.csv")[1:]] == FORMULAS
    for name in ("out.parquet", "parts"):
        write_table(tmp_path / name, table, csv_formulas="escape")
        assert pq.read_table(tmp_path / name) == table


@given(st.sets(st.text("'=+(a \n", max_size=4), min_size=20))
def test_escaped_ids_are_distinct_and_contain_no_formula(ids):
    table = pa.table({"id": sorted(ids)})
    text = encode_part("out.csv", table, first=False, csv_formulas="escape").to_pybytes().decode()
    escaped_ids = [value for [value] in csv.reader(text.splitlines(keepends=True))]
    assert len(set(escaped_ids)) == len(ids)
    for value in map(str.lstrip, escaped_ids):
        assert not value.startswith("=")
        assert not (value.startswith("+") and "(" in value)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "parts"])
def test_unknown_mode_raises_for_every_format(tmp_path, name):
    with pytest.raises(InputError, match=r"csv_formulas must be .* not 'quote'"):
        write_table(tmp_path / name, pa.table({"id": [1]}), csv_formulas="quote")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "binary_type", [pa.large_binary(), pa.binary(3), pa.binary_view()], ids=str
)
def test_binary_ids_can_be_written_only_to_parquet(tmp_path, binary_type):
    table = pa.table({"id": pa.array([b"=A1"], binary_type)})
    with pytest.raises(OutputError, match=r"column 'id'.*write \.parquet"):
        write_table(tmp_path / "out.csv", table)
    assert not list(tmp_path.iterdir())
    write_table(tmp_path / "out.parquet", table)
    assert pq.read_table(tmp_path / "out.parquet") == table
