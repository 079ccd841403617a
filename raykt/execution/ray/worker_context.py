"""The context that every Ray worker of a sweep receives, and the setup of its device."""

import os
import socket
from dataclasses import dataclass

import ray
import torch

from raykt.errors import TrainingFailed
from raykt.execution.protocol import SweepContext
from raykt.execution.ray.shards import Shards
from raykt.system.devices import get_gpu_failure

LEADER_CORES = 0.01  # for the Tune actor that leads a Train group. With a whole core it would starve its own ranks.
_CUDA_OVERHEAD = 0.1  # the share of a worker's GPU memory reserved for allocations outside torch's limit
_BYTES_PER_SLOT = 2**30  # a trial's weights, its activations and the memory pool of its graphs


@dataclass(frozen=True)
class WorkerContext:
    sweep: SweepContext
    shards: Shards
    shared_directory: str | None  # accessible to every worker; None unless all are on the driver's machine


def uses_logical_gpus() -> bool:
    """Return whether this node declares GPUs only to test scheduling, so that its workers compute on the CPU."""
    return os.environ.get("RAYKT_LOGICAL_GPUS") == "1"


def set_up_device(gpus: float, index: int = 0) -> torch.device:
    """Return the device of a process that Ray has given `gpus`, with its memory capped at that fraction.

    Raises:
        TrainingFailed: If the GPU cannot compute.
    """
    if not gpus or uses_logical_gpus():
        return torch.device("cpu")
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # with the default of 8, streams share hardware queues
    failure = get_gpu_failure(index)
    if failure:
        # A worker cannot tell whether the driver was started from the command line, so the message names both forms.
        raise TrainingFailed(
            f"Node {socket.gethostname()} ({ray.util.get_node_ip_address()}) cannot use the GPU that Ray gave it: "
            f"{failure}\nraykt doctor checks every node. To train on CPUs, pass --gpus-per-trial 0 (in Python, "
            "gpus_per_trial=0). If the node declares GPUs only to test scheduling, set RAYKT_LOGICAL_GPUS=1 on it."
        )
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    if gpus < 1:
        torch.cuda.set_per_process_memory_fraction(gpus * (1 - _CUDA_OVERHEAD), device)
    return device


def count_slots(device: torch.device, gpus: float, max_slots: int) -> int:
    """Return how many trials fit in the device's free memory, up to `max_slots`."""
    if device.type != "cuda":
        return max_slots
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    return max(1, min(int(min(free_bytes, gpus * total_bytes) // _BYTES_PER_SLOT), max_slots))
