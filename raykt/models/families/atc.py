"""The Automatic Temporal Cognitive model. Pu, Wu and Jiang, EDM 2019, as given in eq. 1–3 of the EAKT paper.

Departures: the paper samples each student's states, which does not scale. Here the mean dynamics are fitted by gradient
descent, and a filter step replaces the inference: after each answer, the state moves along the question's requirements
by the residual, with a learned gain that shrinks as answers accumulate. Δt is one answer.
"""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.base import Model, SearchRanges, Settings, between
from raykt.models.layers import BY_FIELD, By, Question, at_visible


class ATCSettings(Settings):
    lr: float = Settings.override_default("lr", 0.04)
    window: int = Settings.override_default("window", 50)
    batch_size: int = Settings.override_default("batch_size", 4096)
    by: By = BY_FIELD
    kc_count: int = Field(16, ge=1, le=2_000, description="knowledge components")


def project_state(state: Tensor, requirements: Tensor) -> Tensor:
    """Return the scalar projection of `state` onto `requirements`, minus their norm (eq. 1)."""
    norm = requirements.norm(dim=-1).clamp(min=1e-6)
    return (state * requirements).sum(-1) / norm - norm


class ATC(Model[ATCSettings]):
    """A state per knowledge component that grows with practice and decays with time."""

    name = "atc"
    Settings = ATCSettings
    ranges: ClassVar[SearchRanges] = {"lr": between(5e-3, 0.1, log=True), "kc_count": between(4, 64, log=True)}

    def __init__(self, settings: ATCSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        # All of these quantities are positive. The parameters hold their values before the softplus.
        self.required = Question(profile, settings.by, settings.kc_count, std=1.5)
        self.required.table.weight.data -= 2
        self.learning = Question(profile, settings.by, 1)
        self.first_state = nn.Parameter(torch.zeros(settings.kc_count))
        self.forgetting = nn.Parameter(torch.tensor([-5.0, -5.0]))  # r and β
        self.gain = nn.Parameter(torch.tensor([0.0, -1.0]))  # a constant term, and one divided by the answer count

    def get_input_roles(self) -> tuple[str, ...]:
        return (self.settings.by,)

    def q_matrix(self) -> np.ndarray:
        return F.softplus(self.required.table.weight).detach().cpu().numpy()

    def states(self, batch: Batch) -> Tensor:
        return self.compute_states(batch, F.softplus(self.required(batch)))

    def compute_states(self, batch: Batch, requirements: Tensor) -> Tensor:
        """Return [B, T, KCs]: the state before each answer."""
        norms = requirements.norm(dim=-1, keepdim=True).clamp(min=1e-6)
        directions = requirements / norms
        r, beta = F.softplus(self.forgetting)
        constant_gain, decaying_gain = F.softplus(self.gain)
        answer_counts = torch.arange(1, requirements.shape[1] + 1, device=requirements.device)[:, None]
        gain = constant_gain + decaying_gain / answer_counts
        # The state moves by direction · (learning · p + gain · (correct − p)) = direction · (slope · p + intercept).
        slopes = F.softplus(self.learning(batch) - 3) - gain
        intercepts = gain * batch.correct[..., None]
        states = [F.softplus(self.first_state).expand(len(requirements), -1)]
        steps = zip(*(x[:, :-1].unbind(1) for x in (directions, norms, slopes, intercepts)), strict=True)
        for direction, norm, slope, intercept in steps:
            state = states[-1]
            p = torch.sigmoid((state * direction).sum(-1, keepdim=True) - norm)
            retention = torch.exp(-r / (1 + state) - beta)  # eq. 3
            states.append(torch.addcmul(state, direction, torch.addcmul(intercept, slope, p)).relu() * retention)
        return at_visible(torch.stack(states, dim=1), batch)

    def forward(self, batch: Batch) -> Tensor:
        requirements = F.softplus(self.required(batch))
        return project_state(self.compute_states(batch, requirements), requirements)
