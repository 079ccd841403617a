"""raykt's own model: a small recurrent network on top of item difficulties and running statistics, the tallies.

The tallies cover a student's whole history, and the difficulties all training students, so the network has little left
to memorize. It therefore converges in a few epochs, and stays accurate on items with few answers.
"""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.encoded import EncodedSequences
from raykt.features.priors import Priors, get_table_shapes
from raykt.features.profile import Profile
from raykt.features.tallies import compute_tallies, count_features
from raykt.features.text.difficulty import TextDifficulty
from raykt.features.training_set import TrainingSet
from raykt.models.base import Model, NetworkSettings, SearchRanges, SettingValues, between
from raykt.models.layers import Dropout, Question, encode_seconds, make_mlp, run_causal_lstm
from raykt.models.text_settings import OptionalTextSettings

_MIN_ANSWERS_PER_ITEM = 40  # below this, item embeddings overfit
_REFERENCE_ANSWER_COUNT = 200_000  # the training size for which the default weight decay and dropout are tuned


class TallySettings(OptionalTextSettings, NetworkSettings):
    lr: float = NetworkSettings.override_default("lr", 6e-3)
    weight_decay: float = Field(0.2, ge=0, description="AdamW's weight decay; by default lower in a larger log")
    dropout: float = Field(
        0.3, ge=0, lt=1, description="the fraction of activations dropped; by default lower in a larger log"
    )
    window: int = NetworkSettings.override_default("window", 100)
    item_width: int = Field(
        16, ge=0, le=1024, description="the size of the item embedding; by default 0 if items are rare"
    )


def _get_buffer_arrays(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: values.cpu().numpy() for name, values in module.named_buffers()}


class Tally(Model[TallySettings]):
    """An LSTM over item difficulties and running statistics of the student's whole history."""

    name = "tally"
    Settings = TallySettings
    uses_places = False
    ranges: ClassVar[SearchRanges] = {
        "lr": between(2e-3, 1.2e-2, log=True),
        "weight_decay": between(0.02, 1.0, log=True),
        "width": [32, 64, 128],
        "dropout": between(0.05, 0.45),
        "item_width": [0, 16],
        "window": [100, 300],
    }
    uses = ("item", "skill", "time", "elapsed", "text")

    def __init__(self, settings: TallySettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        width = settings.width
        feature_count = count_features(profile.inputs)
        self.totals = nn.Module()
        for name, shape in get_table_shapes(profile.items, profile.skills).items():
            self.totals.register_buffer(name, torch.zeros(shape))
        self.priors: Priors | None = None  # set in training; unlike `totals`, it has the out-of-fold sums
        self.skill = Question(profile, "skill", width)
        self.tallies = nn.Linear(feature_count, width)
        if settings.item_width:
            self.item = Question(profile, "item", settings.item_width)
            self.widen = nn.Linear(settings.item_width, width, bias=False)
        self.outcome = nn.Linear(5, width)
        self.lstm = nn.LSTM(2 * width, width, batch_first=True)
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Sequential(
            nn.Linear(3 * width + feature_count, 2 * width), nn.ReLU(), self.dropout, make_mlp(2 * width, width, 0)
        )
        self.linear = nn.Linear(feature_count, 1)
        self.linear.weight.data = torch.eye(1, feature_count)  # the initial prediction is the prior
        self.uses_text = bool(settings.get_text_encoders())
        self.difficulty: TextDifficulty | None = None  # set in training; unlike `by_text`, it has the out-of-fold fits
        if self.uses_text:
            self.text = nn.Linear(settings.text_width, width, bias=False)
            self.by_text = nn.Module()
            self.by_text.register_buffer("known", torch.zeros(1, profile.items))
            self.by_text.register_buffer("weights", torch.zeros(1, settings.text_width))

    @classmethod
    def for_data(cls, given: SettingValues, profile: Profile) -> SettingValues:
        has_frequent_items = {"item", "skill"} <= set(
            profile.inputs
        ) and profile.answers >= _MIN_ANSWERS_PER_ITEM * profile.items
        # A larger log takes more steps per epoch, and is harder to memorize.
        relative_size = profile.answers / _REFERENCE_ANSWER_COUNT
        defaults = {
            "item_width": 16 if has_frequent_items else 0,
            "weight_decay": round(min(0.2 / relative_size, 0.5), 4),
            "dropout": round(min(max(0.3 / relative_size, 0.1), 0.3), 2),
        }
        return super().for_data(defaults | given, profile)

    def start(self, training: TrainingSet) -> None:
        self.priors = training.answers.get_or_compute("priors", lambda: Priors.fit(training))
        self.totals.load_state_dict({name: torch.tensor(total) for name, total in self.priors.get_totals().items()})
        if self.uses_text:
            text_vectors = self.get_text_vectors(training.answers.sequences)
            self.difficulty = TextDifficulty.fit(training, self.priors, text_vectors)
            self.by_text.load_state_dict(
                {name: torch.tensor(rows[-1:]) for name, rows in vars(self.difficulty).items()}
            )

    def features(self, answers: EncodedSequences) -> np.ndarray:
        priors = self.priors or Priors.from_totals(_get_buffer_arrays(self.totals))
        if self.uses_text:
            difficulty = self.difficulty or TextDifficulty(**_get_buffer_arrays(self.by_text))
            item_residuals = difficulty.estimate_residuals(answers, self.get_text_vectors(answers.sequences))
            return compute_tallies(answers, priors, item_residuals)
        return answers.get_or_compute("tallies", lambda: compute_tallies(answers, priors))

    def forward(self, batch: Batch) -> Tensor:
        target = self.skill(batch) + self.tallies(batch.features)
        if self.settings.item_width:
            target = target + self.widen(self.item(batch))
        if self.uses_text:
            target = target + self.text(batch.text)
        target = self.dropout(target)
        sign = 2 * batch.correct[..., None] - 1
        residual = batch.correct[..., None] - batch.features[..., :1].sigmoid()
        outcome = self.outcome(torch.cat([sign, 2 * residual, encode_seconds(batch.elapsed)], dim=-1))
        state = run_causal_lstm(self.lstm, torch.cat([target + outcome, target * sign], dim=-1), batch)
        head_input = torch.cat([state, target, state * target, batch.features], dim=-1)
        return self.output(head_input) + self.linear(batch.features)[..., 0]
