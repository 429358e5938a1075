"""Ray Datasets as sources and vertex tables, on the private Ray."""

import importlib
import socket
import time

import pandas as pd
import pyarrow as pa
import pytest

import pregel
from pregel.errors import InputError
from pregel.io import ReadOptions
from pregel.runtime.ray import session
from pregel.runtime.ray.datasets import is_dataset, open_dataset_source, to_dataset

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ray():
    ray = session.connect()
    importlib.import_module("ray.data")
    return ray


@pytest.fixture(autouse=True)
def forbid_connections(monkeypatch):
    """Ray Data can poll Prometheus and the dashboard. In the private session it must not."""
    attempted_addresses = []

    def refuse_connection(_, address):
        attempted_addresses.append(address)
        raise ConnectionRefusedError

    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", refuse_connection)
        yield
    assert not attempted_addresses


def test_a_shuffling_dataset_runs_once_and_workers_fetch_its_blocks(ray):
    edges = ray.data.range(20_000, override_num_blocks=2).map_batches(
        lambda batch: {"src": 2 * batch["id"], "dst": 2 * batch["id"] + 1}
    )
    assert is_dataset(edges) and not is_dataset([])
    splits = open_dataset_source(edges.random_shuffle(), ReadOptions()).get_edge_splits(3)
    assert len(ray.cloudpickle.dumps(splits[0])) < 10_000
    read_split = ray.remote(lambda split: pa.Table.from_batches(split.read()))
    first_read, second_read = (
        ray.get([read_split.remote(split) for split in splits]) for _ in range(2)
    )
    assert first_read == second_read
    assert sorted(pa.concat_tables(first_read)["src"].to_pylist()) == list(range(0, 40_000, 2))


def test_blocks_may_be_empty_or_differ_in_type(ray):
    blocks = [
        pd.DataFrame(),
        pd.DataFrame({"src": [1], "dst": [2], "weight": [1]}, dtype="int32"),
        pd.DataFrame({"src": [2, 3], "dst": [3, None], "weight": [0.5, 1]}),
    ]
    first, second = open_dataset_source(
        ray.data.from_blocks(blocks), ReadOptions()
    ).get_edge_splits(2)
    assert [batch.to_pylist() for batch in first.read()] == [[{"src": 1, "dst": 2, "weight": 1.0}]]
    with pytest.raises(InputError, match="the Dataset, row 3: column 'dst' has no id"):
        list(second.read())


def test_results_become_a_dataset_that_can_be_a_vertex_table(ray):
    create_block = ray.remote(
        lambda ids: pa.table({"id": pa.array(ids, "int64"), "rank": [0.5] * len(ids)})
    )
    dataset = to_dataset([create_block.remote([1, 2]), create_block.remote([7])])
    source = open_dataset_source([(1, 2)], ReadOptions(vertices=dataset))
    (split,) = source.get_vertex_splits(1)
    assert pa.Table.from_batches(split.read()).to_pydict() == {"id": [1, 2, 7], "rank": [0.5] * 3}


def test_an_empty_dataset_has_no_edges(ray):
    source = open_dataset_source(ray.data.from_items([]), ReadOptions())
    assert sum(len(batch) for batch in source.get_edge_splits(1)[0].read()) == 0


def test_a_report_includes_the_time_to_execute_a_dataset(ray):
    def build_edges(batch):
        time.sleep(1)
        return {"src": batch["id"], "dst": batch["id"] + 1}

    edges = ray.data.range(10, override_num_blocks=1).map_batches(build_edges)
    start_time = time.perf_counter()
    with pregel.load(edges) as graph:
        seconds = pregel.degrees(graph).report.seconds
        wall_seconds = time.perf_counter() - start_time
    assert 1 <= seconds["load"] < seconds["total"] <= wall_seconds
