"""A file that the user named as an output. It replaces only an earlier output of the same kind."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from raykt.errors import UserError, format_option, truncate_text
from raykt.system.output_paths import format_path_hint, validate_local_path, validate_parent_directory
from raykt.system.staging import stage_output
from raykt.system.storage import MANIFEST, PathLike
from raykt.system.streams import STDOUT_DESCRIPTOR, is_standard_output


@dataclass(frozen=True)
class OutputKind:
    """What a command writes.

    Attributes:
        name: A noun for messages, such as "report".
        suffixes: The lowercase suffixes of its formats. The first is the format of a path that has no suffix.
        matches: Given an existing file and one of `suffixes`, return whether raykt wrote it as this kind.
        option: The keyword argument that names the file.
    """

    name: str
    suffixes: tuple[str, ...]
    matches: Callable[[Path, str], bool]
    option: str = "out"


class OutputFile:
    """A validated destination. Construct it before any work, and call `open` afterwards.

    Args:
        out: The path that the user gave.
        kind: What will be written.
        inputs: The command's other arguments; see `validate_not_input`.

    Attributes:
        suffix: The member of `kind.suffixes` that names the format to write.

    Raises:
        UserError: If `out` is an input, has an unsupported suffix, is not writable or holds anything else.
    """

    def __init__(self, out: PathLike, kind: OutputKind, inputs: Iterable[object] = ()) -> None:
        self._out = os.fspath(out)
        self._kind = kind
        self._path = validate_local_path(out, kind.option)
        self.validate_not_input(inputs)
        self.suffix = self._get_suffix()
        self._validate_destination()

    def validate_not_input(self, inputs: Iterable[object]) -> None:
        """Raise UserError if the output is one of `inputs` under any name. Values that are not paths are ignored."""
        for source in inputs:
            if isinstance(source, str | os.PathLike) and _is_same_file(self._path, source):
                raise self._make_error("is one of the inputs")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield a stream for the content.

        A pipe, a character device or standard output is written directly. A regular file, or a symlink's target, is
        replaced atomically if the block succeeds, and keeps its permissions.
        """
        self._validate_destination()
        if is_standard_output(self._path):
            with os.fdopen(STDOUT_DESCRIPTOR, "wb", closefd=False) as stream:
                yield stream
        elif self._path.exists() and not self._path.is_file():
            with self._path.open("wb") as stream:
                yield stream
        else:
            target = self._path.resolve()
            with stage_output(target.parent, target.name) as staged:
                with staged.open("wb") as stream:
                    if target.exists():
                        _copy_permissions(target, staged)
                    yield stream
                staged.replace(target)

    def write_bytes(self, content: bytes) -> None:
        """Write the whole content through `open`."""
        with self.open() as stream:
            stream.write(content)

    def _get_suffix(self) -> str:
        suffixes = self._kind.suffixes
        for suffix in suffixes:
            if self._path.name.lower().endswith(suffix):
                return suffix
        if self._path.suffix:
            raise UserError(
                f"{format_option(self._kind.option)} must name a file that ends in {', '.join(suffixes[:-1])} or "
                f"{suffixes[-1]}, got {truncate_text(self._out, 200)}."
            )
        return suffixes[0]

    def _validate_destination(self) -> None:
        if self._out.endswith(("/", os.sep)) or self._path.is_dir():
            raise self._make_error("names a directory, not a file")
        try:
            status = self._path.stat()
        except (FileNotFoundError, NotADirectoryError):
            self._validate_directory()
            return
        except OSError as error:
            raise self._make_error(f"cannot be accessed: {error.strerror}") from None
        if is_standard_output(self._path) and not stat.S_ISREG(status.st_mode):
            return
        if not os.access(self._path, os.W_OK) or not status.st_mode & 0o222:
            raise self._make_error("is read-only")
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode):
            return
        if not stat.S_ISREG(status.st_mode):
            raise self._make_error("is a block device or a socket")
        if status.st_size and not self._kind.matches(self._path, self.suffix):
            raise self._make_error(f"already exists and is not a raykt {self._kind.name}, so it is not replaced")
        if not is_standard_output(self._path):
            self._validate_directory()

    def _validate_directory(self) -> None:
        target = self._path.resolve()
        validate_parent_directory(target.parent, self._out, self._kind.option)
        if not target.suffix and target.with_name(MANIFEST).exists():  # such as a run's `lock` or `confirm`
            raise self._make_error("needs a suffix inside a run directory or an export")

    def _make_error(self, problem: str) -> UserError:
        return UserError(f"{truncate_text(self._out, 200)} {problem}. {format_path_hint(self._kind.option)}")


def _is_same_file(path: Path, other: PathLike) -> bool:
    try:
        return path.samefile(Path(other).expanduser())
    except (OSError, ValueError):
        return False


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, mode and ACL. A group that cannot be kept passes its access to no other group."""
    status = source.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(destination, owner, group)
    shutil.copystat(source, destination)
    if destination.stat().st_gid != status.st_gid:
        destination.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
