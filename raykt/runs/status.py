"""The status of a sweep, as JSON. Reading it loads neither Ray nor torch."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, overload

from raykt.runs.journal import Journal
from raykt.runs.objectives import OBJECTIVE_SIGNS
from raykt.runs.records import TrialRecord, TrialState

if TYPE_CHECKING:
    import pandas as pd


class TrialStatus(TypedDict):
    number: int
    state: str  # the value of a `TrialState`
    value: float | None  # in the first objective
    values: dict[str, float]  # by objective
    auc: float | None  # of the best epoch
    family: str
    params: dict[str, Any]  # the model and every setting
    searched: list[str]  # the keys of `params` that were sampled
    epochs: int
    seconds: float | None
    cause: str | None
    retry_of: int | None


class BudgetStatus(TypedDict):
    trials: int | None
    seconds: float | None
    trials_per_model: int | None


class _Printer(Protocol):
    def text(self, text: str, /) -> None:
        """Append `text` to IPython's output."""


class Status(dict[str, Any]):
    """The object that `raykt status --json` prints.

    Its keys are `trials` (indexed by number), `best`, `objectives`, `pareto` (trial numbers), `counts` (by state),
    `budget`, `seconds` (elapsed) and `active` (whether a driver is running).
    """

    if TYPE_CHECKING:  # a TypedDict cannot have methods

        @overload  # type: ignore[override]
        def __getitem__(self, key: Literal["trials"]) -> list[TrialStatus]: ...
        @overload
        def __getitem__(self, key: Literal["best"]) -> TrialStatus | None: ...
        @overload
        def __getitem__(self, key: Literal["objectives"]) -> list[str]: ...
        @overload
        def __getitem__(self, key: Literal["pareto"]) -> list[int]: ...
        @overload
        def __getitem__(self, key: Literal["counts"]) -> dict[str, int]: ...
        @overload
        def __getitem__(self, key: Literal["budget"]) -> BudgetStatus: ...
        @overload
        def __getitem__(self, key: Literal["seconds"]) -> float: ...
        @overload
        def __getitem__(self, key: Literal["active"]) -> bool: ...
        def __getitem__(self, key: str) -> object: ...

    def leaderboard(self) -> "pd.DataFrame":
        """Return a table with one row per trial, best first, and one column per setting."""
        import pandas as pd

        primary_objective, *other_objectives = self["objectives"]
        columns = ["number", "family", "state", "value", *other_objectives, "epochs", "seconds", "cause"]
        table = pd.DataFrame([{**trial, **trial["values"]} for trial in self["trials"]], columns=columns)
        params = pd.DataFrame([trial["params"] for trial in self["trials"]]).rename(columns={"epochs": "most_epochs"})
        table = table.join(params.rename(columns={name: f"{name}_" for name in columns}))
        return table.sort_values("value", ascending=OBJECTIVE_SIGNS[primary_objective] < 0, kind="stable")

    def __repr__(self) -> str:
        summary = ", ".join(f"{count} {state}" for state, count in self["counts"].items() if count) or "no trials"
        if best := self["best"]:
            objective = self["objectives"][0].upper()
            summary += f"; best: trial {best['number']}, {best['family']}, validation {objective} {best['value']:.4f}"
        return f"<Status {summary}>"

    def _repr_pretty_(self, printer: _Printer, _: bool) -> None:
        """Keep IPython from printing every trial."""
        printer.text(repr(self))


def _get_trial_status(trial: TrialRecord, objectives: tuple[str, ...]) -> TrialStatus:
    return {
        "number": trial.number,
        "state": trial.state.value,
        "value": trial.value,
        "values": dict(zip(objectives, trial.values, strict=False)),
        "auc": max(trial.epoch_aucs, default=None),
        "family": trial.family,
        "params": {key: value for key, value in trial.config.items() if key != "seed"},
        "searched": list(trial.distributions),
        "epochs": len(trial.curve or trial.epoch_aucs),
        "seconds": sum(epoch["seconds"] for epoch in trial.curve) if trial.curve else None,
        "cause": trial.cause,
        "retry_of": trial.retry_of,
    }


def get_status(journal: Journal, active: bool) -> Status:
    """Return the status of the sweep in `journal`. `active` is whether a driver is running it."""
    ranked = journal.get_ranked_trials()
    front = journal.get_pareto_front()
    state_counts = Counter(trial.state for trial in journal.get_budgeted_trials())
    # Read last, so that it includes every trial above even if a driver is appending.
    trials = [_get_trial_status(trial, journal.objectives) for trial in journal.get_trials()]
    return Status(
        trials=trials,
        best=trials[ranked[0].number] if ranked else None,
        objectives=list(journal.objectives),
        pareto=[trial.number for trial in front],
        counts={state.value: state_counts[state] for state in TrialState},
        budget=asdict(journal.budget),
        seconds=journal.elapsed_seconds,
        active=active,
    )
