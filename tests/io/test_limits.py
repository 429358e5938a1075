"""Small files that expand after decompression stay within the memory limit."""

from compression import zstd

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import pregel
from pregel.errors import MemoryLimitError
from pregel.io import open_source

MEMORY_LIMIT, SMALL_LIMIT = 50_000_000, 1_000_000


def count_edges(source, memory_limit=MEMORY_LIMIT):
    opened = open_source(source, memory_limit=memory_limit)
    return sum(len(batch) for batch in opened.get_edge_splits(1)[0].read())


@pytest.mark.parametrize(
    ("name", "prefix", "unit"),
    [
        ("g.gml.zst", b"graph [", b"    "),
        ("g.graphml.zst", b"<graphml>", b"<a/>"),
        ("g.adjlist.zst", b"1", b" 1"),
        ("g.net.zst", b"*Vertices 1000000000\n", b""),
    ],
)
def test_expansion_beyond_the_limit_is_rejected(write_file, name, prefix, unit):
    with pytest.raises(MemoryLimitError, match="limit of 50,000,000 bytes; increase memory"):
        count_edges(write_file(zstd.compress(prefix + unit * 5_000_000), name))


def test_a_buffered_stream_counts_against_the_limit(write_file):
    path = write_file(zstd.compress(b"1 2\n" * 5_000_000))
    assert count_edges(path) == 5_000_000
    with path.open("rb") as stream, pytest.raises(MemoryLimitError):
        count_edges(stream)


def test_long_ids_wide_tables_and_blank_lines_are_read(read_source, write_file):
    long_id = "1" * 200_000 + "x"
    assert read_source(write_file(f"1 {long_id}\n")).edges == [("1", long_id)]
    assert read_source(write_file("\n" * 10_000_000 + "1 2\n")).edges == [(1, 2)]
    header = ",".join(["id", *(f"c{index}" for index in range(3000))])
    vertices = write_file(f"{header}\n{'7,' * 3000}7\n", "vertices.csv")
    assert read_source([(1, 2)], vertices=vertices).vertices == [(7,) * 3001]


def write_ipc(table, path, codec, is_stream=False, batch_rows=None):
    open_writer = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    with open_writer(
        path, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)
    ) as writer:
        writer.write_table(table, batch_rows)
    return path


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_compressed_arrow_batch_counts_against_the_limit(tmp_path, codec, is_stream):
    path, ids = tmp_path / "edges", np.zeros(100_000, int)
    long_id = pa.array(["x" * 2 * SMALL_LIMIT]).dictionary_encode()
    for table in (pa.table({"src": long_id, "dst": long_id}), pa.table({"src": ids, "dst": ids})):
        with pytest.raises(MemoryLimitError):
            count_edges(write_ipc(table, path, codec, is_stream), SMALL_LIMIT)
    assert count_edges(write_ipc(table, path, codec, is_stream, 10_000), SMALL_LIMIT) == len(ids)


def test_a_batch_in_a_compressed_arrow_stream_counts_against_the_limit(write_file, tmp_path):
    table = pa.table({"src": np.zeros(100_000, int), "dst": np.zeros(100_000, int)})
    content = write_ipc(table, tmp_path / "edges", None, is_stream=True).read_bytes()
    with pytest.raises(MemoryLimitError):
        count_edges(write_file(zstd.compress(content)), SMALL_LIMIT)


def test_dataset_fragments_count_against_the_limit(tmp_path):
    path, zeros = tmp_path / "edges", np.zeros(100_000, np.int32)
    write_ipc(pa.table({"src": zeros, "dst": zeros}), path, "zstd")
    with pytest.raises(MemoryLimitError):
        count_edges(ds.dataset(path, format="arrow"), SMALL_LIMIT // 2)

    def write_notes(indices):
        notes = pa.DictionaryArray.from_arrays(indices, ["x" * 50_000, "y"])
        pq.write_table(
            pa.table({"src": zeros, "dst": zeros, "note": notes}), path, store_schema=False
        )
        return ds.dataset(path)

    is_long = ds.field("note") != "y"
    assert count_edges(write_notes(zeros)) == len(zeros)  # the long column is not read
    with pytest.raises(MemoryLimitError):
        count_edges(write_notes(zeros).filter(is_long))
    assert count_edges(write_notes(np.arange(len(zeros)).clip(0, 1)).filter(is_long)) == 1


def test_long_orc_ids_are_read_in_bounded_batches(tmp_path):
    table = pa.table({"src": ["x" * 50_000] * 3000, "dst": ["y"] * 3000})
    pyarrow.orc.write_table(table, path := tmp_path / "edges", dictionary_key_size_threshold=1.0)
    del table
    allocated_bytes = pa.total_allocated_bytes()
    batches = open_source(path).get_edge_splits(1)[0].read()
    assert len(next(batches)) < 1000
    assert pa.total_allocated_bytes() - allocated_bytes < 3000 * 50_000


def test_declared_vertices_count_against_the_limit(write_file):
    header = "%%MatrixMarket matrix coordinate pattern general\n{0} {0} 1\n1 2\n"
    padding = ("%" + " " * 999_998 + "\n") * 30  # makes the count plausible for the file's size
    for content in (header.format(10**7), zstd.compress((header.format(10**9) + padding).encode())):
        with pytest.raises(MemoryLimitError, match="000,000 vertices"):
            pregel.load(write_file(content), workers=0, memory="100MB")
