"""Comparison of a model's knowledge states and Q-matrix with a simulation's ground truth."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self, TypedDict

import numpy as np
from scipy.optimize import linear_sum_assignment

from raykt.data.ground_truth import get_true_states
from raykt.data.sequences import Sequences
from raykt.data.splits import TRAIN
from raykt.evaluation.state_distances import compute_word_movers_distance, compute_word_rotators_similarity
from raykt.features.collective import Collective
from raykt.features.vocabulary import Vocabulary
from raykt.inference.states import ItemAttributes, compute_model_states
from raykt.models.base import Model

_ALIGNMENT_STUDENT_COUNT = 500  # the maximum number of training students on which the alignment is fitted
_PERMUTATION_COUNT = 20
_MIN_STANDARD_DEVIATION = 1e-6


class StateMetrics(TypedDict):
    """The agreement of estimated states with the true ones. A mean or a total is over students."""

    wmd_mean: float  # word mover's distance
    wmd_total: float
    wrs_mean: float  # word rotator's similarity
    wrs_total: float
    correlation: float  # Pearson's, averaged over KCs
    rmse: float
    correlation_by_step: list[float]


class StateComparison(StateMetrics):
    """A model's state metrics, with those of a baseline."""

    students: int
    states: int  # the number of learned states
    true_kcs: int
    constant_baseline: StateMetrics  # of the mean true state of the training students
    matched: list[int]  # for each true KC, the index of its learned state


class QMatrixRecovery(TypedDict):
    """The mean correlation between the matched columns of a learned Q-matrix and the true one."""

    correlation: float
    random: float  # the baseline: the same, with the learned rows permuted


class _StateSample(NamedTuple):
    learned: np.ndarray  # [answers, learned states]
    true: np.ndarray  # [answers, true KCs]
    step: np.ndarray  # [answers]: the index in the student's history


@dataclass(frozen=True)
class StateAlignment:
    """A map from learned states, whose order, offset and scale are arbitrary, to the true KCs.

    Each true KC is a nondecreasing affine function of one learned state. Each attribute has one value per true KC.
    """

    columns: np.ndarray
    slope: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, learned: np.ndarray, true: np.ndarray) -> Self:
        """Fit the map from `learned` [answers, states] to `true` [answers, KCs] by least squares."""
        columns, correlations = match_columns(learned, true)
        matched = learned[:, columns].astype(float)
        slope = correlations.clip(0) * true.std(axis=0) / matched.std(axis=0).clip(_MIN_STANDARD_DEVIATION)
        return cls(columns, slope, true.mean(axis=0, dtype=float) - slope * matched.mean(axis=0))

    def __call__(self, learned: np.ndarray) -> np.ndarray:
        return learned[:, self.columns] * self.slope + self.offset


def match_columns(learned: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Assign a column of `learned` to each column of `true`, maximizing the sum of their correlations.

    A learned column is assigned more than once only if there are fewer learned columns than true ones.

    Returns:
        For each true column, the index of its learned column, and their correlation.
    """
    correlations = _standardize_columns(true).T @ _standardize_columns(learned) / len(true)
    columns = correlations.argmax(axis=1)
    true_indices, learned_indices = linear_sum_assignment(correlations, maximize=True)
    columns[true_indices] = learned_indices
    return columns, correlations[np.arange(len(columns)), columns]


def compute_state_metrics(estimated: np.ndarray, true: np.ndarray, step: np.ndarray) -> StateMetrics:
    """Measure the agreement of aligned states with the true ones.

    Args:
        estimated: [answers, KCs], or [1, KCs] for a constant estimate.
        true: [answers, KCs], sorted by student.
        step: Each answer's index in its student's history.
    """
    student_starts = np.flatnonzero(step == 0)[1:]
    true_by_student = np.split(true, student_starts)
    student_count = len(true_by_student)
    if len(estimated) == len(true):
        estimated_by_student = np.split(estimated, student_starts)
    else:
        estimated_by_student = [estimated] * student_count
    estimated = np.broadcast_to(estimated, true.shape)

    def sum_over_students(metric: Callable[[np.ndarray, np.ndarray], float]) -> float:
        return sum(map(metric, estimated_by_student, true_by_student))

    def compute_correlation(rows: np.ndarray | slice) -> float:
        return float((_standardize_columns(estimated[rows]) * _standardize_columns(true[rows])).mean())

    wmd_total = sum_over_students(compute_word_movers_distance)
    wrs_total = sum_over_students(compute_word_rotators_similarity)
    rows_by_step = np.split(np.argsort(step, kind="stable"), np.cumsum(np.bincount(step))[:-1])
    return StateMetrics(
        wmd_mean=wmd_total / student_count,
        wmd_total=wmd_total,
        wrs_mean=wrs_total / student_count,
        wrs_total=wrs_total,
        correlation=compute_correlation(slice(None)),
        rmse=float(np.sqrt(np.square(estimated - true).mean())),
        correlation_by_step=list(map(compute_correlation, rows_by_step)),
    )


def compare_states(
    model: Model,
    vocabulary: Vocabulary,
    item_attributes: ItemAttributes,
    sequences: Sequences,
    role: int,
    max_students: int | None = None,
    collective: Collective | None = None,
) -> StateComparison:
    """Align a model's states with the true ones on training students, and compare them on held-out students.

    Args:
        model: The trained network.
        vocabulary: The vocabulary of its training data.
        item_attributes: The skills and text of each known item.
        sequences: A split simulation, with its true states.
        role: The held-out students to compare on: VALID or TEST.
        max_students: Compare only this many of them, from the first on.
        collective: The workers that each hold a shard of `sequences`. All of them must call this function.
    """
    workers = collective or Collective()

    def collect_states(student_role: int, student_count: int | None) -> _StateSample:
        role_mask = sequences["role"] == student_role
        students = np.sort(workers.gather_concatenated(np.unique(sequences["student"][role_mask])))[:student_count]
        shard = sequences.select(role_mask & (sequences["student"] <= students[-1]))
        local_sample = None
        if len(shard):
            learned = compute_model_states(model, vocabulary, item_attributes, shard, np.arange(len(shard)))
            local_sample = _StateSample(learned.to_numpy(), get_true_states(shard), shard.position)
        samples = [sample for sample in workers.gather_objects(local_sample) if sample is not None]
        return _StateSample(*map(np.concatenate, zip(*samples, strict=True)))

    training = collect_states(TRAIN, _ALIGNMENT_STUDENT_COUNT)
    alignment = StateAlignment.fit(training.learned, training.true)
    mean_state = training.true.mean(axis=0, keepdims=True)
    held_out = collect_states(role, max_students)
    return {
        "students": int((held_out.step == 0).sum()),
        "states": held_out.learned.shape[1],
        "true_kcs": held_out.true.shape[1],
        **compute_state_metrics(alignment(held_out.learned), held_out.true, held_out.step),
        "constant_baseline": compute_state_metrics(mean_state, held_out.true, held_out.step),
        "matched": alignment.columns.tolist(),
    }


def compute_q_matrix_recovery(learned: np.ndarray, true: np.ndarray) -> QMatrixRecovery:
    """Compare the Q-matrices `learned` and `true`, whose rows are the same questions."""

    def compute_mean_correlation(q_matrix: np.ndarray) -> float:
        _, correlations = match_columns(q_matrix, true)
        return float(correlations.mean())

    rng = np.random.default_rng(0)
    baselines = [compute_mean_correlation(rng.permutation(learned)) for _ in range(_PERMUTATION_COUNT)]
    return QMatrixRecovery(correlation=compute_mean_correlation(learned), random=float(np.mean(baselines)))


def _standardize_columns(matrix: np.ndarray) -> np.ndarray:
    """Scale each column to mean 0 and variance 1. A constant column becomes zeros, so that its correlations are 0."""
    centered = matrix - matrix.mean(axis=0, dtype=float)
    deviations = matrix.std(axis=0, dtype=float)
    return centered / np.where(deviations > _MIN_STANDARD_DEVIATION, deviations, np.inf)
