"""Scores with 95% confidence intervals, and paired differences between models, from a cluster bootstrap.

A student's answers are not independent, so whole students are resampled. All models are scored on the same resamples.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse

from raykt.evaluation.comparison import METRICS, Comparison, Interval, MetricIntervals, ModelScores
from raykt.evaluation.metrics import MIN_LIKELIHOOD, compute_auc

CALIBRATION_BIN_COUNT = 10  # of equal width
RESAMPLE_COUNT = 1000
_QUANTILE_COUNT = 512  # a resample's AUC is computed from this many quantile bins; the error is far below the noise
_GAP_SHRINKAGE = 1.5  # standard errors: a bin's calibration gap within this distance of 0 may be only noise
_MAX_WEIGHT_COUNT = 10_000_000  # students × resamples in memory at a time

# The rows of a matrix of sufficient statistics
_ANSWER_COUNT_ROW = 0
_ACCURACY_ROW = 1
_LOG_LOSS_ROW = 2
_SQUARED_ERROR_ROW = 3
_FIRST_RESIDUAL_ROW = 4  # one per calibration bin
_FIRST_QUANTILE_ROW = _FIRST_RESIDUAL_ROW + CALIBRATION_BIN_COUNT  # two per quantile bin: incorrect and correct counts
_STATISTIC_COUNT = _FIRST_QUANTILE_ROW + 2 * _QUANTILE_COUNT

_AUC_INDEX = METRICS.index("auc")
_CALIBRATION_INDEX = METRICS.index("calibration_error")


@dataclass(frozen=True)
class _Estimate:
    """One model's metrics, as means over its fits."""

    values: np.ndarray  # [metrics]
    samples: np.ndarray  # [2, metrics, resamples]: the bootstrap samples for the lower bound and for the upper bound


def get_calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    """Return the index of the calibration bin of each of `probabilities`."""
    return np.minimum(probabilities * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)


def compare_models(
    correct: np.ndarray,
    student: np.ndarray,
    predictions: Mapping[str, Sequence[np.ndarray]],
    winner: str | None = None,
    resample_count: int = RESAMPLE_COUNT,
) -> Comparison[ModelScores]:
    """Score models on the same answers, with confidence intervals and paired differences.

    Args:
        correct: Each answer's label, 0 or 1.
        student: Each answer's unit of resampling: a number that duplicate students share.
        predictions: For each model, the probabilities from each of its fits. Its score is the mean over the fits.
        winner: The reference model of the differences. The default is the one with the highest AUC.
        resample_count: The number of bootstrap resamples.
    """
    student = np.unique(student, return_inverse=True)[1]
    student_count = int(student.max()) + 1
    statistics = {
        name: [_compute_student_statistics(correct, student, probabilities) for probabilities in fits]
        for name, fits in predictions.items()
    }
    chunks: dict[str, list[np.ndarray]] = {name: [] for name in predictions}
    for weights in _iter_resample_weights(student_count, resample_count):
        for name, fit_statistics in statistics.items():
            chunks[name].append(np.stack([_compute_metrics_and_gaps(matrix @ weights) for matrix in fit_statistics]))
    aucs = {name: [compute_auc(correct, probabilities) for probabilities in fits] for name, fits in predictions.items()}
    estimates = {
        name: _average_fits(statistics[name], np.concatenate(chunks[name], axis=2), aucs[name]) for name in predictions
    }

    winner = winner or max(estimates, key=lambda name: estimates[name].values[_AUC_INDEX])
    reference = estimates[winner]
    models: dict[str, ModelScores] = {}
    for name, estimate in estimates.items():
        # The lower bound of a difference uses the upper bound of the subtrahend, and vice versa.
        subtrahend = reference.samples if name == winner else reference.samples[::-1]
        difference = _compute_intervals(_Estimate(estimate.values - reference.values, estimate.samples - subtrahend))
        models[name] = {
            **_compute_intervals(estimate, minimum=0),
            "difference": difference,
            "tied": student_count < 2 or difference["auc"]["low"] <= 0 <= difference["auc"]["high"],
            "aucs": aucs[name],
        }
    return {"winner": winner, "students": student_count, "answers": len(correct), "models": models}


def _compute_student_statistics(
    correct: np.ndarray, student: np.ndarray, probabilities: np.ndarray
) -> sparse.csr_array:
    """Return [statistics, students]: sums that determine every metric, so that a resample is one matrix product."""
    likelihoods = np.where(correct == 1, probabilities, 1 - probabilities)
    quantiles = np.quantile(probabilities, np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT)
    terms = [
        (_ANSWER_COUNT_ROW, 1),
        (_ACCURACY_ROW, (probabilities >= 0.5) == correct),
        (_LOG_LOSS_ROW, -np.log(likelihoods.clip(MIN_LIKELIHOOD))),
        (_SQUARED_ERROR_ROW, np.square(1 - likelihoods)),
        (_FIRST_RESIDUAL_ROW + get_calibration_bins(probabilities), correct - probabilities),
        (_FIRST_QUANTILE_ROW + 2 * np.searchsorted(quantiles, probabilities) + correct, 1),
    ]
    return sum(
        sparse.csr_array(
            (np.broadcast_to(values, student.shape).astype(float), (np.broadcast_to(rows, student.shape), student)),
            shape=(_STATISTIC_COUNT, student.max() + 1),
        )
        for rows, values in terms
    )


def _iter_resample_weights(student_count: int, resample_count: int) -> Iterator[np.ndarray]:
    """Yield [students, resamples] chunks: the number of times that each resample contains each student."""
    rng = np.random.default_rng(0)
    chunk_size = max(1, _MAX_WEIGHT_COUNT // student_count)
    for start in range(0, resample_count, chunk_size):
        resamples = rng.integers(student_count, size=(min(chunk_size, resample_count - start), student_count))
        yield np.stack([np.bincount(students, minlength=student_count) for students in resamples], axis=1, dtype=float)


def _compute_metrics_and_gaps(totals: np.ndarray) -> np.ndarray:
    """Map [statistics, resamples] to [metrics + bins, resamples].

    A gap is a calibration bin's signed contribution to the calibration error. AUC is NaN in a resample with one class.
    """
    answer_count = totals[_ANSWER_COUNT_ROW]
    incorrect_counts = totals[_FIRST_QUANTILE_ROW::2]
    correct_counts = totals[_FIRST_QUANTILE_ROW + 1 :: 2]
    concordant_pairs = (correct_counts * (incorrect_counts.cumsum(axis=0) - incorrect_counts / 2)).sum(axis=0)
    with np.errstate(invalid="ignore"):
        auc = concordant_pairs / (incorrect_counts.sum(axis=0) * correct_counts.sum(axis=0))
    accuracy = totals[_ACCURACY_ROW] / answer_count
    log_loss = totals[_LOG_LOSS_ROW] / answer_count
    rmse = np.sqrt(totals[_SQUARED_ERROR_ROW] / answer_count)
    gaps = totals[_FIRST_RESIDUAL_ROW:_FIRST_QUANTILE_ROW] / answer_count
    return np.vstack([auc, accuracy, log_loss, rmse, abs(gaps).sum(axis=0), gaps])


def _average_fits(fit_statistics: list[sparse.csr_array], resampled: np.ndarray, aucs: list[float]) -> _Estimate:
    """Combine the fits of one model.

    Args:
        fit_statistics: [statistics, students] for each fit.
        resampled: [fits, metrics + bins, resamples].
        aucs: The exact AUC of each fit. The binned AUCs are shifted to have the same mean.
    """
    observed = np.stack([_compute_metrics_and_gaps(matrix.sum(axis=1)[:, None]) for matrix in fit_statistics])
    metrics, gaps = np.split(observed, [len(METRICS)], axis=1)
    resampled_metrics, resampled_gaps = np.split(resampled, [len(METRICS)], axis=1)
    values = np.hstack(list(metrics)).mean(axis=1)
    samples = np.stack([resampled_metrics.mean(axis=0)] * 2)
    samples[:, _AUC_INDEX] += np.mean(aucs) - values[_AUC_INDEX]
    values[_AUC_INDEX] = np.mean(aucs)
    samples[:, _CALIBRATION_INDEX] = np.mean(list(map(_resample_calibration_error, gaps, resampled_gaps)), axis=0)
    return _Estimate(values, samples)


def _resample_calibration_error(gaps: np.ndarray, resampled_gaps: np.ndarray) -> np.ndarray:
    """Return [2, resamples]: the samples whose quantiles are the lower and the upper bound of the interval.

    Noise can only increase a sum of absolute gaps near 0, so resampled errors exceed an estimate that is itself biased
    upward. These samples subtract the estimation error instead. The lower bound uses the error at gaps shrunk toward
    0, where it is largest. The upper bound uses the error at gaps far from 0, where it is smallest.

    Args:
        gaps: [bins, 1], on the observed answers.
        resampled_gaps: [bins, resamples].
    """
    noise = resampled_gaps - gaps
    shrunk_gaps = np.sign(gaps) * np.maximum(abs(gaps) - _GAP_SHRINKAGE * noise.std(axis=1, keepdims=True), 0)
    errors = np.stack([abs(shrunk_gaps + noise) - abs(shrunk_gaps), np.sign(gaps) * noise]).sum(axis=1)
    return abs(gaps).sum() - errors


def _compute_intervals(estimate: _Estimate, minimum: float = -np.inf) -> MetricIntervals:
    """Return percentile intervals, clipped at `minimum` and widened to contain the estimate."""
    lows = np.fmin(np.maximum(np.nanquantile(estimate.samples[0], 0.025, axis=1), minimum), estimate.values)
    highs = np.fmax(np.nanquantile(estimate.samples[1], 0.975, axis=1), estimate.values)
    rows = zip(METRICS, estimate.values.tolist(), lows.tolist(), highs.tolist(), strict=True)
    return cast(MetricIntervals, {name: Interval(value=value, low=low, high=high) for name, value, low, high in rows})
