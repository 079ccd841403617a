"""The lifecycle of trials: when each starts, continues, finishes or is retried, and which files are retained.

The scheduler does not depend on Ray. Its durable state is in the journal, so a new scheduler resumes where a
killed one stopped.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from safetensors import SafetensorError

from raykt.data.splits import DEFAULT_VALIDATION_FOLD
from raykt.errors import format_exception
from raykt.evaluation.metrics import find_best_epoch
from raykt.inference.weights import serialize_tensors
from raykt.runs.journal import Journal
from raykt.runs.objectives import AUC_ONLY
from raykt.runs.records import Curve, TrialRecord, TrialState, group_by_family
from raykt.runs.trial_files import WEIGHTS, TrialFiles
from raykt.search.messages import EpochResult, TrialRequest
from raykt.search.trial_sources import TrialSource
from raykt.system.storage import Store
from raykt.training import checkpoints
from raykt.training.replay import log_graph_failure

logger = logging.getLogger(__name__)

_DEADLINE_CAUSE = "the time ran out"  # stored in journals, where it marks a trial to resume
_MAX_FAILED_TRIALS = 20  # a sweep with no trial limit ends once this many trials have failed and none has completed
_MAX_WORKER_FAILURES = 3  # of one trial, with no new epoch between them
_CLOCK_SAVE_INTERVAL = 5  # seconds


class TrialScheduler:
    """Issues trial requests, and records their results.

    Args:
        journal: The journal of the sweep or the confirmation. The caller holds the run's lock.
        trial_source: Decides which trials start and which are pruned.
        start_time: The `time.monotonic` value from which this driver's time counts.

    Attributes:
        fatal_error: Why the sweep must stop, or "" if there is no such error.
        change_count: Incremented by each write to the journal.
    """

    def __init__(self, journal: Journal, trial_source: TrialSource, start_time: float) -> None:
        self.journal = journal
        self.trial_source = trial_source
        self.store = Store.from_path(journal.path.parent)
        self.budget = journal.budget
        self.fatal_error = ""
        self.change_count = 0
        self._clock_origin = start_time - journal.elapsed_seconds
        self._saved_seconds = 0.0
        budgeted = journal.get_budgeted_trials()
        retry_numbers = set(journal.retry_numbers)
        self._queue = [trial.number for trial in journal.get_running_trials()]  # interrupted trials run first
        self._retry_queue = [
            trial.number for trial in budgeted if trial.number in retry_numbers or _was_stopped_by_deadline(trial)
        ]
        self._unstarted_count = math.inf if self.budget.trials is None else self.budget.trials - len(budgeted)
        self._curves: dict[int, Curve] = {}
        self._worker_failures: Counter[int] = Counter()
        self._exclusive_trials: set[int] = set()
        self._eager_models: set[str] = set()
        self._retained_trials = trial_source.get_retained_trials()

    @property
    def seconds(self) -> float:
        """The sweep's elapsed time, including that of earlier drivers."""
        return time.monotonic() - self._clock_origin

    def _is_past_deadline(self) -> bool:
        return self.budget.seconds is not None and self.seconds >= self.budget.seconds

    def count_remaining(self) -> float:
        """Return how many trials remain to be requested, regardless of the deadline."""
        queued_count = len(self._queue) + len(self._retry_queue)
        if self.budget.trials is None and not self._retained_trials:
            failed_count = sum(trial.state == TrialState.FAILED for trial in self.journal.get_budgeted_trials())
            if failed_count >= (1 if self._is_past_deadline() else _MAX_FAILED_TRIALS):
                return queued_count
        return queued_count + self._unstarted_count

    def should_stop(self) -> bool:
        """Return whether the sweep must stop. Past the deadline, it continues only until it has a model to export."""
        if self.fatal_error:
            return True
        if not self._is_past_deadline():
            return False
        return bool(self._retained_trials or (self._curves and self.journal.objectives == AUC_ONLY))

    def is_next_exclusive(self) -> bool:
        """Return whether the next trial needs a worker and a GPU to itself."""
        return bool(self._queue) and self._queue[0] in self._exclusive_trials

    @contextmanager
    def _write_journal(self) -> Iterator[None]:
        """Make a failed write fatal: the journal may now end in a truncated line, so nothing may be appended."""
        try:
            yield
        except OSError as error:
            self.fatal_error = f"{self.store.root} cannot be written to: {format_exception(error)}"
        self.change_count += 1

    def request_trial(self) -> TrialRequest | None:
        """Return the next trial, or None if there is none."""
        if self.fatal_error or self.count_remaining() <= 0:
            return None
        with self._write_journal():
            trial = self.journal.get_trial(self._queue.pop(0) if self._queue else self._start_trial())
            return TrialRequest(
                trial.number,
                trial.config,
                DEFAULT_VALIDATION_FOLD if trial.fold is None else trial.fold,
                exclusive=trial.number in self._exclusive_trials,
                use_graphs=trial.model_name not in self._eager_models,
            )
        return None

    def _start_trial(self) -> int:
        if not self._retry_queue:
            self._unstarted_count -= 1
            return self.trial_source.start_trial()
        # Optuna cannot reopen a finished trial, so a new one replaces it and inherits its checkpoints.
        previous = self.journal.get_trial(self._retry_queue.pop(0))
        number = self.journal.start_trial(previous, retry_of=previous.number)
        files = TrialFiles(self.store, previous.number)
        files.copy_checkpoints(TrialFiles(self.store, number))
        files.clear(keep_weights=previous.number in self._retained_trials)
        return number

    def requeue(self, number: int, exclusive: bool = False) -> None:
        """Resume a running trial from its checkpoint in the next free slot or, if `exclusive`, in an idle worker."""
        if exclusive:
            self._exclusive_trials.add(number)
        self._queue.insert(0, number)

    def disable_graphs(self, model: str, cause: str) -> None:
        """Run the later trials of `model` without CUDA graphs, and log `cause` once."""
        if model not in self._eager_models:
            self._eager_models.add(model)
            log_graph_failure(model, cause)

    def handle_result(self, result: EpochResult) -> bool:
        """Record `result`, and return whether its trial should run another epoch."""
        self.fatal_error = self.fatal_error or result.fatal_error or ""
        if result.note:
            logger.info(result.note)
        if not self.fatal_error:
            with self._write_journal():
                return self._record_result(result)
        return False

    def _record_result(self, result: EpochResult) -> bool:
        number = result.number
        if result.failure:
            self._finish_trial(number, TrialState.FAILED, result.failure)
            return False
        self._curves[number] = result.curve
        recorded = dict(enumerate(self.journal.get_trial(number).epoch_aucs, start=1))
        for epoch, metrics in enumerate(result.curve, start=1):
            if recorded.get(epoch) != metrics["auc"]:
                self.journal.record_epoch(number, epoch, metrics["auc"])
            if epoch not in recorded:
                self._worker_failures.pop(number, None)
        if result.done or self.trial_source.should_prune(number, len(result.curve)):
            self._finish_trial(number, TrialState.COMPLETE if result.done else TrialState.PRUNED, result=result)
            return False
        if self.seconds > self._saved_seconds + _CLOCK_SAVE_INTERVAL:
            self._save_clock()
        return True

    def handle_worker_failure(self, number: int, cause: str, was_shared: bool) -> None:
        """Requeue a trial whose worker has died, or fail it after `_MAX_WORKER_FAILURES`.

        Args:
            number: The trial.
            cause: The text that follows the failure count in the trial's cause of failure.
            was_shared: Whether the worker ran other trials too. Any of them may have crashed it, so a trial fails only
                after it has run alone.
        """
        self._worker_failures[number] += 1
        failure_count = self._worker_failures[number]
        if failure_count < _MAX_WORKER_FAILURES or was_shared:
            logger.info("Trial %d lost its worker, and resumes from its checkpoint.", number)
            self.requeue(number, exclusive=was_shared and failure_count >= _MAX_WORKER_FAILURES - 1)
        else:
            self.handle_result(EpochResult(number, failure=f"Its worker died {failure_count} times{cause}"))

    def _finish_trial(
        self, number: int, state: TrialState, cause: str | None = None, result: EpochResult | None = None
    ) -> None:
        """Write the weights, then the journal, then delete the checkpoints: a kill between any two loses nothing."""
        curve = self._curves.pop(number, [])
        scores = {"auc": max(epoch["auc"] for epoch in curve)} if curve and state != TrialState.FAILED else {}
        scores |= result.scores if result else {}
        objectives = self.journal.objectives
        values = [scores[name] for name in objectives] if scores.keys() >= set(objectives) else []
        if state == TrialState.COMPLETE:
            self._save_weights(number, curve)
        stopped_early = not (result and result.done)
        self.journal.finish_trial(
            number, state, values, curve=curve, stopped_early=stopped_early, cause=cause, end_seconds=self.seconds
        )
        previously_retained = self._retained_trials
        self._retained_trials = self.trial_source.get_retained_trials()
        for finished in {number} | (previously_retained - self._retained_trials):
            if not _was_stopped_by_deadline(self.journal.get_trial(finished)):
                TrialFiles(self.store, finished).clear(keep_weights=finished in self._retained_trials)
        self._save_clock()

    def _save_weights(self, number: int, curve: Curve) -> None:
        files = TrialFiles(self.store, number)
        for content in files.iter_checkpoints(range(find_best_epoch(curve), len(curve) + 1)):
            with suppress(SafetensorError):
                files.store.write(WEIGHTS, serialize_tensors(checkpoints.parse_checkpoint(content)["best"]))
                return

    def _save_clock(self) -> None:
        self._saved_seconds = self.seconds
        self.journal.elapsed_seconds = self._saved_seconds

    def close(self) -> None:
        """Record the elapsed time and apply the deadline. Call this after the workers have stopped."""
        if self.fatal_error:
            return
        with self._write_journal():
            if self._is_past_deadline() and self.journal.objectives == AUC_ONLY:
                self._complete_leading_trials()
            self._save_clock()
        self.remove_stale_files()

    def _complete_leading_trials(self) -> None:
        """Complete each running trial that is its family's best, so that it can be exported and confirmed."""
        completed = group_by_family(self.journal.get_ranked_trials())
        for family, running in group_by_family(self.journal.get_running_trials()).items():
            aucs = {
                trial.number: max(epoch["auc"] for epoch in self._curves[trial.number])
                for trial in running
                if trial.number in self._curves
            }
            best_complete_auc = max((trial.signed_value for trial in completed[family]), default=-math.inf)
            if aucs and max(aucs.values()) > best_complete_auc:
                self._finish_trial(max(aucs, key=aucs.__getitem__), TrialState.COMPLETE, _DEADLINE_CAUSE)

    def remove_stale_files(self) -> None:
        """Remove the files left by a killed driver, or by a worker that outlived its trial."""
        resumable = {
            trial.number
            for trial in self.journal.get_budgeted_trials()
            if not trial.is_finished or _was_stopped_by_deadline(trial)
        }
        for number in {int(name) for name in (self.store / "trials").list_names() if name.isdecimal()} - resumable:
            TrialFiles(self.store, number).clear(keep_weights=number in self._retained_trials)


def _was_stopped_by_deadline(trial: TrialRecord) -> bool:
    """Return whether the deadline finished `trial`. A later driver resumes it."""
    return trial.cause == _DEADLINE_CAUSE
