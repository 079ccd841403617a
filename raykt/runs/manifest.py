"""The keys of a run's manifest.json."""

from typing import Any, TypedDict

from raykt.runs.records import TrialConfig
from raykt.system.manifest import ManifestHeader


class SpaceJson(TypedDict):
    """A search space, in the form of a space file."""

    share: str
    models: dict[str, dict[str, Any]]  # by family: its model, fixed settings and dimensions


class SourceHash(TypedDict):
    """Identifies the source code of a user-defined model."""

    sha256: str
    file: str | None


class WarmStartTrial(TypedDict):
    """A scored trial of another sweep."""

    config: TrialConfig
    values: list[float]  # one per objective


class RunManifest(ManifestHeader):
    id: str
    seed: int
    space: SpaceJson
    fingerprint: str  # of the sequences
    profile: dict[str, Any]  # the fields of `Profile`
    split: str
    data: str  # the log's name
    code: dict[str, SourceHash]  # by model name
    warm_start: dict[str, list[WarmStartTrial]]  # by family, best first
