"""Splits, which assign each answer a role: training, validation or test."""

from dataclasses import replace

import numpy as np
import pandas as pd

from raykt.data.hashing import FOLD_COUNT, assign_folds
from raykt.data.parsing.timestamps import TimeUnit, parse_timestamp
from raykt.data.sequences import Sequences
from raykt.errors import UserError, format_option, make_unknown_name_error

HISTORY = -1  # a training answer, in the copy of a history that only provides context for validation answers
TRAIN = 0
VALID = 1
TEST = 2
EXCLUDED = 3  # a possible copy of an answer with another role; no role uses it
DEFAULT_VALIDATION_FOLD = 2
PUBLISHED = "published"  # the log's folds, even where they separate duplicate students
SPLITS = ("students", "items", "time", PUBLISHED)
_FOLD_SPLITS = ("students", "items", PUBLISHED)
_AFTER_PREFIX = "after "  # followed by a date, it also names a split
_HELD_OUT_SHARE = 0.2  # of a history, or of the answers before a date


def resolve_split(
    split: str | None, after: object, date_order: str | None = None, time_unit: TimeUnit | None = None
) -> str | None:
    """Combine the options `split` and `after` into the name of a split.

    Args:
        split: One of `SPLITS`, or None.
        after: The timestamp at which the test answers start, or None.
        date_order: The log's, "dmy" or "mdy".
        time_unit: The unit of the log's clock, which a numeric `after` shares.

    Returns:
        The name, or None if neither option is given.

    Raises:
        UserError: Both options are given, or `after` is not a timestamp.
    """
    if after is None:
        return split
    if split:
        raise UserError(f"Specify {format_option('split')} or {format_option('after')}, not both.")
    seconds = parse_timestamp(after, format_option("after"), date_order, time_unit)
    return _AFTER_PREFIX + pd.Timestamp(seconds, unit="s").isoformat()


def get_validation_folds(split: str) -> list[int]:
    """Return the folds that can validate. A temporal split has only one."""
    return list(range(2, FOLD_COUNT + 1)) if split in _FOLD_SPLITS else [DEFAULT_VALIDATION_FOLD]


def get_later_mask(sequences: Sequences, seconds: float) -> np.ndarray:
    """Return which answers are at or after `seconds`. An answer without a timestamp follows the previous answer.

    Raises:
        UserError: The log has no timestamps.
    """
    if "time" not in sequences.columns:
        raise UserError(
            f"{format_option('after')} needs a log with times. "
            f"Specify that column with {format_option('columns', {'time': 'NAME'})}"
        )
    latest_index = np.maximum.accumulate(np.where(sequences.timestamps >= seconds, np.arange(len(sequences)), -1))
    return latest_index >= sequences.first_index


def _get_folds(sequences: Sequences, split: str) -> np.ndarray:
    """Return each answer's fold. Fold 0 always trains."""
    if split == "students":  # a run of format 1 has no groups
        return sequences.columns.get("group_fold", sequences["fold"])
    if split == PUBLISHED:
        return sequences["fold"]
    if split == "items":  # an answer with no item trains, and copies of an answer share its item
        role = _get_question_role(sequences)
        return np.append(assign_folds(sequences.names[role]), [0])[sequences[role]]
    if split == "time":  # a bundle has the fold of its first answer
        lengths = np.diff(sequences.offsets)
        share = sequences["visible"] / np.repeat(lengths, lengths)
        return np.select([share >= 1 - _HELD_OUT_SHARE, share >= (1 - _HELD_OUT_SHARE) ** 2], [1, 2], 0)
    if not split.startswith(_AFTER_PREFIX):
        raise make_unknown_name_error("split", split, SPLITS)
    test_start = parse_timestamp(split.removeprefix(_AFTER_PREFIX), format_option("after"), None)
    is_test = get_later_mask(sequences, test_start)
    timestamps = sequences.timestamps
    earlier_timestamps = timestamps[~is_test & ~np.isnan(timestamps)]
    if not is_test.any() or not len(earlier_timestamps):
        quantifier = "All" if is_test.any() else "No"
        raise UserError(f"{quantifier} answers are {split}. Choose a date within {format_date_range(sequences)}.")
    validation_start = np.quantile(earlier_timestamps, 1 - _HELD_OUT_SHARE)
    return np.select([is_test, get_later_mask(sequences, validation_start)], [1, 2], 0)


def format_date_range(sequences: Sequences) -> str:
    """Return the dates of the first and the last answer, for a message."""
    first, last = pd.to_datetime([np.nanmin(sequences.timestamps), np.nanmax(sequences.timestamps)], unit="s")
    return f"{first:%Y-%m-%d} to {last:%Y-%m-%d}"


def _get_question_role(sequences: Sequences) -> str:
    return "item" if "item" in sequences.names else "skill"


def apply_split(sequences: Sequences, split: str, validation_fold: int = DEFAULT_VALIDATION_FOLD) -> Sequences:
    """Add the column `role`. Fold 1 tests, `validation_fold` validates and the others train.

    Args:
        sequences: The log.
        split: A result of `resolve_split`.
        validation_fold: One of `get_validation_folds(split)`.

    Returns:
        The sequences with their roles.

    Raises:
        UserError: `split` is unknown, or its date does not divide the log.
    """
    folds = _get_folds(sequences, split)
    roles = np.select([folds == 1, folds == validation_fold], [TEST, VALID], TRAIN).astype(np.int8)
    if split not in _FOLD_SPLITS:
        roles[_find_crossing_copies(sequences, roles)] = EXCLUDED
    return replace(sequences, columns=sequences.columns | {"role": roles})


def _find_crossing_copies(sequences: Sequences, roles: np.ndarray) -> np.ndarray:
    """Return the indices of the answers that a temporal split must exclude.

    Copies can have different positions or times in their histories. So where a group's answers to one question have
    several roles, only those of its representative remain. Results are not compared, which would bias the scores.
    """
    is_copy = sequences.group != sequences["student"]
    indices = np.flatnonzero(np.isin(sequences.group, np.unique(sequences.group[is_copy])))
    questions = sequences[_get_question_role(sequences)][indices]
    grouped_roles = pd.Series(roles[indices]).groupby([sequences.group[indices], questions])
    return indices[is_copy[indices] & (grouped_roles.transform("min") != grouped_roles.transform("max")).to_numpy()]


def assign_roles(
    sequences: Sequences, name: str, split: str = "students", validation_fold: int = DEFAULT_VALIDATION_FOLD
) -> Sequences:
    """Call `apply_split`, and check that a model can be trained and scored on the result.

    Args:
        sequences: The log.
        name: Of the log, for error messages.
        split: A result of `resolve_split`.
        validation_fold: One of `get_validation_folds(split)`.

    Returns:
        The sequences with their roles.

    Raises:
        UserError: The log is too small, or one of its splits would lack a class.
    """
    correct = sequences["correct"]
    if correct.min() == correct.max():
        raise UserError(
            f"Every answer in {name} is {'correct' if correct[0] else 'incorrect'}: a model cannot learn from one "
            f"class only.\nCheck {format_option('columns', {'correct': 'NAME'})} and {format_option('threshold')}."
        )
    unit = _get_question_role(sequences) if split == "items" else "student"
    unit_count = len(sequences.names[unit]) if split == "items" else len(sequences.offsets) - 1
    if split in _FOLD_SPLITS and unit_count < FOLD_COUNT:
        raise UserError(
            f"{name} has {unit_count} {unit if unit_count == 1 else unit + 's'}, too few to split. It needs at least "
            f"{FOLD_COUNT}: one to test, one to validate and three to train."
        )
    if split in ("students", PUBLISHED):
        _validate_folds(_get_folds(sequences, split), name, validation_fold)
    sequences = apply_split(sequences, split, validation_fold)
    _validate_class_counts(sequences, name)
    return sequences


def _validate_folds(folds: np.ndarray, name: str, validation_fold: int) -> None:
    distinct_folds = np.flatnonzero(np.bincount(folds)).tolist()
    if 1 not in distinct_folds or validation_fold not in distinct_folds or len(distinct_folds) < 3:
        raise UserError(
            f"{name} has students only in fold {', '.join(map(str, distinct_folds))}. Fold 1 tests, fold "
            f"{validation_fold} validates and the others train; duplicate students share a fold.\n"
            "Add more distinct students. In a column of folds, use 1 to 5, or 1 to test and one other value."
        )


def _validate_class_counts(sequences: Sequences, name: str) -> None:
    labels = Sequences({column: sequences[column] for column in ("student", "correct", "role")}, {})
    for role, role_name in ((TRAIN, "training"), (VALID, "validation"), (TEST, "test")):
        available = drop_later_splits(labels, role)
        counts = np.bincount(available["correct"][get_scoring_mask(available, role)], minlength=2)
        if not counts.all():
            raise UserError(
                f"{name} is too small to split: besides each student's first answer, its {role_name} set has "
                f"{counts[1]} correct and {counts[0]} incorrect answers.\n"
                "Each set needs at least one of both; 25 students with 10 answers each are enough."
            )


def drop_later_splits(sequences: Sequences, role: int) -> Sequences:
    """Return the answers that `role` may see: training sees no other answers, and validation no test answers."""
    return sequences.select(sequences["role"] <= role)


def select_for_fitting(sequences: Sequences) -> Sequences:
    """Drop the test answers, and separate training histories from validation histories.

    A student who has both roles becomes two: one with only the training answers, and one in which they have the role
    `HISTORY`.
    """
    available = drop_later_splits(sequences, VALID)
    student = available["student"]
    is_training = available["role"] == TRAIN
    has_both_roles = np.isin(student, np.intersect1d(student[is_training], student[~is_training]))
    if not has_both_roles.any():
        return available
    originals = available.select(is_training | ~has_both_roles)
    copies = available.select(has_both_roles)
    copies.columns["student"] = copies["student"] + student.max() + 1
    copies.columns["role"] = np.where(copies["role"] == TRAIN, HISTORY, VALID).astype(np.int8)
    return replace(
        available, columns={name: np.concatenate([originals[name], copies[name]]) for name in copies.columns}
    )


def get_scoring_mask(sequences: Sequences, role: int) -> np.ndarray:
    """Return which answers count towards the metrics of `role`: all of its answers, except each student's first."""
    return (sequences["role"] == role) & (sequences.position > 0)


def select_with_history(sequences: Sequences, role: int) -> Sequences:
    """Return the answers of `role`, and the same students' earlier answers that `role` may see."""
    indices = np.arange(len(sequences))
    last_indices = np.full(len(sequences), -1)  # stored at each student's first index
    np.maximum.at(last_indices, sequences.first_index, np.where(sequences["role"] == role, indices, -1))
    return drop_later_splits(sequences.select(indices <= last_indices[sequences.first_index]), role)
