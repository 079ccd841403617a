"""Converts the options `trials`, `time` and `trials_per_model` to a budget."""

import math
import re
from dataclasses import replace
from datetime import timedelta

from raykt.errors import UserError, format_option, truncate_text, validate_integer
from raykt.runs.journal import Budget, Journal

DEFAULT_TRIALS = 24
MAX_TRIALS = 100_000
Duration = str | float | timedelta
_UNIT_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_DURATION_TERM = r"(\d+(?:\.\d+)?) ?(sec|min|[smhd]) ?"


def parse_duration(duration: Duration, option: str = "time") -> float:
    """Convert `duration` to seconds.

    Args:
        duration: A number of seconds, a timedelta, or text such as "1h30m". Text needs a unit, since "30" is ambiguous.
        option: The keyword argument that an error names.

    Raises:
        UserError: `duration` is malformed, or is not positive and finite.
    """
    if isinstance(duration, str):
        text = duration.lower()
        terms = re.findall(_DURATION_TERM, text) if re.fullmatch(f"({_DURATION_TERM})+", text) else []
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in terms)
    else:
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 0 < seconds < math.inf:
        raise UserError(
            f'{format_option(option)} must be a duration such as 90s, 30m or 1h30m, got "{truncate_text(duration)}".'
        )
    return float(seconds)


def parse_budget(trials: int | None, time: Duration | None, trials_per_model: int | None, family_count: int) -> Budget:
    """Return the budget of a new sweep over `family_count` families. With no limit, it has `DEFAULT_TRIALS` trials.

    Raises:
        UserError: A limit is invalid, or both `trials` and `trials_per_model` are given.
    """
    if trials_per_model is not None:
        if trials is not None:
            raise UserError(f"Give {format_option('trials')} or {format_option('trials_per_model')}, not both.")
        validate_integer(format_option("trials_per_model"), trials_per_model, maximum=MAX_TRIALS // family_count)
        trials_per_model = int(trials_per_model)
        trials = trials_per_model * family_count
    elif trials is not None:
        validate_integer(format_option("trials"), trials, maximum=MAX_TRIALS)
        trials = int(trials)
    elif time is None:
        trials = DEFAULT_TRIALS
    return Budget(trials, None if time is None else parse_duration(time), trials_per_model)


def extend_budget(
    journal: Journal, trials: int | None, time: Duration | None, trials_per_model: int | None, family_count: int
) -> Budget:
    """Return the budget with which the sweep in `journal` resumes. With no new limit, it is unchanged.

    Args:
        journal: The sweep's journal.
        trials: A new total. It removes the previous time limit.
        time: Additional time from now, for the remaining trials or, if none remains, for new ones.
        trials_per_model: A new total for each family, instead of `trials`.
        family_count: The number of families in the space.

    Raises:
        UserError: A limit is invalid, or the total is below the number of trials that have started.
    """
    previous = journal.budget
    if trials is None and time is None and trials_per_model is None:
        return previous
    budget = parse_budget(trials, time, trials_per_model, family_count)
    started_trials = journal.get_budgeted_trials()
    if budget.trials is None:
        if previous.trials is not None and sum(trial.is_finished for trial in started_trials) < previous.trials:
            budget = replace(previous, seconds=budget.seconds)
    elif budget.trials < len(started_trials):
        option = format_option("trials" if trials_per_model is None else "trials_per_model")
        raise UserError(
            f"This sweep has {len(started_trials)} trials already, but {option} gives a total of {budget.trials}. "
            "Increase it."
        )
    if budget.seconds is None:
        return budget
    return replace(budget, seconds=budget.seconds + journal.elapsed_seconds)
