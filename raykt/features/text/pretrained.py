"""The encoders that run a pretrained Transformer on plain text."""

import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch

from raykt.errors import UserError, format_exception
from raykt.features.text.encoder import Arrays, Encoder
from raykt.system.resources import get_cpu_count, use_torch_threads

if TYPE_CHECKING:
    import sentence_transformers

_FILE_PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors", "*/model.safetensors"]  # no code and no pickle
_PROBE_TEXT = "What is the mean of 2, 4 and 9?"  # its embedding identifies the model
_MIN_TEXTS_TO_CLUSTER = 20  # with fewer, UMAP has no meaningful neighborhoods


def _has_weights(directory: Path) -> bool:
    return (directory / "config.json").is_file() and any(directory.glob("*.safetensors"))


def resolve_model_directory(name: str) -> Path:
    """Return the directory of a pretrained model. Hugging Face is contacted only if its local cache lacks the model.

    Args:
        name: A local directory, or a model id on Hugging Face.

    Raises:
        UserError: If the download fails, or the model has no config or no safetensors weights.
    """
    from huggingface_hub import snapshot_download

    directory = Path(name).expanduser()
    if not directory.is_dir():
        with suppress(OSError, ValueError):
            directory = Path(snapshot_download(name, allow_patterns=_FILE_PATTERNS, local_files_only=True))
            if _has_weights(directory):
                return directory
        try:
            directory = Path(
                snapshot_download(name, allow_patterns=_FILE_PATTERNS, ignore_patterns=["onnx/*", "openvino/*"])
            )
        except Exception as error:  # the client's HTTP library raises its own exception types
            raise UserError(
                f'"{name}" is not a directory, and its download from Hugging Face failed ({type(error).__name__}).\n'
                "Check the model id and the connection, or pass the directory of a saved model."
            ) from None
    if not _has_weights(directory):
        raise UserError(f'"{name}" lacks config.json or safetensors weights. Pass a Transformer saved with both.')
    return directory


@lru_cache(maxsize=2)
def _load_model(directory: Path) -> "sentence_transformers.SentenceTransformer":
    """Load a Transformer. One without a pooling layer, such as DistilBERT, gets mean pooling."""
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    had_progress_bar = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):
            return SentenceTransformer(str(directory), device="cpu", local_files_only=True).float()
    except Exception as error:
        raise UserError(
            f"{directory} cannot be loaded: {format_exception(error)}\nSave or download that model again."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()


def _embed_texts(model_name: str, texts: list[str]) -> np.ndarray:
    """Embed `texts` on every core, since the other workers of a sweep may be waiting. An empty text gets zeros."""
    model = _load_model(resolve_model_directory(model_name))
    has_gpu = torch.cuda.is_available()
    with use_torch_threads(get_cpu_count()):
        vectors = model.encode(
            texts,
            batch_size=256 if has_gpu else 32,
            device="cuda" if has_gpu else "cpu",
            normalize_embeddings=True,
            show_progress_bar=len(texts) > 1000 and sys.stderr.isatty(),
        )
    return vectors * np.array([[bool(text)] for text in texts])


@dataclass(frozen=True)
class _PretrainedEncoder(Encoder):
    libraries: ClassVar[tuple[str, ...]] = ("sentence-transformers",)

    @property
    def model_name(self) -> str:
        raise NotImplementedError

    def validate_environment(self) -> None:
        super().validate_environment()
        resolve_model_directory(self.model_name)

    def preprocess_texts(self, texts: list[str]) -> np.ndarray:
        return _embed_texts(self.model_name, texts)

    def fit(self, inputs: np.ndarray) -> Arrays:
        return {"probe": self.preprocess_texts([_PROBE_TEXT])}

    def transform(self, fitted: Arrays, inputs: np.ndarray) -> np.ndarray:
        probe = self.preprocess_texts([_PROBE_TEXT])
        if probe.shape != fitted["probe"].shape or np.linalg.norm(probe - fitted["probe"]) > 0.01:
            raise UserError(
                f'"{self.model_name}" differs from the pretrained model used in training. Restore it, or train again.'
            )
        return inputs


@dataclass(frozen=True)
class DistilBERT(_PretrainedEncoder):
    name = "distilbert"

    bert_model: str

    @property
    def model_name(self) -> str:
        return self.bert_model


@dataclass(frozen=True)
class SentenceTransformer(_PretrainedEncoder):
    name = "sentence_transformer"

    sentence_model: str

    @property
    def model_name(self) -> str:
        return self.sentence_model


@dataclass(frozen=True)
class BERTopic(SentenceTransformer):
    """The probability of each topic that BERTopic finds in the training texts, from the similarity to its centroid.

    UMAP and HDBSCAN can be saved only as pickles, so they are not used to assign texts to topics.
    """

    name = "bertopic"
    libraries = (*_PretrainedEncoder.libraries, "bertopic")

    topic_size: int

    def fit(self, inputs: np.ndarray) -> Arrays:
        embeddings = np.unique(inputs[inputs.any(axis=1)], axis=0)
        can_cluster = len(embeddings) >= max(_MIN_TEXTS_TO_CLUSTER, 2 * self.topic_size)
        centroids = self._fit_centroids(embeddings) if can_cluster else embeddings[:0]
        if len(centroids) < 2:  # use the texts themselves as topics
            centroids = np.concatenate([embeddings[:_MIN_TEXTS_TO_CLUSTER], np.zeros_like(inputs[:1])])
        return super().fit(inputs) | {"topics": centroids / np.linalg.norm(centroids, axis=1, keepdims=True).clip(1e-9)}

    def _fit_centroids(self, embeddings: np.ndarray) -> np.ndarray:
        # Numba shares OpenMP with torch, and would leave it with a thread per core.
        with warnings.catch_warnings(action="ignore"), use_torch_threads(torch.get_num_threads()):
            import bertopic
            from umap import UMAP

            neighbor_count = min(15, len(embeddings) // 5)
            reducer = UMAP(n_neighbors=neighbor_count, n_components=5, min_dist=0.0, metric="cosine", random_state=0)
            model = bertopic.BERTopic(language=None, umap_model=reducer, min_topic_size=self.topic_size)
            model.fit(["any words"] * len(embeddings), embeddings)  # the documents only label the topics
        first_topic = 1 if -1 in model.topics_ else 0  # topic -1 holds the outliers
        return model.topic_embeddings_[first_topic:].astype(np.float32)

    def transform(self, fitted: Arrays, inputs: np.ndarray) -> np.ndarray:
        similarity = torch.from_numpy(super().transform(fitted, inputs) @ fitted["topics"].T)
        return (10 * similarity).softmax(-1).numpy() * inputs.any(axis=1, keepdims=True)
