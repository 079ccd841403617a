"""Confirmation of a sweep, and the exports and tables that follow from it."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import raykt
from raykt.evaluation.comparison import METRICS
from raykt.evaluation.metrics import compute_auc
from raykt.execution.in_process import InProcessExecutor
from raykt.runs.directory import RunDirectory
from raykt.runs.journal import Journal
from raykt.selection.ensemble_selection import compute_greedy_weights
from tests.logs import make_log, prepare_dataset, read_data
from tests.search.sweeps import IN_PROCESS, SteppedRunner, use_in_process_executor

LOG = make_log(students=100)
SPACE = {"models": {"tally": {"epochs": 2, "width": [8, 16]}, "best_lr": {"epochs": 3, "l2": [1, 2]}, "majority": None}}


def run_sweep(log, out):
    raykt.sweep(log, out, space=SPACE, trials=5, progress=False, executor=IN_PROCESS)
    return out


def confirm_run(run, executor=IN_PROCESS, **options):
    return raykt.confirm(run, executor=executor, **options)


def read_fits(run):
    return Journal(run / "confirm" / "journal.log").get_trials()


@pytest.fixture(scope="module")
def template_run(tmp_path_factory):
    return run_sweep(LOG, tmp_path_factory.mktemp("run"))


@pytest.fixture
def run(template_run, tmp_path):
    return shutil.copytree(template_run, tmp_path / "run")


@pytest.mark.slow
def test_confirm_validates_on_each_non_test_fold(run, cli, monkeypatch):
    use_in_process_executor(monkeypatch)
    result = cli("confirm", run, "--per-model", "--seeds", 2, "--json").json()
    sequences = prepare_dataset(LOG).sequences
    fold_sizes = np.bincount(sequences["fold"][sequences.position > 0])
    fits = read_fits(run)
    expected = [(fold, seed) for fold in (2, 3, 4, 5) for _ in range(3) for seed in (0, 1)]
    assert [(fit.fold, fit.config["seed"]) for fit in fits] == expected
    assert all(fit.curve[0]["answers"] == fold_sizes[fit.fold] for fit in fits)
    assert result["answers"] == fold_sizes[1]
    assert result["winner"] == max(result["models"], key=lambda name: result["models"][name]["valid_auc"])
    assert all(set(METRICS) <= scores.keys() & scores["difference"].keys() for scores in result["models"].values())
    assert any(line.startswith("It is better than") and "majority" in line for line in result["verdict"])
    assert "test" not in (run / "journal.log").read_text() + (run / "confirm" / "journal.log").read_text()
    assert "The winner on validation is" in cli("confirm", run, "--per-model").out


@pytest.mark.slow
def test_selection_ignores_test_answers(run, tmp_path):
    flipped_log = LOG.copy()
    test_rows = read_data(LOG).answers["row"][prepare_dataset(LOG).sequences["fold"] == 1]
    flipped_log.loc[test_rows, "correct"] ^= 1
    flipped_run = run_sweep(flipped_log, tmp_path / "flipped")
    original = confirm_run(run)
    flipped = confirm_run(flipped_run)
    assert list(original["models"]) == list(flipped["models"])
    assert original["winner"] == flipped["winner"]
    assert original["models"][original["winner"]]["auc"] != flipped["models"][flipped["winner"]]["auc"]
    expected_members = raykt.export(run, ensemble=True).metrics["members"]
    assert raykt.export(flipped_run, ensemble=True).metrics["members"] == expected_members


@pytest.mark.slow
def test_confirm_resumes_without_repeating_fits(run, template_run, tmp_path):
    class InterruptingRunner(SteppedRunner):
        def step(self, request):
            if request.number == 5:
                raise KeyboardInterrupt
            return super().step(request)

    with pytest.raises(KeyboardInterrupt):
        confirm_run(run, InProcessExecutor(InterruptingRunner), top=2)
    finished_fits = read_fits(run)[:5]
    actual = confirm_run(run, top=3)
    assert len(read_fits(run)) == 12
    assert read_fits(run)[:5] == finished_fits
    expected = confirm_run(shutil.copytree(template_run, tmp_path / "reference"), top=3)
    assert actual["models"] == expected["models"]


@pytest.mark.slow
def test_export_uses_confirmed_winner_until_outranked(run):
    class BiasedRunner(SteppedRunner):
        def step(self, request):
            result = super().step(request)
            bonus = 0.45 if request.config["model"] == "majority" else 0
            return replace(result, curve=[epoch | {"auc": epoch["auc"] + bonus} for epoch in result.curve])

    confirm_run(run, InProcessExecutor(BiasedRunner), per_model=True)
    exported = raykt.export(run)
    assert exported.config["model"] == "majority"
    assert exported.metrics["test_auc_over_folds"] == 0.5
    journal = RunDirectory(run).open_journal()
    best = journal.get_ranked_trials()[0]
    number = journal.start_trial(best)
    journal.finish_trial(number, best.state, [0.99], curve=best.curve)
    assert raykt.export(run).metrics["trial"] == number


@pytest.mark.slow
@pytest.mark.parametrize("is_confirmed", [False, True])
def test_ensemble_export_loads_and_predicts(run, tmp_path, cli, is_confirmed):
    if is_confirmed:
        confirm_run(run, per_model=True)
    metrics = cli("export", run, "--ensemble", "--out", tmp_path / "ensemble", "--json").json()
    assert sum(member["weight"] for member in metrics["members"]) == pytest.approx(1)
    assert (metrics["test_auc_over_folds"] is not None) == is_confirmed
    ensemble = raykt.load(tmp_path / "ensemble")
    actual_auc = raykt.evaluate(ensemble, LOG)["models"]["ensemble"]["auc"]["value"]
    assert actual_auc == pytest.approx(metrics["test"]["auc"], abs=1e-5)
    history = LOG[LOG["student"] == "pupil-3"]
    last_answer = history.iloc[-1]
    actual = ensemble.predict_next(history[:-1], [last_answer["item"]], last_answer["time"]).item()
    assert actual == pytest.approx(ensemble.predict(history)["p_correct"].iloc[-1], abs=1e-5)
    states = ensemble.mastery(LOG)
    assert states.shape == (100, 5)
    assert (states > 0).all(axis=None)


def test_greedy_weights_exclude_noise():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(3, 5000))
    correct = (rng.logistic(size=5000) < 2 * signals[0] + signals[1]).astype(int)
    weights = compute_greedy_weights(correct, list(signals))
    np.testing.assert_allclose(weights, [2 / 3, 1 / 3, 0], atol=0.09)
    assert compute_auc(correct, weights @ signals) > compute_auc(correct, signals[0])


@pytest.mark.parametrize("flags", [[], ["--ensemble"]])
def test_refit_uses_all_answers_and_keeps_scores(run, tmp_path, cli, flags):
    expected_scores = cli("export", run, *flags, "--out", tmp_path / "before", "--json").json()["test"]
    assert "from before the refit" in cli("export", run, *flags, "--refit", "--out", tmp_path / "refit").out
    refitted = raykt.load(tmp_path / "refit")
    assert refitted.metrics["refit"] is True
    assert refitted.metrics["test"] == expected_scores
    members = [member for _, member in refitted.members] if flags else [refitted]
    assert {member.model.profile.answers for member in members} == {len(LOG)}
    with pytest.raises(raykt.UserError, match="refitted on all of these answers"):
        raykt.evaluate(refitted, LOG)


@pytest.mark.slow
def test_tables_include_provenance_and_escape_text(run, tmp_path, cli):
    with pytest.raises(raykt.UserError, match="not confirmed"):
        raykt.table(run)
    data = tmp_path / "=a_b & 5%|c.csv"
    LOG.to_csv(data, index=False)
    other_run = tmp_path / "other"
    raykt.sweep(data, other_run, space="majority", trials=1, split="time", executor=IN_PROCESS)
    result = confirm_run(run, per_model=True)
    assert confirm_run(other_run, per_model=True)["folds"] == [2]
    for suffix in ("csv", "md", "tex"):
        out = tmp_path / f"all.{suffix}"
        for _ in range(2):  # the second call must recognize the file as a table to replace it
            assert cli("table", run, other_run, "--out", out).code == 0
        for path in (out, run / "confirm" / f"table.{suffix}"):
            text = path.read_text("utf-8")
            assert all(part in text for part in (result["fingerprint"][:16], "students", "5 trials", "torch 2."))
    records = pd.read_csv(tmp_path / "all.csv")
    assert records["data"].iloc[-1] == "'=a_b & 5%|c.csv"
    assert records["auc_low"][0] == pytest.approx(result["models"][result["winner"]]["auc"]["low"])
    assert r"| =a_b \& 5%\|c.csv |" in (tmp_path / "all.md").read_text("utf-8")
    assert r" =a\_b \& 5\%\textbar{}c.csv \\" in (tmp_path / "all.tex").read_text("utf-8")
    assert raykt.table([run, other_run]).shape == (3, 3)
