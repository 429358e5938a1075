"""How an algorithm tells the planner how long it will run. The planner knows none by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from costmodel.frontiers import RandomWalkStats


class SuperstepEstimate(NamedTuple):
    superstep_count: float
    uncertainty_factor: float  # the count may be this many times greater or smaller


class AggregateSample(NamedTuple):
    """A run's aggregators after one superstep."""

    superstep: int
    aggregates: Mapping[str, Any]


class ConvergenceModel:
    """The default model, with no prediction of its own. An algorithm overrides what it knows."""

    def estimate_supersteps(
        self, get_walk_stats: Callable[[], RandomWalkStats]
    ) -> SuperstepEstimate | None:
        """Predict the length of a run. Calling `get_walk_stats` samples the graph."""
        return None

    def estimate_remaining_supersteps(
        self, earlier: AggregateSample, latest: AggregateSample
    ) -> float | None:
        """Predict the supersteps after `latest`, from the progress since `earlier`."""
        return None


@dataclass(frozen=True)
class TypicalLength(ConvergenceModel):
    """For an algorithm whose length depends on properties of a graph that no sample shows."""

    superstep_count: float

    def estimate_supersteps(
        self, get_walk_stats: Callable[[], RandomWalkStats]
    ) -> SuperstepEstimate:
        return SuperstepEstimate(self.superstep_count, 4)
