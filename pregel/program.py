"""The vertex-program contract, on which the algorithms and users' programs are written."""

import inspect
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pregel.errors import ProgramError

type Function = Callable[..., Any]
type Direction = Literal["out", "in", "both"]

COMBINERS = ("sum", "min", "max")
RUN_OPTION_NAMES = {
    "supersteps", "max_supersteps", "given", "after", "checkpoint", "repartition", "debug",
}  # fmt: skip
_RESERVED_NAMES = RUN_OPTION_NAMES | {"superstep", "vertex_count", "previous", "totals"}
SIGNATURES = {
    "start": "vertex, run",
    "send": "sender, receiver, edge, run",
    "merge": "message, other",
    "collect": "vertex, messages, run",
    "notice": "vertex, before, after, run",
    "apply": "vertex, message, run",
    "priority": "vertex, run",
    "tell": "vertex, run",
    "ask": "vertex, run",
    "answer": "vertex, run",
    "connects": "edge, run",
    "halt": "run",
    "superstep_direction": "run",
}
PYTHON_ROLES = "halt", "superstep_direction"  # the functions that are not compiled
MAX_VECTOR_LENGTH = 1024  # compile time grows with the length
PADDING_FIELD = "_"  # of a record that would otherwise be empty, which Numba cannot compile


class Vertex:
    """The type of a state field or parameter that refers to a vertex.

    Callers pass and receive the vertex's id. Inside a program the value is the vertex's `number`,
    which is the rank of its id among all ids, or -1 for no vertex.
    """


@dataclass(frozen=True, kw_only=True)
class Program:
    """A vertex program: a few plain numeric functions, which are compiled into the engine.

    `start` runs on every vertex. Then, in each superstep, active vertices `send` messages over
    their edges, the messages to each vertex are merged, and `apply` runs on the vertices that
    received one. The run ends when no vertex is active, or when `halt` returns True.

    Attributes
    ----------
    state
        The type of each field of a vertex: float, int, bool, a NumPy scalar type, `Vertex`, or a
        vector type such as `(np.float32, 16)`. A field is initialized from the vertex column of
        the same name, or else to zero.
    message
        The type of a message, or a tuple of types.
    start
        `start(vertex, run)` initializes fields, and returns whether the vertex is active.
    send
        `send(sender, receiver, edge, run)` returns a message or None. A program that only uses
        `tell` or `ask` may omit it.
    merge
        The combiner: "sum", "min", "max", or a commutative and associative `merge(message, other)`.
        The named ones combine vectors element by element.
    collect
        Instead of `merge`: `collect(vertex, messages, run)` reduces an array of uncombined
        messages to one. Once an active neighbor sends to a vertex, all its neighbors do.
    notice
        For a monotone program with `collect`: `notice(vertex, before, after, run)` observes a
        neighbor's change, may set fields that `send` does not read, and returns whether the vertex
        must collect again. The engine may also collect at any other time.
    apply
        `apply(vertex, message, run)` updates fields, and returns whether the vertex is active.
    direction
        Whether messages go along edges ("out"), against them ("in") or "both". In an undirected
        graph they traverse each edge once in each direction.
    superstep_direction
        With direction="both": `superstep_direction(run)` is plain Python, and returns the direction
        in which this superstep's messages go.
    default
        The identity element of `merge`, such as 0 for "sum". With it, `apply` runs on all vertices.
    skip_inactive
        With `default`: `apply` runs only on vertices that are active or received a message, so a
        superstep's cost follows the frontier.
    parameters
        The type of each argument of a run. Functions read it as `run.name`.
    aggregators
        A type and "sum", "min" or "max" for each aggregator. `start` and `apply` update
        `run.totals.name`, and the next superstep reads the global value as `run.previous.name`.
    halt
        `halt(run)` is plain Python, called between supersteps. It returns True to end the run, and
        may set parameters.
    tell
        `tell(vertex, run)` runs on active vertices, and returns None or the number of any vertex
        and a message for it.
    ask, answer
        `ask(vertex, run)` runs on all vertices, and returns None or the number of any vertex. The
        caller then receives `answer(that_vertex, run)` as a message.
    connects
        `connects(edge, run)` accepts edges, for a program whose result depends only on their
        connectivity. Each partition contracts them to a spanning forest of stars.
    monotone
        Whether the result is the same if messages are applied early, singly or twice, as with
        distances. A partition then relaxes a sparse frontier for many hops in one superstep, and
        `send` may be evaluated on vertices that share no edge.
    priority
        For a monotone program with `merge`: `priority(vertex, run)` returns a number, and vertices
        with lower numbers are relaxed first. It affects only the speed.
    repeat
        When no vertex is active, run `start` again on the current state. The run ends once `start`
        activates no vertex.
    simple
        With `collect`: ignore self-loops and parallel edges.
    vertex_table
        Whether the vertex table's columns are visible. They hide built-in columns of the same name.
    output
        The fields that become result columns. By default, all.
    missing
        For an output field, the sentinel value that becomes null, or the name of a bool field that
        is true where it is null.
    name
        The name in reports and error messages.

    Raises
    ------
    ProgramError
        If a type, a function's signature or a combination of arguments is invalid.
    """

    state: Mapping[str, Any]
    message: Any
    start: Function
    send: Function | None = None
    merge: Literal["sum", "min", "max"] | Function | None = None
    collect: Function | None = None
    notice: Function | None = None
    apply: Function
    direction: Direction = "out"
    superstep_direction: Function | None = None
    default: Any = None
    skip_inactive: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)
    aggregators: Mapping[str, tuple[Any, str]] = field(default_factory=dict)
    halt: Function | None = None
    tell: Function | None = None
    ask: Function | None = None
    answer: Function | None = None
    connects: Function | None = None
    monotone: bool = False
    priority: Function | None = None
    repeat: bool = False
    simple: bool = False
    vertex_table: bool = True
    output: Sequence[str] | None = None
    missing: Mapping[str, Any] = field(default_factory=dict)
    name: str = "program"

    def __post_init__(self) -> None:
        self._check_declarations()
        for role, function in self.functions.items():
            check_signature(role, function, SIGNATURES[role])
        for violation in self._find_violations():
            raise ProgramError(violation)

    @property
    def functions(self) -> dict[str, Function]:
        """The program's functions, by role."""
        return {
            role: function
            for role in SIGNATURES
            if (function := getattr(self, role)) is not None or role in ("start", "apply")
            if not (role == "merge" and isinstance(function, str))
        }

    @property
    def output_fields(self) -> tuple[str, ...]:
        """The fields that become result columns."""
        if self.output is None:
            return tuple(self.state)
        return (self.output,) if isinstance(self.output, str) else tuple(self.output)

    @property
    def retained_fields(self) -> tuple[str, ...]:
        """The output fields, and the fields that mark their nulls."""
        null_masks = (mask for mask in self.missing.values() if isinstance(mask, str))
        return tuple(dict.fromkeys((*self.output_fields, *null_masks)))

    @cached_property
    def state_types(self) -> dict[str, np.dtype]:
        return {name: resolve_dtype(declared, name) for name, declared in self.state.items()}

    @cached_property
    def message_type(self) -> np.dtype:
        """The dtype of a message. A tuple or a vector is a record with the fields f0, f1, ..."""
        parts = self.message_parts
        if not (is_tuple_type(self.message) or parts[0].shape):
            return parts[0]
        return build_record_type({f"f{index}": part for index, part in enumerate(parts)})

    @cached_property
    def message_parts(self) -> list[np.dtype]:
        """The type of each part of a tuple message, or else the one type of the message."""
        parts = self.message if is_tuple_type(self.message) else (self.message,)
        return [resolve_dtype(part, "message") for part in parts]

    @property
    def applies_to_all(self) -> bool:
        """Whether every vertex has a message in every superstep, so none needs a flag."""
        return self.default is not None and not self.skip_inactive

    @property
    def has_vector_message(self) -> bool:
        return any(part.shape for part in self.message_parts)

    def build_default_message(self) -> np.ndarray:
        """Return an array of one message: `default` or, without it, zero."""
        if self.default is None:
            return np.zeros(1, self.message_type)
        is_wrapped = self.has_vector_message and not is_tuple_type(self.message)
        return np.array([(self.default,) if is_wrapped else self.default], self.message_type)

    @cached_property
    def run_type(self) -> np.dtype:
        """The dtype of the record that functions receive as `run`."""
        totals = build_record_type(
            {
                name: resolve_dtype(declared, name)
                for name, (declared, _) in self.aggregators.items()
            }
        )
        counters = {"superstep": np.dtype(np.int64), "vertex_count": np.dtype(np.int64)}
        parameters = {name: resolve_dtype(type_, name) for name, type_ in self.parameters.items()}
        return build_record_type(counters | parameters | {"previous": totals, "totals": totals})

    def _check_declarations(self) -> None:
        for name, declared in self.aggregators.items():
            if not (
                isinstance(declared, tuple) and len(declared) == 2 and declared[1] in COMBINERS
            ):
                raise ProgramError(
                    f'aggregators[{name!r}] is {declared!r}; declare it like (float, "sum")'
                )
        for name in (*self.state, *self.parameters, *self.aggregators):
            if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
                raise ProgramError(f"the field name {name!r} is not a Python identifier")
        if reserved := set(self.parameters) & _RESERVED_NAMES:
            raise ProgramError(f"the parameter name {reserved.pop()!r} is reserved; choose another")
        for name, declared in self.state.items():
            if is_vector_type(declared) and declared[0] is Vertex:
                raise ProgramError(
                    f"state[{name!r}] is a vector of Vertex, which only a parameter can be; "
                    f"declare it as (int, {declared[1]})"
                )
        _ = self.state_types, self.run_type, self.message_type  # each validates its types
        if self.default is not None:
            try:
                self.build_default_message().reshape(1)
            except TypeError, ValueError, OverflowError:
                raise ProgramError(
                    f"default={self.default!r} is not of the message type {self.message!r}"
                ) from None

    def _find_violations(self) -> Iterator[str]:
        """Yield an error message for each invalid combination of arguments."""
        has_default = self.default is not None
        null_masks = [mask for mask in self.missing.values() if isinstance(mask, str)]
        if self.message == ():
            yield "message=() is empty; give at least one type"
        if not self.state:
            yield "state is empty; declare at least one field"
        if unknown := sorted({*self.retained_fields, *self.missing} - set(self.state)):
            yield f"output or missing names {unknown}, which state does not declare"
        if any(self.state[mask] not in (bool, np.bool) for mask in null_masks):
            yield f"missing names the fields {null_masks} as null masks, so they must be bool"
        if not (self.send or self.tell or self.ask):
            yield "the program sends no message; give send, or tell, or ask and answer"
        if not self.send and (self.collect or self.connects or self.monotone):
            yield "collect, connects and monotone require send"
        if "id" in self.output_fields:
            yield "the output field 'id' would replace the result's id column; rename it"
        if (self.merge is None) == (self.collect is None):
            yield "give either merge or collect"
        if isinstance(self.merge, str) and self.merge not in COMBINERS:
            yield f'merge must be "sum", "min", "max" or a function, not {self.merge!r}'
        if self.merge in ("min", "max") and is_tuple_type(self.message) and self.has_vector_message:
            yield f"merge={self.merge!r} cannot order tuples that hold vectors; give a function"
        if self.collect and is_tuple_type(self.message) and self.has_vector_message:
            yield "collect cannot take tuples that hold vectors; send one longer vector"
        if self.direction not in ("out", "in", "both"):
            yield f'direction must be "out", "in" or "both", not {self.direction!r}'
        if self.superstep_direction and (self.direction != "both" or not self.send):
            yield 'superstep_direction requires send and direction="both"'
        if self.superstep_direction and (self.collect or self.connects or self.monotone):
            yield "superstep_direction cannot be combined with collect, connects or monotone"
        if (self.ask is None) != (self.answer is None):
            yield "give ask and answer together"
        if self.skip_inactive and not has_default:
            yield "skip_inactive=True requires default, the message of an active vertex without one"
        if self.simple and not self.collect:
            yield "simple=True requires collect; or load the graph with simplify=True"
        if self.collect and (has_default or self.tell or self.ask or self.connects or self.repeat):
            yield "collect cannot be combined with default, tell, ask, connects or repeat"
        if self.notice and not (self.collect and self.monotone):
            yield "notice requires collect and monotone=True"
        if self.priority and (self.collect or not self.monotone):
            yield "priority requires merge and monotone=True"
        if self.repeat and self.connects:
            yield "repeat cannot be combined with connects"
        reducers = [self.merge, *(reducer for _, reducer in self.aggregators.values())]
        if self.monotone and (has_default or "sum" in reducers or self.connects):
            yield (
                "monotone=True may apply a message twice, so it cannot be combined with "
                'merge="sum", a "sum" aggregator, default or connects'
            )
        if self.connects and self.direction != "both":
            yield f'connects requires direction="both", not {self.direction!r}'


def is_vector_type(declared: Any) -> bool:
    """Return whether a declared type has the form (element type, length)."""
    return (
        isinstance(declared, tuple)
        and len(declared) == 2
        and isinstance(declared[1], int | np.integer)
    )


def is_tuple_type(declared: Any) -> bool:
    """Return whether a declared message type is a tuple of types."""
    return isinstance(declared, tuple) and not is_vector_type(declared)


def is_vertex_type(declared: Any) -> bool:
    """Return whether a declared type is `Vertex`, or a vector of it."""
    return (declared[0] if is_vector_type(declared) else declared) is Vertex


def resolve_dtype(declared: Any, name: str) -> np.dtype:
    """Return the dtype of the declared type of the field `name`, or raise ProgramError.

    That of a vector is a subarray dtype.
    """
    if is_vector_type(declared):
        element, length = resolve_dtype(declared[0], name), int(declared[1])
        if element.shape or not 1 <= length <= MAX_VECTOR_LENGTH:
            raise ProgramError(
                f"the type of {name!r} is {declared!r}; a vector has from 1 to "
                f"{MAX_VECTOR_LENGTH} scalar elements"
            )
        if element.kind == "b":  # which Numba's records cannot hold
            raise ProgramError(
                f"the type of {name!r} is a vector of bool; use (np.uint8, {length})"
            )
        return np.dtype((element, (length,)))
    try:
        dtype = np.dtype(
            np.int64 if declared is Vertex else object if declared is None else declared
        )
    except TypeError, ValueError:
        dtype = np.dtype(object)
    if dtype.ndim == 1:
        return resolve_dtype((dtype.base, dtype.shape[0]), name)
    if dtype.kind not in "biuf" or dtype in (np.float16, np.longdouble):
        raise ProgramError(
            f"the type of {name!r} is {declared!r}; use float, int, bool, pregel.Vertex, a NumPy "
            "scalar type, or a vector type such as (np.float32, 16)"
        )
    return dtype


def build_record_type(fields: Mapping[str, np.dtype]) -> np.dtype:
    """Return an aligned structured dtype with at least one field."""
    return np.dtype(list(fields.items()) or [(PADDING_FIELD, np.dtype(np.uint8))], align=True)


def get_field_names(record_type: np.dtype) -> list[str]:
    """Return the fields that were passed to `build_record_type`."""
    return [name for name in record_type.names or () if name != PADDING_FIELD]


def check_signature(role: str, function: Any, parameter_names: str) -> None:
    """Raise ProgramError unless `function` is a plain function that accepts these parameters."""
    expected = f"{role}({parameter_names})"
    plain_function = getattr(function, "py_func", function)
    if not inspect.isfunction(plain_function):
        raise ProgramError(f"{expected} must be a plain function or a lambda, not {function!r}")
    code, names = plain_function.__code__, parameter_names.split()
    try:
        if (code.co_argcount, code.co_kwonlyargcount) != (len(names), 0):  # `signature` is slow
            inspect.signature(plain_function).bind(*names)
    except TypeError:
        raise ProgramError(
            f"{code.co_filename}:{code.co_firstlineno}: {role} is called as {expected}, but takes "
            f"{inspect.signature(plain_function)}"
        ) from None
