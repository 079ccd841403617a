import numpy as np
import pandas as pd
import pytest

import raykt
from benchmarks.duplicate_logs import COPIES, add_copies, make_clean_logs, make_quiz_log, make_random_log
from raykt.data.duplicates.detection import find_duplicate_groups
from raykt.data.duplicates.student_groups import build_grouped_sequences
from raykt.data.sequences import Sequences
from raykt.data.splits import EXCLUDED, TEST, TRAIN, VALID, apply_split, drop_later_splits
from raykt.features.priors import FOLD_COUNT, assign_folds
from raykt.training.training_data import TrainingData
from tests.logs import get_public_path, prepare_dataset, read_data

COPY_COUNT = 40


def make_coin_flips(item_count, step_count=80, student_count=120):
    rng = np.random.default_rng(0)
    log = make_random_log(rng, student_count, step_count, item_count)
    return log.assign(correct=rng.integers(2, size=len(log)))


def copy_students(log, kind="first half"):
    return add_copies(log, COPIES[kind], COPY_COUNT, np.random.default_rng(1))


def list_groups(data):
    log = read_data(data)
    ids = pd.Series(log.answers["student"].unique().astype(int))
    groups = ids.groupby(find_duplicate_groups(Sequences.from_log(log))).agg(frozenset)
    return {group for group in groups if len(group) > 1}


def list_pairs():
    return {frozenset((student, -1 - student)) for student in range(COPY_COUNT)}


@pytest.mark.parametrize("kind", COPIES)
@pytest.mark.parametrize("item_count", [500, 6000])
def test_copies_are_found(kind, item_count):
    assert list_groups(copy_students(make_coin_flips(item_count), kind)) == list_pairs()


@pytest.mark.parametrize("kind", ["whole", "first half", "last half"])
def test_contiguous_copies_are_found_without_items(kind):
    assert list_groups(copy_students(make_coin_flips(50, 160).drop(columns="item"), kind)) == list_pairs()


def test_shuffled_copies_are_found_by_rare_items():
    assert list_groups(copy_students(make_coin_flips(3000, 20, 300), "shuffled")) == list_pairs()


def test_scattered_copies_are_found_by_timestamps():
    log = make_coin_flips(10)
    log["start_time"] = 1_700_000_000 + np.random.default_rng(2).integers(30, 900, len(log)).cumsum()
    assert list_groups(copy_students(log, "shuffled half")) == list_pairs()


def test_transitive_copies_form_one_group():
    log = make_coin_flips(6000, 200)
    history = log[log["student"] == 0]
    segments = [history.iloc[start : start + 80].assign(student=1000 + start) for start in (0, 50, 100)]
    copies = [log[log["student"] == 1].assign(student=2000 + number) for number in range(15)]
    actual = list_groups(pd.concat([log[log["student"] > 0], *segments, *copies], ignore_index=True))
    assert actual == {frozenset((1000, 1050, 1100)), frozenset((1, *range(2000, 2015)))}


@pytest.mark.parametrize("student_count", [30, 500])
def test_similar_students_are_not_duplicates(student_count):
    for description, log in make_clean_logs(np.random.default_rng(0), student_count):
        assert list_groups(log) == set(), description


@pytest.mark.parametrize(("name", "expected"), [("assist2009", 90), ("assist2015", 0), ("statics2011", 0)])
def test_inspect_counts_groups_in_benchmark_sets(name, expected):
    get_public_path(name)
    duplicates = raykt.inspect(name)["duplicates"]
    assert (duplicates["groups"], duplicates["students"]) == (expected, 2 * expected)


def test_inspect_counts_duplicates(cli, tmp_path):
    copy_students(make_coin_flips(6000)).to_csv(tmp_path / "log.csv", index=False)
    expected = {"groups": COPY_COUNT, "students": 2 * COPY_COUNT, "answers": COPY_COUNT * 120}
    assert cli("inspect", tmp_path / "log.csv", "--json").json()["duplicates"] == expected
    assert "80 student ids in 40 groups" in cli("inspect", tmp_path / "log.csv").out


def test_copies_and_row_order_change_no_fold():
    def get_folds(data):
        log = read_data(data)
        return dict(zip(log.answers["student"].astype(int), build_grouped_sequences(log)["group_fold"], strict=True))

    log = make_coin_flips(6000, student_count=60)
    expected = get_folds(log)
    expected |= {-1 - student: expected[student] for student in range(COPY_COUNT)}
    assert get_folds(copy_students(log)) == expected
    log = copy_students(log, "whole")
    assert get_folds(log) == get_folds(log.sort_values("student", ascending=False, kind="stable"))


@pytest.mark.parametrize("kind", ["first half", "last half", "shuffled"])
@pytest.mark.parametrize("split", ["students", "items", "time", "after 2023-11-15T00:00:00"])
def test_split_keeps_copies_in_one_role(split, kind):
    log = copy_students(make_coin_flips(6000).rename_axis("source").reset_index(), kind)
    log["start_time"] = 1_700_000_000 + 100 * log.groupby("student").cumcount() + 1500 * (log["student"] < 0)
    parsed = read_data(log.drop(columns="source"))
    source = log["source"].to_numpy()[parsed.answers["row"]]
    sequences = prepare_dataset(log.drop(columns="source"), split).sequences
    for fold in (2, 4) if split in ("students", "items") else (2,):
        roles = pd.Series(apply_split(sequences, split, fold)["role"], source)
        remaining = roles[roles != EXCLUDED].groupby(level=0)
        assert remaining.nunique().max() == 1
        assert remaining.ngroups == log["source"].nunique()
        assert set(remaining.first()) == {TRAIN, VALID, TEST}


def test_duplicates_share_prior_fold_across_shards():
    prepared = prepare_dataset(copy_students(make_coin_flips(6000)))
    sequences = drop_later_splits(prepared.sequences, VALID)
    shard_folds = []
    for remainder in (0, 1):
        training = TrainingData(sequences.select(sequences["student"] % 2 == remainder), prepared.profile).training
        shard_folds.append(pd.Series(assign_folds(training), training.sequences["group"]))
    assert len(shard_folds[0].index.intersection(shard_folds[1].index)) > 0
    assert pd.concat(shard_folds).groupby(level=0).nunique().max() == 1
    assert pd.concat(shard_folds).nunique() == FOLD_COUNT


def test_published_split_reports_leak():
    log = copy_students(make_coin_flips(20_000, student_count=COPY_COUNT * 2), "whole")
    log["part"] = np.where(log["student"] < 0, log["student"] % 2 + 1, log["student"] % 3 + 3)
    log.loc[log["student"] >= COPY_COUNT, "part"] = log["student"] % 5 + 1
    options = {"model": "best_lr", "columns": {"fold": "part"}, "progress": False}
    published = raykt.train(log, split="published", **options).metrics
    assert published["test"]["answers"] == 28 * 79
    assert "published folds. 71.4% of the test answers" in published["notes"][0]
    default = raykt.train(log, **options).metrics
    assert "80 student ids are duplicates, in 40 groups" in default["notes"][0]
    assert default["test"]["auc"] < 0.57
    assert published["test"]["auc"] > 0.7


def test_published_split_needs_folds():
    with pytest.raises(raykt.UserError, match="needs a log with published folds"):
        prepare_dataset(make_coin_flips(50), "published")


def test_two_fold_column_defines_test_set():
    log = make_quiz_log(np.random.default_rng(0), 60, 10)
    parsed = read_data(log.assign(part=np.where(log["student"] < 20, 1, 3)), columns={"fold": "part"})
    folds = (
        pd.Series(Sequences.from_log(parsed)["fold"], parsed.answers["student"].astype(int)).groupby(level=0).first()
    )
    assert (folds[folds.index < 20] == 1).all()
    assert folds[folds.index >= 20].value_counts().to_dict() == dict.fromkeys((2, 3, 4, 5), 10)


@pytest.mark.parametrize(("folds", "message"), [((1, 1), "fold 1\\."), ((2, 3), "fold 2, 3\\.")])
def test_incomplete_fold_column_is_rejected(folds, message):
    log = make_quiz_log(np.random.default_rng(0), 60, 10)
    with pytest.raises(raykt.UserError, match=f"only in {message}"):
        raykt.train(log.assign(part=np.where(log["student"] < 20, *folds)), columns={"fold": "part"})
