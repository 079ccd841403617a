"""The queue on which a trainer's operations run, and the trainer's random state. See `cuda_graph` for the GPU's."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

import torch
from torch import Tensor


class Event(Protocol):
    """A position in a stream. `torch.cuda.Event` implements this."""

    def query(self) -> bool:
        """Return whether all operations before the event have finished."""

    def synchronize(self) -> None:
        """Block until they have."""


class CompletedEvent:
    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass


class CaptureError(RuntimeError):
    """A step cannot be replayed as a graph."""


class Stream:
    """Runs each operation when it is called, as a CPU does, and captures no graphs."""

    supports_graphs = False
    is_corrupted = False  # by a failed capture; the process should then be replaced

    def activate(self) -> AbstractContextManager[object]:
        """Return a context in which torch's operations are enqueued on this stream."""
        return nullcontext()

    def record_event(self) -> Event:
        """Return an event that completes with the operations enqueued so far."""
        return CompletedEvent()

    def capture(self, function: Callable[[], None]) -> Callable[[], None]:
        """Record the operations of `function` without running them, and return a function that replays them.

        Raises:
            CaptureError: If `function` does something that a graph cannot hold.
        """
        raise NotImplementedError


class RandomState:
    """Generators that stand in for torch's default ones, so that a trial does not depend on others in its process."""

    def __init__(self, device: torch.device) -> None:
        self._cpu = torch.Generator()
        self._cuda = torch.Generator(device) if device.type == "cuda" else None

    def seed(self, seed: int) -> None:
        self._cpu.manual_seed(seed)
        if self._cuda:
            self._cuda.manual_seed(seed)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Draw from these generators inside the block, and leave the caller's random state unchanged."""
        caller_state = torch.get_rng_state()
        torch.set_rng_state(self._cpu.get_state())
        if self._cuda:  # a graph that is captured in the block keeps drawing from this generator
            default_generator = torch.cuda.default_generators[self._cuda.device.index]
            caller_generator = default_generator.graphsafe_get_state()
            default_generator.graphsafe_set_state(self._cuda)
        try:
            yield
        finally:
            self._cpu.set_state(torch.get_rng_state())
            torch.set_rng_state(caller_state)
            if self._cuda:
                default_generator.graphsafe_set_state(caller_generator)

    def save(self) -> list[tuple[torch.Generator, Tensor]]:
        """Return each generator in use with its state. Call it inside `activate`."""
        return [(generator, generator.get_state()) for generator in (torch.default_generator, self._cuda) if generator]
