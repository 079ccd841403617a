"""Runs a trainer's steps as graphs where that is safe, and eagerly otherwise."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raykt.training.stream import CaptureError, RandomState, Stream

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-4  # relative; kernels that use atomic additions round differently from run to run


@dataclass(frozen=True)
class Step:
    """A function of one input tensor, whose other arguments and results are tensors with fixed addresses."""

    name: str
    model: nn.Module
    state: list[Tensor]  # every tensor that the step writes
    outputs: list[Tensor]  # those by which a replay is compared with an eager run


class GraphCache:
    """One graph per step and shape. The first call runs eagerly as the warm-up, and the second one is captured.

    Attributes:
        failure: Why the steps cannot be replayed, once that is known. They then run eagerly.
    """

    def __init__(self, stream: Stream, random_state: RandomState, verified: set[str], enabled: bool) -> None:
        """`verified` holds the steps whose replay has equalled an eager run. A worker shares it among its trials."""
        self.enabled = enabled and stream.supports_graphs
        self.failure: str | None = None
        self._stream = stream
        self._random_state = random_state
        self._verified = verified
        self._warmed_up: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[Callable[[], None], Tensor]] = {}

    def __len__(self) -> int:
        return len(self._graphs)

    def run(self, step: Step, shape: Hashable, function: Callable[[Tensor], None], inputs: Tensor) -> None:
        """Enqueue `function(inputs)`. Calls with the same `step` and `shape` must dispatch the same operations."""
        key = step.name, shape
        if not self.enabled or self.failure:
            function(inputs)
        elif key in self._graphs:
            replay, static_inputs = self._graphs[key]
            static_inputs.copy_(inputs)
            replay()
        elif key not in self._warmed_up:
            self._warmed_up.add(key)
            function(inputs)
        else:
            try:
                self._graphs[key] = self._capture(step, function, inputs.clone())
            except CaptureError as error:
                self.failure = str(error)
                if self._stream.is_corrupted:
                    raise
                step.model.zero_grad()  # a capture that ends early leaves gradients that were never computed
            self.run(step, shape, function, inputs)

    def _capture(
        self, step: Step, function: Callable[[Tensor], None], static_inputs: Tensor
    ) -> tuple[Callable[[], None], Tensor]:
        attributes = _get_python_attributes(step.model)
        replay = self._stream.capture(lambda: function(static_inputs))
        changed = [name for name, value in _get_python_attributes(step.model).items() if attributes.get(name) != value]
        if changed:
            raise CaptureError(f"its {step.name} step changes the Python attribute {changed[0]}")
        key = f"{type(step.model).__module__}.{type(step.model).__qualname__} {step.name}"
        if key not in self._verified:
            expected = self._run_and_undo(step, lambda: function(static_inputs))
            actual = self._run_and_undo(step, replay)
            if (actual - expected).norm() > _TOLERANCE * expected.norm():
                raise CaptureError(f"a replayed {step.name} step differs from an eager one")
            if expected.isfinite().all():
                self._verified.add(key)
        return replay, static_inputs

    def _run_and_undo(self, step: Step, function: Callable[[], None]) -> Tensor:
        """Return the step's outputs after `function`, and restore its state and the random state."""
        saved_tensors = [tensor.detach().clone() for tensor in step.state]
        saved_generators = self._random_state.save()
        function()
        outputs = torch.cat([tensor.flatten() for tensor in step.outputs])
        for tensor, saved in zip(step.state, saved_tensors, strict=True):
            tensor.detach().copy_(saved)
        for generator, state in saved_generators:
            generator.set_state(state)
        return outputs


def log_graph_failure(model_name: str, cause: str) -> None:
    """Tell the user that a model runs eagerly. `cause` is a `GraphCache.failure`."""
    logger.info("%s runs without CUDA graphs, which is slower: %s", model_name, cause)


def _get_python_attributes(model: nn.Module) -> dict[str, object]:
    """Return the numbers that the model keeps outside tensors, such as a step counter. A replay cannot update them."""
    return {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float)
    }
