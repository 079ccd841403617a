"""The nodes and the autoscaler of the Ray cluster that this process has joined."""

import time
from typing import Any

import ray

from raykt.execution.placement import Node
from raykt.execution.ray import internals

_STATUS_TIMEOUT = 15  # seconds; an autoscaler reports every 5
_POLL_INTERVAL = 0.5  # seconds


def list_node_records() -> list[dict[str, Any]]:
    """Return the entries of `ray.nodes()` for the nodes that are alive."""
    return [record for record in ray.nodes() if record["Alive"]]


def list_nodes() -> list[Node]:
    """Return the total resources of each node that is alive."""
    node_resources = (record["Resources"] for record in list_node_records())
    return [Node(resources.get("CPU", 0), resources.get("GPU", 0)) for resources in node_resources]


def has_autoscaler() -> bool:
    """Return whether the cluster can add nodes. On a cluster that has just started, wait for the first report."""
    deadline = time.monotonic() + _STATUS_TIMEOUT
    while (status := internals.get_autoscaler_status()) is None and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)
    return bool(status and status.is_enabled)
