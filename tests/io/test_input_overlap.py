"""A loaded graph's results may not replace its input, however that was passed."""

from pathlib import Path

import pytest

import pregel

EDGES = "src,dst\n1,2\n"


@pytest.fixture(autouse=True)
def edge_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("in/edges.csv").write_text(EDGES)


def assert_write_is_rejected(path, source, **options):
    with pregel.load(source, workers=0, **options) as graph:
        result = pregel.degrees(graph)
    with pytest.raises(pregel.InputError, match="would replace or mix with the input"):
        result.write(path)
    assert [file.read_text() for file in Path("in").iterdir()] == [EDGES]


@pytest.mark.parametrize("source", ["in/*.csv", ["in/edges.csv", "in/*.csv"], "**/*.csv", "in"])
def test_output_may_not_be_read_by_the_next_load(source):
    assert_write_is_rejected("in/out.csv", source)


def test_output_may_not_match_the_vertex_glob():
    assert_write_is_rejected("in/out.csv", [(1, 2)], vertices="in/*.csv", vertex_id="src")


@pytest.mark.parametrize("mode", ["rb", "r"])
def test_output_may_not_replace_an_open_input_file(mode):
    Path("link.csv").symlink_to("in/edges.csv")
    with Path("link.csv").open(mode) as file:
        assert_write_is_rejected("in/edges.csv", file)


def test_output_may_not_replace_redirected_standard_input(monkeypatch):
    with Path("in/edges.csv").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert_write_is_rejected("in/edges.csv", "-")


def test_output_may_not_replace_added_edges():
    with pregel.load([(2, 3)], workers=0) as graph:
        graph.add_edges("in/*.csv")
        with pytest.raises(pregel.InputError, match="would replace or mix with the input"):
            pregel.degrees(graph).write("in/out.csv")
