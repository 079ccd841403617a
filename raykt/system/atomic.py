"""Output directories that appear complete or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raykt.errors import UserError
from raykt.system.output_paths import format_path_hint, validate_local_path, validate_parent_directory
from raykt.system.staging import commit_entries, recover_staging, stage_output
from raykt.system.storage import PathLike


def validate_output_directory(out: PathLike, fix: str | None = None) -> Path:
    """Validate that `out` is absent or empty, and can be created. Call this before any work.

    Staging directories that a killed process left in it are cleaned up, and do not count.

    Args:
        out: The path that the user gave.
        fix: The error message's advice if `out` is not empty; by default, to choose another path.

    Returns:
        The path, with `~` expanded.

    Raises:
        UserError: If `out` is a URI, is not empty, or has no writable ancestor.
    """
    path = validate_local_path(out)
    if path.is_dir():
        recover_staging(path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{out} already exists, and raykt never overwrites it. {fix or format_path_hint()}")
    validate_parent_directory(path, out)
    return path


@contextmanager
def create_directory_atomically(out: PathLike) -> Iterator[Path]:
    """Yield a staged directory whose content becomes `out` once the block has succeeded."""
    path = validate_output_directory(out).resolve()
    in_place = path.exists()  # an empty directory may be a mount point or the working directory: keep it
    with stage_output(path if in_place else path.parent, path.name) as staged:
        staged.mkdir()
        yield staged
        if in_place and list(path.iterdir()) == [staged.parent]:
            commit_entries(staged)
        else:
            validate_output_directory(out)
            staged.rename(path)
