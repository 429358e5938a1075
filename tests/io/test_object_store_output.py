"""Output to S3, against a moto server on loopback that enforces a role limited to a key prefix."""

import contextlib
import itertools

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from pregel.errors import InputError, OutputError
from pregel.io import check_output, part_directory, write_table
from pregel.io.atomic import create_directory, create_file

TABLE = pa.table({"id": [1, 2, 3]})
BUCKET_NAMES = (f"results-{index}" for index in itertools.count())


@pytest.fixture
def filesystem(s3_server):
    return s3_server[0]


@pytest.fixture
def bucket(filesystem):
    filesystem.create_dir(name := next(BUCKET_NAMES))
    return name


@pytest.fixture
def limit_role(s3_server):
    @contextlib.contextmanager
    def limit(prefix, may_list=True):
        role = s3_server[1]
        role.prefix, role.may_list = prefix, may_list
        try:
            yield
        finally:
            role.prefix, role.may_list = "", True

    return limit


def list_keys(filesystem, bucket):
    entries = filesystem.get_file_info(fs.FileSelector(bucket, recursive=True))
    return sorted(entry.path.removeprefix(f"{bucket}/") for entry in entries if entry.is_file)


@pytest.mark.parametrize(
    ("key", "may_list"),
    [
        ("team/ranks.parquet", True),
        ("team/ranks.parquet", False),
        ("team/new/ranks/", True),
        ("team/", True),
    ],
)
def test_role_limited_to_a_prefix_can_write_and_replace(
    filesystem, bucket, limit_role, key, may_list
):
    with limit_role("team/", may_list):
        with pytest.raises(OSError, match="ACCESS_DENIED"):
            filesystem.get_file_info(bucket)
        write_table(f"s3://{bucket}/{key}", TABLE[:1])
        write_table(f"s3://{bucket}/{key}", TABLE)
    assert pq.read_table(f"{bucket}/{key}".rstrip("/"), filesystem=filesystem) == TABLE
    assert not [key for key in list_keys(filesystem, bucket) if ".tmp" in key]


@pytest.mark.parametrize("key", ["other/ranks.csv", "other/ranks/"])
def test_key_outside_the_prefix_is_rejected_before_writing(bucket, limit_role, key):
    with limit_role("team/"), pytest.raises(OutputError, match=f"{key}.*ACCESS_DENIED"):
        check_output(f"s3://{bucket}/{key}")


def test_create_directory_does_not_inspect_the_bucket(filesystem, bucket, limit_role):
    with limit_role("team/"):
        create_directory(filesystem, f"{bucket}/team/checkpoints")
        with create_file(filesystem, f"{bucket}/team/checkpoints/state") as stream:
            stream.write(b"state")
    assert list_keys(filesystem, bucket) == ["team/checkpoints/state"]


@pytest.mark.parametrize("ending", ["/", ""])
def test_bucket_root_can_be_a_part_directory(filesystem, bucket, ending):
    write_table(f"s3://{bucket}{ending}", TABLE[:1])
    write_table(f"s3://{bucket}{ending}", TABLE)
    assert pq.read_table(bucket, filesystem=filesystem) == TABLE
    assert len(list_keys(filesystem, bucket)) == 2


def test_bucket_root_with_other_objects_is_rejected(bucket):
    write_table(f"s3://{bucket}/edges.csv", TABLE)
    with pytest.raises(OutputError, match=r"contains 'edges\.csv'"):
        write_table(f"s3://{bucket}/", TABLE)


@pytest.mark.parametrize(("interrupted_name", "expected"), [("part-", TABLE[:1]), ("_SUC", TABLE)])
def test_interrupted_commit_leaves_exactly_one_result(
    filesystem, bucket, monkeypatch, interrupted_name, expected
):
    def move_then_interrupt(filesystem, source_path, target_path):
        filesystem.move(source_path, target_path)
        if interrupted_name in target_path:
            raise KeyboardInterrupt

    write_table(f"s3://{bucket}/ranks/", TABLE[:1])
    monkeypatch.setattr(part_directory, "replace_path", move_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_table(f"s3://{bucket}/ranks/", TABLE)
    assert pq.read_table(f"{bucket}/ranks", filesystem=filesystem) == expected
    assert len(list_keys(filesystem, bucket)) == 2


def test_output_may_not_match_an_input_glob(bucket):
    inputs = [f"s3a://{bucket}/in/*.csv", f"s3://{bucket}/days/*/*.parquet"]
    for key in ("in/out.csv", "days/out/"):
        with pytest.raises(InputError, match="would replace or mix with the input"):
            check_output(f"s3://{bucket}/{key}", inputs)
    assert check_output(f"s3://{bucket}/in/out.parquet", inputs).endswith("in/out.parquet")
