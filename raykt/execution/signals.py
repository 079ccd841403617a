"""Turns SIGINT and SIGTERM into a stop request, so that a sweep can stop between two writes."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Self

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

type _Handler = Callable[[int, FrameType | None], object] | int | None


class StopRequest:
    """A context manager that records the latest stop signal. A second consecutive SIGINT raises KeyboardInterrupt.

    Attributes:
        signal_number: The latest signal, or 0 if none has arrived.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._previous_handlers: dict[signal.Signals, _Handler] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only the main thread may set a handler
            self._previous_handlers = {number: signal.signal(number, self._handle_signal) for number in _STOP_SIGNALS}
        return self

    def _handle_signal(self, signal_number: int, _: FrameType | None) -> None:
        is_repeated_interrupt = self.signal_number == signal_number == signal.SIGINT
        self.signal_number = signal_number
        if is_repeated_interrupt:
            raise KeyboardInterrupt

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)
