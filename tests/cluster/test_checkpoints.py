"""A run resumes from its checkpoints, and never from one that is corrupt or not its own."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fault_injection import call_after_superstep, kill_idle_worker, stop_after_superstep
from oracles import (
    EDGES,
    ITERATION_COUNT,
    SMALL_EDGES,
    check_ranks,
    compute_components,
    compute_distances,
    run_pagerank,
)
from pyarrow import fs

import pregel

# It is killed from within, at a moment that does not depend on the machine's speed.
JOB = """
import os, signal, sys
import pregel
from pregel.driver import cluster, coordinator

address, edges, directory, output, last = sys.argv[1:]
coordinator.SLICE_SECONDS = coordinator.MIN_SNAPSHOT_INTERVAL_SECONDS = 0
coordinator.SNAPSHOT_TIME_FRACTION = 1e9
cluster.Cluster.record_snapshot = lambda _, superstep: (
    superstep == int(last) and os.kill(os.getpid(), signal.SIGKILL)
)
with pregel.load(edges, address=address, checkpoint=directory) as graph:
    pregel.pagerank(graph, iterations=12).write(output)
"""

COUNT = pregel.Program(
    state={"count": np.int32, "odd": bool},
    parameters={"step": int},
    aggregators={"minimum": (float, "min")},
    message=int,
    default=0,
    start=lambda vertex, run: True,
    send=lambda sender, receiver, edge, run: 0,
    merge="sum",
    apply=lambda vertex, message, run: increment_count(vertex, run),
    halt=lambda run: setattr(run, "step", run.step + 1),
)


def increment_count(vertex, run):
    vertex.count += run.step * (run.previous.minimum == np.inf)
    vertex.odd = not vertex.odd
    return True


@pytest.fixture(scope="module")
def graph():
    with pregel.load(SMALL_EDGES) as graph:
        yield graph


@pytest.fixture
def checkpoints(graph, tmp_path):
    """The older and the newer checkpoint of a run that stopped after superstep 5."""
    with stop_after_superstep(5):
        run_pagerank(graph, checkpoint=tmp_path)
    return sorted(tmp_path.iterdir())


def check_resumes(graph, directory, superstep, edges=SMALL_EDGES):
    ranks = run_pagerank(graph, checkpoint=directory)
    assert ranks.report.runs[0].resumed_from == superstep
    assert ranks.report.supersteps == ITERATION_COUNT
    check_ranks(ranks.to_arrow(), edges)


def test_a_checkpoint_is_arrow_and_json_and_is_removed_after_success(graph, tmp_path, checkpoints):
    assert [directory.name[:19] for directory in checkpoints] == [
        "superstep-000000004",
        "superstep-000000005",
    ]
    assert sorted(path.name for path in checkpoints[1].iterdir()) == [
        "manifest.json",
        "part-0.arrow",
    ]
    manifest = json.loads((checkpoints[1] / "manifest.json").read_text())
    assert (manifest["format"], manifest["version"]) == ("ray-pregel checkpoint", 2)
    part = pa.ipc.open_file(checkpoints[1] / "part-0.arrow").read_all()
    check_ranks(
        {"id": np.unique(SMALL_EDGES), "pagerank": part["pagerank"]}, SMALL_EDGES, iteration_count=5
    )

    assert not any(
        path.stat().st_mode & 0o077 for path in (checkpoints[1], *checkpoints[1].iterdir())
    )
    (tmp_path / "notes.txt").write_text("a user's file")
    check_resumes(graph, tmp_path, 5)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def flip_one_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["part-0.arrow", "manifest.json"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda path: os.truncate(path, 0),
        lambda path: path.write_text("[" * 200_000),
        flip_one_bit,
        os.remove,
    ],
)
def test_corrupt_checkpoint_falls_back_to_the_older(graph, tmp_path, checkpoints, name, corrupt):
    corrupt(checkpoints[1] / name)
    check_resumes(graph, tmp_path, 4)
    assert not any(tmp_path.iterdir())


def test_without_a_valid_checkpoint_nothing_is_run_or_deleted(graph, tmp_path, checkpoints):
    for directory in checkpoints:
        os.truncate(directory / "part-0.arrow", 0)
    with pytest.raises(pregel.CheckpointError, match=r"no valid .*part-0\.arrow is corrupt"):
        run_pagerank(graph, checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == checkpoints


def test_checkpoint_of_another_graph_program_or_version_raises(graph, tmp_path, checkpoints):
    rewired = SMALL_EDGES.copy()
    rewired[[0, 1], 1] = rewired[[1, 0], 1]  # every degree stays the same
    with pregel.load(rewired) as other, pytest.raises(pregel.CheckpointError, match="other graph"):
        run_pagerank(other, checkpoint=tmp_path)
    with pytest.raises(pregel.CheckpointError, match="another program, or other parameters"):
        run_pagerank(graph, damping=0.5, checkpoint=tmp_path)
    with pytest.raises(pregel.CheckpointError, match="another program"):
        pregel.connected_components(graph, checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == checkpoints

    manifest = checkpoints[1] / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    with pytest.raises(pregel.CheckpointError, match="version 3; upgrade"):
        run_pagerank(graph, checkpoint=tmp_path)


@pytest.mark.parametrize("superstep", [1, 2, 6])
def test_a_run_resumes_under_another_layout(tmp_path, superstep):
    labels = compute_components(EDGES)
    source = int(np.bincount(list(labels.values())).argmax())
    jobs = [
        (pregel.connected_components, labels),
        (partial(pregel.connected_components, method="propagate"), labels),
        (partial(pregel.bfs, source=source, direction="both"), compute_distances(EDGES, source)),
    ]
    with pregel.load(EDGES, checkpoint=tmp_path) as graph:
        for job, expected in jobs:
            graph.repartition("2d", 4)
            with stop_after_superstep(superstep):
                job(graph)
            graph.repartition("dbh", 3)
            result = job(graph)
            assert result.report.runs[0].resumed_from == superstep
            assert not result.to_dict().items() ^ expected.items()


def test_narrow_fields_and_changed_parameters_are_resumed(graph, tmp_path):
    with stop_after_superstep(3):
        graph.run(COUNT, step=0, supersteps=7, checkpoint=tmp_path)
    manifest = (max(tmp_path.iterdir()) / "manifest.json").read_text()
    assert json.loads(manifest)["run"]["previous"] == {"minimum": "Infinity"}  # strict JSON
    result = graph.run(COUNT, step=0, supersteps=7, checkpoint=tmp_path)
    assert result.report.runs[0].resumed_from == 3
    assert result.head(1).drop_columns("id").to_pylist() == [{"count": 28, "odd": True}]


def test_a_later_run_of_a_chain_resumes_only_from_the_same_columns(graph, tmp_path):
    def run_chain(step):
        first = graph.run(COUNT, step=step, supersteps=1, checkpoint=tmp_path)
        second = graph.run(COUNT, step=0, supersteps=2, checkpoint=tmp_path)
        after = first.select("count").join(second.select("odd"))
        return graph.run(COUNT, step=0, supersteps=7, after=after, checkpoint=tmp_path)

    with stop_after_superstep(3):
        run_chain(100)
    with pytest.raises(pregel.CheckpointError, match="other parameters"):
        run_chain(200)
    result = run_chain(100)
    assert result.report.runs[-1].resumed_from == 3
    assert result.head(1)["count"].to_pylist() == [101 + 28]
    assert not any(tmp_path.iterdir())


def test_concurrent_jobs_checkpoint_is_not_deleted(graph, tmp_path):
    foreign_checkpoint = tmp_path / "superstep-000000001-0123abcd"
    with call_after_superstep(2, foreign_checkpoint.mkdir):
        run_pagerank(graph, checkpoint=tmp_path)
    assert list(tmp_path.iterdir()) == [foreign_checkpoint]


def test_uncreatable_directory_raises(graph, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(pregel.OutputError, match="cannot write"):
        run_pagerank(graph, checkpoint=tmp_path / "file")


def test_an_fsspec_file_system_holds_checkpoints(graph):
    with stop_after_superstep(5):
        run_pagerank(graph, checkpoint="memory://ranks")
    check_resumes(graph, "memory://ranks", 5)
    assert not fsspec.filesystem("memory").find("/ranks")


def test_the_driver_is_killed_and_another_resumes(cluster, tmp_path):
    pq.write_table(pa.table(list(EDGES.T), ["src", "dst"]), edges := tmp_path / "edges.parquet")
    directory, output = tmp_path / "saved", tmp_path / "ranks.parquet"
    job = subprocess.run(
        [sys.executable, "-c", JOB, cluster.address, edges, directory, output, "5"]
    )
    assert job.returncode == -signal.SIGKILL
    assert not output.exists()

    newest = max(directory.iterdir())
    os.truncate(newest / "part-1.arrow", 0)  # only one of the workers reads it
    check_resumes(cluster.get_shared_graph(EDGES), directory, 4, EDGES)
    assert not any(directory.iterdir())


def test_checkpoints_in_a_bucket_resume_on_other_workers(cluster):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    query = f"endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}&scheme=http"
    query += "&region=us-east-1&allow_bucket_creation=true"
    directory = f"s3://key:secret@jobs/saved?{query}"
    filesystem, inner_path = fs.FileSystem.from_uri(directory)
    filesystem.create_dir("jobs")
    remote = cluster.get_shared_graph(EDGES)
    try:
        with pregel.load(EDGES, partitioner="2d", partitions=4) as local:
            with stop_after_superstep(3):
                run_pagerank(remote, checkpoint=directory)
            check_resumes(local, directory, 3, EDGES)

            with stop_after_superstep(1):
                pregel.connected_components(local, checkpoint=directory)
        with call_after_superstep(3, lambda: kill_idle_worker(remote)):
            components = pregel.connected_components(remote, checkpoint=directory)
        [run] = components.report.runs
        assert (run.first_superstep, run.resumed_from) == (2, 3)
        assert components.to_dict() == compute_components(EDGES)
        assert not filesystem.get_file_info(fs.FileSelector(inner_path, recursive=True))
    finally:
        server.stop()
