"""Copies plain functions with their helpers, for compiling and for sending to other processes."""

import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pregel_jit.digest import (
    VERSIONED_PACKAGES,
    get_loaded_globals,
    get_package_name,
    iter_referenced_names,
)

type Function = Callable[..., Any]


def copy_with_helpers(
    function: Function,
    suffix: str,
    wrap: Callable[[Function], Function] = lambda function: function,
    overrides: Mapping[str, object] | None = None,
    *,
    copy_arrays: bool = False,
    copies: dict[Function, Function] | None = None,
) -> Function:
    """Copy `function` and the plain functions that it calls, and pass each through `wrap`.

    Parameters
    ----------
    suffix
        Appended to the name of each copy. Compiled code is linked by name, so two lambdas would
        otherwise collide. A renamed function is also pickled by value, so it reaches nodes that
        lack its module.
    overrides
        Further globals of each copy, which are not copied.
    copy_arrays
        Also copy the captured arrays. Numba compiles in the address of a large array, so a later
        write to the original would change a kernel that is cached under the old contents.
    copies
        Receives the copy of each function.
    """
    function = getattr(function, "py_func", function)
    copies = {} if copies is None else copies
    if function in copies:
        return copies[function]
    scope = {"__name__": function.__module__, "__builtins__": __builtins__}
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    copy = types.FunctionType(function.__code__, scope, closure=cells)
    names = set(iter_referenced_names(function.__code__)) if copy_arrays else set()

    def copy_value(value: object) -> object:
        plain = getattr(value, "py_func", value)
        is_function = isinstance(plain, types.FunctionType)
        if is_function and get_package_name(plain) not in VERSIONED_PACKAGES:
            return copy_with_helpers(
                plain,  # type: ignore[arg-type]
                suffix,
                wrap,
                overrides,
                copy_arrays=copy_arrays,
                copies=copies,
            )
        return _copy_arrays(value, names) if copy_arrays else value

    # Numba reads the defaults when it wraps a function.
    copy.__defaults__ = function.__defaults__ and tuple(map(copy_value, function.__defaults__))
    copy.__kwdefaults__ = {k: copy_value(v) for k, v in (function.__kwdefaults__ or {}).items()}
    copy.__qualname__ = f"{function.__name__.strip('<>')}_{len(copies)}_{suffix}"
    copies[function] = wrap(copy)
    scope.update({name: copy_value(value) for name, value in get_loaded_globals(function).items()})
    scope.update(overrides or {})
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = copy_value(original.cell_contents)
    return copies[function]


def get_code_objects(function: Function) -> list[types.CodeType]:
    """Return the code of `function`, and of the plain functions that it calls."""
    copies: dict[Function, Function] = {}
    copy_with_helpers(function, "", copies=copies)
    return [original.__code__ for original in copies]


def _copy_arrays(value: Any, attribute_names: set[str]) -> Any:
    """Copy the arrays in `value`, including tuple items and these attributes of a user's module."""
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if isinstance(value, tuple):
        items = [_copy_arrays(item, attribute_names) for item in value]
        return getattr(type(value), "_make", tuple)(items)
    if isinstance(value, types.ModuleType) and get_package_name(value) not in VERSIONED_PACKAGES:
        module = types.ModuleType(value.__name__)
        vars(module).update(vars(value))
        for name in vars(value).keys() & attribute_names:
            vars(module)[name] = _copy_arrays(vars(value)[name], attribute_names - {name})
        return module
    return value
