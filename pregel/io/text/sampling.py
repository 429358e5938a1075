"""Samples the first lines of a text file, and infers their delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from pregel.errors import InputError
from pregel.io.endpoints import SAMPLE_ROWS
from pregel.io.files import File
from pregel.io.options import ReadOptions, format_option
from pregel.io.text.blocks import Line, read_lines
from pregel.io.text.kernels import MAX_LINE_BYTES
from pregel.io.text.values import INTEGER, NUMBER

DELIMITER_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "pipe", " ": "whitespace"}
_COMMENT = re.compile(r"(#++|%++)( |$)")
_TRAILING_COMMENT = re.compile(r" (#++|%++)( .*)?$")
_RULE = re.compile(r"(?=.*[-=]{2})[-=+|:,; \t]+")
_EDGE_WITH_ATTRIBUTES = re.compile(r"(\S++) ++(\S++) ++(\{(?:'.*)?\})")


class Record(NamedTuple):
    line: Line  # the first of its lines
    stop: int
    fields: list[str]
    is_underlined: bool = False  # by a rule, as database shells and Markdown write below a header

    @property
    def filled_count(self) -> int:
        """The number of fields up to the last that is not empty."""
        return max((index + 1 for index, field in enumerate(self.fields) if field), default=0)


class TextSample:
    """The first lines of a file that are not comments, and the last comment above them."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self._options = file, options
        self.lines: list[Line] = []
        self.comment: Line | None = None
        self._delimiter = options.delimiter
        for line in read_lines(file):
            text, markers = line.text.lstrip(" \t"), options.comments
            if line.number <= options.skip_lines or not text:
                continue
            if _COMMENT.match(text) if markers is None else text[0] in markers:
                self.comment = line if not self.lines and text.strip("#%-= ") else self.comment
            elif not self.lines and (declaration := re.fullmatch(r'"?sep=([!-~\t])"?', text)):
                self._delimiter = self._delimiter or declaration[1]  # Excel's convention
            else:
                self.lines.append(line)
                if (
                    len(self.lines) == SAMPLE_ROWS
                    or line.stop - self.lines[0].start > MAX_LINE_BYTES
                ):
                    break

    def parse_records(self, delimiter: str, lines: list[Line] | None = None) -> list[Record]:
        """Return the records of `lines`, by default the sample's, that have a nonempty field."""
        lines = lines or self.lines
        texts = [line.text for line in lines]
        if delimiter == " ":
            texts = [text.replace("\t", " ").strip(" ") for text in texts]
            if self._options.comments != "":
                texts = [_TRAILING_COMMENT.sub("", text) for text in texts]
        csv.field_size_limit(max(csv.field_size_limit(), 8 * MAX_LINE_BYTES))
        quoting: Any = csv.QUOTE_MINIMAL if self._options.quotes else csv.QUOTE_NONE
        reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
        records: list[Record] = []
        index = 0
        for fields in reader:
            if delimiter == " " and (edge := _EDGE_WITH_ATTRIBUTES.fullmatch(texts[index])):
                fields = list(edge.groups())
            if _RULE.fullmatch(texts[index]) and len(records) < 2:
                records = [r._replace(stop=lines[index].stop, is_underlined=True) for r in records]
            elif any(fields := [field.strip(" \t") for field in fields]):
                records.append(Record(lines[index], lines[reader.line_num - 1].stop, fields))
            index = reader.line_num
        return records

    def infer_delimiter(self, is_header: Callable[[list[str]], bool], id_count: int) -> str:
        """Return the delimiter that best yields rows that start with `id_count` ids."""
        if self._delimiter:
            return self._delimiter
        scores = {}
        for delimiter in DELIMITER_NAMES:
            if delimiter != " " and not any(delimiter in line.text for line in self.lines):
                continue
            rows = [record.fields for record in self.parse_records(delimiter)]
            rows = [row for row in rows if not row[0].startswith(("#", "%"))] or rows
            split_rows = [row for row in rows if len(row) > 1]
            has_header = any(is_header(row) for row in rows[:20] if len(row) > 1)
            integer_count = sum(all(map(INTEGER.fullmatch, row[:id_count])) for row in split_rows)
            integer_count *= 2 * integer_count >= len(rows)
            is_common = 2 * len(split_rows) > len(rows) or (len(rows) == 2 and len(rows[0]) > 1)
            if not split_rows or not (is_common or has_header or integer_count):
                continue
            if delimiter == " ":
                if id_count == 1 and not self._has_vertex_values(rows, has_header):
                    continue
                first_line = self.lines[0].text
                if is_header(first_line.split()) and not set(first_line) & set("\t;,|"):
                    return delimiter
            regularity = max(Counter(map(len, split_rows)).values()) / len(rows)
            # Values contain spaces and pipes far more often than they contain other delimiters.
            rank = {"\t": 3, " ": 0, "|": 1}.get(delimiter, 2)
            scores[delimiter] = (
                has_header and rank > 0,
                integer_count,
                is_common and rank > 0,
                regularity,
                rank,
            )
        if not scores:
            return " " if id_count > 1 else "," if self.file.suffix == ".csv" else "\t"
        best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
        fields = (field for record in self.parse_records(best[0]) for field in record.fields)
        if len(best) > 1 and not all(NUMBER.fullmatch(field) for field in fields if "," in field):
            raise InputError(
                f"{self.file.name}: both commas and semicolons could delimit its fields; "
                f"set {format_option('delimiter')}"
            )
        return best[0]

    def _has_vertex_values(self, rows: list[list[str]], has_header: bool) -> bool:
        """Return whether each row is an id and its values, and not one name such as "Route 66"."""
        if self.file.suffix in (".csv", ".tsv") or len({len(row) for row in rows}) > 1:
            return False
        has_distinct_ids = len({row[0] for row in rows}) == len(rows) > 1
        rows = rows[1:] or rows
        has_numbers = has_distinct_ids and all(NUMBER.fullmatch(f) for row in rows for f in row[1:])
        return has_header or has_numbers or all(INTEGER.fullmatch(row[0]) for row in rows)
