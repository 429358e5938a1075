"""A job's cores and memory, and the errors for a job that exceeds them."""

import contextlib
from collections.abc import Iterator

from costmodel.mapreduce.plans import ReducerTooLargeError, TooManyReducersError
from pregel.errors import InputError, MemoryLimitError
from pregel.runtime.ray.session import should_use_ray
from pregel.runtime.ray.tasks import RayTaskRunner
from pregel.runtime.resources import get_cpu_count, get_free_memory, get_total_memory
from pregel.runtime.tasks import TaskRunner, ThreadTaskRunner
from pregel.units import format_bytes, parse_bytes
from pregel.validation import check_count

MAX_REDUCERS = 1_000_000  # each has tens of microseconds of overhead


class Resources:
    """A job's validated `workers`, `memory` (bytes per reducer) and `address` options."""

    def __init__(self, workers: int | None, memory: int | str | None, address: str | None) -> None:
        self._workers, self._address = check_count("workers", workers, int(bool(address))), address
        default_memory = get_total_memory() // (2 * get_cpu_count())
        self.memory = default_memory if memory is None else parse_bytes(memory)

    @property
    def uses_ray(self) -> bool:
        return should_use_ray(self._workers, self._address)

    def get_core_count(self) -> int:
        """Return the number of concurrent tasks. Does not connect to Ray if `workers` is given."""
        return self._workers or self.create_runner().core_count

    def create_runner(self) -> TaskRunner:
        """Return a runner of tasks on Ray, or on threads of this process."""
        return RayTaskRunner(self._workers, self._address) if self.uses_ray else ThreadTaskRunner()


def require_memory(subject: str, nbytes: float, remedy: str, free_bytes: int | None = None) -> None:
    """Raise MemoryLimitError if `nbytes` exceeds `free_bytes`, by default the free memory."""
    free_bytes = get_free_memory() if free_bytes is None else free_bytes
    if nbytes > free_bytes:
        raise MemoryLimitError(
            f"{subject} would need {format_bytes(nbytes)} in this process, "
            f"and {format_bytes(free_bytes)} is free; {remedy}"
        )


@contextlib.contextmanager
def translate_planning_errors(memory: float, groups: int | None = None) -> Iterator[None]:
    """Convert the cost model's exceptions to errors that name the option to change."""
    try:
        yield
    except ReducerTooLargeError as error:
        subject = "the smallest reducer" if groups is None else f"with groups={groups}, a reducer"
        raise MemoryLimitError(
            f"{subject} needs {format_bytes(error.required_bytes)}, and memory is "
            f"{format_bytes(memory)}; increase memory{'' if groups is None else ' or groups'}"
        ) from None
    except TooManyReducersError as error:
        excess = f"{error.reducer_count:,} reducers, and the limit is {MAX_REDUCERS:,}"
        if groups is not None:
            raise InputError(f"groups={groups} gives {excess}; decrease groups") from None
        raise MemoryLimitError(
            f"memory={format_bytes(memory)} requires at least {excess}; increase memory"
        ) from None
