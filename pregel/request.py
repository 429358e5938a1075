"""What an algorithm asks the engine to run, and the job that this becomes on one graph."""

import dis
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from pregel.compiler.binding import make_synchronous
from pregel.compiler.binding_cache import get_bound_program
from pregel.driver.distributed_value import StoredColumn
from pregel.driver.graph_handle import GraphHandle
from pregel.errors import InputError, ProgramError
from pregel.io.paths import AnyPath
from pregel.planning.convergence import ConvergenceModel
from pregel.program import RUN_OPTION_NAMES, Program, is_vertex_type, resolve_dtype
from pregel.result import Result, get_vertex_columns
from pregel.validation import check_count
from pregel.worker.edge_vectors import get_edge_vector_types
from pregel.worker.job import Job, SparseColumn
from pregel.worker.vertex_columns import get_built_in_types
from pregel_jit.function_copy import get_code_objects

DEFAULT_MAX_SUPERSTEPS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The arguments of `Graph.run`, and what a built-in algorithm declares beyond them."""

    program: Program
    parameters: Mapping[str, Any] = field(default_factory=dict)
    supersteps: int | None = None
    max_supersteps: int | None = None
    given: Mapping[str, Mapping[Any, Any]] | None = None
    after: Result | None = None
    checkpoint: AnyPath | None = None
    repartition: bool | None = None
    debug: bool = False

    # Names the program in checkpoints and profiles, as NAME/VERSION[+VARIANT]. Raise the version
    # when a stored state would no longer resume correctly.
    identity: str | None = None
    # If version 1 made this result by other runs: their lineage. Their checkpoints are discarded.
    replaced_steps: Callable[[], list[str]] | None = None
    convergence: ConvergenceModel | None = None  # predicts how many supersteps the run takes
    superstep_limit: int | None = None  # ends the run, unconverged, if `supersteps` is None
    # Whether the state after `supersteps` may depend on the layout, as a later step completes it.
    allows_partial_state: bool = False

    def with_options(self, options: Mapping[str, Any]) -> RunRequest:
        """Return this request with further keyword arguments of `Graph.run`."""
        fields = {
            name: value
            for name, value in options.items()
            if name in RUN_OPTION_NAMES and value is not None
        }
        parameters = {
            name: value for name, value in options.items() if name not in RUN_OPTION_NAMES
        }
        if self.identity and parameters:  # those of a built-in program are private
            raise InputError(f"{self.program.name} has no option {', '.join(parameters)}")
        return replace(self, parameters={**self.parameters, **parameters}, **fields)


def build_job(graph: GraphHandle, request: RunRequest) -> tuple[Job, dict[str, StoredColumn]]:
    """Validate `request`, and bind it to `graph`. Also return the result columns that it reads."""
    program = request.program
    if not isinstance(program, Program):
        raise InputError(f"run takes a pregel.Program, not {type(program).__name__}")
    supersteps = check_count("supersteps", request.supersteps, 0)
    max_supersteps = check_count("max_supersteps", request.max_supersteps, 0)
    if supersteps is not None and not request.allows_partial_state:
        program = make_synchronous(program)
    inputs = {} if request.after is None else get_vertex_columns(request.after, graph).columns
    columns = request.given or {}
    if not (isinstance(columns, Mapping) and all(isinstance(c, Mapping) for c in columns.values())):
        raise InputError("given must be a dict of dicts, as in {name: {id: value}}")
    given = {name: _build_sparse_column(name, values) for name, values in columns.items()}
    vertex_types = (
        get_built_in_types(graph.schema, graph.stats)
        | (graph.stats.column_types if program.vertex_table else {})
        | {name: column.spec.dtype for name, column in inputs.items()}
        | {name: column.dtype for name, column in given.items()}
    )
    for name in program.state.keys() & graph.stats.vertex_types.keys() - vertex_types.keys():
        if program.vertex_table:
            raise InputError(
                f"the state field {name!r} cannot start from its vertex column, which has the type "
                f"{graph.stats.vertex_types[name]}; store numbers or fixed-size lists of them"
            )
    edge_types = graph.schema.edge_types | get_edge_vector_types(graph.schema)
    attribute_types = graph.schema.attribute_types | (
        graph.stats.vertex_types if program.vertex_table else {}
    )
    declared_names = [
        *vertex_types,
        *edge_types,
        *program.state,
        *program.parameters,
        *program.aggregators,
    ]
    _check_no_attribute_reads(
        program, {n: t for n, t in attribute_types.items() if n not in declared_names}
    )
    bound = get_bound_program(
        program, vertex_types, edge_types, graph.schema.directed, request.debug
    )
    profile_key = bound.digest
    if request.identity and not request.debug:
        profile_key = request.identity + "+synchronous" * (program is not request.program)
    if max_supersteps is supersteps is None:
        max_supersteps = DEFAULT_MAX_SUPERSTEPS
    job = Job(
        bound=bound,
        parameters=_convert_parameters(program, request.parameters),
        given=given,
        superstep_limit=request.superstep_limit if supersteps is None else supersteps,
        max_supersteps=max_supersteps,
        profile_key=profile_key,
    )
    return job, {name: inputs[name] for name in bound.input_fields if name in inputs}


def _check_no_attribute_reads(program: Program, attribute_types: dict[str, pa.DataType]) -> None:
    """Raise ProgramError if `program` reads one of these columns, which are not numeric."""
    for role, function in program.functions.items() if attribute_types else ():
        for code in get_code_objects(function):
            for previous, instruction in pairwise(dis.get_instructions(code)):
                is_field = "LOAD_FAST" in previous.opname and instruction.opname == "LOAD_ATTR"
                name = instruction.argval
                if is_field and name in attribute_types and not hasattr(np.ndarray, name):
                    raise ProgramError(
                        f"{code.co_filename}:{instruction.line_number}: {role} reads the column "
                        f"{name!r} of type {attribute_types[name]}, but programs read only numeric "
                        "columns; filter the graph by it, or encode it as a number"
                    )


def _convert_parameters(program: Program, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments in their declared types. Workers look up the ids of `Vertex` ones."""
    if set(arguments) != set(program.parameters):
        declared, passed = (", ".join(names) or "none" for names in (program.parameters, arguments))
        raise InputError(
            f"the parameters of {program.name} are: {declared}; it was given: {passed}"
        )
    return {
        name: _convert_argument(name, arguments[name], declared)
        for name, declared in program.parameters.items()
    }


def _convert_argument(name: str, value: Any, declared: Any) -> Any:
    """Return a number, an id, or a list of either for a vector."""
    dtype = resolve_dtype(declared, name)
    if not dtype.shape:
        return value if is_vertex_type(declared) else _convert_number(name, value, dtype)
    is_array = isinstance(value, np.ndarray)
    if is_array and value.shape == dtype.shape and value.dtype.kind == dtype.base.kind == "f":
        return value.astype(dtype.base).tolist()
    elements = value.tolist() if is_array else value
    if not (isinstance(elements, list | tuple) and len(elements) == dtype.shape[0]):
        raise InputError(
            f"the parameter {name} must be a list of {dtype.shape[0]} values, not {value!r}"
        )
    if is_vertex_type(declared):
        return list(elements)
    return [_convert_number(name, element, dtype.base) for element in elements]


def _convert_number(name: str, value: Any, dtype: np.dtype) -> float:
    """Return the parameter `name` in `dtype`. Raises InputError if that would change an integer."""
    try:
        converted = dtype.type(value).item()
        if not isinstance(value, str | None) and (dtype.kind == "f" or converted == value):
            return converted
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"the parameter {name} must be {dtype}, not {value!r}")


def _build_sparse_column(name: str, values: Mapping[Any, Any]) -> SparseColumn:
    try:
        column = np.array(list(values.values()))
    except ValueError:  # their lengths differ
        column = np.empty(0, object)
    if column.ndim > 2 or column.dtype.kind not in "biuf":
        raise InputError(f"the values in given[{name!r}] must be numbers, or vectors of one length")
    return SparseColumn(list(values), column)
