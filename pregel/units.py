"""Parses and formats sizes, rates, counts and durations."""

import math
import re

import humanize

from pregel.errors import InputError

_PREFIXES = "kMGTPE"
_SECONDS_BY_UNIT = {"years": 31_557_600, "days": 86_400, "hours": 3_600, "min": 60}


def parse_bytes(size: int | str) -> int:
    """Return the bytes in `size`, a number or text such as "500MB", "2G" or "1.5 GiB"."""
    return int(_parse_quantity(size, "b?", "a size in bytes, such as 500MB or 4GiB"))


def parse_bit_rate(rate: str) -> float:
    """Return the bits per second in `rate`, such as "100mbit", "10 Gbit/s" or "1gbps"."""
    return _parse_quantity(rate, "bit(?:/s)?|bps", "a link speed, such as 100mbit or 10gbit")


def _parse_quantity(quantity: int | str, unit_pattern: str, expected: str) -> float:
    """Parse a positive number with an optional SI or binary prefix, or raise InputError."""
    pattern = rf"((?:\d+\.?\d*|\.\d+)(?:e\+?\d+)?)\s*(?:([{_PREFIXES}])(i?))?(?:{unit_pattern})"
    if match := re.fullmatch(pattern, str(quantity).strip(), re.IGNORECASE | re.ASCII):
        number, prefix, binary_marker = match.groups()
        exponent = _PREFIXES.lower().index(prefix.lower()) + 1 if prefix else 0
        value = float(number) * (1024 if binary_marker else 1000) ** exponent
        if 1 <= value < math.inf:
            return value
    raise InputError(f"{quantity!r} is not {expected}")


def format_bytes(byte_count: float) -> str:
    """Return `byte_count` to three significant digits, such as "1.25 GB"."""
    return humanize.naturalsize(byte_count, format="%.3g")


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` and the matching form of `noun`, such as "1 worker" or "1,024 partitions"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_seconds(seconds: float) -> str:
    """Return a duration in a suitable unit, such as "12.5 ms" or "3.2 hours"."""
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.1f} {unit}"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{round(1e3 * seconds, 4):.3g} ms"


def escape_control_characters(text: str) -> str:
    """Replace each non-printable character of `text` with its Python escape sequence."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
