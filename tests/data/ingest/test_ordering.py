"""One row per real answer, in order, and what each may see."""

import pandas as pd
import pytest

from tests.logs import make_log, read_data


def read_rows(columns, *rows):
    return read_data(pd.DataFrame(rows, columns=columns.split()).assign(student="a"))


def test_skill_rows_form_one_answer():
    log = read_rows("item skill correct time", ("x", "p", 1, 101), ("x", "q", 1, 101), ("y", "p", 0, 132))
    assert (log.answers["skill"].tolist(), log.merged_count) == (["p~~q", "p"], 1)


def test_duplicates_merge_by_id_or_timestamp():
    assert read_rows("item correct log_id", ("x", 1, 1), ("y", 0, 2), ("x", 1, 1)).merged_count == 1
    assert read_rows("item correct time", ("x", 1, 101), ("y", 0, 132), ("x", 1, 101)).merged_count == 1


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("note", ["", "", ""]),
        ("time", [5, 5, 5]),
        ("time", ["2024-01-30", "2024-01-30", "2024-01-31"]),
        ("log_id", [1, 2, 3]),
    ],
)
def test_identical_retries_are_retained(column, values):
    log = read_rows(f"item skill correct {column}", *(("x", "p", 0, value) for value in values))
    assert log.answers["visible"].tolist() == [0, 1, 2]


def test_ties_keep_file_order():
    log = read_rows("item correct date", ("c", 1, "2024-01-31"), ("b", 1, "2024-01-30"), ("a", 1, "2024-01-30"))
    assert log.answers["item"].tolist() == ["b", "a", "c"]


def test_bundled_answers_do_not_see_each_other():
    by_clock = read_rows("item correct time", ("w", 1, 7), ("x", 1, 101), ("y", 0, 101), ("z", 0, 132))
    by_name = read_rows("item correct bundle", ("w", 1, None), ("x", 1, "quiz"), ("y", 0, "quiz"), ("z", 0, None))
    assert by_clock.answers["visible"].tolist() == by_name.answers["visible"].tolist() == [0, 1, 1, 3]


def test_end_timestamps_become_start_times():
    log = make_log()
    ends = log.groupby("student")["elapsed"].cumsum() + 2 * log.groupby("student").cumcount() + 1000
    answers = read_data(log.assign(time=ends)).answers.sort_values("row")
    assert answers["time"].tolist() == (ends - log["elapsed"]).tolist()
