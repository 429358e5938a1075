"""Lets kernel templates and users' functions run as plain Python, for `debug=True` and `halt`."""

from typing import Any

import numpy as np

from pregel.errors import ProgramError
from pregel.program import Function, Program, get_field_names, is_tuple_type

PYTHON_INTRINSICS: dict[str, Function] = {
    "copy_to_stack": lambda record: record,
    "copy_record": lambda target, source: None,
    "count_leading_zeros": lambda word: 64 - int(word).bit_length(),
    "prefetch": lambda array, index: None,
}


class _FieldCopy(np.ndarray):
    """The value of a vector field. As in compiled code, setting an element also sets the field."""

    field: np.ndarray | None = None

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        if self.field is not None:
            self.field[index] = value

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


class RecordView:
    """A NumPy record whose fields are attributes, as they are in compiled code."""

    def __init__(self, record: np.void) -> None:
        object.__setattr__(self, "_record", record)

    def __getattr__(self, name: str) -> Any:
        value = self._record[self._check_field(name)]
        if isinstance(value, np.ndarray):
            copy = value.copy().view(_FieldCopy)
            copy.field = value
            return copy
        return RecordView(value) if isinstance(value, np.void) else value

    def __setattr__(self, name: str, value: Any) -> None:
        self._record[self._check_field(name)] = value

    __getitem__, __setitem__ = __getattr__, __setattr__

    def __repr__(self) -> str:
        fields = (f"{name}={self[name]}" for name in get_field_names(self._record.dtype))
        return f"({', '.join(fields)})"

    def _check_field(self, name: str) -> str:
        if name not in self._record.dtype.fields:
            raise AttributeError(f"there is no field {name!r} in {self}")
        return name


def get_record(view: RecordView) -> np.void:
    return view._record


class _RecordArrayView:
    """A structured array whose elements are `RecordView`s."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: int | slice | str) -> RecordView | _RecordArrayView | np.ndarray:
        if isinstance(index, str):
            return self._array[index]
        if isinstance(index, slice):
            return _RecordArrayView(self._array[index])
        return RecordView(self._array[index])


def wrap_record_arguments(template: Function) -> Function:
    """Return a function that calls `template` with views of its structured array arguments."""
    return lambda *arguments: template(*map(_wrap_records, arguments))


def check_message_shapes(role: str, function: Function, program: Program) -> Function:
    """Return `function` with a check of its messages, which NumPy would otherwise broadcast."""
    expected = [part.shape for part in program.message_parts]

    def call_and_check(*arguments: Any) -> Any:
        if (result := function(*arguments)) is None:
            return None
        message = result[1] if role == "tell" else result
        shapes = list(map(np.shape, message if is_tuple_type(program.message) else [message]))
        if shapes != expected:
            code = function.__code__
            raise ProgramError(
                f"{code.co_filename}:{code.co_firstlineno}: {role} must return a message with the "
                f"shapes {expected}, but returns {shapes}"
            )
        return result

    return call_and_check


def _wrap_records(value: object) -> object:
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_wrap_records, value))
    return _RecordArrayView(value) if isinstance(value, np.ndarray) and value.dtype.names else value
