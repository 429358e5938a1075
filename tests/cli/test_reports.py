import json
import re
from pathlib import Path

import pytest

import pregel

STORED = Path(__file__).with_name("report-v1.json")


def test_a_stored_report_of_version_1_still_reads(tmp_path):
    saved, report = json.loads(STORED.read_text()), pregel.Report.read(STORED)
    assert (report.partitioner, report.supersteps, len(report.records)) == ("2d", 3, 8)
    again = report.to_dict()
    assert all(again[key] == saved[key] for key in saved if key != "runs")
    assert again["runs"][0]["records"].items() >= saved["runs"][0]["records"].items()
    pregel.plot_report(report, tmp_path / "run.svg")
    assert "pagerank: 3 supersteps" in (tmp_path / "run.svg").read_text()


def test_a_plot_shows_in_a_notebook_without_pyplot():
    assert pregel.plot_report(pregel.Report.read(STORED))._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(pregel.InputError, match=r"Report\.read"):
        pregel.plot_report("run.json")


def test_the_manual_names_every_key(run_cli):
    run_cli("pagerank follows.csv --report run.json")
    report = json.loads(Path("run.json").read_text())
    [run] = report["runs"]
    tables = (
        report,
        report["seconds"],
        run,
        run["layouts"][0],
        run["records"],
        run["worker_records"],
    )
    docs = Path(__file__).parents[2] / "docs"
    named = set(re.findall(r"`(\w+)`", (docs / "reports.md").read_text()))
    assert {key for table in tables for key in table} - named == set()
    [row] = json.loads(run_cli("compare follows.csv --partitioners dbh --run --json").out)
    assert set(row) - set(re.findall(r"`(\w+)`", (docs / "partitioners.md").read_text())) == set()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "upgrade"), ({"format": "x"}, "is not a"), ({"runs": [{}]}, "corrupt")],
)
def test_other_files_are_rejected(tmp_path, change, message):
    (path := tmp_path / "run.json").write_text(json.dumps(json.loads(STORED.read_text()) | change))
    with pytest.raises(pregel.InputError, match=message):
        pregel.Report.read(path)
