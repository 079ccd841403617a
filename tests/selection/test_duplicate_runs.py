"""Runs on a log with duplicate students: format 2 keeps them in one fold, and format 1 keeps its split."""

import json
from dataclasses import replace

import numpy as np
import pytest

import raykt
from benchmarks.duplicate_logs import COPIES, add_copies, make_random_log
from raykt.data.duplicates.student_groups import split_log
from raykt.data.sequences import Sequences
from raykt.data.splits import TEST, assign_roles, get_scoring_mask
from raykt.execution.in_process import InProcessExecutor
from raykt.runs.journal import Journal
from raykt.system import manifest
from raykt.training import prepared_dataset
from tests.logs import read_data
from tests.search.sweeps import IN_PROCESS, SteppedRunner

RNG = np.random.default_rng(0)
LOG = add_copies(
    make_random_log(RNG, 60, 60, 2000).assign(correct=RNG.integers(2, size=3600)), COPIES["whole"], 40, RNG
)
OPTIONS = {"space": "best_lr", "settings": {"epochs": 1}, "executor": IN_PROCESS}


def split_without_groups(log, split):
    return assign_roles(Sequences.from_log(log), log.name, split)


def count_answers_by_fold(sequences, column):
    return np.bincount(sequences[column][sequences.position > 0]).tolist()


def list_validation_sizes(directory):
    return [trial.curve[0]["answers"] for trial in Journal(directory / "journal.log").get_trials()]


def test_confirm_folds_and_bootstrap_use_groups(tmp_path):
    raykt.sweep(LOG, tmp_path / "run", trials=1, **OPTIONS)
    result = raykt.confirm(tmp_path / "run", executor=IN_PROCESS)
    sequences = split_log(read_data(LOG))
    assert list_validation_sizes(tmp_path / "run" / "confirm") == count_answers_by_fold(sequences, "group_fold")[2:]
    assert result["students"] == 12 < len(np.unique(sequences["student"][sequences["role"] == TEST]))


@pytest.mark.slow
def test_published_split_results_include_note(tmp_path):
    log = LOG.assign(part=LOG["student"] % 5 + 1)
    raykt.sweep(log, tmp_path / "run", trials=1, split="published", columns={"fold": "part"}, **OPTIONS)
    [note] = raykt.confirm(tmp_path / "run", executor=IN_PROCESS)["notes"]
    assert "published folds" in note
    assert "in the training set under another id" in note
    assert raykt.export(tmp_path / "run", ensemble=True).metrics["notes"] == [note]
    paths = [raykt.report(tmp_path / "run", tmp_path / "report.html"), *(tmp_path / "run" / "confirm").glob("table.*")]
    assert len(paths) == 4
    assert all(note in path.read_text("utf-8").replace("\\%", "%") for path in paths)


@pytest.mark.slow
def test_format_1_run_keeps_its_split(tmp_path, monkeypatch):
    run = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(prepared_dataset, "split_log", split_without_groups)
        patch.setattr(manifest, "FORMAT_VERSION", 1)
        raykt.sweep(LOG, run, trials=1, **OPTIONS)
    sequences = split_without_groups(read_data(LOG), "students")
    expected = count_answers_by_fold(sequences, "fold")
    assert expected[2] != count_answers_by_fold(split_log(read_data(LOG)), "group_fold")[2]
    raykt.resume(run, trials=2, executor=IN_PROCESS)
    raykt.sweep(LOG, run, trials=3, resume_if_exists=True, **OPTIONS)
    assert list_validation_sizes(run) == [expected[2]] * 3
    result = raykt.confirm(run, top=1, executor=IN_PROCESS)
    assert list_validation_sizes(run / "confirm") == expected[2:]
    assert "dates from format 1" in result["notes"][0]
    assert "dates from format 1" in raykt.report(run, tmp_path / "report.html").read_text("utf-8")
    exported = raykt.export(run)
    assert exported.metrics["test"]["answers"] == result["answers"] == get_scoring_mask(sequences, TEST).sum()
    assert 0 < raykt.evaluate(exported, LOG)["answers"] < result["answers"]
    assert json.loads((run / "manifest.json").read_text())["format_version"] == 1


def test_confirm_notes_families_without_finalist(tmp_path):
    class FailingRunner(SteppedRunner):
        def step(self, request):
            result = super().step(request)
            return replace(result, failure="Injected.") if request.config["model"] == "bkt" else result

    raykt.sweep(
        LOG,
        tmp_path,
        trials=2,
        **OPTIONS | {"space": "best_lr,bkt,majority", "executor": InProcessExecutor(FailingRunner)},
    )
    notes = raykt.confirm(tmp_path, per_model=True, executor=IN_PROCESS)["notes"]
    assert notes[1].startswith("bkt is excluded, because its trials failed. Run raykt resume with --retry-failed")
    assert notes[2].startswith("majority is excluded, because it has no trial")
