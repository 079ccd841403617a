"""Sequences encoded with the ids of a vocabulary."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd
import torch

from raykt.data.batches import DeviceDataset
from raykt.data.sequences import Sequences
from raykt.features.vocabulary import Vocabulary, resolve_column


@dataclass(frozen=True)
class SkillPairs:
    """One row for each skill of each answer."""

    answer: np.ndarray  # the answer's index
    slot: np.ndarray  # the skill's index among the answer's skills
    key: np.ndarray
    skill: np.ndarray  # the skill's id
    share: np.ndarray  # 1/n for an answer with n skills


class EncodedSequences:
    """Students' histories, as arrays with one value per answer, sorted by student and then by time.

    An id comes from the vocabulary, and is 0 for any unknown item or skill. A key also distinguishes the unknown ones.

    Attributes:
        sequences: The log's columns, such as `student` and `visible`.
        vocabulary: The items and skills of the training answers.
        correct: 0 or 1.
        item: Item ids.
        item_key: Item keys.
        skill_set: Equal for answers with the same skills.
    """

    def __init__(self, sequences: Sequences, vocabulary: Vocabulary) -> None:
        self.sequences = sequences
        self.vocabulary = vocabulary
        self.correct = sequences["correct"]
        self.item_key, item_names = self._get_keys("item")
        self.item = vocabulary.get_item_id_table(item_names)[self.item_key]
        self.skill_set, skill_set_names = self._get_keys("skill")
        self._set_keys, self._set_skills = vocabulary.get_skill_set_tables(skill_set_names)
        self._cache: dict[Hashable, object] = {}

    def _get_keys(self, role: str) -> tuple[np.ndarray, pd.Index]:
        column = resolve_column(role, self.vocabulary.inputs)
        if column not in self.sequences.names:
            return np.zeros(len(self), np.int32), pd.Index([], dtype="str")
        return self.sequences[column] + 1, self.sequences.names[column]

    def __len__(self) -> int:
        return len(self.sequences)

    def iter_chunks(self) -> Iterator[tuple[slice, Self]]:
        """Yield the rows and answers of chunks of whole students, whose intermediate arrays fit the CPU cache."""
        for rows in self.sequences.get_chunks():
            yield rows, type(self)(self.sequences.select(rows), self.vocabulary)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Memoize `compute()` under `key`. A worker retains its answers, and so these values, across trials."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(T, self._cache[key])

    @property
    def text(self) -> np.ndarray:
        """Each answer's row in `Model.get_text_vectors`."""
        return self.sequences["text"] + 1 if "text" in self.sequences.names else np.zeros(len(self), np.int32)

    @cached_property
    def pairs(self) -> SkillPairs:
        is_present = self._set_keys >= 0
        answer, slot = np.nonzero(is_present[self.skill_set])
        skill_set = self.skill_set[answer]
        return SkillPairs(
            answer=answer,
            slot=slot,
            key=self._set_keys[skill_set, slot],
            skill=self._set_skills[skill_set, slot],
            share=1 / is_present.sum(axis=1)[skill_set],
        )

    @property
    def max_skill_count(self) -> int:
        """The largest number of skills of one answer: K."""
        return self._set_keys.shape[1]

    def average_over_skills(self, values: np.ndarray) -> np.ndarray:
        """Reduce `values`, one per row of `pairs`, to their mean per answer."""
        if len(values) == len(self):
            return values
        return np.bincount(self.pairs.answer, values * self.pairs.share, len(self))

    def get_seconds(self, role: str) -> np.ndarray:
        """Return the column `time` or `elapsed`, or NaN unless both these answers and the training log have it."""
        is_available = role in self.vocabulary.inputs and role in self.sequences.columns
        return self.sequences[role] if is_available else np.full(len(self), np.nan, np.float32)

    @cached_property
    def lag(self) -> np.ndarray:
        """Seconds from the end of the last visible answer to this answer's start."""
        time = self.get_seconds("time")
        visible = self.sequences["visible"]
        end = self.sequences.columns.get("end")
        if end is None:
            end = time + np.nan_to_num(self.get_seconds("elapsed"))
        previous_end = end[self.sequences.first_index + visible - 1]
        return np.where(visible > 0, np.maximum(time - previous_end, 0), np.nan).astype(np.float32)

    def to_device_dataset(self, features: np.ndarray, text_vectors: np.ndarray, device: torch.device) -> DeviceDataset:
        """Copy the answers to `device`, with the results of a model's `features` and `get_text_vectors`."""
        shared_tensors = self.get_or_compute(("tensors", device), lambda: self._make_shared_tensors(device))
        model_tensors = {
            name: torch.as_tensor(np.require(values, np.float32, ["C", "W"]), device=device)
            for name, values in (("features", features), ("text_vectors", text_vectors))
        }
        return DeviceDataset(**shared_tensors, **model_tensors)

    def _make_shared_tensors(self, device: torch.device) -> dict[str, torch.Tensor]:
        """Return the fields of a `DeviceDataset` that do not depend on the model."""
        is_present = self._set_keys >= 0
        arrays = {
            "item": self.item,
            "skill_set": self.skill_set,
            "set_skills": self._set_skills,
            "set_shares": (is_present / is_present.sum(axis=1, keepdims=True)).astype(np.float32),
            "text": self.text,
            "correct": self.correct,
            "bundle_offset": (self.sequences.position - self.sequences["visible"]).astype(np.int32),
            "lag": self.lag,
            "elapsed": self.get_seconds("elapsed"),
        }
        return {name: torch.as_tensor(np.require(values, None, "W"), device=device) for name, values in arrays.items()}
