"""Runs the scripts in examples/, and checks their output with linear algebra."""

import runpy
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    def run_on_tables(name, *tables):
        paths = [str(tmp_path / f"{index}.parquet") for index in range(len(tables) + 1)]
        for table, path in zip(tables, paths, strict=False):
            pq.write_table(pa.table(table), path)
        monkeypatch.setattr(sys, "argv", [name, *paths])
        runpy.run_path(Path(__file__).parents[2] / "examples" / name, run_name="__main__")
        return pq.read_table(paths[-1]).to_pydict()

    return run_on_tables


def test_feature_propagation_solves_the_dirichlet_problem(run_example):
    oracle = nx.karate_club_graph()
    src, dst = np.array(oracle.edges).T
    known = np.random.default_rng(0).random((12, 16), np.float32)
    features = {"id": range(12), "features": pa.FixedSizeListArray.from_arrays(known.ravel(), 16)}
    output = run_example("feature_propagation.py", {"src": src, "dst": dst}, features)
    laplacian = nx.laplacian_matrix(oracle, weight=None).toarray()
    unknown = np.linalg.solve(laplacian[12:, 12:], -laplacian[12:, :12] @ known)
    np.testing.assert_allclose(output["features"], np.vstack([known, unknown]), atol=2e-3)


def test_matrix_factorization_predicts_held_out_ratings(run_example, capsys):
    generator = np.random.default_rng(0)
    ratings = 3 + generator.normal(size=(80, 2)) @ generator.normal(size=(2, 60)) / 2
    is_known = generator.random(ratings.shape) < 0.5
    users, items = np.nonzero(is_known)
    output = run_example(
        "matrix_factorization.py", {"user": users, "item": items, "rating": ratings[is_known]}
    )
    factors, biases = np.array(output["factors"]), np.array(output["bias"])
    predicted = factors[:80] @ factors[80:].T + biases[:80, None] + biases[80:]
    errors = predicted + ratings[is_known].mean() - ratings
    assert np.sqrt(np.mean(errors[~is_known] ** 2)) < ratings.std() / 4
    assert f"RMSE {np.sqrt(np.mean(errors[is_known] ** 2)):.2f}" in capsys.readouterr().out
