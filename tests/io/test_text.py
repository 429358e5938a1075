"""Delimited text: layouts, options, compression, encodings and errors."""

import bz2
import gzip
import io
import lzma
import math
import os
import sys
import threading
from compression import zstd

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest

from pregel.errors import InputError
from pregel.io import ReadOptions, open_source

INTEGER_EDGES = [(1, 2), (2, 3)]
TEXT_EDGES = [("a", "b"), ("b", "c")]

VALID_FILES = [
    *((f"1{delimiter}2\n2{delimiter}3\n", INTEGER_EDGES) for delimiter in [*" \t,;|", "   ", ", "]),
    *((f"a,b{ending}b,c", TEXT_EDGES) for ending in ("\n", "\r\n", "\r", "\r\r\n", "\n\n \n,\n")),
    ("  1 \t2 \n2\t3\t\n", INTEGER_EDGES),
    ("\ufeff1,2\n\ufeff2,3\n", INTEGER_EDGES),
    ("\ufeffsrc,dst\na,b\nb,c\n", TEXT_EDGES),
    ("Target;When;SOURCE\nb;x;a\nc;y;b\n", TEXT_EDGES),
    ("to from\n2 1\n3 2\n", INTEGER_EDGES),
    ("source_id,target_id,start,end\na,b,1,2\nb,c,3,4\n", TEXT_EDGES),
    ("user,item\n1,2\n2,3\n", INTEGER_EDGES),
    ("who,whom,times\na,b,4\nb,c,5\n", TEXT_EDGES),
    (",who,whom\n0,a,b\n1,b,c\n", TEXT_EDGES),
    (",0,1\n0,a,b\n1,b,c\n", TEXT_EDGES),
    ('"from" "to"\n"1" "a" "b"\n"2" "b" "c"\n', TEXT_EDGES),
    ('"1","2"\n"2","3"\n', INTEGER_EDGES),
    ("Friends, 2024 (draft),\n,\nsource,target\na,b\nb,c\n", TEXT_EDGES),
    ("Friend list\nsrc dst\n1 2\n2 3\n", INTEGER_EDGES),
    ("My graph,\n,\n1,2\n2,3\n", INTEGER_EDGES),
    ("sep=;\na;b\nb;c\n", TEXT_EDGES),
    ("# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\n# more\n2\t3\n", INTEGER_EDGES),
    ("#FromNodeId ToNodeId\n1 2\n2 3\n", INTEGER_EDGES),
    ("#some note\n%%\n1 2 # first\n#one more note\n2 3\n", INTEGER_EDGES),
    ('# it said,"so\na,b\n# and "then\nb,c\n', TEXT_EDGES),
    ("# target,source\n2,1\n3,2\n", INTEGER_EDGES),
    ("src,dst\n1,2\nsrc,dst\n2,3\n", INTEGER_EDGES),
    ("src,dst,,\na,b,,\nb,c\n", TEXT_EDGES),
    ('a,b,"two\nlines"\nb,c,"say ""hi"", 5"""\n', TEXT_EDGES),
    ("1 2 0,5\n2 3 1,5\n", INTEGER_EDGES),
    ("a;b;0,5\nb;c;1,5\n", TEXT_EDGES),
    ("x 1\n1 2\n", [("x", "1"), ("1", "2")]),
    ("user1,user2\nuser3,user4\n", [("user1", "user2"), ("user3", "user4")]),
    ("0,1,2\n1,2,3\n", [(0, 1), (1, 2)]),
    ("#python #java\n#java alice\n", [("#python", "#java"), ("#java", "alice")]),
    ("a,#b\n#b,%c\n%c,a\n", [("a", "#b"), ("#b", "%c"), ("%c", "a")]),
    ("New York,El Paso\nEl Paso,St Paul\n", [("New York", "El Paso"), ("El Paso", "St Paul")]),
    ("Doe, J\tRoe, K\n", [("Doe, J", "Roe, K")]),
    ('5" disk,b\nb,c\n', [('5" disk', "b"), ("b", "c")]),
    ("007,7\nNA,null\n", [("007", "7"), ("NA", "null")]),
    *((f"1 2\n{spelling} 7\n", [("1", "2"), (spelling, "7")])
      for spelling in ("+7", "-0", "0x7", "00", "-")),
    (f"-1 5\n{-(2**63)} {2**63 - 1}\n", [(-1, 5), (-(2**63), 2**63 - 1)]),
    (f"1 2\n{2**64 - 1} {2**63}\n", [(1, 2), (2**64 - 1, 2**63)]),
    (f"-1 2\n{2**63} 1\n", [("-1", "2"), (str(2**63), "1")]),
    (f"1 {2**64 + 5}\n", [("1", str(2**64 + 5))]),
    (f"src,dst,Weight\n{2**53},1,.5\n{2**53 + 1},2,1e3\n", [(2**53, 1, 0.5), (2**53 + 1, 2, 1e3)]),
    ("src;dst;weight\na;b;0,5\nb;c;2\n", [("a", "b", 0.5), ("b", "c", 2.0)]),
    ("", []),
    ("src,dst\n", []),
    ("# nothing\n", []),
    ("match_weight,unique_id_l,unique_id_r\n", []),
]  # fmt: skip


@pytest.mark.parametrize(("text", "edges"), VALID_FILES)
def test_common_layouts_load_at_any_split_count(read_source, write_file, text, edges):
    path = write_file(text)
    for split_count in (1, 2, len(text.encode()) + 1):
        assert read_source(path, split_count).edges == edges


INVALID_FILES = [
    ("1 2\n3\n4 5\n", "line 2: '3' has 1 field, not 2"),
    ("1 2 9\r\n\r\n3 4 9\r\n5 6", "line 4: '5 6' has 2 fields, not 3"),
    ("a,b\nc,d\nDoe, J,e\n", "line 3: .* has 3 fields, not 2; quote"),
    ("1 2\n2 3\n3 4 5 6\n", "line 3: .*adjacency"),
    ("a b,e f\nx y z\ne f,g h\n", "line 2: .* has 1 field"),
    ("from,to\n1,2\n2,\n", "line 3: column 'to' has no id"),
    ('a,b,"x\ny"\n,a,z\n', "line 3: column 1 has no id"),
    ("1\t2\n\\N\t3\n", "line 2: column 1 has no id"),
    ("src,dst,weight\n1,2,3\n2,3,heavy\n", "line 3: column 'weight' holds 'heavy'"),
    ('a,b\nb,"c\ne,f\n', "line 2: a quote .* never closed"),
    ('a\tb\n"Weird Al" Y\tc\n', "line 2: a quote .* is followed by text.*--no-quotes"),
    (b"a,b\nb,Jos\xe9\n", "line 2: .* not UTF-8.*--encoding"),
    ("1 2\n---\n2 3\n3 4\n", "line 2: '---' has 1 field"),
    ("1\n2\n", "line 1: '1' has 1 field"),
    ("x y\n1 2\n2 3\n", "line 1: 'x y' may be a header or an edge"),
    ("source target\ntarget sink\n", "line 1: .* may be a header or an edge"),
    ("1 2\n#2 3\n3 4\n", "line 2: '#2 3' may be a comment.*--comments"),
    ("a,b\n# c,d\n", "line 2: .* may be a comment"),
    ("a,b,x\n#c,d\ne,f,x\n", "line 2: .* may be a comment"),
    ("src,dst\na,b\nsrc,dst\n", "line 3: .* repeats the header"),
    ("a,b;c\nd,e;f\n", "both commas and semicolons.*--delimiter"),
    ("src;dst;weight\na;b;1,234\n", "'1,234' may have a decimal.*--decimal"),
    ("1,2.0\n2,3.0\n", "column 2 holds '2.0', but other ids"),
    ('src,dst\n"1,200",4\n4,1200\n', "column 'src' holds '1,200', but other ids"),
    ("id,who,whom\n1,a,b\n", "cannot tell which columns.*--src"),
    (bytes(range(256)) * 4, "is a binary file"),
    (b"PK\x03\x04" + bytes(40), "application/zip"),
    ('[{"src": 1, "dst": 2}]', "is a JSON document"),
    ("digraph G\n{ a -> b }", "Graphviz DOT"),
    ("<!DOCTYPE html>\n<p>Not found</p>\n", "HTML"),
    ("version https://git-lfs.github.com/spec/v1\nsize 9\n", "Git LFS pointer"),
]


@pytest.mark.parametrize(("text", "message"), INVALID_FILES)
def test_invalid_files_raise_the_same_error_at_any_split_count(
    read_source, write_file, text, message
):
    path = write_file(text)
    for split_count in (1, len(text)):
        with pytest.raises(InputError, match=message) as raised:
            read_source(path, split_count)
        assert str(path) in str(raised.value)
        assert str(raised.value).isprintable()


@pytest.mark.parametrize(
    ("text", "options", "edges"),
    [
        ("x y\n1 2\n", {"header": True}, [(1, 2)]),
        ('0,1\n0,1\n"1",2\n', {"header": True, "split_count": 1}, [(0, 1), (1, 2)]),
        ("src dst\n1 2\n", {"header": False}, [("src", "dst"), ("1", "2")]),
        ("1 2\n#2 3\n", {"comments": "#"}, [(1, 2)]),
        ("# 2\n#2 3\n", {"comments": ""}, [("#", "2"), ("#2", "3")]),
        ("src,dst\nsrc,dst\n", {"header": True}, [("src", "dst")]),
        ("a,b;c\n", {"delimiter": ";"}, [("a,b", "c")]),
        ("a:b\n", {"delimiter": ":"}, [("a", "b")]),
        ('"a" x\tb\n', {"quotes": False, "delimiter": "tab"}, [('"a" x', "b")]),
        ("3 1\n1 2\n", {"skip_lines": 1}, [(1, 2)]),
        ("src;dst;weight\na;b;1,234\n", {"decimal": ","}, [("a", "b", 1.234)]),
        (b"a,Jos\xe9\n", {"encoding": "cp1252"}, [("a", "José")]),
        ("p,q,r\nx,a,b\n", {"src": "Q", "dst": "r"}, [("a", "b")]),
        ("9 1 2 0.5\n", {"src": "3", "dst": 2, "weight": 4}, [(2, 1, 0.5)]),
        ("src,dst,weight\n1,2,heavy\n", {"unweighted": True}, [(1, 2)]),
        ("1 2\n", {"weight": 2, "src": 1, "dst": 2}, [(1, 2, 2.0)]),
        (
            "at,src,dst,ok,weight\n3,1,2,TRUE,4\n",
            {"edge_values": ["ok", "at"]},
            [(1, 2, 4, True, 3)],
        ),
        (f"1 2 {2**60 + 1}\n", {"edge_values": 3}, [(1, 2, 2**60 + 1)]),
    ],
)
def test_options_override_inference(read_source, write_file, text, options, edges):
    assert read_source(write_file(text), **options).edges == edges


@pytest.mark.parametrize(
    "options",
    [
        {"src": 1.5},
        {"directed": "no"},
        {"weight": 3, "unweighted": True},
        {"format": "xls"},
        {"delimiter": "::"},
        {"delimiter": 5},
        {"comments": True},
        {"skip_lines": -1},
        {"encoding": "klingon"},
    ],
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        ReadOptions(**options)


@pytest.mark.parametrize("column", ["cost", 4, 0])
def test_a_missing_column_error_lists_the_columns(write_file, column):
    with pytest.raises(InputError, match=r"no column .* \('src', 'dst', 'km'\)"):
        open_source(write_file("src,dst,km\n1,2,3\n"), ReadOptions(weight=column))


def test_missing_weights_are_nan_and_others_are_not_validated(read_source, write_file):
    edges = read_source(write_file("src,dst,weight\n1,2,\n1,2,NA\n1,2,-1\n1,2,inf\n")).edges
    np.testing.assert_equal([edge[2] for edge in edges], [math.nan, math.nan, -1, math.inf])


def test_description_reports_the_inferred_layout(write_file):
    source = open_source(write_file(gzip.compress(b"Title\nTo;From;Weight\n1;2;0,5\n")))
    assert source.description == (
        "gzip, semicolon-delimited text, header on line 2, decimal commas; src = column 'From', "
        "dst = column 'To', weight = column 'Weight'; directed, weighted"
    )


@pytest.mark.parametrize("codec", [gzip, bz2, zstd, lzma, pa.Codec("lz4")])
def test_compression_is_detected_by_content_and_truncation_is_rejected(
    read_source, write_file, codec
):
    assert (
        read_source(write_file(b"".join(map(codec.compress, [b"1 2\n", b"2 3\n"])))).edges
        == INTEGER_EDGES
    )
    compressed = codec.compress("".join(f"{i} {i * i}\n" for i in range(5000)).encode())
    for length in (len(compressed) // 2, len(compressed) - 2):
        with pytest.raises(InputError, match=r"edges\.txt is corrupt or truncated"):
            read_source(write_file(bytes(compressed)[:length]))


def test_a_byte_order_mark_determines_the_encoding(read_source, write_file):
    for encoding, encoding_option in [
        ("utf-8-sig", "cp1252"),
        ("utf-16", "cp1252"),
        ("utf-32", "utf-32"),
    ]:
        assert read_source(write_file("é,a".encode(encoding)), encoding=encoding_option).edges == [
            ("é", "a")
        ]
    assert read_source(write_file("src\tdst\r\né\t字\r\n".encode("utf-16"))).edges == [("é", "字")]


def test_networkx_edge_lists_keep_their_weights(read_source, tmp_path):
    graph = nx.DiGraph([(1, 2, {"weight": 2.5, "kind": "a b"}), (2, 3, {})])
    nx.write_edgelist(graph, tmp_path / "g.edgelist")
    assert read_source(tmp_path / "g.edgelist").edges == [(1, 2, 2.5), (2, 3, 1.0)]


def test_a_text_id_after_the_sample_makes_all_ids_text(read_source, write_file):
    loaded = read_source(write_file("1 2\n" * 100_000 + "3 x\n"))
    assert loaded.id_type == pa.large_string()
    assert loaded.edges[0] == ("1", "2") and loaded.edges[-1] == ("3", "x")


@pytest.mark.parametrize("preceding_line_count", [0, 1000])
@pytest.mark.parametrize(
    "line", ["a " + "b" * (3 << 19), "a " + "b" * (9 << 20), 'a "b' + "\nc d" * (3 << 20)], ids=len
)
def test_lines_above_the_length_limit_are_rejected(
    read_source, write_file, preceding_line_count, line
):
    with pytest.raises(
        InputError, match=f"line {preceding_line_count + 1}: .*(limit of 1 MiB|never closed)"
    ):
        read_source(write_file("1 2\n" * preceding_line_count + line + "\n1 2\n"))


def test_standard_input_is_decompressed_and_has_no_path(read_source, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"1 2\n2 3\n"))))
    loaded = read_source("-")
    assert (loaded.edges, loaded.source.paths) == (INTEGER_EDGES, ())


def test_named_pipes_and_file_objects_are_buffered(read_source, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=("a,b\nb,c\n",), daemon=True).start()
    assert read_source(pipe).edges == read_source(io.StringIO("a,b\nb,c\n")).edges == TEXT_EDGES


def test_a_part_without_a_header_inherits_the_first_header(read_source, write_file, tmp_path):
    write_file("dst,src\nb,a\n", "parts/0.csv")
    write_file("c,b\n", "parts/1.csv")
    write_file("", "parts/2.csv")
    write_file("src,dst\nc,d\n", "parts/3.csv")
    write_file("about these parts", "parts/README.md")
    for source in (tmp_path / "parts", tmp_path / "parts" / "*.csv"):
        assert read_source(source).edges == [*TEXT_EDGES, ("c", "d")]


def test_a_changed_or_deleted_file_raises_an_error(write_file, monkeypatch):
    path = write_file("1 2\n")
    monkeypatch.chdir(path.parent)
    (split,) = open_source(path.name).get_edge_splits(1)
    path.write_text("1 2\n2 3\n")
    with pytest.raises(InputError, match="changed while it was being read"):
        list(split.read())
    path.unlink()
    with pytest.raises(InputError, match=f"a worker cannot see {path}"):
        list(split.read())
    with pytest.raises(InputError, match=f"{path} does not exist"):
        open_source(path.name)


@pytest.mark.parametrize(
    ("text", "vertices"),
    [
        ("1\n1\n3", [(1,), (1,), (3,)]),
        ("id\nNew York\nBoston\n", [("New York",), ("Boston",)]),
        ("Route 66\nRoute 1\n", [("Route 66",), ("Route 1",)]),
        ("a 0.5\nb 2\n", [("a",), ("b",)]),
        ("name,age,id,ok\nAnn,3,a,true\nBo,4.5,b,false\n", [("a", 3, True), ("b", 4.5, False)]),
    ],
)
def test_vertex_file_layouts_are_inferred(read_source, write_file, text, vertices):
    assert (
        read_source(write_file("1,2\n"), vertices=write_file(text, "vertices.txt")).vertices
        == vertices
    )
