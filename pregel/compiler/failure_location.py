"""Records which vertices a user's function was called with when it raised.

Compiled code returns a status from each call, and branches on it anyway. They are recorded in that
branch, so a call that succeeds costs nothing more.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from pregel.compiler.debug import RecordView, get_record
from pregel_jit.intrinsics import Intrinsic

_thread_state = threading.local()


def record_failure(*addresses: int) -> None:
    """Remember the record arguments of this thread's failed call, for `take_failed_rows`."""
    _thread_state.addresses = addresses


def take_failed_rows(arrays: tuple[np.ndarray, ...]) -> list[int]:
    """Return the row, in one of `arrays`, of each argument of this thread's failed call."""
    rows = []
    for address in vars(_thread_state).pop("addresses", ()):
        for array in arrays:
            if 0 <= (offset := address - array.ctypes.data) < array.nbytes:
                rows.append(offset // array.itemsize)
                break  # the arrays may share memory
    return rows


def call_in_python(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """The form of `call_compiled` for `debug=True`."""
    try:
        return function(*arguments)
    except Exception:
        records = [get_record(value) for value in arguments if isinstance(value, RecordView)]
        record_failure(*(np.frombuffer(record, np.uint8).ctypes.data for record in records))
        raise


@intrinsic
def call_compiled(
    typing_context: Context, function: types.Dispatcher, arguments: types.BaseTuple
) -> Intrinsic:
    """Return `function(*arguments)`. If it raises, pass its records to `record_failure` first."""
    call = typing_context.resolve_function_type(function, tuple(arguments), {})

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        compiled = function.dispatcher.overloads[call.args]
        context.add_linking_libs([compiled.library])
        pairs = list(zip(cgutils.unpack_tuple(builder, args[1]), arguments, strict=True))
        values = [
            context.cast(builder, *pair, to) for pair, to in zip(pairs, call.args, strict=False)
        ]
        values += [None] * (len(call.args) - len(values))  # parameters that keep their defaults
        status, result = context.call_internal_no_propagate(builder, compiled.fndesc, call, values)
        with cgutils.if_unlikely(builder, status.is_error):
            python = context.get_python_api(builder)
            gil = python.gil_ensure()
            addresses = [
                python.long_from_ssize_t(builder.ptrtoint(value, cgutils.intp_t))
                for value, type_ in pairs[:-1]  # if `run` escaped, it would leave the registers
                if isinstance(type_, types.Record)
            ]
            module = python.import_module(context.insert_const_string(builder.module, __name__))
            returned = python.call_method(module, "record_failure", addresses)
            for reference in (returned, module, *addresses):
                python.decref(reference)
            python.gil_release(gil)
            context.call_conv.return_status_propagate(builder, status)
        return imputils.fix_returning_optional(context, builder, call, status, result)

    return call.return_type(function, arguments), emit_code
