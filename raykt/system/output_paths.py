"""Checks that every output path must pass, whether it names a file or a directory.

`option` is the keyword argument that gave the path.
"""

import os
from pathlib import Path

from raykt.errors import UserError, format_option, truncate_text
from raykt.system.storage import PathLike, is_uri


def format_path_hint(option: str = "out") -> str:
    """Return the sentence that ends an error about an output path."""
    return f"Choose another path for {format_option(option)}."


def validate_local_path(out: PathLike, option: str = "out") -> Path:
    """Return `out` with `~` expanded. Raises UserError for a URI, which would become a directory named `s3:`."""
    if is_uri(out):
        uri = truncate_text(out, 200)
        raise UserError(f"{format_option(option)} must be a path on this machine, got the URI {uri}.")
    return Path(out).expanduser()


def validate_parent_directory(directory: Path, out: PathLike, option: str = "out") -> None:
    """Raise UserError unless `directory`, which is to hold `out`, is writable or can be created."""
    ancestor = next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise UserError(f"{out} cannot be created: {ancestor} is not a writable directory. {format_path_hint(option)}")
