"""Any file is either read correctly or rejected with a `UserError`."""

import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raykt import UserError
from tests.logs import make_log, read_data

pytestmark = pytest.mark.slow

IDS = st.text("ab01 é,;\"|\t\n='", min_size=1, max_size=5).filter(lambda text: text == text.strip())
ROWS = st.lists(st.tuples(IDS, IDS, st.integers(0, 1)), min_size=1, max_size=12)
STUDENTS = st.lists(
    st.lists(st.tuples(st.integers(2, 9), st.integers(0, 1)), min_size=2, max_size=6), min_size=1, max_size=5
)
EDITS = st.lists(
    st.tuples(
        st.integers(0, 999),
        st.integers(0, 4),
        st.sampled_from([b"", b",", b"\n", b"\r", b"1", b"-", b'"', b"\xff", b"\0", b"9" * 30, b";", b":"]),
    ),
    min_size=1,
    max_size=4,
)


def format_sequence_file(students):
    return "".join(
        f"{len(rows)}\n" + "".join(",".join(map(str, line)) + "\n" for line in zip(*rows, strict=True))
        for rows in students
    )


def assert_read_or_rejected(path, content, edits):
    for offset, length, replacement in edits:
        offset %= len(content) + 1
        content = content[:offset] + replacement + content[offset + length :]
    path.write_bytes(content)
    try:
        log = read_data(path)
    except UserError as error:
        assert path.name in str(error)
    else:
        assert log.row_count == len(log.answers) + log.merged_count + sum(log.dropped_counts.values())
        assert set(log.answers["correct"]) <= {0, 1}


@given(rows=ROWS, separator=st.sampled_from(",;\t|"), end=st.sampled_from(["\n", "\r\n"]))
def test_table_round_trips(tmp_path, rows, separator, end):
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator=end).writerows([("student", "item", "correct"), *rows])
    answers = read_data(tmp_path / "a.csv").answers.sort_values("row")
    assert list(answers[["student", "item", "correct"]].itertuples(index=False, name=None)) == rows


@given(seed=st.integers(0, 99), copies=st.integers(0, 20))
def test_timed_rows_ignore_order_and_copies(seed, copies):
    log = make_log(students=4, steps=5, seed=seed)
    shuffled = pd.concat([log, log.sample(copies, replace=True, random_state=seed)]).sample(frac=1, random_state=seed)
    pd.testing.assert_frame_equal(*(read_data(frame).answers.drop(columns="row") for frame in (log, shuffled)))


@given(students=STUDENTS)
def test_sequence_file_round_trips(tmp_path, students):
    (tmp_path / "a.csv").write_text(format_sequence_file(students))
    answers = read_data(tmp_path / "a.csv").answers.sort_values("row")
    assert list(zip(map(int, answers["skill"]), answers["correct"], strict=True)) == [
        row for rows in students for row in rows
    ]


@settings(max_examples=300)
@given(students=STUDENTS, edits=EDITS)
def test_fuzzed_sequence_file_is_read_or_rejected(tmp_path, students, edits):
    assert_read_or_rejected(tmp_path / "a.csv", format_sequence_file(students).encode(), edits)


@settings(max_examples=150)
@given(edits=EDITS)
def test_fuzzed_table_is_read_or_rejected(tmp_path, edits):
    log = make_log(students=2, steps=3).assign(time=lambda log: pd.to_datetime(log["time"], unit="s"))
    assert_read_or_rejected(tmp_path / "a.csv", log.to_csv(index=False).encode(), edits)
