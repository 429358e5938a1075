"""Which vertices `apply` runs on, in every scan, against a simulation with dense matrices."""

from dataclasses import replace

import numpy as np
import pytest
from fault_injection import stop_after_superstep

import pregel
from pregel.traversal import wide

VERTEX_COUNT, SUPERSTEPS, MODULUS = 300, 12, 1009
EDGES = np.random.default_rng(0).integers(VERTEX_COUNT, size=(6000, 2))
EDGES = EDGES[(EDGES[:, 1] > 4) & (EDGES[:, 0] < 290)]  # some have no in-edges, or no out-edges
OPTIONS = {"no default": {}, "default": {"default": 0}}
OPTIONS["skip_inactive"] = {"default": 0, "skip_inactive": True}


def is_active(first_value, superstep):
    """The frontier is small, then full, then about half, and then small again."""
    return first_value % (60, 8, 1, 1, 2, 40, 3)[superstep % 7] == 0


def update_values(vertex, received, run):
    vertex.values = (3 * vertex.values + received + 1) % MODULUS
    return is_active(vertex.values[0], run.superstep)


def build_program(length, variant):
    return pregel.Program(
        state={"values": (int, length)},
        message=(int, length),
        start=lambda vertex, run: is_active(vertex.values[0], 0),
        send=lambda sender, receiver, edge, run: sender.values,
        merge="sum",
        apply=update_values,
        **OPTIONS[variant],
    )


def build_values(length):
    return np.arange(VERTEX_COUNT)[:, None] + 7 * np.arange(length)


def simulate_run(length, variant):
    adjacency = np.zeros((VERTEX_COUNT, VERTEX_COUNT), int)
    np.add.at(adjacency, (EDGES[:, 1], EDGES[:, 0]), 1)
    values = build_values(length)
    active = is_active(values[:, 0], 0)
    for superstep in range(1, SUPERSTEPS + 1):
        assert active.any()
        applied = (adjacency @ active > 0) | (variant == "default")
        applied |= active & (variant == "skip_inactive")
        updated = (3 * values + adjacency @ (values * active[:, None]) + 1) % MODULUS
        values = np.where(applied[:, None], updated, values)
        active = applied & is_active(values[:, 0], superstep)
    return values


def load_graph(length, **options):
    vertices = {"id": np.arange(VERTEX_COUNT), "values": build_values(length)}
    return pregel.load(EDGES, vertices=vertices, **options)


@pytest.mark.slow
@pytest.mark.parametrize("variant", OPTIONS)
@pytest.mark.parametrize(("length", "max_replicas"), [(2, 0), (8, 0), (8, VERTEX_COUNT)])
def test_apply_runs_on_the_declared_vertices(monkeypatch, length, max_replicas, variant):
    monkeypatch.setattr(wide, "_MAX_REPLICAS", max_replicas)
    for partition_count in (1, 3):
        with load_graph(length, partitioner="random", partitions=partition_count) as graph:
            result = graph.run(build_program(length, variant), supersteps=SUPERSTEPS)
        np.testing.assert_array_equal(result.to_numpy("values"), simulate_run(length, variant))


def test_skip_inactive_is_part_of_a_checkpoint(tmp_path):
    program = build_program(8, "skip_inactive")
    options = {"supersteps": SUPERSTEPS, "checkpoint": tmp_path, "debug": True}
    with load_graph(8, partitioner="2d", partitions=4) as graph:
        with stop_after_superstep(5):
            graph.run(program, **options)
        with pytest.raises(pregel.CheckpointError, match="another"):
            graph.run(replace(program, skip_inactive=False), **options)
        result = graph.run(program, **options)
    assert result.report.runs[0].resumed_from == 5
    np.testing.assert_array_equal(result.to_numpy("values"), simulate_run(8, "skip_inactive"))


def test_skip_inactive_requires_a_default():
    with pytest.raises(pregel.ProgramError, match="skip_inactive=True requires default"):
        replace(build_program(2, "no default"), skip_inactive=True)
