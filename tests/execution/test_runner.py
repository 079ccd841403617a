"""Many trials in one process: on a CPU, and on CUDA streams where there is a GPU."""

import copy
from functools import partial

import pytest
import torch

import raykt
from raykt.execution import runner
from raykt.execution.background import BackgroundRunner
from raykt.execution.in_process import InProcessExecutor
from raykt.execution.runner import TrialRunner
from raykt.models import register, registry
from raykt.training.trainer import GradientTrainer
from tests.logs import make_log

pytestmark = pytest.mark.slow
LOG = make_log()
SETTINGS = {"epochs": 3, "batch_size": 64, "window": 8}  # over 16 steps, so that epochs interleave
SPACE = {"models": dict.fromkeys(("tally", "dkt", "saint", "eakt", "best_lr"), SETTINGS)}
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


def create_background_runner(*arguments, **options):
    return BackgroundRunner(TrialRunner(*arguments, **options))


def run_sweep(directory, create_runner=TrialRunner, max_slots=8, device="cpu", space=SPACE, **options):
    executor = InProcessExecutor(partial(create_runner, device=torch.device(device)), max_slots)
    return raykt.sweep(LOG, directory, space=space, trials_per_model=1, executor=executor, **options)


def get_values(status):
    return {trial["family"]: trial["value"] for trial in status["trials"]}


@pytest.fixture(scope="module", params=DEVICES)
def lone_trials(request, tmp_path_factory):
    return request.param, get_values(run_sweep(tmp_path_factory.mktemp("lone"), max_slots=1, device=request.param))


@pytest.mark.parametrize("create_runner", [TrialRunner, create_background_runner])
def test_trial_does_not_depend_on_others(lone_trials, create_runner, tmp_path, monkeypatch):
    device, expected = lone_trials
    order = []
    train_step = GradientTrainer.train_step
    monkeypatch.setattr(
        GradientTrainer,
        "train_step",
        lambda trainer, *rest: order.append(trainer.model.name) or train_step(trainer, *rest),
    )
    status = run_sweep(tmp_path, create_runner, device=device)
    assert get_values(status) == pytest.approx(expected, abs=0 if device == "cpu" else 1e-3)
    assert len(set(order[: 4 * 16])) >= 4
    assert not raykt.export(tmp_path).metrics["retrained"]


@pytest.mark.parametrize("checkpoint_interval", [0, 1000])
def test_killed_runner_resumes(lone_trials, checkpoint_interval, tmp_path, monkeypatch):
    class Killed(TrialRunner):
        def exchange(self, command):
            report = super().exchange(command)
            if any(len(result.curve) == 2 for result in report.results):
                raise SystemExit
            return report

    device, expected = lone_trials
    monkeypatch.setattr(runner, "_CHECKPOINT_INTERVAL", checkpoint_interval)
    with pytest.raises(SystemExit):
        run_sweep(tmp_path, Killed, device=device)
    assert bool(list(tmp_path.glob("trials/*/attempt*"))) == (checkpoint_interval == 0)
    actual = get_values(run_sweep(tmp_path, device=device, resume_if_exists=True))
    assert actual == pytest.approx(expected, abs=0 if device == "cpu" else 1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_pruner_stops_trials_at_its_epoch(device, tmp_path):
    space = {"models": {"best_lr": {"lr": {"low": 1e-5, "high": 0.1, "log": True}, "epochs": 6, "batch_size": 512}}}
    executor = InProcessExecutor(partial(create_background_runner, device=torch.device(device)), 8)
    trials = raykt.sweep(LOG, tmp_path, space=space, trials=24, executor=executor)["trials"]
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert min(trial["epochs"] for trial in trials if trial["state"] == "pruned") == 1


@pytest.mark.parametrize("device", DEVICES)
def test_confirm_mixes_folds(device, tmp_path):
    def confirm(name, max_slots):
        run_sweep(tmp_path / name, device=device, space={"models": {"dkt": SETTINGS}})
        executor = InProcessExecutor(partial(TrialRunner, device=torch.device(device)), max_slots)
        return raykt.confirm(tmp_path / name, executor=executor)["models"]["dkt, trial 0"]["valid_auc"]

    assert confirm("shared", 8) == pytest.approx(confirm("alone", 1), abs=0 if device == "cpu" else 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["item", "synchronize", "memory"])
def test_real_cuda_faults(fault, tmp_path, capfd):
    @register("faulty")
    class Faulty(registry.get_model_class("dkt")):
        def forward(self, batch):
            logits = super().forward(batch)
            if logits.is_cuda and self.training and self.settings.epochs == 3:
                if fault == "item":
                    logits.sum().item()
                elif fault == "synchronize":
                    torch.cuda.synchronize()
                else:
                    logits.new_empty(2**40)
            return logits

    space = copy.deepcopy(SPACE)
    space["models"] = {"faulty": SETTINGS} | space["models"]
    states = [trial["state"] for trial in run_sweep(tmp_path, device="cuda:0", space=space)["trials"]]
    assert states == ["failed" if fault == "memory" else "complete"] + ["complete"] * 5
    expected = "ran out of GPU memory" if fault == "memory" else "faulty runs without CUDA graphs"
    assert expected in capfd.readouterr().err
