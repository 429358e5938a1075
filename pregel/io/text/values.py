"""Parses numbers, booleans and timestamps from text."""

import contextlib
import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from pregel.io.ids import parse_canonical_integers
from pregel.io.options import format_option
from pregel.io.paths import quote_text

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "\\n")
BOOLEANS = ("true", "false")
INTEGER = re.compile(r"[+-]?[0-9]++")
NUMBER = re.compile(r"(?ai)[+-]?((\d++[.,]?\d*+|[.,]\d++)(e[+-]?\d++)?|inf|infinity)")
# Spellings of integer ids, for both `re` and Arrow. "(5" starts a footer such as "(5 rows)".
INTEGER_ID = r"^-?\d+$"
REFORMATTED_ID = r"^(-?\d([.,]\d+)?[Ee]\+\d+|-?\d+[.,]0+|\(\d+)$"
_GROUPED_ID = "^[1-9]\\d{0,2}([.,' \xa0\u202f]\\d{3})+$"
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?")


class RowError(Exception):
    """An error in one row of a batch. The caller knows the row's location, and reports it."""

    def __init__(self, row: int, message: str) -> None:
        self.row, self.message = row, message


def is_typed_value(cell: str) -> bool:
    """Return whether `cell` is a number, a boolean or a date."""
    return bool(NUMBER.fullmatch(cell) or cell.lower() in BOOLEANS or _DATE.fullmatch(cell))


def is_numeric(cells: set[str]) -> bool:
    """Return whether `cells` are all numbers or all booleans, apart from missing values."""
    values = set(map(str.lower, cells)).difference(MISSING)
    return bool(values) and (values <= set(BOOLEANS) or all(map(NUMBER.fullmatch, values)))


def infer_type(cells: list[str]) -> pa.DataType:
    """Return the type of a value column whose first rows are `cells`."""
    values = [cell for cell in cells if cell.lower() not in MISSING]
    if values and all(value.lower() in BOOLEANS for value in values):
        return pa.bool_()
    # Later rows may hold fractions or nulls, so integers are floats unless that would round them.
    if values and all(INTEGER.fullmatch(value) and len(value) < 21 for value in values):
        return pa.int64() if max(abs(int(value)) for value in values) > 2**53 else pa.float64()
    if 2 * sum(map(bool, map(NUMBER.fullmatch, values))) >= len(values):
        return pa.float64()
    for type_ in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            return pa.array(values).cast(type_).type
    return pa.large_string()


def parse_values(text: pa.Array, type_: pa.DataType | None, decimal: str = ".") -> pa.Array:
    """Return `text` as `type_`, or for None as integers if possible and else as float64.

    A missing value is NaN if `type_` is a float type, and otherwise null. Raises `RowError`.
    """
    fills_nulls = type_ == pa.float64()
    if type_ is None:
        for integer_type in (pa.int64(), pa.uint64()):
            with contextlib.suppress(pa.ArrowInvalid):
                return _mask_missing(text).cast(integer_type)
        type_ = pa.float64()

    def parse(part: pa.Array) -> pa.Array:
        if decimal == "," and pa.types.is_floating(type_):
            # A point is invalid in such a number, so it becomes a character that cannot parse.
            part = pc.replace_substring(pc.replace_substring(part, ".", "?"), ",", ".")
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return part.cast(type_)
        values = _mask_missing(pc.ascii_trim_whitespace(part.cast(pa.large_string()))).cast(type_)
        return values.fill_null(float("nan")) if fills_nulls else values

    return convert_rows(text, parse)


def convert_rows(array: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Return `convert(array)`, or raise `RowError` with the first value that it rejects."""
    with contextlib.suppress(pa.ArrowInvalid):
        return convert(array)
    low, high = 0, len(array)
    while high - low > 1:  # Arrow does not report the row
        middle = (low + high) // 2
        try:
            convert(array[low:middle])
            low = middle
        except pa.ArrowInvalid:
            high = middle
    raise RowError(low, array[low:high].cast(pa.large_binary())[0].as_py().decode(errors="replace"))


def infer_misspelled_pattern(ids: list[str]) -> str:
    """Return a regex for the other spellings of `ids`, if they are integers such as 7 or 7.0."""
    integers = list(filter(INTEGER.fullmatch, ids))
    pattern = REFORMATTED_ID + f"|{_GROUPED_ID}" * any(len(integer) > 3 for integer in integers)
    if not ids or not all(INTEGER.fullmatch(id_) or re.match(pattern, id_) for id_ in ids if id_):
        return ""
    return pattern if integers else INTEGER_ID


def parse_ids(text: pa.Array, label: str, misspelled_pattern: str = "") -> pa.Array:
    """Return the ids in the column `label`, as integers if all are canonical. Raises `RowError`."""
    lengths = pc.binary_length(text)
    if pc.min(lengths).as_py() == 0:
        raise RowError(pc.index(lengths, 0).as_py(), f"{label} has no id")
    ids = parse_canonical_integers(text := decode_text(text))
    if misspelled_pattern and (ids is text or misspelled_pattern == INTEGER_ID):
        row = pc.index(pc.match_substring_regex(text, misspelled_pattern), True).as_py()
        if row >= 0:
            others = "floats" if misspelled_pattern == INTEGER_ID else "plain integers"
            message = f"{label} holds {quote_text(text[row])}, but other ids are {others}"
            raise RowError(row, f"{message}; export the ids again as integers or text")
    return ids


def parse_vertex_numbers(ids: pa.Array, vertex_count: int) -> pa.Array:
    """Return `ids` as int64. Raises `RowError` unless each is from 1 to `vertex_count`."""
    try:
        ids = convert_rows(ids, lambda part: part.cast(pa.int64()))
        extremes = pc.min_max(ids).as_py()
        if len(ids) and (extremes["min"] < 1 or extremes["max"] > vertex_count):
            row = pc.index(pc.or_(pc.less(ids, 1), pc.greater(ids, vertex_count)), True).as_py()
            raise RowError(row, str(ids[row]))
    except RowError as error:
        message = f"{quote_text(error.message)} is not one of the vertices, 1 to {vertex_count:,}"
        raise RowError(error.row, message) from None
    return ids


def decode_text(text: pa.Array) -> pa.Array:
    """Return binary `text` as strings. Raises `RowError` unless it is valid UTF-8."""
    try:
        return convert_rows(text, lambda part: part.cast(pa.large_string()))
    except RowError as error:
        message = f"{quote_text(error.message)} is not UTF-8; set {format_option('encoding')}"
        raise RowError(error.row, f"{message}, for example to cp1252") from None


def _mask_missing(text: pa.Array) -> pa.Array:
    pattern = "^(" + "|".join(map(re.escape, MISSING)) + ")$"
    is_missing = pc.match_substring_regex(text, pattern, ignore_case=True)
    return pc.if_else(is_missing, pa.nulls(len(text), text.type), text)
