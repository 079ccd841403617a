"""Converts a finished trial to a trained model."""

from collections.abc import Callable
from dataclasses import replace

import safetensors.torch

from raykt.inference.trained_model import TrainedModel
from raykt.models import registry
from raykt.models.config import Config
from raykt.runs.records import TrialRecord
from raykt.runs.trial_files import TrialFiles
from raykt.system.storage import Store
from raykt.training.model_building import build_trained_model, train_model
from raykt.training.prepared_dataset import PreparedDataset
from raykt.training.trainer import GradientTrainer


def load_retained_model(store: Store, dataset: PreparedDataset, trial: TrialRecord) -> TrainedModel | None:
    """Return the unscored model of `trial`, or None if its weights in `store` are missing or corrupt."""
    content = TrialFiles(store, trial.number).read_weights()
    if not content:
        return None
    try:
        weights = safetensors.torch.load(content)
    except safetensors.SafetensorError:
        return None
    trained = build_trained_model(dataset, _get_config(trial), weights, trial.curve)
    return _add_provenance(trained, trial, retrained=False)


def load_or_train_model(
    store: Store,
    dataset: PreparedDataset,
    trial: TrialRecord,
    on_epoch: Callable[[GradientTrainer], None] = lambda _: None,
) -> TrainedModel:
    """Return the unscored model of `trial`. Without retained weights, it is trained again as in the sweep.

    Args:
        store: The directory of the journal that has `trial`.
        dataset: The dataset that `trial` was trained on.
        trial: A complete or pruned trial.
        on_epoch: Called after each epoch if the model is trained again.
    """
    if trained := load_retained_model(store, dataset, trial):
        return trained
    return _add_provenance(train_model(dataset, _get_config(trial), 1, on_epoch), trial, retrained=True)


def _get_config(trial: TrialRecord) -> Config:
    settings = dict(trial.config)
    if trial.stopped_early:  # so that the exported config trains the same model
        settings["epochs"] = len(trial.curve)
    return Config.from_dict(registry.get_model_class(trial.model_name), settings)


def _add_provenance(trained: TrainedModel, trial: TrialRecord, retrained: bool) -> TrainedModel:
    number = trial.number if trial.finalist is None else trial.finalist
    return replace(trained, metrics={"trial": number, "retrained": retrained, **trained.metrics})
