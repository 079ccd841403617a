"""`evaluate` excludes the answers that a model was trained on, and no others."""

import numpy as np
import pandas as pd
import pytest

import raykt
from benchmarks.duplicate_logs import make_quiz_log, make_random_log
from raykt.data.splits import TEST
from raykt.inference.export_format import TRAINING_INDEX_FILE
from tests.logs import prepare_dataset, read_data
from tests.search.sweeps import use_in_process_executor

STUDENT_COUNT = 100


def generate_log(seed, step_count=50):
    rng = np.random.default_rng(seed)
    log = make_random_log(rng, STUDENT_COUNT, step_count, 1500)
    log["student"] = "pupil-" + log["student"].astype(str)
    gaps = pd.Series(rng.integers(30, 170, len(log)))
    return log.assign(start_time=1_700_000_000 + gaps.groupby(log["student"]).cumsum())


GROWN_LOG = generate_log(0)
STEP = GROWN_LOG.groupby("student").cumcount()
LOG = GROWN_LOG[STEP < 40]
VARIANTS = {
    "renamed": LOG.assign(student="new-" + LOG["student"].str[::-1]),
    "shifted clock": LOG.assign(start_time=LOG["start_time"] + 3600),
    "grown": GROWN_LOG,
    "truncated": GROWN_LOG[STEP < 37],
    "later start": GROWN_LOG[STEP >= 27],
    "middle": GROWN_LOG[STEP.between(15, 36)],
    "some students": LOG[LOG["student"] < "pupil-4"],
    "some rows": LOG.sample(frac=0.8, random_state=0).sort_index(),
}


def train_model(log=LOG, **options):
    return raykt.train(log, model="best_lr", settings={"epochs": 1}, progress=False, **options)


def count_unseen_answers(data, split):
    """Return the number of answers in `data`, a variant of LOG, that are new or were test answers."""
    is_seen = prepare_dataset(LOG, split).sequences["role"] != TEST
    seen_rows = LOG.index[read_data(LOG).answers["row"][is_seen]]
    return int((~data.index.isin(seen_rows) & (data.groupby("student").cumcount() > 0)).sum())


@pytest.fixture(scope="module", params=["students", "items", "time", "after 2023-11-14T23:10:00"])
def model(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    train_model(out=directory, split=request.param)
    return raykt.load(directory)


@pytest.mark.parametrize("variant", VARIANTS)
def test_only_unseen_answers_are_scored(model, variant):
    data = VARIANTS[variant]
    actual = raykt.evaluate(model, data, progress=False)
    expected = count_unseen_answers(data, model.metrics["split"])
    target_count = len(data) - data["student"].nunique()
    if variant == "some rows":  # the end of a training history is then known only approximately
        assert 0.85 * expected <= actual["answers"] <= expected
    else:
        assert actual["answers"] == expected
    assert actual["notes"][0].startswith(f"Excluded {target_count - actual['answers']:,} of {target_count:,}")


def test_new_students_with_reused_ids_are_scored(model):
    assert raykt.evaluate(model, generate_log(1), progress=False)["answers"] == STUDENT_COUNT * 49


def test_short_quiz_distinguishes_renamed_from_new_students():
    log, new_log = (make_quiz_log(np.random.default_rng(seed), 300, 10) for seed in (0, 1))
    trained = train_model(log)
    renamed = raykt.evaluate(trained, log.assign(student=log["student"] + 1000), progress=False)
    assert renamed["answers"] == trained.metrics["test"]["answers"]
    assert renamed["models"]["best_lr"]["auc"]["value"] == pytest.approx(trained.metrics["test"]["auc"])
    assert raykt.evaluate(trained, new_log, progress=False)["answers"] == 300 * 9


def test_quiz_subset_excludes_only_training_students():
    log = make_quiz_log(np.random.default_rng(0), 600, 30)
    trained = train_model(log[log["student"] < 300], refit=True)
    assert raykt.evaluate(trained, log[log["student"] >= 300], progress=False)["answers"] == 300 * 29
    actual = raykt.evaluate(trained, log[log["student"].between(200, 399)], progress=False)["answers"]
    assert 90 * 29 <= actual <= 100 * 29  # a new student with only correct answers equals a training student


def test_refitted_model_scores_only_new_answers():
    trained = train_model(refit=True)
    assert raykt.evaluate(trained, GROWN_LOG, progress=False)["answers"] == STUDENT_COUNT * 10
    with pytest.raises(raykt.UserError, match="Excluded 3,900 of 3,900"):
        raykt.evaluate(trained, VARIANTS["renamed"], progress=False)


def test_answers_seen_by_any_model_are_excluded():
    training_logs = [LOG[LOG["student"] < "pupil-4"], LOG[LOG["student"] >= "pupil-7"]]
    models = [train_model(log, refit=True) for log in training_logs]
    assert raykt.evaluate(models, LOG, progress=False)["answers"] == 33 * 39


@pytest.mark.parametrize("refit", [False, True])
def test_ensemble_stores_one_index(tmp_path, monkeypatch, refit):
    use_in_process_executor(monkeypatch)
    raykt.sweep(LOG, tmp_path / "run", space="best_lr,bkt", trials=2, settings={"epochs": 1}, progress=False)
    raykt.export(tmp_path / "run", tmp_path / "ensemble", ensemble=True, refit=refit, progress=False)
    assert list((tmp_path / "ensemble").rglob(TRAINING_INDEX_FILE)) == [tmp_path / "ensemble" / TRAINING_INDEX_FILE]
    expected = STUDENT_COUNT * 10 if refit else count_unseen_answers(GROWN_LOG, "students")
    assert raykt.evaluate(tmp_path / "ensemble", GROWN_LOG, progress=False)["answers"] == expected


def test_index_is_small_and_independent_of_ids(tmp_path):
    train_model(out=tmp_path / "a", refit=True)
    train_model(LOG.assign(student="x" + LOG["student"]), out=tmp_path / "b", refit=True)
    content = (tmp_path / "a" / TRAINING_INDEX_FILE).read_bytes()
    assert content == (tmp_path / "b" / TRAINING_INDEX_FILE).read_bytes()
    assert len(content) < 10 * len(LOG)


def test_load_rejects_truncated_index(tmp_path):
    train_model(out=tmp_path)
    path = tmp_path / TRAINING_INDEX_FILE
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(raykt.UserError, match="missing or damaged"):
        raykt.load(tmp_path)
