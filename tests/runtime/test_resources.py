"""CPU and memory limits, read from replicas of the files that the kernel provides."""

import os
from unittest import mock

import pytest

import pregel
from pregel.runtime import cgroups, resources

MEGABYTE = 1_000_000
UNLIMITED = "9223372036854771712"
V1_MOUNTS = (
    "39 38 0:35 {root} {base}/cpu,cpuacct rw master:1 - cgroup cgroup rw,cpu,cpuacct\n"
    "42 38 0:38 {root} {base}/memory rw - cgroup cgroup rw,memory\n"
    "48 38 0:44 / {base}/unified rw - cgroup2 cgroup2 rw\n"
)
V1_MEMBERSHIPS = "4:memory:/pod/job\n1:cpu,cpuacct:/pod/job\n0::/\n"
V2_MOUNTS = "29 23 0:26 / {base} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def create_v1_files(directory):
    return {
        f"cpu,cpuacct/{directory}/cpu.cfs_quota_us": "250000",
        f"cpu,cpuacct/{directory}/cpu.cfs_period_us": "100000",
        f"memory/{directory}/memory.limit_in_bytes": "5000000",
        f"memory/{directory}/memory.stat": "total_cache 9\ntotal_rss 2000000\ntotal_shmem 1000000",
    }


def create_v2_files(directory):
    return {
        f"{directory}/cpu.max": "250000 100000",
        f"{directory}/memory.max": "5000000",
        f"{directory}/memory.stat": "anon 2000000\nfile 9\nshmem 1000000",
    }


V1_UNLIMITED = {
    "cpu,cpuacct/pod/job/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/pod/job/cpu.cfs_period_us": "100000",
    "memory/pod/job/memory.limit_in_bytes": UNLIMITED,
}
V2_UNLIMITED = {"pod/job/cpu.max": "max 100000", "pod/job/memory.max": "max"}
HIERARCHIES = {
    "v1 container": (V1_MEMBERSHIPS, V1_MOUNTS, "/pod/job", create_v1_files(".")),
    "v1 ancestor": (V1_MEMBERSHIPS, V1_MOUNTS, "/", create_v1_files("pod") | V1_UNLIMITED),
    "v2 container": ("0::/\n", V2_MOUNTS, "/", create_v2_files(".")),
    "v2 ancestor": ("0::/pod/job\n", V2_MOUNTS, "/", create_v2_files("pod") | V2_UNLIMITED),
}


@pytest.fixture
def install_cgroups(tmp_path, monkeypatch):
    """Return a function that puts this process in the given cgroups, on a host with 64 CPUs."""

    def install(memberships, mounts, root, files):
        mountinfo = mounts.format(base=tmp_path, root=root)
        for name, text in (files | {"cgroup": memberships, "mountinfo": mountinfo}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    return install


@pytest.mark.parametrize("hierarchy", HIERARCHIES)
def test_cgroup_limits_bound_cpus_and_memory(install_cgroups, hierarchy):
    install_cgroups(*HIERARCHIES[hierarchy])
    assert resources.get_cpu_count() == 3
    assert resources.get_total_memory() == 5 * MEGABYTE
    assert resources.get_free_memory() == 2 * MEGABYTE


@pytest.mark.parametrize(
    "hierarchy",
    [
        (V1_MEMBERSHIPS, V1_MOUNTS, "/", V1_UNLIMITED),
        ("0::/pod/job\n", V2_MOUNTS, "/", V2_UNLIMITED),
        None,
    ],
    ids=["v1", "v2", "no cgroups"],
)
def test_host_resources_apply_without_limits(install_cgroups, hierarchy):
    if hierarchy:
        install_cgroups(*hierarchy)
    with mock.patch("psutil.virtual_memory", return_value=mock.Mock(total=9, available=7)):
        assert (resources.get_total_memory(), resources.get_free_memory()) == (9, 7)
    assert resources.get_cpu_count() == 64


def test_load_raises_if_the_graph_exceeds_a_cgroup_v1_limit(install_cgroups):
    install_cgroups(*HIERARCHIES["v1 container"])
    with pytest.raises(pregel.MemoryLimitError):
        pregel.load([(index, index + 1) for index in range(300_000)])
