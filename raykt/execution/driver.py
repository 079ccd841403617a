"""Runs a scheduler's trials on an executor, and keeps the display, the trackers and the mirror up to date."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from raykt.data.splits import DEFAULT_VALIDATION_FOLD, VALID, drop_later_splits
from raykt.errors import Interrupted, TrainingFailed, UserError, format_exception, format_option
from raykt.execution.placement import Placement
from raykt.execution.protocol import Executor, SweepContext
from raykt.execution.ray.executor import RayExecutor
from raykt.execution.signals import StopRequest
from raykt.models.base import Model
from raykt.runs.mirror import Mirror
from raykt.runs.status import Status, get_status
from raykt.runs.trackers import Tracker
from raykt.search.scheduler import TrialScheduler
from raykt.system.storage import Store
from raykt.training.prepared_dataset import PreparedDataset

logger = logging.getLogger(__name__)

_MIN_EPOCH_LIMIT = 1800  # seconds
_EPOCH_LIMIT_PER_ANSWER = 0.002  # seconds
_MIN_REFRESH_INTERVAL = 0.2  # seconds


@dataclass(frozen=True)
class ExecutionOptions:
    placement: Placement
    address: str | None = None
    epoch_limit: float | None = None
    executor: Executor | None = None  # by default, Ray

    def get_executor(self) -> Executor:
        return self.executor or RayExecutor(self.placement, self.address)

    def validate(self, prepared: PreparedDataset, connect: bool = True) -> None:
        """Raise UserError for what can never run, before a run directory is created."""
        student_count = len(drop_later_splits(prepared.sequences, VALID).offsets) - 1
        worker_count = self.placement.workers_per_trial or 1
        if worker_count > student_count:
            option = format_option("workers_per_trial")
            raise UserError(f"{option} is {worker_count}, but there are {student_count} students to shard.")
        if connect:
            self.get_executor().validate()


@dataclass
class SweepDriver:
    scheduler: TrialScheduler
    run_store: Store
    prepared: PreparedDataset
    models: dict[str, type[Model]]
    show_status: Callable[[Status], None] | None = None
    mirror: Mirror | None = None
    trackers: list[Tracker] = field(default_factory=list)
    _shown_change_count: int = -1
    _next_refresh_time: float = 0.0
    _finished_count: int = 0

    def run_sweep(
        self, options: ExecutionOptions, resume_command: str, folds: Iterable[int] = (DEFAULT_VALIDATION_FOLD,)
    ) -> Status:
        """Run trials until the budget is spent.

        Raises:
            Interrupted: After SIGINT or SIGTERM.
            TrainingFailed: After a fatal error, or if no trial is complete.
        """
        scheduler = self.scheduler
        if scheduler.journal.was_truncated:
            logger.info("The journal's last line was truncated, and has been dropped.")
        scheduler.remove_stale_files()
        self._refresh()
        with StopRequest() as stop:

            def should_stop() -> bool:
                self._refresh()
                return bool(stop.signal_number) or scheduler.should_stop()

            try:
                if scheduler.count_remaining() > 0 and not scheduler.should_stop():
                    create_context = partial(self._create_context, folds, options.epoch_limit)
                    sequences = self.prepared.sequences
                    options.get_executor().run(scheduler, sequences, self.run_store, create_context, should_stop)
                scheduler.close()
            except (Exception, KeyboardInterrupt) as error:
                if not (stop.signal_number or scheduler.fatal_error):  # else Ray got the signal or the fault too
                    if not isinstance(error, OSError):
                        raise
                    scheduler.fatal_error = format_exception(error)
        self._refresh(force=True)
        if stop.signal_number:
            raise Interrupted(f"Stopped. Resume with: {resume_command}", stop.signal_number)
        if self.mirror and self.mirror.superseded:
            raise TrainingFailed(f"Another driver has taken over {self.mirror.location}, so this one has stopped.")
        if scheduler.fatal_error:
            raise TrainingFailed(f"{scheduler.fatal_error}\nFix that, and resume with: {resume_command}")
        status = get_status(scheduler.journal, active=False)
        if status["best"] is None:
            causes = [trial["cause"] for trial in status["trials"] if trial["state"] == "failed"]
            if not causes:
                raise TrainingFailed(f"No trial ended in time. Resume with: {resume_command} --time 10m")
            raise TrainingFailed(f"Every trial failed. The first cause: {causes[0]}")
        return status

    def _refresh(self, force: bool = False) -> None:
        """Update the display, the mirror and the trackers. The display takes at most a twentieth of the time."""
        scheduler = self.scheduler
        start_time = time.monotonic()
        if self.mirror and self.mirror.superseded:
            scheduler.fatal_error = "superseded"
        if scheduler.change_count == self._shown_change_count or (start_time < self._next_refresh_time and not force):
            return
        if self.show_status:
            self.show_status(get_status(scheduler.journal, active=True))
        finished = [trial for trial in scheduler.journal.get_trials() if trial.is_finished]
        self._shown_change_count = scheduler.change_count
        self._next_refresh_time = start_time + max(_MIN_REFRESH_INTERVAL, 20 * (time.monotonic() - start_time))
        if self.mirror and len(finished) > self._finished_count:
            self.mirror.request_sync()
        self._finished_count = len(finished)
        for tracker in list(self.trackers):
            try:
                for trial in (trial for trial in finished if trial.number not in tracker.logged_trials):
                    tracker.log_trial(trial)
                    tracker.logged_trials.add(trial.number)
            except Exception as error:
                name = type(tracker).__name__
                logger.warning("%s gets no more trials until the next resume: %s", name, format_exception(error))
                self.trackers.remove(tracker)

    def _create_context(self, folds: Iterable[int], epoch_limit: float | None, run_store: Store) -> SweepContext:
        """Start a new attempt. `run_store` is the run directory as the workers reach it."""
        journal = self.scheduler.journal
        prepared = self.prepared
        attempt = journal.start_attempt()
        profiles = {
            fold: replace(prepared.select_validation_fold(fold, run_store).profile, vocabulary=None) for fold in folds
        }
        epoch_limit = epoch_limit or max(_MIN_EPOCH_LIMIT, _EPOCH_LIMIT_PER_ANSWER * prepared.profile.answers)
        store = replace(run_store, root=self.scheduler.store.root)
        return SweepContext(profiles, self.models, store, attempt, prepared.split, journal.objectives, epoch_limit)
