"""Generates a program's kernels, by copying templates and filling in its functions."""

import collections
import inspect
from collections.abc import Callable, Mapping
from typing import Any, cast

import numba
import numpy as np

from pregel.compiler.binding import VERTEX_ROLES, BoundProgram
from pregel.compiler.debug import PYTHON_INTRINSICS, check_message_shapes, wrap_record_arguments
from pregel.compiler.failure_location import call_compiled, call_in_python
from pregel.program import (
    PYTHON_ROLES,
    SIGNATURES,
    Function,
    Program,
    get_field_names,
    is_tuple_type,
)
from pregel_jit import inline, no_alloc_kernel
from pregel_jit.digest import get_package_name
from pregel_jit.function_copy import copy_with_helpers

_COMBINER_EXPRESSIONS = {"min": "a if a <= b else b", "max": "a if a >= b else b", "sum": "a + b"}
_MAX_CACHED_KERNEL_SETS = 64

_kernel_sets: dict[str, KernelSet] = {}


class KernelSet:
    """The kernels that share one set of user functions. With `debug` they stay plain Python."""

    def __init__(
        self,
        digest: str,
        functions: Mapping[str, Function],
        names: Mapping[str, object],
        debug: bool,
        user_options: Mapping[str, object] | None = None,
    ) -> None:
        """`functions` and `names` replace the templates' globals of the same names.

        `user_options` are further options of Numba for `functions`.
        """
        self._user_options = user_options or {}
        self.is_compiled = False  # set by the caller that has warmed up every kernel
        self._digest, self._debug = digest, debug
        self.functions = {
            role: copy_with_helpers(function, f"{role}_{digest}", self._wrap_user_function)
            for role, function in functions.items()
        }
        self._names = self.functions | dict(names) | (PYTHON_INTRINSICS if debug else {})
        self._kernels: dict[Function, Function] = {}

    def specialize[F: Function](self, template: F) -> F:
        """Return the kernel for `template`, which is compiled on its first call."""
        if template not in self._kernels:

            def wrap(function: Function) -> Function:
                if function.__code__ is not template.__code__:
                    return self._wrap_helper(function)
                return wrap_record_arguments(function) if self._debug else no_alloc_kernel(function)

            suffix = f"{template.__name__}_{self._digest}"
            kernel = copy_with_helpers(template, suffix, wrap, self._names)
            self._kernels.setdefault(template, kernel)
        return cast(F, self._kernels[template])

    def _wrap_helper(self, function: Function) -> Function:
        return function if self._debug else inline(function)

    def _wrap_user_function(self, function: Function) -> Function:
        """A user's function may allocate, unlike the kernel around it, and checks its indices."""
        if self._debug:
            return function
        is_built_in = get_package_name(function) == "pregel"
        # Loading cached code imports the module that it names, which may be a script, or be gone.
        function.__module__ = function.__globals__["__name__"] = __name__
        _make_keywords_positional(function)
        boundscheck = None if is_built_in else True
        return inline(function, _nrt=True, boundscheck=boundscheck, **self._user_options)


class _ProgramKernelSet(KernelSet):
    """Defines every name of `template_api` for one program."""

    def __init__(self, bound: BoundProgram) -> None:
        program, default = bound.program, bound.program.build_default_message()
        default_parts = tuple(default[0]) if default.dtype.names else (default[0],)
        constants = {
            "DEFAULT_MESSAGE": default_parts
            if is_tuple_type(program.message)
            else default_parts[0],
            "APPLIES_TO_ALL": program.applies_to_all,
            "HAS_DIRECT_MESSAGES": bool(program.tell or program.ask),
            "HAS_WIDE_MESSAGE": bound.traits.has_wide_message,
            "HAS_PRIORITY": program.priority is not None,
            "READS_FORWARD": bound.reads_forward,
            "READS_INACTIVE": bound.reads_inactive,
        }
        functions = {role: f for role, f in program.functions.items() if role not in PYTHON_ROLES}
        digest, options = bound.digest, {}
        if bound.uses_vectors:
            from pregel.compiler import vectors

            digest += vectors.SOURCE_DIGEST
            options["pipeline_class"] = vectors.build_pipeline(bound.vector_field_names)
        super().__init__(digest, functions, constants, bound.debug, options)
        for name, function in _generate_helpers(bound).items():
            self._names.setdefault(
                name, copy_with_helpers(function, bound.digest, self._wrap_helper)
            )
        if program.has_vector_message:
            self._convert_vector_messages(program)
        if not bound.debug and (default.dtype.names or callable(program.merge)):
            self._unwrap_optional_messages(to_numba_message_type(program))
        if any(get_package_name(function) != "pregel" for function in functions.values()):
            self._record_failed_vertices()

    def _record_failed_vertices(self) -> None:
        """Make each function of a vertex record its arguments if it raises."""
        call = call_in_python if self._debug else call_compiled
        for role in self.functions.keys() & VERTEX_ROLES:
            parameters, scope = SIGNATURES[role], {"call": call, "function": self._names[role]}
            body = [f"return call(function, ({parameters}))"]
            wrapper = define_function(f"{role}({parameters})", body, **scope)
            wrapper.__qualname__ = f"{role}_recorded_{self._digest}"
            self._names[role] = self._wrap_helper(wrapper)

    def _convert_vector_messages(self, program: Program) -> None:
        """Convert the messages that functions return. Kernels could not free an array."""
        message = to_numba_message_type(program)
        return_types = dict.fromkeys(("merge", "collect", "answer"), message) | {
            "send": numba.types.Optional(message),
            "tell": numba.types.Optional(numba.types.Tuple([numba.int64, message])),
        }
        for role in return_types.keys() & self.functions.keys():
            function, parameters = self.functions[role], SIGNATURES[role]
            if self._debug:
                function = check_message_shapes(role, function, program)
            # `collect` takes a matrix with a row for each message.
            arguments = parameters.replace("messages", "messages['f0']")
            body = [f"exact = function({arguments})", "return exact"]
            wrapper = define_function(f"{role}({parameters})", body, function=function)
            wrapper.__qualname__ = f"{role}_vector_{self._digest}"
            if not self._debug:
                wrapper = inline(wrapper, _nrt=True, locals={"exact": return_types[role]})
            self._names[role] = wrapper

    def _unwrap_optional_messages(self, message_type: numba.types.Type) -> None:
        """Cast messages to their exact type, since Numba does not narrow on `is not None`."""
        merge, store_message = (cast(Function, self._names[n]) for n in ("merge", "store_message"))

        def merge_exact(message: Any, other: Any) -> Any:
            exact = other
            return merge(message, exact)

        def store_exact(messages: np.ndarray, index: int, message: Any) -> None:
            exact = message
            store_message(messages, index, exact)

        for name, function in (("merge", merge_exact), ("store_message", store_exact)):
            function.__qualname__ = f"{function.__name__}_{self._digest}"
            self._names[name] = inline(function, locals={"exact": message_type})


def _make_keywords_positional(function: Function) -> None:
    """Turn keyword-only parameters, which Numba cannot bind, into ordinary ones. In place."""
    code = function.__code__
    if code.co_kwonlyargcount and not code.co_flags & inspect.CO_VARARGS:
        names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        defaults = map((function.__kwdefaults__ or {}).get, names)
        function.__defaults__ = *(function.__defaults__ or ()), *defaults
        function.__code__ = code.replace(
            co_argcount=code.co_argcount + len(names), co_kwonlyargcount=0
        )


def get_program_kernels(bound: BoundProgram) -> KernelSet:
    return get_cached_kernel_set(bound.digest, bound.debug, lambda: _ProgramKernelSet(bound))


def get_cached_kernel_set(digest: str, debug: bool, build: Callable[[], KernelSet]) -> KernelSet:
    """Return this process's kernel set for `digest`, calling `build` if there is none."""
    if debug:  # plain Python can mutate objects that no digest covers
        return build()
    kernels = _kernel_sets.pop(digest, None) or build()
    _kernel_sets[digest] = kernels  # least recently used first
    for evicted in list(_kernel_sets)[:-_MAX_CACHED_KERNEL_SETS]:
        _kernel_sets.pop(evicted, None)
    return kernels


def to_numba_type(dtype: np.dtype) -> numba.types.Type:
    """Return the type of a scalar or a vector in compiled code."""
    if not dtype.shape:
        return numba.from_dtype(dtype)
    from pregel.compiler.vectors import VectorType

    return VectorType(numba.from_dtype(dtype.base), dtype.shape[0])


def to_numba_message_type(program: Program) -> numba.types.Type:
    parts = list(map(to_numba_type, program.message_parts))
    return numba.types.Tuple(parts) if is_tuple_type(program.message) else parts[0]


def build_edge_class(bound: BoundProgram) -> type:
    """Return the named tuple that functions receive as `edge`. It always has a weight."""
    names = ["forward", *bound.edge_types, *["weight"] * ("weight" not in bound.edge_types)]
    return collections.namedtuple("Edge", names, rename=True)


def define_function(signature: str, body: list[str], **scope: object) -> Function:
    """Compile Python source to a function, for code in which Numba must see literal field names."""
    scope["__name__"] = __name__
    exec("\n    ".join([f"def {signature}:", *body]), scope)
    return cast(Function, scope[signature.partition("(")[0]])


def _generate_helpers(bound: BoundProgram) -> dict[str, Function]:
    """Return the generated functions of `template_api`, and defaults for the optional ones."""
    program = bound.program
    message_type, replicated = program.message_type, get_field_names(bound.replica_type)
    parts = message_type.names if is_tuple_type(program.message) else None
    scope: dict[str, object] = {"Edge": build_edge_class(bound)}
    if bound.uses_vectors:
        from pregel.compiler import vectors

        load_vector = np.asarray if bound.debug else vectors.load_vector
        scope |= {"np": np, "load_vector": load_vector, "store_vector": vectors.store_vector}

    def load(field: str, dtype: np.dtype) -> str:
        return f"load_vector({field})" if dtype.shape else field

    def store(record: str, name: str, value: str, dtype: np.dtype) -> str:
        if dtype.shape and not bound.debug:
            return f"store_vector({record}.{name}, {value})"
        return f"{record}.{name} = {value}"

    def differ(first: str, second: str, name: str) -> str:
        dtype = bound.replica_type[name]
        comparison = f"{load(f'{first}.{name}', dtype)} != {load(f'{second}.{name}', dtype)}"
        return f"np.any({comparison})" if dtype.shape else comparison

    edge_values = [
        f"load_vector(columns[{position}][index].{dtype.names[0]})"
        if dtype.names
        else f"columns[{position}][index]"
        for position, dtype in enumerate(bound.edge_types.values())
    ]
    edge_values += ["1.0"] * ("weight" not in bound.edge_types)
    loaded, stores = "messages[index]", ["messages[index] = message"]
    if names := message_type.names:
        values = (
            [f"message[{position}]" for position in range(len(names))] if parts else ["message"]
        )
        loaded = ", ".join(load(f"messages[index].{n}", message_type[n]) for n in names)
        loaded += "," * bool(parts)
        stores = [
            store("messages[index]", name, value, message_type[name])
            for name, value in zip(names, values, strict=True)
        ]
    # With `collect`, the combiner only records that a message came.
    combined = _COMBINER_EXPRESSIONS[program.merge] if isinstance(program.merge, str) else "a"
    if program.merge == "sum" and parts:
        combined = "".join(f"a[{position}] + b[{position}], " for position in range(len(parts)))
    elif program.merge in ("min", "max") and program.has_vector_message:
        combined = f"np.{program.merge}imum(a, b)"
    bodies = {
        "load_message(messages, index)": [f"return {loaded}"],
        "store_message(messages, index, message)": stores,
        "load_edge(columns, index, is_forward)": [
            f"return Edge(bool(is_forward), {', '.join(edge_values)})"
        ],
        "update_replica(master, replica)": [
            "changed = False",
            *(f"changed |= {differ('replica', 'master', name)}" for name in replicated),
            *(
                store("replica", name, load(f"master.{name}", dtype), dtype)
                for name in replicated
                for dtype in [bound.replica_type[name]]
            ),
            "return changed",
        ],
        "replicas_differ(a, b)": [
            "return False" + "".join(f" or {differ('a', 'b', name)}" for name in replicated)
        ],
        "merge(a, b)": [f"return {combined}"],
        "notice(vertex, before, after, run)": ["return True"],
        "priority(vertex, run)": ["return 0"],
    }
    functions = (define_function(head, body, **scope) for head, body in bodies.items())
    return {function.__name__: function for function in functions}
