"""The attention block that all models share, and its causal masks. H is the number of heads."""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from raykt.data.batches import Batch
from raykt.models.base import NetworkSettings, SearchRanges, between
from raykt.models.layers import Dropout

Decay = Literal["recency", "monotonic"] | None
_QUERY_BLOCK_SIZE = 56
ATTENTION_RANGES: SearchRanges = {
    "lr": between(5e-4, 6e-3, log=True),
    "width": [32, 64, 128],
    "dropout": between(0.0, 0.5),
    "window": [50, 100],
}


class AttentionSettings(NetworkSettings):
    window: int = NetworkSettings.override_default("window", 100)
    heads: int = Field(4, ge=1, description="attention heads; they must divide the width")

    @model_validator(mode="after")
    def _validate_head_count(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")
        return self


class StackSettings(AttentionSettings):
    layers: int = Field(1, ge=1, le=24, description="blocks in each stack")


def sees_past(batch: Batch) -> Tensor | None:
    """Build the attention mask over a `shifted` sequence.

    Returns:
        [B, 1, T, T], True where an answer (row) may read a slot (column). None if `batch` has no bundles: use the
        ordinary causal mask then, as with `is_causal=True`.
    """
    if not batch.has_bundles:
        return None
    return torch.arange(batch.visible.shape[1], device=batch.visible.device) <= batch.visible[:, None, :, None]


def make_self_attention_mask(batch: Batch) -> Tensor | None:
    """Build the mask of `sees_past` for an unshifted sequence whose steps do not contain their own results."""
    if not batch.has_bundles:
        return None
    t = torch.arange(batch.visible.shape[1], device=batch.visible.device)
    return (t < batch.visible[:, None, :, None]) | (t == t[:, None])


class Attention(nn.Module):
    """Masked multi-head attention and a feed-forward layer, each with a residual connection and a layer norm.

    There is no dropout on the attention weights, since it disables torch's fused kernel.

    Args:
        settings: Supplies the width, heads and dropout.
        decay: How distant steps are down-weighted. "recency" subtracts a fixed slope per head from the scores (Press et
            al. 2022), and "monotonic" is AKT's learned, context-aware decay.
        feed_forward: Whether to include the feed-forward layer.
        tied: Whether queries and keys share one projection.
    """

    def __init__(
        self,
        settings: AttentionSettings,
        decay: Decay = None,
        feed_forward: bool = True,
        tied: bool = False,
    ) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.decay = decay
        self.query = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.key = None if tied else nn.Linear(width, width)
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(width)
        self.feed_forward = None
        if feed_forward:
            self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
            self.last_norm = nn.LayerNorm(width)
        if decay == "monotonic":
            self.theta = nn.Parameter(torch.linspace(-3, 0, self.heads)[:, None, None])

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        """Attend over [B, T, W] inputs. `mask` must be at least as restrictive as the causal mask, its default."""
        queries = self.query(query)
        keys = queries if key is query and not self.key else (self.key or self.query)(key)
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, self.value(value)))
        x = self.norm(query + self.dropout(self.out(self._compute_attention(q, k, v, mask))))
        return self.last_norm(x + self.dropout(self.feed_forward(x))) if self.feed_forward else x

    def _compute_attention(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        """Map [B, H, T, W/H] inputs to [B, T, W]."""
        if self.decay is None:
            return F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None).transpose(1, 2).flatten(2)
        t = torch.arange(q.shape[2], device=q.device, dtype=q.dtype)
        distance = t[:, None] - t
        bias = torch.where(distance >= 0 if mask is None else mask, 0.0, -torch.inf)
        if self.decay == "recency":
            bias = bias - torch.logspace(-1, -7, self.heads, base=2, device=q.device)[None, :, None, None] * distance
        # On a CPU it is faster to give each block of queries only the keys up to its last step.
        outputs = []
        start = 0
        for queries in q.split(_QUERY_BLOCK_SIZE if q.is_cpu else len(t), dim=2):
            end = start + queries.shape[2]
            inputs = queries, k[:, :, :end], v[:, :, :end], bias[..., start:end, :end]
            if self.decay == "monotonic":
                outputs.append(self._compute_monotonic_attention(*inputs, distance[start:end, :end].abs()))
            else:
                outputs.append(F.scaled_dot_product_attention(*inputs))
            start = end
        return torch.cat([output.transpose(1, 2) for output in outputs], dim=1).flatten(2)

    def _compute_monotonic_attention(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor, distance: Tensor) -> Tensor:
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        with torch.no_grad():  # minus the attention mass between a key and the query, times their distance in steps
            negative_distance = (scores + bias).softmax(-1).cumsum_(-1).sub_(1).clamp_(max=0).mul_(distance)
        return (scores * (negative_distance * F.softplus(self.theta)).exp_()).add_(bias).softmax(-1) @ v


class Encoder(nn.ModuleList):
    """A stack of self-attention blocks."""

    def __init__(self, settings: StackSettings, decay: Decay = None, tied: bool = False) -> None:
        super().__init__(Attention(settings, decay, tied=tied) for _ in range(settings.layers))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        for block in self:
            x = block(x, x, x, mask)
        return x


class Decoder(nn.Module):
    """A stack in which each layer applies self-attention (`own`), then cross-attention to a memory (`across`)."""

    def __init__(self, settings: StackSettings, decay: Decay = None) -> None:
        super().__init__()
        self.own = nn.ModuleList(Attention(settings, decay, feed_forward=False) for _ in range(settings.layers))
        self.across = nn.ModuleList(Attention(settings, decay) for _ in range(settings.layers))

    def forward(
        self, x: Tensor, memory: Tensor, mask: Tensor | None = None, memory_mask: Tensor | None = None
    ) -> Tensor:
        for self_attention, cross_attention in zip(self.own, self.across, strict=True):
            x = cross_attention(self_attention(x, x, x, mask), memory, memory, memory_mask)
        return x


class Positions(nn.Module):
    """Adds a learned positional embedding, which is initialized with sinusoids."""

    def __init__(self, settings: AttentionSettings) -> None:
        super().__init__()
        column = torch.arange(settings.width)
        angles = torch.arange(settings.window)[:, None] / 200 ** (column // 2 * 2 / settings.width)
        self.table = nn.Parameter(0.2 * torch.sin(angles + column % 2 * torch.pi / 2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table[: x.shape[1]]
