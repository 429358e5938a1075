"""A mistake in a program gives one line that points at it, before any edge is moved."""

import decimal
import linecache
import re
from dataclasses import replace

import numpy as np
import pytest
from internals import get_handle

import pregel

TABLE = np.arange(3.0)


def store_message(vertex, message, run):
    vertex.value = message
    return False


def build_program(**changes):
    parts = {
        "state": {"value": int},
        "message": int,
        "start": lambda vertex, run: True,
        "send": lambda sender, receiver, edge, run: 1,
        "merge": "sum",
        "apply": store_message,
    }
    return pregel.Program(**parts | changes)


def check_error_location(error):
    message = str(error.value)
    path, line = re.match(r"(.+?):(\d+): ", message).groups()
    assert path == __file__
    assert linecache.getline(path, int(line)).rstrip().endswith("# wrong")
    assert "\n" not in message
    assert len(message) < len(path) + 260


def uses_decimal(vertex, message, run):
    vertex.value = 1
    vertex.value = decimal.Decimal(message)  # wrong
    return False


def misspells(vertex, message, run):
    vertex.value = message
    return vertex.valeu > 0  # wrong


def sets_unknown(vertex, message, run):
    vertex.other = message  # wrong
    return False


def halve(vertex):
    vertex.value = vertex.value / 2  # wrong


def truncates_in_helper(vertex, message, run):
    halve(vertex)
    return False


def opens_file():
    return len(open("nothing").read())  # noqa: PTH123  # wrong


def forgets_to_return(vertex, message, run):  # wrong
    vertex.value = message


def sends_a_float(sender, receiver, edge, run):  # wrong
    return edge.weight / 2


def never_sends(sender, receiver, edge, run):  # wrong
    return None


def reads_no_column(sender, receiver, edge, run):
    return edge.year  # wrong


def changes_the_sender(sender, receiver, edge, run):
    sender.value = 1  # wrong
    return 1


def reads_no_parameter(vertex, run):
    return run.limit > 0  # wrong


def mixes_types(vertex, run):
    return vertex.value + "1" == "2"  # wrong


@pytest.mark.parametrize(
    ("role", "function", "pattern"),
    [
        ("apply", uses_decimal, "cannot be compiled.*Decimal.*debug=True"),
        ("apply", misspells, "no field 'valeu'"),
        ("apply", sets_unknown, "no field 'other'"),
        ("apply", truncates_in_helper, "sets 'value', which is int64, to a float64"),
        ("apply", forgets_to_return, "must return True or False"),
        ("start", lambda vertex, run: opens_file() > 0, "cannot be compiled.*open"),
        ("start", reads_no_parameter, "no field 'limit'"),
        ("start", mixes_types, "no compiled form of add"),
        ("send", sends_a_float, "message of type int64, or None, but returns float64"),
        ("send", never_sends, "always returns None"),
        ("send", reads_no_column, "no column 'year'.*edge_values"),
        ("send", changes_the_sender, "set fields in start or apply"),
    ],
)
def test_compile_errors_name_the_line(role, function, pattern):
    with pregel.load([(0, 1)]) as graph:
        for _ in range(2):  # a failure must not be cached as a success
            with pytest.raises(pregel.ProgramError, match=pattern) as error:
                graph.run(build_program(**{role: function}))
            check_error_location(error)
        assert get_handle(graph).layout is None


def raise_for_vertex_2(vertex, message, run):
    if vertex.number == 2:
        raise ValueError("not this one")  # wrong
    return False


def divide_by_superstep(run):
    return 1 // int(run.superstep) > 1  # wrong


def index_past_a_list(sender, receiver, edge, run):
    return [1, 2][int(edge.weight)]  # the IndexError comes from Numba's own code


def send_or_raise(sender, receiver, edge, run):
    if run.superstep == 1 and edge.weight > 1:
        raise ValueError("too heavy")
    return 1


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.slow
def test_runtime_errors_name_the_superstep_and_the_vertex(workers, debug):
    edges = {"src": ["a", "b", "c"], "dst": ["b", "c", "a"], "weight": [1.0, 1.0, 2.0]}
    with pregel.load(edges, workers=workers, partitioner="random", partitions=3) as graph:
        for changes, site in (
            ({"apply": raise_for_vertex_2}, "superstep 1, at the vertex 'c'"),
            ({"send": send_or_raise}, "superstep 1, on the edge from 'c' to 'a'"),
            ({"send": index_past_a_list}, "superstep 1, on the edge from 'c' to 'a'"),
            ({"halt": divide_by_superstep}, "superstep 0"),
        ):
            with pytest.raises(pregel.ProgramError) as error:
                graph.run(build_program(**changes), debug=debug)
            assert str(error.value).endswith(f"(in {site})")


def test_runtime_errors_name_the_vertex_if_send_reads_the_whole_state():
    def raise_in_send(sender, receiver, edge, run):
        raise ValueError(sender.value)

    def raise_in_apply(vertex, message, run):
        raise ValueError(message)

    program = pregel.Program(
        state={"value": int},
        message=int,
        start=lambda vertex, run: True,
        send=lambda sender, receiver, edge, run: sender.value,
        merge="sum",
        apply=raise_in_apply,
    )
    with pregel.load([(11, 12)]) as graph:
        with pytest.raises(pregel.ProgramError, match="at the vertex 12"):
            graph.run(program, debug=True)
        with pytest.raises(pregel.ProgramError, match="on the edge from 11 to 12"):
            graph.run(replace(program, send=raise_in_send), debug=True)


def test_runtime_errors_name_the_line(workers):
    with pregel.load([(0, 1), (1, 2), (2, 0)], workers=workers) as graph:
        for changes, debug, pattern in (
            (
                {"apply": raise_for_vertex_2},
                False,
                "raise_for_vertex_2 raised ValueError: not this one",
            ),
            (
                {"apply": raise_for_vertex_2},
                True,
                "raise_for_vertex_2 raised ValueError: not this one",
            ),
            ({"halt": divide_by_superstep}, False, "ZeroDivisionError"),
            ({"apply": misspells}, False, "no field 'valeu'"),
            ({"apply": misspells}, True, "no field 'valeu'"),
        ):
            with pytest.raises(pregel.ProgramError) as error:
                graph.run(build_program(**changes), debug=debug)
            assert pattern in str(error.value)
            check_error_location(error)
        with pytest.raises(pregel.ProgramError, match="out of bounds"):
            graph.run(build_program(start=lambda vertex, run: TABLE[vertex.number + 10**9] > 0))
        with pytest.raises(pregel.ProgramError, match="must return a number of type int64"):
            pregel.aggregate_triangles(graph, lambda a, b, c: a / 2, total=int)
        assert graph.run(build_program()).to_dict() == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"state": {"value": str}}, "type of 'value'"),
        ({"state": {"not a name": int}}, "not a Python identifier"),
        ({"message": list}, "type of 'message'"),
        ({"merge": "mean"}, '"sum", "min", "max"'),
        ({"merge": None}, "either merge or collect"),
        ({"send": None}, "give send"),
        ({"send": lambda sender: 1}, r"test_errors.py:\d+: send is called as send\(sender, rec"),
        ({"apply": print}, "plain function"),
        ({"direction": "up"}, "direction"),
        ({"monotone": True}, "apply a message twice"),
        ({"parameters": {"superstep": int}}, "is reserved"),
        ({"aggregators": {"total": float}}, "declare it like"),
        ({"output": ["other"]}, "other"),
        ({"missing": {"value": "value"}}, "must be bool"),
        ({"default": "x"}, "default"),
        ({"priority": lambda vertex, run: 0}, "monotone=True"),
        ({"notice": lambda vertex, before, after, run: True}, "requires collect"),
    ],
)
def test_invalid_program_raises_at_definition(changes, pattern):
    with pytest.raises(pregel.ProgramError, match=pattern):
        build_program(**changes)


def test_invalid_run_arguments_raise():
    vertices = {"id": [0, 1], "value": [0.5, 1.0]}
    with pregel.load([(0, 1)], vertices=vertices) as graph:
        with pytest.raises(pregel.InputError, match="declare the field with that type"):
            graph.run(build_program())
        with pytest.raises(pregel.InputError, match="parameters of program are: none"):
            graph.run(build_program(), limit=3)
        with pytest.raises(pregel.InputError, match="must be int, float, bool"):
            pregel.aggregate_messages(graph, sends_a_float, color="red")
        with pytest.raises(pregel.InputError, match="2 distinct names"):
            pregel.aggregate_messages(graph, sends_a_float, message=(int, int), name=["a"])
