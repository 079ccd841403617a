"""The six rules of docs/evaluation.md. The number in a test's name is that of its rule."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import raykt
from raykt.data.batches import Windows
from raykt.data.splits import TEST, TRAIN, VALID, get_scoring_mask
from raykt.models import registry
from raykt.search.space import Space
from raykt.training.model_building import score_model, train_model
from tests.logs import make_log, make_trainer, prepare_dataset, read_data

LOG = make_log(bundles=True)


def get_student_folds(log):
    """Return the distinct folds of each student's answers, indexed by student id."""
    students = read_data(log).answers["student"].astype(str)
    return pd.Series(prepare_dataset(log).sequences["fold"], students).groupby(level=0).unique()


def test_1_rows_per_skill_are_merged():
    per_skill_log = LOG.assign(skill=LOG["skill"].str.split(";")).explode("skill")
    assert len(per_skill_log) > len(LOG)
    assert prepare_dataset(per_skill_log).fingerprint == prepare_dataset(LOG).fingerprint


def test_2_predictions_depend_only_on_earlier_bundles():
    model = raykt.train(LOG, settings={"epochs": 1}, progress=False)
    history = LOG[LOG["student"] == "pupil-0"]
    is_modified = history["bundle"] >= 2
    modified = history.assign(correct=history["correct"] ^ is_modified, elapsed=history["elapsed"] + 50 * is_modified)
    has_changed = ~np.isclose(model.predict(history)["p_correct"], model.predict(modified)["p_correct"], atol=1e-7)
    assert has_changed.tolist() == (history["bundle"] > 2).tolist()


@pytest.mark.parametrize("model_name", registry.get_built_in_models())
def test_3_weights_ignore_held_out_answers(model_name):
    log = make_log(bundles=True, texts=True)
    original = read_data(log).answers.astype({"item": str, "skill": str, "text": str})
    is_held_out = prepare_dataset(log).sequences["role"] != TRAIN
    modified = original.assign(correct=original["correct"] ^ is_held_out, elapsed=original["elapsed"] + 9 * is_held_out)
    modified.loc[is_held_out, ["item", "skill", "text"]] = "new"
    expected, actual = (make_trainer(data.assign(bundle=data["visible"]), model_name) for data in (original, modified))
    expected.train_epoch()
    actual.train_epoch()
    torch.testing.assert_close(actual.best_weights, expected.best_weights, rtol=0, atol=1e-4)
    assert "new" not in actual.data.vocabulary.items


def test_3_unknown_item_is_trained():
    trainer = make_trainer(make_log(students=200), "best_lr")
    assert trainer.model.item.weight[0] == 0
    trainer.train_epoch()
    assert trainer.model.item.weight[0] != 0


def test_4_fold_is_independent_of_other_students():
    log = make_log(students=300, steps=4)
    all_folds = get_student_folds(log)
    subset_folds = get_student_folds(log[log["student"] < "pupil-25"].sample(frac=1, random_state=0))
    assert (all_folds.map(len) == 1).all()
    assert all_folds[subset_folds.index].str[0].equals(subset_folds.str[0])
    assert all_folds.str[0][["pupil-0", "pupil-1", "pupil-2"]].tolist() == [1, 5, 3]
    sequences = prepare_dataset(log).sequences
    role_by_fold = np.array([0, TEST, VALID, TRAIN, TRAIN, TRAIN])
    np.testing.assert_array_equal(sequences["role"], role_by_fold[sequences["fold"]])


def test_4_small_log_has_equal_folds():
    assert get_student_folds(make_log(students=25)).str[0].value_counts().tolist() == [5] * 5


def test_4_too_few_students_are_rejected():
    with pytest.raises(raykt.UserError, match="at least 5"):
        prepare_dataset(make_log(students=4))


@pytest.mark.parametrize("window", [2, 3, 7, 16, 500])
def test_5_each_target_is_scored_once(window):
    trainer = make_trainer(LOG, "majority", window=window)
    sequences = trainer.data.answers.sequences
    validation = trainer.data.get_validation_batches(window)
    batches = [trainer.tensors.gather_batch(*spans, validation.target_mask) for spans in validation.spans]
    actual = np.concatenate([batch.index[batch.target_mask] for batch in batches])
    expected = np.flatnonzero((sequences["role"] == VALID) & (sequences.position > 0))
    assert sorted(actual) == expected.tolist()


def test_5_later_answers_do_not_move_windows():
    sequences = prepare_dataset(LOG).sequences
    history = sequences.select(sequences["student"] == 0)
    all_starts, prefix_starts = (
        Windows.from_sequences(answers, np.ones(len(answers), bool), 6, overlap=True).start.tolist()
        for answers in (history, history.select(slice(14)))
    )
    assert all_starts[:4] == prefix_starts == [0, 3, 6, 9]


def test_5_validation_and_test_share_one_scorer():
    dataset = prepare_dataset(LOG)
    config = make_trainer(dataset, "dkt", epochs=1, window=6).config
    metrics = score_model(dataset, train_model(dataset, config, 1)).metrics
    assert metrics["valid"]["log_loss"] == pytest.approx(metrics["curve"][0]["log_loss"], abs=1e-6)
    assert metrics["test"]["answers"] == get_scoring_mask(dataset.sequences, TEST).sum()


def test_6_trainer_never_receives_test_answers():
    dataset = prepare_dataset(LOG)
    sequences = dataset.sequences
    flipped_labels = sequences["correct"] ^ (sequences["role"] == TEST)
    flipped = replace(dataset, sequences=replace(sequences, columns=sequences.columns | {"correct": flipped_labels}))
    trainer = make_trainer(dataset, "tally")
    assert TEST not in trainer.data.answers.sequences["role"]
    assert make_trainer(flipped, "tally").train_epoch()["log_loss"] == trainer.train_epoch()["log_loss"]


@pytest.mark.parametrize("key", ["seed", "fold"])
def test_6_replications_are_not_search_dimensions(key):
    with pytest.raises(raykt.UserError, match=f'dkt setting "{key}"'):
        Space.load({"models": {"dkt": {key: [1, 2]}}})


def test_item_split_isolates_validation_and_test_items():
    sequences = prepare_dataset(LOG, "items").sequences
    item_roles = pd.Series(sequences["role"]).groupby(sequences.names["item"][sequences["item"]]).unique()
    assert set(item_roles.map(len)) == {1}
    answer_roles = LOG["item"].map(item_roles.str[0])

    def train_with_flipped_labels(roles):
        log = LOG.assign(correct=LOG["correct"] ^ answer_roles.isin(roles))
        trainer = make_trainer(prepare_dataset(log, "items"), "tally")
        return trainer.train_epoch()["log_loss"], trainer.model.state_dict()

    loss, weights = train_with_flipped_labels([])
    test_flipped_loss, _ = train_with_flipped_labels([TEST])
    validation_flipped_loss, validation_flipped_weights = train_with_flipped_labels([VALID])
    assert test_flipped_loss == loss
    assert validation_flipped_loss != loss
    torch.testing.assert_close(validation_flipped_weights, weights, rtol=0, atol=0)


def test_item_split_is_reproduced_from_export(tmp_path):
    metrics = raykt.train(LOG, tmp_path, split="items", settings={"epochs": 2}, progress=False).metrics
    assert metrics["valid"]["auc"] == pytest.approx(max(epoch["auc"] for epoch in metrics["curve"]))
    assert metrics["test"]["answers"] == get_scoring_mask(prepare_dataset(LOG, "items").sequences, TEST).sum()
    assert raykt.train(LOG, config=tmp_path, progress=False).metrics["test"] == metrics["test"]


def test_select_preserves_bundle_boundaries():
    sequences = prepare_dataset(LOG).sequences  # each bundle has three answers
    actual = sequences.select((sequences["student"] == 0) & np.isin(sequences.position, [1, 2, 4, 6, 7]))
    assert actual["visible"].tolist() == [0, 0, 2, 3, 3]
