"""The validation of a model in training."""

import torch
from torch import Tensor

from raykt.data.batches import DeviceDataset
from raykt.evaluation.metrics import METRICS, compute_metrics, compute_scores
from raykt.inference.scoring import compute_probabilities
from raykt.models.base import Model
from raykt.training.training_data import TrainingData


class Validator:
    """Scores the validation answers. A lone GPU also computes the metrics, so only those return to the host.

    Attributes:
        logits: One per validation answer of this worker, from the latest `enqueue`.
    """

    def __init__(self, data: TrainingData, model: Model, tensors: DeviceDataset) -> None:
        self._data = data
        self._model = model
        self._tensors = tensors
        self._batches = data.get_validation_batches(model.settings.window)
        self.logits = torch.zeros(self._batches.target_count, device=data.device)
        self._class_indices: list[Tensor] = []
        if data.device.type != "cpu" and data.group.world_size == 1:
            self._class_indices = data.validation_class_indices
            self._metrics = torch.zeros(len(METRICS), dtype=torch.float64, device=data.device)

    def enqueue(self) -> None:
        """Run the model, with no read-back and no data-dependent shape, so that a graph can hold all of it."""
        self.logits.copy_(self._batches.collect(self._model, self._tensors))
        if self._class_indices:
            probabilities = self.logits.double().sigmoid()
            incorrect, correct = (probabilities[index] for index in self._class_indices)
            torch.stack(compute_metrics(incorrect, correct, torch), out=self._metrics)

    def read_metrics(self) -> dict[str, float]:
        """Return the metrics of the latest `enqueue`. Every worker of a group must call this."""
        data = self._data
        if self._class_indices:
            return dict(zip(METRICS, self._metrics.tolist(), strict=True), answers=len(self.logits))
        return compute_scores(
            data.validation_labels,
            data.group.gather_concatenated(compute_probabilities(self.logits.cpu().numpy())),
        )
