"""No cache serves a stale or corrupt entry."""

import collections
import os
import subprocess
import sys
import types
from collections import namedtuple
from dataclasses import astuple, make_dataclass, replace

import numpy as np
import pytest
from fault_injection import stop_after_superstep

import pregel
from pregel_jit import kernel
from pregel_jit.generated_code import cache_generated_code

KERNEL_SCRIPT = """
from pregel_jit import kernel
print(kernel(lambda value: 3 * value)(14))
"""


@pytest.mark.slow
def test_kernel_does_not_read_a_captured_array_that_changed_later(workers):
    def build_send(table):
        return lambda sender, receiver, edge, run: table[sender.number]

    table = np.zeros(200_000)  # Numba refers to an array this large by its address
    with pregel.load([(0, 1)], workers=workers) as graph:
        assert pregel.aggregate_messages(graph, build_send(table)).to_dict()[1] == 0
        table += 7
        assert pregel.aggregate_messages(graph, build_send(np.zeros(200_000))).to_dict()[1] == 0
        assert pregel.aggregate_messages(graph, build_send(table)).to_dict()[1] == 7


def test_cached_generated_code_makes_the_same_classes_or_is_replaced(tmp_path, monkeypatch):
    def check_classes(default):
        with cache_generated_code():
            point = make_dataclass("Point", ["x", ("y", int, default)], frozen=True)
            pair = namedtuple("Pair", "left right", defaults=[default])
        assert (astuple(point(1)), pair(1)) == ((1, default), (1, default))
        assert point(1) == point(1, default) != point(2)

    monkeypatch.setenv("PREGEL_CACHE_DIR", str(tmp_path))
    check_classes(5)
    [entry] = tmp_path.glob("kernels/*")
    inode, data = entry.stat().st_ino, entry.read_bytes()
    check_classes(6)
    assert entry.stat().st_ino == inode
    entry.write_bytes(data[:-9])
    check_classes(7)
    assert len(entry.read_bytes()) > len(data) - 9


def add_message(vertex, message, run):
    vertex.total += message
    return True


ACCUMULATE = pregel.Program(
    state={"total": float},
    parameters={"step": np.float32},
    message=np.float32,
    start=lambda vertex, run: True,
    send=lambda sender, receiver, edge, run: run.step + 0.1,
    merge="sum",
    apply=add_message,
)


@pytest.mark.parametrize("change", [{"message": float}, {"parameters": {"step": float}}], ids=str)
def test_checkpoint_of_other_declared_types_raises(tmp_path, change):
    options = {"step": 0.5, "supersteps": 9, "checkpoint": tmp_path, "debug": True}
    with pregel.load([(0, 1), (1, 0)]) as graph:
        with stop_after_superstep(3):
            graph.run(ACCUMULATE, **options)
        with pytest.raises(pregel.CheckpointError, match="another program"):
            graph.run(replace(ACCUMULATE, **change), **options)
        assert graph.run(ACCUMULATE, **options).report.runs[0].resumed_from == 3


def test_kernel_is_recompiled_if_its_argument_class_has_moved(tmp_path, monkeypatch):
    monkeypatch.setenv("PREGEL_CACHE_DIR", str(tmp_path))
    for name in ("old_module", "new_module"):
        module = types.ModuleType(name)
        module.Pair = collections.namedtuple("Pair", "first second", module=name)
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, name, module)
            assert kernel(lambda pair: pair.second)(module.Pair(1, 2)) == 2


@pytest.mark.slow
def test_corrupt_kernel_cache_entry_is_recompiled(tmp_path):
    def run_script():
        environment = os.environ | {"PREGEL_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", KERNEL_SCRIPT], env=environment)

    assert run_script() == b"42\n"
    [entry] = tmp_path.glob("kernels/*/*")
    assert not any(
        path.stat().st_mode & 0o077 for path in (entry, entry.parent, entry.parent.parent)
    )
    data = entry.read_bytes()
    corrupt_data = data[:200] + bytes(len(data) // 2) + data[200 + len(data) // 2 :]
    entry.write_bytes(corrupt_data)
    assert run_script() == b"42\n"
    assert entry.read_bytes() != corrupt_data
