"""The scheduler's decisions, and their record in the run directory."""

import os
import shutil
from collections import Counter

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import raykt
from raykt.data.splits import VALID, get_scoring_mask
from raykt.inference.scoring import compute_probabilities
from raykt.runs.directory import RunDirectory
from raykt.runs.journal import Journal
from raykt.runs.trial_files import TrialFiles
from raykt.search.budget import extend_budget
from raykt.search.trial_sources import RETAINED_TRIAL_COUNT
from raykt.system.storage import Store
from raykt.training.dataset_files import load_dataset
from raykt.training.trainer import GradientTrainer
from tests.logs import make_log, make_trainer, read_data
from tests.search.sweeps import (
    IN_PROCESS,
    QUICK_SPACE,
    SteppedRunner,
    create_run,
    create_scripted_runner,
    run_in_process,
    summarize_trials,
)


class SimulatedKill(BaseException):
    """Stops the driver without running any `except Exception` handler."""


def read_trials(run):
    return summarize_trials(raykt.status(run))


def list_paths(run):
    return {path.relative_to(run) for path in run.rglob("*")}


def call_before(monkeypatch, owner, name, hook):
    original = getattr(owner, name)

    def call_with_hook(*arguments):
        hook()
        return original(*arguments)

    monkeypatch.setattr(owner, name, call_with_hook)


def test_pruning_compares_within_family(tmp_path):
    def get_auc(config, epoch):
        return 0.8 - config["lr"] if config["model"] == "dkt" else 0.5 + epoch * 0.06

    run_in_process(create_run(tmp_path, "dkt,sakt", trials=16, trials_per_model=8), create_scripted_runner(get_auc))
    counts = Counter((trial["params"]["model"], trial["state"]) for trial in read_trials(tmp_path))
    assert counts["sakt", "complete"] == 8
    assert counts["dkt", "complete"] + counts["dkt", "pruned"] == 8
    assert counts["dkt", "pruned"] > 0


def test_pruning_uses_three_best_complete_trials(tmp_path):
    curves = [
        [0.60, 0.70, 0.80, 0.80],
        [0.55, 0.65, 0.79, 0.79],  # below trial 0, but one reference trial is too few
        [0.54, 0.90, 0.90, 0.90],  # below both
        [0.56, 0.66, 0.81, 0.81],
        [0.70, 0.70, 0.70, 0.70],  # above all at first, and below the median at epoch 3
        [0.56, 0.66, 0.82, 0.82],  # not below the minimum; it replaces trial 1 as a reference
        [0.555, 0.90, 0.90, 0.90],
        [0.60, 0.70, 0.805, 0.90],  # above only the third best
    ]
    numbers_by_lr = {}

    def get_auc(config, epoch):
        number = numbers_by_lr.setdefault(config["lr"], len(numbers_by_lr))
        return curves[number][epoch - 1]

    run_in_process(create_run(tmp_path, trials=len(curves)), create_scripted_runner(get_auc, epochs=4))
    assert [trial["epochs"] for trial in read_trials(tmp_path)] == [4, 4, 1, 4, 3, 4, 1, 3]


def test_trial_value_is_best_epoch(tmp_path):
    runner = create_scripted_runner(lambda _, epoch: [0.6, 0.9, 0.7][epoch - 1], epochs=3)
    run_in_process(create_run(tmp_path, trials=1), runner)
    assert raykt.status(tmp_path)["best"]["value"] == 0.9


@pytest.mark.slow
def test_kill_before_any_write_is_recoverable(tmp_path, monkeypatch):
    counts = Counter()
    fatal_write_index = None

    def count_write():
        counts["writes"] += 1
        if counts["writes"] - 1 == fatal_write_index:
            raise SimulatedKill

    reference = create_run(tmp_path / "reference", trials=6)
    template = create_run(tmp_path / "template", trials=6)
    call_before(monkeypatch, GradientTrainer, "iter_epoch", lambda: counts.update(["epochs"]))
    call_before(monkeypatch, JournalFileBackend, "append_logs", count_write)
    for name in ("write", "delete", "delete_all"):
        call_before(monkeypatch, Store, name, count_write)
    run_in_process(reference)
    reference_counts = counts.copy()
    assert reference_counts["epochs"] == sum(trial["epochs"] for trial in read_trials(reference))
    assert "pruned" in [trial["state"] for trial in read_trials(reference)]
    for fatal_write_index in range(0, reference_counts["writes"], 3):
        run = shutil.copytree(template, tmp_path / str(fatal_write_index))
        counts.clear()
        with pytest.raises(SimulatedKill):
            run_in_process(run)
        run_in_process(run)
        assert read_trials(run) == read_trials(reference)
        assert counts["epochs"] <= reference_counts["epochs"] + 1
        assert list_paths(run) == list_paths(reference)


def test_moved_run_with_truncated_files_resumes(tmp_path, monkeypatch):
    save_checkpoint = TrialFiles.save_checkpoint

    def save_and_kill(files, attempt, epoch, content):
        save_checkpoint(files, attempt, epoch, content)
        if epoch == 3:
            raise SimulatedKill

    reference = create_run(tmp_path / "reference", trials=2)
    run_in_process(reference)
    run = create_run(tmp_path / "original", trials=2)
    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(TrialFiles, "save_checkpoint", save_and_kill)
        run_in_process(run)
    run = run.rename(tmp_path / "moved [1]")
    with (run / "journal.log").open("ab") as journal:
        journal.write(b'{"op_code":7,"wor')
    os.truncate(run / "trials" / "0" / "attempt1-epoch3.safetensors", 100)
    assert raykt.status(run)["counts"]["running"] == 1
    run_in_process(run)
    assert read_trials(run) == read_trials(reference)


def test_extended_sweep_equals_uninterrupted_sweep(tmp_path):
    reference = create_run(tmp_path / "reference", trials=9)
    run_in_process(reference)
    run = create_run(tmp_path / "extended", trials=4)
    run_in_process(run)
    journal = RunDirectory(run).open_journal()
    with pytest.raises(raykt.UserError, match="4 trials already"):
        extend_budget(journal, 3, None, None, 1)
    journal.budget = extend_budget(journal, 9, None, None, 1)
    run_in_process(run)
    assert read_trials(run) == read_trials(reference)


def test_deadline_completes_best_trial_for_export(tmp_path):
    run = create_run(tmp_path / "run", seconds=1e-6)
    run_in_process(run, SteppedRunner, max_slots=2)
    trials = sorted(read_trials(run), key=lambda trial: trial["value"])
    assert [(trial["state"], trial["epochs"]) for trial in trials] == [("running", 1), ("complete", 1)]
    exported = raykt.export(run)
    assert exported.config["epochs"] == 1
    assert not exported.metrics["retrained"]
    journal = RunDirectory(run).open_journal()
    assert journal.elapsed_seconds > 0
    assert extend_budget(journal, None, "1m", None, 1).seconds == 60 + journal.elapsed_seconds


def test_trials_stopped_by_deadline_resume(tmp_path):
    space = {"models": {"dkt": {"epochs": 3, "lr": [0.01, 0.02]}, "best_lr": {"epochs": 3}}}
    reference = create_run(tmp_path / "reference", space, trials=3)
    run_in_process(reference, SteppedRunner, max_slots=3)
    run = create_run(tmp_path / "stopped", space, trials=3, seconds=1e-6)
    run_in_process(run, SteppedRunner, max_slots=3)
    journal = RunDirectory(run).open_journal()
    assert {trial.family for trial in journal.get_ranked_trials()} == {"dkt", "best_lr"}
    assert Counter(trial["state"] for trial in read_trials(run)) == {"complete": 2, "running": 1}

    results = []

    class RecordingRunner(SteppedRunner):
        def step(self, request):
            results.append(super().step(request))
            return results[-1]

    journal.budget = extend_budget(journal, 3, None, None, 2)
    run_in_process(run, RecordingRunner, max_slots=3)
    assert raykt.status(run)["counts"] == {"complete": 3, "pruned": 0, "failed": 0, "running": 0}
    expected_values = [trial.value for trial in RunDirectory(reference).get_ranked_trials()]
    assert [trial.value for trial in journal.get_ranked_trials()] == expected_values
    # A first epoch that has its original duration was restored, and not trained again.
    original_durations = {trial.curve[0]["seconds"] for trial in journal.get_trials() if trial.stopped_early}
    assert len(original_durations) == 2
    assert original_durations < {result.curve[0]["seconds"] for result in results}
    assert {path.name for path in run.glob("trials/*/*")} == {"weights.safetensors"}


def test_trial_stopped_before_first_epoch_resumes(tmp_path):
    run = create_run(tmp_path, "majority,best_lr", trials=2, seconds=1e-6)
    run_in_process(run, max_slots=2)
    assert [(trial["state"], trial["epochs"]) for trial in read_trials(run)] == [("complete", 1), ("running", 0)]
    journal = RunDirectory(run).open_journal()
    journal.budget = extend_budget(journal, None, "1m", None, 2)
    run_in_process(run)
    assert [trial["state"] for trial in read_trials(run)] == ["complete", "complete"]


def test_nan_fails_only_its_trial(tmp_path):
    run_in_process(create_run(tmp_path, {"models": {"sakt": {"lr": 1e30}, **QUICK_SPACE["models"]}}, trials=3))
    status = raykt.status(tmp_path)
    assert [trial["state"] for trial in status["trials"]] == ["failed", "complete", "complete"]
    assert "NaN" in status["trials"][0]["cause"]
    assert status["best"]["number"] > 0


def test_full_disk_stops_sweep_without_failing_trials(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    create_run(tmp_path, trials=2)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", raise_disk_full)
        assert "No space left" in run_in_process(tmp_path).fatal_error
    run_in_process(tmp_path)
    assert raykt.status(tmp_path)["counts"]["complete"] == 2


@pytest.mark.slow
def test_export_retrains_trials_without_retained_weights(tmp_path):
    run_in_process(create_run(tmp_path, {"models": {"majority": None, **QUICK_SPACE["models"]}}, trials=14))
    trials = raykt.status(tmp_path)["trials"]
    ranked = sorted((trial for trial in trials if trial["state"] == "complete"), key=lambda trial: -trial["value"])
    retained_numbers = {0, *(trial["number"] for trial in ranked[:RETAINED_TRIAL_COUNT])}
    assert len(retained_numbers) < len(trials)
    expected_files = {tmp_path / f"trials/{number}/weights.safetensors" for number in retained_numbers}
    assert set(tmp_path.glob("trials/*/*")) == expected_files
    for trial in trials:
        metrics = raykt.export(tmp_path, trial=trial["number"], progress=False).metrics
        assert metrics["retrained"] == (trial["number"] not in retained_numbers)
        assert metrics["valid"]["auc"] == pytest.approx(trial["value"], abs=1e-6)


def test_export_reproduces_trial_predictions(tmp_path):
    run = create_run(tmp_path / "run", {"models": {"tally": {"epochs": 2, "window": 8}}}, trials=1)
    run_in_process(run)
    raykt.export(run, tmp_path / "best")
    exported = raykt.load(tmp_path / "best")
    trainer = make_trainer(make_log(), "tally", window=8)
    for _ in range(exported.metrics["best_epoch"]):
        trainer.train_epoch()
    dataset = load_dataset(run, RunDirectory(run).manifest)
    rows = read_data(make_log()).answers["row"][get_scoring_mask(dataset.sequences, VALID)]
    actual = exported.predict(make_log())["p_correct"][rows]
    np.testing.assert_allclose(actual, compute_probabilities(trainer.validator.logits.cpu().numpy()), atol=1e-5)


def test_journal_is_optuna_study_without_test_scores(tmp_path):
    run_in_process(create_run(tmp_path, trials=2))
    path = tmp_path / "journal.log"
    study = optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(path))))
    assert study.best_value == raykt.status(tmp_path)["best"]["value"]
    assert list(study.best_params) == ["best_lr.lr"]
    assert "test" not in path.read_text()
    assert Journal(path).budget.trials == 2


def test_resume_rejects_changed_data(tmp_path):
    other_run = create_run(tmp_path / "other", data=make_log(seed=1), trials=1)
    run = create_run(tmp_path / "run", trials=1)
    shutil.copy(other_run / "sequences.parquet", run)
    with pytest.raises(raykt.UserError, match="does not match the run's data fingerprint"):
        raykt.resume(run, executor=IN_PROCESS)
