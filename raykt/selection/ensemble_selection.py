"""Selects the trial or the weighted ensemble to export. The selection never uses test answers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raykt.data.splits import TEST, VALID
from raykt.errors import UserError
from raykt.evaluation.metrics import compute_auc, compute_scores
from raykt.inference.ensemble import Ensemble
from raykt.inference.scoring import compute_probabilities
from raykt.inference.trained_model import TrainedModel
from raykt.runs.directory import RunDirectory
from raykt.runs.records import TrialRecord, TrialState
from raykt.selection import confirmation
from raykt.selection.trial_models import load_or_train_model, load_retained_model
from raykt.training.model_building import refit_model
from raykt.training.prepared_dataset import PreparedDataset

type _Candidate = list[list[TrainedModel]]  # [fold][seed]

_GREEDY_STEP_COUNT = 12


def select_trial(run: RunDirectory, number: int | None) -> TrialRecord:
    """Return trial `number` or, by default, the confirmed winner, or else the best trial.

    Raises:
        UserError: That trial does not exist or has no score, or `run` has no complete trial.
    """
    journal = run.open_journal()
    if number is None:
        best = run.get_ranked_trials()[0]
        result = confirmation.read_result(run)
        return journal.get_trial(confirmation.get_winner_number(result)) if result else best
    trials = journal.get_trials()
    if not 0 <= number < len(trials):
        raise UserError(f"{run.path} has no trial {number}. See raykt status {run.path}")
    trial = trials[number]
    if trial.state not in (TrialState.COMPLETE, TrialState.PRUNED):
        raise UserError(f"Trial {number} has the state {trial.state}. Choose a complete or pruned trial.")
    if not trial.values:
        raise UserError(f"Trial {number} has no score, because the time limit stopped it. Choose another trial.")
    return trial


def compute_greedy_weights(correct: np.ndarray, logits: Sequence[np.ndarray]) -> np.ndarray:
    """Weight the candidates by greedy forward selection on AUC, with replacement (Caruana et al. 2004).

    Args:
        correct: [answers], the labels.
        logits: For each candidate, its [answers] logits.

    Returns:
        [candidates], weights that sum to 1.
    """
    summed_logits = np.zeros(len(correct))
    selection_counts = np.zeros(len(logits))
    for _ in range(_GREEDY_STEP_COUNT):
        best_index = int(np.argmax([compute_auc(correct, summed_logits + candidate) for candidate in logits]))
        summed_logits += logits[best_index]
        selection_counts[best_index] += 1
    return selection_counts / _GREEDY_STEP_COUNT


def _load_candidates(run: RunDirectory, dataset: PreparedDataset) -> tuple[list[PreparedDataset], list[_Candidate]]:
    """Return each fold's dataset, and the candidates. Without a confirmation there is one fold and one seed."""
    if result := confirmation.read_result(run):
        fold_models = confirmation.FoldModels(run, dataset)
        numbers = [scores["trial"] for scores in result["models"].values()]
        candidates = [
            [[fold_models.load_model(fit) for fit in fits if fit.fold == fold] for fold in fold_models.datasets]
            for fits in confirmation.get_fits(run, numbers, result["seeds"]).values()
        ]
        return list(fold_models.datasets.values()), candidates
    retained = (load_retained_model(run.store, dataset, trial) for trial in run.open_journal().get_ranked_trials())
    models = list(filter(None, retained)) or [load_or_train_model(run.store, dataset, select_trial(run, None))]
    return [dataset], [[[model]] for model in models]


def select_ensemble(run: RunDirectory, dataset: PreparedDataset) -> Ensemble:
    """Weight the finalists of `run`, or else its retained trials, on the validation answers, and score the ensemble."""
    fold_datasets, candidates = _load_candidates(run, dataset)
    fold_count = len(fold_datasets)
    validation_sets = [fold_dataset.get_evaluation_set(VALID) for fold_dataset in fold_datasets]
    correct = np.concatenate([validation_set["correct"] for validation_set in validation_sets])
    validation_logits = []
    for candidate in candidates:
        fold_logits = [
            np.mean([validation_set.predict_logits(model) for model in models], axis=0)
            for validation_set, models in zip(validation_sets, candidate, strict=True)
        ]
        validation_logits.append(np.concatenate(fold_logits))
    weights = compute_greedy_weights(correct, validation_logits)
    members_by_fold = [
        [
            (weight / len(candidate[fold_index]), model)
            for weight, candidate in zip(weights, candidates, strict=True)
            for model in candidate[fold_index]
            if weight
        ]
        for fold_index in range(fold_count)
    ]

    test_set = dataset.get_evaluation_set(TEST)
    test_logits = [
        np.sum([weight * test_set.predict_logits(model) for weight, model in fold_members], axis=0)
        for fold_members in members_by_fold
    ]
    fold_aucs = [compute_auc(test_set["correct"], logits) for logits in test_logits]
    scores = {
        "valid": compute_scores(correct, compute_probabilities(weights @ np.stack(validation_logits))),
        "test": compute_scores(test_set["correct"], compute_probabilities(np.mean(test_logits, axis=0))),
        "test_auc_over_folds": float(np.mean(fold_aucs)) if fold_count > 1 else None,
        "notes": dataset.split_notes,
    }
    members = [
        (float(weight / fold_count), replace(model, training_index=dataset.training_index))
        for fold_members in members_by_fold
        for weight, model in fold_members
    ]
    return Ensemble.from_members(members, scores)


def refit_ensemble(ensemble: Ensemble, dataset: PreparedDataset) -> Ensemble:
    """Refit every member on all of `dataset`. Each gets another seed, since some differed only in their fold."""
    members = [
        (weight, refit_model(dataset, model, model.config["seed"] + index))
        for index, (weight, model) in enumerate(ensemble.members)
    ]
    return ensemble.with_members(members)
