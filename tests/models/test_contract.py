"""The contract that every built-in model satisfies. A new family is tested as soon as the registry discovers it."""

from functools import cache
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import torch

import raykt
from raykt.data.splits import VALID
from raykt.inference.scoring import predict_probabilities
from raykt.models import registry
from raykt.search.space import Space
from raykt.training import checkpoints
from raykt.training.causality import check_causality
from tests.logs import make_log, make_trainer, prepare_dataset

pytestmark = pytest.mark.parametrize("model", registry.get_built_in_models())
LOG = make_log(students=30, bundles=True, texts=True)
LONGEST_HISTORY = LOG[LOG["student"] == LOG["student"].mode()[0]]
SMALL_SETTINGS = {"epochs": 1, "window": 16, "batch_size": 256}


@cache
def train_small_model(model):
    return raykt.train(LOG, model=model, settings=SMALL_SETTINGS, progress=False)


@pytest.fixture(scope="module")
def dataset():
    return prepare_dataset(LOG)


def test_settings_class_matches_type_argument(model):
    model_class = registry.get_model_class(model)
    (type_argument,) = get_args(model_class.__orig_bases__[0])
    assert issubclass(model_class.Settings, type_argument)


@pytest.mark.parametrize("window", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_model_passes_causality_check(model, window):
    check_causality(registry.get_model_class(model), {"window": window})


@pytest.mark.slow
def test_model_cannot_predict_random_labels(model):
    log = make_log(students=200, steps=24, items=200, coin_flips=True, bundles=True, texts=True)
    trained = raykt.train(log, model=model, settings={"epochs": 2, "batch_size": 512}, progress=False)
    assert trained.metrics["test"]["auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_model_beats_constant_baseline(model):
    trainer = make_trainer(make_log(students=120, steps=24, texts=True), model, epochs=4)
    while not trainer.done:
        trainer.train_epoch()
    assert (max(epoch["auc"] for epoch in trainer.curve) > 0.65) == (model != "majority")


def test_predictions_ignore_padding_and_batch_size(model, dataset):
    trainer = make_trainer(dataset, model, **SMALL_SETTINGS)
    trainer.train_epoch()
    log = dataset.sequences.select(dataset.sequences["role"] == VALID)

    def predict_all(sequences, batch_size):
        target_mask = np.ones(len(sequences), bool)
        return predict_probabilities(trainer.ema_model, trainer.data.vocabulary, sequences, target_mask, batch_size)

    expected = predict_all(log, 10_000)
    np.testing.assert_allclose(predict_all(log, 1), expected, atol=1e-5)
    is_prefix = log.position < 5
    np.testing.assert_allclose(predict_all(log.select(is_prefix), 10_000), expected[is_prefix], atol=1e-5)


@pytest.mark.slow
def test_retraining_and_loading_reproduce_predictions(model, tmp_path):
    expected = raykt.train(LOG, tmp_path, model=model, settings=SMALL_SETTINGS, seed=3, progress=False).predict(LOG)
    torch.rand(1)  # training must not depend on the global generator
    retrained = raykt.train(LOG, config=tmp_path / "config.yaml", progress=False)
    assert retrained.predict(LOG).equals(expected)
    assert raykt.load(tmp_path).predict(LOG).equals(expected)


def test_checkpoint_resumes_exactly(model, dataset):
    uninterrupted, resumed = (make_trainer(dataset, model, **SMALL_SETTINGS | {"epochs": 2}) for _ in range(2))
    uninterrupted.train_epoch()
    checkpoints.restore_trainer(resumed, checkpoints.serialize_trainer(uninterrupted))
    assert resumed.train_epoch()["log_loss"] == uninterrupted.train_epoch()["log_loss"]
    torch.testing.assert_close(resumed.best_weights, uninterrupted.best_weights, rtol=0, atol=0, check_device=False)


@pytest.mark.slow
@pytest.mark.parametrize("only_role", ["item", "skill"])
def test_unseen_ids_share_the_unknown_id(model, only_role):
    log = LOG[["student", only_role, "correct", "text"]]
    trained = raykt.train(log, model=model, settings=SMALL_SETTINGS, progress=False)
    first, second = (
        trained.predict(log.assign(student="new", **{only_role: name})[:9])["p_correct"] for name in ("new1", "new2")
    )
    assert first.between(0, 1, inclusive="neither").all()
    assert first.equals(second)


@pytest.mark.slow
def test_model_trains_at_every_range_boundary(model):
    dataset = prepare_dataset(make_log(students=15, steps=8, texts=True))
    variations = Space.load({"models": [model]}).families[model].list_variations(dataset.profile)
    assert variations
    for settings in variations:
        scores = make_trainer(dataset, model, **settings).train_epoch()
        assert 0 <= scores["auc"] <= 1
        assert np.isfinite(scores["log_loss"])


@pytest.mark.slow
@pytest.mark.parametrize("history_length", [0, 3, 17, 27])
def test_predict_next_matches_predict(model, history_length):
    trained = train_small_model(model)
    items = ["q3", "never seen", "q5"]
    history = LONGEST_HISTORY[:history_length].drop(columns=["skill", "text"])
    actual = trained.predict_next(history, items, at=1_800_000_000)
    for item in items:
        next_answer = LONGEST_HISTORY[:1][history.columns].assign(item=item, time=1_800_000_000, bundle=99)
        expected = trained.predict(pd.concat([history, next_answer]))["p_correct"].iloc[-1]
        assert actual[item] == pytest.approx(expected, abs=1e-5)


def test_mastery_depends_only_on_earlier_answers(model):
    trained = train_small_model(model)
    log = LONGEST_HISTORY.drop(columns="bundle").assign(time=lambda log: log["elapsed"].cumsum().shift(fill_value=0))
    step_states = trained.mastery(log, steps=True)
    assert step_states.shape == (len(log) + 1, len(trained.kc_labels) or 5)
    for length in (4, len(log)):
        np.testing.assert_allclose(trained.mastery(log[:length]).iloc[0], step_states.iloc[length], atol=1e-4)
    flipped_state = trained.mastery(log.assign(correct=1 - log["correct"])).iloc[0]
    assert (not np.allclose(step_states.iloc[-1], flipped_state, rtol=0, atol=1e-6)) == (model != "majority")


@pytest.mark.gpu
def test_gpu_predictions_match_cpu(model):
    trained = raykt.train(LOG, model=model, settings=SMALL_SETTINGS, progress=False)
    gpu_predictions = trained.predict(LOG)["p_correct"]
    trained.model.cpu()
    np.testing.assert_allclose(gpu_predictions, trained.predict(LOG)["p_correct"], atol=1e-4)
