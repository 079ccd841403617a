"""The text files of an export: the embedding of each known text, and the fitted encoders for new texts."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from raykt.features.text.embedding_cache import TextEmbeddingCache, serialize_arrays
from raykt.features.text.encoder import Arrays, Encoder
from raykt.models.base import Model
from raykt.system.manifest import make_corrupt_file_error, read_json, write_json

_TEXTS_FILE = "texts.json"
_ARRAYS_FILE = "texts.safetensors"


def save_texts(directory: Path, model: Model) -> None:
    """Write the text files of `model` to `directory`, unless it uses no text encoder."""
    cache = model.profile.texts
    encoders = model.settings.get_text_encoders()
    if not (cache and encoders):
        return
    encoder_arrays = cache.export_arrays(encoders, model.settings.get_text_width())
    arrays = {
        f"{encoder.name}/{name}": values for encoder in encoders for name, values in encoder_arrays[encoder.key].items()
    }
    (directory / _ARRAYS_FILE).write_bytes(serialize_arrays(arrays))
    write_json(directory / _TEXTS_FILE, cache.texts.tolist())


def load_texts(directory: Path, encoders: list[Encoder]) -> TextEmbeddingCache | None:
    """Read the text files in `directory`, or return None if `encoders` is empty.

    Raises:
        UserError: A file is missing or corrupt, or has no embeddings for one of `encoders`.
    """
    if not encoders:
        return None
    texts = pd.Index(read_json(directory / _TEXTS_FILE), dtype="str")
    arrays_path = directory / _ARRAYS_FILE
    try:
        arrays = safetensors.numpy.load(arrays_path.read_bytes())
    except (OSError, safetensors.SafetensorError):
        raise make_corrupt_file_error(arrays_path) from None
    arrays_by_name: dict[str, Arrays] = defaultdict(dict)
    for key, values in arrays.items():
        encoder_name, _, array_name = key.partition("/")
        arrays_by_name[encoder_name][array_name] = values
    if any(len(arrays_by_name[encoder.name].get("vectors", ())) != len(texts) for encoder in encoders):
        raise make_corrupt_file_error(arrays_path)
    arrays_by_key = {encoder.key: arrays_by_name[encoder.name] for encoder in encoders}
    return TextEmbeddingCache(texts, np.zeros(len(texts), bool), arrays_by_key)
