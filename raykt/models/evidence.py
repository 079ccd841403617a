"""Accumulates a student's prediction residuals separately for each knowledge component (KC).

A dense layer can write any answer into any KC, so nothing ties a state to its column of the Q-matrix. Here all KCs
share a few weights, and a KC changes only with the answers that require it, or together with all other KCs.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raykt.models.layers import shifted

_PSEUDO_COUNT = 3  # each mean includes this many answers with a residual of 0


class Evidence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.log_rates = nn.Parameter(torch.tensor([-4.5, -1.5]))  # decay per answer: slow and fast
        # Per rate, the weights of the KC's mean residual, of its practice count, and of the overall mean residual.
        self.weights = nn.Parameter(torch.tensor([[1.5, 0.4], [0.1, 0.0], [0.8, 0.2]])[..., None, None, None])

    def forward(self, requirements: Tensor, residual: Tensor) -> Tensor:
        """Map [B, T, KCs] and [B, T] to [B, T, KCs], in which slot j summarizes the first j steps."""
        share = F.pad(F.normalize(requirements, dim=-1), (0, 1), value=1.0)  # the last column covers all answers
        steps = shifted(torch.cat([share * residual[..., None], share.square()], dim=-1))
        t = torch.arange(steps.shape[1], device=steps.device)
        decay = torch.exp(-self.log_rates.exp()[:, None, None] * (t[:, None] - t).abs()).tril()
        residual_sum, practice = torch.einsum("rts,bsk->rbtk", decay, steps).chunk(2, dim=-1)
        mean = residual_sum / (practice + _PSEUDO_COUNT)
        mean_weight, practice_weight, overall_weight = self.weights
        per_kc = (mean_weight * mean + practice_weight * practice.log1p()).sum(0)[..., :-1]
        return per_kc + (overall_weight * mean[..., -1:]).sum(0)
