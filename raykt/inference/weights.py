"""Weights as safetensors."""

import safetensors.torch
import torch
from torch import Tensor


def serialize_tensors(tensors: dict[str, Tensor]) -> bytes:
    """Serialize copies: safetensors rejects tensors that share memory, as tied weights and cuDNN's LSTMs do."""
    return safetensors.torch.save(
        {name: values.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, values in tensors.items()}
    )
