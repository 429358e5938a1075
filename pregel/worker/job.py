"""One run of a program, as the driver describes it to the workers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pregel.compiler.binding import BoundProgram
from pregel.program import Program


class SparseColumn(NamedTuple):
    """A vertex column that is zero except at `ids`."""

    ids: list[Any]
    values: np.ndarray  # a number or a vector for each id

    @property
    def dtype(self) -> np.dtype:
        """The type of one value."""
        return np.dtype((self.values.dtype, self.values.shape[1:]))


@dataclass(frozen=True, kw_only=True)
class Job:
    """A bound program with its arguments."""

    bound: BoundProgram
    parameters: dict[str, Any]  # a `Vertex` parameter is still an id
    given: dict[str, SparseColumn] = field(default_factory=dict)
    superstep_limit: int | None = None  # the run ends after this superstep, converged or not
    max_supersteps: int | None = None  # it is an error not to have ended by this superstep
    profile_key: str = ""  # identifies the program in cost profiles and reports
    contracts_globally: bool = False  # whether it runs on a spanning forest of the whole graph

    @property
    def has_private_layout(self) -> bool:
        """Whether the job runs on a layout of its own, whatever the graph's partitioner."""
        return self.contracts_globally or self.bound.mode.needs_receiver_layout

    @property
    def program(self) -> Program:
        return self.bound.program


@dataclass(frozen=True)
class Snapshot:
    """One worker's part of a run between two supersteps. In id order, it fits any layout."""

    run: dict[str, Any]  # the superstep, the parameters, and the aggregators under "previous"
    state: dict[str, np.ndarray]
    is_active: np.ndarray
