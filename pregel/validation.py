"""Checks of arguments that several public functions share."""

from numbers import Integral
from typing import overload

from pregel.errors import InputError


@overload
def check_count(name: str, value: int, minimum: int, maximum: int | None = None) -> int: ...
@overload
def check_count(name: str, value: None, minimum: int, maximum: int | None = None) -> None: ...
def check_count(name: str, value: object, minimum: int, maximum: int | None = None) -> int | None:
    """Return the parameter `name` as an int, or None if it is None.

    Raises InputError unless `value` is an integer from `minimum` to `maximum`.
    """
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    if maximum is not None and int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, not {int(value):,}")
    return int(value)


def check_seed(seed: int) -> int:
    """Return the parameter `seed` as an int. Raises InputError unless it fits in uint64."""
    if seed is None:
        raise InputError("seed must be an integer of at least 0, not None")
    return check_count("seed", seed, 0, 2**64 - 1)
