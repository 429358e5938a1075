"""Results that are filtered, grouped, and joined with tables and other results."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from fault_injection import kill_idle_worker

import pregel

PAIRS = {"a": list("xxyzq"), "b": [1, 1, 2, 3, 9], "c": list("yzzxr"), "d": [2, 3, 3, 1, 9]}
X, Y, Z, Q, R = ("x", 1), ("y", 2), ("z", 3), ("q", 9), ("r", 9)


def load_pairs(**options):
    return pregel.load(PAIRS, src=["a", "b"], dst=["c", "d"], **options)


@pytest.mark.parametrize("closed", [False, True], ids=["open", "closed"])
def test_operations_compose(workers, closed, tmp_path):
    (tmp_path / "names.csv").write_text("b,a,name\n2,y,Yew\n9,q,Oak\n1,x,Yew\n5,w,Elm\n")
    with load_pairs(workers=workers) as graph:
        components = pregel.connected_components(graph)
        hops = pregel.bfs(graph.filter_vertices(pc.field("id", "b") < 3), X)
        edges = graph.get_edges()
        if closed:
            graph.close()
        joined = components.join(hops).join(tmp_path / "names.csv")
        if workers and not closed:
            kill_idle_worker(graph)
        assert joined.select("distance").to_dict() == {Q: None, R: None, X: 0, Y: 1, Z: None}
        assert hops.join(components).to_dict()[Y] == {"distance": 1, "component": X}
        named = joined.filter(pc.field("name").is_valid())
        assert named.with_sizes("component").select(n="size").to_dict() == {Q: 1, X: 2, Y: 2}
        assert named.groups("name").top().to_pydict() == {"name": ["Yew", "Oak"], "size": [2, 1]}
        assert named.groups("component").top(1)["component"].to_pylist() == [{"a": "x", "b": 1}]
        assert named.top(1, by="distance")["name"].to_pylist() == ["Yew"]
        assert components.top(1)["id"].to_pylist() == [{"a": "x", "b": 1}]
        assert len(edges.filter(pc.field("src", "a") == "x")) == 2
        with pytest.raises(pregel.InputError, match="input"):
            joined.write(tmp_path / "names.csv")


def test_results_of_separate_loads_join():
    with pregel.load([(1, 2)]) as first, pregel.load([(2, 3)]) as second:
        joined = pregel.bfs(first, 1).join(pregel.bfs(second, 2).select(other="distance"))
        assert joined.select("other").to_dict() == {1: None, 2: 0}


@pytest.mark.parametrize(
    ("operate", "message"),
    [
        (lambda r: r.filter(pc.field("rank") > 0), "unknown column"),
        (lambda r: r.join(r), "two columns named 'pagerank'"),
        (lambda r: r.join(pa.table({"id": [1], "x": [1]})), "cannot match"),
        (lambda r: r.join(r.groups("pagerank")), "holds double"),
    ],
)
def test_invalid_operations(operate, message):
    with load_pairs() as graph, pytest.raises(pregel.InputError, match=message):
        operate(pregel.pagerank(graph))
