"""The steps from a prepared dataset to a `TrainedModel`: training, scoring and refitting."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from raykt.data.splits import TEST, VALID
from raykt.evaluation.metrics import find_best_epoch
from raykt.inference.components import make_kc_labels
from raykt.inference.model_metrics import LearningCurve, ModelMetrics
from raykt.inference.trained_model import TrainedModel, restore_model
from raykt.models.config import Config
from raykt.system.resources import use_torch_threads
from raykt.training.prepared_dataset import PreparedDataset
from raykt.training.trainer import GradientTrainer, run_trainer
from raykt.training.training_data import TrainingData


def train_model(
    dataset: PreparedDataset,
    config: Config,
    thread_count: int,
    on_epoch: Callable[[GradientTrainer], None] = lambda _: None,
) -> TrainedModel:
    """Train a model in this process, with early stopping on the validation answers.

    Args:
        dataset: The split log.
        config: The model class, its settings and the seed.
        thread_count: The number of torch threads. With 1, the weights equal those of a sweep's trial.
        on_epoch: Called with the trainer after each epoch.

    Returns:
        The model with the weights of its best epoch. It has no `valid` or `test` scores yet.
    """

    def run_epochs(trainer: GradientTrainer) -> TrainedModel:
        while not trainer.done:
            trainer.train_epoch()
            on_epoch(trainer)
        return build_trained_model(dataset, config, trainer.best_weights, trainer.curve)

    with use_torch_threads(thread_count):
        return run_trainer(TrainingData(dataset.sequences, dataset.profile), config, run_epochs)


def build_trained_model(
    dataset: PreparedDataset, config: Config, weights: dict[str, torch.Tensor], curve: LearningCurve
) -> TrainedModel:
    """Assemble a model from the results of a finished training.

    Args:
        dataset: The split log that it was trained on.
        config: The model class, its settings and the seed.
        weights: The state dict of the network.
        curve: The metrics of each epoch.

    Returns:
        The model. It has no `valid` or `test` scores yet.
    """
    model = restore_model(config, dataset.profile, weights)
    metrics = ModelMetrics(
        model=config.model.name,
        split=dataset.split,
        refit=False,
        trained_until=dataset.last_training_time,
        epochs=len(curve),
        best_epoch=find_best_epoch(curve),
        seconds_per_epoch=float(np.mean([epoch["seconds"] for epoch in curve])),
        curve=curve,
    )
    uses_text = "text" in model.get_input_roles()
    item_attributes = {role: values for role, values in dataset.item_attributes.items() if role != "text" or uses_text}
    return TrainedModel(
        config=config.to_dict(),
        metrics=metrics,
        schema=replace(dataset.schema, items=item_attributes),
        fingerprint=dataset.fingerprint,
        model=model,
        vocabulary=dataset.vocabulary,
        kc_labels=make_kc_labels(model, dataset.vocabulary),
    )


def score_model(dataset: PreparedDataset, trained: TrainedModel) -> TrainedModel:
    """Return `trained` with its validation and test scores on `dataset`, and with its training index.

    This reads the test answers, so call it only after model selection.
    """
    metrics = trained.metrics.copy()
    metrics["valid"] = dataset.get_evaluation_set(VALID).compute_scores(trained)
    metrics["test"] = dataset.get_evaluation_set(TEST).compute_scores(trained)
    metrics["notes"] = dataset.split_notes
    return replace(trained, metrics=metrics, training_index=dataset.training_index)


def refit_model(dataset: PreparedDataset, trained: TrainedModel, seed: int) -> TrainedModel:
    """Train a model again from scratch on every answer, for its best number of epochs.

    Args:
        dataset: The log. Its split is ignored.
        trained: The model whose settings are used.
        seed: The seed of the new training.

    Returns:
        The new model. Its scores are those of `trained`, since no held-out answers remain.
    """
    full_dataset = dataset.without_split
    config = Config(type(trained.model), trained.model.settings, seed)
    epoch_count = trained.metrics["best_epoch"]
    with use_torch_threads(1):
        data = TrainingData(full_dataset.sequences, full_dataset.profile)
        model = run_trainer(data, config, lambda trainer: trainer.train_without_validation(epoch_count))
    refitted = build_trained_model(full_dataset, config, model.state_dict(), trained.metrics["curve"])
    metrics = trained.metrics.copy()
    metrics["refit"] = True
    metrics["trained_until"] = full_dataset.last_training_time
    return replace(refitted, metrics=metrics, training_index=full_dataset.training_index)
