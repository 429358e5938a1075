"""Checks that an assignment of inputs to reducers can compute a job."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping

from costmodel.replication import Replication


class InvalidSchemaError(ValueError):
    """A reducer is too large, or an output has no reducer with all its inputs."""


def check_schema[Reducer, Input: Hashable](
    schema: Mapping[Reducer, Collection[Input]],
    outputs: Iterable[Collection[Input]],
    *,
    reducer_size: int,
) -> Replication:
    """Validate a mapping schema, and return its cost.

    `schema` maps each reducer to its inputs, and `outputs` lists the inputs of each output.
    Raises InvalidSchemaError for the first reducer with more than `reducer_size` inputs, or the
    first output that no reducer can compute.
    """
    reducers_by_input: defaultdict[Input, set[Reducer]] = defaultdict(set)
    for reducer, inputs in schema.items():
        if len(inputs) > reducer_size:
            raise InvalidSchemaError(
                f"reducer {reducer!r} has {len(inputs)} inputs, but reducer_size={reducer_size}"
            )
        for item in inputs:
            reducers_by_input[item].add(reducer)
    for required in outputs:
        if required and not set.intersection(*(reducers_by_input[item] for item in required)):
            raise InvalidSchemaError(f"no reducer has all the inputs {required!r}")
    return Replication.of(len(reducers_by_input), [len(inputs) for inputs in schema.values()])
