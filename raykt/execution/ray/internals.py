"""Every patch of Ray and every use of a private Ray name, each with its reason.

tests/execution/ray/test_internals.py checks each against the installed Ray. Submodules that `import ray` does not load
are imported where they are used, since most commands need few of them.
"""

import json
import logging
import os
import signal
import subprocess
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from unittest import mock

import psutil
import ray
from ray._common.utils import get_system_memory
from ray._private import ray_constants, services
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.actor import ActorHandle
from ray.exceptions import RayActorError, RayTaskError

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient
    from ray.tune.experiment import Trial
    from requests import Response

# Methods of `Node` that start a process which the embedded Ray does not need. `ray.init` has no option for them.
_DISABLED_NODE_METHODS = (
    "start_api_server",  # queries cloud metadata addresses, even with the dashboard and usage statistics disabled
    "start_monitor",  # the autoscaler
    "start_log_monitor",  # forwards the workers' output, which raykt does not show
)
_DOWNLOAD_TIMEOUT = 3600  # seconds

# Starting and stopping Ray


def get_system_memory_bytes() -> int:
    """Return the memory of the host or the container, as Ray counts it. It has no public function before `init`."""
    return get_system_memory()


def reset_token_cache() -> None:
    """Make Ray read RAY_AUTH_TOKEN again. It otherwise keeps the first token for the life of the process."""
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def preserve_signal_handlers() -> Iterator[None]:
    """Keep `ray.init` from replacing the SIGTERM handler, in Python and again in C++. Ray never restores it."""
    with (
        mock.patch("ray._private.utils.set_sigterm_handler"),
        mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


@contextmanager
def start_embedded_ray(
    cpu_count: int, gpu_count: int, memory_bytes: int, object_store_bytes: int, temporary_directory: str
) -> Iterator[None]:
    """Run a single-node Ray that binds to loopback and makes no outbound request, until the block ends.

    Args:
        cpu_count: The node's CPU resource.
        gpu_count: The node's GPU resource.
        memory_bytes: The node's memory resource, without the object store.
        object_store_bytes: The size of the object store.
        temporary_directory: The directory for Ray's sockets and logs.
    """
    # ENABLE_RAY_CLUSTER=False selects 127.0.0.1. Ray has read its environment variable at import, so that is too late.
    with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False), patch_process_lifecycle():
        try:
            ray.init(
                "local",
                num_cpus=cpu_count,
                num_gpus=gpu_count,
                object_store_memory=object_store_bytes,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _memory=memory_bytes,  # Ray's own count ignores Slurm's limit
                _temp_dir=temporary_directory,  # the default is shared, and is never removed
            )
            yield
        finally:
            ray.shutdown()


@contextmanager
def patch_process_lifecycle() -> Iterator[None]:
    """Start only the Ray processes that a sweep needs, and let only the driver stop them.

    The block must enclose both `ray.init` and `ray.shutdown`.
    """
    with ExitStack() as stack:
        for name in _DISABLED_NODE_METHODS:
            stack.enter_context(mock.patch.object(Node, name))
        stack.enter_context(_patch_process_shutdown())
        if os.name == "posix":
            stack.enter_context(_patch_process_startup())
        yield


def _patch_process_startup() -> AbstractContextManager[object]:
    """Block SIGTERM in Ray's processes, as Ray does SIGINT. Their workers inherit the signal mask.

    Slurm and `timeout` send SIGTERM to every process. If Ray exits first, the driver hangs or exits with no message.
    """
    start_process = services.start_ray_process

    def start_with_sigterm_blocked(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> object:
        # On macOS the reaper cleans up after a killed driver, from its SIGTERM handler.
        blocked_signals = [] if process_type == ray_constants.PROCESS_TYPE_REAPER else [signal.SIGTERM]
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked_signals)
        try:
            return start_process(command, process_type, *args, **kwargs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    return mock.patch.object(services, "start_ray_process", start_with_sigterm_blocked)


def _patch_process_shutdown() -> AbstractContextManager[object]:
    """Kill Ray's processes and their workers at once, since none holds state that is still needed.

    Ray would send SIGTERM, and wait one second for each process.
    """
    kill_processes = Node.kill_all_processes

    def kill_with_workers(node: Node, **_: object) -> None:
        processes: list[subprocess.Popen] = [info.process for infos in node.all_processes.values() for info in infos]
        workers = []
        for process in processes:
            if process.poll() is None:
                workers += psutil.Process(process.pid).children(recursive=True)
        kill_processes(node, check_alive=False, allow_graceful=False, wait=True)
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    return mock.patch.object(Node, "kill_all_processes", kill_with_workers)


@contextmanager
def silence_ray() -> Iterator[None]:
    """Suppress Ray's log records, warnings and printed errors inside the block."""
    ray_loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.data")]
    previous_levels = [ray_logger.level for ray_logger in ray_loggers]
    # Ray prints a long error on stdout for each worker that dies, even with log_to_driver=False.
    with warnings.catch_warnings(), mock.patch("ray._private.worker.print_to_stdstream"):
        warnings.filterwarnings("ignore", module=r"ray\b")
        try:
            for ray_logger in ray_loggers:
                ray_logger.setLevel(logging.CRITICAL)
            yield
        finally:
            for ray_logger, level in zip(ray_loggers, previous_levels, strict=True):
                ray_logger.setLevel(level)


# The autoscaler


@dataclass(frozen=True)
class AutoscalerStatus:
    is_enabled: bool  # False for the read-only autoscaler that `ray start --head` runs for `ray status`
    is_launching: bool  # also True while launches fail, as when the cloud has no capacity


def get_autoscaler_status() -> AutoscalerStatus | None:
    """Return what `ray status` prints, for which Ray has no public function, or None before the first report."""
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if is_autoscaler_v2(fetch_from_server=True):
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        return AutoscalerStatus(
            is_enabled=any(node.instance_id for node in status.active_nodes + status.idle_nodes),
            is_launching=bool(status.pending_launches or status.pending_nodes or status.failed_launches),
        )
    report = json.loads(_internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
    if not report:
        return None
    launches = report["node_availability_summary"]["node_availabilities"].values()
    has_failed_launches = not all(launch["is_available"] for launch in launches)
    return AutoscalerStatus(
        is_enabled=not all(node_type.startswith("node_") for node_type in report["active_nodes"]),
        is_launching=bool(report["pending_launches"] or report["pending_nodes"] or has_failed_launches),
    )


# Tune


def patch_memory_monitor_error() -> AbstractContextManager[object]:
    """Make Tune treat a worker that Ray's memory monitor has killed as a dead actor.

    Tune does not handle the monitor's `OutOfMemoryError`, and would abort the whole sweep.
    """
    from ray.air.execution._internal.actor_manager import RayActorManager

    handle_failure = RayActorManager._actor_task_failed

    def handle_as_actor_death(self: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        is_handled = isinstance(exception, RayActorError | RayTaskError)
        handle_failure(self, tracked_actor_task, exception if is_handled else RayActorError())

    return mock.patch.object(RayActorManager, "_actor_task_failed", handle_as_actor_death)


def disable_usage_tags() -> AbstractContextManager[object]:
    """Keep Tune from importing MLflow, W&B and Comet, which is slow, only to name its callbacks in usage statistics."""
    return mock.patch("ray.air._internal.usage.tag_callbacks")


def get_trial_actor(trial: "Trial") -> ActorHandle:
    """Return the actor of a Tune trial. Tune has no public way to send a message to a running trial."""
    actor = trial.temporary_state.ray_actor
    assert actor is not None, f"Tune trial {trial.trial_id} is not running"
    return actor


# Ray Jobs


def create_job_client(address: str) -> "JobSubmissionClient":
    """Return a client that logs only errors, and raises `requests.HTTPError` if the dashboard returns an error.

    Ray's own client raises a `RuntimeError` that has the status code only in its text.
    """
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _raise_error(self, r: "Response") -> None:
            r.raise_for_status()
            super()._raise_error(r)

    # These log each upload and log stream at INFO. Two set their own level at import, so this must follow the import.
    for name in (
        "ray.dashboard.modules.dashboard_sdk",
        "ray.dashboard.modules.job.sdk",
        "ray._private.runtime_env.packaging",
    ):
        logging.getLogger(name).setLevel(logging.ERROR)
    return Client(address)


def iter_log_file(client: "JobSubmissionClient", location: Mapping[str, str]) -> Iterator[bytes]:
    """Download a file from a node's log directory, through the dashboard alone.

    The public `ray.util.state.get_log` needs the cluster's GCS port too, which a tunnel does not forward.

    Args:
        client: The dashboard's client, which holds the address and the token.
        location: The file's `node_id` and `filename`.
    """
    parameters = {**location, "lines": -1, "timeout": _DOWNLOAD_TIMEOUT}
    with client._do_request("GET", "/api/v0/logs/file", params=parameters, stream=True) as response:
        response.raise_for_status()
        yield from response.iter_content(2**20)
