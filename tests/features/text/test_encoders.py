"""All six encoders, on their real libraries and pretrained models."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import raykt
from raykt.features.text import pretrained, words
from raykt.features.text.embedding_cache import TextEmbeddingCache
from raykt.models.text_settings import ENCODERS, TextSettings
from raykt.system.storage import Store
from tests.pretrained_models import SMALL_SENTENCE_MODEL

TOPICS = [
    "angle triangle circle radius polygon square perimeter",
    "cell enzyme protein membrane gene nucleus bacteria",
    "king empire war treaty revolution army throne",
]
EDGE_CASE_TEXTS = ["<p></p>", "?", "triangle " * 30_000, "三角形の面積は?", "¿Cuál es el área?"]
ENCODER_NAMES = [pytest.param(name, marks=() if name == "count" else pytest.mark.slow) for name in ENCODERS]


def make_sentences(count, seed):
    """Return sentences in which sentence i is about topic i mod 3."""
    rng = np.random.default_rng(seed)
    samples = (rng.choice(TOPICS[index % 3].split(), 4, replace=False) for index in range(count))
    return ["Explain the {} and {} of a {} with its {}.".format(*sample) for sample in samples]


def make_encoder(name, **settings):
    return TextSettings(encoder=name, **{"sentence_model": SMALL_SENTENCE_MODEL} | settings).get_text_encoders()[0]


def make_cache(training_texts, held_out_texts=()):
    texts = pd.Index([*training_texts, *held_out_texts], dtype="str")
    return TextEmbeddingCache(texts, np.arange(len(texts)) < len(training_texts))


@pytest.mark.parametrize("name", ENCODER_NAMES)
def test_encoder_generalizes_from_training_texts_only(name):
    training_texts = [*make_sentences(36, 0), *EDGE_CASE_TEXTS]
    full_cache = make_cache(training_texts, make_sentences(6, 1))
    vectors = make_cache(training_texts).get_embeddings(make_encoder(name), full_cache.texts, 64)
    full_cache_vectors = full_cache.get_embeddings(make_encoder(name), full_cache.texts, 64)
    np.testing.assert_allclose(vectors @ vectors.T, full_cache_vectors @ full_cache_vectors.T, atol=2e-3)
    nearest_topics = (vectors[-6:] @ vectors[:36].T).reshape(6, 12, 3).mean(axis=1).argmax(axis=1)
    assert nearest_topics.tolist() == [0, 1, 2] * 2
    assert not vectors[36].any()  # this text is only markup
    assert 0.8 < np.square(vectors[:41]).sum(axis=1).mean() < 1.1


@pytest.mark.parametrize("name", ENCODER_NAMES)
@pytest.mark.parametrize("texts", [["One text"], ["Same", "<b>Same</b>"], ["One angle", "Two cells", "?"]])
def test_encoder_handles_tiny_corpus(name, texts):
    vectors = make_cache(texts).get_embeddings(make_encoder(name), pd.Index([*texts, "Three angles"]), 8)
    assert vectors.shape == (len(texts) + 1, 8)
    assert np.abs(vectors).max() < 2
    assert vectors.any() == (len(texts) == 3)


def test_pca_preserves_inner_products_of_counts():
    texts = ["2 apples", "2 apples and 2 pears", "A pear", "3 pears"]
    counts = np.array([[1, 0, 1, 0], [2, 0, 1, 1], [0, 0, 0, 1], [0, 1, 0, 1]]) / np.sqrt([[2], [6], [1], [2]])
    centered = counts - counts.mean(axis=0)
    vectors = make_cache(texts).get_embeddings(make_encoder("count"), pd.Index(texts), 4)
    np.testing.assert_allclose(vectors @ vectors.T, centered @ centered.T * 3 / np.square(centered).sum(), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("count", "9956e1d51da3"),
        ("word2vec", "31d4544ed6aa"),
        ("doc2vec", "c3e2254c615a"),
        ("distilbert", "76ada8628bc7"),
        ("sentence_transformer", "74aadbca3662"),
        ("bertopic", "bcbe06b463b1"),
    ],
)
def test_encoder_key_matches_saved_files(name, expected):
    assert TextSettings(encoder=name).get_text_encoders()[0].key == f"{name}-{expected}"


def test_workers_share_embeddings_and_replace_corrupt_file(tmp_path, monkeypatch):
    lemmatized_texts = []
    extract_lemmas = words.extract_lemmas

    def record_call(text, language):
        lemmatized_texts.append(text)
        return extract_lemmas(text, language)

    monkeypatch.setattr(words, "extract_lemmas", record_call)
    cache = replace(make_cache(make_sentences(9, 0)), store=Store.from_path(tmp_path / "texts"))

    def embed_on_worker(settings):
        return replace(cache, fitted={}).get_embeddings(make_encoder("count", **settings), cache.texts, 8)

    with ThreadPoolExecutor(4) as pool:
        expected, *actual = pool.map(embed_on_worker, [{}, {}, {"text_width": 8}, {"vector_size": 5}])
    assert len(lemmatized_texts) == 9
    np.testing.assert_array_equal(actual, [expected] * 3)
    next((tmp_path / "texts").glob("*.safetensors")).write_bytes(b"")
    np.testing.assert_array_equal(embed_on_worker({}), expected)
    assert not np.array_equal(embed_on_worker({"max_words": 5}), expected)


@pytest.mark.slow
def test_local_model_loads_until_it_changes(tmp_path):
    directory = tmp_path / "my model"
    shutil.copytree(pretrained.resolve_model_directory(SMALL_SENTENCE_MODEL), directory)
    cache = make_cache(make_sentences(4, 0))
    local_encoder = make_encoder("sentence_transformer", sentence_model=str(directory))
    expected = cache.get_embeddings(make_encoder("sentence_transformer"), cache.texts, 4)
    np.testing.assert_allclose(cache.get_embeddings(local_encoder, cache.texts, 4), expected, atol=1e-4)
    (directory / "1_Pooling" / "config.json").write_text('{"word_embedding_dimension": 384, "pooling_mode": "cls"}')
    pretrained._load_model.cache_clear()
    with pytest.raises(raykt.UserError, match="differs from the pretrained model used in training"):
        cache.get_embeddings(local_encoder, pd.Index(["A new text"]), 4)


def test_validate_environment_reports_cause(tmp_path):
    for name, settings, message in (
        ("distilbert", {"bert_model": str(tmp_path)}, "lacks config.json or safetensors"),
        ("distilbert", {"bert_model": "./no/such/directory"}, "is not a directory"),
        ("count", {"language": "eng"}, 'language "eng"'),
    ):
        with pytest.raises(raykt.UserError, match=message):
            make_encoder(name, **settings).validate_environment()


def test_word_encoder_rejects_corpus_without_words():
    with pytest.raises(raykt.UserError, match="have no words"):
        make_cache(["?", "<br>"]).get_embeddings(make_encoder("word2vec"), pd.Index(["?"]), 4)
