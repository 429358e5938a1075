"""Binds a program to a graph's columns: what it reads, what is replicated, and how it executes."""

import dis
import enum
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from costmodel.traits import ProgramKind, ProgramTraits
from pregel.layout.csr import EdgeDirections
from pregel.program import (
    PYTHON_ROLES,
    Function,
    Program,
    build_record_type,
    get_field_names,
    resolve_dtype,
)
from pregel_jit.digest import UndigestibleError, compute_digest, iter_referenced_names
from pregel_jit.function_copy import copy_with_helpers, get_code_objects

VERTEX_ROLES = ("start", "send", "collect", "notice", "apply", "priority", "tell", "ask", "answer")


class ExecutionMode(enum.Enum):
    """How a program's edges are traversed. pregel.traversal has a class for each mode."""

    NO_EDGES = enum.auto()  # only direct messages
    DENSE = enum.auto()  # every vertex has a message in every superstep
    FRONTIER = enum.auto()  # switches between a dense and a sparse scan
    ALTERNATING = enum.auto()  # like those two, in a direction that each superstep chooses
    MONOTONE = enum.auto()  # also relaxes locally, and pulls
    CONTRACTION = enum.auto()  # scans a spanning forest instead of the edges
    COLLECT = enum.auto()  # delivers uncombined messages
    MONOTONE_COLLECT = enum.auto()  # also applies them at once

    @classmethod
    def resolve(cls, program: Program) -> ExecutionMode:
        if program.collect:
            return cls.MONOTONE_COLLECT if program.monotone else cls.COLLECT
        if program.connects:
            return cls.CONTRACTION
        if program.monotone:
            return cls.MONOTONE
        if not program.send:
            return cls.NO_EDGES
        if program.superstep_direction:
            return cls.ALTERNATING
        return cls.DENSE if program.applies_to_all else cls.FRONTIER

    @property
    def needs_receiver_layout(self) -> bool:
        """Whether all edges into a vertex must be at its master, whatever the partitioner."""
        return self in (ExecutionMode.COLLECT, ExecutionMode.MONOTONE_COLLECT)


# For each mode: its class in the cost model, and its index entries per edge and direction.
_COST_CLASSES: dict[ExecutionMode, tuple[ProgramKind, int]] = {
    ExecutionMode.NO_EDGES: ("frontier", 0),
    ExecutionMode.DENSE: ("dense", 0),
    ExecutionMode.FRONTIER: ("frontier", 1),
    ExecutionMode.ALTERNATING: ("frontier", 1),
    ExecutionMode.MONOTONE: ("monotone", 1),
    ExecutionMode.CONTRACTION: ("contracting", 0),
    ExecutionMode.COLLECT: ("collecting", 3),
    ExecutionMode.MONOTONE_COLLECT: ("collecting", 3),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class BoundProgram:
    """Everything that determines a program's kernels. It is sent to the workers."""

    program: Program  # with private copies of its functions and of the arrays that they capture
    digest: str  # of the compiled form, or a random name if the code cannot be digested
    mode: ExecutionMode
    directions: EdgeDirections
    state_type: np.dtype  # of a master: the declared fields, and the vertex columns that are read
    replica_type: np.dtype  # of a replica: only the fields that `send` reads
    edge_types: dict[str, np.dtype]  # of the edge columns that are read
    input_fields: tuple[str, ...]  # the fields that are initialized from a vertex column
    reads_forward: bool  # whether `send` reads `edge.forward`
    reads_inactive: bool  # whether `send` can read an inactive vertex
    debug: bool

    @property
    def can_share_state(self) -> bool:
        """Whether a master's state can be its replica: `send` reads it all, and only as applied."""
        is_synchronous = self.mode in (ExecutionMode.DENSE, ExecutionMode.FRONTIER)
        return is_synchronous and self.state_type == self.replica_type and not self.reads_inactive

    @property
    def can_pull(self) -> bool:
        has_few_states = not (self.edge_types or self.program.has_vector_message)
        return self.mode is ExecutionMode.MONOTONE and has_few_states and not self.debug

    @property
    def vector_field_names(self) -> frozenset[str]:
        """The names of the vectors in a vertex, an edge, `run` and its aggregators."""
        run_type = self.program.run_type
        records = self.state_type, run_type, run_type["totals"]
        return frozenset(
            [name for record in records for name in get_field_names(record) if record[name].shape]
            + [name for name, dtype in self.edge_types.items() if dtype.names]
        )

    @property
    def uses_vectors(self) -> bool:
        return bool(self.vector_field_names) or self.program.has_vector_message

    @property
    def receiver_edge_types(self) -> dict[str, np.dtype]:
        """The edge columns of a layout by receiver, which must record each edge's direction."""
        return self.edge_types | ({"forward": np.dtype(bool)} if self.reads_forward else {})

    @cached_property
    def traits(self) -> ProgramTraits:
        """What the program's cost depends on, apart from its code."""
        kind, index_entries = _COST_CLASSES[self.mode]
        message_bytes = self.program.message_type.itemsize
        return ProgramTraits(
            kind=kind,
            forward=self.directions.forward,
            backward=self.directions.backward,
            reads_inactive=self.reads_inactive,
            can_pull=self.can_pull,
            update_bytes=self.replica_type.itemsize,
            message_bytes=message_bytes,
            replica_bytes=2 * (self.replica_type.itemsize + message_bytes),
            master_bytes=self.state_type.itemsize,
            index_entries_per_edge=index_entries * len(self.directions.passes),
        )


def bind_program(
    program: Program,
    vertex_types: Mapping[str, np.dtype],
    edge_types: Mapping[str, np.dtype],
    directed: bool,
    debug: bool = False,
) -> BoundProgram:
    """Specialize `program` to a graph that has these vertex and edge columns."""
    functions = program.functions
    names_by_role = {role: _get_referenced_names(function) for role, function in functions.items()}

    def get_names(*roles: str) -> set[str]:
        return set().union(*(names_by_role.get(role, ()) for role in roles))

    def select(types: Mapping[str, np.dtype], names: set[str]) -> dict[str, np.dtype]:
        return {name: dtype for name, dtype in types.items() if name in names}

    fields = select(vertex_types, get_names(*VERTEX_ROLES)) | program.state_types
    fields = dict(sorted(fields.items(), key=lambda item: -item[1].itemsize))  # minimizes padding
    for name, dtype in fields.items():
        resolve_dtype(dtype, name)  # rejects a vertex column whose vectors are too long
    state_type = build_record_type(fields)
    replica_type = build_record_type(select(fields, get_names("send")))
    edge_types = select(edge_types, get_names("send", "connects"))
    reads_forward = "forward" in get_names("send")
    reads_inactive = bool(program.collect or (program.send and _uses_argument(program.send, 1)))
    # Cost profiles store this digest for users' programs, so its inputs and their keys are fixed.
    digest = digest_functions(
        {role: function for role, function in functions.items() if role not in PYTHON_ROLES},
        isinstance(program.merge, str) and program.merge,
        (program.message_type, program.run_type, program.default, program.monotone),
        {
            "state_type": state_type,
            "shipped_type": replica_type,
            "edge_types": edge_types,
            "reads_forward": reads_forward,
            "reads_inactive": reads_inactive,
            "debug": debug,
        }
        | ({"skip_inactive": True} if program.skip_inactive else {}),
    )
    copies = {  # plain Python shares its arrays with the caller, who may be inspecting them
        role: copy_with_helpers(
            f, f"{role}_{digest}", copy_arrays=not debug and role not in PYTHON_ROLES
        )
        for role, f in functions.items()
    }
    return BoundProgram(
        program=replace(program, **copies),  # type: ignore[arg-type]
        digest=digest,
        mode=ExecutionMode.resolve(program),
        directions=EdgeDirections.resolve(program.direction, directed),
        state_type=state_type,
        replica_type=replica_type,
        edge_types=edge_types,
        input_fields=tuple(name for name in fields if name in vertex_types),
        reads_forward=reads_forward,
        reads_inactive=reads_inactive,
        debug=debug,
    )


def make_synchronous(program: Program) -> Program:
    """Return a program with the same final result, in which a message travels one hop a superstep.

    Local relaxation and contraction travel further, by a distance that depends on the layout.
    """
    send, connects = program.send, program.connects
    if send and connects:

        def send_if_connected(sender: Any, receiver: Any, edge: Any, run: Any) -> Any:
            return send(sender, receiver, edge, run) if connects(edge, run) else None

        return replace(program, send=send_if_connected, connects=None)
    if program.monotone:
        return replace(program, monotone=False, priority=None, notice=None)
    return program


def digest_functions(functions: Mapping[str, Function], *values: object) -> str:
    """Return a digest of what `functions` compile to and of `values`, or else a random name."""
    # A compiled `raise` contains its file and line.
    raise_locations = [
        (code.co_filename, code.co_firstlineno, code.co_linetable)
        for function in functions.values()
        for code in get_code_objects(function)
        if dis.opmap["RAISE_VARARGS"] in code.co_code[::2]
    ]
    try:
        return compute_digest(functions, raise_locations, values)
    except UndigestibleError:
        return uuid.uuid4().hex


def _get_referenced_names(function: Function) -> set[str]:
    """Return a superset of the attributes that `function` and its helpers read."""
    code_objects = get_code_objects(function)
    subscripts = {c for code in code_objects for c in code.co_consts if isinstance(c, str)}
    return subscripts.union(*map(iter_referenced_names, code_objects))


def _uses_argument(function: Function, position: int) -> bool:
    code = getattr(function, "py_func", function).__code__
    if position >= code.co_argcount:
        return True
    name = code.co_varnames[position]
    return any(
        name in (operand if isinstance(operand := instruction.argval, tuple) else (operand,))
        for instruction in dis.get_instructions(code)
    )
