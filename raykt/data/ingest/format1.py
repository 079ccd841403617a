"""The reading rules of format 1, whose schemas store no inferred rule. They are inferred again from each input.

Models of that format were trained on answers that these rules produced, so the rules must not change.
"""

import numpy as np
import pandas as pd

from raykt.data.ingest.clock import check_fits_end
from raykt.data.ingest.groups import (
    CLOCK_ROLES,
    count_merges,
    find_first_rows,
    find_run_starts,
    get_columns,
    get_values,
    mark_runs,
    match_previous_answer,
    merge_rows,
    sort_by_keys,
)
from raykt.data.ingest.skill_rows import check_repeats_common, pair_skill_rows


def build_answers(
    rows: pd.DataFrame, real_clocks: list[str], is_clock_unstated: bool, elapsed_is_previous: bool
) -> pd.DataFrame:
    """Order and merge the rows, and add `visible` and the start time.

    Args:
        rows: The typed rows, in input order.
        real_clocks: The clock roles that are neither constant nor date-only.
        is_clock_unstated: Whether neither the user nor the format said what `time` marks.
        elapsed_is_previous: Whether `elapsed` holds the duration of the previous bundle.

    Returns:
        One row per answer, with no `end` column.
    """
    rows = sort_by_keys(rows, get_columns(rows, *CLOCK_ROLES)[:1] + get_columns(rows, "order"))
    if is_clock_unstated and real_clocks == ["time"] and "end" not in rows and check_fits_end(rows):
        rows = rows.rename(columns={"time": "end"})
        real_clocks = ["end"]
    rows = _merge_repeats(rows, real_clocks)
    rows["visible"] = (_find_bundle_starts(rows, real_clocks) - find_run_starts(match_previous_answer(rows))).astype(
        np.int32
    )
    if elapsed_is_previous and "elapsed" in rows:
        rows["elapsed"] = _shift_elapsed_back(rows)
    if "end" in rows and "time" not in rows:
        rows["time"] = _compute_starts(rows) if "end" in real_clocks else rows["end"]
    elif "end" in rows and "elapsed" not in rows:
        rows["elapsed"] = (rows["end"] - rows["time"]).clip(lower=0)
    return rows.drop(columns="end", errors="ignore")


def _is_fine_clock(rows: pd.DataFrame, clock: str) -> bool:
    has_seconds = (rows[clock].to_numpy() % 60 > 0).any()
    return bool(
        has_seconds or (match_previous_answer(rows, clock) & ~match_previous_answer(rows, "item")).mean() < 0.01
    )


def _merge_repeats(rows: pd.DataFrame, real_clocks: list[str]) -> pd.DataFrame:
    content = ("student", "item", "correct", *CLOCK_ROLES)
    if "id" in rows:
        is_repeated = rows.duplicated(["student", "id"], keep=False) & rows["id"].notna()
        rows = merge_rows(rows, find_first_rows(get_columns(rows, "id", *content), is_repeated.to_numpy()))
    if "item" not in rows:
        return rows
    if real_clocks and _is_fine_clock(rows, real_clocks[0]):
        candidates = mark_runs(match_previous_answer(rows, real_clocks[0])) & rows["item"].notna().to_numpy()
        window = find_first_rows(get_columns(rows, *content), candidates)
        if "id" not in rows:
            return merge_rows(rows, window)
    else:
        continues = match_previous_answer(rows, "item", "correct")
        for clock in (role for role in CLOCK_ROLES if role in rows):
            continues &= match_previous_answer(rows, clock) | rows[clock].isna().to_numpy()
        window = find_run_starts(continues)
        candidates = mark_runs(continues)
    if "skill" not in rows:
        return rows
    first = pair_skill_rows(rows, window, candidates)
    return merge_rows(rows, first) if check_repeats_common(rows, count_merges(first)) else rows


def _find_bundle_starts(rows: pd.DataFrame, real_clocks: list[str]) -> np.ndarray:
    is_bundled = np.zeros(len(rows), bool)
    for role in ("bundle", "id", *real_clocks):
        if role in rows:
            is_bundled |= match_previous_answer(rows, role)
    start = find_run_starts(is_bundled)
    if "bundle" in rows and "item" in rows:
        keys = get_columns(rows, "student", "bundle")
        is_retaken = rows.duplicated(["student", "bundle", "item"]).groupby(keys).transform("any").to_numpy()
        start = np.minimum(start, start[find_first_rows(keys, (get_values(rows["bundle"]) >= 0) & ~is_retaken)])
    return start


def _shift_elapsed_back(rows: pd.DataFrame) -> np.ndarray:
    continues = match_previous_answer(rows, "bundle")
    heads = np.flatnonzero(~continues)
    following = np.where(match_previous_answer(rows)[heads], rows["elapsed"].to_numpy()[heads], np.nan)
    return np.append(following[1:], [np.nan])[np.cumsum(~continues) - 1]


def _compute_starts(rows: pd.DataFrame) -> np.ndarray:
    """Return a bundle's end minus its total duration; without `elapsed`, the previous answer's end."""
    end = rows["end"].to_numpy()
    visible = rows["visible"].to_numpy()
    first = find_run_starts(match_previous_answer(rows)) + visible
    previous = np.where(visible > 0, end[first - 1], np.nan)
    if "elapsed" not in rows:
        return previous
    last_end = end.copy()
    np.fmax.at(last_end, first, end)
    return np.fmax(last_end[first] - np.bincount(first, rows["elapsed"].to_numpy())[first], previous)
