"""Self-Attentive Knowledge Tracing. Pandey and Karypis, EDM 2019.

Departure: the query also gets a positional embedding, so that attention can measure the distance to an answer.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.attention import ATTENTION_RANGES, Attention, Positions, StackSettings, sees_past
from raykt.models.base import Model, SearchRanges
from raykt.models.layers import BY_FIELD, By, Question, shifted


class SAKTSettings(StackSettings):
    by: By = BY_FIELD


class SAKT(Model[SAKTSettings]):
    """The next question attends to the earlier answers."""

    name = "sakt"
    Settings = SAKTSettings
    ranges: ClassVar[SearchRanges] = ATTENTION_RANGES

    def __init__(self, settings: SAKTSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.question = Question(profile, settings.by, settings.width)
        self.answer = Question(profile, settings.by, settings.width, answered=True)
        self.positions = Positions(settings)
        self.blocks = nn.ModuleList(Attention(settings) for _ in range(settings.layers))
        self.output = nn.Linear(settings.width, 1)

    def get_input_roles(self) -> tuple[str, ...]:
        return (self.settings.by,)

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_logits(batch, self.question(batch))

    def logits_for(self, batch: Batch, questions: Batch) -> Tensor:
        candidates = (question.expand(*batch.correct.shape, -1) for question in self.question(questions)[0])
        return torch.stack([self.compute_logits(batch, candidate) for candidate in candidates], dim=-1)

    def compute_logits(self, batch: Batch, question: Tensor) -> Tensor:
        """Return [B, T] logits for the [B, T, W] embeddings `question`, given the history in `batch`."""
        x = self.positions(question)
        history = self.positions(shifted(self.answer(batch)))
        for block in self.blocks:
            x = block(x, history, history, sees_past(batch))
        return self.output(x)[..., 0]
