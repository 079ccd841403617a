"""The fit loop, for one process or a group of them, on a CPU or a GPU."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.errors import TrainingFailed
from raykt.evaluation.metrics import find_best_epoch
from raykt.features.training_set import TrainingSet
from raykt.models import registry
from raykt.models.base import Model
from raykt.models.config import Config, build_config
from raykt.training.cuda_graph import create_stream
from raykt.training.optimizer import AdamW, update_averages
from raykt.training.replay import GraphCache, Step, log_graph_failure
from raykt.training.schedule import BatchShape, StepSchedule, unpack_inputs
from raykt.training.stream import CaptureError, CompletedEvent, Event, RandomState, Stream
from raykt.training.training_data import TrainingData
from raykt.training.validation import Validator

# The fractions of training answers whose item, and whose skills and text too, are masked to train the "unknown" id.
_ITEM_MASK_RATE = 0.01
_SKILL_MASK_RATE = 0.003
_MIN_DELTA = 1e-4  # in AUC; a smaller gain does not reset early stopping
_STEPS_PER_CHUNK = 16  # at most two chunks are enqueued, so that a full launch queue never blocks other trials


class _Loss(nn.Module):
    """A worker's part of the mean loss. DDP wraps this, so that it also sees the weights that only a penalty uses."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, scale: Tensor) -> Tensor:
        weight = batch.target_mask.float()
        total = nn.functional.binary_cross_entropy_with_logits(
            self.model(batch), batch.correct, weight, reduction="sum"
        )
        return total * scale + self.model.penalty()


class GradientTrainer:
    """One model in training. All its randomness follows from the seed and the epoch, so it resumes exactly.

    Attributes:
        curve: The validation metrics and the seconds of each epoch.
        best_weights: The weights of the best epoch.
        ema_model: The moving average of `model`, which is what is scored and kept.
    """

    def __init__(
        self, data: TrainingData, config: Config, stream: Stream | None = None, use_graphs: bool = True
    ) -> None:
        """Initialize the model.

        Args:
            data: The worker's share of the log.
            config: The model, its settings and the seed.
            stream: Where the operations run. By default, a new stream of `data.device`.
            use_graphs: Whether steps are replayed as graphs where the stream can capture them. DDP's never are.
        """
        self.data = data
        self.config = config
        self.settings = config.settings
        self.stream = stream or create_stream(data.device)
        self.curve: list[dict[str, float]] = []
        self.best_weights: dict[str, Tensor] = {}
        self._random_state = RandomState(data.device)
        use_graphs = use_graphs and data.group.world_size == 1
        self.graphs = GraphCache(self.stream, self._random_state, data.verified_steps, use_graphs)
        # Once glibc has freed a block this large, it keeps each step's memory for the next, which spares page faults.
        np.empty(31 * 2**20, np.uint8)
        self._seed(epoch=0, rank=0)
        with self.activate():
            self._create_model()
            self._create_steps()

    def _create_model(self) -> None:
        data = self.data
        self.model = self.config.model(self.settings, data.profile)
        self.model.start(TrainingSet(data.training, data.group, self._train_auxiliary_model))
        self.tensors = data.get_tensors(self.model)
        self.ema_model = copy.deepcopy(self.model).to(data.device).eval()
        self.model.to(data.device).train()
        self._weights: list[Tensor] = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._averages: list[Tensor] = [weight for weight in self.ema_model.parameters() if weight.requires_grad]
        self.optimizer = AdamW(self._weights, self.settings.lr, self.settings.weight_decay)
        self._loss: nn.Module = _Loss(self.model)
        if self._weights and data.group.world_size > 1:
            self._loss = nn.parallel.DistributedDataParallel(self._loss, find_unused_parameters=True)

    def _create_steps(self) -> None:
        data = self.data
        group = data.group
        windows = data.get_training_windows(self.settings.window)
        self.schedule = StepSchedule(windows, group, self.settings, static_shapes=self.graphs.enabled)
        answer_counts = group.gather_objects(len(data.answers))
        self._first_answer = sum(answer_counts[: group.rank])
        self._total_answer_count = sum(answer_counts)
        self._id_masks = torch.zeros(2, len(data.answers), dtype=torch.bool, device=data.device)
        self.validator = Validator(data, self.ema_model, self.tensors)
        state = [*self._weights, *self._averages, *self.model.buffers(), *self.optimizer.state.values()]
        # Not the weights: Adam turns a gradient that is only rounding noise into a full step in either direction.
        self._training_step = Step("training", self.model, state, self.optimizer.get_first_moments())
        self._validation_step = Step("validation", self.ema_model, [self.validator.logits], [self.validator.logits])

    @property
    def done(self) -> bool:
        aucs = [epoch["auc"] for epoch in self.curve]
        patience = self.settings.patience
        stalled = len(aucs) > patience and max(aucs[-patience:]) < max(aucs[:-patience]) + _MIN_DELTA
        return stalled or len(aucs) >= self.settings.epochs

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Use this trainer's stream and random state inside the block."""
        with self.stream.activate(), self._random_state.activate():
            yield

    def train_step(self, shape: BatchShape, inputs: Tensor) -> None:
        """Take one optimizer step. Only `inputs` varies between steps of one `shape`, and no value is read back."""
        scale, rate, spans = unpack_inputs(inputs)
        batch = self.tensors.gather_batch(spans, shape.length, shape.bundled, self.data.training_mask, self._id_masks)
        with torch.enable_grad():
            self._loss(batch, scale).backward()
        self.optimizer.step()
        update_averages(self._averages, self._weights, rate)

    def train_epoch(self) -> dict[str, float]:
        """Train for one epoch, then validate, and return the metrics."""
        self._wait_for(self.iter_epoch())
        return self.curve[-1]

    def iter_epoch(self) -> Iterator[Event]:
        """Run `train_epoch` as a coroutine: it yields the event after which it should be resumed.

        Raises:
            TrainingFailed: If the predictions become NaN.
        """
        start_time = time.perf_counter()
        number = len(self.curve) + 1
        yield from self._iter_training(number)
        with self.activate():
            no_inputs = self._id_masks[:0]
            self.graphs.run(self._validation_step, None, lambda _: self.validator.enqueue(), no_inputs)
        yield self.stream.record_event()
        with self.activate():
            metrics = self.validator.read_metrics()
            if math.isnan(metrics["log_loss"]):
                raise TrainingFailed(
                    f"The predictions became NaN in epoch {number}. Try a lower lr than {self.settings.lr:g}."
                )
            self.curve.append(metrics)
            if find_best_epoch(self.curve) == number:
                self.best_weights = {name: values.clone() for name, values in self.ema_model.state_dict().items()}
        metrics["seconds"] = time.perf_counter() - start_time

    def _iter_training(self, epoch: int) -> Iterator[Event]:
        if not self._weights:
            return
        rng = np.random.default_rng([self.config.seed, epoch])
        self._seed(epoch, self.data.group.rank)
        with self.activate():
            steps = self.schedule.plan_epoch(epoch, rng, self.data.device)
            draws = rng.random(self._total_answer_count, np.float32)[self._first_answer :][: self._id_masks.shape[1]]
            self._id_masks.copy_(torch.from_numpy(np.stack([draws < _ITEM_MASK_RATE, draws < _SKILL_MASK_RATE])))
        previous_chunk: Event = CompletedEvent()
        for chunk in batched(steps, _STEPS_PER_CHUNK):
            with self.activate():
                for shape, inputs in chunk:
                    self.graphs.run(self._training_step, shape, partial(self.train_step, shape), inputs)
            latest_chunk = self.stream.record_event()
            yield previous_chunk
            previous_chunk = latest_chunk
        with self.activate():
            for average, buffer in zip(self.ema_model.buffers(), self.model.buffers(), strict=True):
                average.copy_(buffer)

    def _wait_for(self, events: Iterator[Event]) -> None:
        for event in events:
            event.synchronize()
        self.stream.record_event().synchronize()

    def _seed(self, epoch: int, rank: int) -> None:
        self._random_state.seed(int(np.random.SeedSequence([self.config.seed, epoch, rank]).generate_state(1)[0]))

    def _train_auxiliary_model(self, name: str, **settings: Any) -> Model:
        config = build_config(registry.get_model_class(name), settings, 0, self.data.profile)
        return GradientTrainer(self.data, config, self.stream, self.graphs.enabled).train_without_validation(
            config.settings.epochs
        )

    def train_without_validation(self, epochs: int) -> Model:
        """Train for `epochs` with no validation, and return the averaged model."""
        for epoch in range(1, epochs + 1):
            self._wait_for(self._iter_training(epoch))
        return self.ema_model


def run_trainer[T](data: TrainingData, config: Config, run: Callable[[GradientTrainer], T]) -> T:
    """Return `run` of a new trainer. If a failed capture corrupts its stream, start again without graphs.

    A sweep replaces the worker's process instead.
    """
    trainer = GradientTrainer(data, config)
    try:
        result = run(trainer)
    except CaptureError:
        result = run(GradientTrainer(data, config, use_graphs=False))
    if trainer.graphs.failure:
        log_graph_failure(config.model.name, trainer.graphs.failure)
    return result
