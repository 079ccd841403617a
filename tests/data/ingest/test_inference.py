"""Each rule of schema inference, on a log that needs it and on one that only resembles it."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import raykt
from raykt import UserError
from raykt.data.ingest.log import read_log
from raykt.data.sequences import Sequences
from raykt.features.collective import Collective
from raykt.features.encoded import EncodedSequences
from raykt.features.vocabulary import Vocabulary
from tests.data.ingest.layouts import EPOCH, Layout, generate_answers
from tests.logs import read_data

TRUTH = generate_answers(1)
SINGLE_ATTEMPTS = generate_answers(1, has_retries=False, student_count=60)
BASIC_LOG = TRUTH[["student", "item", "correct"]]
DATES = pd.to_datetime(TRUTH["end"], unit="s").dt.strftime("%Y-%m-%d")


def count_bundled(log):
    return int((log.answers["visible"] < log.answers.groupby("student").cumcount()).sum())


def compute_lags(log):
    """Return the lags that models see, in the order of the input."""
    sequences = Sequences.from_log(log)
    return EncodedSequences(sequences, Vocabulary.fit(sequences, Collective())).lag[log.answers["row"].argsort()]


ELAPSED = SINGLE_ATTEMPTS["elapsed"]
IS_WRONG = SINGLE_ATTEMPTS["correct"] == 0
ENDS = SINGLE_ATTEMPTS[["student", "item", "correct"]].assign(submitted_at=SINGLE_ATTEMPTS["end"])


@pytest.mark.parametrize(
    "log",
    [
        ENDS,
        ENDS.rename(columns={"submitted_at": "timestamp"}),
        ENDS.rename(columns={"submitted_at": "created_at"}).assign(elapsed=ELAPSED.clip(upper=30)),
        ENDS.assign(elapsed=ELAPSED.mask(IS_WRONG & (ELAPSED > 70))),
        ENDS.assign(elapsed=ELAPSED.mask(IS_WRONG & (ELAPSED > 60), 0)),
        ENDS.assign(elapsed=ELAPSED - 40 * IS_WRONG),
        ENDS.assign(elapsed=ELAPSED / 60),
        ENDS.assign(created_at=ENDS["submitted_at"] + 0.01),
        ENDS.assign(date=ENDS["submitted_at"] // 86_400 * 86_400),
    ],
    ids=["absent", "unnamed", "capped", "empty", "zero", "first_response", "minutes", "equal_clocks", "date_and_end"],
)
def test_lag_hides_own_duration(log):
    lags = compute_lags(read_data(log))
    is_later_session = (SINGLE_ATTEMPTS["position"] % 6 == 0) & (SINGLE_ATTEMPTS["position"] > 0)
    assert set(lags[SINGLE_ATTEMPTS["position"] % 6 > 0]) == {0}
    assert set(lags[is_later_session]) == {57_600}  # a day, rounded down


@pytest.mark.parametrize(
    ("log", "options"),
    [
        (ENDS, {}),
        (ENDS.rename(columns={"submitted_at": "timestamp"}), {}),
        (ENDS.assign(timestamp=ENDS["submitted_at"] - ELAPSED).drop(columns="submitted_at"), {}),
        (ENDS.assign(shown=ENDS["submitted_at"] - ELAPSED), {"columns": {"time": "shown"}}),
    ],
    ids=["end", "fits_end", "fits_start", "stated"],
)
def test_lag_is_exact_where_start_is_known(log, options):
    expected = ENDS.groupby("student")["submitted_at"].diff() - ELAPSED
    np.testing.assert_allclose(compute_lags(read_data(log.assign(elapsed=ELAPSED), **options)), expected, atol=0.01)


def test_slow_answers_raise_min_visible_gap():
    minutes = np.where(IS_WRONG, 50, 10) + ELAPSED / 60
    log = read_data(ENDS.assign(submitted_at=EPOCH + (60 * minutes).groupby(ENDS["student"]).cumsum()))
    assert np.nanmax(compute_lags(log)) == 0


@pytest.mark.parametrize(("name", "scale"), [("response_time", 1000), ("response_time", 1), ("duration_ms", 1000)])
def test_elapsed_unit(name, scale):
    log = ENDS.assign(**{name: ELAPSED * scale})
    full_log = read_data(log)
    np.testing.assert_allclose(full_log.answers.sort_values("row")["elapsed"], ELAPSED)
    assert read_log(log[:1], schema=full_log.schema).answers["elapsed"][0] == pytest.approx(ELAPSED[0])


def test_durations_named_time_are_rejected():
    log = BASIC_LOG.assign(time=TRUTH["elapsed"])
    with pytest.raises(UserError, match=r"(?s)looks like durations.*'elapsed': 'time'"):
        read_data(log)
    assert len(read_data(log, columns={"elapsed": "time"}).answers) == len(log)
    shuffled_clock = BASIC_LOG.assign(time=(TRUTH["end"] - EPOCH).round()).sample(frac=1, random_state=0)
    assert len(read_data(shuffled_clock).answers) == len(log)


def test_descending_date_sort_keeps_order_within_date():
    log = read_data(
        BASIC_LOG.assign(date=DATES, position=TRUTH["position"]).sort_values("date", ascending=False, kind="stable")
    )
    expected = TRUTH.sort_values("student", kind="stable")
    assert log.answers[["item", "correct"]].to_numpy().tolist() == expected[["item", "correct"]].to_numpy().tolist()


def test_newest_first_row_numbers_are_reversed():
    log = BASIC_LOG.assign(date=DATES)[::-1].assign(order=np.arange(len(BASIC_LOG)))
    assert read_data(log).answers.sort_values("row")["visible"].tolist() == TRUTH["position"][::-1].tolist()


def test_backward_retries_without_clock_need_row_order():
    with pytest.raises(UserError, match=r"(?s)looks newest-first.*row_order"):
        read_data(BASIC_LOG[::-1])
    answers = read_data(BASIC_LOG[::-1], row_order="newest-first").answers
    assert answers.sort_values("row")["visible"].tolist() == TRUTH["position"][::-1].tolist()


@pytest.mark.parametrize("keys", [["item"], ["date", "correct"], ["noise"]], ids=str)
def test_dates_in_unknown_order_are_bundles(keys):
    noise = np.random.default_rng(0).random(len(BASIC_LOG))
    log = BASIC_LOG.assign(date=DATES, noise=noise).sort_values(keys, kind="stable")
    assert count_bundled(read_data(log)) == len(log) - 4 * 30
    assert any("order within a date is unknown" in warning for warning in raykt.inspect(log)["warnings"])


def test_rows_sorted_by_result_are_rejected():
    with pytest.raises(UserError, match="sorted by result"):
        read_data(BASIC_LOG.sort_values("correct", kind="stable"))


@pytest.mark.parametrize(("offset", "step", "delay"), [(17, 600, 0), (0, 86_400, 0), (0, 900, 0), (17, 600, 0.003)])
def test_quiz_stays_bundle_despite_order_column(offset, step, delay):
    position = SINGLE_ATTEMPTS["position"]
    time = EPOCH + 9 * 3600 + offset + position // 6 * step + position * delay
    log = SINGLE_ATTEMPTS[["student", "correct"]].assign(item=position, order=position, time=time)
    assert (read_data(log).answers["visible"] % 6 == 0).all()


def test_rounded_clock_follows_order_column():
    log = read_data(BASIC_LOG.assign(order=TRUTH["position"], time=(EPOCH + TRUTH["position"] * 200) // 900 * 900))
    assert (len(log.answers), count_bundled(log)) == (len(TRUTH), 0)


@pytest.mark.parametrize(
    ("ids", "expected_meaning"),
    [(TRUTH["day"], "ignored"), (1, "ignored"), (TRUTH["item"], "ignored"), (TRUTH["position"], "answer")],
    ids=["session", "constant", "item", "answer"],
)
def test_shared_id_merges_no_retries(ids, expected_meaning):
    log = read_data(BASIC_LOG.assign(event_id=ids))
    assert (log.schema.merge.id_meaning, log.merged_count, count_bundled(log)) == (expected_meaning, 0, 0)


def test_id_of_quiz_submission_marks_bundle():
    position = SINGLE_ATTEMPTS["position"]
    log = read_data(SINGLE_ATTEMPTS[["student", "correct"]].assign(item=position, transaction_id=position // 6))
    assert (log.answers["visible"] % 6 == 0).all()


def test_retaken_bundle_preserves_earlier_answers():
    log = pd.DataFrame({"student": "a", "item": list("xzyzx"), "correct": 1, "bundle": ["q", None, "q", None, "q"]})
    assert read_data(log).answers["visible"].tolist() == [0, 1, 0, 3, 4]


SKILL_ROWS = SINGLE_ATTEMPTS.assign(skill=[[f"a{n}", f"b{n}"][: 1 + n % 2] for n in ELAPSED % 8]).explode("skill")
SKILL_ROWS["time"] = SKILL_ROWS["end"] + SKILL_ROWS.groupby(level=0).cumcount() * 3


@pytest.mark.parametrize("columns", [[], ["time"], ["order"]], ids=str)
def test_skill_rows_without_items_are_merged(columns):
    log = read_data(SKILL_ROWS.assign(order=SKILL_ROWS["position"])[["student", "skill", "correct", *columns]])
    assert len(log.answers) == len(SINGLE_ATTEMPTS)


def test_inexact_skill_pairs_are_bundled():
    sets = [
        [["a"], ["b"], ["c"], ["a", "b"], ["a", "b"]][n] for n in np.random.default_rng(0).integers(5, size=len(ENDS))
    ]
    log = read_data(SINGLE_ATTEMPTS.assign(skill=sets).explode("skill")[["student", "skill", "correct"]])
    answers = log.answers
    is_pair = (answers["skill"] == "b") & (answers.groupby("student")["skill"].shift() == "a")
    assert (log.merged_count, count_bundled(log)) == (0, is_pair.sum())


def test_skill_rows_with_rare_pairs_are_rejected():
    sets = np.random.default_rng(0).integers(300, size=(len(ENDS), 2)).tolist()
    log = SINGLE_ATTEMPTS.assign(skill=sets).explode("skill")[["student", "skill", "correct"]]
    with pytest.raises(UserError, match=r"(?s)a row for each skill.*keep_repeats"):
        read_data(log)
    assert len(read_data(log, keep_repeats=True).answers) == len(log)


def test_separate_result_for_each_skill_is_bundle():
    log = Layout(clock=None, skills="rows").build_exports(SINGLE_ATTEMPTS)[0]
    is_flipped = np.random.default_rng(0).random(len(log)) < 0.1
    actual = read_data(log.assign(correct=log["correct"] ^ is_flipped))
    assert actual.merged_count == 0
    assert count_bundled(actual) >= len(log) - len(SINGLE_ATTEMPTS)


def test_retries_under_changing_skills_are_retained():
    skills = np.random.default_rng(0).choice(["a", "b"], len(BASIC_LOG))
    assert read_data(BASIC_LOG.assign(skill=skills)).merged_count == 0


@pytest.mark.parametrize(
    "is_doubled", [True, TRUTH["item"] < "q2", TRUTH["student"] < "p2"], ids=["all", "item", "student"]
)
def test_unexplained_copies_are_rejected(is_doubled):
    log = BASIC_LOG.loc[BASIC_LOG.index.repeat(1 + is_doubled)]
    with pytest.raises(UserError, match=r"(?s)copies of answers.*keep_repeats"):
        read_data(log)
    assert len(read_data(log, keep_repeats=True).answers) == len(log)


def test_overlapping_files_without_clock_are_named(tmp_path):
    directory = Layout(clock=None, files="sliding").write(SINGLE_ATTEMPTS, tmp_path / "log")
    with pytest.raises(UserError, match=r"export0.csv and .*export1.csv hold the same answers"):
        read_data(directory)


@pytest.mark.parametrize("has_dates", [True, False])
def test_files_split_between_retries_lose_no_answer(tmp_path, has_dates):
    log = BASIC_LOG.assign(date=DATES) if has_dates else BASIC_LOG
    names = ["march.csv", "april.csv"] if has_dates else ["part1.csv", "part2.csv"]
    log[TRUTH["position"] < 15].to_csv(tmp_path / names[0], index=False)
    log[TRUTH["position"] >= 15].to_csv(tmp_path / names[1], index=False)
    columns = ["student", "item", "correct", "visible"]
    pd.testing.assert_frame_equal(read_data(tmp_path).answers[columns], read_data(log).answers[columns])


def test_raykt_outputs_beside_log_are_skipped(tmp_path):
    BASIC_LOG.to_csv(tmp_path / "log.csv", index=False)
    model = raykt.train(tmp_path, tmp_path / "model", model="majority", progress=False)
    BASIC_LOG.to_parquet(tmp_path / "model" / "sequences.parquet")
    for name in ("a.csv", "b.parquet"):
        raykt.predict(model, BASIC_LOG.sample(frac=0.5, random_state=0), tmp_path / name, progress=False)
    log = read_data(tmp_path)
    assert (log.row_count, log.paths) == (len(BASIC_LOG), [tmp_path / "log.csv"])
    assert "a.csv, b.parquet" in log.notes[0]
    assert read_data(tmp_path / "a.csv").row_count == round(len(BASIC_LOG) / 2)


def test_pykt_directory_is_read_once(tmp_path):
    for name, fold, student in (("test", -1, "a"), ("train_valid", 0, "b")):
        (tmp_path / f"{name}.csv").write_text(f'fold,uid,concepts,responses\n{fold},{student},"1,2","0,1"\n')
        padded = f'fold,uid,concepts,responses,selectmasks\n{fold},{student},"1,2,-1","0,1,-1","1,1,-1"\n'
        (tmp_path / f"{name}_sequences.csv").write_text(padded)
    (tmp_path / "data.txt").write_text("a,2\nNA\n1,2\n0,1\nNA\nNA\n")
    assert read_data(tmp_path).answers["student"].tolist() == ["a", "a", "b", "b"]


def test_datashop_repeated_skill_columns(tmp_path):
    header = "Anon Student Id\tProblem Name\tStep Name\tFirst Attempt\tKC (Default)\tKC (Other)"
    (tmp_path / "1.txt").write_text(
        f"{header}\tKC (Default)\na\tP\t1\tcorrect\tadd\tx\tcarry\na\tP\t2\thint\tadd\tx\t\n"
    )
    (tmp_path / "2.txt").write_text(f"{header}\nb\tP\t1\tcorrect\tadd\tx\n")
    assert read_data(tmp_path).answers["skill"].tolist() == ["add~~carry", "add", "add"]


def read_skills(cells, **options):
    log = pd.DataFrame({"student": "a", "item": range(len(cells)), "skill": cells, "correct": 1})
    return read_log(log, **options)


def test_skill_spellings_are_unified():
    decomposed = unicodedata.normalize("NFD", "équations")
    log = read_skills(["Ratios", "Ratios", "ratios", "équations", "équations", decomposed, "A", "a"])
    assert log.answers["skill"].tolist() == ["Ratios"] * 3 + ["équations"] * 3 + ["A", "a"]
    assert read_skills(["RATIOS;new"], schema=log.schema).answers["skill"].tolist() == ["Ratios~~new"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0,3", "1,5", "2"], ["0~~3", "1~~5", "2"]),
        (["add, carry", "add", "carry"], ["add~~carry", "add", "carry"]),
        (["Mean, median and mode", "Area, volume", "Ratios"], None),
        (["1,1", "1,2", "2,1"], None),
        (["1,001", "1,002"], None),
    ],
)
def test_commas_between_skills(cells, expected):
    log = read_skills(cells)
    assert log.answers["skill"].tolist() == (expected or cells)
    assert read_skills(cells[:1], schema=log.schema).answers["skill"].tolist() == (expected or cells)[:1]
    assert any("skill_separator" in note for note in log.notes) == (expected is None)


def test_unused_columns_are_listed_without_skills():
    assert "ObjectiveId" in read_data(BASIC_LOG.assign(ObjectiveId="a")).notes[0]
    assert read_data(BASIC_LOG.assign(ObjectiveId="a"), columns={"skill": ""}).notes == []


def test_byte_order_mark_is_ignored_in_any_encoding(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"\xef\xbb\xbforder,student,item,correct\n2,a,\xe9,1\n1,a,x,0\n")
    assert read_data(tmp_path / "a.csv", encoding="cp1252").answers["item"].tolist() == ["x", "é"]
