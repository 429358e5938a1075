"""Attributes wall time, recoveries and network traffic to the next run report."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from pregel.progress import Progress

type Stage = Literal["start", "load", "plan", "partition", "compile", "setup", "compute", "write"]

STAGES: tuple[Stage, ...] = get_args(Stage.__value__)


@dataclass
class Costs:
    """The time, recoveries and network traffic that a report attributes to one result."""

    stage_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    recovery_count: int = 0
    bytes_other_node: int = 0  # between workers on different nodes

    def add(self, other: Costs) -> None:
        """Add each total of `other` to this one's, in place."""
        for stage, seconds in other.stage_seconds.items():
            self.stage_seconds[stage] += seconds
        self.recovery_count += other.recovery_count
        self.bytes_other_node += other.bytes_other_node


class CostLedger:
    """The costs since the previous report. Each second belongs to exactly one stage."""

    def __init__(self, progress: Progress) -> None:
        self.costs, self.progress = Costs(), progress
        self._attributed_seconds = 0.0

    @contextlib.contextmanager
    def time_stage(self, stage: Stage, activity: str) -> Iterator[None]:
        """Show `activity`, and add the block's time to `stage`, except that of nested stages."""
        start_time, attributed_before = time.perf_counter(), self._attributed_seconds
        try:
            with self.progress.track_activity(activity):
                yield
        finally:
            nested_seconds = self._attributed_seconds - attributed_before
            self.add_seconds(stage, max(0.0, time.perf_counter() - start_time - nested_seconds))

    def add_seconds(self, stage: Stage, seconds: float) -> None:
        """Add time to `stage`, and exclude it from any enclosing `time_stage`."""
        self.costs.stage_seconds[stage] += seconds
        self._attributed_seconds += seconds

    @contextlib.contextmanager
    def record_costs_in(self, costs: Costs) -> Iterator[None]:
        """Add the block's costs to `costs`, instead of to the next report."""
        pending, self.costs = self.costs, Costs()
        try:
            yield
        finally:
            block_costs, self.costs = self.costs, pending
            costs.add(block_costs)

    def take_costs(self) -> Costs:
        """Return the costs so far, and start again from zero."""
        costs, self.costs = self.costs, Costs()
        return costs
