"""The families and the settings that a sweep samples."""

import numpy as np
import pytest

import raykt
from raykt.runs.journal import Budget, Journal
from raykt.runs.records import TrialState
from raykt.search.sampler import ConfigSampler
from raykt.search.space import Space
from tests.logs import make_log, make_trainer, prepare_dataset
from tests.search.sweeps import create_run, create_scripted_runner, run_in_process


def list_params(run):
    return [trial["params"] for trial in raykt.status(run)["trials"]]


@pytest.mark.slow
def test_sampler_starts_with_defaults_and_converges(tmp_path):
    runner = create_scripted_runner(lambda config, _: 0.8 - abs(config["m"] - 8) / 100, epochs=1)
    run_in_process(create_run(tmp_path, "eakt", trials=40), runner)
    params = list_params(tmp_path)
    assert params[0] | {"seed": 0} == make_trainer(make_log(), "eakt").config.to_dict()
    assert np.median([abs(trial["m"] - 8) for trial in params[20:]]) < 1.5  # random sampling gives 3


def test_sampled_configs_are_valid_and_distinct(tmp_path):
    settings = {"m": {"low": 2, "high": 5, "when": {"head": "sum"}}, "head": ["sum", "product"], "width": [30, 32, 64]}
    run = create_run(tmp_path, {"models": {"eakt": settings}}, trials=12)
    run_in_process(run, create_scripted_runner(lambda *_: 0.7, epochs=1))
    params = list_params(run)
    assert {(trial["head"], trial["m"] >= 2) for trial in params} == {("sum", True), ("product", False)}
    assert {trial["width"] for trial in params} == {32, 64}
    assert len({str(trial) for trial in params}) == 12


def test_auto_space_favors_best_family(tmp_path):
    runner = create_scripted_runner(lambda config, _: 0.8 if config["model"] == "simplekt" else 0.7, epochs=1)
    run_in_process(create_run(tmp_path, "auto", trials=24), runner)
    families = [trial["family"] for trial in raykt.status(tmp_path)["trials"]]
    assert families[:3] == ["tally", "best_lr", "dkt"]
    assert len(set(families)) >= 8
    assert families.count("simplekt") > 12


@pytest.mark.parametrize("state", [TrialState.PRUNED, TrialState.RUNNING, TrialState.FAILED])
def test_two_objectives_with_unscored_trials(tmp_path, state):
    """Trials that the deadline stopped have intermediate values and no final ones."""
    journal = Journal.create(tmp_path / "journal.log", Budget(20), ("auc", "wrs"))
    family = Space.load("dkt").families["dkt"]
    sampler = ConfigSampler(family, journal.objectives, prepare_dataset(make_log()).profile, seed=0)
    for number in range(14):
        journal.start_trial(sampler.sample_config(journal.get_trials(), number))
        journal.record_epoch(number, 1, 0.6)
        if number % 2:
            journal.finish_trial(number, TrialState.COMPLETE, [0.6 + number / 100, 0.5], curve=[])
        elif state != TrialState.RUNNING:
            journal.finish_trial(number, state, [], curve=[])
    assert len({trial.config["lr"] for trial in journal.get_trials()}) == 14
