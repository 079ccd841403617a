"""The encoders that are fitted on the lemmas of the training texts alone."""

import json
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from raykt.errors import UserError, format_option, make_unknown_name_error
from raykt.features.text.cleaning import extract_lemmas
from raykt.features.text.encoder import Arrays, Encoder, Matrix

if TYPE_CHECKING:
    import gensim.models

_TRAINING_TOKEN_COUNT = 500_000  # a small corpus takes more epochs to reach it
_GENSIM_OPTIONS = {"min_count": 1, "workers": 1, "seed": 0}  # more workers make training nondeterministic


def _serialize_words(words: list[str]) -> np.ndarray:
    return np.frombuffer(json.dumps(words).encode(), np.uint8)


def _deserialize_words(array: np.ndarray) -> list[str]:
    return json.loads(array.tobytes())


def _count_words(fitted: Arrays, sentences: np.ndarray) -> Matrix:
    from sklearn.feature_extraction.text import CountVectorizer

    words = _deserialize_words(fitted["words"])
    return CountVectorizer(analyzer=list, vocabulary=words, dtype=np.float32).transform(sentences)


def _choose_epoch_count(sentences: np.ndarray) -> int:
    return int(np.clip(_TRAINING_TOKEN_COUNT // sum(map(len, sentences)), 10, 200))


@dataclass(frozen=True)
class _WordEncoder(Encoder):
    libraries: ClassVar[tuple[str, ...]] = ("simplemma", "regex")

    language: str

    def validate_environment(self) -> None:
        super().validate_environment()
        from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

        if self.language not in SUPPORTED_LANGUAGES:
            raise make_unknown_name_error("language", self.language, SUPPORTED_LANGUAGES)

    def preprocess_texts(self, texts: list[str]) -> np.ndarray:
        return pd.Series([extract_lemmas(text, self.language) for text in texts], dtype=object).to_numpy()

    def fit(self, inputs: np.ndarray) -> Arrays:
        if not any(inputs):
            raise UserError(f"The training texts have no words. Check {format_option('columns', {'text': 'NAME'})}.")
        return self._fit_words(inputs)

    def _fit_words(self, sentences: np.ndarray) -> Arrays:
        raise NotImplementedError


@dataclass(frozen=True)
class Count(_WordEncoder):
    """The counts of the `max_words` most frequent words."""

    name = "count"

    max_words: int

    def _fit_words(self, sentences: np.ndarray) -> Arrays:
        from sklearn.feature_extraction.text import CountVectorizer

        vectorizer = CountVectorizer(analyzer=list, max_features=self.max_words).fit(sentences)
        return {"words": _serialize_words(vectorizer.get_feature_names_out().tolist())}

    def transform(self, fitted: Arrays, inputs: np.ndarray) -> Matrix:
        return _count_words(fitted, inputs)


@dataclass(frozen=True)
class Word2Vec(_WordEncoder):
    """The mean of the words' skip-gram vectors."""

    name = "word2vec"
    libraries = (*_WordEncoder.libraries, "gensim")

    vector_size: int

    def _fit_words(self, sentences: np.ndarray) -> Arrays:
        from gensim.models import Word2Vec

        epochs = _choose_epoch_count(sentences)
        model = Word2Vec(sentences, vector_size=self.vector_size, sg=1, epochs=epochs, **_GENSIM_OPTIONS)
        return {"words": _serialize_words(model.wv.index_to_key), "word_vectors": model.wv.vectors}

    def transform(self, fitted: Arrays, inputs: np.ndarray) -> np.ndarray:
        return _count_words(fitted, inputs) @ fitted["word_vectors"]  # the sum, since embeddings are normalized later


@dataclass(frozen=True)
class Doc2Vec(_WordEncoder):
    """The vector that best predicts a text's words (PV-DBOW)."""

    name = "doc2vec"
    libraries = Word2Vec.libraries

    vector_size: int

    def _make_model(self, **options: object) -> "gensim.models.Doc2Vec":
        from gensim.models import Doc2Vec

        return Doc2Vec(vector_size=self.vector_size, dm=0, sample=0, **_GENSIM_OPTIONS, **options)

    def _fit_words(self, sentences: np.ndarray) -> Arrays:
        from gensim.models.doc2vec import TaggedDocument

        documents = [TaggedDocument(words, [index]) for index, words in enumerate(sentences)]
        model = self._make_model(documents=documents, epochs=_choose_epoch_count(sentences))
        return {
            "words": _serialize_words(model.wv.index_to_key),
            "counts": model.wv.expandos["count"],
            "output_layer": model.syn1neg,
        }

    def transform(self, fitted: Arrays, inputs: np.ndarray) -> np.ndarray:
        """Infer training texts and new ones alike. `infer_vector` is avoided: its initialization varies by process."""
        from gensim.models.doc2vec import train_document_dbow

        model = self._make_model(sorted_vocab=0)
        words = _deserialize_words(fitted["words"])
        model.build_vocab_from_freq(dict(zip(words, fitted["counts"].tolist(), strict=True)))
        model.syn1neg = fitted["output_layer"].copy()
        vectors = np.zeros((len(inputs), self.vector_size), np.float32)
        options = {"learn_words": False, "learn_hidden": False, "doctags_lockf": np.ones(1, np.float32)}
        for sentence, vector in zip(inputs, vectors, strict=True):
            model.random.seed(zlib.crc32(" ".join(sentence).encode()))
            for learning_rate in (0.05, 0.03, 0.02, 0.01, 0.003):
                train_document_dbow(model, sentence * 4, [0], learning_rate, doctag_vectors=vector[None], **options)
        return vectors
