"""A stored schema makes a student's answers and predictions independent of all other and all later rows."""

import json

import numpy as np
import pandas as pd
import pytest

import raykt
from raykt import UserError
from raykt.data.ingest.log import read_log
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.schema import LogSchema
from tests.data.ingest.layouts import EPOCH, Layout, generate_answers
from tests.logs import read_data

TRUTH = generate_answers(0)


def train_model(data, **options):
    return raykt.train(data, settings={"epochs": 1}, progress=False, **options)


def draw_prefixes(rng):
    """Return the answers of up to three students, each cut at a random position."""
    students = rng.choice(TRUTH["student"].unique(), rng.integers(1, 4), replace=False)
    lengths = pd.Series(rng.integers(1, 40, len(students)), students)
    return TRUTH[TRUTH["position"] < TRUTH["student"].map(lengths)]


def get_model_inputs(answers):
    keys = answers.astype({"student": str, "item": str, "skill": str}).drop(columns="row")
    return keys.set_index(["student", keys.groupby("student").cumcount()])


@pytest.mark.parametrize("seed", range(30))
def test_prefixes_read_as_in_whole_log(tmp_path, seed):
    rng = np.random.default_rng(seed)
    layout = Layout.draw(rng)
    if layout.skills in ("sorted_rows", "stacked_rows"):  # a prefix of the answers is no prefix of such a file
        layout = Layout(**vars(layout) | {"skills": "rows"})
    try:
        full_log = read_data(layout.write(TRUTH, tmp_path / "whole"))
    except UserError:
        layout = Layout(**vars(layout) | {"files": "one", "is_newest_first": False})
        full_log = read_data(layout.write(TRUTH, tmp_path / "simple"))
    schema = LogSchema.from_json(json.loads(json.dumps(full_log.schema.to_json())))
    assert schema == full_log.schema
    for number in range(3):
        directory = layout.write(draw_prefixes(rng), tmp_path / str(number))
        actual = get_model_inputs(read_log(directory, schema=schema).answers)
        expected = get_model_inputs(full_log.answers).loc[actual.index].dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(actual, expected, obj=str(layout))


@pytest.mark.parametrize(
    "layout",
    [
        Layout(clock="date", is_newest_first=True, skills="rows"),
        Layout(clock="minute", key="order"),
        Layout(clock="epoch_ms", skills="delayed_rows"),
        Layout(clock="second", clock_name="start_time", has_elapsed=True),
        Layout(clock="second", clock_name="submitted_at", has_elapsed=True),
    ],
    ids=["date", "minute", "unknown", "start", "end"],
)
def test_prefixes_get_same_predictions(tmp_path, layout):
    rng = np.random.default_rng(0)
    log = layout.build_exports(TRUTH)[0]
    train_model(log, out=tmp_path / "model")
    model = raykt.load(tmp_path / "model")
    expected = model.predict(log)["p_correct"]
    answer_index = TRUTH.index.repeat(1 if layout.skills == "joined" else TRUTH["skill"].str.len())
    for _ in range(5):
        in_prefix = np.flatnonzero(answer_index.isin(draw_prefixes(rng).index))
        actual = model.predict(log[log.index.isin(in_prefix)])["p_correct"]
        np.testing.assert_allclose(actual, expected[actual.index], atol=1e-5)


def build_riiid_log():
    milliseconds = (1000 * (TRUTH["end"] - EPOCH)).astype(int)
    columns = {
        "timestamp": milliseconds,
        "user_id": TRUTH["student"],
        "content_id": TRUTH["item"],
        "content_type_id": 0,
        "task_container_id": TRUTH["position"],
        "answered_correctly": TRUTH["correct"],
        "prior_question_elapsed_time": 1000 * TRUTH.groupby("student")["elapsed"].shift(),
    }
    return pd.DataFrame(columns), milliseconds - 1000 * TRUTH["elapsed"]


def build_table_log(clock_name, has_elapsed):
    log = Layout("millisecond", clock_name, has_elapsed=has_elapsed).build_exports(TRUTH)[0]
    return log, pd.to_datetime(TRUTH["end"] - TRUTH["elapsed"], unit="s")


@pytest.mark.parametrize(
    ("log", "starts"),
    [
        build_table_log("start_time", False),
        build_table_log("submitted_at", True),
        build_table_log("timestamp", False),
        build_riiid_log(),
    ],
    ids=["start", "end", "unknown", "riiid"],
)
def test_predict_next_equals_predict(log, starts):
    model = train_model(log)
    expected = model.predict(log)["p_correct"]
    for row in range(1, (TRUTH["student"] == "p0").sum(), 2):
        actual = model.predict_next(log[:row], [TRUTH["item"][row]], at=starts[row])
        assert actual.iloc[0] == pytest.approx(expected[row], abs=1e-5), row


def test_date_order_and_time_unit_are_stored():
    log = pd.DataFrame({"student": "a", "item": ["x", "y", "z"], "correct": [1, 0, 1]})
    schema = read_data(log.assign(date=["01/02/2024", "03/02/2024", "02/13/2024"])).schema
    answers = read_log(log[:2].assign(date=["01/02/2024", "03/02/2024"]), schema=schema).answers
    assert np.diff(answers["time"]).tolist() == [60 * 86_400]
    schema = read_data(log.assign(start=[30_000, 30_040, 90_000])).schema
    assert read_log(log[:2].assign(start=[30_000, 30_040]), schema=schema).answers["time"].tolist() == [30_000, 30_040]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("elapsed", ["1,500", "2,25"], 1.5),
        ("elapsed", ["1.500", "2,25"], 1500),
        ("elapsed", ["1,500", "2,250.5"], 1500),
        ("elapsed_ms", ["1.500", "2.25"], 0.0015),
        ("elapsed_ms", ["1,500", "2,25"], 0.0015),
        ("elapsed_ms", ["1.500", "850"], 1.5),
        ("start", ["1,500", "20,25"], 1.5),
    ],
)
def test_decimal_mark_is_stored(name, cells, expected):
    log = pd.DataFrame({"student": "a", "item": ["x", "y"], "correct": 1, name: cells})
    full_log = read_data(log)
    schema = LogSchema.from_json(json.loads(json.dumps(full_log.schema.to_json())))
    role = "time" if name == "start" else "elapsed"
    actual = read_log(log[:1], schema=schema).answers[role][0]
    assert actual == full_log.answers[role][0]
    assert actual == pytest.approx(expected * (schema.clock.elapsed_unit if name == "elapsed" else 1))


def test_decimal_mark_yields_to_contradicting_cells():
    log = pd.DataFrame({"student": "a", "item": ["x", "y"], "score": ["0,750", "1,5"]})
    schema = read_data(log, threshold=2).schema
    assert read_log(log.assign(score=["1.500", "1,500"]), schema=schema).answers["correct"].tolist() == [1, 0]
    assert read_log(log.assign(score=["1.500", "2.5"]), schema=schema).answers["correct"].tolist() == [0, 1]
    assert schema.decimal_marks == {"score": "comma"}


def test_opposite_direction_needs_row_order():
    schema = read_data(Layout(clock="date").build_exports(TRUTH)[0]).schema
    newest_first = Layout(clock="date", is_newest_first=True).build_exports(TRUTH)[0]
    with pytest.raises(UserError, match=r"(?s)is newest-first, but the training log.*row_order"):
        read_log(newest_first, schema=schema)
    answers = read_log(newest_first, ReadOptions(row_order="newest-first"), schema).answers
    assert answers.sort_values("row", ascending=False)["visible"].tolist() == TRUTH["position"].tolist()


def test_new_overlapping_files_are_merged(tmp_path):
    schema = read_data(Layout(clock="date").build_exports(TRUTH)[0]).schema
    directory = Layout(clock="date", files="sliding").write(TRUTH, tmp_path / "log")
    assert len(read_log(directory, schema=schema).answers) == len(TRUTH)


def test_format1_schema_keeps_its_rules():
    """Format 1 shows short gaps of any `time`, and starts an answer of an `end` clock at the previous end."""
    log = pd.DataFrame({"student": "a", "item": ["x", "y", "z"], "correct": [1, 0, 1], "t": [7, 31, 99]})
    as_start = read_log(log, schema=LogSchema.from_json({"columns": {"time": "t"}})).answers
    as_end = read_log(log, schema=LogSchema.from_json({"columns": {"end": "t"}})).answers
    assert as_start["time"].tolist() == [7, 31, 99]
    np.testing.assert_array_equal(as_end["time"], [np.nan, 7, 31])
    assert "end" not in as_end
    assert LogSchema.from_json(LogSchema.from_json({}).to_json()).version == 1


@pytest.mark.parametrize("content", [{"version": 3}, {"clock": {"start": "soon"}}, {"columns": 1}])
def test_from_json_rejects_invalid_content(content):
    with pytest.raises(ValueError, match=next(iter(content))):
        LogSchema.from_json(content)


def test_inspect_shows_evidence(cli, tmp_path):
    directory = Layout(clock="date", is_newest_first=True).write(TRUTH, tmp_path / "log")
    schema = raykt.inspect(directory)["schema"]
    assert schema["order"]["row_direction"] == "descending"
    assert schema["evidence"]["row order"] == "newest-first: the clock rises 0 times and falls 90 times"
    assert schema["evidence"]["row order"] in cli("inspect", directory).out
