"""Hidden directories in which an output is written before it is renamed to its final path."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from raykt.system.storage import MANIFEST

_STAGING_NAME = re.compile(r"\.(?P<output>.*)\.[0-9a-f]{8}\.partial")
_MAX_NAME_LENGTH = 50  # characters of the output's name, so that the staging name fits in 255 bytes
_LOCK = "lock"
_COMMITTED = "committed"


@contextmanager
def stage_output(parent: Path, name: str) -> Iterator[Path]:
    """Create a locked staging directory, and remove it when the block ends.

    Args:
        parent: The directory to create it in, on the file system of the output.
        name: The output's name. Staging directories that killed processes left for it are removed first.

    Yields:
        A path in the staging directory at which to create the file or directory.
    """
    parent.mkdir(parents=True, exist_ok=True)
    recover_staging(parent, name)
    directory = parent / f".{name[:_MAX_NAME_LENGTH]}.{uuid.uuid4().hex[:8]}.partial"
    directory.mkdir()
    try:
        with filelock.FileLock(directory / _LOCK):
            yield directory / "content"
    finally:
        _remove_staging(directory)


def commit_entries(content: Path) -> None:
    """Move the entries of the staged directory `content` into the `parent` that `stage_output` was given.

    If the process is killed between two entries, `recover_staging` moves the rest.
    """
    _move_entries(content.rename(content.with_name(_COMMITTED)))


def recover_staging(parent: Path, name: str | None = None) -> None:
    """Remove the staging directories in `parent` whose process has died: all, or only those for the output `name`."""
    for directory in parent.glob(".*.partial"):
        match = _STAGING_NAME.fullmatch(directory.name)
        if not match or directory.is_symlink() or not directory.is_dir():
            continue
        if name is not None and match["output"] != name[:_MAX_NAME_LENGTH]:
            continue
        with suppress(OSError):  # filelock.Timeout if its process is alive; PermissionError if it is another user's
            with filelock.FileLock(directory / _LOCK, blocking=False):
                pass
            _remove_staging(directory)


def _remove_staging(directory: Path) -> None:
    committed = directory / _COMMITTED
    if committed.is_dir() and not committed.is_symlink():
        _move_entries(committed)
    shutil.rmtree(directory, ignore_errors=True)


def _move_entries(committed: Path) -> None:
    """The manifest moves last, because it marks the directory as complete."""
    for entry in sorted(committed.iterdir(), key=lambda entry: entry.name == MANIFEST):
        destination = committed.parents[1] / entry.name
        if not destination.exists(follow_symlinks=False):
            entry.rename(destination)
