"""Times every command, and the public functions that no other benchmark covers, beside a peer.

    python benchmarks/interfaces.py commands rmat-12-7 rmat-19-7
    python benchmarks/interfaces.py functions rmat-12-7 rmat-19-7

A command is a whole process, from Parquet to Parquet. A function runs on a loaded graph, and its
peer on tables that are already in memory. Both run once untimed, so that nothing is compiled.
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peer_script
import polars as pl
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import GraphInput, get_graph_input, measure_seconds, print_table, run_command

import pregel

DIRECTORY = Path(__file__).parent
MODES = {"in process": None, "two actors": 2}


def list_commands(graph: GraphInput, directory: Path) -> dict[str, tuple[list[Any], list[Any]]]:
    """Return the arguments of each command, and the command line of its peer if it has one."""
    first_edges = next(pq.ParquetFile(graph.path).iter_batches(100))
    source, target = first_edges["src"][0].as_py(), first_edges["dst"][-1].as_py()
    output = directory / "output.parquet"
    flags = {
        "bfs": ["--source", source],
        "sssp": ["--source", source],
        "landmarks": ["--landmark", source],
        "personalized-pagerank": ["--seed-set", source],
        "katz": ["--alpha", 1e-4],
        "betweenness": ["-k", peer_script.SAMPLE_COUNT],
        "label-propagation": ["--iterations", peer_script.ITERATIONS],
        "random-walks": ["--length", peer_script.WALK_LENGTH],
    }
    names = [n[4:].replace("_", "-") for n in vars(peer_script.PeerJob) if n.startswith("run_")]
    commands = {
        "pagerank": (
            ["pagerank", graph.path, "--iterations", 20, "-o", output],
            [sys.executable, DIRECTORY / "graphblas_script.py", graph.path, output],
        )
    }
    for name in names:
        if name != "networkit":
            tail = ["--source", source, "--target", target] if name == "path" else ["-o", output]
            peer = [sys.executable, DIRECTORY / "peer_script.py", name, graph.path, output]
            commands[name] = [name, graph.path, *flags.get(name, []), *tail], peer
    return commands | {
        "save": (["save", graph.path, "-o", directory / "saved.graph"], []),
        "partition": (["partition", graph.path, "--partitions", 8, "-o", output], []),
        "compare": (["compare", graph.path, "--partitioners", "dbh", "2d"], []),
        "explain": (["explain", "pagerank", graph.path], []),
    }


def measure_commands(graph: GraphInput, directory: Path, names: list[str]) -> Iterator[list[Any]]:
    """Yield, for each command, its peer's seconds and its own in each mode."""
    for name, (arguments, peer) in list_commands(graph, directory).items():
        if name in names or not names:
            command = [sys.executable, "-m", "pregel", *arguments]
            run_command(command)
            lines = [peer, command, [*command, "--workers", 2]]
            yield [
                name,
                *(line and measure_seconds(partial(run_command, line), 1)[0] for line in lines),
            ]


def list_functions(
    graph: pregel.Graph, edges: pl.DataFrame, directory: Path
) -> dict[str, tuple[Callable[[], object], Callable[[], object]]]:
    """Return each function's call, and the same work in Polars or NumPy."""
    ranks, labels = pregel.pagerank(graph, iterations=5), pregel.connected_components(graph)
    rank_frame, label_frame = pl.DataFrame(ranks), pl.DataFrame(labels)
    group_frame = rank_frame.select("id", group=pl.col("id") % 1000)
    grouped, threshold = graph.join_vertices(group_frame), 1 / graph.vertex_count
    added = edges.head(len(edges) // 100)
    resolutions = itertools.count(1)  # the graph caches the modularity of each

    def join_groups() -> pl.LazyFrame:
        frame, groups = edges.lazy(), group_frame.lazy()
        for side in ("src", "dst"):
            frame = frame.join(groups.rename({"id": side, "group": f"{side}_group"}), on=side)
        return frame

    def aggregate_messages() -> object:
        def send_group(sender: Any, receiver: Any, edge: Any, run: Any) -> int:
            return sender.group

        return pregel.aggregate_messages(grouped, send_group, message=int).to_arrow()

    def compute_modularity() -> float:
        frame = join_groups().collect()
        src, dst = frame["src_group"].to_numpy(), frame["dst_group"].to_numpy()
        expected = np.bincount(src, minlength=1000) @ np.bincount(dst, minlength=1000)
        return (src == dst).mean() - expected / len(src) ** 2

    return {
        "to_dict": (
            ranks.to_dict,
            lambda: dict(zip(*(c.to_list() for c in rank_frame), strict=True)),
        ),
        "to_pandas": (ranks.to_pandas, rank_frame.to_pandas),
        "top": (ranks.top, lambda: rank_frame.top_k(10, by="pagerank")),
        "filter": (
            lambda: ranks.filter(pc.field("pagerank") > threshold).to_arrow(),
            lambda: rank_frame.filter(pl.col("pagerank") > threshold),
        ),
        "join": (
            lambda: ranks.join(labels).to_arrow(),
            lambda: rank_frame.join(label_frame, on="id"),
        ),
        "groups": (
            lambda: labels.groups("component").to_arrow(),
            lambda: label_frame.group_by("component").len(),
        ),
        "write CSV": (
            partial(ranks.write, directory / "a.csv"),
            partial(rank_frame.write_csv, directory / "b.csv"),
        ),
        "write Parquet": (
            partial(ranks.write, directory / "a.parquet"),
            partial(rank_frame.write_parquet, directory / "b.parquet", compression="snappy"),
        ),
        "aggregate_messages": (
            aggregate_messages,
            lambda: (
                edges.lazy()
                .join(group_frame.lazy(), left_on="src", right_on="id")
                .group_by("dst")
                .agg(pl.sum("group"))
                .collect()
            ),
        ),
        "modularity": (
            lambda: pregel.modularity(grouped, "group", resolution=next(resolutions)),
            compute_modularity,
        ),
        "join_vertices": (
            partial(graph.join_vertices, group_frame),
            lambda: rank_frame.select("id").join(group_frame, on="id", how="left"),
        ),
        "contract_vertices": (
            partial(grouped.contract_vertices, "group"),
            lambda: join_groups().group_by("src_group", "dst_group").len().collect(),
        ),
        # The peer of the remaining three is loading the resulting edges anew.
        "get_edges": (lambda: graph.get_edges().to_arrow(), partial(pregel.load, edges, workers=0)),
        "reverse_edges": (graph.reverse_edges, partial(pregel.load, edges, workers=0)),
        "add_edges, 1%": (partial(graph.add_edges, added), partial(pregel.load, edges, workers=0)),
    }


def measure_functions(graph: GraphInput, directory: Path, names: list[str]) -> Iterator[list[Any]]:
    """Yield, for each function, its peer's seconds and its own in each mode."""
    rows: dict[str, list[float]] = {}
    edges = pl.read_parquet(graph.path)
    for workers in MODES.values():
        with graph.load(workers=workers or 0) as loaded:
            for name, (call, peer) in list_functions(loaded, edges, directory).items():
                if name in names or not names:
                    for work in [call] if workers else [peer, call]:
                        work()
                        rows.setdefault(name, []).append(measure_seconds(work)[0])
    return ([name, *seconds] for name, seconds in rows.items())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["commands", "functions"])
    parser.add_argument("graphs", nargs="+")
    parser.add_argument("--only", nargs="+", default=[], help="names of rows")
    arguments = parser.parse_args()
    measure = measure_commands if arguments.part == "commands" else measure_functions
    for name in arguments.graphs:
        with tempfile.TemporaryDirectory() as directory:
            rows = measure(get_graph_input(name), Path(directory), arguments.only)
            print_table(
                [name, "peer, s", *(f"{mode}, s" for mode in MODES)],
                ([c or "" for c in row] for row in rows),
            )


if __name__ == "__main__":
    main()
