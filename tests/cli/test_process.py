"""Tests of the CLI as a subprocess: imports, signals, pipes and terminals."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PREGEL = [sys.executable, "-m", "pregel"]


def start_cli(line, **options):
    return subprocess.Popen(
        [*PREGEL, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def wait_for_line(process, prefix):
    assert any(line.startswith(prefix) for line in process.stderr)


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", *PREGEL[1:], "pagerank", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"numpy", "numba", "pyarrow", "ray", "matplotlib"} & set(imports.split())


def test_small_job_on_standard_input_imports_no_optional_library(working_directory):
    command = [sys.executable, "-X", "importtime", *PREGEL[1:], "pagerank", "-"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = subprocess.run(command, input="a é\n".encode(), capture_output=True, env=ascii_only)
    assert process.stdout.split()[2::2] == [rb"\xe9", b"a"]
    assert not {b"ray", b"pandas", b"networkx", b"matplotlib"} & set(process.stderr.split())


def test_first_run_reports_compilation(working_directory):
    with start_cli("pagerank follows.csv", env=os.environ | {"PREGEL_CACHE_DIR": "new"}) as process:
        first_line = process.stderr.readline()
        process.kill()
    assert first_line.startswith("compiling")


def test_long_run_shows_progress_and_can_be_interrupted(working_directory):
    with start_cli("pagerank follows.csv --iterations 1000000000 -o ranks.csv") as process:
        wait_for_line(process, "pagerank, superstep")
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith("pregel: interrupted\n")
    assert process.returncode == 130
    assert [path.name for path in working_directory.iterdir()] == ["follows.csv"]


def test_spinner_on_a_terminal_leaves_piped_output_on_stdout():
    code = """
from pregel.progress import Progress
with Progress(None).track_activity("[b]working"):
    input()
    print("result")
"""
    terminal_fd, child_fd = pty.openpty()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": child_fd}
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as process:
        os.close(child_fd)
        with os.fdopen(terminal_fd, "rb", buffering=0) as terminal:
            screen = b""
            while b"[b]working, " not in screen:
                screen += terminal.read(1024)
            assert process.communicate(b"\n")[0] == b"result\n"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_writing_leaves_no_file(working_directory, signal_number):
    with start_cli("generate grid 30000 30000 -o grid.csv") as process:
        while not any(path.stat().st_size for path in working_directory.glob(".grid*")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal_number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal_number
    assert [path.name for path in working_directory.iterdir()] == ["follows.csv"]


def test_closed_pipe_is_not_an_error(working_directory):
    with start_cli("pagerank follows.csv", stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_is_reported(working_directory):
    with (
        Path("/dev/full").open("w") as full_device,
        start_cli("pagerank follows.csv", stdout=full_device) as process,
    ):
        assert process.stderr.read().endswith("No space left on device\n")
    assert process.returncode == 1
