"""Writing and reading an export directory, which holds a trained model or an ensemble."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import pandas as pd
import pydantic
import safetensors.torch
import yaml

from raykt.data.duplicates.training_index import TrainingIndex
from raykt.data.ingest.schema import LogSchema
from raykt.data.io.writers import write_csv
from raykt.errors import UserError, format_option
from raykt.features.profile import Profile
from raykt.features.vocabulary import Vocabulary
from raykt.inference.ensemble import Ensemble
from raykt.inference.predictor import Predictor
from raykt.inference.text_files import load_texts, save_texts
from raykt.inference.trained_model import TrainedModel, restore_model
from raykt.inference.weights import serialize_tensors
from raykt.models import registry, user_code
from raykt.models.base import Model
from raykt.models.config import Config
from raykt.models.data_defaults import DATA_DEFAULTS_KEY
from raykt.system.manifest import make_corrupt_file_error, read_json, read_manifest, write_json, write_manifest
from raykt.system.storage import PathLike
from raykt.system.yaml_file import read_mapping

TRAINING_INDEX_FILE = "training_index.safetensors"
_CONFIG_FILE = "config.yaml"
_MEMBERS_DIRECTORY = "members"
_METRICS_FILE = "metrics.json"
_Q_MATRIX_FILE = "q_matrix.csv"
_SCHEMA_FILE = "reading.json"
_VOCABULARY_FILE = "vocabulary.json"
_WEIGHTS_FILE = "weights.safetensors"


class ExportManifest(TypedDict):
    """The entries that every export adds to manifest.json."""

    fingerprint: str
    has_training_index: NotRequired[bool]  # absent in format 1


class ModelManifest(ExportManifest):
    """The manifest of a single model."""

    profile: dict[str, Any]
    config: dict[str, Any]  # a copy, so that editing config.yaml for the next training cannot change this model
    code: dict[str, str]  # the name of a user-defined model → the SHA-256 of its source


class EnsembleManifest(ExportManifest):
    """The manifest of an ensemble."""

    weights: list[float]  # of the exports in members/0, members/1, ...


class ConfigFile(NamedTuple):
    """The content of a config.yaml. The seed and the settings are not validated."""

    model_name: str
    seed: object
    settings: dict[str, Any]


def save_export(predictor: Predictor, directory: Path) -> None:
    """Write `predictor` to the existing, empty `directory`."""
    match predictor:
        case TrainedModel():
            _save_model(predictor, directory)
        case Ensemble():
            _save_ensemble(predictor, directory)
        case _:
            raise TypeError(f"predictor must be a TrainedModel or an Ensemble, got {type(predictor).__name__}.")


def load_export(directory: PathLike) -> Predictor:
    """Read the model or the ensemble in `directory`, of any released format.

    No code in `directory` is run, so a user-defined model must already be registered or installed.

    Raises:
        UserError: `directory` is not an export, has a missing or corrupt file, or needs model code that is not
            registered or has changed.
    """
    manifest = read_manifest(directory, "export")
    path = Path(directory).expanduser()
    return _load_ensemble(path, manifest) if "weights" in manifest else _load_model(path, manifest)


def read_config(location: PathLike) -> ConfigFile:
    """Read the config.yaml at `location`, which is the file or an export directory.

    Raises:
        UserError: The file is not a YAML mapping with the key `model`.
    """
    path = Path(location).expanduser()
    settings = read_mapping(path / _CONFIG_FILE if path.is_dir() else location)
    if "model" not in settings:
        raise UserError(f'{location} names no model. Add a line such as "model: dkt".')
    return ConfigFile(str(settings.pop("model")), settings.pop("seed", 0), settings)


def write_schema(directory: Path, schema: LogSchema) -> None:
    """Write `schema` to `directory`, which is a run or an export."""
    write_json(directory / _SCHEMA_FILE, schema.to_json())


def read_schema(directory: Path) -> LogSchema:
    """Read the log schema in `directory`, which is a run or an export of any released format.

    Raises:
        UserError: The file is missing or corrupt.
    """
    path = directory / _SCHEMA_FILE
    try:
        return LogSchema.from_json(read_json(path))
    except (TypeError, ValueError) as error:
        raise make_corrupt_file_error(path) from error


def _save_model(trained: TrainedModel, directory: Path) -> None:
    (directory / _WEIGHTS_FILE).write_bytes(serialize_tensors(trained.model.state_dict()))
    training_config = trained.config | {"split": trained.metrics["split"]}
    if trained.data_defaults is not None:
        training_config[DATA_DEFAULTS_KEY] = trained.data_defaults.model_dump()
    (directory / _CONFIG_FILE).write_text(yaml.safe_dump(training_config, sort_keys=False), "utf-8")
    save_texts(directory, trained.model)
    write_json(directory / _METRICS_FILE, trained.metrics)
    names = {role: trained.vocabulary.get_names(role).tolist() for role in ("item", "skill")}
    write_json(directory / _VOCABULARY_FILE, names | {"kc": trained.kc_labels})
    if (q_matrix := trained.q_matrix) is not None:
        write_csv(q_matrix.astype(float).round(3).reset_index(allow_duplicates=True), directory / _Q_MATRIX_FILE)
    write_schema(directory, trained.schema)
    _save_training_index(directory, trained.training_index)
    sources = user_code.save_sources(directory, [type(trained.model)])
    manifest = ModelManifest(
        fingerprint=trained.fingerprint,
        profile=replace(trained.model.profile, matrices={}).to_json(),
        config=trained.config,
        code={name: source["sha256"] for name, source in sources.items()},
        has_training_index=trained.training_index is not None,
    )
    write_manifest(directory, "export", manifest)


def _load_model(directory: Path, manifest: ModelManifest) -> TrainedModel:
    model_class = _resolve_model_class(directory, manifest["config"]["model"], manifest["code"])
    profile = Profile(**manifest["profile"])
    names = read_json(directory / _VOCABULARY_FILE)
    try:
        weights = safetensors.torch.load((directory / _WEIGHTS_FILE).read_bytes())
    except (OSError, safetensors.SafetensorError):
        raise make_corrupt_file_error(directory / _WEIGHTS_FILE) from None
    try:
        config = Config.from_dict(model_class, manifest["config"])
        texts = load_texts(directory, config.settings.get_text_encoders())
        model = restore_model(config, replace(profile, texts=texts), weights)
    except (pydantic.ValidationError, RuntimeError) as error:
        raise UserError(
            f"{directory} is incompatible with this version of {model_class.name}. Use the version that exported it."
        ) from error
    items = pd.Index(names["item"], dtype="str")
    skills = pd.Index(names["skill"], dtype="str")
    return TrainedModel(
        config=manifest["config"],
        metrics=read_json(directory / _METRICS_FILE),
        schema=read_schema(directory),
        fingerprint=manifest["fingerprint"],
        model=model,
        vocabulary=Vocabulary(tuple(profile.inputs), items, skills),
        kc_labels=names["kc"],
        training_index=_load_training_index(directory, manifest),
    )


def _save_ensemble(ensemble: Ensemble, directory: Path) -> None:
    for index, (_, member) in enumerate(ensemble.members):
        member_directory = directory / _MEMBERS_DIRECTORY / str(index)
        member_directory.mkdir(parents=True)
        _save_model(replace(member, training_index=None), member_directory)  # the shared index is stored once
    write_json(directory / _METRICS_FILE, ensemble.metrics)
    training_index = ensemble.get_training_index()
    _save_training_index(directory, training_index)
    manifest = EnsembleManifest(
        fingerprint=ensemble.fingerprint,
        weights=[weight for weight, _ in ensemble.members],
        has_training_index=training_index is not None,
    )
    write_manifest(directory, "export", manifest)


def _load_ensemble(directory: Path, manifest: EnsembleManifest) -> Ensemble:
    training_index = _load_training_index(directory, manifest)
    members = []
    for index, weight in enumerate(manifest["weights"]):
        member_directory = directory / _MEMBERS_DIRECTORY / str(index)
        member = _load_model(member_directory, read_manifest(member_directory, "export"))
        members.append((weight, replace(member, training_index=training_index)))
    return Ensemble.from_members(members, read_json(directory / _METRICS_FILE))


def _save_training_index(directory: Path, training_index: TrainingIndex | None) -> None:
    if training_index is not None:
        (directory / TRAINING_INDEX_FILE).write_bytes(training_index.to_bytes())


def _load_training_index(directory: Path, manifest: ExportManifest) -> TrainingIndex | None:
    if not manifest.get("has_training_index"):
        return None
    path = directory / TRAINING_INDEX_FILE
    try:
        return TrainingIndex.from_bytes(path.read_bytes())
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise make_corrupt_file_error(path) from error


def _resolve_model_class(directory: Path, name: str, source_hashes: Mapping[str, str]) -> type[Model]:
    """Return the registered model `name`. If `directory` holds a copy of its source, check that it is unchanged."""
    if name not in source_hashes:
        return registry.get_model_class(name)
    source_copy = user_code.get_copy_path(directory, name)
    if name not in registry.list_models():
        if source_copy.is_file():
            fix = f"If you trust it, add {format_option('model_files', str(source_copy))}"
        else:
            fix = f"Install it, or pass its source with {format_option('model_files', 'FILE')}."
        raise UserError(f'{directory} needs the code of "{name}", which raykt does not run unless you name it.\n{fix}')
    model_class = registry.get_model_class(name)
    if source_copy.is_file():
        current_hash = registry.get_model_source(model_class).sha256
        user_code.validate_source_hash(directory, name, source_hashes[name], current_hash)
    return model_class
