"""A repeated run reuses its binding, but never after something that it reads has changed."""

from dataclasses import replace

import numpy as np
import pytest

import pregel
from pregel.compiler.binding_cache import get_bound_program

OFFSET = 1


def get_offset():
    return OFFSET


def build_program(get_value, **options):
    def start(vertex, run):
        vertex.value = get_value()
        return True

    return pregel.Program(
        state={"value": int},
        message=int,
        start=start,
        send=lambda sender, receiver, edge, run: 1,
        merge="sum",
        apply=lambda vertex, message, run: True,
        **options,
    )


def bind(program):
    return get_bound_program(program, {}, {}, True, False)


def test_an_unchanged_program_is_bound_once():
    program = build_program(get_offset)
    assert bind(program) is bind(program)


def test_a_rebound_global_cell_or_default_is_seen(monkeypatch):
    scale = 2

    def get_value(addend=3, *, subtrahend=1):
        return get_offset() * scale + addend - subtrahend

    program = build_program(get_value)
    digests = {bind(program).digest}
    monkeypatch.setitem(globals(), "OFFSET", 5)
    digests.add(bind(program).digest)
    scale = 7
    digests.add(bind(program).digest)
    get_value.__defaults__ = (4,)
    digests.add(bind(program).digest)
    get_value.__kwdefaults__["subtrahend"] = 2
    digests.add(bind(program).digest)
    assert len(digests) == 5


def test_default_arguments_reach_halt_and_compiled_code():
    def get_value(*, value=7):
        return value

    program = build_program(get_value, halt=lambda run, *, limit=2: run.superstep == limit)
    program = replace(program, apply=lambda vertex, message, run, low=0, *, high=1: low < high)
    with pregel.load([(0, 1), (1, 0)]) as graph:
        result = graph.run(program)
    assert (result.to_dict(), result.report.supersteps) == ({0: 7, 1: 7}, 2)


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: (array,)])
def test_a_write_to_a_captured_array_is_seen(wrap):
    array = np.zeros((1, 1), np.int64)
    captured = wrap(array)
    program = build_program(lambda: captured[0][0])
    digest = bind(program).digest
    array += 1
    assert bind(program).digest != digest


def test_a_halt_that_assigns_a_cell_starts_afresh_in_each_run():
    call_count = 0

    def halt(run):
        nonlocal call_count
        call_count += 1
        return call_count > 3

    program = build_program(get_offset, halt=halt)
    with pregel.load([(0, 1), (1, 0)]) as graph:
        assert [graph.run(program).report.supersteps for _ in range(2)] == [3, 3]
