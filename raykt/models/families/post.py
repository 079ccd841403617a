"""POST, POST-M and NLP-POST. Sartoni, "A study of possible improvements in Knowledge Tracing with Natural Language
Processing and self-attention", Politecnico di Milano 2022, sections 3.3 and 3.4.

Departures: exercises and times are embedded as in `saint`. The activation f of eq. 2, unspecified there, is tanh.
"""

from typing import ClassVar

from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.attention import Decoder, Encoder, Positions, make_self_attention_mask, sees_past
from raykt.models.base import Model, SearchRanges
from raykt.models.families.saint import EXERCISE_RANGES, Exercise, ExerciseSettings
from raykt.models.layers import at_visible, encode_seconds, make_embedding, shifted
from raykt.models.text_settings import TextSettings


class POSTM(Model[ExerciseSettings]):
    """Past performance, decoded against past exercises, times the target exercise."""

    name = "post_m"
    Settings: ClassVar[type[ExerciseSettings]] = ExerciseSettings
    ranges: ClassVar[SearchRanges] = EXERCISE_RANGES
    uses: ClassVar[tuple[str, ...]] = ("item", "skill", "elapsed")

    def __init__(self, settings: ExerciseSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.exercise = Exercise(settings, profile)
        self.positions = Positions(settings)
        self.result = make_embedding(2, settings.width, std=0.3)
        self.elapsed = nn.Linear(3, settings.width, bias=False)
        self.encoder = Encoder(settings)
        self.decoder = Decoder(settings)
        self.output = nn.Linear(settings.width, 1)

    def encode_performance(self, batch: Batch, exercise: Tensor) -> Tensor:
        """Return [B, T, W], in which slot j summarizes the first j answers."""
        results = self.result(batch.correct.long()) + self.elapsed(encode_seconds(batch.elapsed))
        return self.decoder(self.positions(shifted(results)), self.encoder(self.positions(shifted(exercise))))

    def combine_with_target(self, batch: Batch, target: Tensor, performance: Tensor) -> Tensor:
        return target * at_visible(performance, batch)

    def embed_exercises(self, batch: Batch) -> Tensor:
        return self.exercise(batch)

    def forward(self, batch: Batch) -> Tensor:
        exercise = self.embed_exercises(batch)
        performance = self.encode_performance(batch, exercise)
        return self.output(self.combine_with_target(batch, exercise, performance))[..., 0]


class POST(POSTM):
    """Past performance, decoded against past exercises, which the target exercise queries through a second decoder."""

    name = "post"

    def __init__(self, settings: ExerciseSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.predictor = Decoder(settings)

    def combine_with_target(self, batch: Batch, target: Tensor, performance: Tensor) -> Tensor:
        return self.predictor(target, performance, make_self_attention_mask(batch), sees_past(batch))


class NLPPOSTSettings(TextSettings, ExerciseSettings):
    pass


class NLPPOST(POST):
    """POST whose exercise embeddings include the text."""

    name = "nlp_post"
    Settings = NLPPOSTSettings
    needs = ("text",)
    uses = (*POST.uses, "text")

    def __init__(self, settings: NLPPOSTSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.text = nn.Linear(settings.text_width, settings.width)
        nn.init.normal_(self.text.weight, std=0.3)  # the scale of the skill embedding

    def embed_exercises(self, batch: Batch) -> Tensor:
        return super().embed_exercises(batch) + self.text(batch.text).tanh()
