"""Any table, as users save it."""

import csv
import sys

import numpy as np
import pandas as pd
import pytest

import raykt
from raykt import UserError
from raykt.data import limits
from raykt.data.io.size_budget import SizeBudget
from raykt.data.io.writers import write_csv
from tests.logs import make_log, read_data

LOG = make_log(students=6, steps=6).assign(elapsed=lambda log: log["elapsed"] + 0.5)
CLEAN = LOG.to_csv(index=False)


@pytest.fixture
def read_text(tmp_path):
    """Return a function that writes content to a file, and reads it as a log."""

    def write_and_read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(tmp_path / name, **options)

    return write_and_read


def assert_matches_clean_log(log):
    pd.testing.assert_frame_equal(log.answers.drop(columns="row"), read_data(LOG).answers.drop(columns="row"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        LOG.to_csv(index=False, sep="\t"),
        LOG.to_csv(index=False, sep=";", decimal=","),
        LOG.to_csv(index=False, quoting=csv.QUOTE_ALL),
        LOG.to_csv(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", ", "),
        "Class 7b, spring term\n\n" + CLEAN,
        "sep=;\n" + LOG.to_csv(index=False, sep=";"),
        LOG.set_axis(["User ID", "QUESTION", "Skill_Name", "isCorrect", "Timestamp", "Duration"], axis=1).to_csv(
            index=False
        ),
        LOG.sample(frac=1, random_state=0).to_csv(index=False),
        LOG[:9].to_csv(index=False) + LOG[9:].to_csv(index=False),
        CLEAN + LOG[:5].to_csv(index=False, header=False),
    ],
    ids=range(16),
)
def test_text_variants_match_clean_log(read_text, content):
    assert_matches_clean_log(read_text(content))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.zip", "a.parquet", "a.xlsx", "A.CSV"])
def test_file_types_match_clean_log(tmp_path, name):
    write = {".parquet": LOG.to_parquet, ".xlsx": LOG.to_excel}.get((tmp_path / name).suffix, LOG.to_csv)
    write(tmp_path / name, index=False)
    assert_matches_clean_log(read_data(tmp_path / name))


def test_directory_and_glob_concatenate_files(tmp_path):
    LOG[:20].to_csv(tmp_path / "part2.csv", index=False)
    LOG[20:].to_parquet(tmp_path / "part10.parquet")
    assert_matches_clean_log(read_data(tmp_path))
    assert_matches_clean_log(read_data(str(tmp_path / "part*")))


@pytest.mark.parametrize("dtype", ["category", "object", "string"])
def test_dataframe_is_not_modified(dtype):
    frame = LOG.astype(dtype).set_axis(LOG.index[::-1] * 2)
    before = frame.copy()
    assert_matches_clean_log(read_data(frame))
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "words", [("0", "1"), ("FALSE", "True"), ("no", "YES"), ("Incorrect", "correct"), ("0.0", "1.0")]
)
def test_answer_words_are_parsed(read_text, words):
    assert_matches_clean_log(read_text(LOG.assign(correct=np.take(words, LOG["correct"])).to_csv(index=False)))


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S",
        "%Y/%m/%d %H:%M:%S",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%B %d, %Y %I:%M:%S %p",
        "%a %b %d %H:%M:%S %Y",
    ],
)
def test_timestamp_formats_are_parsed(read_text, time_format):
    assert_matches_clean_log(
        read_text(LOG.assign(time=pd.to_datetime(LOG["time"], unit="s").dt.strftime(time_format)).to_csv(index=False))
    )


def test_offsets_milliseconds_and_datetimes_are_parsed(read_text):
    timestamps = pd.to_datetime(LOG["time"], unit="s", utc=True)
    mixed = [timestamp.tz_convert(["+05:30", "-08:00"][i % 2]).isoformat() for i, timestamp in enumerate(timestamps)]
    assert_matches_clean_log(read_text(LOG.assign(time=mixed).to_csv(index=False)))
    assert_matches_clean_log(read_text(LOG.assign(time=LOG["time"] * 1000).to_csv(index=False)))
    assert_matches_clean_log(read_data(LOG.assign(time=timestamps.dt.tz_convert("+02:00"))))


def test_ambiguous_dates_need_date_order(read_text):
    content = "student,item,correct,date\na,x,0,03/04/2024\na,y,1,04/03/2024\n"
    with pytest.raises(UserError, match=r'(?s)line 2, column "date".*date_order'):
        read_text(content)
    assert read_text(content, date_order="dmy").answers["item"].tolist() == ["y", "x"]
    assert read_text(content, date_order="mdy").answers["item"].tolist() == ["x", "y"]
    with pytest.raises(UserError, match="same order"):
        read_text(content + "a,z,1,13/01/2024\na,z,1,01/13/2024\n")


def test_ids_stay_text(read_text):
    ids = ["007", "7", "1e5", "NA", "null", "1234567890123456789", "1234567890123456788", "1.0", "é"]
    answers = read_text("student,item,correct\n" + "".join(f"{name},{name},1\n" for name in ids)).answers.sort_values(
        "row"
    )
    assert answers["student"].tolist() == answers["item"].tolist() == ids


def test_items_file_joins_on_float_ids(tmp_path):
    (tmp_path / "items.csv").write_text("item,skill,text,key\n1,add,One?,b\n1,carry,One?,b\n2,sub,Two?,c\n")
    log = read_data(
        pd.DataFrame({"student": "a", "item": [1, np.nan, 2], "user_answer": list("BBa")}), items=tmp_path / "items.csv"
    )
    assert log.answers[["skill", "text", "correct"]].to_numpy().tolist() == [
        ["add~~carry", "One?", 1],
        ["sub", "Two?", 0],
    ]
    assert sum(log.dropped_counts.values()) == 1


def test_scores_need_threshold_unless_partial_credit(read_text):
    content = "student,item,score\na,x,{}\na,y,{}\na,z,{}\n"
    with pytest.raises(UserError, match=r"(?s)line 3.*threshold"):
        read_text(content.format(0, 60, 100))
    assert read_text(content.format(0, 60, 100), threshold=60).answers["correct"].tolist() == [0, 1, 1]
    partial = read_text(content.format(0, 0.9, 1))
    assert (partial.answers["correct"].tolist(), partial.partial_credit_count) == ([0, 0, 1], 1)


def test_missing_or_ambiguous_column_needs_option(read_text):
    with pytest.raises(UserError, match=r'(?s)no column for "correct". Found: user, question, grade.*correct.: .grade'):
        read_text("user,question,grade\na,x,1\n")
    content = "user,question,outcome,result\na,x,1,0\n"
    with pytest.raises(UserError, match='"outcome" and "result"'):
        read_text(content)
    assert read_text(content, columns={"correct": "Result"}).answers["correct"].tolist() == [0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_never_guessed(read_text, encoding):
    content = "student,item,correct\nZoë,x,1\n".encode(encoding)
    with pytest.raises(UserError, match="encoding="):
        read_text(content)
    assert read_text(content, encoding=encoding).answers["student"].tolist() == ["Zoë"]


def test_invalid_bytes_matter_only_in_used_columns(read_text):
    content = b"student,item,correct,note\na,\xef\xbf\xbd,1,caf\xe9\na,y,0,\xff\n"
    assert read_text(content).answers["item"].tolist() == ["\ufffd", "y"]
    with pytest.raises(UserError, match='line 2, column "note" is not UTF-8'):
        read_text(content, columns={"text": "note"})


def test_reading_changes_no_process_state(read_text, monkeypatch):
    unraisable_errors = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable_errors.append)
    monkeypatch.delattr(csv, "field_size_limit")
    hooks = []
    add_bytes = SizeBudget.add_bytes

    def record_hook(*arguments):
        hooks.append(sys.unraisablehook)
        add_bytes(*arguments)

    monkeypatch.setattr(SizeBudget, "add_bytes", record_hook)
    long_row = b'a,"' + b"x" * 200_000 + b'",1,,\n'
    with pytest.raises(UserError, match="line 3 is not UTF-8"):
        read_text(b"student,item,correct\n" + long_row + b"\xe9,x\n")
    assert set(hooks) == {unraisable_errors.append}
    assert unraisable_errors == []


def test_dropped_rows_are_counted_by_reason(read_text):
    log = read_text("student,item,correct\na,x,1\n,x,1\na,,1\na,x,\n,,\n")
    assert log.dropped_counts == {"no student": 1, "no item or skill": 1, "no answer": 1, "empty row": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("student,item,correct\n", "has no answers"),
        ('student,item,correct\na,"x\ny",1\n\na,x,maybe\n', 'line 5, column "correct": "maybe"'),
        ("student,item,correct,time\na,x,1,soon\n", 'line 2, column "time"'),
        ("student,item,correct,elapsed\na,x,1,long\n", 'line 2, column "elapsed"'),
        ("student,item,correct\na,x,1\na,x,y,1\n", "line 3 has 4 cells"),
        ('student,item,correct\na,"x,1\na,x,1\n', "line 2 opens a quote"),
        ("student,item,correct\n1.23457E+18,x,1\n", "spreadsheet has rounded"),
        ("3\n1,2,3\n0,1\n", "line 3: there are 2 values where 3"),
        (b"\x00\x01\x02\xff" * 50, "not UTF-8 text"),
        (b"student,item,correct\na,x,1\n\xe9,x\n", "line 3 is not UTF-8 text"),
    ],
    ids=range(11),
)
def test_invalid_input_error_names_location(read_text, content, message):
    with pytest.raises(UserError, match=message) as error:
        read_text(content)
    assert "a.csv" in str(error.value)
    assert len(str(error.value).splitlines()) <= 2


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.csv.gz", "a.zip", "a.csv.zst"])
def test_content_that_contradicts_suffix_is_rejected(read_text, name):
    with pytest.raises(UserError, match=name):
        read_text(CLEAN, name)


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("MAX_FILE_BYTES", 99),
        ("MAX_ROWS", 9),
        ("MAX_LINE_BYTES", 20),
        ("MAX_COLUMNS", 3),
        ("MAX_HISTORY_LENGTH", 3),
        ("MAX_SKILLS_PER_ANSWER", 1),
    ],
)
def test_input_over_limit_is_rejected(read_text, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(UserError, match="over the limit"):
        read_text(CLEAN)


def test_inspect_warns_of_data_problems():
    def get_warnings(log, **options):
        return " ".join(raykt.inspect(log, **options)["warnings"])

    log = make_log()
    assert get_warnings(log) == ""
    assert "No time or order" in get_warnings(log.drop(columns="time"))
    assert "one class" in get_warnings(log.assign(correct=1))
    assert "seen only once" in get_warnings(log.assign(item=log.index))
    assert "leak" in get_warnings(log.loc[log.index.repeat(2)].drop(columns="time"), keep_repeats=True)
    assert "at least 5" in get_warnings(make_log(students=3))


def test_write_csv_escapes_formulas(tmp_path):
    texts = ["=1+1", "+1", "-a", "@x", " =x", "\tx", 'a,"b"', "-5", "007"]
    write_csv(pd.DataFrame({"=title": texts}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=title", *(f"'{text}" for text in texts[:6]), *texts[6:]]


@pytest.mark.parametrize("mark", [",", "."])
def test_milliseconds_with_thousands_separators(read_text, mark):
    log = read_text(f"student;item;correct;elapsed_ms\na;x;1;24{mark}906\na;y;1;850\na;z;0;\n")
    np.testing.assert_allclose(log.answers["elapsed"], [24.906, 0.85, np.nan])
