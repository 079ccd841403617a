"""The run directory. It refers to nothing outside itself, so it can be moved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from raykt.errors import UserError
from raykt.runs.journal import Journal
from raykt.runs.manifest import RunManifest
from raykt.runs.records import TrialRecord
from raykt.system.manifest import read_manifest
from raykt.system.storage import PathLike, Store
from raykt.system.versions import Versions, describe_version_changes, get_installed_versions, merge_versions

JOURNAL = "journal.log"


class RunDirectory:
    """An existing run on the local file system.

    Raises:
        UserError: `directory` is not a run, or has a newer format.
    """

    def __init__(self, directory: PathLike) -> None:
        self.manifest: RunManifest = read_manifest(directory, "run")
        self.path = Path(directory).expanduser()
        self.store = Store.from_path(self.path)
        self._lock = filelock.FileLock(self.path / "lock")  # an OS lock, which is released when its process dies

    @property
    def confirmation_directory(self) -> Path:
        """The directory of `confirm`. It has its own journal, with one trial per fit."""
        return self.path / "confirm"

    def open_journal(self, repair: bool = False) -> Journal:
        """Open the sweep's journal. Only the holder of the lock may `repair` it or write to it."""
        return Journal(self.path / JOURNAL, repair)

    def get_ranked_trials(self) -> list[TrialRecord]:
        """Return the complete trials, best first.

        Raises:
            UserError: The run has no complete trial.
        """
        trials = self.open_journal().get_ranked_trials()
        if not trials:
            raise UserError(f"{self.path} has no complete trial yet. See raykt status {self.path}")
        return trials

    def get_versions(self) -> Versions:
        """Return every library version under which the sweep or its confirmation has run."""
        return merge_versions(self._get_version_history(self.open_journal()))

    def record_versions(self, journal: Journal) -> str:
        """Append the installed versions to the run's `journal` if they have changed. The caller holds the lock.

        Returns:
            A description of the changes since the previous driver, or "".
        """
        installed = get_installed_versions()
        changes = describe_version_changes(self._get_version_history(journal)[-1], installed)
        if changes:
            journal.record_version_change(installed)
        return changes

    def _get_version_history(self, journal: Journal) -> list[Versions]:
        return [self.manifest["versions"], *journal.get_version_changes()]

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the run's lock inside the block.

        Raises:
            UserError: Another process holds it.
        """
        try:
            self._lock.acquire(timeout=1)  # `is_active` holds it briefly
        except filelock.Timeout:
            raise UserError(f"Another process is running {self.path}. Wait for it to exit, or stop it.") from None
        try:
            yield
        finally:
            self._lock.release()

    def is_active(self) -> bool:
        """Return whether a driver holds the run's lock."""
        try:
            with filelock.FileLock(self._lock.lock_file, blocking=False):
                return False
        except filelock.Timeout:
            return True
        except OSError:  # a read-only directory
            return False
