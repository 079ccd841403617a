import numpy as np
import pytest

import raykt
from tests.logs import make_log

LOG = make_log(students=100).assign(item=lambda log: log["item"].str.removeprefix("q"))
HISTORY = LOG[LOG["student"] == "pupil-3"]


@pytest.fixture(scope="module")
def model():
    return raykt.train(LOG.astype({"item": int}), model="tally", settings={"epochs": 2}, progress=False)


def test_predict_next_keeps_candidate_order_and_repeats(model):
    assert model.predict_next(HISTORY, [3, 1, 3]).index.tolist() == [3, 1, 3]


def test_predict_next_accepts_string_ids_and_minimal_columns(model):
    expected = model.predict_next(HISTORY, [3, 1, 3])
    actual = model.predict_next(HISTORY.drop(columns=["student", "skill"]), ["3", "1", "3"])
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("history", [None, HISTORY[:0]], ids=["none", "empty"])
def test_predict_next_ranks_items_for_new_student(model, history):
    hardest, easiest = model.predict_next(history, [0, 11])
    assert hardest < easiest


def test_predict_next_without_candidates_is_empty(model):
    assert model.predict_next(HISTORY, []).empty


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((LOG, [1]), "has 100 students"),
        ((HISTORY, [1], "2001-01-01"), "before the last answer"),
        (("answers.csv", [1]), "must be a DataFrame"),
        ((HISTORY, HISTORY[["skill"]]), 'items has no column "item"'),
    ],
)
def test_predict_next_rejects_invalid_arguments(model, arguments, message):
    with pytest.raises(raykt.UserError, match=message):
        model.predict_next(*arguments)
