"""The file that identifies a directory as a run or an export, and records its format version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

from raykt.errors import UserError
from raykt.system.storage import MANIFEST, PathLike
from raykt.system.versions import Versions, get_installed_versions

FORMAT_VERSION = 2
Kind = Literal["run", "export"]
_FIXES = {"run": "Give the output directory of raykt sweep.", "export": "Create one with raykt export or raykt train."}


class ManifestHeader(TypedDict):
    """The keys that `write_manifest` adds to every manifest."""

    kind: Kind
    format_version: int
    versions: Versions


def write_json(path: Path, content: object) -> None:
    """Write `content` as indented ASCII JSON."""
    path.write_text(json.dumps(content, indent=1, ensure_ascii=True) + "\n", "utf-8")


def read_json(path: Path) -> Any:
    """Parse a JSON file of a run or an export. Raises UserError if it is missing or invalid."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise make_corrupt_file_error(path) from error


def make_corrupt_file_error(path: Path) -> UserError:
    """Return the error for an unreadable file of a run or an export."""
    return UserError(f"{path} is missing or damaged. Copy its entire directory again.")


def write_manifest(directory: Path, kind: Kind, content: Mapping[str, object]) -> None:
    """Write the manifest of `directory`: a `ManifestHeader`, followed by `content`."""
    header = ManifestHeader(kind=kind, format_version=FORMAT_VERSION, versions=get_installed_versions())
    write_json(directory / MANIFEST, {**header, **content})


def read_manifest(directory: PathLike, kind: Kind) -> Any:
    """Read the manifest of `directory`, and validate its header.

    Args:
        directory: A run directory or an export.
        kind: Which of the two it must be.

    Returns:
        The manifest, which the caller annotates with its subclass of `ManifestHeader`.

    Raises:
        UserError: If the directory is missing, is of another kind, or has an unsupported format version.
    """
    path = Path(directory).expanduser()
    if not path.is_dir():
        raise UserError(f"There is no directory {directory}. {_FIXES[kind]}")
    manifest = read_json(path / MANIFEST) if (path / MANIFEST).exists() else {}
    if not isinstance(manifest, dict) or manifest.get("kind") != kind:
        raise UserError(f"{directory} is not a raykt {kind}. {_FIXES[kind]}")
    if manifest.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{directory} has format version {manifest.get('format_version')}, and this raykt reads 1 to "
            f"{FORMAT_VERSION}.\nUpgrade raykt."
        )
    return manifest
