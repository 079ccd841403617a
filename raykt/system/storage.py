"""Directories on this machine or in an object store."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, quote

import filelock
import pyarrow as pa
from pyarrow import fs

from raykt.errors import UserError, format_exception
from raykt.system.tempdir import create_temporary_directory

PathLike = str | os.PathLike[str]
MANIFEST = "manifest.json"  # its presence marks a directory as complete
# Before the "@", these take an Azure container or account, the word "anonymous", or an HDFS user. None is a secret.
_SCHEMES_WITH_USERNAME = ("abfs", "abfss", "gs", "gcs", "hdfs", "viewfs")
_SECRET_PARAMETER = re.compile(r"key|secret|token|password|^sig$|signature", re.IGNORECASE)
_AZURE_FIX = "Use `az login`, a managed identity, or AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
_GOOGLE_FIX = "Set GOOGLE_APPLICATION_CREDENTIALS"
_CREDENTIAL_FIXES = {"abfs": _AZURE_FIX, "abfss": _AZURE_FIX, "gs": _GOOGLE_FIX, "gcs": _GOOGLE_FIX}


@dataclass(frozen=True)
class Store:
    """A directory on a `pyarrow.fs` file system."""

    filesystem: fs.FileSystem
    root: str

    @classmethod
    def from_path(cls, path: Path) -> "Store":
        """Return the store for a local directory."""
        return cls(fs.LocalFileSystem(), path.resolve().as_posix())

    @classmethod
    def from_location(cls, location: PathLike) -> "Store":
        """Return the store for a directory, or a URI such as s3://bucket/path. Raises UserError for an invalid URI."""
        if not is_uri(location):
            return cls.from_path(Path(location).expanduser())
        validate_no_credentials(location)
        try:
            return cls(*fs.FileSystem.from_uri(str(location)))
        except (OSError, pa.ArrowException) as error:
            raise make_unreachable_error(location, error) from None

    @property
    def name(self) -> str:
        """The last component of `root`."""
        return self.root.rstrip("/").rpartition("/")[2]

    def __truediv__(self, name: str) -> Self:
        return replace(self, root=f"{self.root.rstrip('/')}/{name}")

    def list_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of every file under `root`, by relative path."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.root, allow_not_found=True, recursive=True))
        return {entry.path[len(self.root) :].lstrip("/"): entry.size for entry in entries if entry.is_file}

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Return a lock among the processes that share the directory. It is released if its holder exits."""
        return filelock.FileLock(Path(self.root, f"{name}.lock"))

    def list_names(self) -> list[str]:
        """Return the names of the entries in `root`, or none if it does not exist."""
        try:
            return [entry.base_name for entry in self.filesystem.get_file_info(fs.FileSelector(self.root))]
        except FileNotFoundError:
            return []

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`."""
        with self.filesystem.open_input_stream(f"{self.root}/{name}", compression=None) as stream:
            return stream.read()

    def write(self, name: str, content: bytes) -> None:
        """Create or replace the file `name` atomically."""
        path = f"{self.root}/{name}"
        if self.filesystem.type_name != "local":  # an object store has no directories, and lists only complete objects
            self._write_file(path, content)
            return
        self.filesystem.create_dir(path.rpartition("/")[0])
        partial_path = f"{path}.{uuid.uuid4().hex[:8]}.partial"
        try:
            self._write_file(partial_path, content)
            self.filesystem.move(partial_path, path)
        finally:
            Path(partial_path).unlink(missing_ok=True)

    def _write_file(self, path: str, content: bytes) -> None:
        with self.filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(content)

    def delete(self, name: str) -> None:
        """Delete the file `name`, if it exists."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.root}/{name}")

    def delete_all(self) -> None:
        """Delete the directory, if possible."""
        with suppress(OSError):  # already deleted, or an orphaned worker is writing there; retried later
            self.filesystem.delete_dir(self.root)


def is_uri(location: object) -> bool:
    """Return whether `location` is a string that starts with a scheme and `://`."""
    return isinstance(location, str) and re.match(r"[a-z][a-z0-9]+://", location) is not None


def validate_no_credentials(location: object) -> None:
    """Raise UserError if `location` is a URI with a secret, which run directories and messages would disclose."""
    if not is_uri(location):
        return
    scheme, _, remainder = str(location).partition("://")
    has_username = re.match(r"[^/?]*@", remainder) and scheme not in _SCHEMES_WITH_USERNAME
    has_password = re.match(r"[^/?@]*:(?!\d+[/?])[^@]*@", remainder)  # an AWS secret key may contain "/"
    has_secret_parameter = any(_SECRET_PARAMETER.search(name) for name, _ in parse_qsl(remainder.partition("?")[2]))
    if has_username or has_password or has_secret_parameter:
        fix = _CREDENTIAL_FIXES.get(scheme, "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        raise UserError(f"A URI may not hold credentials. {fix} instead.")


def join_location(location: str, name: str) -> str:
    """Append `name` to the directory or URI `location`, preserving the URI's query string."""
    if not is_uri(location):
        return f"{location.rstrip('/')}/{name}"
    path, separator, query = location.partition("?")
    return f"{path.rstrip('/')}/{quote(name)}{separator}{query}"


def make_unreachable_error(location: object, error: Exception) -> UserError:
    """Return the error for a storage location whose access raised `error`."""
    return UserError(f"{location} cannot be reached: {format_exception(error)}\nCheck its name, and your credentials.")


@contextmanager
def download_if_remote(data: object) -> Iterator[object]:
    """Yield a temporary copy of a URI's file or directory, and any other value unchanged.

    Raises:
        UserError: If the URI is unreachable or names nothing. In errors from the block, it replaces the copy's path.
    """
    if not is_uri(data):
        yield data
        return
    store = Store.from_location(str(data))
    with create_temporary_directory() as directory:
        local_path = Path(directory, store.name)
        try:
            is_file = store.filesystem.get_file_info(store.root).is_file
            names = [""] if is_file else [name for name in store.list_file_sizes() if ".." not in name.split("/")]
            for name in names:
                (local_path / name).parent.mkdir(parents=True, exist_ok=True)
                source = (store / name).root if name else store.root
                fs.copy_files(source, str(local_path / name), source_filesystem=store.filesystem)
        except OSError as error:
            raise make_unreachable_error(data, error) from None
        if not names:
            raise UserError(f"There is no file {data}. Check the URI.")
        try:
            yield str(local_path)
        except UserError as error:
            raise type(error)(str(error).replace(str(local_path), str(data))) from None
