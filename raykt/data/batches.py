"""Splits sequences into windows, groups the windows into batches, and gathers each batch on the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from raykt.data.sequences import Sequences

# The padded lengths. Few distinct shapes keep the kernel caches of oneDNN and cuDNN small.
_BUCKET_LENGTHS = np.unique(np.ceil(1.19 ** np.arange(90) / 4).astype(int) * 4)
EMPTY_SPAN = (0, 1, 1)  # a window with no target answer


@dataclass(frozen=True)
class Batch:
    """B windows of T consecutive answers, each window from one student.

    The prediction at step t may use that step's question and lag, and everything in the first `visible[:, t]` steps.
    A window shorter than T is padded at the end by repeating its last answer, result included.

    Attributes:
        item: [B, T] ids; 0 is the unknown item.
        skills: [B, T, K] ids; 0 is the unknown skill.
        skill_shares: [B, T, K] 1/n for each of an answer's n skills, then 0.
        skill_set: [B, T] equal for answers with the same skills; not an id.
        text: [B, T, encoders × text_width] embeddings with a norm of about 1; zeros where there is no text.
        correct: [B, T] 0.0 or 1.0.
        visible: [B, T] the number of the window's steps that precede this answer's bundle.
        lag: [B, T] seconds from the last visible answer to this answer's start; NaN where unknown.
        elapsed: [B, T] the answer's duration in seconds; NaN where unknown.
        features: [B, T, F] the result of `Model.features`.
        target_mask: [B, T] whether the step is trained on or scored. False at padding and at history-only steps.
        index: [B, T] the answer's index in the sequences.
        has_bundles: False guarantees that `visible[:, t] == t`.
    """

    item: Tensor
    skills: Tensor
    skill_shares: Tensor
    skill_set: Tensor
    text: Tensor
    correct: Tensor
    visible: Tensor
    lag: Tensor
    elapsed: Tensor
    features: Tensor
    target_mask: Tensor
    index: Tensor
    has_bundles: bool


@dataclass(frozen=True)
class Windows:
    """Ranges of consecutive answers of one student. The first `skip` answers of each window are history only."""

    start: np.ndarray
    length: np.ndarray
    skip: np.ndarray
    target_count: np.ndarray  # after the skipped answers
    has_bundles: np.ndarray
    target_mask: np.ndarray  # per answer, not per window
    size: int  # the maximum length

    @classmethod
    def from_sequences(cls, sequences: Sequences, target_mask: np.ndarray, size: int, overlap: bool) -> Self:
        """Cover each target answer with exactly one window. Windows are anchored at the student's first answer.

        Args:
            sequences: The histories.
            target_mask: Per answer, whether it is trained on or scored. Windows with no target are dropped.
            size: The maximum window length.
            overlap: Whether each window after a student's first begins with `size // 2` answers of history.
        """
        history_length = size // 2 if overlap else 0
        stride = size - history_length
        lengths = np.diff(sequences.offsets)
        window_counts = np.maximum(1, -((history_length - lengths) // stride))
        student = np.repeat(np.arange(len(lengths)), window_counts)
        window_index = np.arange(len(student)) - np.repeat(np.cumsum(window_counts) - window_counts, window_counts)
        start = sequences.offsets[student] + window_index * stride
        end = np.minimum(start + size, sequences.offsets[student + 1])
        skip = np.where(window_index > 0, history_length, 0)
        cumulative_targets = np.append([0], np.cumsum(target_mask))
        cumulative_bundled = np.append([0], np.cumsum(sequences["visible"] < sequences.position))
        target_count = cumulative_targets[end] - cumulative_targets[start + skip]
        has_bundles = cumulative_bundled[end] > cumulative_bundled[start]
        has_targets = target_count > 0
        return cls(
            start=start[has_targets],
            length=(end - start)[has_targets],
            skip=skip[has_targets],
            target_count=target_count[has_targets],
            has_bundles=has_bundles[has_targets],
            target_mask=target_mask,
            size=size,
        )

    def get_spans(self, rows: np.ndarray) -> np.ndarray:
        """Return [B, 3]: the start, length and skip of the windows at `rows`."""
        return np.stack([self.start[rows], self.length[rows], self.skip[rows]], axis=1)

    def iter_spans(self, batch_indices: list[np.ndarray], device: torch.device) -> Iterator[tuple[Tensor, int, bool]]:
        """Yield for each batch its spans on `device`, its padded length, and whether any window has a bundle."""
        if not batch_indices:
            return
        all_spans = torch.as_tensor(self.get_spans(np.concatenate(batch_indices)), device=device)
        for rows, spans in zip(batch_indices, all_spans.split(list(map(len, batch_indices))), strict=True):
            yield spans, int(get_padded_lengths(self.length[rows].max(), self.size)), bool(self.has_bundles[rows].any())


def get_padded_lengths(lengths: np.ndarray, size: int) -> np.ndarray:
    """Round `lengths` up to bucket lengths of at most `size`."""
    return np.minimum(_BUCKET_LENGTHS[np.searchsorted(_BUCKET_LENGTHS, lengths)], size)


def make_batch_indices(
    lengths: np.ndarray, size: int, batch_size: int, rng: np.random.Generator | None = None
) -> list[np.ndarray]:
    """Group windows of similar length into batches.

    Args:
        lengths: The length of each window.
        size: The maximum window length.
        batch_size: The approximate number of answers per batch, padding included.
        rng: Shuffles the windows and the batches. With None, the longest come first.

    Returns:
        The window indices of each batch.
    """
    padded_lengths = get_padded_lengths(lengths, size)
    order = rng.permutation(len(lengths)) if rng else np.arange(len(lengths))
    order = order[np.argsort(-padded_lengths[order], kind="stable")]
    batches = []
    offset = 0
    while offset < len(order):
        batches.append(order[offset : offset + max(1, batch_size // padded_lengths[order[offset]])])
        offset += len(batches[-1])
    return [batches[index] for index in rng.permutation(len(batches))] if rng else batches


def _select_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index]`, faster than indexing does."""
    return table.index_select(0, index.flatten()).view(*index.shape, table.shape[1])


@dataclass(frozen=True)
class DeviceDataset:
    """One value per answer, on the device. Batches are gathered from it with no copy from the host."""

    item: Tensor
    skill_set: Tensor
    set_skills: Tensor  # [sets, K]
    set_shares: Tensor  # [sets, K]
    text: Tensor  # indices into `text_vectors`
    text_vectors: Tensor  # row 0 is for a missing text
    correct: Tensor
    bundle_offset: Tensor  # the number of immediately preceding answers that are not visible
    lag: Tensor
    elapsed: Tensor
    features: Tensor

    def gather_batch(
        self, spans: Tensor, length: int, has_bundles: bool, target_mask: Tensor, hidden_mask: Tensor | None = None
    ) -> Batch:
        """Build one batch. The first three arguments come from `Windows.iter_spans`.

        Args:
            spans: [B, 3] the start, length and skip of each window.
            length: The padded length T.
            has_bundles: Whether any window has a bundle.
            target_mask: [answers] which answers are trained on or scored.
            hidden_mask: [2, answers] where the item, and where the skills and text, are replaced by the unknown.
        """
        start, window_length, skip = spans.T[..., None]
        step = torch.arange(length, device=spans.device)
        is_answer = step < window_length
        index = start + torch.minimum(step, window_length - 1)
        item = self.item[index].long()
        skill_set = self.skill_set[index].long()
        skills = self.set_skills[skill_set]
        text = self.text[index]
        if hidden_mask is not None:
            keep_mask = ~hidden_mask[:, index]
            item = item * keep_mask[0]
            skills = skills * keep_mask[1, ..., None]
            text = text * keep_mask[1]
        return Batch(
            item=item,
            skills=skills,
            skill_shares=self.set_shares[skill_set],
            skill_set=skill_set,
            text=_select_rows(self.text_vectors, text),
            correct=self.correct[index].float(),
            visible=(step - self.bundle_offset[index] * is_answer).clamp(min=0),
            lag=self.lag[index],
            elapsed=self.elapsed[index],
            features=_select_rows(self.features, index),
            target_mask=is_answer & (step >= skip) & target_mask[index],
            index=index,
            has_bundles=has_bundles,
        )
