"""The 24 reference outputs of LDBC Graphalytics' validation suite."""

import math

import pytest

import pregel

UNREACHED = 2**63 - 1
# Each input, whether it is directed, and its outputs with their source or iteration count.
CASES = [
    (
        f"example/example-{kind}.e",
        kind == "directed",
        {
            f"example/example-{kind}-{name.upper()}": (name, argument)
            for name, argument in {
                "bfs": source, "sssp": source, "cdlp": 2, "pr": 2, "lcc": None, "wcc": None,
            }.items()
        },
    )
    for kind, source in (("directed", 1), ("undirected", 2))
] + [
    (
        f"{name}/{kind}-input" + ".e" * (name == "sssp"),
        kind == "dir",
        {f"{name}/{kind}-output": (name, argument)},
    )
    for kind, count in (("dir", 14), ("undir", 26))
    for name, argument in {
        "bfs": 1, "sssp": 1, "cdlp": 5, "pr": count, "lcc": None, "wcc": None,
    }.items()
]  # fmt: skip
# How each is run, and the suite's tolerance.
ALGORITHMS = {
    "bfs": (pregel.bfs, {"abs": 0}),
    "sssp": (pregel.shortest_paths, {"rel": 1e-4}),
    "cdlp": (lambda graph, count: pregel.label_propagation(graph, iterations=count), {"abs": 0}),
    "pr": (lambda g, count: pregel.pagerank(g, iterations=count, weighted=False), {"rel": 1e-4}),
    "lcc": (lambda graph, _: pregel.clustering(graph), {"abs": 1e-6}),
    "wcc": (lambda graph, _: pregel.connected_components(graph), {"abs": 0}),
}


def test_all_outputs_are_covered(shared):
    directory = shared / "graphalytics"
    present = {*directory.glob("*/*-output"), *directory.glob("example/*-[A-Z]*")}
    assert {directory / name for _, _, outputs in CASES for name in outputs} == present
    assert len(present) == 24


@pytest.mark.parametrize(("path", "directed", "outputs"), CASES, ids=[case[0] for case in CASES])
def test_reference_outputs(shared, path, directed, outputs):
    workers = 2 if len(outputs) > 1 else None  # the two examples cover every algorithm on Ray
    directory = shared / "graphalytics"
    file_format = "graphalytics" if path.endswith(".e") else "adjacency"
    with pregel.load(
        directory / path, format=file_format, directed=directed, workers=workers
    ) as graph:
        for output, (name, argument) in outputs.items():
            algorithm, tolerance = ALGORITHMS[name]
            rows = (line.split() for line in (directory / output).read_text().splitlines())
            expected = {int(vertex): float(value) for vertex, value in rows}
            unreached = float(UNREACHED) if name == "bfs" else math.inf
            actual = algorithm(graph, argument).to_dict()
            actual = {v: unreached if value is None else value for v, value in actual.items()}
            assert actual == pytest.approx(expected, **tolerance)
