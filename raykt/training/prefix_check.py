"""Checks that a prediction from the whole log equals the one from its student's history up to that question."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from raykt.data.batches import Windows
from raykt.data.sequences import Sequences
from raykt.data.splits import TRAIN, VALID
from raykt.errors import UserError
from raykt.features.profile import Profile
from raykt.features.vocabulary import Vocabulary
from raykt.inference.scoring import build_device_dataset, collect_outputs
from raykt.models.base import Model

_TRAINING_STUDENT_COUNT = 16
_MAX_TRAINING_LENGTH = 100
_MAX_HISTORY_LENGTH = 20_000
_MAX_TEXT_COUNT = 100  # encoding every text could take minutes
_MIN_PROBE_COUNT = 16
_MAX_PROBE_COUNT = 256
_MAX_PREFIX_ANSWERS = 100_000  # bounds the time in `features`
_MAX_WINDOW_ANSWERS = 6_000  # bounds the time in `forward`
_LOGIT_TOLERANCE = 2e-4  # absolute and relative; padding and batch size change the rounding


@dataclass(frozen=True)
class LogSample:
    """A seeded sample of the user's log.

    Attributes:
        training: A few short histories to train on.
        held_out: Whole histories to predict, the longest included.
        profile: The profile of the whole log, which decides a model's defaults.
    """

    training: Sequences
    held_out: Sequences
    profile: Profile

    @classmethod
    def from_sequences(cls, sequences: Sequences, profile: Profile, max_answer_count: int) -> Self:
        """Sample students until `held_out` has about `max_answer_count` answers."""
        if "text" in sequences.names:
            codes = np.where(sequences["text"] < 0, -1, sequences["text"] % _MAX_TEXT_COUNT)
            names = sequences.names | {"text": sequences.names["text"][:_MAX_TEXT_COUNT]}
            sequences = replace(sequences, columns=sequences.columns | {"text": codes}, names=names)
        starts = sequences.offsets[:-1]
        lengths = np.minimum(np.diff(sequences.offsets), _MAX_HISTORY_LENGTH)
        order = np.random.default_rng(0).permutation(len(starts))
        held_out_students = np.union1d(order[np.cumsum(lengths[order]) <= max_answer_count], [lengths.argmax()])
        training_students = order[:_TRAINING_STUDENT_COUNT]
        training_lengths = np.minimum(lengths[training_students], _MAX_TRAINING_LENGTH)
        return cls(
            _copy_prefixes(sequences, starts[training_students], training_lengths, TRAIN),
            _copy_prefixes(sequences, starts[held_out_students], lengths[held_out_students]),
            profile,
        )


def check_prefixes(model: Model, vocabulary: Vocabulary, log: Sequences) -> None:
    """Predict sampled answers of `log` again, without any of the data that is not visible to them.

    Raises:
        UserError: If a prediction changes. The message names the step and what it depended on.
    """
    rows = _sample_probe_rows(log, model.settings.window)
    expected = _predict_logits(model, vocabulary, log, rows)
    prefixes = _copy_prefixes(log, log.first_index[rows], log.position[rows] + 1)
    actual = _predict_logits(model, vocabulary, _alter_last_bundles(prefixes), prefixes.offsets[1:] - 1)
    is_changed = ~_is_close(actual, expected)
    if is_changed.any():
        index = int(np.argmax(np.nan_to_num(np.abs(actual - expected), nan=np.inf) * is_changed))
        raise _make_leak_error(model, vocabulary, log, rows[index], expected[index], actual[index])


def _sample_probe_rows(log: Sequences, window: int) -> np.ndarray:
    """Sample rows to check, always including the end of the longest history: a leak may begin at any step."""
    position = log.position
    random_rows = np.random.default_rng(0).choice(len(log), min(len(log), _MAX_PROBE_COUNT), replace=False)
    rows = np.concatenate([np.argsort(position)[-2:], random_rows])
    lengths = position[rows] + 1
    is_within_budget = np.cumsum(lengths) <= _MAX_PREFIX_ANSWERS
    is_within_budget &= np.cumsum(np.minimum(lengths, window)) <= _MAX_WINDOW_ANSWERS
    return np.unique(rows[: max(_MIN_PROBE_COUNT, is_within_budget.sum())])


def _copy_prefixes(log: Sequences, starts: np.ndarray, lengths: np.ndarray, role: int = VALID) -> Sequences:
    """Return a log with one student for each of `starts`, the first rows of histories, which may repeat."""
    student = np.repeat(np.arange(len(starts), dtype=np.int32), lengths)
    rows = np.arange(len(student)) + (starts - np.cumsum(lengths) + lengths)[student]
    columns = {name: values[rows] for name, values in log.columns.items()}
    return replace(log, columns=columns | {"student": student, "role": np.full(len(rows), role, np.int8)})


def _alter_last_bundles(log: Sequences) -> Sequences:
    """Change every column that is known only after each student's last bundle has been answered."""
    is_altered = log.position >= log["visible"][log.offsets[1:] - 1].repeat(np.diff(log.offsets))
    replacements = {"correct": 1 - log["correct"]}
    if "elapsed" in log.columns:
        replacements["elapsed"] = 5 * np.nan_to_num(log["elapsed"]) + 7
    if "end" in log.columns:
        replacements["end"] = log["end"] + 90
    columns = {name: np.where(is_altered, values, log[name]) for name, values in replacements.items()}
    return replace(log, columns=log.columns | columns)


def _predict_logits(model: Model, vocabulary: Vocabulary, log: Sequences, rows: np.ndarray) -> np.ndarray:
    """Predict the sorted `rows`. `features` gets all of `log`, as in training, and `forward` only their windows."""
    target_mask = np.zeros(len(log), bool)
    target_mask[rows] = True
    windows = Windows.from_sequences(log, target_mask, model.settings.window, overlap=True)
    return collect_outputs(model.eval(), build_device_dataset(model, vocabulary, log), windows)


def _is_close(actual: np.ndarray, expected: np.ndarray | float) -> np.ndarray:
    return np.isclose(actual, expected, rtol=_LOGIT_TOLERANCE, atol=_LOGIT_TOLERANCE, equal_nan=True)


def _make_leak_error(
    model: Model, vocabulary: Vocabulary, log: Sequences, row: int, expected: float, actual: float
) -> UserError:
    """Find which part of the change moved the prediction at `row` from `expected` to `actual`."""
    step = int(log.position[row])
    starts = log.first_index[[row]]
    history = _copy_prefixes(log, starts, np.array([np.count_nonzero(log.first_index == starts)]))
    prefix = _copy_prefixes(log, starts, np.array([step + 1]))
    candidates = {
        "removing the other students": history,
        "removing the student's later answers": prefix,
        "changing the result and duration of that answer and its bundle": _alter_last_bundles(prefix),
    }
    cause = "changing the other students' answers"
    for description, changed_log in candidates.items():
        if not _is_close(_predict_logits(model, vocabulary, changed_log, np.array([step])), expected).all():
            cause = description
            break
    return UserError(
        f"{model.name} leaks: the logit for step {step + 1:,} moved by {abs(actual - expected):.2g} after {cause}.\n"
        "A prediction, and each feature, may use its own question and the student's first `visible` answers only."
    )
