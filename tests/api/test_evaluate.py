import numpy as np
import pandas as pd
import pytest

import raykt
from raykt.data.splits import TEST, TRAIN, VALID
from raykt.evaluation.metrics import compute_auc
from tests.logs import make_log, prepare_dataset

LOG = make_log(students=100)
CUTOFF_TIME = 1_700_000_000 + 97 * 16
CUTOFF_DATE = pd.Timestamp(CUTOFF_TIME, unit="s").isoformat()


def train_model(name="best_lr", log=LOG, **options):
    return raykt.train(log, model=name, settings={"epochs": 2}, progress=False, **options)


def test_evaluate_after_uses_earlier_answers_as_history(tmp_path, cli):
    new_log = make_log(students=80, seed=1)
    new_log.to_csv(tmp_path / "new.csv", index=False)
    model = train_model(out=tmp_path / "a")
    train_model("majority", out=tmp_path / "b")
    later_predictions = model.predict(new_log)[new_log["time"] >= CUTOFF_TIME]
    expected_auc = compute_auc(later_predictions["correct"].to_numpy(), later_predictions["p_correct"].to_numpy())
    arguments = ["evaluate", tmp_path / "b", tmp_path / "a", tmp_path / "new.csv", "--after", CUTOFF_DATE]

    actual = cli(*arguments, "--json").json()
    assert actual["winner"] == str(tmp_path / "a")
    assert actual["answers"] == len(later_predictions)
    assert actual["models"][actual["winner"]]["auc"]["value"] == pytest.approx(expected_auc)

    output = cli(*arguments).out
    assert f"It is better than {tmp_path / 'b'}." in output
    assert "no newer than the training data" in output


@pytest.mark.parametrize("split", ["students", "time"])
def test_evaluate_on_training_log_scores_only_test_answers(split):
    model = train_model(split=split)
    actual = raykt.evaluate(model, LOG)
    assert actual["models"]["best_lr"]["auc"]["value"] == pytest.approx(model.metrics["test"]["auc"])


def test_time_split_is_ordered_and_keeps_bundles_whole():
    sequences = prepare_dataset(make_log(bundles=True), "time").sequences
    roles = sequences["role"]
    assert pd.Series(roles).groupby(sequences["student"]).is_monotonic_increasing.all()
    np.testing.assert_array_equal(roles, roles[sequences.first_index + sequences["visible"]])


def test_time_split_proportions():
    roles = prepare_dataset(make_log(steps=100), "time").sequences["role"]
    np.testing.assert_allclose(np.bincount(roles) / len(roles), [0.64, 0.16, 0.2], atol=0.01)


def test_date_split_orders_training_validation_and_test():
    sequences = prepare_dataset(LOG, f"after {CUTOFF_DATE}").sequences
    training, validation, test = (sequences.timestamps[sequences["role"] == role] for role in (TRAIN, VALID, TEST))
    assert training.max() < validation.min() <= validation.max() < CUTOFF_TIME <= test.min()


def test_date_split_is_exported_and_hides_later_answers(tmp_path):
    is_later = LOG["time"] >= CUTOFF_TIME
    original = train_model("tally", out=tmp_path, after=CUTOFF_DATE)
    retrained = raykt.train(LOG.assign(correct=LOG["correct"] ^ is_later), config=tmp_path, progress=False)
    assert original.metrics["test"]["answers"] == is_later.sum()
    assert original.predict(LOG).equals(retrained.predict(LOG))


@pytest.mark.parametrize(
    ("log", "after", "message"),
    [
        (LOG, "2030-01-01", "Choose a date within 2023-11-14"),
        (LOG, "soon", "must be a time such as"),
        (LOG.drop(columns="time"), CUTOFF_DATE, "needs a log with times"),
    ],
)
def test_date_split_rejects_unusable_date(log, after, message):
    with pytest.raises(raykt.UserError, match=message):
        train_model(log=log, after=after)
