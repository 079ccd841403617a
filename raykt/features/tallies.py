"""Features that summarize a student's whole history before each answer, each scaled to about unit magnitude."""

from collections.abc import Collection, Iterator

import numpy as np

from raykt.features import priors
from raykt.features.encoded import EncodedSequences
from raykt.features.history import HistoryIndexes

_SMOOTHING_RATES = (0.4, 0.1, 0.02)
_SESSION_GAP_SECONDS = 1800
_HISTORY_FEATURE_COUNT = 32
_TIME_FEATURE_COUNT = 8


def _has_times(inputs: Collection[str]) -> bool:
    return "time" in inputs or "elapsed" in inputs


def count_features(inputs: Collection[str]) -> int:
    """Return the number of columns of `compute_tallies` for a log with the input roles `inputs`."""
    return priors.FEATURE_COUNT + _HISTORY_FEATURE_COUNT + (_TIME_FEATURE_COUNT if _has_times(inputs) else 0)


def compute_tallies(
    answers: EncodedSequences, fitted_priors: priors.Priors, item_residuals: np.ndarray | None = None
) -> np.ndarray:
    """Compute the features of each answer.

    Args:
        answers: Whole histories.
        fitted_priors: The difficulties from the training answers.
        item_residuals: See `Priors.compute_features`.

    Returns:
        [answers, `count_features`]. Column 0 is the logit of the item's prior.
    """
    features = np.empty((len(answers), count_features(answers.vocabulary.inputs)), np.float32)
    for rows, chunk in answers.iter_chunks():
        chunk_residuals = None if item_residuals is None else item_residuals[rows]
        features[rows] = np.stack(list(_iter_columns(chunk, fitted_priors, chunk_residuals)), dtype=np.float32).T
    return features


def _scale_counts(counts: np.ndarray) -> np.ndarray:
    return np.log1p(counts.astype(np.float32)) / 2


def _scale_seconds(seconds: np.ndarray) -> np.ndarray:
    return np.nan_to_num(_scale_counts(seconds.clip(0)) / 2 - 1)


def _iter_columns(
    answers: EncodedSequences, fitted_priors: priors.Priors, item_residuals: np.ndarray | None
) -> Iterator[np.ndarray]:
    histories = HistoryIndexes(answers)
    prior, prior_columns = fitted_priors.compute_features(answers, histories, item_residuals)
    yield from prior_columns
    residual = answers.correct - prior
    index = np.arange(len(answers))
    bundle_start = answers.sequences.first_index + answers.sequences["visible"]  # gaps are measured from here
    for history in (histories.overall, histories.skill, histories.item):
        successes = history.sum_history(answers.correct)
        streak = history.compute_streak(answers.correct)
        last_result = np.sign(streak)
        columns = [
            _scale_counts(successes),
            _scale_counts(history.count - successes),
            last_result,
            last_result * _scale_counts(np.abs(streak)),
            4 * history.sum_history(residual) / (history.count + 3),
        ]
        if history is not histories.item:
            columns += history.compute_moving_averages(4 * residual, _SMOOTHING_RATES)
        if history is not histories.overall:
            gap = np.where(history.count > 0, bundle_start[history.answer_index] - history.get_last_value(index, 0), 0)
            columns += [_scale_counts(gap) / 1.5, gap == 1, history.count == 0]
        yield from map(answers.average_over_skills, columns)
    yield answers.average_over_skills(answers.pairs.share) - 1
    is_first_attempt = histories.item.count == 0
    for history in (histories.overall, histories.skill):
        residual_sum = history.sum_history(residual * is_first_attempt)
        yield answers.average_over_skills(4 * residual_sum / (history.sum_history(is_first_attempt) + 3))
    yield from histories.overall.compute_moving_averages(4.0 * ~is_first_attempt, (0.1,))
    yield 2 * histories.overall.get_last_value(residual, 0)
    if _has_times(answers.vocabulary.inputs):
        yield from _iter_time_columns(answers, histories)


def _iter_time_columns(answers: EncodedSequences, histories: HistoryIndexes) -> Iterator[np.ndarray]:
    time = answers.get_seconds("time").astype(float)
    elapsed = _scale_seconds(answers.get_seconds("elapsed"))
    yield _scale_seconds(answers.lag)
    yield answers.lag > _SESSION_GAP_SECONDS
    for history in (histories.skill, histories.item):
        time_since_last = time[history.answer_index] - history.get_last_value(time, np.nan)
        yield answers.average_over_skills(_scale_seconds(time_since_last))
    for history in (histories.overall, histories.skill, histories.item):
        yield answers.average_over_skills(3 * history.get_last_value(elapsed, 0))
    yield 3 * histories.overall.sum_history(elapsed) / (histories.overall.count + 1)
