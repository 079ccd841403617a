"""Batches for tests that call a model directly."""

import numpy as np

from raykt.data.batches import Windows


def make_batch(trainer, target_mask=None):
    """Return the first four windows of the trainer's validation answers, or of those in `target_mask`."""
    data = trainer.data
    target_mask = data.is_validation if target_mask is None else target_mask
    windows = Windows.from_sequences(data.answers.sequences, target_mask, trainer.settings.window, overlap=True)
    spans = next(windows.iter_spans([np.arange(4)], data.device))
    return trainer.tensors.gather_batch(*spans, data.training_mask)
