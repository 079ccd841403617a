"""AKT (Ghosh, Heffernan and Lan, KDD 2020) and simpleKT (Liu et al., ICLR 2023), which share the Rasch embedding.

Departures: the mask is applied before every softmax, including the one inside the monotonic distance. The Rasch penalty
is a prior on the difficulties, so that one value works for logs of any size.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.attention import (
    ATTENTION_RANGES,
    Attention,
    Encoder,
    Positions,
    StackSettings,
    make_self_attention_mask,
    sees_past,
)
from raykt.models.base import Model, SearchRanges, between
from raykt.models.layers import Question, make_embedding, make_mlp, shifted


class RaschSettings(StackSettings):
    dropout: float = StackSettings.override_default("dropout", 0.1)
    # Large, since the network can rescale small difficulties, and then memorizes rare items.
    l2: float = Field(1000.0, ge=0, description="the L2 penalty on item difficulties, relative to the summed log loss")


class Rasch(Model[RaschSettings]):
    """Embeds a question as its skill's vector, plus the item's difficulty times the skill's variation vector."""

    Settings = RaschSettings
    ranges: ClassVar[SearchRanges] = ATTENTION_RANGES | {"l2": between(30.0, 3000.0, log=True)}

    def __init__(self, settings: RaschSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.skill = Question(profile, "skill", settings.width, std=0.3)
        self.variation = Question(profile, "skill", settings.width, std=0.1)
        self.variation.table.weight.data += torch.randn(settings.width)  # all skills start with a common direction
        self.difficulty = make_embedding(profile.items, 1, std=0.0)
        self.result = make_embedding(2, settings.width, std=0.3)
        self.output = make_mlp(2 * settings.width, settings.width, settings.dropout)

    def penalty(self) -> Tensor:
        return self.settings.l2 * self.difficulty.weight.square().sum() / (2 * self.profile.answers)

    def embed_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the embeddings of the questions, and of the skills with their results."""
        skill = self.skill(batch)
        return skill + self.difficulty(batch.item) * self.variation(batch), skill + self.result(batch.correct.long())


class AKT(Rasch):
    """Rasch embeddings, and attention that decays with a context-dependent distance."""

    name = "akt"

    def __init__(self, settings: RaschSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.answer_variation = Question(profile, "skill", settings.width, answered=True)
        self.question_encoder = Encoder(settings, "monotonic", tied=True)
        self.knowledge_encoder = Encoder(settings, "monotonic", tied=True)
        self.retriever = Attention(settings, "monotonic", tied=True)

    def forward(self, batch: Batch) -> Tensor:
        question, answer = self.embed_batch(batch)
        answer = answer + self.difficulty(batch.item) * self.answer_variation(batch)
        encoded_question = self.question_encoder(question, make_self_attention_mask(batch))
        knowledge = shifted(self.knowledge_encoder(answer))
        state = self.retriever(encoded_question, shifted(encoded_question), knowledge, sees_past(batch))
        return self.output(torch.cat([state, question], dim=-1))


class SimpleKT(Rasch):
    """Rasch embeddings with standard dot-product attention."""

    name = "simplekt"

    def __init__(self, settings: RaschSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.positions = Positions(settings)
        self.blocks = nn.ModuleList(Attention(settings, tied=True) for _ in range(settings.layers))

    def forward(self, batch: Batch) -> Tensor:
        question, answer = self.embed_batch(batch)
        state = self.positions(question)
        history = shifted(self.positions(answer))
        for block in self.blocks:
            state = block(state, shifted(state), history, sees_past(batch))
        return self.output(torch.cat([state, question], dim=-1))
