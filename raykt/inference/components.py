"""A model's knowledge components (KCs): their Q-matrix and their labels."""

import numpy as np
import pandas as pd

from raykt.errors import truncate_text
from raykt.features.vocabulary import Vocabulary, resolve_column
from raykt.models.base import Model

_MAX_LABEL_QUESTIONS = 3
_MAX_QUESTION_NAME_LENGTH = 30
_MIN_RELATIVE_LOADING = 0.5  # the fraction of a KC's highest loading that a question needs to appear in its label


def build_q_matrix_frame(model: Model, vocabulary: Vocabulary, kc_labels: list[str]) -> pd.DataFrame | None:
    """Return the Q-matrix of `model`, or None if it has none.

    The index holds the items or the skills of `vocabulary`, and is named "item" or "skill". The columns are
    `kc_labels`, or numbers if that is empty.
    """
    q_matrix = model.q_matrix()
    if q_matrix is None:
        return None
    row_role = getattr(model.settings, "by", "skill")
    index_name = "item" if row_role == "item" else resolve_column(row_role, vocabulary.inputs)
    return pd.DataFrame(q_matrix[1:], vocabulary.get_names(row_role).rename(index_name), kc_labels or None)


def make_kc_labels(model: Model, vocabulary: Vocabulary) -> list[str]:
    """Return a unique label for each KC of `model`, or an empty list if it has no Q-matrix.

    The labels are the model's KC names if those are unique. Otherwise each is the KC's number, followed by the
    questions of `vocabulary` with the highest loadings on it.
    """
    q_matrix = build_q_matrix_frame(model, vocabulary, [])
    if q_matrix is None:
        return []
    kc_names = model.get_kc_names(vocabulary)
    if kc_names and len(set(kc_names)) == len(kc_names):
        return kc_names
    labels = []
    for number, loadings in enumerate(q_matrix.to_numpy().T, start=1):
        top_rows = np.argsort(-loadings, kind="stable")[:_MAX_LABEL_QUESTIONS]
        questions = q_matrix.index[top_rows[loadings[top_rows] >= _MIN_RELATIVE_LOADING * loadings[top_rows[0]]]]
        labels.append(f"kc{number}: {', '.join(truncate_text(name, _MAX_QUESTION_NAME_LENGTH) for name in questions)}")
    return labels
