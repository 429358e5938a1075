"""Compares partitioners on one graph: their cuts, their cost, and the time that they save."""

import math
from collections.abc import Iterable
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from partitioners import MAX_PARTITIONS, Partitioner, PartitionerLike, names
from pregel.algorithms.registry import AlgorithmLike, build_algorithm_request, run_algorithm
from pregel.driver.cost_ledger import Costs
from pregel.driver.report import Report
from pregel.errors import InputError, MemoryLimitError
from pregel.graph import Graph, get_executor, run_exclusively
from pregel.layout.statistics import LayoutStats, PartitioningSpec
from pregel.planning.options import resolve_partitioner
from pregel.request import build_job
from pregel.tools.forecast_setup import prepare_loaded
from pregel.tools.forking import fork_graph
from pregel.traversal.metrics import DISTANCES, PHASES
from pregel.validation import check_count

_STABLE_SECONDS = 1.0  # a layout that takes less is built repeatedly, for its median time

type Row = dict[str, Any]


@run_exclusively
def compare(
    graph: Graph,
    algorithm: AlgorithmLike = "pagerank",
    /,
    *,
    partitioners: Iterable[PartitionerLike] | PartitionerLike | None = None,
    partitions: int | None = None,
    run: bool = False,
    repeats: int = 3,
    **options: Any,
) -> list[Row]:
    """Build a layout with each partitioner, and return a row of figures for each.

    The graph's own layout is unchanged.

    Parameters
    ----------
    algorithm
        A command's name such as "components", an algorithm's function, or a `Program`.
    partitioners
        Names or custom partitioners. By default, all that are built in or registered, except those
        that exceed the available memory.
    partitions
        By default, what the graph was loaded with, or else one for each thread but at least 2.
    run
        Also run the algorithm `repeats` times on each layout, and give the medians.
    **options
        The algorithm's, such as `iterations=20`.

    Returns
    -------
    A row for each partitioner, with the keys that docs/partitioners.md lists.

    Examples
    --------
    >>> rows = pregel.compare(graph, "pagerank", partitions=32, iterations=20)  # doctest: +SKIP
    >>> min(rows, key=lambda row: row["replication_factor"])["partitioner"]  # doctest: +SKIP
    'ne'
    """
    handle, planner = get_executor(graph).graph, get_executor(graph).planner
    cluster, request = handle.cluster, build_algorithm_request(graph, algorithm, options)
    job, _ = build_job(handle, request)
    if job.bound.mode.needs_receiver_layout:
        raise InputError(
            f"{job.program.name} has a layout of its own, so no partitioner affects it"
        )
    repeat_count = check_count("repeats", repeats, 1) if run else 0
    count = (
        check_count("partitions", partitions, 1, MAX_PARTITIONS) or planner.options.partition_count
    )
    count = count or max(2, cluster.config.workers * cluster.config.threads)

    def resolve(partitioner: PartitionerLike) -> Partitioner:
        if partitioner == "auto":
            raise InputError("partitioners cannot include auto; explain shows what it chooses")
        if partitioner != "rule":
            return resolve_partitioner(partitioner)
        return planner.choose_by_rule(
            planner.estimator.build_workload(job, request.convergence), count
        )

    def build_row(spec: PartitioningSpec) -> Row:
        fixed: dict[str, Any] = {"fixed_partitioner": spec.partitioner, "partition_count": count}
        layouts: list[LayoutStats] = []
        while not layouts or (
            len(layouts) < repeat_count and layouts[-1].seconds < _STABLE_SECONDS
        ):
            fork = fork_graph(graph, **fixed, repartition=False, profile=profile)
            layouts.append(get_executor(fork).graph.build_layout(spec))
        runs = setup.forecaster.forecast(get_executor(fork).planner).runs
        superstep_count = sum(forecast.superstep_count for forecast in runs)
        row = dict(layouts[-1].summarize()) | {
            "bytes_per_superstep": sum(forecast.total_bytes for forecast in runs)
            / max(1, superstep_count),
            "partition_seconds": median(layout.seconds for layout in layouts),
            "placing_seconds": median(layout.assignment_seconds for layout in layouts),
            "supersteps": round(superstep_count),
            "predicted_seconds": sum(forecast.seconds for forecast in runs),
        }
        if run:
            cluster.ledger.take_costs()
            reports = [run_algorithm(fork, algorithm, options).report for _ in range(repeat_count)]
            row |= _summarize_reports(reports)
        return row

    listed = [name for name in names() if name != "rule"] if partitioners is None else partitioners
    listed = (
        [listed] if isinstance(listed, str) or not isinstance(listed, Iterable) else list(listed)
    )
    if not listed:
        raise InputError("partitioners is empty; list at least one, or pass None for all")
    specs = cluster.run_with_recovery(lambda: [PartitioningSpec(resolve(p), count) for p in listed])
    rows: list[Row] = []
    with (
        cluster.ledger.record_costs_in(Costs()),
        cluster.progress.track_activity("comparing"),
        prepare_loaded(graph, algorithm, options) as setup,
    ):
        profile = planner.estimator.profile
        for index, spec in enumerate(specs):
            cluster.progress.set_detail(f"{index + 1} of {len(specs)}")
            try:
                rows.append(cluster.run_with_recovery(partial(build_row, spec)))
            except MemoryLimitError as error:
                if partitioners is not None or not rows:
                    raise
                cluster.progress.log_note(f"skipping {spec.partitioner.name}: {error}")
    _add_break_even(rows, "measured_seconds" if run else "predicted_seconds")
    return rows


def _summarize_reports(reports: list[Report]) -> Row:
    """Return the medians and ranges of repeated runs."""
    records, superstep_count = reports[0].records, reports[0].supersteps
    records = records[records["superstep"] > 0]
    columns = [
        f"{phase}_bytes_{distance}" for phase in ("gather", "apply") for distance in DISTANCES
    ]
    sent_bytes = sum(int(records[column].sum()) for column in columns)
    row: Row = {
        "supersteps": superstep_count,
        "bytes_per_superstep": sent_bytes / max(1, superstep_count),
    }
    phases = [[run.compute_phase_seconds() for run in report.runs] for report in reports]
    seconds = {"measured": [report.seconds["compute"] for report in reports]} | {
        phase: [sum(run[phase].sum() for run in runs) for runs in phases]
        for phase in (*PHASES, "exchange")
    }
    for part, values in seconds.items():
        row |= {
            f"{part}_seconds": float(np.median(values)),
            f"{part}_spread": float(np.ptp(values)),
        }
    return row


def _add_break_even(rows: list[Row], run_key: str) -> None:
    """Add "pays_after" to each row, relative to the row that partitions fastest."""
    baseline = min(rows, key=lambda row: row["partition_seconds"])
    for row in rows:
        gain = (baseline[run_key] - row[run_key]) / max(1, row["supersteps"])
        extra_seconds = row["partition_seconds"] - baseline["partition_seconds"]
        break_even = max(1, math.ceil(extra_seconds / gain)) if gain > 0 else None
        row["pays_after"] = 0 if row is baseline else break_even
