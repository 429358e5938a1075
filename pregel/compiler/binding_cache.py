"""Reuses a bound program for as long as nothing that it was made from can have changed.

Binding digests and copies every function, which costs more than a small run. An immutable object
is known by its identity. A program that reaches any mutable one, such as an array, is bound again.
"""

import dataclasses
import dis
import enum
import functools
import types
from collections.abc import Iterable, Mapping

import numpy as np

from pregel.compiler.binding import BoundProgram, bind_program
from pregel.program import Program
from pregel_jit.digest import VERSIONED_PACKAGES, get_loaded_globals, get_package_name

_MAX_CACHED_BINDINGS = 64
_IMMUTABLE_TYPES = (types.NoneType, str, bytes, int, float, np.number, np.bool, np.dtype, enum.Enum)
_ASSIGNMENT_OPCODES = {
    dis.opmap[name] for name in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF")
}
_PROGRAM_FIELDS = tuple(field.name for field in dataclasses.fields(Program))

# An entry keeps its dependencies alive, so that the identities in its key stay theirs.
_bindings: dict[tuple[object, ...], tuple[BoundProgram, list[object]]] = {}


def get_bound_program(
    program: Program,
    vertex_types: Mapping[str, np.dtype],
    edge_types: Mapping[str, np.dtype],
    directed: bool,
    debug: bool,
) -> BoundProgram:
    """Return the result of `bind_program`, which is the same object for unchanged arguments."""
    arguments = program, vertex_types, edge_types, directed, debug
    dependencies: list[object] = []
    declarations = [getattr(program, name) for name in _PROGRAM_FIELDS]
    if debug or not _list_dependencies(declarations, dependencies, set(), is_captured=False):
        return bind_program(*arguments)
    identities = [value if type(value) is str else id(value) for value in dependencies]
    key = tuple(vertex_types.items()), tuple(edge_types.items()), directed, *identities
    entry = _bindings.pop(key, None) or (bind_program(*arguments), dependencies)
    _bindings[key] = entry  # least recently used first
    for evicted in list(_bindings)[:-_MAX_CACHED_BINDINGS]:
        _bindings.pop(evicted, None)
    return entry[0]


def _list_dependencies(
    values: Iterable[object], found: list[object], visited: set[object], *, is_captured: bool
) -> bool:
    """Append `values` and all that they reach to `found`. Return False if any of it is mutable.

    A list or dict of a declaration is compared by its items. One that a function captures is not,
    since `halt` may be writing to it.
    """
    for value in values:
        if isinstance(value, _IMMUTABLE_TYPES):
            found.append(value)
        elif type(value) is tuple or (not is_captured and isinstance(value, list | dict)):
            items = [*value, *value.values()] if isinstance(value, dict) else value
            found.append(str(len(items)))
            if not _list_dependencies(items, found, visited, is_captured=is_captured):
                return False
        elif isinstance(function := getattr(value, "py_func", value), types.FunctionType):
            found += function, function.__code__
            if function in visited or get_package_name(function) in VERSIONED_PACKAGES:
                continue
            visited.add(function)
            captured = (
                function.__defaults__,
                *(function.__kwdefaults__ or {}).items(),
                *[cell.cell_contents for cell in function.__closure__ or ()],
                *get_loaded_globals(function).items(),
            )
            if _assigns_outer_names(function.__code__) or not _list_dependencies(
                captured, found, visited, is_captured=True
            ):
                return False
        elif _is_constant_name(value) or (not is_captured and isinstance(value, type)):
            found.append(value)
        else:
            return False
    return True


def _is_constant_name(value: object) -> bool:
    """Return whether `value` is a library's module or function, or an exception class."""
    if isinstance(value, type) and issubclass(value, BaseException):
        return True
    return hasattr(value, "__name__") and get_package_name(value) in VERSIONED_PACKAGES


@functools.lru_cache(maxsize=1024)
def _assigns_outer_names(code: types.CodeType) -> bool:
    """Return whether `code` may assign a global or a cell, which its copy would remember."""
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return not _ASSIGNMENT_OPCODES.isdisjoint(code.co_code[::2]) or any(
        map(_assigns_outer_names, nested)
    )
