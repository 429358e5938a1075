"""Small jobs as whole processes: against NetworkX scripts, --help, and the first run.

python benchmarks/startup.py
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow.csv
from harness import get_graph_input, measure_seconds, print_table, run_command

# Both count parallel edges. Merging them into weights is the fastest script that we found.
NETWORKX_READERS = {
    "a MultiDiGraph": """
graph = nx.read_edgelist(sys.argv[1], create_using=nx.MultiDiGraph, nodetype=int, data=False)
""",
    "a DiGraph of edge counts": """
counts = collections.Counter(tuple(line.split()[:2]) for line in open(sys.argv[1]))
graph = nx.DiGraph()
graph.add_weighted_edges_from((int(u), int(v), count) for (u, v), count in counts.items())
""",
}
NETWORKX_SCRIPT = """
import collections, sys
import networkx as nx
{}
ranks = nx.pagerank(graph, tol=1e-6 / len(graph))
with open(sys.argv[2], "w") as output:
    output.write("id,pagerank\\n" + "".join(f"{{v}},{{ranks[v]}}\\n" for v in sorted(ranks)))
"""


def time_command(command: Sequence[object], repeats: int = 7) -> float:
    """Return the median seconds of `command`, after one run that fills the caches."""
    run_command(command)
    return measure_seconds(partial(run_command, command), repeats)[0]


def check_ranks(actual_path: Path, expected_path: Path) -> None:
    actual, expected = map(pyarrow.csv.read_csv, (actual_path, expected_path))
    error = abs(actual["pagerank"].to_numpy() - expected["pagerank"].to_numpy()).sum()
    if actual["id"] != expected["id"] or error > 1e-5:
        raise SystemExit("the ranks differ from NetworkX's")


def measure_commands(directory: Path) -> Iterator[tuple[str, float, float | str]]:
    executable = Path(sys.executable).with_name("pregel")
    graph_path = get_graph_input("CollegeMsg").path
    output_path, peer_output_path = directory / "pregel.csv", directory / "networkx.csv"
    pagerank = [executable, "pagerank", graph_path, "-o", output_path]
    yield "`pregel --help`", time_command([executable, "--help"]), ""
    yield "`pregel pagerank --help`", time_command([executable, "pagerank", "--help"]), ""
    yield "`pregel pagerank` on CollegeMsg", (seconds := time_command(pagerank)), ""
    for name, reader in NETWORKX_READERS.items():
        script = NETWORKX_SCRIPT.format(reader)
        peer_seconds = time_command([sys.executable, "-c", script, graph_path, peer_output_path])
        check_ranks(output_path, peer_output_path)
        yield f"NetworkX, with {name}", peer_seconds, seconds / peer_seconds
    pagerank_on_ray = [*pagerank, "--workers", 2]
    yield "`pregel pagerank --workers 2`", time_command(pagerank_on_ray, 3), ""
    for name, command in {"in process": pagerank, "on two actors": pagerank_on_ray}.items():
        os.environ["PREGEL_CACHE_DIR"] = str(directory / name)
        cold_seconds, _ = measure_seconds(partial(run_command, command), 1)
        yield f"the first run, which compiles, {name}", cold_seconds, ""


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        rows = measure_commands(Path(directory))
        print_table(["process", "seconds", "pregel's time over this"], rows)


if __name__ == "__main__":
    main()
