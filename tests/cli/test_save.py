import json
from pathlib import Path


def test_commands_accept_a_saved_graph(run_cli):
    run_cli("save follows.csv -o follows.graph --partitioner 2d --partitions 3")
    run_cli("components follows.csv -o expected.csv")
    assert "as a saved graph" in run_cli("components follows.graph -o actual.csv").err
    assert Path("actual.csv").read_text() == Path("expected.csv").read_text()
    forecast = json.loads(run_cli("explain pagerank follows.graph --json").out)
    assert (forecast["partitioner"], forecast["partitions"]) == ("2d", 3)


def test_save_checks_its_output_before_loading(run_cli):
    assert "a file has that name" in run_cli("save absent.csv -o follows.csv", status=1).err
