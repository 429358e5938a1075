"""The Ray that the library starts is closed to others, and leaves nothing behind."""

import contextlib
import ipaddress
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil
import pytest
from cluster.nodes import filter_running, kill_processes, wait_until

import pregel
from pregel.runtime.ray import private
from pregel_jit.directories import get_cache_directory

pytestmark = pytest.mark.slow

# After loading, the job reads from standard input how it should end.
JOB_SCRIPT = f"""
import os, signal, sys, time
sys.path.append({str(Path(__file__).parents[1])!r})
from internals import get_pool
import pregel

def block_fsync(worker):
    os.fsync = lambda _: time.sleep(600)

signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # as the command does
graph = pregel.load([(1, 2), (3, 2)], workers=2)
result = pregel.connected_components(graph)
assert result.to_dict() == dict.fromkeys([1, 2, 3], 1)
print(sys.modules["ray"].get_runtime_context().gcs_address, flush=True)
match input():
    case "raise":
        raise RuntimeError("the script failed")
    case "kill a worker":
        os.kill(get_pool(graph).call(lambda _: os.getpid())[0], signal.SIGKILL)
    case "block while writing":
        get_pool(graph).call(block_fsync)
result.write("components.csv")
"""
JOIN_SCRIPT = """
import sys, pregel
try:
    pregel.load([(1, 2)], address=sys.argv[1])
except pregel.ClusterError as error:
    print(error)
"""
# Starts a cluster without authentication, and joins it after a private session.
PROCESS_STATE_SCRIPT = """
import os, signal, sys
import pregel
from pregel.runtime.ray import private, session

def get_process_state():
    return signal.getsignal(signal.SIGTERM), sys.excepthook, dict(os.environ)

signal.signal(signal.SIGTERM, lambda *_: None)
os.environ["RAY_AUTH_MODE"] = "disabled"
excepthook = sys.excepthook
with private.restrict_to_loopback() as ray:
    assert not ray._private.authentication.authentication_utils.is_token_auth_enabled()
expected = get_process_state()
with pregel.load([(1, 2)], workers=1) as graph:
    assert graph.vertex_count == 2 and session.is_private()
pregel.shutdown()
assert get_process_state() == expected and sys.excepthook is excepthook
assert ray._private.ray_constants.ENABLE_RAY_CLUSTER == (sys.platform == "linux")

del os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"]
with private.restrict_to_loopback():
    from ray.cluster_utils import Cluster

    cluster = Cluster(enable_token_auth=False)
    cluster.add_node(num_cpus=1, resources={"TPU": 0}, include_dashboard=False, no_monitor=True)
    del os.environ["RAY_AUTH_MODE"]
    assert session.connect(cluster.address).cluster_resources()["CPU"] == 1
    pregel.shutdown()
"""


def create_environment(home_directory, temporary_directory):
    """Return this process's environment with these directories, and without Ray's variables."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(home_directory),
        "TMPDIR": str(temporary_directory),
        "PREGEL_CACHE_DIR": str(get_cache_directory("")),
    }


class Job:
    """JOB_SCRIPT, with a home directory, temporary directory and process group of its own."""

    def __init__(self, directory, temporary_directory):
        self.home_directory, self.output_directory = directory / "home", directory / "output"
        self.temporary_directory = temporary_directory
        self.home_directory.mkdir()
        self.output_directory.mkdir()
        self.environment = create_environment(self.home_directory, temporary_directory)
        self.process = psutil.Popen(
            [sys.executable, "-c", JOB_SCRIPT],
            cwd=self.output_directory,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.address = self.process.stdout.readline().strip()
        self.processes = [self.process, *self.process.children(recursive=True)]

    def send_command(self, command):
        print(command, file=self.process.stdin, flush=True)

    def check_exit(self, expected_status, expected_outputs=()):
        """Check the exit status, and that no process or file remains except `expected_outputs`."""
        assert self.process.wait(60) == expected_status
        if expected_status == -signal.SIGKILL:  # otherwise the job itself waits for the cleanup
            wait_until(lambda: not filter_running(self.processes))
        assert not filter_running(self.processes)
        assert [path.name for path in self.output_directory.iterdir()] == list(expected_outputs)
        assert not [*self.temporary_directory.iterdir(), *self.home_directory.iterdir()]


@pytest.fixture
def short_directory():
    """A temporary directory whose path is short enough for Unix sockets."""
    with tempfile.TemporaryDirectory(prefix="job-", dir="/tmp") as directory:
        yield Path(directory)


@pytest.fixture
def job(tmp_path, short_directory):
    job = Job(tmp_path, short_directory)
    with job.process:
        try:
            assert job.address
            yield job
        finally:
            kill_processes(job.processes)


def test_it_listens_only_on_loopback_with_a_token_and_no_api_server(job):
    hosts, commands = [], []
    for process in job.processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            commands.append(" ".join(process.cmdline()))
            connections = process.net_connections("inet")
            hosts += [c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN]
    assert len(hosts) >= 5
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert any("idle_agent.py" in command for command in commands), "test this release of Ray"

    command = [sys.executable, "-c", JOIN_SCRIPT, job.address]
    # Otherwise Ray replaces 127.0.0.1 by the machine's external address.
    environment = job.environment | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    assert "cannot authenticate" in subprocess.check_output(command, env=environment, text=True)
    job.send_command("kill a worker")
    job.check_exit(0, ["components.csv"])
    assert not job.process.stdout.read()  # Ray's notice of the death goes to standard error


def test_an_exception_leaves_nothing(job):
    job.send_command("raise")
    job.check_exit(1)


def test_a_killed_driver_leaves_nothing(job):
    job.process.kill()
    job.check_exit(-signal.SIGKILL)


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)]
)
def test_a_signal_while_writing_leaves_nothing(job, signal_number, expected_status):
    job.send_command("block while writing")
    wait_until(lambda: any(path.stat().st_size for path in job.output_directory.iterdir()))
    os.killpg(job.process.pid, signal_number)  # as a terminal and `timeout` send them
    job.check_exit(expected_status)


def test_it_ignores_and_restores_the_settings_of_an_enclosing_ray_job(tmp_path, short_directory):
    job_config = {"runtime_env": {"working_dir": "gcs://_ray_pkg_0123456789abcdef.zip"}}
    environment = create_environment(tmp_path, short_directory)
    environment["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(job_config)
    subprocess.run([sys.executable, "-c", PROCESS_STATE_SCRIPT], env=environment, check=True)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_workers_encrypt_their_connections_if_ray_uses_tls(tmp_path, short_directory):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=ray -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    environment = create_environment(tmp_path, short_directory) | {
        "RAY_USE_TLS": "1",
        "RAY_TLS_SERVER_KEY": str(key),
        "RAY_TLS_SERVER_CERT": str(certificate),
        "RAY_TLS_CA_CERT": str(certificate),
    }
    script = """
import zmq
from pregel.runtime.pool import open_pool

def gather_mechanisms(context):
    return context.communicator.all_gather(context.communicator.transport._receiver.mechanism)

pool = open_pool(lambda context: context, workers=2, threads=1, address=None)
assert pool.call(gather_mechanisms) == [[zmq.CURVE] * 2] * 2
"""
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)


@pytest.mark.parametrize(
    "change_ray",
    [
        lambda patch: patch.delattr("ray._private.node.Node.start_api_server"),
        lambda patch: patch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER"),
        lambda patch: patch.setattr("ray.util.get_node_ip_address", lambda: "192.0.2.1"),
    ],
    ids=["no API server method", "no loopback constant", "constant is ignored"],
)
def test_a_ray_that_cannot_be_restricted_is_not_started(monkeypatch, change_ray):
    monkeypatch.setattr("ray.init", init := mock.Mock())
    change_ray(monkeypatch)
    with pytest.raises(pregel.ClusterError, match="to loopback"), private.run_private_ray():
        pass
    init.assert_not_called()


def test_a_failed_start_raises_cluster_error(monkeypatch):
    monkeypatch.setattr("ray.init", mock.Mock(side_effect=Exception("the node timed out")))
    with (
        pytest.raises(pregel.ClusterError, match=r"timed out.*workers=0"),
        private.run_private_ray(),
    ):
        pass


def test_a_run_in_process_never_imports_ray(tmp_path):
    script = """
import sys, pregel
with pregel.load([(1, 2)], checkpoint="saved") as graph:
    pregel.pagerank(graph).write("ranks.parquet")
pregel.shutdown()
assert not {"ray", "zmq"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
