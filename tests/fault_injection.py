"""Kills workers and stops the driver at chosen points of a job."""

import contextlib
import functools
import itertools
import os
import pkgutil
import signal
from unittest import mock

import pytest
from internals import get_communicator, get_pool

from pregel.driver import cluster, coordinator

EXECUTOR = "pregel.worker.partition_executor.PartitionExecutor"


def kill_own_process():
    os.kill(os.getpid(), signal.SIGKILL)


def _patch_worker(target, skipped_call_count, rank, fault, worker):
    if get_communicator(worker).rank == rank:
        owner_name, _, name = target.rpartition(".")
        owner, call_indices = pkgutil.resolve_name(owner_name), itertools.count()
        original = getattr(owner, name)

        @functools.wraps(original)
        def call_with_fault(*arguments, **keywords):
            if next(call_indices) == skipped_call_count:
                fault()
            return original(*arguments, **keywords)

        setattr(owner, name, call_with_fault)


def inject_fault(graph, target, *, skip=0, rank=1, fault=kill_own_process):
    """Make worker `rank` run `fault` in the dotted function `target`, after `skip` calls of it."""
    get_pool(graph).call(functools.partial(_patch_worker, target, skip, rank, fault))


@contextlib.contextmanager
def inject_fault_in_new_pools(target, *, pool_count=1, skip=0, rank=1):
    """Like `inject_fault`, for the next `pool_count` pools. Yield a list of all that start."""
    pools, open_pool = [], cluster.open_pool

    def open_faulty_pool(*arguments, **keywords):
        pools.append(pool := open_pool(*arguments, **keywords))
        if len(pools) <= pool_count:
            pool.call(functools.partial(_patch_worker, target, skip, rank, kill_own_process))
        return pool

    with mock.patch.object(cluster, "open_pool", open_faulty_pool):
        yield pools


def kill_idle_worker(graph, rank=1):
    os.kill(get_pool(graph).call(lambda _: os.getpid())[rank], signal.SIGKILL)


def snapshot_every_superstep():
    """Return a context manager in which a run pauses and saves after each superstep."""
    return mock.patch.multiple(
        coordinator, SLICE_SECONDS=0, MIN_SNAPSHOT_INTERVAL_SECONDS=0, SNAPSHOT_TIME_FRACTION=1e9
    )


@contextlib.contextmanager
def call_after_superstep(superstep, action):
    """Save every superstep, and run `action` on the driver once `superstep` is saved."""
    record_snapshot, pending_actions = cluster.Cluster.record_snapshot, [action]

    def record_and_act(self, saved_superstep):
        record_snapshot(self, saved_superstep)
        if saved_superstep >= superstep and pending_actions:
            pending_actions.pop()()

    with (
        snapshot_every_superstep(),
        mock.patch.object(cluster.Cluster, "record_snapshot", record_and_act),
    ):
        yield


class DriverStopped(BaseException):
    """Stands for the end of the driver's process."""


@contextlib.contextmanager
def stop_after_superstep(superstep):
    """Abort the run in the block once `superstep` is saved."""

    def stop_driver():
        raise DriverStopped

    with call_after_superstep(superstep, stop_driver), pytest.raises(DriverStopped):
        yield
