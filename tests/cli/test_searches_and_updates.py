"""The flags for composite ids, earlier results and bounded searches."""

from pathlib import Path

FLAGS = "--src kind_l,key_l --dst kind_r,key_r"
HEADER = "kind_l,key_l,kind_r,key_r\n"


def test_components_with_composite_ids_extend_an_earlier_file(run_cli):
    old_rows, new_rows = "a,007,b,1\nc,2,d,3\n", "b,1,c,2\ne,5,f,6\n"
    for name, rows in {"old": old_rows, "new": new_rows, "all": old_rows + new_rows}.items():
        Path(f"{name}.csv").write_text(HEADER + rows)
    run_cli(f"components old.csv {FLAGS} -o yesterday.csv")
    run_cli(f"components new.csv {FLAGS} --initial yesterday.csv -o today.csv")
    run_cli(f"components all.csv {FLAGS} -o expected.csv")
    assert Path("today.csv").read_text() == Path("expected.csv").read_text()
    assert '"d","3","a","007"' in Path("today.csv").read_text()
    assert "2 components" in run_cli(f"components all.csv {FLAGS}").out
    assert "input" in run_cli(f"components new.csv {FLAGS} --initial today.csv -o today.csv", 1).err
    assert run_cli(f"path all.csv {FLAGS} --source b,1 --target d,3").out == "b,1\nc,2\nd,3\n"


def test_pagerank_starts_from_a_file(run_cli):
    run_cli("pagerank follows.csv --iterations 2 -o first.csv")
    assert (
        run_cli("pagerank follows.csv --initial first.csv --iterations 1").out
        == run_cli("pagerank follows.csv --iterations 3").out
    )


def test_search_flags(run_cli):
    Path("roads.csv").write_text("src,dst,weight\n1,2,1\n2,3,1\n1,3,5\n3,4,1\n9,4,7\n")
    run_cli("bfs roads.csv --source 1 --source 9 --max-depth 1 --predecessors -o hops.csv")
    assert Path("hops.csv").read_text().split()[1:] == ["1,0,", "2,1,1", "3,1,1", "4,1,9", "9,0,"]
    assert "3 of 5" in run_cli("sssp roads.csv --source 1 --target 3").out
    assert "2 of 5" in run_cli("sssp roads.csv --source 1 --max-distance 1.5").out
    assert run_cli("path roads.csv --source 1 --target 4").out.split() == ["1", "2", "3", "4"]
    assert run_cli("path roads.csv --source 1 --target 4 --unweighted").out.split() == [
        "1",
        "3",
        "4",
    ]
    assert "no path" in run_cli("path roads.csv --source 4 --target 1", 1).err
