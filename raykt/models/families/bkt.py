"""Bayesian Knowledge Tracing. Corbett and Anderson, 1994.

Departures: it is fitted by gradient descent on the likelihood, not by EM, and each skill's parameters are shrunk toward
shared ones. Guess and slip stay below 0.5. A set of several skills is traced as a separate skill, with the mean of its
members' parameters.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.base import Model, SearchRanges, Settings, between
from raykt.models.layers import Question


class BKTSettings(Settings):
    lr: float = Settings.override_default("lr", 0.05)
    weight_decay: float = Settings.override_default("weight_decay", 0.0)
    window: int = Settings.override_default("window", 1000)
    batch_size: int = Settings.override_default("batch_size", 4096)
    forgets: bool = Field(False, description="whether a known skill can be forgotten")


class BKT(Model[BKTSettings]):
    """A hidden Markov model per skill: known or not, with learning, guessing and slipping."""

    name = "bkt"
    Settings = BKTSettings
    uses_places = False
    ranges: ClassVar[SearchRanges] = {"lr": between(0.01, 0.2, log=True), "forgets": [False, True]}
    uses = ("skill",)

    def __init__(self, settings: BKTSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.shared = nn.Parameter(torch.tensor([0.0, -2.0, 0.0, -1.0, -3.0]))
        self.own = Question(profile, "skill", 5, std=0.0)  # each skill's offsets from the shared logits

    def compute_probabilities(self, skill_offsets: Tensor) -> tuple[Tensor, ...]:
        """Return the probabilities of prior knowledge, learning, guessing, slipping and forgetting."""
        prior, learn, guess, slip, forget = torch.sigmoid(self.shared + skill_offsets).unbind(-1)
        return prior, learn, guess / 2, slip / 2, forget if self.settings.forgets else torch.zeros_like(forget)

    def penalty(self) -> Tensor:
        return self.own.table.weight.square().sum() / (8 * self.profile.answers)  # a normal prior with σ = 2

    def mastery(self, logits: Tensor, questions: Batch) -> Tensor:
        """Recover from `logits` the probability that the skill is known."""
        _, _, guess, slip, _ = self.compute_probabilities(self.own(questions))
        return ((logits.sigmoid() - guess) / (1 - slip - guess)).clamp(0, 1)

    def forward(self, batch: Batch) -> Tensor:
        prior, learn, guess, slip, forget = self.compute_probabilities(self.own(batch))
        length = batch.correct.shape[1]
        # The likelihood of each result in the two hidden states.
        if_unknown = torch.lerp(1 - guess, guess, batch.correct)
        if_known = torch.lerp(slip, 1 - slip, batch.correct)
        # An answer multiplies the odds (unknown, known) by a 2 × 2 matrix: first the emission, then the transition.
        step = torch.stack([if_unknown * (1 - learn), if_unknown * learn, if_known * forget, if_known * (1 - forget)])
        sort_keys, order = (batch.skill_set * length + torch.arange(length, device=step.device)).sort(dim=1)
        sorted_skills = sort_keys // length
        products = _compute_cumulative_products(step.gather(2, order.expand_as(step)).double(), sorted_skills)
        last_visible = torch.searchsorted(sort_keys, batch.skill_set * length + batch.visible) - 1
        has_history = (last_visible >= 0) & (sorted_skills.gather(1, last_visible.clamp(min=0)) == batch.skill_set)
        a, b, c, d = products.gather(2, last_visible.clamp(min=0).expand_as(step))
        unknown = (1 - prior) * a + prior * c
        known = (1 - prior) * b + prior * d
        mastery = torch.where(has_history, (known / (known + unknown)).float(), prior)
        return torch.lerp(guess, 1 - slip, mastery).logit(eps=1e-6)


def _compute_cumulative_products(matrices: Tensor, segment_ids: Tensor) -> Tensor:
    """Return the prefix products, up to scale, of [4, B, T] `matrices` within each segment, in log2(T) steps."""
    offset = 1
    while offset < segment_ids.shape[1]:
        a, b, c, d = matrices[..., :-offset]
        e, f, g, h = matrices[..., offset:]
        product = torch.stack([a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h])
        is_same_segment = F.pad(segment_ids[:, :-offset] == segment_ids[:, offset:], (offset, 0))
        matrices = torch.where(is_same_segment, F.pad(product / product.sum(0).detach(), (offset, 0)), matrices)
        offset *= 2
    return matrices
