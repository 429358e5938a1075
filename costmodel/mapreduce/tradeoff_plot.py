"""Draws replication rate against reducer size. Importing this module imports Matplotlib."""

from collections.abc import Sequence

from costmodel.figure import Figure
from costmodel.mapreduce.plans import Plan


def plot_tradeoff(plans: Sequence[Plan], chosen: Plan, *, memory: float = float("inf")) -> Figure:
    """Return a figure with a curve per method. Plans that exceed `memory` have hollow markers."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.add_subplot(
        xscale="log",
        yscale="log",
        xlabel="reducer size q (items)",
        ylabel="replication rate r (copies of each input)",
        title="Replication rate against reducer size",
    )
    for method in dict.fromkeys(plan.method for plan in plans):
        curve = sorted(
            (plan for plan in {*plans, chosen} if plan.method == method and plan.reducers),
            key=lambda plan: (-plan.reducer_size, plan.replication_rate),
        )
        (line,) = axes.plot(*_get_points(curve), "o-", markersize=5, label=method)
        infeasible = [plan for plan in curve if plan.reducer_bytes > memory]
        axes.plot(*_get_points(infeasible), "o", markersize=5, color=line.get_color(), mfc="white")
    if any(plan.reducer_bytes > memory for plan in plans):
        axes.plot(
            [], [], "o", markersize=5, color="gray", mfc="white", label="over the memory limit"
        )
    label = f"chosen: {chosen.method}, g = {chosen.groups:,}"
    axes.plot(*_get_points([chosen]), "*", markersize=15, color="black", label=label)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def _get_points(plans: Sequence[Plan]) -> tuple[list[float], list[float]]:
    # Logarithmic axes cannot show the zeros of a job with no input.
    sizes = [float(plan.reducer_size or 1) for plan in plans]
    return sizes, [plan.replication_rate or 1 for plan in plans]
