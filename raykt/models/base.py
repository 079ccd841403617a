"""The model contract: a model maps a batch to one logit per answer. `protocols` defines the optional methods."""

from typing import Any, ClassVar, Generic

import numpy as np
import pandas as pd
import pydantic
from pydantic import Field
from torch import Tensor, nn
from typing_extensions import TypeVar

from raykt.data.batches import Batch
from raykt.data.sequences import Sequences
from raykt.features.cache import LastValueCache
from raykt.features.encoded import EncodedSequences
from raykt.features.profile import Profile
from raykt.features.text.encoder import Encoder
from raykt.features.training_set import TrainingSet
from raykt.features.vocabulary import Vocabulary

type SettingValues = dict[str, Any]  # some of a model's settings, by name
type SearchRanges = dict[str, object]  # by setting name: a list of choices, or the result of `between`


class Settings(pydantic.BaseModel):
    """The settings of the training loop. A model's subclass adds its own, and may override these defaults."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    epochs: int = Field(60, ge=1, description="the maximum number of passes over the training answers")
    patience: int = Field(3, ge=1, description="stop after this many epochs with no gain in validation AUC")
    lr: float = Field(3e-3, gt=0, description="AdamW's learning rate")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's weight decay")
    batch_size: int = Field(2048, ge=1, description="answers per step; by default fewer in a small log")
    window: int = Field(200, ge=2, le=10_000, description="the maximum context length, in answers")
    average: float = Field(1.0, ge=0, description="the span of the weights' moving average, in epochs; 0 disables it")

    @classmethod
    def override_default(cls, name: str, default: object) -> Any:
        """Return the field `name` with another `default`, for a subclass. Its constraints and description are kept."""
        inherited_field = cls.model_fields[name]
        field: Any = Field(default, description=inherited_field.description)
        field.metadata = inherited_field.metadata
        return field

    def get_text_encoders(self) -> list[Encoder]:
        """Return the encoders whose embeddings make up `batch.text`."""
        return []

    def get_text_width(self) -> int:
        """Return the number of components that each encoder contributes to `batch.text`."""
        return 0


class NetworkSettings(Settings):
    """The settings common to neural networks."""

    width: int = Field(64, ge=1, le=4096, description="the size of embeddings and hidden states")
    dropout: float = Field(0.2, ge=0, lt=1, description="the fraction of activations dropped in training")


def between(low: float, high: float, log: bool = False) -> dict[str, float | bool]:
    """Declare a search range for `Model.ranges`, in the form of a space file.

    Args:
        low: The lower bound, inclusive.
        high: The upper bound, inclusive.
        log: Whether to sample on a logarithmic scale.
    """
    return {"low": low, "high": high, "log": log}


SettingsT_co = TypeVar("SettingsT_co", bound=Settings, default=Settings, covariant=True)


class Model(nn.Module, Generic[SettingsT_co]):
    """The base class of knowledge-tracing models. Only `forward` is required.

    Subclass `Model[MySettings]` to have a type checker check `self.settings`; the parameter is optional, and has no
    effect at run time. `raykt models` shows the first line of a subclass's docstring.

    Attributes:
        name: The name in spaces and configs. `register` sets it.
        Settings: The class of `settings`.
        ranges: What a sweep searches by default.
        needs: The input roles without which the model cannot run.
        uses: The input roles that it reads if the log has them.
        uses_places: False guarantees that the model has no positional encoding and accepts any window length, as a
            recurrent model does. Many candidate questions can then be scored in one window.
        settings: The validated settings.
        profile: The sizes of the training log.
    """

    name: ClassVar[str]
    Settings: ClassVar[type[Settings]] = Settings
    ranges: ClassVar[SearchRanges] = {"lr": between(5e-4, 1e-2, log=True)}
    needs: ClassVar[tuple[str, ...]] = ()
    uses: ClassVar[tuple[str, ...]] = ("item", "skill")
    uses_places: ClassVar[bool] = True

    def __init__(self, settings: SettingsT_co, profile: Profile) -> None:
        super().__init__()
        self.settings = settings
        self.profile = profile
        self._text_vector_cache = LastValueCache()

    @classmethod
    def for_data(cls, given: SettingValues, profile: Profile) -> SettingValues:
        """Choose the defaults that depend on the log.

        Args:
            given: The settings that the user or the sampler chose.
            profile: The sizes of the training log.

        Returns:
            `given`, and a value for each data-dependent setting that it omits.

        Raises:
            UserError: If `given` is invalid for this log.
        """
        default_batch_size = cls.Settings.model_fields["batch_size"].default
        return {"batch_size": min(default_batch_size, max(64, profile.answers // 32)), **given}

    def get_input_roles(self) -> tuple[str, ...]:
        """Return the roles of `uses` that the model reads with its current settings."""
        return tuple(role for role in self.uses if role != "text" or self.settings.get_text_encoders())

    def start(self, training: TrainingSet) -> None:
        """Fit whatever is not learned by gradient descent. It is called once, before `features` and the first step.

        Store the results in parameters or buffers: nothing else is saved, and loading a model does not call `start`.

        Args:
            training: This worker's training answers, and the collective that merges statistics across workers.
        """

    def features(self, answers: EncodedSequences) -> np.ndarray:
        """Precompute the inputs that need a student's whole history, not just a window.

        A row may depend on its own question, on the student's visible answers and on what `start` fitted. It must not
        depend on other students in `answers`.

        Args:
            answers: The whole histories of some students.

        Returns:
            [answers, F], which `forward` receives as `batch.features`.
        """
        return np.zeros((len(answers), 0), np.float32)

    def get_text_vectors(self, sequences: Sequences) -> np.ndarray:
        """Embed the texts of `sequences`. `forward` receives the rows as `batch.text`.

        Returns:
            [1 + texts, encoders × text_width]. Row 0 is zero, for a missing text.

        Raises:
            UserError: If a text is not cached and its encoder cannot run.
        """
        texts = sequences.names.get("text", pd.Index([], dtype="str"))

        def build_table() -> np.ndarray:
            columns = [np.zeros((len(texts), 0), np.float32)]
            if self.profile.texts:
                for encoder in self.settings.get_text_encoders():
                    columns.append(self.profile.texts.get_embeddings(encoder, texts, self.settings.get_text_width()))
            return np.pad(np.hstack(columns), ((1, 0), (0, 0)))

        return self._text_vector_cache.get_or_compute("text", texts, build_table)

    def forward(self, batch: Batch) -> Tensor:
        """Predict each answer from its own question and the first `batch.visible` steps of its window.

        Windows are padded at the end with copies of their last answer, result included. `batch.target_mask` is False
        there, and at steps that are only history. A causal model can ignore the mask, since padding is never visible to
        an answer; a statistic over T or B, such as a batch norm, leaks labels with or without it.

        Args:
            batch: B windows of T answers.

        Returns:
            [B, T] logits of a correct answer. Those at masked steps are ignored, but must be finite.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(batch).")

    def penalty(self) -> Tensor | float:
        """Return a scalar regularization term, which is added to the mean log loss of every training step."""
        return 0.0

    def q_matrix(self) -> np.ndarray | None:
        """Return how much each question requires each knowledge component (KC).

        Returns:
            [ids, KCs], with a row per skill id or, if the model's setting `by` is "item", per item id. Row 0 is the
            unknown. None if the model has no KCs.
        """
        return None

    def get_kc_names(self, vocabulary: Vocabulary) -> list[str]:
        """Return a name for each column of `q_matrix`, or an empty list if its source has no names."""
        return []
