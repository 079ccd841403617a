"""The only code that touches CUDA's streams, events and graphs."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from raykt.errors import format_exception
from raykt.system.devices import disable_tf32
from raykt.system.resources import pause_garbage_collection as pause_garbage_collection
from raykt.training.stream import CaptureError, Event, Stream


@contextmanager
def _reject_synchronization() -> Iterator[None]:
    """Make torch raise before it reads a value back. CUDA's own error for that would invalidate the capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


class CudaStream(Stream):
    """A CUDA stream with a memory pool for its graphs. One trial uses it at a time, and the next one reuses the pool.

    A graph is captured on the stream that replays it, because cuBLAS keeps one workspace per stream: graphs captured
    on a common stream would overwrite each other's.
    """

    supports_graphs = True

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        with self.activate():  # torch frees a pool with its last graph, so this one lives as long as the stream
            self._pool_owner = self.capture(lambda: torch.zeros(1, device=device))

    @contextmanager
    def activate(self) -> Iterator[None]:
        # Autograd's own thread would add a handover to each step, and a second cuBLAS workspace to each stream.
        with (
            torch.cuda.stream(self._stream),
            torch.autograd.set_multithreading_enabled(False),
            disable_tf32(self._device),
        ):
            yield

    def record_event(self) -> Event:
        return self._stream.record_event()

    def capture(self, function: Callable[[], object]) -> Callable[[], None]:
        # `torch.cuda.graph` would synchronize the device and empty the allocator's cache, which stalls other trials.
        graph = torch.cuda.CUDAGraph()
        with pause_garbage_collection():  # freeing another graph would invalidate the capture
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                with _reject_synchronization():
                    function()
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise CaptureError(format_exception(error)) from error
            finally:
                self._end_capture(graph)
        return graph.replay

    def _end_capture(self, graph: torch.cuda.CUDAGraph) -> None:
        try:
            graph.capture_end()
        except RuntimeError as error:
            self.is_corrupted = True
            raise CaptureError(format_exception(error)) from error


def create_stream(device: torch.device) -> Stream:
    return CudaStream(device) if device.type == "cuda" else Stream()
