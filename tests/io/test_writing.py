import errno
import os
import pickle
import stat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pregel.errors import InputError, OutputError
from pregel.io import (
    PartDirectory,
    check_output,
    encode_part,
    is_directory_output,
    open_atomic_file,
    open_source,
    write_parts,
    write_table,
)

TABLE = pa.table({"id": ["007", "@ann", 'a,"b"'], "rank": [0.1 + 0.2, None, 1e-300]})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_text_file(name, text="1,2\n"):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def list_names():
    return [path.name for path in Path().iterdir()]


def get_permissions(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_csv_has_one_header_exact_floats_and_empty_nulls():
    tables = [TABLE[:0], TABLE[:1], TABLE[1:]]
    parts = [encode_part("out.csv", table, first=index == 0) for index, table in enumerate(tables)]
    write_parts("out.csv", pickle.loads(pickle.dumps(parts)))
    expected = 'id,rank\n"007",0.30000000000000004\n"@ann",\n"a,""b""",1e-300\n'
    assert Path("out.csv").read_text() == expected


def test_empty_table_keeps_its_columns():
    write_table("out.csv", TABLE[:0])
    write_table("out.parquet", TABLE[:0])
    assert Path("out.csv").read_text() == "id,rank\n"
    assert pq.read_table("out.parquet") == TABLE[:0]


def test_interrupted_write_keeps_the_existing_file():
    path = create_text_file("out.csv", "old")
    with pytest.raises(KeyboardInterrupt), open_atomic_file(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert (list_names(), path.read_text()) == (["out.csv"], "old")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out"])
def test_full_disk_leaves_no_file(monkeypatch, name):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OutputError, match=f"{name}: No space left on device"):
        write_table(name, TABLE)
    assert not list_names()


@pytest.mark.parametrize("name", ["out.csv", "out"])
def test_output_and_its_directory_entry_are_synchronized(monkeypatch, name):
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    write_table(name, TABLE)
    assert inodes[-2:] == [Path(name).stat().st_ino, Path().stat().st_ino]


def test_replaced_file_keeps_links_and_permissions():
    target = create_text_file("target.csv", "old")
    target.chmod(0o640)
    Path("link.csv").symlink_to(target)
    write_table("link.csv", TABLE)
    assert target.read_text().startswith("id,rank")
    assert get_permissions(target) == 0o640


def test_replaced_directory_keeps_permissions_and_is_private_while_staged():
    Path("out").mkdir(0o750)
    with PartDirectory("out", 1) as directory:
        directory.parts[0].write(TABLE)
        assert get_permissions(Path(directory.parts[0].path).parent) == 0o700
    assert get_permissions("out") == 0o750


@pytest.mark.parametrize(
    "output", ["in/edges.csv", "in/../in/edges.csv", "soft.csv", "hard.csv", "in", "in/new.csv"]
)
def test_output_may_not_overlap_an_input_directory(output):
    path = create_text_file("in/edges.csv")
    Path("soft.csv").symlink_to(path)
    Path("hard.csv").hardlink_to(path)
    with pytest.raises(InputError, match="would replace or mix with the input"):
        check_output(output, open_source(path.parent).paths)
    assert check_output("in/new.csv", open_source(path).paths).endswith("new.csv")


@pytest.mark.parametrize(
    ("pattern", "output", "is_rejected"),
    [
        ("in/*.csv", "in/out.csv", True),
        ("in/*.csv", "in/out.parquet", False),
        ("in/*.csv", "in/out/", False),
        ("in/*.csv", "in/out.csv/", True),
        ("in/*.csv", "in/day1/out.csv", False),
        ("in/*.csv", "out.csv", False),
        ("in/e?.csv", "in/e2.csv", True),
        ("in/e[0-4].csv", "in/e4.csv", True),
        ("in/e[0-4].csv", "in/e5.csv", False),
        ("in/*", "in/out/", True),
        ("in/day*", "in/day1/out.parquet", True),
        ("in/**", "in/day1/out/", True),
        ("in/**/*.csv", "in/day1/out.csv", True),
        ("in/**/*.csv", "in/day1/out/", False),
        ("in/**/*.parquet", "in/day1/out/", True),
        ("in/*/part-00001-*", "in/out/", True),
        ("in/*/edges-*.parquet", "in/out/", False),
        ("in/*/*.parquet", "in/day1/out/", False),
        ("alias/*.csv", "in/out.csv", True),
        ("in/*.csv", "alias/out.csv", True),
        ("in/day1/../*.csv", "in/out.csv", True),
        ("in/*/*.csv", "archive/out.csv", True),
        ("in/day*", "archive/out.csv", True),
        ("in/*.csv", "in/dangling.csv", True),
        ("in/literal[1].csv", "in/literal1.csv", False),
    ],
)
def test_output_may_not_match_an_input_glob(pattern, output, is_rejected):
    for name in ("in/e1.csv", "in/literal[1].csv", "in/day1/e.csv", "archive/e.csv"):
        create_text_file(name)
    Path("alias").symlink_to("in")
    Path("in/day0").symlink_to("../archive")
    Path("in/dangling.csv").symlink_to("../missing.csv")
    inputs = [str(Path(pattern).absolute())]
    if is_rejected:
        with pytest.raises(InputError, match="would replace or mix with the input"):
            check_output(output, inputs)
    else:
        assert Path(check_output(output, inputs)) == Path(output).absolute()


def test_check_output_validates_the_suffix_and_the_target(tmp_path):
    assert check_output("a.json", suffixes=[".json"]) == str(tmp_path / "a.json")
    assert is_directory_output(check_output("ranks.parquet/"))
    assert is_directory_output(check_output("ranks"))
    with pytest.raises(InputError, match=r"end it with \.csv or \.parquet or /"):
        check_output("a.xlsx")
    with pytest.raises(OutputError, match="does not exist"):
        check_output("missing/a.csv")
    Path("existing.csv").mkdir()
    with pytest.raises(OutputError, match="a directory or a device has that name"):
        check_output("existing.csv")


def test_part_directory_is_atomic_and_replaces_only_an_earlier_result():
    path = Path("out")
    for part_count in (3, 2):
        old_paths = sorted(path.glob("*"))
        with PartDirectory(path, part_count) as directory:
            for index in range(part_count):
                pickle.loads(pickle.dumps(directory.parts[index])).write(TABLE[index : index + 1])
            assert sorted(path.glob("*")) == old_paths
        assert pq.read_table(path) == TABLE[:part_count]

    with pytest.raises(OutputError, match="never written"), PartDirectory(path, 2) as directory:
        directory.parts[0].write(TABLE)
    with pytest.raises(OutputError, match="a worker cannot see"):
        directory.parts[1].write(TABLE)
    assert (list_names(), pq.read_table(path)) == (["out"], TABLE[:2])

    create_text_file("out/notes.txt", "unrelated")
    with pytest.raises(OutputError, match=r"contains 'notes\.txt'"):
        write_table(path, TABLE)
    assert Path("out/notes.txt").read_text() == "unrelated"


def test_only_floats_that_compress_well_are_compressed():
    scores = np.random.default_rng(0).random(10_000)
    table = pa.table({"id": range(10_000), "score": scores, "distance": scores.round(1)})
    write_table("out.parquet", table)
    group = pq.read_metadata("out.parquet").row_group(0)
    assert [group.column(i).compression for i in range(3)] == ["SNAPPY", "UNCOMPRESSED", "SNAPPY"]
    assert pq.read_table("out.parquet") == table
