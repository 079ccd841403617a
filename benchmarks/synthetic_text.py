"""Random text embeddings, for running the text models without a text library."""

from dataclasses import replace

import numpy as np

from raykt.data.sequences import Sequences
from raykt.features.profile import Profile
from raykt.models.text_settings import HybridTextSettings
from raykt.training.prepared_dataset import PreparedDataset


def add_random_embeddings(dataset: PreparedDataset) -> PreparedDataset:
    """Return a copy of `dataset` in which each set of skills has a text with a random embedding."""
    texts = dataset.sequences.names["skill"]
    sequences = Sequences(
        dataset.sequences.columns | {"text": dataset.sequences["skill"]}, dataset.sequences.names | {"text": texts}
    )
    profile = Profile.from_sequences(sequences)
    settings = HybridTextSettings()
    for encoder in settings.get_text_encoders():
        vectors = np.random.default_rng(0).normal(0, settings.text_width**-0.5, (len(texts), settings.text_width))
        profile.texts.fitted[encoder.key] = {"vectors": vectors.astype(np.float32)}
    return replace(dataset, sequences=sequences, profile=profile)
