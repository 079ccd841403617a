"""The result of comparing models, as `confirm` and `evaluate` return and store it, and its description in text."""

from typing import Literal, TypedDict

type Metric = Literal["auc", "accuracy", "log_loss", "rmse", "calibration_error"]

METRIC_TITLES: dict[Metric, str] = {
    "auc": "AUC",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "calibration_error": "calibration error",
}
METRICS = tuple(METRIC_TITLES)
_MIN_STUDENT_COUNT = 30  # with fewer, bootstrap intervals are too narrow


class Interval(TypedDict):
    """An estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float


class MetricIntervals(TypedDict):
    """An interval for each of `METRICS`."""

    auc: Interval
    accuracy: Interval
    log_loss: Interval
    rmse: Interval
    calibration_error: Interval


class ModelScores(MetricIntervals):
    """One model's scores, as means over its fits."""

    difference: MetricIntervals  # this model's score minus the winner's, paired by resample
    tied: bool  # whether the interval of the AUC difference contains 0
    aucs: list[float]  # one per fit


class Comparison[M: ModelScores](TypedDict):
    """The scores of several models on the same answers."""

    winner: str  # a key of `models`
    students: int
    answers: int
    models: dict[str, M]


def format_interval(interval: Interval, sign: str = "") -> str:
    """Format `interval` as "value (low to high)". `sign` is the sign option of a format specification, such as "+"."""
    return f"{interval['value']:{sign}.4f} ({interval['low']:{sign}.4f} to {interval['high']:{sign}.4f})"


def describe_comparison[M: ModelScores](comparison: Comparison[M]) -> list[str]:
    """Return sentences that state how the AUC of the winner of `comparison` relates to that of each other model."""
    tied_models = []
    better_models = []
    worse_models = []
    for name, scores in comparison["models"].items():
        if name == comparison["winner"]:
            continue
        if scores["tied"]:
            tied_models.append(name)
        elif scores["difference"]["auc"]["value"] > 0:
            better_models.append(name)
        else:
            worse_models.append(name)

    sentences = []
    if tied_models:
        sentences.append(f"Its AUC does not differ significantly from that of {'; '.join(tied_models)}.")
    if worse_models:
        sentences.append(f"It is better than {'; '.join(worse_models)}.")
    if better_models:
        sentences.append(f"On these students it is worse than {'; '.join(better_models)}.")
    if comparison["students"] < _MIN_STUDENT_COUNT:
        sentences.append(f"With only {comparison['students']} students, the intervals are too narrow.")
    return sentences
