"""Records the code of users' models in a run or an export, and restores it."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

from raykt.errors import UserError, format_option, truncate_text
from raykt.models import registry
from raykt.models.base import Model
from raykt.system.manifest import make_corrupt_file_error, read_manifest
from raykt.system.trust import Grants, add_submission_grants, get_run_grants


class SourceRecord(TypedDict):
    """An entry of a manifest's `code`."""

    sha256: str
    file: str | None  # None for a model from a package, a script or a notebook


def get_copy_path(directory: Path, name: str) -> Path:
    """Return the path at which a run or an export stores the code of the model `name`."""
    return directory / "code" / f"{name}.py"


def save_sources(directory: Path, models: Iterable[type[Model]]) -> dict[str, SourceRecord]:
    """Copy the files of the user models among `models` into `directory`, and return the manifest's `code`."""
    records = {}
    for model in models:
        if registry.is_built_in(model):
            continue
        source = registry.get_model_source(model)
        records[model.name] = SourceRecord(sha256=source.sha256, file=source.file)
        if source.file:
            copy_path = get_copy_path(directory, model.name)
            copy_path.parent.mkdir(exist_ok=True)
            copy_path.write_bytes(source.code)
    return records


def validate_source_hash(directory: Path, name: str, expected_sha256: str, actual_sha256: str) -> None:
    """Raise UserError if the code of the model `name` differs from what `directory` recorded."""
    if actual_sha256 == expected_sha256:
        return
    copy_path = get_copy_path(directory, name)
    fix = "Restore it, or train again."
    if copy_path.is_file():
        fix = f"To use the recorded version, pass {_quote_path(copy_path)} with {format_option('model_files')}."
    raise UserError(f"The source of {name} has changed since {directory} was created.\n{fix}")


def restore_models(directory: Path, records: Mapping[str, SourceRecord], named_models: list[type[Model]]) -> None:
    """Register the user models of a run. Code runs only if this account started the sweep with it.

    Args:
        directory: The run directory.
        records: The entries of the manifest's `code` that are needed.
        named_models: The models of the files that the user has just named, which are registered already.

    Raises:
        UserError: If a model's code is neither named nor trusted, or differs from what the run recorded.
    """
    grants = get_run_grants(read_manifest(directory, "run"))
    loaded_names = {model.name for model in named_models}
    for name, record in records.items():
        if record["file"] and name not in loaded_names and not _is_registered(name, record["sha256"]):
            _load_trusted_model(directory, name, record["sha256"], grants)
        if name not in registry.list_models():
            raise UserError(
                f'{directory} needs the model "{name}". '
                f"Register it first, or pass its file with {format_option('model_files')}."
            )
        validate_source_hash(directory, name, record["sha256"], _get_source_hash(name))


def _quote_path(path: Path) -> str:
    """Make `path`, which contains a model name from a manifest, safe to print and to paste into a shell."""
    return truncate_text(shlex.quote(str(path)), 300)


def _get_source_hash(name: str) -> str:
    return registry.get_model_source(registry.get_model_class(name)).sha256


def _is_registered(name: str, sha256: str) -> bool:
    return name in registry.list_models() and _get_source_hash(name) == sha256


def _load_trusted_model(directory: Path, name: str, sha256: str, grants: Grants) -> None:
    """Take the path from `grants`, never from the manifest: code may import files next to its `__file__`."""
    copy_path = get_copy_path(directory, name)
    if sha256 not in grants:
        raise UserError(
            f'{directory} needs the code of "{truncate_text(name)}", '
            "and this account did not start the sweep with it.\n"
            f"Read {_quote_path(copy_path)} and, if you trust it, pass it with {format_option('model_files')}."
        )
    original_path = Path(grants[sha256])
    path = original_path if original_path.is_file() else copy_path
    if not path.is_file():
        raise make_corrupt_file_error(copy_path)
    source = registry.ModelSource(path.read_bytes(), str(original_path))
    validate_source_hash(directory, name, sha256, source.sha256)
    registry.load_source(source)


def make_grants(models: Iterable[type[Model]]) -> Grants:
    """Return the hash and path of each model that was loaded from a user's file."""
    sources = [registry.get_model_source(model) for model in models if not registry.is_built_in(model)]
    return {source.sha256: source.file for source in sources if source.file}


def trust_submission(name: str, models: Iterable[type[Model]]) -> None:
    """Record the code of a submitted sweep, whose run id may be chosen on the cluster."""
    add_submission_grants(name, make_grants(models))
