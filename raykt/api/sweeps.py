"""Search for the best model, and confirm it."""

import logging
import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from raykt.api.data import resolve_log_split
from raykt.api.log_output import with_logging
from raykt.api.options import ConfirmOptions, ResumeOptions, SubmitOptions, SweepOptions, document_options
from raykt.api.progress import log_data_summary
from raykt.api.session import (
    Session,
    build_execution_options,
    get_mirror_location,
    get_persisted_options,
    open_or_download_run,
    open_session,
)
from raykt.data.ground_truth import find_simulation_directory
from raykt.data.ingest.log import read_log
from raykt.data.ingest.schema import LogSchema
from raykt.data.splits import get_validation_folds
from raykt.errors import UserError, format_option
from raykt.execution.ray.datasets import map_partitions
from raykt.inference.export_format import read_schema
from raykt.models import registry
from raykt.models.registry import ModelFiles
from raykt.reporting.tables import write_tables
from raykt.runs.directory import RunDirectory
from raykt.runs.journal import Budget
from raykt.runs.mirror import contains_run
from raykt.runs.objectives import AUC_ONLY
from raykt.runs.status import Status
from raykt.runs.trackers import validate_tracker
from raykt.search.budget import extend_budget, parse_budget
from raykt.search.space import Space
from raykt.search.sweep import SweepSpec, schedule_retries, validate_space
from raykt.search.trial_sources import ConfirmationTrialSource, SearchTrialSource
from raykt.selection import confirmation
from raykt.selection.confirmation_result import ConfirmationResult
from raykt.system.atomic import validate_output_directory
from raykt.system.storage import MANIFEST, PathLike
from raykt.training.prepared_dataset import PreparedDataset

logger = logging.getLogger(__name__)


@with_logging
@document_options(SweepOptions)
def sweep(
    data: object,
    out: PathLike,
    *,
    resume_if_exists: bool = False,
    model_files: ModelFiles = None,
    progress: bool = True,
    **keywords: Any,
) -> Status:
    """Search models and their settings for the best validation score.

    The trials run on the Ray cluster at `address`, else on the one to which this process is connected, else on an
    embedded one. A duration is text such as "30m", a timedelta, or a number of seconds.

    Args:
        data: The log, in any form that `inspect` accepts.
        out: A new directory for the run.
        resume_if_exists: Whether to resume the run if `out` or its mirror already holds the same sweep.
        model_files: The source files of user-defined models.
        progress: Whether to report progress on stderr.

    Returns:
        The final status, as `status` returns it.

    Raises:
        UserError: If an option, the space or the log is invalid, or `out` is not empty.
        TrainingFailed: After a fatal error, or if no trial completes.
        Interrupted: After SIGINT or SIGTERM. The run can be resumed.
    """
    start_time = time.monotonic()
    options = SweepOptions.from_keywords(keywords)
    validate_tracker(options.placement.track)
    execution = build_execution_options(options.placement, options.cluster)
    existing_run = _find_existing_run(out, options.placement.storage, resume_if_exists)
    stored_schema = None
    if existing_run and existing_run.manifest["format_version"] == 1:
        stored_schema = read_schema(existing_run.path)
    spec, budget = prepare_sweep(data, options, model_files, execution.validate, stored_schema)
    if existing_run:
        spec.validate_matches_run(existing_run)
        logger.info("%s exists, and is resumed.", out)
    else:
        spec.create_run(out, budget, get_persisted_options(out, options.placement))
    with open_session(out, options.placement, options.cluster, start_time) as session:
        if not existing_run:
            return _run_search(session, Space.parse(session.run.manifest["space"]), spec.prepared)
        limits = options.budget
        extended = extend_budget(
            session.journal, limits.trials, None, limits.trials_per_model, len(spec.space.families)
        )
        # This is the same command again, so its time limit applies to the whole sweep and not to this driver.
        session.journal.budget = replace(extended, seconds=budget.seconds)
        # The stored data keep the split of the run's format, and the stored hashes reject an edited model file.
        space, dataset = session.load_space_and_dataset(list(spec.space.get_model_classes().values()))
        return _run_search(session, space, dataset)


@with_logging
@document_options(ResumeOptions)
def resume(run: PathLike, *, model_files: ModelFiles = None, progress: bool = True, **keywords: Any) -> Status:
    """Finish or extend a sweep. `trials` is a new total, and `time` counts from now.

    Args:
        run: The output directory of `sweep`, or the URI of its mirror.
        model_files: The source files of user-defined models.
        progress: Whether to report progress on stderr.

    Returns:
        The final status, as `status` returns it.

    Raises:
        UserError: If an option is invalid, `run` is not a run, or another process is running it.
        TrainingFailed: After a fatal error, or if no trial is complete.
        Interrupted: After SIGINT or SIGTERM. The run can be resumed again.
    """
    start_time = time.monotonic()
    options = ResumeOptions.from_keywords(keywords)
    with open_session(run, options.placement, options.cluster, start_time) as session:
        user_models = registry.load_files(model_files)
        if options.retry.retry_failed:
            schedule_retries(session.run, session.journal, user_models)
        space, dataset = session.load_space_and_dataset(user_models)
        limits = options.budget
        session.journal.budget = extend_budget(
            session.journal, limits.trials, limits.time, limits.trials_per_model, len(space.families)
        )
        return _run_search(session, space, dataset)


@with_logging
@document_options(ConfirmOptions)
def confirm(
    run: PathLike, *, model_files: ModelFiles = None, progress: bool = True, **keywords: Any
) -> ConfirmationResult:
    """Cross-validate the best trials, select the winner on the validation folds, and then score the test answers.

    A repeated call resumes an interrupted one.

    Args:
        run: The output directory of `sweep`, or the URI of its mirror.
        model_files: The source files of user-defined models.
        progress: Whether to report progress on stderr.

    Returns:
        Each finalist's test scores with intervals, the `winner` and a `verdict`.

    Raises:
        UserError: If an option is invalid, the run has no complete trial, or another process is running it.
        TrainingFailed: After a fatal error, or if every finalist has a failed fit.
        Interrupted: After SIGINT or SIGTERM.
    """
    start_time = time.monotonic()
    options = ConfirmOptions.from_keywords(keywords)
    trial_count = options.finalists.trial_count
    per_model = options.finalists.per_model
    seed_count = options.finalists.seeds
    resume_arguments = ["confirm", f"--top={trial_count}", f"--seeds={seed_count}"]
    if per_model:
        resume_arguments.append("--per-model")
    with open_session(run, options.placement, options.cluster, start_time) as session:
        finalists = confirmation.select_finalists(session.run, trial_count, per_model)
        space, dataset = session.load_space_and_dataset(registry.load_files(model_files))
        folds = get_validation_folds(dataset.split)
        for fold in folds:
            dataset.select_validation_fold(fold, session.run.store)  # rejects a fold with only one class
        journal = confirmation.plan_fits(session.run, finalists, seed_count)
        session.run_trials(journal, ConfirmationTrialSource(journal), dataset, space, resume_arguments, folds)
        result = confirmation.evaluate_finalists(session.run, dataset, finalists, seed_count, per_model)
        write_tables(result, session.run.confirmation_directory)
        return result


def prepare_sweep(
    data: object,
    options: SubmitOptions,
    model_files: ModelFiles,
    validate_execution: Callable[[PreparedDataset], None],
    stored_schema: LogSchema | None = None,
) -> tuple[SweepSpec, Budget]:
    """Read the data, and run every check that needs no Ray. Checks that need no data run first.

    Args:
        data: The log.
        options: The sweep's options.
        model_files: The source files of user-defined models.
        validate_execution: Raises UserError if trials on this dataset cannot run.
        stored_schema: The schema of a format 1 run that is resumed. An inferred one would change the fingerprint.

    Returns:
        What to search, and the budget for its families.

    Raises:
        UserError: If a check fails.
    """
    search = options.search
    settings = dict(search.settings)
    settings_split = str(settings.pop("split", ""))
    requested_space = Space.load(search.space, registry.load_files(model_files)).pin_settings(settings)
    warm_start_run = RunDirectory(search.warm_start) if search.warm_start else None
    simulation_directory = None if search.objective == AUC_ONLY else find_simulation_directory(data)
    splits_by_student = options.split.after is None and (options.split.split or settings_split) in ("", "students")
    if simulation_directory and not splits_by_student:
        raise UserError(
            "States are compared on students that the model has not seen. "
            f"Omit {format_option('split')} and {format_option('after')}."
        )

    log = read_log(data, options.read, stored_schema, map_partitions=map_partitions)
    split = resolve_log_split(options.split, options.read, log) or settings_split
    dataset = PreparedDataset.from_log(log, split, simulation_directory)
    space, notes = requested_space.filter_families(dataset.profile)
    validate_space(space, dataset)
    validate_execution(dataset)
    log_data_summary(log, notes if stored_schema else [*notes, *dataset.split_notes])
    logger.debug("Searching the families %s.", ", ".join(space.families))
    spec = SweepSpec(dataset, space, search.seed, search.objective)
    if warm_start_run:
        spec = spec.apply_warm_start(warm_start_run)
    limits = options.budget
    return spec, parse_budget(limits.trials, limits.time, limits.trials_per_model, len(space.families))


def _find_existing_run(out: PathLike, storage: PathLike | None, may_resume: bool) -> RunDirectory | None:
    """Return the run in `out` or in its mirror. Raises UserError if either is occupied and may not be resumed."""
    location = get_mirror_location(out, storage)
    exists_locally = (Path(out).expanduser() / MANIFEST).exists()
    exists_in_mirror = location is not None and contains_run(location)
    if not (exists_locally and may_resume):
        validate_output_directory(out, _format_resume_hint(out) if exists_locally else None)
    if exists_in_mirror and not may_resume:
        raise UserError(f"{location} holds a run. {_format_resume_hint(location)}")
    return open_or_download_run(out, storage) if exists_locally or exists_in_mirror else None


def _format_resume_hint(run: object) -> str:
    return f"Resume it with raykt resume {shlex.quote(str(run))}, or choose another path for {format_option('out')}."


def _run_search(session: Session, space: Space, dataset: PreparedDataset) -> Status:
    manifest = session.run.manifest
    trial_source = SearchTrialSource(session.journal, space, dataset.profile, manifest["seed"], manifest["warm_start"])
    return session.run_trials(session.journal, trial_source, dataset, space, ["resume"])
