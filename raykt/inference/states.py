"""Knowledge states: one value per knowledge component (KC) or, for a model without KCs, per skill."""

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from raykt.data.batches import Batch
from raykt.data.parsing.cells import SKILL_JOIN
from raykt.data.sequences import Sequences
from raykt.features.vocabulary import Vocabulary, resolve_column
from raykt.inference.candidates import make_candidate_batch, score_candidates
from raykt.inference.scoring import compute_answer_outputs, get_device
from raykt.models.base import Model
from raykt.models.protocols import SupportsStates, supports_mastery, supports_states

type ItemAttributes = Mapping[str, Mapping[str, str]]  # role → item → its most frequent skill set or text

_ITEMS_PER_SKILL = 5


def compute_model_states(
    model: Model, vocabulary: Vocabulary, item_attributes: ItemAttributes, sequences: Sequences, row_indices: np.ndarray
) -> pd.DataFrame:
    """Compute the knowledge state before each selected answer.

    Args:
        model: The trained network.
        vocabulary: The vocabulary of its training data.
        item_attributes: The skills and text of each known item.
        sequences: The histories.
        row_indices: Rows of `sequences`, in ascending order.

    Returns:
        One row per row index. The columns are numbered KCs or, for a model without KCs, skill names.
    """
    if supports_states(model):
        target_mask = np.isin(np.arange(len(sequences)), row_indices)
        return pd.DataFrame(compute_answer_outputs(model, vocabulary, sequences, target_mask, _compute_batch_states))
    if supports_mastery(model):
        return compute_skill_states(model, vocabulary, item_attributes, sequences, row_indices, model.mastery)
    return compute_skill_states(model, vocabulary, item_attributes, sequences, row_indices)


def compute_skill_states(
    model: Model,
    vocabulary: Vocabulary,
    item_attributes: ItemAttributes,
    sequences: Sequences,
    row_indices: np.ndarray,
    convert_logits: Callable[[Tensor, Batch], Tensor] = lambda logits, _: logits.sigmoid(),
) -> pd.DataFrame:
    """Compute a state per skill from the model's predictions for questions that represent the skill.

    Args:
        model: The trained network.
        vocabulary: The vocabulary of its training data.
        item_attributes: The skills and text of each known item.
        sequences: The histories.
        row_indices: Rows of `sequences`, in ascending order.
        convert_logits: Maps [rows, questions] logits and the questions to states. The default returns probabilities.

    Returns:
        One row per row index, and one column per skill with the mean over its questions.
    """
    questions = _select_skill_questions(model, vocabulary, item_attributes)
    logits = score_candidates(model, vocabulary, sequences, row_indices, questions)
    with torch.no_grad():
        question_batch = make_candidate_batch(model, vocabulary, questions)
        values = convert_logits(torch.as_tensor(logits, device=get_device(model)), question_batch)
    states = pd.DataFrame(values.cpu().numpy(), columns=questions.index)
    return states if questions.index.is_unique else states.T.groupby(level=0).mean().T


def _compute_batch_states(model: Model, batch: Batch) -> Tensor:
    return cast(SupportsStates, model).states(batch)


def _select_skill_questions(model: Model, vocabulary: Vocabulary, item_attributes: ItemAttributes) -> pd.DataFrame:
    """Return the questions that represent each skill, indexed by the skill.

    For a model that reads skills, this is one unknown item per skill. For any other, it is a few of the skill's items.
    In a log without skills, each item represents itself.
    """
    log_roles = vocabulary.inputs
    model_roles = model.get_input_roles()
    if "skill" in log_roles and ("skill" in model_roles or not model_roles):
        return pd.DataFrame({"skill": vocabulary.skills}, vocabulary.skills)
    items = vocabulary.items
    columns = {role: items.map(values.get) for role, values in item_attributes.items() if role in log_roles}
    questions = pd.DataFrame(columns, dtype="str").reindex(range(len(items)))
    questions[resolve_column("item", log_roles)] = items
    if "skill" not in questions:
        return questions.set_axis(items)
    skills = questions["skill"].str.split(SKILL_JOIN).explode().dropna()
    return questions.loc[skills.index].set_axis(pd.Index(skills, dtype="str")).groupby(level=0).head(_ITEMS_PER_SKILL)
