"""Item and skill difficulties, estimated out of fold from the training answers of other students.

The tables hold only sums of per-student quantities, never of fitted values. Subtracting a fold's sums therefore removes
all information about its labels.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raykt.data.splits import TRAIN
from raykt.features.encoded import EncodedSequences
from raykt.features.history import HistoryIndexes
from raykt.features.training_set import TrainingSet

FOLD_COUNT = 10
FEATURE_COUNT = 9
# A first attempt at the item, or a retry; each after an incorrect or a correct result.
_CONTEXT_COUNT = 4


def get_table_shapes(item_count: int, skill_count: int) -> dict[str, tuple[int, int]]:
    """Return the number of statistics and of keys in each table."""
    return {
        "all": (5, 2),
        "skill": (5, skill_count),
        "item": (5, item_count),
        "context": (2, item_count * _CONTEXT_COUNT),
    }


def assign_folds(answers: EncodedSequences) -> np.ndarray:
    """Return each answer's fold. Duplicate students share one, and answers outside training get `FOLD_COUNT`."""
    sequences = answers.sequences
    if "role" not in sequences.columns:
        return np.full(len(answers), FOLD_COUNT)
    return np.where(sequences["role"] == TRAIN, sequences.group % FOLD_COUNT, FOLD_COUNT)


def _get_table_keys(
    answers: EncodedSequences, histories: HistoryIndexes
) -> dict[str, tuple[np.ndarray, np.ndarray | slice]]:
    """Return, for each table, the key and the answer index of each row. Key 0 is the unknown."""
    all_answers = slice(None)
    context = np.where(
        histories.item.count > 0,
        2 + histories.item.get_last_value(answers.correct, 0),
        histories.overall.get_last_value(answers.correct, 1),
    )
    return {
        "all": (np.ones(len(answers), int), all_answers),
        "skill": (answers.pairs.skill, answers.pairs.answer),
        "item": (answers.item, all_answers),
        "context": ((answers.item * _CONTEXT_COUNT + context) * (answers.item > 0), all_answers),
    }


def _accumulate_sums(answers: EncodedSequences, sums: dict[str, np.ndarray]) -> None:
    histories = HistoryIndexes(answers)
    correct = answers.correct.astype(float)
    ones = np.ones(len(answers))
    folds = assign_folds(answers)
    # An item's success rate also reflects who attempted it, so sum those students' results on their other answers.
    overall_ability, skill_ability = (
        answers.average_over_skills(history.sum_leave_one_out(correct - 0.5) / (history.sum_leave_one_out(ones) + 2))
        for history in (histories.overall, histories.skill)
    )
    statistics = [ones, correct, overall_ability, skill_ability, correct * overall_ability]
    for name, (keys, answer_index) in _get_table_keys(answers, histories).items():
        cells = folds[answer_index] * sums[name].shape[2] + keys
        for table, values in zip(sums[name], statistics, strict=False):
            np.add.at(table.reshape(-1), cells, values[answer_index])


def _compute_logit(probability: np.ndarray) -> np.ndarray:
    probability = probability.clip(0.01, 0.99)
    return np.log(probability / (1 - probability))


@dataclass(frozen=True)
class Priors:
    """Sums over training answers: overall, per skill, per item, and per item and context."""

    tables: dict[str, np.ndarray]  # [statistics, folds, keys]: the sums without each fold, then the sums over all

    @classmethod
    def fit(cls, training: TrainingSet) -> Self:
        vocabulary = training.answers.vocabulary
        shapes = get_table_shapes(len(vocabulary.items) + 1, len(vocabulary.skills) + 1)
        sums = {name: np.zeros((count, FOLD_COUNT + 1, key_count)) for name, (count, key_count) in shapes.items()}
        for _, answers in training.answers.iter_chunks():
            _accumulate_sums(answers, sums)
        tables = {}
        for name, shard_sums in sums.items():
            fold_sums = training.collective.reduce_sum(shard_sums)
            fold_sums[..., 0] = 0  # the unknown key stands for many items or skills, so it gets no estimate
            tables[name] = (fold_sums.sum(axis=1, keepdims=True) - fold_sums).astype(np.float32)
        return cls(tables)

    @classmethod
    def from_totals(cls, totals: dict[str, np.ndarray]) -> Self:
        return cls({name: total[:, None] for name, total in totals.items()})

    def get_totals(self) -> dict[str, np.ndarray]:
        """Return the sums over all folds, which are all that a trained model stores."""
        return {name: table[:, -1] for name, table in self.tables.items()}

    def compute_item_residuals(self, item_skills: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compare each item with the other items of its skill.

        Args:
            item_skills: One skill id per item id.

        Returns:
            [folds, items] the item's success rate minus that of the other items, and [folds, items] its weight.
        """
        count, successes = self.tables["item"][:2]
        total_count, total_successes = self.tables["all"][:2, :, 1:]
        other_count, other_successes = (self.tables["skill"][:2, :, item_skills] - self.tables["item"][:2]).clip(0)
        expected_rate = (other_successes + 10 * total_successes / total_count.clip(1)) / (other_count + 10)
        return successes / count.clip(1) - expected_rate, count / (count + 5)

    def compute_features(
        self, answers: EncodedSequences, histories: HistoryIndexes, item_residuals: np.ndarray | None
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Look up each answer's item and skills. A training answer reads only the other folds.

        Args:
            answers: The answers to compute features for.
            histories: Their histories.
            item_residuals: Per answer, an estimate of its item's success rate minus its skill's, if there is one.

        Returns:
            Each answer's prior probability of being correct, and `FEATURE_COUNT` columns that describe its item.
        """
        folds = assign_folds(answers)
        sums = {}
        for name, (keys, answer_index) in _get_table_keys(answers, histories).items():
            statistic_count, fold_count, key_count = self.tables[name].shape
            cells = folds[answer_index].clip(max=fold_count - 1) * key_count + keys
            sums[name] = self.tables[name].reshape(statistic_count, -1).take(cells, axis=1)
        global_means = sums["all"][1:] / sums["all"][0].clip(1)
        pair_means = (sums["skill"][1:] + 10 * global_means[:, answers.pairs.answer]) / (sums["skill"][0] + 10)
        skill_means = np.stack([answers.average_over_skills(row) for row in pair_means], dtype=np.float32)
        count = sums["item"][0]
        context_count, context_successes = sums["context"]
        prior_means = skill_means.copy()
        if item_residuals is not None:
            prior_means[0] = (prior_means[0] + item_residuals).clip(0.01, 0.99)
        prior, overall_ability, skill_ability, product = (sums["item"][1:] + 5 * prior_means) / (count + 5)
        prior_logit = _compute_logit(prior)
        return prior, [
            prior_logit,
            _compute_logit(skill_means[0]),
            np.log1p(count) / 3 - 1,
            6 * (overall_ability - global_means[1]),
            6 * (skill_ability - global_means[2]),
            6 * (skill_ability - skill_means[2]),
            40 * (product - prior * overall_ability) - 1,  # discrimination: the covariance of result and ability
            _compute_logit((context_successes + 8 * prior) / (context_count + 8)) - prior_logit,
            2 * (context_count + 0.5) / (count + 1) - 1,
        ]
