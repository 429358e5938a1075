"""The runs that the constants are fitted on: generated graphs under several layouts."""

import copy
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from partitioners import resolve
from pregel import generate
from pregel.algorithms.components import connected_components
from pregel.algorithms.pagerank import pagerank
from pregel.algorithms.paths import bfs
from pregel.driver.graph_handle import GraphHandle
from pregel.driver.graph_operations import LoadSource
from pregel.driver.report import Report
from pregel.execution import GraphExecutor
from pregel.graph import Graph, get_executor
from pregel.io import ReadOptions, open_source
from pregel.loading import load
from pregel.planning.planner import Planner
from pregel.planning.profile import Profile
from pregel.progress import Progress
from pregel.result import Result
from pregel.tools.forking import fork_graph

_SEED = 7001
_FAST_PARTITIONERS = ("dbh", "random", "2d", "range", "hybrid", "dbh", "1d", "canonical-random")
_SLOW_PARTITIONERS = ("ne", "hdrf", "greedy")
_MAX_SLOW_PARTITIONER_EDGES, _MAX_OVERSPLIT_EDGES = 1_000_000, 8_000_000
_NOISY_SECONDS = 0.02  # a shorter run is repeated, and the fastest of three counts
_MIN_GRAPH_COUNT = 3


class _CalibrationGraph(NamedTuple):
    generate: Callable[[], Any]
    directed: bool = True


def _generate_crawl(vertex_count: int, edge_count: int) -> pa.Table:
    """Return edges that are sorted by source, and mostly join nearby ids."""
    random = np.random.default_rng(_SEED)
    src = np.sort((random.random(edge_count) ** 2 * vertex_count).astype(np.int64))
    distances = (1 + 100 * random.pareto(1.2, edge_count)).astype(np.int64)
    return pa.table({"src": src, "dst": (src + distances) % vertex_count})


def _generate_stars(vertex_count: int, edge_count: int) -> pa.Table:
    """Return a graph in which most vertices have one or two edges, to a few hubs."""
    random = np.random.default_rng(_SEED)
    ranks = (random.random(edge_count) ** 6 * vertex_count).astype(int)
    src = random.integers(vertex_count, size=edge_count)
    return pa.table({"src": src, "dst": random.permutation(vertex_count)[ranks]})


# Size, skew and locality vary from the start, so that any prefix identifies most constants.
_GRAPHS = [
    _CalibrationGraph(partial(generate.rmat, 11, edge_factor=24, seed=_SEED)),
    _CalibrationGraph(partial(_generate_stars, 200_000, 250_000)),
    _CalibrationGraph(partial(generate.rmat, 17, edge_factor=18, seed=_SEED)),
    _CalibrationGraph(partial(generate.uniform, 600_000, 5_000_000, seed=_SEED)),
    _CalibrationGraph(partial(_generate_crawl, 50_000, 900_000), directed=False),
    _CalibrationGraph(partial(generate.rmat, 21, edge_factor=8, a=0.55, seed=_SEED)),
    _CalibrationGraph(partial(generate.uniform, 60_000, 400_000, seed=_SEED)),
    _CalibrationGraph(partial(_generate_crawl, 4000, 30_000)),
    _CalibrationGraph(
        partial(generate.rmat, 16, edge_factor=12, a=0.5, seed=_SEED), directed=False
    ),
    _CalibrationGraph(partial(_generate_crawl, 1_000_000, 6_000_000)),
    _CalibrationGraph(partial(generate.uniform, 1_500_000, 9_000_000, seed=_SEED)),
    _CalibrationGraph(partial(generate.rmat, 19, edge_factor=24, a=0.45, seed=_SEED)),
]


def run_calibration(
    seconds: float, progress: Progress, *, is_short: bool = False, **cluster_options: Any
) -> Iterator[Report]:
    """Yield the report of each run. After `seconds`, no graph beyond the third is started.

    A short calibration runs only PageRank, and only fast partitioners.
    """
    deadline = time.monotonic() + seconds
    fast, slow = itertools.cycle(_FAST_PARTITIONERS), itertools.cycle(_SLOW_PARTITIONERS)
    with (
        tempfile.TemporaryDirectory(prefix="pregel-calibration-") as directory,
        load([(0, 1)], profile=Profile(), progress=False, **cluster_options) as seed,
    ):
        handle, output = get_executor(seed).graph, Path(directory, "ranks.parquet")
        config, ranks = handle.cluster.config, pagerank(seed, iterations=1)
        yield copy.deepcopy(ranks.report)  # with the time to start
        ranks.write(output)  # the first write also imports modules
        count = max(2, config.workers * config.threads)
        for index, (generate_edges, directed) in enumerate(_GRAPHS):
            if index >= _MIN_GRAPH_COUNT and time.monotonic() > deadline:
                return
            progress.set_detail(f"graph {index + 1}")
            # Only workers on this node are sure to share its disk.
            is_local = config.nodes == 1 and handle.cluster.pool.local_rank is not None
            graph = _load_beside(
                seed, generate_edges(), directed, Path(directory) if is_local else None
            )
            # More partitions than threads are rare, but identify the cost of a batch.
            factor = 1 if graph.edge_count > _MAX_OVERSPLIT_EDGES else (2, 4)[index % 2]
            layouts = [(next(fast), count), (next(fast), count * factor), ("range", 1)]
            if graph.edge_count < _MAX_SLOW_PARTITIONER_EDGES and not is_short:
                layouts.append((next(slow), count))
            for name, partition_count in layouts:
                options: dict[str, Any] = {
                    "fixed_partitioner": resolve(name),
                    "partition_count": partition_count,
                }
                yield from _run_jobs(fork_graph(graph, **options), output, is_short)
            del graph


def _load_beside(seed: Graph, edges: Any, directed: bool, directory: Path | None) -> Graph:
    """Load `edges` on the workers of `seed`, from a Parquet file if there is a `directory`."""
    if directory:
        table = edges if isinstance(edges, pa.Table) else edges.to_arrow()
        pq.write_table(table, edges := directory / "edges.parquet")
    handle = get_executor(seed).graph
    handle.cluster.ledger.take_costs()
    source, schema = (
        open_source(edges, ReadOptions(directed=directed)),
        replace(handle.schema, directed=directed),
    )
    operation = LoadSource(source, schema, handle.stats.memory_limit)
    loaded = handle.cluster.run_with_recovery(lambda: GraphHandle(handle.cluster, operation))
    if not directory:  # the time to send a table says nothing about reading a file
        handle.cluster.ledger.take_costs()
    planner = Planner(loaded, get_executor(seed).planner.options)
    return Graph(GraphExecutor(loaded, planner), ReadOptions())


def _run_jobs(graph: Graph, output: Path, is_short: bool) -> Iterator[Report]:
    ranks = pagerank(graph, iterations=1)  # its report has the time to load and to partition
    ranks.write(output)
    yield ranks.report
    yield _run_fastest(partial(pagerank, graph, iterations=6))
    if not is_short:
        yield _run_fastest(partial(connected_components, graph, method="propagate"))
        yield _run_fastest(partial(connected_components, graph))
        yield _run_fastest(partial(bfs, graph, ranks.top(1)["id"][0].as_py(), direction="both"))


def _run_fastest(run: Callable[[], Result]) -> Report:
    reports = [run().report]
    if reports[0].seconds["compute"] < _NOISY_SECONDS:
        reports += [run().report, run().report]
    return min(reports, key=lambda report: report.seconds["compute"])
