"""Checkpoints and cost profiles of version 2 open and resume. Nothing is mocked."""

import json
import runpy
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import pregel

STORED = Path(__file__).with_name("v2")
FOLLOWS = Path(__file__).parents[2] / "datasets" / "follows.csv"
JOBS = {  # each was stopped after superstep 2
    "pagerank": pregel.pagerank,
    "components": lambda graph, **options: pregel.connected_components(
        graph, method="propagate", **options
    ),
    "label-propagation": pregel.label_propagation,
}


@pytest.mark.parametrize("name", JOBS)
def test_checkpoint_resumes(tmp_path, name):
    checkpoint = shutil.copytree(STORED / f"checkpoint-{name}", tmp_path / "checkpoint")
    with pregel.load(FOLLOWS) as graph:
        resumed = JOBS[name](graph, checkpoint=checkpoint)
        assert resumed.report.runs[0].resumed_from == 2
        expected = JOBS[name](graph).to_dict()
        assert resumed.to_dict() == (pytest.approx(expected) if name == "pagerank" else expected)


def test_a_program_with_a_keyword_only_default_resumes(tmp_path):
    checkpoint = shutil.copytree(STORED / "checkpoint-keyword-default", tmp_path / "checkpoint")
    program = runpy.run_path(STORED / "keyword_default.py")["PROGRAM"]
    with pregel.load([(0, 1), (1, 0)]) as graph:
        result = graph.run(program, supersteps=5, checkpoint=checkpoint, debug=True)
    assert result.report.runs[0].resumed_from == 2
    assert result.to_dict() == {0: 15, 1: 15}


def test_profile_keeps_every_constant():
    path = STORED / "profile-with-optional-constants.json"
    stored, profile = json.loads(path.read_text()), pregel.Profile.read(path)
    assert asdict(profile.system).items() >= stored["system"].items()
    for key, program in stored["programs"].items():
        assert asdict(profile.programs[key].costs).items() >= program["costs"].items()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_profile_forecasts_a_job(version):
    with pregel.load(FOLLOWS, profile=STORED.with_name(version) / "profile.json") as graph:
        forecast = pregel.explain(graph, "pagerank", iterations=20)
    assert forecast["predicted_seconds"] > 0
    assert not forecast["rough"]
