"""Indexing, reductions and the other NumPy functions and methods that vectors support."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.core.typing.npydecl import parse_dtype
from numba.core.typing.templates import AbstractTemplate, infer, infer_global
from numba.extending import intrinsic, lower_builtin, overload, overload_attribute, overload_method
from numba.np.numpy_support import as_dtype

from pregel.compiler.runtime_errors import OUT_OF_BOUNDS_MESSAGE
from pregel.compiler.vectors.elementwise import call_vector_intrinsic
from pregel.compiler.vectors.value_type import (
    VectorType,
    emit_conversion,
    emit_spill,
    reject_vector_use,
)
from pregel_jit.intrinsics import Intrinsic

type _Implementation = Callable[..., Any]

_INLINE = {"forceinline": True, "error_model": "numpy"}
_REDUCTIONS = {  # the LLVM intrinsic for each kind of element
    "sum": {"f": "fadd", "i": "add", "u": "add"},
    "min": {"f": "fminimum", "i": "smin", "u": "umin", "b": "umin"},
    "max": {"f": "fmaximum", "i": "smax", "u": "umax", "b": "umax"},
    "any": {"b": "or"},
    "all": {"b": "and"},
}


def _build_reduction(name: str) -> _Implementation:
    def reduce(typing_context: Context, vector: VectorType) -> Intrinsic:
        dtype = getattr(np.zeros(1, as_dtype(vector.dtype)), name)().dtype
        widened = VectorType(numba.from_dtype(dtype), vector.length)
        instruction = _REDUCTIONS[name][dtype.kind]

        def emit_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
        ) -> ir.Value:
            value = emit_conversion(context, builder, args[0], vector, widened)
            element, operands, flags = value.type.element, [value], []
            if instruction == "fadd":  # reassociation permits a tree of additions
                operands, flags = [element(-0.0), value], ["reassoc"]
            result = call_vector_intrinsic(
                builder, f"llvm.vector.reduce.{instruction}", element, operands, fastmath=flags
            )
            return context.get_data_as_value(builder, widened.dtype, result)

        return widened.dtype(vector), emit_code

    reduce_vector = intrinsic(reduce)
    return lambda vector: reduce_vector(vector)


@intrinsic
def _convert(typing_context: Context, value: types.Type, like: VectorType, dtype: Any) -> Intrinsic:
    """Return a vector or a scalar as a vector of the length of `like`, and of type `dtype`."""
    if isinstance(dtype, types.Function):  # float, int or bool
        element = numba.from_dtype(np.dtype(dtype.typing_key))
    else:
        element = like.dtype if isinstance(dtype, types.NoneType) else parse_dtype(dtype)
    target = VectorType(element, like.length)
    return target(value, like, dtype), lambda context, builder, _, args: emit_conversion(
        context, builder, args[0], value, target
    )


def _find_first(vector: Any, value: Any) -> int:
    for index in range(len(vector)):
        if vector[index] == value or vector[index] != vector[index]:  # NumPy picks a NaN
            return index
    return 0


def _copy_to_array(vector: Any) -> np.ndarray:
    array = np.empty(len(vector), vector.dtype)
    for index in range(len(vector)):
        array[index] = vector[index]
    return array


def _compute_dot_product(vector: Any, other: Any) -> Any:
    return np.sum(vector * other)


def _multiply_vector_matrix(vector: Any, other: Any) -> Any:
    return _multiply_matrix_vector(other.T, vector)


@numba.njit(**_INLINE)
def _multiply_matrix_vector(vector: Any, other: Any) -> Any:
    """The parameters have the names of the other products: `vector` is the matrix here."""
    product = np.full(len(vector), np.sum(vector[0] * other))
    for row in range(1, len(vector)):
        product[row] = np.sum(vector[row] * other)
    return product


def _select_product(vector: types.Type, other: types.Type) -> _Implementation | None:
    if not (isinstance(vector, VectorType) or isinstance(other, VectorType)):
        return None
    if getattr(vector, "ndim", 1) == 2:
        return _multiply_matrix_vector.py_func
    return _multiply_vector_matrix if getattr(other, "ndim", 1) == 2 else _compute_dot_product


def _register(implementation: _Implementation, *functions: Any, method: str | None = None) -> None:
    """Implement `functions` and `method` for a vector as the first argument."""

    @functools.wraps(implementation)  # Numba binds arguments by the signature
    def select(*args: types.Type, **kws: types.Type) -> _Implementation | None:
        return implementation if args and isinstance(args[0], VectorType) else None

    for function in functions:
        overload(function, _INLINE, strict=False)(select)
    if method:
        overload_method(VectorType, method, jit_options=_INLINE, strict=False)(select)


_search = numba.njit(_find_first, **_INLINE)

_register(_build_reduction("sum"), np.sum, sum, method="sum")
_register(_build_reduction("min"), np.min, min, method="min")
_register(_build_reduction("max"), np.max, max, method="max")
_register(_build_reduction("any"), np.any, any, method="any")
_register(_build_reduction("all"), np.all, all, method="all")
_register(lambda vector: np.sum(vector) / len(vector), np.mean, method="mean")
_register(lambda vector: np.sum(vector != 0), np.count_nonzero)
_register(lambda vector: np.sqrt(np.sum(vector * 1.0 * vector)), np.linalg.norm)
_register(lambda vector: _search(vector, np.min(vector)), np.argmin, method="argmin")
_register(lambda vector: _search(vector, np.max(vector)), np.argmax, method="argmax")
_register(
    lambda vector, low, high: np.minimum(np.maximum(vector, low), high), np.clip, method="clip"
)
_register(lambda vector: vector, np.copy, method="copy")
_register(lambda vector, dtype: _convert(vector, vector, dtype), np.astype, method="astype")
_register(lambda vector, dtype=None: _convert(0, vector, dtype), np.zeros_like)
_register(lambda vector, dtype=None: _convert(1, vector, dtype), np.ones_like)
_register(lambda vector, value, dtype=None: _convert(value, vector, dtype), np.full_like)
_register(lambda vector, other: np.dot(vector, other), method="dot")
_register(_copy_to_array, np.array, np.asarray)
for _product in (np.dot, operator.matmul):
    overload(_product, _INLINE, strict=False)(_select_product)


@overload(len, _INLINE, strict=False)
def _get_length(vector: types.Type) -> _Implementation | None:
    length = vector.length if isinstance(vector, VectorType) else None
    return None if length is None else lambda vector: length


@overload_attribute(VectorType, "dtype", strict=False)
def _get_dtype(vector: VectorType) -> _Implementation:
    dtype = as_dtype(vector.dtype)
    return lambda vector: dtype


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: tuple[types.Type, ...], kws: dict[str, Any]) -> Signature | None:
        if isinstance(args[0], VectorType) and isinstance(args[1], types.Integer):
            return args[0].dtype(args[0], types.intp)
        return None


@infer
class _GetConstantItem(AbstractTemplate):
    key = "static_getitem"

    def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Signature | None:
        vector, index = args
        if not isinstance(vector, VectorType):
            return None
        if isinstance(index, slice) and (length := len(range(vector.length)[index])):
            return VectorType(vector.dtype, length)(*args)
        return None


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, args: tuple[types.Type, ...], kws: dict[str, Any]) -> None:
        if isinstance(args[0], VectorType):
            reject_vector_use(
                "a vector is a value, so this would not change the one that it came from; assign "
                "to an element of the field itself, or of a copy()"
            )


def _emit_checked_index(
    context: BaseContext, builder: ir.IRBuilder, index: ir.Value, length: int
) -> ir.Value:
    size = index.type(length)
    index = builder.select(cgutils.is_neg_int(builder, index), builder.add(index, size), index)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, size)):
        context.call_conv.return_user_exc(builder, IndexError, (OUT_OF_BOUNDS_MESSAGE,))
    return index


@lower_builtin(operator.getitem, VectorType, types.Integer)
def _emit_element(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
) -> ir.Value:
    vector = signature.args[0]
    index = _emit_checked_index(context, builder, args[1], vector.length)
    return context.unpack_value(
        builder, vector.dtype, builder.gep(emit_spill(builder, args[0]), [index])
    )


@lower_builtin("static_getitem", VectorType, types.SliceLiteral)
def _emit_slice(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[Any]
) -> ir.Value:
    indices = list(range(signature.args[0].length)[args[1]])
    mask = ir.VectorType(cgutils.int32_t, len(indices))(indices)
    return builder.shuffle_vector(args[0], args[0], mask)


@intrinsic
def _replace_element(
    typing_context: Context, vector: VectorType, index: types.Type, value: types.Type
) -> Intrinsic:
    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        position = _emit_checked_index(context, builder, args[1], vector.length)
        element = context.get_value_as_data(builder, vector.dtype, args[2])
        return builder.insert_element(args[0], element, position)

    return vector(vector, types.intp, vector.dtype), emit_code


def set_item(container: Any, index: Any, value: Any) -> Any:
    """Return `container` with an item set. Only a vector is left unchanged, and copied."""
    container[index] = value
    return container


@overload(set_item, _INLINE, strict=False)
def _select_set_item(container: types.Type, index: types.Type, value: types.Type) -> Any:
    if isinstance(container, VectorType):
        return lambda container, index, value: _replace_element(container, index, value)
    return set_item
