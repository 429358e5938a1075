"""Finds a text file's header from evidence, and raises an error if a row may be header or data."""

import re
from dataclasses import dataclass

from pregel.errors import InputError
from pregel.io import column_names
from pregel.io.column_names import find_column, find_flattened_fields, is_id_name, normalize_name
from pregel.io.files import File
from pregel.io.options import ReadOptions, format_option, to_column_list
from pregel.io.paths import quote_text
from pregel.io.text.sampling import Record
from pregel.io.text.values import INTEGER, MISSING, NUMBER, is_typed_value

_MAX_TITLE_ROWS = 20
_MIN_PATTERN_ROWS = 3  # the rows that establish a pattern which a header breaks
_SEARCH_BYTES = 1 << 20
_ENTITY_NOUN = re.compile(r"(node|vertex|vertices|user|item|person|page|paper|account|entity)s?")


@dataclass(frozen=True)
class HeaderDetector:
    """The header search in a file whose rows have `id_count` ids: 2 for edges, 1 for vertices."""

    file: File
    options: ReadOptions
    id_count: int
    first_names: list[str] | None = None  # the first file's header, if this is a later file

    @property
    def option_value(self) -> bool | None:
        return self.options.header if self.id_count == 2 else self.options.vertex_header

    def is_header(self, fields: list[str]) -> bool:
        """Return whether `fields` has the standard names for ids, or the requested names."""
        names, requested = [*fields, *self.file.partition], self._get_requested()[0]
        if self.first_names and sorted(fields) == sorted(self.first_names):
            return True
        if requested and all(
            find_column(names, n) or find_flattened_fields(names, n) for n in requested
        ):
            return True
        if self.id_count == 1:
            return column_names.find_vertex_id(fields) is not None or bool(
                find_flattened_fields(fields, "id")
            )
        is_standard = all(column_names.find_standard_endpoints(dict(enumerate(names))))
        return is_standard and not any(map(NUMBER.fullmatch, fields))

    def find_header(self, records: list[Record], column_count: int) -> int | None:
        """Return the index of the header in `records`, most of which have `column_count` fields."""
        if self.option_value is False:
            return None
        for index, record in enumerate(records[:_MAX_TITLE_ROWS]):
            fits = record.filled_count >= self.id_count and len(record.fields) >= column_count - 1
            if (fits or index == 0) and self.is_header(record.fields):
                if self._confirm_standard_header(records, index, column_count):
                    return index
                break
        # Above other headers, a row is skipped as a title only if it could not be data.
        index = next((i for i, r in enumerate(records) if not _is_title(r, column_count)), 0)
        if self.option_value or (self.first_names is None and self._infer_header(records[index:])):
            return index
        return None

    def skip_titles(self, records: list[Record], column_count: int) -> list[Record]:
        """Return headerless `records` without any titles above rows of integer ids."""
        for index, record in enumerate(records[:_MAX_TITLE_ROWS]):
            if not _is_title(record, column_count) or any(map(NUMBER.fullmatch, record.fields)):
                ids = (field for row in records[index:] for field in row.fields[: self.id_count])
                return records[index:] if all(map(INTEGER.fullmatch, ids)) else records
        return records

    def _get_requested(self) -> tuple[list[str], list[int]]:
        """Return the column names in the options, and the probable indices of the id columns."""
        options = self.options
        ids = [options.src, options.dst] if self.id_count == 2 else [options.vertex_id]
        values = (
            [options.weight, options.edge_values] if self.id_count == 2 else [options.vertex_values]
        )
        columns = [
            [part for column in to_column_list(value) for part in str(column).split(",")]
            for value in ids + values
        ]
        indices = [int(parts[0]) - 1 if parts and parts[0].isdecimal() else index
                   for index, parts in enumerate(columns[: len(ids)])]  # fmt: skip
        return [part for parts in columns for part in parts if not part.isdecimal()], indices

    def _confirm_standard_header(
        self, records: list[Record], index: int, column_count: int
    ) -> bool:
        header = records[index]
        rows = [record.fields for record in records[index + 1 :] if record.fields != header.fields]
        above = [record.fields for record in records[:index] if not _is_title(record, column_count)]
        above = [fields for fields in above if not fields[0].startswith(("#", "%"))]
        typed = _find_typed_columns(header.fields, rows)
        if any(not typed or NUMBER.fullmatch("".join(fields[typed[0] :][:1])) for fields in above):
            if self.id_count == 1 or self.option_value or self.is_header(above[0]):
                return False
            raise InputError(
                f"{self.file.name}, line {header.line.number}: {quote_text(header.line.text)} "
                f"looks like a header, but has rows above it; set {format_option('header', False)} "
                f"or {format_option('skip_lines', header.line.number - 1)}"
            )
        if self.option_value or typed or self._get_requested()[0] or self.first_names:
            return True
        # Names that recur as ids, like a flow network's "source", may be an edge.
        sides = column_names.find_standard_endpoints(dict(enumerate(header.fields)))
        indices = [side[0] for side in sides if side and self.id_count == 2]
        if _get_values(rows, indices) & _get_values([header.fields], indices):
            raise self._make_ambiguity_error(header)
        return True

    def _infer_header(self, records: list[Record]) -> bool:
        """Return whether the first record is a header, although it lacks the standard names."""
        record, first = records[0], records[0].fields
        rows = [other.fields for other in records[1:] if other.fields != first]
        requested_names, indices = self._get_requested()
        names = [first[index] for index in indices if 0 <= index < len(first)]
        ids, typed = _get_values(rows, indices), _find_typed_columns(first, rows)
        pairs = column_names.find_name_pairs(dict(enumerate(first))) if self.id_count == 2 else []
        has_strong_pair = any(pair.is_strong for pair in pairs)
        has_numbers = any(map(is_typed_value, first))
        if record.is_underlined and not has_numbers:
            return True
        if not first[0] and rows and (not has_numbers or first[1] in ("0", rows[0][0])):
            return True  # the unnamed index of a data frame
        if has_numbers:  # these may name further columns, as years do
            has_named_ids = set(indices) <= set(typed) and len(rows) >= _MIN_PATTERN_ROWS
            if (has_named_ids or has_strong_pair) and not ids & set(names):
                raise self._make_ambiguity_error(record)
            return False
        if requested_names or set(typed) - set(indices) or find_column(first[2:], "weight"):
            return True
        if set(map(_mask_digits, ids)) & set(map(_mask_digits, names)):
            return False  # a name recurs as an id, or is "user1" among other users
        has_nouns = all(is_id_name(n) or _ENTITY_NOUN.fullmatch(normalize_name(n)) for n in names)
        if has_strong_pair or (has_nouns and (rows or all(map(is_id_name, names)))):
            return True
        if not rows or len(names) < self.id_count:
            return bool(pairs) and len(first) > 2 and all(map(_is_word, first))
        if typed:
            # "s t" over numeric ids may be a flow network's terminals.
            is_letter_pair = names in (["u", "v"], ["i", "j"]) or " " not in record.line.text
            if max(map(len, names)) > 1 or (is_letter_pair and len(typed) == len(names)):
                return True
            raise self._make_ambiguity_error(record)
        return self._compare_text_ids(record, rows, names, ids, bool(pairs))

    def _compare_text_ids(
        self, record: Record, rows: list[list[str]], names: list[str], ids: set[str], is_pair: bool
    ) -> bool:
        """Return whether the `names` in `record` differ in shape from the text `ids` of `rows`."""
        shapes = set(map(_get_shape, ids))
        is_similar = not shapes.isdisjoint(map(_get_shape, names))
        has_pattern = len(rows) >= _MIN_PATTERN_ROWS and not any(map(_is_word, ids))
        if (is_pair and not is_similar) or (has_pattern and all(map(_is_word, names))):
            return True
        if self.id_count == 1:  # vertices do not recur, so only the shape is evidence
            if is_similar or len(shapes) > 1 or len(rows) < 2:
                return False
        elif (is_similar and not is_pair and _are_codes(names, ids)) or self._recurs(record, rows):
            return False
        raise self._make_ambiguity_error(record)

    def _recurs(self, record: Record, rows: list[list[str]]) -> bool:
        """Return whether a label or an id of `record` occurs as a field of a later row."""
        if any(a and a == b for row in rows for a, b in zip(record.fields, row, strict=False)):
            return True
        with self.file.open(record.stop) as stream:
            text = stream.read(_SEARCH_BYTES).decode(errors="replace").replace(record.line.text, "")
        delimiters = re.escape("".join(set(record.line.text) & set(",;|\t")) or " ")
        fields = {field.strip(' "') for field in re.split(rf"[\r\n{delimiters}]", text)}
        return not fields.isdisjoint(filter(None, record.fields))

    def _make_ambiguity_error(self, record: Record) -> InputError:
        option, noun = (
            ("header", "an edge") if self.id_count == 2 else ("vertex_header", "a vertex")
        )
        return InputError(
            f"{self.file.name}, line {record.line.number}: {quote_text(record.line.text)} may be a "
            f"header or {noun}; set {format_option(option, True)} or {format_option(option, False)}"
        )


def _is_title(record: Record, column_count: int) -> bool:
    if all(NUMBER.fullmatch(field) for field in record.fields if field):
        return False
    return len(record.fields) != column_count or sum(map(bool, record.fields)) < min(
        2, column_count
    )


def _find_typed_columns(names: list[str], rows: list[list[str]]) -> list[int]:
    """Return the columns that hold only numbers, dates or booleans under a name that is text."""
    return [
        index
        for index, name in enumerate(names)
        if any(map(str.isalpha, name)) and name.lower() not in MISSING and not is_typed_value(name)
        if (cells := [cell for cell in _get_values(rows, [index]) if cell.lower() not in MISSING])
        if all(map(is_typed_value, cells))
    ]


def _get_values(rows: list[list[str]], indices: list[int]) -> set[str]:
    return {row[index] for row in rows for index in indices if 0 <= index < len(row)}


def _mask_digits(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _get_shape(text: str) -> frozenset[str]:
    """Return the character classes in `text`: lower case, upper case, digit, or the symbol."""
    return frozenset(
        "A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in text
    )


def _is_word(text: str) -> bool:
    return _get_shape(text) <= set("Aa _-'()")


def _are_codes(names: list[str], ids: set[str]) -> bool:
    """Return whether `names` are unlike column names: not words, or codes as long as the `ids`."""
    lengths = {len(name) for name in names}
    is_code = lengths == set(map(len, ids)) and (min(lengths) >= 12 or names[0].isupper())
    is_letter = lengths == {1} and names[0].isascii()
    return is_letter or (is_code and len(lengths) == 1) or not all(map(_is_word, names))
