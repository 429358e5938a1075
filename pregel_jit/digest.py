"""A digest of everything that determines what a function compiles to.

Checkpoints and cost profiles store these digests, so the encoding must not change.
"""

import enum
import functools
import hashlib
import opcode
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# Their code changes only with their version, which is part of every cache key.
VERSIONED_PACKAGES = {"numba", "numpy", "llvmlite", *sys.stdlib_module_names}
_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes, slice, enum.Enum)


class UndigestibleError(TypeError):
    """A function reads an object whose contents cannot be inspected."""


def compute_digest(*values: object) -> str:
    """Return a hex digest of functions (code, constants, defaults, closures, globals) and data."""
    return hash_serialized(serialize_for_digest(values))


def serialize_for_digest(value: object) -> bytes:
    """Return the bytes that identify `value`. Raises UndigestibleError for an opaque object."""
    tokens = _iter_tokens(value, (), {})
    return b"\0".join([*(t if isinstance(t, bytes) else t.encode() for t in tokens), b""])


def hash_serialized(serialized: bytes) -> str:
    """Return the hex digest of the output of `serialize_for_digest`."""
    return hashlib.blake2b(serialized, digest_size=16).hexdigest()


def _iter_tokens(value: Any, names: tuple[str, ...], seen: dict[int, int]) -> Iterator[str | bytes]:
    """`names` are the attributes that the enclosing function may read from a module."""
    value = getattr(value, "py_func", None) or getattr(value, "_defn", value)  # jitted or intrinsic
    if isinstance(value, types.FunctionType) and hasattr(value, "source_digest"):
        yield f"{value.__name__} {value.source_digest}"  # which stands for all that it reads
    elif isinstance(value, (*_LITERALS, np.dtype)):
        yield repr(value)
    elif isinstance(value, np.ndarray | np.generic):
        yield from (repr(value.dtype), repr(value.shape), value.tobytes())
    elif isinstance(value, tuple | list):
        yield f"{type(value).__name__}{getattr(value, '_fields', '')}{len(value)}"
        for item in value:
            yield from _iter_tokens(item, names, seen)
    elif isinstance(value, dict):
        yield from _iter_tokens(list(value.items()), names, seen)
    elif isinstance(value, frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, repr((value.co_names, value.co_argcount)))
        yield from _iter_tokens(value.co_consts, (), seen)
    elif get_package_name(value) in VERSIONED_PACKAGES and hasattr(value, "__name__"):
        yield f"{get_package_name(value)}.{value.__name__}"
    elif isinstance(value, type) and issubclass(value, tuple | BaseException):
        yield f"{value.__module__}.{value.__qualname__}{getattr(value, '_fields', '')}"
    elif isinstance(value, enum.EnumType):
        yield repr(value.__members__)
    elif isinstance(value, types.ModuleType):
        # Modules can refer to each other, so each name is followed once.
        for name in sorted(vars(value).keys() & set(names)):
            yield name
            yield from _iter_tokens(vars(value)[name], tuple(set(names) - {name}), seen)
    elif id(value) in seen:
        yield f"again {seen[id(value)]}"
    elif isinstance(value, types.FunctionType):
        seen[id(value)] = len(seen)
        names = tuple(iter_referenced_names(value.__code__))
        loaded_globals = get_loaded_globals(value)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        keyword_defaults = (value.__kwdefaults__ or {}).items()  # none leaves the encoding as it is
        parts = value.__code__, value.__defaults__, cells, loaded_globals, *keyword_defaults
        yield from _iter_tokens(parts, names, seen)
    else:
        raise UndigestibleError(f"cannot digest {type(value).__name__}")


def iter_referenced_names(code: types.CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in the functions nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from iter_referenced_names(constant)


def get_loaded_globals(function: Callable[..., Any]) -> dict[str, object]:
    """Return the globals, but not the builtins, that `function` or a nested function loads."""
    scope = function.__globals__
    return {name: scope[name] for name in _get_global_names(function.__code__) if name in scope}


@functools.lru_cache(maxsize=1024)
def _get_global_names(code: types.CodeType) -> list[str]:
    # dis.get_instructions is too slow for the start of a small job.
    names, extension = [], 0
    for operation, argument in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if operation == opcode.opmap["LOAD_GLOBAL"]:
            names.append(code.co_names[(extension | argument) >> 1])
        extension = (extension | argument) << 8 if operation == opcode.EXTENDED_ARG else 0
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names + [name for inner in nested for name in _get_global_names(inner)]


def get_package_name(value: Any) -> str:
    """Return the top-level package that defines a module, function or class."""
    is_module = isinstance(value, types.ModuleType)
    module = value.__name__ if is_module else getattr(value, "__module__", None)
    return (module or "").partition(".")[0]
