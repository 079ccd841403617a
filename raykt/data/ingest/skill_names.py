"""The spelling of skills, and the separator between them."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd

from raykt.data.parsing import cells
from raykt.data.parsing.cells import SKILL_JOIN

# Letter case distinguishes very short codes, and generated ids.
_CASE_SENSITIVE = re.compile(r".{1,2}|(?=.*\d)[A-Za-z0-9]{8,}")
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}(,\d{3})+")  # may be one id with thousands separators


def check_comma_separated(names: list[str]) -> bool:
    """Return whether distinct skill sets are comma-separated lists, and not names that contain commas."""
    if any(SKILL_JOIN in name for name in names):  # another separator is in use
        return False
    lists = [[part.strip() for part in name.split(",")] for name in names]
    multipart_lists = [parts for parts in lists if len(parts) > 1]
    if not multipart_lists or any(len(set(parts)) < len(parts) for parts in multipart_lists):
        return False
    if all(_GROUPED_NUMBER.fullmatch(name) for name in names if "," in name):
        return False
    # An element of a list is an id, or recurs in other cells. A fragment of a name seldom does.
    cell_counts = Counter(part for parts in lists for part in parts)
    list_count = sum(all(part.isdigit() or cell_counts[part] > 1 for part in parts) for parts in multipart_lists)
    return list_count > len(multipart_lists) / 2


def _compute_spelling_key(name: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", name).split())
    return name if _CASE_SENSITIVE.fullmatch(name) else name.casefold()


def choose_spellings(skills: pd.Categorical) -> tuple[tuple[str, ...], int]:
    """Return the most frequent spelling of each skill, sorted, and the number of other spellings."""
    row_counts = np.bincount(skills.codes + np.int64(1), minlength=len(skills.categories) + 1)[1:]
    counts: Counter[str] = Counter()
    for joined, row_count in zip(skills.categories.tolist(), row_counts.tolist(), strict=True):
        if row_count:
            counts.update(dict.fromkeys(joined.split(SKILL_JOIN), row_count))
    spellings = {_compute_spelling_key(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return tuple(sorted(spellings.values())), len(counts) - len(spellings)


def unify_spellings(skills: pd.Categorical, canonical_names: tuple[str, ...]) -> pd.Categorical:
    """Respell the skills that differ from one of `canonical_names`, or from each other, in case or Unicode form."""
    sets = [joined.split(SKILL_JOIN) for joined in skills.categories.tolist()]
    unknown = {name for names in sets for name in names}.difference(canonical_names)
    if not unknown:
        return skills
    spellings = {_compute_spelling_key(name): name for name in (*sorted(unknown), *canonical_names)}
    respelled = {name: spellings[_compute_spelling_key(name)] for name in unknown}
    joined_sets = [SKILL_JOIN.join(sorted({respelled.get(name, name) for name in names})) for names in sets]
    return cells.build_categorical(skills.codes, pd.Series([*joined_sets, ""], dtype="str"))
