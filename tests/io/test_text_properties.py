"""Files from Python's csv module round-trip at any block size and split count."""

import contextlib
import csv
import gzip
import io
import pickle
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pregel.errors import InputError
from pregel.io import open_source, write_table
from pregel.io.files import list_files
from pregel.io.text import blocks
from pregel.io.text.blocks import Syntax, read_blocks

text_ids = st.text('ab0 1-,;\t"\n\r#%$\\N\0\x1bé<>=', min_size=1, max_size=6)
integers = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 20)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def to_strings(edges):
    return [tuple(map(str, edge)) for edge in edges]


@settings(max_examples=120)
@given(
    edges=st.lists(st.tuples(text_ids | integers, text_ids | integers), max_size=12),
    delimiter=st.sampled_from(",;\t "),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    is_compressed=st.booleans(),
    block_bytes=st.integers(4, 64),
    split_count=st.integers(1, 40),
)
def test_quoted_csv_round_trips(
    read_source, directory, edges, delimiter, line_ending, is_compressed, block_bytes, split_count
):
    content = io.StringIO()
    writer = csv.writer(
        content, delimiter=delimiter, lineterminator=line_ending, quoting=csv.QUOTE_STRINGS
    )
    writer.writerows([("src", "dst"), *edges])
    encoded = content.getvalue().encode()
    (directory / "edges").write_bytes(gzip.compress(encoded) if is_compressed else encoded)
    with (
        mock.patch.object(blocks, "BLOCK_BYTES", block_bytes),
        mock.patch.object(blocks, "_MIN_STREAM_SPLIT_BYTES", 1),
    ):
        assert to_strings(read_source(directory / "edges", split_count).edges) == to_strings(edges)


@given(
    rows=st.lists(
        st.tuples(
            st.tuples(integers, integers, st.floats(allow_nan=False)),
            st.sampled_from([" ", "\t", "  ", " \t"]),
            st.sampled_from(["\n", " \r\n", "\n\n", "\n# a note\n", "\n%\n", " # why\n"]),
        ),
        min_size=1,
    ),
    split_count=st.integers(1, 20),
)
def test_irregular_whitespace_and_comments_round_trip(read_source, directory, rows, split_count):
    rows = [((0, 1, 0.5), " ", "\n"), *rows]  # one tab-delimited line would be a TSV file
    content = "".join(
        separator.join(map(repr, edge)) + line_ending for edge, separator, line_ending in rows
    )
    (directory / "edges").write_text(content, newline="")
    assert read_source(directory / "edges", split_count, weight=3).edges == [
        edge for edge, *_ in rows
    ]


@given(st.lists(st.tuples(text_ids, text_ids, st.floats(allow_nan=False)), min_size=1))
def test_written_tables_round_trip(read_source, directory, edges):
    table = pa.table(list(zip(*edges, strict=True)), names=["src", "dst", "weight"])
    for name in ("out.csv", "out.parquet"):
        write_table(directory / name, table, csv_formulas="keep")
        assert to_strings(read_source(directory / name).edges) == to_strings(edges)


@settings(max_examples=150)
@given(
    fields=st.lists(st.text('a,"\n', max_size=3), min_size=20, max_size=60),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_a_split_finds_a_record_start_from_a_short_window(directory, fields, quoting):
    content = io.StringIO()
    pairs = zip(fields[::2], fields[1::2], strict=False)
    csv.writer(content, lineterminator="\n", quoting=quoting).writerows(pairs)
    (directory / "edges").write_text(content.getvalue(), newline="")
    (file,) = list_files(directory / "edges")
    syntax = Syntax(",", max_line_bytes=20)
    for boundary in range(41, file.size, 7):
        parts = [
            b"".join(block.tobytes() for _, block in read_blocks(file, syntax, 0, *span)).decode()
            for span in ((0, boundary), (boundary, None))
        ]
        assert "".join(parts) == content.getvalue()
        assert parts[1].count('"') % 2 == 0


@pytest.mark.slow
@settings(max_examples=300)
@given(
    prefix=st.sampled_from(
        [
            b"",
            b"src,dst,weight\n1,2,3\n",
            b"1 2\n",
            b"%%MatrixMarket matrix coordinate real general\n",
            b"p sp 2 1\n",
            b"% bip posweighted\n",
        ]
    ),
    tokens=st.lists(
        st.sampled_from(
            [*(bytes([b]) for b in b'12a ,;\t"\n\n\r#%{\xef\0'), b"src", b"id", b"1 2 1\n"]
        )
    ),
    name=st.sampled_from(["random.txt", "random.txt", "random.graph", "random.adjlist"]),
    vertices=st.booleans(),
)
def test_random_bytes_are_read_or_rejected_without_crashing(
    read_source, directory, prefix, tokens, name, vertices
):
    path = directory / name
    path.write_bytes(prefix + b"".join(tokens))
    results = []
    for split_count in (1, 5):
        results.append(None)
        with contextlib.suppress(InputError):
            loaded = (
                read_source([], split_count, vertices=path)
                if vertices
                else read_source(path, split_count)
            )
            results[-1] = [edge[:2] for edge in loaded.edges], loaded.ids
    assert results[0] == results[1]


def test_splits_of_a_large_file_are_balanced_and_pickle_no_rows(tmp_path):
    ids = np.arange(900_000)
    write_table(tmp_path / "edges.csv", pa.table({"src": ids, "dst": ids[::-1]}))
    source = open_source(tmp_path / "edges.csv")
    assert source.estimated_edge_count == pytest.approx(len(ids), rel=0.05)
    splits = source.get_edge_splits(2)
    assert len(pickle.dumps(splits[0])) < 10_000
    parts = [pa.Table.from_batches(split.read()) for split in splits]
    assert len(parts[0]) == pytest.approx(len(parts[1]), rel=0.05)
    assert np.array_equal(pa.concat_tables(parts)["src"], ids)
