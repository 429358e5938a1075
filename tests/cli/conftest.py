import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from pregel import cli

DATASETS = Path(__file__).parents[2] / "datasets"


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains follows.csv."""
    shutil.copy(DATASETS / "follows.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli(working_directory, capsys):
    """Return a function that runs a command line in process and asserts its exit status."""

    def run(line, status=0):
        result = CommandResult(cli.run(shlex.split(line)), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run
