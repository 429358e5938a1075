"""Forecasts a job's time and memory, and sizes a cluster for it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from costmodel.memory import estimate_overhead_bytes
from partitioners import MAX_PARTITIONS
from pregel.algorithms.registry import AlgorithmLike
from pregel.errors import InputError
from pregel.graph import Graph
from pregel.planning.planner import Planner
from pregel.planning.profile import COVERAGE, read_saved_profile
from pregel.runtime.pool import ClusterConfig
from pregel.tools.explanation_text import Explanation
from pregel.tools.forecast_setup import (
    MAX_WORKER_COUNT,
    ForecastSetup,
    prepare_loaded,
    prepare_unloaded,
)
from pregel.units import parse_bit_rate
from pregel.validation import check_count

_DEFAULT_WORKER_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_DEFAULT_LINKS = ("1gbit", "10gbit")
_MAX_COUNT = 10**15
_IDLE_PROCESS_BYTES = {False: 150e6, True: 200e6}  # by whether the worker is a Ray actor
_USEFUL_SPEEDUP = 1.1  # more workers stop helping when no larger cluster is this much faster


def explain(
    graph: Any = None,
    algorithm: AlgorithmLike = "pagerank",
    /,
    *,
    other_workers: Sequence[int] | int = (),
    link: Sequence[str] | str | None = None,
    vertex_count: int | None = None,
    edge_count: int | None = None,
    **options: Any,
) -> Explanation:
    """Return a job's plan, and forecast its time and memory from a bounded trial.

    Parameters
    ----------
    graph
        A loaded graph; or any source that `pregel.load` accepts, of which only a sample is read and
        for which no workers start; or None, with `edge_count`.
    algorithm
        A command's name such as "components", a function of the graph, or a `Program`.
    other_workers
        Also forecast for these worker counts. Each worker has the present number of threads.
    link
        Give each of `other_workers` its own node, with links of these speeds, such as "10gbit".
    vertex_count, edge_count
        The size of a graph that is not loaded. They replace the estimates from a source.
    **options
        The algorithm's, such as `iterations=20`. Without a loaded graph, also those of
        `pregel.load`, such as `workers`, `memory` and `directed`.

    Returns
    -------
    A dict with the keys that docs/cost-model.md lists, which prints as a summary.

    Examples
    --------
    >>> print(pregel.explain("edges.parquet", "components", memory="8GB"))  # doctest: +SKIP
    """
    counts = [other_workers] if isinstance(other_workers, int) else list(other_workers)
    counts = sorted({check_count("other_workers", n, 1, MAX_WORKER_COUNT) for n in counts})
    links = [link] if isinstance(link, str) else list(dict.fromkeys(link or ()))
    link_bytes = {name: 8 / parse_bit_rate(name) for name in links}
    vertex_count = check_count("vertex_count", vertex_count, 1, _MAX_COUNT)
    edge_count = check_count("edge_count", edge_count, 1, _MAX_COUNT)
    if not isinstance(graph, Graph):
        preparation = prepare_unloaded(graph, algorithm, options, vertex_count, edge_count)
    elif vertex_count or edge_count:
        raise InputError("vertex_count and edge_count are for a graph that is not loaded")
    else:
        preparation = prepare_loaded(graph, algorithm, options)
    with preparation as setup:
        if not counts and (links or setup.basis in ("sample", "counts")):
            counts = list(_DEFAULT_WORKER_COUNTS)
            link_bytes = link_bytes or {name: 8 / parse_bit_rate(name) for name in _DEFAULT_LINKS}
        cluster = setup.planner.graph.cluster
        with cluster.progress.track_activity("forecasting"):
            return cluster.run_with_recovery(partial(_build_explanation, setup, counts, link_bytes))


def _build_explanation(
    setup: ForecastSetup, worker_counts: list[int], link_bytes: dict[str, float]
) -> Explanation:
    stats = setup.planner.estimator.stats
    explanation = Explanation(_describe(setup, setup.planner))
    rows, best_counts = [], {}
    for link, link_byte in list(link_bytes.items()) or [("", 0.0)]:
        link_rows: list[dict[str, Any]] = [
            _describe(setup, planner) | {"link": link, "extrapolation": True}
            for planner in _iter_planners(setup, worker_counts, link_byte)
        ]
        rows += link_rows
        seconds = {
            row["shape"]["workers"]: row["total_seconds"] for row in link_rows if row["fits"]
        }
        if seconds:
            fast_enough = _USEFUL_SPEEDUP * min(seconds.values())
            best_counts[link] = min(count for count in seconds if seconds[count] <= fast_enough)
    explanation.update(
        basis=setup.basis,
        ignored_options=setup.ignored_options,
        vertex_count=stats.vertex_count,
        edge_count=stats.edge_count,
        extrapolations=rows,
        min_fitting_workers=min(
            (row["shape"]["workers"] for row in rows if row["fits"]), default=None
        ),
        min_in_memory_workers=min(
            (row["shape"]["workers"] for row in rows if row["fits"] and not row["spills"]),
            default=None,
        ),
        max_useful_workers=best_counts,
    )
    return explanation


def _describe(setup: ForecastSetup, planner: Planner) -> dict[str, Any]:
    """Return the keys that the main forecast and each extrapolation share."""
    estimator, job = planner.estimator, setup.forecaster.forecast(planner)
    stages, on_ray, limit = job.stage_seconds, estimator.config.on_ray, estimator.stats.memory_limit
    by_run = [run.phase_seconds for run in job.runs]
    phases = (
        {phase: sum(seconds[phase] for seconds in by_run) for phase in by_run[0]} if by_run else {}
    )
    superstep_count = sum(run.superstep_count for run in job.runs)
    replication, free_disk_bytes = job.layout.replication, math.inf
    if job.disk_bytes and estimator.config.nodes == 1:  # the disks of other nodes are unknown
        free_disk_bytes = setup.storage.get_free_bytes() / estimator.config.workers
    return {
        "algorithm": job.algorithm,
        "shape": asdict(estimator.config),
        **job.layout.summarize(),
        **({} if job.runs else {"partitioner": None}),
        "reducer_size": replication.reducer_size,
        "communication_cost": replication.communication_cost,
        "bytes_per_superstep": sum(run.total_bytes for run in job.runs) / max(1, superstep_count),
        "total_seconds": sum(stages.values()),
        "total_interval_seconds": job.total_interval,
        "stage_seconds": stages,
        "load_seconds": stages["load"],
        "partition_seconds": stages["partition"],
        "predicted_seconds": stages["compute"],
        "interval_seconds": job.compute_interval,
        "interval_coverage": COVERAGE,
        "phase_seconds": phases
        | ({"operators": job.operator_seconds} if job.operator_seconds > 1e-6 else {}),
        "predicted_supersteps": round(superstep_count),
        "rough": estimator.profile.is_rough,
        "peak_memory_bytes": round(
            _IDLE_PROCESS_BYTES[on_ray] + estimate_overhead_bytes(on_ray) + job.peak_data_bytes
        ),
        "peak_data_bytes": round(job.peak_data_bytes),
        "memory_limit_bytes": limit,
        "spills": bool(job.disk_bytes),
        "disk_bytes": round(job.disk_bytes),
        "fits": bool(job.peak_data_bytes <= limit and job.disk_bytes <= free_disk_bytes),
    }


def _iter_planners(
    setup: ForecastSetup, worker_counts: list[int], link_byte: float
) -> Iterator[Planner]:
    """Yield a planner for each hypothetical cluster. With a `link_byte`, it has several nodes."""
    planner, present = setup.planner, setup.planner.estimator
    for count in worker_counts:
        node_count = count if link_byte or present.config.nodes > 1 else 1
        if count * present.config.threads > MAX_PARTITIONS:
            raise InputError(
                f"other_workers={count} with {present.config.threads} threads each exceeds "
                f"{MAX_PARTITIONS:,} partitions; lower other_workers"
            )
        config = ClusterConfig(count, present.config.threads, node_count, on_ray=count > 1)
        profile = (planner.options.profile or read_saved_profile(config)).adapt_to(config)
        if link_byte:
            profile = replace(profile, system=replace(profile.system, link_byte=link_byte))
        limit = present.stats.memory_limit
        if not setup.has_memory_option:  # a node's workers share its memory
            limit = limit * present.config.workers * node_count // (present.config.nodes * count)
        stats = replace(present.stats, memory_limit=limit)
        yield planner.with_estimator(replace(present, stats=stats, config=config, profile=profile))
