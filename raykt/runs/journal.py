"""The Optuna journal of a run: its trials, its budget and its elapsed time. Only the run's driver writes to it.

This is the only module that knows the names of the journal's attributes. They are part of the run format.
"""

import math
import os
import warnings
from bisect import insort
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from raykt.runs.objectives import AUC_ONLY, OBJECTIVE_SIGNS, find_pareto_indices
from raykt.runs.records import Curve, TrialRecord, TrialSpec, TrialState
from raykt.system.manifest import make_corrupt_file_error
from raykt.system.versions import Versions

OPTUNA_STATES = {
    TrialState.COMPLETE: OptunaState.COMPLETE,
    TrialState.PRUNED: OptunaState.PRUNED,
    TrialState.FAILED: OptunaState.FAIL,
    TrialState.RUNNING: OptunaState.RUNNING,
}
_STATES = {optuna_state: state for state, optuna_state in OPTUNA_STATES.items()}
_STUDY_NAME = "sweep"


@dataclass(frozen=True)
class Budget:
    """The limits of a sweep, which ends when it reaches any of them. The field names are JSON keys."""

    trials: int | None = None
    seconds: float | None = None
    trials_per_model: int | None = None


def get_directions(objectives: tuple[str, ...]) -> list[StudyDirection]:
    return [StudyDirection.MAXIMIZE if OBJECTIVE_SIGNS[name] > 0 else StudyDirection.MINIMIZE for name in objectives]


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Suppress Optuna's log messages below ERROR, and its warnings about experimental features."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def create_optuna_trial(
    spec: TrialSpec,
    state: TrialState,
    values: Sequence[float] = (),
    intermediate_values: dict[int, float] | None = None,
    attributes: dict[str, object] | None = None,
) -> FrozenTrial:
    """Convert `spec` to a trial for an Optuna study. Its parameters are named `family.setting`."""
    return optuna.trial.create_trial(
        state=OPTUNA_STATES[state],
        values=list(values) or None,
        params={f"{spec.family}.{key}": spec.config[key] for key in spec.distributions},
        distributions={f"{spec.family}.{key}": distribution for key, distribution in spec.distributions.items()},
        intermediate_values=intermediate_values,
        user_attrs=attributes,
    )


class _NoLock:
    """The run's lock already excludes other writers. Optuna's lock is a symlink that outlives a killed process."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _open_storage(path: Path) -> JournalStorage:
    return JournalStorage(JournalFileBackend(str(path), _NoLock()))  # type: ignore[arg-type]


def _encode_spec(spec: TrialSpec) -> dict[str, object]:
    attributes = {"family": spec.family, "config": spec.config, "fold": spec.fold, "of": spec.finalist}
    return {key: value for key, value in attributes.items() if value is not None}


def _decode_trial(trial: FrozenTrial, primary_objective: str) -> TrialRecord:
    attributes = trial.user_attrs
    state = _STATES[trial.state]
    epoch_aucs = tuple(auc for _, auc in sorted(trial.intermediate_values.items()))
    values = tuple(trial.values or ())
    value = values[0] if values else None
    if state == TrialState.RUNNING and primary_objective == "auc":
        value = max(epoch_aucs, default=None)
    # A kill between the two writes of `finish_trial` leaves a running trial with an outcome.
    outcome = {} if state == TrialState.RUNNING else attributes["outcome"]
    return TrialRecord(
        family=attributes["family"],
        config=attributes["config"],
        distributions={name.partition(".")[2]: distribution for name, distribution in trial.distributions.items()},
        fold=attributes.get("fold"),
        finalist=attributes.get("of"),
        number=trial.number,
        state=state,
        retry_of=attributes.get("retry_of"),
        values=values,
        value=value,
        signed_value=-math.inf if value is None else OBJECTIVE_SIGNS[primary_objective] * value,
        epoch_aucs=epoch_aucs,
        curve=outcome.get("curve", []),
        stopped_early=outcome.get("cut_short", False),
        cause=outcome.get("cause"),
        end_seconds=outcome.get("at", 0.0),
        end_timestamp=trial.datetime_complete.timestamp() if trial.datetime_complete else 0.0,
    )


class Journal:
    """Reads and appends to a journal file. Every read also sees what another process has appended.

    A finished trial never changes, so it is decoded and ranked only once.

    Args:
        path: The journal file.
        repair: Whether to remove an incomplete last line. Only the holder of the run's lock may do so.

    Attributes:
        objectives: The sweep's objectives. The first one ranks the trials.
        was_truncated: Whether `repair` removed a line.

    Raises:
        UserError: The file is missing or corrupt.
    """

    def __init__(self, path: Path, repair: bool = False) -> None:
        self.path = path
        try:
            size = path.stat().st_size
            if repair:  # a kill can leave half a line, to which the next record would be appended
                os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
            self.was_truncated = repair and path.stat().st_size < size
            self._storage = _open_storage(path)
            self._study_id = self._storage.get_study_id_from_name(_STUDY_NAME)
        except (FileNotFoundError, ValueError, KeyError) as error:
            raise make_corrupt_file_error(path) from error
        self.objectives: tuple[str, ...] = tuple(self._get_attribute("objectives", AUC_ONLY))
        self._records: dict[int, TrialRecord] = {}  # by number
        self._budgeted: dict[int, TrialRecord] = {}  # by number
        self._ranked: list[TrialRecord] = []
        self._running_numbers: list[int] = []

    @staticmethod
    def create(path: Path, budget: Budget, objectives: tuple[str, ...] = AUC_ONLY) -> "Journal":
        """Create a journal with no trials at `path`."""
        storage = _open_storage(path)
        with silence_optuna():
            study_id = storage.create_new_study(get_directions(objectives), _STUDY_NAME)
        storage.set_study_user_attr(study_id, "objectives", objectives)
        storage.set_study_system_attr(study_id, "study:metric_names", objectives)  # for optuna-dashboard
        journal = Journal(path)
        journal.budget = budget
        return journal

    def _get_attribute(self, key: str, default: object) -> Any:
        return self._storage.get_study_user_attrs(self._study_id).get(key, default)

    def _set_attribute(self, key: str, value: object) -> None:
        self._storage.set_study_user_attr(self._study_id, key, value)

    @property
    def budget(self) -> Budget:
        return Budget(**self._get_attribute("budget", {}))

    @budget.setter
    def budget(self, budget: Budget) -> None:
        self._set_attribute("budget", asdict(budget))

    @property
    def elapsed_seconds(self) -> float:
        """The running time of all the run's drivers together."""
        return self._get_attribute("seconds", 0)

    @elapsed_seconds.setter
    def elapsed_seconds(self, seconds: float) -> None:
        self._set_attribute("seconds", seconds)

    @property
    def options(self) -> dict[str, Any]:
        """The execution options that a resume reuses, as JSON."""
        return self._get_attribute("options", {})

    @options.setter
    def options(self, options: Mapping[str, object]) -> None:
        self._set_attribute("options", dict(options))

    @property
    def retry_numbers(self) -> list[int]:
        """The failed trials that the next driver retries."""
        return self._get_attribute("retry", [])

    def mark_failed_for_retry(self) -> None:
        failed_numbers = [trial.number for trial in self.get_budgeted_trials() if trial.state == TrialState.FAILED]
        self._set_attribute("retry", failed_numbers)

    def get_planned_fits(self) -> list[TrialSpec]:
        """Return the fits of a confirmation, in the order in which they start."""
        fits = self._get_attribute("fits", [])
        return [TrialSpec(fit["family"], fit["config"], fold=fit["fold"], finalist=fit["of"]) for fit in fits]

    def set_planned_fits(self, fits: Sequence[TrialSpec]) -> None:
        self._set_attribute("fits", [_encode_spec(fit) for fit in fits])

    def get_version_changes(self) -> list[Versions]:
        """Return the library versions after each change, oldest first."""
        return [change["versions"] for change in self._get_attribute("version_changes", [])]

    def record_version_change(self, versions: Versions) -> None:
        change = {"trial_count": len(self.get_trials()), "versions": versions}
        self._set_attribute("version_changes", [*self._get_attribute("version_changes", []), change])

    def start_attempt(self) -> int:
        """Record that a driver starts to run trials, and return its attempt number, counted from 1."""
        attempt = self._get_attribute("attempt", 0) + 1
        self._set_attribute("attempt", attempt)
        return attempt

    def _refresh(self) -> None:
        """Decode the trials that are new, or that were running at the last refresh."""
        trials = self._storage.get_all_trials(self._study_id, deepcopy=False)
        numbers = [*self._running_numbers, *range(len(self._records), len(trials))]
        self._running_numbers = []
        for number in numbers:
            record = _decode_trial(trials[number], self.objectives[0])
            self._records[number] = record
            self._budgeted[number] = record
            if record.retry_of is not None:
                self._budgeted.pop(record.retry_of, None)
            if record.state == TrialState.RUNNING:
                self._running_numbers.append(number)
            elif record.state == TrialState.COMPLETE:
                if record.retry_of is not None:
                    self._ranked = [trial for trial in self._ranked if trial.number != record.retry_of]
                insort(self._ranked, record, key=lambda trial: (-trial.signed_value, trial.number))

    def get_trial(self, number: int) -> TrialRecord:
        record = self._records.get(number)
        if record and record.is_finished:
            return record
        return _decode_trial(self._storage.get_trial(self._get_trial_id(number)), self.objectives[0])

    def get_trials(self) -> list[TrialRecord]:
        """Return every trial, indexed by its number."""
        self._refresh()
        return list(self._records.values())

    def get_running_trials(self) -> list[TrialRecord]:
        self._refresh()
        return [self._records[number] for number in self._running_numbers]

    def get_budgeted_trials(self) -> list[TrialRecord]:
        """Return the trials that count towards the budget: all but those that a retry has replaced."""
        self._refresh()
        return list(self._budgeted.values())

    def get_ranked_trials(self) -> list[TrialRecord]:
        """Return the complete trials, best first.

        A trial that the deadline stopped is omitted once its continuation is complete.
        """
        self._refresh()
        return list(self._ranked)

    def get_pareto_front(self) -> list[TrialRecord]:
        """Return the complete trials that no other dominates. With one objective, that is the best trial."""
        ranked = self.get_ranked_trials()
        if len(self.objectives) == 1:
            return ranked[:1]
        return [ranked[index] for index in find_pareto_indices([trial.values for trial in ranked], self.objectives)]

    def start_trial(self, spec: TrialSpec, retry_of: int | None = None) -> int:
        """Append a running trial and return its number.

        It takes one line of the journal, so a kill cannot leave a trial without its settings.
        """
        attributes = _encode_spec(spec)
        if retry_of is not None:
            attributes["retry_of"] = retry_of
        trial = create_optuna_trial(spec, TrialState.RUNNING, attributes=attributes)
        return self._storage.get_trial(self._storage.create_new_trial(self._study_id, trial)).number

    def record_epoch(self, number: int, epoch: int, auc: float) -> None:
        """Record the validation AUC of a running trial's `epoch`, counted from 1."""
        self._storage.set_trial_intermediate_value(self._get_trial_id(number), epoch, auc)

    def finish_trial(
        self,
        number: int,
        state: TrialState,
        values: Sequence[float],
        *,
        curve: Curve,
        stopped_early: bool = False,
        cause: str | None = None,
        end_seconds: float = 0.0,
    ) -> None:
        """Record the outcome of a running trial. The arguments become the `TrialRecord` fields of the same names."""
        trial_id = self._get_trial_id(number)
        outcome = {"curve": curve, "cut_short": stopped_early, "cause": cause, "at": end_seconds}
        self._storage.set_trial_user_attr(trial_id, "outcome", outcome)
        self._storage.set_trial_state_values(trial_id, OPTUNA_STATES[state], list(values) or None)

    def _get_trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)
