"""Exports that repeat each other's rows, as separate files or concatenated into one.

A segment is one export's rows of one student. A tick is a student's timestamp or, without a clock, a value of `order`
or a position in the segment. Within a tick, the k-th row with some content is the same answer in every segment.
"""

import numpy as np
import pandas as pd

from raykt.data.ingest.groups import (
    count_earlier,
    fill_forward,
    get_clock,
    get_columns,
    get_values,
    match_previous,
    number_groups,
)
from raykt.data.ingest.schema import Direction, Evidence, OverlapUnit

_MIN_COPIES = 5


def _number_segments(rows: pd.DataFrame, unit: OverlapUnit, direction: Direction | None) -> np.ndarray:
    continues = match_previous(*get_columns(rows, "student", "file"))
    clock = get_clock(rows)
    if unit == "segments" and clock is not None:
        steps = np.diff(fill_forward(clock, get_values(rows["student"])), prepend=np.nan)
        continues &= ~(steps > 0 if direction == "descending" else steps < 0)
    return np.cumsum(~continues) - 1


def _find_copies(rows: pd.DataFrame, unit: OverlapUnit, direction: Direction | None) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows are copies, and which would be if each tick's largest segment contained the others."""
    student = get_values(rows["student"])
    segment = _number_segments(rows, unit, direction)
    if segment[-1] + 1 == (~match_previous(student)).sum():
        return np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    clock = get_clock(rows)
    is_positional = clock is None and "order" not in rows
    if clock is None:
        clock = count_earlier(segment) if is_positional else rows["order"].to_numpy()
    tick = number_groups(student, clock)
    tick_segment = number_groups(tick, segment)
    # The most complete segment supplies the rows.
    by_size = np.argsort(-np.bincount(tick_segment)[tick_segment], kind="stable")
    content = number_groups(tick, *get_columns(rows, "item", "skill", "correct"))
    answer = number_groups(content, count_earlier(number_groups(content, segment)))
    is_copy = np.empty(len(rows), bool)
    is_copy[by_size] = pd.Series(answer[by_size]).duplicated().to_numpy()
    is_shared = tick_segment != pd.Series(tick_segment[by_size]).groupby(tick[by_size]).first().to_numpy()[tick]
    if is_positional:  # equal positions mean something only if one history is a prefix of the other
        is_copy &= np.bincount(student, is_shared & ~is_copy)[student] == 0
    return is_copy, is_shared


def infer_overlaps(rows: pd.DataFrame, direction: Direction | None, evidence: Evidence) -> OverlapUnit | None:
    """Return the kind of segment that repeats rows, if any.

    Args:
        rows: Sorted by student, and otherwise in input order.
        direction: Of the timestamps in the input. A step against it starts a new segment. None tests only files.
        evidence: Receives the reason.
    """
    min_share = 0.9 if "item" in rows else 0.98  # skills and results alone often match by chance
    units: tuple[OverlapUnit, ...] = ("segments", "files") if direction else ("files",)
    counts = {}
    for unit in units:
        copy_count, shared_count = (int(mask.sum()) for mask in _find_copies(rows, unit, direction))
        if copy_count >= max(_MIN_COPIES, min_share * shared_count):
            counts[unit] = (copy_count, shared_count)
    if not counts:
        return None
    unit = max(reversed(counts), key=lambda unit: counts[unit][0])
    evidence["overlaps"] = "exports overlap: {:,} of {:,} rows in shared periods are copies".format(*counts[unit])
    return unit


def drop_overlaps(rows: pd.DataFrame, unit: OverlapUnit | None, direction: Direction | None) -> pd.DataFrame:
    """Drop the rows that another segment has too. `rows` is sorted by student, and otherwise in input order."""
    return rows if unit is None else rows[~_find_copies(rows, unit, direction)[0]].reset_index(drop=True)
