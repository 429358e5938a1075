"""LLVM operations that kernels need for speed, and that Python cannot express."""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

CACHE_LINE_BYTES = 64

type Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]


@intrinsic
def prefetch(typing_context: object, array: types.Array, index: types.Integer) -> Intrinsic:
    """Start loading the element at the flat `index` of a contiguous array. Never faults."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        itemsize = context.get_abi_sizeof(data.type.pointee)
        flag = cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for offset in range(0, itemsize, CACHE_LINE_BYTES):
            line = builder.gep(address, [cgutils.intp_t(offset)])
            builder.call(hint, [line, flag(0), flag(3), flag(1)])  # read, keep, data

    return types.void(array, types.int64), emit_code


@intrinsic
def count_leading_zeros(typing_context: object, word: types.Integer) -> Intrinsic:
    """Return the number of zero bits above the highest set bit of a uint64."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        return builder.ctlz(args[0], cgutils.false_bit)

    return types.uint64(types.uint64), emit_code


@intrinsic
def copy_to_stack(typing_context: object, record: types.Record) -> Intrinsic:
    """Return a copy of `record` that aliases no array, so its fields can stay in registers."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        copy = cgutils.alloca_once(builder, args[0].type.pointee)
        copy.align = 8
        cgutils.raw_memcpy(builder, copy, args[0], cgutils.intp_t(1), record.size)
        return copy

    return record(record), emit_code


@intrinsic
def copy_record(typing_context: object, target: types.Record, source: types.Record) -> Intrinsic:
    """Overwrite the record `target` with `source`."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> None:
        cgutils.raw_memcpy(builder, args[0], args[1], cgutils.intp_t(1), source.size)

    return types.void(target, source), emit_code
