"""Mirrors a local run directory to storage, from which another machine can resume it.

Files are uploaded before the journal that refers to them and deleted after it, so the mirror is always consistent. Each
driver takes the next generation number as a fencing token: a driver that finds a newer one stops writing.
"""

import json
import logging
import math
import os
import shutil
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from raykt.errors import TrainingFailed, UserError, format_exception, format_option
from raykt.runs.directory import JOURNAL
from raykt.system.atomic import create_directory_atomically
from raykt.system.storage import MANIFEST, Store, is_uri, make_unreachable_error

logger = logging.getLogger(__name__)

_DRIVER_FILE = "driver.json"  # the fencing token
_HEARTBEAT_FILE = "pulse"  # rewritten while a driver runs, and deleted when it exits
_LOCAL_ONLY_SUFFIXES = ("lock", ".partial", "mlflow.db", _DRIVER_FILE, _HEARTBEAT_FILE)
_SYNC_INTERVAL = 4.0  # seconds, as are the next three
_MIN_SYNC_INTERVAL = 0.5
_HEARTBEAT_TIMEOUT = 15.0
_FINAL_SYNC_TIMEOUT = 20.0


class _FileVersion(NamedTuple):
    size: int
    mtime_ns: int


def should_upload(name: str) -> bool:
    """Return whether the file at the relative path `name` belongs in a mirror."""
    return not name.endswith(_LOCAL_ONLY_SUFFIXES) and ".partial/" not in name and ".." not in name.split("/")


def contains_run(location: str) -> bool:
    """Return whether the directory or URI `location` has a manifest.

    Raises:
        UserError: `location` is unreachable.
    """
    try:
        return MANIFEST in Store.from_location(location).list_names()
    except OSError as error:
        raise make_unreachable_error(location, error) from None


def is_active(location: str) -> bool:
    """Return whether a driver is mirroring to `location`, or was killed while it did."""
    return _HEARTBEAT_FILE in Store.from_location(location).list_names()


def download_run(location: str, out: Path, only: tuple[str, ...] | None = None) -> None:
    """Download a mirror into a new directory.

    Args:
        location: The mirror's directory or URI.
        out: The directory to create.
        only: The names of the files to download; by default, all.

    Raises:
        UserError: `location` is unreachable or contains no run.
    """
    if not contains_run(location):
        raise UserError(
            f"There is no run at {location}. A run's location is the sweep's {format_option('storage')}, a slash, "
            f"and the directory name of its {format_option('out')}."
        )
    try:
        with create_directory_atomically(out) as directory:
            _download_files(Store.from_location(location), Store.from_path(directory), only)
    except OSError as error:
        raise make_unreachable_error(location, error) from None


def _download_files(remote: Store, local: Store, only: tuple[str, ...] | None = None) -> None:
    """Read the journals first and write them last, so that they refer to no file that a driver adds meanwhile."""
    journals = {name: remote.read(name) for name in only or remote.list_file_sizes() if name.endswith(JOURNAL)}
    for name in filter(should_upload, only or remote.list_file_sizes()):
        if name not in journals:
            with suppress(FileNotFoundError):  # a checkpoint that the driver has just deleted
                local.write(name, remote.read(name))
    for name, content in journals.items():
        local.write(name, content)


class Mirror:
    """A context manager that uploads a locked run in a background thread, and retries during an outage.

    Args:
        directory: The local run directory.
        location: The mirror's directory or URI.

    Attributes:
        superseded: Whether another driver has taken over the mirror.

    Raises:
        UserError: On entry, if `location` is unreachable, contains something else, or has an active driver.
        TrainingFailed: On exit, if the final upload fails.
    """

    def __init__(self, directory: Path, location: str) -> None:
        self.location = location
        self.superseded = False
        self._local = Store.from_path(directory)
        self._remote = Store.from_location(location)
        # A mirror on a shared disk can be resumed in place. Copying it onto itself would revert the newest writes.
        self._is_in_place = not is_uri(location) and Path(location).exists() and directory.samefile(location)
        self._token = b""
        self._uploaded: dict[str, _FileVersion | None] = {}  # None: in the mirror, but perhaps out of date
        self._last_error = ""
        self._last_heartbeat_time = -math.inf
        self._is_closing = False
        self._sync_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_sync_loop, daemon=True)

    def __enter__(self) -> Self:
        try:
            self._acquire_ownership()
            self._upload_changes()
        except OSError as error:
            raise make_unreachable_error(self.location, error) from None
        self._thread.start()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        deadline = time.monotonic() + (0 if exception_type else _FINAL_SYNC_TIMEOUT)
        self._is_closing = True
        self._sync_requested.set()
        self._thread.join()
        while not self._try_upload() and time.monotonic() < deadline:
            time.sleep(1)
        if self._last_error and not exception_type:
            raise TrainingFailed(
                f"The run in {self._local.root} is intact, but its mirror {self.location} is out of date: "
                f"{self._last_error}\nWhen the storage is reachable again, upload the rest with raykt resume."
            )

    def request_sync(self) -> None:
        """Upload without waiting for the sync interval, as when a trial has finished."""
        self._sync_requested.set()

    def _acquire_ownership(self) -> None:
        """Write a new fencing token, and download the mirror if it is ahead of the local directory."""
        remote_sizes = self._remote.list_file_sizes()
        stores = (self._local, self._remote)
        run_ids = {json.loads(store.read(MANIFEST)).get("id") for store in stores if MANIFEST in store.list_names()}
        if len(run_ids) > 1 or (remote_sizes and _DRIVER_FILE not in remote_sizes):
            raise UserError(
                f"{self.location} contains another run or other files, which raykt never overwrites. "
                "Choose another name."
            )
        if _HEARTBEAT_FILE in remote_sizes and (self._is_in_place or not self._was_last_driver()):
            self._wait_for_heartbeat_timeout()
            remote_sizes = self._remote.list_file_sizes()
        generation = json.loads(self._remote.read(_DRIVER_FILE))["generation"] + 1 if remote_sizes else 1
        self._token = json.dumps({"generation": generation, "driver": uuid.uuid4().hex}).encode()
        self._remote.write(_DRIVER_FILE, self._token)
        self._local.write(_DRIVER_FILE, self._token)
        self._download_if_behind([name for name in remote_sizes if name.endswith(JOURNAL)])
        if not self._is_in_place:
            local_versions = self._scan_local_files()
            for name in filter(should_upload, remote_sizes):
                version = local_versions.get(name)
                is_current = version is not None and version.size == remote_sizes[name] and not name.endswith(".json")
                self._uploaded[name] = version if is_current else None

    def _was_last_driver(self) -> bool:
        if _DRIVER_FILE not in self._local.list_names():
            return False
        return self._local.read(_DRIVER_FILE) == self._remote.read(_DRIVER_FILE)

    def _wait_for_heartbeat_timeout(self) -> None:
        logger.info("Waiting %g s to check whether another machine is running %s.", _HEARTBEAT_TIMEOUT, self.location)
        with suppress(FileNotFoundError):  # the other driver has exited
            first_heartbeat = self._remote.read(_HEARTBEAT_FILE)
            deadline = time.monotonic() + _HEARTBEAT_TIMEOUT
            while time.monotonic() < deadline:
                time.sleep(0.5)
                if self._remote.read(_HEARTBEAT_FILE) != first_heartbeat:
                    raise UserError(f"Another machine is running {self.location}. Wait for it to exit, or stop it.")

    def _download_if_behind(self, journal_names: list[str]) -> None:
        """Download the mirror unless each of its journals is a prefix of the local one."""
        local = self._local
        remote = self._remote
        local_sizes = local.list_file_sizes()
        if all(name in local_sizes and local.read(name).startswith(remote.read(name)) for name in journal_names):
            return
        logger.info("The mirror %s is newer than the local run. Resuming from the mirror.", self.location)
        for name in ("trials", "confirm", "tensorboard"):  # the mirror may use the same numbers for other trials
            shutil.rmtree(Path(local.root, name), ignore_errors=True)
        _download_files(remote, local)

    def _scan_local_files(self) -> dict[str, _FileVersion]:
        """Return the version of each file that must be mirrored."""
        if self._is_in_place:
            return {}
        root = Path(self._local.root)
        versions = {}
        for directory, _, files in os.walk(root):
            for name in filter(should_upload, (Path(directory, file).relative_to(root).as_posix() for file in files)):
                with suppress(FileNotFoundError):
                    stat = (root / name).stat()
                    versions[name] = _FileVersion(stat.st_size, stat.st_mtime_ns)
        return versions

    def _check_ownership(self) -> bool:
        """Update `superseded`, and return whether this driver may still write."""
        self.superseded = self.superseded or self._remote.read(_DRIVER_FILE) != self._token
        return not self.superseded

    def _upload_changes(self) -> None:
        # The journals are read before the second scan, which therefore includes every file that they refer to.
        journal_versions = {name: value for name, value in self._scan_local_files().items() if name.endswith(JOURNAL)}
        journals = {name: self._local.read(name) for name in journal_versions}
        versions = self._scan_local_files() | journal_versions
        changed_names = [name for name, version in versions.items() if self._uploaded.get(name) != version]
        for name in sorted(changed_names, key=lambda name: (name == MANIFEST, name in journals)):
            if name in journals:
                content = journals[name][: journals[name].rfind(b"\n") + 1]  # complete lines only
            else:
                try:
                    content = self._local.read(name)
                except FileNotFoundError:
                    continue
            if not self._check_ownership():
                return
            self._send_heartbeat()
            self._remote.write(name, content)
            self._uploaded[name] = versions[name]
        if self._check_ownership():
            for name in self._uploaded.keys() - versions.keys():
                self._remote.delete(name)
                del self._uploaded[name]
            self._send_heartbeat()
            if self._is_closing:
                self._remote.delete(_HEARTBEAT_FILE)

    def _send_heartbeat(self) -> None:
        if time.monotonic() > self._last_heartbeat_time + _SYNC_INTERVAL / 2:
            self._remote.write(_HEARTBEAT_FILE, uuid.uuid4().hex.encode())
            self._last_heartbeat_time = time.monotonic()

    def _try_upload(self) -> bool:
        """Upload the changes, log the start and the end of an outage, and return whether the upload succeeded."""
        try:
            self._upload_changes()
        except OSError as error:
            cause = format_exception(error)
            if not self._last_error:
                logger.info("%s is unreachable (%s). The sweep continues, and retries.", self.location, cause)
            self._last_error = cause
            return False
        if self._last_error:
            logger.info("%s is reachable again.", self.location)
        self._last_error = ""
        return True

    def _run_sync_loop(self) -> None:
        while not (self._is_closing or self.superseded):
            self._sync_requested.wait(_SYNC_INTERVAL)
            self._sync_requested.clear()
            if not self._is_closing:
                self._try_upload()
                time.sleep(_MIN_SYNC_INTERVAL)
