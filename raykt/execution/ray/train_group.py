"""A Ray Train worker group that is reused across trials, since starting one takes as long as a small trial."""

import os
import tempfile
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import ray
import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.backend import Backend, BackendConfig
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Empty, Queue

from raykt.errors import TrainingFailed
from raykt.execution.placement import WorkerSpec
from raykt.execution.protocol import WorkerCommand, WorkerReport
from raykt.execution.ray.worker_context import LEADER_CORES, WorkerContext, set_up_device, uses_logical_gpus
from raykt.execution.runner import TrialRunner
from raykt.training.distributed import TorchCollective

_POLL_INTERVAL = 0.5  # seconds


@dataclass
class _FileStoreConfig(TorchConfig):
    """Rendezvous through a file. torch's TCP store listens on every interface, and resolves its peers' names in DNS."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileStoreBackend


class _FileStoreBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: BackendConfig) -> None:
        world_size = len(worker_group)
        futures = [
            worker_group.execute_single_async(rank, _init_process_group, backend_config, rank, world_size)
            for rank in range(world_size)
        ]
        ray.get(futures)


def _init_process_group(config: TorchConfig, rank: int, world_size: int) -> None:
    store = torch.distributed.FileStore(config.init_method, world_size)
    timeout = timedelta(seconds=config.timeout_s)
    torch.distributed.init_process_group(config.backend, store=store, rank=rank, world_size=world_size, timeout=timeout)


def _run_rank(context: WorkerContext, gpus: float, commands: Queue, reports: Queue) -> None:
    """Run commands on one rank until a None arrives. Rank 0 reads the commands and sends the reports."""
    torch.set_num_threads(1)
    try:
        device = set_up_device(gpus, get_device().index or 0)
    except TrainingFailed as error:
        reports.put(WorkerReport(fatal_error=str(error)))
        return
    collective = TorchCollective()
    shard = context.shards.load_shard(collective.rank)
    runner = TrialRunner(context.sweep, shard, collective, device, enforce_epoch_limit=True)
    command: WorkerCommand | None = WorkerCommand()
    while command:
        report = runner.exchange(command)
        is_desynchronized = any(result.ranks_desynchronized for result in report.results)
        if is_desynchronized:
            reports.put(replace(report, results=[replace(result, needs_restart=True) for result in report.results]))
            os._exit(1)  # the blocked ranks then fail at once, whereas after an exception Train would wait for them
        if collective.rank == 0:
            reports.put(report)
        command = collective.gather_objects(commands.get() if collective.rank == 0 else None)[0]


class TrainGroup:
    """A `Runner` whose trial runs on all ranks. It reports no slots until they have started."""

    def __init__(self, context: WorkerContext, spec: WorkerSpec) -> None:
        self._commands = Queue(actor_options={"num_cpus": 0})
        self._reports = Queue(actor_options={"num_cpus": 0})
        self._is_ready = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run_trainer, args=(context, spec), daemon=True)
        self._thread.start()

    def _run_trainer(self, context: WorkerContext, spec: WorkerSpec) -> None:
        name = uuid.uuid4().hex
        directory = context.shared_directory
        backend = "gloo"
        if spec.gpus and torch.distributed.is_nccl_available() and not uses_logical_gpus():
            backend = "nccl"
        resources = {"CPU": 1 - LEADER_CORES, "GPU": spec.gpus}
        run_rank = partial(_run_rank, context, spec.gpus, self._commands, self._reports)
        config = _FileStoreConfig(backend, f"{directory}/{name}.ranks") if directory else TorchConfig(backend)
        # Train requires a storage path, although nothing is stored there.
        with tempfile.TemporaryDirectory(prefix="raykt", dir=directory, ignore_cleanup_errors=True) as storage_path:
            try:
                TorchTrainer(
                    lambda: run_rank(),
                    torch_config=config,
                    scaling_config=ScalingConfig(
                        num_workers=spec.process_count, use_gpu=bool(spec.gpus), resources_per_worker=resources
                    ),
                    run_config=RunConfig(name=name, storage_path=storage_path),
                ).fit()
            except Exception as error:
                self._error = error

    def exchange(self, command: WorkerCommand) -> WorkerReport:
        """Send `command` to the ranks, and return their next report.

        Raises:
            RuntimeError: If a rank has died. The trial then resumes from its checkpoint, in a new group.
        """
        if self._is_ready:
            self._commands.put(command)
        while True:
            is_alive = self._thread.is_alive()
            with suppress(Empty):
                report = self._reports.get(timeout=_POLL_INTERVAL)
                self._is_ready = True
                return report
            if not is_alive:
                raise RuntimeError(f"A Ray Train worker died: {str(self._error).strip().splitlines()[-1]}")
            if not self._is_ready:
                return WorkerReport(max_slots=0)

    def close(self) -> None:
        self._commands.put(None)
        self._thread.join()
        self._commands.shutdown(force=True)
        self._reports.shutdown(force=True)
