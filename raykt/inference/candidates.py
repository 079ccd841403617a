"""Counterfactual predictions: the logit of each candidate question, if it were asked in place of a given answer.

The candidates are appended to a copy of the history as one bundle, so this works for any model and agrees with
`predict`.
"""

import math
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import torch

from raykt.data.batches import Batch, Windows
from raykt.data.sequences import CHUNK_SIZE, Sequences
from raykt.features.vocabulary import Vocabulary
from raykt.inference.scoring import (
    build_device_dataset,
    collect_outputs,
    compute_answer_outputs,
    get_device,
    map_chunks,
)
from raykt.models.base import Model
from raykt.models.protocols import SupportsLogitsFor, supports_logits_for

_CANDIDATE_BATCH_SIZE = 512  # the maximum number of candidates in one bundle


def make_placeholder_sequences(row_count: int) -> Sequences:
    """Return one student with `row_count` placeholder answers, which have no question and no visible history."""
    return Sequences({name: np.zeros(row_count, np.int32) for name in ("student", "correct", "visible")}, {})


def append_query_step(sequences: Sequences, start_time: float | None = None) -> tuple[Sequences, np.ndarray]:
    """Append a placeholder answer, with no question, to each student's history.

    Args:
        sequences: The histories.
        start_time: The start of the placeholders, in seconds. By default, the end of each student's last answer.

    Returns:
        The extended sequences, and the row index of each placeholder in them.
    """
    end_offsets = sequences.offsets[1:]
    last_answers = {name: values[end_offsets - 1] for name, values in sequences.columns.items()}
    query_values: dict[str, np.ndarray | float] = {
        **last_answers,
        **dict.fromkeys(sequences.names, -1),
        "visible": np.diff(sequences.offsets),
        "elapsed": np.nan,
    }
    if "time" in last_answers:
        last_end = last_answers.get("end", last_answers["time"] + np.nan_to_num(last_answers.get("elapsed", 0)))
        query_values["time"] = last_end if start_time is None else start_time
    columns = {name: np.insert(values, end_offsets, query_values[name]) for name, values in sequences.columns.items()}
    return replace(sequences, columns=columns), end_offsets + np.arange(len(end_offsets))


def score_candidates(
    model: Model, vocabulary: Vocabulary, sequences: Sequences, row_indices: np.ndarray, candidates: pd.DataFrame
) -> np.ndarray:
    """Compute the logit of each candidate question in place of each selected answer.

    Args:
        model: The trained network.
        vocabulary: The vocabulary of its training data.
        sequences: The histories.
        row_indices: The rows of `sequences` whose questions are replaced, in ascending order.
        candidates: One row per question, with some of the columns `item`, `skill` (a skill set) and `text`.

    Returns:
        [rows, candidates] logits.
    """
    sequences, candidate_codes = _encode_candidates(sequences, candidates)
    model.eval()
    if supports_logits_for(model) and len(row_indices) > len(sequences) // 2:
        return _score_in_one_pass(model, vocabulary, sequences, row_indices, candidates)
    candidate_count = len(candidates)
    bundle_count = math.ceil(candidate_count / (1 if model.uses_places else _CANDIDATE_BATCH_SIZE))
    bundle_size = math.ceil(candidate_count / bundle_count)
    # The last bundle is padded by repeating the last candidate.
    candidate_indices = np.arange(bundle_count * bundle_size).clip(max=candidate_count - 1)

    def score_chunk(replica: Model, chunk_rows: np.ndarray) -> np.ndarray:
        codes = {role: np.tile(values[candidate_indices], len(chunk_rows)) for role, values in candidate_codes.items()}
        histories = _replicate_histories(sequences, np.repeat(chunk_rows, bundle_count), bundle_size, codes)
        return _score_bundles(replica, vocabulary, histories, bundle_size)

    cumulative_steps = np.cumsum(bundle_count * (sequences["visible"][row_indices].astype(np.int64) + bundle_size))
    chunks = np.split(row_indices, np.flatnonzero(np.diff(cumulative_steps // CHUNK_SIZE)) + 1)
    logits = np.concatenate(map_chunks(score_chunk, model, sequences, chunks))
    return logits.reshape(len(row_indices), -1)[:, :candidate_count]


def make_candidate_batch(model: Model, vocabulary: Vocabulary, candidates: pd.DataFrame) -> Batch:
    """Return a batch of one window for `model`, with one step per row of `candidates` and no history."""
    candidate_count = len(candidates)
    device = get_device(model)
    sequences, codes = _encode_candidates(make_placeholder_sequences(candidate_count), candidates)
    dataset = build_device_dataset(model, vocabulary, replace(sequences, columns=sequences.columns | codes))
    spans = torch.tensor([[0, candidate_count, 0]], device=device)
    target_mask = torch.ones(candidate_count, dtype=torch.bool, device=device)
    return dataset.gather_batch(spans, candidate_count, True, target_mask)


def _score_in_one_pass(
    model: Model, vocabulary: Vocabulary, sequences: Sequences, row_indices: np.ndarray, candidates: pd.DataFrame
) -> np.ndarray:
    """Score every candidate at every step with `logits_for`, which is faster when most rows are selected."""
    candidate_batch = make_candidate_batch(model, vocabulary, candidates)

    def compute_logits(replica: Model, batch: Batch) -> torch.Tensor:
        return cast(SupportsLogitsFor, replica).logits_for(batch, candidate_batch)

    target_mask = np.isin(np.arange(len(sequences)), row_indices)
    return compute_answer_outputs(model, vocabulary, sequences, target_mask, compute_logits)


def _encode_candidates(sequences: Sequences, candidates: pd.DataFrame) -> tuple[Sequences, dict[str, np.ndarray]]:
    """Return `sequences` with the candidates' names added to its name tables, and the candidates' codes by role."""
    columns = dict(sequences.columns)
    names = dict(sequences.names)
    codes = {role: np.full(len(candidates), -1, np.int32) for role in names}
    for role in candidates.columns:
        existing_names = names[role].tolist() if role in names else []
        all_codes, unique_names = pd.factorize(np.array(existing_names + candidates[role].tolist(), object))
        names[role] = pd.Index(unique_names, dtype="str")
        codes[role] = all_codes[len(existing_names) :].astype(np.int32)
        columns.setdefault(role, np.full(len(sequences), -1, np.int32))
    return Sequences(columns, names), codes


def _replicate_histories(
    sequences: Sequences, row_indices: np.ndarray, bundle_size: int, candidate_codes: dict[str, np.ndarray]
) -> Sequences:
    """Return one student per row index: the row's visible history, then a bundle of `bundle_size` candidates."""
    history_lengths = sequences["visible"][row_indices]
    total_lengths = history_lengths + bundle_size
    student = np.repeat(np.arange(len(row_indices), dtype=np.int32), total_lengths)
    step = np.arange(len(student)) - (np.cumsum(total_lengths) - total_lengths)[student]
    is_candidate = step >= history_lengths[student]
    source_rows = np.where(is_candidate, row_indices[student], sequences.first_index[row_indices][student] + step)
    columns = {name: values[source_rows] for name, values in sequences.columns.items()} | {"student": student}
    for role, codes in candidate_codes.items():
        columns[role][is_candidate] = codes
    return replace(sequences, columns=columns)


def _score_bundles(model: Model, vocabulary: Vocabulary, histories: Sequences, bundle_size: int) -> np.ndarray:
    """Return the logits of each student's last bundle.

    The window that would hold the bundle's first candidate alone is extended to hold the whole bundle.
    """
    remaining_steps = np.repeat(histories.offsets[1:], np.diff(histories.offsets)) - np.arange(len(histories))
    windows = Windows.from_sequences(histories, remaining_steps == bundle_size, model.settings.window, overlap=True)
    windows = replace(
        windows,
        length=remaining_steps[windows.start],
        has_bundles=windows.has_bundles | (bundle_size > 1),
        target_mask=remaining_steps <= bundle_size,
        size=windows.size + bundle_size - 1,
    )
    return collect_outputs(model, build_device_dataset(model, vocabulary, histories), windows)
