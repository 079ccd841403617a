"""Every layout of one log gives the same answers, none of which sees a later one, or an error."""

import numpy as np
import pandas as pd
import pytest

from raykt import UserError
from tests.data.ingest.layouts import Layout, generate_answers
from tests.logs import read_data

CONTENT = ["student", "item", "skill", "correct"]


def index_by_content(answers):
    """Identify each answer by its content, and by how many equal answers of the student precede it."""
    content = answers[CONTENT].astype(str)
    return pd.MultiIndex.from_frame(content.assign(occurrence=content.groupby(CONTENT).cumcount()))


def assert_same_answers(actual, truth):
    expected = truth["position"].set_axis(index_by_content(truth.assign(skill=truth["skill"].str.join("~~"))))
    assert len(actual) == len(expected)
    position = expected.reindex(index_by_content(actual)).reset_index(drop=True)
    assert position.notna().all()
    latest_seen = position.groupby(actual["student"].cat.codes).cummax().to_numpy()
    first = np.arange(len(actual)) - actual.groupby("student").cumcount()
    sees_later = (actual["visible"] > 0) & (latest_seen[first + actual["visible"] - 1] > position)
    assert not sees_later.any()


def is_unambiguous(layout):
    """Return whether a column identifies the order and the copies, or the file is a single ascending export."""
    has_fine_clock = layout.clock in ("second", "millisecond", "epoch_ms") and not layout.has_missing_times
    is_simple = layout.files in ("one", "disjoint") and not layout.is_newest_first
    return is_simple or layout.key == "log_id" or (has_fine_clock and layout.key != "row_id")


@pytest.mark.parametrize("seed", range(100))
def test_random_layout_is_recovered_or_rejected(tmp_path, seed):
    layout = Layout.draw(np.random.default_rng(seed))
    # Without a clock or a key, only retries show the direction.
    truth = generate_answers(seed % 10, has_retries=seed % 3 > 0 or not (layout.clock or layout.key))
    try:
        actual = read_data(layout.write(truth, tmp_path / "log")).answers
    except UserError:
        assert not is_unambiguous(layout), layout
    else:
        assert_same_answers(actual, truth)


@pytest.mark.parametrize(
    "layout",
    [
        Layout(clock=None, skills="rows"),
        Layout(clock=None, files="cumulative"),
        Layout(clock=None, key="log_id", is_newest_first=True),
        Layout(clock="date", is_newest_first=True),
        Layout(clock="date", is_newest_first=True, is_interleaved=True, skills="rows", files="sliding"),
        Layout(clock="date", key="log_id", skills="sorted_rows"),
        Layout(clock="date", files="concatenated"),
        Layout(clock="minute", key="order"),
        Layout(clock="millisecond", skills="delayed_rows"),
        Layout(clock="second", skills="rows", has_missing_times=True),
    ],
    ids=str,
)
def test_recoverable_layout_keeps_whole_history(tmp_path, layout):
    truth = generate_answers(0)
    actual = read_data(layout.write(truth, tmp_path / "log")).answers
    assert_same_answers(actual, truth)
    assert (actual["visible"] == actual.groupby("student").cumcount()).all()
