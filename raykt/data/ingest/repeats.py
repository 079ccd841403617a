"""Merge the rows that are one answer, and find the answers that were submitted together."""

import math

import numpy as np
import pandas as pd

from raykt.data.ingest.clock import MINUTE
from raykt.data.ingest.groups import (
    CLOCK_ROLES,
    compute_gaps,
    count_earlier,
    find_first_rows,
    find_run_starts,
    get_clock,
    get_columns,
    get_values,
    mark_runs,
    match_previous,
    match_previous_answer,
    merge_rows,
    number_groups,
)
from raykt.data.ingest.schema import Evidence, IdMeaning, LogSchema, MergeRules
from raykt.data.ingest.skill_rows import mark_skill_pairs, merge_skill_rows
from raykt.data.parsing.timestamps import DAY

_MIN_SHARED_ORDER_COUNT = 20
_TIME_ZONE_STEP = 900  # seconds; every offset from UTC is a multiple


def _mark_shared_ids(rows: pd.DataFrame) -> np.ndarray:
    ids = get_values(rows["id"])
    return (ids >= 0) & (np.bincount(ids + np.int64(1))[ids + np.int64(1)] > 1)


def _count_groups(first: np.ndarray, mask: np.ndarray) -> int:
    return len(np.unique(first[mask]))


def _count_conflicts(rows: pd.DataFrame, first: np.ndarray) -> tuple[int, int]:
    """Count the groups with several rows, and those whose rows differ in item or result."""
    is_conflict = np.any([key != key[first] for key in get_columns(rows, "item", "correct")], axis=0)
    return _count_groups(first, first != np.arange(len(rows))), _count_groups(first, is_conflict)


def infer_id_meaning(rows: pd.DataFrame, evidence: Evidence) -> IdMeaning:
    """Return what the `id` column identifies: an answer, a submission of several, or something larger."""
    if "id" not in rows:
        return "answer"
    first = find_first_rows(get_columns(rows, "student", "id"), _mark_shared_ids(rows))
    shared_count, conflict_count = _count_conflicts(rows, first)
    if conflict_count <= 0.01 * shared_count:
        return "answer"
    correct = rows["correct"].to_numpy()
    question_first = find_first_rows([first, *get_columns(rows, "item", "skill")], np.ones(len(rows), bool))
    is_sequential = (correct != correct[question_first]) & ("item" in rows)
    clock = get_clock(rows)
    if clock is not None:
        is_sequential |= np.abs(clock - clock[first]) > 1
    has_few_ids = len(np.unique(first)) < 2 * rows["student"].nunique()
    spans_time = _count_groups(first, is_sequential) > 0.01 * shared_count
    meaning: IdMeaning = "ignored" if has_few_ids or spans_time else "bundle"
    decision = "ignored" if meaning == "ignored" else "marks a bundle"
    evidence["id"] = f"{decision}: {conflict_count:,} of {shared_count:,} shared ids have different items or results"
    return meaning


def _mark_shared_order(rows: pd.DataFrame) -> np.ndarray:
    return rows.duplicated(["student", "order"], keep=False).to_numpy() & rows["order"].notna().to_numpy()


def infer_order_is_id(rows: pd.DataFrame, evidence: Evidence) -> bool:
    """Return whether rows with the same `order` always agree, so that it numbers answers and not rows or quizzes."""
    if "order" not in rows:
        return False
    first = find_first_rows(get_columns(rows, "student", "order"), _mark_shared_order(rows))
    shared_count, conflict_count = _count_conflicts(rows, first)
    if shared_count < _MIN_SHARED_ORDER_COUNT or conflict_count > 0.01 * shared_count:
        return False
    evidence["order"] = f"identifies an answer: {conflict_count:,} of {shared_count:,} shared values have a conflict"
    return True


def merge_by_id(rows: pd.DataFrame, rules: MergeRules) -> pd.DataFrame:
    """Merge the rows with one student, item, result and answer id, which may be the `order` column."""
    if "id" in rows and rules.id_meaning == "answer":
        keys = get_columns(rows, "student", "id", "item", "correct")
        rows = merge_rows(rows, find_first_rows(keys, _mark_shared_ids(rows)))
    if "order" in rows and rules.order_is_id:
        keys = get_columns(rows, "student", "order", "item", "correct")
        rows = merge_rows(rows, find_first_rows(keys, _mark_shared_order(rows)))
    return rows


def infer_identical_moments(rows: pd.DataFrame, resolution: float | None) -> bool:
    """Return whether the clock is fine enough that equal rows at one moment are copies, and not retries."""
    clock = get_clock(rows)
    if clock is None or resolution in (None, DAY) or "item" not in rows:
        return False
    is_shared = (compute_gaps(rows, clock) == 0) & ~match_previous_answer(rows, "item", "correct")
    return bool(resolution < MINUTE or is_shared.mean() < 0.01)


def _merge_identical_moments(rows: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    timestamps = get_columns(rows, *CLOCK_ROLES)
    if not timestamps or "item" not in rows:
        return rows
    continues = compute_gaps(rows, timestamps[0]) <= tolerance
    for end in timestamps[1:]:  # retries may share the time at which the question was shown
        continues &= ~(compute_gaps(rows, end) > tolerance)
    candidates = mark_runs(continues) & (get_values(rows["item"]) >= 0)
    return merge_rows(
        rows, find_first_rows([find_run_starts(continues), *get_columns(rows, "item", "correct")], candidates)
    )


def merge_copies(rows: pd.DataFrame, schema: LogSchema) -> pd.DataFrame:
    """Merge the sorted rows that are one answer, after `merge_by_id`. The answer gets all their skills."""
    rows = merge_skill_rows(rows, schema.merge, schema.clock)
    has_answer_ids = "id" in rows and schema.merge.id_meaning == "answer"
    if schema.merge.identical_moments and not has_answer_ids:
        return _merge_identical_moments(rows, schema.clock.tolerance)
    return rows


def find_bundle_starts(rows: pd.DataFrame, schema: LogSchema) -> np.ndarray:
    """Return, for each answer, the index of the first answer of its bundle. It depends on no later row."""
    is_bundled = mark_skill_pairs(rows, schema.merge)
    for role in ("bundle", "id"):
        if role in rows:
            is_bundled |= match_previous_answer(rows, role)
    resolution = schema.clock.resolution
    if resolution is not None:
        for clock in get_columns(rows, *CLOCK_ROLES):
            is_tied = np.abs(compute_gaps(rows, clock)) <= schema.clock.tolerance
            if schema.order.ties == "sequence":  # new data may have a finer clock than the training log
                is_tied &= clock % math.gcd(int(resolution), _TIME_ZONE_STEP) != 0
            is_bundled |= is_tied
    timestamps = get_clock(rows)
    if schema.order.missing_times == "bundle" and timestamps is not None:
        is_bundled |= match_previous_answer(rows) & match_previous(timestamps) & np.isnan(timestamps)
    start = find_run_starts(is_bundled)
    if "bundle" not in rows or "item" not in rows:
        return start
    # Other answers may interrupt a bundle. After an interruption, a repeated item starts a retake under the same name.
    is_named = get_values(rows["bundle"]) >= 0
    bundle = number_groups(*get_columns(rows, "student", "bundle"))
    attempt = count_earlier(number_groups(bundle, get_values(rows["item"])))
    retake = pd.Series(attempt).groupby(bundle).cummax().to_numpy()
    return np.minimum(start, start[find_first_rows([bundle, retake], is_named)])
