"""Formats a sweep's status as text."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from raykt.errors import truncate_text
from raykt.runs.objectives import OBJECTIVE_SIGNS

if TYPE_CHECKING:  # it imports Optuna, which commands that only format settings do not need
    from raykt.runs.status import Status, TrialStatus


def format_duration(seconds: float) -> str:
    """Format `seconds` as "45s", "2m05s" or "1h30m"."""
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def format_setting(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.3g}" if isinstance(value, float) else truncate_text(value)


def format_searched_settings(trial: TrialStatus) -> str:
    return " ".join(f"{key}={format_setting(trial['params'][key])}" for key in trial["searched"])


def get_display_state(status: Status, trial: TrialStatus) -> str:
    """Return the state of `trial`. A running trial is "interrupted" if the run has no driver."""
    return _format_state(status, trial["state"])


def _format_state(status: Status, state: str) -> str:
    return "interrupted" if state == "running" and not status["active"] else state


def format_progress(status: Status) -> str:
    """Return a line such as "3 of 8 trials ended (2 complete, 1 pruned), 45s of 2m00s."."""
    budget = status["budget"]
    counts = status["counts"]
    line = str(sum(counts.values()) - counts["running"])
    if budget["trials"]:
        line += f" of {budget['trials']}"
    line += " trials ended"
    state_counts = [f"{count} {_format_state(status, state)}" for state, count in counts.items() if count]
    if state_counts:
        line += f" ({', '.join(state_counts)})"
    line += f", {format_duration(status['seconds'])}"
    if budget["seconds"]:
        line += f" of {format_duration(budget['seconds'])}"
    return f"{line}."


def format_trial_line(status: Status, trial: TrialStatus, finished_count: int) -> str:
    """Return the progress line for a finished `trial`. `finished_count` includes that trial."""
    total = status["budget"]["trials"]
    counter = f"{finished_count}/{total}" if total else finished_count
    line = f"[{counter}] trial {trial['number']} {trial['family']} {trial['state']}"
    if not trial["values"]:
        return f"{line}: {trial['cause']}"
    line += f" at epoch {trial['epochs']}: {format_scores(trial)}"
    best = status["best"]
    if best and len(status["objectives"]) == 1:
        line += f", best {best['value']:.4f}"
    return f"{line}  {format_searched_settings(trial)}".rstrip()


def format_scores(trial: TrialStatus) -> str:
    return ", ".join(f"{name.upper()} {value:.4f}" for name, value in trial["values"].items())


def rank_trials(status: Status) -> list[TrialStatus]:
    """Return every trial, best first. Those without a value come last."""
    sign = OBJECTIVE_SIGNS[status["objectives"][0]]
    return sorted(status["trials"], key=lambda trial: (trial["value"] is None, -sign * (trial["value"] or 0)))


def select_leaderboard_trials(status: Status, top: int) -> list[TrialStatus]:
    """Return the `top` trials, each family's best, the Pareto front and the running trials, best first."""
    ranked = rank_trials(status)
    family_bests = {trial["family"]: trial["number"] for trial in reversed(ranked)}
    numbers = {*family_bests.values(), *status["pareto"]}
    return [
        trial
        for index, trial in enumerate(ranked)
        if index < top or trial["number"] in numbers or trial["state"] == "running"
    ]


def format_failures(status: Status, max_lines: int = 10) -> list[str]:
    """Return a line per cause of failure, most frequent first. Trials that have been retried are omitted."""
    retried_numbers = {trial["retry_of"] for trial in status["trials"]}
    numbers_by_cause = defaultdict(list)
    for trial in status["trials"]:
        if trial["state"] == "failed" and trial["number"] not in retried_numbers:
            numbers_by_cause[trial["cause"]].append(trial["number"])
    lines = []
    for cause, numbers in sorted(numbers_by_cause.items(), key=lambda item: -len(item[1]))[:max_lines]:
        others = f" and {len(numbers) - 1} more" if len(numbers) > 1 else ""
        lines.append(f"Trial {numbers[0]}{others} failed: {cause}")
    return lines
