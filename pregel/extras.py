"""Imports the packages of optional extras."""

import importlib
from typing import Any

from pregel.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Return `module`, or raise `InputError` saying that `purpose` needs the extra `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs {module}, which is not installed; "
            f'run pip install ".[{extra}]" in a clone of this project'
        ) from None
