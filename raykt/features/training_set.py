"""The argument of `Model.start`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from raykt.features.collective import Collective
from raykt.features.encoded import EncodedSequences


@dataclass(frozen=True)
class TrainingSet:
    """The data that a model may be fitted on before its first gradient step.

    Attributes:
        answers: This worker's training answers, and no others.
        collective: Merges statistics across the workers of the trial.
        train_model: `train_model(name, **settings)` returns another model, trained on the same answers.
    """

    answers: EncodedSequences
    collective: Collective
    train_model: Callable[..., Any]  # returns a Model, which this package may not import
