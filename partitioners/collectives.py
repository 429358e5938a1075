"""Collective operations of the cooperative partitioners. Every worker must call them."""

from partitioners.errors import PartitionerMemoryError
from partitioners.protocol import Team


def all_gather[T](team: Team, value: T) -> list[T]:
    """Return every worker's `value`, in rank order."""
    return team.exchange([value] * team.size)


def require_memory(team: Team, name: str, required_bytes: int, memory: int | None) -> None:
    """Raise the same PartitionerMemoryError on every worker if any exceeds its `memory`."""
    shortage = (required_bytes, memory) if memory is not None and required_bytes > memory else None
    if shortages := list(filter(None, all_gather(team, shortage))):
        required_bytes, limit = max(shortages)
        raise PartitionerMemoryError(
            f"the partitioner '{name}' needs {required_bytes:,} bytes on a worker that may use "
            f"{limit:,}: increase memory, add workers or use partitioner='dbh'"
        )
