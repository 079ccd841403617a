"""The checks that `raykt doctor` runs on one machine."""

import hashlib
import shutil
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from raykt.errors import UserError, format_exception
from raykt.system.storage import PathLike, Store, is_uri
from raykt.system.versions import Versions, get_installed_versions

SAME_IMAGE_FIX = "Run the same image, or install the same raykt and constraints.txt, on every node."
RAYKT_VERSION_KEYS = ("raykt", "raykt_source")


@dataclass(frozen=True)
class Check:
    """The outcome of one check. `failure` is None if it passed, and otherwise holds the cause and the fix."""

    name: str
    detail: str = ""
    failure: str | None = None


@dataclass
class NodeReport:
    """One machine's resources and checks. `versions` is empty if the node did not respond."""

    name: str
    role: Literal["local", "driver", "worker"]
    cores: float
    memory_bytes: int
    gpu_count: int
    versions: Versions = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)


def get_node_versions() -> Versions:
    """Return the installed versions and a hash of raykt's source, which distinguishes checkouts of one version."""
    package_directory = Path(__file__).parents[1]
    sources = sorted(path.read_text("utf-8") for path in package_directory.rglob("*.py"))
    return get_installed_versions() | {"raykt_source": hashlib.sha256("".join(sources).encode()).hexdigest()[:8]}


def check_versions(actual: Versions, expected: Versions, reference: str, fix: str) -> Check:
    """Compare a node's versions with `expected`, which are those of the machine called `reference`.

    A local version label is ignored, so that a head with torch 2.16.0+cpu matches workers with 2.16.0+cu132.
    """
    mismatches = [
        f"{name} is {actual.get(name, 'not installed')}, but {version} on {reference}."
        for name, version in expected.items()
        if actual.get(name, "").partition("+")[0] != version.partition("+")[0]
    ]
    return Check(f"versions match {reference}", failure="\n".join([*mismatches, fix]) if mismatches else None)


def check_gpu(index: int) -> Check:
    """Run a kernel on the CUDA device `index`."""
    import torch

    from raykt.system.devices import get_gpu_failure

    name = f"GPU {index} computes"
    failure = get_gpu_failure(index)
    if failure:
        return Check(name, failure=failure)
    device = torch.cuda.get_device_properties(index)
    capability = f"{device.major}.{device.minor}"
    return Check(name, f"{device.name}, {device.total_memory / 2**30:.1f} GiB, compute capability {capability}")


def check_storage(name: str, location: PathLike, fix: str) -> Check:
    """Write, read and delete a small file in the directory or URI `location`. No directory is created."""
    probe_name = f"raykt-doctor-{uuid.uuid4().hex}"
    detail = str(location)
    try:
        if not is_uri(location):
            path = Path(location).expanduser().absolute()
            location = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
            detail += f", {shutil.disk_usage(location).free / 2**30:,.1f} GiB free"
        store = Store.from_location(location)
        store.write(probe_name, b"raykt")
        try:
            store.read(probe_name)
        finally:
            store.delete(probe_name)
    except (OSError, UserError) as error:
        return Check(name, detail, f"{format_exception(error).splitlines()[0]}\n{fix}")
    return Check(name, detail)


def run_node_checks(report: NodeReport) -> NodeReport:
    """Add this machine's versions, and the checks that apply to every node, to `report`."""
    report.versions = get_node_versions()
    report.checks += [check_gpu(index) for index in range(report.gpu_count)]
    fix = "Free disk space, or set TMPDIR to a writable directory."
    report.checks.append(check_storage("temporary directory is writable", tempfile.gettempdir(), fix))
    return report
