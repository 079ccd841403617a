"""Runs a worker's trials. Each epoch is a coroutine on its trial's stream, and one thread polls them all."""

import copy
import faulthandler
import gc
import re
import time
from collections.abc import Generator
from dataclasses import dataclass, field, replace

import torch
from safetensors import SafetensorError

from raykt.data.sequences import Sequences
from raykt.data.splits import DEFAULT_VALIDATION_FOLD, VALID, apply_split
from raykt.errors import TrainingFailed, format_exception
from raykt.execution.protocol import SweepContext, WorkerCommand, WorkerReport
from raykt.features.collective import Collective
from raykt.models.config import Config
from raykt.runs.objectives import AUC_ONLY
from raykt.runs.trial_files import TrialFiles
from raykt.search.messages import EpochResult, TrialRequest
from raykt.training import checkpoints
from raykt.training.cuda_graph import create_stream
from raykt.training.stream import CompletedEvent, Event, Stream
from raykt.training.trainer import GradientTrainer
from raykt.training.training_data import TrainingData

_COMPARED_STUDENTS = 1000  # validation students whose states give WMD and WRS
_CHECKPOINT_INTERVAL = 5.0  # seconds, in a worker with several slots, where an epoch can cost less than a checkpoint
_POLL_INTERVAL = 1e-4  # seconds
_STDERR = 2

type _Epoch = Generator[Event, None, EpochResult]


@dataclass
class _Trial:
    stream: Stream | None = None
    trainer: GradientTrainer | None = None
    checkpoint_time: float = field(default_factory=time.monotonic)
    epoch: _Epoch | None = None  # None while the trial waits for its next request
    event: Event = field(default_factory=CompletedEvent)  # after which `epoch` can be resumed
    epoch_start_time: float = 0.0


class TrialRunner:
    """A `Runner` in one process: alone, or as one rank of a Train group."""

    def __init__(
        self,
        context: SweepContext,
        shard: Sequences,
        group: Collective | None = None,
        device: torch.device | None = None,
        max_slots: int = 1,
        enforce_epoch_limit: bool = False,
    ) -> None:
        """With `enforce_epoch_limit`, an epoch that exceeds the context's limit ends this process."""
        self.max_slots = max_slots
        self._context = context
        self._shard = shard
        self._group = group or Collective()
        self._device = device
        self._enforce_epoch_limit = enforce_epoch_limit
        self._training_data: dict[int, TrainingData] = {}
        self._trials: dict[int, _Trial] = {}
        self._idle_streams: list[Stream] = []
        self._watched_start_time: float | None = None

    @property
    def is_busy(self) -> bool:
        return any(trial.epoch for trial in self._trials.values())

    def exchange(self, command: WorkerCommand) -> WorkerReport:
        self.apply(command)
        results: list[EpochResult] = []
        while self.is_busy and not results:
            results = self.advance()
        return WorkerReport(results, self.max_slots)

    def close(self) -> None:
        self.apply(WorkerCommand(released=list(self._trials)))
        self._update_watchdog()

    def apply(self, command: WorkerCommand) -> None:
        for number in command.released:
            self._release(number)
        for request in command.requests:
            if request.exclusive and request.number not in self._trials:
                self._free_memory()
            trial = self._trials.setdefault(request.number, _Trial())
            trial.epoch = self._run_epoch(request, trial)
            trial.epoch_start_time = time.monotonic()

    def advance(self) -> list[EpochResult]:
        """Resume each epoch whose event has completed, and return the results of those that have ended."""
        self._update_watchdog()
        results = []
        has_advanced = False
        for number, trial in self._trials.items():
            try:
                if trial.epoch and trial.event.query():
                    has_advanced = True
                    trial.event = next(trial.epoch)
            except StopIteration as stop:
                results.append(stop.value)
                trial.epoch = None
            except RuntimeError as error:
                if self._group.world_size > 1:
                    raise
                # CUDA reports a kernel's error to whichever call comes next, here the query.
                results.append(EpochResult(number, failure=format_exception(error), needs_restart=True))
                trial.epoch = None
        if any(result.needs_restart for result in results):
            self._trials.clear()
        elif any(result.out_of_memory for result in results):
            self._free_memory()
        self._update_watchdog()
        if not has_advanced:
            time.sleep(_POLL_INTERVAL)
        return results

    def _update_watchdog(self) -> None:
        """Keep a timer, which needs no GIL, on the oldest running epoch."""
        start_time = min((trial.epoch_start_time for trial in self._trials.values() if trial.epoch), default=None)
        if not self._enforce_epoch_limit or start_time == self._watched_start_time:
            return
        self._watched_start_time = start_time
        faulthandler.cancel_dump_traceback_later()
        if start_time is not None:
            timeout = max(start_time + self._context.epoch_limit - time.monotonic(), 1e-3)
            faulthandler.dump_traceback_later(timeout, exit=True, file=_STDERR)

    def _release(self, number: int) -> None:
        trial = self._trials.pop(number, None)
        if trial and trial.stream:
            trial.stream.record_event().synchronize()
            self._idle_streams.append(trial.stream)

    def _free_memory(self) -> None:
        """Return the memory pools of idle streams to the device."""
        self._idle_streams.clear()
        gc.collect()
        torch.cuda.empty_cache()

    def _run_epoch(self, request: TrialRequest, trial: _Trial) -> _Epoch:
        """A trial that has a checkpoint first reports where that stands, so that the pruner misses no decision."""
        files = TrialFiles(self._context.store, request.number)
        note = None
        try:
            if trial.trainer is None:
                trial.trainer = self._create_trainer(request, trial)
                note = self._restore(trial.trainer, files, request.number)
                if trial.trainer.curve:
                    return self._create_result(request, trial.trainer, note)
            yield from trial.trainer.iter_epoch()
            content = (
                checkpoints.serialize_trainer(trial.trainer) if self._should_checkpoint(trial, trial.trainer) else None
            )
            result = self._create_result(request, trial.trainer, note)
        except Exception as error:
            if self._group.world_size > 1 and _is_collective_error(error):
                raise  # another rank is gone, which is no fault of this trial
            return self._create_failure(request, trial, error)
        if content:
            try:
                files.save_checkpoint(self._context.attempt, len(result.curve), content)
            except OSError as error:
                cause = f"A checkpoint cannot be written to {self._context.store.root}: {format_exception(error)}"
                return EpochResult(request.number, fatal_error=cause)
            trial.checkpoint_time = time.monotonic()
        return result

    def _create_trainer(self, request: TrialRequest, trial: _Trial) -> GradientTrainer:
        data = self._get_training_data(request.fold)
        trial.stream = self._idle_streams.pop() if self._idle_streams else create_stream(data.device)
        config = Config.from_dict(self._context.models[request.config["model"]], request.config)
        return GradientTrainer(data, config, trial.stream, request.use_graphs)

    def _should_checkpoint(self, trial: _Trial, trainer: GradientTrainer) -> bool:
        is_due = self.max_slots == 1 or time.monotonic() - trial.checkpoint_time >= _CHECKPOINT_INTERVAL
        return self._group.rank == 0 and (is_due or trainer.done)

    def _get_training_data(self, fold: int) -> TrainingData:
        """Only the latest is cached. An earlier one lives until its trials end."""
        if fold not in self._training_data:
            self._training_data.clear()
            shard = (
                self._shard if fold == DEFAULT_VALIDATION_FOLD else apply_split(self._shard, self._context.split, fold)
            )
            self._training_data[fold] = TrainingData(shard, self._context.profiles[fold], self._group, self._device)
        return self._training_data[fold]

    def _restore(self, trainer: GradientTrainer, files: TrialFiles, number: int) -> str | None:
        """Load the latest intact checkpoint, if there is one, and return a note if a later one was corrupt."""
        latest = _read_latest_checkpoint(files) if self._group.rank == 0 else (None, False)
        content, skipped_corrupt_checkpoint = self._group.gather_objects(latest)[0]
        if content:
            checkpoints.restore_trainer(trainer, content)
        if not skipped_corrupt_checkpoint:
            return None
        return f"Trial {number}: the latest checkpoint is corrupt; resuming from epoch {len(trainer.curve)}."

    def _create_result(self, request: TrialRequest, trainer: GradientTrainer, note: str | None) -> EpochResult:
        result = EpochResult(
            request.number, list(trainer.curve), trainer.done, note=note, graph_failure=trainer.graphs.failure
        )
        if not trainer.done or self._context.objectives == AUC_ONLY:
            return result
        from raykt.evaluation.state_comparison import compare_states

        data = trainer.data
        with trainer.activate():
            best = copy.deepcopy(trainer.ema_model).to(data.device)  # `to` packs an LSTM's weights for cuDNN
            best.load_state_dict(trainer.best_weights)
            sequences = data.answers.sequences
            metrics = compare_states(best, data.vocabulary, {}, sequences, VALID, _COMPARED_STUDENTS, self._group)
        scores = {"wmd": metrics["wmd_mean"], "wrs": metrics["wrs_mean"]}
        return replace(result, scores={key: value for key, value in scores.items() if key in self._context.objectives})

    def _create_failure(self, request: TrialRequest, trial: _Trial, error: Exception) -> EpochResult:
        graph_failure = trial.trainer.graphs.failure if trial.trainer else None
        if trial.stream and trial.stream.is_corrupted:
            return EpochResult(
                request.number, graph_failure=graph_failure or format_exception(error), needs_restart=True
            )
        out_of_memory = isinstance(error, torch.OutOfMemoryError)
        if out_of_memory and trial.stream:  # its pool is freed with the others
            trial.stream.record_event().synchronize()
            trial.stream = trial.trainer = None
        return EpochResult(
            request.number,
            failure=format_exception(error, self._context.models[request.config["model"]].forward.__code__.co_filename),
            out_of_memory=out_of_memory,
            needs_restart=_is_cuda_error(error),
            ranks_desynchronized=not isinstance(error, TrainingFailed),
        )


def _is_collective_error(error: Exception) -> bool:
    """NCCL's errors have a type, but Gloo raises a plain RuntimeError."""
    is_gloo_error = type(error) is RuntimeError and "gloo" in str(error).lower()
    return is_gloo_error or isinstance(error, torch.distributed.DistError)


def _is_cuda_error(error: Exception) -> bool:
    """The CUDA runtime's errors have a type, but the driver, cuBLAS and cuDNN raise a plain RuntimeError."""
    is_library_error = type(error) is RuntimeError and re.search("CUDA (driver )?error|CUBLAS_|CUDNN_", str(error))
    return bool(is_library_error) or isinstance(error, torch.AcceleratorError)


def _read_latest_checkpoint(files: TrialFiles) -> tuple[bytes | None, bool]:
    """Return the latest intact checkpoint, and whether a later one was corrupt."""
    skipped_corrupt_checkpoint = False
    for content in files.iter_checkpoints():
        try:
            checkpoints.parse_checkpoint(content)
            return content, skipped_corrupt_checkpoint
        except SafetensorError:
            skipped_corrupt_checkpoint = True
    return None, skipped_corrupt_checkpoint
