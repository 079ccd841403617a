"""The causality check on a sample of the user's log."""

import numpy as np
import pandas as pd
import pytest
from torch import nn

from raykt.errors import UserError
from raykt.models import Model, registry
from raykt.training import causality
from raykt.training.prefix_check import LogSample
from tests.logs import make_log, prepare_dataset


@pytest.fixture(scope="module")
def dataset():
    """Many short histories, and one of about 1,000 answers."""
    short_histories = make_log(students=300, steps=30, items=40, bundles=True, texts=True)
    long_history = make_log(students=1, steps=1000, items=40, bundles=True, texts=True).assign(student="long")
    return prepare_dataset(pd.concat([short_histories, long_history], ignore_index=True))


def check_feature(dataset, compute_feature):
    class FeatureModel(Model):
        name = "feature_model"

        def __init__(self, settings, profile):
            super().__init__(settings, profile)
            self.output = nn.Linear(1, 1)

        def features(self, answers):
            log = answers.sequences
            frame = pd.DataFrame({name: log[name] for name in ("student", "item", "correct", "elapsed", "visible")})
            frame = frame.assign(step=log.position, first=log.first_index)
            return np.asarray(compute_feature(frame), np.float32)[:, None]

        def forward(self, batch):
            return self.output(batch.features)[..., 0]

    causality.check_causality_on_log(FeatureModel, [{}], dataset.sequences, dataset.profile)


def get_group_size(frame, key):
    return frame.groupby(key)["correct"].transform("size")


def get_previous_result(frame):
    return frame["correct"].to_numpy()[frame["first"] + frame["visible"] - 1] * (frame["visible"] > 0)


LEAKS = {
    "history_length": (lambda frame: np.log(get_group_size(frame, "student")), "later answers"),
    "is_last": (lambda frame: frame["step"] == get_group_size(frame, "student") - 1, "later answers"),
    "is_long_history": (lambda frame: get_group_size(frame, "student") > 35, "later answers"),
    "late_own_result": (lambda frame: frame["correct"] * (frame["step"] > 14), "the result"),
    "own_result_in_longest_history": (lambda frame: frame["correct"] * (frame["step"] > 400), "the result"),
    "late_own_duration": (lambda frame: np.log(frame["elapsed"]) * (frame["step"] > 20), "duration"),
    "late_bundle_result": (lambda frame: frame["correct"].shift(fill_value=0) * (frame["step"] > 20), "its bundle"),
    "late_next_item": (
        lambda frame: frame.groupby("student")["item"].shift(-1, fill_value=0) * (frame["step"] > 20),
        "later answers",
    ),
    "frequent_item_mean": (
        lambda frame: frame.groupby("item")["correct"].transform("mean") * (get_group_size(frame, "item") > 200),
        "other students",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LEAKS)
def test_check_rejects_leaking_feature(dataset, name):
    compute_feature, cause = LEAKS[name]
    with pytest.raises(UserError, match=f"feature_model leaks: .*{cause}"):
        check_feature(dataset, compute_feature)


def test_check_accepts_causal_feature(dataset):
    check_feature(dataset, lambda frame: get_previous_result(frame) + np.log1p(frame["step"]))


@pytest.mark.parametrize("model", registry.get_built_in_models())
def test_check_accepts_built_in_model(dataset, model):
    sample = LogSample.from_sequences(dataset.sequences, dataset.profile, 2000)
    assert len(sample.held_out) < 4000
    causality._check_sample(registry.get_model_class(model), {"window": 16}, sample)
