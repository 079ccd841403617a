"""A weighted average of the logits of several trained models."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self, cast

import numpy as np
import pandas as pd

from raykt.data.duplicates.training_index import TrainingIndex
from raykt.data.sequences import Sequences
from raykt.features.vocabulary import Vocabulary
from raykt.inference.model_metrics import ModelMetrics
from raykt.inference.predictor import Predictor
from raykt.inference.states import compute_skill_states
from raykt.inference.trained_model import TrainedModel

type Members = list[tuple[float, TrainedModel]]


@dataclass(frozen=True, repr=False)
class Ensemble(Predictor):
    """Models that were trained on one log. Its logits are the weighted sum of theirs.

    Attributes:
        members: Each model with its weight. The weights sum to 1.
    """

    members: Members

    @classmethod
    def from_members(cls, members: Members, scores: Mapping[str, object]) -> Self:
        """Build an ensemble of `members`. `scores` holds the entries of `ModelMetrics` that they do not determine."""
        _, first_model = members[0]
        item_attributes = {role: values for _, model in members for role, values in model.schema.items.items()}
        return cls(
            {"model": "ensemble"},
            cast(ModelMetrics, {**_summarize_members(members), **scores}),
            replace(first_model.schema, items=item_attributes),
            first_model.fingerprint,
            members,
        )

    def with_members(self, members: Members) -> Self:
        """Return a copy that has `members`, such as refitted ones, and the same scores."""
        return replace(self, members=members, metrics=self.metrics | _summarize_members(members))

    @property
    def vocabularies(self) -> list[Vocabulary]:
        return [model.vocabulary for _, model in self.members]

    @property
    def states_are_probabilities(self) -> bool:
        return True

    def get_input_roles(self) -> list[str]:
        return list(dict.fromkeys(role for _, model in self.members for role in model.get_input_roles()))

    def get_training_index(self) -> TrainingIndex | None:
        _, first_model = self.members[0]  # all members have the same index
        return first_model.training_index

    def predict_logits(self, sequences: Sequences, target_mask: np.ndarray) -> np.ndarray:
        return reduce(np.add, (weight * model.predict_logits(sequences, target_mask) for weight, model in self.members))

    def score_candidates(self, sequences: Sequences, row_indices: np.ndarray, candidates: pd.DataFrame) -> np.ndarray:
        logits = [weight * model.score_candidates(sequences, row_indices, candidates) for weight, model in self.members]
        return np.sum(logits, axis=0)

    def count_states(self) -> int:
        return max(model.count_states() for _, model in self.members)

    def compute_states(self, sequences: Sequences, row_indices: np.ndarray) -> pd.DataFrame:
        """Return the members' weighted mean probability per skill, since their KCs are not comparable."""
        weighted_sum = pd.DataFrame()
        total_weights = pd.Series(dtype=float)
        for weight, member in self.members:
            states = compute_skill_states(member.model, member.vocabulary, self.schema.items, sequences, row_indices)
            weighted_sum = weighted_sum.add(weight * states, fill_value=0)
            total_weights = total_weights.add(pd.Series(weight, states.columns), fill_value=0)
        return weighted_sum / total_weights


def _summarize_members(members: Members) -> ModelMetrics:
    trial_weights: dict[tuple[int, str], float] = defaultdict(float)
    for weight, model in members:
        trial_weights[model.metrics["trial"], model.config["model"]] += weight
    ranked_weights = sorted(trial_weights.items(), key=lambda entry: entry[1], reverse=True)
    end_times = [model.metrics["trained_until"] for _, model in members]
    _, first_model = members[0]
    return {
        "model": "ensemble",
        "split": first_model.metrics["split"],
        "refit": first_model.metrics["refit"],
        "trained_until": max((time for time in end_times if time is not None), default=None),
        "members": [{"trial": trial, "model": name, "weight": weight} for (trial, name), weight in ranked_weights],
    }
