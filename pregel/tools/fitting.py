"""Fits a cost profile on this machine or cluster, or on saved run reports."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from costmodel import fitting
from costmodel.constants import DEFAULT_ASSIGNMENT_COSTS, SystemCosts
from costmodel.fitting import RunObservation, StageObservation, TimedRun
from costmodel.stages import JobSize, c_load, c_partition, c_start, c_write
from pregel.driver.coordinator import SLICE_SECONDS
from pregel.driver.report import Report, RunReport
from pregel.errors import InputError
from pregel.io import check_output
from pregel.io.paths import AnyPath
from pregel.layout.build.receiver_layout import BY_RECEIVER
from pregel.layout.statistics import LayoutStats
from pregel.planning.estimator import get_job_size
from pregel.planning.measurement import (
    build_placement,
    get_layout_size,
    measure_run,
)
from pregel.planning.profile import (
    COVERAGE,
    Profile,
    ProfiledProgram,
    read_saved_profile,
    save_profile,
    update_saved_profile,
)
from pregel.progress import Progress
from pregel.runtime.pool import ClusterConfig
from pregel.tools.calibration import run_calibration
from pregel.traversal.metrics import PHASES, get_superstep_seconds
from pregel.worker.forest_layout import SPANNING_FOREST

MIN_CALIBRATED_EDGES = 8_000_000  # a smaller job takes less time than a short calibration
_PRIOR_EDGE_COUNT = 1e6  # the weight of a partitioner's default cost, against measured layouts


def fit(
    reports: Sequence[Report | AnyPath] | None = None,
    *,
    output: AnyPath | None = None,
    seconds: float = 60,
    progress: bool | None = None,
    **cluster_options: Any,
) -> Profile:
    """Measure the cost model's constants, save them, and return them.

    Parameters
    ----------
    reports
        Fit on these run reports, or their files, instead of running a calibration.
    output
        The profile's .json file. By default it goes to the cache directory, where later jobs on
        this machine and cluster configuration find it.
    seconds
        Start no further calibration graph after this long.
    **cluster_options
        `workers`, `threads`, `address` and `memory`, as for `pregel.load`.

    Raises
    ------
    InputError
        If the runs are too few or too similar.
    """
    if output is not None:
        paths = [str(report) for report in reports or () if not isinstance(report, Report)]
        check_output(output, paths, suffixes=(".json",))
    if reports is None:
        display = Progress(progress)
        with display.track_activity("calibrating"):
            reports = list(run_calibration(seconds, display, **cluster_options))
    profile = _fit_profile(
        [r if isinstance(r, Report) else Report.read(r) for r in reports], "full"
    )
    if output is None:
        save_profile(profile)
    else:
        profile.write(output)
    return profile


def calibrate_once(config: ClusterConfig, edge_count: int, progress: Progress) -> bool:
    """Run and save a short calibration, if `config` has had none and the graph is large.

    A configuration on Ray must be that of a running cluster. Return whether it calibrated.
    """
    if edge_count < MIN_CALIBRATED_EDGES or read_saved_profile(config).calibration != "none":
        return False
    options = {"workers": config.workers * config.on_ray, "threads": config.threads}
    with progress.track_activity("calibrating, once for this machine"):
        reports = list(run_calibration(0, progress, is_short=True, **options))
    update_saved_profile(replace(_fit_profile(reports, "short"), shape=config))
    return True


def measure_report(report: Report, run: RunReport) -> TimedRun:
    """Return the counts and times of a run of `report` that kept one layout."""
    [layout], seconds = run.layouts, run.seconds - run.snapshot_seconds
    placement = build_placement(layout, _get_job_size(report))
    return measure_run(run.records, seconds, layout, run.traits, placement)


def _fit_profile(reports: list[Report], calibration: Literal["short", "full"]) -> Profile:
    if len(configs := {report.cluster for report in reports}) > 1:
        first, second, *_ = configs
        raise InputError(
            f"a profile is for one cluster configuration, but some reports ran {first} and some "
            f"{second}; pass the reports of one"
        )
    runs, programs, stages = [], {}, []
    for report in reports:
        for run in report.runs:
            # A run that repartitioned or resumed has gaps, and a very short one is all warm-up.
            is_whole = len(run.layouts) == 1 and not run.first_superstep and not report.recoveries
            if is_whole and run.supersteps > 2 * (run.traits.kind == "dense"):
                timed = measure_report(report, run)
                runs.append(
                    RunObservation(str(report.graph), run.profile_key, run.traits.kind, timed)
                )
                programs[run.profile_key] = run
                if run.seconds < SLICE_SECONDS:  # so it was one call
                    seconds = run.seconds - get_superstep_seconds(run.worker_records).sum()
                    stages.append(
                        StageObservation("", attrgetter("call"), seconds, run.seconds / 10)
                    )
    layouts = {
        (str(report.graph), layout.seconds): (report, layout)
        for report in reports
        for run in report.runs
        for layout in run.layouts
        if layout.partitioner not in (BY_RECEIVER, SPANNING_FOREST)
    }
    stages += [_observe_layout(*pair) for pair in layouts.values()]
    stages += [stage for report in reports for stage in _observe_stages(report)]
    try:
        fitted = fitting.fit(runs, stages, Profile().adapt_to(reports[0].cluster).system)
    except fitting.FitError as error:
        raise InputError(str(error)) from None
    parts = *PHASES, "exchange", "total"
    return Profile(
        shape=reports[0].cluster,
        calibration=calibration,
        system=fitted.system,
        programs={
            key: ProfiledProgram.build(run.program, run.traits, fitted.programs[key])
            for key, run in programs.items()
        },
        placing=_measure_assignment_costs(list(layouts.values())),
        error=fitting.compute_error_quantile(fitted.held_out, COVERAGE),
        intervals=fitted.intervals,
        accuracy={part: fitting.compute_accuracy(fitted.held_out, part) for part in parts},
        held_out=fitted.held_out,
    )


def _get_job_size(report: Report) -> JobSize:
    edge_count, vertex_count = report.graph["edges"], report.graph["vertices"]
    forecast = (report.runs[0].forecast if report.runs else None) or {}
    hot_count, locality = (
        forecast.get("hot_vertices", vertex_count / 2),
        forecast.get("locality", 0),
    )
    return get_job_size(edge_count, vertex_count, hot_count, report.cluster, locality)


def _observe_layout(report: Report, layout: LayoutStats) -> StageObservation:
    job = _get_job_size(report)
    size = get_layout_size(layout, job)
    # Its error is twice that of other stages, since the edges that moved are not recorded.
    seconds = layout.seconds - layout.assignment_seconds
    return StageObservation(
        str(report.graph), partial(c_partition, job, size, 0.0), seconds, seconds + 0.01
    )


def _observe_stages(report: Report) -> Iterator[StageObservation]:
    job, graph, seconds = _get_job_size(report), str(report.graph), report.seconds
    if seconds["load"]:
        has_started = seconds["start"] > 0 and report.cluster.on_ray

        def predict_loading(system: SystemCosts) -> float:  # new workers import as they load
            return c_load(job, system) + c_start(job, system) * has_started

        yield StageObservation(
            graph, predict_loading, seconds["load"] + seconds["start"] * has_started
        )
    if seconds["write"]:  # assumed to be an id and one value for each vertex
        yield StageObservation(graph, partial(c_write, job, 2 * job.vertex_count), seconds["write"])


def _measure_assignment_costs(layouts: list[tuple[Report, LayoutStats]]) -> dict[str, float]:
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))  # seconds and edges
    for name, cost in DEFAULT_ASSIGNMENT_COSTS.items():
        totals[name] += cost * _PRIOR_EDGE_COUNT, _PRIOR_EDGE_COUNT
    for report, layout in layouts:
        if layout.partition_count > 1 and (job := _get_job_size(report)).edge_count:
            totals[layout.partitioner] += (
                layout.assignment_seconds,
                job.edge_count / job.parallelism,
            )
    return {name: float(seconds / edge_count) for name, (seconds, edge_count) in totals.items()}
