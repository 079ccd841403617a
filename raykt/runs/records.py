"""The typed form of a journal's trials."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from optuna.distributions import BaseDistribution

type Curve = list[dict[str, float]]  # the validation metrics of each epoch
type TrialConfig = dict[str, Any]  # `model`, `seed` and every setting


class TrialState(StrEnum):
    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"
    RUNNING = "running"  # or interrupted, if the run has no driver


@dataclass(frozen=True)
class TrialSpec:
    """What a trial trains.

    Attributes:
        family: The name of its entry in the search space.
        config: The model, the seed and every setting.
        distributions: For each searched setting, the distribution that it was sampled from.
        fold: The validation fold of a confirmation fit.
        finalist: The number of the sweep's trial that a confirmation fit replicates.
    """

    family: str
    config: TrialConfig
    distributions: dict[str, BaseDistribution] = field(default_factory=dict)
    fold: int | None = None
    finalist: int | None = None

    @property
    def model_name(self) -> str:
        return self.config["model"]


@dataclass(frozen=True, kw_only=True)
class TrialRecord(TrialSpec):
    """A trial as the journal records it. Records are cached and shared, so callers must not mutate their fields.

    Attributes:
        number: Its index in the journal.
        state: Whether it is running, or how it finished.
        retry_of: The trial that it replaces, which failed or was stopped by the deadline.
        values: Its final value in each objective. Empty if it is running or was not scored.
        value: Its value in the first objective; while it runs, its best AUC if that is the first objective.
        signed_value: `value`, negated if the objective is minimized, or -inf without one. Higher is better.
        epoch_aucs: The validation AUC of each epoch so far.
        curve: Every metric of each epoch. This and the following fields are set when the trial finishes.
        stopped_early: Whether the pruner, the deadline or a failure ended its training.
        cause: Why it failed, or that the deadline stopped it.
        end_seconds: The sweep's elapsed time when it finished.
        end_timestamp: The POSIX time at which it finished.
    """

    number: int
    state: TrialState
    retry_of: int | None = None
    values: tuple[float, ...] = ()
    value: float | None = None
    signed_value: float = -math.inf
    epoch_aucs: tuple[float, ...] = ()
    curve: Curve = field(default_factory=list)
    stopped_early: bool = False
    cause: str | None = None
    end_seconds: float = 0.0
    end_timestamp: float = 0.0

    @property
    def is_finished(self) -> bool:
        return self.state != TrialState.RUNNING


def group_by_family(trials: Iterable[TrialRecord]) -> defaultdict[str, list[TrialRecord]]:
    """Return the trials of each family, in the order of `trials`."""
    trials_by_family = defaultdict(list)
    for trial in trials:
        trials_by_family[trial.family].append(trial)
    return trials_by_family


def sort_best_first(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Sort `trials` by the first objective. Ties keep their order, and trials without a value come last."""
    return sorted(trials, key=lambda trial: trial.signed_value, reverse=True)
