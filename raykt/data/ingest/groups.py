"""Vectorized grouping of a log's rows, shared by the steps that order and merge them."""

import numpy as np
import pandas as pd

from raykt.data.parsing import cells

CLOCK_ROLES = ("time", "end")


def get_values(column: pd.Series) -> np.ndarray:
    """Return the column's numbers, or its category codes with -1 for a missing value."""
    return column.array.codes if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()


def get_columns(rows: pd.DataFrame, *roles: str) -> list[np.ndarray]:
    """Return the values of those `roles` that `rows` has."""
    return [get_values(rows[role]) for role in roles if role in rows]


def get_clock(rows: pd.DataFrame) -> np.ndarray | None:
    """Return the timestamps that order the rows: `time`, else `end`."""
    return next(iter(get_columns(rows, *CLOCK_ROLES)), None)


def get_question_role(rows: pd.DataFrame) -> str:
    """Return the role that identifies a question most precisely."""
    return "item" if "item" in rows else "skill"


def match_previous(*keys: np.ndarray) -> np.ndarray:
    """Return whether each row equals the previous row in all `keys`. NaN equals NaN."""
    matches = np.arange(len(keys[0])) > 0
    for key in keys:
        is_equal = key[1:] == key[:-1]
        if key.dtype.kind == "f":
            is_equal |= np.isnan(key[1:]) & np.isnan(key[:-1])
        matches[1:] &= is_equal
    return matches


def match_previous_answer(rows: pd.DataFrame, *roles: str) -> np.ndarray:
    """Return whether each row has the previous row's student and values of `roles`. A missing value matches nothing."""
    matches = np.arange(len(rows)) > 0
    for role in ("student", *roles):
        column = rows[role]
        values = get_values(column)
        matches[1:] &= (values[1:] == values[:-1]) & ~column.array.isna()[1:]
    return matches


def find_run_starts(continues: np.ndarray) -> np.ndarray:
    """Return the index of the first row of each row's run, given whether it continues the previous row's run."""
    return np.maximum.accumulate(np.where(continues, 0, np.arange(len(continues))))


def compute_positions(rows: pd.DataFrame) -> np.ndarray:
    """Return each row's zero-based position among its student's rows, which must be adjacent."""
    return np.arange(len(rows)) - find_run_starts(match_previous_answer(rows))


def compute_gaps(rows: pd.DataFrame, clock: np.ndarray) -> np.ndarray:
    """Return each timestamp minus the previous row's, or NaN for a student's first row."""
    return np.where(match_previous(get_values(rows["student"])), np.diff(clock, prepend=np.nan), np.nan)


def mark_runs(continues: np.ndarray) -> np.ndarray:
    """Return whether each row is in a run of two or more, given whether it continues the previous row's run."""
    return continues | np.roll(continues, -1)


def number_groups(*keys: np.ndarray) -> np.ndarray:
    """Return each row's group, numbered from 0 in order of first appearance. NaN is a key like any other."""
    groups = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        codes, distinct = pd.factorize(key, use_na_sentinel=False)
        groups = pd.factorize(groups * len(distinct) + codes)[0] if groups.any() else codes
    return groups


def count_earlier(groups: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of earlier rows in its group."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    counts = np.empty_like(groups)
    counts[order] = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return counts


def find_first_rows(keys: list[np.ndarray], candidates: np.ndarray) -> np.ndarray:
    """Return, for each candidate, the index of the first candidate with equal `keys`; for other rows, their index."""
    first = np.arange(len(candidates))
    if candidates.any():
        indices = first[candidates]
        groups = number_groups(*(key[candidates] for key in keys))
        is_new = np.diff(np.maximum.accumulate(groups), prepend=-1) > 0
        first[candidates] = indices[is_new][groups]
    return first


def count_merges(first: np.ndarray) -> int:
    """Return the number of rows that `merge_rows` would remove."""
    return int((first != np.arange(len(first))).sum())


def merge_rows(rows: pd.DataFrame, first: np.ndarray) -> pd.DataFrame:
    """Merge each row into the row whose index is in `first`, which gets the union of their skills."""
    is_retained = first == np.arange(len(rows))
    if is_retained.all():
        return rows
    if "skill" in rows:
        skill = rows["skill"].array
        is_involved = np.isin(first, first[skill.codes != skill.codes[first]])
        sets = cells.merge_skill_sets(pd.Series(first[is_involved]), pd.Series(skill[is_involved]))
        names = pd.concat([skill.categories.to_series(), sets, pd.Series([""], dtype="str")], ignore_index=True)
        codes = skill.codes.astype(np.int64)
        codes[sets.index.to_numpy(int)] = len(skill.categories) + np.arange(len(sets))
        rows = rows.assign(skill=cells.build_categorical(codes, names))
    return rows[is_retained].reset_index(drop=True)


def fill_forward(values: np.ndarray, student: np.ndarray) -> np.ndarray:
    """Replace each NaN with the same student's previous value, if there is one."""
    return pd.Series(values).groupby(student).ffill().to_numpy() if np.isnan(values).any() else values


def sort_by_keys(rows: pd.DataFrame, keys: list[np.ndarray]) -> pd.DataFrame:
    """Sort stably by student and then by `keys`. A row with a missing key follows the student's previous row."""
    student = get_values(rows["student"])
    filled = [np.nan_to_num(fill_forward(key, student), nan=-np.inf) for key in keys]
    return rows.take(np.lexsort([*filled[::-1], student])).reset_index(drop=True)
