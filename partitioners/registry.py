"""Resolves a name, an object, a class or a function to a partitioner."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from partitioners.dbh import DegreeBasedHashing
from partitioners.errors import PartitionerError
from partitioners.graphx import CanonicalRandom, OneDimensional, Random, TwoDimensional
from partitioners.greedy import Greedy
from partitioners.hdrf import HighDegreeReplicatedFirst
from partitioners.hybrid import Hybrid
from partitioners.ne import NeighbourExpansion
from partitioners.protocol import Edges, Partitioner, is_stateless
from partitioners.ranges import Range

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

type PartitionerLike = str | Partitioner | Callable[..., Any]

_BUILT_INS: list[Partitioner] = [
    Random(),
    CanonicalRandom(),
    OneDimensional(),
    TwoDimensional(),
    DegreeBasedHashing(),
    Hybrid(),
    Greedy(),
    HighDegreeReplicatedFirst(),
    NeighbourExpansion(),
    Range(),
]
_BUILT_INS_BY_NAME = {partitioner.name: partitioner for partitioner in _BUILT_INS}


def names() -> list[str]:
    """Return the built-in names, `rule`, and the names that installed packages register."""
    return list(dict.fromkeys([*_BUILT_INS_BY_NAME, "rule", *sorted(_get_entry_points().names)]))


def get_built_in(name: str) -> Partitioner | None:
    """Return the built-in partitioner `name` with its default parameters, if there is one."""
    return _BUILT_INS_BY_NAME.get(name)


def resolve(partitioner: PartitionerLike) -> Partitioner:
    """Return the partitioner for a name, object, class or `f(src_keys, dst_keys, partitions)`.

    The result keeps the argument's `stateless` attribute, if it has one.
    """
    if not isinstance(partitioner, str):
        name = getattr(partitioner, "__name__", type(partitioner).__name__)
        return _as_partitioner(partitioner, name)
    if partitioner in ("rule", "auto"):
        raise PartitionerError(
            f"partitioner='{partitioner}' depends on the job: pass it to pregel.load, "
            "or pass the name that choose_by_rule returns"
        )
    return _BUILT_INS_BY_NAME.get(partitioner) or _load_entry_point(partitioner)


@dataclass(frozen=True)
class _FunctionPartitioner:
    name: str
    function: Callable[..., Any]
    stateless: bool

    def assign(self, edges: Edges, partitions: int) -> np.ndarray:
        return self.function(edges.keys[edges.src], edges.keys[edges.dst], partitions)


def _as_partitioner(candidate: Any, name: str) -> Partitioner:
    if isinstance(candidate, type):
        try:
            candidate = candidate()
        except TypeError as error:
            raise PartitionerError(f"pass an instance of the class {name}: {error}") from error
    if callable(getattr(candidate, "assign", None)):
        if not isinstance(getattr(candidate, "name", None), str):
            raise PartitionerError(f"the partitioner {name} needs a `name` attribute of type str")
        return candidate
    if callable(candidate):
        return _FunctionPartitioner(name, candidate, is_stateless(candidate))
    raise PartitionerError(
        "partitioner must be a name, a function f(src_keys, dst_keys, partitions) or an object "
        f"with assign(edges, partitions), not {type(candidate).__name__}"
    )


def _get_entry_points() -> EntryPoints:
    from importlib.metadata import entry_points  # slow to import

    return entry_points(group="pregel.partitioners")


def _load_entry_point(name: str) -> Partitioner:
    entry_points = _get_entry_points()
    if name not in entry_points.names:
        matches = difflib.get_close_matches(name.lower(), known_names := names(), n=1)
        hint = f"did you mean '{matches[0]}'?" if matches else f"use {', '.join(known_names)}"
        raise PartitionerError(f"there is no partitioner {name!r}: {hint}")
    try:
        candidate = entry_points[name].load()
    except Exception as error:
        raise PartitionerError(
            f"the partitioner '{name}' cannot be loaded from {entry_points[name].value}: {error!r}"
        ) from error
    return _as_partitioner(candidate, name)
