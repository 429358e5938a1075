"""Operators, NumPy's universal functions and `np.where` on vectors."""

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin
from numba.np.numpy_support import as_dtype
from numba.np.ufunc_db import get_ufuncs

from pregel.compiler.vectors.value_type import (
    SCALAR_TYPES,
    VectorType,
    emit_conversion,
    emit_spill,
    get_common_length,
    is_numeric_array,
    reject_vector_use,
)

_ARITHMETIC_OPERATORS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
_OTHER_OPERATORS: dict[Callable[..., Any], np.ufunc] = {
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater,
    operator.ge: np.greater_equal, operator.eq: np.equal, operator.ne: np.not_equal,
    operator.neg: np.negative, operator.pos: np.positive, operator.invert: np.invert,
    abs: np.absolute,
}  # fmt: skip
_COMPARISONS = {
    np.less: "<", np.less_equal: "<=", np.greater: ">", np.greater_equal: ">=", np.equal: "==",
    np.not_equal: "!=",
}  # fmt: skip
# For each ufunc and kinds of operands: a method of the IR builder, or the name of an intrinsic.
_INSTRUCTIONS = {
    np.add: {"f": "fadd", "iu": "add", "b": "or_"},
    np.subtract: {"f": "fsub", "iu": "sub"},
    np.multiply: {"f": "fmul", "iub": "mul"},
    np.divide: {"f": "fdiv"},
    np.negative: {"f": "fneg"},
    np.bitwise_and: {"iub": "and_"},
    np.bitwise_or: {"iub": "or_"},
    np.bitwise_xor: {"iub": "xor"},
    np.minimum: {"f": "llvm.minimum", "i": "llvm.smin", "ub": "llvm.umin"},
    np.maximum: {"f": "llvm.maximum", "i": "llvm.smax", "ub": "llvm.umax"},
    np.absolute: {"f": "llvm.fabs"},
    np.rint: {"f": "llvm.roundeven"},
    np.sqrt: {"f": "llvm.sqrt"},
}
_OPERAND_CLASSES = VectorType, types.Number, types.Boolean, types.Array


def call_vector_intrinsic(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, args: list[ir.Value], **options: Any
) -> ir.Value:
    """Call the LLVM intrinsic `name`, which is overloaded on the type of its last argument."""
    vector = args[-1].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(result_type, [argument.type for argument in args]),
        f"{name}.v{vector.count}{vector.element.intrinsic_name}",
    )
    return builder.call(function, args, **options)


def _get_promotion_types(operands: tuple[types.Type, ...]) -> list[Any]:
    """Return each operand's dtype, or `int` or `float` for a scalar that takes the vectors' type.

    Compiled code cannot tell a Python float from a float64, so no float widens a vector. An integer
    does, unless it is a constant that fits.
    """
    dtypes = [as_dtype(o.dtype) for o in operands if not isinstance(o, SCALAR_TYPES)]
    common = np.result_type(*dtypes or [np.float64])

    def get_type(operand: types.Type) -> Any:
        if not isinstance(operand, SCALAR_TYPES):
            return as_dtype(operand.dtype)
        if dtypes and isinstance(operand, types.Float):
            return float
        if dtypes and isinstance(operand, types.Integer) and common.kind == "f":
            return int
        if isinstance(operand, types.IntegerLiteral) and common.kind in "iu":
            limits = np.iinfo(common)
            if limits.min <= operand.literal_value <= limits.max:
                return int
        return as_dtype(types.unliteral(operand))

    return list(map(get_type, operands))


def _resolve_loop(function: Any, operands: tuple[types.Type, ...]) -> list[VectorType]:
    """Return the types to which the operands are converted, and then the type of the result."""
    length = get_common_length(*operands)
    if function is np.where:
        branches = _get_promotion_types(operands[1:])
        common = np.result_type(*(t if isinstance(t, np.dtype) else t(0) for t in branches))
        dtypes = [np.dtype(bool), common, common, common]
    else:
        try:
            dtypes = function.resolve_dtypes((*_get_promotion_types(operands), None))
        except TypeError:
            names = " and ".join(str(types.unliteral(operand)) for operand in operands)
            reject_vector_use(f"np.{function.__name__} is not defined for {names}")
    dtypes = [np.dtype(np.float32) if dtype == np.float16 else dtype for dtype in dtypes]
    return [VectorType(numba.from_dtype(dtype), length) for dtype in dtypes]


def _emit_function(
    function: Any,
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    args: list[ir.Value],
) -> ir.Value:
    *inputs, output = _resolve_loop(function, signature.args)
    values = list(
        map(partial(emit_conversion, context, builder), args, signature.args, inputs, strict=True)
    )
    kind, result_type = as_dtype(inputs[0].dtype).kind, context.get_value_type(output)
    if function is np.where:
        mask = builder.icmp_unsigned("!=", values[0], values[0].type(None))
        return builder.select(mask, *values[1:])
    if function in _COMPARISONS and inputs[0] == inputs[1]:
        compare = builder.icmp_signed if kind == "i" else builder.icmp_unsigned
        if kind == "f":
            compare = builder.fcmp_unordered if function is np.not_equal else builder.fcmp_ordered
        return builder.zext(compare(_COMPARISONS[function], *values), result_type)
    for kinds, name in _INSTRUCTIONS.get(function, {}).items():
        if kind in kinds and name.startswith("llvm."):
            return call_vector_intrinsic(builder, name, result_type, values)
        if kind in kinds:
            return getattr(builder, name)(*values)
    return _emit_element_loop(function, context, builder, values, inputs, output)


def _emit_element_loop(
    ufunc: np.ufunc,
    context: BaseContext,
    builder: ir.IRBuilder,
    values: list[ir.Value],
    inputs: list[VectorType],
    output: VectorType,
) -> ir.Value:
    """Apply Numba's scalar form of `ufunc` to each element."""
    scalar_function = context.get_function(
        ufunc,
        output.dtype(*(vector.dtype for vector in inputs)),
    )
    result_type = context.get_value_type(output)
    *sources, target = (emit_spill(builder, value) for value in (*values, result_type(None)))
    with cgutils.for_range(builder, cgutils.intp_t(output.length)) as loop:
        elements = [
            context.unpack_value(builder, vector.dtype, builder.gep(source, [loop.index]))
            for vector, source in zip(inputs, sources, strict=True)
        ]
        result = scalar_function(builder, elements)
        context.pack_value(builder, output.dtype, result, builder.gep(target, [loop.index]))
    return builder.load(builder.bitcast(target, result_type.as_pointer()))


def _register(key: Callable[..., Any], function: Any, *, is_in_place: bool = False) -> None:
    """Make `key` compute `function` wherever one of its arguments is a vector."""
    arity = 3 if function is np.where else function.nin

    @infer_global(key)
    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, args: tuple[types.Type, ...], kws: dict[str, Any]) -> Signature | None:
            if kws or len(args) != arity or not any(isinstance(a, VectorType) for a in args):
                return None
            if is_in_place and not isinstance(args[0], (VectorType, *SCALAR_TYPES)):
                reject_vector_use("an array cannot be updated in place by a vector; use np.array")
            for operand in args:
                if not (
                    isinstance(operand, (VectorType, *SCALAR_TYPES)) or is_numeric_array(operand)
                ):
                    reject_vector_use(f"a vector cannot be combined with a {operand}")
            return _resolve_loop(function, args)[-1](*args)

    emit_code = partial(_emit_function, function)
    for classes in itertools.product(_OPERAND_CLASSES, repeat=arity):
        if VectorType in classes:
            lower_builtin(key, *classes)(emit_code)


for _name, _ufunc in _ARITHMETIC_OPERATORS.items():
    _register(getattr(operator, f"__{_name}__"), _ufunc)
    _register(getattr(operator, f"__i{_name}__"), _ufunc, is_in_place=True)
for _key, _ufunc in _OTHER_OPERATORS.items():
    _register(_key, _ufunc)
for _ufunc in get_ufuncs():
    if _ufunc.nout == 1:
        _register(_ufunc, _ufunc)
_register(np.where, np.where)
