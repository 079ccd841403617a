"""The items and skills of the training answers. Any other maps to the "unknown", id 0."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from raykt.data.parsing.cells import SKILL_JOIN, find_indices
from raykt.data.sequences import Sequences
from raykt.features.cache import LastValueCache
from raykt.features.collective import Collective

INPUT_ROLES = ("item", "skill", "time", "elapsed", "text")


@dataclass(frozen=True)
class Vocabulary:
    inputs: tuple[str, ...]  # the INPUT_ROLES that the training log has
    items: pd.Index  # the name of id i is at index i - 1
    skills: pd.Index
    _cache: LastValueCache = field(default_factory=LastValueCache, init=False, repr=False, compare=False)

    @classmethod
    def fit(cls, training: Sequences, collective: Collective) -> Self:
        """Collect the names that occur in any worker's `training` answers."""

        def get_used_names(role: str) -> pd.Index:
            names = training.names[role]
            return names[collective.reduce_sum(np.bincount(training[role] + 1, minlength=len(names) + 1))[1:] > 0]

        inputs = tuple(role for role in INPUT_ROLES if role in training.columns)
        items = get_used_names(resolve_column("item", inputs))
        if "skill" not in inputs:
            return cls(inputs, items, items)
        skills = {skill for skill_set in get_used_names("skill").tolist() for skill in skill_set.split(SKILL_JOIN)}
        return cls(inputs, items, pd.Index(sorted(skills), dtype="str"))

    def get_names(self, role: str) -> pd.Index:
        return self.items if role == "item" else self.skills

    def get_ids(self, role: str, names: pd.Index) -> np.ndarray:
        return find_indices(self.get_names(role), names) + 1

    def get_item_id_table(self, names: pd.Index) -> np.ndarray:
        """Return the id for a missing item, then the id of each of a log's item `names`."""
        return self._cache.get_or_compute(
            "item", names, lambda: np.append([0], self.get_ids("item", names)).astype(np.int32)
        )

    def get_skill_set_tables(self, names: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        """Split a log's skill sets, `names`, into skills.

        Returns:
            [sets, K] skill keys, padded with -1, and [sets, K] skill ids. Row 0 is for answers with no skill.
        """
        return self._cache.get_or_compute("skill", names, lambda: self._build_skill_set_tables(names))

    def _build_skill_set_tables(self, names: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        skill_sets = [name.split(SKILL_JOIN) if "skill" in self.inputs else [name] for name in names.tolist()]
        keys, skills = pd.factorize(np.array([skill for skill_set in skill_sets for skill in skill_set], object))
        row = np.repeat(np.arange(1, len(skill_sets) + 1), np.fromiter(map(len, skill_sets), int))
        slot = np.arange(len(row)) - np.searchsorted(row, row)
        key_table = np.full((len(names) + 1, slot.max(initial=0) + 1), -1)
        key_table[0, 0] = 0
        key_table[row, slot] = keys + 1
        ids_by_key = np.concatenate([[0], self.get_ids("skill", pd.Index(skills, dtype="str")), [0]])
        return key_table, ids_by_key[key_table]


def resolve_column(role: str, inputs: tuple[str, ...]) -> str:
    """Return the column that supplies `role`: skills substitute for missing items, and vice versa."""
    return role if role in inputs else {"item": "skill", "skill": "item"}[role]
