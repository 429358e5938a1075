"""Files that release 0.1.0 (commit 884d0de) wrote still open and resume. Nothing is mocked."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from internals import get_handle
from stored.jobs import EDGES, GRAPHS, JOBS

import pregel
from pregel.algorithms import landmarks
from pregel.result import get_vertex_columns
from pregel.worker.graph_checks import compute_fingerprint

STORED = Path(__file__).with_name("v1")
FOLLOWS = Path(__file__).parents[2] / "datasets" / "follows.csv"
IDENTITIES = json.loads((STORED / "identities.json").read_text())


def test_pagerank_checkpoint_resumes(tmp_path):
    checkpoint = shutil.copytree(STORED / "checkpoint-pagerank", tmp_path / "checkpoint")
    with pregel.load(FOLLOWS) as graph:
        resumed = pregel.pagerank(graph, iterations=100_000, checkpoint=checkpoint)
        expected = pregel.pagerank(graph, iterations=300)
    assert resumed.report.runs[0].resumed_from == 80_735
    assert resumed.to_dict() == pytest.approx(expected.to_dict(), rel=1e-12)


def test_converged_pagerank_checkpoint_resumes(tmp_path):
    checkpoint = shutil.copytree(STORED / "checkpoint-converged-pagerank", tmp_path / "checkpoint")
    with pregel.load(FOLLOWS) as graph:
        resumed = pregel.pagerank(graph, tol=1e-10, checkpoint=checkpoint)
        expected = pregel.pagerank(graph, iterations=300)
    assert resumed.report.runs[0].resumed_from == 5
    assert resumed.to_dict() == pytest.approx(expected.to_dict(), abs=1e-9)
    assert sum(resumed.to_dict().values()) == pytest.approx(1, abs=1e-14)


@pytest.mark.slow
def test_custom_program_checkpoint_resumes(tmp_path, monkeypatch, capsys):
    checkpoint = shutil.copytree(STORED / "checkpoint-custom", tmp_path / "checkpoint")
    monkeypatch.setattr(sys, "argv", ["counter.py", str(checkpoint)])
    runpy.run_path(STORED / "counter.py", run_name="__main__")
    assert capsys.readouterr().out == "147838 {0: 900000, 1: 300000, 2: 600000}\n"


def test_report_opens_with_every_key():
    stored = json.loads((STORED / "report.json").read_text())
    reopened = pregel.Report.read(STORED / "report.json").to_dict()
    stored["runs"][0]["tag"] = "components/1"  # a built-in's digest becomes its identity
    assert {key: reopened[key] for key in stored} == stored


@pytest.mark.parametrize("name", GRAPHS)
def test_graph_fingerprints_are_unchanged(name):
    with pregel.load(EDGES, **GRAPHS[name]) as graph:
        assert (
            get_handle(graph).query_shards(compute_fingerprint, 1)
            == IDENTITIES["fingerprints"][name]
        )


@pytest.mark.parametrize("name", JOBS)
def test_job_identities_are_unchanged(name):
    with pregel.load(EDGES) as graph:
        columns = get_vertex_columns(JOBS[name](graph), get_handle(graph))
        assert columns.lineage(1) == IDENTITIES["lineages"][name]


@pytest.mark.parametrize("is_batched", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_checkpoint_of_a_second_landmark_is_accepted(tmp_path, monkeypatch, is_batched):
    if is_batched:
        monkeypatch.setattr(landmarks, "_choose_batch_size", lambda graph, count: count)
    checkpoint = shutil.copytree(STORED / "checkpoint-landmarks", tmp_path / "checkpoint")
    with pregel.load([(vertex, vertex + 1) for vertex in range(12)]) as graph:
        with pytest.raises(pregel.CheckpointError, match="other parameters"):
            pregel.landmark_distances(graph, [9, 1, 5], checkpoint=checkpoint)
        result = pregel.landmark_distances(graph, [9, 0, 5], checkpoint=checkpoint)
    assert result.to_dict()[10] == {"distance_9": 1, "distance_0": 10, "distance_5": 5}
    assert not list(checkpoint.iterdir())
