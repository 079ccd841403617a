"""One trained network, with everything that it needs to predict."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from raykt.data.duplicates.training_index import TrainingIndex
from raykt.data.sequences import Sequences
from raykt.features.profile import Profile
from raykt.features.vocabulary import Vocabulary, resolve_column
from raykt.inference.candidates import score_candidates
from raykt.inference.components import build_q_matrix_frame
from raykt.inference.predictor import Predictor
from raykt.inference.scoring import compute_answer_outputs
from raykt.inference.states import compute_model_states
from raykt.models.base import Model
from raykt.models.config import Config
from raykt.models.data_defaults import DataDefaults
from raykt.models.protocols import supports_mastery, supports_states
from raykt.system.devices import get_default_device


def restore_model(config: Config, profile: Profile, weights: dict[str, torch.Tensor]) -> Model:
    """Build the network of `config` for `profile` with `weights`, in evaluation mode on the default device.

    Raises:
        RuntimeError: `weights` do not match the network's parameters and buffers.
    """
    with torch.random.fork_rng([]):  # initialization must not advance the caller's generator
        model = config.model(config.settings, profile)
    model.load_state_dict(weights)
    return model.to(get_default_device()).eval()


@dataclass(frozen=True, repr=False)
class TrainedModel(Predictor):
    """A predictor that consists of one network.

    Attributes:
        model: The network.
        vocabulary: The items and skills of its training data.
        kc_labels: The label of each knowledge component (KC). Empty if the model has no Q-matrix.
        data_defaults: The block that an export adds to config.yaml. None in a loaded model.
        training_index: The index of the training and validation answers. None in an export of format 1.
    """

    model: Model
    vocabulary: Vocabulary
    kc_labels: list[str]
    data_defaults: DataDefaults | None = None
    training_index: TrainingIndex | None = None

    @property
    def q_matrix(self) -> pd.DataFrame | None:
        """One row per item or skill and one column per KC, or None if the model has no Q-matrix."""
        return build_q_matrix_frame(self.model, self.vocabulary, self.kc_labels)

    @property
    def vocabularies(self) -> list[Vocabulary]:
        return [self.vocabulary]

    @property
    def states_are_probabilities(self) -> bool:
        return not (supports_states(self.model) or supports_mastery(self.model))

    def get_input_roles(self) -> list[str]:
        log_roles = self.vocabulary.inputs
        model_roles = {
            resolve_column(role, log_roles) if role in ("item", "skill") else role
            for role in self.model.get_input_roles()
        }
        return [role for role in log_roles if role in model_roles]

    def get_training_index(self) -> TrainingIndex | None:
        return self.training_index

    def predict_logits(self, sequences: Sequences, target_mask: np.ndarray) -> np.ndarray:
        return compute_answer_outputs(self.model, self.vocabulary, sequences, target_mask)

    def score_candidates(self, sequences: Sequences, row_indices: np.ndarray, candidates: pd.DataFrame) -> np.ndarray:
        return score_candidates(self.model, self.vocabulary, sequences, row_indices, candidates)

    def count_states(self) -> int:
        return len(self.kc_labels or self.vocabulary.skills)

    def compute_states(self, sequences: Sequences, row_indices: np.ndarray) -> pd.DataFrame:
        states = compute_model_states(self.model, self.vocabulary, self.schema.items, sequences, row_indices)
        if not isinstance(states.columns, pd.RangeIndex):  # already labeled by skill
            return states
        return states.set_axis(self.kc_labels or [f"kc{index + 1}" for index in states.columns], axis=1)
