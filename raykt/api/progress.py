"""The progress output of the public functions: log lines, and a live leaderboard in a terminal."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from raykt.api.log_output import is_progress_enabled
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.summary import list_warnings
from raykt.system.streams import ignore_write_errors

if TYPE_CHECKING:
    from raykt.runs.status import Status
    from raykt.training.trainer import GradientTrainer

logger = logging.getLogger(__name__)
_LEADERBOARD_MARGIN = 4  # terminal lines that the live leaderboard leaves free


def log_data_summary(log: InteractionLog, notes: Iterable[str]) -> None:
    """Log the size of `log`, its warnings and `notes`."""
    if not is_progress_enabled():  # computing the warnings takes a pass over the log
        return
    student_count = len(log.answers["student"].cat.categories)
    parts = [f"{len(log.answers):,} answers by {student_count:,} students"]
    if log.merged_count:
        parts.append(f"{log.merged_count:,} rows merged")
    parts += [f"{count:,} rows dropped ({reason})" for reason, count in log.dropped_counts.items() if count]
    logger.info("%s: %s.", log.name, "; ".join(parts))
    for note in [*list_warnings(log), *notes]:
        logger.info(note)
    for topic, evidence in log.schema.evidence.items():
        logger.debug("Inferred %s: %s", topic, evidence)


def log_epoch(trainer: "GradientTrainer") -> None:
    """Log the validation AUC of the epoch that `trainer` has just finished."""
    scores = trainer.curve[-1]
    message = "%s, epoch %d: validation AUC %.4f (%.1f s)"
    logger.info(message, trainer.model.name, len(trainer.curve), scores["auc"], scores["seconds"])


@contextmanager
def show_sweep_progress() -> Iterator[Callable[["Status"], None] | None]:
    """Yield a callback to call whenever the sweep's status changes, or None if progress is disabled."""
    from rich.console import Console
    from rich.live import Live

    from raykt.reporting.leaderboard import build_live_leaderboard

    console = Console(file=ignore_write_errors(sys.stderr))
    if not is_progress_enabled():
        yield None
    elif console.is_interactive and not console.is_jupyter:
        with Live(console=console, transient=True, redirect_stdout=False) as live:
            yield lambda status: live.update(build_live_leaderboard(status, console.height - _LEADERBOARD_MARGIN))
    else:
        yield _TrialLogger().log_status


class _TrialLogger:
    """Logs the sweep's initial progress, and then one line for each trial that finishes."""

    def __init__(self) -> None:
        self._logged_trials: set[int] | None = None

    def log_status(self, status: "Status") -> None:
        from raykt.reporting.formatting import format_progress, format_trial_line

        finished_trials = {trial["number"] for trial in status["trials"] if trial["state"] != "running"}
        if self._logged_trials is None:
            logger.info(format_progress(status))
        else:
            new_trials = sorted(finished_trials - self._logged_trials)
            finished_count = sum(status["counts"].values()) - status["counts"]["running"]
            for ordinal, number in enumerate(new_trials, start=finished_count - len(new_trials) + 1):
                logger.info(format_trial_line(status, status["trials"][number], ordinal))
        self._logged_trials = finished_trials
