import json
import shutil

import numpy as np
import pandas as pd
import pytest

import raykt
from tests.logs import make_log, run_python

LOG = make_log()


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    raykt.train(LOG, directory, settings={"epochs": 2}, progress=False)
    return directory


def test_export_contains_no_pickle_or_student_id(export):
    assert {path.suffix for path in export.iterdir()} == {".json", ".yaml", ".safetensors"}
    assert not any(b"pupil" in path.read_bytes() for path in export.iterdir())
    assert json.loads((export / "manifest.json").read_text())["format_version"] == 2


@pytest.mark.slow
def test_train_and_predict_without_ray_or_optuna(export, answers, tmp_path):
    code = """
import sys
sys.modules.update(ray=None, optuna=None)
import raykt
raykt.train(sys.argv[2], config=sys.argv[1])
print(raykt.predict(*sys.argv[1:])["p_correct"].sum())
"""
    actual = float(run_python(code, export, answers, tmp_path / "predictions.csv"))
    assert actual == pytest.approx(raykt.load(export).predict(LOG)["p_correct"].sum())


def test_predict_keeps_row_order_and_ignores_other_students(export):
    model = raykt.load(export)
    predictions = model.predict(LOG)
    assert predictions.columns.tolist() == ["student", "item", "correct", "p_correct"]
    subset = LOG[LOG["student"] < "pupil-2"].sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(model.predict(subset), predictions.loc[subset.index], atol=1e-6)


def test_predict_reports_and_scores_unknown_ids(export, tmp_path, capsys):
    new_log = LOG[:3].assign(student="007", item=["=new", "q1", "q2"], skill=["s1", "new;s1", None])
    raykt.predict(export, new_log, tmp_path / "predictions.csv")
    actual = pd.read_csv(tmp_path / "predictions.csv", dtype={"student": str})
    assert actual[["student", "item"]].to_numpy().tolist() == [["007", "'=new"], ["007", "q1"], ["007", "q2"]]
    assert actual["p_correct"].between(0.01, 0.99).all()
    assert "1 answers have items that the model has not seen" in capsys.readouterr().err
    assert len(raykt.load(export).predict(new_log[-1:])) == 1


def test_predict_restores_missing_skills(export):
    model = raykt.load(export)
    assert model.predict(LOG.drop(columns="skill")).equals(model.predict(LOG))


def test_predict_rejects_missing_input_column(export):
    with pytest.raises(raykt.UserError, match='no column for "elapsed"'):
        raykt.load(export).predict(LOG.drop(columns="elapsed"))


def test_export_stores_read_options(tmp_path):
    log = LOG.drop(columns="skill").rename(columns={"correct": "Punkte"}).assign(item="é" + LOG["item"])
    log["Punkte"] = 30 + 40 * log["Punkte"]
    log.to_csv(tmp_path / "cp1252.csv", index=False, encoding="cp1252")
    log.to_csv(tmp_path / "utf8.csv", index=False)
    items = pd.DataFrame({"item": log["item"], "skill": LOG["skill"]})
    options = {"columns": {"correct": "Punkte"}, "threshold": 50, "encoding": "cp1252", "items": items}
    trained = raykt.train(tmp_path / "cp1252.csv", tmp_path / "out", model="dkt", settings={"epochs": 1}, **options)
    expected = trained.predict(LOG.assign(item=log["item"]))
    for name in ("cp1252.csv", "utf8.csv"):
        pd.testing.assert_frame_equal(raykt.load(tmp_path / "out").predict(tmp_path / name), expected)


def test_predict_applies_stored_clock_interpretation():
    """Four answers are too few to infer that timestamps mark the ends of answers, so the schema must supply it."""
    log = LOG.assign(time=LOG.groupby("student")["elapsed"].cumsum() + 1000)
    model = raykt.train(log, settings={"epochs": 1})
    np.testing.assert_allclose(model.predict(log[:4])["p_correct"], model.predict(log)["p_correct"][:4], atol=1e-6)


@pytest.mark.parametrize("name", ["weights.safetensors", "vocabulary.json", "manifest.json"])
def test_load_rejects_truncated_file(export, tmp_path, name):
    shutil.copytree(export, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes((export / name).read_bytes()[:40])
    with pytest.raises(raykt.UserError, match=f"{name} is missing or damaged"):
        raykt.load(tmp_path)
