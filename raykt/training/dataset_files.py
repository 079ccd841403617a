"""The files in which a run directory stores its prepared dataset."""

from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from raykt.data.sequences import Sequences
from raykt.data.splits import assign_roles
from raykt.errors import UserError
from raykt.features.profile import Profile
from raykt.features.text.embedding_cache import TextEmbeddingCache
from raykt.inference.export_format import read_schema, write_schema
from raykt.system.manifest import make_corrupt_file_error, read_json, write_json
from raykt.system.storage import Store
from raykt.training.prepared_dataset import PreparedDataset

_SEQUENCES_FILE = "sequences.parquet"
_NAMES_FILE = "names.json"


class DatasetManifest(TypedDict):
    """The entries of a run's manifest.json that describe its dataset."""

    fingerprint: str
    profile: dict[str, Any]
    split: str
    data: str  # the name of the log


def save_dataset(dataset: PreparedDataset, directory: Path) -> DatasetManifest:
    """Write `dataset` to `directory`, and return the manifest entries that `load_dataset` needs."""
    sequences = dataset.sequences
    columns = {name: values for name, values in sequences.columns.items() if name != "role"}
    pd.DataFrame(columns).to_parquet(directory / _SEQUENCES_FILE, index=False, compression="zstd")
    write_json(directory / _NAMES_FILE, {role: names.tolist() for role, names in sequences.names.items()})
    write_schema(directory, dataset.schema)
    return DatasetManifest(
        fingerprint=dataset.fingerprint, profile=dataset.profile.to_json(), split=dataset.split, data=dataset.name
    )


def load_dataset(directory: Path, manifest: DatasetManifest) -> PreparedDataset:
    """Read the dataset of the run in `directory`, and apply the split in its `manifest`.

    Raises:
        UserError: A file is missing or corrupt, or the answers do not have the fingerprint in `manifest`.
    """
    path = directory / _SEQUENCES_FILE
    names = {role: pd.Index(values, dtype="str") for role, values in read_json(directory / _NAMES_FILE).items()}
    try:
        columns = {str(name): values.to_numpy() for name, values in pd.read_parquet(path).items()}
        sequences = assign_roles(Sequences(columns, names), str(path), manifest["split"])
    except (OSError, ValueError, KeyError) as error:
        raise make_corrupt_file_error(path) from error
    if sequences.compute_fingerprint() != manifest["fingerprint"]:
        raise UserError(f"{path} does not match the run's data fingerprint. Restore it, or start a new sweep.")
    profile = Profile(**manifest["profile"], texts=TextEmbeddingCache.from_sequences(sequences))
    profile = profile.with_run_store(Store.from_path(directory))
    return PreparedDataset(sequences, profile, read_schema(directory), manifest["split"], manifest["data"])
