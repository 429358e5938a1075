"""A compiler pass that makes a user's function compute with vector values instead of arrays."""

import collections
from collections.abc import Collection
from typing import Any

import numpy as np
from numba.core import compiler, compiler_machinery, errors, ir, ir_utils
from numba.core.untyped_passes import InlineClosureLikes

from pregel.compiler.vectors.functions import set_item
from pregel.compiler.vectors.value_type import build_constant, convert_for_field, load_vector
from pregel.program import MAX_VECTOR_LENGTH

_CONSTRUCTORS = np.zeros, np.ones, np.full, np.arange
_NOT_CONSTANT = object()


def build_pipeline(field_names: Collection[str]) -> type[compiler.CompilerBase]:
    """Return a Numba compiler for functions of records that have these vector fields."""

    class Pipeline(compiler.CompilerBase):
        def define_pipelines(self) -> list[compiler_machinery.PassManager]:
            self.state.vector_field_names = field_names
            passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            passes.add_pass_after(_VectorPass, InlineClosureLikes)
            passes.finalize()
            return [passes]

    return Pipeline


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _VectorPass(compiler_machinery.FunctionPass):
    _name = "rewrite_vectors"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: compiler.StateDict) -> bool:
        _Rewriter(state.func_ir, state.vector_field_names).rewrite_function()
        state.typingctx.refresh()  # which loads the intrinsics of new constants
        return True


class _Rewriter:
    """Works before types are known, so each call that it inserts leaves other types alone."""

    def __init__(self, function: ir.FunctionIR, field_names: Collection[str]) -> None:
        self._function, self._field_names = function, field_names
        self._subarrays: dict[str, ir.Var] = {}  # the field behind each temporary that loaded one
        self._uses: dict[str, list[ir.Inst]] = collections.defaultdict(list)
        self._output: list[ir.Inst] = []
        function._definitions = ir_utils.build_definitions(function.blocks)
        for block in function.blocks.values():
            for statement in block.body:
                use = statement.value if isinstance(statement, ir.Assign) else statement
                for variable in use.list_vars() if isinstance(use, ir.Inst) else [use]:
                    self._uses[getattr(variable, "name", "")].append(use)

    def rewrite_function(self) -> None:
        blocks = self._function.blocks
        for label in ir_utils.find_topo_order(blocks):
            self._output = []
            for self._statement in blocks[label].body:
                self._output.append(self._rewrite_statement(self._statement))
            blocks[label].body = self._output
        self._function._definitions = ir_utils.build_definitions(blocks)

    def _rewrite_statement(self, statement: ir.Inst) -> ir.Inst:
        if isinstance(statement, ir.Assign):
            value = self._rewrite_value(statement.target, statement.value)
            return ir.Assign(value, statement.target, statement.loc)
        if isinstance(statement, ir.SetAttr):
            return self._set_field(statement.target, statement.attr, statement.value)
        if not isinstance(statement, ir.SetItem):
            return statement
        target, index, value = statement.target, statement.index, statement.value
        if target.name in self._subarrays:
            if isinstance(bounds := self._get_constant(index), slice) and bounds == slice(None):
                field = self._function.get_definition(target)
                return self._set_field(field.value, field.attr, value)
            return ir.SetItem(self._subarrays[target.name], index, value, statement.loc)
        if not target.is_temp and all(map(_is_new_value, self._function._definitions[target.name])):
            return ir.Assign(self._call(set_item, target, index, value), target, statement.loc)
        return statement

    def _rewrite_value(self, target: ir.Var, value: Any) -> Any:
        if (constant := self._evaluate_vector(target, value)) is not None:
            return self._call(build_constant(constant))
        if not isinstance(value, ir.Expr):
            return value
        if value.op == "getattr" and value.attr in self._field_names:
            if self._get_constant(value.value) is not _NOT_CONSTANT:  # such as np.sum
                return value
            subarray = self._assign(value)
            if target.is_temp:
                self._subarrays[target.name] = subarray
            return self._call(load_vector, subarray)
        is_element = value.op == "getitem" and not isinstance(
            self._get_constant(value.index), slice
        )
        if is_element and value.value.name in self._subarrays:  # it need not load the others
            return ir.Expr.getitem(self._subarrays[value.value.name], value.index, value.loc)
        return value

    def _set_field(self, record: ir.Var, name: str, value: ir.Var) -> ir.SetAttr:
        location = self._statement.loc
        subarray = self._assign(ir.Expr.getattr(record, name, location))
        converted = self._assign(self._call(convert_for_field, subarray, value))
        return ir.SetAttr(record, name, converted, location)

    def _evaluate_vector(self, target: ir.Var, value: Any) -> np.ndarray | None:
        """Return a captured array that is only an operand, or one made from constants."""
        array: Any = None
        if isinstance(value, ir.Global | ir.FreeVar):
            array = value.value if all(map(_is_vector_use, self._uses[target.name])) else None
        elif isinstance(value, ir.Expr) and value.op == "call" and not value.vararg:
            function = self._get_constant(value.func)
            arguments = [self._get_constant(argument) for argument in value.args]
            keywords = {name: self._get_constant(argument) for name, argument in value.kws}
            if any(function is constructor for constructor in _CONSTRUCTORS) and not any(
                argument is _NOT_CONSTANT for argument in (*arguments, *keywords.values())
            ):
                array = function(*arguments, **keywords)
        is_vector = (
            isinstance(array, np.ndarray)
            and array.ndim == 1
            and array.dtype.kind in "biuf"
            and 0 < len(array) <= MAX_VECTOR_LENGTH
        )
        return array if is_vector else None

    def _get_constant(self, variable: ir.Var) -> Any:
        try:
            return self._function.infer_constant(variable)
        except errors.ConstantInferenceError:
            return _NOT_CONSTANT

    def _call(self, function: Any, *arguments: ir.Var) -> ir.Expr:
        location = self._statement.loc
        callee = self._assign(ir.Global(function.__name__, function, location))
        return ir.Expr.call(callee, list(arguments), (), location)

    def _assign(self, value: Any) -> ir.Var:
        """Append an assignment of `value` to a new temporary, and return that."""
        location = self._statement.loc
        scope = next(iter(self._function.blocks.values())).scope
        variable = scope.redefine("$vector", location)
        self._output.append(ir.Assign(value, variable, location))
        return variable


def _is_new_value(definition: Any) -> bool:
    """Return whether a definition cannot be another name for an existing array."""
    operations = "call", "binop", "inplace_binop", "unary"
    return isinstance(definition, ir.Expr) and definition.op in operations


def _is_vector_use(use: Any) -> bool:
    operations = "binop", "inplace_binop", "unary", "cast"
    return isinstance(use, ir.SetAttr) or (isinstance(use, ir.Expr) and use.op in operations)
