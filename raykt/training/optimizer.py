"""AdamW on torch's fused kernel. `torch.optim`'s classes would import the compiler: two seconds in every process."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    def __init__(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        self._weights = weights
        self._lr = lr
        self._weight_decay = weight_decay
        self.state: dict[str, Tensor] = {}
        for index, weight in enumerate(weights):
            self.state |= {f"{name}.{index}": torch.zeros_like(weight) for name in ("mean", "square")}
            self.state[f"steps.{index}"] = torch.zeros((), device=weight.device)

    def get_first_moments(self) -> list[Tensor]:
        return [self.state[f"mean.{index}"] for index in range(len(self._weights))]

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients, and drop them."""
        gradients = {index: weight.grad for index, weight in enumerate(self._weights) if weight.grad is not None}
        weights = [self._weights[index] for index in gradients]
        means, squares, steps = ([self.state[f"{name}.{i}"] for i in gradients] for name in ("mean", "square", "steps"))
        adamw(
            *(weights, list(gradients.values()), means, squares, [], steps),
            fused=True,
            lr=self._lr,
            weight_decay=self._weight_decay,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for weight in weights:
            weight.grad = None


@torch.no_grad()
def update_averages(averages: list[Tensor], weights: list[Tensor], rate: Tensor) -> None:
    """Move each average towards its weight by the scalar `rate`."""
    if rate.is_cpu:
        torch._foreach_lerp_(averages, weights, [rate] * len(weights))
        return
    differences = torch._foreach_sub(weights, averages)  # with a tensor for `rate`, lerp launches a kernel per weight
    torch._foreach_mul_(differences, rate)
    torch._foreach_add_(averages, differences)
