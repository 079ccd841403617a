"""The columns that keep duplicate students together, and what a split does to them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from raykt.data.duplicates.detection import find_duplicate_groups
from raykt.data.hashing import assign_folds, hash_ids
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.sequences import Sequences, has_published_folds
from raykt.data.splits import EXCLUDED, PUBLISHED, TEST, TRAIN, assign_roles
from raykt.errors import UserError, format_option

_GROUP_COLUMNS = ("group", "group_fold")


def build_grouped_sequences(log: InteractionLog) -> Sequences:
    """Return the log's sequences with the columns `group` and `group_fold`.

    A group's representative is its longest history, and ties go by the hash of the id, so that neither the order of
    the rows nor the results choose it. `group` is the representative's `student`, and `group_fold` is its fold.
    """
    sequences = Sequences.from_log(log)
    starts = sequences.offsets[:-1]
    lengths = np.diff(sequences.offsets)
    ids = log.answers["student"].cat.categories[sequences["student"][starts]]
    labels = find_duplicate_groups(sequences)
    order = np.lexsort((hash_ids(ids), -lengths, labels))
    representatives = order[np.flatnonzero(np.diff(labels[order], prepend=-1))]
    folds = (
        sequences["fold"][starts[representatives]] if has_published_folds(log) else assign_folds(ids[representatives])
    )
    columns = {"group": sequences["student"][starts[representatives]], "group_fold": folds}
    columns = {name: np.repeat(values[labels], lengths) for name, values in columns.items()}
    return replace(sequences, columns=sequences.columns | columns)


def copy_groups(source: Sequences, target: Sequences) -> Sequences:
    """Return `target` with the groups of `source`, which has the same answers."""
    return replace(target, columns=target.columns | {name: source[name] for name in _GROUP_COLUMNS})


def drop_groups(sequences: Sequences) -> Sequences:
    """Return `sequences` as format 1 had them, so that they split as they did then."""
    columns = {name: values for name, values in sequences.columns.items() if name not in _GROUP_COLUMNS}
    return replace(sequences, columns=columns)


def split_log(log: InteractionLog, split: str = "students") -> Sequences:
    """Return the log's sequences with their groups and roles.

    Raises:
        UserError: The log cannot be split by `split`.
    """
    if split == PUBLISHED and not has_published_folds(log):
        raise UserError(
            f"{format_option('split', PUBLISHED)} needs a log with published folds, and {log.name} has none.\n"
            f"Omit {format_option('split')}, or specify the column of folds with "
            f"{format_option('columns', {'fold': 'NAME'})}."
        )
    return assign_roles(build_grouped_sequences(log), log.name, split)


@dataclass(frozen=True)
class DuplicateCounts:
    """The groups that have more than one id, with all their ids and answers."""

    groups: int
    students: int
    answers: int

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> Self:
        """Count the groups in the `group` column."""
        sizes = np.bincount(sequences.group[sequences.offsets[:-1]])
        return cls(int((sizes > 1).sum()), int(sizes[sizes > 1].sum()), int((sizes[sequences.group] > 1).sum()))


def describe_split(sequences: Sequences, split: str) -> list[str]:
    """Return the notes that belong beside any score from these `sequences`, which have roles."""
    if split == PUBLISHED:
        return [f"The split uses the published folds.{_describe_leak(sequences, sequences.group)}"]
    if "group" not in sequences.columns:
        groups = np.repeat(find_duplicate_groups(sequences), np.diff(sequences.offsets))
        leak = "" if split == "items" else _describe_leak(sequences, groups)
        return [f"This split dates from format 1.{leak} A new sweep corrects that."] if leak else []
    counts = DuplicateCounts.from_sequences(sequences)
    if not counts.groups:
        return []
    note = f"{counts.students:,} student ids are duplicates, in {counts.groups:,} groups. No copy crosses the split."
    excluded_count = int((sequences["role"] == EXCLUDED).sum())
    if excluded_count:
        note += f" {excluded_count:,} answers that could have crossed it are excluded."
    return [note]


def _describe_leak(sequences: Sequences, groups: np.ndarray) -> str:
    starts = sequences.offsets[:-1]
    is_training = np.logical_or.reduceat(sequences["role"] == TRAIN, starts)
    has_training_duplicate = np.bincount(groups[starts], is_training)[groups[starts]] > is_training
    share = np.repeat(has_training_duplicate, np.diff(sequences.offsets))[sequences["role"] == TEST].mean()
    if not share:
        return ""
    return (
        f" {share:.1%} of the test answers are by students who are in the training set under another id, which "
        "inflates the scores."
    )
