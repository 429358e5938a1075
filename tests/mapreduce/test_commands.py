import cyclopts
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from scipy import sparse

from pregel.cli import mapreduce as commands
from pregel.errors import InputError, OutputError
from pregel.mapreduce import (
    JoinJob,
    SimilarityJob,
    inputs,
    join,
    matmul,
    similarity_join,
    two_hop_paths,
)

A = np.arange(12.0).reshape(3, 4) / 7


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    app = cyclopts.App(result_action="return_value", exit_on_error=False)
    for command in (commands.join, commands.similarity_join, commands.matmul):
        app.command(command)

    def run_command(line):
        app(line.split())
        return capsys.readouterr().out

    return run_command


def test_similarity_join_reads_each_format(run_command):
    x = np.array([[1.0, 0], [0, 1], [2, 0]])
    np.save("x.npy", x)
    scipy.io.mmwrite("x.mtx", sparse.coo_array(x))
    pd.DataFrame(x, columns=["p", "q"], index=[7, 3, 5]).to_parquet("wide.parquet")
    pq.write_table(pa.table({"vector": x.tolist()}), "lists.parquet")
    for name in ("x.npy", "x.mtx", "wide.parquet", "lists.parquet"):
        assert run_command(f"similarity-join {name} --threshold 0.9 -o pairs.csv") == ""
        assert pd.read_csv("pairs.csv").to_dict("list") == {"src": [0], "dst": [2], "weight": [1]}
    assert run_command("similarity-join x.npy --threshold -0.5").startswith("3 rows")


@pytest.mark.parametrize("suffix", ["npy", "mtx", "parquet"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array])
def test_product_round_trips_through_file(run_command, convert, suffix):
    b = np.hstack([np.eye(4), np.zeros((4, 1))])
    scipy.io.mmwrite("a.mtx", convert(A))
    scipy.io.mmwrite("b.mtx", convert(b))
    run_command(f"matmul a.mtx b.mtx --method 2d --groups 2 -o c.{suffix}")
    np.testing.assert_array_equal(inputs.to_dense(inputs.read_matrix(f"c.{suffix}", "c")), A @ b)
    summary = run_command("matmul a.mtx b.mtx")
    assert "a 3 x 5 product" in summary
    assert "0.142857" in summary


def test_matrix_market_files_from_suitesparse(run_command, shared):
    path = shared / "formats" / "LFAT5.mtx"  # symmetric: half of it is stored
    run_command(f"matmul {path} {path} -o square.npy")
    matrix = scipy.io.mmread(path, spmatrix=False)
    np.testing.assert_allclose(np.load("square.npy"), (matrix @ matrix).toarray())


def test_self_join_prints_paths_without_interpreting_markup(run_command):
    pq.write_table(pa.table({"src": ["[red]", "b"], "dst": ["b", ":smile:"]}), "e.parquet")
    lines = run_command("join e.parquet e.parquet --on dst --right-on src").splitlines()
    assert [line.split() for line in lines[2:]] == [
        ["src", "dst", "dst_right"],
        ["[red]", "b", ":smile:"],
    ]


@pytest.mark.parametrize(
    ("line", "expected_values"),
    [
        (
            "similarity-join --items 1000000 --item-size 1MB --memory 2GB",
            ["g = 1,000", "500,500", "1 PB", "92.7 days"],
        ),
        ("matmul --shape 1000 1000 1000 --memory 100kB --bandwidth 1GB", ["2d, g = 16", "400 ms"]),
        ("join --rows 1000 500 --keys 10", ["3,000 items, 300 kB"]),
    ],
)
def test_explain_without_data(run_command, tmp_path, line, expected_values):
    stdout = run_command(f"{line} --explain --plot plan.png")
    assert all(expected in stdout for expected in expected_values)
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_explain_with_data_writes_no_output(run_command, tmp_path):
    np.save("a.npy", A)
    assert "grouped, g = 3" in run_command(
        "similarity-join a.npy --groups 3 --explain -o pairs.csv"
    )
    assert not (tmp_path / "pairs.csv").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("matmul a.npy a.npy", "cannot multiply 3 x 4 by 3 x 4"),
        ("matmul a.npy a.npy -o a.npy", "would replace"),
        ("matmul a.npy a.npy -o c.txt", "cannot infer the output format"),
        ("matmul a.npy", "pass either 2 files"),
        ("matmul --shape 1 2 3", "--explain with --shape"),
        ("matmul a.npy missing.npy", "no such file"),
        ("matmul a.npy missing.parquet", "no such file"),
        ("matmul a.npy b.txt", "expected a .parquet, .npy or .mtx file"),
        *[
            (f"matmul a.npy corrupt.{suffix}", "cannot read")
            for suffix in ("npy", "mtx", "parquet")
        ],
        ("similarity-join a.npy", "--threshold"),
        ("join a.npy a.npy", "--on"),
    ],
)
def test_invalid_arguments_raise(run_command, tmp_path, line, message):
    np.save("a.npy", A)
    for suffix in ("npy", "mtx", "parquet"):
        (tmp_path / f"corrupt.{suffix}").write_text("invalid content")
    with pytest.raises(InputError, match=message):
        run_command(line)
    np.testing.assert_array_equal(np.load("a.npy"), A)


@pytest.mark.parametrize(
    "line",
    ["join t.parquet t.parquet --on v", "similarity-join t.parquet --ids name --threshold 0.5"],
)
def test_csv_formulas_are_rejected_before_the_job_runs(run_command, tmp_path, monkeypatch, line):
    pq.write_table(pa.table({"name": ["=1+1", "@ann"], "v": [1.0, 2.0]}), "t.parquet")
    for mode, expected in {"keep": "=1+1", "escape": "'=1+1"}.items():
        run_command(f"{line} -o {mode}.csv --csv-formulas {mode}")
        assert {expected, "@ann"} <= set(pd.read_csv(f"{mode}.csv").to_numpy().ravel())
    monkeypatch.delattr(JoinJob, "run")
    monkeypatch.delattr(SimilarityJob, "run")
    with pytest.raises(OutputError, match="--csv-formulas"):
        run_command(f"{line} -o error.csv")
    assert not (tmp_path / "error.csv").exists()


def test_formulas_in_unmatched_rows_are_ignored(run_command):
    pq.write_table(pa.table({"k": [1, 2, None], "name": ["a", "=1", "=2"]}), "left.parquet")
    pq.write_table(pa.table({"k": [1, None]}), "right.parquet")
    run_command("join left.parquet right.parquet --on k -o out.csv")
    assert pd.read_csv("out.csv").to_dict("list") == {"k": [1], "name": ["a"]}


def test_write_rejects_csv_formulas_by_default(tmp_path):
    with pytest.raises(OutputError, match="csv_formulas"):
        join({"k": ["=1"]}, {"k": ["=1"]}, on="k").write(tmp_path / "out.csv")


@pytest.mark.parametrize(
    "run_job",
    [
        lambda path: join({"src": [1.0]}, path, on="src"),
        lambda path: similarity_join(path, 0.5),
        lambda path: matmul(np.eye(2), path),
        two_hop_paths,
    ],
)
@pytest.mark.parametrize(
    ("source", "output"), [("in/e.parquet", "in/e.parquet"), ("in", "in/out.parquet")]
)
def test_write_rejects_output_that_overlaps_input(tmp_path, monkeypatch, run_job, source, output):
    table = pa.table({"src": [1.0, 2.0], "dst": [2.0, 1.0]})
    (tmp_path / "in").mkdir()
    pq.write_table(table, tmp_path / "in" / "e.parquet")
    monkeypatch.chdir(tmp_path)
    result = run_job(source)
    monkeypatch.chdir("in")  # a relative input is resolved when it is read
    with pytest.raises(InputError, match="would replace or mix with the input"):
        result.write(tmp_path / output)
    assert pq.read_table(tmp_path / "in") == table
