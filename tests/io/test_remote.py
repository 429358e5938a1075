"""Object stores and downloads, against servers on loopback."""

import contextlib
import gzip
import http.server
import os
import threading
from functools import partial
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest
from pyarrow import fs

import pregel
from pregel.errors import InputError, OutputError
from pregel.io import check_output, open_atomic_file, open_source, resolve_path, write_table

TABLE = pa.table({"src": [1, 2, 3], "dst": [2, 3, 1]})
EDGES = [(1, 2), (2, 3), (3, 1)]


@pytest.fixture(scope="module")
def s3_filesystem(s3_server):
    s3_server[0].create_dir("graphs")
    return s3_server[0]


def list_file_names(filesystem, path):
    infos = filesystem.get_file_info(fs.FileSelector(path, recursive=True))
    return [info.base_name for info in infos if info.is_file]


@pytest.mark.parametrize("name", ["a b.csv", "edges.parquet", "parts"])
def test_tables_round_trip_through_s3(read_source, s3_filesystem, name):
    uri = f"s3://graphs/{name}"
    write_table(uri, TABLE[:1])
    write_table(uri, TABLE)
    loaded = read_source(uri)
    assert loaded.edges == EDGES
    assert not [name for name in list_file_names(s3_filesystem, "graphs") if name.endswith(".tmp")]
    with pytest.raises(InputError, match="would replace"):
        check_output(uri, loaded.source.paths)


def test_s3_globs_match_compressed_files(read_source, s3_filesystem):
    for index, text in enumerate([b"1 2\n2 3\n", b"3 1\n"]):
        with open_atomic_file(f"s3://graphs/text/{index}.txt.gz") as stream:
            stream.write(gzip.compress(text))
    for pattern in ("*.gz", "?.txt.gz", "?.txt.g??region=us-east-1"):
        assert read_source(f"s3://graphs/text/{pattern}").edges == EDGES


def test_a_delta_table_on_s3_uses_the_endpoint_in_its_uri(
    read_source, s3_filesystem, tmp_path, monkeypatch
):
    deltalake.write_deltalake(tmp_path, TABLE[:1])
    deltalake.write_deltalake(tmp_path, TABLE, mode="overwrite")
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        with s3_filesystem.open_output_stream(
            f"graphs/delta/{path.relative_to(tmp_path)}"
        ) as stream:
            stream.write(path.read_bytes())
    assert read_source("s3://graphs/delta").edges == EDGES
    endpoint = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{endpoint}/overridden")
    assert read_source(f"s3://graphs/delta?endpoint_override={endpoint}&scheme=http").edges == EDGES


def test_an_interrupted_upload_keeps_the_existing_object(read_source, s3_filesystem):
    write_table("s3://graphs/kept/edges.csv", TABLE)
    with pytest.raises(KeyboardInterrupt), open_atomic_file("s3://graphs/kept/edges.csv") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert list_file_names(s3_filesystem, "graphs/kept") == ["edges.csv"]
    assert read_source("s3://graphs/kept").edges == EDGES


def test_saved_graph_on_s3_is_replaced_reopened_and_verified(s3_filesystem):
    for table in (TABLE[:1], TABLE):
        with pregel.load(table, partitioner="dbh", partitions=2) as graph:
            graph.save("s3://graphs/saved")
    names = list_file_names(s3_filesystem, "graphs/saved")
    assert len(names) == 4  # the manifest, the vertices and two partitions
    with pregel.load("s3://graphs/saved") as graph:
        assert pregel.bfs(graph, 1).to_dict() == {1: 0, 2: 1, 3: 2}
    s3_filesystem.delete_file(f"graphs/saved/{max(names)}")
    with pytest.raises(InputError, match="is missing"):
        pregel.load("s3://graphs/saved")


def test_s3_errors_omit_credentials(s3_filesystem):
    with pytest.raises(InputError, match=r"^s3://graphs/missing\.csv does not exist"):
        open_source("s3://key:hunter2@graphs/missing.csv?region=us-east-1")
    with pytest.raises(OutputError, match="bucket absent does not exist"):
        check_output("s3://absent/out.csv")


@pytest.mark.parametrize("name", ["edges.csv", "edges.parquet", "parts"])
def test_tables_round_trip_through_fsspec(read_source, name):
    write_table(f"memory://graphs/{name}", TABLE)
    loaded = read_source(f"memory://graphs/{name}")
    assert loaded.edges == EDGES
    with pytest.raises(InputError, match="would replace"):
        check_output(f"memory://graphs/{name}", loaded.source.paths)


def test_an_unknown_uri_scheme_is_rejected():
    with pytest.raises(InputError, match="cannot open nowhere://a"):
        resolve_path("nowhere://a")


@contextlib.contextmanager
def serve_directory(directory, monkeypatch):
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=directory / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("PREGEL_SNAP_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            "pregel.io.readers.snap.get_cache_directory", lambda name: directory / name
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def test_a_public_graph_is_downloaded_once_and_cached(
    read_source, write_file, tmp_path, monkeypatch
):
    write_file(gzip.compress(b"1 2 99\n2 3 99\n3 1 99\n"), "site/CollegeMsg.txt.gz")
    with serve_directory(tmp_path, monkeypatch):
        assert read_source("snap:CollegeMsg").edges == EDGES
    loaded = read_source("snap:collegemsg")
    assert loaded.edges == EDGES
    assert "Panzarasa" in loaded.source.citation and "Panzarasa" in loaded.source.description

    with pytest.raises(InputError, match=f"cannot be reached.*save it as {tmp_path}/graphs/wiki"):
        open_source("snap:wiki-Vote")
    with pytest.raises(InputError, match="there are snap:CollegeMsg, "):
        open_source("snap:other")


def test_ego_twitter_has_each_edge_once(read_source, write_file, tmp_path, monkeypatch):
    write_file(gzip.compress(b"1 2\n2 3\n1 2\n3 1\n"), "site/twitter_combined.txt.gz")
    with serve_directory(tmp_path, monkeypatch):
        assert read_source("snap:ego-Twitter").edges == EDGES


@pytest.mark.parametrize(
    "content", [b"<html>Sign in</html>", gzip.compress(b"1 2\n")[:-4], b"", None]
)
def test_a_corrupt_download_is_not_cached(write_file, tmp_path, monkeypatch, content):
    if content is not None:
        write_file(content, "site/CollegeMsg.txt.gz")
    with serve_directory(tmp_path, monkeypatch), pytest.raises(InputError, match="cannot download"):
        open_source("snap:CollegeMsg")
    assert not list(tmp_path.glob("graphs/*"))
