"""Dynamic Key-Value Memory Networks (Zhang, Shi, King and Yeung, WWW 2017) and Deep-IRT (Yeung, EDM 2019)."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.base import Model, NetworkSettings, SearchRanges, between
from raykt.models.layers import BY_FIELD, By, Dropout, Question, at_visible


class MemorySettings(NetworkSettings):
    lr: float = NetworkSettings.override_default("lr", 0.01)
    width: int = NetworkSettings.override_default("width", 32)
    by: By = BY_FIELD
    slots: int = Field(16, ge=1, le=1024, description="memory slots: the latent concepts")


class LinearRecurrence(torch.autograd.Function):
    """Computes x[0] = initial and x[t + 1] = gate[t] · x[t] + update[t], as one autograd node instead of T."""

    @staticmethod
    def forward(context: Any, initial: Tensor, gate: Tensor, update: Tensor) -> Tensor:
        x = initial.new_empty(len(gate) + 1, *initial.shape)
        x[0] = initial
        steps = x.unbind()
        for t, (step_gate, step_update) in enumerate(zip(gate.unbind(), update.unbind(), strict=True)):
            torch.addcmul(step_update, step_gate, steps[t], out=steps[t + 1])
        context.save_for_backward(gate, x)
        return x

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gate, x = context.saved_tensors
        gradient = output_gradient.clone(memory_format=torch.contiguous_format)
        steps = gradient.unbind()
        for t, step_gate in reversed(list(enumerate(gate.unbind()))):
            steps[t].addcmul_(step_gate, steps[t + 1])
        return gradient[0], gradient[1:] * x[:-1], gradient[1:]


class DKVMN(Model[MemorySettings]):
    """A memory with a slot per latent concept, which each answer erases from and adds to."""

    name = "dkvmn"
    Settings = MemorySettings
    uses_places = False
    ranges: ClassVar[SearchRanges] = {
        "lr": between(2e-3, 3e-2, log=True),
        "width": [16, 32, 64],
        "slots": [8, 16, 32],
        "dropout": between(0.0, 0.5),
    }

    def __init__(self, settings: MemorySettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        width = settings.width
        self.question = Question(profile, settings.by, width, std=0.5)
        self.answer = Question(profile, settings.by, width, answered=True)
        self.keys = nn.Linear(width, settings.slots, bias=False)
        self.first_values = nn.Parameter(0.1 * torch.randn(settings.slots, width))
        self.erase = nn.Linear(width, width)
        self.add = nn.Linear(width, width)
        self.summary = nn.Sequential(nn.Linear(2 * width, width), nn.Tanh(), Dropout(settings.dropout))
        self.output = nn.Linear(width, 1)

    def get_input_roles(self) -> tuple[str, ...]:
        return (self.settings.by,)

    def read_memory(self, batch: Batch, question: Tensor) -> Tensor:
        """Return [B, T, W]: the summary vector of the memory's content for each `question`."""
        weights = self.keys(question).softmax(-1)  # [B, T, slots]
        answer = self.answer(batch)[:, :-1].transpose(0, 1).contiguous()[:, :, None]  # time-major, for the recurrence
        write_weights = weights[:, :-1].transpose(0, 1).contiguous()[..., None]
        gate = (write_weights @ -self.erase(answer).sigmoid()).add_(1)
        initial_values = self.first_values.expand(len(question), -1, -1)
        values = LinearRecurrence.apply(initial_values, gate, write_weights @ self.add(answer).tanh())
        values = at_visible(values.transpose(0, 1), batch).transpose(0, 1)  # [T, B, slots, W]
        content = (weights.transpose(0, 1)[:, :, None] @ values)[:, :, 0].transpose(0, 1)
        return self.summary(torch.cat([content, question], dim=-1))

    def forward(self, batch: Batch) -> Tensor:
        return self.output(self.read_memory(batch, self.question(batch)))[..., 0]


class DeepIRT(DKVMN):
    """DKVMN that outputs an ability and a difficulty, combined as in item response theory."""

    name = "deep_irt"

    def __init__(self, settings: MemorySettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.difficulty = nn.Linear(settings.width, 1)

    def compute_irt_parameters(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the [B, T] abilities and the [B, T] difficulties."""
        question = self.question(batch)
        ability = self.output(self.read_memory(batch, question)).tanh()[..., 0]
        return ability, self.difficulty(question).tanh()[..., 0]

    def forward(self, batch: Batch) -> Tensor:
        ability, difficulty = self.compute_irt_parameters(batch)
        return 3 * ability - difficulty

    def mastery(self, logits: Tensor, questions: Batch) -> Tensor:
        """Recover the ability from `logits`."""
        return (logits + self.difficulty(self.question(questions)).tanh()[..., 0]) / 3
