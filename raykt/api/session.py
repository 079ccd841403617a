"""What `sweep`, `resume` and `confirm` share: a run that is locked and mirrored while its trials execute."""

import logging
import shlex
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raykt.api.options import ClusterOptions, PlacementOptions
from raykt.api.progress import show_sweep_progress
from raykt.data.splits import DEFAULT_VALIDATION_FOLD
from raykt.errors import UserError, format_option
from raykt.execution.driver import ExecutionOptions, SweepDriver
from raykt.execution.placement import Placement
from raykt.models import user_code
from raykt.models.base import Model
from raykt.runs.directory import RunDirectory
from raykt.runs.journal import Journal
from raykt.runs.mirror import Mirror, download_run
from raykt.runs.status import Status
from raykt.runs.trackers import MLflow, TensorBoard, Tracker, validate_tracker
from raykt.search.scheduler import TrialScheduler
from raykt.search.space import Space
from raykt.search.trial_sources import TrialSource
from raykt.system.storage import MANIFEST, PathLike, Store, is_uri, join_location
from raykt.training.dataset_files import load_dataset
from raykt.training.prepared_dataset import PreparedDataset

logger = logging.getLogger(__name__)
_LOCATION_KEY = "location"  # a run stores its mirror's resolved location in place of `storage`


def build_execution_options(options: PlacementOptions, cluster: ClusterOptions) -> ExecutionOptions:
    """Return the driver's options. Raises UserError if the resources of a trial are inconsistent."""
    placement = Placement(options.workers_per_trial, options.gpus_per_trial, options.concurrency)
    return ExecutionOptions(placement, cluster.address, options.epoch_limit, cluster.executor)


def get_mirror_location(run: PathLike, storage: PathLike | None) -> str | None:
    """Return the directory or URI of the run's mirror, if `run` is a URI or `storage` is given.

    Raises:
        UserError: If the mirror and the run directory would overlap.
    """
    if is_uri(run):
        return str(run)
    if not storage:
        return None
    directory = _get_local_directory(run).resolve()
    if is_uri(storage):
        return join_location(str(storage), directory.name)
    location = Path(storage).expanduser().resolve() / directory.name
    if location.is_relative_to(directory) or directory.is_relative_to(location):
        raise UserError(
            f"{format_option('storage', str(storage))} would put the mirror in the run's own directory. "
            "Choose another directory."
        )
    return str(location)


def get_persisted_options(run: PathLike, options: PlacementOptions) -> dict[str, Any]:
    """Return the given options in the form in which the journal stores them."""
    persisted = {name: value for name, value in options.to_keywords().items() if name != "storage"}
    location = get_mirror_location(run, options.storage)
    if location:
        persisted[_LOCATION_KEY] = location
    return persisted


def open_or_download_run(run: PathLike, storage: PathLike | None) -> RunDirectory:
    """Open a run, downloading it from its mirror first if it is not on this machine."""
    directory = _get_local_directory(run)
    location = get_mirror_location(run, storage)
    if location and not (directory / MANIFEST).exists():
        download_run(location, directory)
    return RunDirectory(directory)


def _get_local_directory(run: PathLike) -> Path:
    """A run that is named by its URI is downloaded to a directory of the same name in the working directory."""
    return Path(Store.from_location(run).name) if is_uri(run) else Path(run).expanduser()


@dataclass(frozen=True)
class Session:
    """A run whose lock this process holds. `open_session` creates it."""

    run: RunDirectory
    journal: Journal
    execution: ExecutionOptions
    uses_mlflow: bool
    mirror: Mirror | None
    start_time: float  # `time.monotonic` at the start of the call

    def load_space_and_dataset(self, user_models: list[type[Model]]) -> tuple[Space, PreparedDataset]:
        """Load the run's search space and data, and validate that its trials can run here.

        Args:
            user_models: The user-defined models that the caller has named.
        """
        manifest = self.run.manifest
        user_code.restore_models(self.run.path, manifest["code"], user_models)
        space = Space.parse(manifest["space"])
        dataset = load_dataset(self.run.path, manifest)
        self.execution.validate(dataset)
        for family in space.families.values():
            family.validate_encoders(dataset.profile)
        return space, dataset

    def run_trials(
        self,
        journal: Journal,
        trial_source: TrialSource,
        dataset: PreparedDataset,
        space: Space,
        resume_arguments: list[str],
        folds: Iterable[int] = (DEFAULT_VALIDATION_FOLD,),
    ) -> Status:
        """Run trials until the journal's budget is spent.

        Args:
            journal: The sweep's journal, or that of its confirmation.
            trial_source: What proposes the trials.
            dataset: The run's data.
            space: The run's search space.
            resume_arguments: The command name and flags that resume this call after an interruption.
            folds: The validation folds that the trials use.

        Returns:
            The final status of `journal`.

        Raises:
            Interrupted: After SIGINT or SIGTERM.
            TrainingFailed: After a fatal error, or if no trial is complete.
        """
        version_changes = self.run.record_versions(self.journal)
        if version_changes:
            logger.info("%s resumes with %s. Scores may differ from earlier trials'.", self.run.path, version_changes)
        trackers = self._create_trackers() if journal is self.journal else []
        command_name, *flags = resume_arguments
        if self.execution.address:
            flags.append(f"--address={self.execution.address}")
        resume_command = shlex.join(["raykt", command_name, str(self.run.path), *flags])
        with show_sweep_progress() as show_status:
            scheduler = TrialScheduler(journal, trial_source, self.start_time)
            models = space.get_model_classes()
            driver = SweepDriver(scheduler, self.run.store, dataset, models, show_status, self.mirror, trackers)
            return driver.run_sweep(self.execution, resume_command, folds)

    def _create_trackers(self) -> list[Tracker]:
        trackers: list[Tracker] = [TensorBoard(self.run.path)]
        if self.uses_mlflow:
            trackers.append(MLflow(self.run.path, self.run.manifest["id"], self.journal.objectives))
        return trackers


@contextmanager
def open_session(
    run: PathLike, options: PlacementOptions, cluster: ClusterOptions, start_time: float
) -> Iterator[Session]:
    """Lock a run, and mirror it for the duration of the block.

    Args:
        run: The run's directory, or the URI of its mirror.
        options: Options that replace those stored in the run, also for later calls.
        cluster: Options for this call only.
        start_time: `time.monotonic` at the start of the call, from which the time limit counts.

    Raises:
        UserError: If `run` is not a run, another process has locked it, or the merged options are invalid.
    """
    run_directory = open_or_download_run(run, options.storage)
    with run_directory.acquire_lock(), ExitStack() as stack:
        persisted = run_directory.open_journal().options | get_persisted_options(run, options)
        merged = PlacementOptions(**{name: persisted.get(name) for name in PlacementOptions.model_fields})
        validate_tracker(merged.track)
        execution = build_execution_options(merged, cluster)
        logger.debug("Opened %s with the options %s.", run_directory.path, persisted)
        mirror = None
        if persisted.get(_LOCATION_KEY):
            mirror = stack.enter_context(Mirror(run_directory.path, persisted[_LOCATION_KEY]))
        journal = run_directory.open_journal(repair=True)
        if journal.options != persisted:
            journal.options = persisted
        # Reopened, since starting the mirror may have downloaded a newer manifest.
        yield Session(RunDirectory(run_directory.path), journal, execution, bool(merged.track), mirror, start_time)
