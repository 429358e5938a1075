"""The predicted time of a run's supersteps on one layout."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from costmodel.constants import ProgramCosts
from costmodel.frontiers import Activity, DegreeHistogram, estimate_activity
from costmodel.supersteps import PhaseSeconds, Placement, Supersteps, c_phases, c_pregel
from costmodel.traits import ProgramTraits
from pregel.driver.report import ForecastSummary
from pregel.layout.statistics import LayoutStats
from pregel.planning.measurement import predict_supersteps
from pregel.planning.profile import COVERAGE, Profile

_MAX_LISTED_SUPERSTEPS = 2000


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A run as the cost model sees it, on any layout."""

    traits: ProgramTraits
    costs: ProgramCosts
    histogram: DegreeHistogram
    activity: Activity | None = None  # if measured; otherwise the next two fields give a prior
    superstep_count: float | None = None
    is_search: bool = False
    superstep_limit: int | None = None
    completed_superstep: int | None = None
    run_count: float = 1.0
    uncertainty_factor: float = 1.0  # by which the activity may be greater or smaller

    def get_activity(self, layout: LayoutStats) -> Activity:
        """Return the remaining supersteps on `layout`."""
        activity = self.activity or estimate_activity(
            self.traits.kind,
            self.histogram,
            layout.mirror_counts.sum() / max(1, layout.master_counts.sum()),
            superstep_count=self.superstep_count,
            is_search=self.is_search,
        )
        activity, completed = activity.truncate(self.superstep_limit), self.completed_superstep
        return activity if completed is None else activity.skip(completed)


@dataclass(frozen=True)
class Forecast:
    workload: Workload
    layout: LayoutStats
    placement: Placement
    profile: Profile

    @cached_property
    def supersteps(self) -> Supersteps:
        activity = self.workload.get_activity(self.layout)
        return predict_supersteps(activity, self.layout, self.workload.traits, self.placement)

    @property
    def superstep_count(self) -> float:
        return float(self.supersteps.repeats[1:].sum())

    @cached_property
    def seconds(self) -> float:
        workload = self.workload
        return workload.run_count * c_pregel(self.supersteps, self.profile.system, workload.costs)

    @cached_property
    def _phases(self) -> PhaseSeconds:
        return c_phases(self.supersteps, self.profile.system, self.workload.costs)

    @property
    def phase_seconds(self) -> dict[str, float]:
        repeats = self.supersteps.repeats
        return {phase: float(rows @ repeats) for phase, rows in self._phases.items()}

    @property
    def total_bytes(self) -> float:
        """The traffic between partitions after superstep 0."""
        run = self.supersteps
        return float(run.repeats[1:] @ (run.gather_bytes + run.apply_bytes)[1:].sum(axis=1))

    def summarize(self) -> ForecastSummary:
        seconds = np.sum([*self._phases.values()], axis=0)
        ends = np.minimum(np.cumsum(self.supersteps.repeats), _MAX_LISTED_SUPERSTEPS).round()
        factors = 1 + self.profile.error, self.workload.uncertainty_factor
        return {
            "predicted_seconds": self.seconds,
            "interval_seconds": compute_interval(self.seconds, *factors),
            "interval_coverage": COVERAGE,
            "phase_seconds": self.phase_seconds,
            "predicted_supersteps": round(self.superstep_count),
            "superstep_seconds": np.repeat(seconds, np.diff(ends, prepend=0).astype(int)).tolist(),
            "rough": self.profile.is_rough,
        }


def compute_interval(seconds: float, *uncertainty_factors: float) -> list[float]:
    """Return the bounds around `seconds` for independent multiplicative errors."""
    factor = math.exp(math.hypot(*map(math.log, uncertainty_factors)))
    return [seconds / factor, seconds * factor]
