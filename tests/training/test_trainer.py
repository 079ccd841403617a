import numpy as np
import pytest
import torch
from sklearn import metrics
from torch.nn.modules.module import register_module_forward_pre_hook

import raykt
from raykt.data.batches import make_batch_indices
from raykt.evaluation.metrics import compute_scores
from raykt.features.text.embedding_cache import TextEmbeddingCache
from raykt.features.vocabulary import Vocabulary
from raykt.models import registry
from raykt.system.resources import use_torch_threads
from raykt.training.causality import check_causality
from raykt.training.optimizer import AdamW
from tests.logs import make_log, make_trainer


def test_metrics_match_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    correct = rng.integers(2, size=500)
    p = rng.integers(1, 10, 500) / 10
    expected = [
        metrics.roc_auc_score(correct, p),
        metrics.accuracy_score(correct, p >= 0.5),
        metrics.log_loss(correct, p),
    ]
    assert list(compute_scores(correct, p).values()) == pytest.approx(
        [*expected, metrics.root_mean_squared_error(correct, p), 500]
    )


def test_batches_cover_windows_with_little_padding():
    lengths = np.random.default_rng(0).geometric(0.02, 5000).clip(max=200)
    steps = make_batch_indices(lengths, 200, 2048, np.random.default_rng(1))
    assert sorted(np.concatenate(steps)) == list(range(5000))
    assert sum(len(step) * lengths[step].max() for step in steps) < 1.15 * lengths.sum()


def test_early_stopping_keeps_the_best_epoch():
    actual = raykt.train(make_log(), model="dkt", settings={"patience": 2, "lr": 0.05}, progress=False).metrics
    assert actual["best_epoch"] < actual["epochs"] <= actual["best_epoch"] + 2
    assert actual["valid"]["auc"] == pytest.approx(max(epoch["auc"] for epoch in actual["curve"]))


def test_seed_preserves_the_global_random_state():
    before = torch.get_rng_state()
    assert len({make_trainer(make_log(), "dkt", seed=seed).train_epoch()["log_loss"] for seed in (0, 1)}) == 2
    assert torch.equal(before, torch.get_rng_state())


def test_nan_fails_and_leaves_no_directory(tmp_path):
    with pytest.raises(raykt.TrainingFailed, match="NaN in epoch 1"):
        raykt.train(make_log(), tmp_path / "out", model="sakt", settings={"lr": 1e30})
    assert not list(tmp_path.iterdir())


def test_adamw_matches_torch():
    actual, expected = (torch.nn.Parameter(torch.linspace(-1, 2, 6)) for _ in range(2))
    optimizers = AdamW([actual], 0.1, 0.3), torch.optim.AdamW([expected], 0.1, weight_decay=0.3)
    for _ in range(4):
        optimizers[1].zero_grad()
        for weight, optimizer in zip((actual, expected), optimizers, strict=True):
            weight.sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("model", ["tally", "nlp_dkt"])
def test_threaded_chunks_match_one_thread(model, monkeypatch):
    log = make_log(texts=True)
    trained = raykt.train(log, model=model, settings={"epochs": 1, "encoder": "count"}, progress=False)
    new = log.assign(text=log["text"] + " again")
    with use_torch_threads(1):
        expected = trained.predict(new)["p_correct"]
        states = trained.mastery(new)
    monkeypatch.setattr("raykt.inference.candidates.CHUNK_SIZE", 150)
    monkeypatch.setattr("raykt.data.sequences.CHUNK_SIZE", 150)
    with use_torch_threads(3):
        np.testing.assert_allclose(trained.predict(new)["p_correct"], expected, atol=1e-6)
        np.testing.assert_allclose(trained.mastery(new), states, atol=1e-6)
        assert torch.get_num_threads() == 3


@pytest.mark.parametrize("model", ["dkt", "eakt"])
def test_network_runs_on_one_thread(model, monkeypatch):
    """Two programs that use torch's threads on the same cores would both slow down."""
    log = make_log()
    threads = set()
    with use_torch_threads(4), register_module_forward_pre_hook(lambda *_: threads.add(torch.get_num_threads())):
        check_causality(registry.get_model_class(model), {}, ("item", "skill"))
        trained = raykt.train(log, model=model, settings={"epochs": 1}, progress=False)
        for chunk in (100_000, 700):
            monkeypatch.setattr("raykt.data.sequences.CHUNK_SIZE", chunk)
            trained.predict(log)
            trained.predict_next(None, ["q1"])
            trained.mastery(log, steps=True)
    assert threads == {1}


def test_names_are_encoded_once_per_log(monkeypatch):
    log = make_log()
    calls = []
    ids = Vocabulary.get_ids
    trained = raykt.train(log, settings={"epochs": 1}, progress=False)
    monkeypatch.setattr("raykt.data.sequences.CHUNK_SIZE", 150)
    monkeypatch.setattr(Vocabulary, "get_ids", lambda self, role, names: calls.append(role) or ids(self, role, names))
    trained.predict(log.replace({"item": {log["item"][0]: "new"}, "skill": {log["skill"][0]: "new"}}))
    assert calls == ["item", "skill"]


@pytest.mark.parametrize("threads", [1, 3])
def test_texts_are_embedded_once_per_log(threads, monkeypatch, tmp_path):
    log = make_log(texts=True)
    calls = []
    vectors = TextEmbeddingCache.get_embeddings
    trained = raykt.train(log, tmp_path, model="nlp_dkt", settings={"epochs": 1, "encoder": "count"}, progress=False)
    monkeypatch.setattr("raykt.data.sequences.CHUNK_SIZE", 150)
    monkeypatch.setattr(
        TextEmbeddingCache, "get_embeddings", lambda *arguments: calls.append(arguments) or vectors(*arguments)
    )
    first, second = (log.assign(text=log["text"].map(change)) for change in (str.upper, lambda text: text[::-1]))
    with use_torch_threads(threads):
        trained.predict(first)
        assert len(calls) == 1
        assert trained.predict(second).equals(raykt.load(tmp_path).predict(second))
