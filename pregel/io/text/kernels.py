"""Kernels that find the records of delimited text, split them into fields, and scan integer ids.

Arrow's CSV parser has no comments, padding, whitespace delimiters, ragged rows or byte ranges.
All kernels take `table` from `Syntax.table`. Except for `find_record_starts`, `text` must end
with a line ending.
"""

from typing import Any

import numpy as np

from pregel_jit import inline, kernel

MAX_LINE_BYTES = 1 << 20

# The byte classes in table[byte].
OTHER, QUOTE, BLANK, DELIMITER, LINE_END = range(5)
# table[COMMENT_FLAGS + byte] says whether a line that starts with the byte is a comment.
COMMENT_FLAGS = 256
NEVER, MAYBE, ALWAYS = range(3)
# The kinds of records. A tagged one, such as "#a b", starts with a marker but may be a row.
PLAIN, TAGGED, COMMENT = range(3)
# The status codes of `split_fields`.
DONE, OPEN_QUOTE, AFTER_QUOTE, TOO_LONG = range(4)
# The roles of columns in `scan_integer_rows`. A smaller role is the index of an id column.
VALUE, UNUSED = 254, 255

_CR, _LF, _MINUS, _ZERO, _BACKSLASH, _N = b"\r\n-0\\N"


@inline
def _get_byte(text: Any, index: int) -> Any:
    return text[np.uint64(index)]  # unsigned, which skips Numba's negative index check


@inline
def _get_class(text: Any, index: int, table: Any) -> Any:
    return table[_get_byte(text, index)]


@inline
def _skip_blanks(text: Any, index: int, table: Any) -> int:
    while _get_class(text, index, table) == BLANK:
        index += 1
    return index


@inline
def _is_comment(text: Any, index: int, table: Any) -> bool:
    """Return whether a comment starts at `index`: "# note" does, and by default "#tag" does not."""
    flag = table[COMMENT_FLAGS + _get_byte(text, index)]
    if flag != MAYBE:
        return flag == ALWAYS
    end = index + 1
    while end < len(text) and _get_byte(text, end) == _get_byte(text, index):
        end += 1
    return end == len(text) or _get_class(text, end, table) in (BLANK, LINE_END)


@kernel
def find_record_starts(
    text: Any, table: Any, is_whitespace: bool, quoted: bool, target: int
) -> tuple[int, int]:
    """Return the last record start before `target` and the first at or after it, or -1 for none.

    `text` begins a line, which is inside a quoted field if `quoted`.
    """
    last, index = -1, 0
    field_start = line_start = not quoted
    while index < len(text):
        byte_class = _get_class(text, index, table)
        if quoted:
            quoted = byte_class != QUOTE
            field_start = True  # a doubled quote reopens the field
        elif byte_class == LINE_END:
            if index + 1 >= target:
                return last, index + 1
            last, field_start, line_start = index + 1, True, True
        elif byte_class == BLANK:
            field_start |= is_whitespace
        elif line_start and _is_comment(text, index, table):
            while index + 1 < len(text) and _get_class(text, index + 1, table) != LINE_END:
                index += 1
        else:
            quoted = field_start and byte_class == QUOTE
            field_start, line_start = byte_class == DELIMITER, False
        index += 1
    return last, -1


@inline
def _copy_quoted(text: Any, index: int, table: Any, output: Any, size: int) -> tuple[int, int]:
    """Unquote the field at `index`. Return the index after it, or -1 if unclosed, and `size`."""
    index += 1
    while index < len(text):
        if _get_class(text, index, table) == QUOTE:
            index += 1
            if _get_class(text, index, table) != QUOTE:
                return index, size
        output[np.uint64(size)] = _get_byte(text, index)
        size, index = size + 1, index + 1
    return -1, size


@kernel
def split_fields(
    text: Any, table: Any, is_whitespace: bool, max_line_bytes: int, min_field_count: int,
    rest_index: int, output: Any, offsets: Any, records: Any,
) -> tuple[int, int]:  # fmt: skip
    """Copy the fields of `text`, unquoted and unpadded, to the Arrow buffers `output`, `offsets`.

    Fills the four rows of `records` as `blocks.Records` describes, and returns the status and
    the number of valid records. A comment may follow `min_field_count` fields that whitespace
    delimits, and the field at `rest_index` extends to the end of its line.
    """
    starts, first_fields, filled_counts, kinds = records[0], records[1], records[2], records[3]
    index = size = row = 0
    offsets[0] = offsets[1] = 0
    first_fields[0] = 1
    while index < len(text):
        starts[row] = index
        if text[index] == 0xEF and text[index + 1] == 0xBB and text[index + 2] == 0xBF:
            index += 3  # concatenated files keep their byte-order marks
        index = _skip_blanks(text, index, table)
        kinds[row] = PLAIN if table[COMMENT_FLAGS + _get_byte(text, index)] == NEVER else TAGGED
        field_count = filled_count = 0
        if _is_comment(text, index, table):
            kinds[row], filled_count = COMMENT, 1
            while _get_class(text, index, table) != LINE_END:
                filled_count += _get_class(text, index, table) == DELIMITER
                index += 1
        has_field = _get_class(text, index, table) != LINE_END
        while has_field:
            start = size
            if _get_class(text, index, table) == QUOTE:
                quote_end, size = _copy_quoted(text, index, table, output, size)
                if quote_end < 0:
                    return OPEN_QUOTE, row
                index = _skip_blanks(text, quote_end, table)
                is_delimited = is_whitespace and index > quote_end
                if _get_class(text, index, table) < DELIMITER and not is_delimited:
                    return AFTER_QUOTE, row
                is_empty = size == start
            else:
                terminator = BLANK if is_whitespace and field_count != rest_index else DELIMITER
                while _get_class(text, index, table) < terminator:
                    output[np.uint64(size)] = _get_byte(text, index)
                    size, index = size + 1, index + 1
                while size > start and _get_class(output, size - 1, table) == BLANK:
                    size -= 1
                is_empty = size == start
                if size - start == 2 and output[start] == _BACKSLASH and output[start + 1] == _N:
                    size = start  # a null, as databases export it
                index = _skip_blanks(text, index, table)
            field_count += 1
            filled_count = filled_count if is_empty else field_count
            offsets[first_fields[row] + field_count] = size
            if is_whitespace and field_count >= min_field_count and _is_comment(text, index, table):
                while _get_class(text, index, table) != LINE_END:
                    index += 1
            has_field = _get_class(text, index, table) != LINE_END
            if has_field and not is_whitespace:
                index = _skip_blanks(text, index + 1, table)
        if field_count and index - starts[row] > max_line_bytes:
            return TOO_LONG, row
        is_crlf = text[index] == _CR and index + 1 < len(text) and text[index + 1] == _LF
        filled_counts[row], first_fields[row + 1] = filled_count, first_fields[row] + field_count
        index, row = index + 1 + is_crlf, row + 1
    return DONE, row


@kernel
def scan_integer_rows(
    text: Any, table: Any, is_whitespace: bool, roles: Any, ids: Any, values: Any, offsets: Any
) -> int:
    """Parse records whose ids are canonical int64 into `ids`, and return the row count.

    Writes the value fields in row-major order to the Arrow string buffers `values` and `offsets`.
    Returns -1 for any other text, which `split_fields` then parses.
    """
    index = row_count = size = value_count = 0
    offsets[0] = 0
    last = len(roles) - 1
    while index < len(text):
        line, index = index, _skip_blanks(text, index, table)
        if _get_class(text, index, table) == LINE_END:
            index += 1
            continue
        if table[COMMENT_FLAGS + _get_byte(text, index)] != NEVER:
            return -1
        for column in range(len(roles)):
            role, start = roles[column], index
            if role < VALUE:
                negative = _get_byte(text, index) == _MINUS
                first = index = index + negative
                number = np.uint64(0)
                digit = np.uint64(_get_byte(text, index)) - np.uint64(_ZERO)
                while digit < np.uint64(10):
                    number = number * np.uint64(10) + digit
                    index += 1
                    digit = np.uint64(_get_byte(text, index)) - np.uint64(_ZERO)
                has_leading_zero = _get_byte(text, first) == _ZERO and index - start > 1
                if index == first or index - first > 19 or has_leading_zero or np.int64(number) < 0:
                    return -1
                ids[np.uint64(role), np.uint64(row_count)] = (
                    -np.int64(number) if negative else np.int64(number)
                )
            else:
                while _get_class(text, index, table) == OTHER:
                    index += 1
                if is_whitespace and (
                    index == start or table[COMMENT_FLAGS + _get_byte(text, start)] != NEVER
                ):
                    return -1
                if role == VALUE:
                    for position in range(start, index):
                        values[np.uint64(size)] = _get_byte(text, position)
                        size += 1
                    value_count += 1
                    offsets[value_count] = size
            end, index = index, _skip_blanks(text, index, table)
            if column == last:
                if _get_class(text, index, table) != LINE_END or index - line > MAX_LINE_BYTES:
                    return -1
                index += 1
            elif _get_class(text, index, table) == DELIMITER:
                index = _skip_blanks(text, index + 1, table)
            elif not is_whitespace or index == end:
                return -1
        row_count += 1
    return row_count
