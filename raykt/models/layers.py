"""Layers shared by several models. Shapes: B windows, T steps, K skills per answer, W width."""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from raykt.data.batches import Batch
from raykt.features.profile import Profile

By = Literal["skill", "item"]
BY_FIELD: By = Field("skill", description="what identifies a question: its skills or its item")


def make_embedding(row_count: int, width: int, std: float = 0.1) -> nn.Embedding:
    """Create an embedding with a small initialization, so that an id with few answers adds little noise."""
    return nn.Embedding.from_pretrained(torch.randn(row_count, width) * std, freeze=False)


class Question(nn.Module):
    """Embeds each step of a batch as [B, T, width]: its item's vector, or the mean of its skills' vectors.

    Args:
        profile: Supplies the number of ids.
        by: "item" or "skill".
        width: The embedding size.
        answered: Whether each id has one vector for an incorrect and one for a correct answer. The output then reveals
            the step's result, so pass it through `shifted`.
        std: The standard deviation of the initialization.
    """

    def __init__(self, profile: Profile, by: str, width: int, answered: bool = False, std: float = 0.1) -> None:
        super().__init__()
        self.by = by
        self.answered = answered
        id_count = profile.items if by == "item" else profile.skills
        self.table = make_embedding(2 * id_count if answered else id_count, width, std)

    def forward(self, batch: Batch) -> Tensor:
        return self.embed_from_table(self.table.weight, batch)

    def embed_from_table(self, table: Tensor, batch: Batch) -> Tensor:
        """Embed `batch` with another `table` that has the same rows."""
        ids = batch.item[..., None] if self.by == "item" else batch.skills
        if self.answered:
            ids = 2 * ids + batch.correct.long()[..., None]
        if ids.shape[-1] == 1:
            return nn.functional.embedding(ids[..., 0], table)
        shares = batch.skill_shares.flatten(0, 1)
        means = nn.functional.embedding_bag(ids.flatten(0, 1), table, mode="sum", per_sample_weights=shares)
        return means.unflatten(0, ids.shape[:2])


class Dropout(nn.Dropout):
    """Dropout that is five times faster on a CPU, where torch draws serially: it splits each 64-bit draw into four."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        keep_mask = draws[: x.numel()].view(x.shape).float().ge_((self.p - 0.5) * 2**16)
        return x * keep_mask.mul_(1 / (1 - self.p))


def shifted(steps: Tensor) -> Tensor:
    """Shift a sequence right by one step, so that an answer may read the slots up to and including its `visible`.

    Args:
        steps: [B, T, W].

    Returns:
        [B, T, W], in which slot 0 is zero and slot j holds step j − 1.
    """
    return nn.functional.pad(steps[:, :-1], (0, 0, 1, 0))


def at_visible(past: Tensor, batch: Batch) -> Tensor:
    """Select for each answer the latest state that it may read.

    Args:
        past: [B, T, ...] states, in which slot j depends on the first j steps only.
        batch: Supplies `visible`.

    Returns:
        [B, T, ...]: at each step, the slot `batch.visible` of `past`.
    """
    if not batch.has_bundles:
        return past
    return past[torch.arange(len(past), device=past.device)[:, None], batch.visible]


def run_causal_lstm(lstm: nn.LSTM, steps: Tensor, batch: Batch) -> Tensor:
    """Return, for each answer, the output of `lstm` after the visible prefix of `steps`."""
    if batch.has_bundles and not lstm.training and steps.is_cpu:  # a GPU would stall on the read-back
        # The last bundle is visible to no answer, and in `mastery` it is most of the window.
        visible_length = int(batch.visible.gather(1, batch.index[:, -1:] - batch.index[:, :1]).max())
        steps = steps[:, : visible_length + 1]
        batch = replace(batch, visible=batch.visible.clamp(max=visible_length))
    return at_visible(lstm(shifted(steps))[0], batch)


def encode_seconds(seconds: Tensor) -> Tensor:
    """Map [B, T] durations to [B, T, 3]: the logarithm, scaled to about 1, its square, and whether it is known."""
    scaled = (seconds.log1p() / 3 - 1).nan_to_num(0.0)
    return torch.stack([scaled, scaled.square() / 3, (~seconds.isnan()).float()], dim=-1)


def make_mlp(input_size: int, width: int, dropout: float) -> nn.Sequential:
    """Create a perceptron with one hidden layer, which maps [..., input_size] to [...]."""
    return nn.Sequential(nn.Linear(input_size, width), nn.ReLU(), Dropout(dropout), nn.Linear(width, 1), nn.Flatten(-2))
