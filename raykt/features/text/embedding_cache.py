"""A log's distinct texts, and their embeddings under each encoder. Each embedding is computed once."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy

from raykt.data.sequences import Sequences
from raykt.data.splits import TRAIN
from raykt.features.cache import LastValueCache
from raykt.features.text.cleaning import strip_markup
from raykt.features.text.encoder import Arrays, Encoder, Matrix
from raykt.system.storage import Store

MAX_COMPONENTS = 256
_PCA_SAMPLE_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class TextEmbeddingCache:
    """Normalizes each encoder's output, and projects it onto the principal components of the training texts.

    A model can then take the leading components of any encoder, and along those it loses nothing that it could learn.

    Attributes:
        texts: The log's distinct texts.
        is_training: Per text, whether the encoders and the PCA are fitted on it.
        fitted: By encoder key, its fitted arrays, and `mean`, `axes` and `vectors`.
        store: Where the workers of a sweep share `fitted`.
    """

    texts: pd.Index
    is_training: np.ndarray
    fitted: dict[str, Arrays] = field(default_factory=dict)
    store: Store | None = None
    # `predict_next` passes the same new texts with many histories.
    _new_text_cache: LastValueCache = field(default_factory=LastValueCache)

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> Self | None:
        """Return an empty cache for the texts of `sequences`, or None if it has no text column."""
        texts = sequences.names.get("text")
        if texts is None:
            return None
        return cls(texts, np.isin(np.arange(len(texts)), sequences["text"][sequences["role"] == TRAIN]))

    def __deepcopy__(self, memo: object) -> Self:
        """Share the cache among the copies of a model."""
        return self

    def get_embeddings(self, encoder: Encoder, texts: pd.Index, width: int) -> np.ndarray:
        """Return [texts, width] embeddings. Only a cache miss needs the libraries of `encoder`."""
        indices = self.texts.get_indexer(texts)
        vectors = self._get_arrays(encoder)["vectors"][indices, :width]
        is_new = indices < 0
        if is_new.any():
            vectors[is_new] = self._embed_new_texts(encoder, texts[is_new])[:, :width]
        return np.pad(vectors, ((0, 0), (0, width - vectors.shape[1])))

    def export_arrays(self, encoders: Iterable[Encoder], width: int) -> dict[str, Arrays]:
        """Return what a trained model stores: the arrays of `encoders`, truncated to `width` components."""
        exported = {}
        for encoder in encoders:
            arrays = self._get_arrays(encoder)
            exported[encoder.key] = arrays | {name: arrays[name][:, :width] for name in ("axes", "vectors")}
        return exported

    def _embed_new_texts(self, encoder: Encoder, texts: pd.Index) -> np.ndarray:
        arrays = self._get_arrays(encoder)

        def compute_embeddings() -> np.ndarray:
            return _project_embeddings(arrays, encoder.transform(arrays, _preprocess_texts(encoder, texts)))

        return self._new_text_cache.get_or_compute(encoder, texts, compute_embeddings)

    def _get_arrays(self, encoder: Encoder) -> Arrays:
        if encoder.key not in self.fitted:
            arrays = self._load_or_fit(encoder, self.store) if self.store else self._fit_encoder(encoder)
            self.fitted[encoder.key] = arrays
        return self.fitted[encoder.key]

    def _load_or_fit(self, encoder: Encoder, store: Store) -> Arrays:
        """Fit `encoder` on the first worker that takes the lock. The others wait, and load its file."""
        file_name = f"{encoder.key}.safetensors"
        if file_name not in store.list_names():
            with store.lock(encoder.key):
                if file_name not in store.list_names():
                    store.write(file_name, serialize_arrays(self._fit_encoder(encoder)))
        try:
            return safetensors.numpy.load(store.read(file_name))
        except safetensors.SafetensorError:  # the machine crashed before the file was flushed
            arrays = self._fit_encoder(encoder)
            store.write(file_name, serialize_arrays(arrays))
            return arrays

    def _fit_encoder(self, encoder: Encoder) -> Arrays:
        from threadpoolctl import threadpool_limits

        inputs = _preprocess_texts(encoder, self.texts)
        arrays = encoder.fit(inputs[self.is_training])
        embeddings = encoder.transform(arrays, inputs)
        with threadpool_limits(1):  # rounding, and so the model, depends on the thread count
            arrays |= _fit_pca(embeddings[self.is_training])
            return arrays | {"vectors": _project_embeddings(arrays, embeddings)}


def serialize_arrays(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})


def _preprocess_texts(encoder: Encoder, texts: pd.Index) -> np.ndarray:
    encoder.validate_environment()
    return encoder.preprocess_texts([strip_markup(text, encoder.digits) for text in texts.tolist()])


def _fit_pca(embeddings: Matrix) -> Arrays:
    """Return `mean` and `axes`, scaled so that a projected training text has a norm of about 1."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    width = embeddings.shape[1]
    l1_norms = abs(embeddings).sum(axis=1)
    sample = normalize(embeddings.astype(float))[np.flatnonzero(l1_norms)[:: 1 + len(l1_norms) // _PCA_SAMPLE_SIZE]]
    if sample.shape[0] < 2:
        return {"mean": np.zeros(width, np.float32), "axes": np.zeros((width, 1), np.float32)}
    with np.errstate(invalid="ignore"):  # identical texts have zero variance
        pca = PCA(min(MAX_COMPONENTS, *sample.shape), svd_solver="covariance_eigh").fit(sample)
    variances = pca.explained_variance_
    axes = pca.components_.T * (variances > 1e-9) / max(variances.sum(), 1e-9) ** 0.5
    return {"mean": pca.mean_.astype(np.float32), "axes": axes.astype(np.float32)}


def _project_embeddings(arrays: Arrays, embeddings: Matrix) -> np.ndarray:
    """Apply the PCA in `arrays`. A row of zeros stays zero, which represents the mean text."""
    from sklearn.preprocessing import normalize

    vectors = normalize(embeddings) @ arrays["axes"] - arrays["mean"] @ arrays["axes"]
    l1_norms = np.reshape(np.asarray(abs(embeddings).sum(axis=1)), (-1, 1))
    return np.where(l1_norms > 0, vectors, 0).astype(np.float32)
