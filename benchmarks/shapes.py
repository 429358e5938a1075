"""Each algorithm on six graph shapes, against the fastest peer.

    python benchmarks/shapes.py 14 [--workers 2] [--shapes star path] [--only bfs triangles]

The number is the scale: a graph has about 2^scale edges. Each is loaded once, with default options.
A cell has our warm time in milliseconds, and then the fastest peer's. With --from-table, each
time is from an Arrow table instead, and includes numbering the ids and building the graph.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import harness
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from contests import (
    Contest,
    PeerGraphs,
    build_contests,
    check_answer,
    get_peer_seconds,
    time_peers_from_table,
    time_pregel,
)

import pregel
from pregel import generate


def generate_skewed(scale: int, seed: int) -> pa.Table:
    return generate.rmat(scale - 3, edge_factor=8, a=0.7, b=0.15, c=0.1, seed=seed).to_arrow()


def generate_strings(scale: int, seed: int) -> pa.Table:
    table = generate.rmat(scale - 2, edge_factor=4, a=0.45, b=0.22, c=0.22, seed=seed).to_arrow()
    ids = [pc.binary_join_element_wise("user", c.cast(pa.string()), "-") for c in table.columns]
    return pa.table(ids, table.column_names)


def generate_uniform(scale: int, seed: int) -> pa.Table:
    return generate.uniform(2 ** (scale - 3), 2**scale, seed=seed).to_arrow()


def generate_grid(scale: int, seed: int) -> pa.Table:
    side = round(2 ** ((scale - 1) / 2))
    return generate.grid(side, side, shuffle=True, seed=seed).to_arrow()


def generate_star(scale: int, seed: int) -> pa.Table:
    ids = np.random.default_rng(seed).permutation(2**scale + 1)
    return pa.table({"src": np.full(2**scale, ids[0]), "dst": ids[1:]})


def generate_path(scale: int, seed: int) -> pa.Table:
    ids = np.random.default_rng(seed).permutation(2**scale + 1)
    return pa.table({"src": ids[:-1], "dst": ids[1:]})


SHAPES = {
    "skewed": generate_skewed,
    "strings": generate_strings,
    "uniform": generate_uniform,
    "grid": generate_grid,
    "star": generate_star,
    "path": generate_path,
}
UNDIRECTED_SHAPES = WEIGHTED_SHAPES = "uniform", "grid"


def measure_shape(shape: str, arguments: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Yield the name and the cell of each row that the command line selects."""
    path = harness.DATA_DIRECTORY / f"shape-{shape}-{arguments.scale}-{arguments.seed}.parquet"
    if not path.exists():
        harness.DATA_DIRECTORY.mkdir(exist_ok=True)
        pq.write_table(SHAPES[shape](arguments.scale, arguments.seed), path)
    source = harness.GraphInput(path.stem, path, shape not in UNDIRECTED_SHAPES)
    peer_graphs = PeerGraphs.read(source)
    table, contests = pq.read_table(path), build_contests(peer_graphs)
    if shape in WEIGHTED_SHAPES:
        table = table.append_column("weight", pa.array(peer_graphs.weights))
    del contests["sssp" if shape in WEIGHTED_SHAPES else "sssp-weighted"]
    load = partial(pregel.load, table, directed=peer_graphs.directed, workers=arguments.workers)

    def run_from_table(contest: Contest) -> pa.Table:
        with load() as fresh_graph:
            return contest.run_pregel(fresh_graph).to_arrow()

    with load() as graph:
        for name, contest in contests.items():
            row_name = name.removesuffix("-weighted")
            if arguments.only and row_name not in arguments.only:
                continue
            if arguments.from_table:
                if (
                    name != "clustering" or arguments.only
                ):  # else the calls were timed for triangles
                    peer_seconds = time_peers_from_table(peer_graphs, table, name)
                seconds, answer = harness.measure_seconds(partial(run_from_table, contest))
            else:
                peer_seconds = min(get_peer_seconds(peer_graphs, name).values())
                seconds, _, answer = time_pregel(contest.run_pregel, graph)
            check_answer(peer_graphs, name, answer)
            yield row_name, " / ".join(map(format_milliseconds, (seconds, peer_seconds)))


def format_milliseconds(seconds: float) -> str:
    return f"{float(f'{1000 * seconds:.2g}'):,g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scale", type=int)
    parser.add_argument("--seed", type=int, default=41)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--only", nargs="+", help="names of rows")
    parser.add_argument("--from-table", action="store_true")
    arguments = parser.parse_args()
    columns = [dict(measure_shape(shape, arguments)) for shape in arguments.shapes]
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    harness.print_table(["algorithm", *arguments.shapes], rows)


if __name__ == "__main__":
    main()
