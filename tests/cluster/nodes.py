"""A real Ray cluster on loopback, whose driver is a process other than pytest's.

A process can be in only one Ray session, and the rest of the suite shares a private one.
"""

import contextlib
import multiprocessing
import os
import pickle
import secrets
import shutil
import sys
import tempfile
import time
import traceback

import psutil

import pregel
from pregel.runtime.ray.private import SYSTEM_CONFIG, restrict_to_loopback
from pregel.runtime.ray.state import get_session_id

TEST_TIMEOUT_SECONDS = 150  # only a hang takes this long, even if every kernel must be compiled
RAY_CONFIG = SYSTEM_CONFIG | {
    # A node that refuses connections is declared dead in about a second, instead of fifteen.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 200,
}


def wait_until(condition, timeout=60):
    """Return the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)
    return result


def filter_running(processes):
    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_running, processes))


def kill_processes(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Cluster:
    """Two nodes with one CPU each."""

    def __init__(self):
        with restrict_to_loopback():
            from ray.cluster_utils import Cluster as RayCluster

        self._cluster = RayCluster()
        self._shared_graph = self._shared_session_id = None
        self.add_node(include_dashboard=False, no_monitor=True, _system_config=RAY_CONFIG)
        self.add_node()
        self.address = self._cluster.address

    def add_node(self, **options):
        with restrict_to_loopback():
            return self._cluster.add_node(num_cpus=1, resources={"TPU": 0}, **options)

    def remove_node(self, node):
        """Shut `node` down gracefully."""
        self._cluster.remove_node(node)

    def kill_node(self, node):
        """Send SIGKILL to all processes of `node`, so that Ray is not notified."""
        self._cluster.worker_nodes.remove(node)
        for _, started in node.live_processes():
            process = psutil.Process(started.pid)
            kill_processes([process, *process.children(recursive=True)])

    def load(self, source, **options):
        """Load with edges on every worker. The planner would put a small graph on only one."""
        return pregel.load(source, address=self.address, **{"partitioner": "dbh"} | options)

    def get_shared_graph(self, source):
        """Return the graph that an earlier test loaded in this session, or else load `source`."""
        if self._shared_graph is None or self._shared_session_id != get_session_id():
            self._shared_graph = self.load(source)
            self._shared_session_id = get_session_id()
        return self._shared_graph


class DriverProcess:
    """Starts a cluster, and runs test functions as its driver."""

    def __init__(self):
        self._directory = tempfile.mkdtemp(prefix="nodes-", dir="/tmp")  # short, for sockets
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_serve_tests, args=(child_pipe, self._directory))
        self._process.start()
        child_pipe.close()

    def run_test(self, test, arguments):
        """Return the traceback if `test` fails, or else None."""
        with restrict_to_loopback():
            from ray import cloudpickle  # Ray's copy keeps file names in tracebacks

        cloudpickle.register_pickle_by_value(module := sys.modules[test.__module__])
        try:
            self._pipe.send_bytes(cloudpickle.dumps((test, arguments)))
        finally:
            cloudpickle.unregister_pickle_by_value(module)
        return self._pipe.recv() if self._pipe.poll(TEST_TIMEOUT_SECONDS) else "the test timed out"

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            driver = psutil.Process(self._process.pid)
            kill_processes(processes := [driver, *driver.children(recursive=True)])
            wait_until(lambda: not filter_running(processes))
        self._process.join()
        shutil.rmtree(self._directory, ignore_errors=True)


def _serve_tests(pipe, directory):
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_TMPDIR=directory,
    )
    cluster = Cluster()
    while True:
        test, arguments = pickle.loads(pipe.recv_bytes())
        try:
            test(cluster=cluster, **arguments)
        except BaseException:
            pipe.send(traceback.format_exc())
        else:
            pipe.send(None)
