"""Lists the nodes of a Ray cluster, and pins tasks and actors to them."""

import time
from typing import Any

import ray

_NODE_ID_LABEL = "ray.io/node-id"
_NODE_GROUP_LABEL = "ray.io/node-group"
_HEALTH_CHECK_TIMEOUT_SECONDS = 120  # longer than Ray takes to declare a silent node dead


def get_node_cpu_counts() -> dict[str, int]:
    """Return the CPUs of each node by id. A failed node is listed until Ray declares it dead."""
    return {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in _list_nodes()}


def can_add_nodes() -> bool:
    """Return whether KubeRay or Ray's autoscaler manages the cluster. Both label their nodes."""
    return any(_NODE_GROUP_LABEL in node.get("Labels", ()) for node in _list_nodes())


def create_label_selector(node: str) -> dict[str, str]:
    """Return the label selector that matches only the node with this id."""
    return {_NODE_ID_LABEL: node}


def select_node(node: str) -> dict[str, Any]:
    """Return the options that run a task or actor on `node`, outside any placement group."""
    return {"label_selector": create_label_selector(node), "scheduling_strategy": "DEFAULT"}


def wait_for_health_checks() -> None:
    """Wait until each node with CPUs has either run a task or been declared dead."""
    nodes = [node for node, cpu_count in get_node_cpu_counts().items() if cpu_count]
    tasks = {node: _do_nothing.options(**select_node(node)).remote() for node in nodes}
    futures = {node: task.future() for node, task in tasks.items()}
    deadline = time.monotonic() + _HEALTH_CHECK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        # A task that failed shows nothing: its node may be dead and still listed.
        listed = get_node_cpu_counts().keys() & futures.keys()
        if all(futures[node].done() and not futures[node].exception() for node in listed):
            break
        time.sleep(0.1)
    for task in tasks.values():
        ray.cancel(task)


def _list_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


@ray.remote(num_cpus=0)
def _do_nothing() -> None:
    """Return at once, which shows that the node is alive."""
