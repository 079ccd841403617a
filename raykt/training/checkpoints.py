"""A trainer's state after an epoch, as safetensors. The random state needs no tensor: it is the seed and the epoch."""

import json

import safetensors.torch
import torch
from torch import Tensor

from raykt.inference.weights import serialize_tensors
from raykt.training.trainer import GradientTrainer


def serialize_trainer(trainer: GradientTrainer) -> bytes:
    """Serialize `trainer`. One that is done needs only its curve and its best weights."""
    curve = torch.frombuffer(bytearray(json.dumps(trainer.curve).encode()), dtype=torch.uint8)
    parts = {"best": trainer.best_weights, "curve": {"json": curve}}
    if not trainer.done:
        parts |= {"model": trainer.model.state_dict(), "averaged": trainer.ema_model.state_dict()}
        parts["optimiser"] = trainer.optimizer.state
    with trainer.activate():
        return serialize_tensors(
            {f"{part}/{name}": values for part, named in parts.items() for name, values in named.items()}
        )


def parse_checkpoint(content: bytes) -> dict[str, dict[str, Tensor]]:
    """Return the tensors of a checkpoint, by part and name.

    Raises:
        SafetensorError: If `content` is truncated or corrupt.
    """
    parts: dict[str, dict[str, Tensor]] = {"model": {}, "averaged": {}, "best": {}}
    for key, values in safetensors.torch.load(content).items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = values
    return parts


def restore_trainer(trainer: GradientTrainer, content: bytes) -> None:
    """Load the checkpoint `content` into a new `trainer` of the same config."""
    parts = parse_checkpoint(content)
    trainer.best_weights = parts["best"]
    trainer.curve = json.loads(parts["curve"]["json"].numpy().tobytes())
    if trainer.done:
        return
    with trainer.activate():
        trainer.model.load_state_dict(parts["model"])
        trainer.ema_model.load_state_dict(parts["averaged"])
        for name, values in trainer.optimizer.state.items():
            values.copy_(parts["optimiser"][name])
