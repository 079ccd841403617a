"""The errors that raykt shows without a traceback."""

import difflib
import shlex
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral


class UserError(ValueError):
    """Invalid input. The message names the cause and the fix, and the CLI exits with code 2."""


class TrainingFailed(RuntimeError):
    """Training produced no usable model. The CLI exits with code 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a sweep. The message says how to resume it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


_IRREGULAR_FLAGS = {"columns": "--column", "settings": "--set", "model_files": "--model-file"}
_is_command_line = False  # not a ContextVar, which worker threads would not inherit


def get_flag_name(name: str) -> str:
    """Return the CLI flag for the keyword argument `name`."""
    return _IRREGULAR_FLAGS.get(name, "--" + name.replace("_", "-"))


def format_option(name: str, value: object = None, *, flag: str | None = None) -> str:
    """Return an option as its user would write it: a flag in the CLI, and a keyword argument in Python.

    Args:
        name: The keyword argument, such as "date_order".
        value: An example value, if the message should show one. True is a switch, and a dict holds KEY=VALUE pairs.
        flag: The flag, if `get_flag_name` gives another for this keyword.
    """
    if not _is_command_line:
        return name if value is None else f"{name}={value!r}"
    flag = flag or get_flag_name(name)
    if isinstance(value, dict):
        return " ".join(f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in value.items())
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


@contextmanager
def use_flag_names() -> Iterator[None]:
    """Make `format_option` return flags inside the block."""
    global _is_command_line
    previous = _is_command_line
    _is_command_line = True
    try:
        yield
    finally:
        _is_command_line = previous


@contextmanager
def exit_cleanly() -> Iterator[None]:
    """Print an error without its traceback, and exit: 2 for UserError, 1 for a failure, 128 + the signal's number."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, so staged outputs are removed
    try:
        with use_flag_names():
            yield
    except (UserError, TrainingFailed, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except MemoryError:
        print("Out of memory. Use fewer students (--sample-students N) or a smaller model.", file=sys.stderr)
        sys.exit(1)


def make_unknown_name_error(kind: str, name: object, known: Iterable[str]) -> UserError:
    """Return the error for a `name` that is not in `known`, with the closest match. `kind` is a noun: "model"."""
    choices = sorted(known)
    matches = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f'Did you mean "{matches[0]}"? ' if matches else ""
    return UserError(f'There is no {kind} "{name}". {hint}Choose from: {", ".join(choices)}.')


def validate_integer(label: str, value: object, minimum: int = 1, maximum: int = 2**32 - 1) -> None:
    """Raise UserError unless `value` is an integer in the inclusive range. `label` names it; see `format_option`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise UserError(f"{label} must be an integer from {minimum} to {maximum:,}, got {truncate_text(value)}.")


def format_exception(error: BaseException, file: str | None = None) -> str:
    """Return an exception as one line, with the innermost line of `file` in its traceback if there is one."""
    if isinstance(error, UserError | TrainingFailed):
        return str(error)
    line_numbers = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    message = truncate_text(str(error).strip().partition("\n")[0], 300)
    location = f" (line {line_numbers[-1]} of {file})" if line_numbers else ""
    return f"{type(error).__name__}: {message}{location}"


def truncate_text(value: object, limit: int = 60) -> str:
    """Return `value` as at most `limit` characters and an ellipsis, with unprintable characters escaped."""
    characters = str(value)[: limit + 1]
    text = "".join(character if character.isprintable() else repr(character)[1:-1] for character in characters)
    return text if len(text) <= limit else text[:limit] + "..."
