"""EAKT and its ablations. Pu et al., "Embedding cognitive framework with self-attention for interpretable knowledge
tracing", Scientific Reports 2022. KC stands for knowledge component.

Departures:
- The paper does not say how the vector F of eq. 11 is reduced to one probability, so `head` is a setting.
- Its attention has no positional information. `recency` down-weights distant answers; false gives the paper's form.
- `evidence` adds the residuals of the answers on each KC to that KC's state, and `recurrent` puts an LSTM before the
  attention. False gives the paper's form.
- The attention block has the standard residual connections and feed-forward layer.
- Q is parameterized by its square root, so it stays non-negative, and the optimizer's noise does not fill in its zeros.
- Nothing is normalized across time steps. The authors' code does that, which leaks future answers.
"""

from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from raykt.data.batches import Batch
from raykt.errors import UserError
from raykt.features import q_matrix
from raykt.features.profile import Profile
from raykt.features.training_set import TrainingSet
from raykt.features.vocabulary import Vocabulary
from raykt.models.attention import Attention, AttentionSettings
from raykt.models.base import Model, SearchRanges, SettingValues, between
from raykt.models.evidence import Evidence
from raykt.models.families.atc import project_state
from raykt.models.layers import BY_FIELD, By, Question, at_visible, shifted

_DEFAULT_KC_COUNT = 64
_MAX_KC_COUNT = 2_000
_LEARNED_SOURCES = ("nmf", "atc")


class BodySettings(AttentionSettings):
    lr: float = AttentionSettings.override_default("lr", 6e-3)
    dropout: float = AttentionSettings.override_default("dropout", 0.1)
    by: By = BY_FIELD
    kc_count: int = Field(
        _DEFAULT_KC_COUNT,
        ge=1,
        le=_MAX_KC_COUNT,
        description="knowledge components; by default at most one per question",
    )
    recency: bool = Field(True, description="whether attention down-weights distant answers")
    evidence: bool = Field(True, description="whether a KC's state accumulates the answers that require it")
    recurrent: bool = Field(True, description="whether an LSTM precedes the attention")
    train_q: bool = Field(True, description="whether training updates the Q-matrix")


class SourceSettings(BodySettings):
    q_matrix: str = Field("nmf", description="the source of the initial Q-matrix: nmf, skills, atc or a file")
    factors: int = Field(
        _DEFAULT_KC_COUNT, ge=1, le=_MAX_KC_COUNT, description="NMF's candidate components; at least kc_count"
    )

    @model_validator(mode="after")
    def _validate_factor_count(self) -> Self:
        if self.q_matrix == "nmf" and self.factors < self.kc_count:
            raise ValueError(f"factors={self.factors} must be at least kc_count={self.kc_count}")
        return self


class HeadSettings(BodySettings):
    head: Literal["sum", "product", "projection"] = Field(
        "projection", description="how the KCs are reduced to one probability"
    )


class SigmoidSettings(HeadSettings):
    m: float = Field(1.0, description="the offset in sigmoid(m + k·F); 6.9 in the paper")
    k: float = Field(1.0, gt=0, description="the slope in sigmoid(m + k·F); 10 in the paper")


class EAKTSettings(SigmoidSettings, SourceSettings):
    pass


class StandardSigmoidSettings(HeadSettings, SourceSettings):
    pass


_BODY_RANGES: SearchRanges = {"lr": between(1e-3, 1.5e-2, log=True), "kc_count": between(5, 64)}
_HEAD_RANGES: SearchRanges = _BODY_RANGES | {"head": ["sum", "product", "projection"]}
_SIGMOID_RANGES: SearchRanges = _HEAD_RANGES | {"m": between(0.0, 10.0), "k": between(0.5, 20.0, log=True)}


def apply_cognitive_head(state: Tensor, requirements: Tensor, head: str, m: float, k: float) -> Tensor:
    """Map a [..., KCs] `state` and `requirements` to [...] logits, with the offset `m` and the slope `k`."""
    if head == "projection":
        return m + k * project_state(state, requirements)
    margin = (state - requirements) * requirements  # F, eq. 11
    if head == "sum":
        return m + k * margin.sum(-1)
    log_probability = F.logsigmoid(m + k * margin).sum(-1).clamp(max=-1e-7)
    return log_probability - torch.log(-torch.expm1(log_probability))


class EAKTBody[S: BodySettings](Model[S]):
    """The network that all variants share. Each supplies its initial Q-matrix and its head."""

    def __init__(self, settings: S, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.root_q = Question(profile, settings.by, settings.kc_count)
        self.root_q.requires_grad_(settings.train_q)
        self.question = nn.Linear(settings.kc_count, settings.width)
        self.answer = nn.Linear(2 * settings.kc_count, settings.width)
        self.attention = Attention(settings, "recency" if settings.recency else None)
        self.state = nn.Linear(settings.width, settings.kc_count)
        nn.init.normal_(self.state.weight, std=1e-3)
        nn.init.zeros_(self.state.bias)
        self.lstm = nn.LSTM(settings.width, settings.width, batch_first=True) if settings.recurrent else None
        self.evidence = Evidence() if settings.evidence else None

    @classmethod
    def for_data(cls, given: SettingValues, profile: Profile) -> SettingValues:
        question_count = (profile.items if given.get("by") == "item" else profile.skills) - 1
        kc_count = max(1, min(question_count, given.get("factors", _DEFAULT_KC_COUNT), _DEFAULT_KC_COUNT))
        return super().for_data({"kc_count": kc_count, **given}, profile)

    def get_input_roles(self) -> tuple[str, ...]:
        return (self.settings.by,)

    def build_initial_q_matrix(self, training: TrainingSet) -> np.ndarray:
        """Return [ids, KCs] non-negative values, at any scale."""
        raise NotImplementedError

    def apply_head(self, batch: Batch, state: Tensor, requirements: Tensor) -> Tensor:
        """Map `state` and the [B, T, KCs] `requirements` to [B, T] logits."""
        raise NotImplementedError

    def start(self, training: TrainingSet) -> None:
        # A little noise breaks the symmetry between equal rows, and gives zeros a gradient.
        table = self.root_q.table.weight
        noise = 0.1 * table.detach().abs() if self.settings.train_q else 0.0
        table.data = (torch.from_numpy(q_matrix.normalize_rows(self.build_initial_q_matrix(training))) + noise).sqrt()

    def q_matrix(self) -> np.ndarray:
        return self.root_q.table.weight.detach().square().cpu().numpy()

    def compute_requirements(self, batch: Batch) -> Tensor:
        """Return [B, T, KCs]: each question's row of the Q-matrix (eq. 7)."""
        return self.root_q.embed_from_table(self.root_q.table.weight.square(), batch)

    def states(self, batch: Batch) -> Tensor:
        return self.compute_states(batch, self.compute_requirements(batch))

    def compute_states(self, batch: Batch, requirements: Tensor) -> Tensor:
        """Return [B, T, KCs]: the state before each answer, which does not depend on that answer's question."""
        correct = batch.correct[..., None]
        interactions = torch.cat([requirements * correct, requirements * (1 - correct)], dim=-1)  # eq. 8
        answers = self.answer(shifted(interactions))
        query = self.question(shifted(requirements))
        if self.lstm:
            query = query + self.lstm(4 * answers)[0]
        state = self.state(self.attention(query, answers, answers))  # eq. 9, 10
        if self.evidence:
            with torch.no_grad():
                prior = self.apply_head(batch, self.state.bias, requirements).sigmoid()
            slope = self.settings.k if isinstance(self.settings, SigmoidSettings) else 1
            state = state + self.evidence(requirements, batch.correct - prior) * (4 / slope)
        return at_visible(state, batch)

    def forward(self, batch: Batch) -> Tensor:
        requirements = self.compute_requirements(batch)
        return self.apply_head(batch, self.compute_states(batch, requirements), requirements)


class EAKTWithSource[S: SourceSettings](EAKTBody[S]):
    """The variants whose Q-matrix is initialized from the source that the setting `q_matrix` names."""

    @classmethod
    def for_data(cls, given: SettingValues, profile: Profile) -> SettingValues:
        source = given.get("q_matrix", "nmf")
        if source == "skills":
            if "skill" not in profile.inputs or not 1 < profile.skills <= _MAX_KC_COUNT:
                raise UserError(f"q_matrix=skills needs a log with up to {_MAX_KC_COUNT:,} skills. Use q_matrix=nmf.")
            given = {**given, "kc_count": profile.skills - 1}
        elif source not in _LEARNED_SOURCES:
            if "." not in source:
                raise UserError(f'q_matrix must be nmf, skills, atc or the name of a file, got "{source}".')
            table = profile.load_matrix(source)
            given = {**given, "kc_count": table.shape[1], "by": table.index.name}
        elif given.get("kc_count", 0) > _DEFAULT_KC_COUNT:
            given = {"factors": given["kc_count"], **given}
        return super().for_data(given, profile)

    def get_kc_names(self, vocabulary: Vocabulary) -> list[str]:
        source = self.settings.q_matrix
        if source in _LEARNED_SOURCES:
            return []
        return list(vocabulary.skills if source == "skills" else self.profile.load_matrix(source).columns.astype(str))

    def build_initial_q_matrix(self, training: TrainingSet) -> np.ndarray:
        settings = self.settings
        if settings.q_matrix == "nmf":
            return q_matrix.from_retries(training, settings.by, settings.factors, settings.kc_count)
        if settings.q_matrix == "skills":
            return q_matrix.from_skill_tags(training, settings.by)
        if settings.q_matrix == "atc":
            return training.answers.get_or_compute(
                ("atc", settings.by, settings.kc_count),
                lambda: training.train_model("atc", by=settings.by, kc_count=settings.kc_count, epochs=6).q_matrix(),
            )
        return q_matrix.from_table(training, self.profile.load_matrix(settings.q_matrix))


class EAKTWithSigmoid[S: SigmoidSettings](EAKTBody[S]):
    """The variants whose cognitive head has the settings `m` and `k`."""

    ranges: ClassVar[SearchRanges] = _SIGMOID_RANGES

    def apply_head(self, batch: Batch, state: Tensor, requirements: Tensor) -> Tensor:
        return apply_cognitive_head(state, requirements, self.settings.head, self.settings.m, self.settings.k)


class EAKT(EAKTWithSigmoid[EAKTSettings], EAKTWithSource[EAKTSettings]):
    """Attention over a Q-matrix, with an interpretable state per knowledge component and a cognitive head."""

    name = "eakt"
    Settings = EAKTSettings


class EAKTQ(EAKTWithSource[SourceSettings]):
    """EAKT with its Q-matrix, and a linear output layer instead of the cognitive head."""

    name = "eakt_q"
    Settings = SourceSettings
    ranges: ClassVar[SearchRanges] = _BODY_RANGES

    def __init__(self, settings: SourceSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.output = Question(profile, settings.by, settings.kc_count + 1)  # weights and a bias

    def apply_head(self, batch: Batch, state: Tensor, requirements: Tensor) -> Tensor:
        return (F.pad(state, (0, 1), value=1.0) * self.output(batch)).sum(-1)


class EAKTP(EAKTWithSigmoid[SigmoidSettings]):
    """EAKT with its cognitive head, and a randomly initialized Q-matrix."""

    name = "eakt_p"
    Settings = SigmoidSettings

    def build_initial_q_matrix(self, training: TrainingSet) -> np.ndarray:
        return torch.rand(self.root_q.table.weight.shape).numpy()


class EAKTO(EAKTWithSource[StandardSigmoidSettings]):
    """EAKT with the standard sigmoid: m = 0 and k = 1."""

    name = "eakt_o"
    Settings = StandardSigmoidSettings
    ranges: ClassVar[SearchRanges] = _HEAD_RANGES

    def apply_head(self, batch: Batch, state: Tensor, requirements: Tensor) -> Tensor:
        return apply_cognitive_head(state, requirements, self.settings.head, m=0.0, k=1.0)
