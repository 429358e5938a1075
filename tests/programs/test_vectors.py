"""Vector types in programs, against the same expressions evaluated by NumPy."""

import inspect
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fault_injection import stop_after_superstep

import pregel

RANDOM = np.random.default_rng(0)
VERTEX_COUNT, LENGTH = 40, 5
EDGES = np.concatenate(
    [RANDOM.integers(VERTEX_COUNT, size=(200, 2)), [[i, i + 1] for i in range(VERTEX_COUNT - 1)]]
)
FEATURES = RANDOM.normal(size=(VERTEX_COUNT, LENGTH))
GIVEN = {"x": dict(enumerate(FEATURES))}
BIAS, MATRIX = np.linspace(1, 2, LENGTH), RANDOM.normal(size=(LENGTH, LENGTH))
VECTOR = (float, LENGTH)


def start_active(vertex, run):
    return True


def smooth(vertex, received, run):
    old = vertex.x
    vertex.x = (old + received) / (1 + vertex.in_degree) * run.scale
    run.totals.change += abs(vertex.x - old)
    run.totals.low = np.minimum(run.totals.low, np.where(np.arange(LENGTH) == 0, np.inf, vertex.x))
    return True


SMOOTHING = pregel.Program(
    state={"x": VECTOR},
    parameters={"scale": VECTOR},
    aggregators={"change": (VECTOR, "sum"), "low": (VECTOR, "min")},
    message=VECTOR,
    start=start_active,
    send=lambda sender, receiver, edge, run: sender.x,
    merge="sum",
    default=0,
    apply=smooth,
)


def compute_smoothing(supersteps):
    adjacency = np.eye(VERTEX_COUNT)
    np.add.at(adjacency, (EDGES[:, 1], EDGES[:, 0]), 1)
    states = [FEATURES]
    for _ in range(supersteps):
        states.append(adjacency @ states[-1] / adjacency.sum(1, keepdims=True) * BIAS)
    return states


@pytest.fixture(scope="module")
def graph():
    with pregel.load(EDGES, partitioner="2d", partitions=4) as loaded:
        yield loaded


@pytest.mark.parametrize("debug", [False, True])
def test_state_messages_parameters_and_aggregators(graph, debug):
    result = graph.run(SMOOTHING, given=GIVEN, scale=BIAS, supersteps=3, debug=debug)
    *_, previous, expected = compute_smoothing(3)
    assert result.to_arrow()["x"].type == pa.list_(pa.float64(), LENGTH)
    np.testing.assert_allclose(result.to_numpy("x"), expected)
    np.testing.assert_allclose(result.aggregates["change"], abs(expected - previous).sum(0))
    np.testing.assert_allclose(result.aggregates["low"], [np.inf, *expected.min(0)[1:]])


def evaluate_expressions(x, number):
    counts = (x * 10).astype(np.int32)
    one_hot = np.zeros(LENGTH)
    one_hot[number % LENGTH] = 1
    total = x * 2
    for index in range(len(x)):
        total += x[index] * x[-1]
    return (
        np.tanh(x) ** 2 + np.sqrt(abs(x)) - np.clip(-x, -0.5, 0.5) * BIAS + total,
        np.where((x > 0) & ~(counts >= 7), counts // 3 + number, counts % 4) + one_hot,
        x[::-1] * x[1:3].sum() + np.full_like(x, x.argmax()) + (x < 0).sum() + (x > 2).any(),
        (x @ MATRIX + MATRIX @ x) * np.linalg.norm(x) + x @ BIAS + x.mean() * counts.max(),
    )


def store_expressions(vertex, run):
    vertex.a, vertex.b, vertex.c, vertex.d = evaluate_expressions(vertex.x, vertex.number)
    vertex.x[:] = 0
    vertex.x[2] += 3
    return False


@pytest.mark.slow
@pytest.mark.parametrize("debug", [False, True])
def test_expressions_match_numpy(graph, debug):
    program = replace(SMOOTHING, state=dict.fromkeys("xabcd", VECTOR), start=store_expressions)
    result = graph.run(program, given=GIVEN, scale=BIAS, debug=debug)
    expected = np.array([evaluate_expressions(x, number) for number, x in enumerate(FEATURES)])
    for index, name in enumerate("abcd"):
        np.testing.assert_allclose(result.to_numpy(name), expected[:, index], err_msg=name)
    assert (result.to_numpy("x") == [0, 0, 3, 0, 0]).all()


def send_if_ascending(sender, receiver, edge, run):
    return (sender.x * receiver.x, 1) if sender.number < receiver.number else None


@pytest.mark.slow
@pytest.mark.parametrize("debug", [False, True])
def test_optional_tuple_messages(graph, debug):
    result = pregel.aggregate_messages(
        graph, send_if_ascending, message=((np.float32, LENGTH), int), given=GIVEN, debug=debug
    ).to_dict()
    for vertex, row in result.items():
        senders = EDGES[(EDGES[:, 1] == vertex) & (EDGES[:, 0] < vertex), 0]
        expected = (FEATURES[senders] * FEATURES[vertex]).sum(0) if len(senders) else None
        assert row["message_0"] == pytest.approx(expected, abs=1e-5)
        assert row["message_1"] == (len(senders) or None)


def store_message(vertex, message, run):
    vertex.x = message
    return False


@pytest.mark.slow
@pytest.mark.parametrize("debug", [False, True])
def test_collect_takes_a_matrix(graph, debug):
    program = pregel.Program(
        state={"x": VECTOR},
        message=VECTOR,
        start=start_active,
        send=SMOOTHING.send,
        collect=lambda vertex, messages, run: messages[messages[:, 0].argmax()],
        apply=store_message,
    )
    result = graph.run(program, given=GIVEN, debug=debug).to_numpy("x")
    for vertex in np.unique(EDGES[:, 1]):
        assert list(result[vertex]) == max(FEATURES[EDGES[EDGES[:, 1] == vertex, 0]].tolist())


def add_slice(vertex, run):
    vertex.x = vertex.x + vertex.x[:2]  # error
    return True


def assign_short_vector(vertex, run):
    vertex.x = np.zeros(3)  # error
    return True


def add_captured_array(vertex, run):
    vertex.x = vertex.x + EDGE_SOURCES  # error
    return True


def set_element_of_alias(vertex, run):
    alias = vertex.x
    alias[0] = 1.0  # error
    return True


def assign_vector_to_scalar(vertex, run):
    vertex.number = vertex.x  # error
    return True


def send_scalar(sender, receiver, edge, run):  # error
    return sender.x[0]


def send_and_set_element(sender, receiver, edge, run):
    sender.x[0] = 1.0  # error
    return sender.x


EDGE_SOURCES = EDGES[:7, 0].copy()


@pytest.mark.parametrize(
    ("role", "function", "debug", "message"),
    [
        ("start", add_slice, False, "lengths 5 and 2 differ"),
        ("start", add_slice, True, "could not be broadcast"),
        ("start", assign_short_vector, False, "lengths 5 and 3 differ"),
        ("start", add_captured_array, False, "lengths 5 and 7 differ"),
        ("start", set_element_of_alias, False, "a vector is a value"),
        ("start", assign_vector_to_scalar, False, "vector"),
        ("send", send_scalar, False, r"must return a message of type vector\(float64, 5\)"),
        ("send", send_scalar, True, r"shapes \[\(5,\)\], but returns \[\(\)\]"),
        ("send", send_and_set_element, False, "set fields in start or apply"),
    ],
)
def test_mistakes_name_the_line(graph, role, function, debug, message):
    lines, first_line = inspect.getsourcelines(function)
    line = first_line + next(index for index, text in enumerate(lines) if "# error" in text)
    with pytest.raises(pregel.ProgramError, match=f"test_vectors.py:{line}: .*{message}"):
        graph.run(replace(SMOOTHING, **{role: function}), scale=BIAS, supersteps=1, debug=debug)


@pytest.mark.slow
@pytest.mark.parametrize("debug", [False, True])
def test_wide_messages_with_a_default_reach_each_receiver(debug):
    def send_if_heavy(sender, receiver, edge, run):
        if edge.weight > 1:
            return sender.features * edge.weight - receiver.features, 1 + edge.forward
        return None

    def store_sums(vertex, message, run):
        vertex.features, vertex.count = message
        return True

    program = pregel.Program(
        state={"features": (float, 8), "count": int},
        message=((float, 8), int),
        direction="both",
        start=lambda vertex, run: True,
        send=send_if_heavy,
        merge="sum",
        default=(0.0, 0),
        apply=store_sums,
    )
    generator = np.random.default_rng(0)
    (src, dst), weights = generator.integers(20, size=(2, 90)), 2 * generator.random(90)
    features, expected, counts = generator.random((21, 8)), np.zeros((21, 8)), np.zeros(21, int)
    for senders, receivers, count in ((src, dst, 2), (dst, src, 1)):
        messages = features[senders] * weights[:, None] - features[receivers]
        np.add.at(expected, receivers[weights > 1], messages[weights > 1])
        np.add.at(counts, receivers[weights > 1], count)
    edges = {"src": src, "dst": dst, "weight": weights}
    vertices = {"id": np.arange(21), "features": features}
    with pregel.load(edges, vertices=vertices, partitioner="2d", partitions=4) as loaded:
        result = loaded.run(program, supersteps=1, debug=debug)
    np.testing.assert_allclose(result.to_numpy("features"), expected)
    np.testing.assert_array_equal(result.to_numpy("count"), counts)


def test_invalid_declarations_and_arguments(graph):
    with pytest.raises(pregel.ProgramError, match="from 1 to 1024"):
        replace(SMOOTHING, state={"x": (float, 0)})
    with pytest.raises(pregel.ProgramError, match="default="):
        replace(SMOOTHING, default=[0, 0])
    with pytest.raises(pregel.InputError, match="a list of 5 values"):
        graph.run(SMOOTHING, scale=[1, 2])
    with pytest.raises(pregel.InputError, match="vectors of one length"):
        graph.run(SMOOTHING, scale=BIAS, given={"x": {0: [1], 1: [1, 2]}})
    with pytest.raises(pregel.InputError, match=r"shape \(5,\), but its vertex column has \(2,\)"):
        graph.run(SMOOTHING, scale=BIAS, given={"x": {0: [1, 2]}})


@pytest.mark.slow
def test_vector_columns_of_files(workers, tmp_path):
    edge_vectors = RANDOM.integers(9, size=(len(EDGES), LENGTH), dtype=np.int32)
    edges = {"src": EDGES[:, 0], "dst": EDGES[:, 1], "scale": edge_vectors}
    features = pa.FixedSizeListArray.from_arrays(FEATURES[1:].ravel(), LENGTH)
    vertex_path, output_path = tmp_path / "vertices.parquet", tmp_path / "output.parquet"
    pq.write_table(pa.table({"id": np.arange(1, VERTEX_COUNT), "x": features}), vertex_path)
    with pregel.load(edges, edge_values=["scale"], vertices=vertex_path, workers=workers) as graph:
        result = pregel.aggregate_messages(
            graph, lambda sender, receiver, edge, run: sender.x * edge.scale, message=VECTOR
        )
        result.write(output_path)
    messages = FEATURES[EDGES[:, 0]] * edge_vectors
    messages[EDGES[:, 0] == 0] = np.nan  # the vertex table lacks this sender
    expected = np.zeros_like(FEATURES)
    np.add.at(expected, EDGES[:, 1], messages)
    np.testing.assert_allclose(pq.read_table(output_path)["message"].to_pylist(), expected)


@pytest.mark.slow
def test_checkpoint_resumes_on_another_layout(graph, tmp_path):
    options = {"given": GIVEN, "scale": BIAS, "supersteps": 6, "checkpoint": tmp_path}
    with stop_after_superstep(3):
        graph.run(SMOOTHING, **options)
    with pregel.load(EDGES, workers=2, partitioner="random", partitions=3) as other:
        result = other.run(SMOOTHING, **options)
    assert result.report.runs[0].resumed_from == 3
    np.testing.assert_allclose(result.to_numpy("x"), compute_smoothing(6)[-1])


def test_forecast_counts_the_bytes_of_vectors(graph):
    forecast = pregel.explain(graph, SMOOTHING, given=GIVEN, scale=BIAS, supersteps=3)
    assert forecast["predicted_seconds"] > 0
    assert forecast["peak_data_bytes"] > 3 * FEATURES.nbytes
