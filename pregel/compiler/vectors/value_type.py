"""The Numba type of a vector, and its conversions from and to arrays.

A vector is an immutable LLVM vector value. Unlike an array it lives in registers, so expressions
compile to SIMD instructions and allocate nothing.
"""

from typing import Any, NoReturn

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager, models
from numba.core.typeconv import Conversion
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_cast, register_model
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from pregel.compiler.runtime_errors import LENGTH_MISMATCH_MESSAGE, VECTOR_ERROR_PREFIX
from pregel_jit.intrinsics import Intrinsic

SCALAR_TYPES = types.Integer, types.Float, types.Boolean


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, length: int) -> None:
        self.dtype, self.length = dtype, length
        super().__init__(f"vector({dtype}, {length})")

    @property
    def key(self) -> tuple[types.Type, int]:
        return self.dtype, self.length

    def unify(self, context: Context, other: types.Type) -> VectorType | None:
        if not (isinstance(other, VectorType) or is_numeric_array(other)):
            return None
        dtype = np.promote_types(as_dtype(self.dtype), as_dtype(other.dtype))
        return VectorType(numba.from_dtype(dtype), get_common_length(self, other))

    def can_convert_from(self, context: Context, other: types.Type) -> Conversion | None:
        has_same_length = isinstance(other, VectorType) and other.length == self.length
        return Conversion.unsafe if has_same_length or is_numeric_array(other) else None


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_data_type()  # a bool is a byte, as in memory
        super().__init__(manager, vector, ir.VectorType(element, vector.length))


def is_numeric_array(type_: types.Type) -> bool:
    return (
        isinstance(type_, types.Array) and type_.ndim == 1 and isinstance(type_.dtype, SCALAR_TYPES)
    )


def reject_vector_use(reason: str) -> NoReturn:
    """Fail type inference, with a `reason` that the type checks show to the user."""
    raise errors.TypingError(VECTOR_ERROR_PREFIX + reason)


def get_common_length(*operands: types.Type) -> int:
    """Return the length of the operands whose length is static. Reject different lengths."""
    lengths = [
        operand.length if isinstance(operand, VectorType) else operand.nitems
        for operand in operands
        if isinstance(operand, VectorType | types.NestedArray)
    ]
    if len(set(lengths)) > 1:
        reject_vector_use(f"the vector lengths {' and '.join(map(str, lengths))} differ")
    return lengths[0]


def emit_conversion(
    context: BaseContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    source: types.Type,
    target: VectorType,
) -> ir.Value:
    """Convert a vector or an array to `target`, or broadcast a scalar to it."""
    result_type = context.get_value_type(target)
    if isinstance(source, SCALAR_TYPES):
        element = context.cast(builder, value, source, target.dtype)
        element = context.get_value_as_data(builder, target.dtype, element)
        first = builder.insert_element(result_type(None), element, cgutils.int32_t(0))
        return builder.shuffle_vector(
            first, first, ir.VectorType(cgutils.int32_t, target.length)(None)
        )
    if isinstance(source, types.Array):
        value = _emit_array_load(context, builder, value, source, target.length)
    old, new = as_dtype(source.dtype), as_dtype(target.dtype)
    if old == new:
        return value
    if new.kind == "b":
        compare = builder.fcmp_unordered if old.kind == "f" else builder.icmp_unsigned
        return builder.zext(compare("!=", value, value.type(None)), result_type)
    if old.kind == new.kind == "f":
        convert = builder.fpext if new.itemsize > old.itemsize else builder.fptrunc
    elif new.kind == "f":
        convert = builder.sitofp if old.kind == "i" else builder.uitofp
    elif old.kind == "f":
        convert = builder.fptosi if new.kind == "i" else builder.fptoui
    elif new.itemsize < old.itemsize:
        convert = builder.trunc
    else:
        convert = builder.sext if old.kind == "i" else builder.zext
    return convert(value, result_type)


def emit_spill(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Copy `vector` to the stack, and return a pointer to its first element."""
    slot = cgutils.alloca_once(builder, vector.type)
    builder.store(vector, slot)
    return builder.bitcast(slot, vector.type.element.as_pointer())


def emit_stack_array(
    context: BaseContext, builder: ir.IRBuilder, vector: ir.Value, array_type: types.Array
) -> ir.Value:
    """Return an array with the elements of `vector`. It must not outlive the function."""
    array, itemsize = context.make_array(array_type)(context, builder), _get_itemsize(array_type)
    populate_array(
        array,
        data=emit_spill(builder, vector),
        shape=[cgutils.intp_t(vector.type.count)],
        strides=[cgutils.intp_t(itemsize)],
        itemsize=itemsize,
        meminfo=None,
    )
    return array._getvalue()


@lower_cast(VectorType, VectorType)
@lower_cast(types.Array, VectorType)
def _cast_to_vector(
    context: BaseContext,
    builder: ir.IRBuilder,
    source: types.Type,
    target: VectorType,
    value: ir.Value,
) -> ir.Value:
    return emit_conversion(context, builder, value, source, target)


@intrinsic
def load_vector(typing_context: Context, field: types.Type) -> Intrinsic:
    """Return the value of a record's subarray `field`. Any other argument is returned as it is."""
    if not isinstance(field, types.NestedArray):
        return _build_identity(field(field))
    vector = VectorType(field.dtype, field.nitems)

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        return emit_conversion(context, builder, args[0], field, vector)

    return vector(field), emit_code


@intrinsic
def store_vector(typing_context: Context, field: types.NestedArray, value: types.Type) -> Intrinsic:
    """Overwrite a record's subarray `field`."""
    vector = VectorType(field.dtype, field.nitems)

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> None:
        converted = context.cast(builder, args[1], value, vector)
        address = context.make_array(field)(context, builder, args[0]).data
        address = builder.bitcast(address, converted.type.as_pointer())
        builder.store(converted, address, align=_get_itemsize(field))

    return types.void(field, value), emit_code


@intrinsic
def convert_for_field(typing_context: Context, field: types.Type, value: types.Type) -> Intrinsic:
    """Return `value` in the form in which Numba assigns it to `field`, if that is a subarray."""
    if not isinstance(field, types.NestedArray):
        if isinstance(value, VectorType):
            reject_vector_use(f"a field of type {field} cannot be set to a {value}")
        return _build_identity(value(field, value))
    if not (isinstance(value, (VectorType, *SCALAR_TYPES)) or is_numeric_array(value)):
        reject_vector_use(f"a vector field cannot be set to a {value}")
    vector = VectorType(field.dtype, get_common_length(field, value))
    element = types.unliteral(getattr(value, "dtype", value))
    if _get_kind_rank(element) > _get_kind_rank(field.dtype):
        reject_vector_use(
            f"a field of type {vector} is set to {element} values; declare another type, or "
            "convert them with astype"
        )

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        converted = emit_conversion(context, builder, args[1], value, vector)
        return emit_stack_array(context, builder, converted, field)

    return field(field, value), emit_code


def build_constant(values: np.ndarray) -> Any:
    """Return an intrinsic without parameters that returns `values` as a vector."""
    vector = VectorType(numba.from_dtype(values.dtype), len(values))
    elements = (values.view(np.uint8) if values.dtype == bool else values).tolist()

    def get_constant(typing_context: Context) -> Intrinsic:
        return vector(), lambda context, *_: context.get_value_type(vector)(elements)

    return intrinsic(get_constant)


def _build_identity(signature: Signature) -> Intrinsic:
    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        if context.enable_nrt:
            context.nrt.incref(builder, signature.return_type, args[-1])
        return args[-1]

    return signature, emit_code


def _emit_array_load(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, source: types.Array, length: int
) -> ir.Value:
    array = context.make_array(source)(context, builder, value)
    vector_type = context.get_value_type(VectorType(source.dtype, length))
    if not (isinstance(source, types.NestedArray) and source.nitems == length):
        with cgutils.if_unlikely(
            builder, builder.icmp_signed("!=", array.nitems, cgutils.intp_t(length))
        ):
            context.call_conv.return_user_exc(builder, ValueError, (LENGTH_MISMATCH_MESSAGE,))
    address = array.data
    if not source.is_contig:
        address = emit_spill(builder, vector_type(None))
        with cgutils.for_range(builder, cgutils.intp_t(length)) as loop:
            item = cgutils.get_item_pointer(context, builder, source, array, [loop.index])
            builder.store(builder.load(item), builder.gep(address, [loop.index]))
    address = builder.bitcast(address, vector_type.as_pointer())
    return builder.load(address, align=_get_itemsize(source))


def _get_itemsize(array_type: types.Array) -> int:
    return as_dtype(array_type.dtype).itemsize


def _get_kind_rank(scalar: types.Type) -> int:
    return {"b": 0, "i": 1, "u": 1, "f": 2}[as_dtype(scalar).kind]
