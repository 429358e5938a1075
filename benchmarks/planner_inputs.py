"""The graphs and helpers that the benchmarks of the cost model and the planner share."""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import Any

from harness import DATA_DIRECTORY, GraphInput, get_graph_input

import pregel
from pregel.graph import get_executor
from pregel.planning.options import PlannerOptions
from pregel.tools import forking

_GENERATORS = {
    # The model was tuned on these.
    "skewed-17M": partial(pregel.generate.rmat, 21, edge_factor=8, a=0.62, b=0.16, c=0.16, seed=91),
    "even-18M": partial(pregel.generate.uniform, 450_000, 18_000_000, seed=92),
    "mesh-16M": partial(pregel.generate.grid, 2000, 4100, seed=93),
    "skewed-21M": partial(pregel.generate.rmat, 20, edge_factor=20, a=0.54, b=0.2, c=0.2, seed=191),
    "even-16M": partial(pregel.generate.uniform, 900_000, 16_500_000, seed=192),
    "mesh-17M": partial(pregel.generate.grid, 3300, 2600, seed=193),
    "skewed-4M": partial(pregel.generate.rmat, 19, edge_factor=7, a=0.58, b=0.18, c=0.18, seed=194),
    "mesh-800k": partial(pregel.generate.grid, 800, 520, seed=195),
    # These played no part in its design. Their parameters differ from the calibration's too.
    "skewed-25M": partial(
        pregel.generate.rmat, 21, edge_factor=12, a=0.56, b=0.18, c=0.2, seed=291
    ),
    "even-20M": partial(pregel.generate.uniform, 700_000, 20_000_000, seed=292),
    "mesh-18M": partial(pregel.generate.grid, 2400, 3700, seed=293),
    "skewed-5M": partial(pregel.generate.rmat, 18, edge_factor=19, a=0.52, b=0.2, c=0.2, seed=294),
    "mesh-1M": partial(pregel.generate.grid, 610, 870, seed=295),
}


def get_input(name: str) -> GraphInput:
    """Like `get_graph_input`, which also knows the graphs of `_GENERATORS`."""
    if name not in _GENERATORS:
        return get_graph_input(name)
    if not (path := DATA_DIRECTORY / f"{name}.parquet").exists():
        DATA_DIRECTORY.mkdir(exist_ok=True)
        _GENERATORS[name]().write(path)
    return GraphInput(name, path, directed=not name.startswith("mesh"))


def find_hub(graph: pregel.Graph) -> Any:
    return pregel.degrees(graph).top(1, by="out_degree")["id"][0].as_py()


def fork_graph(
    graph: pregel.Graph,
    profile: pregel.Profile,
    partitioner: str = "auto",
    partitions: int | None = None,
) -> pregel.Graph:
    """Return the unpartitioned `graph` as a new `pregel.load` would, without the wait."""
    get_executor(graph).graph.cluster.ledger.take_costs()
    return forking.fork_graph(
        graph, **vars(PlannerOptions.build(partitioner, partitions, None, profile))
    )


def parse_arguments(
    description: str | None, *parts: str
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Return the common arguments, with a fitted `profile`, and the options for `pregel.load`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("graphs", nargs="*", help="by default, the held-out graphs")
    parser.add_argument("--workers", type=int, default=2, help="0 runs in process")
    parser.add_argument("--profile", type=Path, help="it is fitted first, unless this file exists")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    cluster = {"workers": arguments.workers, "address": os.environ.get("PREGEL_ADDRESS")}
    path = arguments.profile or DATA_DIRECTORY / "profile.json"
    if not (arguments.profile and path.exists()):
        DATA_DIRECTORY.mkdir(exist_ok=True)
        pregel.fit(output=path, **cluster)
    arguments.profile = pregel.Profile.read(path)
    return arguments, cluster
