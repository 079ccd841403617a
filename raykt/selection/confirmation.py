"""Confirms the finalists of a sweep: plans their fits over folds and seeds, and compares the fitted models."""

import json

import numpy as np

from raykt.data.splits import TEST, get_validation_folds
from raykt.errors import TrainingFailed, UserError
from raykt.evaluation.bootstrap import compare_models
from raykt.evaluation.comparison import describe_comparison
from raykt.inference.trained_model import TrainedModel
from raykt.runs.directory import JOURNAL, RunDirectory
from raykt.runs.journal import Budget, Journal
from raykt.runs.records import TrialRecord, TrialSpec, TrialState, group_by_family
from raykt.selection.confirmation_result import ConfirmationResult, FinalistScores
from raykt.selection.trial_models import load_or_train_model
from raykt.system.atomic import create_directory_atomically
from raykt.system.manifest import read_json
from raykt.system.storage import Store
from raykt.training.prepared_dataset import PreparedDataset

RESULT_FILE = "result.json"


def format_label(trial: TrialRecord) -> str:
    """Return the name of `trial` in comparisons. It is a key in result.json."""
    return f"{trial.family}, trial {trial.number}"


def select_finalists(run: RunDirectory, top: int, per_model: bool) -> list[TrialRecord]:
    """Return the `top` complete trials of `run` or, with `per_model`, of each family.

    Raises:
        UserError: `run` has no complete trial, or its first objective is not AUC.
    """
    objective = run.open_journal().objectives[0]
    if objective != "auc":
        raise UserError(f"confirm selects by AUC, but {run.path} ranks by {objective.upper()}. Export a trial instead.")
    ranked = run.get_ranked_trials()
    if per_model:
        return [trial for family_trials in group_by_family(ranked).values() for trial in family_trials[:top]]
    return ranked[:top]


def plan_fits(run: RunDirectory, finalists: list[TrialRecord], seed_count: int) -> Journal:
    """Plan one fit per finalist, fold and seed, and mark the failed fits for retry.

    Fits that have already started are not repeated. The caller holds the run's lock.

    Returns:
        The confirmation's journal, which is created if necessary.
    """
    path = run.confirmation_directory / JOURNAL
    if not path.exists():
        with create_directory_atomically(run.confirmation_directory) as directory:
            Journal.create(directory / JOURNAL, Budget(0))
    journal = Journal(path, repair=True)
    first_seed = run.manifest["seed"]
    requested_fits = [
        TrialSpec(trial.family, trial.config | {"seed": seed}, fold=fold, finalist=trial.number)
        for fold in get_validation_folds(run.manifest["split"])  # outermost, since a worker caches one fold's tensors
        for trial in finalists
        for seed in range(first_seed, first_seed + seed_count)
    ]
    started_fits = journal.get_planned_fits()[: len(journal.get_budgeted_trials())]
    fits = started_fits + [fit for fit in requested_fits if fit not in started_fits]
    journal.set_planned_fits(fits)
    journal.mark_failed_for_retry()
    journal.budget = Budget(len(fits))
    return journal


def get_fits(run: RunDirectory, finalist_numbers: list[int], seed_count: int) -> dict[int, list[TrialRecord]]:
    """Return each finalist's fits with the first `seed_count` seeds, by the finalist's trial number."""
    fits: dict[int, list[TrialRecord]] = {number: [] for number in finalist_numbers}
    for fit in Journal(run.confirmation_directory / JOURNAL).get_budgeted_trials():
        if fit.finalist in fits and fit.config["seed"] < run.manifest["seed"] + seed_count:
            fits[fit.finalist].append(fit)
    return fits


class FoldModels:
    """Loads the models of a confirmation's fits.

    Attributes:
        datasets: By fold, the dataset in which that fold is the validation set.
    """

    def __init__(self, run: RunDirectory, dataset: PreparedDataset) -> None:
        self._store = Store.from_path(run.confirmation_directory)
        folds = get_validation_folds(dataset.split)
        self.datasets = {fold: dataset.select_validation_fold(fold, run.store) for fold in folds}

    def load_model(self, fit: TrialRecord) -> TrainedModel:
        assert fit.fold is not None  # every fit has one
        return load_or_train_model(self._store, self.datasets[fit.fold], fit)


def _describe_missing_families(run: RunDirectory) -> list[str]:
    """Return a note for each family of the sweep that has no complete trial, and therefore no finalist."""
    trials_by_family = group_by_family(run.open_journal().get_budgeted_trials())
    notes = []
    for family in run.manifest["space"]["models"]:
        states = {trial.state for trial in trials_by_family[family]}
        if TrialState.COMPLETE in states:
            continue
        if TrialState.RUNNING in states:
            cause = "its trial was interrupted"
            flags = "--time DURATION"
        elif TrialState.FAILED in states:
            cause = "its trials failed"
            flags = "--retry-failed"
        else:
            cause = "its trials were pruned" if states else "it has no trial"
            flags = "--trials-per-model N"
        notes.append(f"{family} is excluded, because {cause}. Run raykt resume with {flags}, and confirm again.")
    return notes


def evaluate_finalists(
    run: RunDirectory, dataset: PreparedDataset, finalists: list[TrialRecord], seed_count: int, per_model: bool = False
) -> ConfirmationResult:
    """Select the winner on the validation folds, then score the test students, and store the result in `run`.

    Args:
        run: A run whose planned fits have all finished.
        dataset: The run's dataset.
        finalists: The trials to compare. One with a failed fit is reported, and not scored.
        seed_count: The number of seeds per fold.
        per_model: Whether to add a note for each family that has no finalist.

    Raises:
        TrainingFailed: Every finalist has a failed fit.
    """
    fits = get_fits(run, [trial.number for trial in finalists], seed_count)
    failures = {}
    valid_aucs = {}
    for trial in finalists:
        causes = [str(fit.cause) for fit in fits[trial.number] if not fit.values]
        if causes:
            failures[format_label(trial)] = causes[0]
        else:
            valid_aucs[trial.number] = float(np.mean([fit.values[0] for fit in fits[trial.number]]))
    if not valid_aucs:
        raise TrainingFailed(f"Every finalist has a failed fit. The first cause: {next(iter(failures.values()))}")
    ranked = [trial for trial in finalists if trial.number in valid_aucs]
    ranked.sort(key=lambda trial: -valid_aucs[trial.number])

    test_set = dataset.get_evaluation_set(TEST)
    fold_models = FoldModels(run, dataset)
    probabilities = {
        format_label(trial): [test_set.predict_probabilities(fold_models.load_model(fit)) for fit in fits[trial.number]]
        for trial in ranked
    }
    comparison = compare_models(test_set["correct"], test_set.group, probabilities, format_label(ranked[0]))
    models: dict[str, FinalistScores] = {}
    for trial in ranked:
        models[format_label(trial)] = {
            **comparison["models"][format_label(trial)],
            "trial": trial.number,
            "family": trial.family,
            "config": trial.config,
            "valid_auc": valid_aucs[trial.number],
        }
    journal = run.open_journal()
    result = ConfirmationResult(
        winner=comparison["winner"],
        students=comparison["students"],
        answers=comparison["answers"],
        models=models,
        verdict=describe_comparison(comparison),
        failed=failures,
        budget={
            "trials": len(journal.get_budgeted_trials()),
            "seconds": journal.elapsed_seconds,
            "trials_per_model": journal.budget.trials_per_model,
        },
        folds=get_validation_folds(dataset.split),
        seeds=seed_count,
        data=run.manifest["data"],
        fingerprint=run.manifest["fingerprint"],
        split=run.manifest["split"],
        versions=run.get_versions(),
        notes=[*dataset.split_notes, *(_describe_missing_families(run) if per_model else [])],
    )
    Store.from_path(run.confirmation_directory).write(RESULT_FILE, json.dumps(result, indent=1).encode())
    return result


def read_result(run: RunDirectory) -> ConfirmationResult | None:
    """Return the stored result, or None if there is none or the sweep's best trial is newer than its finalists."""
    path = run.confirmation_directory / RESULT_FILE
    if not path.exists():
        return None
    result: ConfirmationResult = read_json(path)
    best_label = format_label(run.open_journal().get_ranked_trials()[0])
    return result if best_label in result["models"] or best_label in result["failed"] else None


def get_winner_number(result: ConfirmationResult) -> int:
    """Return the number of the sweep's trial that won the confirmation."""
    return result["models"][result["winner"]]["trial"]
