"""SAINT (Choi et al., L@S 2020) and SAINT+ (Shin et al., LAK 2021).

Departures: after a bundle, the decoder receives the bundle's mean result. Times enter through a linear layer on their
logarithms. Item embeddings are initialized to zero and dropped at random in training, since most logs have few answers
per item. The decoder sees its exercise only through attention, which a small log cannot train to focus: `recency`
biases it toward the latest steps, and false gives the papers' form.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.attention import (
    ATTENTION_RANGES,
    Decay,
    Decoder,
    Encoder,
    Positions,
    StackSettings,
    make_self_attention_mask,
)
from raykt.models.base import Model, SearchRanges, between
from raykt.models.layers import Question, at_visible, encode_seconds, shifted


class ExerciseSettings(StackSettings):
    item_dropout: float = Field(
        0.2, ge=0, le=1, description="the fraction of training answers whose item embedding is dropped"
    )


class SAINTSettings(ExerciseSettings):
    recency: bool = Field(True, description="whether attention down-weights distant answers")


EXERCISE_RANGES: SearchRanges = ATTENTION_RANGES | {"item_dropout": between(0.0, 0.9)}


class Exercise(nn.Module):
    """The sum of an answer's item embedding and skill embedding."""

    def __init__(self, settings: ExerciseSettings, profile: Profile) -> None:
        super().__init__()
        self.item = Question(profile, "item", settings.width, std=0.0)
        self.skill = Question(profile, "skill", settings.width, std=0.3)
        self.item_dropout = settings.item_dropout

    def forward(self, batch: Batch) -> Tensor:
        item = self.item(batch)
        if self.training:
            item = item * (torch.rand_like(batch.correct) >= self.item_dropout)[..., None]
        return item + self.skill(batch)


class SAINT(Model[SAINTSettings]):
    """A Transformer that encodes the exercises and decodes the results."""

    name = "saint"
    Settings = SAINTSettings
    ranges: ClassVar[SearchRanges] = EXERCISE_RANGES

    def __init__(self, settings: SAINTSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.exercise = Exercise(settings, profile)
        self.positions = Positions(settings)
        self.result = nn.Linear(2, settings.width)
        decay: Decay = "recency" if settings.recency else None
        self.encoder = Encoder(settings, decay)
        self.decoder = Decoder(settings, decay)
        self.output = nn.Linear(settings.width, 1)

    def embed_responses(self, batch: Batch) -> Tensor:
        """Return [B, T, W]: at each step, the result of the previous bundle. The first step gets the start token."""
        cumulative_counts = torch.stack([batch.correct, 1 - batch.correct], dim=-1).cumsum(1)
        bundle_counts = cumulative_counts - at_visible(shifted(cumulative_counts), batch)
        return self.result(at_visible(shifted(bundle_counts / bundle_counts.sum(-1, keepdim=True)), batch))

    def forward(self, batch: Batch) -> Tensor:
        mask = make_self_attention_mask(batch)
        exercises = self.encoder(self.positions(self.exercise(batch)), mask)
        return self.output(self.decoder(self.positions(self.embed_responses(batch)), exercises, mask, mask))[..., 0]


class SAINTPlus(SAINT):
    """SAINT with the previous answer's elapsed time, and the lag since it."""

    name = "saint_plus"
    uses = ("item", "skill", "time", "elapsed")

    def __init__(self, settings: SAINTSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.times = nn.Linear(6, settings.width, bias=False)

    def embed_responses(self, batch: Batch) -> Tensor:
        elapsed = at_visible(shifted(encode_seconds(batch.elapsed)), batch)
        return super().embed_responses(batch) + self.times(torch.cat([elapsed, encode_seconds(batch.lag)], dim=-1))
