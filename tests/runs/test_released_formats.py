"""Runs and exports of every released format version stay fully usable. Never regenerate these archives.

Each holds `answers.csv` (from `make_log`; since format 2 with a duplicate student), an export of each model and of an
ensemble with their predictions, a confirmed run, and a run of four trials that was killed during the third.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raykt
from raykt.runs.directory import RunDirectory
from raykt.system.manifest import FORMAT_VERSION
from tests.search.sweeps import run_in_process, use_in_process_executor

ARCHIVES = ["format-1.zip", "format-2.zip"]


@pytest.fixture(params=ARCHIVES)
def directory(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(request.param), tmp_path)
    return tmp_path


def test_exports_reproduce_their_predictions(directory):
    predictions = pd.read_csv(directory / "predictions.csv")
    assert len(predictions.columns) >= 24
    for name, expected in predictions.items():
        actual = raykt.load(directory / "exports" / name).predict(directory / "answers.csv")["p_correct"]
        np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=name)


def test_confirmed_run_produces_table_report_and_ensemble(directory):
    run = directory / "confirmed"
    assert len(raykt.table(run)) == 2
    assert "confirmed winner" in raykt.report(run, directory / "report.html").read_text("utf-8")
    expected = raykt.load(directory / "exports" / "ensemble").metrics["test"]
    assert raykt.export(run, ensemble=True).metrics["test"] == pytest.approx(expected, abs=1e-3)


def test_interrupted_run_supports_status_export_and_resume(directory):
    run = directory / "run"
    before = raykt.status(run)
    assert [trial["state"] for trial in before["trials"]] == ["complete", "complete", "running"]
    assert raykt.export(run).metrics["valid"]["auc"] == pytest.approx(before["best"]["value"], abs=1e-3)
    run_in_process(run)
    after = raykt.status(run)
    assert after["trials"][:2] == before["trials"][:2]
    assert after["counts"]["complete"] == 4


def test_original_command_resumes_with_the_same_split(directory, monkeypatch):
    use_in_process_executor(monkeypatch)
    run = directory / "run"
    space = json.loads((run / "manifest.json").read_text())["space"]
    status = raykt.sweep(directory / "answers.csv", run, space=space, trials=4, resume_if_exists=True)
    assert status["counts"]["complete"] == 4
    curves = [trial.curve for trial in RunDirectory(run).open_journal().get_trials()]
    assert len({curve[0]["answers"] for curve in curves}) == 1


@pytest.mark.parametrize("name", ["best_lr", "tally", "ensemble"])
def test_evaluate_scores_export_on_its_test_answers(directory, name):
    model = raykt.load(directory / "exports" / name)
    expected = model.metrics["test"]
    actual = raykt.evaluate(model, directory / "answers.csv")
    assert actual["answers"] == expected["answers"]
    assert actual["models"][name]["auc"]["value"] == pytest.approx(expected["auc"], abs=1e-3)


def test_newer_format_is_rejected(directory):
    path = directory / "run" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(raykt.UserError, match="Upgrade raykt"):
        raykt.status(directory / "run")
