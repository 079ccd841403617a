"""The defining property of each model family."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import raykt
from raykt.evaluation.metrics import compute_auc
from raykt.models.attention import Attention, AttentionSettings
from raykt.models.families.dkvmn import LinearRecurrence
from raykt.models.families.eakt import apply_cognitive_head
from raykt.models.layers import Dropout
from tests.logs import make_log, make_trainer
from tests.models.batches import make_batch

LOG = make_log()


def make_model_and_batch(name, log=LOG, **settings):
    trainer = make_trainer(log, name, **settings)
    trainer.train_epoch()
    return trainer.ema_model.requires_grad_(False), make_batch(trainer)


def depends_on_field(model, batch, field):
    """Return whether changing `field` of `batch` changes a prediction."""
    return not torch.allclose(model(batch), model(replace(batch, **{field: getattr(batch, field).flip(0)})))


def train_model(log, name, keep_repeats=False, **settings):
    return raykt.train(log, model=name, settings=settings, keep_repeats=keep_repeats, progress=False)


def test_majority_predicts_training_success_rate():
    trainer = make_trainer(LOG, "majority")
    assert trainer.ema_model.logit.sigmoid().item() == pytest.approx(trainer.data.training.correct.mean())


@pytest.mark.slow
def test_bkt_recovers_generating_parameters():
    expected = {"a": (0.2, 0.25, 0.15, 0.1), "b": (0.6, 0.1, 0.3, 0.05)}
    rng = np.random.default_rng(0)
    logs = []
    for skill, (prior, learn, guess, slip) in expected.items():
        is_known = np.maximum.accumulate(rng.random((4000, 8)) < [prior, *[learn] * 7], axis=1)
        correct = rng.random(is_known.shape) < np.where(is_known, 1 - slip, guess)
        student, order = np.indices(is_known.shape).reshape(2, -1)
        logs.append(pd.DataFrame({"student": student, "order": order, "skill": skill, "correct": correct.ravel()}))
    trainer = make_trainer(pd.concat(logs), "bkt")
    for _ in range(15):
        trainer.train_epoch()
    model = trainer.ema_model
    actual = torch.stack(model.compute_probabilities(model.own.table.weight[1:])[:4], dim=1)
    np.testing.assert_allclose(actual.detach(), list(expected.values()), atol=0.04)


def test_best_lr_matches_reference_logistic_regression():
    log = make_log(students=200)[["student", "item", "skill", "correct"]].assign(skill=lambda log: log["skill"].str[:2])
    skill_indicators = pd.get_dummies(log["skill"])
    columns = [pd.get_dummies(log["item"]), skill_indicators]
    for keys in (["student"], ["student", "item"], ["student", "skill"]):
        results = log.groupby(keys)["correct"]
        for count in (results.cumsum() - log["correct"], results.cumcount()):
            columns.append(np.log1p(count))
            if "skill" in keys:
                columns.append(skill_indicators.mul(np.log1p(count), axis=0))
    features = pd.concat(columns, axis=1).to_numpy(float)
    expected = LogisticRegression(max_iter=500).fit(features, log["correct"]).predict_proba(features)[:, 1]
    actual = train_model(log, "best_lr", patience=20, epochs=20).predict(log)["p_correct"]
    assert np.corrcoef(actual, expected)[0, 1] > 0.97


@pytest.mark.parametrize("name", ["dkt", "sakt", "dkvmn"])
@pytest.mark.parametrize("by", ["skill", "item"])
def test_by_selects_skills_or_item(name, by):
    model, batch = make_model_and_batch(name, by=by)
    assert depends_on_field(model, batch, "skills") == (by == "skill")
    assert depends_on_field(model, batch, "item") == (by == "item")


@pytest.mark.slow
def test_sakt_attends_to_same_question():
    rng = np.random.default_rng(0)
    student = np.repeat(np.arange(400), 24)
    skill = rng.integers(6, size=400 * 24)
    log = pd.DataFrame({"student": student, "skill": skill, "correct": rng.integers(2, size=(400, 6))[student, skill]})
    assert train_model(log, "sakt", keep_repeats=True, epochs=8).metrics["test"]["auc"] > 0.95


def test_linear_recurrence_has_correct_gradients():
    inputs = tuple(torch.rand(shape, dtype=torch.double, requires_grad=True) for shape in [(2,), (3, 2), (3, 2)])
    initial, gate, update = inputs
    expected = gate[1] * (gate[0] * initial + update[0]) + update[1]
    torch.testing.assert_close(LinearRecurrence.apply(*inputs)[2], expected)
    assert torch.autograd.gradcheck(LinearRecurrence.apply, inputs)


def test_dkvmn_writes_only_through_erase_and_add():
    model, batch = make_model_and_batch("dkvmn")
    assert depends_on_field(model, batch, "correct")
    model.erase.weight.zero_()
    model.add.weight.zero_()
    assert not depends_on_field(model, batch, "correct")


def test_deep_irt_separates_ability_from_difficulty():
    model, batch = make_model_and_batch("deep_irt")
    ability, difficulty = model.compute_irt_parameters(batch)
    flipped_ability, flipped_difficulty = model.compute_irt_parameters(replace(batch, correct=1 - batch.correct))
    torch.testing.assert_close(model(batch), 3 * ability - difficulty)
    assert torch.equal(difficulty, flipped_difficulty)
    assert not torch.equal(ability, flipped_ability)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["akt", "simplekt"])
def test_rasch_embedding_recovers_item_difficulty(name):
    trained = train_model(make_log(students=200).assign(skill="s"), name, epochs=5)
    true_easiness = [int(item[1:]) for item in trained.vocabulary.items]
    learned_difficulty = trained.model.difficulty.weight.detach()[1:, 0]
    assert abs(np.corrcoef(true_easiness, learned_difficulty)[0, 1]) > 0.9


def test_monotonic_attention_decays_with_distance():
    keys = torch.ones(1, 1, 6, 4)
    values = torch.eye(6)[None, None]  # one-hot, so that the output equals the attention weights
    monotonic, standard = (Attention(AttentionSettings(width=4, heads=1), decay) for decay in ("monotonic", None))
    assert (monotonic._compute_attention(keys, keys, values, None)[0, -1].diff() > 0).all()
    torch.testing.assert_close(standard._compute_attention(keys, keys, values, None)[0, -1], torch.full((6,), 1 / 6))


def test_akt_uses_only_monotonic_attention():
    model = make_trainer(LOG, "akt").model
    assert {block.decay for block in model.modules() if isinstance(block, Attention)} == {"monotonic"}


@pytest.mark.parametrize("name", ["akt", "saint", "eakt"])
@pytest.mark.parametrize("bundles", [False, True])
def test_attention_ignores_query_block_size(name, bundles, monkeypatch):
    model, batch = make_model_and_batch(name, make_log(bundles=bundles))
    expected = model(batch)
    monkeypatch.setattr("raykt.models.attention._QUERY_BLOCK_SIZE", 4)
    torch.testing.assert_close(model(batch), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "uses_elapsed"),
    [("saint", False), ("saint_plus", True), ("post", True), ("post_m", True), ("tally", True)],
)
def test_timed_models_learn_from_elapsed_time(name, uses_elapsed):
    log = make_log(students=150, coin_flips=True).drop(columns="time")
    log["elapsed"] = np.where(log["correct"].shift(-1) == 1, 5, 200)  # a fast answer precedes a correct one
    assert (train_model(log, name, epochs=10, patience=10, window=8).metrics["test"]["auc"] > 0.7) == uses_elapsed


def test_saint_plus_depends_on_lag():
    log = LOG.rename(columns={"time": "start_time"})  # short gaps are hidden unless the times mark starts
    assert depends_on_field(*make_model_and_batch("saint_plus", log), "lag")


def test_saint_plus_reports_missing_times(capsys):
    raykt.train(LOG.drop(columns=["time", "elapsed"]), model="saint_plus", settings={"epochs": 1})
    assert "runs without time and elapsed" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "multiplies"), [("post_m", True), ("post", False)])
def test_post_m_multiplies_where_post_attends(name, multiplies):
    model, batch = make_model_and_batch(name)
    target = model.exercise(batch)
    performance = model.encode_performance(batch, target)
    assert torch.allclose(model.combine_with_target(batch, target, performance), target * performance) == multiplies


@pytest.mark.parametrize(
    ("head", "factor_logits"),
    [("sum", [6.9 - 0.6 - 4.8]), ("product", [6.9 - 0.6, 6.9 - 4.8, 6.9]), ("projection", [6.9 + 10 * (0.46 - 1)])],
)
def test_cognitive_head_matches_worked_example(head, factor_logits):
    state = torch.tensor([0.5, 0.2, 9.0])
    requirements = torch.tensor([0.6, 0.8, 0.0])
    actual = apply_cognitive_head(state, requirements, head, 6.9, 10).sigmoid().item()
    assert actual == pytest.approx(torch.tensor(factor_logits).sigmoid().prod().item(), abs=1e-5)


def test_eakt_state_is_independent_of_target():
    model, batch = make_model_and_batch("eakt")
    requirements = model.compute_requirements(batch)
    changed_requirements = requirements.clone()
    changed_requirements[:, 5] += 1
    is_changed = model.compute_states(batch, requirements) != model.compute_states(batch, changed_requirements)
    assert is_changed.any(-1).any(0)[5:7].tolist() == [False, True]


@pytest.mark.parametrize(("name", "uses_nmf"), [("eakt_q", True), ("eakt_p", False), ("eakt_o", True)])
def test_only_eakt_p_replaces_initial_q_matrix(name, uses_nmf):
    actual, nmf_matrix = (make_trainer(LOG, model, train_q=False).model.q_matrix() for model in (name, "eakt"))
    assert np.array_equal(actual, nmf_matrix) == uses_nmf


def test_eakt_o_equals_eakt_with_standard_sigmoid():
    expected = make_trainer(LOG, "eakt", m=0, k=1).train_epoch()["log_loss"]
    assert make_trainer(LOG, "eakt_o").train_epoch()["log_loss"] == expected


def test_eakt_q_predicts_through_output_layer():
    model, batch = make_model_and_batch("eakt_q")
    assert model(batch).any()
    model.output.table.weight.zero_()
    assert not model(batch).any()


def test_atc_state_grows_only_with_practice():
    model, batch = make_model_and_batch("atc", kc_count=2)
    first_kc_only = torch.tensor([1.0, 0.0]).expand(*batch.correct.shape, 2)
    change = model.compute_states(replace(batch, correct=torch.ones_like(batch.correct)), first_kc_only).diff(dim=1)
    assert (change[:, :5, 0] > 0).all()
    assert (change[..., 1] < 0).all()


@pytest.mark.slow
def test_tally_uses_history_beyond_window():
    log = make_log(students=200, steps=60, coin_flips=True)[["student", "item", "correct"]]
    log["correct"] = log.groupby(["student", "item"])["correct"].transform("first")  # retries repeat the first result

    def compute_model_auc(name):
        predictions = train_model(log, name, keep_repeats=True, epochs=3, window=2).predict(log)["p_correct"]
        return compute_auc(log["correct"].to_numpy(), predictions.to_numpy())

    assert compute_model_auc("tally") > 0.95
    assert compute_model_auc("dkt") < 0.7


def test_tally_embeds_only_frequent_items():
    assert make_trainer(make_log(items=5), "tally").settings.item_width > 0
    assert make_trainer(make_log(items=500), "tally").settings.item_width == 0


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.9])
def test_dropout_is_independent_and_unbiased(rate):
    layer = Dropout(rate)
    ones = torch.ones(50_001, 7)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        first = layer(ones)
        second = layer(ones)
    assert (first == 0).float().mean(0).tolist() == pytest.approx([rate] * 7, abs=0.01)
    assert first.max().item() == pytest.approx(1 / (1 - rate))
    assert (torch.cat([first, second], 1).T.corrcoef() - torch.eye(14)).abs().max() < 0.02
    assert torch.equal(layer.eval()(ones), ones)
