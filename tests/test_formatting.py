import logging

import pytest

from pregel.errors import InputError
from pregel.progress import Progress
from pregel.text_table import format_table
from pregel.units import format_bytes, format_seconds, parse_bit_rate, parse_bytes


def test_table_aligns_wide_characters_and_escapes_headings_and_cells():
    rows = [["日本", 1.23456789], ["[b]\n", None]]
    lines = format_table(["\x1b[2J", "rank"], rows, left_column_count=1).splitlines()
    assert lines == [r"\x1b[2J     rank", "日本     1.23457", r"[b]\n"]


def test_table_does_not_wrap_long_cells():
    assert format_table([], [["a " * 200 + "b", 1]]) == "a " * 200 + "b  1"


def test_sizes_and_rates_are_parsed():
    assert [*map(parse_bytes, [7, ".5GB", "2g", "1.5 KiB"])] == [7, 5 * 10**8, 2 * 10**9, 1536]
    assert [*map(parse_bit_rate, ["100mbit", "2.5 Gbit/s", "1gbps"])] == [1e8, 2.5e9, 1e9]


@pytest.mark.parametrize("parse", [parse_bytes, parse_bit_rate])
@pytest.mark.parametrize("text", ["", "0", "0.5", "-1GB", "1e999", "0gbit", "fast"])
def test_invalid_quantity_raises(parse, text):
    with pytest.raises(InputError, match="such as"):
        parse(text)


def test_sizes_and_durations_use_a_suitable_unit():
    assert [*map(format_bytes, [3210, 999_600, 1.25e9])] == ["3.21 kB", "1 MB", "1.25 GB"]
    durations = map(format_seconds, [0, 2e-9, 0.0125, 0.9999, 100, 7200])
    assert list(durations) == ["0 ms", "0 ms", "12.5 ms", "1 s", "100 s", "2.0 hours"]


def test_notes_are_logged_when_progress_is_disabled(caplog, capsys):
    with caplog.at_level(logging.INFO, "pregel"):
        Progress(enabled=False).log_note("100% of\nworkers")
    assert (caplog.messages, capsys.readouterr().err) == ([r"100% of\nworkers"], "")
