"""Metrics of predicted probabilities."""

from types import ModuleType

import numpy as np
from torch import Tensor

from raykt.inference.model_metrics import LearningCurve, Scores

METRICS = ("auc", "accuracy", "log_loss", "rmse")
MIN_LIKELIHOOD = 1e-7  # keeps the log loss finite


def compute_metrics[A: (np.ndarray, Tensor)](incorrect: A, correct: A, xp: ModuleType) -> list[A]:
    """Compute `METRICS` as scalars, without synchronizing a GPU with the host.

    Args:
        incorrect: The float64 probabilities that were predicted for the incorrect answers.
        correct: Those for the correct answers.
        xp: The array library of both, `numpy` or `torch`.
    """
    likelihoods = xp.concatenate([1 - incorrect, correct])
    return [
        _compute_auc_by_class(incorrect, correct, xp),
        xp.concatenate([incorrect < 0.5, correct >= 0.5]).mean(dtype=xp.float64),
        -xp.log(likelihoods.clip(MIN_LIKELIHOOD)).mean(),
        xp.sqrt(xp.square(1 - likelihoods).mean()),
    ]


def compute_auc(correct: np.ndarray, predictions: np.ndarray) -> float:
    """Return the area under the ROC curve of `predictions`, for the labels `correct`. A tie counts as one half."""
    return float(_compute_auc_by_class(predictions[correct == 0], predictions[correct == 1], np))


def compute_scores(correct: np.ndarray, probabilities: np.ndarray) -> Scores:
    """Return each of `METRICS` for `probabilities` and the labels `correct`, and the number of `answers`."""
    values = compute_metrics(probabilities[correct == 0].astype(float), probabilities[correct == 1].astype(float), np)
    return dict(zip(METRICS, map(float, values), strict=True), answers=len(correct))


def find_best_epoch(curve: LearningCurve) -> int:
    """Return the first epoch of `curve` with the highest validation AUC, counted from 1."""
    return 1 + int(np.argmax([epoch["auc"] for epoch in curve]))


def _compute_auc_by_class[A: (np.ndarray, Tensor)](incorrect: A, correct: A, xp: ModuleType) -> A:
    incorrect = _sort_values(incorrect)
    correct = _sort_values(correct)
    ranks = xp.searchsorted(incorrect, correct, side="left") + xp.searchsorted(incorrect, correct, side="right")
    return ranks.sum(dtype=xp.float64) / (2 * len(incorrect) * len(correct))


def _sort_values[A: (np.ndarray, Tensor)](values: A) -> A:
    if isinstance(values, Tensor):
        return values.sort().values
    return np.sort(values)
