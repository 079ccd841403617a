"""The schema of `Predictor.metrics`, which an export stores as metrics.json."""

from typing import TypedDict

type Scores = dict[str, float]  # each metric's value, and the number of scored `answers`
type LearningCurve = list[dict[str, float]]  # for each epoch, the validation scores and the `seconds`


class MemberWeight(TypedDict):
    """The total weight in an ensemble of the models that were trained with one trial's configuration."""

    trial: int
    model: str
    weight: float


class _RequiredMetrics(TypedDict):
    model: str
    split: str
    refit: bool  # whether the model was retrained on every answer after it was scored
    trained_until: float | None  # the timestamp of the latest training answer


class ModelMetrics(_RequiredMetrics, total=False):
    """The scores and the training history of a model or an ensemble."""

    # After scoring
    valid: Scores
    test: Scores
    notes: list[str]
    # Of a single model
    epochs: int
    best_epoch: int
    seconds_per_epoch: float
    curve: LearningCurve
    # Of a run's export
    trial: int
    retrained: bool  # whether the trial was trained again because the run did not retain its weights
    test_auc_over_folds: float | None
    # Of an ensemble
    members: list[MemberWeight]
