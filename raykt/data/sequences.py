"""`Sequences`: every student's answers in order, as flat arrays. They hold no student id and are split-independent."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from raykt.data.hashing import FOLD_COUNT, assign_folds
from raykt.data.ingest.interaction_log import InteractionLog

CHUNK_SIZE = 100_000  # answers that are processed at a time, where students are independent
_NUMERIC_DTYPES = {
    "student": np.int32,
    "correct": np.int8,
    "visible": np.int32,
    "fold": np.int8,
    "time": np.float64,
    "end": np.float64,
    "elapsed": np.float32,
}
_CATEGORICAL_ROLES = ("item", "skill", "text")
_MIN_FOLD_COUNT = 3  # to test, validate and train


def has_published_folds(log: InteractionLog) -> bool:
    """Return whether the log's folds are used. Those of a file that holds only the test fold are not, unless named."""
    if "fold" not in log.answers:
        return False
    return bool(log.schema.columns.get("fold")) or log.answers["fold"].nunique() >= _MIN_FOLD_COUNT


def _get_folds(log: InteractionLog) -> np.ndarray:
    """Return each answer's fold. Of two published folds, fold 1 tests and the other is divided by hash."""
    students = log.answers["student"].array
    if not has_published_folds(log):
        return assign_folds(students.categories)[students.codes]
    folds = log.answers["fold"].to_numpy()
    distinct_folds = pd.unique(folds)
    if len(distinct_folds) != 2 or 1 not in distinct_folds:
        return folds
    non_test_codes = pd.unique(students.codes[folds != 1])
    student_folds = np.ones(len(students.categories), np.int8)
    student_folds[non_test_codes] += assign_folds(students.categories[non_test_codes], FOLD_COUNT - 1)
    return student_folds[students.codes]


@dataclass(frozen=True)
class Sequences:
    """Columns with one value per answer, sorted by student.

    Attributes:
        columns: Always `student` (a running number), `correct`, `fold` and `visible` (how many of the student's
            answers precede this one's bundle). Where the log has them, also `time`, `end` and `elapsed`, and `item`,
            `skill` and `text`, which index `names` (-1 for none). `raykt.data.duplicates.student_groups` adds `group`
            and `group_fold`, and `raykt.data.splits` adds `role`.
        names: The values of `item`, `skill` and `text`. A skill's name stands for a set of skills.
    """

    columns: dict[str, np.ndarray]
    names: dict[str, pd.Index]

    @classmethod
    def from_log(cls, log: InteractionLog) -> Self:
        """Convert the log's answers, in the log's order."""
        answers = {role: column.array for role, column in log.answers.items()}
        answers["fold"] = _get_folds(log)
        answers["student"] = answers["student"].codes
        columns = {role: np.asarray(answers[role], dtype) for role, dtype in _NUMERIC_DTYPES.items() if role in answers}
        categorical_roles = [role for role in _CATEGORICAL_ROLES if role in answers]
        columns |= {role: answers[role].codes.astype(np.int32) for role in categorical_roles}
        return cls(columns, {role: answers[role].categories for role in categorical_roles})

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    def __len__(self) -> int:
        return len(self["student"])

    def select(self, mask: np.ndarray | slice) -> Self:
        """Return a subset of the answers, with `visible` counting only that subset.

        Args:
            mask: A boolean for each answer, or a slice that starts at a student's first answer.
        """
        columns = {name: values[mask] for name, values in self.columns.items()}
        if "visible" in columns and not isinstance(mask, slice):
            selected_counts = np.append(np.int32(0), np.cumsum(mask, dtype=np.int32))  # before each index
            first_index = self.first_index[mask]
            columns["visible"] = selected_counts[first_index + columns["visible"]] - selected_counts[first_index]
        return replace(self, columns=columns)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The index of each student's first answer, followed by the number of answers."""
        return np.append(np.flatnonzero(np.diff(self["student"], prepend=-1)), [len(self)])

    @cached_property
    def first_index(self) -> np.ndarray:
        """For each answer, the index of its student's first answer."""
        return np.repeat(self.offsets[:-1].astype(np.int32), np.diff(self.offsets))

    @property
    def position(self) -> np.ndarray:
        """For each answer, its zero-based position in its student's history."""
        return np.arange(len(self)) - self.first_index

    @property
    def group(self) -> np.ndarray:
        """For each answer, a number that duplicate students share. In a run of format 1, it equals `student`."""
        return self.columns.get("group", self["student"])

    @property
    def timestamps(self) -> np.ndarray:
        """The log's timestamps, which dates refer to. Where `time` is derived from `end`, the bundle's `end`."""
        return self["end"][self.first_index + self["visible"]] if "end" in self.columns else self["time"]

    def get_chunks(self) -> list[slice]:
        """Return consecutive slices of complete histories, each with about `CHUNK_SIZE` answers."""
        boundaries = np.unique(np.append(self.first_index[::CHUNK_SIZE], [len(self)])).tolist()
        return list(map(slice, boundaries[:-1], boundaries[1:]))

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 digest of the answers, which does not depend on the split. Runs store it."""
        digest = hashlib.sha256()
        for name in sorted(self.columns.keys() & {*_NUMERIC_DTYPES, *self.names}):
            digest.update(name.encode())
            digest.update(np.nan_to_num(self[name], nan=-1).tobytes())
            digest.update("\0".join(self.names[name].tolist()).encode() if name in self.names else b"")
        return digest.hexdigest()
