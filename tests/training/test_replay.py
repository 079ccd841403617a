"""Steps that are replayed as graphs: recorded operations on a CPU, and CUDA graphs where there is a GPU."""

import random

import numpy as np
import pytest
import torch

from raykt.evaluation.metrics import compute_metrics, compute_scores
from raykt.models import Model, registry
from raykt.models.config import build_config
from raykt.training.cuda_graph import create_stream
from raykt.training.schedule import StepSchedule, unpack_inputs
from raykt.training.stream import CaptureError, Stream
from raykt.training.trainer import GradientTrainer, run_trainer
from raykt.training.training_data import TrainingData
from tests.logs import make_log, prepare_dataset
from tests.training.recording import RecordingStream

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
SMALL = {"window": 16, "batch_size": 128}


@pytest.fixture(scope="module")
def prepared():
    return prepare_dataset(make_log(students=30, bundles=True, texts=True))


def create_trainer(prepared, model, device, replay=True, reject_read_backs=False, **settings):
    """Without `replay`, the same padded batches run eagerly."""
    device = torch.device(device)
    stream = RecordingStream(reject_read_backs) if device.type == "cpu" else create_stream(device)
    config = build_config(model, SMALL | settings, 0, prepared.profile)
    trainer = GradientTrainer(TrainingData(prepared.sequences, prepared.profile, device=device), config, stream)
    trainer.graphs.enabled = replay
    return trainer


def get_log_losses(trainer, epochs=3):
    return [trainer.train_epoch()["log_loss"] for _ in range(epochs)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", registry.get_built_in_models())
def test_replay_equals_eager_steps(prepared, model, device):
    replayed, eager = (
        create_trainer(prepared, registry.get_model_class(model), device, replay) for replay in (True, False)
    )
    assert get_log_losses(replayed) == pytest.approx(get_log_losses(eager), abs=1e-5)
    assert replayed.graphs.failure is None
    assert len(replayed.graphs) >= (1 if model == "majority" else 2)
    assert len(eager.graphs) == 0


@pytest.mark.parametrize("model", registry.get_built_in_models())
def test_steps_read_nothing_back(prepared, model):
    """Meta tensors have no values, so reading one raises, as does a shape that depends on data or a host tensor."""
    config = build_config(registry.get_model_class(model), SMALL, 0, prepared.profile)
    trainer = GradientTrainer(TrainingData(prepared.sequences, prepared.profile, device=torch.device("meta")), config)
    if model != "majority":
        trainer.train_step(*trainer.schedule.plan_epoch(1, np.random.default_rng(0), torch.device("meta"))[0])
    trainer.validator.enqueue()
    assert trainer.validator.logits.is_meta


class Linear(Model):
    name = "linear"

    def __init__(self, settings, profile):
        super().__init__(settings, profile)
        self.item = torch.nn.Embedding(profile.items, 1)

    def forward(self, batch):
        return self.item(batch.item)[..., 0] * (self.get_factor(batch) if self.training else 1)


class ReadsBack(Linear):
    def get_factor(self, batch):
        return 1 + batch.correct.mean().item()


class CountsSteps(Linear):
    step_count = 0

    def get_factor(self, batch):
        self.step_count += 1
        return 1 if self.step_count < 1000 else 2


class DrawsInPython(Linear):
    def __init__(self, settings, profile):
        super().__init__(settings, profile)
        self.rng = random.Random(0)

    def get_factor(self, batch):
        return self.rng.uniform(0.5, 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "cause"), [(ReadsBack, "read back|synchroniz"), (CountsSteps, "step_count"), (DrawsInPython, "differs")]
)
def test_uncapturable_model_runs_eagerly(prepared, model, cause, device):
    trainer, eager = (
        create_trainer(prepared, model, device, replay, reject_read_backs=True) for replay in (True, False)
    )
    tolerance = 1e-2 if model is DrawsInPython else 1e-6  # the failed verification has used some of its draws
    assert get_log_losses(trainer) == pytest.approx(get_log_losses(eager), abs=tolerance)
    assert pytest.RaisesExc(match=cause).matches(RuntimeError(trainer.graphs.failure))
    assert len(trainer.graphs) == 0


def test_corrupted_stream_restarts_training_eagerly(prepared, monkeypatch):
    class CorruptedStream(RecordingStream):
        def capture(self, function):
            self.is_corrupted = True
            raise CaptureError("the capture was invalidated")

    monkeypatch.setattr("raykt.training.trainer.create_stream", lambda _: CorruptedStream())
    config = build_config(registry.get_model_class("dkt"), SMALL, 0, prepared.profile)
    data = TrainingData(prepared.sequences, prepared.profile, device=torch.device("cpu"))
    expected = get_log_losses(GradientTrainer(data, config, Stream()))
    assert run_trainer(data, config, get_log_losses) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_static_shapes_keep_each_steps_windows(seed):
    prepared = prepare_dataset(make_log(students=150, steps=120, seed=seed))
    data = TrainingData(prepared.sequences, prepared.profile, device=torch.device("cpu"))
    settings = build_config(registry.get_model_class("dkt"), {"window": 60 + 35 * seed}, 0, prepared.profile).settings
    windows = data.get_training_windows(settings.window)

    def plan_epoch(static_shapes, epoch):
        schedule = StepSchedule(windows, data.group, settings, static_shapes)
        return schedule.plan_epoch(epoch, np.random.default_rng(epoch), data.device)

    shapes = {shape for shape, _ in plan_epoch(True, 1)}
    assert len(shapes) <= 4
    assert {shape for shape, _ in plan_epoch(True, 2)} == shapes
    for (shape, padded), (_, exact) in zip(plan_epoch(True, 1), plan_epoch(False, 1), strict=True):
        assert torch.equal(padded[: len(exact)], exact)
        _, lengths, skips = unpack_inputs(padded)[2].T
        assert (len(lengths), lengths.max() <= shape.length) == (shape.row_count, True)
        assert (skips >= lengths)[len(unpack_inputs(exact)[2]) :].all()


@pytest.mark.parametrize("device", DEVICES)
def test_device_metrics_equal_host_metrics(device):
    rng = np.random.default_rng(0)
    correct = rng.integers(2, size=5000)
    probabilities = rng.integers(0, 11, 5000) / 10
    actual = compute_metrics(*(torch.tensor(probabilities[correct == value], device=device) for value in (0, 1)), torch)
    assert torch.stack(actual).tolist() == pytest.approx(
        list(compute_scores(correct, probabilities).values())[:4], rel=1e-12
    )
