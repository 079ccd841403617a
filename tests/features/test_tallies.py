"""Running statistics and out-of-fold priors."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raykt.data.splits import TRAIN
from raykt.features.history import HistoryIndex
from raykt.training.training_data import TrainingData
from tests.logs import make_log, make_trainer, prepare_dataset


@given(seed=st.integers(0, 999), bundles=st.booleans(), by_item=st.booleans())
def test_history_index_matches_reference_loop(seed, bundles, by_item):
    dataset = prepare_dataset(make_log(students=15, steps=12, items=3, seed=seed, bundles=bundles, coin_flips=True))
    answers = TrainingData(dataset.sequences, dataset.profile).answers
    history = HistoryIndex(answers, answers.item_key if by_item else None)
    correct = answers.correct
    actual = np.stack(
        [
            history.sum_history(correct),
            history.get_last_value(correct, -1),
            history.compute_streak(correct),
            *history.compute_moving_averages(correct, (0.4,)),
        ]
    )
    for row, (start, visible) in enumerate(
        zip(answers.sequences.first_index, answers.sequences["visible"], strict=True)
    ):
        results = [
            int(correct[index])
            for index in range(start, start + visible)
            if not by_item or answers.item_key[index] == answers.item_key[row]
        ]
        last_result = -1
        streak = 0
        average = 0.0
        for result in results:
            streak = (streak if result == last_result else 0) + (1 if result else -1)
            average = 0.6 * average + 0.4 * result
            last_result = result
        assert actual[:, row] == pytest.approx([sum(results), last_result, streak, average], abs=1e-9)


def test_training_label_never_affects_its_features():
    dataset = prepare_dataset(make_log(items=100))
    log = dataset.sequences
    trainer = make_trainer(dataset, "tally")
    log_rows = np.flatnonzero(log["role"] == TRAIN)[::99]
    feature_rows = np.flatnonzero(trainer.data.is_training)[::99]
    for log_row, feature_row in zip(log_rows, feature_rows, strict=True):
        columns = log.columns | {"correct": log["correct"] ^ (np.arange(len(log)) == log_row)}
        flipped_trainer = make_trainer(replace(dataset, sequences=replace(log, columns=columns)), "tally")
        is_changed = (flipped_trainer.tensors.features - trainer.tensors.features).abs().amax(dim=1) > 1e-5
        assert is_changed.any()
        assert not is_changed[feature_row]
