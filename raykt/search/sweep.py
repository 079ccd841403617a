"""The specification of a sweep: its validation, its run directory, and its comparison with an existing run."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from raykt.errors import UserError, format_option, truncate_text
from raykt.models import registry, user_code
from raykt.models.base import Model
from raykt.runs.directory import JOURNAL, RunDirectory
from raykt.runs.journal import Budget, Journal
from raykt.runs.manifest import WarmStartTrial
from raykt.runs.objectives import AUC_ONLY
from raykt.runs.records import TrialState, group_by_family, sort_best_first
from raykt.search.space import Space
from raykt.system import trust
from raykt.system.atomic import create_directory_atomically
from raykt.system.manifest import write_manifest
from raykt.system.storage import MANIFEST, PathLike
from raykt.training.causality import check_causality_on_log
from raykt.training.dataset_files import load_dataset, save_dataset
from raykt.training.prepared_dataset import PreparedDataset

_MAX_WARM_START_TRIALS = 50  # per family, evenly spaced over its ranking
_MAX_LISTED_DIFFERENCES = 6


def validate_space(space: Space, dataset: PreparedDataset) -> None:
    """Check every family of `space` against `dataset` and this machine.

    Raises:
        UserError: A family's settings are invalid for `dataset`, its text encoders cannot run, or a user-defined model
            leaks labels with any of its settings.
    """
    for family in space.families.values():
        family.validate_encoders(dataset.profile)
        if not registry.is_built_in(family.model):
            variations = family.list_variations(dataset.profile)
            check_causality_on_log(family.model, variations, dataset.sequences, dataset.profile)


@dataclass(frozen=True)
class SweepSpec:
    """Everything but the budget that determines a sweep's trials."""

    prepared: PreparedDataset
    space: Space
    seed: int = 0
    objectives: tuple[str, ...] = AUC_ONLY
    warm_start: dict[str, list[WarmStartTrial]] = field(default_factory=dict)  # by family, best first

    def apply_warm_start(self, source: RunDirectory) -> Self:
        """Return a copy that has the scored trials of the run `source`, and starts with its best families.

        Raises:
            UserError: `source` has other objectives, or no scored trial of a family in this space.
        """
        journal = source.open_journal()
        if journal.objectives != self.objectives:
            raise UserError(
                f"{source.path} optimized {','.join(journal.objectives)}. Give the same {format_option('objective')}."
            )
        scored_trials = sort_best_first(trial for trial in journal.get_trials() if trial.values)
        warm_start = {}
        for name, trials in group_by_family(scored_trials).items():
            family = self.space.families.get(name)
            if family and family.model.name == trials[0].model_name:
                sample = trials[:: 1 + len(trials) // _MAX_WARM_START_TRIALS]
                warm_start[name] = [WarmStartTrial(config=trial.config, values=list(trial.values)) for trial in sample]
        if not warm_start:
            raise UserError(
                f"{source.path} has no scored trial of a family in this space. Omit {format_option('warm_start')}."
            )
        families = {name: self.space.families[name] for name in warm_start} | self.space.families
        return replace(self, space=replace(self.space, families=families), warm_start=warm_start)

    def create_run(self, out: PathLike, budget: Budget, persisted_options: Mapping[str, object]) -> RunDirectory:
        """Create the sweep's run directory, with no trials.

        Args:
            out: The directory to create.
            budget: The sweep's limits.
            persisted_options: The execution options that a resume reuses unless it is given others, as JSON.
        """
        models = self.space.get_model_classes().values()
        with create_directory_atomically(out) as directory:
            manifest = {
                "id": uuid.uuid4().hex,
                "seed": int(self.seed),
                "space": self.space.to_json(),
                **save_dataset(self.prepared, directory),
                "code": user_code.save_sources(directory, models),
                "warm_start": self.warm_start,
            }
            journal = Journal.create(directory / JOURNAL, budget, self.objectives)
            journal.options = persisted_options
            write_manifest(directory, "run", manifest)
            trust.trust_run(manifest, user_code.make_grants(models))
        return RunDirectory(out)

    def validate_matches_run(self, run: RunDirectory) -> None:
        """Raise a UserError that lists the differences, unless `run` was created from the same specification."""
        manifest = run.manifest
        differences = []
        if manifest["fingerprint"] != self.prepared.fingerprint:
            changes = ", ".join(_list_differences(manifest["profile"], self.prepared.profile.to_json()))
            differences.append(f"the data (in training: {changes})" if changes else "the data (other answers)")
        if json.dumps(manifest["profile"]["matrices"]) != json.dumps(self.prepared.profile.matrices):
            differences.append("matrices")
        stored_objectives = run.open_journal().objectives
        stored = {"seed": manifest["seed"], "split": manifest["split"], "objective": ",".join(stored_objectives)}
        requested = {"seed": self.seed, "split": self.prepared.split, "objective": ",".join(self.objectives)}
        differences += _list_differences({**stored, **manifest["space"]}, {**requested, **self.space.to_json()})
        if differences:
            raise UserError(
                f"{run.path} is a different sweep. Differences: {'; '.join(differences[:_MAX_LISTED_DIFFERENCES])}.\n"
                f"Resume it unchanged with raykt resume, or give a new {format_option('out')} and "
                f"{format_option('warm_start', str(run.path))}"
            )


def _format_json_value(value: object) -> str:
    return "absent" if value is None else truncate_text(json.dumps(value))


def _list_differences(stored: Mapping[str, object], requested: Mapping[str, object]) -> list[str]:
    """Describe each value that differs between two nested JSON objects, by its dotted path."""
    differences = []
    for key in {**stored, **requested}:
        before = stored.get(key)
        after = requested.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            differences += [f"{key}.{nested}".removeprefix("models.") for nested in _list_differences(before, after)]
        elif json.dumps(before) != json.dumps(after):
            differences.append(f"{key} was {_format_json_value(before)} and is {_format_json_value(after)}")
    return differences


def schedule_retries(run: RunDirectory, journal: Journal, user_models: list[type[Model]]) -> None:
    """Mark the failed trials for retry. A user-defined model whose trials have all failed may have been edited.

    Args:
        run: The run. The caller holds its lock.
        journal: The run's journal.
        user_models: The models from the caller's `model_files`.

    Raises:
        UserError: An edited model fails `validate_space`.
    """
    working_models = {trial.model_name for trial in journal.get_budgeted_trials() if trial.state != TrialState.FAILED}
    _update_model_sources(run, [name for name in run.manifest["code"] if name not in working_models], user_models)
    journal.mark_failed_for_retry()


def _update_model_sources(run: RunDirectory, editable_names: list[str], user_models: list[type[Model]]) -> None:
    """Reload the models with `editable_names`, validate them, and record their current source code in `run`."""
    manifest = run.manifest
    grants = trust.get_run_grants(manifest)
    hashes = {name: manifest["code"][name]["sha256"] for name in editable_names}
    trusted_files = {name: grants[sha256] for name, sha256 in hashes.items() if sha256 in grants}
    loaded_names = {model.name for model in user_models}
    registry.load_files(
        {file for name, file in trusted_files.items() if name not in loaded_names and Path(file).is_file()}
    )
    models = {name: registry.get_model_class(name) for name in editable_names if name in registry.list_models()}
    if not models:
        return
    families = {name: entry for name, entry in manifest["space"]["models"].items() if entry["model"] in models}
    validate_space(Space.parse({**manifest["space"], "models": families}), load_dataset(run.path, manifest))
    manifest["code"] |= user_code.save_sources(run.path, models.values())
    trust.trust_run(manifest, user_code.make_grants(models[name] for name in models if name in trusted_files))
    run.store.write(MANIFEST, json.dumps(manifest, indent=1).encode())
