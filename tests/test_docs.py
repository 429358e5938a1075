"""Runs the manual's Python examples.

A page's `python` blocks run in order, in one namespace and in a directory with `datasets/` and
a small `edges.parquet`. An `output` block is what the block before it must print. A block with a
URI or an `address=` needs a network, so it is only compiled.
"""

import doctest
import importlib
import re
from pathlib import Path

import pytest

import pregel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.DOTALL | re.M)
NEEDS_NETWORK = re.compile(r"\w://|address=")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "datasets").symlink_to(ROOT / "datasets")
    pregel.generate.rmat(10).write(tmp_path / "edges.parquet")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    try:
        for example in EXAMPLE.finditer(text):
            source, expected_output = example.groups()
            lines_before = text.count("\n", 0, example.start(1))
            code = compile("\n" * lines_before + source, page.name, "exec")
            if not NEEDS_NETWORK.search(source):
                exec(code, names)
                assert capsys.readouterr().out == expected_output or expected_output is None
    finally:
        for value in names.values():
            if isinstance(value, pregel.Graph):
                value.close()


@pytest.mark.slow
def test_examples_in_docstrings():
    attempted = 0
    for path in sorted((ROOT / "pregel").rglob("*.py")):
        if ">>> " not in path.read_text(encoding="utf-8"):
            continue
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        outcome = doctest.testmod(module, extraglobs={"pregel": pregel})
        assert not outcome.failed
        attempted += outcome.attempted
    assert attempted > 10


def test_readme_links_every_page():
    linked_names = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert {page.name for page in (ROOT / "docs").glob("*.md")} <= linked_names | {"index.md"}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_name_existing_files(page):
    targets = re.findall(r"\]\((?!\w+://)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
