"""Checks that a model's prediction depends only on its own question and on earlier answers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from raykt.data.sequences import Sequences
from raykt.data.splits import TRAIN, VALID
from raykt.errors import UserError, format_exception
from raykt.features.profile import Profile
from raykt.features.vocabulary import INPUT_ROLES, Vocabulary
from raykt.inference.scoring import predict_probabilities
from raykt.models.base import Model
from raykt.models.config import build_config
from raykt.system.resources import use_torch_threads
from raykt.training.prefix_check import LogSample, check_prefixes
from raykt.training.trainer import GradientTrainer
from raykt.training.training_data import TrainingData

_STUDENT_COUNT = 12
_STEP_COUNT = 12
_BUNDLE_STARTS = np.array([0, 0, 2, 3, 3, 3, 6, 7, 7, 9, 10, 10])  # the first step of each step's bundle
_CATEGORY_NAMES = {
    "item": pd.Index(list("abcdef"), dtype="str"),
    "skill": pd.Index(["x", "y", "x~~z"], dtype="str"),
    "text": pd.Index(["Add 2 and 3.", "Add the angles.", "Name the largest angle.", "Name a prime."], dtype="str"),
}
_PROBABILITY_TOLERANCE = 2e-6
_SAMPLE_SIZES = (2_000_000, 30_000)  # answers, for the first variation and for the others


def check_causality(model: type[Model], settings: Mapping[str, object], inputs: Collection[str] = INPUT_ROLES) -> None:
    """Check `model` on small random logs: change one cell at a time, then truncate the histories.

    Args:
        model: The model's class.
        settings: Some of its settings; the others take their defaults.
        inputs: The optional columns of the logs.

    Raises:
        UserError: With the step that leaked, or if the model cannot run.
    """
    with _report_model_errors(model, "a small random log"):
        for visible in (np.arange(_STEP_COUNT), _BUNDLE_STARTS):
            _check_perturbations(model, settings, _make_random_log(inputs, visible))


def check_causality_on_log(
    model: type[Model], variations: Sequence[Mapping[str, object]], sequences: Sequences, profile: Profile
) -> None:
    """Check `model` on small random logs, and on the user's log, where long histories and frequent items occur.

    Args:
        model: The model's class.
        variations: The settings to check. The first is checked on a larger sample of the log than the others.
        sequences: The user's log.
        profile: Its profile.

    Raises:
        UserError: With the step that leaked, or if the model cannot run.
    """
    for settings in variations:
        check_causality(model, settings, profile.inputs)
    for answer_count, selected_variations in zip(_SAMPLE_SIZES, (variations[:1], variations[1:]), strict=True):
        sample = LogSample.from_sequences(sequences, profile, answer_count)
        with _report_model_errors(model, "a sample of the log"):
            for settings in selected_variations:
                _check_sample(model, settings, sample)


@contextmanager
def _report_model_errors(model: type[Model], log_description: str) -> Iterator[None]:
    try:
        with use_torch_threads(1):
            yield
    except UserError:
        raise
    except Exception as error:
        file = model.forward.__code__.co_filename
        raise UserError(f"{model.name} cannot run on {log_description}: {format_exception(error, file)}") from error


def _train_probe_model(
    model: type[Model], settings: Mapping[str, object], log: Sequences, profile: Profile
) -> tuple[Model, Vocabulary]:
    """Train for one epoch, then add noise: weights near zero would hide a dependency that training creates later."""
    data = TrainingData(log, profile, device=torch.device("cpu"))
    network = GradientTrainer(data, build_config(model, settings, 0, profile)).train_without_validation(1)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in network.parameters():
            weight.add_(0.1 * torch.randn(weight.shape, generator=generator))
    return network, data.vocabulary


def _check_sample(model: type[Model], settings: Mapping[str, object], sample: LogSample) -> None:
    settings = model.for_data(dict(settings), sample.profile)
    profile = replace(Profile.from_sequences(sample.training), matrices=sample.profile.matrices)
    check_prefixes(*_train_probe_model(model, settings, sample.training, profile), sample.held_out)


def _make_random_log(inputs: Collection[str], visible: np.ndarray) -> Sequences:
    rng = np.random.default_rng(0)
    answer_count = _STUDENT_COUNT * _STEP_COUNT
    student = np.repeat(np.arange(_STUDENT_COUNT, dtype=np.int32), _STEP_COUNT)
    visible = np.tile(visible, _STUDENT_COUNT)
    optional_columns: dict[str, np.ndarray] = {
        role: rng.integers(len(names), size=answer_count, dtype=np.int32) for role, names in _CATEGORY_NAMES.items()
    }
    optional_columns["time"] = 1e9 + 200.0 * visible
    optional_columns["elapsed"] = rng.uniform(2, 20, answer_count).astype(np.float32)
    columns: dict[str, np.ndarray] = {
        "student": student,
        "correct": rng.integers(2, size=answer_count, dtype=np.int8),
        "visible": visible,
        "role": np.where(student < 2, VALID, TRAIN),
    }
    columns |= {role: optional_columns[role] for role in inputs}
    return Sequences(columns, {role: names for role, names in _CATEGORY_NAMES.items() if role in inputs})


def _iter_perturbations(log: Sequences, step: int) -> Iterator[tuple[str, Sequences, np.ndarray]]:
    """Change one cell at `step` of the first student.

    Yields:
        The name of the changed value, the changed log, and a mask of the predictions that may depend on it.
    """
    is_first_student = log["student"] == 0
    sees_result = is_first_student & (log["visible"] > step)
    sees_question = is_first_student & (log.position >= step)
    for description, column, perturb, may_change in (
        ("answer", "correct", lambda value: 1 - value, sees_result),
        ("elapsed time", "elapsed", lambda value: 5 * value, sees_result),
        *((role, role, lambda value: abs(value - 1), sees_question) for role in _CATEGORY_NAMES),
        ("start time", "time", lambda value: value + 90, sees_question),
    ):
        if column in log.columns:
            values = log[column].copy()
            values[step] = perturb(values[step])
            yield description, replace(log, columns=log.columns | {column: values}), may_change


def _check_perturbations(model: type[Model], settings: Mapping[str, object], log: Sequences) -> None:
    network, vocabulary = _train_probe_model(model, settings, log, Profile.from_sequences(log))
    held_out = log.select(log["role"] == VALID)
    target_mask = np.ones(len(held_out), bool)
    expected = predict_probabilities(network, vocabulary, held_out, target_mask)
    repeated = predict_probabilities(network, vocabulary, held_out, target_mask)
    if not np.allclose(expected, repeated, rtol=0, atol=_PROBABILITY_TOLERANCE):
        raise UserError(
            f"{model.name} gives NaN or nondeterministic predictions on a small random log.\n"
            "Use randomness only if self.training, and leave every step at least one unmasked key in attention."
        )
    for step in range(_STEP_COUNT):
        for description, changed_log, may_change in _iter_perturbations(held_out, step):
            actual = predict_probabilities(network, vocabulary, changed_log, target_mask)
            differences = np.abs(actual - expected) * ~may_change
            if not differences.max() <= _PROBABILITY_TOLERANCE:  # NaN fails too
                raise _make_leak_error(model, description, step, held_out, differences)
    check_prefixes(network, vocabulary, held_out)


def _make_leak_error(
    model: type[Model], description: str, step: int, log: Sequences, differences: np.ndarray
) -> UserError:
    row = int(differences.argmax())
    is_same_student = log["student"][row] == 0
    prediction = f"{'the' if is_same_student else "another student's"} prediction for step {log.position[row] + 1}"
    if is_same_student and row != step and log["visible"][row] == log["visible"][step]:
        prediction += ", in the same bundle,"
    return UserError(
        f"{model.name} leaks: changing the {description} at step {step + 1} moved {prediction} "
        f"by {differences[row]:.2g}.\n"
        "A prediction may use its own question, and the first batch.visible steps: see shifted and at_visible."
    )
