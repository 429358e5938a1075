"""Identifies a computation in stored files, so that a checkpoint resumes only the same job.

A user's program is identified by a digest of its code. A built-in program has an explicit name and
version, so its code can change without orphaning users' files. Version 1 files identified built-ins
by their bytecode too, and v1_programs.json.gz maps each explicit identity to those bytes.
"""

import gzip
import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import TypedDict

from pregel.errors import CheckpointError
from pregel.program import Function, Program
from pregel.worker.job import Job
from pregel_jit.digest import (
    UndigestibleError,
    compute_digest,
    hash_serialized,
    serialize_for_digest,
)
from pregel_jit.function_copy import copy_with_helpers

CHECKPOINT_VERSION = 2
# Selects the lineage of the first version 2 files, which did not digest keyword-only defaults.
EARLY_VERSION_2 = -2

# Given a checkpoint version, returns the identity of each step that produced a result.
type Lineage = Callable[[int], list[str]]


class _Version1Table(TypedDict):
    prefixes: dict[str, str]  # the serialized program in hex, by identity and variant
    program_keys: dict[str, str]  # the identity of each digest in profiles and reports
    lineages: dict[str, list[str]]  # the steps of each built-in that is not a vertex program


def get_empty_lineage(version: int) -> list[str]:
    """Return the lineage of a value that depends on nothing, for any format `version`."""
    return []


def extend_lineage(lineage: Lineage, step: str) -> Lineage:
    """Return `lineage` followed by a step that all checkpoint versions name alike."""
    return lambda version: [*lineage(version), step]


def merge_lineages(first: Lineage, second: Lineage) -> Lineage:
    """Return the steps of `first`, and then those that only `second` has."""

    @cache
    def get_steps(version: int) -> list[str]:
        steps = first(version)
        return steps + [step for step in second(version) if step not in steps]

    return get_steps


def get_built_in_lineage(identity: str) -> Lineage:
    """Return the lineage of a built-in computation that is not a vertex program."""
    return lambda version: (
        _read_version_1_table()["lineages"][identity] if version == 1 else [identity]
    )


def extend_lineage_with_job(
    lineage: Lineage, job: Job, program: Program, identity: str | None, supersteps: int | None
) -> Lineage:
    """Return `lineage` followed by a run of `program`, from which `job` was bound.

    `identity` names a built-in program. The lineage raises CheckpointError if `program` reads an
    object that cannot be digested.
    """

    @cache
    def get_steps(version: int) -> list[str]:
        given = {name: tuple(column) for name, column in job.given.items()}
        arguments = job.parameters, supersteps, given
        try:
            if version == 1:
                step = _digest_version_1(program, identity, arguments)
            else:
                is_early = version == EARLY_VERSION_2 and not identity
                bound = _copy_without_keyword_defaults(job.program) if is_early else job.program
                step = compute_digest(_describe_program(bound, identity), *arguments)
        except UndigestibleError as error:
            raise CheckpointError(
                f"{program.name} cannot be checkpointed, since its code has no digest: {error}"
            ) from None
        return [*lineage(version), step]

    return get_steps


def replace_version_1_lineage(lineage: Lineage, get_steps: Callable[[], list[str]]) -> Lineage:
    """Return `lineage` for a result that version 1 computed by the steps of `get_steps`."""
    return lambda version: get_steps() if version == 1 else lineage(version)


def get_version_1_step(
    program: Program, identity: str | None, parameters: object, supersteps: int | None = None
) -> str:
    """Return the step of a run that has no other arguments than these."""
    return _digest_version_1(program, identity, (parameters, supersteps, {}))


def migrate_program_key(key: str) -> str:
    """Return the current key for a program's key in a version 1 profile or report."""
    return _read_version_1_table()["program_keys"].get(key, key)


def _describe_program(program: Program, identity: str | None) -> tuple[object, ...]:
    """Return everything of a program that determines its state after a superstep."""
    declarations = program.state_types, program.direction, program.simple, program.message_type
    if identity:
        return identity, declarations
    reducers = [reducer for _, reducer in program.aggregators.values()]
    options = program.merge, program.default, program.repeat, program.monotone, program.vertex_table
    added_options = ("skip_inactive",) * program.skip_inactive  # so that stored digests stay valid
    return program.functions, declarations, program.run_type, reducers, (*options, *added_options)


def _digest_version_1(program: Program, identity: str | None, arguments: tuple[object, ...]) -> str:
    if identity:
        variant = f"{identity} {program.direction} {program.simple} {program.message_type}"
        prefix = bytes.fromhex(_read_version_1_table()["prefixes"].get(variant, ""))
        return hash_serialized(prefix + b"".join(map(serialize_for_digest, arguments)))
    program = _copy_without_keyword_defaults(program)
    reducers = [reducer for _, reducer in program.aggregators.values()], program.repeat
    options = program.merge, program.direction, program.default, program.simple, reducers
    return compute_digest(program.functions, program.state_types, options, *arguments)


def _copy_without_keyword_defaults(program: Program) -> Program:
    def drop_defaults(function: Function) -> Function:
        function.__kwdefaults__ = None
        return function

    copies = {
        role: copy_with_helpers(function, role, drop_defaults)
        for role, function in program.functions.items()
    }
    return replace(program, **copies)  # type: ignore[arg-type]


@cache
def _read_version_1_table() -> _Version1Table:
    return json.loads(gzip.decompress((files(__package__) / "v1_programs.json.gz").read_bytes()))
