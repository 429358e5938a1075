"""The steps that starting a private Ray and joining a cluster have in common."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

from pregel.runtime.ray import internals, state


@contextlib.contextmanager
def override_environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set these environment variables during the block. None removes one."""

    def assign(assignments: Mapping[str, str | None]) -> None:
        for name, value in assignments.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    previous = {name: os.environ.get(name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(previous)


@contextlib.contextmanager
def connect_driver(environment: Mapping[str, str | None], **options: Any) -> Iterator[None]:
    """Call `ray.init(**options)` with `environment` set, and undo both when the block ends."""
    ray = internals.import_ray()
    session_id = None
    overwritten = {"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")}  # by `ray.init`
    try:
        with override_environment({**overwritten, **environment}), internals.limit_side_effects():
            internals.reload_authentication()
            try:
                ray.init(logging_level=logging.ERROR, **options)
                session_id = state.get_session_id()
                yield
            finally:
                # The user may have replaced the session with one of their own.
                if session_id in (None, state.get_session_id()):
                    ray.shutdown(wait_for_processes=True)
    finally:
        if not state.is_connected():
            internals.reload_authentication()
