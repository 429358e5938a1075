"""Reads the CPU and memory limits of this process's control groups, in versions 1 and 2.

A limit applies to a cgroup and all its descendants, so every visible ancestor is read. That covers
containers, Kubernetes pods, systemd units and Slurm jobs.
"""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROCESS_DIRECTORY = Path("/proc/self")


class MemoryLimit(NamedTuple):
    """The limit of one cgroup, and the part of its usage that the kernel cannot reclaim."""

    limit_bytes: int
    used_bytes: int


def read_cpu_quotas() -> Iterator[float]:
    """Yield the quota, in CPUs, of each cgroup that has one."""
    for directory, version in _find_cgroups(PROCESS_DIRECTORY, "cpu"):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with contextlib.suppress(OSError, ValueError):  # an unlimited quota is "max" or -1
            fields = " ".join((directory / name).read_text() for name in names).split()
            quota, period = map(int, fields)
            if quota > 0:
                yield quota / period


def read_memory_limits() -> Iterator[MemoryLimit]:
    """Yield the memory limit of each cgroup that has one. Page cache does not count as used."""
    for directory, version in _find_cgroups(PROCESS_DIRECTORY, "memory"):
        limit_file = "memory.max" if version == 2 else "memory.limit_in_bytes"
        counters = ("anon", "shmem") if version == 2 else ("total_rss", "total_shmem")
        with contextlib.suppress(OSError, ValueError):  # no limit is "max", or nearly 2**63
            limit_bytes = int((directory / limit_file).read_text())
            if limit_bytes < 1 << 62:
                usage = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield MemoryLimit(limit_bytes, sum(int(usage.get(name, 0)) for name in counters))


@functools.cache
def _find_cgroups(process_directory: Path, controller: str) -> list[tuple[Path, int]]:
    """Return the directory and version of the process's cgroup and of each of its ancestors."""
    try:
        memberships = (process_directory / "cgroup").read_text().splitlines()
        mounts = (process_directory / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:  # not Linux
        return []
    paths = {
        name: PurePosixPath(path)
        for _, names, path in (line.split(":", 2) for line in memberships)
        for name in names.split(",")
    }
    version = 1 if controller in paths else 2
    path = paths.get(controller if version == 1 else "", PurePosixPath("/"))
    for mount in mounts:
        _, _, _, root, mount_point, *_, filesystem, _, options = mount.split(" ")
        is_version_1 = filesystem == "cgroup" and controller in options.split(",")
        if is_version_1 if version == 1 else filesystem == "cgroup2":
            # A container mounts its own cgroup as the root of the hierarchy.
            relative = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            return [(Path(mount_point, part), version) for part in (relative, *relative.parents)]
    return []
