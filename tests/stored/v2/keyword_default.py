"""The program that wrote checkpoint-keyword-default, with debug=True, up to superstep 2 of 5."""

import pregel


def scale(value, *, factor=2):
    return value * factor


def apply(vertex, message, run):
    vertex.total += scale(message, factor=3)
    return True


PROGRAM = pregel.Program(
    state={"total": int},
    message=int,
    start=lambda vertex, run: True,
    send=lambda sender, receiver, edge, run: 1,
    merge="sum",
    apply=apply,
)
