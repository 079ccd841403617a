"""Batch scoring. Validation, testing and prediction all use this module."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from raykt.data.batches import Batch, DeviceDataset, Windows, make_batch_indices
from raykt.data.sequences import Sequences
from raykt.features.encoded import EncodedSequences
from raykt.features.vocabulary import Vocabulary
from raykt.models.base import Model
from raykt.system.devices import disable_tf32
from raykt.system.resources import use_torch_threads

_DEFAULT_BATCH_SIZE = 4096  # answers
_CUDA_BATCH_SIZE = 65_536
_MAX_CONCURRENT_CHUNKS = 8


def get_device(model: Model) -> torch.device:
    """Return the device of the tensors of `model`, or torch's default if it has none."""
    return next(chain(model.parameters(), model.buffers()), torch.empty(0)).device


def compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Apply the sigmoid to `logits` in float64, so that equal logits give equal probabilities.

    torch's sigmoid rounds the last elements of an array differently from the others, which would break ties.
    """
    return expit(logits, dtype=np.float64)


@dataclass(frozen=True)
class ScoringBatches:
    """The batches that cover each target answer exactly once, with their spans on the device.

    Attributes:
        spans: For each batch, the result of `Windows.iter_spans`.
        target_mask: Whether each answer is scored.
        target_count: The number of scored answers.
    """

    spans: list[tuple[Tensor, int, bool]]
    target_mask: Tensor
    target_count: int

    @classmethod
    def from_windows(cls, windows: Windows, device: torch.device, batch_size: int | None = None) -> Self:
        """Group `windows` into batches of about `batch_size` answers, whose default depends on `device`."""
        batch_size = batch_size or (_CUDA_BATCH_SIZE if device.type == "cuda" else _DEFAULT_BATCH_SIZE)
        batch_indices = make_batch_indices(windows.length, windows.size, batch_size)
        target_mask = torch.as_tensor(windows.target_mask, device=device)
        return cls(list(windows.iter_spans(batch_indices, device)), target_mask, int(windows.target_mask.sum()))

    @torch.no_grad()
    def collect(self, forward: Callable[[Batch], Tensor], dataset: DeviceDataset) -> Tensor:
        """Run `forward` on the batches of `dataset`, without synchronizing with the host.

        Returns:
            [targets, ...]: the [B, T, ...] outputs of `forward` at the target answers, in their order in `dataset`.
        """
        output_indices = self.target_mask.cumsum(0) - 1
        outputs = None
        for spans in self.spans:
            batch = dataset.gather_batch(*spans, self.target_mask)
            values = forward(batch)
            if outputs is None:  # the extra row receives the steps that are not targets
                outputs = values.new_full((self.target_count + 1, *values.shape[2:]), torch.nan)
            outputs[torch.where(batch.target_mask, output_indices[batch.index], self.target_count)] = values
        return torch.zeros(0, device=output_indices.device) if outputs is None else outputs[: self.target_count]


def collect_outputs(
    forward: Callable[[Batch], Tensor], dataset: DeviceDataset, windows: Windows, batch_size: int | None = None
) -> np.ndarray:
    """Run `forward` on the `windows` of `dataset`, in full float32 precision and `batch_size` answers at a time.

    Returns:
        [targets, ...]: the [B, T, ...] outputs of `forward` at the target answers, in their order in `dataset`.
    """
    device = dataset.item.device
    with disable_tf32(device):
        return ScoringBatches.from_windows(windows, device, batch_size).collect(forward, dataset).cpu().numpy()


def build_device_dataset(model: Model, vocabulary: Vocabulary, sequences: Sequences) -> DeviceDataset:
    """Encode `sequences` with `vocabulary` on the device of `model`, including its features and text vectors."""
    answers = EncodedSequences(sequences, vocabulary)
    return answers.to_device_dataset(model.features(answers), model.get_text_vectors(sequences), get_device(model))


def compute_answer_outputs(
    model: Model,
    vocabulary: Vocabulary,
    sequences: Sequences,
    target_mask: np.ndarray,
    forward: Callable[[Model, Batch], Tensor] = Model.__call__,
    batch_size: int | None = None,
) -> np.ndarray:
    """Run a model on a log, in chunks of students so that memory is bounded.

    Args:
        model: The network, which is put in evaluation mode.
        vocabulary: The vocabulary of its training data.
        sequences: The histories.
        target_mask: Whether each answer is scored.
        forward: Maps `model` or a copy of it, and a batch, to [B, T, ...] outputs. The default returns logits.
        batch_size: The number of answers per batch. The default depends on the device.

    Returns:
        [targets, ...]: the outputs at the target answers, in order.
    """

    def score_chunk(replica: Model, chunk: slice) -> np.ndarray:
        chunk_sequences = sequences.select(chunk)
        windows = Windows.from_sequences(chunk_sequences, target_mask[chunk], replica.settings.window, overlap=True)
        dataset = build_device_dataset(replica, vocabulary, chunk_sequences)
        return collect_outputs(partial(forward, replica), dataset, windows, batch_size)

    model.eval()
    chunks = [chunk for chunk in sequences.get_chunks() if target_mask[chunk].any()]
    return np.concatenate(map_chunks(score_chunk, model, sequences, chunks) or [np.zeros(0, np.float32)])


def predict_probabilities(
    model: Model, vocabulary: Vocabulary, sequences: Sequences, target_mask: np.ndarray, batch_size: int | None = None
) -> np.ndarray:
    """Return the probability that each target answer is correct. `compute_answer_outputs` describes the arguments."""
    logits = compute_answer_outputs(model, vocabulary, sequences, target_mask, batch_size=batch_size)
    return compute_probabilities(logits)


def map_chunks[T](
    function: Callable[[Model, T], np.ndarray], model: Model, sequences: Sequences, chunks: list[T]
) -> list[np.ndarray]:
    """Apply a function to each chunk; on a CPU in parallel, with one torch thread and one model copy per chunk.

    A small network gains little from torch's intra-op threads. They spin while they wait for each other, so two
    programs that use them on the same cores run many times slower.

    Args:
        function: Maps `model` or a copy of it, and a chunk, to an array.
        model: The network.
        sequences: The data that the chunks refer to.
        chunks: The units of work.

    Returns:
        The result for each chunk, in order.
    """
    thread_count = min(torch.get_num_threads(), len(chunks), _MAX_CONCURRENT_CHUNKS)
    if thread_count < 2 or get_device(model).type != "cpu":
        with use_torch_threads(1):
            return [function(model, chunk) for chunk in chunks]
    model.get_text_vectors(sequences)  # fills the cache, so that new texts are not encoded by every copy
    with use_torch_threads(1), ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(lambda chunk: function(copy.deepcopy(model), chunk), chunks))
