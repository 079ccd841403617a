"""Joins the user's Ray, or starts an embedded one that is unreachable from other machines.

Importing this module does not import Ray.
"""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from raykt.errors import UserError, format_exception, format_option
from raykt.system.devices import get_visible_devices, list_usable_gpus
from raykt.system.resources import get_cpu_count, get_memory_limit
from raykt.system.tempdir import create_temporary_directory

logger = logging.getLogger(__name__)

_EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every platform, this makes the node's address 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Tune's actors cannot use prestarted workers.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Each worker has one core. A thread per core in every worker would oversubscribe the machine.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
# A Unix socket's path is limited to 103 to 107 characters. Ray appends about 68, and raykt's own directory 14.
_MAX_TEMPORARY_ROOT_LENGTH = 24
_CONNECT_TIMEOUT = 10  # seconds
_OBJECT_STORE_FRACTION = 0.25  # of the memory
_MIN_OBJECT_STORE_BYTES = 100 * 2**20
# Memory use, measured with tally, the family that needs most.
_PROCESS_BYTES = 600_000_000
_DRIVER_BYTES_PER_ANSWER = 90
_TRIAL_BYTES_PER_ANSWER = 250
_MAX_TRIAL_COUNT = 10_000


@contextmanager
def override_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables inside the block. On exit restore all of them, including any that Ray has set."""
    original = dict(os.environ)
    try:
        os.environ.update(values)
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


@contextmanager
def create_ray_temporary_directory() -> Iterator[str]:
    """Create a temporary directory whose path is short enough for Ray's sockets."""
    is_default_usable = os.name == "nt" or len(tempfile.gettempdir()) <= _MAX_TEMPORARY_ROOT_LENGTH
    with create_temporary_directory(None if is_default_usable else "/tmp") as directory:
        yield str(directory)


def get_memory_bytes() -> int:
    """Return the memory that this process may use, within the limits of its container or Slurm job."""
    from raykt.execution.ray import internals

    return get_memory_limit(internals.get_system_memory_bytes())


def count_trials_fitting_memory(answer_count: int) -> int:
    """Return how many concurrent trials fit in this machine's memory beside the driver, and at least 1."""
    driver_bytes = _PROCESS_BYTES + answer_count * _DRIVER_BYTES_PER_ANSWER
    trial_bytes = _PROCESS_BYTES + answer_count * _TRIAL_BYTES_PER_ANSWER
    return min(max(1, (get_memory_bytes() - driver_bytes) // trial_bytes), _MAX_TRIAL_COUNT)


def is_embedded(address: str | None) -> bool:
    """Return whether `connect_to_ray(address)` would start an embedded Ray."""
    import ray

    return (address or os.environ.get("RAY_ADDRESS") or "local") == "local" and not ray.is_initialized()


def validate_address(address: str | None) -> None:
    """Raise UserError unless `address` accepts connections. `ray.init` would retry for minutes."""
    if not address or address in ("auto", "local"):
        return
    if "://" in address:
        raise UserError(
            f"{format_option('address')} must be HOST:PORT, on one of the cluster's machines, got {address}. "
            "For a dashboard's URL, use raykt submit."
        )
    try:
        url = urlsplit(f"//{address}")
        socket.create_connection((url.hostname or "", url.port or 0), timeout=_CONNECT_TIMEOUT).close()
    except (OSError, ValueError) as error:
        raise _make_connection_error(address, error) from None


def _make_connection_error(address: str | None, error: Exception) -> UserError:
    return UserError(
        f"There is no Ray to join at {address or '$RAY_ADDRESS'} ({format_exception(error)}).\n"
        f"Check {format_option('address', 'HOST:PORT')}."
    )


@contextmanager
def connect_to_ray(address: str | None, min_cpu_count: int) -> Iterator[None]:
    """Use the Ray that this process has joined, or else join `address`, or else start an embedded Ray.

    Only an embedded Ray is stopped when the block ends.

    Args:
        address: "HOST:PORT", "auto" or "local". None stands for $RAY_ADDRESS or, if that is unset, "local".
        min_cpu_count: The CPU resource that an embedded Ray declares even if the machine has fewer cores.

    Raises:
        UserError: If the cluster cannot be joined.
    """
    import ray

    from raykt.execution.ray import internals

    with internals.preserve_signal_handlers(), ExitStack() as stack:
        if is_embedded(address):
            stack.enter_context(_start_embedded_ray(max(get_cpu_count(), min_cpu_count)))
        elif not ray.is_initialized():
            stack.callback(ray.shutdown)
            logger.debug("Joining Ray at %s.", address or "$RAY_ADDRESS")
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise _make_connection_error(address, error) from None
        yield


def _get_loopback_environment() -> dict[str, str]:
    """Return the variables that bind torch.distributed to the loopback interface."""
    interfaces = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    return {f"{backend}_SOCKET_IFNAME": name for name in interfaces for backend in ("GLOO", "NCCL")}


@contextmanager
def _start_embedded_ray(cpu_count: int) -> Iterator[None]:
    from raykt.execution.ray import internals

    # A random token keeps other users of this machine out. It is never written to disk.
    token_environment = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with ExitStack() as stack:
        directory = stack.enter_context(create_ray_temporary_directory())
        stack.callback(internals.reset_token_cache)
        stack.enter_context(
            override_environment(_EMBEDDED_ENVIRONMENT | _get_loopback_environment() | token_environment)
        )
        internals.reset_token_cache()
        stack.enter_context(override_environment(get_visible_devices()))
        gpu_count = len(list_usable_gpus())  # Ray would also count GPUs that this build of torch cannot use
        total_bytes = get_memory_bytes()
        logger.debug("Starting an embedded Ray with %d CPUs and %d GPUs in %s.", cpu_count, gpu_count, directory)
        with internals.start_embedded_ray(
            cpu_count=cpu_count,
            gpu_count=gpu_count,
            memory_bytes=int(total_bytes * (1 - _OBJECT_STORE_FRACTION)),
            object_store_bytes=max(int(total_bytes * _OBJECT_STORE_FRACTION), _MIN_OBJECT_STORE_BYTES),
            temporary_directory=directory,
        ):
            yield
