"""The CPUs and memory available to this process, which under Slurm or in a container are not the host's."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager


def _read_slurm_variable(name: str) -> int | None:
    match = re.match(r"[1-9]\d*", os.environ.get(f"SLURM_{name}", ""))
    return int(match[0]) if match else None


def get_cpu_count() -> int:
    """Return the number of CPUs allowed by the affinity mask, the container and the Slurm allocation."""
    from joblib import cpu_count

    visible_count = cpu_count()
    allocated_count = _read_slurm_variable("CPUS_PER_TASK") or _read_slurm_variable("CPUS_ON_NODE")
    return min(visible_count, allocated_count or visible_count)


def get_memory_limit(visible_bytes: int) -> int:
    """Return the lower of `visible_bytes`, the memory of the host or the container, and the Slurm allocation."""
    megabytes = _read_slurm_variable("MEM_PER_NODE")
    if not megabytes:
        cpu_count = _read_slurm_variable("CPUS_ON_NODE") or get_cpu_count()
        megabytes = (_read_slurm_variable("MEM_PER_CPU") or 0) * cpu_count
    return min(visible_bytes, megabytes * 2**20 or visible_bytes)


@contextmanager
def use_torch_threads(count: int) -> Iterator[None]:
    """Set torch's intra-op thread count inside the block, also for the threads that start in it."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector inside the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
