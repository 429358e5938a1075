"""Infers the endpoint columns from names and values, if the evidence leaves one reading."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from pregel.io.column_names import find_name_pairs, find_vertex_id, is_id_name, normalize_name
from pregel.io.text.values import MISSING, NUMBER, is_typed_value

SAMPLE_ROWS = 300
_MAX_COMPARED_COLUMNS = 12
_MIN_LARGE_SAMPLE = 8
_ATTRIBUTE_NAME = re.compile(r"time|timestamp|date|datetime|year|type|count|weight|rating|score")
_UNIX_TIME = re.compile(r"1\d{9}(\d{3}){0,3}")

type Reading = tuple[int, int]


@dataclass(frozen=True)
class ColumnSample:
    """The first values of a column. `kind` is "integer", "text", "fraction" or "other"."""

    index: int
    name: str
    cells: list[str]
    values: set[str]
    kind: str

    @classmethod
    def from_rows(cls, index: int, name: str, rows: Sequence[Sequence[str]]) -> ColumnSample:
        cells = [re.sub(r"(?<=\d)\.0+$", "", row[index]) for row in rows]
        values = {cell for cell in cells if cell.lower() not in MISSING}
        kind = "text"
        if values and all(map(NUMBER.fullmatch, values)):
            is_integral = all(float(value.replace(",", ".")).is_integer() for value in values)
            kind = "integer" if is_integral else "fraction"
        elif (rows and not any(cells)) or (values and all(map(is_typed_value, values))):
            kind = "other"
        return cls(index, name, cells, values, kind)

    @property
    def may_hold_ids(self) -> bool:
        is_attribute = _ATTRIBUTE_NAME.fullmatch(normalize_name(self.name))
        return self.kind in ("integer", "text") and not is_attribute

    @property
    def numbers(self) -> list[float]:
        return [float(cell.replace(",", ".")) for cell in self.cells if NUMBER.fullmatch(cell)]

    @property
    def is_row_counter(self) -> bool:
        numbers = self.numbers
        return len(numbers) == len(self.cells) > 2 and all(b == a + 1 for a, b in pairwise(numbers))

    @property
    def is_key(self) -> bool:
        """Whether no value repeats, as in a table with a row for each vertex."""
        return len(self.values) == len(self.cells)

    def get_similarity(self, other: ColumnSample) -> float:
        """Return the Jaccard similarity of the two sets of values. Endpoints share vertices."""
        return len(self.values & other.values) / max(1, len(self.values | other.values))


def is_matrix(names: Sequence[str], rows: Sequence[Sequence[str]], indices: list[int]) -> bool:
    """Return whether the columns `indices` of `rows` are the cells of an adjacency matrix."""
    labels = [row[0] for row in rows]
    has_labels = len(rows) > 1 and list(names[1 : SAMPLE_ROWS + 1]) == labels
    has_labels = has_labels and all(NUMBER.fullmatch(cell or "0") for cell in rows[0][1:])
    if has_labels or len(indices) < 3 or len(rows) < 2:
        return has_labels
    if not all(map(NUMBER.fullmatch, labels)):
        indices = [index for index in indices if index > 0]
    if len(indices) < 3 or not all(
        NUMBER.fullmatch(row[i] or "0") for row in rows for i in indices
    ):
        return False
    matrix = [[float(row[i].replace(",", ".") or 0) for i in indices] for row in rows]
    if len(indices) >= max(5, len(rows)) or len(rows) < 3:
        return len(indices) >= 5
    if len(rows) == len(indices):
        is_symmetric = matrix == [list(column) for column in zip(*matrix, strict=True)]
        diagonal = {row[index] for index, row in enumerate(matrix)}
        if diagonal == {0} or (is_symmetric and len(diagonal) == 1):
            return True
    is_sparse = all(2 * sum(row[i] == 0 for row in matrix) > len(rows) for i in (0, 1))
    return is_sparse or {cell for row in matrix for cell in row} == {0, 1}


def infer_endpoints(columns: list[ColumnSample], needs_evidence: bool) -> list[Reading]:
    """Return the one reading of `columns` that the evidence supports, or else several or none.

    With `needs_evidence`, being the first two columns is not enough.
    """
    candidates = [column for column in columns if column.may_hold_ids]
    if len(columns) == 2:  # missing and inexact ids get their own errors later
        candidates = [] if _has_attribute(*columns) else columns
    if len(candidates) < 2:
        return []
    name_pairs = find_name_pairs({column.index: column.name for column in candidates})
    first, second, *others = candidates = candidates[:_MAX_COMPARED_COLUMNS]
    default = first.index, second.index
    if name_pairs:
        readings = [(pair.src, pair.dst) for pair in name_pairs]
        is_leading = set(default) & set(readings[0])
        is_unrivaled = name_pairs[0].is_strong and not first.get_similarity(second)
        return readings if is_leading or is_unrivaled else [default, *readings]
    if _is_vertex_table(first, second):
        return []
    if len(columns) == 2:
        return [default]

    id_columns = [column.index for column in candidates if is_id_name(column.name)]
    if tuple(id_columns) == default and normalize_name(first.name) != "id":
        return [default]
    rivals = [(a, b) for a, b in combinations(candidates, 2) if _is_rival(first, second, a, b)]
    rivals = [(a, b) for a, b in rivals if a.get_similarity(b)] or rivals
    readings = [(a.index, b.index) for a, b in rivals]
    if len(id_columns) > 1 or normalize_name(first.name) == "id":
        readings = list(dict.fromkeys([default, *readings, *combinations(id_columns[:4], 2)]))
        return readings if len(readings) > 1 else []
    if len(others) == len(rivals) == 1 and rivals[0][0].kind == "text":
        # Of three columns, two share their text values, and the other is a label or a counter.
        (label,) = (column for column in candidates if column.index not in readings[0])
        is_label = len(label.values) < min(len(column.values) for column in rivals[0])
        if rivals[0][0].get_similarity(rivals[0][1]) and not first.get_similarity(second):
            return readings if is_label or label.is_row_counter else [default, *readings]
    if needs_evidence or default != (columns[0].index, columns[1].index):
        is_adjacent = first.kind == "text" or second.index == first.index + 1
        return [default, *readings] if is_adjacent and first.get_similarity(second) else []
    return [default, *readings]


def _has_attribute(first: ColumnSample, second: ColumnSample) -> bool:
    """Return whether one of a table's only two columns is a measure or a label."""
    names = normalize_name(first.name), normalize_name(second.name)
    if names in (("id", "label"), ("id", "name")) or any(map(_ATTRIBUTE_NAME.fullmatch, names)):
        return True
    if "fraction" not in (first.kind, second.kind):
        return False
    # Ids such as arXiv's look like fractions. They recur, and any names have one stem.
    stems = {name[:-1] for name in names}
    has_id_names = not any(names) or all(is_id_name(column.name) for column in (first, second))
    is_named_pair = len(stems) == 1 and "" not in stems
    return not (is_named_pair or (has_id_names and first.get_similarity(second) >= 0.1))


def _is_vertex_table(first: ColumnSample, second: ColumnSample) -> bool:
    """Return whether `first` names each vertex once, and `second` may be its class or label."""
    is_vertex_key = find_vertex_id([first.name]) is not None and first.is_key
    # Small integers overlap by chance, so only text that recurs is evidence of an endpoint.
    is_endpoint = first.get_similarity(second) and (first.kind == "text" or second.is_key)
    return is_vertex_key and len(first.cells) > 2 and not is_endpoint


def _is_rival(first: ColumnSample, second: ColumnSample, a: ColumnSample, b: ColumnSample) -> bool:
    """Return whether `a` and `b` are at least as plausible endpoints as `first` and `second`."""
    if b is second or a.kind != b.kind:
        return False
    similarity, default_similarity = a.get_similarity(b), first.get_similarity(second)
    if a is not first and a is not second:  # two attributes may share values, as two cities do
        return similarity > 0 and first.kind != second.kind
    if first.kind != second.kind:
        is_adjacent = b.index == second.index + 1
        return is_adjacent and (a is first or a.kind == "text" or similarity > 0.25)
    if a.kind == "text":
        is_label = len(b.values) < len(second.values) or b.index > second.index + 1
        return similarity > 0 or not (default_similarity or is_label)
    return _is_integer_rival(first, second, a, b)


def _is_integer_rival(
    first: ColumnSample, second: ColumnSample, a: ColumnSample, b: ColumnSample
) -> bool:
    """Like `_is_rival`, with stronger evidence, because weights overlap with small integer ids."""
    similarity, default_similarity = a.get_similarity(b), first.get_similarity(second)
    is_recurring = similarity >= 0.25 and len(a.values & b.values) > 2
    is_large_sample = len(b.cells) >= _MIN_LARGE_SAMPLE
    if a is second and b.index > second.index + 1:  # an adjacency list with a constant degree
        return is_recurring and similarity >= 0.5 and is_large_sample
    # Endpoints have one range. The sample of a sorted column does not show its range.
    other = second if a is first else first
    low, high = sorted(max(column.numbers, default=0) for column in (a, b))
    is_out_of_range = high < 1.5 * low and 10 * max(other.numbers, default=0) < low
    if (
        is_large_sample
        and is_out_of_range
        and (a is first or first.numbers != sorted(first.numbers))
    ):
        return True
    if a is first and is_large_sample and _is_adjacency_list(first, second, b):
        return True
    if a is first:  # head, relation, tail
        has_more_values = len(b.values) > len(second.values)
        return is_recurring and has_more_values and similarity > 2 * default_similarity
    if all(map(_UNIX_TIME.fullmatch, first.values)):
        return not any(map(_UNIX_TIME.fullmatch, second.values | b.values))
    if first.is_row_counter:
        return similarity > default_similarity or (is_large_sample and default_similarity < 0.1)
    # The first column is a time outside the range of the ids, or the layer of a multiplex graph.
    min_value_count = min(len(first.values), len(second.values))
    is_disjoint = 1 < min_value_count > 2 * len(first.values & second.values)
    is_layer = (similarity >= 0.5 or not default_similarity) and _has_repeated_pairs(
        first, second, b
    )
    return is_recurring and (is_disjoint or is_layer)


def _is_adjacency_list(first: ColumnSample, second: ColumnSample, third: ColumnSample) -> bool:
    """Return whether each vertex has one row, in which `third` is a neighbor like `second`."""
    ranges = [(min(c.numbers, default=0), max(c.numbers, default=0)) for c in (second, third)]
    (low, high), (third_low, third_high) = ranges
    has_same_range = 4 * max(abs(low - third_low), abs(high - third_high)) <= high - low
    # The neighbors in a sample of a large graph may have their rows outside it.
    has_ids = first.get_similarity(third) >= 0.5 or (
        has_same_range and len(first.cells) >= SAMPLE_ROWS - 1
    )
    return first.is_key and has_ids and len(third.values) >= 0.75 * len(second.values)


def _has_repeated_pairs(first: ColumnSample, second: ColumnSample, third: ColumnSample) -> bool:
    """Return whether the first two columns give many more duplicate edges than the last two."""
    counts = [len(set(zip(c.cells, second.cells, strict=True))) for c in (first, third)]
    return counts[0] < 0.8 * counts[1]
