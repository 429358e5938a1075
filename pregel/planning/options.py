"""The user's settings for the planner."""

from dataclasses import dataclass
from typing import Literal, Self

import partitioners
from partitioners import Partitioner, PartitionerLike
from pregel.errors import InputError
from pregel.io.paths import AnyPath
from pregel.planning.profile import Profile

# greedy and canonical-random are omitted: hdrf and random partition as well, in the same time.
DEFAULT_CANDIDATES = ("dbh", "range", "1d", "hybrid", "2d", "random", "hdrf", "ne")


@dataclass(frozen=True)
class PlannerOptions:
    fixed_partitioner: Partitioner | Literal["rule"] | None  # None to choose among `candidates`
    candidates: tuple[Partitioner, ...]
    partition_count: int | None
    repartition: bool | None
    profile: Profile | None

    @classmethod
    def build(
        cls,
        partitioner: PartitionerLike | list[PartitionerLike],
        partitions: int | None,
        repartition: bool | None,
        profile: Profile | AnyPath | None,
    ) -> Self:
        """Validate and resolve these arguments of `pregel.load`."""
        listed: list[PartitionerLike] = ["auto"]
        fixed: Partitioner | Literal["rule"] | None = None
        if isinstance(partitioner, list | tuple):
            listed = list(partitioner)
        elif partitioner != "auto":
            fixed = "rule" if partitioner == "rule" else resolve_partitioner(partitioner)
        if not listed:
            raise InputError('partitioner=[] is empty; list at least one partitioner, or "auto"')
        names = [c for item in listed for c in (DEFAULT_CANDIDATES if item == "auto" else [item])]
        if profile is not None and not isinstance(profile, Profile):
            profile = Profile.read(profile)
        return cls(fixed, tuple(map(resolve_partitioner, names)), partitions, repartition, profile)


def resolve_partitioner(partitioner: PartitionerLike) -> Partitioner:
    """Return `partitioners.resolve(partitioner)`, but raise its error as an InputError."""
    try:
        return partitioners.resolve(partitioner)
    except partitioners.PartitionerError as error:
        raise InputError(str(error)) from None
