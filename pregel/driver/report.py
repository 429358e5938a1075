"""What a job did and what it cost. docs/reports.md documents the JSON form."""

from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

import msgspec
import numpy as np

from costmodel.traits import ProgramTraits
from pregel.driver.cost_ledger import STAGES, Costs
from pregel.driver.identity import migrate_program_key
from pregel.driver.stored_json import (
    convert_document,
    read_versioned_json,
    to_json_value,
    write_json,
)
from pregel.io.paths import AnyPath
from pregel.layout.statistics import LayoutStats
from pregel.runtime.pool import ClusterConfig
from pregel.traversal.metrics import PartitionMetrics, get_superstep_seconds, get_table_type
from pregel.units import format_count, format_seconds

FORMAT, VERSION = "ray-pregel report", 1
_MIN_SUMMARY_FRACTION = 0.05  # of the total time, for a stage to appear in the summary


class CandidatePlan(TypedDict):
    """A layout that the planner considered, with its predicted times."""

    plan: str
    partition_seconds: float
    predicted_seconds: float


# A choice for or against a layout. docs/repartitioning.md documents the keys.
LayoutDecision = TypedDict(
    "LayoutDecision",
    {
        "moment": str,
        "superstep": int,
        "from": str,
        "to": str | None,
        "moved": bool,
        "candidates": list[CandidatePlan],
        "C_old": float,
        "C_new": float,
        "C_R": float,
        "epsilon": float,
        "measured_cost": float,
        "measured_saving": float,
    },
    total=False,
)


class ForecastSummary(TypedDict, total=False):
    """The forecast that was made before a run."""

    predicted_seconds: float
    interval_seconds: list[float]
    interval_coverage: float
    phase_seconds: dict[str, float]
    predicted_supersteps: float
    superstep_seconds: list[float]
    rough: bool
    # A fit on reports needs these two.
    hot_vertices: float  # that compete for the cache
    locality: float


class GraphSummary(TypedDict):
    """The graph's size and direction, under the report's JSON keys."""

    vertices: int
    edges: int
    directed: bool


class RunReport(msgspec.Struct, kw_only=True, eq=False):
    """One run of one program. Most jobs are one run."""

    program: str
    profile_key: str = msgspec.field(name="tag")
    traits: ProgramTraits
    layouts: list[LayoutStats]  # in the order of their use
    records: np.ndarray  # `PartitionMetrics` for each superstep and partition
    worker_records: np.ndarray  # `WorkerMetrics` for each superstep and worker
    supersteps: int
    converged: bool
    seconds: float
    resumed_from: int | None = None
    snapshot_count: int = msgspec.field(default=0, name="snapshots")
    snapshot_seconds: float = 0.0
    forecast: ForecastSummary | None = None

    @property
    def first_superstep(self) -> int:
        """The first superstep that has records, which is not 0 if the run resumed a checkpoint."""
        return int(self.worker_records["superstep"].min(initial=self.supersteps))

    def compute_phase_seconds(self) -> dict[str, np.ndarray]:
        """Split each superstep's wall time into the slowest worker's phases and the exchanges."""
        workers, first = self.worker_records, self.first_superstep
        count = self.supersteps + 1 - first if len(workers) else 0

        def get_maximum(name: str) -> np.ndarray:
            seconds = np.zeros(count)
            np.maximum.at(seconds, workers["superstep"] - first, workers[name])
            return seconds

        def get_sum(name: str) -> np.ndarray:
            return np.bincount(self.records["superstep"] - first, self.records[name], count)

        supersteps = workers["superstep"][workers["worker"] == 0]
        total = np.bincount(supersteps - first, get_superstep_seconds(workers), count)
        gather, reduce_and_apply = get_maximum("gather_seconds"), get_maximum("apply_seconds")
        # Workers time reduce and apply together, so the partitions' times apportion them.
        reduce_sum, apply_sum = get_sum("reduce_seconds"), get_sum("apply_seconds")
        reduce = reduce_and_apply * reduce_sum / np.maximum(reduce_sum + apply_sum, 1e-12)
        exchange = np.maximum(total - gather - reduce_and_apply, 0)
        return {
            "gather": gather,
            "reduce": reduce,
            "apply": reduce_and_apply - reduce,
            "exchange": exchange,
        }


class _StoredReport(msgspec.Struct, kw_only=True):
    """The stored keys that are not derived from others."""

    algorithm: str
    recoveries: int
    bytes_other_node: int
    seconds: dict[str, float]
    notes: list[str]
    graph: GraphSummary
    cluster: ClusterConfig = msgspec.field(name="shape")
    transport: str | None = None
    decisions: list[LayoutDecision]
    final_layout: LayoutStats | None
    runs: list[RunReport]


@dataclass(kw_only=True)
class Report:
    """The plan of a job, and its times and counts for each superstep, phase and partition.

    `report[key]` is the value of that key in the JSON form.
    """

    algorithm: str
    graph: GraphSummary
    cluster: ClusterConfig
    transport: str | None  # by which the workers exchanged data
    costs: Costs
    runs: list[RunReport] = field(default_factory=list)
    decisions: list[LayoutDecision] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    final_layout: LayoutStats | None = None  # of a job that ran no program

    @property
    def layout(self) -> LayoutStats | None:
        """The layout that the job ended on."""
        return self.runs[-1].layouts[-1] if self.runs else self.final_layout

    @property
    def partitioner(self) -> str | None:
        """The partitioner of `layout`, or None if the job needed no layout."""
        return self.layout.partitioner if self.layout else None

    @property
    def supersteps(self) -> int:
        """The supersteps of all runs, without each run's superstep 0."""
        return sum(run.supersteps for run in self.runs)

    @property
    def converged(self) -> bool:
        """Whether every run ended by itself, and not at a limit on its supersteps."""
        return all(run.converged for run in self.runs)

    @property
    def repartitions(self) -> list[LayoutDecision]:
        """The decisions that repartitioned the graph."""
        return [decision for decision in self.decisions if decision["moved"]]

    @property
    def recoveries(self) -> int:
        """How often lost workers were replaced."""
        return self.costs.recovery_count

    @property
    def bytes_other_node(self) -> int:
        """The traffic between workers on different nodes, in all stages."""
        return self.costs.bytes_other_node

    @property
    def seconds(self) -> dict[str, float]:
        """The wall time of each stage, and their "total"."""
        return self.costs.stage_seconds | {"total": sum(self.costs.stage_seconds.values())}

    @property
    def predicted_seconds(self) -> float | None:
        """The forecast of the compute stage."""
        forecasts = [run.forecast for run in self.runs if run.forecast]
        return sum(forecast["predicted_seconds"] for forecast in forecasts) if forecasts else None

    @property
    def records(self) -> np.ndarray:
        """A NumPy record for each superstep and partition of each run."""
        empty = np.empty(0, get_table_type(PartitionMetrics))
        return np.concatenate([empty, *(run.records for run in self.runs)])

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __repr__(self) -> str:
        seconds = self.seconds
        total = seconds.pop("total")
        supersteps = f"{format_count(self.supersteps, 'superstep')}, " if self.runs else ""
        lines = [f"{self.algorithm}: {supersteps}{self.cluster}"]
        if self.layout:
            summary = self.layout.summarize()
            lines.append(
                f"layout: {summary['partitioner']}, "
                f"{format_count(summary['partitions'], 'partition')}, "
                f"replication factor {summary['replication_factor']:.2f}"
            )
        if seconds["compute"]:
            lines.append(f"compute: {format_seconds(seconds['compute'])}")
            if self.predicted_seconds is not None:
                lines[-1] += f" (predicted {format_seconds(self.predicted_seconds)})"
        percentages = [
            f"{stage} {seconds[stage] / total:.0%}"
            for stage in sorted(seconds, key=seconds.__getitem__, reverse=True)
            if seconds[stage] > _MIN_SUMMARY_FRACTION * total
        ]
        lines.append(f"total: {format_seconds(total)} ({', '.join(percentages)})")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form."""
        derived = {
            "format": FORMAT,
            "version": VERSION,
            **(self.layout.summarize() if self.layout else {"partitioner": None}),
            "supersteps": self.supersteps,
            "converged": self.converged,
            "repartitions": self.repartitions,
            "predicted_seconds": self.predicted_seconds,
        }
        stored = _StoredReport(
            **{name: getattr(self, name) for name in _StoredReport.__struct_fields__}
        )
        return to_json_value(derived) | to_json_value(stored)

    def write(self, path: AnyPath) -> None:
        """Save the report as a .json file."""
        write_json(path, self.to_dict())

    @classmethod
    def read(cls, path: AnyPath) -> Self:
        """Open a report that `write` saved. Raises InputError if it is corrupt or too new."""
        stored = convert_document(read_versioned_json(path, FORMAT, VERSION), _StoredReport, path)
        for run in stored.runs:
            run.profile_key = migrate_program_key(run.profile_key)
        fields = msgspec.structs.asdict(stored)
        seconds = fields.pop("seconds")
        stage_seconds = {stage: seconds.get(stage, 0.0) for stage in STAGES}
        costs = Costs(stage_seconds, fields.pop("recoveries"), fields.pop("bytes_other_node"))  # type: ignore[arg-type]
        return cls(costs=costs, **fields)
