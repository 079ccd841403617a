"""The constant baseline, which any model must beat."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.features.training_set import TrainingSet
from raykt.models.base import Model, SearchRanges, Settings


class MajoritySettings(Settings):
    epochs: int = Settings.override_default("epochs", 1)


class Majority(Model[MajoritySettings]):
    """Predicts the fraction of correct training answers for every answer."""

    name = "majority"
    Settings = MajoritySettings
    uses_places = False
    ranges: ClassVar[SearchRanges] = {}
    uses = ()
    logit: Tensor

    def __init__(self, settings: MajoritySettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.register_buffer("logit", torch.zeros(()))

    def start(self, training: TrainingSet) -> None:
        class_counts = training.collective.reduce_sum(np.bincount(training.answers.correct, minlength=2))
        self.logit.fill_(np.log(class_counts[1] / class_counts[0]))

    def forward(self, batch: Batch) -> Tensor:
        return self.logit.expand_as(batch.correct)
