"""A log's clock: its resolution, and the start times that models may see.

A gap between two timestamps contains the later answer's duration unless the clock marks starts. That duration
predicts the result, so a model sees a short gap only where the start is known.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from raykt.data.ingest.groups import (
    CLOCK_ROLES,
    compute_gaps,
    compute_positions,
    fill_forward,
    find_run_starts,
    get_clock,
    get_values,
    match_previous,
    match_previous_answer,
    number_groups,
    sort_by_keys,
)
from raykt.data.ingest.schema import MIN_VISIBLE_GAP, ClockRules, Evidence
from raykt.data.parsing.timestamps import DAY

MINUTE = 60
_RESOLUTIONS = (DAY, 3600, 1800, 900, 600, 300, MINUTE, 1)
_MOMENT_TOLERANCE = 0.5  # seconds; too short to read and answer a question
_MAX_DURATION = DAY / 2
_MAX_PAUSE_ASSOCIATION = 0.08  # Cramér's V with the result, about an AUC of 0.545


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that it reaches."""
    for size, unit in ((DAY, "d"), (3600, "h"), (MINUTE, "min")):
        if seconds >= size:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"


def _measure_resolution(clock: np.ndarray, is_date: bool) -> float | None:
    timestamps = clock[~np.isnan(clock)]
    if not len(timestamps) or timestamps.min() == timestamps.max():
        return None
    return DAY if is_date else next((size for size in _RESOLUTIONS if not (timestamps % size).any()), 0.0)


def infer_resolution(rows: pd.DataFrame, rules: ClockRules, date_roles: list[str], evidence: Evidence) -> ClockRules:
    """Infer `resolution`, `tolerance` and `ignored_role`.

    Args:
        rows: Typed rows in any order.
        rules: The rules so far.
        date_roles: The clock roles whose cells have no time of day.
        evidence: Receives the reasons.

    Returns:
        The updated rules.
    """
    sizes = {
        role: _measure_resolution(rows[role].to_numpy(), role in date_roles) for role in CLOCK_ROLES if role in rows
    }
    if not sizes:
        return rules
    if len(sizes) == 2:
        is_uninformative = {role: size in (None, DAY) for role, size in sizes.items()}
        if is_uninformative["end"]:
            rules = replace(rules, ignored_role="end")
        elif is_uninformative["time"] or not (rows["end"] - rows["time"]).median() > _MOMENT_TOLERANCE:
            rules = replace(rules, ignored_role="time")
        if rules.ignored_role:
            evidence["second clock"] = f"{rules.ignored_role} is ignored: it adds nothing to the other clock"
    role = next(role for role in sizes if role != rules.ignored_role)
    resolution = sizes[role]
    if resolution is None:
        evidence["resolution"] = "none: all timestamps are equal"
    else:
        evidence["resolution"] = format_duration(resolution) if resolution else "finer than 1 s"
    if resolution is None or resolution >= MINUTE:
        return replace(rules, resolution=resolution)
    rows = sort_by_keys(rows[["student", role]], [rows[role].to_numpy()])
    gaps = compute_gaps(rows, rows[role].to_numpy())
    gaps = gaps[gaps > 0]
    # If nearly all gaps are tiny, the clock is a counter or has another unit. A relative clock needs more evidence.
    min_share = 0.2 if rules.time_unit == "seconds" else 0.02
    has_real_gaps = (gaps >= 1).sum() >= min_share * len(gaps)
    short_gap_count = int((gaps <= _MOMENT_TOLERANCE).sum())
    if has_real_gaps and short_gap_count:
        evidence["resolution"] += f"; {short_gap_count:,} gaps of up to {_MOMENT_TOLERANCE} s count as the same moment"
    return replace(rules, resolution=resolution, tolerance=_MOMENT_TOLERANCE if has_real_gaps else 0.0)


def check_looks_like_durations(rows: pd.DataFrame) -> bool:
    """Return whether a numeric `time` rises and falls in each history, and has no regular spacing once sorted."""
    rows = sort_by_keys(rows, [rows["order"].to_numpy()] if "order" in rows else [])
    time = rows["time"].to_numpy()
    steps = compute_gaps(rows, time)
    rise_count = int((steps > 0).sum())
    fall_count = int((steps < 0).sum())
    if min(rise_count, fall_count) < max(5, 0.25 * (rise_count + fall_count)):
        return False
    # A shuffled clock leaves time for each answer. Independent durations are often equal or close.
    rows = sort_by_keys(rows, [time])
    gaps = compute_gaps(rows, rows["time"].to_numpy())
    is_other_item = ~match_previous_answer(rows, "item") if "item" in rows else True
    gaps = gaps[~np.isnan(gaps) & is_other_item]
    return bool(len(gaps) and (gaps <= 0.1 * np.median(gaps)).mean() > 0.02)


def infer_elapsed_unit(rows: pd.DataFrame, rules: ClockRules, evidence: Evidence) -> float:
    """Return the seconds per unit of an `elapsed` column whose name and format state no unit."""
    durations = rows["elapsed"][rows["elapsed"] > 0]
    median = float(durations.median()) if len(durations) else 0.0
    limit = 3600.0
    reason = f"the median is {median:,g}"
    clock = get_clock(rows)
    if clock is not None and rules.time_unit != "seconds" and rules.resolution not in (None, DAY):
        rows = sort_by_keys(rows[["student"]].assign(time=clock), [clock])
        gaps = compute_gaps(rows, rows["time"].to_numpy())
        gaps = gaps[gaps > rules.tolerance]
        if len(gaps):
            gap = float(np.median(gaps))
            limit = 30 * max(gap, 10) if gap < _MAX_DURATION else limit
            reason += f", and the median gap between timestamps is {gap:,g} s"
    is_milliseconds = median > limit
    evidence["elapsed unit"] = f"{'milliseconds' if is_milliseconds else 'seconds'}: {reason}"
    return 0.001 if is_milliseconds else 1.0


def _count_misfits(rows: pd.DataFrame) -> tuple[int, int]:
    """Count the gaps that are too short for the earlier answer's duration, and for the later answer's."""
    clock = get_clock(rows)
    if clock is None or "elapsed" not in rows:
        return 0, 0
    elapsed = rows["elapsed"].to_numpy()
    gaps = compute_gaps(rows, clock)
    max_durations = np.where(gaps > 0, gaps + 1, np.inf)  # both columns may be rounded to seconds
    return int((max_durations < np.roll(elapsed, 1)).sum()), int((max_durations < elapsed).sum())


def _is_dominant(count: int, other_count: int) -> bool:
    return count >= 10 and count > 4 * other_count


def check_fits_end(rows: pd.DataFrame) -> bool:
    """Return whether the gaps are long enough for the later answer's `elapsed`, but not for the earlier answer's."""
    return _is_dominant(*_count_misfits(rows))


def _measure_association(values: np.ndarray, correct: np.ndarray) -> float:
    """Return a lower confidence bound of Cramér's V between the octiles of `values` and the result."""
    rate = correct.mean() if len(correct) else 0
    if rate in (0, 1):
        return 0.0
    bins = number_groups(np.searchsorted(np.quantile(values, np.linspace(0, 1, 9)[1:-1]), values))
    sizes = np.bincount(bins)
    chi_squared = ((np.bincount(bins, correct) - rate * sizes) ** 2 / (sizes * rate * (1 - rate))).sum()
    degrees_of_freedom = len(sizes) - 1
    return float(np.sqrt(max(chi_squared - degrees_of_freedom - 4 * np.sqrt(2 * degrees_of_freedom), 0) / len(values)))


def _find_elapsed_defect(answers: pd.DataFrame, gaps: np.ndarray, min_visible_gap: float) -> str | None:
    """Return why the end minus `elapsed` may still contain part of the answer's duration, or None."""
    if "elapsed" not in answers:
        return "there is no elapsed column"
    elapsed = answers["elapsed"].to_numpy()
    missing_count = int(np.isnan(elapsed).sum())
    if missing_count > 0.01 * len(elapsed):
        return f"elapsed is empty in {missing_count:,} answers"
    values, counts = np.unique(elapsed[~np.isnan(elapsed)], return_counts=True)
    if counts[-1] >= max(5, 0.01 * len(elapsed)) and counts[-1] > 2 * counts[-6:-1].max(initial=0):
        return f"elapsed is capped: {counts[-1]:,} answers have the maximum, {values[-1]:g} s"
    bundled_count = int((~_mark_bundle_heads(answers)).sum())
    if bundled_count > 0.01 * len(elapsed):
        return f"{bundled_count:,} answers share their bundle's duration"
    misfit_count = _count_misfits(answers)[1]
    if misfit_count > max(10, 0.1 * len(elapsed)):
        return f"elapsed exceeds the gap before {misfit_count:,} answers"
    is_short = (gaps < min_visible_gap) & ~np.isnan(elapsed)
    pauses = np.round((gaps - elapsed)[is_short].clip(0), 3)
    if _measure_association(pauses, answers["correct"].to_numpy()[is_short]) > _MAX_PAUSE_ASSOCIATION:
        return "the part of a gap that elapsed does not cover predicts the result"
    return None


def _mark_bundle_heads(answers: pd.DataFrame) -> np.ndarray:
    return answers["visible"].to_numpy() == compute_positions(answers)


def _choose_min_visible_gap(answers: pd.DataFrame, gaps: np.ndarray, rules: ClockRules) -> float:
    """Return a power-of-two multiple of `MIN_VISIBLE_GAP` that this log's answers rarely take."""
    limit = np.inf if rules.time_unit == "seconds" else _MAX_DURATION  # a relative clock may have a smaller unit
    typical_gaps = gaps[gaps < limit]
    bounds = [MIN_VISIBLE_GAP, 2 * (rules.resolution or 0)]
    if len(typical_gaps):
        bounds.append(10 * float(np.median(typical_gaps)))
    if "elapsed" in answers and answers["elapsed"].notna().any():
        bounds.append(2 * float(answers["elapsed"].quantile(0.99)))
    return float(min(MIN_VISIBLE_GAP * 2 ** np.ceil(np.log2(max(bounds) / MIN_VISIBLE_GAP)), limit))


def infer_start(
    answers: pd.DataFrame, rules: ClockRules, is_start_stated: bool, elapsed_is_previous: bool, evidence: Evidence
) -> ClockRules:
    """Infer `marks`, `start` and `min_visible_gap`.

    Args:
        answers: Ordered and merged rows with `visible`.
        rules: The rules so far.
        is_start_stated: Whether the user, the format or the column's name says that `time` holds starts.
        elapsed_is_previous: Whether `elapsed` holds the duration of the previous bundle.
        evidence: Receives the reasons.

    Returns:
        The updated rules.
    """
    clock = get_clock(answers)
    if clock is None or rules.resolution in (None, DAY):
        return rules
    gaps = np.where(_mark_bundle_heads(answers), compute_gaps(answers, clock), np.nan)
    rules = replace(rules, min_visible_gap=_choose_min_visible_gap(answers, gaps, rules))
    start_misfits, end_misfits = _count_misfits(answers)
    fit = f"{start_misfits:,} gaps are shorter than the earlier answer's elapsed, {end_misfits:,} than the later one's"
    if "time" in answers and (is_start_stated or "end" in answers):
        evidence["clock"] = "marks starts: the column's role, name or format says so"
        return replace(rules, marks="start")
    if "time" in answers and _is_dominant(end_misfits, start_misfits):
        evidence["clock"] = f"marks starts: {fit}"
        return replace(rules, marks="start")
    defect: str | None = "the start is unknown"
    if "time" in answers and not _is_dominant(start_misfits, end_misfits):
        evidence["clock"] = "may mark starts or ends; assigning the column to the role time or end states which"
    else:
        evidence["clock"] = f"marks ends: {fit if 'time' in answers else 'the column has that role'}"
        rules = replace(rules, marks="end")
        if elapsed_is_previous:
            defect = "a row holds the previous bundle's elapsed"
        else:
            defect = _find_elapsed_defect(answers, gaps, rules.min_visible_gap)
    if defect is None:
        evidence["lag"] = "an answer starts at its end minus elapsed"
        return replace(rules, start="end_minus_elapsed")
    evidence["lag"] = f"models see only gaps of {format_duration(rules.min_visible_gap)} or more: {defect}"
    return replace(rules, start="long_gaps")


def round_gaps(gaps: np.ndarray, min_visible_gap: float) -> np.ndarray:
    """Round gaps down to `min_visible_gap` times a power of two. Shorter and unknown gaps become 0."""
    multiples = np.nan_to_num(gaps / min_visible_gap)
    return np.where(multiples >= 1, min_visible_gap * 2 ** np.floor(np.log2(multiples.clip(1))), 0)


def add_start_times(answers: pd.DataFrame, rules: ClockRules) -> pd.DataFrame:
    """Set `time` to the start that models may see. Where it is derived, `end` holds the log's timestamp.

    An answer's start depends only on its bundle's first row and on the rows before that.
    """
    clock = get_clock(answers)
    if clock is None:
        return answers
    if "time" in answers and "end" in answers and "elapsed" not in answers:
        answers["elapsed"] = (answers["end"] - answers["time"]).clip(lower=0)
    if rules.start != "long_gaps" and ("time" in answers or rules.resolution in (None, DAY)):
        return answers.assign(time=clock).drop(columns="end", errors="ignore")
    student = get_values(answers["student"])
    end = fill_forward(clock, student)
    visible = answers["visible"].to_numpy()
    head = find_run_starts(match_previous(student)) + visible
    previous_end = np.where(visible > 0, end[head - 1], np.nan)
    start = previous_end + round_gaps(end[head] - previous_end, rules.min_visible_gap)
    start = np.where(visible > 0, start, end[head])
    if rules.start != "long_gaps" and "elapsed" in answers:
        exact_start = (clock - answers["elapsed"].to_numpy())[head]
        start = np.where(np.isnan(exact_start), start, np.fmax(exact_start, previous_end))
    return answers.assign(time=start, end=end)
