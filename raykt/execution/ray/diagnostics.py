"""Runs the checks of `raykt doctor` on every node of the Ray cluster that this process has joined."""

import time

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raykt.errors import format_exception
from raykt.execution.diagnostics import SAME_IMAGE_FIX, Check, NodeReport, run_node_checks
from raykt.execution.ray.cluster import list_node_records

_NODE_TIMEOUT = 180  # seconds; the first import of torch on a new cloud instance reads gigabytes from a cold disk


def check_nodes() -> list[NodeReport]:
    """Check all live nodes in parallel. The driver's node is first in the result."""
    driver_node_id = ray.get_runtime_context().get_node_id()
    nodes = sorted(list_node_records(), key=lambda node: (node["NodeID"] != driver_node_id, node["NodeManagerAddress"]))
    # The task requests no resources, so that it runs beside a sweep. Ray then leaves all of the node's GPUs visible.
    # max_calls=1 ends its process, which releases the CUDA contexts.
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(run_node_checks)
    pending = []
    for node in nodes:
        resources = node["Resources"]
        report = NodeReport(
            name=f"{node['NodeManagerHostname']} {node['NodeManagerAddress']}",
            role="driver" if node["NodeID"] == driver_node_id else "worker",
            cores=resources.get("CPU", 0),
            memory_bytes=int(resources.get("memory", 0) + resources.get("object_store_memory", 0)),
            gpu_count=int(resources.get("GPU", 0)),
        )
        strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        pending.append((report, task.options(scheduling_strategy=strategy).remote(report)))
    deadline = time.monotonic() + _NODE_TIMEOUT
    return [_get_report(report, future, deadline) for report, future in pending]


def wait_for_gpu_node(timeout: float) -> Check:
    """Make the autoscaler start a GPU node if none is running, and wait up to `timeout` seconds for it."""
    name = "a GPU node is running"
    # A pending placement group is a demand of its own, whereas `request_resources` would replace a sweep's request.
    group = ray.util.placement_group([{"GPU": 1}])
    deadline = time.monotonic() + timeout
    try:
        while not any(node["Resources"].get("GPU") for node in list_node_records()):
            if time.monotonic() > deadline:
                failure = (
                    f"No GPU node joined within {timeout:g} seconds.\nRun `ray status` on the head, and read the "
                    "autoscaler's log. Check the GPU quota, max_workers, and that workers can pull the image."
                )
                return Check(name, failure=failure)
            time.sleep(0.5)
    finally:
        ray.util.remove_placement_group(group)
    return Check(name)


def _get_report(report: NodeReport, future: ray.ObjectRef, deadline: float) -> NodeReport:
    """Return the task's result, or `report` with a failed check if the task fails or passes `deadline`."""
    try:
        return ray.get(future, timeout=max(0, deadline - time.monotonic()))
    except RayTaskError as error:
        failure = f"{str(error.cause).strip().splitlines()[-1]}\n{SAME_IMAGE_FIX}"
    except RayError as error:
        ray.cancel(future, force=True)
        fix = "Check that the nodes can reach each other's ports, and read this node's raylet.out."
        failure = f"{format_exception(error)}\n{fix}"
    report.checks.append(Check("raykt runs", failure=failure))
    return report
