"""Held-out answers to score, with their histories."""

from dataclasses import dataclass

import numpy as np

from raykt.data.sequences import Sequences
from raykt.evaluation.metrics import compute_scores
from raykt.inference.model_metrics import Scores
from raykt.inference.predictor import Predictor


@dataclass(frozen=True)
class EvaluationSet:
    """The validation or the test answers of a dataset.

    Attributes:
        sequences: The scored answers, and the earlier answers that a model may use as history.
        target_mask: Whether each answer is scored.
    """

    sequences: Sequences
    target_mask: np.ndarray

    def __getitem__(self, column: str) -> np.ndarray:
        """Return the values of `column` at the scored answers."""
        return self.sequences[column][self.target_mask]

    @property
    def group(self) -> np.ndarray:
        """The bootstrap's resampling unit for each scored answer. Duplicate students share one."""
        return self.sequences.group[self.target_mask]

    def predict_logits(self, predictor: Predictor) -> np.ndarray:
        """Return the logit of `predictor` for each scored answer."""
        return predictor.predict_logits(self.sequences, self.target_mask)

    def predict_probabilities(self, predictor: Predictor) -> np.ndarray:
        """Return the probability of `predictor` for each scored answer."""
        return predictor.predict_probabilities(self.sequences, self.target_mask)

    def compute_scores(self, predictor: Predictor) -> Scores:
        """Return the metrics of `predictor` on the scored answers, and the number of `answers`."""
        return compute_scores(self["correct"], self.predict_probabilities(predictor))
