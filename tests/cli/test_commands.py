import csv
import json
import re
from pathlib import Path

import networkx as nx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pregel
from pregel import cli

COMMANDS = [name for name in cli.app if not name.startswith("-")]
SPECIAL_IDS = ["[red]x[/red]", "$a^$", "\x1b[2J", "two\nlines", "日本", ":smile:", "-5"]


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.slow
def test_pagerank_writes_its_result_report_and_plot(run_cli):
    result = run_cli(
        "pagerank follows.csv --tol 1e-10 -o ranks.csv --report run.json --plot run.png"
    )
    reference = nx.DiGraph()
    reference.add_weighted_edges_from((u, v, int(w)) for u, v, w in read_rows("follows.csv")[1:])
    header, *rows = read_rows("ranks.csv")
    assert header == ["id", "pagerank"]
    expected = nx.pagerank(reference, tol=1e-12, max_iter=1000)
    assert {id: float(rank) for id, rank in rows} == pytest.approx(expected)
    assert json.loads(Path("run.json").read_text())["supersteps"] > 10
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")
    assert result.out == ""
    assert "read 13 vertices and 21 edges" in result.err
    assert result.err.count("wrote ") == 3


def test_top_rows_are_printed_without_an_output(run_cli):
    result = run_cli("pagerank follows.csv --iterations 20")
    lines = [line.split() for line in result.out.splitlines()]
    assert [line[0] for line in lines[:3]] == ["id", "maple", "oak"]
    assert len(lines) == 11
    assert re.search(r"^pagerank: 20 supersteps, in process", result.err, re.MULTILINE)
    assert re.search(r"^total: [\d.]+ m?s \(\w+ \d+%", result.err, re.MULTILINE)


def test_groups_and_distances_are_summarized(run_cli):
    assert run_cli("components follows.csv").out.split() == (
        "2 components; the largest: component size ash 10 fern 3".split()  # noqa: SIM905
    )
    summary, _, *rows = run_cli("bfs follows.csv --source fern").out.splitlines()
    assert summary.startswith("3 of 13 vertices reached")
    assert [row.split() for row in rows] == [["fern", "0"], ["moss", "1"], ["lichen", "2"]]


def test_input_flags_are_passed_to_the_reader(run_cli):
    Path("edges.txt").write_text("title\n5|b|a\n2|b|a\n1|c|c\n")
    Path("ids.txt").write_text("d\n")
    flags = "--delimiter | --skip-lines 1 --no-header --src 3 --dst 2 --weight 1 --combine min"
    run_cli(f"degrees edges.txt {flags} --vertices ids.txt --no-vertex-header -o degrees.csv")
    assert ["".join(row) for row in read_rows("degrees.csv")[1:]] == ["a01", "b10", "c00", "d00"]


@pytest.mark.parametrize(
    ("line", "function", "options"),
    [
        ("pagerank --personalize fern", "pagerank", {"personalization": {"fern": 1}}),
        (
            "components --threshold 3 --sizes",
            "connected_components",
            {"threshold": 3, "sizes": True},
        ),
        ("strong-components", "strongly_connected_components", {}),
        (
            "sssp --source oak --direction in",
            "shortest_paths",
            {"source": "oak", "direction": "in"},
        ),
        (
            "landmarks --landmark oak --landmark ash",
            "landmark_distances",
            {"landmarks": ["oak", "ash"]},
        ),
        ("label-propagation --iterations 1", "label_propagation", {"iterations": 1}),
        (
            "personalized-pagerank --seed-set oak --seed-set pair=oak --seed-set pair=ash --top 2",
            "personalized_pagerank",
            {"seed_sets": {"oak": ["oak"], "pair": ["oak", "ash"]}, "top": 2},
        ),
        ("hits --tol 1e-3", "hits", {"tol": 1e-3}),
        ("katz --alpha 0.2", "katz_centrality", {"alpha": 0.2}),
        ("eigenvector", "eigenvector_centrality", {}),
        ("betweenness -k 3 --seed 1", "betweenness_centrality", {"k": 3, "seed": 1}),
        ("leiden --resolution 2", "leiden", {"resolution": 2}),
        ("random-walks --length 4 --seed 2", "random_walks", {"length": 4, "seed": 2}),
        ("triangles", "triangles", {}),
        ("clustering", "clustering", {}),
        ("core-number", "core_number", {}),
    ],
)
def test_command_matches_its_library_function(run_cli, line, function, options):
    assert run_cli(f"{line} follows.csv").out
    run_cli(f"{line} follows.csv -o result.parquet")
    with pregel.load("follows.csv") as graph:
        expected = getattr(pregel, function)(graph, **options).to_arrow().to_pandas()
    pd.testing.assert_frame_equal(pd.read_parquet("result.parquet"), expected)


def test_buckets_flag_loads_a_bipartite_graph(run_cli):
    Path("buckets.csv").write_text("1,2\n3,2\n2,1\n")
    run_cli("components buckets.csv --buckets -o components.csv")
    assert read_rows("components.csv")[1:] == [["1", "1"], ["2", "2"], ["3", "1"]]


def test_formula_id_fails_before_the_algorithm_runs(run_cli):
    Path("edges.csv").write_text("src,dst\n=A1,b\n")
    error = run_cli("bfs edges.csv --source missing -o out.csv", 1).err
    assert "'=A1'" in error
    assert "--csv-formulas" in error
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(("mode", "expected"), [("escape", "'=A1"), ("keep", "=A1")])
def test_csv_formulas_flag_applies_to_ids_and_labels(run_cli, mode, expected):
    Path("edges.csv").write_text("src,dst\n=A1,b\n")
    run_cli(f"components edges.csv --csv-formulas {mode} -o out.csv")
    assert read_rows("out.csv")[1:] == [[expected, expected], ["b", expected]]


def test_id_flag_accepts_a_negative_number(run_cli):
    Path("edges.csv").write_text("-1,2\n3,-1\n")
    assert run_cli("bfs edges.csv --source -1").out.startswith("2 of 3 vertices reached")


def test_output_may_not_replace_redirected_standard_input(run_cli, monkeypatch):
    edges = Path("follows.csv").read_text()
    with Path("follows.csv").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert "would replace" in run_cli("degrees - -o follows.csv", 1).err
    assert Path("follows.csv").read_text() == edges


def test_special_ids_are_printed_escaped_and_written_unchanged(run_cli):
    pq.write_table(pa.table({"src": SPECIAL_IDS, "dst": SPECIAL_IDS[::-1]}), "special.parquet")
    lines = run_cli("degrees special.parquet").out.splitlines()[1:]
    escaped = {"\x1b[2J": r"\x1b[2J", "two\nlines": r"two\nlines"}
    assert [line.split()[0] for line in lines] == [
        escaped.get(id, id) for id in sorted(SPECIAL_IDS)
    ]
    run_cli("degrees special.parquet -o degrees.csv")
    assert [row[0] for row in read_rows("degrees.csv")[1:]] == sorted(SPECIAL_IDS)
    assert "\x1b" not in run_cli("degrees \x1b[2J.csv", 1).err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("pagernk follows.csv", 2, 'Did you mean "pagerank"'),
        ("pagerank", 2, "GRAPH"),
        ("pagerank follows.csv --bogus", 2, "--bogus"),
        ("pagerank follows.csv --damping x", 2, "--damping"),
        ("bfs follows.csv", 2, "--source"),
        ("pagerank missing.csv", 1, "missing.csv does not exist"),
        ("pagerank follows.csv --delimiter xx", 1, "delimiter must be"),
        ("pagerank follows.csv --simplify", 1, "--combine"),
        ("pagerank follows.csv --partitioner hrdf", 1, "did you mean 'hdrf'"),
        ("pagerank follows.csv -o follows.csv", 1, "would replace"),
        ("pagerank *.csv -o ranks.csv", 1, "would replace or mix"),
        ("pagerank follows.csv -o missing/ranks.csv", 1, "does not exist"),
        ("pagerank follows.csv --plot run.jpg", 1, ".png or .svg or .pdf"),
        ("compare follows.csv --json --csv", 1, "mutually exclusive"),
        ("compare follows.csv --algorithm bfs", 1, "'source'"),
        ("compare follows.csv --partitioners auto", 1, "explain"),
        ("compare follows.csv --partitions 70000", 1, "at most 65,535"),
        ("explain pagerank follows.csv --link fast", 1, "not a link speed"),
        ("fit missing.json", 1, "missing.json does not exist"),
        ("generate grid 0 3 -o grid.csv", 1, "rows must be"),
    ],
)
def test_error_is_one_line_and_leaves_no_file(run_cli, working_directory, line, status, message):
    result = run_cli(line, status)
    [error] = [line for line in result.err.splitlines() if not re.match(r"compiling|.*\d s$", line)]
    assert error.startswith("pregel: ")
    assert message in error
    assert result.out == ""
    assert [path.name for path in working_directory.iterdir()] == ["follows.csv"]


def test_failed_run_keeps_the_existing_output(run_cli):
    Path("ranks.csv").write_text("earlier")
    assert (
        "had not finished" in run_cli("pagerank follows.csv --max-supersteps 2 -o ranks.csv", 1).err
    )
    assert Path("ranks.csv").read_text() == "earlier"


@pytest.mark.parametrize("name", [*COMMANDS, "generate rmat", "generate uniform", "generate grid"])
def test_help_describes_every_flag(run_cli, name):
    assert run_cli(f"{name} --help").out.startswith(f"Usage: pregel {name}")
    app = cli.app
    for word in name.split():
        app = app[word]
    if app.default_command:
        arguments = app.assemble_argument_collection(parse_docstring=True)
        assert [flag.name for flag in arguments if flag.show and not flag.parameter.help] == []


def test_version_is_printed(run_cli):
    assert re.fullmatch(r"(?!0\.0\.0)\d+\.\d+\.\d+\n", run_cli("--version").out)


def test_generate_matches_its_library_function(run_cli):
    assert "wrote 17 edges" in run_cli("generate grid 3 4 --seed 5 --shuffle -o grid.parquet").err
    expected = pregel.generate.grid(3, 4, seed=5, shuffle=True).to_arrow()
    assert pq.read_table("grid.parquet").equals(expected)


def test_explain_prints_text_or_json(run_cli):
    line = "explain pagerank follows.csv --iterations 7 --partitioner 2d --partitions 4"
    assert "2d, 4 partitions" in run_cli(line).out
    explained = json.loads(run_cli(f"{line} --json").out)
    assert explained["partitioner"] == "2d"
    assert explained["predicted_seconds"] > 0 < explained["peak_memory_bytes"]


@pytest.mark.slow
def test_fit_on_reports_gives_a_profile_that_explain_accepts(run_cli):
    for scale in (6, 9, 12):
        run_cli(f"generate rmat {scale} -o edges.parquet")
        for count in (1, 2, 5):
            job = f"--iterations 9 --partitions {count} --report {scale}-{count}.json"
            run_cli(f"pagerank edges.parquet --partitioner dbh {job}")
    reports = " ".join(map(str, Path().glob("*.json")))
    fitted = run_cli(f"fit {reports} -o profile.json --plot fit.svg")
    assert "accuracy on" in fitted.out
    assert "--profile profile.json" in fitted.err
    assert "held-out runs" in Path("fit.svg").read_text()
    explained = run_cli("explain pagerank edges.parquet --profile profile.json --json")
    assert not json.loads(explained.out)["rough"]
