"""A worker's share of the data, prepared once and kept across epochs and trials."""

import weakref
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from raykt.data.batches import DeviceDataset, Windows
from raykt.data.sequences import Sequences
from raykt.data.splits import TRAIN, VALID, get_scoring_mask, select_for_fitting
from raykt.features.collective import Collective
from raykt.features.encoded import EncodedSequences
from raykt.features.profile import Profile
from raykt.features.vocabulary import Vocabulary
from raykt.inference.scoring import ScoringBatches
from raykt.models.base import Model
from raykt.system.devices import get_default_device

_CACHED_WINDOW_SIZES = 4
_VALIDATION_BATCH_SIZE = {"cuda": 32_768}  # smaller than for prediction, since many trials share the memory


class TrainingData:
    def __init__(
        self, shard: Sequences, profile: Profile, group: Collective | None = None, device: torch.device | None = None
    ) -> None:
        self.profile = profile
        self.group = group or Collective()
        self.device = device = device or get_default_device()
        sequences = select_for_fitting(shard)
        self.is_training = is_training = sequences["role"] == TRAIN
        self.is_validation = is_validation = get_scoring_mask(sequences, VALID)
        training = sequences.select(is_training)
        self.vocabulary = Vocabulary.fit(training, self.group)
        self.answers = EncodedSequences(sequences, self.vocabulary)
        self.training = EncodedSequences(training, self.vocabulary)
        self.validation_labels = self.group.gather_concatenated(sequences["correct"][is_validation])
        self.verified_steps: set[str] = set()  # see `GraphCache`
        self._uploads: dict[int, Tensor] = {}

        @lru_cache(_CACHED_WINDOW_SIZES)
        def get_training_windows(size: int) -> Windows:
            return Windows.from_sequences(sequences, is_training, size, overlap=False)

        @lru_cache(_CACHED_WINDOW_SIZES)
        def get_validation_batches(size: int) -> ScoringBatches:
            windows = Windows.from_sequences(sequences, is_validation, size, overlap=True)
            return ScoringBatches.from_windows(windows, device, _VALIDATION_BATCH_SIZE.get(device.type))

        self.get_training_windows = get_training_windows
        self.get_validation_batches = get_validation_batches

    @cached_property
    def training_mask(self) -> Tensor:
        return torch.as_tensor(self.is_training, device=self.device)

    @cached_property
    def validation_class_indices(self) -> list[Tensor]:
        """The indices of the incorrect and of the correct validation answers."""
        return [
            torch.as_tensor(np.flatnonzero(self.validation_labels == value), device=self.device) for value in (0, 1)
        ]

    def get_tensors(self, model: Model) -> DeviceDataset:
        """Return the answers with `model`'s features on the device. Trials with the same features share one copy."""
        features = model.features(self.answers)
        text_vectors = model.get_text_vectors(self.answers.sequences)
        if self.device.type == "cpu":
            return self.answers.to_device_dataset(features, text_vectors, self.device)
        tensors = self.answers.to_device_dataset(features[:0], text_vectors, self.device)
        if id(features) not in self._uploads:
            self._uploads[id(features)] = torch.tensor(np.ascontiguousarray(features, np.float32), device=self.device)
            weakref.finalize(features, self._uploads.pop, id(features))
        return replace(tensors, features=self._uploads[id(features)])
