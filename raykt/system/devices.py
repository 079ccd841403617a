"""Which CUDA devices really compute. `torch.cuda.device_count()` also counts cards that torch cannot use."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from raykt.errors import format_exception

logger = logging.getLogger(__name__)
_PRECISION_LOCK = threading.RLock()


def _format_failure(cause: str) -> str:
    return (
        f"{cause}\nCheck that nvidia-smi lists the card (inside the container, if there is one), and that its driver "
        f"and torch {torch.__version__} (CUDA {torch.version.cuda}) support it."
    )


def supports_capability(architectures: list[str], capability: tuple[int, int]) -> bool:
    """Return whether a build for `architectures`, such as "sm_86" and "compute_90", has kernels for a card."""
    for kind, version in re.findall(r"(sm|compute)_(\d+)", " ".join(architectures)):
        compiled = divmod(int(version), 10)
        if compiled <= capability and (kind == "compute" or compiled[0] == capability[0]):
            return True
    return False


def _get_incompatibility(index: int) -> str | None:
    """Check the driver and the build of torch. It creates no CUDA context, which would take the card's memory."""
    if torch.version.cuda is None and torch.version.hip is None:
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch."
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            capability = torch.cuda.get_device_capability(index)
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return _format_failure(format_exception(error))
    if torch.version.cuda and not supports_capability(torch.cuda.get_arch_list(), capability):
        return _format_failure("This build of torch has no kernels for compute capability {}.{}.".format(*capability))
    return None


def get_gpu_failure(index: int) -> str | None:
    """Run a kernel on a CUDA device. This creates a CUDA context on it.

    Args:
        index: The device's index among those visible to this process.

    Returns:
        None if the kernel ran; otherwise the cause and the fix.
    """
    incompatibility = _get_incompatibility(index)
    if incompatibility:
        return incompatibility
    try:
        torch.ones(1, device=torch.device("cuda", index)).add_(1).item()
    except RuntimeError as error:
        return _format_failure(format_exception(error))
    return None


@cache
def is_gpu_usable(index: int) -> bool:
    """Return whether the driver and this build of torch support a CUDA device, and log the cause once if not."""
    incompatibility = _get_incompatibility(index)
    if incompatibility:
        logger.warning("GPU %d is not used, because it cannot compute: %s", index, incompatibility)
    return incompatibility is None


def list_usable_gpus() -> list[int]:
    """Return the indices of the visible CUDA devices that compute."""
    return [index for index in range(torch.cuda.device_count()) if is_gpu_usable(index)]


def get_visible_devices() -> dict[str, str]:
    """Return the environment that hides the unusable CUDA devices from child processes, if only some are usable."""
    usable = list_usable_gpus()
    count = torch.cuda.device_count()
    if len(usable) in (0, count):
        return {}
    ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    return {"CUDA_VISIBLE_DEVICES": ",".join(ids[index] for index in usable)}


def get_default_device() -> torch.device:
    """Return the current CUDA device if it computes, else the first one that does, else the CPU."""
    indices = list(range(torch.cuda.device_count()))
    if torch.cuda.is_initialized():
        indices.insert(0, torch.cuda.current_device())
    return next((torch.device("cuda", index) for index in indices if is_gpu_usable(index)), torch.device("cpu"))


@contextmanager
def disable_tf32(device: torch.device) -> Iterator[None]:
    """Compute in full fp32 inside the block. cuDNN allows TF32 by default, which would not match a CPU's results."""
    if device.type != "cuda":
        yield
        return
    backends: Any = torch.backends
    with _PRECISION_LOCK, ExitStack() as stack:  # the flags belong to the process
        for flags in (backends.cudnn.rnn, backends.cudnn.conv, backends.cuda.matmul):
            stack.callback(setattr, flags, "fp32_precision", flags.fp32_precision)
            flags.fp32_precision = "ieee"
        yield
