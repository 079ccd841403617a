"""Logs that have a row for each skill of an answer.

Such rows always have equal results, and separate answers do not. That agreement is the evidence for every rule here.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from raykt.data.ingest.clock import MINUTE
from raykt.data.ingest.groups import (
    compute_gaps,
    count_earlier,
    count_merges,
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
from raykt.data.ingest.schema import ClockRules, Evidence, MergeRules, SkillWindow
from raykt.errors import UserError, format_option

_MAX_ROW_DELAY = 2.0  # seconds between two adjacent rows of one answer
_MAX_DISAGREEMENT = 0.02
_MIN_EXPECTED_DISAGREEMENTS = 7  # by chance; none at all then has a probability below 0.001
_WINDOW_NAMES = {"adjacent": "adjacent rows", "moment": "rows with one timestamp or order", "history": "rows"}


def _mark_close_rows(rows: pd.DataFrame, max_delay: float = _MAX_ROW_DELAY) -> np.ndarray:
    """Return whether a row follows the student's previous row by at most `max_delay` seconds, or by an unknown time."""
    clock = get_clock(rows)
    return match_previous_answer(rows) & (clock is None or ~(compute_gaps(rows, clock) > max_delay))


def _mark_varying_items(rows: pd.DataFrame) -> np.ndarray:
    """Return whether a row's skill differs from that of its item's first row."""
    item = get_values(rows["item"])
    skill = get_values(rows["skill"])
    first_skill = np.zeros(len(rows["item"].cat.categories) + 1, skill.dtype)
    first_skill[item[::-1]] = skill[::-1]
    return skill != first_skill[item]


def _number_windows(
    rows: pd.DataFrame, kind: SkillWindow, clock: ClockRules, split_by_result: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's window, within which the rows of an answer are sought, and whether it may share it."""
    content = ["item"] if "item" in rows else []
    if split_by_result:
        content.append("correct")
    timestamps = get_clock(rows)
    if kind == "adjacent":
        continues = _mark_close_rows(rows) & match_previous_answer(rows, *content)
        if "item" not in rows:
            continues &= timestamps is not None and ~np.isnan(compute_gaps(rows, timestamps))
        return find_run_starts(continues), mark_runs(continues)
    continues = match_previous_answer(rows)
    if kind == "moment":
        if timestamps is not None:
            continues &= ~(compute_gaps(rows, timestamps) > clock.tolerance)
        if ("order" in rows and "item" not in rows) or timestamps is None:
            continues &= "order" in rows and match_previous_answer(rows, "order")
    candidates = mark_runs(continues)
    if "item" in rows:
        item = get_values(rows["item"])
        candidates &= (item >= 0) & np.isin(item, item[_mark_varying_items(rows)])
    return find_first_rows([find_run_starts(continues), *get_columns(rows, *content)], candidates), candidates


def pair_skill_rows(rows: pd.DataFrame, window: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return each row's first row of the same answer. In a window, the k-th rows of all skills are one answer."""
    skill = get_values(rows["skill"])
    candidates = candidates & (skill >= 0)
    attempt = np.zeros(len(rows), int)
    attempt[candidates] = count_earlier(number_groups(window[candidates], skill[candidates]))
    return find_first_rows([window, attempt], candidates)


def check_repeats_common(rows: pd.DataFrame, repeat_count: int) -> bool:
    """Return whether items with several skills repeat as a rule, as they do with a row per skill."""
    return bool(repeat_count > 0.05 * _mark_varying_items(rows).sum())


def _count_disagreements(rows: pd.DataFrame, kind: SkillWindow, clock: ClockRules) -> tuple[int, int]:
    """Count the pairs of rows that the window would join whatever their results, and those whose results differ."""
    window, candidates = _number_windows(rows, kind, clock, split_by_result=False)
    first = pair_skill_rows(rows, window, candidates)
    if kind != "adjacent":  # sorting may have changed the order of retries, so they are no evidence
        has_retries = np.bincount(window, candidates & (first != window))[window] > 0
        first = np.where(has_retries, np.arange(len(rows)), first)
    correct = rows["correct"].to_numpy()
    return count_merges(first), int((correct != correct[first]).sum())


def infer_skill_window(
    rows: pd.DataFrame, rules: MergeRules, clock: ClockRules, is_chronological: bool, evidence: Evidence
) -> MergeRules:
    """Infer `skill_window` and `bundle_skill_rows`.

    Args:
        rows: Sorted rows.
        rules: The rules so far.
        clock: With `resolution` and `tolerance` set.
        is_chronological: Whether the format guarantees that the rows of an answer are adjacent.
        evidence: Receives the reasons.

    Returns:
        The updated rules.
    """
    if "skill" not in rows or ("item" in rows and not _mark_varying_items(rows).any()):
        return rules
    kinds: list[SkillWindow] = ["adjacent", "moment", "history"]
    if "item" not in rows:
        kinds = kinds[:2] if clock.resolution is not None and clock.resolution < MINUTE else ["moment"]
    elif is_chronological:
        kinds = ["adjacent"]
    rate = rows["correct"].mean()
    rules = replace(rules, skill_window=None)
    best_count = 0
    for kind in kinds:
        pair_count, disagreement_count = _count_disagreements(rows, kind, clock)
        is_common = kind == "adjacent" and "item" in rows and check_repeats_common(rows, pair_count)
        is_significant = pair_count * 2 * rate * (1 - rate) >= _MIN_EXPECTED_DISAGREEMENTS
        agreement = f"{pair_count - disagreement_count:,} of {pair_count:,} such pairs have equal results"
        if disagreement_count > _MAX_DISAGREEMENT * pair_count:
            if is_common and not is_chronological:
                rules = replace(rules, bundle_skill_rows=True)
                evidence["skill rows"] = f"adjacent rows of one item with different skills are a bundle: {agreement}"
        elif is_common or is_significant:
            merge_count = count_merges(pair_skill_rows(rows, *_number_windows(rows, kind, clock, split_by_result=True)))
            if merge_count > best_count:  # a wider window must find more
                best_count = merge_count
                rules = replace(rules, skill_window=kind, bundle_skill_rows=False)
                evidence["skill rows"] = f"{_WINDOW_NAMES[kind]} that differ only in skill are one answer: {agreement}"
    return rules


def merge_skill_rows(rows: pd.DataFrame, rules: MergeRules, clock: ClockRules) -> pd.DataFrame:
    """Merge the sorted rows that `rules.skill_window` identifies as one answer."""
    if rules.skill_window is None or "skill" not in rows or ("item" not in rows and rules.skill_window == "history"):
        return rows
    return merge_rows(
        rows, pair_skill_rows(rows, *_number_windows(rows, rules.skill_window, clock, split_by_result=True))
    )


def _mark_skill_changes(rows: pd.DataFrame) -> np.ndarray:
    skill = get_values(rows["skill"])
    is_close = _mark_close_rows(rows, _MAX_ROW_DELAY if "item" in rows else MINUTE)
    return is_close & ~match_previous(skill) & (skill >= 0) & (np.roll(skill, 1) >= 0)


def _number_skill_pairs(rows: pd.DataFrame) -> np.ndarray:
    skill = get_values(rows["skill"]).astype(np.int64)
    return np.roll(skill, 1) * len(rows["skill"].cat.categories) + skill


def mark_skill_pairs(rows: pd.DataFrame, rules: MergeRules) -> np.ndarray:
    """Return whether a row and the previous row hold two skills of one answer, whatever their results."""
    if "skill" not in rows or not (rules.skill_pairs or rules.bundle_skill_rows):
        return np.zeros(len(rows), bool)
    if rules.bundle_skill_rows:
        return _mark_skill_changes(rows) & ("item" in rows and match_previous_answer(rows, "item"))
    names = rows["skill"].cat.categories
    first, second = (names.get_indexer(list(skills)) for skills in zip(*rules.skill_pairs, strict=True))
    pairs = (first * len(names) + second)[(first >= 0) & (second >= 0)]
    return _mark_skill_changes(rows) & np.isin(_number_skill_pairs(rows), pairs)


def merge_skill_pairs(rows: pd.DataFrame, rules: MergeRules) -> pd.DataFrame:
    """Merge the adjacent rows that form one of `rules.skill_pairs`, if the rules say that they are one answer."""
    if rules.skill_pair_action != "merge":
        return rows
    return merge_rows(rows, find_run_starts(mark_skill_pairs(rows, rules) & match_previous_answer(rows, "correct")))


def infer_skill_pairs(
    rows: pd.DataFrame, rules: MergeRules, is_bundled: np.ndarray, name: str, evidence: Evidence
) -> MergeRules:
    """Find the skills that follow each other with equal results, in a log without items.

    Args:
        rows: Sorted and merged rows.
        rules: The rules so far.
        is_bundled: Whether a row is already in the previous row's bundle.
        name: Of the log, for the error message.
        evidence: Receives the reasons.

    Returns:
        The rules with `skill_pairs` and `skill_pair_action`.

    Raises:
        UserError: Adjacent rows agree far more than chance allows, but not in recurring pairs of skills.
    """
    if "item" in rows:
        return rules
    is_change = _mark_skill_changes(rows) & ~is_bundled
    if not is_change.any():
        return rules
    correct = rows["correct"].to_numpy()
    student = get_values(rows["student"])
    # Rows that are four apart show how often one student's separate answers differ.
    distant_disagreements = (correct[4:] != correct[:-4])[student[4:] == student[:-4]]
    if not distant_disagreements.any():
        return rules
    pair, pair_codes = pd.factorize(_number_skill_pairs(rows)[is_change])
    sizes = np.bincount(pair)
    is_different = ~match_previous(correct)[is_change]
    actual = np.bincount(pair, is_different)
    first_rate = np.bincount(pair, np.roll(correct, 1)[is_change]) / sizes
    second_rate = np.bincount(pair, correct[is_change]) / sizes
    dependence = min(distant_disagreements.mean() / (2 * correct.mean() * (1 - correct.mean())), 1)
    expected = dependence * sizes * (first_rate + second_rate - 2 * first_rate * second_rate)
    is_pair = (actual <= 0.3 * expected) & (expected - actual >= 3 * np.sqrt(expected)) & (expected > 0)
    if sizes[is_pair].sum() < 0.03 * len(rows):
        is_pair[:] = False
    else:  # the log has a row per skill, so rarer pairs need less evidence
        is_pair |= (actual == 0) & (expected >= 2)
    is_remaining = ~is_pair[pair] & _mark_close_rows(rows)[is_change]
    remaining_actual = int(is_different[is_remaining].sum())
    remaining_expected = is_remaining.sum() * distant_disagreements.mean()
    if remaining_actual < min(0.75 * remaining_expected, remaining_expected - 4 * np.sqrt(remaining_expected)):
        raise UserError(
            f"{name} seems to have a row for each skill of an answer: adjacent rows with different skills differ in "
            f"result {remaining_actual:,} times, where separate answers would about {remaining_expected:,.0f} times.\n"
            "Add an item, id or time column so that they can be merged. "
            f"If they are separate, pass {format_option('keep_repeats', True)}."
        )
    if not is_pair.any():
        return rules
    names = rows["skill"].cat.categories
    first, second = (names[codes] for codes in np.divmod(pair_codes[is_pair], len(names)))
    pairs = tuple(sorted(zip(first, second, strict=True)))
    is_exact = not actual[is_pair].any()
    evidence["skill pairs"] = (
        f'{len(pairs):,} pairs of adjacent skills, such as "{pairs[0][0]}" and "{pairs[0][1]}", are '
        f"{'one answer' if is_exact else 'a bundle'}: their results differ in {actual[is_pair].sum():,.0f} of "
        f"{sizes[is_pair].sum():,} cases"
    )
    return replace(rules, skill_pairs=pairs, skill_pair_action="merge" if is_exact else "bundle")
