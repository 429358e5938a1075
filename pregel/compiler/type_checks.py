"""Compiles each user function alone, to report type errors at the user's file and line."""

import dis
import re
from pathlib import Path

import numba
from numba.core import ir, types
from numba.core.annotations.type_annotations import TypeAnnotation
from numba.core.dispatcher import Dispatcher

from pregel.compiler.binding import BoundProgram
from pregel.compiler.codegen import (
    KernelSet,
    build_edge_class,
    to_numba_message_type,
    to_numba_type,
)
from pregel.compiler.runtime_errors import VECTOR_ERROR_PREFIX
from pregel.errors import ProgramError
from pregel_jit.function_copy import get_code_objects

_MUTATING_ROLES = "start", "collect", "notice", "apply"
_OPTIONAL_RESULT_ROLES = "send", "tell", "ask"


def check_program_types(bound: BoundProgram, kernels: KernelSet) -> None:
    """Raise ProgramError for code that Numba rejects, or would silently truncate."""
    program = bound.program
    message = to_numba_message_type(program)
    messages = numba.from_dtype(program.message_type)[::1]
    if program.has_vector_message:
        messages = numba.from_dtype(program.message_parts[0].base)[:, :]
    vertex, replica, run = map(
        numba.from_dtype, (bound.state_type, bound.replica_type, program.run_type)
    )
    edge_values = [to_numba_type(t[0] if t.names else t) for t in bound.edge_types.values()]
    edge_values += [types.float64] * ("weight" not in bound.edge_types)
    edge = types.BaseTuple.from_types([types.boolean, *edge_values], build_edge_class(bound))
    is_active = types.boolean, "True or False, for whether the vertex is active"
    must_collect = types.boolean, "True or False, for whether the vertex must collect"
    addressed = types.Tuple([types.int64, message]), "a vertex number and a message"
    a_message = message, f"a message of type {message}"
    signatures = {
        "start": ((vertex, run), is_active),
        "send": ((replica, replica, edge, run), a_message),
        "merge": ((message, message), a_message),
        "collect": ((vertex, messages, run), a_message),
        "apply": ((vertex, message, run), is_active),
        "notice": ((vertex, replica, replica, run), must_collect),
        "priority": ((vertex, run), (types.float64, "a number")),
        "tell": ((vertex, run), addressed),
        "ask": ((vertex, run), (types.int64, "a vertex number")),
        "answer": ((vertex, run), a_message),
        "connects": ((edge, run), (types.boolean, "True or False")),
    }
    for role, (argument_types, (return_type, description)) in signatures.items():
        if role in kernels.functions:
            check_function_types(
                role, kernels.functions[role], argument_types, return_type, description
            )


def check_function_types(
    role: str,
    function: Dispatcher,
    argument_types: tuple[types.Type, ...],
    return_type: types.Type,
    return_description: str,
) -> None:
    """Compile `function`, and raise ProgramError if that fails or if a value would be truncated."""
    code = function.py_func.__code__
    location = f"{code.co_filename}:{code.co_firstlineno}"
    if (omitted_count := code.co_argcount - len(argument_types)) > 0:
        argument_types += tuple(map(types.Omitted, function.py_func.__defaults__[-omitted_count:]))
    try:
        function.compile(argument_types)
    except KeyError as error:  # all that Numba reports for an unknown field of a record
        raise ProgramError(
            _describe_unknown_field(role, location, function, error.args[0])
        ) from None
    except Exception as error:  # whatever stops the compiler is in the user's function
        raise ProgramError(_describe_compile_error(role, location, function, error)) from None
    returned = function.overloads[argument_types].signature.return_type
    may_be_none = role in _OPTIONAL_RESULT_ROLES
    if may_be_none and isinstance(returned, types.NoneType):
        raise ProgramError(f"{location}: {role} always returns None; is a `return` missing?")
    is_optional = isinstance(returned, types.Optional)
    if not _is_assignable(returned.type if is_optional and may_be_none else returned, return_type):
        actual = f"{returned.type} or None" if is_optional else types.unliteral(returned)
        expected = return_description + ", or None" * may_be_none
        raise ProgramError(f"{location}: {role} must return {expected}, but returns {actual}")
    for helper in _find_dispatchers(function, set()):
        for compiled in helper.overloads.values():
            _check_assignments(role, compiled.type_annotation)


def _find_dispatchers(function: Dispatcher, visited: set[Dispatcher]) -> set[Dispatcher]:
    """Add `function` and the compiled helpers that it reaches to `visited`, and return that."""
    visited.add(function)
    cells = [cell.cell_contents for cell in function.py_func.__closure__ or ()]
    for value in (*function.py_func.__globals__.values(), *cells):
        if isinstance(value, Dispatcher) and value not in visited:
            _find_dispatchers(value, visited)
    return visited


def _describe_unknown_field(role: str, location: str, function: Dispatcher, name: str) -> str:
    accesses = (
        f"{code.co_filename}:{instruction.line_number}"
        for code in get_code_objects(function)
        for instruction in dis.get_instructions(code)
        if instruction.argval == name and instruction.opname.endswith("_ATTR")
    )
    return (
        f"{next(accesses, location)}: {role} cannot be compiled: there is no field {name!r}; "
        "declare it in the program, or load it as a vertex column"
    )


def _describe_compile_error(
    role: str, location: str, function: Dispatcher, error: Exception
) -> str:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    files = {Path(c.co_filename).resolve(): c.co_filename for c in get_code_objects(function)}
    for path, line_number in re.findall(r'File "([^"]+)", line (\d+)', text):  # innermost first
        if file := files.get(Path(path).resolve()):
            location = f"{file}:{line_number}"
            break
    if match := re.search(f"{VECTOR_ERROR_PREFIX}(.*)", text):
        return f"{location}: {role} cannot be compiled: {match[1]}"
    if match := re.search(r"Field '(\w+)' was not found", text):
        reason = f"there is no field {match[1]!r}; declare it in the program"
    elif match := re.search(r"Unknown attribute '(\w+)' of type Edge", text):
        reason = f"edges have no column {match[1]!r}; load it with edge_values="
    else:
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        lines = [line for line in lines if not line.startswith("Failed in nopython mode")]
        reason = re.sub(r"Record\(.*?;\d+;(True|False)\)", "record", (lines or [repr(error)])[0])
        if reason.startswith("No implementation") and len(lines) > 1:
            reason = f"there is no compiled form of {lines[1].lstrip('> ')}"
    remedy = "debug=True runs it as plain Python"
    return f"{location}: {role} cannot be compiled: {reason[:200]} ({remedy})"


def _check_assignments(role: str, annotation: TypeAnnotation) -> None:
    """Raise ProgramError if a field is set by a read-only role, or to a value of a wider kind."""
    for block in annotation.blocks.values():
        for statement in block.find_insts((ir.SetAttr, ir.SetItem, ir.StaticSetItem)):
            target = annotation.typemap[statement.target.name]
            value = annotation.typemap[statement.value.name]
            if isinstance(statement, ir.SetAttr) and isinstance(target, types.Record):
                name, declared = repr(statement.attr), target.typeof(statement.attr)
            elif isinstance(target, types.NestedArray):
                name, declared = "an element of a field", target.dtype
                value = getattr(value, "dtype", value)
            else:
                continue
            prefix = f"{statement.loc.filename}:{statement.loc.line}: {role} sets {name}"
            if role not in _MUTATING_ROLES:
                raise ProgramError(f"{prefix}; set fields in start or apply")
            if value != declared and not _is_assignable(value, declared):
                raise ProgramError(
                    f"{prefix}, which is {declared}, to a {types.unliteral(value)}; declare "
                    "another type, or convert the value"
                )


def _is_array_1d(value: types.Type) -> bool:
    return isinstance(value, types.Array) and value.ndim == 1


def _is_assignable(value: types.Type, target: types.Type) -> bool:
    """Return whether a value keeps its kind when stored, unlike a float in an integer field."""
    if isinstance(target, types.BaseTuple):
        has_same_length = isinstance(value, types.BaseTuple) and len(value) == len(target)
        return has_same_length and all(map(_is_assignable, value, target, strict=True))
    if hasattr(target, "dtype"):  # a vector; the length of an array is checked when it is converted
        length = getattr(target, "length", None)
        has_same_length = getattr(value, "length", length if _is_array_1d(value) else 0) == length
        return has_same_length and _is_assignable(value.dtype, target.dtype)
    kinds = types.Boolean, types.Integer, types.Float
    widest = next(index for index, kind in enumerate(kinds) if isinstance(target, kind))
    return isinstance(value, kinds[: widest + 1])
