"""Detection of the answers in a log that trained or validated a model, which `evaluate` must not score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raykt.data.duplicates.student_groups import describe_split, drop_groups
from raykt.data.sequences import Sequences
from raykt.data.splits import PUBLISHED, TEST, apply_split
from raykt.errors import UserError, format_option
from raykt.inference.predictor import Predictor


@dataclass(frozen=True)
class SeenAnswers:
    """The answers that one model was trained or validated on."""

    mask: np.ndarray  # one value per answer of the log
    notes: list[str]  # for the user


def find_seen_answers(name: str, model: Predictor, sequences: Sequences, target_mask: np.ndarray) -> SeenAnswers:
    """Find the answers that `evaluate` excludes for one model.

    Args:
        name: The model's name in the notes.
        model: A model or an ensemble.
        sequences: The log to evaluate on, with its groups of duplicate students.
        target_mask: The answers that would otherwise be scored.

    Returns:
        The answers to exclude, and notes that count them.

    Raises:
        UserError: `model` was refitted on exactly this log.
    """
    training_index = model.get_training_index()
    split = model.metrics["split"]
    is_training_log = sequences.compute_fingerprint() == model.fingerprint
    if is_training_log and model.metrics["refit"]:
        raise UserError(f"{name} was refitted on all of these answers, so none is held out. Evaluate it on new data.")

    notes = []
    if is_training_log and training_index is None:
        sequences = apply_split(drop_groups(sequences), split)
        seen_mask = sequences["role"] != TEST
        notes = describe_split(sequences, split)
    elif training_index is None:
        seen_mask = np.zeros(len(sequences), bool)
        notes = [
            f"{name} has no training index (format 1, or a member of an ensemble), so answers that it was trained "
            "on may be scored. Export or train it again."
        ]
    elif is_training_log and training_index.has_groups and split != PUBLISHED:  # exact, even among identical histories
        seen_mask = apply_split(sequences, split)["role"] != TEST
    else:
        seen_mask = training_index.find_seen_answers(sequences)

    excluded_mask = seen_mask & target_mask
    if excluded_mask.any():
        student_count = len(np.unique(sequences["student"][excluded_mask]))
        count_note = (
            f"Excluded {excluded_mask.sum():,} of {target_mask.sum():,} answers, by {student_count:,} students: "
            f"{name} was trained or validated on them."
        )
        notes.insert(0, count_note)
    if not seen_mask.any():
        notes += _describe_old_answers(name, model.metrics["trained_until"], sequences, target_mask)
    return SeenAnswers(seen_mask, notes)


def _describe_old_answers(
    name: str, trained_until: float | None, sequences: Sequences, target_mask: np.ndarray
) -> list[str]:
    """Return a note if any target answer is not later than `trained_until`, and so may have been in training."""
    if trained_until is None or "time" not in sequences.columns:
        return []
    old_count = int((sequences.timestamps[target_mask] <= trained_until).sum())
    if not old_count:
        return []
    date = pd.Timestamp(trained_until, unit="s").ceil("s").isoformat()
    return [
        f"{old_count:,} answers are no newer than the training data of {name}. "
        f"If it was trained on them, exclude them with {format_option('after', date)}"
    ]
