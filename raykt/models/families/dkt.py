"""Deep Knowledge Tracing. Piech et al., NeurIPS 2015.

Departures: an embedding replaces the one-hot input, and only the target's row of the output layer is computed. An
answer with several skills takes the mean of their rows. The embedding size is capped at `input_width`: at the full
width it would be half of the computation, for a negligible gain.
"""

from typing import ClassVar

from pydantic import Field
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.base import Model, NetworkSettings, SearchRanges, between
from raykt.models.layers import BY_FIELD, By, Dropout, Question, run_causal_lstm


class DKTSettings(NetworkSettings):
    by: By = BY_FIELD
    lr: float = NetworkSettings.override_default("lr", 6e-3)
    input_width: int = Field(64, ge=1, description="the size of an answer's embedding; at most the width")


class DKT(Model[DKTSettings]):
    """An LSTM over questions and their results."""

    name = "dkt"
    Settings = DKTSettings
    uses_places = False
    ranges: ClassVar[SearchRanges] = {
        "lr": between(1e-3, 2e-2, log=True),
        "width": [32, 64, 128, 200],
        "dropout": between(0.0, 0.6),
    }

    def __init__(self, settings: DKTSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        input_size = min(settings.input_width, settings.width)
        self.answer = Question(profile, settings.by, input_size, answered=True)
        self.lstm = nn.LSTM(input_size, settings.width, batch_first=True)
        self.dropout = Dropout(settings.dropout)
        self.output = Question(profile, settings.by, settings.width + 1, std=0.02)  # weights and a bias

    def get_input_roles(self) -> tuple[str, ...]:
        return (self.settings.by,)

    def compute_hidden_states(self, batch: Batch) -> Tensor:
        return run_causal_lstm(self.lstm, self.answer(batch), batch)

    def forward(self, batch: Batch) -> Tensor:
        weights, bias = self.output(batch).split([self.settings.width, 1], dim=-1)
        return (self.dropout(self.compute_hidden_states(batch)) * weights).sum(-1) + bias[..., 0]

    def logits_for(self, batch: Batch, questions: Batch) -> Tensor:
        output_rows = self.output(questions)[0]
        return nn.functional.linear(self.compute_hidden_states(batch), output_rows[:, :-1], output_rows[:, -1])
