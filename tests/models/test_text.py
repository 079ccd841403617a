"""The models that read text, from a log to predictions for new items."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import raykt
from raykt.models.registry import get_model_class
from raykt.models.text_settings import ENCODERS
from raykt.search.space import Space
from raykt.training.causality import check_causality
from tests.logs import make_log, make_trainer, prepare_dataset, run_python
from tests.models.batches import make_batch
from tests.pretrained_models import SMALL_SENTENCE_MODEL
from tests.search.sweeps import create_run, run_in_process

LOG = make_log(students=30, texts=True)
ITEMS = LOG[["item", "text"]].drop_duplicates()
SMALL_SETTINGS = {"epochs": 1, "sentence_model": SMALL_SENTENCE_MODEL}
LIBRARIES = ["simplemma", "regex", "gensim", "transformers", "sentence_transformers", "huggingface_hub", "bertopic"]


def block_text_libraries(monkeypatch):
    for library in LIBRARIES:
        monkeypatch.setitem(sys.modules, library, None)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ENCODERS)
def test_export_needs_libraries_only_for_new_texts(encoder, tmp_path, monkeypatch):
    settings = SMALL_SETTINGS | {"encoder": encoder}
    expected = raykt.train(LOG, tmp_path, model="nlp_dkt", settings=settings, progress=False).predict(LOG)["p_correct"]
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".yaml", ".safetensors"}
    new_items_log = LOG.assign(item="new " + LOG["item"], text="<p>" + LOG["text"] + "</p>")
    np.testing.assert_allclose(raykt.load(tmp_path).predict(new_items_log)["p_correct"], expected, atol=1e-5)
    block_text_libraries(monkeypatch)
    for log in (LOG, LOG.drop(columns="text")):
        assert raykt.load(tmp_path).predict(log)["p_correct"].equals(expected)
    with pytest.raises(raykt.UserError, match="pip install"):
        raykt.load(tmp_path).predict(new_items_log)


@pytest.mark.slow
def test_doc2vec_is_deterministic_across_processes(tmp_path):
    trained = raykt.train(LOG, tmp_path / "model", model="nlp_dkt", settings=SMALL_SETTINGS | {"encoder": "doc2vec"})
    LOG[:9].assign(text="Which apples add up to half of 7?").to_csv(tmp_path / "new.csv")
    code = "import raykt, sys; print(raykt.load(sys.argv[1]).predict(sys.argv[2])['p_correct'].tolist())"
    actual = json.loads(run_python(code, tmp_path / "model", tmp_path / "new.csv"))
    np.testing.assert_allclose(actual, trained.predict(tmp_path / "new.csv")["p_correct"], atol=1e-6)


def test_items_table_supplies_texts_of_new_items(tmp_path, capsys):
    log_without_text = LOG.drop(columns="text")
    options = {"model": "nlp_dkt", "settings": SMALL_SETTINGS, "progress": False}
    expected = raykt.train(LOG, **options).predict(LOG)["p_correct"]
    raykt.train(log_without_text, tmp_path, items=ITEMS, **options)
    renamed_log = log_without_text.replace({"item": {"q1": "new"}})
    new_items = ITEMS[ITEMS["item"] == "q1"].assign(item="new")
    assert raykt.predict(tmp_path, renamed_log, items=new_items)["p_correct"].equals(expected)
    assert "no text" not in capsys.readouterr().err
    assert len(raykt.predict(tmp_path, renamed_log)) == len(LOG)
    assert f"{(LOG['item'] == 'q1').sum()} answers have no text" in capsys.readouterr().err


def test_answers_without_text_are_scored():
    log = LOG.assign(text=LOG["text"].mask(LOG["item"] < "q4"))
    actual = raykt.train(log, model="nlp_post", settings=SMALL_SETTINGS).metrics["test"]["answers"]
    assert actual == raykt.train(LOG, settings=SMALL_SETTINGS).metrics["test"]["answers"]


@pytest.mark.parametrize(("encoder", "contains_text"), [("none", False), ("count", True)])
def test_export_stores_texts_only_for_encoders(encoder, contains_text, tmp_path):
    raykt.train(LOG, tmp_path, model="tally", settings={"epochs": 1, "encoder": encoder})
    assert any(b"apples" in path.read_bytes() for path in tmp_path.iterdir()) == contains_text


@pytest.mark.parametrize(
    ("model", "settings"),
    [("nlp_dkt", {}), ("nlp_post", {}), ("hybrid_sum", {}), ("hybrid_concat", {}), ("tally", {"encoder": "count"})],
)
def test_text_models_generalize_to_unseen_items(model, settings):
    rng = np.random.default_rng(0)
    item = rng.integers(100, size=4000)
    log = pd.DataFrame({"student": np.arange(4000) // 20, "item": item})
    log["correct"] = rng.random(4000) < np.where(item % 2, 0.15, 0.85)
    log["text"] = [f"{'Prove the lemma' if number % 2 else 'Count the dots'} in part {number}" for number in item]

    def compute_test_auc(model, **settings):
        return raykt.train(log, model=model, settings=settings, split="items", progress=False).metrics["test"]["auc"]

    assert compute_test_auc(model, epochs=2, **settings) > 0.8
    assert compute_test_auc("dkt", epochs=2) < 0.6


def test_tally_with_text_passes_causality_check():
    check_causality(get_model_class("tally"), {"encoder": "count"})


@pytest.mark.parametrize(
    ("name", "combine_logits"),
    [
        ("hybrid_sum", lambda logits: logits.sigmoid().mean(-1).logit()),
        ("hybrid_concat", lambda logits: logits.sum(-1)),
    ],
)
def test_hybrid_combines_encoder_logits(name, combine_logits):
    trainer = make_trainer(LOG, name, encoders=["count", "word2vec", "doc2vec"])
    batch = make_batch(trainer)
    model = trainer.model.eval()
    encoder_logits = model.compute_encoder_logits(batch)
    assert encoder_logits.shape[-1] == 3
    torch.testing.assert_close(model(batch), combine_logits(encoder_logits))


def test_export_reuses_embeddings_of_sweep(tmp_path, monkeypatch):
    space = {"models": {"nlp_dkt": {"encoder": ["count", "word2vec"], "width": [8, 16], "epochs": 2}}}
    run = create_run(tmp_path, space, LOG, trials=4)
    run_in_process(run)
    assert len(list((run / "texts").glob("*.safetensors"))) == 2
    block_text_libraries(monkeypatch)
    assert raykt.export(run).metrics["valid"]["auc"] == pytest.approx(raykt.status(run)["best"]["value"])


def test_auto_space_includes_runnable_text_families(monkeypatch):
    def filter_text_families(log):
        space, notes = Space.load("auto").filter_families(prepare_dataset(log).profile)
        return {"tally_text", "nlp_dkt"} & set(space.families), " ".join(notes)

    assert len(filter_text_families(LOG)[0]) == 2
    families, notes = filter_text_families(make_log())
    assert not families
    assert "the log lacks text" in notes
    block_text_libraries(monkeypatch)
    families, notes = filter_text_families(LOG)
    assert not families
    assert "pip install simplemma regex" in notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--space", "text"], "pip install simplemma regex"),
        (["--space", "nlp_post", "--set", "encoder=bertopic"], "pip install sentence-transformers bertopic"),
        (["--space", "hybrid_sum", "--set", "encoders=count"], "two or more different encoders"),
        (["--space", "hybrid_sum", "--set", "encoders=count,wordvec"], 'Did you mean "word2vec"'),
        (["--space", "text", "--column", "text="], "the log lacks text"),
        (["--space", "tally", "--set", "encoder=count", "--column", "text="], "--column text=NAME"),
    ],
)
def test_sweep_rejects_invalid_text_options(arguments, message, tmp_path, cli, monkeypatch):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    block_text_libraries(monkeypatch)
    result = cli("sweep", tmp_path / "log.csv", "--out", tmp_path / "run", *arguments)
    assert result.code == 2, result.err
    assert message in result.err
    assert not (tmp_path / "run").exists()
