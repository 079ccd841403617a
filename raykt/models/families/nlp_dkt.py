"""NLP-DKT and its two hybrids. Sartoni, "A study of possible improvements in Knowledge Tracing with Natural Language
Processing and self-attention", Politecnico di Milano 2022, sections 3.2 and 3.5.

Departures: a text's embedding is truncated to `text_width` principal components, and a constant is appended, so that
the result of an answer with no text still has an effect. A hybrid's networks are trained jointly.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.base import Model, NetworkSettings, SearchRanges, between
from raykt.models.layers import Dropout, run_causal_lstm
from raykt.models.text_settings import HybridTextSettings, TextSettings

_BIAS_FEATURE = 16.0  # large, so that a student's overall ability is learned before the differences between texts


class RecurrentSettings(NetworkSettings):
    lr: float = NetworkSettings.override_default("lr", 6e-3)
    dropout: float = NetworkSettings.override_default("dropout", 0.3)


class NLPDKTSettings(TextSettings, RecurrentSettings):
    pass


class HybridSettings(HybridTextSettings, RecurrentSettings):
    pass


class MultiplyBlock(nn.Module):
    """The student's positive and negative knowledge along each text component, times the target's embedding."""

    def __init__(self, settings: NLPDKTSettings | HybridSettings) -> None:
        super().__init__()
        self.size = 2 * (settings.text_width + 1)
        self.lstm = nn.LSTM(self.size, settings.width, batch_first=True)
        self.knowledge = nn.Sequential(Dropout(settings.dropout), nn.Linear(settings.width, self.size), nn.Sigmoid())

    def forward(self, batch: Batch, text: Tensor) -> Tensor:
        text = F.pad(text, (0, 1), value=_BIAS_FEATURE)
        correct = batch.correct[..., None]
        answers = torch.cat([text * correct, text * (1 - correct)], dim=-1)  # eq. 1
        return self.knowledge(run_causal_lstm(self.lstm, answers, batch)) * text.repeat(1, 1, 2)


class NLPDKT(Model[NLPDKTSettings | HybridSettings]):
    """An LSTM over the texts of questions and their results. It reads no ids."""

    name = "nlp_dkt"
    Settings: ClassVar[type[RecurrentSettings]] = NLPDKTSettings
    ranges: ClassVar[SearchRanges] = {
        "lr": between(1e-3, 2e-2, log=True),
        "width": [32, 64, 128],
        "dropout": between(0.0, 0.5),
        "text_width": [32, 64, 128],
    }
    needs = ("text",)
    uses = ("text",)
    uses_places = False

    def __init__(self, settings: NLPDKTSettings | HybridSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        blocks = [MultiplyBlock(settings) for _ in settings.get_text_encoders()]
        self.blocks = nn.ModuleList(blocks)
        self.outputs = nn.ModuleList(nn.Linear(block.size, 1) for block in blocks)

    def compute_encoder_logits(self, batch: Batch) -> Tensor:
        """Return [B, T, encoders]: the logit of each encoder's network."""
        networks = zip(self.blocks, self.outputs, batch.text.split(self.settings.text_width, dim=-1), strict=True)
        return torch.cat([output(block(batch, text)) for block, output, text in networks], dim=-1)

    def forward(self, batch: Batch) -> Tensor:
        return self.compute_encoder_logits(batch).sum(-1)  # equivalent to one dense layer on the concatenated blocks


class HybridConcat(NLPDKT):
    """An NLP-DKT per encoder, and one dense layer on all of their multiply blocks."""

    name = "hybrid_concat"
    Settings = HybridSettings


class HybridSum(NLPDKT):
    """An NLP-DKT per encoder, and a weighted sum of their predictions."""

    name = "hybrid_sum"
    Settings = HybridSettings

    def __init__(self, settings: HybridSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.weights = nn.Parameter(torch.zeros(len(self.blocks)))

    def forward(self, batch: Batch) -> Tensor:
        logits = self.compute_encoder_logits(batch)
        log_weights = self.weights.log_softmax(0)
        log_correct, log_incorrect = ((log_weights + F.logsigmoid(sign * logits)).logsumexp(-1) for sign in (1, -1))
        return log_correct - log_incorrect
