"""The CPUs and memory that this process may use, within its container or its Ray task."""

import math
import os

from pregel.runtime import cgroups
from pregel.runtime.ray.state import get_task_cpu_count


def get_cpu_count() -> int:
    """Return the minimum of the CPU affinity, the cgroup quotas and the enclosing Ray task's CPUs.

    A fractional quota is rounded up, so the result is at least 1.
    """
    limits = [os.process_cpu_count() or 1, *map(math.ceil, cgroups.read_cpu_quotas())]
    return min(*limits, get_task_cpu_count() or limits[0])


def get_free_memory() -> int:
    """Return the bytes that can still be allocated, on this machine and under its cgroup limits."""
    import psutil

    remaining = (limit - used for limit, used in cgroups.read_memory_limits())
    return max(0, min([psutil.virtual_memory().available, *remaining]))


def get_total_memory() -> int:
    """Return this machine's memory in bytes, or the lowest cgroup limit if that is less."""
    import psutil

    limits = (limit for limit, _ in cgroups.read_memory_limits())
    return min([psutil.virtual_memory().total, *limits])
