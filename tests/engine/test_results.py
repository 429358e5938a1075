import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from internals import get_handle

import pregel
from pregel.worker.worker import WORKER

EDGES = pa.table({"src": ["a", "b", "c", "<d>"], "dst": ["b", "c", "c", "a"]})
DISTANCES = {"<d>": None, "a": 0, "b": 1, "c": 2}


@pytest.mark.parametrize("closed", [False, True], ids=["open", "closed"])
def test_all_output_methods_give_the_same_rows(workers, closed, tmp_path):
    with pregel.load(EDGES, workers=workers) as graph:
        result = pregel.bfs(graph, "a")
        if closed:
            graph.close()
        rows = list(DISTANCES.items())
        assert result.to_dict() == DISTANCES
        assert len(result) == 4
        assert pl.DataFrame(result).rows() == rows
        assert duckdb.from_arrow(pa.table(result)).fetchall() == rows
        assert result.to_pandas()["distance"].dropna().tolist() == [0, 1, 2]
        assert "int" in str(result.to_pandas()["distance"].dtype)
        assert result.top(3)["id"].to_pylist() == ["c", "b", "a"]
        assert result.top(9, descending=False)["id"].to_pylist() == ["a", "b", "c", "<d>"]
        assert "bfs: 4 rows" in repr(result)
        assert "<td>&lt;d&gt;</td>" in result._repr_html_()
        for name, read in {
            "r.csv": pyarrow.csv.read_csv,
            "r.parquet": pq.read_table,
            "parts/": pq.read_table,
        }.items():
            result.write(f"{tmp_path}/{name}")
            assert [tuple(row.values()) for row in read(tmp_path / name).to_pylist()] == rows
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parts", "r.csv", "r.parquet"]


def test_a_result_never_replaces_its_input(tmp_path):
    pq.write_table(EDGES, tmp_path / "edges.parquet")
    with (
        pregel.load(tmp_path / "edges.parquet") as graph,
        pytest.raises(pregel.InputError, match="input"),
    ):
        pregel.pagerank(graph).write(tmp_path / "edges.parquet")
    assert pq.read_table(tmp_path / "edges.parquet") == EDGES


def test_workers_free_unreferenced_results():
    with pregel.load(EDGES) as graph:
        retained = pregel.bfs(graph, "a")
        for _ in range(5):
            pregel.pagerank(graph)
        [values] = get_handle(graph).cluster.call(lambda worker: worker.values.copy(), WORKER)
        assert [list(value) for value in values.values() if isinstance(value, dict)] == [
            ["distance"]
        ]
        assert retained.to_dict() == DISTANCES


def test_closed_graph_raises():
    graph = pregel.load(EDGES)
    graph.close()
    with pytest.raises(pregel.InputError, match="closed"):
        pregel.pagerank(graph)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3, 5, 6, 2**40])
def test_top_breaks_ties_by_id_and_puts_nan_and_null_last(count, descending):
    scores = pa.table({"id": range(1, 6), "score": [2.0, float("nan"), 1.0, 2.0, 1.0]})
    with pregel.load([(vertex, 0) for vertex in range(6)], workers=0) as graph:
        top = pregel.degrees(graph).join(scores).top(count, "score", descending=descending)
    expected = [1, 4, 3, 5, 2, 0] if descending else [3, 5, 1, 4, 2, 0]
    assert top["id"].to_pylist() == expected[:count]
