"""The standard streams of a process that may outlive its terminal."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

STDOUT_DESCRIPTOR = 1


class _DetachableStream:
    def __init__(self, stream: TextIO, is_ignored: Callable[[OSError], bool]) -> None:
        self._stream = stream
        self._is_ignored = is_ignored
        self.has_failed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._ignore_errors():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._ignore_errors():
            self._stream.flush()

    @contextmanager
    def _ignore_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._is_ignored(error):
                raise
            self.has_failed = True


def ignore_write_errors(stream: TextIO) -> TextIO:
    """Wrap `stream` so that a closed terminal, a closed pipe or a full disk loses the text and raises nothing."""
    return cast(TextIO, _DetachableStream(stream, lambda _: True))


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Keep a command running, and its exit code unchanged, after its terminal has closed.

    All write errors on stderr are ignored. On stdout, which carries results, only those of a closed terminal are.
    """
    with ExitStack() as stack:
        null = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
        is_terminal = sys.stdout is not None and sys.stdout.isatty()
        stdout = _DetachableStream(sys.stdout or null, lambda error: is_terminal and error.errno == errno.EIO)
        stderr = _DetachableStream(sys.stderr or null, lambda _: True)
        for stream in (stdout, stderr):
            stream.reconfigure(errors="replace")
            stack.callback(_discard_unwritten_text, stream, null)
        stack.enter_context(redirect_stdout(cast(TextIO, stdout)))
        stack.enter_context(redirect_stderr(cast(TextIO, stderr)))
        yield


def _discard_unwritten_text(stream: _DetachableStream, null: TextIO) -> None:
    """Python exits with code 120 if its final flush fails."""
    if stream.has_failed:
        os.dup2(null.fileno(), stream.fileno())


def is_standard_output(path: str | Path) -> bool:
    """Return whether `path` is the file, pipe or terminal that this process has as stdout."""
    try:
        return os.path.samestat(Path(path).expanduser().stat(), os.fstat(STDOUT_DESCRIPTOR))
    except OSError:
        return False


def divert_summary(*outputs: str | None) -> AbstractContextManager[object]:
    """Redirect a command's printed summary to stderr if one of its `outputs` was written to stdout."""
    is_occupied = any(output and is_standard_output(output) for output in outputs)
    return redirect_stdout(sys.stderr if is_occupied else sys.stdout)
