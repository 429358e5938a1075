"""Plots of reports, comparisons, forecasts and fits.

Each function returns a Matplotlib figure, and with a `path` also saves it as .png, .svg or .pdf.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from costmodel.figure import Figure
from pregel.driver.cost_ledger import STAGES
from pregel.driver.report import Report, RunReport
from pregel.errors import InputError
from pregel.io.paths import AnyPath
from pregel.io.writing import PLOT_SUFFIXES, check_output, get_suffix, open_atomic_file
from pregel.planning.profile import Profile
from pregel.traversal.metrics import PHASES
from pregel.units import escape_control_characters, format_bytes, format_count, format_seconds

_PHASE_COLORS = {
    "gather": "#0072B2",
    "reduce": "#E69F00",
    "apply": "#009E73",
    "exchange": "#BBBBBB",
}
_PREDICTED_COLOR, _NEUTRAL_COLOR, _SIZE_COLOR = "#D55E00", "#555555", "#56B4E9"


def plot_report(report: Report, path: AnyPath | None = None) -> Figure:
    """Draw where a job's time went: by stage, by superstep and phase, and by partition."""
    if not isinstance(report, Report):
        raise InputError(
            f"report must be result.report or pregel.Report.read(path), not {type(report).__name__}"
        )
    figure = Figure(figsize=(12 if report.runs else 7, 4), layout="constrained")
    figure.suptitle(escape_control_characters(str(report).splitlines()[0]), parse_math=False)
    if report.runs:
        stages, supersteps, partitions = figure.subplots(1, 3, width_ratios=[1, 2.4, 1.2])
        _draw_supersteps(supersteps, report)
        _draw_partitions(partitions, report.records)
        _add_legend(figure)
    else:
        stages = figure.subplots()
    _draw_stages(stages, report.seconds)
    return _finish_figure(figure, path)


def _draw_stages(axes: Axes, seconds: dict[str, float]) -> None:
    nonzero = {stage: seconds[stage] for stage in reversed(STAGES) if seconds[stage]}
    bars = axes.barh(list(nonzero), list(nonzero.values()), color=_NEUTRAL_COLOR)
    axes.bar_label(bars, list(map(format_seconds, nonzero.values())), padding=3)
    axes.set(title=f"total {format_seconds(seconds['total'])}", xticks=[], xmargin=0.4)
    axes.spines["bottom"].set_visible(False)


def _draw_supersteps(axes: Axes, report: Report) -> None:
    first = 0
    for run in report.runs:
        _draw_run(axes, run, first)
        first += run.supersteps + 1
    title = f"compute {format_seconds(report.seconds['compute'])}"
    if report.predicted_seconds is not None:
        title += f", predicted {format_seconds(report.predicted_seconds)}"
    axes.set(title=title, xlabel="superstep", ylabel="milliseconds", ylim=0)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _draw_run(axes: Axes, run: RunReport, first: int) -> None:
    phase_seconds = run.compute_phase_seconds()
    edges = np.arange(len(phase_seconds["gather"]) + 1) + first + run.first_superstep - 0.5
    _draw_stack(axes, edges, {phase: 1e3 * phase_seconds[phase] for phase in _PHASE_COLORS})
    for layout in run.layouts[1:]:
        superstep = layout.first_superstep
        axes.axvline(first + superstep - 0.5, color="black", linestyle=":")
        axes.text(
            first + superstep - 0.5,
            0.97,
            escape_control_characters(f" repartitioned with {layout.partitioner}"),
            transform=axes.get_xaxis_transform(),
            verticalalignment="top",
            parse_math=False,
        )
    if run.forecast:
        predicted = 1e3 * np.array(run.forecast["superstep_seconds"])
        edges = np.arange(len(predicted) + 1) + first - 0.5
        axes.stairs(predicted, edges, baseline=None, color=_PREDICTED_COLOR, label="predicted")


def _draw_partitions(axes: Axes, records: np.ndarray) -> None:
    busy = {p: 1e3 * np.bincount(records["partition"], records[f"{p}_seconds"], 1) for p in PHASES}
    total = _draw_stack(axes, np.arange(len(busy["gather"]) + 1) - 0.5, busy)
    slowest = total.max() / total.mean() if total.any() else 1
    title = f"slowest {slowest:.2f} × the mean" if len(total) > 1 else "one partition"
    axes.set(title=title, xlabel="partition", ylabel="busy milliseconds", ylim=0)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _draw_stack(axes: Axes, edges: np.ndarray, phases: dict[str, np.ndarray]) -> np.ndarray:
    """Draw each phase on top of the last, and return the heights."""
    below = np.zeros(len(edges) - 1)
    for phase, heights in phases.items() if len(below) else ():
        above = below + heights
        axes.stairs(
            above, edges, baseline=below, fill=True, color=_PHASE_COLORS[phase], label=phase
        )
        below = above
    return below


def plot_comparison(rows: list[dict[str, Any]], path: AnyPath | None = None) -> Figure:
    """Draw the rows of `compare`: each partitioner's cut, and its time to partition and to run."""
    if not rows:
        raise InputError("rows is empty; pass the result of pregel.compare")
    measured = "measured_seconds" in rows[0]
    parts = {"partition_seconds": ("partitioning", _NEUTRAL_COLOR)}
    if measured:
        parts |= {f"{phase}_seconds": (phase, color) for phase, color in _PHASE_COLORS.items()}
    else:
        parts["predicted_seconds"] = "running, as predicted", _PHASE_COLORS["gather"]
    rows = sorted(rows, key=lambda row: -sum(row[key] for key in parts))
    positions = np.arange(len(rows))
    figure = Figure(figsize=(10, 1.8 + 0.3 * len(rows)), layout="constrained")
    cut, times = figure.subplots(1, 2, sharey=True, width_ratios=[1, 2])

    def get_column(key: str) -> np.ndarray:
        return np.array([row[key] for row in rows])

    cut.bar_label(
        cut.barh(positions, get_column("replication_factor"), color=_SIZE_COLOR), fmt=" %.2f"
    )
    cut.set_yticks(
        positions, [escape_control_characters(row["partitioner"]) for row in rows], parse_math=False
    )
    title = format_count(rows[0]["partitions"], "partition")
    cut.set(title=title, xlabel="replication factor", xmargin=0.2)
    left = np.zeros(len(rows))
    for key, (label, color) in parts.items():
        times.barh(positions, get_column(key), left=left, color=color, label=label)
        left = left + get_column(key)
    if measured:
        predicted = get_column("partition_seconds") + get_column("predicted_seconds")
        times.plot(
            predicted, positions, "|", color=_PREDICTED_COLOR, ms=12, mew=2, label="predicted end"
        )
    times.set(xlabel="seconds", title="partitioning and running, fastest first")
    _add_legend(figure)
    return _finish_figure(figure, path)


def plot_explanation(explanation: dict[str, Any], path: AnyPath | None = None) -> Figure:
    """Draw the total time and the memory per worker of each cluster that `explain` considered."""
    if not (rows := explanation["extrapolations"]):
        raise InputError("the explanation has no other clusters; set other_workers or link")
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(escape_control_characters(explanation["algorithm"]), parse_math=False)
    times, memory = figure.subplots(1, 2, sharex=True)
    for link in dict.fromkeys(row["link"] for row in rows):
        series = [row for row in rows if row["link"] == link]
        counts = [row["shape"]["workers"] for row in series]
        seconds = np.array([row["total_seconds"] for row in series])
        [line] = times.loglog(counts, seconds, label=link or "total")
        bounds = np.transpose([row["total_interval_seconds"] for row in series])
        times.fill_between(counts, *bounds, color=line.get_color(), alpha=0.15, linewidth=0)
        faces = [line.get_color() if row["fits"] else "white" for row in series]
        times.scatter(counts, seconds, c=faces, edgecolors=line.get_color(), zorder=3)
        memory.loglog(counts, [row["peak_data_bytes"] for row in series], "o-")
    limits = [row["memory_limit_bytes"] for row in series]
    memory.loglog(counts, limits, "--", color=_PREDICTED_COLOR, label="memory limit")
    times.set(title="total time (hollow: does not fit)", xlabel="workers")
    memory.set(title="data per worker", xlabel="workers")
    for axis, format_value in ((times.yaxis, format_seconds), (memory.yaxis, format_bytes)):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axis.set_major_formatter(lambda value, _, format_value=format_value: format_value(value))
        axis.set_minor_formatter(NullFormatter())
    times.set_xticks(counts, list(map(str, counts)))
    times.set_xticks([], minor=True)
    _add_legend(figure)
    return _finish_figure(figure, path)


def plot_fit(profile: Profile, path: AnyPath | None = None) -> Figure:
    """Draw predicted against measured seconds, for runs that were held out of the fit."""
    runs = {
        part: np.array(pairs)
        for part in profile.accuracy
        if (pairs := [run[part] for run in profile.held_out if min(run[part]) > 0])
    }
    if not runs:
        raise InputError("this profile has no held-out runs to plot; make one with pregel fit")
    figure = Figure(figsize=(2.7 * len(runs), 3.3), layout="constrained")
    figure.suptitle(f"accuracy on {format_count(len(profile.held_out), 'held-out run')}")
    figure.supylabel("predicted seconds", fontsize="medium")
    for axes, part in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs, strict=True):
        predicted, measured = runs[part].T
        span = runs[part].min() / 3, runs[part].max() * 3
        axes.loglog(span, span, color="#888888", linewidth=0.8)
        axes.loglog(
            measured,
            predicted,
            ".",
            color=_PHASE_COLORS[part] if part in PHASES else _NEUTRAL_COLOR,
        )
        title = f"{part}: {profile.accuracy[part]:.1%}"
        axes.set(title=title, xlabel="measured seconds", xlim=span, ylim=span)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_formatter(NullFormatter())
    return _finish_figure(figure, path)


def _add_legend(figure: Figure) -> None:
    """Add one legend under the figure, with each label once."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    location: Any = "outside lower center"
    figure.legend(handles.values(), handles, loc=location, ncols=len(handles), frameon=False)


def _finish_figure(figure: Figure, path: AnyPath | None) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    if path is not None:
        with open_atomic_file(check_output(path, suffixes=PLOT_SUFFIXES)) as stream:
            figure.savefig(stream, format=get_suffix(path)[1:], dpi=110)
    return figure
