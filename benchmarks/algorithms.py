"""Each algorithm against SciPy, NetworKit and igraph, and a user's PageRank against ours.

python benchmarks/algorithms.py rmat-20
python benchmarks/algorithms.py roads-NY --only bfs sssp sssp-weighted core-number
"""

import argparse
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import harness
from contests import PeerGraphs, build_contests, check_answer, get_peer_seconds, time_pregel

import pregel

HEADLINE_CONTESTS = "pagerank", "components"
PEER_NAMES = {name.lower(): name for name in ("GraphBLAS", "SciPy", "NetworKit", "igraph")}


def initialize_rank(vertex, run):
    return set_rank(vertex, 1 / run.vertex_count, run)


def update_rank(vertex, received, run):
    teleport = (0.15 + 0.85 * run.previous.dangling) / run.vertex_count
    return set_rank(vertex, teleport + 0.85 * received, run)


def set_rank(vertex, rank, run):
    vertex.rank = rank
    vertex.contribution = rank / max(vertex.out_degree, 1)
    run.totals.dangling += 0.0 if vertex.out_degree else rank
    return True


USER_PAGERANK = pregel.Program(
    state={"rank": float, "contribution": float},
    aggregators={"dangling": (float, "sum")},
    message=float,
    start=initialize_rank,
    send=lambda sender, receiver, edge, run: sender.contribution,
    merge="sum",
    default=0.0,
    apply=update_rank,
    output=["rank"],
)


def measure_contests(peer_graphs: PeerGraphs, names: list[str]) -> Iterator[list[Any]]:
    ids, contests = peer_graphs.ids, build_contests(peer_graphs)
    for name in names:
        peer, peer_seconds = min(get_peer_seconds(peer_graphs, name).items(), key=itemgetter(1))
        columns = {"src": ids[peer_graphs.src], "dst": ids[peer_graphs.dst]}
        columns |= {"weight": peer_graphs.weights} if name == "sssp-weighted" else {}
        row = [name, f"{PEER_NAMES[peer]} {peer_seconds:.3g}"]
        for workers in (None, 2):
            with pregel.load(columns, directed=peer_graphs.directed, workers=workers) as graph:
                seconds, first_seconds, table = time_pregel(contests[name].run_pregel, graph)
            check_answer(peer_graphs, name, table)
            row += [f"{seconds:.3g} ({peer_seconds / seconds:.2g}x)", first_seconds]
        yield row


def time_searches(source: harness.GraphInput, peer_graphs: PeerGraphs) -> list[int]:
    """Return the milliseconds of successive searches on a graph that PageRank has partitioned."""
    search = build_contests(peer_graphs)["bfs"].run_pregel
    with source.load() as graph:
        pregel.pagerank(graph, iterations=20)
        runs = (harness.measure_seconds(lambda: search(graph).to_arrow(), 1) for _ in range(10))
        return [round(1000 * seconds) for seconds, _ in runs]


def time_pageranks(source: harness.GraphInput) -> list[float]:
    """Return the seconds of 20 iterations of the built-in PageRank, and of a user's."""
    seconds = []
    for run in (
        lambda graph: pregel.pagerank(graph, iterations=20),
        lambda graph: graph.run(USER_PAGERANK, supersteps=20),
    ):
        with source.load() as graph:
            seconds.append(time_pregel(run, graph, 7).warm_seconds)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph", nargs="?", default="rmat-20")
    parser.add_argument("--only", nargs="+", help="names of rows, searches or users-pagerank")
    arguments = parser.parse_args()
    source, row_names = harness.get_graph_input(arguments.graph), arguments.only
    peer_graphs = PeerGraphs.read(source)
    names = [
        name
        for name in build_contests(peer_graphs)
        if (name in row_names if row_names else name not in HEADLINE_CONTESTS)
    ]
    headings = "algorithm", "fastest peer", "in process", "first run", "two actors", "first run"
    harness.print_table(headings, measure_contests(peer_graphs, names))
    if not row_names or "searches" in row_names:
        harness.print_table(
            ["search", *map(str, range(1, 11))], [["ms", *time_searches(source, peer_graphs)]]
        )
    if not row_names or "users-pagerank" in row_names:
        built_in_seconds, user_seconds = time_pageranks(source)
        row = "20 iterations", built_in_seconds, user_seconds, user_seconds / built_in_seconds
        harness.print_table(["PageRank", "built in", "a user's", "ratio"], [row])


if __name__ == "__main__":
    main()
