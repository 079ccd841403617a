"""A ridge regression from an item's text to its residual: its success rate minus that of its skill.

A training item's estimate is leave-one-out, so it is no more accurate than a new item's will be.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raykt.features.encoded import EncodedSequences
from raykt.features.priors import Priors, assign_folds
from raykt.features.training_set import TrainingSet

_PENALTIES = (0.3, 1, 3, 10, 30, 100, 1e6)  # the last is selected when the text is uninformative


@dataclass(frozen=True)
class TextDifficulty:
    """As in `Priors`, there is a row for the fit without each fold, and a last row for the fit on all.

    The field names are `state_dict` keys. In both methods, `vectors` is the result of `Model.get_text_vectors`.
    """

    known: np.ndarray  # [folds, items] the estimates for training items
    weights: np.ndarray  # [folds, text_width] the coefficients, for any other item

    @classmethod
    def fit(cls, training: TrainingSet, priors: Priors, vectors: np.ndarray) -> Self:
        from threadpoolctl import threadpool_limits

        answers = training.answers
        item_count = priors.tables["item"].shape[-1]
        item_texts, item_skills = np.zeros((2, item_count), int)  # an item with several gets the highest id
        np.maximum.at(item_texts, answers.item, answers.text)
        np.maximum.at(item_skills, answers.item[answers.pairs.answer], answers.pairs.skill)
        item_texts, item_skills = np.max(training.collective.gather_objects((item_texts, item_skills)), axis=0)
        with threadpool_limits(1):  # rounding, and so the model, depends on the thread count
            folds = zip(*priors.compute_item_residuals(item_skills), strict=True)
            fits = [_fit_ridge(vectors[item_texts], residuals, sample_weight) for residuals, sample_weight in folds]
        return cls(*(np.stack(arrays, dtype=np.float32) for arrays in zip(*fits, strict=True)))

    def estimate_residuals(self, answers: EncodedSequences, vectors: np.ndarray) -> np.ndarray:
        """Return the estimated residual of each answer's item."""
        folds = assign_folds(answers).clip(max=len(self.known) - 1)
        return np.where(answers.item > 0, self.known[folds, answers.item], (vectors @ self.weights[-1])[answers.text])


def _fit_ridge(x: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's leave-one-out estimate, and the coefficients, for the penalty with the lowest such error."""
    eigenvalues, eigenvectors = np.linalg.eigh(x.T @ (x * sample_weight[:, None]))
    rotated = x @ eigenvectors
    inverses = 1 / (eigenvalues.clip(0)[:, None] + np.array(_PENALTIES, np.float32))
    coefficients = (rotated.T @ (sample_weight * y))[:, None] * inverses  # [components, penalties]
    leverage = sample_weight[:, None] * (np.square(rotated) @ inverses)
    estimates = (rotated @ coefficients - leverage * y[:, None]) / (1 - leverage)
    best_index = np.argmin(sample_weight @ np.square(estimates - y[:, None]))
    return estimates[:, best_index], eigenvectors @ coefficients[:, best_index]
