"""The model's constants, in seconds. The defaults were measured on two Arm Cortex-A78 cores."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from costmodel.traits import ProgramKind


def _declare(default: float, unit: str, group: str = "") -> Any:
    """Declare a constant in seconds per `unit`. A finished run rescales each `group` as a whole."""
    return field(default=default, metadata={"unit": unit, "group": group})


@dataclass(frozen=True, kw_only=True)
class Constants:
    @classmethod
    def get_names(cls, *groups: str) -> list[str]:
        """Return the names of the constants in `groups`, or of all constants."""
        return [f.name for f in fields(cls) if not groups or f.metadata["group"] in groups]

    @classmethod
    def get_unit(cls, name: str) -> str:
        return next(f.metadata["unit"] for f in fields(cls) if f.name == name)

    @classmethod
    def build_zero(cls, **nonzero: float) -> Self:
        """Return constants that are zero, except for those in `nonzero`."""
        return cls(**dict.fromkeys(cls.get_names(), 0.0) | nonzero)

    def scale(self, factor: float, *groups: str) -> Self:
        """Return a copy with the constants in `groups`, or all of them, multiplied by `factor`."""
        return replace(self, **{n: factor * getattr(self, n) for n in self.get_names(*groups)})


@dataclass(frozen=True, kw_only=True)
class SystemCosts(Constants):
    """The constants of the machines and the engine, which are fitted by regression."""

    alpha1: float = _declare(4e-6, "apply phase", "phase")
    alpha2: float = _declare(11e-6, "gather phase", "phase")
    alpha3: float = _declare(0.2e-6, "reduce phase", "phase")
    beta_r: float = _declare(0.35e-9, "byte read", "phase")
    beta_w: float = _declare(0.1e-9, "byte written", "phase")
    gamma: float = _declare(0.3e-9, "message read", "phase")
    batch: float = _declare(2.1e-6, "message batch", "phase")
    indexed_item: float = _declare(1.5e-9, "item written to a sparse batch", "phase")
    scan_miss: float = _declare(0.35e-9, "edge of a dense scan, times miss rate", "phase")

    call: float = _declare(0.15e-3, "call from the driver", "overhead")
    dispatch: float = _declare(7e-6, "partition and superstep", "overhead")
    thread_wakeup: float = _declare(70e-6, "phase that runs on threads", "overhead")
    latency: float = _declare(120e-6, "network message", "overhead")
    first_byte: float = _declare(0.9e-9, "byte in a message's first 256 KiB", "overhead")
    copy_byte: float = _declare(0.45e-9, "byte sent to another worker", "overhead")
    link_byte: float = _declare(8e-9, "byte sent to another node", "link")
    link_burst: float = _declare(1e-3, "superstep, saved up by an idle link", "burst")

    stage: float = _declare(1e-3, "stage, before any work", "layout")
    shuffle_edge: float = _declare(14e-9, "edge sent to its partition", "layout")
    tile_edge: float = _declare(5e-9, "edge tiled", "layout")
    number_vertex: float = _declare(11e-9, "vertex or replica numbered", "layout")
    build_miss: float = _declare(5.7e-9, "random access, times cache pressure", "layout")

    load_edge: float = _declare(23e-9, "edge loaded", "job")
    write_value: float = _declare(14e-9, "value written", "job")
    start: float = _declare(1.5, "start of Ray and its workers", "job")


@dataclass(frozen=True, kw_only=True)
class ProgramCosts(Constants):
    """The costs of one program's kernels on one graph, which a trial or a run measures."""

    start: float = _declare(2.5e-9, "vertex started", "apply")
    apply: float = _declare(2.5e-9, "vertex applied", "apply")
    route_update: float = _declare(3e-9, "master routed to its mirrors", "apply")
    dense_send: float = _declare(0.57e-9, "edge of a dense scan", "gather")
    sparse_send: float = _declare(5e-9, "edge of a sparse scan", "gather")
    pull_send: float = _declare(2e-9, "edge or receiver of a pull scan", "gather")
    contract: float = _declare(1.6e-9, "edge contracted", "gather")
    sweep: float = _declare(0.2e-9, "replica of a dense or pull scan", "gather")
    merge: float = _declare(0.1e-9, "message combined in its partition", "gather")
    receive: float = _declare(0.2e-9, "replica with a message", "gather")
    route_message: float = _declare(2e-9, "receiver routed to its master", "gather")
    direct: float = _declare(15e-9, "direct message or request", "gather")
    reduce: float = _declare(0.8e-9, "message combined at its master", "reduce")


# For a program of each kind that has not been measured.
DEFAULT_PROGRAM_COSTS: dict[ProgramKind, ProgramCosts] = {
    "dense": ProgramCosts(),
    "frontier": ProgramCosts(dense_send=1.4e-9, merge=1.6e-9, start=1.5e-9, receive=11e-9),
    "monotone": ProgramCosts(sweep=1.5e-9, merge=12e-9, receive=2e-9, route_message=6e-9),
    "contracting": ProgramCosts(merge=0.6e-9, start=1.7e-9, receive=0.4e-9, direct=3e-9),
    "collecting": ProgramCosts(dense_send=5e-9, merge=3e-9, receive=30e-9),
}
# The time in each partitioner, in seconds of one thread per edge.
DEFAULT_ASSIGNMENT_COSTS = {
    "random": 3e-9, "canonical-random": 4e-9, "1d": 3e-9, "2d": 5e-9, "dbh": 4e-9,
    "hybrid": 4e-9, "range": 2e-9, "greedy": 45e-9, "hdrf": 55e-9, "ne": 370e-9,
}  # fmt: skip
