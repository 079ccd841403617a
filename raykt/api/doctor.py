"""Check that this machine, or every node of a cluster, can run a sweep."""

import socket
from dataclasses import asdict
from pathlib import Path
from typing import Literal, TypedDict, cast

from raykt.api.log_output import with_logging
from raykt.errors import TrainingFailed, UserError, format_option
from raykt.execution.diagnostics import (
    RAYKT_VERSION_KEYS,
    SAME_IMAGE_FIX,
    Check,
    NodeReport,
    check_storage,
    check_versions,
    get_node_versions,
    run_node_checks,
)
from raykt.execution.ray.jobs import JobClient
from raykt.search.budget import Duration, parse_duration
from raykt.system.resources import get_cpu_count
from raykt.system.storage import PathLike, is_uri, validate_no_credentials
from raykt.system.versions import Versions


class CheckResult(TypedDict):
    """A `Check` as JSON."""

    name: str
    detail: str
    failure: str | None


class NodeResult(TypedDict):
    """A `NodeReport` as JSON."""

    name: str
    role: Literal["local", "driver", "worker"]
    cores: float
    memory_bytes: int
    gpu_count: int
    versions: Versions
    checks: list[CheckResult]


class DoctorResult(TypedDict):
    """The result of `doctor`."""

    ok: bool
    notes: list[str]
    nodes: list[NodeResult]


@with_logging
def doctor(
    *, address: str | None = None, storage: PathLike | None = None, wait_for_gpu: Duration | None = None
) -> DoctorResult:
    """Check the versions, cores, memory, GPUs and storage of this machine or of a cluster's nodes.

    Args:
        address: None checks this machine and starts no Ray. "HOST:PORT" or "auto" joins a cluster. A dashboard's URL
            runs the checks there as a Ray Job.
        storage: A directory or URI that the driver must be able to write to. Workers never access it.
        wait_for_gpu: If the cluster has no GPU node, request one from the autoscaler and wait this long ("15m", or
            seconds).

    Returns:
        A dict with `ok`, `notes` and `nodes`. Each node has `name`, `role`, `cores`, `memory_bytes`, `gpu_count`,
        `versions` and `checks`. Each check has `name`, `detail` and `failure`: None, or the cause and the fix.

    Raises:
        UserError: If an argument is invalid, or no cluster is reachable at `address`.
        TrainingFailed: If the head cannot run the job.
    """
    validate_no_credentials(storage)
    gpu_timeout = None if wait_for_gpu is None else parse_duration(wait_for_gpu, "wait_for_gpu")
    if address is None or address == "local":
        if gpu_timeout:
            raise UserError(
                f"{format_option('wait_for_gpu')} requests a node from a cluster's autoscaler. "
                f"Add {format_option('address')}."
            )
        reports = [_check_local_machine(storage)]
        note = "torch finds no GPU, so trials run on the CPU."
    else:
        check = _check_cluster_as_job if is_uri(address) else check_cluster
        reports = check(address, storage, gpu_timeout)
        option = format_option("wait_for_gpu", "15m")
        note = f"No running node has a GPU. To have an autoscaler start one and check it, add {option}."
    return {
        "ok": not any(check.failure for report in reports for check in report.checks),
        "notes": [] if gpu_timeout or any(report.gpu_count for report in reports) else [note],
        "nodes": [cast(NodeResult, asdict(report)) for report in reports],
    }


def check_cluster(
    address: str, storage: PathLike | None, gpu_timeout: float | None, runs_directory: Path | None = None
) -> list[NodeReport]:
    """Join the cluster at `address` and check its nodes. The first report is that of the driver, this process."""
    from raykt.execution.ray import runtime
    from raykt.execution.ray.diagnostics import check_nodes, wait_for_gpu_node

    runtime.validate_address(address)
    with runtime.connect_to_ray(address, min_cpu_count=0):
        driver_checks = [wait_for_gpu_node(gpu_timeout)] if gpu_timeout else []
        reports = check_nodes()
    driver_versions = get_node_versions()
    for report in reports:
        if report.versions:
            report.checks.insert(0, check_versions(report.versions, driver_versions, "the driver", SAME_IMAGE_FIX))
    reports[0].checks += driver_checks + _check_driver_storage(storage, runs_directory)
    return reports


def _check_local_machine(storage: PathLike | None) -> NodeReport:
    import torch

    from raykt.execution.ray.runtime import get_memory_bytes

    report = run_node_checks(
        NodeReport(socket.gethostname(), "local", get_cpu_count(), get_memory_bytes(), torch.cuda.device_count())
    )
    report.checks += _check_driver_storage(storage)
    return report


def _check_cluster_as_job(address: str, storage: PathLike | None, gpu_timeout: float | None) -> list[NodeReport]:
    request = {"name": "doctor", "verb": "doctor", "options": {"storage": storage, "gpu_timeout": gpu_timeout}}
    fix = "Build the image from this checkout, or install the cluster's raykt on this machine."
    try:
        with JobClient(address).open_result(request) as nodes:
            reports = [NodeReport(**node | {"checks": [Check(**check) for check in node["checks"]]}) for node in nodes]
    except TrainingFailed as error:
        raise TrainingFailed(f"{error}\nThe head must run the same raykt. {fix}") from None
    # This machine prepares runs and reads them back, but shares no Python objects with the cluster: only raykt's
    # version must match.
    client_versions = {name: version for name, version in get_node_versions().items() if name in RAYKT_VERSION_KEYS}
    if reports[0].versions:
        reports[0].checks.insert(1, check_versions(reports[0].versions, client_versions, "this client", fix))
    return reports


def _check_driver_storage(storage: PathLike | None, runs_directory: Path | None = None) -> list[Check]:
    checks = []
    if runs_directory:
        fix = "Make it writable for the user that runs Ray, or set RAYKT_RUNS on the head."
        checks.append(check_storage("runs directory is writable", runs_directory, fix))
    if storage:
        fix = f"Check {format_option('storage')}, and that the driver has credentials to write, read and delete there."
        checks.append(check_storage("--storage is writable", storage, fix))
    return checks
