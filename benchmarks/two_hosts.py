"""Runs a command on a Ray cluster of two or more hosts that rate-limited links join.

    python benchmarks/two_hosts.py [--rate 1gbit] [--hosts 2] [--firewall] -- COMMAND...

Each host is a network namespace with one core and no route to anything but the other hosts. The
command runs on the head host, with the cluster's address in PREGEL_ADDRESS, the link's device in
PREGEL_LINK and its rate in PREGEL_LINK_RATE. Its exit status is passed on. Needs Linux, root,
iproute2 and two cores.
"""

import argparse
import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DEVICE = "link0"
GCS_PORT = 6379
EPHEMERAL_PORTS = "32768-60999"
START_TIMEOUT_SECONDS = 120
TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# `ray start`, but without the API server, which probes cloud metadata addresses.
START_NODE_SCRIPT = """
import sys
from pregel.runtime.ray.private import restrict_to_loopback

with restrict_to_loopback():
    from ray._private import ray_constants
    from ray.scripts.scripts import start

    ray_constants.ENABLE_RAY_CLUSTER = True  # the namespace confines it instead
    start.main(sys.argv[1:])
"""


@dataclass(frozen=True)
class Host:
    """A network namespace, its IP address, and the core that its processes run on."""

    namespace: str
    ip: str
    core: int

    def wrap_command(self, *command: str) -> list[str]:
        """Return a command that runs `command` on this host."""
        return ["ip", "netns", "exec", self.namespace, "taskset", "-c", str(self.core), *command]


def run_command(line: str) -> str:
    """Return the output of the command `line`, or exit if it fails."""
    process = subprocess.run(line.split(), capture_output=True, text=True, start_new_session=True)
    if process.returncode:
        sys.exit(f"`{line}` failed: {process.stderr.strip()}")
    return process.stdout


def delete_namespace(namespace: str) -> None:
    """Kill every process in `namespace`, and then delete it."""
    while pids := run_command(f"ip netns pids {namespace}").split():
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        time.sleep(0.05)
    run_command(f"ip netns delete {namespace}")


def connect_hosts(hosts: list[Host], switch: str, rate: str) -> None:
    """Link each host to a bridge in the namespace `switch`, and limit its sending to `rate`."""
    run_command(f"ip -n {switch} link add name switch up type bridge")
    for index, host in enumerate(hosts):
        on_host, port = f"-n {host.namespace}", f"port{index}"
        run_command(
            f"ip {on_host} link add name {DEVICE} type veth peer name {port} netns {switch}"
        )
        run_command(f"ip -n {switch} link set {port} master switch up")
        run_command(f"ip {on_host} address add {host.ip}/24 dev {DEVICE}")
        run_command(f"ip {on_host} link set lo up")
        run_command(f"ip {on_host} link set {DEVICE} up")
        run_command(
            f"tc {on_host} qdisc add dev {DEVICE} root tbf rate {rate} burst 256kb latency 50ms"
        )


def add_firewall(host: Host) -> None:
    """Silently drop TCP between two ephemeral ports, which leaves only Ray's own ports open."""
    ports = f"ipproto tcp sport {EPHEMERAL_PORTS} dport {EPHEMERAL_PORTS}"
    run_command(f"ip -n {host.namespace} route add default dev lo table 100")
    run_command(f"ip -n {host.namespace} rule add {ports} table 100")


def start_node(host: Host, directory: Path, environment: dict[str, str], *options: str) -> None:
    """Run `ray start` with `options` on `host`, with its log in `directory`."""
    resources = "--num-cpus=1", "--num-gpus=0", '--resources={"TPU": 0}'
    network = (
        f"--node-ip-address={host.ip}",
        "--node-manager-port=6380",
        "--object-manager-port=6381",
    )
    log_path = directory / f"{host.namespace}.log"
    with log_path.open("w") as log:  # a pipe would stay open for as long as the node runs
        status = subprocess.call(
            host.wrap_command(
                sys.executable, "-c", START_NODE_SCRIPT, *network, *resources, *options
            ),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            timeout=START_TIMEOUT_SECONDS,
            start_new_session=True,
        )
    if status:
        sys.exit(f"Ray did not start on {host.ip}:\n{log_path.read_text()}")


@contextlib.contextmanager
def run_cluster(
    host_count: int, rate: str, has_firewall: bool
) -> Iterator[tuple[Host, dict[str, str]]]:
    """Yield the head host of a new cluster, and the environment that a driver needs there."""
    name, cores = f"pregel-{secrets.token_hex(4)}", sorted(os.sched_getaffinity(0))
    hosts = [
        Host(f"{name}-{index}", f"10.77.0.{index + 1}", cores[index % len(cores)])
        for index in range(host_count)
    ]
    with contextlib.ExitStack() as cleanup:
        try:
            directory = Path(tempfile.mkdtemp(prefix="hosts-", dir="/tmp"))  # short, for sockets
            cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
            for namespace in (name, *(host.namespace for host in hosts)):
                run_command(f"ip netns add {namespace}")
                cleanup.callback(delete_namespace, namespace)
            connect_hosts(hosts, name, rate)
            for host in hosts if has_firewall else ():
                add_firewall(host)
            address = f"{hosts[0].ip}:{GCS_PORT}"
            environment = os.environ | {
                "PREGEL_ADDRESS": address,
                "PREGEL_LINK": DEVICE,
                "PREGEL_LINK_RATE": rate,
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
                "RAY_TMPDIR": str(directory),
                "RAY_USAGE_STATS_ENABLED": "0",
            }
            as_head = "--head", f"--port={GCS_PORT}", "--include-dashboard=false", "--no-monitor"
            start_node(hosts[0], directory, environment, *as_head)
            for host in hosts[1:]:
                start_node(host, directory, environment, f"--address={address}")
            yield hosts[0], environment
        finally:
            for number in TERMINATION_SIGNALS:  # a second Ctrl-C must not interrupt the cleanup
                signal.signal(number, signal.SIG_IGN)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rate", default="1gbit", help="at which a host sends, as tc spells it")
    parser.add_argument("--hosts", type=int, default=2, help="the number of hosts")
    parser.add_argument("--firewall", action="store_true", help="open only Ray's own ports")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    if sys.platform != "linux" or os.geteuid() or not all(map(shutil.which, ("ip", "tc"))):
        sys.exit("the hosts are network namespaces, which need Linux, root and iproute2")
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("the hosts need at least two cores")
    for number in TERMINATION_SIGNALS:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with run_cluster(arguments.hosts, arguments.rate, arguments.firewall) as (head, environment):
        status = subprocess.call(head.wrap_command(*arguments.command), env=environment)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
