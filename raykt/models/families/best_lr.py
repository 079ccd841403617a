"""Best-LR. Gervet, Koedinger, Schneider and Mitchell, "When is deep learning the best approach to knowledge tracing?",
JEDM 2020.

Departure: it is fitted by AdamW, not L-BFGS, on the same penalized likelihood.
"""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.encoded import EncodedSequences
from raykt.features.history import HistoryIndex, HistoryIndexes
from raykt.features.profile import Profile
from raykt.models.base import Model, SearchRanges, Settings, between
from raykt.models.layers import make_embedding


class BestLRSettings(Settings):
    lr: float = Settings.override_default("lr", 0.02)
    weight_decay: float = Settings.override_default("weight_decay", 0.0)
    average: float = Settings.override_default("average", 2.0)
    l2: float = Field(1.0, ge=0, description="the L2 penalty on item and skill weights: scikit-learn's 1/C")


class BestLR(Model[BestLRSettings]):
    """Logistic regression on the item, the skills, and log counts of earlier successes and attempts."""

    name = "best_lr"
    Settings = BestLRSettings
    uses_places = False
    ranges: ClassVar[SearchRanges] = {"lr": between(3e-3, 0.1, log=True), "l2": between(0.1, 10.0, log=True)}

    def __init__(self, settings: BestLRSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.item = make_embedding(profile.items, 1, std=0.0)
        self.skill = make_embedding(profile.skills, 3, std=0.0)  # easiness, and a weight for each of the two counts
        self.shared = nn.Linear(6, 1)
        nn.init.zeros_(self.shared.weight)

    def features(self, answers: EncodedSequences) -> np.ndarray:
        """Return two counts over all answers, two on the item, and two on each of the K skills."""

        def compute_counts(history: HistoryIndex) -> np.ndarray:
            # The weights of log successes and log attempts nearly cancel. Their difference spans the same model,
            # and converges in a tenth of the steps.
            successes = np.log1p(history.sum_history(answers.correct))
            attempts = np.log1p(history.count)
            return np.stack([2 * (successes - attempts), attempts / 4], axis=1)

        def compute_features() -> np.ndarray:
            histories = HistoryIndexes(answers)
            counts = np.zeros((len(answers), 2 + answers.max_skill_count, 2), np.float32)
            counts[:, 0] = compute_counts(histories.overall)
            counts[:, 1] = compute_counts(histories.item)
            counts[answers.pairs.answer, 2 + answers.pairs.slot] = compute_counts(histories.skill)
            return counts.reshape(len(answers), 4 + 2 * answers.max_skill_count)

        return answers.get_or_compute("best_lr", compute_features)

    def penalty(self) -> Tensor:
        squared_norm = self.item.weight.square().sum() + self.skill.weight.square().sum()
        return self.settings.l2 * squared_norm / (2 * self.profile.answers)

    def forward(self, batch: Batch) -> Tensor:
        general_counts = batch.features[..., :4]
        skill_counts = batch.features[..., 4:].unflatten(-1, (-1, 2))
        weights = self.skill(batch.skills) * (batch.skill_shares > 0)[..., None]
        skill_logits = weights[..., 0].sum(-1) + (weights[..., 1:] * skill_counts).sum((-1, -2))
        shared_counts = torch.cat([general_counts, skill_counts.sum(2)], dim=-1)
        return skill_logits + (self.item(batch.item) + self.shared(shared_counts))[..., 0]
