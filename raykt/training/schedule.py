"""The training steps of an epoch: which windows each one reads, packed so that a step's input is a single tensor."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raykt.data.batches import EMPTY_SPAN, Windows, get_padded_lengths, make_batch_indices
from raykt.features.collective import Collective
from raykt.models.base import Settings

_HEADER_SIZE = 2  # the loss scale and the averaging rate
_MIN_GRAPH_LENGTH = 8


class BatchShape(NamedTuple):
    row_count: int
    length: int
    bundled: bool


def unpack_inputs(inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a step's loss scale, its averaging rate, and the [B, 3] spans of its windows."""
    scale, rate = inputs[:_HEADER_SIZE].float()
    return scale, rate, inputs[_HEADER_SIZE:].long().view(-1, 3)


class StepSchedule:
    """Every worker of a group plans from all workers' windows, and takes its own rows of each step."""

    def __init__(self, windows: Windows, group: Collective, settings: Settings, static_shapes: bool) -> None:
        """With `static_shapes`, steps hold the same windows but are padded to a few shapes, each to be one graph."""
        self._windows = windows
        self._settings = settings
        self._static_shapes = static_shapes
        self._worker_count = group.world_size
        self._first_window = sum(group.gather_objects(len(windows.start))[: group.rank])
        self._all_lengths = group.gather_concatenated(windows.length)
        self._all_counts = group.gather_concatenated(windows.target_count)

    def plan_epoch(self, epoch: int, rng: np.random.Generator, device: torch.device) -> list[tuple[BatchShape, Tensor]]:
        """Return the shape and the packed inputs of each step of `epoch`, which counts from 1."""
        windows = self._windows
        steps = make_batch_indices(self._all_lengths, windows.size, self._settings.batch_size, rng)
        step_count = len(steps)
        rows = np.concatenate(steps)
        step_index = np.repeat(np.arange(step_count), [len(step) for step in steps])
        scales = self._worker_count / np.bincount(step_index, self._all_counts[rows])  # DDP divides by the group's size
        steps_taken = (epoch - 1) * step_count + np.arange(step_count)
        # Early on the average forgets faster, or the random initialization would linger in it.
        rates = np.maximum(1 / max(1, self._settings.average * step_count), 4 / (steps_taken + 4))

        rows = rows - self._first_window
        is_local = (rows >= 0) & (rows < len(windows.start))
        rows = rows[is_local]
        step_index = step_index[is_local]
        row_counts, lengths, bundled = self._get_shapes(rows, step_index, step_count)

        spans = np.tile(np.array(EMPTY_SPAN, np.float64), (row_counts.sum(), 1))  # exact up to 2**53
        first_rows = np.cumsum(row_counts) - row_counts
        index_in_step = np.arange(len(rows)) - np.searchsorted(step_index, step_index)
        spans[first_rows[step_index] + index_in_step] = windows.get_spans(rows)
        packed = np.insert(spans.ravel(), np.repeat(3 * first_rows, _HEADER_SIZE), np.stack([scales, rates], 1).ravel())
        inputs = torch.as_tensor(packed, device=device).split((_HEADER_SIZE + 3 * row_counts).tolist())
        return list(zip(map(BatchShape, row_counts.tolist(), lengths.tolist(), bundled.tolist()), inputs, strict=True))

    def _get_shapes(
        self, rows: np.ndarray, step_index: np.ndarray, step_count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each step's row count, length and bundle flag. A step with no local window gets one empty row."""
        windows = self._windows
        row_counts = np.bincount(step_index, minlength=step_count).clip(min=1)
        lengths = np.ones(step_count, np.int64)
        np.maximum.at(lengths, step_index, windows.length[rows])
        lengths = get_padded_lengths(lengths, windows.size)
        bundled = np.bincount(step_index, windows.has_bundles[rows], step_count) > 0
        if not self._static_shapes:
            return row_counts, lengths, bundled
        # Most steps have full windows, so those are padded least. A capture costs as much as tens of steps.
        limits = [lengths.max(), lengths.max() // 2]
        while limits[-1] // 4 >= _MIN_GRAPH_LENGTH:
            limits.append(limits[-1] // 4)
        bucket = np.searchsorted(limits[::-1], lengths)
        for members in (bucket == index for index in np.unique(bucket)):
            row_counts[members] = row_counts[members].max()
            lengths[members] = lengths[members].max()
        return row_counts, lengths, np.full(step_count, windows.has_bundles.any())
