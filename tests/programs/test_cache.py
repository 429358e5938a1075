"""A program compiles once, and never runs as another."""

import json
import subprocess
import sys

import numpy as np
import pytest

import pregel
from pregel.compiler.binding import digest_functions
from pregel_jit import compile_clock

SCRIPT = """
import json
import pregel
from numba.core import event

SCALE = {scale}

def scaled(value):
    return SCALE * value

def send(sender, receiver, edge, run):
    return scaled(sender.id) + 1

with event.install_recorder("numba:run_pass") as recorder, pregel.load([(1, 2)]) as graph:
    value = pregel.aggregate_messages(graph, send, message=int).to_dict()[2]
print(json.dumps([value, len(recorder.buffer)]))
"""


@pytest.mark.slow
def test_a_second_process_compiles_only_what_was_edited(tmp_path):
    def run(name, scale):
        script = tmp_path / f"{name}.py"
        script.write_text(SCRIPT.format(scale=scale))
        command = [sys.executable, "-c", f"import {name}"]
        process = subprocess.run(
            command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True
        )
        return json.loads(process.stdout)

    assert run("first", 10)[0] == 11
    (tmp_path / "first.py").unlink()
    assert run("copied", 10) == [11, 0]  # and loading the compiled code must not run the first
    assert run("edited", 20)[0] == 21


def test_edited_constant_changes_the_digest():
    sends = lambda sender: sender.id + 1, lambda sender: sender.id + 2, lambda other: other.id + 1
    first, edited, renamed = (digest_functions({"send": send}) for send in sends)
    assert edited != first == renamed


@pytest.mark.slow
def test_lambdas_closures_and_arrays_get_distinct_kernels():
    def build_send(amount):
        return lambda sender, receiver, edge, run: sender.id + amount

    table = np.array([5, 6])
    sends = [build_send(1), build_send(2), lambda sender, receiver, edge, run: table[sender.id]]
    with pregel.load([(1, 2)]) as graph:

        def get_message(send):
            return pregel.aggregate_messages(graph, send, message=int).to_dict()[2]

        assert [get_message(send) for send in (*sends, sends[0])] == [2, 3, 6, 2]
        table[1] = 9
        assert get_message(sends[2]) == 9


def test_new_parameter_values_compile_nothing():
    def send(sender, receiver, edge, run):
        return run.amount

    with pregel.load([(1, 2)]) as graph:
        assert pregel.aggregate_messages(graph, send, amount=1.5).to_dict()[2] == 1.5
        before = compile_clock.seconds
        assert pregel.aggregate_messages(graph, send, amount=2.5).to_dict()[2] == 2.5
        assert compile_clock.seconds == before
