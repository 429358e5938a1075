"""A call that fails changes nothing, and threads can share a graph."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from internals import get_handle

import partitioners
import pregel
from pregel.worker.worker import CONTEXT

PATH = [(vertex, vertex + 1) for vertex in range(30)]


def test_threads_get_their_own_answers(workers):
    with (
        pregel.load(PATH, workers=workers, partitioner="random") as graph,
        ThreadPoolExecutor(4) as executor,
    ):
        results = list(executor.map(lambda source: pregel.bfs(graph, source).to_dict(), range(30)))
    for source, distances in enumerate(results):
        assert distances == {v: v - source if v >= source else None for v in range(31)}


@pytest.mark.parametrize("change", ["edit", "delete", "reuse buffer"])
def test_failed_add_edges_does_not_read_the_first_source_again(workers, tmp_path, change):
    (path := tmp_path / "edges.csv").write_text("1,2\n3,4\n")
    (invalid_path := tmp_path / "invalid.csv").write_text("5,6\n" * 100_000 + "7\n")
    array = np.array([[1, 2], [3, 4]])
    with pregel.load(array if change == "reuse buffer" else path, workers=workers) as graph:
        earlier = pregel.bfs(graph, 1)
        array[:] = [[1, 4], [3, 2]]
        path.unlink() if change == "delete" else path.write_text("1,4\n3,2\n")
        with pytest.raises(pregel.InputError):
            graph.add_edges(invalid_path)
        assert pregel.bfs(graph, 1, after=earlier).to_dict() == earlier.to_dict()
        assert earlier.to_dict() == {1: 0, 2: 1, 3: None, 4: None}


def test_failed_repartition_and_compare_keep_the_layout(workers):
    def return_floats(src, dst, count):
        return src / count

    with pregel.load(PATH, workers=workers, partitioner="2d", partitions=4) as graph:
        expected = pregel.partition(graph).to_arrow()
        with pytest.raises(partitioners.PartitionerError) as error:
            graph.repartition(return_floats, 2)
        assert isinstance(error.value, pregel.ProgramError)
        with pytest.raises(pregel.ProgramError):
            pregel.compare(graph, partitioners=["dbh", return_floats])
        assert pregel.partition(graph).to_arrow() == expected
        assert pregel.pagerank(graph).report.partitioner == "2d"


@pytest.mark.slow
def test_collective_cached_on_one_worker_is_discarded():
    def cache_on_first_worker_and_fail(context, shard):
        if context.communicator.rank == 0:
            shard.get_cached("addresses", lambda: None)
        raise pregel.InputError("the call fails")

    with pregel.load(PATH, workers=2, partitioner="random") as graph:
        pregel.bfs(graph, 0)
        handle = get_handle(graph)
        with pytest.raises(pregel.InputError, match="the call fails"):
            handle.cluster.call(cache_on_first_worker_and_fail, CONTEXT, handle.get_shard())
        assert set(pregel.connected_components(graph).to_dict().values()) == {0}


def test_result_outlives_a_with_block_that_generator_exit_ends(workers):
    def generate_results():
        with pregel.load(PATH, workers=workers) as graph:
            yield pregel.connected_components(graph)

    results = generate_results()
    result = next(results)
    results.close()
    assert result.to_dict() == dict.fromkeys(range(31), 0)
    assert result.groups("component").to_arrow().to_pylist() == [{"component": 0, "size": 31}]
    sizes = result.select(label="component").with_sizes("label").join(result)
    assert sizes.to_dict()[7] == {"label": 0, "size": 31, "component": 0}


def test_checkpoint_inside_an_input_directory_raises(tmp_path):
    (tmp_path / "part.csv").write_text("1,2\n")
    with (
        pregel.load(tmp_path) as graph,
        pytest.raises(pregel.InputError, match="lies in the input"),
    ):
        pregel.pagerank(graph, checkpoint=tmp_path / "saved")
