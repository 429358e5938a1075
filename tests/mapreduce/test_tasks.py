import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from pregel.errors import ClusterError, MemoryLimitError, ProgramError, WorkerLostError
from pregel.mapreduce import SimilarityJob, join, matmul, similarity_join
from pregel.runtime import cgroups
from pregel.runtime.ray import session, tasks
from pregel.runtime.resources import get_cpu_count


@pytest.mark.slow
def test_in_process_jobs_do_not_import_ray():
    script = """
import sys
from pregel import mapreduce
assert len(mapreduce.join({"k": [1]}, {"k": [1]}, on="k")) == 1
assert len(mapreduce.similarity_join([[1], [2]], 0.5)) == 1
assert mapreduce.matmul([[2]], [[3]]).matrix == 6
assert not {"ray", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_concurrent_reducers_use_one_blas_thread_each(workers):
    def get_blas_thread_count(left, right):
        pools = [pool for pool in threadpool_info() if "numpy" in pool["filepath"]]
        return np.full((len(left), len(right)), max(pool["num_threads"] for pool in pools))

    before = threadpool_info()
    x = np.ones((2 * get_cpu_count(), 1))
    result = similarity_join(x, 0, metric=get_blas_thread_count, workers=workers)
    assert set(result.to_arrow()["weight"].to_pylist()) == {1}
    assert threadpool_info()[: len(before)] == before


@pytest.mark.slow
def test_crashed_task_is_retried_and_counted_once(tmp_path):
    marker, calls = tmp_path / "crashed", []

    def crash_once(left, right):
        calls.append(None)
        if len(calls) == 3 and not marker.exists():  # after some output was sent
            marker.touch()
            os._exit(1)
        return np.ones((len(left), len(right)))

    result = similarity_join(np.ones((600, 1)), 0, metric=crash_once, groups=6, workers=1)
    assert marker.exists()
    assert len(result) == 600 * 599 // 2
    assert result.cost.stages == result.plan.stages


@pytest.mark.slow
def test_task_that_always_crashes_raises():
    with pytest.raises(WorkerLostError, match=r"was lost.*decrease memory or workers"):
        similarity_join([[1], [2]], 0, metric=lambda *_: os._exit(1), workers=1)


@pytest.mark.slow
def test_unpicklable_metric_raises():
    lock = threading.Lock()
    with pytest.raises(ProgramError, match="cannot be sent to workers"):
        similarity_join([[1], [2]], 0, metric=lambda *_: lock, workers=1)


@pytest.mark.slow
def test_shared_cluster_without_free_cpus_times_out(monkeypatch):
    ray = session.connect()
    monkeypatch.setattr(session, "is_private", lambda: False)
    assert len(similarity_join([[1], [2]], 0, workers=64)) == 1
    monkeypatch.setattr(tasks, "_TIMEOUT_SECONDS", 0.3)
    all_cpus = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    try:
        assert all_cpus.wait(30)
        with pytest.raises(ClusterError, match="no CPU of the Ray cluster became available"):
            similarity_join([[1], [2]], 0, workers=1)
    finally:
        ray.util.remove_placement_group(all_cpus)


def test_all_tasks_run_on_a_single_core(monkeypatch):
    monkeypatch.setattr(cgroups, "read_cpu_quotas", lambda: [1.0])
    assert len(similarity_join(np.ones((60, 1)), 0, groups=6)) == 60 * 59 // 2
    assert len(join({"k": [7] * 200}, {"k": [7] * 200}, on="k", memory="10kB")) == 200 * 200
    a = np.arange(36.0).reshape(6, 6)
    for method in ("1d", "2d"):
        np.testing.assert_array_equal(matmul(a, a, method=method, groups=3).matrix, a @ a)


def test_default_limits_follow_the_cgroup(monkeypatch):
    monkeypatch.setattr(cgroups, "read_cpu_quotas", lambda: [1.0])
    monkeypatch.setattr(cgroups, "read_memory_limits", lambda: [(10**6, 0)])
    explanation = SimilarityJob(np.ones((60, 1)), 0).explanation
    assert (explanation.memory, explanation.plan.reducers) == (500_000, 1)
    with pytest.raises(MemoryLimitError, match="would need 8 MB in this process, and 1 MB is free"):
        matmul(np.ones((1000, 1)), np.ones((1, 1000)))
