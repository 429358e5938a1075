import json
from pathlib import Path

import pytest

import pregel
from pregel.planning import profile


@pytest.fixture(autouse=True)
def hide_saved_profiles(tmp_path, monkeypatch):
    monkeypatch.setattr(profile, "get_cache_directory", lambda name: tmp_path / name)


def test_explain_sizes_clusters_for_a_graph_that_exceeds_memory(run_cli):
    run_cli("generate rmat 12 -o edges.parquet")
    line = "explain pagerank edges.parquet --memory 100kB --other-workers 4 64 --link 1gbit 10gbit"
    forecast = json.loads(run_cli(f"{line} --json --plot sizes.png").out)
    rows = [(row["link"], row["shape"]["nodes"]) for row in forecast["extrapolations"]]
    assert rows == [("1gbit", 4), ("1gbit", 64), ("10gbit", 4), ("10gbit", 64)]
    assert not forecast["fits"]
    assert Path("sizes.png").read_bytes().startswith(b"\x89PNG")


def test_explain_takes_counts_and_any_option(run_cli):
    line = "explain landmarks --vertex-count 500 --edge-count 4000 --option 'landmarks=[1, 2]'"
    assert "500 vertices, 4,000 edges" in run_cli(line).out
    loaded = json.loads(run_cli("explain triangles follows.csv --load --json").out)
    assert (loaded["basis"], loaded["edge_count"], loaded["partitioner"]) == ("loaded", 21, None)


def test_profile_shows_the_equations_first(run_cli):
    pregel.Profile().write("default.json")
    lines = run_cli("profile default.json").out.splitlines()
    assert lines[2].startswith("cPregel")
    assert any(line.split()[:3] == ["link_byte", "byte", "sent"] for line in lines)
    stored = Path(__file__).parents[1] / "stored" / "v1" / "profile.json"
    assert "cReduce    = (1.2 ns + reduce)" in run_cli(f"profile {stored} --plot fit.svg").out
