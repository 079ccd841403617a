"""A log that is split and profiled, and so ready for training."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from raykt.data.duplicates.student_groups import describe_split, split_log
from raykt.data.duplicates.training_index import TrainingIndex
from raykt.data.ground_truth import add_true_states
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.schema import LogSchema
from raykt.data.sequences import Sequences
from raykt.data.splits import DEFAULT_VALIDATION_FOLD, TRAIN, assign_roles, get_scoring_mask, select_with_history
from raykt.evaluation.evaluation_set import EvaluationSet
from raykt.features.collective import Collective
from raykt.features.profile import Profile
from raykt.features.vocabulary import Vocabulary, resolve_column
from raykt.system.storage import Store


@dataclass(frozen=True)
class PreparedDataset:
    """A split log, and the values that all models trained on it share.

    `raykt.training.dataset_files` stores it in a run, and `raykt.training.model_building` trains models on it.

    Attributes:
        sequences: The answers, with a `role` column that holds TRAIN, VALID or TEST.
        profile: The statistics of the training answers that determine a model's size and defaults.
        schema: How the log was read.
        split: The specification of the split, such as "students".
        name: The name of the log in result tables.
    """

    sequences: Sequences
    profile: Profile
    schema: LogSchema
    split: str
    name: str

    @classmethod
    def from_log(cls, log: InteractionLog, split: str | None = None, simulation: Path | None = None) -> Self:
        """Split and profile a log.

        Args:
            log: The answers.
            split: The specification of the split. The default is "students".
            simulation: A directory from `raykt simulate`, whose true states are added to the sequences.

        Raises:
            UserError: `log` cannot be split as specified, or does not belong to `simulation`.
        """
        split = split or "students"
        sequences = split_log(log, split)
        if simulation:
            sequences = add_true_states(sequences, log, simulation)
        name = Path(log.name.partition("?")[0]).name  # without a URI's query string
        return cls(sequences, Profile.from_sequences(sequences), log.schema, split, name)

    def select_validation_fold(self, fold: int, run_store: Store) -> Self:
        """Return a copy that validates on `fold`, and caches its fitted text encoders in `run_store`.

        Raises:
            UserError: The fold does not have both correct and incorrect answers.
        """
        if fold == DEFAULT_VALIDATION_FOLD:
            return replace(self, profile=self.profile.with_run_store(run_store))
        dataset = self._with_sequences(assign_roles(self.sequences, f"Fold {fold}", self.split, fold))
        return replace(dataset, profile=dataset.profile.with_run_store(run_store / "confirm" / f"fold{fold}"))

    def get_evaluation_set(self, role: int) -> EvaluationSet:
        """Return the scored answers of `role`, which is VALID or TEST, with their histories."""
        sequences = select_with_history(self.sequences, role)
        return EvaluationSet(sequences, get_scoring_mask(sequences, role))

    @cached_property
    def without_split(self) -> Self:
        """A copy in which every answer is a training answer."""
        roles = np.full_like(self.sequences["role"], TRAIN)
        return self._with_sequences(replace(self.sequences, columns=self.sequences.columns | {"role": roles}))

    @cached_property
    def fingerprint(self) -> str:
        """The hash of the answers, which does not depend on the split."""
        return self.sequences.compute_fingerprint()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The items and skills of the training answers."""
        return Vocabulary.fit(self.sequences.select(self.sequences["role"] == TRAIN), Collective())

    @cached_property
    def last_training_time(self) -> float | None:
        """The timestamp of the latest training answer, or None if the log has no times."""
        if "time" not in self.sequences.columns:
            return None
        timestamps = self.sequences.select(self.sequences["role"] == TRAIN).timestamps
        return float(np.nanmax(timestamps)) if np.isfinite(timestamps).any() else None

    @cached_property
    def item_attributes(self) -> dict[str, dict[str, str]]:
        """Role → item → its most frequent skill set or text, so that data to predict can omit those columns."""
        item_role = resolve_column("item", tuple(self.sequences.names))
        roles = [role for role in ("skill", "text") if role in self.sequences.names and role != item_role]
        return {role: _find_most_frequent_values(self.sequences, item_role, role) for role in roles} | self.schema.items

    @cached_property
    def training_index(self) -> TrainingIndex:
        """The index of the training and validation answers, which is the same for every validation fold."""
        return TrainingIndex.from_sequences(self.sequences, is_item_split=self.split == "items")

    @cached_property
    def split_notes(self) -> list[str]:
        """The notes that accompany this split's scores: duplicate students, and whether they cross the split."""
        return describe_split(self.sequences, self.split)

    def _with_sequences(self, sequences: Sequences) -> Self:
        profile = replace(Profile.from_sequences(sequences), matrices=self.profile.matrices)
        return replace(self, sequences=sequences, profile=profile)


def _find_most_frequent_values(sequences: Sequences, key_role: str, value_role: str) -> dict[str, str]:
    """Map each name of `key_role` to the name of `value_role` that occurs with it most often."""
    pairs = pd.DataFrame({role: sequences[role] for role in (key_role, value_role)}).value_counts().reset_index()
    pairs = pairs[(pairs[key_role] >= 0) & (pairs[value_role] >= 0)].drop_duplicates(key_role).sort_values(key_role)
    keys = sequences.names[key_role][pairs[key_role]].tolist()
    values = sequences.names[value_role][pairs[value_role]].tolist()
    return dict(zip(keys, values, strict=True))
