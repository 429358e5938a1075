"""Runs that start from an earlier result."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from fault_injection import EXECUTOR, inject_fault, kill_idle_worker, stop_after_superstep
from oracles import SMALL_EDGES, check_ranks, compute_components, compute_ranks

import pregel

PAIRS = np.random.default_rng(1).integers(400, size=(260, 2))
FORMS = ["result", "dict", "table", "old.parquet", "old.csv", "parts/"]


def format_ids(numbers, id_format):
    if id_format == "composite":
        return pa.StructArray.from_arrays([[f"0{n % 3}" for n in numbers], numbers - 9], ["a", "b"])
    return pa.array([f"{n:03}" for n in numbers] if id_format == "text" else numbers)


def build_edges(pairs, src_format, dst_format=None):
    src, dst = (
        format_ids(pairs[:, 0], src_format),
        format_ids(pairs[:, 1], dst_format or src_format),
    )
    return pa.table({"src": src, "dst": dst})


def convert_result(result, form, directory):
    if form in ("result", "dict", "table"):
        return {"result": result, "dict": result.to_dict(), "table": result.to_arrow()}[form]
    result.write(path := f"{directory}/{form}")
    return path


def find_components(edges, load_options=None, **options):
    with pregel.load(edges, **load_options or {}) as graph:
        return pregel.connected_components(graph, **options)


@pytest.mark.parametrize("id_format", ["integer", "text", "composite"])
@pytest.mark.parametrize("form", FORMS)
def test_components_equal_a_full_run(form, id_format, tmp_path):
    edges = build_edges(PAIRS, id_format)
    initial = convert_result(find_components(edges[:200], sizes=True), form, tmp_path)
    updated = find_components(edges[200:], initial=initial, sizes=True)
    assert updated.to_arrow() == find_components(edges, sizes=True).to_arrow()


@pytest.mark.parametrize(
    ("item_format", "bucket_format", "form"),
    [
        ("integer", "integer", "old.csv"),
        ("integer", "text", "old.parquet"),
        ("text", "composite", "old.parquet"),
        ("integer", "composite", "result"),
    ],
)
def test_buckets_equal_a_full_run(item_format, bucket_format, form, tmp_path):
    edges, options = build_edges(PAIRS // [1, 3], item_format, bucket_format), {"bipartite": True}
    initial = convert_result(find_components(edges[:200], options), form, tmp_path)
    updated = find_components(edges[200:], options, initial=initial, buckets=True)
    assert updated.to_arrow() == find_components(edges, options, buckets=True).to_arrow()
    with pytest.raises(pregel.InputError, match="without buckets=True"):
        find_components(edges, options, initial=updated)


def test_threshold_applies_only_to_the_new_edges():
    edges = {"src": [2, 3], "dst": [3, 4], "weight": np.array([0.9, 0.5], np.float32)}
    updated = find_components(edges, initial={1: 1, 2: 1, 7: 7}, threshold=0.9)
    assert updated.to_dict() == {1: 1, 2: 1, 3: 1, 4: 4, 7: 7}


@pytest.mark.parametrize("text", ["src,dst\n", "src,dst\n7,8\n"])
def test_a_text_file_without_text_ids_extends_text_labels(text, tmp_path):
    (tmp_path / "new.csv").write_text(text)
    updated = find_components(tmp_path / "new.csv", initial=find_components([("7", "x")]))
    assert updated.to_dict() == {"7": "7", "x": "7"} | ({"8": "7"} if "8" in text else {})


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ({1: 100, 2: 100}, "component 100, which is not one of its ids"),
        ({"a": "a"}, "cannot match ids of type int64"),
        ({1: 1, "a": 1}, "must all be like the graph's int64"),
        (pa.table({"id": [1], "label": [1]}), "no column 'component'"),
        (pa.table({"id": [1, 2], "component": [1, None]}), "has no id"),
    ],
)
def test_invalid_components(initial, message):
    with pytest.raises(pregel.InputError, match=message):
        find_components([(1, 2)], initial=initial)


@pytest.mark.parametrize("form", FORMS)
def test_pagerank_continues_from_the_ids_that_remain(form, tmp_path):
    with pregel.load(np.vstack([SMALL_EDGES, [[-1, -1]]])) as graph:
        old_ranks = pregel.pagerank(graph, iterations=3)
        initial, expected = convert_result(old_ranks, form, tmp_path), old_ranks.to_dict()
        del expected[-1]
        remaining = graph.filter_vertices(pc.field("id") >= 0)
        remaining.add_edges([(999, 999)])
        expected = {v: rank / sum(expected.values()) for v, rank in expected.items()} | {999: 0}
        ranks = pregel.pagerank(remaining, initial=initial, iterations=0)
        assert ranks.to_dict() == pytest.approx(expected, rel=1e-12)
        if form.startswith("old"):
            with pytest.raises(pregel.InputError, match="input"):
                ranks.write(initial)


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ({9: 1.0}, "no id of this graph"),
        ({"id": [9], "pagerank": [1.0]}, "above 0 for some vertex"),
        ({"id": [1, 2], "score": [1.0, -1.0]}, "value of 2 is -1"),
        ({"id": [1, 2], "score": [1, None]}, "value of 2 is nan"),
        ({"id": [1, 1], "score": [1, 2]}, "several rows for the id 1"),
        ({"id": [1], "a": [1], "b": [1]}, "needs a column 'pagerank'"),
        ({"id": [1], "pagerank": ["high"]}, "not numeric"),
    ],
)
def test_invalid_ranks(initial, message):
    with pregel.load([(1, 2)]) as graph, pytest.raises(pregel.InputError, match=message):
        pregel.pagerank(graph, initial=initial)


def test_a_checkpoint_resumes_only_from_the_same_initial_ranks(tmp_path):
    ids, ranks = compute_ranks(SMALL_EDGES, 4)
    options = {"iterations": 8, "checkpoint": tmp_path}
    with pregel.load(SMALL_EDGES) as graph:
        with stop_after_superstep(3):
            pregel.pagerank(graph, initial={"id": ids, "pagerank": ranks}, **options)
        with pytest.raises(pregel.CheckpointError):
            pregel.pagerank(graph, initial={"id": ids, "pagerank": ranks[::-1]}, **options)
        resumed = pregel.pagerank(graph, initial={"id": ids, "pagerank": ranks}, **options)
        check_ranks(resumed.to_arrow(), SMALL_EDGES, 12)


@pytest.mark.slow
def test_components_on_ray_read_the_initial_file_again_after_a_loss(tmp_path):
    find_components(PAIRS[:200]).write(path := tmp_path / "old.parquet")
    with pregel.load(PAIRS[200:], workers=2) as graph:
        inject_fault(graph, f"{EXECUTOR}.start")
        updated = pregel.connected_components(graph, initial=path)
        assert (updated.to_dict(), updated.report.recoveries) == (compute_components(PAIRS), 1)
        pq.write_table(pq.read_table(path)[:50], path)
        kill_idle_worker(graph)
        with pytest.raises(pregel.InputError, match="changed"):
            updated.to_dict()
