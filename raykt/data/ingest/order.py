"""The order of a student's answers where the clock does not decide it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from raykt.data.ingest.clock import MINUTE, format_duration
from raykt.data.ingest.groups import (
    CLOCK_ROLES,
    compute_gaps,
    get_clock,
    get_columns,
    get_question_role,
    get_values,
    match_previous,
    match_previous_answer,
    sort_by_keys,
)
from raykt.data.ingest.options import ROW_ORDERS
from raykt.data.ingest.schema import ClockRules, Direction, Evidence, OrderRules
from raykt.data.parsing.timestamps import DAY
from raykt.errors import UserError, format_option

_ROW_ORDER_NAMES = {direction: name for name, direction in ROW_ORDERS.items()}
_MIN_STEPS = 3


def _format_row_order_fix() -> str:
    choices = " or ".join(format_option("row_order", name) for name in ROW_ORDERS)
    return f"Specify the order of the rows with {choices}."


def _get_sort_key(rows: pd.DataFrame, role: str) -> np.ndarray:
    if role == "order":
        return rows["order"].to_numpy()
    names = rows["id"].cat.categories.to_series()
    numbers = names.where(names.str.fullmatch(r"[0-9]+")).astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return np.append(numbers, np.nan)[get_values(rows["id"])]


def sort_rows(rows: pd.DataFrame, rules: OrderRules) -> pd.DataFrame:
    """Sort rows, given in input order for each student, by student, clock, `rules.key`, file and row direction."""
    if rules.row_direction == "descending":
        rows = rows[::-1]
    clock = get_clock(rows)
    has_missing_times = clock is not None and bool(np.isnan(clock).any())
    tie_breakers = []
    if rules.key in rows:
        tie_breakers.append(_get_sort_key(rows, rules.key) * (-1 if rules.key_direction == "descending" else 1))
    if clock is not None and "file" in rows and (rules.ties == "sequence" or has_missing_times):
        # File names need not sort by date, so the file with the student's earlier rows comes first.
        by_file = pd.Series(clock).groupby(get_columns(rows, "student", "file"))
        tie_breakers.append((by_file.transform("min") + by_file.transform("max")).fillna(-np.inf).to_numpy())
    if not has_missing_times:
        return sort_by_keys(rows, get_columns(rows, *CLOCK_ROLES) + tie_breakers)
    # A row without a timestamp stays next to its earlier neighbor in the order of the tie-breakers.
    rows = sort_by_keys(rows, tie_breakers)
    clocks = get_columns(rows, *CLOCK_ROLES)
    by_student = pd.Series(clocks[0]).groupby(get_values(rows["student"]))
    filled = np.fmin(by_student.ffill().fillna(-np.inf), by_student.bfill()).to_numpy()
    return sort_by_keys(rows, [filled, *clocks[1:]])


def _get_majority(rise_count: int, fall_count: int, min_share: float, min_count: int) -> Direction | None:
    required_count = max(min_count, min_share * (rise_count + fall_count))
    if rise_count >= required_count:
        return "ascending"
    return "descending" if fall_count >= required_count else None


def _count_clock_steps(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Count the rises and the falls of the clock, for each student and file."""
    clock = get_clock(rows)
    if clock is None:
        return np.zeros(0, int), np.zeros(0, int)
    is_known = ~np.isnan(clock)
    continues = match_previous(*(key[is_known] for key in get_columns(rows, "student", "file")))
    steps = np.where(continues, np.diff(clock[is_known], prepend=np.nan), 0)
    history = np.cumsum(~continues)
    return np.bincount(history, steps > 0).astype(int), np.bincount(history, steps < 0).astype(int)


def infer_clock_direction(rows: pd.DataFrame, min_count: int = _MIN_STEPS) -> Direction | None:
    """Return the direction of the timestamps in `rows`, which is sorted by student and otherwise in input order."""
    rises, falls = _count_clock_steps(rows)
    return _get_majority(int(rises.sum()), int(falls.sum()), 0.7, min_count)


def _compare_with_clock(rows: pd.DataFrame, key: np.ndarray) -> tuple[int, int]:
    """Count the ticks whose keys all exceed those of the student's previous tick, and those whose keys are all less."""
    clock = get_clock(rows)
    if clock is None:
        return 0, 0
    ticks = pd.Series(key).groupby([get_values(rows["student"]), clock]).agg(["min", "max"])
    continues = match_previous(ticks.index.get_level_values(0).to_numpy())
    previous = ticks.shift()
    is_rise = continues & (ticks["min"] > previous["max"])
    is_fall = continues & (ticks["max"] < previous["min"])
    return int(is_rise.sum()), int(is_fall.sum())


def _mark_ties(rows: pd.DataFrame, key: str | None) -> np.ndarray:
    """Return whether a sorted row equals the previous one in student, clock and `key`."""
    return match_previous(*get_columns(rows, "student", *CLOCK_ROLES, *([key] if key else [])))


def _count_result_changes(rows: pd.DataFrame, pairs: np.ndarray) -> tuple[int, int]:
    """Count the `pairs` of adjacent rows that go from wrong to right, and from right to wrong."""
    changes = np.diff(rows["correct"].to_numpy(), prepend=0)[pairs]
    return int((changes > 0).sum()), int((changes < 0).sum())


def _count_retries(rows: pd.DataFrame, key: str | None) -> tuple[int, int]:
    return _count_result_changes(rows, _mark_ties(rows, key) & match_previous_answer(rows, get_question_role(rows)))


def _get_retry_direction(forward_count: int, backward_count: int) -> Direction | None:
    """Retries follow wrong answers, so in the true order a result changes from wrong to right."""
    return _get_majority(forward_count, backward_count, 0.75, 20)


def _find_id_evidence(rows: pd.DataFrame, rules: OrderRules) -> str | None:
    """Return why the answer ids count upwards in time, or None if they do not."""
    ids = _get_sort_key(rows, "id")
    if np.isnan(ids).mean() > 0.01:
        return None
    rise_count, fall_count = _compare_with_clock(rows, ids)
    if rise_count + fall_count >= _MIN_STEPS:
        ticks = pd.DataFrame({"student": get_values(rows["student"]), "clock": get_clock(rows)}).dropna()
        tick_count = len(ticks.drop_duplicates()) - ticks["student"].nunique()
        return f"it rises at {rise_count:,} of {tick_count:,} clock steps" if rise_count >= 0.9 * tick_count else None
    # A file that is sorted by skill or item keeps its original order within each.
    steps = pd.Series(ids).groupby(get_columns(rows, "student", "file", "skill" if "skill" in rows else "item")).diff()
    if _get_majority(int((steps > 0).sum()), int((steps < 0).sum()), 0.95, 10):
        return "it is monotonic in the file"
    retry_counts = _count_retries(sort_rows(rows, replace(rules, key="id")), None)
    return "retries follow wrong answers in its order" if _get_retry_direction(*retry_counts) == "ascending" else None


def _find_coarse_clock_evidence(rows: pd.DataFrame, rules: OrderRules, resolution: float) -> str | None:
    """Return why `order` separates equal timestamps, which come from rounding and not from quizzes, or None."""
    if "order" not in rows or resolution < MINUTE:
        return None
    rows = sort_rows(rows, rules)
    gaps = compute_gaps(rows, get_columns(rows, *CLOCK_ROLES)[0])
    is_tied = gaps == 0
    is_ordered = is_tied & (np.diff(rows["order"].to_numpy(), prepend=np.nan) != 0)
    next_tick_count = int((gaps == resolution).sum())
    if not is_ordered.any() or next_tick_count < max(_MIN_STEPS, 0.25 * (gaps > 0).sum()):
        return None
    tick = np.cumsum(~is_tied) - 1
    sizes = np.bincount(tick, ~is_tied | is_ordered).astype(int)
    has_retries = "item" in rows and (is_ordered & match_previous(*get_columns(rows, "item", "skill"))).any()
    if np.bincount(sizes).max() > 0.8 * len(sizes) and not has_retries:  # quizzes of one length
        return None
    return f"the clock is rounded: {next_tick_count:,} gaps are exactly {format_duration(resolution)}"


def infer_order(
    rows: pd.DataFrame,
    rules: OrderRules,
    clock: ClockRules,
    row_order: str | None,
    can_use_id: bool,
    name: str,
    evidence: Evidence,
) -> OrderRules:
    """Infer the tie-breaking key, the directions and whether ties are bundles.

    Args:
        rows: Sorted by student, and otherwise in input order.
        rules: With `clock_direction` set.
        clock: With `resolution` set.
        row_order: The user's statement, a key of `ROW_ORDERS`.
        can_use_id: Whether `id` identifies answers.
        name: Of the log, for error messages.
        evidence: Receives the reasons.

    Returns:
        The updated rules.

    Raises:
        UserError: The retries run backwards, and nothing else shows that the rows are newest first.
    """
    rules = replace(rules, row_direction=ROW_ORDERS[row_order] if row_order else rules.clock_direction or "ascending")
    if row_order:
        evidence["row order"] = f"{row_order}: stated"
    elif rules.clock_direction:
        rise_count, fall_count = (int(counts.sum()) for counts in _count_clock_steps(rows))
        reason = f"the clock rises {rise_count:,} times and falls {fall_count:,} times"
        evidence["row order"] = f"{_ROW_ORDER_NAMES[rules.row_direction]}: {reason}"
    if "order" in rows and _get_majority(*_compare_with_clock(rows, rows["order"].to_numpy()), 0.9, 3) == "descending":
        rules = replace(rules, key_direction="descending")
        evidence["order column"] = "read backwards: it falls as the clock rises"
    timestamps = get_clock(rows)
    is_fine = clock.resolution is not None and clock.resolution < DAY
    if is_fine:
        rounding = _find_coarse_clock_evidence(rows, rules, clock.resolution or 0)
        evidence["equal times"] = f"in the order column's order: {rounding}" if rounding else "one bundle"
        rules = replace(rules, ties="sequence" if rounding else "bundle")
    if "order" in rows or (is_fine and timestamps is not None and not np.isnan(timestamps).any()):
        return rules
    id_evidence = _find_id_evidence(rows, rules) if can_use_id and not row_order else None
    if id_evidence:
        evidence["missing times" if is_fine else "equal times"] = f"in the order of id: {id_evidence}"
        return replace(rules, key="id")
    if is_fine:
        return rules
    forward_count, backward_count = _count_retries(sort_rows(rows, rules), None)
    if row_order or _get_retry_direction(forward_count, backward_count) != "descending":
        return rules
    if rules.row_direction == "descending":  # a stable sort by date, descending
        reason = f"{backward_count:,} retries go from wrong to right, {forward_count:,} from right to wrong"
        evidence["row order"] = f"dates are newest-first, but the rows of a date are oldest-first: {reason}"
        return replace(rules, row_direction="ascending")
    raise UserError(
        f"{name} looks newest-first: a repeated question goes from right to wrong {backward_count:,} times, and from "
        f"wrong to right {forward_count:,} times.\n{_format_row_order_fix()}"
    )


def _find_disorder(rows: pd.DataFrame, answers: pd.DataFrame, ties: np.ndarray, rules: OrderRules) -> str | None:
    """Return why the input's order within `ties` is not the order of answering, or None."""
    rises, falls = _count_clock_steps(rows)
    minority_count, majority_count = sorted(
        [int(((rises > 0) & (falls == 0)).sum()), int(((falls > 0) & (rises == 0)).sum())]
    )
    is_mixed = minority_count >= max(_MIN_STEPS, 0.05 * majority_count)
    if is_mixed or (rules.clock_direction is None and min(rises.sum(), falls.sum()) >= _MIN_STEPS):
        return "the timestamps run in both directions"
    tick = np.cumsum(~ties)
    in_input_order = tick[np.lexsort([answers["row"].to_numpy(), get_values(answers["student"])])]
    run_counts = np.bincount(in_input_order[~match_previous(in_input_order)])
    split_count = int((run_counts > 1).sum())
    if split_count >= max(_MIN_STEPS, 0.3 * (np.bincount(tick) > 1).sum()):
        return f"the rows of {split_count:,} dates are not adjacent in the input"
    return None


def verify_tie_order(
    rows: pd.DataFrame, answers: pd.DataFrame, rules: OrderRules, clock: ClockRules, name: str, evidence: Evidence
) -> OrderRules:
    """Turn ties into bundles if the input is sorted by something other than time.

    Args:
        rows: Sorted by student, and otherwise in input order.
        answers: The same rows, sorted and merged.
        rules: The inferred order.
        clock: With `resolution` set.
        name: Of the log, for error messages.
        evidence: Receives the reason.

    Returns:
        The updated rules.

    Raises:
        UserError: The rows are sorted by result, and there is no clock.
    """
    ties = _mark_ties(answers, rules.key)
    timestamps = get_clock(answers)
    if timestamps is not None and rules.ties == "bundle":
        ties &= np.isnan(timestamps)
    if not ties.any():
        return rules
    has_clock = timestamps is not None and clock.resolution is not None
    changes = _count_result_changes(answers, ties & ~match_previous_answer(answers, get_question_role(answers)))
    disorder = "the rows are sorted by result" if _get_majority(*changes, 0.98, 20) else None
    if disorder and not has_clock and "order" not in answers:
        raise UserError(
            f"{name}: {disorder}, which leaks the results, and no column holds the order of answering.\n"
            "Export the rows in their original order, or specify that column with "
            f"{format_option('columns', {'order': 'NAME'})}."
        )
    if not has_clock:
        return rules
    disorder = disorder or _find_disorder(rows, answers, ties, rules)
    if disorder:
        topic = "missing times" if rules.ties == "bundle" else "equal times"
        evidence[topic] = f"one bundle, since their order is unknown: {disorder}"
        return replace(rules, ties="bundle", missing_times="bundle")
    evidence.setdefault("equal times", "in the order of the rows")
    return rules


def validate_direction(rows: pd.DataFrame, rules: OrderRules, name: str) -> None:
    """Check that new data whose row order matters runs in the direction of the training log.

    Args:
        rows: Sorted by student, and otherwise in input order.
        rules: The stored rules.
        name: Of the data, for the error message.

    Raises:
        UserError: Its timestamps run in the opposite direction.
    """
    if rules.ties == "bundle" or rules.key in rows or get_clock(rows) is None:
        return
    expected = rules.clock_direction or rules.row_direction
    actual = infer_clock_direction(rows, 1 if rules.clock_direction else _MIN_STEPS)
    if actual not in (None, expected) and _mark_ties(rows, None).any():
        raise UserError(
            f"{name} is {_ROW_ORDER_NAMES[actual]}, but the training log was {_ROW_ORDER_NAMES[expected]}, so the "
            f"order of rows with equal timestamps is ambiguous.\n{_format_row_order_fix()}"
        )
