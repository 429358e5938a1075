"""One superstep as a function, like GraphX's aggregateMessages."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from pregel.compiler.codegen import define_function
from pregel.errors import InputError
from pregel.graph import Graph, run_exclusively
from pregel.program import RUN_OPTION_NAMES, Direction, Function, Program, is_tuple_type
from pregel.result import Result


@run_exclusively
def aggregate_messages(
    graph: Graph,
    send: Function,
    *,
    merge: Literal["sum", "min", "max"] | Function = "sum",
    message: Any = float,
    direction: Direction = "out",
    name: str | Sequence[str] = "message",
    **options: Any,
) -> Result:
    """Run `send` once on every edge, and merge the messages to each vertex.

    The result has the columns id and `name`, which is null for a vertex that received no message.

    Parameters
    ----------
    send, merge, message, direction
        As for a `Program`. `send` can read the vertex columns of both endpoints.
    name
        The result's column or, if `message` is a tuple of types, a name for each part.
    **options
        Those of `Graph.run`, such as `after`, `given` and `debug`. Any other is a number, which
        `send` reads as `run.name`.

    Examples
    --------
    >>> def send(sender, receiver, edge, run):
    ...     return edge.weight
    >>> with pregel.load([(0, 2, 1.5), (1, 2, 2.0)], weight=3) as graph:
    ...     pregel.aggregate_messages(graph, send, merge="max").to_dict()
    {0: None, 1: None, 2: 2.0}
    """
    is_tuple = is_tuple_type(message)
    part_types = message if is_tuple else (message,)
    names = [name] if isinstance(name, str) else list(name)
    if is_tuple and isinstance(name, str):
        names = [f"{name}_{index}" for index in range(len(part_types))]
    if not len(set(names) - {"id"}) == len(names) == len(part_types):
        raise InputError(
            f"name must give {len(part_types)} distinct names other than id, not {names}"
        )
    # Checkpoints identify this program by its field names and its bytecode.
    fields = [f"_part_{index}" for index in range(len(part_types))]
    program = Program(
        name="aggregate-messages",
        state=dict(zip(fields, part_types, strict=True)) | {"_unheard": bool},
        parameters={
            key: _infer_type(key, options[key]) for key in sorted(options.keys() - RUN_OPTION_NAMES)
        },
        message=message,
        direction=direction,
        start=_start_without_message,
        send=send,
        merge=merge,
        apply=_define_store_message(tuple(fields), is_tuple),
        output=fields,
        missing=dict.fromkeys(fields, "_unheard"),
    )
    return graph.run(program, **options).select(**dict(zip(names, fields, strict=True)))


def _start_without_message(vertex: Any, run: Any) -> bool:
    vertex._unheard = True
    return True


@cache
def _define_store_message(fields: tuple[str, ...], is_tuple: bool) -> Function:
    """Return an `apply` function that copies the message into `fields`."""
    targets = ", ".join(f"vertex.{field}" for field in fields) + "," * is_tuple
    body = [f"{targets} = message", "vertex._unheard = False", "return False"]
    return define_function("store_message(vertex, message, run)", body)


def _infer_type(name: str, value: Any) -> np.dtype:
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return np.dtype((value.dtype, value.shape))
    if not isinstance(value, int | float | np.number | np.bool):
        raise InputError(
            f"aggregate_messages() got {name}={value!r}: a keyword that is not an option of "
            "Graph.run is a program parameter, and must be int, float, bool or a 1-D array"
        )
    return np.asarray(value).dtype
