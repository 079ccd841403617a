"""The last check of a training log: copies of answers that no rule could merge."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from raykt.data.ingest.groups import (
    count_earlier,
    find_first_rows,
    get_clock,
    get_columns,
    get_question_role,
    get_values,
    mark_runs,
    match_previous,
    number_groups,
)
from raykt.errors import UserError, format_option

_MAX_CHANGE_RATIO = 0.15  # of the changes of result that independent answers would have


def _iter_repeat_patterns(
    answers: pd.DataFrame, first: np.ndarray, occurrence: np.ndarray, is_ordered: bool
) -> Iterator[np.ndarray]:
    """Yield masks of the second occurrences of a question, one for each way in which exports copy rows."""
    index = np.arange(len(answers))
    distance = np.where(occurrence == 1, index - first, -1 - index)
    is_adjacent = (distance == 1) & is_ordered
    yield is_adjacent
    yield mark_runs(match_previous(distance)) & (distance > 1)  # a block of rows, repeated later
    for key in get_columns(answers, "student", get_question_role(answers)):  # a join that doubles all rows of a key
        groups = key + np.int64(1)
        repeat_counts = np.bincount(groups, is_adjacent)
        yield is_adjacent & (repeat_counts >= np.maximum(5, 0.95 * np.bincount(groups, occurrence == 0)))[groups]
    clock = get_clock(answers)
    if clock is not None:
        yield (occurrence == 1) & (clock == clock[first])
        yield is_adjacent & np.isnan(clock)


def reject_unmerged_copies(answers: pd.DataFrame, name: str, is_ordered: bool, paths: list[str]) -> None:
    """Reject a log in which a repeated question nearly always has the result that it had the first time.

    Args:
        answers: Sorted and merged rows.
        name: Of the log, for the error message.
        is_ordered: Whether adjacent rows are adjacent answers. Sorting by result also puts equal results together.
        paths: The names of the files that `answers["file"]` indexes.

    Raises:
        UserError: The repeats are copies, and no column distinguishes them from retries.
    """
    correct = answers["correct"].to_numpy()
    question = number_groups(*get_columns(answers, "item", "skill"))
    group = number_groups(get_values(answers["student"]), question)
    first = find_first_rows([group], np.ones(len(answers), bool))
    is_changed = correct != correct[first]
    rate = (np.bincount(question, correct) / np.bincount(question))[question]
    for pattern in _iter_repeat_patterns(answers, first, count_earlier(group), is_ordered):
        expected = (2 * rate[pattern] * (1 - rate[pattern])).sum()
        actual = int(is_changed[pattern].sum())
        if pattern.sum() < 0.01 * len(answers) or expected < 10 or actual > _MAX_CHANGE_RATIO * expected:
            continue
        example = int((pattern & ~is_changed).argmax())
        files = sorted(set(answers["file"].to_numpy()[[first[example], example]])) if "file" in answers else []
        fix = "Remove the copies, or add a time or id column so that they can be merged."
        if len(files) == 2:
            fix = f"{paths[files[0]]} and {paths[files[1]]} hold the same answers: pass only one of them."
        raise UserError(
            f"{name} seems to hold copies of answers, which would leak results: {pattern.sum():,} rows repeat a "
            f"student's {get_question_role(answers)}, and {actual:,} of them change the result, where about "
            f"{expected:,.0f} would by chance.\n"
            f"{fix} If they are real retries, pass {format_option('keep_repeats', True)}."
        )
