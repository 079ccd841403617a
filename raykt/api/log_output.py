"""The handler that writes the `raykt` logger's records to stderr while a public function runs."""

import functools
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from raykt.system.streams import ignore_write_errors

_package_logger = logging.getLogger("raykt")
_current_progress: ContextVar[bool] = ContextVar("progress")
_active_calls: list[bool] = []  # the `progress` argument of each running call, in any thread
_lock = threading.Lock()
_installation = ExitStack()


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since the live leaderboard and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or is_progress_enabled():
            print(self.format(record), file=ignore_write_errors(sys.stderr), flush=True)


def is_progress_enabled() -> bool:
    """Return the current call's `progress`. In a thread that a call has started, return whether any call has it."""
    return _current_progress.get(any(_active_calls))


@contextmanager
def log_to_stderr(progress: bool | None = None) -> Iterator[None]:
    """Write the `raykt` logger's records to stderr inside the block. Blocks may nest, and overlap across threads.

    The level is INFO, unless the program has set one on that logger. Records do not propagate meanwhile, so that a
    handler on the root logger does not repeat them.

    Args:
        progress: False drops the records below WARNING. None inherits the enclosing block's value, or is True.
    """
    enabled = _current_progress.get(True) if progress is None else bool(progress)
    with _lock:
        if not _active_calls:
            _installation.enter_context(_install_handler())
        _active_calls.append(enabled)
    token = _current_progress.set(enabled)
    try:
        yield
    finally:
        _current_progress.reset(token)
        with _lock:
            _active_calls.remove(enabled)
            if not _active_calls:
                _installation.close()


def with_logging[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public function with `log_to_stderr`, controlled by its keyword argument `progress` if it has one."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        with log_to_stderr(bool(keywords["progress"]) if "progress" in keywords else None):
            return function(*arguments, **keywords)

    return call


@contextmanager
def use_log_level(level: int) -> Iterator[None]:
    """Set the level of the `raykt` logger inside the block."""
    previous_level = _package_logger.level
    _package_logger.setLevel(level)
    try:
        yield
    finally:
        _package_logger.setLevel(previous_level)


@contextmanager
def _install_handler() -> Iterator[None]:
    handler = _StderrHandler()
    did_propagate = _package_logger.propagate
    _package_logger.addHandler(handler)
    _package_logger.propagate = False
    try:
        with use_log_level(_package_logger.level or logging.INFO):
            yield
    finally:
        _package_logger.propagate = did_propagate
        _package_logger.removeHandler(handler)
